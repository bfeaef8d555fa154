//! The table of remembered keys, with an [`Entry`] for each key that a rule covers and that was read lately.
//!
//! The table is set-associative: a key can only be in one bucket of [`WAYS`] entries. It grows with the
//! keys to 655,360 entries in 15.7 MB. After that a new key replaces the least useful one of its bucket.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use prefetch_index::prefetch_index;

use super::entry::{Entry, Heat, State, Urgency};
use super::quiet::QuietKeys;
use crate::base::clock::{Millis, Moment};
use crate::base::context::KeyId;
use crate::base::sharded::Sharded;
use crate::rules::RuleSet;
use crate::upstream::Priority;

const SHARDS: usize = 80;
const MAX_BUCKETS: usize = 1024;
const WAYS: usize = 8;

/// A table of more bytes than this is seldom in the processor's nearer caches.
const LARGE: usize = 1 << 20;

/// A sweep visits each shard once in this many turns.
const SWEEP_TURNS: usize = 16;

/// The ids share a cache line, so that looking for a key touches only one. Zero marks a free way.
#[derive(Clone, Default)]
#[repr(align(64))]
struct Bucket {
    ids: [u64; WAYS],
    entries: [Entry; WAYS],
}

#[derive(Default)]
struct TableShard {
    /// None, or a power of two.
    buckets: Vec<Bucket>,
    len: usize,
    /// That of the rules which the entries refer to.
    generation: u64,
}

#[derive(Default)]
pub struct KeyTable {
    shards: Sharded<TableShard, SHARDS>,
    quiet: QuietKeys,
    is_large: AtomicBool,
}

impl KeyTable {
    /// Whether [`Self::prefetch`] is worth its time.
    #[inline]
    pub fn is_large(&self) -> bool {
        self.is_large.load(Relaxed)
    }

    /// Has the processor fetch a key's bucket, while its read is on the way to the server.
    #[inline]
    pub fn prefetch(&self, id: KeyId) {
        if let Some(Bucket { ids, entries }) = self.shards.lock(id.0).bucket(id) {
            prefetch_index(ids.as_slice(), 0);
            prefetch_index(entries.as_slice(), 0);
            prefetch_index(entries.as_slice(), WAYS - 1);
        }
    }

    /// Counts a hit on a key that is remembered.
    #[inline(always)]
    pub fn hit(&self, id: KeyId, rules: &RuleSet, now: Moment) -> Option<Heat> {
        let now = Millis::of(now);
        self.quiet.rule_of(id, rules.generation, now).map(Heat::quiet).or_else(|| self.count_hit(id, rules, now))
    }

    fn count_hit(&self, id: KeyId, rules: &RuleSet, now: Millis) -> Option<Heat> {
        let mut shard = self.shards.lock(id.0);
        let entry = shard.follow(rules)?.find(id)?;
        let rule = &rules.rules[usize::from(entry.rule)];
        let heat = entry.hit(rule, now);
        if let Some(millis) = entry.quiet_for(rule, now) {
            self.quiet.begin(id, rules.generation, heat.rule, millis, now);
        }
        Some(heat)
    }

    /// Counts a hit on a key that was not remembered, and belongs to the rule at this position.
    #[inline]
    pub fn first_hit(&self, id: KeyId, rule: usize, rules: &RuleSet, now: Moment) -> Heat {
        let now = Millis::of(now);
        let mut entry = Entry { due: now, window_end: now, rule: rule as u16, ..Entry::default() };
        let heat = entry.hit(&rules.rules[rule], now);
        if let Some(shard) = self.shards.lock(id.0).follow(rules) {
            shard.insert(id, entry, now);
        }
        Heat { check: heat.check.map(|_| Urgency::unhurried(Priority::Low)), ..heat }
    }

    /// Notes that a key of the rule at this position has been found, by a read that renews nothing.
    pub fn remember(&self, id: KeyId, rule: usize, rules: &RuleSet, now: Moment) {
        let (mut shard, now) = (self.shards.lock(id.0), Millis::of(now));
        let Some(shard) = shard.follow(rules) else { return };
        let window_end = now.plus(rules.rules[rule].config.window);
        match shard.find(id) {
            Some(entry) if now.has_reached(entry.window_end) => *entry = Entry { window_end, hits: 0, ..*entry },
            Some(_) => {}
            None => shard.insert(id, Entry { due: now, window_end, rule: rule as u16, ..Entry::default() }, now),
        }
    }

    /// Whether the key has had hits lately.
    pub fn contains(&self, id: KeyId) -> bool {
        self.shards.lock(id.0).find(id).is_some()
    }

    /// Forgets the expiry of a key that was missed, or else written.
    #[inline]
    pub fn forget_expiry(&self, id: KeyId, is_miss: bool, now: Moment) {
        let (mut shard, now) = (self.shards.lock(id.0), Millis::of(now));
        let Some(entry) = shard.find(id) else { return };
        self.quiet.end(id);
        match entry.state {
            State::QueuedUnknown | State::QueuedKnown | State::Overtaken => {}
            State::Checking => entry.state = State::Overtaken,
            _ => {
                entry.state = State::New;
                entry.look_by(now.plus(if is_miss { Duration::ZERO } else { entry.pause_after_write() }));
            }
        }
    }

    /// Begins a key's check. Returns false if one that was queued with a higher priority has done so.
    pub fn claim(&self, id: KeyId) -> bool {
        let mut shard = self.shards.lock(id.0);
        let Some(entry) = shard.find(id) else { return true };
        let is_queued = matches!(entry.state, State::QueuedUnknown | State::QueuedKnown);
        if is_queued {
            entry.state = State::Checking;
        }
        is_queued
    }

