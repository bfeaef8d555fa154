//! The table of key patterns, in at most 3 MB.
//!
//! A key belongs to the pattern with its [`shape`]. An identifier that is a word, as in `user:ada:profile`,
//! cannot be told from a name by looking at one key. It shows once many shapes differ in that word alone,
//! and they are then merged into a wider one.

use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::behaviour::{Behaviour, Usage};
use super::shape;
use crate::base::clock::Moment;
use crate::rules::{ActiveRule, GuardWords, RuleSet};

const MAX_PATTERNS: usize = 1024;

/// Further room for keys that a suggestion must not cover.
const HAZARD_ROOM: usize = 256;

/// So many different words in one place are identifiers.
const MANY_WORDS: usize = 20;

/// Keys of a merged pattern that are kept apart because they are written as no cache entry is.
const MAX_EXCEPTIONS: usize = 4;

const MAX_EXAMPLE: usize = 1024;

/// Counts are halved when they cover this long, so they describe the last hour or two.
const MEMORY: Duration = Duration::from_hours(2);

#[derive(Clone, Serialize, Deserialize)]
pub struct Pattern {
    pub db: u32,
    pub shape: Box<[u8]>,
    pub example: Box<[u8]>,
    /// One of its keys that no rule mentioned when it was seen.
    #[serde(skip)]
    stray: Option<Box<[u8]>>,
    pub usage: Usage,
    /// The counts cover the time since then.
    #[serde(skip)]
    pub since: Moment,
    pub has_warned: bool,
    #[serde(skip)]
    seen: Moment,
    is_guarded: bool,
    has_several_keys: bool,
    is_merged: bool,
    exceptions: usize,
}

impl Pattern {
    fn new(db: u32, shape: &[u8], key: &[u8], now: Moment) -> Self {
        Self {
            db,
            shape: shape.into(),
            example: if key.len() <= MAX_EXAMPLE { key.into() } else { shape::example(shape).into() },
            stray: None,
            usage: Usage::default(),
            since: now,
            has_warned: false,
            seen: now,
            is_guarded: GuardWords::of(shape).first().is_some(),
            has_several_keys: false,
            is_merged: false,
            exceptions: 0,
        }
    }

    pub fn behaviour(&self) -> Behaviour {
        match self.usage.behaviour() {
            _ if self.is_guarded => Behaviour::Guarded,
            // However few they are, it holds keys that could not be kept apart.
            Behaviour::Cache if self.exceptions == MAX_EXCEPTIONS && self.usage.has_hazard() => Behaviour::Updated,
            behaviour => behaviour,
        }
    }

    /// Keeps one of its keys in mind if that shows the rules to cover only a part of it.
    pub fn note_key(&mut self, key: &[u8], rules: &RuleSet) {
        if key.len() <= MAX_EXAMPLE && !self.has_stray(rules) && !rules.matcher.mentions(key) {
            self.stray = Some(key.into());
        }
    }

    fn has_stray(&self, rules: &RuleSet) -> bool {
        self.stray.as_ref().is_some_and(|key| !rules.matcher.mentions(key))
    }

    /// The rule of its example, if the rules provide for all its keys.
    pub fn covering_rule<'a>(&self, rules: &'a RuleSet) -> Option<&'a Arc<ActiveRule>> {
        rules.find(Some(self.db), &self.example).filter(|_| !self.has_stray(rules))
    }

    /// Whether it may be one identifier's share of a wider pattern, and not a kind of its own.
    fn may_merge(&self, widening: &shape::Widening) -> bool {
        !self.is_guarded && (!self.has_several_keys || widening.ends_in_name())
    }
}

#[derive(Default)]
pub struct Patterns {
    table: HashMap<u64, Pattern>,
    has_merged: bool,
    has_grown: bool,
    shape: Vec<u8>,
    wider: Vec<u8>,
}

