//! Leases, and the worker that asks the server about them and about their keys.
//!
//! A lease is a key on the server, set with NX and a short TTL, that gives one sidecar in the fleet a right. It holds
//! no value of the application's, and expires by itself. Where none can be had, each sidecar goes on alone.

use std::sync::Arc;
use std::time::Duration;

use redis_protocol::redis_keyslot;
use tokio::time::timeout;

use super::Stampede;
use super::flight::{Flight, FlightEvent, Lease};
use super::refresh::{Candidate, Finding};
use crate::base::clock::Moment;
use crate::base::context::UpstreamKey;
use crate::metrics::traffic::Stat;
use crate::resp::{Body, Value};
use crate::rules::{ActiveRule, Event, LEASE_PREFIX};
use crate::upstream::{Batch, Endpoint, Failure, InHand, Job, Mode, Queue, RedisClient, Target, Worker, Workers};

/// What an ACL user needs, beside PTTL on the rule's keys. The parentheses make it a selector, which keeps SET and
/// DEL away from the user's other patterns.
pub const LEASE_GRANTS: &str = "(~keepwarm:lease:* +set +del +pttl)";

/// Redis 6 has no selectors.
pub const LEASE_GRANTS_ON_REDIS_6: &str =
    "~keepwarm:lease:* +set +del +pttl, which on Redis 6 also lets it read, overwrite and delete the rules' keys";

/// The lease for a check outlasts the time in which every sidecar notices the value, and is never released.
const CHECK_LEASE: Duration = Duration::from_millis(150);

/// The server counts whole milliseconds.
const ROUNDING: Duration = Duration::from_millis(2);

/// PTTL's answer for a key that does not exist.
const ABSENT: i64 = -2;

/// When a key on the server expires, as closely as one round trip can tell.
#[derive(Clone, Copy, Debug)]
pub struct Expiry {
    pub earliest: Moment,
    pub latest: Moment,
}

impl Expiry {
    /// That of a key which had `ttl` left at some time between `asked` and `answered`.
    pub fn new(ttl: Duration, asked: Moment, answered: Moment) -> Self {
        Self { earliest: asked + ttl, latest: answered + ttl + ROUNDING }
    }

    /// Whether both can be readings of one expiry.
    pub fn agrees_with(self, other: Self) -> bool {
        self.earliest <= other.latest && other.earliest <= self.latest
    }
}

/// What the worker is to find out or do, in one round trip.
#[derive(Clone, Copy)]
pub enum Question {
    /// Take the lease for this turn. The key is looked at too, since the miss may be older than a write.
    Acquire(Duration),
    Key,
    KeyAndLease,
    /// Take the lease for the check, or else find out how old it is.
    Elect,
    /// Release the lease if it still has this expiry, which tells it from another sidecar's. That needs no right to
    /// read values. A lease that changes hands in the round trip before the DEL costs one load.
    IsOurs(Expiry),
    Release,
    /// Take the lease for this turn of an early refresh, and look at the key. It is never released: its expiry is the
    /// next try.
    Claim(Duration),
}

/// Who is told the answer.
#[derive(Clone)]
pub enum Asker {
    Flight(Arc<Flight>),
    Refresh(Arc<Candidate>),
}

impl Asker {
    fn rule(&self) -> &ActiveRule {
        match self {
            Self::Flight(flight) => &flight.rule,
            Self::Refresh(candidate) => &candidate.rule,
        }
    }
}

pub struct LeaseJob {
    target: Target,
    asker: Asker,
    question: Question,
}

impl Job for LeaseJob {
    fn heap_size(&self) -> usize {
        self.target.key.len()
    }
}

/// A lease must be gone when its turn ends, or its holder could not take it again.
fn lease_for(turn: Duration) -> Duration {
    turn.saturating_sub(ROUNDING)
}

/// The name of a lease for `key`. In a cluster it has a hash tag that puts it in the key's slot.
pub fn lease_key(key: &[u8], suffix: &str, mode: Mode) -> Vec<u8> {
    let name = |before: &[u8], after: &[u8]| [LEASE_PREFIX, before, key, after, suffix.as_bytes()].concat();
    let (plain, slot) = (name(b"", b""), redis_keyslot(key));
    if mode != Mode::Cluster || (key.contains(&b'{') && redis_keyslot(&plain) == slot) {
        return plain;
    }
    // A key with a stray brace cannot serve as a tag. One number in 16,384 has its slot.
    let tags = (0_u32..).map(|number| format!("{{{number}}}"));
    let mut numbered = tags.filter(|tag| redis_keyslot(tag.as_bytes()) == slot).map(|tag| name(tag.as_bytes(), b""));
    Some(name(b"{", b"}")).filter(|tagged| redis_keyslot(tagged) == slot).or_else(|| numbered.next()).unwrap_or(plain)
}

impl Worker for Stampede {
    type Job = LeaseJob;
    type State = ();

    const COMMANDS: Stat = Stat::StampedeCommand;
    const USES_OWN_LOGIN: bool = true;

    /// A reader waits while this worker connects, so it stays for as long as a login may be kept.
    const IDLE: Duration = Duration::from_secs(50);

