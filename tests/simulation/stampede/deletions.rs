//! What a missing key costs the database.

use rand::RngExt;
use tokio::join;
use tokio::time::sleep;

use super::{DELETIONS, after, stampedes};
use crate::simulation::comparison::compare;
use crate::simulation::world::{Crowd, Fleet, HOT, Habits, Library, Setup, ms};

#[test]
fn a_deleted_key_costs_ten_sidecars_one_load_and_one_more_that_checks_it() {
    compare(Library::ALL).run(
        async |world, library| stampedes(&Fleet::start(&world, Setup::of(library)).await).await,
        |pair, library| pair.assert_loads(DELETIONS, library.most_loads()),
    );
}

#[test]
fn a_database_that_turns_ten_times_slower_gets_a_small_share_of_the_loads() {
    let slow_load = ms(1000);
    compare(Library::ALL).run(
        async |world, library| {
            // Each round has new sidecars, which have seen only fast loads.
            let mut rounds = Vec::new();
            for round in 0..DELETIONS {
                let fleet = Fleet::start(&world, Setup::of(library)).await;
                // Each draw changes the traffic that follows.
                (0..round).for_each(|_| _ = fleet.rng());
                fleet.database.load_time.set(slow_load);
                fleet.stampede(Crowd { lasts: ms(1300), ..Crowd::USUAL }, HOT).await;
                rounds.push(fleet.figures());
            }
            rounds
        },
        |pair, library| {
            pair.rounds().iter().for_each(|round| round.assert_no_harm());
            let [direct, protected] =
                [&pair.direct, &pair.protected].map(|rounds| rounds.iter().map(|round| round.loads).sum::<u32>());
            if library.limit > slow_load {
                assert!(protected * 100 <= direct * 15, "it had {protected} loads, over 15% of {direct}");
            }
        },
    );
}

#[test]
fn an_emptied_server_costs_each_key_what_a_deletion_does_and_no_lease_stays() {
    const KEYS: u32 = 5;
    compare([Library::REDIS_PY, Library::PHP]).run(
        async |world, library| {
            let settings = "max_keep=0s stampede_protection=true";
            let fleet = Fleet::start(&world, Setup { settings, ..Setup::of(library) }).await;
            for key in 0..KEYS {
                fleet.make_hot(&format!("k:{key}")).await;
            }
            fleet.figures();
            world.server().empty();
            let crowd = Crowd { per_second: 600.0, ..Crowd::USUAL };
            fleet.serve(crowd, |rng| format!("k:{}", rng.random_range(0..KEYS))).await;
            sleep(ms(10_000)).await;
            assert!(world.server().store.leases().is_empty(), "a lease stayed");
            fleet.figures()
        },
        |pair, library| pair.assert_loads(KEYS, library.most_loads()),
    );
}

#[test]
fn a_write_that_no_sidecar_can_recognise_still_ends_the_wait() {
    compare([Library::REDIS_PY, Library::PHP]).run(
        async |world, library| {
            let habits = Habits::writing("EVAL script 0 KEY VALUE PX 600000");
            stampedes(&Fleet::start(&world, Setup { habits, ..Setup::of(library) }).await).await
        },
        |pair, _| {
            pair.assert_no_harm();
            assert!(pair.protected.slowest_request < ms(450), "a request was slow");
        },
    );
}

#[test]
fn a_command_that_writes_nothing_does_not_count_as_the_load() {
    compare(["SET k:1 1 XX", "SET k:1 1 PX 0", "EVAL nothing 1 k:1"]).run(
        async |world, command| {
            let fleet = Fleet::start(&world, Setup::of(Library::REDIS_PY)).await;
            for _ in 0..DELETIONS {
                let meddle = async {
                    for turn in 0..30 {
                        after(ms(1), fleet.send(turn % 10, command)).await;
                    }
                };
                join!(fleet.stampede(Crowd::USUAL, HOT), meddle);
            }
            fleet.figures()
        },
        |pair, _| pair.assert_loads(DELETIONS, Library::REDIS_PY.most_loads()),
    );
}

#[test]
fn waiters_go_on_waiting_across_an_edit_of_their_rule() {
    compare(Library::KINDS).run(
        async |world, library| {
            let fleet = Fleet::start(&world, Setup::of(library)).await;
            for round in 0..DELETIONS {
                let settings = format!("{} window={}s", fleet.setup.settings, 20 + round);
                let reload = async {
                    for process in fleet.processes.iter() {
                        process.with_sidecar(|sidecar| sidecar.reload(&settings));
                    }
                };
                join!(fleet.stampede(Crowd::USUAL, HOT), after(ms(60), reload));
            }
            fleet.figures()
        },
        |pair, library| pair.assert_loads(DELETIONS, library.most_loads()),
    );
}

#[test]
fn hold_misses_alone_protects_each_sidecar_and_asks_for_no_lease() {
    compare(Library::KINDS).run(
        async |world, library| {
            let setup = Setup { processes: 2, settings: "max_keep=0s hold_misses=300ms", ..Setup::of(library) };
            stampedes(&Fleet::start(&world, setup).await).await
        },
        |pair, library| {
            // On a shared connection, a read that arrives together with the loader's write keeps its miss, and so
            // do the waiters before it. With two busy processes that is frequent.
            let is_shared = library.most_loads() > Library::PHP.most_loads();
            let half_of_direct = f64::from(pair.direct.loads) / f64::from(DELETIONS) / 2.0;
            pair.assert_loads(DELETIONS, if is_shared { half_of_direct } else { 2.0 * library.most_loads() });
            assert_eq!(pair.protected.lease_requests, 0, "it asked for leases");
        },
    );
}

#[test]
fn a_dry_run_holds_nothing_and_sends_nothing() {
    compare([Library::IOREDIS]).run(
        async |world, library| {
            let settings = "max_keep=0s stampede_protection=true dry_run=true";
            stampedes(&Fleet::start(&world, Setup { settings, ..Setup::of(library) }).await).await
        },
        |pair, _| {
            pair.assert_no_harm();
            assert_eq!(pair.protected.waits, 0, "a read waited");
            assert_eq!(pair.protected.early_misses, 0, "a miss was made up");
            assert!(pair.protected.commands * 10 <= pair.direct.commands * 11, "it sent commands of its own");
            assert_eq!(pair.protected.lease_requests, 0, "it asked for leases");
        },
    );
}
