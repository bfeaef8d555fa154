//! What the policy makes of each read and write that passes.

use std::time::Duration;

use rand::RngExt;

use super::cache::MAX_COPY;
use super::{Caller, Event, FeedId, Guard, Policy, Verdict};
use crate::clock::Moment;

/// The largest value that a shared connection carries. Others' replies wait behind it.
pub const MAX_SHARED: usize = 128 << 10;

/// A copy costs two commands, which a key that is read a few times in a window would not repay.
const HITS_TO_COPY: u32 = 4;

/// A read that found its key.
#[derive(Clone, Copy)]
pub struct Hit {
    /// The value's length, if the read was of a whole string from the server.
    pub len: Option<u64>,
    /// Whether the caller could be given a miss or a copy instead.
    pub is_plain: bool,
}

impl Policy {
    /// Counts a hit. Returns true if the caller is elected, and must be told that the key is missing.
    #[inline]
    pub fn hit(&mut self, caller: &Caller, key: &[u8], hit: Hit, now: Moment) -> bool {
        let Some(rule) = self.warm(caller, key, hit, now) else { return false };
        if !self.flights.is_empty() {
            self.flights.land(caller.in_db(key), now);
        }
        let is_elected = hit.is_plain && self.owes_miss(caller, key, now);
        if is_elected {
            self.elections.give_miss(caller.in_db(key));
            self.tallies[rule].count(Event::MissGiven);
        }
        is_elected
    }

    /// Counts a miss. A hash read can miss a field of a key that exists, so only others are `is_whole`.
    pub fn miss(&mut self, caller: &Caller, key: &[u8], is_whole: bool, now: Moment) {
        self.reads.misses += 1;
        self.detector.read(caller.scope.db, key, false, &mut self.rng, now);
        let Some(rule) = self.rule_for_read(caller, key) else { return };
        self.tallies[rule].count(Event::Miss);
        if is_whole {
            self.heat.reloading(caller.on_node(key), now);
        }
        if let Some(limit) = self.rules[rule].hold_misses
            && !self.flights.missed(caller.in_db(key), caller.id, limit, now)
        {
            self.tallies[rule].count(Event::Full);
        }
    }

