//! Calls the features for one connection, in an order that can be read in `requests` and `replies`.
//!
//! A [`Pipeline`] is shown the bytes of each direction, in pieces of any size, and says what to send on.
//! It touches no socket. Each feature keeps its own part of the connection's state here, is shown the
//! [`Connection`], and answers with what to do.

pub mod budget;
mod features;
mod replies;
mod requests;

use std::task::Waker;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::SmallRng;

pub use features::Features;

use crate::base::clock::Moment;
use crate::base::context::{ClientContext, UpstreamKey};
use crate::cluster::rewrite::Announcement;
use crate::connection::{Connection, Expected, Marker, Replies};
use crate::insight::WriteObserver;
use crate::local_cache::CacheReader;
use crate::pool::{Cleanup, Sharing};
use crate::resp::RequestScanner;
use crate::rules::{Event, RuleSet, Watches};
use crate::stampede::{Groups, HeldReplies, HoldContext, Library, Refill};

/// How often a connection gives back memory that a burst took.
const TRIM_EVERY: Duration = Duration::from_secs(1);

/// What a pipeline works with during one step.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub features: &'a Features,
    pub rules: &'a RuleSet,
    pub now: Moment,
    /// Wakes the connection when a key that it waits for has news.
    pub waker: &'a Waker,
}

impl<'a> Context<'a> {
    #[inline]
    fn holding<'b>(&self, client: &'b ClientContext, library: Library) -> HoldContext<'b>
    where
        'a: 'b,
    {
        HoldContext { stampede: &self.features.stampede, client, library, waker: self.waker, now: self.now }
    }
}

/// Each feature's part of a connection's state. The larger ones exist only once they are needed.
struct FeatureState {
    watches: Watches,
    library: Library,
    groups: Groups,
    holds: HeldReplies,
    refill: Refill,
    cache: Option<Box<CacheReader>>,
    sharing: Sharing,
    cleanup: Cleanup,
    writes: WriteObserver,
    rng: SmallRng,
}

pub struct Pipeline {
    connection: Connection,
    scanner: RequestScanner,
    replies: Replies,
    state: FeatureState,
    /// How many bytes of an unfinished request are kept back, and until when more are waited for.
    withheld: Option<(usize, Moment)>,
    /// When a read went to a server that had nothing else to do for this client.
    lone_read_at: Option<Moment>,
    /// Whether the client has sent bytes that were not followed, which may have been any write.
    has_unread_requests: bool,
    is_broken: bool,
    trim_at: Option<Moment>,
}

impl Pipeline {
    /// `id` tells this connection from all others. The pipeline must end in [`Self::close`].
    pub fn new(features: &Features, id: u64, upstream: UpstreamKey) -> Self {
        let (watches, library, groups, holds, refill, cache, sharing, cleanup) = Default::default();
        let rng = SmallRng::seed_from_u64(features.hasher.0 ^ id);
        Self {
            connection: Connection::new(ClientContext::new(id, upstream, features.hasher)),
            scanner: RequestScanner::default(),
            replies: Replies::default(),
            state: FeatureState {
                watches,
                library,
                groups,
                holds,
                refill,
                cache,
                sharing,
                cleanup,
                writes: WriteObserver::default(),
                rng,
            },
            withheld: None,
            lone_read_at: None,
            has_unread_requests: false,
            is_broken: false,
            trim_at: None,
        }
    }

    #[inline]
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// The connection, with the state of its shared reads.
    #[inline]
    pub fn sharing(&mut self) -> (&Connection, &mut Sharing) {
        (&self.connection, &mut self.state.sharing)
    }

    /// Whether the pairing was lost amid keepwarm's own edits, so that only closing is safe.
    #[inline]
    pub fn is_broken(&self) -> bool {
        self.is_broken || self.replies.is_broken()
    }

    /// Whether the server has answered all that the client has sent, and the client has been given that.
    pub fn is_answered(&self) -> bool {
        let is_between = self.replies.is_between() && !self.scanner.is_streaming();
        !self.replies.is_unpaired() && self.connection.pending.is_empty() && is_between && !self.is_stalled()
    }