    fn workers(&self) -> &Workers<LeaseJob> {
        &self.workers
    }

    async fn work(self: &Arc<Self>, redis: &mut RedisClient, queue: &Queue<LeaseJob>) -> Result<(), Failure> {
        while timeout(Self::IDLE, queue.ready()).await.is_ok() {
            let mut jobs = queue.take(Queue::<LeaseJob>::BATCH);
            while let Some(mut group) = jobs.take_group(|job| job.target.db) {
                match redis.prepare_to_write(group[0].target.db).await {
                    Ok(()) => self.send(redis, &mut group, &queue.endpoint).await?,
                    Err(failure) if failure.is_about_a_key() => {
                        self.fail(std::mem::take(&mut group), &failure, &queue.endpoint)
                    }
                    Err(failure) => return Err(failure),
                }
            }
        }
        Ok(())
    }

    fn fail(self: &Arc<Self>, jobs: Vec<LeaseJob>, failure: &Failure, endpoint: &Endpoint) {
        let (supervisor, from) = (&self.workers.supervisor, &endpoint.upstream);
        for mut job in jobs {
            match job.target.follow(failure, from) {
                Some(to) => self.submit_or_fail(&to, job, supervisor.clock.now()),
                None => {
                    supervisor.warn(format!("{}: {}", consequence(&job, from), remedy(&job, failure)));
                    self.unanswered(&job, supervisor.clock.now());
                }
            }
        }
    }
}

fn consequence(job: &LeaseJob, from: &UpstreamKey) -> String {
    match job.question {
        Question::IsOurs(_) | Question::Release => format!("cannot release leases on {}, so they expire", from.node),
        _ if job.asker.rule().config.takes_leases() => {
            format!(
                "cannot take leases on {}, so nothing is refreshed early and each sidecar loads by itself",
                from.node
            )
        }
        _ => format!("cannot look at keys on {}, so only a write through this sidecar ends a wait", from.node),
    }
}

fn remedy(job: &LeaseJob, failure: &Failure) -> String {
    match failure {
        Failure::NoKey | Failure::NoCommand("set" | "del" | "pttl") if job.asker.rule().config.takes_leases() => {
            format!("NOPERM; grant the user +pttl {LEASE_GRANTS}, or on Redis 6 see `keepwarm check`")
        }
        failure => failure.to_string(),
    }
}

/// The replies to one job's commands, with the bounds of their round trip.
struct Answers {
    replies: Vec<Value>,
    asked: Moment,
    now: Moment,
}

impl Answers {
    /// Whether the first command, a SET NX, took the lease.
    fn is_won(&self) -> bool {
        self.replies[0].body != Body::Null
    }

    /// Whether the PTTL at this position found its key.
    fn exists(&self, at: usize) -> bool {
        self.replies[at].integer() != Some(ABSENT)
    }

    /// The TTL that the PTTL at this position found.
    fn ttl(&self, at: usize) -> Option<Duration> {
        Some(Duration::from_millis(self.replies[at].integer()?.try_into().ok()?))
    }

    fn expiry(&self, at: usize) -> Option<Expiry> {
        Some(Expiry::new(self.ttl(at)?, self.asked, self.now))
    }
}

impl Stampede {
    pub(super) fn ask(self: &Arc<Self>, asker: Asker, question: Question, now: Moment) {
        let (upstream, key) = match &asker {
            Asker::Flight(flight) => (&flight.upstream, &flight.key),
            Asker::Refresh(candidate) => (&candidate.upstream, &candidate.key),
        };
        let job = LeaseJob { target: Target::new(upstream.db, key), asker: asker.clone(), question };
        self.submit_or_fail(upstream, job, now);
    }

    fn submit_or_fail(self: &Arc<Self>, upstream: &UpstreamKey, job: LeaseJob, now: Moment) {
        self.submit(upstream, job).iter().for_each(|dropped| self.unanswered(dropped, now));
    }

    /// Sends jobs of one database in one round trip.
    async fn send(
        self: &Arc<Self>,
        redis: &mut RedisClient,
        jobs: &mut InHand<'_, LeaseJob>,
        endpoint: &Endpoint,
    ) -> Result<(), Failure> {
        let (clock, mut batch) = (self.workers.supervisor.clock, Batch::default());
        let counts: Vec<_> = jobs.iter().map(|job| self.add_commands(&mut batch, job, redis.mode)).collect();
        let asked = clock.now();
        let mut replies = redis.call(&batch).await?.into_iter();
        let mut outcome = Ok(());
        for (job, count) in jobs.drain(..).zip(counts) {
            let own: Vec<_> = replies.by_ref().take(count).collect();
            match own.into_iter().collect() {
                Ok(replies) => self.answered(&job, &Answers { replies, asked, now: clock.now() }),
                Err(failure) => {
                    // A refusal will be the same for the next key, so the worker backs off and no reader waits for it.
                    let is_release = matches!(job.question, Question::IsOurs(_) | Question::Release);
                    if !is_release && (failure == Failure::NoKey || !failure.is_about_a_key()) {
                        outcome = Err(failure.clone());
                    }
                    self.fail(vec![job], &failure, endpoint);
                }
            }
        }
        outcome
    }

