//! The data path: one client, its own connection to the server, and two directions that move independently.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tokio::time::{Sleep, sleep_until};

use super::direction::{Direction, Flow, Turn};
use crate::base::clock::Moment;
use crate::base::context::UpstreamKey;
use crate::cluster::Rewritten;
use crate::cluster::rewrite::Announcement;
use crate::metrics::traffic::{Closed, Stat};
use crate::pipeline::budget::Charge;
use crate::pipeline::{self, Features, Pipeline};
use crate::pool::{Cleanup, ReadInFlight, SharedHandle, is_crowded};
use crate::resp::Splice;
use crate::transport::Stream;

/// How long a silent server is waited for once the client has stopped sending.
const HALF_CLOSED_TIMEOUT: Duration = Duration::from_secs(10);

pub type Rewrite = Pin<Box<dyn Future<Output = Rewritten> + Send>>;

/// What a relay needs of the server around it.
pub trait RelayHost: Unpin {
    /// Whether the sidecar is stopping, so that the relay should end between requests.
    fn is_closing(&self) -> bool;

    /// The reply to send in place of one that names nodes.
    fn rewrite(&self, upstream: UpstreamKey, announcement: Box<Announcement>) -> Rewrite;

    /// The client will send no more, so it need not count toward the limit on connections.
    fn client_left(&mut self);
}

/// How a relay is going to end.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Closing {
    No,
    /// Once it is between requests. See [`Rewritten::must_reconnect`].
    WhenIdle,
    /// The client will send no more, and is owed replies. The server has been told, or is about to be.
    HalfClosed {
        give_up_at: Moment,
    },
    /// The client left between requests. The server has not been told, so the pool may keep its connection.
    ClientLeft,
}

pub struct Relay<H: RelayHost> {
    host: H,
    features: Arc<Features>,
    client: Stream,
    server: Stream,
    pipeline: Pipeline,
    requests: Direction,
    replies: Direction,
    shared: SharedHandle,
    /// A reply whose addresses are being confirmed. The replies behind it wait.
    rewrite: Option<Rewrite>,
    closing: Closing,
    alarm: Option<(Moment, Pin<Box<Sleep>>)>,
    lone_read: Option<ReadInFlight>,
    now: Moment,
    charge: Charge,
    has_reported_passthrough: bool,
}

/// Runs one step of a pipeline with the current time and rules.
#[inline]
fn step(features: &Features, now: &mut Moment, waker: &Waker, run: impl FnOnce(&pipeline::Context)) {
    *now = features.clock.now();
    run(&pipeline::Context { features, rules: &features.rules.load(), now: *now, waker });
}

impl<H: RelayHost> Relay<H> {
    /// `id` tells this connection from all others, and `upstream` says where `server` leads.
    pub fn new(
        host: H,
        features: Arc<Features>,
        id: u64,
        client: Stream,
        server: Stream,
        upstream: UpstreamKey,
    ) -> Self {
        Self {
            host,
            now: features.clock.now(),
            pipeline: Pipeline::new(&features, id, upstream),
            features,
            client,
            server,
            requests: Direction::default(),
            replies: Direction::default(),
            shared: SharedHandle::default(),
            rewrite: None,
            closing: Closing::No,
            alarm: None,
            lone_read: None,
            charge: Charge::default(),
            has_reported_passthrough: false,
        }
    }

    /// The server connection of a relay that has ended, with what must be undone before it serves another client.
    pub fn into_server(mut self) -> (Stream, Cleanup) {
        let cleanup = match self.closing {
            Closing::ClientLeft => self.pipeline.cleanup(),
            Closing::No | Closing::WhenIdle | Closing::HalfClosed { .. } => Cleanup::Impossible,
        };
        (std::mem::replace(&mut self.server, Box::pin(tokio::io::empty())), cleanup)
    }

    #[inline]
    fn poll_requests(&mut self, cx: &mut Context) -> Poll<()> {
        let Self { features, pipeline, now, lone_read, .. } = self;
        let may_share = features.pool.is_some() && self.replies.is_empty() && self.rewrite.is_none();
        let turn = Turn { may_read: pipeline.wants_input(), has_more: pipeline.has_requests() };
        let waker = cx.waker();
        self.requests.poll_turn(cx, &mut self.client, &mut self.server, turn, |splice, ended| {
            step(features, now, waker, |cx| {
                pipeline.requests(splice, ended, may_share && !ended && is_crowded(cx.now), cx)
            });
            *lone_read = pipeline.take_lone_read().map(ReadInFlight::begin).or(lone_read.take());
        })
    }

    #[inline]
    fn poll_replies(&mut self, cx: &mut Context) -> Poll<()> {
        if let Some(rewrite) = &mut self.rewrite {
            ready!(self.replies.poll_flush(cx, &mut self.client));
            let rewritten = ready!(rewrite.as_mut().poll(cx));
            self.replies.queue(rewritten.reply);
            if rewritten.must_reconnect && self.closing == Closing::No {
                self.closing = Closing::WhenIdle;
            }
            self.rewrite = None;
        }
        let Self { features, pipeline, now, lone_read, .. } = self;
        let shared_replies = match (&features.pool, pipeline.sharing()) {
            (Some(pool), (connection, sharing)) => {
                ready!(self.shared.poll_replies(cx, pool, &connection.session, sharing, *now))
            }
            (None, _) => None,
        };
        let (has_more, waker) = (pipeline.has_replies(), cx.waker());
        let follow = |splice: &mut Splice, ended| {
            step(features, now, waker, |cx| pipeline.replies(splice, ended, cx));
            if let Some(read) = lone_read.take() {
                features.traffic.latency.observe(*now - read.since);
            }
        };
        if let Some(replies) = shared_replies {
            self.replies.pass(cx, &mut self.client, &replies, follow);
            return Poll::Ready(());
        }
        let moved = self.replies.poll_turn(
            cx,
            &mut self.server,
            &mut self.client,
            Turn { may_read: !has_more, has_more },
            follow,
        );
        if let Some(announcement) = pipeline.take_announcement() {
            let upstream = UpstreamKey { db: 0, ..pipeline.connection().client().upstream().clone() };
            self.rewrite = Some(match announcement.without_endpoints() {
                Some(reply) => Box::pin(std::future::ready(Rewritten { reply, must_reconnect: false })),
                None => self.host.rewrite(upstream, announcement),
            });
        }
        moved
    }

