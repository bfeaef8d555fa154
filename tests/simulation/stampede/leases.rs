//! A server that refuses leases, does not answer for them, or has given one to somebody else.

use tokio::join;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{DELETIONS, after, stampedes};
use crate::simulation::comparison::compare;
use crate::simulation::world::{Crowd, Fleet, HOT, Leases, Library, Setup, ms};

#[test]
fn without_leases_each_sidecar_protects_its_own_readers() {
    compare(["NOPERM No permissions to access a key", "OOM command not allowed", "READONLY replica"]).run(
        async |world, refusal| {
            world.server().leases = Leases::Refused(refusal);
            stampedes(&Fleet::start(&world, Setup { processes: 3, ..Setup::of(Library::REDIS_PY) }).await).await
        },
        |pair, _| pair.assert_loads(DELETIONS, 3.0 * Library::REDIS_PY.most_loads()),
    );
}

#[test]
fn a_lease_that_is_never_answered_delays_a_miss_by_half_a_second_at_most() {
    compare(Library::ALL).run(
        async |world, library| {
            let fleet = Fleet::start(&world, Setup { processes: 2, ..Setup::of(library) }).await;
            world.server().leases = Leases::Unanswered;
            for _ in 0..DELETIONS {
                world.server().delete(HOT);
                fleet.rest(HOT).await;
            }
            fleet.figures()
        },
        |pair, _| {
            pair.assert_no_harm();
            assert!(pair.protected.slowest_reply <= ms(500) + ms(15), "a miss took over 500 ms");
        },
    );
}

#[test]
fn a_lease_that_has_passed_to_another_sidecar_is_not_released() {
    #[derive(Debug)]
    struct Count {
        replaced: usize,
        left: usize,
    }

    compare(Library::KINDS).run(
        async |world, library| {
            let fleet = Fleet::start(&world, Setup { processes: 1, ..Setup::of(library) }).await;
            sleep(ms(10_000)).await;
            fleet.make_hot(HOT).await;
            world.server().delete(HOT);
            // As if the lease had been evicted, and another sidecar had taken it.
            let replace = async {
                let store = &mut world.server().store;
                let leases = store.leases();
                leases.iter().for_each(|lease| store.set(lease, b"another", Some(3000)));
                leases.len()
            };
            let ((), replaced) = join!(fleet.request(0, HOT), after(ms(50), replace));
            sleep(ms(200)).await;
            Count { replaced, left: world.server().store.leases().len() }
        },
        |pair, _| {
            assert!(pair.protected.replaced > 0, "no lease was taken, so the scenario shows nothing");
            assert!(pair.protected.left >= pair.protected.replaced, "another sidecar's lease was deleted");
        },
    );
}

#[test]
fn a_release_that_fails_does_not_stop_leasing() {
    compare([Library::REDIS_PY]).run(
        async |world, library| {
            let fleet = Fleet::start(&world, Setup::of(library)).await;
            // Each process has a key of its own, whose release fails just before the hot key is deleted.
            let own_keys: Vec<_> = (100..110).map(|key| format!("k:{key}")).collect();
            for key in &own_keys {
                fleet.make_hot(key).await;
            }
            let mut rounds = Vec::new();
            for _ in 0..DELETIONS {
                sleep(ms(5000)).await;
                world.server().leases = Leases::NeverReleased;
                let mut requests = JoinSet::new();
                for (process, key) in own_keys.iter().cloned().enumerate() {
                    let fleet = fleet.clone();
                    world.server().delete(&key);
                    requests.spawn_local(async move { fleet.request(process, &key).await });
                }
                requests.join_all().await;
                sleep(ms(10)).await;
                world.server().leases = Leases::Granted;
                fleet.figures();
                fleet.stampede(Crowd::USUAL, HOT).await;
                rounds.push(fleet.figures());
            }
            rounds
        },
        |pair, library| {
            pair.rounds().iter().for_each(|round| round.assert_no_harm());
            let mean = f64::from(pair.protected.iter().map(|round| round.loads).sum::<u32>()) / f64::from(DELETIONS);
            assert!(mean <= library.most_loads(), "a key cost {mean:.1} loads");
        },
    );
}
