//! Keys that are missed and never written, because their rows do not exist.

use rand::RngExt;

use crate::simulation::comparison::compare;
use crate::simulation::world::{Crowd, Fleet, HOT, Library, Setup, ms};

#[test]
fn a_row_that_never_existed_is_waited_for_briefly_and_once() {
    compare(Library::ALL).run(
        async |world, library| {
            let fleet = Fleet::start(&world, Setup { processes: 3, load_time: ms(20), ..Setup::of(library) }).await;
            fleet.database.remove("k:404");
            let mut rounds = Vec::new();
            for _ in 0..2 {
                fleet.serve_key(Crowd { per_second: 100.0, lasts: ms(1500) }, "k:404").await;
                rounds.push(fleet.figures());
            }
            rounds
        },
        |pair, _| {
            pair.rounds().iter().for_each(|round| round.assert_no_harm());
            assert!(pair.protected[0].slowest_reply <= ms(200), "a reply took over 200 ms");
            assert_eq!(pair.protected[1].waits, 0, "the key was waited for again");
        },
    );
}

#[test]
fn a_hot_row_that_is_removed_fails_no_request() {
    compare(Library::ALL).run(
        async |world, library| {
            let fleet = Fleet::start(&world, Setup { processes: 3, ..Setup::of(library) }).await;
            fleet.database.remove(HOT);
            fleet.stampede(Crowd { per_second: 100.0, lasts: library.limit + ms(1000) }, HOT).await;
            fleet.figures()
        },
        |pair, _| pair.assert_no_harm(),
    );
}

#[test]
fn a_few_requests_for_rows_that_never_existed_do_not_stall_a_shared_connection() {
    compare([Library::IOREDIS, Library::GLIDE]).run(
        async |world, library| {
            let fleet = Fleet::start(&world, Setup { processes: 2, load_time: ms(20), ..Setup::of(library) }).await;
            (100..120).for_each(|row| fleet.database.remove(&format!("k:{row}")));
            let crowd = Crowd { per_second: 400.0, lasts: ms(4000) };
            let rows = |is_absent| if is_absent { 100..120 } else { 0..100 };
            fleet
                .serve(crowd, |rng| {
                    let rows = rows(rng.random_bool(0.04));
                    format!("k:{}", rng.random_range(rows))
                })
                .await;
            fleet.figures()
        },
        |pair, _| {
            pair.assert_no_harm();
            assert!(pair.protected.slowest_reply <= ms(200), "a reply took over 200 ms");
        },
    );
}

#[test]
fn slow_loads_are_learned_although_each_has_had_waiters() {
    compare([Library::REDIS_PY]).run(
        async |world, library| {
            let fleet = Fleet::start(&world, Setup { processes: 1, load_time: ms(20), ..Setup::of(library) }).await;
            fleet.database.load_time.set(ms(500));
            let mut last = fleet.figures();
            for cold in 100..130 {
                fleet.serve_key(Crowd { per_second: 500.0, lasts: ms(30) }, &format!("k:{cold}")).await;
                last = fleet.figures();
            }
            last
        },
        |pair, _| assert!(pair.protected.loads <= 2, "a cold key still costs more than two loads"),
    );
}
