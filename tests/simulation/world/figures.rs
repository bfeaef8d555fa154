//! What the applications, the database and the server saw during part of a run.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

/// Why a request failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    TimedOut,
    PoolExhausted,
    Disconnected,
    Database,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    pub requests: u32,
    /// The requests that failed on the way to Redis, and why the last of them did.
    pub failures: u32,
    pub last_failure: Option<Failure>,
    /// The requests that failed because their load did.
    pub failed_loads: u32,
    pub loads: u32,
    pub most_loads_at_once: u32,
    /// A request includes its waits for a connection, its load and its write.
    pub slowest_request: Duration,
    pub slowest_reply: Duration,
    /// The replies that took longer than a few round trips.
    pub waits: u32,
    pub early_misses: u64,
    /// The values that were older than their rows when the scenario looked.
    pub stale_values: u32,
    /// All that the server ran.
    pub commands: u64,
    pub lease_requests: u64,
}

/// The figures that a fleet is adding to.
#[derive(Clone, Default)]
pub struct Tally(Rc<RefCell<Figures>>);

impl Tally {
    pub fn update(&self, change: impl FnOnce(&mut Figures)) {
        change(&mut self.0.borrow_mut());
    }

    pub fn take(&self) -> Figures {
        self.0.take()
    }
}
