//! A table of fixed size that takes no lock, for hints that may be lost.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The low bits of a hash choose its slot, which holds the hash's upper half and a number. A hash that comes to share a
/// slot replaces the other.
pub struct Slots<const N: usize>(Box<[AtomicU64]>);

const TAG: u64 = !0 << 32;

impl<const N: usize> Default for Slots<N> {
    fn default() -> Self {
        Self((0..N).map(|_| AtomicU64::new(0)).collect())
    }
}

impl<const N: usize> Slots<N> {
    #[inline]
    pub fn get(&self, hash: u64) -> Option<u32> {
        let slot = self.slot(hash).load(Relaxed);
        (slot & TAG == hash & TAG).then_some(slot as u32)
    }

    /// The number that was last set for this hash, or for any that shares its slot.
    #[inline]
    pub fn get_shared(&self, hash: u64) -> Option<u32> {
        let slot = self.slot(hash).load(Relaxed);
        (slot != 0).then_some(slot as u32)
    }

    #[inline]
    pub fn set(&self, hash: u64, number: u32) {
        self.slot(hash).store(hash & TAG | u64::from(number), Relaxed);
    }

    /// Takes on the contents of another table. Slots that stay the same are not written, so they stay in every cache.
    pub fn copy_from(&self, other: &Self) {
        for (slot, new) in self.0.iter().zip(&other.0) {
            let new = new.load(Relaxed);
            if slot.load(Relaxed) != new {
                slot.store(new, Relaxed);
            }
        }
    }

    #[inline]
    fn slot(&self, hash: u64) -> &AtomicU64 {
        &self.0[hash as usize % N]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_replaces_the_one_whose_slot_it_shares() {
        let (slots, first, second) = (Slots::<8>::default(), 1 << 32 | 3, 2 << 32 | 3);
        assert_eq!((slots.get(first), slots.get_shared(first)), (None, None));
        slots.set(first, 0);
        assert_eq!((slots.get(first), slots.get(second)), (Some(0), None));
        slots.set(second, 7);
        assert_eq!((slots.get(first), slots.get_shared(first), slots.get(second)), (None, Some(7), Some(7)));
    }
}
