//! Keys that clients of this sidecar use in ways that a renewal would disturb.

use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashSet};

use super::KeyId;

/// Keys under WATCH at one time. Applications watch a handful per connection.
const MAX_WATCHED: usize = 100_000;

/// Counters per generation. Each use makes a counter recent again, so only idle ones are forgotten.
const MAX_COUNTERS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Guard {
    Watched,
    Counter,
}

#[derive(Default)]
pub struct Guards {
    watched: HashMap<KeyId, u32>,
    recent_counters: HashSet<KeyId>,
    older_counters: HashSet<KeyId>,
}

impl Guards {
    /// Returns whether there was room; only then must `unwatch` follow.
    pub fn watch(&mut self, key: KeyId) -> bool {
        let has_room = self.watched.len() < MAX_WATCHED;
        if has_room {
            *self.watched.entry(key).or_default() += 1;
        }
        has_room
    }

    pub fn unwatch(&mut self, key: KeyId) {
        if let Entry::Occupied(mut watchers) = self.watched.entry(key) {
            *watchers.get_mut() -= 1;
            if *watchers.get() == 0 {
                watchers.remove();
            }
        }
    }

    pub(super) fn counted(&mut self, key: KeyId) {
        if self.recent_counters.len() >= MAX_COUNTERS {
            self.older_counters = std::mem::take(&mut self.recent_counters);
        }
        self.recent_counters.insert(key);
    }

    pub(super) fn on(&self, key: KeyId) -> Option<Guard> {
        if self.recent_counters.contains(&key) || self.older_counters.contains(&key) {
            Some(Guard::Counter)
        } else {
            self.watched.contains_key(&key).then_some(Guard::Watched)
        }
    }
}
