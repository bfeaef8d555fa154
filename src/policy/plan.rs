//! What to do with a hot key, given its expiry: nothing, a renewal, or an election.
//!
//! An election is a guarded write that moves an expiry from one mark to another, so across all
//! sidecars one wins it. A mark says which election is next, and [`OPENS`] says when.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::Event;
use super::deadline::{Deadline, MARKS};
use crate::config::Rule;

/// How many times `base_ttl` a renewal adds.
pub const STEPS: RangeInclusive<u32> = 1..=9;

/// When each mark's election opens, as a share of `refresh_ahead` before the deadline. Marks 0 to 2
/// are a value's three tries. The later ones serve a value that reached the deadline inside the
/// window, as one written by a winner does if its TTL is short: it waits until a rewrite would
/// outlast the deadline.
const OPENS: [f64; MARKS as usize] = [1.0, 2.0 / 3.0, 1.0 / 3.0, 0.5, 0.25, 0.125, 0.0625, 0.0];
const FIRST_LATE: u8 = 3;
const CLOSED: u8 = MARKS - 1;

/// A key's expiry, in Unix milliseconds on the server's clock, and the milliseconds left until then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expiry {
    pub at: i64,
    pub ttl: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plan {
    /// Change nothing. If an election is coming, look again when it opens.
    Leave {
        why: Event,
        opens_in: Option<Duration>,
    },
    Renew {
        to: i64,
        opens_in: Option<Duration>,
    },
    /// The winner has this long to find a reader, before the next election opens.
    Elect {
        to: i64,
        valid: Duration,
    },
}

/// Whether a key with this TTL may need more than a glance.
pub fn is_due(rule: &Rule, ttl: i64) -> bool {
    ttl < millis(rule.renew_below) || rule.refresh_ahead.is_some_and(|ahead| ttl <= millis(ahead + CHECK_EVERY))
}

/// The longest time between checks of a hot key.
pub(super) const CHECK_EVERY: Duration = Duration::from_secs(1);

/// The time between checks: short enough that a key cannot slip from "not due" to expired.
pub fn check_interval(rule: &Rule) -> Duration {
    CHECK_EVERY.min(rule.renew_below / 4).min(rule.base_ttl / 2).max(Duration::from_millis(10))
}

/// Decides for one key. A renewal adds `steps` times `base_ttl`.
pub fn plan(rule: &Rule, key: &[u8], expiry: Expiry, steps: u32) -> Plan {
    let is_low = expiry.ttl < millis(rule.renew_below);
    let stepped = expiry.at.saturating_add(millis(rule.base_ttl * steps));
    let not_due = Plan::Leave { why: Event::NotDue, opens_in: None };
    let Some(period) = rule.max_keep.period() else {
        return if is_low { Plan::Renew { to: stepped, opens_in: None } } else { not_due };
    };
    let deadline = Deadline::of(key, period, expiry.at);
    let left = deadline.0 - expiry.at + expiry.ttl;
    let ahead = rule.refresh_ahead.filter(|_| may_miss(key)).map_or(0, millis);
    let opens = |mark: u8| (ahead as f64 * OPENS[usize::from(mark)]) as i64;
    let opens_in = |mark| (opens(mark) > 0).then(|| span(left - opens(mark)));
    match deadline.mark_at(expiry.at) {
        Some(mark) if left <= opens(mark) => {
            // Tries that passed unused are over too, or each sidecar would win one at once.
            let last = if mark < FIRST_LATE { FIRST_LATE } else { CLOSED };
            let next = (mark + 1..last).find(|&next| opens(next) * 5 / 4 < left).unwrap_or(CLOSED);
            Plan::Elect { to: deadline.mark(next), valid: span(left - opens(next)) }
        }
        Some(mark) => Plan::Leave { why: Event::AtDeadline, opens_in: opens_in(mark) },
        None if !is_low => not_due,
        None if left < ahead => {
            let mut coming = (FIRST_LATE..CLOSED).filter(|&mark| opens(mark) < left);
            let mark = coming.find(|&mark| opens(mark) < expiry.ttl || mark == CLOSED - 1).unwrap_or(CLOSED);
            Plan::Renew { to: deadline.mark(mark), opens_in: opens_in(mark) }
        }
        None => Plan::Renew { to: stepped.min(deadline.mark(0)), opens_in: opens_in(0) },
    }
}

/// For a dry run, in which no expiry ever reaches a deadline: how long the election that would be
/// open now has left.
pub(super) fn would_elect(rule: &Rule, key: &[u8], expiry: Expiry) -> Option<Duration> {
    let now = expiry.at - expiry.ttl;
    let left = span(Deadline::of(key, rule.max_keep.period()?, now).0 - now);
    (left <= rule.refresh_ahead? && may_miss(key)).then_some(left)
}

/// Flask-Caching answers a miss on a `_memver` key by orphaning every result of a function.
fn may_miss(key: &[u8]) -> bool {
    !key.ends_with(b"_memver")
}

fn millis(span: Duration) -> i64 {
    span.as_millis() as i64
}

pub(super) fn span(millis: i64) -> Duration {
    Duration::from_millis(millis.max(0) as u64)
}
