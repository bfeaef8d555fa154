//! Chooses what to observe, on the threads that serve clients. It takes no lock.
//!
//! There are two samples. Reads are drawn at random, which gives rates. Keys are chosen by their hash, and all
//! misses and writes of such a *followed* key are observed, which gives loads. Hot keys are always followed.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use rand::Rng;
use rand::rngs::SmallRng;
use smallvec::SmallVec;

use crate::base::clock::{Millis, Moment};
use crate::base::context::Key;
use crate::base::slots::Slots;
use crate::rules::Event;

/// Observations that wait to be digested, and the bytes of their keys. Further ones are dropped.
pub const MAX_QUEUED: usize = 4096;
const MAX_KEY_BYTES: usize = 1 << 20;

const OVERRIDE_SLOTS: usize = 1024;
const QUIET_SLOTS: usize = 1 << 14;

/// After a hit on a followed key, further hits are left out until the digest has had its turn.
const QUIET: Duration = Duration::from_millis(250);

/// A key in its database.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub db: u32,
    pub key: &'a [u8],
    pub(super) id: u64,
}

impl<'a> Subject<'a> {
    #[inline]
    pub fn new(db: u32, key: Key<'a>) -> Self {
        Self { db, key: key.bytes, id: key.hash ^ u64::from(db).wrapping_mul(0x9e37_79b9_7f4a_7c15) }
    }
}

/// How a value was stored.
#[derive(Clone, Copy, Default)]
pub struct Store {
    pub ttl: Option<Duration>,
    pub is_nx: bool,
    pub is_script: bool,
    /// The value is one such as `1`, which only says that the key exists.
    pub is_flag: bool,
    /// The key's name was added to a set just before.
    pub is_indexed: bool,
    /// The value is seen to hold an expiry of its own.
    pub holds_expiry: bool,
    /// How long the writer's library may wait by default, if it has named itself.
    pub wait_limit: Option<Duration>,
}

#[derive(Clone, Copy)]
pub enum Action {
    /// A read of the random sample.
    Sampled {
        is_hit: bool,
    },
    SampledTtlRead,
    /// A hit on a key that a rule covers.
    Hit,
    Miss,
    Store(Store),
    Expire(Option<Duration>),
    Count,
    Delete,
    /// The name of the key that was just stored is added to a set.
    Index,
    /// Renewal has checked the key. These are its TTLs before and after.
    Checked(Event, Duration, Duration),
    /// An early refresh begins, here or on another sidecar, when the value has had this share of its life.
    Refresh(Event, f64),
}

pub struct Observation {
    pub key: SmallVec<[u8; 64]>,
    pub db: u32,
    pub id: u64,
    pub at: Moment,
    pub action: Action,
    /// How many keys this one stands for. It is zero if the key is not followed.
    pub weight: u32,
}

pub struct Sampler {
    /// A read is sampled if a random number is at most this.
    threshold: AtomicU32,
    /// A key is followed if these bits of its id are zero.
    mask: AtomicU32,
    /// Keys that are followed, or not, whatever their hash: their weight.
    overrides: Slots<OVERRIDE_SLOTS>,
    /// Keys whose hits are of no interest for now: until which millisecond.
    quiet: Slots<QUIET_SLOTS>,
    is_full: AtomicBool,
    key_bytes: AtomicUsize,
    queue: SyncSender<Observation>,
}

impl Sampler {
    pub fn new() -> (Self, Receiver<Observation>) {
        let (queue, observations) = sync_channel(MAX_QUEUED);
        let sampler = Self {
            threshold: AtomicU32::new(u32::MAX),
            mask: AtomicU32::new(0),
            overrides: Slots::default(),
            quiet: Slots::default(),
            is_full: AtomicBool::new(false),
            key_bytes: AtomicUsize::new(0),
            queue,
        };
        (sampler, observations)
    }

    /// Whether a read belongs to the random sample.
    #[inline]
    pub fn draws(&self, rng: &mut SmallRng) -> bool {
        rng.next_u32() <= self.threshold.load(Relaxed)
    }

    /// Observes a read that was drawn.
    #[cold]
    pub fn sample(&self, subject: Subject, action: Action, now: Moment) {
        self.send(subject, action, self.weight(subject.id), now);
    }

    /// Observes an action if its key is followed.
    #[inline]
    pub fn follow(&self, subject: Subject, action: impl FnOnce() -> Action, now: Moment) {
        if let weight @ 1.. = self.weight(subject.id) {
            self.send(subject, action(), weight, now);
        }
    }

    /// Observes a hit if its key is followed and not quiet.
    #[inline]
    pub fn follow_hit(&self, subject: Subject, now: Moment) {
        if let weight @ 1.. = self.weight(subject.id)
            && self.quiet.get(subject.id).is_none_or(|until| Millis::of(now).has_reached(Millis(until)))
        {
            self.quiet_until(subject.id, now + QUIET);
            self.send(subject, Action::Hit, weight, now);
        }
    }

    #[inline]
    pub fn weight(&self, id: u64) -> u32 {
        self.overrides.get(id).unwrap_or_else(|| if self.is_chosen(id) { self.mask.load(Relaxed) + 1 } else { 0 })
    }

    /// Whether the key's hash alone has it followed.
    #[inline]
    pub fn is_chosen(&self, id: u64) -> bool {
        (id >> 44) as u32 & self.mask.load(Relaxed) == 0
    }

    #[cold]
    fn send(&self, Subject { db, key, id }: Subject, action: Action, weight: u32, at: Moment) {
        if self.is_full.load(Relaxed) {
            return;
        }
        let is_sent = self.key_bytes.fetch_add(key.len(), Relaxed) < MAX_KEY_BYTES
            && self.queue.try_send(Observation { key: key.into(), db, id, at, action, weight }).is_ok();
        if !is_sent {
            self.key_bytes.fetch_sub(key.len(), Relaxed);
            self.is_full.store(true, Relaxed);
        }
    }

    /// Observations with so many bytes of keys have left the queue. Returns whether any were dropped meanwhile.
    pub fn drained(&self, key_bytes: usize) -> bool {
        self.key_bytes.fetch_sub(key_bytes, Relaxed);
        self.is_full.swap(false, Relaxed)
    }

    pub fn quiet_until(&self, id: u64, until: Moment) {
        self.quiet.set(id, Millis::of(until).0);
    }

    pub fn sample_reads(&self, share: f64) {
        self.threshold.store((f64::from(u32::MAX) * share) as u32, Relaxed);
    }

    /// Follows one key in `2^level`.
    pub fn follow_keys(&self, level: u32) {
        self.mask.store((1 << level) - 1, Relaxed);
    }

    /// Replaces the overrides with these ids, and whether each is followed. Of two in one slot the later stays.
    pub fn set_overrides(&self, ids: impl Iterator<Item = (u64, bool)>) {
        let overrides = Slots::default();
        ids.for_each(|(id, is_followed)| overrides.set(id, is_followed.into()));
        self.overrides.copy_from(&overrides);
    }
}
