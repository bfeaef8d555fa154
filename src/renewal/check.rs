//! A check of one key, from the hit that queues it to its outcome. Nothing here touches a socket.

use std::sync::Arc;
use std::time::Duration;

use super::Renewal;
use super::entry::{State, Urgency};
use super::plan::{self, Expiry, Plan, Reloads};
use crate::base::clock::Moment;
use crate::base::context::{ClientContext, Key, KeyId, UpstreamKey};
use crate::insight::Subject;
use crate::rules::{ActiveRule, Event};
use crate::upstream::{Failure, Job, Priority, Target, Worker};

/// How soon a key is looked at again after something overtook its check.
const RETRY: Duration = Duration::from_millis(100);

/// How soon a key without a TTL is looked at again, unless it has many hits.
const PERSISTENT: Duration = Duration::from_mins(1);

/// A key that will have less than this left when it is due cannot wait for a batch to gather.
const LITTLE_TIME: Duration = Duration::from_secs(5);

/// A key whose expiry is to be looked at.
pub struct Check {
    pub target: Target,
    pub rule: Arc<ActiveRule>,
    hash: u64,
    /// The key on the node where it was read.
    id: KeyId,
    priority: Priority,
    is_urgent: bool,
    is_claimed: bool,
    /// What the last look found, and what is to be written.
    pub planned: Option<(Expiry, Plan)>,
}

impl Job for Check {
    fn heap_size(&self) -> usize {
        self.target.key.len()
    }

    fn priority(&self) -> Priority {
        self.priority
    }

    fn is_urgent(&self) -> bool {
        self.is_urgent
    }
}

/// What a look calls for.
#[derive(Clone, Copy)]
pub enum Decision {
    Write(Expiry, Plan),
    /// Count the event, and look again after this long. The expiry, if there is one, is the key's from now on.
    Settle(Event, Duration, Option<Expiry>),
}

impl Renewal {
    #[cold]
    pub(super) fn queue_check(
        self: &Arc<Self>,
        client: &ClientContext,
        key: Key,
        rule: &Arc<ActiveRule>,
        Urgency { priority, is_urgent }: Urgency,
        now: Moment,
    ) {
        let (id, hash) = (client.on_node(key), key.hash);
        if self.workers.is_full(priority) {
            rule.count(Event::Shed);
            self.insight.decided(Subject::new(client.upstream().db, key), rule, Event::Shed, None, now);
            return self.table.shed(id, plan::check_interval(&rule.config), now);
        }
        let (target, rule) = (Target::new(client.upstream().db, key.bytes), rule.clone());
        let check = Check { target, rule, hash, id, priority, is_urgent, is_claimed: false, planned: None };
        self.submit_or_shed(client.upstream(), check, now);
    }

    /// [`Worker::submit`] starts the worker if need be. The check goes on in `RenewalSession::run`.
    fn submit_or_shed(self: &Arc<Self>, upstream: &UpstreamKey, check: Check, now: Moment) {
        for shed in self.submit(upstream, check) {
            self.report(&shed, Event::Shed, None, now);
            self.table.shed(shed.id, plan::check_interval(&shed.rule.config), now);
        }
    }

    /// Returns false for the second check of a key that was queued again with a higher priority.
    pub(super) fn claim(&self, check: &mut Check) -> bool {
        std::mem::replace(&mut check.is_claimed, true) || self.table.claim(check.id)
    }

    /// Begins a check. Returns false, having ended it, if it needs no command.
    pub(super) fn begin(&self, check: &mut Check, now: Moment) -> bool {
        if !self.claim(check) {
            return false;
        }
        // The table knows keys only by their hashes, and the rules may have changed.
        let rules = self.rules.load();
        if !rules.find(Some(check.target.db), &check.target.key).is_some_and(|rule| Arc::ptr_eq(rule, &check.rule)) {
            self.table.settle(check.id, State::Unknown, Duration::ZERO, now);
            return false;
        }
        self.guard_on(check).map(|guard| self.give_up(check, guard, now)).is_none()
    }

    fn guard_on(&self, check: &Check) -> Option<Event> {
        self.guards.on(Key { bytes: &check.target.key, hash: check.hash }).map(Event::from)
    }

