//! The expiries that keys of a `dry_run` rule would have, so that it counts what a live rule would do.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashMap;

use super::plan::{Expiry, span};
use crate::base::clock::Moment;
use crate::base::context::KeyId;
use crate::base::sharded::Sharded;

const SHARDS: usize = 32;

/// As many keys as fit a table of 2^18 slots, in 6.5 MB. Further ones are counted as renewed at each check.
const MAX_KEYS: usize = 229_376;

#[derive(Default)]
pub struct DryRun {
    /// Each key's expiry in Unix milliseconds, and the moment of it.
    expiries: Sharded<HashMap<KeyId, (i64, Moment)>, SHARDS>,
    is_in_use: AtomicBool,
}

impl DryRun {
    /// The expiry that the key would have, where it really has `real`.
    pub fn expiry(&self, id: KeyId, real: Expiry) -> Expiry {
        let at = self.expiries.lock(id.0).get(&id).map_or(real.at, |&(at, _)| at.max(real.at));
        real.moved_to(at)
    }

    pub fn record(&self, id: KeyId, expiry: Expiry, now: Moment) {
        self.is_in_use.store(true, Relaxed);
        let mut expiries = self.expiries.lock(id.0);
        if expiries.len() < MAX_KEYS / SHARDS || expiries.contains_key(&id) {
            expiries.insert(id, (expiry.at, now + span(expiry.ttl)));
        }
    }

    #[inline]
    pub fn forget(&self, id: KeyId) {
        if self.is_in_use.load(Relaxed) {
            self.expiries.lock(id.0).remove(&id);
        }
    }

    pub fn sweep(&self, turn: usize, now: Moment) {
        self.expiries.shards_in_turn(turn, SHARDS).for_each(|mut shard| shard.retain(|_, (_, until)| now < *until));
    }
}
