//! Everything that is counted for a rule. Each event is declared once, with the metric that shows it.
//! A metric in seconds is counted in milliseconds.

use crate::metrics::counters::{Counted, events};

events! {
    /// Something that happened to a key of a rule.
    Event:
    "hits", "Reads that found a key of this rule" { Hit }
    "misses", "Reads that did not find a key of this rule" { Miss }
    "guarded_reads", "Reads of keys that match this rule but hold a guard word" { Guarded }
    "checks", "Times that the expiry of a key was asked for" { Check }
    "renewals", "Expiries that were extended" { Renewed }
    "outage_extensions", "Expiries that were extended under stale_if_error" { Extended }
    "renewals_skipped" by "reason", "Keys that were checked and left as they were" {
        NotDue "not_due", AtDeadline "at_deadline", Gone "gone", Persistent "persistent", Changed "changed",
        Watched "watched", Counter "counter", Lock "lock", BelowMinTtl "min_ttl", Inexact "inexact_clock",
        NeedsWatch "needs_watch", AfterOutage "after_outage"
    }
    "renewals_shed", "Checks that were dropped because a queue was full" { Shed }
    "renewals_failed" by "cause", "Checks that the server refused or never answered" {
        Unreachable "unreachable", LoginRefused "login", NoPermission "noperm", ReadOnly "readonly",
        Loading "loading", OutOfMemory "oom", OtherFailure "other"
    }
    "elections" by "outcome", "Requests for the lease of an early refresh, and what became of those won" {
        Won "won", Lost "lost", MissGiven "miss_given", Refilled "refilled", Abandoned "abandoned"
    }
    "holds" by "outcome", "Reads that waited for a key to be loaded, by how the wait ended" {
        Filled "filled", Checked "checked", Promoted "promoted", TimedOut "timed_out", Interrupted "interrupted",
        Disconnected "disconnected", Full "full"
    }
    "waited_seconds", "The time that those reads waited" { WaitedMillis }
    "leases" by "outcome", "Requests for the right to load a missing key" {
        LeaseWon "won", LeaseLost "lost", LeaseNeedless "key_exists", LeaseFailed "failed"
    }
    "queued_loads", "Loads that waited for their turn under max_loads" { QueuedLoad }
    "jittered_writes", "Writes whose TTL was shortened" { Jittered }
    "local_hits", "Hits that were answered from the local cache" { LocalHit }
    "dry_run" by "action", "What a dry_run rule would have done" {
        WouldRenew "renewal", WouldExtend "outage_extension", WouldElect "election", WouldLease "lease", WouldHold "hold", WouldFill "hold_filled", WouldWaitInVain "hold_in_vain",
        WouldJitter "jitter", WouldAnswer "local_hit"
    }
    "loads_saved" by "cause", "Estimated database loads that the rule prevented" {
        SavedByRenewal "renewal", SavedByRefresh "refresh", SavedByHold "hold"
    }
    "database_saved_seconds", "Estimated time that those loads would have taken" { SavedMillis }
    "stale_reads", "Estimated hits on values that had outlived their own TTL" { StaleRead }
    "staleness_seconds", "The sum over those hits of the time since the value's own TTL ran out" { StaleMillis }
    "dry_run_loads_saved" by "cause", "Estimated database loads that a dry_run rule would have prevented" {
        WouldSaveByRenewal "renewal", WouldSaveByRefresh "refresh", WouldSaveByHold "hold"
    }
    "dry_run_database_saved_seconds", "Estimated time that those loads took" { WouldSaveMillis }
    "dry_run_waited_seconds", "The time that reads would have waited" { WouldWaitMillis }
    "dry_run_stale_reads", "Estimated hits that would have got a value past its own TTL" { WouldBeStale }
    "dry_run_staleness_seconds", "The sum over those hits of the time past that TTL" { WouldBeStaleMillis }
}

impl Event {
    /// A decision about one key in words, for the debug log and `keepwarm explain`.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Renewed => "renewed",
            Self::WouldRenew => "not renewed, since this is a dry run",
            Self::Extended => "extended, since the rule's reloads are failing",
            Self::WouldExtend => "not extended although the rule's reloads are failing, since this is a dry run",
            Self::AfterOutage => "not renewed: it was kept through an outage, and is to be reloaded",
            Self::NotDue => "not renewed: its TTL is above renew_below",
            Self::AtDeadline => "not renewed: it is at its deadline",
            Self::Gone => "not renewed: it no longer existed",
            Self::Persistent => "not renewed: it has no TTL",
            Self::Changed => "not renewed: it changed during the check",
            Self::Watched => "not renewed: a client watches it",
            Self::Counter => "not renewed: a client used it as a counter",
            Self::Lock => "not renewed: a client claimed it as a lock",
            Self::BelowMinTtl => "not renewed: its TTL is under min_ttl",
            Self::Inexact => "not renewed: the server's clock could not be read exactly",
            Self::NeedsWatch => "not renewed: the write needs WATCH, which is not safe behind this proxy",
            Self::Shed => "not checked: the queue was full",
            Self::Unreachable => "check failed: the server could not be reached",
            Self::LoginRefused => "check failed: the server refused the login",
            Self::NoPermission => "check failed: NOPERM",
            Self::ReadOnly => "check failed: the server is a replica",
            Self::Loading => "check failed: the server was loading its data",
            Self::OutOfMemory => "check failed: the server is out of memory",
            Self::OtherFailure => "check failed",
            Self::MissGiven => "gave one reader an early miss",
            _ => self.label().unwrap_or(self.family().name),
        }
    }
}
