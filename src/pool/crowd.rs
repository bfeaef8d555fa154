//! Tells when enough of a thread's clients are waiting for reads that sharing a connection pays.

use std::cell::Cell;
use std::time::Duration;

use crate::base::clock::Moment;

/// With fewer clients waiting at once, there is too little to gather into one write.
const CONCURRENCY_THRESHOLD: u32 = 8;

/// How long reads are shared after the threshold was last reached.
const LASTS: Duration = Duration::from_millis(10);

thread_local! {
    static IN_FLIGHT: Cell<u32> = const { Cell::new(0) };
    static CROWDED_UNTIL: Cell<Moment> = Cell::default();
}

#[inline]
pub fn is_crowded(now: Moment) -> bool {
    now < CROWDED_UNTIL.get()
}

/// A client's wait for a read that had nothing ahead of it. It counts for as long as it lives.
pub struct ReadInFlight {
    pub since: Moment,
}

impl ReadInFlight {
    #[inline]
    pub fn begin(now: Moment) -> Self {
        IN_FLIGHT.set(IN_FLIGHT.get() + 1);
        if IN_FLIGHT.get() >= CONCURRENCY_THRESHOLD {
            CROWDED_UNTIL.set(now + LASTS);
        }
        Self { since: now }
    }
}

impl Drop for ReadInFlight {
    fn drop(&mut self) {
        IN_FLIGHT.set(IN_FLIGHT.get().saturating_sub(1));
    }
}
