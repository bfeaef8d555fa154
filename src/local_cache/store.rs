//! The cache entries, in at most [`CAPACITY`] bytes. When that is full, those that are read least make way.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use quick_cache::{Weighter, unsync};
use smallvec::SmallVec;

use crate::base::clock::Moment;
use crate::base::context::Key;
use crate::base::sharded::Sharded;

/// Memory for all entries, keys and bookkeeping included.
pub const CAPACITY: u64 = 32 << 20;

/// Few, so that each has room for some of the largest values.
const SHARDS: usize = 8;

/// The largest reply that is stored: a megabyte, with room for an envelope.
pub const MAX_VALUE: usize = (1 << 20) + (64 << 10) + 32;

/// How long after it was read an entry may be served.
const FRESH: Duration = Duration::from_secs(1);

/// A sweep visits each shard once in this many turns.
const SWEEP_TURNS: usize = 16;

/// Whose entry it is: the tracking connection that read it, and its database.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Owner {
    pub connection: u64,
    pub db: u32,
}

/// A request to read a key into the cache.
pub struct FillRequest {
    pub key: Box<[u8]>,
    pub hash: u64,
    pub owner: Owner,
    /// The rule's `local_cache`.
    pub keep: Duration,
    /// How long the entry is kept fresh while nobody reads it.
    pub idle: Duration,
    /// Ties it to its entry. Dropping that voids a request which is on its way.
    ticket: u64,
}

struct CacheEntry {
    owner: Owner,
    ticket: u64,
    /// The value as a bulk string, which both protocols write alike. There is none until a fill succeeds.
    reply: Option<Bytes>,
    /// It is served until then, and not asked for again before.
    until: Moment,
    /// The round of its tracking connection that stored this value. Only a later round vouches for it.
    round: u64,
    last_read: Cell<Moment>,
}

/// A key's entries. Invalidations name a key alone, so they are found together.
struct Entries {
    key: Box<[u8]>,
    flushes: u64,
    each: SmallVec<[CacheEntry; 1]>,
}

#[derive(Clone)]
struct Size;

impl Weighter<u64, Entries> for Size {
    /// A tracking connection keeps the key too, to read it again.
    fn weight(&self, _: &u64, entries: &Entries) -> u64 {
        let size = |entry: &CacheEntry| 192 + entries.key.len() + entry.reply.as_ref().map_or(0, Bytes::len);
        (128 + entries.key.len() + entries.each.iter().map(size).sum::<usize>()) as u64
    }
}

struct StoreShard(unsync::Cache<u64, Entries, Size>);

impl Default for StoreShard {
    fn default() -> Self {
        let options = quick_cache::OptionsBuilder::new()
            .estimated_items_capacity(256)
            .weight_capacity(CAPACITY / SHARDS as u64)
            .build();
        Self(unsync::Cache::with_options(
            options.expect("both capacities are set"),
            Size,
            Default::default(),
            Default::default(),
        ))
    }
}

/// What a reply from the server has to do with the cache.
pub enum Comparison {
    /// The key has no entry to serve.
    Absent,
    /// It has one, or one is on its way.
    Covered,
    /// It has this one, and the reply has not all come yet.
    Undecided(Bytes),
}

#[derive(Default)]
pub struct Store {
    shards: Sharded<StoreShard, SHARDS>,
    /// Entries that were made before the last flush are void.
    flushes: AtomicU64,
    tickets: AtomicU64,
}

impl Store {
    /// Appends a key's reply to `out`, if it has an entry that a round up to `round` vouches for and `out` stays within `room`.
    #[inline]
    pub fn answer(&self, key: Key, owner: Owner, round: u64, out: &mut Vec<u8>, room: usize, now: Moment) -> bool {
        let shard = self.shards.lock(key.hash);
        let entries = shard.0.get(&key.hash).filter(|entries| self.is_current(entries, key.bytes));
        let is_servable = |entry: &&CacheEntry| entry.owner == owner && entry.round < round && now < entry.until;
        match entries.and_then(|entries| entries.each.iter().find(is_servable)) {
            Some(CacheEntry { reply: Some(reply), last_read, .. }) if out.len() + reply.len() <= room => {
                out.extend_from_slice(reply);
                last_read.set(now);
                true
            }
            _ => false,
        }
    }

