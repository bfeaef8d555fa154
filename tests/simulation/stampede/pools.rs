//! Waiters occupy a pool's connections, and must leave the loader and the other keys a way through.

use rand::RngExt;

use crate::simulation::comparison::compare;
use crate::simulation::world::{Crowd, Fleet, HOT, Library, Setup, ms};

#[test]
fn a_full_pool_of_eight_delays_no_request_for_long_in_any_round() {
    #[derive(Clone, Copy, Debug)]
    struct Processes(usize);

    compare([Processes(1), Processes(5)]).run(
        async |world, Processes(processes)| {
            let fleet = Fleet::start(&world, Setup { processes, ..Setup::of(Library::JEDIS) }).await;
            fleet.make_hot("k:2").await;
            fleet.figures();
            // Each process reads the hot key 200 times a second, and another key 20 times.
            let crowd = Crowd { per_second: 220.0 * processes as f64, lasts: ms(400) };
            let mut rounds = Vec::new();
            for _ in 0..4 {
                world.server().delete(HOT);
                fleet.serve(crowd, |rng| if rng.random_ratio(10, 11) { HOT } else { "k:2" }.to_owned()).await;
                fleet.rest(HOT).await;
                rounds.push(fleet.figures());
            }
            rounds
        },
        |pair, _| {
            for round in pair.rounds() {
                round.assert_no_harm();
                assert!(round.protected.slowest_request < ms(450), "a request took 0.45 s or more");
            }
        },
    );
}

/// As under a collection of garbage, or on a busy machine, the next in a pool's queue is slow to send its request.
#[test]
fn a_slow_process_does_not_strand_its_loader_in_the_queue_of_a_full_pool() {
    compare([Library::JEDIS]).run(
        async |world, library| {
            let setup = Setup { processes: 1, load_time: ms(300), handover: ms(12), ..Setup::of(library) };
            let fleet = Fleet::start(&world, setup).await;
            fleet.stampede(Crowd { per_second: 50.0, lasts: ms(1000) }, HOT).await;
            fleet.figures()
        },
        |pair, _| {
            pair.assert_no_harm();
            assert!(pair.protected.slowest_request < ms(1400), "a request took as long as the limit");
        },
    );
}

#[test]
fn waiters_never_exhaust_a_pool_that_raises() {
    compare([Library::REDIS_PY]).run(
        async |world, library| {
            let fleet = Fleet::start(&world, Setup { processes: 2, load_time: ms(400), ..Setup::of(library) }).await;
            for _ in 0..2 {
                fleet.stampede(Crowd { per_second: 800.0, lasts: ms(700) }, HOT).await;
            }
            fleet.figures()
        },
        |pair, _| pair.assert_no_harm(),
    );
}

/// A sidecar's first waiters cannot be saved, since only their hanging up shows that the time-out is not the default.
#[test]
fn a_time_out_that_is_shorter_than_the_default_fails_requests_only_once_on_each_sidecar() {
    const PROCESSES: usize = 2;
    compare([Library { timeout: Some(ms(500)), ..Library::GO_REDIS }]).run(
        async |world, library| {
            let fleet = Fleet::start(&world, Setup { processes: PROCESSES, ..Setup::of(library) }).await;
            let mut rounds_with_failures = 0;
            fleet.database.load_time.set(ms(900));
            for _ in 0..6 {
                fleet.stampede(Crowd { per_second: 40.0, lasts: ms(800) }, HOT).await;
                rounds_with_failures += usize::from(fleet.figures().failures > 0);
            }
            rounds_with_failures
        },
        |pair, _| assert!(pair.direct == 0 && pair.protected <= PROCESSES, "a sidecar did not learn"),
    );
}
