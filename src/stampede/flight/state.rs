//! The life of one missing key on one sidecar, as a pure state machine. It is told events and the time, and answers
//! with at most one action. Time runs out in one place, [`FlightState::handle_timeout`].
//!
//! ```text
//!   Queued ──► Asking ──► Loading ────┬──► Writing ──► Electing ──► Ended
//!                ▲ │         │ due    │  (collections)
//!                │ └► Following ──────┘
//!                │       │ lease gone
//!                └──── Vacant
//! ```

use std::time::Duration;

use super::timing::Timing;
use crate::base::clock::Moment;

/// How long a reader waits for the answer about a lease. It is enough to open a TLS connection within a region.
const LEASE_TIMEOUT: Duration = Duration::from_millis(250);

/// A collection counts as loaded when it has had no write for this long.
const SILENCE: Duration = Duration::from_millis(30);

/// A lease that has expired is left to its holder for this long. Every process with an overdue loader loads more
/// often, so it is better that they be few.
const HOLDER_FIRST: Duration = Duration::from_millis(5);

/// Among whom one reader is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Fleet,
    /// No lease is taken.
    Sidecar,
}

/// What the missed read says of the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// It is written in one piece.
    String,
    /// It may be written an element at a time.
    Collection,
    /// A part of a collection was missed, and the server has yet to say that the whole is missing too.
    Part,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lease {
    Ours,
    Theirs,
    /// Nobody holds it, or nobody asked.
    Free,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The key waits for a place under `max_loads`.
    Queued {
        until: Moment,
    },
    /// Nobody is loading the key in time, and nobody waits. The next reader gets a turn.
    Vacant,
    Asking {
        until: Moment,
    },
    /// A reader of this sidecar has the miss.
    Loading {
        until: Moment,
    },
    /// Another sidecar holds the lease.
    Following,
    /// The collection exists, and may still be growing.
    Writing {
        until: Moment,
    },
    /// The value is there. The server is deciding which sidecar's waiter loads it once more.
    Electing {
        until: Moment,
    },
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlightEvent {
    /// A reader has begun to wait.
    Joined,
    /// A reader was given its miss without being chosen, so it is loading the key.
    MissTaken,
    /// There is a place under `max_loads`.
    Admitted,
    /// The server's answer to [`Action::Acquire`] or [`Action::Look`].
    Report {
        exists: bool,
        lease: Lease,
    },
    /// Its answer to [`Action::Elect`].
    Elected {
        is_ours: bool,
    },
    /// It could not be asked.
    Failed,
    /// A client of this sidecar has added an element.
    Grown,
    /// One has written the whole value, or finished it.
    Stored,
    /// The key may exist now.
    Hint,
    Timeout,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Ask for a lease of this length, and whether the key exists.
    Acquire(Duration),
    /// Ask whether the key exists, and perhaps whether its lease does.
    Look { at_lease: bool },
    /// Give the longest waiter its miss.
    Promote { is_takeover: bool },
    /// Ask whether a waiter of this sidecar is the one to load again.
    Elect,
    /// Have the waiters read again, except for one if this sidecar `checks` the load.
    Fill { checks: bool },
    /// Give every waiter its miss, and stop waiting for this key.
    GiveUp,
}

#[derive(Clone, Copy, Debug)]
pub struct FlightState {
    pub phase: Phase,
    timing: Timing,
    scope: Scope,
    shape: Shape,
    /// As the server last reported it.
    lease: Lease,
    /// When the first load began, or is to begin.
    began: Moment,
    /// When a reader of this sidecar was last given the miss.
    last_miss: Option<Moment>,
    /// When to ask about the key again. It is `None` while a question is on its way.
    next_look: Option<Moment>,
}

impl FlightState {
    /// A flight in which the first reader gets a turn.
    pub fn new(timing: Timing, scope: Scope, shape: Shape, now: Moment) -> Self {
        let next_look = Some(if shape == Shape::Part { now } else { now + timing.poll });
        Self { phase: Phase::Vacant, timing, scope, shape, lease: Lease::Free, began: now, last_miss: None, next_look }
    }

    /// The same once there is a place under `max_loads`.
    pub fn queued(self) -> Self {
        Self { phase: Phase::Queued { until: self.began + self.timing.queue }, ..self }
    }

    /// A flight whose load `began` before anybody waited for it.
    pub fn loading_since(self, began: Moment) -> Self {
        Self { phase: Phase::Loading { until: began + self.timing.due }, began, ..self }
    }

    /// When [`FlightEvent::Timeout`] is next due. It is `None` once the flight has ended.
    pub fn deadline(&self, has_waiters: bool) -> Option<Moment> {
        let end = self.began + self.timing.lifetime;
        let soonest = match self.phase {
            Phase::Ended => return None,
            Phase::Queued { until } | Phase::Electing { until } => return Some(until),
            Phase::Asking { until } | Phase::Loading { until } | Phase::Writing { until } => until.min(end),
            Phase::Vacant | Phase::Following => end,
        };
        Some(self.look_due(has_waiters).map_or(soonest, |look| look.min(soonest)))
    }

    /// How long a load that begins now has. Each loader that takes over gets twice the time spent so far, so a
    /// database that has turned slow gets few loads.
    pub fn turn(&self, now: Moment) -> Duration {
        self.timing.due.max(2 * (now - self.began))
    }

    pub fn handle(&mut self, event: FlightEvent, has_waiters: bool, now: Moment) -> Option<Action> {
        use FlightEvent as E;
        if event == E::MissTaken {
            self.last_miss = Some(now);
        }
        match (self.phase, event) {
            (Phase::Ended, _) => None,
            (_, E::Timeout) => self.handle_timeout(has_waiters, now),
            (Phase::Electing { .. }, E::Elected { is_ours }) => self.end(Action::Fill { checks: is_ours }),
            (Phase::Electing { .. }, E::Failed) => self.end(Action::Fill { checks: true }),
            (Phase::Electing { .. }, _) | (_, E::Elected { .. }) => None,
            (_, E::Stored) => self.loaded(has_waiters, now),
            (_, E::Grown) => self.enter(Phase::Writing { until: now + SILENCE }),
            (_, E::Report { exists, lease }) => self.report(exists, lease, has_waiters, now),
            (_, E::Failed) => self.fail(has_waiters, now),
            (_, E::Hint) => self.next_look.and_then(|_| self.look()),
            (Phase::Vacant, E::Joined) => self.next_turn(has_waiters, now),
            (Phase::Queued { .. }, E::Admitted) => self.leave_queue(has_waiters, now),
            (Phase::Queued { .. }, E::MissTaken) => {
                *self = self.loading_since(now);
                None
            }
            (Phase::Vacant | Phase::Asking { .. }, E::MissTaken) => {
                self.enter(Phase::Loading { until: now + self.turn(now) })
            }
            (_, E::Joined | E::Admitted | E::MissTaken) => None,
        }
    }

    fn handle_timeout(&mut self, has_waiters: bool, now: Moment) -> Option<Action> {
        match self.phase {
            Phase::Queued { until } if now >= until => self.leave_queue(has_waiters, now),
            Phase::Electing { until } if now >= until => self.end(Action::Fill { checks: true }),
            Phase::Queued { .. } | Phase::Electing { .. } => None,
            _ if now >= self.began + self.timing.lifetime => self.end(Action::GiveUp),
            Phase::Asking { until } if now >= until => self.fail(has_waiters, now),
            Phase::Loading { until } if now >= until && self.has_fresh_loader(now) => self.load_on(now),
            Phase::Loading { until } if now >= until => self.next_turn(has_waiters, now),
            Phase::Writing { until } if now >= until => self.loaded(has_waiters, now),
            _ if self.look_due(has_waiters).is_some_and(|due| now >= due) => self.look(),
            _ => None,
        }
    }

    /// Whether a reader has taken its miss so lately that another loader would add nothing.
    fn has_fresh_loader(&self, now: Moment) -> bool {
        self.last_miss.is_some_and(|given| now < given + self.timing.due / 2)
    }

    /// Begins another turn for that reader. The lease is taken again, so that no other sidecar adds one either.
    fn load_on(&mut self, now: Moment) -> Option<Action> {
        self.phase = Phase::Loading { until: now + self.turn(now) };
        (self.scope == Scope::Fleet).then(|| Action::Acquire(self.turn(now)))
    }

    fn look_due(&self, has_waiters: bool) -> Option<Moment> {
        let is_awaited = matches!(self.phase, Phase::Loading { .. } | Phase::Following | Phase::Writing { .. });
        self.next_look.filter(|_| is_awaited && has_waiters)
    }

    fn look(&mut self) -> Option<Action> {
        self.next_look = None;
        Some(Action::Look { at_lease: self.lease == Lease::Theirs || self.phase == Phase::Following })
    }

    fn report(&mut self, exists: bool, lease: Lease, has_waiters: bool, now: Moment) -> Option<Action> {
        self.next_look = Some(now + self.timing.poll);
        let was_free = std::mem::replace(&mut self.lease, lease) == Lease::Free;
        if exists {
            return match (self.shape, self.phase) {
                (Shape::String, _) => self.loaded(has_waiters, now),
                (_, Phase::Writing { .. }) if lease != Lease::Theirs => None,
                (Shape::Part, Phase::Writing { .. }) | (Shape::Collection, _) => {
                    // The loader's sidecar sees its writes, and keeps the lease until they have ended.
                    let next_report = if lease == Lease::Theirs { self.timing.poll } else { Duration::ZERO };
                    self.enter(Phase::Writing { until: now + next_report + SILENCE })
                }
                (Shape::Part, _) => self.end(Action::GiveUp),
            };
        }
        if self.shape == Shape::Part {
            self.shape = Shape::Collection;
        }
        match (self.phase, lease) {
            (Phase::Asking { .. } | Phase::Following, Lease::Ours) => self.promote(has_waiters, now),
            (Phase::Asking { .. }, Lease::Theirs) => self.enter(Phase::Following),
            (Phase::Following, Lease::Free) if was_free => self.next_turn(has_waiters, now),
            (Phase::Following, Lease::Free) => {
                self.next_look = Some(now + HOLDER_FIRST);
                None
            }
            _ => None,
        }
    }

    /// Without the server's word, this sidecar goes on by itself.
    fn fail(&mut self, has_waiters: bool, now: Moment) -> Option<Action> {
        self.next_look = Some(now + self.timing.poll);
        self.scope = Scope::Sidecar;
        self.lease = Lease::Free;
        match self.phase {
            _ if self.shape == Shape::Part => self.end(Action::GiveUp),
            Phase::Asking { .. } | Phase::Following => self.promote(has_waiters, now),
            _ => None,
        }
    }

    fn leave_queue(&mut self, has_waiters: bool, now: Moment) -> Option<Action> {
        self.began = now;
        self.next_turn(has_waiters, now)
    }

    fn next_turn(&mut self, has_waiters: bool, now: Moment) -> Option<Action> {
        if !has_waiters || self.scope == Scope::Sidecar {
            return self.promote(has_waiters, now);
        }
        self.phase = Phase::Asking { until: now + LEASE_TIMEOUT };
        Some(Action::Acquire(self.turn(now)))
    }

    fn promote(&mut self, has_waiters: bool, now: Moment) -> Option<Action> {
        if !has_waiters {
            return self.enter(Phase::Vacant);
        }
        self.phase = Phase::Loading { until: now + self.turn(now) };
        Some(Action::Promote { is_takeover: now >= self.began + self.timing.due })
    }

    fn loaded(&mut self, has_waiters: bool, now: Moment) -> Option<Action> {
        if !has_waiters || self.scope == Scope::Sidecar {
            return self.end(Action::Fill { checks: true });
        }
        self.phase = Phase::Electing { until: now + LEASE_TIMEOUT };
        Some(Action::Elect)
    }

    fn enter(&mut self, phase: Phase) -> Option<Action> {
        self.phase = phase;
        None
    }

    fn end(&mut self, action: Action) -> Option<Action> {
        self.phase = Phase::Ended;
        Some(action)
    }
}

#[cfg(test)]
mod tests;
