//! What to do with a hot key, given its expiry: nothing, a renewal, or an extension during an outage.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::deadline::Deadline;
use super::outage::{self, EXTEND_BELOW};
use crate::config::{Keep, Rule};
use crate::rules::{ActiveRule, Event};

/// How many times `base_ttl` a renewal adds.
pub const STEPS: RangeInclusive<u32> = 1..=9;

/// A renewal can leave the TTL under `renew_below`. The next step then waits until one part in this many of
/// the TTL has passed, which spares keys that are seldom read a check for every hit.
const STEP_AGAIN_AFTER: u32 = 8;

/// How far the clock of a key's server may be behind the one that was read, as on another shard.
const CLOCK_SKEW: Duration = Duration::from_secs(1);

/// A key's expiry, in Unix milliseconds on the server's clock, and the milliseconds left until then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expiry {
    pub at: i64,
    pub ttl: i64,
}

impl Expiry {
    /// The expiry `at`, seen at the same time as this one.
    pub fn moved_to(self, at: i64) -> Self {
        Self { at, ttl: self.ttl.saturating_add(at.saturating_sub(self.at)) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plan {
    Leave {
        why: Event,
    },
    Renew {
        to: i64,
    },
    /// A step under `stale_if_error`.
    Extend {
        to: i64,
    },
}

/// Whether a rule's reloads succeed. It matters only under `stale_if_error`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reloads {
    Working,
    Failing,
}

impl Reloads {
    pub fn of(rule: &ActiveRule) -> Self {
        if rule.is_in_outage() { Self::Failing } else { Self::Working }
    }
}

impl Plan {
    /// The expiry to write, if there is one.
    pub fn to(self) -> Option<i64> {
        match self {
            Self::Leave { .. } => None,
            Self::Renew { to } | Self::Extend { to } => Some(to),
        }
    }
}

/// Decides for one key. A renewal adds `steps` times `base_ttl`.
pub fn plan(rule: &Rule, reloads: Reloads, key: &[u8], expiry: Expiry, steps: u32) -> Plan {
    let Some(period) = rule.outage_period() else { return plan_renewal(rule, key, expiry, steps) };
    let usual = match outage::is_end_of_step(key, expiry) {
        true => Plan::Leave { why: Event::AfterOutage },
        false => plan_renewal(rule, key, expiry, steps),
    };
    let deadline = Deadline::of(key, period, expiry.at);
    match (usual, reloads) {
        (Plan::Renew { .. }, _) | (_, Reloads::Working) => usual,
        _ if deadline.is_reached_by(expiry.at) => Plan::Leave { why: Event::AtDeadline },
        _ if expiry.ttl >= EXTEND_BELOW => Plan::Leave { why: Event::NotDue },
        _ => Plan::Extend { to: outage::next_step(key, expiry).min(deadline.stop()) },
    }
}

fn plan_renewal(rule: &Rule, key: &[u8], expiry: Expiry, steps: u32) -> Plan {
    let deadline = rule.max_keep.period().map(|period| Deadline::of(key, period, expiry.at));
    let stepped = expiry.at.saturating_add(millis(rule.base_ttl * steps));
    if deadline.is_some_and(|deadline| deadline.is_reached_by(expiry.at)) {
        Plan::Leave { why: Event::AtDeadline }
    } else if rule.max_keep == Keep::Never || expiry.ttl >= millis(rule.renew_below) {
        Plan::Leave { why: Event::NotDue }
    } else if rule.min_ttl.is_some_and(|least| expiry.ttl < millis(least)) {
        Plan::Leave { why: Event::BelowMinTtl }
    } else {
        Plan::Renew { to: deadline.map_or(stepped, |deadline| stepped.min(deadline.stop())) }
    }
}

/// How long a renewal has to wait until `PEXPIREAT ... GT` may make it, with no WATCH. It is zero if that
/// is safe now, and `None` if it will not be.
///
/// Such a write can land on a value that was written after the look, with any TTL. That is safe unless
/// one of the key's deadlines lies between the look and the expiry:
///
/// ```text
///   safe      look ------ expiry ---- to --|        a new value's deadline is this one, or a later one
///   unsafe    look --|--- expiry ---- to --|        a new value may have the earlier deadline
/// ```
pub fn wait_for_plain_write(rule: &Rule, plan: Plan, key: &[u8], expiry: Expiry) -> Option<Duration> {
    // A new value with a TTL under `min_ttl` must keep it.
    if rule.min_ttl.is_some() {
        return None;
    }
    let period = if let Plan::Extend { .. } = plan { rule.outage_period() } else { rule.max_keep.period() };
    let Some(period) = period else { return Some(Duration::ZERO) };
    let (deadline, now) = (Deadline::of(key, period, expiry.at), expiry.at - expiry.ttl);
    let skew = millis(CLOCK_SKEW.min(period / 16));
    let is_clear = Deadline::of(key, period, now - skew) == deadline;
    Some(if is_clear { Duration::ZERO } else { span((deadline.0 - millis(period) + skew + 2 - now).max(1)) })
}

/// How soon to look again at a key whose expiry is now `expiry`, if nothing else changes it.
pub fn next_look(rule: &Rule, reloads: Reloads, key: &[u8], expiry: Expiry) -> Duration {
    let (ttl, interval) = (span(expiry.ttl), check_interval(rule));
    let deadline = rule.max_keep.period().map(|period| Deadline::of(key, period, expiry.at));
    let is_final = deadline.is_some_and(|deadline| deadline.is_reached_by(expiry.at));
    let wait = match ttl.checked_sub(rule.renew_below) {
        _ if is_final || rule.min_ttl.is_some_and(|least| ttl < least) => ttl,
        Some(until_low) => until_low.max(interval),
        None => interval.max(ttl / STEP_AGAIN_AFTER),
    };
    let until_extension = span(expiry.ttl - EXTEND_BELOW).max(interval);
    let wait = if reloads == Reloads::Failing { wait.min(until_extension) } else { wait };
    wait + Duration::from_millis(1)
}

/// The least time between checks of a key: short enough that it cannot slip from "not due" to expired.
pub fn check_interval(rule: &Rule) -> Duration {
    if rule.max_keep == Keep::Never {
        return span(EXTEND_BELOW / 8);
    }
    Duration::from_secs(1).min(rule.renew_below / 4).min(rule.base_ttl / 2).max(Duration::from_millis(10))
}

fn millis(span: Duration) -> i64 {
    span.as_millis() as i64
}

pub(super) fn span(millis: i64) -> Duration {
    Duration::from_millis(millis.max(0) as u64)
}
