//! The renewal worker: takes checks in batches, looks at their keys, and writes what is due.
//!
//! Budget: one batch of at most 256 keys in every [`CYCLE`], some 25,000 keys a second. A batch takes one
//! round trip if no key is due, and two if some are. Conditional writes use the rest of the cycle.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use redis_protocol::redis_keyslot;
use tokio::time::{sleep_until, timeout_at};

use super::Renewal;
use super::check::{Check, Decision};
use super::expiries::{Expiries, Written};
use super::plan::{self, STEPS};
use crate::base::clock::{Clock, Moment};
use crate::metrics::traffic::Stat;
use crate::rules::Event;
use crate::upstream::{Endpoint, Failure, InHand, Job, Mode, Queue, RedisClient, Worker, Workers};

const BATCH: usize = Queue::<Check>::BATCH;
const CYCLE: Duration = Duration::from_millis(10);

/// Each round trip costs the server as much as several commands, so checks that are not urgent gather for
/// one part in this many of the usual TTL, and at most [`LONGEST_GATHER`].
const GATHER_SHARE: u32 = 100;
const LONGEST_GATHER: Duration = Duration::from_millis(250);

/// A transaction costs three commands beside its keys', so conditional writes gather for longer.
const LONGEST_CONDITIONAL_GATHER: Duration = Duration::from_secs(2);

/// Bytes of conditional writes that wait. Past this, those with the most time left are dropped.
const MAX_CONDITIONAL: usize = 1 << 20;

impl Worker for Renewal {
    type Job = Check;
    type State = ();

    const COMMANDS: Stat = Stat::RenewalCommand;
    const USES_OWN_LOGIN: bool = true;
    const IDLE: Duration = Duration::from_secs(10);

    fn workers(&self) -> &Workers<Check> {
        &self.workers
    }

    async fn work(self: &Arc<Self>, redis: &mut RedisClient, queue: &Queue<Check>) -> Result<(), Failure> {
        let clock = self.workers.supervisor.clock;
        let mut session = RenewalSession {
            renewal: self,
            queue,
            clock,
            is_sharded: redis.mode == Mode::Cluster,
            server: Expiries::new(redis, clock),
            rng: SmallRng::seed_from_u64(self.seed ^ clock.now().micros()),
            conditional: queue.hold(Vec::new()),
            conditional_due: None,
            gather: Duration::ZERO,
        };
        session.run().await
    }

    fn fail(self: &Arc<Self>, checks: Vec<Check>, failure: &Failure, endpoint: &Endpoint) {
        let (supervisor, from) = (&self.workers.supervisor, &endpoint.upstream);
        if !checks.is_empty() && failure.redirect(&from.node).is_none() {
            let grants = if *failure == Failure::NoKey { key_grants(&checks[0].rule.config) } else { String::new() };
            supervisor.warn(format!("cannot renew keys on {}: {failure}{grants}", from.node));
        }
        checks.into_iter().for_each(|check| self.refused(check, failure, from, supervisor.clock.now()));
    }
}

/// The worker's state for as long as one connection lasts.
struct RenewalSession<'a> {
    renewal: &'a Arc<Renewal>,
    queue: &'a Queue<Check>,
    clock: Clock,
    server: Expiries<'a>,
    /// Whether a transaction must keep to one slot.
    is_sharded: bool,
    rng: SmallRng,
    /// Checks that need a conditional write, and when the first of them has waited long enough.
    conditional: InHand<'a, Check>,
    conditional_due: Option<Moment>,
    /// How long the next batch may gather.
    gather: Duration,
}

impl<'a> RenewalSession<'a> {
    async fn run(&mut self) -> Result<(), Failure> {
        let (clock, mut last_batch) = (self.clock, None::<Moment>);
        loop {
            let wake = self.conditional_due.unwrap_or(clock.now() + Renewal::IDLE);
            if timeout_at(clock.instant(wake), self.queue.ready()).await.is_err() && self.conditional_due.is_none() {
                return Ok(());
            }
            if let Some(last) = last_batch {
                let _gathered = timeout_at(clock.instant(wake.min(last + self.gather)), self.queue.pressing()).await;
            }
            let began = clock.now();
            let was_idle = last_batch.replace(began).is_none_or(|last| began > last + 2 * LONGEST_GATHER);
            let mut checks = self.queue.take(BATCH);
            checks.retain_mut(|check| self.renewal.begin(check, began));
            while let Some(mut group) = checks.take_group(|check| check.target.db) {
                let outcome = self.check(&mut group).await;
                self.fail_if_about_keys(outcome, &mut group)?;
            }
            if was_idle || self.conditional.len() >= BATCH || self.conditional_due.is_some_and(|due| clock.now() >= due)
            {
                self.write_conditional(began + CYCLE).await?;
            }
            sleep_until(clock.instant(began + CYCLE)).await;
        }
    }

