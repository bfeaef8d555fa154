//! Stampede protection: when a key is missing or about to expire, few readers load it and the others do not.
//!
//! Passing a miss on is always safe, since it is what the server said. So whatever is in doubt passes. Five rules
//! govern a wait, and each has one home:
//!
//! | Rule | Where |
//! |---|---|
//! | The limit is fixed, and belongs to the client | `limits`, shortened by the load times of `recent` and `rules/loads` |
//! | A loader is never stuck behind its waiters | `hold/own_loads`, and `collection_written` in `hold` |
//! | Only a key that is known to exist is waited for long | `flight/table`, `flight/timing`, `cool_offs` |
//! | One waiter keeps its miss, and checks the load | `flight/state` |
//! | Requests that arrive together keep their order | `hold/groups`, `hold/backlog` |
//!
//! `flight` is the sidecar's side of a missing key, and `hold` one connection's. `lease` extends a flight's choices
//! to the whole fleet. `refresh` spares readers the wait, by reloading a busy key before it expires.

mod cool_offs;
mod flight;
mod hold;
mod lease;
mod limits;
mod miss;
mod recent;
mod refresh;
mod waits;

use std::sync::Arc;

pub use flight::Familiarity;
pub use hold::{Groups, HeldReplies, HoldContext, MAX_HELD_BYTES};
pub use lease::{Expiry, LEASE_GRANTS, LEASE_GRANTS_ON_REDIS_6, lease_key};
pub use limits::Library;
pub use miss::Miss;
pub use refresh::{Candidate, Hit, Refill};

use crate::base::clock::Moment;
use crate::base::context::{ClientContext, Key};
use crate::connection::WriteReply;
use crate::insight::Insight;
use crate::resp::WriteKind;
use crate::rules::{Guards, RuleSet};
use crate::upstream::{Supervisor, Workers};
use flight::FlightEvent;

pub struct Stampede {
    pub refreshes: refresh::Refreshes,
    pub waits: waits::Waits,
    guards: Arc<Guards>,
    insight: Arc<Insight>,
    workers: Workers<lease::LeaseJob>,
    flights: flight::Flights,
    recent: recent::RecentMisses,
    cool_offs: cool_offs::CoolOffs,
    limits: Arc<limits::Limits>,
    /// The value of this sidecar's leases, which tells an operator who holds one.
    holder: String,
}

impl Stampede {
    pub fn new(supervisor: Arc<Supervisor>, guards: Arc<Guards>, insight: Arc<Insight>, seed: u64) -> Self {
        Self {
            refreshes: Default::default(),
            waits: Default::default(),
            guards,
            insight,
            workers: Workers::new(supervisor),
            flights: Default::default(),
            recent: Default::default(),
            cool_offs: Default::default(),
            limits: Arc::default(),
            holder: format!("{seed:016x}"),
        }
    }

    /// Reads that are waiting for a load.
    pub fn held_reads(&self) -> usize {
        self.limits.waiters()
    }

    /// A client is being told that a key is missing, so it will load it.
    pub fn miss_given(&self, client: &ClientContext, key: Key, now: Moment) {
        self.recent.missed(client.in_db(key), client.id, now);
    }

    /// A key has its first hit in a while, or since it was missed or written.
    pub fn first_hit(self: &Arc<Self>, client: &ClientContext, key: Key, now: Moment) {
        let id = client.in_db(key);
        self.cool_offs.end(id);
        // The hit may be older than the flight's miss, so the server is asked.
        if let Some(flight) = self.flights.get(id) {
            self.advance(&flight, FlightEvent::Hint, now);
        }
    }

    /// A client's write has been answered. `had_hits` says whether its key had any lately. Returns whether
    /// the key has a flight.
    #[inline]
    pub fn written(
        self: &Arc<Self>,
        client: &ClientContext,
        key: Key,
        write: &WriteReply,
        rules: &RuleSet,
        had_hits: impl FnOnce() -> bool,
        now: Moment,
    ) -> bool {
        let id = client.in_db(key);
        let flight = self.flights.get(id);
        if let WriteKind::Deletion { .. } = write.kind {
            // A key that was absent already may be in the middle of a load, here or on another sidecar.
            let was_loading = self.recent.forget(id, now).is_some_and(|load| load.began.is_some());
            if flight.is_some() || (!write.is_applied && (was_loading || had_hits())) {
                self.recent.removed(id, now);
            }
            return flight.is_some();
        }
        if write.kind.stores() {
            self.refreshes.wins.written(client, key);
        }
        // Even a write that is refused shows that its load has ended.
        if write.kind.stores()
            && let Some(load) = self.recent.forget(id, now)
            && let Some(rule) = rules.find(Some(client.upstream().db), key.bytes)
        {
            rule.loads.ended(load.began.map(|began| self.limits.length_of_load(began, write.sent)), now);
            rule.outage.load_ended();
        }
        let event = match write.kind {
            WriteKind::Value | WriteKind::Expiry if write.is_applied => FlightEvent::Stored,
            WriteKind::Element if write.is_applied => FlightEvent::Grown,
            _ => FlightEvent::Hint,
        };
        flight.inspect(|flight| self.advance(flight, event, now)).is_some()
    }

    pub fn sweep(&self, turn: usize, now: Moment) {
        self.refreshes.sweep(turn, now);
    }
}
