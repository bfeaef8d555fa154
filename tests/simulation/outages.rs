//! `stale_if_error` keeps values in Redis while their reloads fail, and only then.
//!
//! The model server notes a fault if any value is carried further past its expiry than the setting allows.

use std::time::Duration;

use rand::RngExt;
use tokio::join;
use tokio::time::sleep;

use super::comparison::compare;
use super::stampede::after;
use super::world::{Crowd, Figures, Fleet, HOT, Habits, Health, Library, Setup, Sidecar, World, ms};

const KEYS: u32 = 30;
const TTL: Duration = ms(6000);

const SETTINGS: [&str; 2] = [
    "max_keep=4s stampede_protection=true stale_if_error=1h",
    "max_keep=0s stampede_protection=true stale_if_error=1h",
];

fn keys() -> impl Iterator<Item = String> {
    (0..KEYS).map(|key| format!("k:{key}"))
}

/// Starts three processes whose thirty keys are all hot, and expire at different times.
async fn start(world: &World, settings: &'static str) -> Fleet {
    let habits = Habits::writing("SET KEY VALUE PX 6000");
    let fleet = Fleet::start(world, Setup { processes: 3, settings, habits, ..Setup::of(Library::REDIS_PY) }).await;
    for key in keys() {
        join!(fleet.make_hot(&key), sleep(TTL / KEYS));
    }
    // Each key has been busy for a whole life, as in a running system.
    serve(&fleet, TTL + ms(3000)).await;
    fleet
}

/// Reads each key ten times a second, for so long.
async fn serve(fleet: &Fleet, lasts: Duration) -> Figures {
    fleet.serve(Crowd { per_second: 300.0, lasts }, |rng| format!("k:{}", rng.random_range(0..KEYS))).await;
    fleet.figures()
}

fn exists(world: &World, key: &str) -> bool {
    world.server().store.get(key.as_bytes()).is_some()
}

#[test]
fn few_requests_fail_during_an_outage_and_no_old_value_is_left_after_it() {
    #[derive(Debug)]
    struct Phases {
        /// From five seconds into the outage.
        outage: Figures,
        /// Twelve seconds after its end.
        recovered: Figures,
    }

    compare(SETTINGS).seeds(1).run(
        async |world, settings| {
            let fleet = start(&world, settings).await;
            fleet.database.health.set(Health::Down);
            keys().for_each(|key| fleet.database.edit(&key));
            serve(&fleet, ms(5000)).await;
            let outage = serve(&fleet, ms(15_000)).await;
            fleet.database.health.set(Health::Up);
            serve(&fleet, ms(12_000)).await;
            keys().for_each(|key| fleet.check_freshness(&key));
            Phases { outage, recovered: fleet.figures() }
        },
        |pair, _| {
            let Phases { outage, recovered } = pair.protected;
            assert!(pair.direct.outage.failed_loads * 2 > pair.direct.outage.requests, "the outage was no strain");
            assert!((outage.failures + outage.failed_loads) * 10 < outage.requests, "10% of requests or more failed");
            println!("{} of {} requests failed", outage.failures + outage.failed_loads, outage.requests);
            assert!(outage.early_misses <= 3 * 6, "a sidecar gave more than one early miss in 3 s");
            assert_eq!(recovered.stale_values, 0, "old values were left");
        },
    );
}

#[test]
fn a_del_during_an_outage_removes_the_value_at_once() {
    compare(SETTINGS).seeds(1).run(
        async |world, settings| {
            let fleet = start(&world, settings).await;
            fleet.database.health.set(Health::Down);
            serve(&fleet, TTL).await;
            fleet.send(0, &format!("DEL {HOT}")).await;
            for process in 0..3 {
                fleet.request(process, HOT).await;
            }
            fleet.figures()
        },
        |pair, _| assert_eq!(pair.protected.loads, 3, "a read was given the deleted value"),
    );
}

#[test]
fn removed_rows_are_no_outage() {
    compare(SETTINGS).seeds(1).run(
        async |world, settings| {
            let fleet = start(&world, settings).await;
            // With no outage, the bound is still that of `max_keep`.
            let max_keep = world.terms(settings.trim_end_matches("stale_if_error=1h")).staleness;
            world.server().store.max_keep = max_keep;
            let removed = [HOT, "k:2", "k:3"];
            removed.iter().for_each(|key| fleet.database.remove(key));
            world.server().delete(removed[1]);
            world.server().delete(removed[2]);
            serve(&fleet, TTL + max_keep + ms(500)).await;
            exists(&world, HOT)
        },
        |pair, _| assert!(!pair.protected, "the removed row's value was kept"),
    );
}

#[test]
fn no_value_outlives_the_setting_though_sidecars_restart() {
    const BOUND: Duration = ms(10_000);
    let settings = [
        "max_keep=4s stampede_protection=true stale_if_error=10s",
        "max_keep=0s stampede_protection=true stale_if_error=10s",
    ];
    compare(settings).seeds(1).run(
        async |world, settings| {
            let fleet = start(&world, settings).await;
            fleet.database.health.set(Health::Down);
            let restarts = async {
                for process in fleet.processes.iter() {
                    let restart = |sidecar: &mut Sidecar| {
                        sidecar.kill();
                        *sidecar = Sidecar::start(&world, settings);
                    };
                    after(ms(4000), async { process.with_sidecar(restart) }).await;
                }
            };
            join!(serve(&fleet, TTL + BOUND + ms(500)), restarts);
            keys().filter(|key| exists(&world, key)).count()
        },
        |pair, _| assert_eq!(pair.protected, 0, "values outlived the setting"),
    );
}
