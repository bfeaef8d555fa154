//! Everything that is counted for a rule. Each event is declared once, with the metric that shows it.

use std::ops::Index;

use strum::{EnumCount, EnumIter, IntoEnumIterator};

/// A Prometheus counter: its name after `keepwarm_`, the label that tells its events apart, its meaning.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Family {
    pub name: &'static str,
    pub label: Option<&'static str>,
    pub help: &'static str,
}

macro_rules! events {
    ($($name:literal $(by $label:literal)?, $help:literal { $($event:ident $($value:literal)?),+ })+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, EnumIter)]
        pub enum Event { $($($event,)+)+ }

        impl Event {
            pub fn family(self) -> Family {
                match self {
                    $($(Self::$event)|+ => Family { name: $name, label: None$(.or(Some($label)))?, help: $help },)+
                }
            }

            /// The value of the family's label, if it has one.
            pub fn label(self) -> Option<&'static str> {
                match self { $($(Self::$event => None$(.or(Some($value)))?,)+)+ }
            }
        }
    };
}

events! {
    "hits", "Reads that found a key of this rule" { Hit }
    "misses", "Reads that did not find a key of this rule" { Miss }
    "guarded_reads", "Reads of keys that match this rule but hold a guard word" { Guarded }
    "checks", "Times that the TTL of a hot key was asked for" { Check }
    "renewals", "Expiries that were extended" { Renewed }
    "renewals_skipped" by "reason", "Hot keys that were left as they were" {
        NotDue "not_due", AtDeadline "at_deadline", Gone "gone", Persistent "persistent", Changed "changed",
        Watched "watched", Counter "counter", Inexact "inexact_clock"
    }
    "renewals_shed", "Checks that were dropped because a queue or table was full" { Shed }
    "renewals_failed" by "cause", "Checks that the server refused or never answered" {
        Unreachable "unreachable", LoginRefused "login", NoPermission "noperm", ReadOnly "readonly",
        Loading "loading", OutOfMemory "oom", OtherFailure "other"
    }
    "elections" by "outcome", "refresh_ahead elections, and what became of those won" {
        Won "won", Lost "lost", MissGiven "miss_given", Refilled "refilled", Abandoned "abandoned"
    }
    "holds" by "outcome", "Reads held by hold_misses, by how the hold ended" {
        Filled "filled", TimedOut "timed_out", Interrupted "interrupted", Disconnected "disconnected", Full "full"
    }
    "jittered_writes", "Writes whose TTL was shortened" { Jittered }
    "local_hits", "Hits that were answered from the local cache" { LocalHit }
    "dry_run" by "action", "What a dry_run rule would have done" {
        WouldRenew "renewal", WouldElect "election", WouldHold "hold", WouldJitter "jitter", WouldAnswer "local_hit"
    }
}

/// One rule's counts.
#[derive(Clone)]
pub struct Tally([u64; Event::COUNT]);

impl Default for Tally {
    fn default() -> Self {
        Self([0; Event::COUNT])
    }
}

impl Tally {
    #[inline]
    pub(super) fn count(&mut self, event: Event) {
        self.0[event as usize] += 1;
    }

    pub fn iter(&self) -> impl Iterator<Item = (Event, u64)> {
        Event::iter().zip(self.0)
    }
}

impl Index<Event> for Tally {
    type Output = u64;

    fn index(&self, event: Event) -> &u64 {
        &self.0[event as usize]
    }
}