    /// A key's check was dropped. It stays marked as queued, because one with a higher priority may remain.
    pub fn shed(&self, id: KeyId, wait: Duration, now: Moment) {
        if let Some(entry) = self.shards.lock(id.0).find(id).filter(|entry| entry.state != State::Known) {
            entry.due = Millis::of(now).plus(wait);
        }
    }

    /// Ends a key's check, and says when the next is due.
    pub fn settle(&self, id: KeyId, state: State, wait: Duration, now: Moment) {
        if let Some(entry) = self.shards.lock(id.0).find(id) {
            self.quiet.end(id);
            let is_overtaken = entry.state == State::Overtaken;
            let (state, wait) = if is_overtaken { (State::New, entry.pause_after_write()) } else { (state, wait) };
            (entry.state, entry.due, entry.unchecked) = (state, Millis::of(now).plus(wait), 0);
        }
    }

    /// Has the next hit check each key of the rule at this position, since other terms now apply to them.
    pub fn reconsider(&self, rule: usize, rules: &RuleSet, now: Moment) {
        let is_settled = |entry: &&mut Entry| matches!(entry.state, State::Known | State::Urgent | State::Unknown);
        for mut shard in self.shards.shards() {
            let entries = shard
                .follow(rules)
                .into_iter()
                .flat_map(|shard| &mut shard.buckets)
                .flat_map(|bucket| &mut bucket.entries);
            for entry in entries.filter(|entry| usize::from(entry.rule) == rule).filter(is_settled) {
                entry.state = State::Urgent;
                entry.due = Millis::of(now);
            }
        }
    }

    pub fn keys(&self) -> usize {
        self.shards.shards().map(|shard| shard.len).sum()
    }

    pub fn memory(&self) -> usize {
        self.shards.shards().map(|shard| shard.buckets.capacity() * size_of::<Bucket>()).sum()
    }

    /// Forgets, in a few shards, the keys of which nothing useful is known any more.
    pub fn sweep(&self, turn: usize, rules: &RuleSet, now: Moment) {
        for mut shard in self.shards.shards_in_turn(turn, SWEEP_TURNS) {
            shard.follow(rules);
            shard.retain(|entry| entry.is_useful(Millis::of(now)));
            if shard.len < shard.buckets.len() / 2 {
                let buckets = if shard.len == 0 { 0 } else { shard.len.next_power_of_two() };
                shard.resize(buckets, Millis::of(now));
            }
        }
        self.is_large.store(self.memory() > LARGE, Relaxed);
    }
}

impl TableShard {
    /// Drops the entries whose keys may belong to another rule since a reload. It is `None` for a caller
    /// that still has older rules.
    #[inline]
    fn follow(&mut self, rules: &RuleSet) -> Option<&mut Self> {
        if self.generation < rules.generation {
            let unchanged = if self.generation + 1 == rules.generation { rules.unchanged } else { 0 };
            self.retain(|entry| usize::from(entry.rule) < unchanged);
            self.generation = rules.generation;
        }
        (self.generation == rules.generation).then_some(self)
    }

    #[inline]
    fn bucket(&mut self, id: KeyId) -> Option<&mut Bucket> {
        let mask = self.buckets.len().wrapping_sub(1);
        self.buckets.get_mut(id.0 as usize & mask)
    }

    #[inline]
    fn find(&mut self, id: KeyId) -> Option<&mut Entry> {
        let bucket = self.bucket(id)?;
        let way = bucket.ids.iter().position(|&own| own == id.0.max(1))?;
        Some(&mut bucket.entries[way])
    }

    #[inline]
    fn insert(&mut self, id: KeyId, entry: Entry, now: Millis) {
        while self.buckets.len() < MAX_BUCKETS && !self.bucket(id).is_some_and(|bucket| bucket.ids.contains(&0)) {
            self.resize((2 * self.buckets.len()).max(1), now);
        }
        self.place(id, entry, now);
    }

    #[inline]
    fn place(&mut self, id: KeyId, entry: Entry, now: Millis) {
        let Some(bucket) = self.bucket(id) else { return };
        let way_of = |wanted| bucket.ids.iter().position(|&own| own == wanted);
        let least_useful = || (0..WAYS).min_by_key(|&way| bucket.entries[way].worth(now)).unwrap_or(0);
        let way = way_of(id.0.max(1)).or_else(|| way_of(0)).unwrap_or_else(least_useful);
        bucket.entries[way] = entry;
        let was_free = std::mem::replace(&mut bucket.ids[way], id.0.max(1)) == 0;
        self.len += usize::from(was_free);
    }

    #[cold]
    fn resize(&mut self, buckets: usize, now: Millis) {
        self.len = 0;
        for bucket in std::mem::replace(&mut self.buckets, vec![Bucket::default(); buckets]) {
            for (id, entry) in bucket.ids.into_iter().zip(bucket.entries).filter(|(id, _)| *id != 0) {
                self.place(KeyId(id), entry, now);
            }
        }
    }

    fn retain(&mut self, keep: impl Fn(&Entry) -> bool) {
        for Bucket { ids, entries } in &mut self.buckets {
            for (id, _) in ids.iter_mut().zip(entries).filter(|(id, entry)| **id != 0 && !keep(entry)) {
                (*id, self.len) = (0, self.len - 1);
            }
        }
    }
}
