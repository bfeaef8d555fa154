//! The misses that clients were given lately. They time loads, and tell a second reader that a load is under way.
//!
//! The table has a fixed size of 1.3 MB, and a key that comes to share a slot replaces the other. Losing an entry
//! costs one load or one sample, so a flood of misses can do no more than that.

use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;

use crate::base::clock::Moment;
use crate::base::context::KeyId;

const SLOTS: usize = 1 << 15;

/// A miss that comes this long after the last one begins a new load.
const NEW_LOAD_AFTER: Duration = Duration::from_secs(10);

/// A write that comes later than this after a miss had another cause. It is the longest `hold_misses`.
const LONGEST_LOAD: Duration = Duration::from_mins(1);

/// What has happened to a missing key just before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recent {
    Nothing,
    /// A reader on this connection was given its miss, and has not written it yet.
    Loading {
        since: Moment,
        connection: u64,
    },
    /// It was deleted while absent, so any load that is under way may have read the old row.
    Removed,
}

pub struct Unfinished {
    /// It is not known after a removal.
    pub began: Option<Moment>,
}

#[derive(Clone, Copy)]
enum LastEvent {
    Missed { first: Moment, last: Moment, connection: u64 },
    Removed { at: Moment },
}

type Slot = Mutex<Option<(KeyId, LastEvent)>>;

/// It takes no memory until a rule needs it.
pub struct RecentMisses(LazyLock<Box<[Slot]>>);

impl Default for RecentMisses {
    fn default() -> Self {
        Self(LazyLock::new(|| (0..SLOTS).map(|_| Slot::default()).collect()))
    }
}

impl RecentMisses {
    /// A client has been told that the key is missing.
    pub fn missed(&self, id: KeyId, connection: u64, now: Moment) {
        let mut slot = self.slot(id).lock();
        let first = match *slot {
            // This miss was held, and is older than the removal.
            Some((own, LastEvent::Removed { .. })) if own == id => return,
            Some((own, LastEvent::Missed { first, last, .. })) if own == id && now < last + NEW_LOAD_AFTER => first,
            _ => now,
        };
        *slot = Some((id, LastEvent::Missed { first, last: now, connection }));
    }

    /// What a further miss finds, where a load is `due` after so long. Only one miss is told of a removal.
    pub fn consult(&self, id: KeyId, due: Duration, now: Moment) -> Recent {
        let mut slot = self.slot(id).lock();
        match slot.filter(|(own, _)| *own == id) {
            Some((_, LastEvent::Missed { last, connection, .. })) if now < last + due => {
                Recent::Loading { since: last, connection }
            }
            Some((_, LastEvent::Removed { at })) if now < at + LONGEST_LOAD => {
                *slot = None;
                Recent::Removed
            }
            _ => Recent::Nothing,
        }
    }

    /// Forgets the key. Returns its load, if one may have been under way.
    #[inline]
    pub fn forget(&self, id: KeyId, now: Moment) -> Option<Unfinished> {
        match self.slot(id).lock().take_if(|(own, _)| *own == id)?.1 {
            LastEvent::Missed { first, .. } if now < first + LONGEST_LOAD => Some(Unfinished { began: Some(first) }),
            LastEvent::Removed { at } if now < at + LONGEST_LOAD => Some(Unfinished { began: None }),
            _ => None,
        }
    }

    pub fn removed(&self, id: KeyId, now: Moment) {
        *self.slot(id).lock() = Some((id, LastEvent::Removed { at: now }));
    }

    #[inline]
    fn slot(&self, id: KeyId) -> &Slot {
        &self.0[id.0 as usize % SLOTS]
    }
}