    /// Looks at keys of one database, and renews those that need no WATCH.
    async fn check(&mut self, checks: &mut InHand<'a, Check>) -> Result<(), Failure> {
        self.server.redis.prepare_to_write(checks[0].target.db).await?;
        let looks = self.server.look(&checks.iter().map(|check| &check.target).collect::<Vec<_>>()).await?;
        fail_if_not_about_keys(&looks)?;
        let (now, mut plain) = (self.clock.now(), self.queue.hold(Vec::new()));
        for (mut check, look) in checks.drain(..).zip(looks) {
            let look = match look {
                Ok(look) => look,
                Err(failure) => {
                    self.renewal.fail(vec![check], &failure, &self.queue.endpoint);
                    continue;
                }
            };
            check.rule.count(Event::Check);
            if let Ok(expiry) = look {
                self.gather = (self.gather * 7 + LONGEST_GATHER.min(plan::span(expiry.ttl) / GATHER_SHARE)) / 8;
            }
            check.planned = None;
            match self.renewal.decide(&check, look, self.rng.random_range(STEPS)) {
                Decision::Settle(why, wait, expiry) => self.renewal.settle(&check, why, wait, expiry, now),
                Decision::Write(expiry, plan) => {
                    check.planned = Some((expiry, plan));
                    plain.extend(self.route(check, now));
                }
            }
        }
        self.write_plain(plain).await
    }

    /// Returns a check whose write may be a plain `PEXPIREAT GT`. Any other waits for a conditional write, or ends here.
    fn route(&mut self, check: Check, now: Moment) -> Option<Check> {
        let ((expiry, plan), rule) = (check.planned?, &check.rule);
        let wait = plan::wait_for_plain_write(&rule.config, plan, &check.target.key, expiry);
        match wait.filter(|_| self.server.has_gt()) {
            _ if rule.config.dry_run => self.renewal.carried_out(&check, now),
            Some(Duration::ZERO) => return Some(check),
            _ if self.server.redis.is_direct => {
                let due = now + LONGEST_CONDITIONAL_GATHER.min(plan::span(expiry.ttl) / GATHER_SHARE);
                self.conditional_due = Some(self.conditional_due.map_or(due, |sooner| sooner.min(due)));
                self.conditional.push(check);
            }
            Some(wait) => self.renewal.settle(&check, Event::NeedsWatch, wait, Some(expiry), now),
            None => {
                let node = &self.queue.endpoint.upstream.node;
                let cause = Failure::NeedsWatch;
                self.renewal.workers.supervisor.warn(format!("no renewal under min_ttl on {node}: {cause}"));
                self.renewal.give_up(&check, Event::NeedsWatch, now);
            }
        }
        None
    }

    async fn write_plain(&mut self, mut checks: InHand<'a, Check>) -> Result<(), Failure> {
        let moves = checks.iter().filter_map(|check| Some((&check.target, check.planned?.1.to()?)));
        let moves: Vec<_> = moves.collect();
        // If the server turns out to lack GT, the checks go back to the queue.
        if !moves.is_empty()
            && let Some(written) = self.server.extend(&moves).await?
        {
            self.conclude(&mut checks, written)?;
        }
        Ok(())
    }

