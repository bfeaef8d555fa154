//! The tracking connection: reads cache entries under one client login, and hears when they change.
//!
//! Tracking is in default mode, without NOLOOP. BCAST would ignore the login's key patterns, and with
//! NOLOOP a renewal can hide another client's write. The connection is kept for as long as it is used,
//! because the server remembers a closed one for every key that it read, until that key changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use tokio::time::sleep_until;

use super::LocalCache;
use super::store::{FillRequest, MAX_VALUE};
use crate::base::clock::Moment;
use crate::metrics::traffic::Stat;
use crate::resp::{Body, Protocol, Value};
use crate::upstream::{Batch, Endpoint, Failure, Job, Mode, Priority, Queue, RedisClient, Worker, Workers, answer};

/// Keys read in one round. Its PING waits behind at most this many values.
const ROUND: usize = 64;

/// While there are entries, a PING is sent this often. Its answer is trusted for [`TRUSTED`] from then.
const PING_EVERY: Duration = Duration::from_millis(100);
const TRUSTED: Duration = Duration::from_millis(500);

/// An entry is read again after this long, or after half of its rule's `local_cache`.
const REFRESH_AFTER: Duration = Duration::from_millis(800);

/// Entries read again in a second although nobody has asked for them since the last time.
const MAX_IDLE_REFRESHES: u32 = 200;

pub type TrackingQueue = Queue<TrackingJob, Tracking>;

pub enum TrackingJob {
    Ping,
    Fill(FillRequest),
}

impl Job for TrackingJob {
    fn heap_size(&self) -> usize {
        if let Self::Fill(request) = self { request.key.len() } else { 0 }
    }

    fn priority(&self) -> Priority {
        if let Self::Ping = self { Priority::High } else { Priority::Normal }
    }
}

/// What the answer to a PING vouches for.
#[derive(Clone, Copy)]
pub struct Confirmation {
    /// Tells this connection from all others. Entries that an earlier one read are void.
    pub connection: u64,
    pub round: u64,
    pub unknown_writes: u64,
    pub trusted_until: Moment,
    pub is_cluster: bool,
}

/// What a tracking connection shares with the clients that it serves.
#[derive(Default)]
pub struct Tracking {
    pub confirmed: ArcSwapOption<Confirmation>,
    /// No further PING is asked for before this many microseconds, unless a round begins.
    ping_asked_until: AtomicU64,
}

impl Tracking {
    #[inline]
    pub fn connection(&self) -> Option<u64> {
        self.confirmed.load().as_ref().map(|confirmed| confirmed.connection)
    }
}

impl LocalCache {
    pub(super) fn ask_for_ping(queue: &TrackingQueue, now: Moment) {
        if now.micros() >= queue.state.ping_asked_until.load(SeqCst) {
            queue.state.ping_asked_until.store((now + PING_EVERY).micros(), SeqCst);
            let _dropped = queue.push(TrackingJob::Ping);
        }
    }
}

impl Worker for LocalCache {
    type Job = TrackingJob;
    type State = Tracking;

    const COMMANDS: Stat = Stat::CacheCommand;
    const USES_OWN_LOGIN: bool = false;
    const PROTOCOL: Protocol = Protocol::Resp3;
    const IDLE: Duration = Duration::from_secs(50);

    fn workers(&self) -> &Workers<TrackingJob, Tracking> {
        &self.workers
    }

    async fn work(self: &Arc<Self>, redis: &mut RedisClient, queue: &TrackingQueue) -> Result<(), Failure> {
        let mut session = TrackingSession {
            cache: self,
            redis,
            queue,
            id: self.connections.fetch_add(1, SeqCst) + 1,
            db: 0,
            round: 0,
            refreshes: BTreeMap::new(),
            idle_refreshes: (Moment::default(), 0),
        };
        let outcome = session.run().await;
        // A server's idle time-out may close a connection that has nothing left to vouch for.
        if outcome == Err(Failure::Closed) && session.round > 0 && session.refreshes.is_empty() && queue.is_empty() {
            return Ok(());
        }
        outcome.inspect_err(|_| self.workers.supervisor.traffic.counters.count(Stat::TrackingFailure))
    }

    fn fail(self: &Arc<Self>, _: Vec<TrackingJob>, failure: &Failure, endpoint: &Endpoint) {
        let cause = match failure {
            Failure::Login => {
                "the server no longer accepts the client's login; have the client send AUTH again".to_owned()
            }
            failure => failure.to_string(),
        };
        self.workers.supervisor.warn(format!("local_cache forwards all reads to {}: {cause}", endpoint.upstream.node));
    }
}

struct TrackingSession<'a> {
    cache: &'a LocalCache,
    redis: &'a mut RedisClient,
    queue: &'a TrackingQueue,
    id: u64,
    db: u32,
    round: u64,
    /// The entries to read again, by when and in what order, each with the time of its last fill.
    refreshes: BTreeMap<(Moment, u64, usize), (FillRequest, Moment)>,
    /// The end of the current second, and the idle entries that have been read again in it.
    idle_refreshes: (Moment, u32),
}

impl Drop for TrackingSession<'_> {
    /// However the connection ends, its entries are no longer served.
    fn drop(&mut self) {
        self.queue.state.confirmed.store(None);
    }
}

