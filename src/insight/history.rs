//! What one followed key has been through, and what each write of it therefore is.
//!
//! ```text
//!   miss ── miss ── miss ── write ── write ── write ──────── write ── expiry ── miss
//!   └──────── load time ───────┘     duplicate loads         unprompted
//! ```
//!
//! A *load* is a write that follows a miss: the application has been to its database in between.

use std::time::Duration;

use super::life::{Life, SLACK};
use super::sampler::{Action, Store};
use crate::base::clock::Moment;

/// A write later than this after a miss has nothing to do with it.
pub const LONGEST_LOAD: Duration = Duration::from_secs(30);

/// Commands that come this soon after a write belong to it, as the EXPIRE after an HSET does. So does a
/// miss whose reply was already on its way.
const SAME_WRITE: Duration = Duration::from_millis(100);

/// A key that is reloaded within this many TTLs of a hit would have been kept by a suggested rule.
const KEPT_TTLS: u32 = 5;

#[derive(Clone, Copy)]
pub struct Load {
    pub time: Duration,
    /// 1 for the first load after the key went missing. Any further one is a duplicate.
    pub rank: u32,
    /// The misses that it answers: all so far for the first load, and none for a duplicate.
    pub misses: u32,
    /// When the key was first missed.
    pub began: Moment,
    /// The key had been hit, and then expired.
    pub is_renewable: bool,
}

/// What an action was, in the light of the key's history.
#[derive(Clone, Copy)]
pub enum Finding {
    Load(Load, Store),
    /// A write with no miss before it. It `is_overdue` if the value had outlived its own TTL.
    Unprompted {
        store: Store,
        is_overdue: bool,
    },
    /// A TTL for the value that was just stored.
    Ttl(Duration),
    /// A new TTL for an old value.
    Slide,
    Count,
    /// It `is_overdue` if the value's own TTL has just run out.
    Delete {
        is_overdue: bool,
    },
    Index,
}

/// The time for which a key is missing.
#[derive(Clone, Copy, Default)]
struct MissingSpell {
    began: Moment,
    /// Misses, and their mean time since `began`.
    misses: u32,
    mean_micros: u32,
    loads: u32,
    /// No load of this absence comes later.
    over_at: Moment,
    is_renewable: bool,
}

#[derive(Default)]
pub struct History {
    absence: MissingSpell,
    written: Option<Moment>,
    last_hit: Option<Moment>,
    /// The TTL that the application last gave it.
    pub ttl: Option<Duration>,
    pub life: Life,
    /// The pattern that it was last counted for.
    pub pattern: u64,
    /// Observations since the last fold.
    pub observations: u32,
    /// It is of no further use after this.
    pub useful_until: Moment,
}

impl History {
    /// Whether a value that was written through this sidecar is still within its TTL.
    pub fn has_own_value(&self, at: Moment) -> bool {
        self.written.zip(self.ttl).is_some_and(|(written, ttl)| at < written + ttl + SLACK)
    }

    /// `usual_ttl` is that of the key's pattern.
    pub fn observe(&mut self, action: Action, usual_ttl: Option<Duration>, at: Moment) -> Option<Finding> {
        let follows_write = self.written.is_some_and(|written| at < written + SAME_WRITE);
        let is_loading = self.absence.loads < self.absence.misses && at < self.absence.over_at;
        let ttl = self.ttl.or(usual_ttl).unwrap_or_default();
        let overdue_by = self.written.zip(self.ttl).and_then(|(written, ttl)| (at - written + SLACK).checked_sub(ttl));
        self.useful_until = self.useful_until.max(at + LONGEST_LOAD.max(ttl * KEPT_TTLS));
        match action {
            Action::Sampled { is_hit: true } | Action::Hit => self.last_hit = Some(at),
            Action::Miss if is_loading && (self.absence.loads == 0 || follows_write) => self.absence.add_miss(at),
            Action::Miss => {
                let is_early = self.ttl.is_some() && self.written.is_some() && overdue_by.is_none();
                let is_renewable = !is_early && self.last_hit.take().is_some_and(|hit| at < hit + ttl * KEPT_TTLS);
                self.absence = MissingSpell {
                    began: at,
                    misses: 1,
                    over_at: at + LONGEST_LOAD,
                    is_renewable,
                    ..MissingSpell::default()
                };
            }
            Action::Store(store) => {
                let is_overdue = overdue_by.is_some() && self.life.was_extended();
                (self.written, self.ttl) = (Some(at), store.ttl.or(self.ttl.filter(|_| follows_write)));
                // A collection is filled by several commands, of which only the first ends a load.
                let is_piece = follows_write && store.ttl.is_none() && !store.is_nx && !store.is_script;
                return match is_loading {
                    true => Some(Finding::Load(self.absence.add_load(at), store)),
                    false => (!is_piece).then_some(Finding::Unprompted { store, is_overdue }),
                };
            }
            Action::Expire(Some(ttl)) if follows_write => {
                self.ttl = Some(ttl);
                return Some(Finding::Ttl(ttl));
            }
            Action::Expire(_) if !follows_write => return Some(Finding::Slide),
            Action::Count => {
                self.written = Some(at);
                return Some(Finding::Count);
            }
            // A loader may clear a collection before it fills it.
            Action::Delete if !is_loading || self.absence.loads > 0 => {
                let is_overdue = self.life.was_extended() && overdue_by.is_some_and(|late| late < ttl / 10 + 2 * SLACK);
                (self.written, self.last_hit) = (None, None);
                return Some(Finding::Delete { is_overdue });
            }
            Action::Index => return Some(Finding::Index),
            _ => {}
        }
        None
    }
}

impl MissingSpell {
    fn add_miss(&mut self, at: Moment) {
        self.misses += 1;
        let (mean, micros) = (i64::from(self.mean_micros), (at - self.began).as_micros() as i64);
        self.mean_micros = (mean + (micros - mean) / i64::from(self.misses)) as u32;
    }

    /// Which miss a write answers is not known. Timing each from the mean of them gives the right total.
    fn add_load(&mut self, at: Moment) -> Load {
        self.loads += 1;
        if self.loads == 1 {
            // Duplicates are slower, since they contend for the database.
            self.over_at = at + LONGEST_LOAD.min(Duration::from_secs(1) + 10 * (at - self.began));
        }
        let time = at - (self.began + Duration::from_micros(self.mean_micros.into()));
        Load {
            time,
            rank: self.loads,
            misses: if self.loads == 1 { self.misses } else { 0 },
            began: self.began,
            is_renewable: self.is_renewable,
        }
    }
}
