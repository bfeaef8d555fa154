//! What was last decided for each key, for `keepwarm explain`.
//!
//! The table has a fixed size of 512 KiB.

use std::time::Duration;

use strum::IntoEnumIterator;

use crate::base::clock::Moment;
use crate::base::slots::Slots;
use crate::rules::Event;

const SLOTS: usize = 1 << 16;

/// A slot holds the second of the decision above the event's 8 bits. Seconds wrap around after 194 days.
#[derive(Default)]
pub struct Decisions(Slots<SLOTS>);

fn stamp(now: Moment) -> u32 {
    ((now.micros() / 1_000_000) << 8) as u32
}

impl Decisions {
    /// A change is kept in a second slot too, where the checks that follow it do not replace it.
    pub fn record(&self, id: u64, event: Event, now: Moment) {
        let is_change = matches!(event, Event::Renewed | Event::Extended | Event::WouldRenew | Event::MissGiven);
        for id in [id, !id].into_iter().take(1 + usize::from(is_change)) {
            self.0.set(id, stamp(now) | event as u32);
        }
    }

    /// The last decision, and how long ago it was made.
    pub fn last(&self, id: u64, now: Moment) -> Option<(Event, Duration)> {
        let slot = self.0.get(id)?;
        let age = stamp(now).wrapping_sub(slot & !0xff) >> 8;
        Some((Event::iter().nth(usize::from(slot as u8))?, Duration::from_secs(age.into())))
    }

    /// The last decision that changed something.
    pub fn last_change(&self, id: u64, now: Moment) -> Option<(Event, Duration)> {
        self.last(!id, now)
    }
}