    /// Runs transactions, for the keys with the least time left first, until `until` or while nothing else waits.
    async fn write_conditional(&mut self, until: Moment) -> Result<(), Failure> {
        self.conditional.sort_by_key(|check| check.planned.map(|(expiry, _)| expiry.at));
        let mut bytes = 0;
        for check in self.conditional.extract_if(.., |check| {
            bytes += size_of::<Check>() + check.heap_size();
            bytes > MAX_CONDITIONAL
        }) {
            self.renewal.give_up(&check, Event::Shed, self.clock.now());
        }
        let mut groups = Vec::new();
        loop {
            let is_sharded = self.is_sharded;
            let together = |Check { target, .. }: &Check| {
                (target.db, target.is_asking, is_sharded.then(|| redis_keyslot(&target.key)))
            };
            let Some(mut group) = groups.pop().or_else(|| self.conditional.take_group(together)) else { break };
            let outcome = if group.len() > BATCH { Ok(false) } else { self.commit(&mut group).await };
            match outcome {
                Ok(true) => {}
                // An endpoint can greet as one server and yet spread its keys over shards.
                Err(Failure::CrossSlot) if !is_sharded => {
                    self.is_sharded = true;
                    self.conditional.append(&mut group);
                }
                // One key can spoil a transaction for the rest, so its halves are tried apart.
                _ if group.len() > 1 && outcome.as_ref().err().is_none_or(Failure::is_about_a_key) => {
                    let half = group.len() / 2;
                    groups.extend([self.queue.hold(group.split_off(half)), group]);
                }
                Ok(false) => group.drain(..).for_each(|check| self.renewal.overtaken(&check, self.clock.now())),
                Err(failure) => self.fail_if_about_keys(Err(failure), &mut group)?,
            }
            if groups.is_empty() && self.clock.now() >= until && !self.queue.is_empty() {
                break;
            }
        }
        self.conditional_due = (!self.conditional.is_empty()).then_some(until);
        Ok(())
    }

    /// Looks at the keys again under WATCH, and writes in one transaction. Returns false if a key changed meanwhile.
    async fn commit(&mut self, checks: &mut InHand<'a, Check>) -> Result<bool, Failure> {
        self.server.redis.select(checks[0].target.db).await?;
        let (targets, mut decisions): (Vec<_>, _) = (checks.iter().map(|check| &check.target).collect(), Vec::new());
        let mut keys = HashSet::default();
        let written = self.server.extend_conditional(&targets, |index, look| {
            // A key can be queued twice, as across a reload. Its second write could undo part of the first.
            let look = if keys.insert(&targets[index].key) { look } else { Err(Event::Changed) };
            decisions.push(self.renewal.decide(&checks[index], look, self.rng.random_range(STEPS)));
            if let Decision::Write(_, plan) = decisions[index] { plan.to() } else { None }
        });
        let Some(written) = written.await? else { return Ok(false) };
        let (now, mut decisions) = (self.clock.now(), decisions.into_iter());
        checks.retain_mut(|check| match decisions.next() {
            Some(Decision::Write(expiry, plan)) => check.planned.replace((expiry, plan)).is_some(),
            Some(Decision::Settle(why, wait, expiry)) => {
                self.renewal.settle(check, why, wait, expiry, now);
                false
            }
            None => false,
        });
        self.conclude(checks, written).map(|()| true)
    }

    fn conclude(&self, checks: &mut InHand<'a, Check>, written: Vec<Written>) -> Result<(), Failure> {
        let (now, fault) = (self.clock.now(), fail_if_not_about_keys(&written));
        for (check, written) in checks.drain(..).zip(written) {
            match written {
                Ok(true) => self.renewal.carried_out(&check, now),
                Ok(false) => self.renewal.overtaken(&check, now),
                Err(failure) => self.renewal.fail(vec![check], &failure, &self.queue.endpoint),
            }
        }
        fault
    }

    /// A failure that is about these keys ends only their checks. Any other ends the connection.
    fn fail_if_about_keys(&self, outcome: Result<(), Failure>, checks: &mut InHand<'a, Check>) -> Result<(), Failure> {
        match outcome {
            Err(failure) if failure.is_about_a_key() => {
                self.renewal.fail(std::mem::take(checks), &failure, &self.queue.endpoint);
                Ok(())
            }
            outcome => outcome,
        }
    }
}

fn key_grants(rule: &crate::config::Rule) -> String {
    rule.patterns.iter().fold(", as in".to_owned(), |grants, pattern| format!("{grants} ~{pattern}"))
}

fn fail_if_not_about_keys<T>(answers: &[Result<T, Failure>]) -> Result<(), Failure> {
    let mut failures = answers.iter().filter_map(|answer| answer.as_ref().err());
    failures.find(|failure| !failure.is_about_a_key()).cloned().map_or(Ok(()), Err)
}
