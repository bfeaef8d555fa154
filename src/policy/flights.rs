//! `hold_misses`: keys that one caller is loading, and the reads that wait for it.
//!
//! A flight starts at a miss and lands at a write or a hit. It never carries a value: a waiter asks
//! the server again, under its own login. A write that this sidecar cannot see (a script's, another
//! sidecar's) is found by letting one waiter at a time ask early.

use std::task::Waker;
use std::time::Duration;

use foldhash::HashMap;

use super::{Caller, Event, KeyId, Policy};
use crate::clock::Moment;

/// Keys being loaded at one time; about 2 MB.
const MAX_FLIGHTS: usize = 16_384;

/// Reads held at one time.
const MAX_WAITERS: usize = 4096;

/// How long a key that kept waiters in vain is not held again, in multiples of the limit.
const COOL_OFF: u32 = 20;

enum State {
    Loading {
        loader: Loader,
        next_probe: Moment,
        waiters: HashMap<u64, Waker>,
    },
    /// Misses that the server sent just before the write may still be on their way.
    Landed,
    Cooling,
}

/// The connection that got the first miss.
struct Loader {
    id: u64,
    has_looked_again: bool,
}

impl State {
    /// Whether `caller` would wait for somebody else. A pool lends the loader's connection to the next
    /// thread, so among other waiters its reads wait too, but for one: the loader's double check.
    fn is_loading_for(&self, caller: u64) -> bool {
        let Self::Loading { loader, waiters, .. } = self else { return false };
        loader.id != caller || (loader.has_looked_again && !waiters.is_empty())
    }
}

struct Flight {
    state: State,
    until: Moment,
    limit: Duration,
}

#[derive(Default)]
pub(super) struct Flights {
    flights: HashMap<KeyId, Flight>,
    pub waiters: usize,
}

/// A held read. It must end in [`Policy::end_hold`].
pub struct Hold {
    key: KeyId,
    rule: usize,
    /// The rules that `rule` is an index into.
    edition: u64,
    pub until: Moment,
}

/// What a held read does next.
pub enum Wait {
    Until(Moment),
    /// Ask the server, and wait on if the key is still missing.
    Probe,
    /// Ask the server, and pass on whatever it says.
    Over(Event),
}

fn probe_interval(limit: Duration) -> Duration {
    (limit / 20).clamp(Duration::from_millis(2), Duration::from_millis(50))
}

impl Flights {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.flights.is_empty()
    }

    /// A caller is about to get a real miss. Returns false if there is no room to note it.
    pub fn missed(&mut self, key: KeyId, caller: u64, limit: Duration, now: Moment) -> bool {
        let is_full = self.flights.len() >= MAX_FLIGHTS;
        match self.flights.get_mut(&key) {
            Some(Flight { state: State::Loading { loader, waiters, .. }, until, .. })
                if now < *until || !waiters.is_empty() =>
            {
                loader.has_looked_again |= loader.id == caller;
            }
            Some(Flight { state: State::Cooling, until, .. }) if now < *until => {}
            None if is_full => return false,
            _ => {
                let (loader, next_probe) =
                    (Loader { id: caller, has_looked_again: false }, now + probe_interval(limit));
                let state = State::Loading { loader, next_probe, waiters: HashMap::default() };
                self.flights.insert(key, Flight { state, until: now + limit, limit });
            }
        }
        true
    }

    /// The key was written, or found.
    pub fn land(&mut self, key: KeyId, now: Moment) {
        if let Some(flight) = self.flights.get_mut(&key).filter(|flight| !matches!(flight.state, State::Landed)) {
            flight.enter(State::Landed, now + flight.limit);
        }
    }

    fn leave(&mut self, key: KeyId, caller: u64) {
        if let Some(Flight { state: State::Loading { waiters, .. }, .. }) = self.flights.get_mut(&key) {
            waiters.remove(&caller);
        }
    }

    pub fn sweep(&mut self, now: Moment) {
        self.flights.retain(|_, flight| {
            now < flight.until || matches!(&flight.state, State::Loading { waiters, .. } if !waiters.is_empty())
        });
    }

    /// Releases every waiter.
    pub fn clear(&mut self) {
        self.flights.drain().for_each(|(_, mut flight)| flight.enter(State::Landed, Moment::default()));
    }
}

impl Flight {
    fn enter(&mut self, state: State, until: Moment) {
        self.until = until;
        if let State::Loading { waiters, .. } = std::mem::replace(&mut self.state, state) {
            waiters.into_values().for_each(Waker::wake);
        }
    }
}

impl Policy {
    /// Holds a read that missed `key`, if another connection is loading it or has just done so.
    pub fn hold(&mut self, caller: &Caller, key: &[u8], now: Moment) -> Option<Hold> {
        let id = caller.in_db(key);
        let flight = self.flights.flights.get(&id).filter(|flight| now < flight.until)?;
        let (until, is_loading) = match flight.state {
            State::Landed => (now + flight.limit, false),
            _ if flight.state.is_loading_for(caller.id) => (flight.until, true),
            _ => return None,
        };
        let rule = self.rule_for(caller.scope.db, key)?;
        if self.rules[rule].dry_run || self.flights.waiters >= MAX_WAITERS {
            if is_loading {
                self.tallies[rule].count(if self.rules[rule].dry_run { Event::WouldHold } else { Event::Full });
            }
            return None;
        }
        self.flights.waiters += 1;
        Some(Hold { key: id, rule, edition: self.edition, until })
    }

    /// Holds on after a second miss, within the first one's limit. A landed flight counts only after a
    /// probe, whose miss may be older than the write.
    pub fn hold_on(&mut self, caller: &Caller, hold: &mut Hold, key: &[u8], was_probe: bool) -> bool {
        let id = caller.in_db(key);
        let holds = match self.flights.flights.get(&id).map(|flight| &flight.state) {
            Some(State::Landed) => was_probe,
            state => state.is_some_and(|state| state.is_loading_for(caller.id)),
        };
        if holds && id != hold.key {
            self.flights.leave(std::mem::replace(&mut hold.key, id), caller.id);
        }
        holds
    }

    pub fn poll_hold(&mut self, caller: &Caller, hold: &Hold, waker: &Waker, now: Moment) -> Wait {
        let Some(flight) = self.flights.flights.get_mut(&hold.key) else { return Wait::Over(Event::Interrupted) };
        match &mut flight.state {
            State::Landed => Wait::Over(Event::Filled),
            State::Loading { next_probe, waiters, .. } if now < hold.until.min(flight.until) => {
                waiters.insert(caller.id, waker.clone());
                if now < *next_probe {
                    return Wait::Until(hold.until.min(*next_probe));
                }
                *next_probe = now + probe_interval(flight.limit);
                Wait::Probe
            }
            State::Loading { .. } if now >= flight.until => {
                flight.enter(State::Cooling, now + flight.limit * COOL_OFF);
                Wait::Over(Event::TimedOut)
            }
            _ => Wait::Over(Event::TimedOut),
        }
    }

    pub fn end_hold(&mut self, caller: &Caller, hold: Hold, how: Event) {
        self.flights.waiters -= 1;
        self.flights.leave(hold.key, caller.id);
        if hold.edition == self.edition {
            self.tallies[hold.rule].count(how);
        }
    }
}
