//! Starts and supervises the workers that use keepwarm's own connections.
//!
//! A feature has one worker, with one connection, for each node and login that it has jobs for. The
//! worker starts with its first job, and ends when it has been idle for a while, which forgets the login.
//! The supervisor connects for it, backs off after a failure, restarts it after a panic, and closes its
//! connection when the server has no room for a client.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{timeout, timeout_at};

use super::logins::Logins;
use super::queue::{BUDGET, Endpoint, Job, Priority, Queue, QueuedBytes};
use super::{Connect, Failure, RedisClient};
use crate::base::clock::{Clock, Moment};
use crate::base::context::UpstreamKey;
use crate::config::Address;
use crate::log::Warnings;
use crate::metrics::traffic::{Stat, Traffic};
use crate::resp::Protocol;

/// Workers of one feature: a cluster of 256 nodes with four logins each.
const MAX_WORKERS: usize = 1024;

/// The pause after a first failure. It doubles with each further one, up to [`Failure::longest_back_off`].
const FIRST_BACK_OFF: Duration = Duration::from_millis(250);

/// How long keepwarm keeps no connection of its own to a server that had no room.
const GIVE_WAY: Duration = Duration::from_secs(10);

/// What the workers of all features share.
pub struct Supervisor {
    pub clock: Clock,
    pub traffic: Arc<Traffic>,
    pub warnings: Arc<Warnings>,
    network: Arc<dyn Connect>,
    has_own_login: bool,
    logins: Logins,
    /// Until when each server that had no room is left alone.
    full: Mutex<HashMap<Arc<Address>, Moment>>,
    became_full: Notify,
}

impl Supervisor {
    pub fn new(
        network: Arc<dyn Connect>,
        clock: Clock,
        traffic: Arc<Traffic>,
        warnings: Arc<Warnings>,
    ) -> anyhow::Result<Self> {
        let (has_own_login, logins) = (network.login()?.is_some(), Logins::default());
        Ok(Self {
            clock,
            traffic,
            warnings,
            network,
            has_own_login,
            logins,
            full: Mutex::default(),
            became_full: Notify::new(),
        })
    }

    /// Logs a trouble, unless that was done lately.
    pub fn warn(&self, message: String) {
        self.warnings.raise(message, self.clock.now());
    }

    /// A server has accepted a client's login.
    pub fn login_accepted(&self, upstream: &UpstreamKey) {
        self.logins.accepted(upstream);
    }

    /// Closes keepwarm's own connections to a server that has refused one for want of room.
    pub fn give_way(&self, node: &Arc<Address>) {
        self.full.lock().insert(node.clone(), self.clock.now() + GIVE_WAY);
        self.became_full.notify_waiters();
    }

    pub fn is_full(&self, node: &Address) -> bool {
        self.full.lock().get(node).is_some_and(|&until| self.clock.now() < until)
    }

    async fn until_full(&self, node: &Address) {
        loop {
            let news = self.became_full.notified();
            if self.is_full(node) {
                return;
            }
            news.await;
        }
    }

    async fn connect<W: Worker>(&self, endpoint: &Endpoint) -> Result<RedisClient, Failure> {
        let open = async |upstream: &UpstreamKey| match W::USES_OWN_LOGIN {
            true => RedisClient::open_as_self(&*self.network, upstream).await,
            false => RedisClient::open(&*self.network, upstream, endpoint.protocol).await,
        };
        let mut opened = open(&endpoint.upstream).await;
        if let (Err(Failure::Login), Some(newer)) = (&opened, self.logins.newer_than(&endpoint.upstream)) {
            opened = open(&UpstreamKey { login: Some(newer), ..endpoint.upstream.clone() }).await;
        }
        if matches!(opened, Err(Failure::Full)) {
            self.give_way(&endpoint.upstream.node);
        }
        opened.map(|redis| redis.metered(self.traffic.clone(), W::COMMANDS))
    }
}

