//! The rules in effect, and which of them covers a key.
//!
//! A [`RuleSet`] never changes. A reload builds another and swaps it in whole, so a request reads the
//! rules with no lock. A rule that the reload leaves as it was is carried over with all its state.

mod events;
mod guard_words;
mod guards;
mod loads;
mod matcher;
mod outage;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use foldhash::HashMap;
use tokio::sync::Semaphore;

pub use events::Event;
pub use guard_words::GuardWords;
pub use guards::{Guard, Guards, Watches};
pub use loads::{Length, Loads};
pub use matcher::{LEASE_PREFIX, Matcher, Verdict};
pub use outage::{Outage, OutageChange};

use crate::config::{Keep, Rule};
use crate::metrics::counters::Counters;

/// Each try that fails is a failed request, so there are few.
const REFRESH_TRIES: u32 = 2;

/// A turn includes the wait for the key's next reader, and serves for loads that have not been measured yet.
const SHORTEST_REFRESH_TURN: Duration = Duration::from_millis(500);

/// The current rules. Features load it once for each piece of work.
pub type Rules = arc_swap::ArcSwap<RuleSet>;

/// A rule with what has been counted and measured for it.
pub struct ActiveRule {
    pub config: Rule,
    pub name: String,
    /// Shared with the rules of this name that came before it.
    pub counters: Arc<Counters<Event>>,
    pub loads: Arc<Loads>,
    pub outage: Arc<Outage>,
    /// The places under `max_loads`.
    pub load_slots: Option<Arc<Semaphore>>,
    /// The reads that were counted for earlier rules of this name, with other patterns.
    inherited_reads: u64,
    is_retired: AtomicBool,
    has_logged_guard: AtomicBool,
}

impl ActiveRule {
    #[inline]
    pub fn count(&self, event: Event) {
        self.counters.count(event);
    }

    /// Whether any key has been read that its present patterns cover.
    pub fn is_read(&self) -> bool {
        self.reads() > self.inherited_reads
    }

    pub fn reads(&self) -> u64 {
        self.counters.get(Event::Hit) + self.counters.get(Event::Miss)
    }

    /// Whether a reload has changed or removed it.
    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Relaxed)
    }

    /// Whether `stale_if_error` is in effect.
    #[inline]
    pub fn is_in_outage(&self) -> bool {
        self.config.stale_if_error.is_some() && self.outage.is_on()
    }

    /// Whether it may move expiries just now.
    #[inline]
    pub fn is_renewing(&self) -> bool {
        self.config.max_keep != Keep::Never || self.is_in_outage()
    }

    /// How long before its expiry a busy string is reloaded, if its values have this `life`. That is a small part of
    /// it, or the new value would be refreshed again at once.
    pub fn refresh_stretch(&self, life: Duration) -> Duration {
        // To find an outage, a refresh has to fail, and then a probe, and the key has to be extended before it expires.
        let (turns, most) = match self.config.stale_if_error {
            Some(_) => (5, life / 5 * 2),
            None => (REFRESH_TRIES, life / 3),
        };
        self.config.refresh_ahead.unwrap_or_else(|| turns * self.refresh_turn()).min(most)
    }

    /// How long a reader has to reload a key, before another is given a try.
    pub fn refresh_turn(&self) -> Duration {
        let by_setting = self.config.refresh_ahead.map_or(Duration::ZERO, |ahead| ahead / REFRESH_TRIES);
        by_setting.max(2 * self.loads.usual()).max(SHORTEST_REFRESH_TURN)
    }
}

/// What any rule asks for. A connection skips the work that none needs.
#[derive(Clone, Copy, Default)]
pub struct Enabled {
    pub rules: bool,
    pub early_refresh: bool,
    /// Reads are marked in groups, and misses and writes are followed.
    pub groups: bool,
    pub stale_if_error: bool,
    pub jitter: bool,
    pub local_cache: bool,
}

pub struct RuleSet {
    pub rules: Vec<Arc<ActiveRule>>,
    pub matcher: Matcher,
    pub enabled: Enabled,
    /// Counts the reloads that changed something.
    pub generation: u64,
    /// How many rules at the start are as in the generation before. Their keys still belong to them.
    pub unchanged: usize,
}

