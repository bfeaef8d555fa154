//! Stampede protection, judged beside the same traffic with no sidecar: first that it does no harm, and then its loads.
//!
//! The scenarios know only what clients, the database and the server see. Every call in them is also held to the
//! invariants of `world::process`.

mod absent_rows;
mod collections;
mod deletions;
mod edits;
mod failures;
mod leases;
mod max_loads;
mod ordering;
mod pools;
mod reads;
mod waits;

use std::time::Duration;

use tokio::time::sleep;

use super::world::{Crowd, Figures, Fleet, HOT};

/// How many times a scenario deletes its key to find the mean cost.
const DELETIONS: u32 = 4;

/// Deletes the hot key under the usual crowd, [`DELETIONS`] times.
async fn stampedes(fleet: &Fleet) -> Figures {
    for _ in 0..DELETIONS {
        fleet.stampede(Crowd::USUAL, HOT).await;
    }
    fleet.figures()
}

pub async fn after<T>(delay: Duration, work: impl Future<Output = T>) -> T {
    sleep(delay).await;
    work.await
}
