//! The flights of a sidecar, and the decision whether a miss joins one, starts one, or passes.
//!
//! | The miss | Then |
//! |---|---|
//! | Is cooling off, or could not be filled within its limit | It passes |
//! | Is the first since a DEL that may have fallen within a load | It passes, and its reader is the loader |
//! | Has a flight | It joins that |
//! | Closely follows a miss that passed | It waits for that reader's load |
//! | Is of a key that had hits lately | It asks for the lease |
//! | Is of any other key | It passes, once there is a place under `max_loads` |

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::state::{FlightEvent, FlightState, Phase, Scope, Shape};
use super::timing::{Familiarity, Timing};
use super::{Audience, Crew, Flight, Seat, Verdict, Waiter};
use crate::base::clock::Moment;
use crate::base::context::{ClientContext, KeyId};
use crate::base::sharded::Sharded;
use crate::resp::Read;
use crate::rules::Event;
use crate::stampede::recent::Recent;
use crate::stampede::{Miss, Stampede};

const SHARDS: usize = 64;

/// Flights at one time, in about 8 MB with their tasks. Keys without recent hits get half, so that no flood of them
/// keeps a hot key out.
const MAX_FLIGHTS: usize = 8192;

/// Readers that a dry run follows in one flight.
const MAX_IMAGINED_WAITERS: usize = 1024;

/// By the key in its database on any node, since a replica's readers wait for a write to its primary.
#[derive(Default)]
pub struct Flights(Sharded<HashMap<KeyId, Arc<Flight>>, SHARDS>);

impl Flights {
    #[inline]
    pub fn get(&self, id: KeyId) -> Option<Arc<Flight>> {
        self.0.lock(id.0).get(&id).cloned()
    }

    pub(super) fn remove(&self, flight: &Flight) {
        self.0.lock(flight.id.0).remove(&flight.id);
    }
}

/// A client whose read has missed.
pub struct Reader<'a> {
    pub client: &'a ClientContext,
    /// Wakes its connection when there is a verdict.
    pub waker: &'a Waker,
    pub sent: Moment,
    /// The longest that it may wait.
    pub limit: Duration,
}

impl Stampede {
    /// A seat in the key's flight, unless the miss is to pass.
    pub(in crate::stampede) fn join(self: &Arc<Self>, miss: &Miss, reader: &Reader, now: Moment) -> Option<Seat> {
        let (id, rule) = (reader.client.in_db(miss.key()), &miss.rule);
        if !rule.loads.can_end_within(reader.limit, now) || self.cool_offs.contains(id, now) {
            return None;
        }
        let timing = Timing::new(reader.limit, rule.loads.usual(), miss.familiarity);
        let recent = self.recent.consult(id, timing.due, now);
        let flight = self.flight_for(id, miss, reader, timing, recent, now)?;
        let (audience, is_real) = match rule.config.dry_run {
            true => (Audience::Counters { sent: reader.sent, limit: reader.limit }, false),
            false => (Audience::Connection(reader.waker.clone()), true),
        };
        let waiter = Arc::new(Waiter { verdict: OnceLock::new(), audience, kind: miss.kind });
        let seat = is_real.then(|| Seat { flight: flight.clone(), waiter: waiter.clone() });
        if recent == Recent::Removed {
            waiter.verdict.get_or_init(|| Verdict::Load { is_takeover: false });
            return seat;
        }
        let mut crew = flight.crew.lock();
        if crew.state.phase == Phase::Ended || (!is_real && crew.waiters.len() >= MAX_IMAGINED_WAITERS) {
            return None;
        }
        crew.waiters.push_back(waiter);
        crew.last_sent = crew.last_sent.max(reader.sent);
        drop(crew);
        self.advance(&flight, FlightEvent::Joined, now);
        seat
    }

    /// The key's flight. One is started if the miss calls for it, and there is room.
    fn flight_for(
        self: &Arc<Self>,
        id: KeyId,
        miss: &Miss,
        reader: &Reader,
        timing: Timing,
        recent: Recent,
        now: Moment,
    ) -> Option<Arc<Flight>> {
        let mut flights = self.flights.0.lock(id.0);
        if let Some(flight) = flights.get(&id) {
            return Some(flight.clone());
        }
        let state = first_state(miss, timing, recent, now)?;
        let room = if miss.familiarity == Familiarity::Known { MAX_FLIGHTS } else { MAX_FLIGHTS / 2 };
        if flights.len() >= room / SHARDS {
            miss.rule.count(Event::Full);
            return None;
        }
        let loaders = if let Recent::Loading { connection, .. } = recent { Some(connection) } else { None };
        let loaders = loaders.into_iter().collect();
        let flight = Arc::new(Flight {
            id,
            key: miss.key().bytes.into(),
            upstream: reader.client.upstream().clone(),
            rule: miss.rule.clone(),
            crew: Mutex::new(Crew { state, waiters: VecDeque::new(), last_sent: reader.sent, loaders, lease: None }),
            changed: Notify::new(),
        });
        flights.insert(id, flight.clone());
        drop(flights);
        let is_queued = matches!(state.phase, Phase::Queued { .. });
        let (rule, is_known) = (&miss.rule, miss.familiarity == Familiarity::Known);
        if rule.config.dry_run && rule.config.stampede_protection && is_known {
            rule.count(Event::WouldLease);
        } else if is_queued && rule.load_slots.as_ref().is_some_and(|slots| slots.available_permits() == 0) {
            rule.count(Event::QueuedLoad);
        }
        tokio::spawn(self.clone().drive(flight.clone()));
        Some(flight)
    }
}

/// How the key's flight starts. It is `None` for a miss that nobody is likely to share.
fn first_state(miss: &Miss, timing: Timing, recent: Recent, now: Moment) -> Option<FlightState> {
    let (rule, is_known) = (&miss.rule.config, miss.familiarity == Familiarity::Known);
    let scope = if rule.stampede_protection && is_known && !rule.dry_run { Scope::Fleet } else { Scope::Sidecar };
    let shape = match miss.kind {
        Read::Get | Read::MGet | Read::GetAndExpire => Shape::String,
        Read::Part => Shape::Part,
        _ => Shape::Collection,
    };
    let state = FlightState::new(timing, scope, shape, now);
    match recent {
        Recent::Loading { since, .. } => Some(state.loading_since(since)),
        Recent::Removed => Some(state.loading_since(now)),
        Recent::Nothing if rule.max_loads.is_some() => Some(state.queued()),
        Recent::Nothing => is_known.then_some(state),
    }
}
