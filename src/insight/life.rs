//! What the estimate of savings remembers of one followed key.

use std::time::Duration;

use crate::base::clock::Moment;
use crate::rules::ActiveRule;

/// How far two readings of one expiry on the local clock can be apart.
pub const SLACK: Duration = Duration::from_millis(150);

/// The life of one key's current value.
#[derive(Default)]
pub struct Life {
    /// When it expires by its own TTL, and when with renewals. In a dry run those are imaginary.
    pub own_expiry: Moment,
    pub kept_until: Moment,
    /// When the shadow's load began.
    pub shadow: Option<Moment>,
    /// There is one if that load was imaginary.
    pub imagined: Option<Imagined>,
    /// Whether all this was noted under a dry run.
    pub is_dry_run: bool,
    /// In a dry run, if an early refresh would have replaced the value: the share of its life that it would have had.
    pub next_refresh: Option<f64>,
    /// The same for the value whose expiry led to the loads under way.
    pub refreshed_at: Option<f64>,
    pub was_deleted: bool,
    /// Whether the loads under way are due to keepwarm, or in a dry run would have been spared by it.
    pub is_avoidable: bool,
    /// Every sidecar has the same chance to make the next renewal.
    pub is_contested: bool,
    /// This one made it. That counts at the next hit, since only then would another's have been noticed.
    pub has_won: bool,
    /// In a fleet's dry run: until when the key would exist, in slowed time, and whether renewal would be why.
    pub fleet_expiry: Moment,
    pub is_kept_by_fleet: bool,
    /// The last miss came while that was so.
    pub would_have_hit: bool,
}

#[derive(Clone, Copy)]
pub struct Imagined {
    /// The loads that each further reader saves.
    pub worth: f64,
    /// The readers so far, the loader among them, and the loads that have been credited for them.
    pub readers: f64,
    pub credited: f64,
}

impl Life {
    /// A dry run's expiries are imaginary, so nothing carries over when a rule goes live, or back.
    pub fn belong_to(&mut self, rule: &ActiveRule) {
        if self.is_dry_run != rule.config.dry_run {
            *self = Self { is_dry_run: rule.config.dry_run, ..Self::default() };
        }
    }

    pub fn was_extended(&self) -> bool {
        self.kept_until > self.own_expiry + SLACK
    }

    pub fn begin(&mut self, expiry: Moment) {
        (self.own_expiry, self.kept_until) = (expiry, expiry);
    }
}
