//! Early refresh: the elections that this sidecar has won, until their keys are rewritten.
//!
//! The renewal worker holds the election. After a win the key's next reader is told that it is missing,
//! and reloads it while everybody else still gets the old value.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;

use crate::clock::Moment;
use crate::context::{ClientContext, Key, KeyId};
use crate::rules::{ActiveRule, Event};
use crate::sharded::Sharded;

/// Memory for wins: some 16,000 ordinary keys.
const MAX_BYTES: usize = 2 << 20;

/// How long past its turn a slow reader's `SET NX` is still recognised.
const LATE_REFILL: Duration = Duration::from_secs(10);

/// How long after an EXISTS a key gets no early miss. Its caller may count on the value being there.
const AFTER_EXISTS: Duration = Duration::from_secs(10);

/// Keys that share a slot only lose early refreshes to each other.
const EXISTS_SLOTS: usize = 16_384;

pub struct Win {
    pub key: Box<[u8]>,
    pub rule: Arc<ActiveRule>,
    /// The key on the node whose reader gets the miss.
    pub reader: KeyId,
    /// Whether the key is written on another node than that, as when a replica serves the reads.
    pub was_redirected: bool,
    /// The expiry that the election left on the old value.
    pub mark: i64,
    pub turn_ends: Moment,
}

impl Win {
    fn size(&self) -> usize {
        size_of::<Self>() + 64 + self.key.len()
    }

    fn is_written_by(&self, client: &ClientContext, key: Key) -> bool {
        (self.was_redirected || self.reader == client.on_node(key)) && *self.key == *key.bytes
    }
}

struct Election {
    win: Win,
    miss_given: Option<Moment>,
}

impl Election {
    fn owes_miss(&self, client: &ClientContext, key: Key, now: Moment) -> bool {
        let Win { reader, turn_ends, rule, .. } = &self.win;
        self.miss_given.is_none()
            && now < *turn_ends
            && *reader == client.on_node(key)
            && *self.win.key == *key.bytes
            && !rule.is_retired()
    }
}

pub struct Elections {
    /// By the key in its database. Servers that a Sentinel watches side by side can hold the same name.
    by_key: Sharded<HashMap<KeyId, Vec<Election>>, 32>,
    bytes: AtomicUsize,
    /// Until when, in microseconds, the keys of each slot get no early miss.
    spared_until: Box<[AtomicU64]>,
}

impl Default for Elections {
    fn default() -> Self {
        let spared_until = (0..EXISTS_SLOTS).map(|_| AtomicU64::new(0)).collect();
        Self { by_key: Sharded::default(), bytes: AtomicUsize::new(0), spared_until }
    }
}

impl Elections {
    /// Without room the win goes unused, which costs a further election.
    pub fn won(&self, id: KeyId, win: Win) {
        if self.bytes.load(Relaxed) < MAX_BYTES {
            self.remove(id, |election| election.win.reader == win.reader);
            self.bytes.fetch_add(win.size(), Relaxed);
            self.by_key.lock(id.0).entry(id).or_default().push(Election { win, miss_given: None });
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.load(Relaxed) == 0
    }

    /// A client is asking whether the key exists.
    pub fn spare(&self, key: Key, now: Moment) {
        self.spared_until[key.hash as usize % EXISTS_SLOTS].store((now + AFTER_EXISTS).micros(), Relaxed);
    }

    /// Whether the key's next plain reader is to get a miss.
    #[inline]
    pub fn owes_miss(&self, client: &ClientContext, key: Key, now: Moment) -> bool {
        self.find(client, key, |election| election.owes_miss(client, key, now).then_some(())).is_some()
            && !self.is_spared(key, now)
    }

    /// The same, and if so that reader is this one.
    #[inline]
    pub fn take_miss(&self, client: &ClientContext, key: Key, now: Moment) -> bool {
        let take = |election: &mut Election| {
            (election.owes_miss(client, key, now) && !self.is_spared(key, now)).then(|| election.miss_given = Some(now))
        };
        self.find(client, key, take).is_some()
    }

    /// The expiry of the old value, if a reader was told that there is none.
    pub fn hidden_expiry(&self, client: &ClientContext, key: Key) -> Option<i64> {
        self.find(client, key, |Election { win, miss_given }| {
            miss_given.filter(|_| win.is_written_by(client, key)).map(|_| win.mark)
        })
    }

    /// A client has stored a value, which ends the key's election.
    #[inline]
    pub fn written(&self, client: &ClientContext, key: Key) {
        if self.is_empty() {
            return;
        }
        for Election { win, .. } in self.remove(client.in_db(key), |election| election.win.is_written_by(client, key)) {
            win.rule.count(Event::Refilled);
        }
    }

    pub(super) fn sweep(&self, now: Moment) {
        let is_over = |Election { win, miss_given }: &mut Election| {
            now >= win.turn_ends + miss_given.map_or(Duration::ZERO, |_| LATE_REFILL)
        };
        for mut shard in self.by_key.shards().take_while(|_| !self.is_empty()) {
            shard.retain(|_, elections| {
                for Election { win, .. } in elections.extract_if(.., is_over) {
                    self.bytes.fetch_sub(win.size(), Relaxed);
                    win.rule.count(Event::Abandoned);
                }
                !elections.is_empty()
            });
        }
    }

    fn is_spared(&self, key: Key, now: Moment) -> bool {
        now.micros() < self.spared_until[key.hash as usize % EXISTS_SLOTS].load(Relaxed)
    }

    #[inline]
    fn find<T>(&self, client: &ClientContext, key: Key, look: impl FnMut(&mut Election) -> Option<T>) -> Option<T> {
        let id = Some(client.in_db(key)).filter(|_| !self.is_empty())?;
        self.by_key.lock(id.0).get_mut(&id)?.iter_mut().find_map(look)
    }

    fn remove(&self, id: KeyId, is_chosen: impl FnMut(&mut Election) -> bool) -> Vec<Election> {
        let mut shard = self.by_key.lock(id.0);
        let removed: Vec<_> =
            shard.get_mut(&id).map(|elections| elections.extract_if(.., is_chosen).collect()).unwrap_or_default();
        if shard.get(&id).is_some_and(Vec::is_empty) {
            shard.remove(&id);
        }
        self.bytes.fetch_sub(removed.iter().map(|election| election.win.size()).sum(), Relaxed);
        removed
    }
}
