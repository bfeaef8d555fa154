//! Leases: a key on the server that says which sidecar's reader is loading a missing key.
//!
//! A request is `SET lease NX PX` and a PTTL of the key itself, in one round trip, since the miss may be
//! older than a write. The winner deletes its lease when it sees the write. A lease holds no value, and
//! expires by itself. Where none can be had, each sidecar loads the key once.

use std::sync::Arc;
use std::time::Duration;

use redis_protocol::redis_keyslot;
use tokio::time::timeout;

use super::Stampede;
use crate::clock::Moment;
use crate::context::{KeyId, UpstreamKey};
use crate::resp::Body;
use crate::rules::{ActiveRule, Event, LEASE_PREFIX};
use crate::traffic::Stat;
use crate::upstream::{Batch, Endpoint, Failure, InHand, Job, Mode, Queue, RedisClient, Target, Worker, Workers};

/// What an ACL user needs, beside PTTL on the rule's keys. The parentheses make it a selector, which keeps SET and
/// DEL away from the user's other patterns.
pub const LEASE_GRANTS: &str = "(~keepwarm:lease:* +set +del +pttl)";

/// Redis 6 has no selectors.
pub const LEASE_GRANTS_ON_REDIS_6: &str =
    "~keepwarm:lease:* +set +del +pttl, which on Redis 6 also lets it read, overwrite and delete the rules' keys";

/// A lease that has less than this left is not deleted, since by then it may be another sidecar's.
const RELEASE_MARGIN: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub enum LeaseAction {
    Acquire {
        length: Duration,
        asked: Moment,
    },
    /// Deletes a lease that is this sidecar's until then.
    Release {
        until: Moment,
    },
}

pub struct LeaseJob {
    /// The key that is missing.
    pub target: Target,
    pub id: KeyId,
    pub rule: Arc<ActiveRule>,
    /// Where the key was read.
    pub origin: UpstreamKey,
    pub action: LeaseAction,
}

impl Job for LeaseJob {
    fn heap_size(&self) -> usize {
        self.target.key.len()
    }
}

#[derive(Clone, Copy, Default)]
pub struct LeaseAnswer {
    pub is_won: bool,
    pub key_exists: bool,
    pub has_failed: bool,
}

/// The name of a key's lease. In a cluster it has a hash tag that puts it in the key's slot.
pub fn lease_key(key: &[u8], mode: Mode) -> Vec<u8> {
    let (plain, slot) = ([LEASE_PREFIX, key].concat(), redis_keyslot(key));
    if mode != Mode::Cluster || (key.contains(&b'{') && redis_keyslot(&plain) == slot) {
        return plain;
    }
    // A key with a stray brace cannot serve as a tag. One number in 16,384 has its slot.
    let numbered = (0_u32..).map(|number| [LEASE_PREFIX, format!("{{{number}}}").as_bytes()].concat());
    let mut numbered = numbered.filter(|tag| redis_keyslot(tag) == slot).map(|tag| [&tag, key].concat());
    Some([LEASE_PREFIX, b"{", key, b"}"].concat())
        .filter(|tagged| redis_keyslot(tagged) == slot)
        .or_else(|| numbered.next())
        .unwrap_or(plain)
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
        if !jobs.is_empty() && failure.redirect(&from.node).is_none() {
            let cause = match failure {
                Failure::NoKey | Failure::NoCommand(_) => {
                    format!("NOPERM; grant the user +pttl {LEASE_GRANTS}, or on Redis 6 see `keepwarm check`")
                }
                failure => failure.to_string(),
            };
            supervisor.warn(format!(
                "cannot take leases on {}, so each sidecar loads a missing key once: {cause}",
                from.node
            ));
        }
        for mut job in jobs {
            let failed = match job.target.follow(failure, from) {
                Some(to) => self.submit(&to, job),
                None => vec![job],
            };
            failed.iter().for_each(|job| self.lease_failed(job, supervisor.clock.now()));
        }
    }
}

impl Stampede {
    /// Sends jobs of one database in one round trip.
    async fn send(
        self: &Arc<Self>,
        redis: &mut RedisClient,
        jobs: &mut InHand<'_, LeaseJob>,
        endpoint: &Endpoint,
    ) -> Result<(), Failure> {
        let (clock, mut batch) = (self.workers.supervisor.clock, Batch::default());
        jobs.retain(
            |job| !matches!(job.action, LeaseAction::Release { until } if clock.now() + RELEASE_MARGIN >= until),
        );
        for LeaseJob { target, action, .. } in jobs.iter() {
            let lease = lease_key(&target.key, redis.mode);
            match action {
                LeaseAction::Acquire { length, .. } => {
                    let length = length.as_millis().to_string();
                    batch.add_for(target, "set", &[&lease, self.holder.as_bytes(), b"NX", b"PX", length.as_bytes()]);
                    batch.add_for(target, "pttl", &[&target.key])
                }
                LeaseAction::Release { .. } => batch.add_for(target, "del", &[&lease]),
            };
        }
        let (mut answers, mut outcome) = (redis.call(&batch).await?.into_iter(), Ok(()));
        for job in jobs.drain(..) {
            let first = answers.next().unwrap_or(Err(Failure::Closed));
            let answer = match job.action {
                LeaseAction::Acquire { length, asked } => {
                    let key_exists = answers.next().is_some_and(|ttl| ttl.is_ok_and(|ttl| ttl.integer() != Some(-2)));
                    first.map(|set| {
                        let is_won = set.body != Body::Null;
                        job.rule.count(match (key_exists, is_won) {
                            (true, _) => Event::LeaseNeedless,
                            (_, true) => Event::LeaseWon,
                            _ => Event::LeaseLost,
                        });
                        let answer = LeaseAnswer { is_won, key_exists, has_failed: false };
                        self.lease_answered(&job, answer, (length, asked), clock.now());
                    })
                }
                LeaseAction::Release { .. } => first.map(drop),
            };
            if let Err(failure) = answer {
                self.fail(vec![job], &failure, endpoint);
                // A refusal will be the same for the next key, so the worker backs off and no reader waits for it.
                if failure == Failure::NoKey || !failure.is_about_a_key() {
                    outcome = Err(failure);
                }
            }
        }
        outcome
    }

    pub(super) fn lease_failed(self: &Arc<Self>, job: &LeaseJob, now: Moment) {
        if let LeaseAction::Acquire { length, asked } = job.action {
            job.rule.count(Event::LeaseFailed);
            self.lease_answered(job, LeaseAnswer { has_failed: true, ..LeaseAnswer::default() }, (length, asked), now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_is_in_the_slot_of_its_key() {
        for key in ["product:1", "{user:1}:cart", "a{b", "a}b", "a{}b", "{}", "}{", ""].map(str::as_bytes) {
            let lease = lease_key(key, Mode::Cluster);
            assert!(lease.starts_with(LEASE_PREFIX) && redis_keyslot(&lease) == redis_keyslot(key), "{key:?}");
        }
        assert_eq!(lease_key(b"product:1", Mode::Standalone), b"keepwarm:lease:product:1");
    }
}
