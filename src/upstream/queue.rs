//! The jobs that wait for one worker, most valuable first.
//!
//! All queues of a feature share [`BUDGET`] bytes. When those are used up, a new job displaces older
//! ones of lower priority, or is refused.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::ThreadId;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::base::context::UpstreamKey;
use crate::resp::Protocol;

/// Some 30,000 ordinary keys, which is under two seconds of work.
pub const BUDGET: usize = 4 << 20;

/// Jobs that a queue keeps room for when it is empty.
const KEPT_WHEN_EMPTY: usize = 256;

/// What one worker's connection is for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub upstream: UpstreamKey,
    pub protocol: Protocol,
    /// The thread whose clients it serves, if it does not serve all.
    pub thread: Option<ThreadId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Low,
    Normal,
    High,
}

pub trait Job: Send + 'static {
    /// The bytes that it takes beside itself.
    fn heap_size(&self) -> usize;

    fn priority(&self) -> Priority {
        Priority::Normal
    }

    /// Whether it should not wait for a larger batch to gather.
    fn is_urgent(&self) -> bool {
        false
    }
}

fn size<J: Job>(job: &J) -> usize {
    size_of::<J>() + job.heap_size()
}

/// The bytes in all queues of a feature, for each priority.
#[derive(Default)]
pub struct QueuedBytes([AtomicUsize; 3]);

impl QueuedBytes {
    /// The bytes of jobs with this priority or a higher one.
    #[inline]
    pub fn at_least(&self, priority: Priority) -> usize {
        self.0[priority as usize..].iter().map(|bytes| bytes.load(Relaxed)).sum()
    }

    fn add(&self, job: &impl Job) {
        self.0[job.priority() as usize].fetch_add(size(job), Relaxed);
    }

    fn remove(&self, job: &impl Job) {
        self.0[job.priority() as usize].fetch_sub(size(job), Relaxed);
    }
}

struct Jobs<J> {
    by_priority: [VecDeque<J>; 3],
    has_urgent: bool,
    is_closed: bool,
}

impl<J> Jobs<J> {
    fn len(&self) -> usize {
        self.by_priority.iter().map(VecDeque::len).sum()
    }
}

pub struct Queue<J, S = ()> {
    pub endpoint: Endpoint,
    /// What the worker shares with the connections that use it.
    pub state: S,
    jobs: Mutex<Jobs<J>>,
    bytes: Arc<QueuedBytes>,
    changed: Notify,
}

impl<J: Job, S> Queue<J, S> {
    /// This many jobs are worth a round trip at once.
    pub const BATCH: usize = 256;

    pub(super) fn new(endpoint: Endpoint, state: S, bytes: Arc<QueuedBytes>) -> Self {
        let jobs = Jobs { by_priority: Default::default(), has_urgent: false, is_closed: false };
        Self { endpoint, state, jobs: Mutex::new(jobs), bytes, changed: Notify::new() }
    }

    /// Queues a job, and returns those that were dropped for want of room: older ones, or the job itself.
    /// If the worker has ended, the job comes back as an error.
    pub fn push(&self, job: J) -> Result<Vec<J>, J> {
        let (mut jobs, mut dropped) = (self.jobs.lock(), Vec::new());
        if jobs.is_closed {
            return Err(job);
        }
        while self.bytes.at_least(Priority::Low) + size(&job) > BUDGET {
            let lower = jobs.by_priority[..job.priority() as usize].iter_mut().find_map(VecDeque::pop_front);
            let Some(lower) = lower else {
                dropped.push(job);
                return Ok(dropped);
            };
            self.bytes.remove(&lower);
            dropped.push(lower);
        }
        self.bytes.add(&job);
        let is_news = [0, Self::BATCH - 1].contains(&jobs.len()) || (job.is_urgent() && !jobs.has_urgent);
        jobs.has_urgent |= job.is_urgent();
        jobs.by_priority[job.priority() as usize].push_back(job);
        drop(jobs);
        if is_news {
            self.changed.notify_one();
        }
        Ok(dropped)
    }

    pub fn len(&self) -> usize {
        self.jobs.lock().len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Waits until there is a job.
    pub async fn ready(&self) {
        while self.is_empty() {
            self.changed.notified().await;
        }
    }

    /// Waits until there is an urgent job or a full batch.
    pub async fn pressing(&self) {
        let is_pressing = || {
            let jobs = self.jobs.lock();
            jobs.has_urgent || jobs.len() >= Self::BATCH
        };
        while !is_pressing() {
            self.changed.notified().await;
        }
    }

    /// Moves up to `most` jobs to the end of `into`, the most valuable first.
    pub fn take_into(&self, most: usize, into: &mut impl Extend<J>) {
        let (mut jobs, mut left) = (self.jobs.lock(), most);
        for waiting in jobs.by_priority.iter_mut().rev() {
            let count = left.min(waiting.len());
            into.extend(waiting.drain(..count).inspect(|job| self.bytes.remove(job)));
            left -= count;
            if waiting.is_empty() {
                waiting.shrink_to(KEPT_WHEN_EMPTY);
            }
        }
        jobs.has_urgent &= left == 0;
    }

    pub fn take(&self, most: usize) -> InHand<'_, J, S> {
        let mut taken = self.hold(Vec::new());
        self.take_into(most, &mut taken.jobs);
        taken
    }

    pub fn hold(&self, jobs: Vec<J>) -> InHand<'_, J, S> {
        InHand { jobs, queue: self }
    }

    /// Refuses jobs from now on, unless there is one.
    pub(super) fn close_if_empty(&self) -> bool {
        let mut jobs = self.jobs.lock();
        jobs.is_closed = jobs.len() == 0;
        jobs.is_closed
    }
}

/// Jobs that a worker has taken. Those that are still here when it fails or panics go back to the queue.
pub struct InHand<'a, J: Job, S = ()> {
    jobs: Vec<J>,
    queue: &'a Queue<J, S>,
}

impl<J: Job, S> InHand<'_, J, S> {
    /// Takes out the first job and all that belong with it, in order.
    pub fn take_group<G: PartialEq>(&mut self, group: impl Fn(&J) -> G) -> Option<Self> {
        let first = group(self.jobs.first()?);
        Some(self.queue.hold(self.jobs.extract_if(.., |job| group(job) == first).collect()))
    }
}

impl<J: Job, S> Deref for InHand<'_, J, S> {
    type Target = Vec<J>;

    fn deref(&self) -> &Vec<J> {
        &self.jobs
    }
}

impl<J: Job, S> DerefMut for InHand<'_, J, S> {
    fn deref_mut(&mut self) -> &mut Vec<J> {
        &mut self.jobs
    }
}

impl<J: Job, S> Drop for InHand<'_, J, S> {
    fn drop(&mut self) {
        for job in self.jobs.drain(..).rev() {
            self.queue.bytes.add(&job);
            self.queue.jobs.lock().by_priority[job.priority() as usize].push_front(job);
        }
    }
}
