//! A table in parts, each behind its own lock, so that threads seldom wait for each other.
//!
//! Nothing may log, wake a task or take a second shard's lock while it holds one.

use parking_lot::{Mutex, MutexGuard};

/// A shard has a cache line to itself, so that its lock does not slow its neighbours.
#[derive(Default)]
#[repr(align(64))]
struct Shard<T>(Mutex<T>);

pub struct Sharded<T, const N: usize>(Box<[Shard<T>; N]>);

impl<T: Default, const N: usize> Default for Sharded<T, N> {
    fn default() -> Self {
        Self(Box::new(std::array::from_fn(|_| Shard::default())))
    }
}

impl<T, const N: usize> Sharded<T, N> {
    /// The shard for a hash. Bits 24 to 55 choose it, since hash tables use the lowest and the highest.
    #[inline]
    pub fn lock(&self, hash: u64) -> MutexGuard<'_, T> {
        self.0[((u64::from((hash >> 24) as u32) * N as u64) >> 32) as usize].0.lock()
    }

    /// Locks each shard in turn.
    pub fn shards(&self) -> impl Iterator<Item = MutexGuard<'_, T>> {
        self.0.iter().map(|shard| shard.0.lock())
    }

    /// Locks the shards whose turn it is, so that each comes once in every `turns` turns.
    pub fn shards_in_turn(&self, turn: usize, turns: usize) -> impl Iterator<Item = MutexGuard<'_, T>> {
        self.0.iter().skip(turn % turns).step_by(turns).map(|shard| shard.0.lock())
    }
}
