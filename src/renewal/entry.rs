//! What is remembered of one key: its rule, its recent hits, and when its expiry is next worth a look.
//! Until then a hit costs the server nothing.

use std::time::Duration;

use super::plan::check_interval;
use crate::base::clock::Millis;
use crate::rules::ActiveRule;
use crate::upstream::Priority;

/// A value can be rewritten elsewhere with a shorter TTL, so a key is looked at again after this many hits.
/// That costs at most one command for every so many reads.
const HITS_BETWEEN_LOOKS: u8 = 20;

/// A key with this many further hits while it waits for its check goes ahead of all others.
const HITS_TO_PROVE_HOT: u8 = 4;

/// A key with more hits in its window will soon have another. After a write its check waits this long, so that a
/// key which is rewritten all the time does not cost a renewal for each write.
const HITS_OF_A_BUSY_KEY: u32 = 50;
const BUSY_KEY_PAUSE: Duration = Duration::from_millis(200);

/// How long a queued key is not queued again. Every check ends sooner.
const QUEUED: Duration = Duration::from_secs(10);

/// A key stays in the table for at least this long after its last hit, which tells that its row exists.
const REMEMBERED: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum State {
    /// It has had no hit since it was added, missed or written.
    #[default]
    New,
    /// Its expiry is not known.
    Unknown,
    /// Its expiry is known, and says when it is due.
    Known,
    /// The same, and the check then cannot wait, since little time is left.
    Urgent,
    /// It waits for its first check, or for a later one.
    QueuedUnknown,
    QueuedKnown,
    Checking,
    /// It was written or missed during its check, so what the check finds is not remembered.
    Overtaken,
}

#[derive(Clone, Copy, Default)]
pub struct Entry {
    pub due: Millis,
    pub window_end: Millis,
    /// Hits in the window.
    pub hits: u32,
    pub rule: u16,
    /// Hits since it was last queued or checked.
    pub unchecked: u8,
    pub state: State,
}

#[derive(Clone, Copy)]
pub struct Urgency {
    /// Decides the order of checks, and which are shed.
    pub priority: Priority,
    /// Whether the check goes without waiting for a batch to gather.
    pub is_urgent: bool,
}

impl Urgency {
    const AT_ONCE: Self = Self { priority: Priority::High, is_urgent: true };

    pub fn unhurried(priority: Priority) -> Self {
        Self { priority, is_urgent: false }
    }
}

/// What a hit found and set off.
pub struct Heat {
    /// The position of the key's rule.
    pub rule: usize,
    /// Hits in the rule's window.
    pub hits: u32,
    /// Whether it is the first since the key was missed, written or forgotten.
    pub is_first: bool,
    /// Whether the key had a hit a moment ago, and this one has changed nothing.
    pub is_quiet: bool,
    /// That of the check to queue, if there is one.
    pub check: Option<Urgency>,
}

impl Heat {
    /// That of a hit on a busy key that is quiet.
    #[inline]
    pub fn quiet(rule: usize) -> Self {
        Self { rule, hits: HITS_OF_A_BUSY_KEY, is_first: false, is_quiet: true, check: None }
    }
}

impl Entry {
    #[inline]
    pub fn hit(&mut self, rule: &ActiveRule, now: Millis) -> Heat {
        if now.has_reached(self.window_end) {
            (self.hits, self.window_end) = (0, now.plus(rule.config.window));
        }
        (self.hits, self.unchecked) = (self.hits.saturating_add(1), self.unchecked.saturating_add(1));
        let is_first = self.state == State::New;
        // Past so many hits, only the time that it is due matters.
        let may_need_check = now.has_reached(self.due) || self.unchecked <= HITS_BETWEEN_LOOKS;
        let check = if may_need_check { self.next_check(rule, now) } else { None };
        Heat { rule: self.rule.into(), hits: self.hits, is_first, is_quiet: false, check }
    }

    fn next_check(&mut self, rule: &ActiveRule, now: Millis) -> Option<Urgency> {
        if self.state == State::New {
            self.state = State::Unknown;
        }
        if self.hits < rule.config.min_hits || !rule.is_renewing() {
            return None;
        }
        if now.has_reached(self.due) {
            let is_urgent = self.state == State::Urgent;
            self.state = if self.state == State::Known { State::QueuedKnown } else { State::QueuedUnknown };
            (self.due, self.unchecked) = (now.plus(QUEUED), 0);
            return Some(if is_urgent { Urgency::AT_ONCE } else { Urgency::unhurried(Priority::Normal) });
        }
        match (self.state, self.unchecked) {
            (State::QueuedUnknown, 1) if self.hits == 2 => return Some(Urgency::unhurried(Priority::Normal)),
            (State::QueuedUnknown, HITS_TO_PROVE_HOT) => return Some(Urgency::AT_ONCE),
            (State::QueuedKnown, HITS_TO_PROVE_HOT) => return Some(Urgency::unhurried(Priority::High)),
            (State::Known | State::Urgent, HITS_BETWEEN_LOOKS) => {
                let soon = now.plus(check_interval(&rule.config));
                if self.due.has_reached(soon) {
                    (self.due, self.state) = (soon, State::Known);
                }
            }
            _ => {}
        }
        None
    }

    /// For how many milliseconds further hits could change nothing, if the key is busy.
    #[inline]
    pub fn quiet_for(&self, rule: &ActiveRule, now: Millis) -> Option<u32> {
        if self.hits <= HITS_OF_A_BUSY_KEY.max(rule.config.min_hits) || self.unchecked <= HITS_BETWEEN_LOOKS {
            return None;
        }
        match self.state {
            State::New => None,
            _ if !rule.is_renewing() => Some(u32::MAX),
            _ => (!now.has_reached(self.due)).then(|| self.due.0.wrapping_sub(now.0)),
        }
    }

    pub fn look_by(&mut self, latest: Millis) {
        if self.due.has_reached(latest) {
            self.due = latest;
        }
    }

    pub fn pause_after_write(&self) -> Duration {
        if self.hits > HITS_OF_A_BUSY_KEY { BUSY_KEY_PAUSE } else { Duration::ZERO }
    }

    pub fn is_useful(&self, now: Millis) -> bool {
        !now.has_reached(self.due) || !now.has_reached(self.window_end.plus(REMEMBERED))
    }

    /// An entry that saves a command at its next hit is worth more than one that does not, and then one with more hits.
    pub fn worth(&self, now: Millis) -> (bool, u32) {
        (!now.has_reached(self.due), self.hits.saturating_add(self.unchecked.into()))
    }
}
