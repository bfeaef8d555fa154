//! How long readers have waited, or in a dry run would have.

use std::time::Duration;

use super::flight::Verdict;
use crate::metrics::counters::Histogram;
use crate::rules::{ActiveRule, Event};

const OUTCOMES: [Event; 7] = [
    Event::Filled,
    Event::Checked,
    Event::Promoted,
    Event::TimedOut,
    Event::Interrupted,
    Event::Disconnected,
    Event::Full,
];

/// The last bucket's bound is then above the longest `hold_misses`.
const FIRST_BUCKET: Duration = Duration::from_millis(4);

/// A histogram for each way in which a wait can end.
pub struct Waits([(Event, Histogram); OUTCOMES.len()]);

impl Default for Waits {
    fn default() -> Self {
        Self(OUTCOMES.map(|outcome| (outcome, FIRST_BUCKET.into())))
    }
}

impl Waits {
    pub fn by_outcome(&self) -> &[(Event, Histogram)] {
        &self.0
    }

    pub(super) fn count(&self, rule: &ActiveRule, outcome: Event, waited: Duration) {
        rule.count(outcome);
        rule.counters.add(Event::WaitedMillis, waited.as_millis() as u64);
        self.0.iter().filter(|(own, _)| *own == outcome).for_each(|(_, histogram)| histogram.observe(waited));
    }
}

/// Counts a reader of a dry run, which had its miss at once and would have been told this after so long.
pub(super) fn count_imagined(rule: &ActiveRule, verdict: Verdict, waited: Duration, limit: Duration) {
    match verdict {
        Verdict::Load { is_takeover: false } => return,
        Verdict::Repeat if waited < limit => rule.count(Event::WouldFill),
        Verdict::Check if waited < limit => {}
        _ => rule.count(Event::WouldWaitInVain),
    }
    rule.count(Event::WouldHold);
    rule.counters.add(Event::WouldWaitMillis, waited.min(limit).as_millis() as u64);
}
