//! The expiries that values get under `stale_if_error`.
//!
//! Steps are short, so that values are reloaded soon after the database is back. For the same reason ordinary renewal
//! must not carry on with such a value. Sidecars share no state, so the expiry itself tells: a step ends just before an
//! instant of a fine grid. One ordinary expiry in 350 looks like that too, and that value is not renewed.

use std::time::Duration;

use super::deadline::{Deadline, TOLERANCE};
use super::plan::Expiry;

/// A key is extended when it has less than this left, in milliseconds.
pub const EXTEND_BELOW: i64 = 4000;

/// It then gets this much from now, and up to one step of the grid more.
const LEAST_TTL: i64 = 5200;

/// 1 h / 2048.
const GRID: Duration = Duration::from_nanos(1_757_812_500);

/// A step ends this many milliseconds before an instant, which is clear of where renewal stops.
const OFFSET: i64 = 50;

/// The end of the next step for a key with this expiry.
pub fn next_step(key: &[u8], expiry: Expiry) -> i64 {
    Deadline::of(key, GRID, expiry.at - expiry.ttl + LEAST_TTL).0 - OFFSET
}

pub fn is_end_of_step(key: &[u8], expiry: Expiry) -> bool {
    (Deadline::of(key, GRID, expiry.at).0 - OFFSET - expiry.at).abs() <= TOLERANCE
}
