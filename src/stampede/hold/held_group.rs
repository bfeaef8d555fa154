//! One group whose reply is kept from its client, and how its wait goes on.

use std::sync::Arc;

use smallvec::SmallVec;

use super::HoldContext;
use super::own_loads::OwnLoads;
use crate::base::clock::Moment;
use crate::base::context::Key;
use crate::insight::printable;
use crate::resp::Found;
use crate::rules::{ActiveRule, Event};
use crate::stampede::Miss;
use crate::stampede::flight::{Reader, Seat, Verdict};
use crate::stampede::limits::{SHORTEST_TIMEOUT, WaitPermit};

/// The most keys that one group waits for. It is repeated with any others too.
const MAX_SEATS: usize = 128;

pub enum Status {
    /// It has misses, and has yet to ask whether to wait.
    New,
    Waiting(Wait),
    /// Its reply may go to the client. While it is behind another, it can be repeated with that.
    Ready,
    /// Its reply goes to the client as it is.
    Final,
}

pub struct Wait {
    seats: Vec<Seat>,
    /// That of its first seat, for which the outcome is counted.
    rule: Arc<ActiveRule>,
    pub until: Moment,
    _permit: WaitPermit,
}

impl Wait {
    fn has(&self, verdict: Verdict) -> bool {
        self.seats.iter().any(|seat| seat.verdict() == Some(verdict))
    }
}

/// Whether a group's reply tells its client that something is absent.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Absence {
    #[default]
    None,
    /// It does for a key that is not waited for, or by a read such as TTL or SISMEMBER.
    Other,
    /// keepwarm has made a miss up, for an early refresh.
    MadeUp,
}

pub struct HeldGroup {
    pub requests: Vec<u8>,
    /// The hashes of all the keys that it reads.
    pub keys: SmallVec<[u64; 2]>,
    /// When its batch arrived.
    pub sent: Moment,
    /// The keys of holding rules that it missed at first, in order. A repeat marks those that it finds.
    pub misses: Vec<Miss>,
    pub absence: Absence,
    pub status: Status,
}

impl HeldGroup {
    #[inline]
    pub fn is_waiting(&self) -> bool {
        matches!(self.status, Status::New | Status::Waiting(_))
    }

    /// Whether it has found the key absent, also by a read that does not wait, such as TTL.
    pub fn has_missed(&self, key: Key) -> bool {
        let is_only_key = || self.keys.iter().all(|&hash| hash == key.hash);
        (self.absence == Absence::Other && is_only_key())
            || self.misses.iter().any(|miss| miss.key().hash == key.hash && miss.found != Found::Hit)
    }

    pub fn tells_of_absence(&self) -> bool {
        self.absence != Absence::None || self.misses.iter().any(|miss| miss.found != Found::Hit)
    }

    /// Whether it waits for nothing but its repeat.
    pub fn is_filled(&self) -> bool {
        let Status::Waiting(wait) = &self.status else { return false };
        let may_repeat = |seat: &Seat| matches!(seat.verdict(), Some(Verdict::Repeat | Verdict::Pass));
        wait.seats.iter().all(may_repeat) && wait.has(Verdict::Repeat)
    }

    /// Whether it has to keep the reply that it has.
    pub fn is_final(&self) -> bool {
        match &self.status {
            Status::Waiting(wait) => wait.has(Verdict::Check),
            status => matches!(status, Status::Final),
        }
    }

    /// Whether it waits for this key, and its own connection is loading that.
    pub fn awaits_own_load(&self, cx: &HoldContext, key: Key) -> bool {
        let Status::Waiting(wait) = &self.status else { return false };
        let id = cx.client.in_db(key);
        wait.seats.iter().any(|seat| seat.flight.id == id && seat.flight.is_loaded_by(cx.client.id))
    }

