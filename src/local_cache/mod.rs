//! `local_cache`: answers reads of hot strings from memory, kept coherent by the server's invalidations.
//!
//! A cache entry is read by keepwarm's own tracking connection under the client's login, and never taken
//! from a client's reply. So it holds only what that login may read, and an invalidation cannot overtake
//! it. The server sends an invalidation before its answer to any later PING, so that answer vouches for
//! the entries as of when the PING was sent. An entry is served only if all of this holds:
//!
//! - A PING was answered lately, so a silent connection stops the cache.
//! - That PING was sent after the last command that may have written any key.
//! - It was also sent after the value was stored. A client may have read a newer one from the server
//!   just before that. Any that a client reads later is compared with the entry, and drops it if they differ.
//! - The value was read within the last second, so a revoked right or a swapped database shows.

mod reader;
mod store;
mod swaps;
mod tracking;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

pub use reader::CacheReader;
pub use store::{CAPACITY, Store};

use crate::base::context::KeyHasher;
use crate::connection::Effect;
use crate::upstream::{Supervisor, Workers};
use tracking::{Tracking, TrackingJob};

pub struct LocalCache {
    pub store: Store,
    workers: Workers<TrackingJob, Tracking>,
    hasher: KeyHasher,
    /// Counts the tracking connections that have been opened.
    connections: AtomicU64,
    /// Counts the commands that may have written any key.
    unknown_writes: AtomicU64,
    pub scripts: swaps::SwappingScripts,
}

impl LocalCache {
    pub fn new(supervisor: Arc<Supervisor>, hasher: KeyHasher) -> Self {
        let (store, connections, unknown_writes, scripts) = Default::default();
        Self { store, workers: Workers::new(supervisor), hasher, connections, unknown_writes, scripts }
    }

    /// A command has run that may have changed keys which it does not name.
    pub fn effect(&self, effect: Effect) {
        match effect {
            Effect::None => {}
            Effect::Writes => _ = self.unknown_writes.fetch_add(1, SeqCst),
            Effect::Swaps => self.store.flush(),
        }
    }
}
