//! A row that is edited while it is being loaded must not stay in the cache at its old version.

use rand::RngExt;
use tokio::join;

use super::after;
use crate::simulation::comparison::compare;
use crate::simulation::world::{Crowd, Fleet, HOT, Library, Setup, ms};

#[derive(Clone, Copy)]
enum Invalidation {
    /// DEL, through the first process.
    Del,
    /// A purge by tag or prefix, from elsewhere. It sends nothing for a key that is absent.
    Purge,
}

async fn edit(fleet: &Fleet, invalidation: Invalidation) {
    fleet.database.edit(HOT);
    match invalidation {
        Invalidation::Del => fleet.send(0, &format!("DEL {HOT}")).await,
        Invalidation::Purge => fleet.world.server().delete(HOT),
    }
}

/// ```text
/// edit 1   first load reads the row   edit 2   first load writes the old row   a later load writes the new one
/// ```
fn assert_two_edits_leave_nothing_stale(invalidation: Invalidation) {
    compare(Library::ALL).run(
        async |world, library| {
            let fleet = Fleet::start(&world, Setup { processes: 3, ..Setup::of(library) }).await;
            let mut rng = fleet.rng();
            for _ in 0..12 {
                edit(&fleet, invalidation).await;
                let second_edit = after(ms(rng.random_range(20..60)), edit(&fleet, invalidation));
                join!(fleet.serve_key(Crowd { lasts: ms(200), ..Crowd::USUAL }, HOT), second_edit);
                fleet.rest(HOT).await;
                fleet.check_freshness(HOT);
            }
            fleet.figures()
        },
        |pair, _| pair.assert_no_harm(),
    );
}

#[test]
fn two_edits_within_one_load_leave_nothing_stale() {
    assert_two_edits_leave_nothing_stale(Invalidation::Del);
}

#[test]
fn nor_do_they_if_the_second_purge_finds_nothing_to_delete() {
    assert_two_edits_leave_nothing_stale(Invalidation::Purge);
}

fn assert_that_a_read_after_a_del_does_not_wait(loading_process: usize) {
    compare(Library::ALL).run(
        async |world, library| {
            let fleet = Fleet::start(&world, Setup { processes: 2, ..Setup::of(library) }).await;
            world.server().delete(HOT);
            let edit_and_read = async {
                edit(&fleet, Invalidation::Del).await;
                fleet.request(0, HOT).await;
            };
            join!(fleet.request(loading_process, HOT), after(ms(30), edit_and_read));
            fleet.check_freshness(HOT);
            fleet.figures()
        },
        |pair, _| {
            pair.assert_no_harm();
            assert_eq!(pair.protected.waits, 0, "the read waited");
        },
    );
}

#[test]
fn after_a_del_the_next_read_does_not_wait_for_an_earlier_load_of_its_own_sidecar() {
    assert_that_a_read_after_a_del_does_not_wait(0);
}

#[test]
fn after_a_del_the_next_read_does_not_wait_for_an_earlier_load_of_another_sidecar() {
    assert_that_a_read_after_a_del_does_not_wait(1);
}
