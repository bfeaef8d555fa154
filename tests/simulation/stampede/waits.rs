//! No loader waits long for itself, and no wait teaches a sidecar to wait longer.

use tokio::join;
use tokio::time::{Instant, sleep};

use super::{after, stampedes};
use crate::simulation::comparison::compare;
use crate::simulation::world::{Crowd, Fleet, HOT, Habits, Library, Setup, Write, ms};

/// A request whose load of `outer` needs the value of `inner`.
async fn nested_request(fleet: &Fleet, outer: &str, inner: &str) {
    fleet
        .handle(0, async |caller| {
            if caller.call(&format!("GET {outer}")).await?[0].is_miss() {
                after(ms(10), fleet.fetch(caller, inner)).await?;
                fleet.load(caller, outer).await?;
            }
            Ok(())
        })
        .await;
}

#[test]
fn two_requests_that_load_two_keys_in_opposite_order_wait_no_longer_each_time() {
    compare(Library::ALL).run(
        async |world, library| {
            let fleet = Fleet::start(&world, Setup { processes: 1, load_time: ms(25), ..Setup::of(library) }).await;
            let mut rounds = Vec::new();
            for _ in 0..4 {
                fleet.make_hot("k:2 k:3").await;
                fleet.figures();
                world.server().empty();
                join!(nested_request(&fleet, "k:2", "k:3"), nested_request(&fleet, "k:3", "k:2"));
                rounds.push(fleet.figures());
                sleep(ms(1000)).await;
            }
            rounds
        },
        |pair, _| {
            let first = pair.protected[0].slowest_request;
            for round in pair.rounds() {
                round.assert_no_harm();
                assert!(round.protected.slowest_request <= first + first / 4 + ms(25), "the waits grew");
                assert!(round.protected.slowest_request < ms(450), "a loader was stuck");
            }
        },
    );
}

#[test]
fn one_write_that_comes_ten_seconds_after_its_miss_lengthens_no_later_wait() {
    compare(Library::KINDS).run(
        async |world, library| {
            let fleet = Fleet::start(&world, Setup { processes: 1, load_time: ms(20), ..Setup::of(library) }).await;
            world.server().delete(HOT);
            fleet.database.load_time.set(ms(10_000));
            fleet.request(0, HOT).await;
            fleet.database.load_time.set(ms(20));
            fleet.figures();
            fleet.database.remove("k:404");
            fleet.serve_key(Crowd::USUAL, "k:404").await;
            fleet.figures()
        },
        |pair, _| {
            pair.assert_no_harm();
            assert!(pair.protected.slowest_reply <= ms(200), "a reply took over 200 ms");
        },
    );
}

#[test]
fn a_lone_request_that_reads_its_key_again_before_it_writes_waits_less_than_a_load() {
    let habits = Habits {
        read: "HGET KEY data",
        before_write: Some("HGET KEY tags"),
        write: Write::Whole("HSET KEY data VALUE; EXPIRE KEY 600"),
        ..Habits::PLAIN
    };
    compare(Library::ALL).run(
        async |world, library| {
            let mut fleet = Fleet::start(&world, Setup { processes: 1, ..Setup::of(library) }).await;
            fleet.setup.habits = habits;
            for _ in 0..4 {
                fleet.make_hot("k:2").await;
                world.server().delete("k:2");
            }
            fleet.figures()
        },
        |pair, _| {
            pair.assert_no_harm();
            assert!(pair.protected.slowest_reply <= ms(100), "it waited for itself");
        },
    );
}

#[test]
fn a_loader_that_reads_again_from_behind_a_crowd_is_not_stuck() {
    for before_write in [Some("GET KEY"), Some("GET other")] {
        compare([Library::JEDIS, Library::IOREDIS, Library::GLIDE, Library::PHP]).run(
            async |world, library| {
                let mut fleet = Fleet::start(&world, Setup { processes: 3, ..Setup::of(library) }).await;
                fleet.setup.habits.before_write = before_write;
                stampedes(&fleet).await
            },
            |pair, _| pair.assert_no_harm(),
        );
    }
}

#[test]
fn a_held_read_is_answered_with_the_load_though_its_connection_has_moved_on() {
    compare(["WATCH other", "MULTI", "SUBSCRIBE news", "BLPOP jobs 0"]).run(
        async |world, command| {
            let fleet = Fleet::start(&world, Setup { processes: 1, ..Setup::of(Library::IOREDIS) }).await;
            world.server().delete(HOT);
            let read = async || {
                let client = fleet.processes[0].connect();
                let began = Instant::now();
                let reply = client.send(&format!("GET {HOT}"));
                sleep(ms(10)).await;
                drop(client.send(command));
                reply.await.unwrap();
                began.elapsed()
            };
            // One waiter may keep its miss, so there are two.
            let ((), first, second) = join!(fleet.request(0, HOT), after(ms(20), read()), after(ms(30), read()));
            first.max(second)
        },
        |pair, _| assert!(pair.protected <= ms(150), "it waited on after the load"),
    );
}