    /// Appends a copy of each key's value to `out`, or returns false if one has none.
    #[inline]
    pub fn answer<'k>(
        &mut self,
        caller: &Caller,
        feed: FeedId,
        keys: impl Iterator<Item = &'k [u8]> + Clone,
        (out, room): (&mut Vec<u8>, usize),
        now: Moment,
    ) -> bool {
        let mut wants_refresh = false;
        for key in keys.clone() {
            match self.cache.get(feed, key, now) {
                Some((reply, is_aging)) if out.len() + reply.len() <= room && !self.owes_miss(caller, key, now) => {
                    out.extend_from_slice(reply);
                    wants_refresh |= is_aging;
                }
                _ => return false,
            }
        }
        for key in keys {
            if let Some(rule) = self.warm(caller, key, Hit { len: wants_refresh.then_some(0), is_plain: true }, now) {
                self.tallies[rule].count(Event::LocalHit);
            }
        }
        true
    }

    /// Whether a live rule covers `key`, and it had a small value lately.
    #[inline]
    pub fn may_share(&mut self, caller: &Caller, key: &[u8]) -> bool {
        self.heat
            .get(caller.on_node(key))
            .is_some_and(|heat| heat.is_small && !self.rules[usize::from(heat.rule)].dry_run)
    }

    /// A write to `key` has been answered, and its caller is about to hear so.
    pub fn written(&mut self, caller: &Caller, key: &[u8], now: Moment) {
        self.cache.forget(key);
        if !(self.flights.is_empty() && self.elections.is_empty()) {
            let id = caller.in_db(key);
            self.flights.land(id, now);
            if self.elections.written(id, &mut self.tallies) {
                self.heat.reloading(caller.on_node(key), now);
            }
        }
    }

    /// A client is using `key` as a counter.
    pub fn counted(&mut self, caller: &Caller, key: &[u8]) {
        if self.matcher.mentions(key) {
            self.guards.counted(caller.anywhere(key));
        }
    }

    /// The expiry of a value that was hidden from an elected caller, and would refuse its `SET NX`.
    pub fn hidden_expiry(&self, caller: &Caller, key: &[u8]) -> Option<i64> {
        self.elections.hidden_expiry(caller.in_db(key), key)
    }

    /// Whether a write to `key` may be changed or delayed, and so has to be seen whole.
    pub fn may_amend(&mut self, caller: &Caller, db: Option<u32>, key: &[u8]) -> bool {
        self.hidden_expiry(caller, key).is_some()
            || matches!(self.matcher.find(db, key), Verdict::Rule(rule) if self.rules[rule].jitter.is_some())
    }

    /// The TTL to write in place of `ttl`: shorter by a random share, in whole `unit`s, never zero.
    pub fn jitter(&mut self, db: Option<u32>, key: &[u8], ttl: Duration, unit: Duration) -> Option<u64> {
        let Verdict::Rule(index) = self.matcher.find(db, key) else { return None };
        let rule = &self.rules[index];
        let units = (ttl.as_millis() / unit.as_millis()) as u64;
        let most = ((units as f64 * rule.jitter?) as u64).min(units.checked_sub(1)?);
        if most == 0 || self.guard_on(key) == Some(Guard::Counter) {
            return None;
        }
        self.tallies[index].count(if rule.dry_run { Event::WouldJitter } else { Event::Jittered });
        (!rule.dry_run).then(|| units - self.rng.random_range(0..=most))
    }

    /// Adds a hit to a key's heat, and sets off what a hot key is due. Returns the key's rule.
    #[inline]
    fn warm(&mut self, caller: &Caller, key: &[u8], hit: Hit, now: Moment) -> Option<usize> {
        self.reads.hits += 1;
        self.detector.read(caller.scope.db, key, true, &mut self.rng, now);
        if self.rules.is_empty() {
            return None;
        }
        let id = caller.on_node(key);
        let heat = match self.heat.get(id) {
            Some(heat) => heat,
            None => {
                let rule = self.rule_for_read(caller, key)?;
                let Some(heat) = self.heat.admit(id, rule) else {
                    [Event::Hit, Event::Shed].into_iter().for_each(|event| self.tallies[rule].count(event));
                    return Some(rule);
                };
                heat
            }
        };
        let index = usize::from(heat.rule);
        let rule = &self.rules[index];
        self.tallies[index].count(Event::Hit);
        heat.may_elect |= hit.is_plain;
        if let Some(len @ 1..) = hit.len {
            heat.is_small = len <= MAX_SHARED as u64;
        }
        if !heat.hit(rule, now) {
            return Some(index);
        }
        let is_worth_copying =
            heat.hits >= HITS_TO_COPY && hit.is_plain && hit.len.is_some_and(|len| len <= MAX_COPY as u64);
        let is_due = now >= heat.next_check;
        match rule.local_cache.filter(|_| is_worth_copying) {
            Some(_) if rule.dry_run => self.tallies[index].count(Event::WouldAnswer),
            Some(keep) => self.cache.want(&caller.scope, key, keep, now),
            None => {}
        }
        if is_due {
            self.queue_check(caller, key, now);
        }
        Some(index)
    }

    #[inline]
    fn owes_miss(&self, caller: &Caller, key: &[u8], now: Moment) -> bool {
        !self.elections.is_empty() && self.elections.owes_miss(caller.in_db(key), key, now)
    }

    fn rule_for_read(&mut self, caller: &Caller, key: &[u8]) -> Option<usize> {
        match self.matcher.find(Some(caller.scope.db), key) {
            Verdict::Rule(rule) => return Some(rule),
            Verdict::Guarded { rule, word } => {
                if self.tallies[rule][Event::Guarded] == 0 {
                    tracing::warn!(
                        rule = self.rules[rule].name(),
                        word,
                        "a guard overrides this rule for keys that hold this word; \
                         if they are cache entries, spell the word out in a pattern"
                    );
                }
                self.tallies[rule].count(Event::Guarded);
            }
            Verdict::Unmatched => {}
        }
        None
    }
}