    /// Returns how many replies the job's commands will bring.
    fn add_commands(&self, batch: &mut Batch, job: &LeaseJob, mode: Mode) -> usize {
        let (target, key) = (&job.target, &*job.target.key);
        let suffix = match job.question {
            Question::Elect => ":check",
            Question::Claim(_) => ":refresh",
            _ => "",
        };
        let lease = lease_key(key, suffix, mode);
        let before = batch.answers();
        let length = match job.question {
            Question::Acquire(turn) | Question::Claim(turn) => Some(lease_for(turn)),
            Question::Elect => Some(CHECK_LEASE),
            _ => None,
        };
        if let Some(millis) = length.map(|length| length.as_millis().to_string()) {
            batch.add_for(target, "set", &[&lease, self.holder.as_bytes(), b"NX", b"PX", millis.as_bytes()]);
        }
        match job.question {
            Question::Acquire(_) | Question::Claim(_) | Question::Key => batch.add_for(target, "pttl", &[key]),
            Question::KeyAndLease => batch.add_for(target, "pttl", &[&lease]).add_for(target, "pttl", &[key]),
            Question::Elect | Question::IsOurs(_) => batch.add_for(target, "pttl", &[&lease]),
            Question::Release => batch.add_for(target, "del", &[&lease]),
        };
        batch.answers() - before
    }

    fn answered(self: &Arc<Self>, job: &LeaseJob, answers: &Answers) {
        match &job.asker {
            Asker::Flight(flight) => self.tell_flight(flight, job.question, answers),
            Asker::Refresh(candidate) => self.found(candidate, finding(job.question, answers), answers.now),
        }
    }

    fn tell_flight(self: &Arc<Self>, flight: &Arc<Flight>, question: Question, answers: &Answers) {
        let event = match question {
            Question::Acquire(turn) => {
                let (is_won, exists) = (answers.is_won(), answers.exists(1));
                flight.rule.count(match (exists, is_won) {
                    (true, _) => Event::LeaseNeedless,
                    (false, true) => Event::LeaseWon,
                    (false, false) => Event::LeaseLost,
                });
                if is_won {
                    flight.lease_won(Expiry::new(lease_for(turn), answers.asked, answers.now));
                }
                FlightEvent::Report { exists, lease: if is_won { Lease::Ours } else { Lease::Theirs } }
            }
            Question::Key => FlightEvent::Report { exists: answers.exists(0), lease: Lease::Free },
            Question::KeyAndLease => {
                let lease = if answers.exists(0) { Lease::Theirs } else { Lease::Free };
                FlightEvent::Report { exists: answers.exists(1), lease }
            }
            Question::Elect => {
                // A lease that is older than a waiter's read was for the load before this one.
                let taken = answers.expiry(1).map(|expiry| expiry.latest.before(CHECK_LEASE));
                let is_checked = !answers.is_won() && taken.is_some_and(|then| flight.is_checked_by_load_at(then));
                FlightEvent::Elected { is_ours: !is_checked }
            }
            Question::IsOurs(ours) => {
                if answers.expiry(0).is_some_and(|expiry| expiry.agrees_with(ours)) {
                    self.ask(Asker::Flight(flight.clone()), Question::Release, answers.now);
                }
                return;
            }
            Question::Release | Question::Claim(_) => return,
        };
        self.advance(flight, event, answers.now);
    }

    fn unanswered(self: &Arc<Self>, job: &LeaseJob, now: Moment) {
        if matches!(job.question, Question::Acquire(_) | Question::Claim(_)) {
            job.asker.rule().count(Event::LeaseFailed);
        }
        match &job.asker {
            Asker::Flight(flight) => self.advance(flight, FlightEvent::Failed, now),
            Asker::Refresh(candidate) => self.found(candidate, Finding::Failed, now),
        }
    }
}

/// What the answers say about a candidate for a refresh. The last is its PTTL.
fn finding(question: Question, answers: &Answers) -> Finding {
    let last = answers.replies.len() - 1;
    match (question, answers.expiry(last)) {
        (_, None) if answers.exists(last) => Finding::Persistent,
        (_, None) => Finding::Absent,
        (Question::Claim(_), Some(expiry)) if answers.is_won() => Finding::Won(expiry),
        (Question::Claim(_), Some(expiry)) => Finding::Lost(expiry),
        (_, Some(expiry)) => Finding::Expiring(expiry),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_is_in_the_slot_of_its_key() {
        for key in ["product:1", "{user:1}:cart", "a{b", "a}b", "a{}b", "{}", "}{", ""].map(str::as_bytes) {
            for suffix in ["", ":check", ":refresh"] {
                let lease = lease_key(key, suffix, Mode::Cluster);
                assert!(lease.starts_with(LEASE_PREFIX) && redis_keyslot(&lease) == redis_keyslot(key), "{key:?}");
            }
        }
        assert_eq!(lease_key(b"product:1", "", Mode::Standalone), b"keepwarm:lease:product:1");
    }
}
