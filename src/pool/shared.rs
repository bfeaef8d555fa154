//! Shared connections, which carry many clients' reads in one write. That halves the system calls for each.
//!
//! A thread has one for each node, login, database and protocol in busy use. It only ever hands back
//! values and misses. Whatever else happens, it drops the request, and the client's own connection asks.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio::time::{MissedTickBehavior, interval};

use super::sharing::MAX_REPLY;
use super::{Pool, Sharing};
use crate::base::clock::Moment;
use crate::connection::Session;
use crate::metrics::traffic::Stat;
use crate::upstream::{Endpoint, Failure, Job, Queue, RedisClient, Worker, Workers};

/// A connection that owes a reply and is silent from one tick to the next is closed.
const TICK: Duration = Duration::from_millis(100);

/// Each client has one of these, which goes out with its requests and comes back with their replies.
pub struct SharedRequest {
    requests: Vec<u8>,
    count: usize,
    replies: Bytes,
    reply_to: Sender<Box<SharedRequest>>,
}

/// A job without a request only opens the connection.
pub struct SharedJob(Option<Box<SharedRequest>>);

impl Job for SharedJob {
    fn heap_size(&self) -> usize {
        self.0.as_ref().map_or(0, |request| request.requests.len())
    }
}

#[derive(Default)]
pub struct SharedState {
    /// No client waits for a shared connection to be opened.
    is_open: AtomicBool,
}

type SharedQueue = Queue<SharedJob, SharedState>;

/// A relay's way to its shared connection.
#[derive(Default)]
pub struct SharedHandle {
    queue: Option<Arc<SharedQueue>>,
    /// Where the request comes back. It closes if the request is dropped.
    receiver: Option<Receiver<Box<SharedRequest>>>,
    /// The request, while it is not out.
    spare: Option<Box<SharedRequest>>,
}

impl SharedHandle {
    /// Sends the requests that `sharing` has taken, and gives their replies. It is `None` if there are none, or if
    /// they had to be given back.
    #[inline]
    pub fn poll_replies(
        &mut self,
        cx: &mut Context,
        pool: &Arc<Pool>,
        session: &Session,
        sharing: &mut Sharing,
        now: Moment,
    ) -> Poll<Option<Bytes>> {
        let is_out = self.receiver.is_some() && self.spare.is_none();
        match sharing.shared() {
            None if is_out => self.receiver = None,
            Some((requests, count)) if !is_out => self.send(pool, session, requests, count),
            _ => {}
        }
        let (Some(receiver), None) = (&mut self.receiver, &self.spare) else { return Poll::Ready(None) };
        self.spare = ready!(receiver.poll_recv(cx));
        if self.spare.is_none() {
            (self.receiver, self.queue) = (None, None);
            sharing.give_back(now);
            cx.waker().wake_by_ref();
        }
        Poll::Ready(self.spare.as_mut().map(|request| std::mem::take(&mut request.replies)))
    }

    fn send(&mut self, pool: &Arc<Pool>, session: &Session, requests: &[u8], count: usize) {
        let mut request = self.spare.take().unwrap_or_else(|| {
            let (reply_to, receiver) = channel(1);
            self.receiver = Some(receiver);
            Box::new(SharedRequest { requests: Vec::new(), count, replies: Bytes::new(), reply_to })
        });
        requests.clone_into(&mut request.requests);
        request.count = count;
        let (upstream, protocol) = (session.client.upstream(), session.protocol);
        if self
            .queue
            .as_ref()
            .is_none_or(|queue| (&queue.endpoint.upstream, queue.endpoint.protocol) != (upstream, protocol))
        {
            self.queue = pool.queue(&Endpoint {
                upstream: upstream.clone(),
                protocol,
                thread: Some(std::thread::current().id()),
            });
        }
        if let Some(queue) = &self.queue {
            let _dropped = queue.push(SharedJob(Some(request).filter(|_| queue.state.is_open.load(Relaxed))));
        }
    }
}

impl Worker for Pool {
    type Job = SharedJob;
    type State = SharedState;

    const COMMANDS: Stat = Stat::PoolCommand;
    const USES_OWN_LOGIN: bool = false;
    const IDLE: Duration = Duration::from_secs(10);

    fn workers(&self) -> &Workers<SharedJob, SharedState> {
        &self.workers
    }

    async fn work(self: &Arc<Self>, redis: &mut RedisClient, queue: &SharedQueue) -> Result<(), Failure> {
        /// Marks the connection as closed however the work ends, and gives the waiting requests back.
        struct Open<'a>(&'a SharedQueue);
        impl Drop for Open<'_> {
            fn drop(&mut self) {
                self.0.state.is_open.store(false, Relaxed);
                self.0.take(usize::MAX).clear();
            }
        }
        // A replica answers some clients and redirects others, by what each has told it.
        if redis.is_replica {
            return Err(Failure::ReadOnly);
        }
        (redis.read_size, redis.max_reply) = (2 * MAX_REPLY, MAX_REPLY + (16 << 10));
        queue.state.is_open.store(true, Relaxed);
        let _open = Open(queue);
        self.carry(redis, queue).await
    }

    /// Dropping a request gives it back to its client.
    fn fail(self: &Arc<Self>, _: Vec<SharedJob>, _: &Failure, _: &Endpoint) {}
}

impl Pool {
    /// Ends when the connection is lost, stalled or idle.
    async fn carry(&self, redis: &mut RedisClient, queue: &SharedQueue) -> Result<(), Failure> {
        let counters = &self.workers.supervisor.traffic.counters;
        let (mut jobs, mut bytes, mut sent) = (Vec::new(), Vec::new(), VecDeque::<Box<SharedRequest>>::new());
        let (mut ticks, mut quiet_ticks) = (interval(TICK), 0);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                () = queue.ready() => {
                    // One more look at the sockets costs less than one more write.
                    tokio::task::yield_now().await;
                    quiet_ticks = if sent.is_empty() { 0 } else { quiet_ticks };
                    queue.take_into(usize::MAX, &mut jobs);
                    bytes.clear();
                    for request in jobs.drain(..).filter_map(|job| job.0) {
                        bytes.extend_from_slice(&request.requests);
                        counters.add(Stat::SharedRead, request.count as u64);
                        sent.push_back(request);
                    }
                    redis.write(&bytes).await?;
                    counters.add(Stat::BytesToServer, bytes.len() as u64);
                }
                replies = redis.next_replies(sent.front().map_or(1, |request| request.count)) => {
                    let mut replies = Some(replies?);
                    quiet_ticks = 0;
                    while let Some((bytes, are_values)) = replies {
                        let mut request = sent.pop_front().ok_or(Failure::Closed)?;
                        if are_values {
                            request.replies = bytes;
                            // The client may have gone, or asked again by itself.
                            let _ = request.reply_to.clone().try_send(request);
                        }
                        replies = sent.front().map_or(Ok(None), |next| redis.buffered_replies(next.count))?;
                    }
                }
                _ = ticks.tick() => {
                    quiet_ticks += 1;
                    if !sent.is_empty() && quiet_ticks > 1 {
                        return Err(Failure::Unreachable("it does not answer".to_owned()));
                    } else if TICK * quiet_ticks > Self::IDLE {
                        return Ok(());
                    }
                }
            }
        }
    }
}
