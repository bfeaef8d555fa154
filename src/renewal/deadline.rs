//! Each key's deadlines: instants on the server's clock that every sidecar computes alike.
//!
//! This file is a protocol between sidecars of all releases, spoken through expiries. The hash,
//! the tick and the band must never change; test vectors pin them.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

/// In these units every period, down to `1h / 2^14`, is a whole number.
const TICKS_PER_MS: i128 = 1024;

/// Renewal stops this many milliseconds before a deadline. Sidecars of 0.2.0 move expiries within that band.
const BAND: i64 = 32;

/// An expiry that is read from Redis 6 can be a millisecond off. This is twice that.
pub const TOLERANCE: i64 = 2;

/// An instant that no renewal carries an expiry across, in Unix milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline(pub i64);

impl Deadline {
    /// The first of `xxh3(key) + n x period` at or after `expiry`.
    pub fn of(key: &[u8], period: Duration, expiry: i64) -> Self {
        let period = (period.as_nanos() as i128 * TICKS_PER_MS + 500_000) / 1_000_000;
        let from = i128::from(expiry) * TICKS_PER_MS;
        let instant = from + (i128::from(xxh3_64(key)) - from).rem_euclid(period);
        Self(i64::try_from(instant / TICKS_PER_MS).unwrap_or(i64::MAX))
    }

    /// The latest expiry that a renewal sets.
    pub fn stop(self) -> i64 {
        self.0 - BAND
    }

    /// Whether an expiry, of which this is the deadline, is at it.
    pub fn is_reached_by(self, expiry: i64) -> bool {
        expiry >= self.stop() - TOLERANCE
    }
}
