//! What is counted for a key pattern, and what kind of key that shows it to be.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::history::Finding;
use super::sampler::Store;
use crate::base::clock::Moment;

/// Loads that must have been seen before keys are called cache entries.
const ENOUGH_LOADS: u32 = 3;

/// The share of exceptions that is tolerated: a miss may go unobserved, and an operator may ask for a TTL.
const STRAY: f64 = 0.02;

/// Fewer commands than this are someone trying things out.
const A_FEW: f64 = 3.0;

/// Writes without a miss that go on for no longer are a job that warms the cache. A pause counts as at most `PAUSE`.
const WARM_UP: Duration = Duration::from_mins(1);
const PAUSE: Duration = Duration::from_secs(10);

/// Writes that no cache entry gets are forgotten once there has been none for this long.
const HAZARD_MEMORY: Duration = Duration::from_mins(15);

/// A write that follows its miss sooner than this, in seconds, has fetched nothing worth saving.
const QUICKEST_LOAD: f64 = 0.002;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Behaviour {
    Cache,
    Tagged,
    TtlRead,
    ExpiryInValue,
    Updated,
    Invalidated,
    NoTtl,
    Guarded,
    Lock,
    Counter,
    State,
    Marker,
    Unknown,
}

impl Behaviour {
    /// What such keys are, to follow the words "these keys are".
    pub fn describe(self) -> &'static str {
        match self {
            Self::Cache => "plain cache entries, written with a TTL after a miss",
            Self::Tagged => {
                "written by a script or listed in an index; a renewed value could outlive its index and escape invalidation"
            }
            Self::TtlRead => "asked for their TTL, which the application may pass on, as in Cache-Control",
            Self::ExpiryInValue => {
                "replaced on the application's own schedule even when renewed; the expiry is inside the value"
            }
            Self::Updated => "loaded after a miss, but sometimes written without one too",
            Self::Invalidated => "mostly deleted before they expire, so renewal would save little",
            Self::NoTtl => "loaded after a miss, with no TTL to renew",
            Self::Guarded => "named like logins, locks or limits",
            Self::Lock => "claimed with SET NX, as locks are",
            Self::Counter => "counted, as rate limits are",
            Self::State => "written or extended without a miss, as logins are",
            Self::Marker => "written at once after a miss, or with a value such as 1, as markers and limits are",
            Self::Unknown => "loaded too seldom to judge so far",
        }
    }

    /// Whether a reader that misses such a key goes on to load it, so that others can wait for that.
    pub fn is_loaded(self) -> bool {
        use Behaviour::*;
        matches!(self, Cache | Tagged | TtlRead | ExpiryInValue | Updated | Invalidated | NoTtl)
    }

    /// Whether renewing such keys does harm, or nothing.
    pub fn forbids_renewal(self) -> bool {
        use Behaviour::*;
        matches!(self, Tagged | TtlRead | ExpiryInValue | Lock | Counter | State | Marker)
    }
}

