//! `local_cache` on one connection: when a read may be answered without the server.

use std::io::Write;
use std::time::Duration;

use super::{Conversation, Desk};
use crate::clock::Moment;
use crate::policy::FeedId;
use crate::resp::{Protocol, Read, Request};

/// How long a read that the server allowed vouches for later ones. Then one goes to the server
/// again, which resets its idle timer and finds out about revoked rights.
const ALLOWANCE: Duration = Duration::from_millis(900);

#[derive(Default)]
pub struct Local {
    /// For GET and for MGET, which an ACL grants separately.
    allowed_until: [Moment; 2],
    /// Looked up once for each batch of requests.
    feed: Option<Option<FeedId>>,
}

impl Local {
    #[inline]
    pub fn begin_batch(&mut self) {
        self.feed = None;
    }

    #[inline]
    pub fn was_allowed(&mut self, kind: Read, now: Moment) {
        if let Some(until) = self.allowed_until.get_mut(kind as usize) {
            *until = now + ALLOWANCE;
        }
    }
}

impl Conversation {
    /// Whether a read may be answered by anything but the client's own connection to the server.
    #[inline]
    pub(super) fn may_bypass(&self, kind: Read, now: Moment) -> bool {
        let is_allowed = self.local.allowed_until.get(kind as usize).is_some_and(|&until| now < until);
        let is_subscriber = self.subscriptions.any() && self.protocol == Protocol::Resp2;
        is_allowed && !self.is_in_doubt && !is_subscriber
    }

    /// Queues the reply if every key has a copy. Behind anything but reads, the server must answer:
    /// it may have been a write. Hash fields can expire unannounced, so hash reads always go there.
    #[inline]
    pub(super) fn answer_locally(&mut self, kind: Read, request: &Request, desk: &mut Desk) -> bool {
        let now = desk.now;
        if !self.may_bypass(kind, now) || !self.ledger.owes_only_reads() {
            return false;
        }
        let policy = desk.policy();
        let feed = self.local.feed.get_or_insert_with(|| policy.cache.usable_feed(self.caller.scope(), now));
        let Some(feed) = *feed else { return false };
        self.ledger.push_local(|out, room| match (kind, request.arg(1)) {
            (Read::Get, Some(key)) => policy.answer(&self.caller, feed, std::iter::once(key), (out, room), now),
            _ => {
                let keys = (1..request.argc).filter_map(|at| request.arg(at));
                keys.clone().count() == request.argc - 1
                    && write!(out, "*{}\r\n", request.argc - 1).is_ok()
                    && policy.answer(&self.caller, feed, keys, (out, room), now)
            }
        })
    }
}