    /// Decides from a look. A renewal adds `steps` times `base_ttl`.
    pub(super) fn decide(&self, check: &Check, look: Result<Expiry, Event>, steps: u32) -> Decision {
        let (rule, key) = (&check.rule.config, &*check.target.key);
        let reloads = Reloads::of(&check.rule);
        let retry = RETRY.min(plan::check_interval(rule));
        // A WATCH that arrives in the round trip between this and the write is aborted, as by any other write.
        let expiry = match (look, self.guard_on(check)) {
            (Err(Event::Persistent), _) => return Decision::Settle(Event::Persistent, PERSISTENT, None),
            (Err(why), _) | (_, Some(why)) => return Decision::Settle(why, retry, None),
            (Ok(real), _) if rule.dry_run => self.dry_run.expiry(check.id, real),
            (Ok(expiry), _) => expiry,
        };
        match plan::plan(rule, reloads, key, expiry, steps) {
            Plan::Leave { why } => Decision::Settle(why, plan::next_look(rule, reloads, key, expiry), Some(expiry)),
            plan => Decision::Write(expiry, plan),
        }
    }

    /// Ends a check whose planned write has taken effect, or in a dry run would have.
    pub(super) fn carried_out(&self, check: &Check, now: Moment) {
        let (rule, key, is_dry) = (&check.rule.config, &*check.target.key, check.rule.config.dry_run);
        let reloads = Reloads::of(&check.rule);
        match check.planned {
            Some((before, plan @ (Plan::Renew { to } | Plan::Extend { to }))) => {
                let expiry = before.moved_to(to);
                if is_dry {
                    self.dry_run.record(check.id, expiry, now);
                }
                let event = match (plan, is_dry) {
                    (Plan::Extend { .. }, true) => Event::WouldExtend,
                    (Plan::Extend { .. }, false) => Event::Extended,
                    (_, true) => Event::WouldRenew,
                    (_, false) => Event::Renewed,
                };
                self.settle(check, event, plan::next_look(rule, reloads, key, expiry), Some(expiry), now);
            }
            _ => self.give_up(check, Event::NotDue, now),
        }
    }

    /// Ends a check whose planned write changed nothing, because the key had changed.
    pub(super) fn overtaken(&self, check: &Check, now: Moment) {
        self.settle(check, Event::Changed, RETRY.min(plan::check_interval(&check.rule.config)), None, now);
    }

    /// Ends a check that the server refused, or hands it to the node that a redirect names.
    pub(super) fn refused(self: &Arc<Self>, mut check: Check, failure: &Failure, from: &UpstreamKey, now: Moment) {
        if !self.claim(&mut check) {
            return;
        }
        match check.target.follow(failure, from) {
            Some(to) => self.submit_or_shed(&to, Check { planned: None, ..check }, now),
            None => self.give_up(&check, failure.event(), now),
        }
    }

    /// Counts and logs how a check ended. `expiry` is the key's from now on.
    fn report(&self, check: &Check, event: Event, expiry: Option<Expiry>, now: Moment) {
        check.rule.count(event);
        let subject = Subject::new(check.target.db, Key { bytes: &check.target.key, hash: check.hash });
        let ttls = expiry.map(|after| (check.planned.map_or(after, |(before, _)| before).ttl, after.ttl));
        self.insight.decided(subject, &check.rule, event, ttls, now);
    }

    /// Ends a check that has learnt nothing.
    pub(super) fn give_up(&self, check: &Check, why: Event, now: Moment) {
        self.report(check, why, None, now);
        self.table.settle(check.id, State::Unknown, plan::check_interval(&check.rule.config), now);
    }

    pub(super) fn settle(&self, check: &Check, event: Event, wait: Duration, expiry: Option<Expiry>, now: Moment) {
        self.report(check, event, expiry, now);
        let is_urgent = expiry.is_some_and(|expiry| plan::span(expiry.ttl) < wait + LITTLE_TIME);
        self.table.settle(check.id, if is_urgent { State::Urgent } else { State::Known }, wait, now);
    }
}