/// Declares the counts once, with the arithmetic that treats them all alike.
macro_rules! usage {
    ($($(#[$doc:meta])* $count:ident,)+) => {
        /// Estimates for all keys of a pattern, scaled up from the samples.
        #[derive(Clone, Default, Serialize, Deserialize)]
        pub struct Usage {
            $($(#[$doc])* pub $count: f64,)+
            /// Loads that were actually observed.
            loads_seen: u32,
            pub most_loaders: u32,
            /// The shortest and the longest TTL that was written.
            pub ttls: Option<(Duration, Duration)>,
            /// The last one.
            pub ttl: Option<Duration>,
            /// The shortest among the libraries that load the keys. It is `None` for one that gives no name.
            pub wait_limit: Option<Duration>,
            /// For how long there have been writes that no cache entry gets.
            hazard_span: Duration,
            #[serde(skip)]
            last_hazard: Option<Moment>,
        }

        impl Usage {
            pub fn add(&mut self, other: &Self) {
                $(self.$count += other.$count;)+
                self.loads_seen = self.loads_seen.saturating_add(other.loads_seen);
                self.most_loaders = self.most_loaders.max(other.most_loaders);
                self.wait_limit = self.wait_limit.into_iter().chain(other.wait_limit).min();
                self.hazard_span = self.hazard_span.max(other.hazard_span);
                self.last_hazard = self.last_hazard.max(other.last_hazard);
                other.ttls.into_iter().flat_map(<[_; 2]>::from).for_each(|ttl| self.add_ttl(ttl));
            }

            pub fn halve(&mut self) {
                $(self.$count /= 2.0;)+
            }
        }
    };
}

usage! {
    reads,
    misses,
    ttl_reads,
    loads,
    duplicates,
    /// The first duplicate of each key and occasion. Protection keeps that one, as its check.
    second_loads,
    /// Misses that a load followed.
    answered_misses,
    /// The time that all loads took.
    load_seconds,
    /// Loads of keys that were in use when they expired, and the duplicates among them.
    renewable,
    renewable_duplicates,
    tagged,
    flags,
    nx_loads,
    self_expiring,
    unprompted,
    claims,
    counts,
    deletes,
    /// Rewrites and deletions of renewed values at the end of their own TTL.
    overdue,
}

impl Usage {
    pub fn record(&mut self, finding: Finding, weight: f64, at: Moment) {
        let hazards = self.hazards();
        let share = |is_so: bool| if is_so { weight } else { 0.0 };
        match finding {
            Finding::Load(load, store) => {
                self.loads += weight;
                self.loads_seen = self.loads_seen.saturating_add(1);
                self.load_seconds += load.time.as_secs_f64() * weight;
                self.most_loaders = self.most_loaders.max(load.rank);
                self.duplicates += share(load.rank > 1);
                self.second_loads += share(load.rank == 2);
                self.answered_misses += f64::from(load.misses) * weight;
                self.self_expiring += share(store.holds_expiry);
                self.wait_limit = self.wait_limit.into_iter().chain(store.wait_limit).min();
                self.renewable += share(load.is_renewable);
                self.renewable_duplicates += share(load.is_renewable && load.rank > 1);
                self.tagged += share(store.is_script || store.is_indexed);
                self.flags += share(store.is_flag);
                self.nx_loads += share(store.is_nx);
            }
            Finding::Unprompted { store: Store { is_nx: true, .. }, .. } => self.claims += weight,
            Finding::Unprompted { is_overdue: true, .. } | Finding::Delete { is_overdue: true } => {
                self.overdue += weight
            }
            Finding::Unprompted { .. } | Finding::Slide => self.unprompted += weight,
            Finding::Ttl(ttl) => self.add_ttl(ttl),
            Finding::Count => self.counts += weight,
            Finding::Delete { .. } => self.deletes += weight,
            Finding::Index => self.tagged += weight,
        }
        if let Finding::Load(_, store) | Finding::Unprompted { store, .. } = finding {
            store.ttl.into_iter().for_each(|ttl| self.add_ttl(ttl));
        }
        if self.hazards() > hazards {
            self.hazard_span += PAUSE.min(at - self.last_hazard.replace(at).unwrap_or(at));
        }
    }

    pub fn forget_old_hazards(&mut self, now: Moment) {
        if self.last_hazard.take_if(|last| now - *last >= HAZARD_MEMORY).is_some() {
            (self.claims, self.counts, self.unprompted, self.hazard_span) = Default::default();
        }
    }

    fn add_ttl(&mut self, ttl: Duration) {
        self.ttls = Some(self.ttls.map_or((ttl, ttl), |(shortest, longest)| (shortest.min(ttl), longest.max(ttl))));
        self.ttl = Some(ttl);
    }

    pub fn load_time(&self) -> Option<Duration> {
        (self.loads > 0.0).then(|| Duration::from_secs_f64(self.load_seconds / self.loads))
    }

    /// Writes that no cache entry gets.
    fn hazards(&self) -> f64 {
        self.claims + self.counts + self.unprompted
    }

    pub fn has_hazard(&self) -> bool {
        self.hazards() > 0.0
    }

    /// Whether those writes are more than someone trying keepwarm out, or one job that warms the cache.
    pub fn has_lasting_hazard(&self) -> bool {
        self.hazards() >= A_FEW && (self.claims + self.counts >= A_FEW || self.hazard_span > WARM_UP)
    }

    pub fn has_enough_loads(&self) -> bool {
        self.loads_seen >= ENOUGH_LOADS
    }

    /// The more cautious reading wins.
    pub fn behaviour(&self) -> Behaviour {
        let first_loads = self.loads - self.duplicates;
        let is_telling = self.has_lasting_hazard() || !self.has_enough_loads();
        match () {
            () if self.counts >= A_FEW && self.counts > self.loads * STRAY => Behaviour::Counter,
            () if self.claims >= A_FEW && self.claims > self.loads * STRAY => Behaviour::Lock,
            () if is_telling && self.unprompted > self.loads => Behaviour::State,
            () if self.self_expiring > self.loads / 2.0 => Behaviour::ExpiryInValue,
            () if self.overdue >= A_FEW && self.overdue > self.unprompted + self.deletes => Behaviour::ExpiryInValue,
            () if !self.has_enough_loads() => Behaviour::Unknown,
            // Looked for, taken and released.
            () if self.nx_loads > self.loads / 2.0 && self.deletes > first_loads * 0.8 && self.is_seldom_hit() => {
                Behaviour::Lock
            }
            () if self.tagged > self.loads * STRAY => Behaviour::Tagged,
            () if self.flags > self.loads * 0.9 || self.load_seconds < self.loads * QUICKEST_LOAD => Behaviour::Marker,
            () if self.ttl_reads >= A_FEW && self.ttl_reads > self.reads * STRAY => Behaviour::TtlRead,
            () if is_telling && self.unprompted > self.loads * STRAY => Behaviour::Updated,
            () if self.ttls.is_none() => Behaviour::NoTtl,
            () if self.deletes > first_loads / 2.0 => Behaviour::Invalidated,
            () => Behaviour::Cache,
        }
    }

    fn is_seldom_hit(&self) -> bool {
        self.reads - self.misses < 2.0 * self.loads
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_that_warm_the_cache_are_no_lasting_hazard_and_logins_are() {
        let is_lasting = |seconds: &[u64]| {
            let (mut usage, write) =
                (Usage::default(), Finding::Unprompted { store: Store::default(), is_overdue: false });
            seconds.iter().for_each(|&at| usage.record(write, 1.0, Moment::default() + Duration::from_secs(at)));
            usage.has_lasting_hazard()
        };
        assert!(!is_lasting(&Vec::from_iter((0..20).chain(600..620))));
        assert!(is_lasting(&Vec::from_iter((0..8).map(|login| 45 * login))));
    }

    #[test]
    fn a_kind_is_forgotten_once_its_writes_have_stopped() {
        let (mut usage, minute) = (Usage::default(), |count| Moment::default() + Duration::from_mins(count));
        (0..3).for_each(|count| usage.record(Finding::Count, 1.0, minute(count)));
        let kinds = [16, 17].map(|now| {
            usage.forget_old_hazards(minute(now));
            usage.behaviour()
        });
        assert_eq!(kinds, [Behaviour::Counter, Behaviour::Unknown]);
    }
}
