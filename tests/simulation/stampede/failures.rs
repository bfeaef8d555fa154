//! Loaders, sidecars and networks that fail cost a bounded wait, and no other request.

use tokio::join;

use super::{DELETIONS, after};
use crate::simulation::comparison::compare;
use crate::simulation::world::{Crowd, Fleet, HOT, Health, Library, Link, Setup, ms};

#[test]
fn a_loader_that_fails_takes_no_waiter_with_it() {
    compare(Library::ALL).run(
        async |world, library| {
            let fleet = Fleet::start(&world, Setup { processes: 5, ..Setup::of(library) }).await;
            for _ in 0..DELETIONS {
                fleet.database.health.set(Health::Failing(1));
                fleet.stampede(Crowd::USUAL, HOT).await;
            }
            fleet.figures()
        },
        |pair, _| pair.assert_no_harm(),
    );
}

#[test]
fn an_outage_of_the_database_fails_no_more_requests_than_it_does_directly() {
    compare(Library::ALL).run(
        async |world, library| {
            let fleet = Fleet::start(&world, Setup { processes: 3, ..Setup::of(library) }).await;
            fleet.database.health.set(Health::Down);
            let recover = after(ms(2000), async { fleet.database.health.set(Health::Up) });
            join!(fleet.stampede(Crowd { per_second: 100.0, lasts: ms(3000) }, HOT), recover);
            fleet.figures()
        },
        |pair, _| pair.assert_no_harm(),
    );
}

#[test]
fn a_sidecar_that_is_killed_with_its_lease_fails_no_request_of_another() {
    compare(Library::ALL).run(
        async |world, library| {
            let mut fleet = Fleet::start(&world, Setup { processes: 4, ..Setup::of(library) }).await;
            world.server().delete(HOT);
            fleet.send(0, &format!("GET {HOT}")).await;
            fleet.processes[0].with_sidecar(|sidecar| sidecar.kill());
            fleet.processes = fleet.processes[1..].into();
            fleet.serve_key(Crowd::USUAL, HOT).await;
            fleet.figures()
        },
        |pair, _| pair.assert_no_harm(),
    );
}

#[test]
fn a_sidecar_that_is_stopping_gives_its_held_reads_their_miss() {
    compare(Library::KINDS).run(
        async |world, library| {
            let fleet = Fleet::start(&world, Setup { processes: 2, ..Setup::of(library) }).await;
            fleet.database.load_time.set(ms(500));
            world.server().delete(HOT);
            let read = format!("GET {HOT}");
            join!(
                fleet.request(0, HOT),
                after(ms(20), fleet.send(1, &read)),
                after(ms(20), fleet.send(1, &read)),
                after(ms(50), async { fleet.processes[1].with_sidecar(|sidecar| sidecar.stop()) }),
            );
            fleet.figures()
        },
        |pair, _| {
            pair.assert_no_harm();
            assert!(pair.protected.slowest_reply <= ms(50), "a read was held after the signal");
        },
    );
}

#[test]
fn a_distant_sidecar_fails_no_request() {
    compare(Library::KINDS).run(
        async |world, library| {
            let far = world.with_link(Link { delay: (20, 100), ..Link::LAN });
            let distant = Fleet::start(&far, Setup { processes: 1, ..Setup::of(library) }).await;
            let mut fleet = Fleet::start(&world, Setup { processes: 3, ..Setup::of(library) }).await;
            fleet.processes = [&fleet.processes[..], &distant.processes].concat().into();
            for _ in 0..DELETIONS {
                fleet.stampede(Crowd::USUAL, HOT).await;
            }
            vec![fleet.figures(), distant.figures()]
        },
        |pair, _| pair.rounds().iter().for_each(|part| part.assert_no_harm()),
    );
}
