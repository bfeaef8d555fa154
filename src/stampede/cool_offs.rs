//! Keys that were waited for in vain. Their misses pass at once, until the key has a hit or some minutes are over.
//!
//! The cache keeps the entries that are used again, so a flood of new ones does not push those out.

use std::time::Duration;

use foldhash::fast::FixedState;
use quick_cache::UnitWeighter;
use quick_cache::sync::Cache;

use crate::base::clock::Moment;
use crate::base::context::KeyId;

/// Keys, in about 2 MB.
const CAPACITY: usize = 1 << 15;

/// A row that does not exist delays its readers once in this time.
const LENGTH: Duration = Duration::from_mins(5);

pub struct CoolOffs(Cache<KeyId, Moment, UnitWeighter, FixedState>);

impl Default for CoolOffs {
    fn default() -> Self {
        // An id is a keyed hash already.
        Self(Cache::with(CAPACITY, CAPACITY as u64, UnitWeighter, FixedState::default(), Default::default()))
    }
}

impl CoolOffs {
    pub fn begin(&self, id: KeyId, now: Moment) {
        self.0.insert(id, now + LENGTH);
    }

    pub fn contains(&self, id: KeyId, now: Moment) -> bool {
        self.0.get(&id).is_some_and(|until| now < until)
    }

    pub fn end(&self, id: KeyId) {
        self.0.remove(&id);
    }
}
