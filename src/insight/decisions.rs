//! What was last decided for each key, for `keepwarm explain`.
//!
//! The table has a fixed size of 512 KiB and takes no lock. A key that comes to share a slot replaces the other.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use strum::IntoEnumIterator;

use crate::base::clock::Moment;
use crate::rules::Event;

const SLOTS: usize = 1 << 16;

/// A slot holds 24 bits of the key's id, the event in 8 bits, and the second of the decision in 32.
const TAG: u64 = !0 << 40;

pub struct Decisions(Box<[AtomicU64]>);

impl Default for Decisions {
    fn default() -> Self {
        Self((0..SLOTS).map(|_| AtomicU64::new(0)).collect())
    }
}

impl Decisions {
    /// A change is kept in a second slot too, where the checks that follow it do not replace it.
    pub fn record(&self, id: u64, event: Event, now: Moment) {
        let is_change = matches!(event, Event::Renewed | Event::Extended | Event::WouldRenew | Event::MissGiven);
        for id in [id, !id].into_iter().take(1 + usize::from(is_change)) {
            let slot = id & TAG | (event as u64 + 1) << 32 | u64::from((now.micros() / 1_000_000) as u32);
            self.0[id as usize % SLOTS].store(slot, Relaxed);
        }
    }

    /// The last decision, and how long ago it was made.
    pub fn last(&self, id: u64, now: Moment) -> Option<(Event, Duration)> {
        let slot = Some(self.0[id as usize % SLOTS].load(Relaxed)).filter(|slot| slot & TAG == id & TAG)?;
        let event = Event::iter().nth(usize::from((slot >> 32) as u8).checked_sub(1)?)?;
        Some((event, Duration::from_secs((now.micros() / 1_000_000).saturating_sub(u64::from(slot as u32)))))
    }

    /// The last decision that changed something.
    pub fn last_change(&self, id: u64, now: Moment) -> Option<(Event, Duration)> {
        self.last(!id, now)
    }
}