    /// Takes a seat for each miss that is worth a wait.
    pub fn join(&mut self, cx: &HoldContext) {
        self.status = Status::Ready;
        let Some(permit) = cx.stampede.limits.admit(cx.library) else {
            return self.misses[0].rule.count(Event::Full);
        };
        let (mut seats, mut until) = (Vec::new(), None::<Moment>);
        for miss in &self.misses {
            let limit = cx.stampede.limits.of(cx.library, &miss.rule.config, cx.now);
            let reader = Reader { client: cx.client, waker: cx.waker, sent: self.sent, limit };
            let may_wait = seats.len() < MAX_SEATS && cx.now < self.sent + limit;
            let seat = may_wait.then(|| cx.stampede.join(miss, &reader, cx.now)).flatten();
            let decision =
                if seat.is_some() { "the reader waits for a load or a lease" } else { "this reader loads it" };
            tracing::debug!(key = printable(miss.key().bytes), rule = miss.rule.name, "missed: {decision}");
            if let Some(seat) = seat {
                until = Some(until.map_or(self.sent + limit, |sooner| sooner.min(self.sent + limit)));
                seats.push(seat);
            }
        }
        if let Some(until) = until {
            let rule = seats[0].flight.rule.clone();
            self.status = Status::Waiting(Wait { seats, rule, until, _permit: permit });
        }
    }

    /// Ends the wait if its verdicts or the time call for that.
    pub fn advance(&mut self, cx: &HoldContext, own_loads: &mut OwnLoads) {
        let Status::Waiting(wait) = &self.status else { return };
        let load = wait.seats.iter().find_map(|seat| match seat.verdict()? {
            Verdict::Load { is_takeover } => Some(is_takeover),
            _ => None,
        });
        let is_decided = wait.seats.iter().all(|seat| seat.verdict().is_some());
        match load {
            Some(true) => self.finish(cx, own_loads, Event::Promoted),
            // The first loader has waited only for the lease, which counts as no hold.
            Some(false) => drop(self.take_miss(cx, own_loads)),
            // A checker goes on waiting for its other keys, so that one reader checks them all.
            None if is_decided && wait.has(Verdict::Check) => self.finish(cx, own_loads, Event::Checked),
            None if is_decided && !wait.has(Verdict::Repeat) => self.finish(cx, own_loads, Event::TimedOut),
            None if cx.now >= wait.until => {
                wait.rule.loads.waited_in_vain(self.sent, cx.now);
                self.finish(cx, own_loads, Event::TimedOut);
            }
            None => {}
        }
    }

    /// The reply to its repeat has come.
    pub fn answered_again(&mut self, cx: &HoldContext) {
        if self.is_waiting()
            && let Status::Waiting(wait) = std::mem::replace(&mut self.status, Status::Ready)
        {
            let has_value = self.misses.iter().any(|miss| miss.found == Found::Hit);
            self.count(cx, &wait, if has_value { Event::Filled } else { Event::Interrupted });
        }
    }

    /// Makes its reply final. If it was waiting, `how` that ended is counted.
    pub fn finish(&mut self, cx: &HoldContext, own_loads: &mut OwnLoads, how: Event) {
        if let Some(wait) = self.take_miss(cx, own_loads) {
            self.count(cx, &wait, how);
        }
    }

    /// Makes its reply final, so that its client loads every key that it has missed.
    pub fn take_miss(&mut self, cx: &HoldContext, own_loads: &mut OwnLoads) -> Option<Wait> {
        let Status::Waiting(wait) = std::mem::replace(&mut self.status, Status::Final) else { return None };
        for seat in &wait.seats {
            if matches!(seat.leave(), Verdict::Load { .. } | Verdict::Left) {
                let turn = cx.stampede.miss_taken(&seat.flight, cx.client.id, cx.now);
                own_loads.add(&seat.flight, cx.now + turn);
            }
        }
        cx.stampede.limits.wait_ended(cx.now - self.sent, cx.now);
        Some(wait)
    }

    fn count(&self, cx: &HoldContext, wait: &Wait, how: Event) {
        let waited = cx.now - self.sent;
        cx.stampede.waits.count(&wait.rule, how, waited);
        cx.stampede.limits.wait_ended(waited, cx.now);
        if how == Event::Disconnected && waited >= SHORTEST_TIMEOUT {
            cx.stampede.limits.hung_up(cx.library, waited, cx.now);
            cx.stampede.workers.supervisor.warn(format!(
                "readers of rule {} hang up while they wait for a load: set hold_misses below the client's time-out",
                wait.rule.name
            ));
        }
        let (key, waited_ms) = (self.misses[0].key().bytes, waited.as_millis() as u64);
        tracing::debug!(key = printable(key), rule = wait.rule.name, waited_ms, "wait ended: {}", how.describe());
    }
}
