//! A flight: one missing key that this sidecar follows, with the readers that wait for it.
//!
//! [`state`] decides. This module tells it what happens, carries out its actions, and keeps its time with one task
//! for each flight. A waiter has a [`Seat`], and is told one [`Verdict`].

mod state;
mod table;
mod timing;

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::Notify;
use tokio::time::sleep_until;

pub use state::{FlightEvent, Lease};
pub use table::{Flights, Reader};
pub use timing::Familiarity;

use super::Stampede;
use super::lease::{Asker, Expiry, Question};
use super::waits::count_imagined;
use crate::base::clock::Moment;
use crate::base::context::{KeyId, UpstreamKey};
use crate::resp::Read;
use crate::rules::ActiveRule;
use state::{Action, FlightState, Phase};

/// Connections that are remembered as a key's loaders. Further ones only lose protection for their own readers.
const MAX_LOADERS: usize = 64;

/// What a waiter is told in the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Take the miss and load the key. It `is_takeover` if an earlier load is overdue.
    Load { is_takeover: bool },
    /// The value is there: read again.
    Repeat,
    /// The value is there, but may have been read from the database before an edit. Keep the miss, and load it again.
    Check,
    /// No value is expected.
    Pass,
    /// The waiter stopped waiting by itself.
    Left,
}

struct Waiter {
    verdict: OnceLock<Verdict>,
    audience: Audience,
    kind: Read,
}

/// Who learns of a waiter's verdict.
enum Audience {
    Connection(Waker),
    /// In a dry run the reader has had its miss already, and its wait is only counted.
    Counters {
        sent: Moment,
        limit: Duration,
    },
}

impl Waiter {
    fn announce(&self, rule: &ActiveRule, now: Moment) {
        match (&self.audience, self.verdict.get()) {
            (Audience::Connection(waker), _) => waker.wake_by_ref(),
            (&Audience::Counters { sent, limit }, Some(&verdict)) => count_imagined(rule, verdict, now - sent, limit),
            (Audience::Counters { .. }, None) => {}
        }
    }
}

/// One reader's place in a flight. Dropping it leaves the flight.
pub struct Seat {
    pub flight: Arc<Flight>,
    waiter: Arc<Waiter>,
}

impl Seat {
    #[inline]
    pub fn verdict(&self) -> Option<Verdict> {
        self.waiter.verdict.get().copied()
    }

    /// Stops waiting. Returns the verdict, which is [`Verdict::Left`] unless another came first.
    pub fn leave(&self) -> Verdict {
        *self.waiter.verdict.get_or_init(|| Verdict::Left)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.leave();
    }
}

pub struct Flight {
    pub id: KeyId,
    pub key: Box<[u8]>,
    /// Where the key was missed, and by which login.
    pub upstream: UpstreamKey,
    pub rule: Arc<ActiveRule>,
    crew: Mutex<Crew>,
    /// Tells the flight's task that its deadline may have moved.
    changed: Notify,
}

/// All that changes during a flight.
struct Crew {
    state: FlightState,
    /// The longest waiter first. Those that have left are skipped.
    waiters: VecDeque<Arc<Waiter>>,
    /// When the newest waiter's read was sent.
    last_sent: Moment,
    /// The connections that were given the key's miss.
    loaders: SmallVec<[u64; 2]>,
    /// When this sidecar's lease expires, if it has won one.
    lease: Option<Expiry>,
}

impl Crew {
    fn has_waiters(&mut self) -> bool {
        while self.waiters.pop_front_if(|waiter| waiter.verdict.get().is_some()).is_some() {}
        !self.waiters.is_empty()
    }

    /// Tells the longest waiter, if there is one.
    fn tell_one(&mut self, verdict: Verdict) -> Option<Arc<Waiter>> {
        std::iter::from_fn(|| self.waiters.pop_front()).find(|waiter| waiter.verdict.set(verdict).is_ok())
    }

    /// Tells one waiter to check the load. A caller of EXISTS may not load at all, so it is the last choice.
    fn tell_checker(&mut self) -> Option<Arc<Waiter>> {
        let mut readers = self.waiters.iter().filter(|waiter| waiter.kind != Read::Exists);
        let reader = readers.find(|waiter| waiter.verdict.set(Verdict::Check).is_ok()).cloned();
        reader.or_else(|| self.tell_one(Verdict::Check))
    }

    fn tell_all(&mut self, verdict: Verdict) -> impl Iterator<Item = Arc<Waiter>> {
        std::iter::from_fn(move || self.tell_one(verdict))
    }