fn id(db: u32, shape: &[u8]) -> u64 {
    xxh3_64_with_seed(shape, db.into())
}

impl Patterns {
    pub fn get(&mut self, id: u64) -> Option<&mut Pattern> {
        self.table.get_mut(&id)
    }

    pub fn to_vec(&self) -> Vec<Pattern> {
        self.table.values().cloned().collect()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Pattern> {
        self.table.values_mut()
    }

    /// The id of a key's pattern, which is added if there is room. A key that `is_hazard` has just been
    /// written as no cache entry is.
    pub fn find(&mut self, db: u32, key: &[u8], is_hazard: bool, now: Moment) -> u64 {
        shape::of(key, &mut self.shape);
        let own = id(db, &self.shape);
        if let Some(pattern) = self.table.get_mut(&own) {
            pattern.has_several_keys |= *pattern.example != *key;
            pattern.seen = now;
            return own;
        }
        for widening in shape::widenings(&self.shape).take_while(|_| self.has_merged) {
            widening.write(&mut self.wider);
            let wider = id(db, &self.wider);
            let Some(pattern) = self.table.get_mut(&wider).filter(|pattern| pattern.is_merged) else { continue };
            if is_hazard && pattern.usage.loads > 0.0 && pattern.exceptions < MAX_EXCEPTIONS {
                pattern.exceptions += 1;
                break;
            }
            pattern.seen = now;
            return wider;
        }
        if self.table.len() < MAX_PATTERNS + if is_hazard { HAZARD_ROOM } else { 0 } {
            self.table.insert(own, Pattern::new(db, &self.shape, key, now));
            self.has_grown = true;
        }
        own
    }

    /// One table for the patterns of several sidecars.
    pub fn of_fleet(mut all: Vec<Pattern>) -> Self {
        let mut fleet = Self::default();
        // Those that one sidecar has merged take in the narrower ones of another.
        all.sort_by_key(|pattern| !pattern.is_merged);
        for pattern in all {
            fleet.has_merged |= pattern.is_merged;
            let own = id(pattern.db, &pattern.shape);
            let is_narrow = !pattern.is_merged && !pattern.usage.has_hazard();
            let wider = shape::widenings(&pattern.shape).filter(|widening| is_narrow && pattern.may_merge(widening));
            let mut wider = wider.map(|widening| {
                widening.write(&mut fleet.wider);
                id(pattern.db, &fleet.wider)
            });
            let home = wider.find(|id| fleet.table.get(id).is_some_and(|known| known.is_merged)).unwrap_or(own);
            drop(wider);
            match fleet.table.get_mut(&home) {
                Some(known) => {
                    known.usage.add(&pattern.usage);
                    known.exceptions = known.exceptions.max(pattern.exceptions);
                }
                None => drop(fleet.table.insert(home, pattern)),
            }
        }
        fleet.merge();
        fleet
    }

    /// Merges shapes, ages the counts, and makes room.
    pub fn tidy(&mut self, now: Moment) {
        if std::mem::take(&mut self.has_grown) && self.table.len() >= MANY_WORDS {
            self.merge();
        }
        self.table.retain(|_, pattern| now - pattern.seen < 12 * MEMORY);
        self.table.values_mut().for_each(|pattern| pattern.usage.forget_old_hazards(now));
        for pattern in self.table.values_mut().filter(|pattern| now - pattern.since >= MEMORY) {
            pattern.usage.halve();
            pattern.since = pattern.since + MEMORY / 2;
        }
        if self.table.len() >= MAX_PATTERNS {
            let worth = |Pattern { usage, has_several_keys, seen, .. }: &Pattern| {
                (*has_several_keys, usage.has_hazard(), usage.loads as u64, *seen)
            };
            let mut ranked: Vec<_> = self.table.iter().map(|(&id, pattern)| (worth(pattern), id)).collect();
            ranked.sort_unstable();
            ranked[..ranked.len() - MAX_PATTERNS * 3 / 4].iter().for_each(|(_, id)| _ = self.table.remove(id));
        }
    }

    fn merge(&mut self) {
        let mut words = HashMap::<u64, HashSet<u64>>::default();
        for pattern in self.table.values() {
            for widening in shape::widenings(&pattern.shape).filter(|widening| pattern.may_merge(widening)) {
                widening.write(&mut self.wider);
                words.entry(id(pattern.db, &self.wider)).or_default().insert(xxh3_64(widening.word));
            }
        }
        let mut moves = Vec::new();
        for (&own, pattern) in &self.table {
            let is_crowded = |widening: &shape::Widening| {
                widening.write(&mut self.wider);
                pattern.may_merge(widening) && words[&id(pattern.db, &self.wider)].len() >= MANY_WORDS
            };
            if shape::widenings(&pattern.shape).find(is_crowded).is_some() {
                moves.push((pattern.usage.has_hazard(), own, self.wider.clone()));
            }
        }
        // Hazards come last, when it is known whether they are exceptions among cache entries.
        moves.sort_unstable();
        for (is_hazard, own, shape) in moves {
            let Some(narrow) = self.table.remove(&own) else { continue };
            let new = || Pattern::new(narrow.db, &shape, &narrow.example, narrow.seen);
            let wider = self.table.entry(id(narrow.db, &shape)).or_insert_with(new);
            (wider.is_merged, wider.has_several_keys, self.has_merged) = (true, true, true);
            if is_hazard && wider.usage.loads > 0.0 && wider.exceptions < MAX_EXCEPTIONS {
                wider.exceptions += 1;
                self.table.insert(own, narrow);
            } else {
                wider.usage.add(&narrow.usage);
                (wider.since, wider.seen) = (wider.since.min(narrow.since), wider.seen.max(narrow.seen));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn found(keys: impl Iterator<Item = String>) -> Vec<String> {
        let mut patterns = Patterns::default();
        for (count, key) in keys.enumerate() {
            patterns.find(0, key.as_bytes(), false, Moment::default());
            assert!(patterns.table.len() <= MAX_PATTERNS);
            if count % 500 == 499 {
                patterns.tidy(Moment::default());
            }
        }
        let mut found: Vec<_> = patterns.iter_mut().map(|pattern| shape::pattern(&pattern.shape)).collect();
        found.sort();
        found
    }

    fn word(rng: &mut SmallRng) -> String {
        (0..rng.random_range(3..9)).map(|_| rng.random_range('m'..='z')).collect()
    }

    #[test]
    fn words_that_vary_are_identifiers() {
        for seed in 0..10 {
            let rng = &mut SmallRng::seed_from_u64(seed);
            let keys = (0..3000).map(|_| match rng.random_range(0..4) {
                0 => format!("user:{}:profile", word(rng)),
                1 => format!("user:{}:cart", word(rng)),
                2 => format!(":1:post_{}-{}", word(rng), word(rng)),
                _ => format!("site:{}:page:{}", word(rng), rng.random::<u8>()),
            });
            assert_eq!(found(keys), [":1:post_*", "site:*:page:*", "user:*:cart", "user:*:profile"], "seed {seed}");
        }
    }

    #[test]
    fn many_kinds_under_one_prefix_stay_apart() {
        let rng = &mut SmallRng::seed_from_u64(1);
        let kinds: Vec<_> = (0..50).map(|_| word(rng)).collect();
        for separator in [':', '_'] {
            let keys = (0..3000).map(|id| format!("shop{separator}{}{separator}{id}", kinds[id % 50]));
            assert_eq!(found(keys).len(), 50);
        }
    }

    #[test]
    fn keys_with_nothing_in_common_do_not_fill_memory() {
        let rng = &mut SmallRng::seed_from_u64(1);
        assert!(found((0..20_000).map(|_| word(rng))).len() < MAX_PATTERNS);
    }
}
