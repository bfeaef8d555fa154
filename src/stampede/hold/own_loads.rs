//! Keeps a loader from being stuck behind the readers that wait for it.
//!
//! A pool lends the loader's connection to a waiter, and the loader needs one back to write. On a single connection,
//! the loader's next read is behind the waiters. So on a connection that was given a miss, waits end when that load is
//! due. If the next request follows at once, there is a queue for the connection, and the loader may be in it.
//!
//! ```text
//!   miss given    due: waits end    passes while requests follow at once    due again, after twice as long
//!   |-- holds --------|=====================|-- holds -------------------------------|
//! ```

use std::sync::Arc;
use std::time::Duration;

use crate::clock::Moment;
use crate::stampede::flight::Flight;

/// A pool hands a returned connection to the next in its queue within this time, even in a busy process.
const AT_ONCE: Duration = Duration::from_millis(10);

/// With this many loads under way, one is always about to be due.
const MAX_LOADS: usize = 64;

struct OwnLoad {
    flight: Arc<Flight>,
    due: Moment,
    turn: Duration,
}

#[derive(Default)]
pub struct OwnLoads {
    loads: Vec<OwnLoad>,
    /// While misses pass for a loader's sake: until when the next request counts as following at once.
    passing_until: Option<Moment>,
}

impl OwnLoads {
    /// The connection has been given a miss of this flight, whose load has `turn` from now.
    pub fn add(&mut self, flight: &Arc<Flight>, turn: Duration, now: Moment) {
        self.forget_ended();
        if self.loads.len() < MAX_LOADS && !self.loads.iter().any(|load| Arc::ptr_eq(&load.flight, flight)) {
            self.loads.push(OwnLoad { flight: flight.clone(), due: now + turn, turn });
        }
    }

    /// When the waits on this connection have to end.
    pub fn due(&self) -> Option<Moment> {
        self.loads.iter().map(|load| load.due).min()
    }

    /// Whether misses must pass now. A load that has come due gets twice as long.
    pub fn must_pass(&mut self, now: Moment) -> bool {
        if self.passing_until.is_some() || self.due().is_some_and(|due| now >= due) {
            self.forget_ended();
        }
        for load in self.loads.iter_mut().filter(|load| now >= load.due) {
            load.turn *= 2;
            load.due = now + load.turn;
            self.passing_until = Some(now + AT_ONCE);
        }
        self.passing_until.is_some()
    }

    #[inline]
    pub fn request_arrived(&mut self, now: Moment) {
        self.passing_until.take_if(|until| now > *until);
    }

    #[inline]
    pub fn reply_sent(&mut self, now: Moment) {
        if let Some(until) = &mut self.passing_until {
            *until = now + AT_ONCE;
        }
    }

    fn forget_ended(&mut self) {
        self.loads.retain(|load| !load.flight.has_ended());
        if self.loads.is_empty() {
            *self = Self::default();
        }
    }
}