    /// Drops a key's entries unless they agree with a reply from the server, which is `size` bytes long and starts
    /// with `bytes`. A size of zero stands for a reply that is no string.
    #[inline]
    pub fn compare(&self, key: Key, owner: Owner, bytes: &[u8], size: usize, now: Moment) -> Comparison {
        let mut shard = self.shards.lock(key.hash);
        let Some(entries) = shard.0.peek(&key.hash).filter(|entries| self.is_current(entries, key.bytes)) else {
            return Comparison::Absent;
        };
        let mut stored =
            entries.each.iter().filter(|entry| entry.owner.db == owner.db).filter_map(|entry| entry.reply.as_ref());
        let first = stored.next();
        let seen = &bytes[..size.min(bytes.len())];
        if first
            .is_some_and(|first| first.len() != size || !first.starts_with(seen) || stored.any(|other| other != first))
        {
            shard.0.remove(&key.hash);
            return Comparison::Absent;
        }
        let own = entries.each.iter().find(|entry| entry.owner == owner && now < entry.until);
        own.inspect(|entry| entry.last_read.set(now));
        match first {
            Some(first) if seen.len() < size => Comparison::Undecided(first.clone()),
            _ if own.is_some() => Comparison::Covered,
            _ => Comparison::Absent,
        }
    }

    /// Makes a place for an entry, and returns the request that will fill it.
    pub fn reserve(&self, key: Key, owner: Owner, keep: Duration, idle: Duration, now: Moment) -> FillRequest {
        let (ticket, mut shard) = (self.tickets.fetch_add(1, SeqCst), self.shards.lock(key.hash));
        let known =
            shard.0.remove(&key.hash).map(|(_, entries)| entries).filter(|entries| self.is_current(entries, key.bytes));
        let mut entries = known.unwrap_or_else(|| Entries {
            key: key.bytes.into(),
            flushes: self.flushes.load(SeqCst),
            each: SmallVec::new(),
        });
        entries.each.retain(|entry| entry.owner != owner && now < entry.until);
        entries.each.push(CacheEntry {
            owner,
            ticket,
            reply: None,
            until: now + FRESH,
            round: 0,
            last_read: Cell::new(now),
        });
        shard.0.insert(key.hash, entries);
        FillRequest { key: key.bytes.into(), hash: key.hash, owner, keep, idle, ticket }
    }

    /// When the request's entry was last read, if it is still there.
    pub fn last_read(&self, request: &FillRequest) -> Option<Moment> {
        let shard = self.shards.lock(request.hash);
        let entries = shard.0.peek(&request.hash).filter(|entries| self.is_current(entries, &request.key))?;
        entries.each.iter().find(|entry| entry.ticket == request.ticket).map(|entry| entry.last_read.get())
    }

    /// Stores what a request read in a round that was `sent` then: the reply and the key's TTL, or nothing if it
    /// failed. Returns whether the value is a new one, or `None` if the entry is gone.
    pub fn fill(
        &self,
        request: &FillRequest,
        read: Option<(&[u8], Option<Duration>)>,
        round: u64,
        sent: Moment,
    ) -> Option<bool> {
        let mut shard = self.shards.lock(request.hash);
        let mut entries = shard.0.peek_mut(&request.hash)?;
        let entry = entries.each.iter_mut().find(|entry| entry.ticket == request.ticket)?;
        let is_new = entry.reply.as_deref() != read.map(|(reply, _)| reply);
        if is_new {
            (entry.reply, entry.round) = (read.map(|(reply, _)| Bytes::copy_from_slice(reply)), round);
        }
        // Counted from before the server looked, and short of its rounding to a millisecond.
        let ttl = read.and_then(|(_, ttl)| ttl).map_or(FRESH, |ttl| ttl.saturating_sub(Duration::from_millis(1)));
        entry.until = sent + FRESH.min(request.keep).min(ttl);
        drop(entries);
        // The library makes room only when an entry is inserted.
        shard.0.set_capacity(CAPACITY / SHARDS as u64);
        read.map(|_| is_new)
    }

    /// Drops every entry of a key, whoever read it.
    #[inline]
    pub fn forget(&self, hash: u64) {
        self.shards.lock(hash).0.remove(&hash);
    }

    pub fn flush(&self) {
        self.flushes.fetch_add(1, SeqCst);
    }

    pub fn sweep(&self, turn: usize, now: Moment) {
        let flushes = self.flushes.load(SeqCst);
        for mut shard in self.shards.shards_in_turn(turn, SWEEP_TURNS) {
            shard.0.retain(|_, entries| {
                entries.flushes >= flushes && entries.each.iter().any(|entry| now < entry.until + FRESH)
            });
        }
    }

    pub fn bytes(&self) -> u64 {
        self.shards.shards().map(|shard| shard.0.weight()).sum()
    }

    #[inline]
    fn is_current(&self, entries: &Entries, key: &[u8]) -> bool {
        entries.flushes == self.flushes.load(SeqCst) && *entries.key == *key
    }
}