/// A feature's background work.
pub trait Worker: Send + Sync + Sized + 'static {
    type Job: Job;
    type State: Default + Send + Sync + 'static;

    /// What its commands are counted as.
    const COMMANDS: Stat;

    /// Whether it logs in as keepwarm where that has a login, and else as the client.
    const USES_OWN_LOGIN: bool;

    const PROTOCOL: Protocol = Protocol::Resp2;

    /// How long it lives without a job.
    const IDLE: Duration;

    fn workers(&self) -> &Workers<Self::Job, Self::State>;

    /// Does jobs until there has been none for [`Self::IDLE`]. After an error the connection is closed.
    fn work(
        self: &Arc<Self>,
        redis: &mut RedisClient,
        queue: &Queue<Self::Job, Self::State>,
    ) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Ends jobs that cannot be done.
    fn fail(self: &Arc<Self>, jobs: Vec<Self::Job>, failure: &Failure, endpoint: &Endpoint);

    /// The queue for an endpoint, with a worker on it. There is none if there are too many.
    fn queue(self: &Arc<Self>, endpoint: &Endpoint) -> Option<Arc<Queue<Self::Job, Self::State>>> {
        let workers = self.workers();
        if let Some(queue) = workers.queues.load().get(endpoint) {
            return Some(queue.clone());
        }
        let queue = Arc::new(Queue::new(endpoint.clone(), Self::State::default(), workers.bytes.clone()));
        let before = workers.queues.rcu(|queues| {
            let mut queues = HashMap::clone(queues);
            if queues.len() < MAX_WORKERS {
                queues.entry(endpoint.clone()).or_insert_with(|| queue.clone());
            }
            queues
        });
        if before.contains_key(endpoint) || before.len() >= MAX_WORKERS {
            return before.get(endpoint).cloned();
        }
        tokio::spawn(supervise(self.clone(), queue.clone()));
        Some(queue)
    }

    /// That of the worker which serves all databases of `upstream`'s node.
    fn endpoint(&self, upstream: &UpstreamKey) -> Endpoint {
        let is_own = Self::USES_OWN_LOGIN && self.workers().supervisor.has_own_login;
        let login = upstream.login.as_ref().filter(|_| !is_own).cloned();
        let upstream = UpstreamKey { node: upstream.node.clone(), peer: upstream.peer, db: 0, login };
        Endpoint { upstream, protocol: Self::PROTOCOL, thread: None }
    }

    /// Queues a job for that worker. Returns the jobs that were dropped for want of room.
    fn submit(self: &Arc<Self>, upstream: &UpstreamKey, mut job: Self::Job) -> Vec<Self::Job> {
        let endpoint = self.endpoint(upstream);
        loop {
            let Some(queue) = self.queue(&endpoint) else { return vec![job] };
            match queue.push(job) {
                Ok(dropped) => return dropped,
                // Its worker has just ended, and the queue is about to be removed.
                Err(returned) => job = returned,
            }
        }
    }
}

/// The workers of one feature.
pub struct Workers<J, S = ()> {
    pub supervisor: Arc<Supervisor>,
    queues: ArcSwap<HashMap<Endpoint, Arc<Queue<J, S>>>>,
    bytes: Arc<QueuedBytes>,
}

impl<J: Job, S> Workers<J, S> {
    pub fn new(supervisor: Arc<Supervisor>) -> Self {
        Self { supervisor, queues: ArcSwap::default(), bytes: Arc::default() }
    }

    /// Whether an ordinary job of this priority would be refused.
    #[inline]
    pub fn is_full(&self, priority: Priority) -> bool {
        self.bytes.at_least(priority) + 2 * size_of::<J>() > BUDGET
    }

    pub fn queued_jobs(&self) -> usize {
        self.queues.load().values().map(|queue| queue.len()).sum()
    }

    pub fn queued_bytes(&self) -> usize {
        self.bytes.at_least(Priority::Low)
    }
}

async fn supervise<W: Worker>(worker: Arc<W>, queue: Arc<Queue<W::Job, W::State>>) {
    let (workers, mut back_off) = (worker.workers(), FIRST_BACK_OFF);
    let Supervisor { clock, traffic, .. } = &*workers.supervisor;
    loop {
        let began = clock.now();
        let outcome = match timeout(W::IDLE, queue.ready()).await {
            Ok(()) => tokio::spawn(serve(worker.clone(), queue.clone())).await.unwrap_or_else(|panic| {
                traffic.counters.count(Stat::WorkerPanic);
                tracing::error!("a worker for {} is restarted: {panic}", queue.endpoint.upstream.node);
                Err(Failure::Internal)
            }),
            Err(_) => Ok(()),
        };
        let Err(failure) = outcome else {
            if queue.close_if_empty() {
                break;
            }
            continue;
        };
        if clock.now() - began > 2 * failure.longest_back_off() {
            back_off = FIRST_BACK_OFF;
        }
        // Jobs fail at once meanwhile. They would be stale by their turn, and a reader may be waiting for one.
        let until = clock.now() + back_off;
        while clock.now() < until {
            let jobs = std::mem::take(&mut *queue.take(usize::MAX));
            worker.fail(jobs, &failure, &queue.endpoint);
            let _paused = timeout_at(clock.instant(until), queue.ready()).await;
        }
        back_off = failure.longest_back_off().min(2 * back_off);
    }
    workers.queues.rcu(|queues| {
        let mut queues = HashMap::clone(queues);
        queues.remove(&queue.endpoint);
        queues
    });
}

/// Connects, and lets the worker work. A connection that the server closed after some use is opened again.
async fn serve<W: Worker>(worker: Arc<W>, queue: Arc<Queue<W::Job, W::State>>) -> Result<(), Failure> {
    let supervisor = &worker.workers().supervisor;
    let work = async {
        loop {
            let mut redis = supervisor.connect::<W>(&queue.endpoint).await?;
            let opened = supervisor.clock.now();
            match worker.work(&mut redis, &queue).await {
                Err(Failure::Closed) if supervisor.clock.now() > opened + FIRST_BACK_OFF && !queue.is_empty() => {}
                outcome => return outcome,
            }
        }
    };
    tokio::select! {
        biased;
        () = supervisor.until_full(&queue.endpoint.upstream.node) => Err(Failure::Full),
        outcome = work => outcome,
    }
}
