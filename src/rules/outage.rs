//! `stale_if_error`: tells from one sidecar's traffic whether a rule's reloads are failing.
//!
//! A *reload* is the miss of a key that had hits, real or made up. One that no write of the rule follows in time may
//! be a removed row. So a reader of another key is given an early miss, called a *probe*. If that goes unanswered too,
//! there is an outage. Where no probe can be given, unanswered reloads of two keys have to do. Any write after a miss
//! ends the outage.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use crate::base::clock::Moment;

/// Each probe during an outage is a failed request. With the step of an extension, this bounds the time from the
/// database's return until the last old value is gone.
const PROBE_EVERY: Duration = Duration::from_secs(3);

/// A busy rule finds a reader for its probe within this time.
const PROBE_WAIT: Duration = Duration::from_millis(750);

/// A pause of the application, as for garbage collection, is no outage.
const SHORTEST_TURN: Duration = Duration::from_millis(250);

/// With no reload for this long, nothing is known any more.
const LAPSE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
struct Reload {
    /// The hash of its key.
    key: u64,
    began: Moment,
}

/// The reloads since the last load that ended.
#[derive(Clone, Copy)]
struct Unanswered {
    first: Reload,
    /// When the first of another key began.
    second: Option<Moment>,
    last: Reload,
    /// When the first probe was given.
    probe: Option<Moment>,
}

#[derive(Default)]
struct Reloading {
    unanswered: Option<Unanswered>,
    next_probe: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutageChange {
    Began,
    Ended,
}

#[derive(Default)]
pub struct Outage {
    evidence: Mutex<Reloading>,
    /// What the last review concluded, for hits to read without the lock.
    is_on: AtomicBool,
    wants_probe: AtomicBool,
}

impl Outage {
    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// A reload of the key with this hash has begun.
    pub fn reload_began(&self, key: u64, now: Moment) {
        let reload = Reload { key, began: now };
        let mut evidence = self.evidence.lock();
        let alone = Unanswered { first: reload, second: None, last: reload, probe: None };
        let unanswered = evidence.unanswered.get_or_insert(alone);
        if key != unanswered.first.key {
            unanswered.second.get_or_insert(now);
        }
        unanswered.last = reload;
    }

    pub fn load_ended(&self) {
        self.evidence.lock().unanswered = None;
    }

    /// Draws the conclusions. A reload has failed once it has taken twice as long as a usual load.
    pub fn review(&self, usual_load: Duration, now: Moment) -> Option<OutageChange> {
        let turn = SHORTEST_TURN.max(2 * usual_load);
        let mut evidence = self.evidence.lock();
        evidence.unanswered.take_if(|unanswered| now >= unanswered.last.began + LAPSE);
        let is_overdue = |began: Moment| now >= began + turn;
        let is_suspected = evidence.unanswered.is_some_and(|unanswered| is_overdue(unanswered.first.began));
        let is_on = evidence.unanswered.is_some_and(|unanswered| match unanswered.probe {
            Some(probe) => is_overdue(probe),
            None => {
                unanswered.second.is_some_and(|second| is_overdue(second.max(evidence.next_probe) + PROBE_WAIT + turn))
            }
        });
        self.wants_probe.store(is_suspected && now >= evidence.next_probe, Relaxed);
        match (self.is_on.swap(is_on, Relaxed), is_on) {
            (false, true) => Some(OutageChange::Began),
            (true, false) => Some(OutageChange::Ended),
            _ => None,
        }
    }

    #[inline]
    pub fn wants_probe(&self) -> bool {
        self.wants_probe.load(Relaxed)
    }

    /// Whether the reader of this key is to be the probe. A key that has failed may be a removed row, and is passed over.
    pub fn take_probe(&self, key: u64, now: Moment) -> bool {
        let Reloading { unanswered: Some(unanswered), next_probe } = &mut *self.evidence.lock() else { return false };
        let is_taken =
            key != unanswered.first.key && key != unanswered.last.key && self.wants_probe.swap(false, Relaxed);
        if is_taken {
            unanswered.probe.get_or_insert(now);
            *next_probe = now + PROBE_EVERY;
        }
        is_taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOAD: Duration = Duration::from_millis(250);

    fn at(millis: u64) -> Moment {
        Moment::default() + Duration::from_millis(millis)
    }

    #[test]
    fn one_key_is_no_outage_and_a_probe_of_another_decides() {
        let outage = Outage::default();
        [0, 100, 600].into_iter().for_each(|now| outage.reload_began(1, at(now)));
        assert_eq!((outage.review(LOAD, at(499)), outage.wants_probe()), (None, false));
        assert_eq!((outage.review(LOAD, at(2000)), outage.wants_probe()), (None, true));
        assert_eq!([1, 2, 3].map(|key| outage.take_probe(key, at(2000))), [false, true, false]);
        outage.reload_began(2, at(2000));
        assert_eq!([2499, 2500].map(|now| outage.review(LOAD, at(now))), [None, Some(OutageChange::Began)]);
        assert!(!outage.wants_probe());
        outage.load_ended();
        assert_eq!(outage.review(LOAD, at(2600)), Some(OutageChange::Ended));
    }

    #[test]
    fn two_keys_are_no_outage_until_a_probe_has_had_its_chance() {
        let outage = Outage::default();
        [1, 2].into_iter().for_each(|key| outage.reload_began(key, at(0)));
        assert_eq!(outage.review(LOAD, at(1000)), None);
        assert_eq!([1, 2, 3].map(|key| outage.take_probe(key, at(1000))), [false, false, true]);
        outage.load_ended();
        [1, 2].into_iter().for_each(|key| outage.reload_began(key, at(1100)));
        assert_eq!([4000, 5750].map(|now| outage.review(LOAD, at(now))), [None, Some(OutageChange::Began)]);
    }

    #[test]
    fn an_outage_lapses_without_further_reloads() {
        let outage = Outage::default();
        [1, 2].into_iter().for_each(|key| outage.reload_began(key, at(0)));
        let changes = [1750, 9999, 10_000].map(|now| outage.review(LOAD, at(now)));
        assert_eq!(changes, [Some(OutageChange::Began), None, Some(OutageChange::Ended)]);
    }
}
