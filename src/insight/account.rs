//! One rule's estimates, on their way to its counters. Those hold whole numbers, and cannot fall.

use std::time::Duration;

use crate::rules::{ActiveRule, Event};

/// Loads that a rule has added are taken from its next savings, up to this many.
const MAX_DEBT: f64 = 100_000.0;

#[derive(Clone, Copy)]
pub enum Cause {
    Renewal,
    Refresh,
    Hold,
}

/// For each cause: its counter under a live rule, and under a dry run.
const SAVED: [[Event; 2]; 3] = [
    [Event::SavedByRenewal, Event::WouldSaveByRenewal],
    [Event::SavedByRefresh, Event::WouldSaveByRefresh],
    [Event::SavedByHold, Event::WouldSaveByHold],
];

#[derive(Default)]
pub struct Account {
    pub load_time: Option<Duration>,
    pub max_staleness: Duration,
    /// In a dry run: the loads of a key beyond the first and its check.
    pub surplus_loads: f64,
    /// What has yet to be counted, by cause. A balance is negative where loads were added.
    loads: [f64; SAVED.len()],
    millis: f64,
    stale_reads: f64,
    /// Holds that have been credited.
    holds: f64,
}

impl Account {
    /// Loads that the rule has added since its counters last rose.
    pub fn debt(&self) -> u64 {
        (-self.loads.iter().sum::<f64>()) as u64
    }

    /// So many `loads` of this length were saved, or if negative added.
    pub fn credit(&mut self, cause: Cause, loads: f64, length: Option<Duration>) {
        let balance = &mut self.loads[cause as usize];
        let change = loads.max(-MAX_DEBT - *balance);
        *balance += change;
        self.millis += change * length.unwrap_or_default().as_secs_f64() * 1000.0;
    }

    /// Credits the reads that have waited and got their value. A dry run shows whether those do load.
    pub fn count_holds(&mut self, rule: &ActiveRule) {
        let holds = match rule.config.dry_run {
            true => self.surplus_loads.min(rule.counters.get(Event::WouldFill) as f64),
            false => rule.counters.get(Event::Filled) as f64,
        };
        if holds > self.holds {
            self.credit(Cause::Hold, holds - self.holds, self.load_time.or(rule.loads.measured()));
            self.holds = holds;
        }
    }

    pub fn served_stale(&mut self, rule: &ActiveRule, reads: f64, age: Duration) {
        self.max_staleness = self.max_staleness.max(age);
        self.stale_reads += reads;
        let reads = take_whole(&mut self.stale_reads, f64::MAX);
        add(rule, [Event::StaleRead, Event::WouldBeStale], reads);
        add(rule, [Event::StaleMillis, Event::WouldBeStaleMillis], reads * age.as_millis() as u64);
    }

    /// Counts what was saved, as far as all causes together have saved it.
    pub fn publish(&mut self, rule: &ActiveRule) {
        for (cause, events) in SAVED.into_iter().enumerate() {
            let net = self.loads.iter().sum();
            add(rule, events, take_whole(&mut self.loads[cause], net));
        }
        add(rule, [Event::SavedMillis, Event::WouldSaveMillis], take_whole(&mut self.millis, f64::MAX));
    }
}

/// Adds to the first counter for a live rule, and to the second for a dry run.
fn add(rule: &ActiveRule, events: [Event; 2], amount: u64) {
    if amount > 0 {
        rule.counters.add(events[usize::from(rule.config.dry_run)], amount);
    }
}

fn take_whole(balance: &mut f64, most: f64) -> u64 {
    let whole = balance.min(most).max(0.0).floor();
    *balance -= whole;
    whole as u64
}