    /// Arranges to be woken when the pipeline next needs the time. Ready if that is now.
    #[inline]
    fn poll_alarm(&mut self, cx: &mut Context) -> Poll<()> {
        let give_up_at = if let Closing::HalfClosed { give_up_at } = self.closing { Some(give_up_at) } else { None };
        let Some(wanted) = self.pipeline.tick(self.now).into_iter().chain(give_up_at).min() else {
            self.alarm = None;
            return Poll::Pending;
        };
        let deadline = self.features.clock.instant(wanted);
        let (set, sleep) = self.alarm.get_or_insert_with(|| (wanted, Box::pin(sleep_until(deadline))));
        if std::mem::replace(set, wanted) != wanted {
            sleep.as_mut().reset(deadline);
        }
        // A direction that cannot send does not look at the time, and must not spin on an alarm that has rung.
        if self.now >= wanted {
            return Poll::Pending;
        }
        ready!(sleep.as_mut().poll(cx));
        self.now = self.features.clock.now();
        Poll::Ready(())
    }

    /// The client will send no more. Returns whether the server has been silent for too long since.
    #[cold]
    fn follow_half_close(&mut self, has_moved: bool) -> bool {
        self.host.client_left();
        let is_settled = self.pipeline.is_answered() && self.has_sent_all();
        self.closing = match self.closing {
            Closing::ClientLeft => Closing::ClientLeft,
            Closing::No if is_settled && !self.replies.has_ended() => Closing::ClientLeft,
            silent @ Closing::HalfClosed { .. } if !has_moved && self.replies.is_empty() => silent,
            _ => Closing::HalfClosed { give_up_at: self.now + HALF_CLOSED_TIMEOUT },
        };
        // With nothing more to come, there is no need to wait until the server closes its side.
        if is_settled {
            self.requests.flow = Flow::Finished;
            self.replies.end();
        }
        matches!(self.closing, Closing::HalfClosed { give_up_at } if self.now >= give_up_at)
    }

    #[inline]
    fn account(&mut self) {
        let Features { traffic, budget, supervisor, .. } = &*self.features;
        for (direction, stat) in [(&mut self.requests, Stat::BytesToServer), (&mut self.replies, Stat::BytesToClient)] {
            if direction.sent > 0 {
                traffic.counters.add(stat, std::mem::take(&mut direction.sent));
            }
        }
        budget.set(&mut self.charge, self.pipeline.memory() + self.requests.memory() + self.replies.memory());
        if let Some(reason) = self.pipeline.connection().passthrough()
            && !std::mem::replace(&mut self.has_reported_passthrough, true)
            && !supervisor.is_full(&self.pipeline.connection().client().upstream().node)
        {
            traffic.counters.count(Stat::Passthrough);
            supervisor
                .warn(format!("a connection is now relayed unread, so its reads renew nothing, because {reason}"));
        }
    }

    fn is_idle(&self) -> bool {
        self.pipeline.is_idle() && self.has_sent_all()
    }

    fn has_sent_all(&self) -> bool {
        self.requests.is_empty() && self.replies.is_empty() && self.rewrite.is_none()
    }
}

impl<H: RelayHost> Future for Relay<H> {
    type Output = Closed;

    /// Tokio's cooperative scheduling makes a busy socket return `Pending` after a while, so the loop yields.
    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Closed> {
        let relay = self.get_mut();
        loop {
            if relay.pipeline.is_stalled() {
                step(&relay.features, &mut relay.now, cx.waker(), |cx| match relay.host.is_closing() {
                    true => relay.pipeline.stop_holding(cx),
                    false => relay.pipeline.advance_holds(cx),
                });
            }
            let has_moved = relay.poll_requests(cx).is_ready() | relay.poll_replies(cx).is_ready();
            if relay.pipeline.is_broken() {
                return Poll::Ready(Closed::Unpaired);
            }
            let has_client_ended = relay.requests.has_ended();
            if relay.replies.flow == Flow::Finished || (has_client_ended && relay.follow_half_close(has_moved)) {
                return Poll::Ready(if has_client_ended { Closed::Client } else { Closed::Server });
            }
            if !has_moved && relay.poll_alarm(cx).is_pending() {
                break;
            }
        }
        relay.account();
        if relay.closing == Closing::WhenIdle && relay.is_idle() {
            return Poll::Ready(Closed::Server);
        }
        if relay.host.is_closing() && relay.is_idle() { Poll::Ready(Closed::Shutdown) } else { Poll::Pending }
    }
}

impl<H: RelayHost> Drop for Relay<H> {
    fn drop(&mut self) {
        self.account();
        self.features.budget.set(&mut self.charge, 0);
        step(&self.features, &mut self.now, Waker::noop(), |cx| self.pipeline.close(cx));
    }
}
