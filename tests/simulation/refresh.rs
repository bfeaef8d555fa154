//! One reader in the fleet reloads a busy string shortly before it would expire, so that nobody waits for an expiry.
//!
//! With `max_keep = "0s"` the model server notes a fault if any TTL is extended.

use std::time::Duration;

use tokio::time::sleep;

use super::comparison::{Pair, compare};
use super::world::{Crowd, Figures, Fleet, HOT, Habits, Library, Setup, World, ms};

const NO_RENEWAL: &str = "max_keep=0s stampede_protection=true";

/// The expiries that a scenario measures.
const EXPIRIES: u32 = 4;

/// The time between a key's deadlines under `max_keep = "4s"`.
const PERIOD: Duration = ms(3516);

/// A key that is read 100 times a second.
#[derive(Clone, Copy)]
struct BusyKey {
    settings: &'static str,
    habits: Habits,
    load_time: Duration,
    /// The time between its expiries: its TTL, or the period if it is renewed.
    life: Duration,
}

impl BusyKey {
    const FIVE_SECONDS: Self = Self {
        settings: NO_RENEWAL,
        habits: Habits::writing("SET KEY VALUE PX 5000"),
        load_time: ms(300),
        life: ms(5000),
    };

    async fn run(self, world: &World, library: Library) -> Figures {
        let Self { settings, habits, load_time, life } = self;
        world.point();
        world.server().store.set(b"k:2", b"1", None);
        let fleet =
            Fleet::start(world, Setup { processes: 5, settings, habits, load_time, ..Setup::of(library) }).await;
        fleet.serve_key(Crowd { per_second: 100.0, lasts: ms(1000) }, HOT).await;
        fleet.figures();
        fleet.serve_key(Crowd { per_second: 100.0, lasts: life * EXPIRIES }, HOT).await;
        fleet.figures()
    }

    fn assert_is_refreshed(self, libraries: &[Library]) {
        compare(libraries.iter().copied())
            .seeds(2)
            .run(async |world, library| self.run(&world, library).await, |pair, _| assert_nobody_waited(pair));
    }
}

fn assert_nobody_waited(pair: &Pair<Figures>) {
    pair.assert_loads(EXPIRIES, 1.5);
    assert_eq!(pair.protected.waits, 0, "a read waited");
}

#[test]
fn a_key_that_is_never_renewed_is_refreshed_before_each_expiry() {
    BusyKey::FIVE_SECONDS.assert_is_refreshed(&Library::KINDS);
}

#[test]
fn so_is_one_that_is_read_with_mget() {
    let habits = Habits { read: "MGET k:2 KEY", ..BusyKey::FIVE_SECONDS.habits };
    BusyKey { habits, ..BusyKey::FIVE_SECONDS }.assert_is_refreshed(&[Library::REDIS_PY]);
}

#[test]
fn so_is_one_that_is_written_with_nx() {
    let habits = Habits::writing("SET KEY VALUE NX PX 5000");
    BusyKey { habits, ..BusyKey::FIVE_SECONDS }.assert_is_refreshed(&[Library::REDIS_PY]);
}

#[test]
fn a_short_ttl_is_refreshed_once_and_not_again_at_once() {
    let habits = Habits::writing("SET KEY VALUE PX 1500");
    BusyKey { settings: NO_RENEWAL, habits, load_time: ms(100), life: ms(1500) }
        .assert_is_refreshed(&[Library::REDIS_PY]);
}

#[test]
fn a_short_ttl_that_is_renewed_is_refreshed_once_before_each_deadline() {
    let habits = Habits::writing("SET KEY VALUE PX 1500");
    BusyKey { settings: "max_keep=4s stampede_protection=true", habits, load_time: ms(100), life: PERIOD }
        .assert_is_refreshed(&[Library::REDIS_PY, Library::IOREDIS]);
}

#[test]
fn refresh_ahead_alone_does_the_same() {
    let habits = Habits::writing("SET KEY VALUE PX 1500");
    BusyKey { settings: "max_keep=4s refresh_ahead=1200ms", habits, load_time: ms(100), life: PERIOD }
        .assert_is_refreshed(&[Library::REDIS_PY]);
}

#[test]
fn a_key_that_is_read_too_seldom_to_stampede_is_not_refreshed() {
    compare([Library::REDIS_PY]).run(
        async |world, library| {
            let BusyKey { settings, habits, .. } = BusyKey::FIVE_SECONDS;
            let setup = Setup { processes: 2, settings, habits, load_time: ms(50), ..Setup::of(library) };
            let fleet = Fleet::start(&world, setup).await;
            for turn in 0..60 {
                fleet.request(turn % 2, "k:2").await;
                sleep(ms(1630)).await;
            }
            fleet.figures()
        },
        |pair, _| {
            pair.assert_no_harm();
            assert_eq!(pair.protected.early_misses, 0, "it was refreshed");
        },
    );
}

#[test]
fn no_early_miss_follows_an_exists_that_said_yes() {
    compare([Library::REDIS_PY]).seeds(2).run(
        async |world, library| {
            let habits = Habits::writing("SET KEY VALUE PX 1500");
            let setup = Setup { processes: 1, settings: NO_RENEWAL, habits, ..Setup::of(library) };
            let fleet = Fleet::start(&world, setup).await;
            for _ in 0..400 {
                fleet.send(0, &format!("EXISTS {HOT}")).await;
                fleet.request(0, HOT).await;
                sleep(ms(10)).await;
            }
            fleet.figures()
        },
        |pair, _| assert_eq!(pair.protected.early_misses, 0, "a key went missing after EXISTS"),
    );
}
