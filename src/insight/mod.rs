//! What the traffic shows, with or without a rule: hot keys, key patterns, stampedes, and what rules save.
//!
//! ```text
//!   reads, writes ──► sampler ──► bounded queue ──► digest ──► hot_keys
//!                                                      └─────► history ──► patterns ──► suggest, report
//!                                                                  └─────► savings
//! ```
//!
//! Connections only call the sampler, which takes no lock. Housekeeping does the rest, off their threads.
//! Nothing here changes what happens to a key.

mod account;
mod behaviour;
mod decisions;
mod digest;
mod fleet;
mod history;
mod hot_keys;
mod life;
mod patterns;
mod printable;
mod report;
mod sampler;
mod savings;
mod shape;
mod suggest;
mod totals;
mod writes;

use std::time::Duration;

use parking_lot::Mutex;
use rand::rngs::SmallRng;

pub use behaviour::Behaviour;
pub use fleet::{Survey, suggestions};
pub use hot_keys::Rates;
pub use printable::printable;
pub use report::{PatternReport, Report};
pub use sampler::Subject;
pub use suggest::rounded;
pub use totals::Totals;
pub use writes::WriteObserver;

use crate::base::clock::Moment;
use crate::base::context::{Key, KeyHasher};
use crate::metrics::traffic::Traffic;
use crate::rules::{ActiveRule, Event, RuleSet};
use decisions::Decisions;
use digest::Digest;
use sampler::{Action, Sampler};

/// Rates are worked out once in this many turns of housekeeping.
const FOLD_TURNS: usize = 4;

/// Warnings about rules that are logged in one fold.
const MAX_LOGGED: usize = 4;

pub struct Insight {
    pub sampler: Sampler,
    decisions: Decisions,
    digest: Mutex<Digest>,
    hasher: KeyHasher,
    last_change: Mutex<RuleChange>,
}

/// How things stood when the rules last changed.
#[derive(Default)]
struct RuleChange {
    /// What to add to the live rules' totals, so that an edit neither loses any nor brings in a dry run's.
    carried: Totals,
    reads: u64,
}

/// One key of a pattern that has been seen.
pub struct Example {
    pub db: u32,
    pub key: Box<[u8]>,
    pub is_read: bool,
    /// Whether its pattern is used for locks or counters.
    pub is_lock: bool,
}

impl Insight {
    pub fn new(hasher: KeyHasher) -> Self {
        let (sampler, observations) = Sampler::new();
        let digest = Mutex::new(Digest::new(observations));
        Self { sampler, decisions: Decisions::default(), digest, hasher, last_change: Mutex::default() }
    }

    /// A client has been told that a key was found, or was not.
    #[inline(always)]
    pub fn read(&self, db: u32, key: &Key, is_hit: bool, rng: &mut SmallRng, now: Moment) {
        if self.sampler.draws(rng) {
            self.sampler.sample(Subject::new(db, *key), Action::Sampled { is_hit }, now);
        }
        if !is_hit {
            self.sampler.follow(Subject::new(db, *key), || Action::Miss, now);
        }
    }

    pub fn ttl_read(&self, subject: Subject, rng: &mut SmallRng, now: Moment) {
        if self.sampler.draws(rng) {
            self.sampler.sample(subject, Action::SampledTtlRead, now);
        }
    }

    /// A rule covers the key that was found.
    #[inline]
    pub fn rule_hit(&self, subject: Subject, now: Moment) {
        self.sampler.follow_hit(subject, now);
    }

    /// A client has been told that a key is missing, so that it reloads it early.
    pub fn early_miss(&self, subject: Subject, rule: &ActiveRule, now: Moment) {
        // The value's life ends here as if it had expired, and the load that follows is keepwarm's doing.
        self.sampler.follow(subject, || Action::Checked(Event::MissGiven, Duration::ZERO, Duration::ZERO), now);
        self.sampler.follow(subject, || Action::Miss, now);
        self.decided(subject, rule, Event::MissGiven, None, now);
    }

    /// An early refresh of a value that has `lived` this share of its life was won or lost, or in a dry run would have been.
    pub fn refresh_began(&self, subject: Subject, event: Event, lived: f64, now: Moment) {
        self.sampler.follow(subject, || Action::Refresh(event, lived), now);
    }

