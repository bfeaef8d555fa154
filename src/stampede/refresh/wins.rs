//! The refresh leases that this sidecar has won, until their keys are rewritten or expire.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;

use super::Candidate;
use crate::base::clock::{Millis, Moment};
use crate::base::context::{ClientContext, Key, KeyId};
use crate::base::sharded::Sharded;
use crate::base::slots::Slots;
use crate::rules::{ActiveRule, Event};
use crate::stampede::lease::Expiry;

/// Memory for wins: some 16,000 ordinary keys. Without room a win goes unused, and the next try is another's.
const MAX_BYTES: usize = 2 << 20;

/// How long after an EXISTS, STRLEN, GETRANGE or TYPE a key gets no early miss. Its caller may count on the value being there.
const AFTER_EXISTS: Duration = Duration::from_secs(10);

/// Keys that share a slot only lose early refreshes to each other.
const EXISTS_SLOTS: usize = 16_384;

#[derive(Clone, Copy, PartialEq, Eq)]
enum WinStage {
    /// The next reader gets the miss, if one comes by then.
    Owed {
        until: Moment,
    },
    Given,
}

struct Win {
    key: Box<[u8]>,
    rule: Arc<ActiveRule>,
    /// The key on the node whose reader gets the miss.
    reader: KeyId,
    /// That of the old value.
    expiry: Expiry,
    stage: WinStage,
}

impl Win {
    fn size(&self) -> usize {
        2 * size_of::<Self>() + self.key.len()
    }
}

#[derive(Default)]
pub struct Wins {
    /// By the key in its database on any node, since a replica's reader writes to the primary.
    by_key: Sharded<HashMap<KeyId, Win>, 32>,
    bytes: AtomicUsize,
    /// The millisecond at which a key of each slot was last asked about.
    spared: Slots<EXISTS_SLOTS>,
}

impl Wins {
    /// The candidate's next reader is owed a miss `until` then.
    pub fn add(&self, candidate: &Candidate, expiry: Expiry, until: Moment) {
        let Candidate { key, rule, reader, id, .. } = candidate;
        let win =
            Win { key: key.clone(), rule: rule.clone(), reader: *reader, expiry, stage: WinStage::Owed { until } };
        if self.bytes.load(Relaxed) < MAX_BYTES {
            self.bytes.fetch_add(win.size(), Relaxed);
            let earlier = self.by_key.lock(id.0).insert(*id, win);
            earlier.inspect(|earlier| self.end(earlier, Event::Abandoned));
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.load(Relaxed) == 0
    }

    /// A client is asking whether the key exists.
    pub fn spare(&self, key: Key, now: Moment) {
        self.spared.set(key.hash, Millis::of(now).0);
    }

    pub(super) fn is_spared(&self, key: Key, now: Moment) -> bool {
        // Another thread's clock may be a moment ahead.
        let since = |asked| (Millis::of(now).0.wrapping_sub(asked) as i32).unsigned_abs();
        self.spared.get_shared(key.hash).is_some_and(|asked| u128::from(since(asked)) < AFTER_EXISTS.as_millis())
    }

    #[inline]
    pub(super) fn is_owed(&self, client: &ClientContext, key: Key, now: Moment) -> bool {
        let is_owed = |win: &mut Win| {
            let is_open = matches!(win.stage, WinStage::Owed { until } if now < until);
            is_open && win.reader == client.on_node(key) && !win.rule.is_retired()
        };
        self.with(client, key, is_owed).unwrap_or(false)
    }

    /// Returns false if another reader has been given the miss meanwhile.
    pub(super) fn give(&self, client: &ClientContext, key: Key) -> bool {
        self.with(client, key, |win| std::mem::replace(&mut win.stage, WinStage::Given) != WinStage::Given)
            .unwrap_or(false)
    }

    /// The expiry of the old value, if a reader was told that there is none.
    pub fn hidden_expiry(&self, client: &ClientContext, key: Key) -> Option<Expiry> {
        self.with(client, key, |win| (win.stage == WinStage::Given).then_some(win.expiry)).flatten()
    }

    /// A client has stored a value, which ends the key's refresh.
    #[inline]
    pub fn written(&self, client: &ClientContext, key: Key) {
        let id = client.in_db(key);
        let win = if self.is_empty() { None } else { self.by_key.lock(id.0).remove(&id) };
        win.inspect(|win| self.end(win, Event::Refilled));
    }

    pub(super) fn sweep(&self, now: Moment) {
        let is_over = |_: &KeyId, win: &mut Win| match win.stage {
            WinStage::Owed { until } => now >= until,
            WinStage::Given => now >= win.expiry.latest,
        };
        for mut shard in self.by_key.shards().take_while(|_| !self.is_empty()) {
            shard.extract_if(is_over).for_each(|(_, win)| self.end(&win, Event::Abandoned));
        }
    }

    fn end(&self, win: &Win, how: Event) {
        self.bytes.fetch_sub(win.size(), Relaxed);
        win.rule.count(how);
    }

    #[inline]
    fn with<T>(&self, client: &ClientContext, key: Key, look: impl FnOnce(&mut Win) -> T) -> Option<T> {
        let id = Some(client.in_db(key)).filter(|_| !self.is_empty())?;
        self.by_key.lock(id.0).get_mut(&id).filter(|win| *win.key == *key.bytes).map(look)
    }
}
