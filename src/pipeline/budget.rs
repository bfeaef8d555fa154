//! One limit on all the buffering that keepwarm could do without.
//!
//! Past it, requests and replies stream unchanged: no write is jittered, no read is answered locally or
//! held, and replies are only counted. A connection reports what it holds after each socket read, so the
//! limit can be passed by one such step on each thread.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Bytes for the whole sidecar.
pub const BUDGET: usize = 12 << 20;

/// Bytes that any connection may hold whatever the others do. Ordinary traffic needs no more, and so
/// never writes to the shared count.
pub const FREE: usize = 16 << 10;

#[derive(Default)]
pub struct Budget(AtomicUsize);

/// One connection's part of the budget. Its owner must set it to zero in the end.
#[derive(Default)]
pub struct Charge(usize);

impl Budget {
    #[inline]
    pub fn used(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// How many bytes a connection may hold of something that it would hold `wanted` of.
    #[inline]
    pub fn allows(&self, wanted: usize) -> usize {
        if self.used() < BUDGET { wanted } else { FREE }
    }

    /// Records how many bytes a connection holds now.
    #[inline]
    pub fn set(&self, charge: &mut Charge, bytes: usize) {
        let bytes = bytes.saturating_sub(FREE);
        if bytes != charge.0 {
            self.0.fetch_add(bytes.wrapping_sub(std::mem::replace(&mut charge.0, bytes)), Relaxed);
        }
    }
}
