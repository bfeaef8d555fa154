//! What all live rules, or all dry runs, have saved and cost.

use std::time::Duration;

use strum::{EnumCount, IntoEnumIterator};

use super::savings::Savings;
use crate::metrics::counters::Counted;
use crate::rules::{ActiveRule, Event, RuleSet};

/// The numbers are signed, so that one total can be taken from another.
#[derive(Clone)]
pub struct Totals {
    counts: [i64; Event::COUNT],
    /// Loads that the rules have added, and not yet made up for.
    pub added_loads: i64,
    pub commands: i64,
    pub max_staleness: Duration,
}

impl Default for Totals {
    fn default() -> Self {
        Self { counts: [0; Event::COUNT], added_loads: 0, commands: 0, max_staleness: Duration::ZERO }
    }
}

impl Totals {
    pub(super) fn of<'a>(rules: impl IntoIterator<Item = &'a ActiveRule>, savings: &Savings) -> Self {
        let mut totals = Self::default();
        for rule in rules {
            Event::iter().for_each(|event| totals.counts[event.index()] += rule.counters.get(event) as i64);
            if let Some(account) = savings.account_of(rule) {
                totals.added_loads += account.debt() as i64;
                totals.max_staleness = totals.max_staleness.max(account.max_staleness);
            }
        }
        totals
    }

    /// Those of a set's live rules. `commands` are all that keepwarm has sent for any rule.
    pub(super) fn live(set: &RuleSet, savings: &Savings, commands: u64) -> Self {
        let (dry, live): (Vec<&ActiveRule>, _) =
            set.rules.iter().map(|rule| &**rule).partition(|rule| rule.config.dry_run);
        let dry_commands: u64 = dry.iter().map(|rule| rule.counters.get(Event::Check)).sum();
        let commands = if live.is_empty() { 0 } else { commands as i64 - dry_commands as i64 };
        Self { commands, ..Self::of(live, savings) }
    }

    /// Adds what earlier rules have left.
    pub(super) fn plus(mut self, carried: &Self) -> Self {
        self.counts.iter_mut().zip(carried.counts).for_each(|(count, more)| *count += more);
        self.added_loads += carried.added_loads;
        self.commands += carried.commands;
        self.max_staleness = self.max_staleness.max(carried.max_staleness);
        self
    }

    /// What has to be carried, so that rules which begin with `start` go on from these totals.
    pub(super) fn carried_past(mut self, start: &Self) -> Self {
        self.counts.iter_mut().zip(start.counts).for_each(|(count, less)| *count -= less);
        self.added_loads -= start.added_loads;
        self.commands -= start.commands;
        self
    }

    /// The counts that are not zero.
    pub fn counts(&self) -> impl Iterator<Item = (Event, i64)> {
        Event::iter().zip(self.counts).filter(|&(_, count)| count > 0)
    }
}
