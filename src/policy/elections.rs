//! `refresh_ahead`: the elections that this sidecar has won, until their keys are rewritten.
//!
//! The election runs in the background, and the key's next read gets the miss, so no reply waits.

use std::time::Duration;

use foldhash::HashMap;

use super::{Event, KeyId, Tally};
use crate::clock::Moment;

/// Keys being reloaded at one time. With the longest keys they would take 64 MiB.
const MAX_WON: usize = 4096;

/// How long past its turn a slow caller's `SET NX` is still recognised.
const PATIENCE: Duration = Duration::from_secs(10);

struct Won {
    key: Box<[u8]>,
    rule: usize,
    /// The expiry that the election left on the old value.
    mark: i64,
    turn_ends: Moment,
    miss_given: bool,
}

#[derive(Default)]
pub(super) struct Elections(HashMap<KeyId, Won>);

impl Elections {
    /// Without room the win goes unused, which costs a further election.
    pub fn won(&mut self, id: KeyId, key: &[u8], rule: usize, mark: i64, turn_ends: Moment) {
        if self.0.len() < MAX_WON {
            self.0.insert(id, Won { key: key.into(), rule, mark, turn_ends, miss_given: false });
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn owes_miss(&self, id: KeyId, key: &[u8], now: Moment) -> bool {
        self.0.get(&id).is_some_and(|won| !won.miss_given && now < won.turn_ends && *won.key == *key)
    }

    pub fn give_miss(&mut self, id: KeyId) {
        self.0.entry(id).and_modify(|won| won.miss_given = true);
    }

    /// The expiry of the old value, if a caller was told that there is none.
    pub fn hidden_expiry(&self, id: KeyId, key: &[u8]) -> Option<i64> {
        self.0.get(&id).filter(|won| won.miss_given && *won.key == *key).map(|won| won.mark)
    }

    /// Returns whether the write ends an election.
    pub fn written(&mut self, id: KeyId, tallies: &mut [Tally]) -> bool {
        self.0.remove(&id).map(|won| tallies[won.rule].count(Event::Refilled)).is_some()
    }

    pub fn sweep(&mut self, tallies: &mut [Tally], now: Moment) {
        let is_over = |won: &Won| now >= won.turn_ends + if won.miss_given { PATIENCE } else { Duration::ZERO };
        self.0.extract_if(|_, won| is_over(won)).for_each(|(_, won)| tallies[won.rule].count(Event::Abandoned));
    }
}