impl RuleSet {
    /// The set with these rules that follows `old`.
    pub fn new(configs: Vec<Rule>, old: Option<&Self>) -> Result<Self> {
        let matcher = Matcher::new(&configs)?;
        let any = |wants: fn(&Rule) -> bool| configs.iter().any(wants);
        let enabled = Enabled {
            rules: !configs.is_empty(),
            early_refresh: any(Rule::takes_leases),
            groups: any(Rule::follows_loads),
            stale_if_error: any(|rule| rule.stale_if_error.is_some()),
            jitter: any(|rule| rule.jitter.is_some()),
            local_cache: any(|rule| rule.local_cache.is_some()),
        };
        let old_rules = old.map_or(&[][..], |old| &old.rules);
        let unchanged = old_rules.iter().zip(&configs).take_while(|(old, new)| old.config == **new).count();
        let mut by_name = HashMap::<&str, Vec<&Arc<ActiveRule>>>::default();
        old_rules.iter().rev().for_each(|rule| by_name.entry(&rule.name).or_default().push(rule));
        let mut rules = Vec::new();
        for config in configs {
            let name = config.name();
            let namesake = by_name.get_mut(name.as_str()).and_then(Vec::pop);
            if let Some(same) = namesake.filter(|namesake| namesake.config == config) {
                rules.push(same.clone());
                continue;
            }
            namesake.inspect(|changed| changed.is_retired.store(true, Relaxed));
            let load_slots = match namesake.filter(|changed| changed.config.max_loads == config.max_loads) {
                Some(changed) => changed.load_slots.clone(),
                None => config.max_loads.map(|places| Arc::new(Semaphore::new(places))),
            };
            let inherited_reads = namesake.map_or(0, |changed| {
                let has_same_keys = changed.config.patterns == config.patterns && changed.config.db == config.db;
                if has_same_keys { changed.inherited_reads } else { changed.reads() }
            });
            rules.push(Arc::new(ActiveRule {
                inherited_reads,
                load_slots,
                config,
                name,
                counters: namesake.map(|changed| changed.counters.clone()).unwrap_or_default(),
                loads: namesake.map(|changed| changed.loads.clone()).unwrap_or_default(),
                outage: namesake.map(|changed| changed.outage.clone()).unwrap_or_default(),
                is_retired: AtomicBool::new(false),
                has_logged_guard: AtomicBool::new(false),
            }));
        }
        by_name.values().flatten().for_each(|removed| removed.is_retired.store(true, Relaxed));
        let is_same = unchanged == old_rules.len() && unchanged == rules.len();
        Ok(match old {
            Some(old) if is_same => Self { rules, matcher, enabled, ..*old },
            _ => Self { rules, matcher, enabled, generation: old.map_or(0, |old| old.generation + 1), unchanged },
        })
    }

    /// The rule that covers a key. While the database is unknown, a rule that names one ends the search.
    #[inline]
    pub fn find(&self, db: Option<u32>, key: &[u8]) -> Option<&Arc<ActiveRule>> {
        match self.matcher.find(db, key) {
            Verdict::Rule(index) => Some(&self.rules[index]),
            _ => None,
        }
    }

    /// The position of the rule that covers a key that was read. A read that a guard word keeps from its
    /// rule is counted, and the first such read is logged.
    #[inline]
    pub fn position_for_read(&self, db: u32, key: &[u8]) -> Option<usize> {
        match self.matcher.find(Some(db), key) {
            Verdict::Rule(index) => return Some(index),
            Verdict::Guarded { rule, word } => {
                let rule = &self.rules[rule];
                rule.count(Event::Guarded);
                if !rule.has_logged_guard.load(Relaxed) && !rule.has_logged_guard.swap(true, Relaxed) {
                    tracing::warn!(
                        rule = rule.name,
                        word,
                        "a guard overrides this rule for keys that hold this word; \
                         if they are cache entries, spell the word out in a pattern"
                    );
                }
            }
            Verdict::Unmatched => {}
        }
        None
    }
}
