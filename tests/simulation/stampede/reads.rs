//! Reads are protected in every form in which libraries send them.

use super::{DELETIONS, stampedes};
use crate::simulation::comparison::compare;
use crate::simulation::world::{Crowd, Fleet, Habits, Library, Link, Setup, World, ms};

/// Starts a fleet whose reads may also name `k:2`, which is always there.
async fn start(world: &World, setup: Setup) -> Fleet {
    world.point();
    world.server().store.set(b"k:2", b"1", None);
    Fleet::start(world, setup).await
}

fn assert_protected(library: Library, reads: &[&'static str]) {
    compare(reads.iter().copied()).run(
        async |world, read| {
            stampedes(&start(&world, Setup { habits: Habits::reading(read), ..Setup::of(library) }).await).await
        },
        |pair, _| pair.assert_loads(DELETIONS, library.most_loads()),
    );
}

const READS: [&str; 6] = [
    "MGET k:2 KEY",
    "EXISTS KEY; GET KEY",
    "GETEX KEY EX 600",
    "PTTL KEY; GET KEY",
    "GET KEY; PTTL KEY",
    "MULTI; PTTL KEY; GET KEY; EXEC",
];

#[test]
fn each_form_of_read_is_protected_on_a_pool() {
    assert_protected(Library::REDIS_PY, &READS);
}

#[test]
fn each_form_of_read_is_protected_on_a_shared_connection() {
    assert_protected(Library::IOREDIS, &READS);
}

#[test]
fn an_mget_that_spans_several_socket_reads_is_protected() {
    compare([Library::REDIS_PY]).run(
        async |world, library| {
            let habits = Habits::reading("MGET k:2 k:2 k:2 k:2 k:2 k:2 KEY k:2 k:2 k:2 k:2 k:2 k:2");
            let local_link = Link { window: 64, ..Link::LOOPBACK };
            stampedes(&start(&world, Setup { habits, local_link, ..Setup::of(library) }).await).await
        },
        |pair, library| pair.assert_loads(DELETIONS, library.most_loads()),
    );
}

#[test]
fn a_read_that_has_not_opted_in_to_tracking_is_protected() {
    compare([Library::LETTUCE]).run(
        async |world, library| {
            let habits = Habits { on_connect: "HELLO 3; CLIENT TRACKING ON OPTIN", ..Habits::PLAIN };
            stampedes(&start(&world, Setup { habits, ..Setup::of(library) }).await).await
        },
        |pair, library| pair.assert_loads(DELETIONS, library.most_loads()),
    );
}

#[test]
fn the_waiters_of_an_mget_outlast_a_loader_that_writes_one_key_at_a_time() {
    const KEYS: &str = "k:11 k:12 k:13 k:14 k:15 k:16 k:17 k:18";
    compare([Library::REDIS_PY, Library::PHP]).run(
        async |world, library| {
            let fleet = start(&world, Setup { load_time: ms(20), ..Setup::of(library) }).await;
            fleet.make_hot(KEYS).await;
            fleet.figures();
            for _ in 0..DELETIONS {
                fleet.stampede(Crowd { per_second: 150.0, ..Crowd::USUAL }, KEYS).await;
            }
            fleet.figures()
        },
        // Each key's load is checked, perhaps by another sidecar's reader, and a checker loads all eight.
        |pair, _| pair.assert_loads(8 * DELETIONS, 8.0),
    );
}