impl TrackingSession<'_> {
    async fn run(&mut self) -> Result<(), Failure> {
        let clock = self.cache.workers.supervisor.clock;
        self.redis.ask("client|tracking", &[b"ON"]).await?;
        if self.redis.mode == Mode::Cluster && self.redis.is_replica {
            self.redis.ask("readonly", &[]).await?;
        }
        let mut next_ping = Some(clock.now());
        loop {
            let wake = clock.instant(next_ping.unwrap_or(clock.now() + LocalCache::IDLE));
            tokio::select! {
                biased;
                () = self.queue.ready() => {}
                () = sleep_until(wake) => if next_ping.is_none() { return Ok(()) },
                push = self.redis.next() => {
                    self.invalidate(&push?);
                    continue;
                }
            }
            let mut requests = self.due_requests(clock.now());
            let is_busy = requests.len() >= ROUND;
            let mut has_new_value = false;
            loop {
                let db = requests.first().map_or(self.db, |request| request.owner.db);
                has_new_value |=
                    self.round(requests.extract_if(.., |request| request.owner.db == db).collect(), db).await?;
                if requests.is_empty() {
                    break;
                }
            }
            let pause = if has_new_value || is_busy { Duration::ZERO } else { PING_EVERY };
            next_ping = (!self.refreshes.is_empty()).then(|| clock.now() + pause);
        }
    }

    /// The keys to read in the next round: entries in use that will soon be too old, and then new ones.
    fn due_requests(&mut self, now: Moment) -> Vec<FillRequest> {
        let mut requests = Vec::new();
        if now >= self.idle_refreshes.0 {
            self.idle_refreshes = (now + Duration::from_secs(1), 0);
        }
        while requests.len() < ROUND / 2
            && let Some(due) = self.refreshes.first_entry().filter(|first| first.key().0 <= now + PING_EVERY / 2)
        {
            let (request, filled) = due.remove();
            let Some(read) = self.cache.store.last_read(&request) else { continue };
            let is_kept_idle = request.idle > Duration::from_secs(1)
                && now < read + request.idle
                && self.idle_refreshes.1 < MAX_IDLE_REFRESHES;
            if read >= filled || is_kept_idle {
                self.idle_refreshes.1 += u32::from(read < filled);
                requests.push(request);
            }
        }
        let mut jobs = Vec::new();
        self.queue.take_into(ROUND - requests.len(), &mut jobs);
        requests.extend(jobs.into_iter().filter_map(|job| match job {
            TrackingJob::Fill(request) if request.owner.connection == self.id => Some(request),
            _ => None,
        }));
        requests
    }

    /// Reads keys of one database, and ends with a PING. Returns whether any value is a new one.
    async fn round(&mut self, mut requests: Vec<FillRequest>, db: u32) -> Result<bool, Failure> {
        let (supervisor, mut batch) = (&self.cache.workers.supervisor, Batch::default());
        if db != self.db {
            self.redis.send(&Batch::of("select", &[db.to_string().as_bytes()])).await?;
            match answer("select", &self.reply().await?)? {
                Ok(_) => self.db = db,
                Err(_) => requests.clear(),
            }
        }
        for request in &requests {
            batch.add("get", &[&request.key]).add("pttl", &[&request.key]);
        }
        self.round += 1;
        self.queue.state.ping_asked_until.store(0, SeqCst);
        let (sent, unknown_writes, mut has_new_value) =
            (supervisor.clock.now(), self.cache.unknown_writes.load(SeqCst), false);
        self.redis.send(batch.add("ping", &[])).await?;
        for (index, request) in requests.into_iter().enumerate() {
            let value = self.reply().await?;
            let read = match answer("pttl", &self.reply().await?)?.map(|ttl| ttl.integer()) {
                Err(failure) if !failure.is_about_a_key() => return Err(failure),
                _ if !value.starts_with(b"$") || value.len() > MAX_VALUE => None,
                Ok(Some(-1)) => Some((&*value, None)),
                Ok(Some(ttl @ 1..)) => Some((&*value, Some(Duration::from_millis(ttl as u64)))),
                _ => None,
            };
            if let Some(is_new) = self.cache.store.fill(&request, read, self.round, sent) {
                has_new_value |= is_new;
                self.refreshes.insert((sent + REFRESH_AFTER.min(request.keep / 2), self.round, index), (request, sent));
            }
        }
        // Any answer shows that the invalidations before it have come, even one that refuses PING.
        self.reply().await?;
        let (connection, round, is_cluster) = (self.id, self.round, self.redis.mode == Mode::Cluster);
        let confirmation =
            Confirmation { connection, round, unknown_writes, trusted_until: sent + TRUSTED, is_cluster };
        self.queue.state.confirmed.store(Some(Arc::new(confirmation)));
        Ok(has_new_value)
    }

    /// The next reply, after acting on the invalidations ahead of it.
    async fn reply(&mut self) -> Result<Bytes, Failure> {
        loop {
            match self.redis.reply().await? {
                push if push.starts_with(b">") => self.invalidate(&push),
                reply => return Ok(reply),
            }
        }
    }

    /// Drops the keys that a push names. One that names none stands for a flush.
    fn invalidate(&self, push: &Bytes) {
        let LocalCache { store, hasher, .. } = self.cache;
        match Value::parse(push).as_ref().map(Value::items) {
            Some([_, Value { body: Body::Items(keys), .. }]) => {
                keys.iter().filter_map(Value::bytes).for_each(|key| store.forget(hasher.key(key).hash));
            }
            _ => store.flush(),
        }
    }
}
