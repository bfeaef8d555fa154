//! Keeps a loader from being stuck behind the readers that wait for it.
//!
//! A pool lends the loader's connection to a waiter, and the loader needs one back to write. On a single connection,
//! the loader's next read is behind the waiters. So once a load is due, nothing waits on the connection that was given
//! its miss, until its flight ends. The queue of a full pool drains through that connection.

use std::sync::Arc;

use crate::base::clock::Moment;
use crate::stampede::flight::Flight;

/// With this many loads under way, one is always about to be due.
const MAX_LOADS: usize = 64;

struct OwnLoad {
    flight: Arc<Flight>,
    due: Moment,
}

#[derive(Default)]
pub struct OwnLoads(Vec<OwnLoad>);

impl OwnLoads {
    /// The connection has been given a miss of this flight, whose load is `due` then.
    pub fn add(&mut self, flight: &Arc<Flight>, due: Moment) {
        self.forget_ended();
        if self.0.len() < MAX_LOADS && !self.0.iter().any(|load| Arc::ptr_eq(&load.flight, flight)) {
            self.0.push(OwnLoad { flight: flight.clone(), due });
        }
    }

    /// When the waits on this connection have to end.
    pub fn due(&self) -> Option<Moment> {
        self.0.iter().map(|load| load.due).min()
    }

    /// Whether misses must pass now.
    pub fn must_pass(&mut self, now: Moment) -> bool {
        self.forget_ended();
        self.due().is_some_and(|due| now >= due)
    }

    fn forget_ended(&mut self) {
        self.0.retain(|load| !load.flight.has_ended());
    }
}
