//! Keys that clients of this sidecar use in ways that a renewal would disturb.
//!
//! A key is known here by its name alone, in every database, because a request can be sent before the
//! SELECT ahead of it is answered.

use std::collections::hash_map::Entry;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::Event;
use crate::base::clock::Moment;
use crate::base::context::Key;
use crate::base::sharded::Sharded;

const SHARDS: usize = 32;

/// Keys under WATCH at one time. Applications watch a handful on each connection.
const MAX_WATCHED: usize = 100_000;

/// Keys in one generation of an [`AgingSet`]: as many as fit a table of 2^17 slots.
const GENERATION: usize = 114_688;

/// How long a miss makes a `SET NX` a refill. It is twice the longest load that keepwarm follows.
const MISS_REMEMBERED: Duration = Duration::from_mins(1);

/// How long a lock stays guarded after it was last claimed, at least.
const LOCK_REMEMBERED: Duration = Duration::from_hours(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Guard {
    Watched,
    Counter,
    /// It was claimed with `SET NX`, and nobody had missed it.
    Lock,
}

impl From<Guard> for Event {
    fn from(guard: Guard) -> Self {
        match guard {
            Guard::Watched => Self::Watched,
            Guard::Counter => Self::Counter,
            Guard::Lock => Self::Lock,
        }
    }
}

/// A set that forgets the keys that were added longest ago, a generation at a time.
#[derive(Default)]
struct AgingSet {
    newer: HashSet<u64>,
    older: HashSet<u64>,
    since: Moment,
}

impl AgingSet {
    fn insert(&mut self, hash: u64, now: Moment) {
        if self.newer.len() >= GENERATION / SHARDS {
            self.turn_over(now);
        }
        self.newer.insert(hash);
    }

    fn contains(&self, hash: u64) -> bool {
        self.newer.contains(&hash) || self.older.contains(&hash)
    }

    fn age(&mut self, lifetime: Duration, now: Moment) {
        if now >= self.since + lifetime {
            self.turn_over(now);
        }
    }

    fn turn_over(&mut self, now: Moment) {
        (self.older, self.since) = (std::mem::take(&mut self.newer), now);
    }
}

#[derive(Default)]
struct GuardShard {
    /// How many connections watch each key.
    watched: HashMap<u64, u32>,
    counters: AgingSet,
    locks: AgingSet,
    misses: AgingSet,
}

#[derive(Default)]
pub struct Guards(Sharded<GuardShard, SHARDS>);

/// The keys that one connection watches. They must end in [`Guards::unwatch`].
#[derive(Default)]
pub struct Watches(Option<Box<HashSet<u64>>>);

impl Watches {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub fn memory(&self) -> usize {
        self.0.as_ref().map_or(0, |keys| keys.capacity() * size_of::<u64>())
    }
}

impl Guards {
    pub fn watch(&self, watches: &mut Watches, key: Key) {
        let watched = &mut self.0.lock(key.hash).watched;
        if watched.len() < MAX_WATCHED / SHARDS && watches.0.get_or_insert_default().insert(key.hash) {
            *watched.entry(key.hash).or_default() += 1;
        }
    }

    pub fn unwatch(&self, watches: &mut Watches) {
        for hash in watches.0.take().into_iter().flat_map(|keys| *keys) {
            if let Entry::Occupied(mut watchers) = self.0.lock(hash).watched.entry(hash) {
                *watchers.get_mut() -= 1;
                if *watchers.get() == 0 {
                    watchers.remove();
                }
            }
        }
    }

    /// A client is using the key as a counter.
    pub fn counted(&self, key: Key, now: Moment) {
        self.0.lock(key.hash).counters.insert(key.hash, now);
    }

    /// A client was told that the key is missing.
    #[inline]
    pub fn missed(&self, key: Key, now: Moment) {
        self.0.lock(key.hash).misses.insert(key.hash, now);
    }

    /// A client is writing the key only if it does not exist. A cache does that after a miss, and a lock without one.
    pub fn claimed(&self, key: Key, now: Moment) {
        let mut shard = self.0.lock(key.hash);
        if !shard.misses.contains(key.hash) {
            shard.locks.insert(key.hash, now);
        }
    }

    /// What forbids a renewal of the key just now.
    pub fn on(&self, key: Key) -> Option<Guard> {
        let shard = self.0.lock(key.hash);
        if shard.counters.contains(key.hash) {
            Some(Guard::Counter)
        } else if shard.locks.contains(key.hash) {
            Some(Guard::Lock)
        } else {
            shard.watched.contains_key(&key.hash).then_some(Guard::Watched)
        }
    }

    pub fn sweep(&self, now: Moment) {
        for mut shard in self.0.shards() {
            shard.misses.age(MISS_REMEMBERED, now);
            shard.locks.age(LOCK_REMEMBERED, now);
        }
    }
}