    /// Gives the verdicts that an action calls for. Returns the waiters to wake.
    fn tell(&mut self, action: Option<Action>) -> Vec<Arc<Waiter>> {
        match action {
            Some(Action::Promote { is_takeover }) => self.tell_one(Verdict::Load { is_takeover }).into_iter().collect(),
            Some(Action::Fill { checks }) => {
                let checker = checks.then(|| self.tell_checker()).flatten();
                checker.into_iter().chain(self.tell_all(Verdict::Repeat)).collect()
            }
            Some(Action::GiveUp) => self.tell_all(Verdict::Pass).collect(),
            Some(Action::Acquire(_) | Action::Look { .. } | Action::Elect) | None => Vec::new(),
        }
    }
}

impl Flight {
    pub fn has_ended(&self) -> bool {
        self.crew.lock().state.phase == Phase::Ended
    }

    /// Whether this connection was given the key's miss.
    pub fn is_loaded_by(&self, connection: u64) -> bool {
        self.crew.lock().loaders.contains(&connection)
    }

    /// Whether a load that began `then` is later than every waiter's read. Only such a load checks for them all.
    pub fn is_checked_by_load_at(&self, then: Moment) -> bool {
        then >= self.crew.lock().last_sent
    }

    pub fn lease_won(&self, expiry: Expiry) {
        self.crew.lock().lease = Some(expiry);
    }
}

impl Stampede {
    /// A reader of the flight's key has been given its miss. Returns how long its load has.
    pub(super) fn miss_taken(self: &Arc<Self>, flight: &Arc<Flight>, connection: u64, now: Moment) -> Duration {
        self.advance(flight, FlightEvent::MissTaken, now);
        let mut crew = flight.crew.lock();
        if crew.loaders.len() < MAX_LOADERS && !crew.loaders.contains(&connection) {
            crew.loaders.push(connection);
        }
        crew.state.turn(now)
    }

    /// Tells a flight of an event, and does what follows.
    pub(super) fn advance(self: &Arc<Self>, flight: &Arc<Flight>, event: FlightEvent, now: Moment) {
        let mut crew = flight.crew.lock();
        let has_waiters = crew.has_waiters();
        let action = crew.state.handle(event, has_waiters, now);
        let told = crew.tell(action);
        // A lease that is won after the flight has ended is released here too.
        let finished_lease = if crew.state.phase == Phase::Ended { crew.lease.take() } else { None };
        drop(crew);
        if action == Some(Action::GiveUp) {
            self.cool_offs.begin(flight.id, now);
        }
        if matches!(action, Some(Action::GiveUp | Action::Fill { .. })) {
            self.flights.remove(flight);
            flight.rule.loads.crowd_served(told.len() as u32 + 1);
        }
        told.iter().for_each(|waiter| waiter.announce(&flight.rule, now));
        flight.changed.notify_one();
        let question = match action {
            Some(Action::Acquire(turn)) => Some(Question::Acquire(turn)),
            Some(Action::Look { at_lease: true }) => Some(Question::KeyAndLease),
            Some(Action::Look { at_lease: false }) => Some(Question::Key),
            Some(Action::Elect) => Some(Question::Elect),
            _ => finished_lease.map(Question::IsOurs),
        };
        match question {
            // A dry run asks nothing. Every reader loads, so this sidecar sees a write.
            Some(_) if flight.rule.config.dry_run => self.advance(flight, FlightEvent::Failed, now),
            Some(question) => self.ask(Asker::Flight(flight.clone()), question, now),
            None => {}
        }
    }

    /// Keeps a flight's time, and its place under `max_loads`, until it ends.
    async fn drive(self: Arc<Self>, flight: Arc<Flight>) {
        let clock = self.workers.supervisor.clock;
        let mut admission = flight.rule.load_slots.clone().map(|slots| Box::pin(slots.acquire_owned()));
        let mut slot = None;
        loop {
            let (phase, deadline) = {
                let mut crew = flight.crew.lock();
                let has_waiters = crew.has_waiters();
                (crew.state.phase, crew.state.deadline(has_waiters))
            };
            let Some(deadline) = deadline else { return };
            admission.take_if(|_| !matches!(phase, Phase::Queued { .. }));
            slot.take_if(|_| phase == Phase::Following);
            tokio::select! {
                biased;
                Some(permit) = async { admission.as_mut()?.await.ok() } => {
                    slot = Some(permit);
                    admission = None;
                    self.advance(&flight, FlightEvent::Admitted, clock.now());
                }
                () = flight.changed.notified() => {}
                () = sleep_until(clock.instant(deadline)) => self.advance(&flight, FlightEvent::Timeout, clock.now()),
            }
        }
    }
}