    /// Something was decided for a key. `ttls` are the milliseconds that it had left before and after.
    pub fn decided(&self, subject: Subject, rule: &ActiveRule, event: Event, ttls: Option<(i64, i64)>, now: Moment) {
        let span = |millis: i64| Duration::from_millis(millis.clamp(0, u32::MAX.into()) as u64);
        self.decisions.record(subject.id, event, now);
        if let Some((before, after)) = ttls {
            self.sampler.follow(subject, || Action::Checked(event, span(before), span(after)), now);
        }
        let (db, rule, ttl_ms) = (subject.db, &rule.name, ttls.map(|(_, after)| after));
        tracing::debug!(key = printable(subject.key), db, rule, ttl_ms, "{}", event.describe());
    }

    /// Digests the observations. `reads` is the number of all reads so far.
    pub fn sweep(&self, turn: usize, rules: &RuleSet, reads: u64, now: Moment) {
        let mut digest = self.digest.lock();
        digest.turn(&self.sampler, rules, reads, now);
        if !turn.is_multiple_of(FOLD_TURNS) {
            return;
        }
        digest.fold(&self.sampler, self.hasher, now);
        let unwarned = digest.patterns.iter_mut().filter(|pattern| !pattern.has_warned);
        let warnings =
            unwarned.filter_map(|pattern| report::misuse(pattern, rules).inspect(|_| pattern.has_warned = true));
        let warnings: Vec<_> = warnings.take(MAX_LOGGED).collect();
        drop(digest);
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    }

    /// Each hot key's database, name and rates, hottest first.
    pub fn hot_keys(&self) -> Vec<(u32, Vec<u8>, Rates)> {
        self.digest.lock().detector.hottest()
    }

    pub fn report(&self, rules: &RuleSet, now: Moment) -> Report {
        let digest = self.digest.lock();
        let patterns = digest.patterns.to_vec();
        let stampedes = Vec::from(digest.stampedes.clone());
        drop(digest);
        Report::new(patterns, &stampedes, rules, now)
    }

    /// The patterns as they are, to be judged with those of other sidecars.
    pub fn survey(&self, rules: &RuleSet, now: Moment) -> Survey {
        Survey::new(self.digest.lock().patterns.to_vec(), rules, now)
    }

    pub fn examples(&self) -> Vec<Example> {
        let example = |pattern: &mut patterns::Pattern| Example {
            db: pattern.db,
            key: pattern.example.clone(),
            is_read: pattern.usage.reads > 0.0,
            is_lock: matches!(pattern.usage.behaviour(), Behaviour::Lock | Behaviour::Counter),
        };
        self.digest.lock().patterns.iter_mut().map(example).collect()
    }

    pub fn rules_changed(&self, old: &RuleSet, new: &RuleSet, traffic: &Traffic) {
        let so_far = self.live_totals(old, traffic);
        let start = Totals::live(new, &self.digest.lock().savings, traffic.commands_for_rules());
        *self.last_change.lock() = RuleChange { carried: so_far.carried_past(&start), reads: traffic.reads() };
    }

    /// Keys that have been read since the rules last changed.
    pub fn reads_under_rules(&self, traffic: &Traffic) -> u64 {
        traffic.reads().saturating_sub(self.last_change.lock().reads)
    }

    /// Those of all rules while they were live, since the sidecar's start.
    pub fn live_totals(&self, rules: &RuleSet, traffic: &Traffic) -> Totals {
        let totals = Totals::live(rules, &self.digest.lock().savings, traffic.commands_for_rules());
        totals.plus(&self.last_change.lock().carried)
    }

    pub fn totals<'a>(&self, rules: impl IntoIterator<Item = &'a ActiveRule>) -> Totals {
        Totals::of(rules, &self.digest.lock().savings)
    }

    /// A warning for each pattern that a live rule renews and should not.
    pub fn misuses(&self, rules: &RuleSet) -> Vec<String> {
        self.digest.lock().patterns.iter_mut().filter_map(|pattern| report::misuse(pattern, rules)).collect()
    }

    /// The furthest past its own TTL that a value of the rule was served, or in a dry run would have been.
    pub fn max_staleness(&self, rule: &ActiveRule) -> Duration {
        self.digest.lock().savings.account_of(rule).map_or(Duration::ZERO, |account| account.max_staleness)
    }

    /// How many sidecars seem to share this one's keys.
    pub fn fleet_size(&self) -> f64 {
        self.digest.lock().savings.fleet_size()
    }

    /// The last decision for a key and the last that changed something, each with its age.
    pub fn last_decisions(&self, subject: Subject, now: Moment) -> [Option<(Event, Duration)>; 2] {
        [self.decisions.last(subject.id, now), self.decisions.last_change(subject.id, now)]
    }
}