    /// What has to be undone before its server connection can serve another client. This is the one decision about
    /// reuse: every byte in both directions must have been understood, and every request answered.
    pub fn cleanup(&self) -> Cleanup {
        let is_known = self.is_answered()
            && !self.has_unread_requests
            && self.connection.passthrough().is_none()
            && !self.connection.session.has_unknown_setting;
        if is_known { self.state.cleanup } else { Cleanup::Impossible }
    }

    /// Whether closing now would cut nothing short that keepwarm knows of.
    pub fn is_idle(&self) -> bool {
        self.replies.is_unpaired() || (self.is_answered() && !self.connection.is_in_transaction())
    }

    /// Whether [`Self::requests`] may have something to send without new input.
    #[inline]
    pub fn has_requests(&self) -> bool {
        let FeatureState { refill, sharing, .. } = &self.state;
        self.withheld.is_some() || refill.is_parked() || sharing.is_returned() || self.is_repeat_due()
    }

    /// Whether more input from the client is wanted now. Before a repeat, the server is left to answer what it has.
    #[inline]
    pub fn wants_input(&self) -> bool {
        !self.state.refill.is_parked() && (!self.state.holds.wants_repeat() || self.scanner.is_streaming())
    }

    #[inline]
    fn is_repeat_due(&self) -> bool {
        let is_between = self.replies.is_between() && !self.scanner.is_streaming();
        self.state.holds.wants_repeat() && self.connection.pending.is_empty() && is_between
    }

    /// Whether [`Self::replies`] has something to do without new input.
    #[inline]
    pub fn has_replies(&self) -> bool {
        let needs_no_input =
            matches!(self.connection.pending.front(), Some(Expected::Local(_) | Expected::Marker(Marker::Barrier)));
        (needs_no_input && self.replies.is_between()) || self.state.holds.has_output()
    }

    /// Whether replies are held, so that [`Self::advance_holds`] has to be called at every wake-up.
    #[inline]
    pub fn is_stalled(&self) -> bool {
        self.state.holds.is_stalled()
    }

    pub fn advance_holds(&mut self, cx: &Context) {
        self.state.holds.advance(&cx.holding(self.connection.client(), self.state.library));
    }

    /// Gives every held read its miss, and holds no more, because the sidecar is stopping.
    pub fn stop_holding(&mut self, cx: &Context) {
        self.stop_holds(Event::Interrupted, cx);
    }

    /// A reply that names nodes. No later one passes until it is taken, and it must be sent before them.
    #[inline]
    pub fn take_announcement(&mut self) -> Option<Box<Announcement>> {
        self.replies.take_announcement()
    }

    #[inline]
    pub fn take_lone_read(&mut self) -> Option<Moment> {
        self.lone_read_at.take()
    }

    /// Does what time alone calls for, and says when to look again.
    #[inline]
    pub fn tick(&mut self, now: Moment) -> Option<Moment> {
        if self.trim_at.take_if(|at| now >= *at).is_some() {
            self.connection.pending.trim();
            self.state.holds.trim();
        }
        if self.trim_at.is_none() && self.connection.pending.is_bloated() {
            self.trim_at = Some(now + TRIM_EVERY);
        }
        [self.state.holds.alarm(), self.state.refill.alarm(), self.withheld.map(|(_, until)| until), self.trim_at]
            .into_iter()
            .flatten()
            .min()
    }

    /// The bytes that it has buffered.
    #[inline]
    pub fn memory(&self) -> usize {
        let FeatureState { watches, holds, sharing, .. } = &self.state;
        self.connection.memory() + self.scanner.memory() + watches.memory() + sharing.memory() + holds.memory()
    }

    pub fn close(&mut self, cx: &Context) {
        self.stop_holds(Event::Interrupted, cx);
        cx.features.guards.unwatch(&mut self.state.watches);
    }

    fn stop_holds(&mut self, why: Event, cx: &Context) {
        self.state.holds.stop(&cx.holding(self.connection.client(), self.state.library), why);
    }
}
