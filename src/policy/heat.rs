//! Recent hits on keys that a rule covers, and when each key may next be checked.

use std::time::Duration;

use foldhash::HashMap;

use super::KeyId;
use super::plan::CHECK_EVERY;
use crate::clock::Moment;
use crate::config::Rule;

/// As many entries as fit a table of 2^17 slots: about 5 MB.
const MAX_KEYS: usize = 114_688;

/// How long a key is remembered after it could have been checked again.
const LINGER: Duration = Duration::from_secs(1);

pub(super) struct Heat {
    window_end: Moment,
    pub next_check: Moment,
    pub hits: u32,
    pub rule: u16,
    pub was_checked: bool,
    /// Whether a read since the last check could have been answered with a miss.
    pub may_elect: bool,
    /// Whether its last value would fit a shared connection.
    pub is_small: bool,
}

impl Heat {
    /// Counts a hit, and says whether the key is hot.
    #[inline]
    pub fn hit(&mut self, rule: &Rule, now: Moment) -> bool {
        if now >= self.window_end {
            (self.hits, self.window_end) = (0, now + rule.window);
        }
        self.hits = self.hits.saturating_add(1);
        self.hits >= rule.min_hits
    }
}

#[derive(Default)]
pub(super) struct HeatTable {
    keys: HashMap<KeyId, Heat>,
    sweeps: u64,
}

impl HeatTable {
    #[inline]
    pub fn get(&mut self, key: KeyId) -> Option<&mut Heat> {
        self.keys.get_mut(&key)
    }

    /// Starts following a key, if there is room.
    pub fn admit(&mut self, key: KeyId, rule: usize) -> Option<&mut Heat> {
        let start = Moment::default();
        let rule = rule as u16;
        let heat = Heat {
            window_end: start,
            next_check: start,
            hits: 0,
            rule,
            was_checked: false,
            may_elect: false,
            is_small: false,
        };
        (self.keys.len() < MAX_KEYS).then(|| self.keys.entry(key).or_insert(heat))
    }

    /// The key gets a new value, whose TTL may end before the next check: its first hit brings that
    /// forward. A key that is further from its check is in a queue, or in a dry run.
    pub fn reloading(&mut self, key: KeyId, now: Moment) {
        if let Some(heat) = self.get(key).filter(|heat| heat.next_check <= now + CHECK_EVERY) {
            heat.next_check = now;
        }
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// Forgets keys that cooled. A full table also loses the once-read keys of one quarter, or
    /// failing that the whole quarter, so that a key that turns hot always finds room.
    pub fn sweep(&mut self, rules: &[Rule], now: Moment) {
        self.sweeps += 1;
        let quarter = self.sweeps % 4;
        self.keys.retain(|_, heat| {
            now < heat.next_check + LINGER || (rules[usize::from(heat.rule)].min_hits > 1 && now < heat.window_end)
        });
        for most_hits in [1, u32::MAX] {
            if self.keys.len() > MAX_KEYS / 8 * 7 {
                self.keys.retain(|key, heat| key.quarter() != quarter || heat.hits > most_hits);
            }
        }
        if self.keys.len() < self.keys.capacity() / 8 {
            self.keys.shrink_to_fit();
        }
    }
}
