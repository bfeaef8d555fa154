//! Busy keys whose hits can change nothing for a moment, so that they need not lock the table.
//!
//! A slot is two words, which a reader may see from different writes. The first is the key's tag XOR the
//! second, so such a pair fits no key.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::base::clock::Millis;
use crate::base::context::KeyId;

const SLOTS: usize = 2048;

/// The longest that a key stays quiet, in milliseconds. Its hits in that time are not counted toward its window.
const LONGEST: u32 = 20;

pub struct QuietKeys(Box<[[AtomicU64; 2]; SLOTS]>);

impl Default for QuietKeys {
    fn default() -> Self {
        Self(Box::new([const { [AtomicU64::new(0), AtomicU64::new(0)] }; SLOTS]))
    }
}

impl QuietKeys {
    /// The position of the key's rule, if it is quiet under this `generation` of the rules.
    #[inline]
    pub fn rule_of(&self, id: KeyId, generation: u64, now: Millis) -> Option<usize> {
        let [check, data] = self.slot(id).each_ref().map(|word| word.load(Relaxed));
        let left = (data as u32).wrapping_sub(now.0);
        (check ^ data == id.0 ^ generation && (1..=LONGEST).contains(&left)).then_some((data >> 32) as usize)
    }

    /// Makes a key quiet for up to so many `millis`.
    pub fn begin(&self, id: KeyId, generation: u64, rule: usize, millis: u32, now: Millis) {
        let ([check, slot], until) = (self.slot(id), now.0.wrapping_add(millis.min(LONGEST)));
        let data = (rule as u64) << 32 | u64::from(until);
        slot.store(data, Relaxed);
        check.store(data ^ id.0 ^ generation, Relaxed);
    }

    #[inline]
    pub fn end(&self, id: KeyId) {
        self.slot(id)[0].store(0, Relaxed);
    }

    #[inline]
    fn slot(&self, id: KeyId) -> &[AtomicU64; 2] {
        &self.0[id.0 as usize % SLOTS]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_quiet_only_for_its_time_under_its_rules_and_until_it_changes() {
        let (quiet, id, now) = (QuietKeys::default(), KeyId(0x1234_5678_9abc_def0), u32::MAX - 5);
        let rule_after = |id, generation, millis| quiet.rule_of(id, generation, Millis(now.wrapping_add(millis)));
        quiet.begin(id, 3, 9999, 1000, Millis(now));
        assert_eq!([0, LONGEST - 1, LONGEST].map(|millis| rule_after(id, 3, millis)), [Some(9999), Some(9999), None]);
        assert_eq!((rule_after(id, 4, 0), rule_after(KeyId(id.0 + SLOTS as u64), 3, 0)), (None, None));
        quiet.end(id);
        assert_eq!(rule_after(id, 3, 0), None);
    }
}
