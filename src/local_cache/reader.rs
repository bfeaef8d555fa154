//! One connection's side of the local cache: when a read may be answered without the server.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bytes::{Buf, Bytes};
use redis_protocol::redis_keyslot;

use super::LocalCache;
use super::store::{Comparison, MAX_VALUE, Owner};
use super::tracking::{Confirmation, TrackingJob, TrackingQueue};
use crate::base::clock::Moment;
use crate::base::context::{ClientContext, Key};
use crate::connection::{Connection, ReadAction, ReadReply};
use crate::resp::{Found, Read, Request};
use crate::rules::{ActiveRule, Event};
use crate::upstream::Worker;

/// An entry costs two commands, which a key that is read a few times in a window would not repay.
const HITS_TO_CACHE: u32 = 4;

/// Keys that share a slot wait for each other's reads from the server.
const SLOTS: usize = 32;

#[derive(Default)]
pub struct CacheReader {
    tracking: Option<Arc<TrackingQueue>>,
    /// What vouches for the entries. It is looked up once for each batch of requests.
    confirmation: Option<Option<Confirmation>>,
    /// The position among the pending replies of the last read that went to the server, by the hash of its key.
    /// A local answer behind such a read could be older than what that finds.
    server_reads: [u64; SLOTS],
    /// The hash of a key whose reply is passing, and the part of its entry that has yet to match.
    comparing: Option<(u64, Bytes)>,
}

impl CacheReader {
    #[inline]
    pub fn begin_batch(&mut self) {
        self.confirmation = None;
    }

    /// The login has changed, so another tracking connection serves this one from now on.
    pub fn forget_login(&mut self) {
        self.tracking = None;
    }

    /// Queues the reply to a GET or MGET if every key has an entry that `is_wanted`. Behind anything but reads,
    /// the server must answer, since that may have been a write.
    #[inline]
    pub fn answer(
        &mut self,
        cache: &LocalCache,
        connection: &mut Connection,
        kind: Read,
        request: &Request,
        now: Moment,
        is_wanted: impl Fn(&ClientContext, Key) -> bool,
    ) -> bool {
        let Connection { pending, session, .. } = connection;
        if !session.is_allowed(kind, now) || !pending.holds_only_reads() {
            return false;
        }
        let confirm = || self.tracking.as_ref().and_then(|tracking| cache.confirmation(tracking, now));
        let Some(confirmation) = *self.confirmation.get_or_insert_with(confirm) else { return false };
        let slot = |at| request.arg(at).map(redis_keyslot);
        if confirmation.is_cluster && (2..request.argc).any(|at| slot(at) != slot(1)) {
            return false;
        }
        let (client, passed) = (&session.client, pending.passed());
        let owner = Owner { connection: confirmation.connection, db: client.upstream().db };
        pending.push_local(|out, room| {
            (kind == Read::Get || write!(out, "*{}\r\n", request.argc - 1).is_ok())
                && (1..request.argc).all(|at| {
                    request.arg(at).map(|key| client.key(key)).is_some_and(|key| {
                        self.server_reads[key.hash as usize % SLOTS] <= passed
                            && cache.store.answer(key, owner, confirmation.round, out, room, now)
                            && is_wanted(client, key)
                    })
                })
        })
    }

    /// A read has gone to the server.
    #[inline]
    pub fn forwarded(&mut self, connection: &Connection, kind: Read, request: &Request) {
        for key in kind.keys(request) {
            self.server_reads[connection.client().key(key).hash as usize % SLOTS] = connection.pending.end();
        }
    }

    /// Compares a reply from the server with the key's entry. `hot` is the key's rule and its recent hits, if the
    /// read may lead to an entry.
    #[inline]
    pub fn server_read(
        &mut self,
        cache: &Arc<LocalCache>,
        client: &ClientContext,
        key: Key,
        reply: &ReadReply,
        hot: Option<(&ActiveRule, u32)>,
        now: Moment,
    ) -> ReadAction {
        if reply.kind.is_probe() && reply.found == Found::Hit {
            return ReadAction::Pass;
        }
        let size = reply.size().filter(|_| reply.kind.is_get_or_mget()).unwrap_or(0);
        let connection = self.tracking.as_ref().and_then(|tracking| tracking.state.connection());
        let owner = Owner { connection: connection.unwrap_or(0), db: client.upstream().db };
        let wanted =
            hot.filter(|(_, hits)| *hits >= HITS_TO_CACHE && reply.may_intervene && (1..=MAX_VALUE).contains(&size));
        match (cache.store.compare(key, owner, reply.bytes, size, now), wanted) {
            (Comparison::Undecided(entry), _) => {
                self.comparing = Some((key.hash, entry));
                self.find_tracking(cache, client, connection, now);
                return ReadAction::Inspect;
            }
            (Comparison::Absent, Some((rule, _))) => match rule.config.local_cache {
                Some(_) if rule.config.dry_run => rule.count(Event::WouldAnswer),
                Some(keep) => {
                    if let Some(tracking) = self.find_tracking(cache, client, connection, now) {
                        let request = cache.store.reserve(key, owner, keep, keep.min(rule.config.window), now);
                        // If there is no room for it, the place lapses and a later hit asks again.
                        let _dropped = tracking.push(TrackingJob::Fill(request));
                    }
                }
                None => {}
            },
            _ => {}
        }
        ReadAction::Pass
    }

    /// The next piece of a reply that [`Self::server_read`] asked to inspect.
    pub fn value_bytes(&mut self, cache: &LocalCache, bytes: &[u8]) {
        let Some((hash, mut rest)) = self.comparing.take() else { return };
        if !rest.starts_with(bytes) {
            return cache.store.forget(hash);
        }
        rest.advance(bytes.len());
        self.comparing = (!rest.is_empty()).then_some((hash, rest));
    }

    /// The tracking connection's queue, if `connection` says that it is open. Otherwise it is looked up again, and started.
    fn find_tracking(
        &mut self,
        cache: &Arc<LocalCache>,
        client: &ClientContext,
        connection: Option<u64>,
        now: Moment,
    ) -> Option<&TrackingQueue> {
        if connection.is_none() {
            self.tracking = cache.queue(&cache.endpoint(client.upstream()));
            self.tracking.iter().for_each(|tracking| LocalCache::ask_for_ping(tracking, now));
        }
        self.tracking.as_deref().filter(|_| connection.is_some())
    }
}

impl LocalCache {
    /// What vouches for a tracking connection's entries, if they may be served now.
    fn confirmation(&self, tracking: &TrackingQueue, now: Moment) -> Option<Confirmation> {
        let confirmation = **tracking.state.confirmed.load().as_ref()?;
        if confirmation.unknown_writes != self.unknown_writes.load(SeqCst) {
            Self::ask_for_ping(tracking, now);
            return None;
        }
        (now < confirmation.trusted_until).then_some(confirmation)
    }
}
