//! The strings that are read often enough to stampede, and when each one's expiry is next worth a look.

use std::time::Duration;

use foldhash::HashMap;

use super::Hit;
use crate::base::clock::Moment;
use crate::base::context::KeyId;
use crate::base::sharded::Sharded;

const SHARDS: usize = 32;

/// Keys, in about 1.6 MB. When that is full, the less busy ones are swept out.
const MAX_KEYS: usize = 28_672;

/// A sweep visits each shard once in this many turns.
const SWEEP_TURNS: usize = 4;

/// Hits in its rule's window with which a key is first followed.
const HITS_TO_FOLLOW: u32 = 8;

/// A key can stampede if two hits come within one load. Other sidecars have readers too, so this much always counts.
const CLOSE: Duration = Duration::from_millis(250);

/// Hits come at random, so a key stays busy for this long after two close ones.
const BUSY_FOR: Duration = Duration::from_secs(2);

/// How long a key is followed without a hit, and the same while the table is full.
const IDLE: Duration = Duration::from_secs(10);
const IDLE_WHEN_FULL: Duration = Duration::from_millis(500);

/// Every question is answered or fails sooner.
const ASKING: Duration = Duration::from_secs(10);

/// A key that is rewritten all the time does not cost a look for each write.
const AFTER_WRITE: Duration = Duration::from_millis(200);

struct BusyKey {
    last_hit: Moment,
    /// Until when it counts as able to stampede.
    busy_until: Moment,
    next_look: Moment,
    /// The longest TTL that it has been seen with, since it was last written here.
    life: Duration,
}

#[derive(Default)]
pub struct BusyKeys(Sharded<HashMap<KeyId, BusyKey>, SHARDS>);

impl BusyKeys {
    /// Counts a hit. Returns whether to look at the key's expiry now.
    pub fn is_due(&self, id: KeyId, hit: &Hit, now: Moment) -> bool {
        if hit.hits < 2 {
            return false;
        }
        let mut keys = self.0.lock(id.0);
        let Some(key) = keys.get_mut(&id) else {
            if hit.hits >= HITS_TO_FOLLOW && keys.len() < MAX_KEYS / SHARDS {
                keys.insert(id, BusyKey { last_hit: now, busy_until: now, next_look: now, life: Duration::ZERO });
            }
            return false;
        };
        let gap = now - std::mem::replace(&mut key.last_hit, now);
        if hit.is_first {
            key.life = Duration::ZERO;
            key.next_look = key.next_look.min(now + AFTER_WRITE);
        }
        if gap <= CLOSE || gap <= hit.rule.loads.usual() {
            key.busy_until = now + BUSY_FOR;
        }
        let is_due = key.next_look <= now && now < key.busy_until;
        if is_due {
            key.next_look = now + ASKING;
        }
        is_due
    }

    /// Whether the key could stampede, and its present value has been seen with a TTL.
    pub fn is_busy_and_expiring(&self, id: KeyId, now: Moment) -> bool {
        self.0.lock(id.0).get(&id).is_some_and(|key| now < key.busy_until && !key.life.is_zero())
    }

    /// The life of the key's values, now that one has been seen with `ttl` left.
    pub fn life(&self, id: KeyId, ttl: Duration) -> Duration {
        let mut keys = self.0.lock(id.0);
        let Some(key) = keys.get_mut(&id) else { return ttl };
        key.life = key.life.max(ttl);
        key.life
    }

    pub fn look_again(&self, id: KeyId, at: Moment) {
        if let Some(key) = self.0.lock(id.0).get_mut(&id) {
            key.next_look = at;
        }
    }

    pub fn sweep(&self, turn: usize, now: Moment) {
        for mut keys in self.0.shards_in_turn(turn, SWEEP_TURNS) {
            let idle = if keys.len() < MAX_KEYS / SHARDS { IDLE } else { IDLE_WHEN_FULL };
            keys.retain(|_, key| now < key.last_hit + idle);
        }
    }
}
