//! Reads expiries on one connection, and moves them.
//!
//! There are two ways to write. `PEXPIREAT ... GT` is one command, which never shortens a TTL or adds
//! one. The conditional write, under WATCH and MULTI, takes effect only on a key that has not changed since
//! the look. Every server has it, and it needs no right to run scripts.

use std::time::Duration;

use super::plan::Expiry;
use crate::base::clock::{Clock, Moment};
use crate::resp::Body;
use crate::rules::Event;
use crate::upstream::{Answer, Batch, Failure, RedisClient, Target};

/// The widest gap between two TIMEs, in microseconds, that places the PTTL between them within 1 ms.
const MAX_GAP: i64 = 1000;

/// How long a reading of the server's clock is carried forward on the local one.
const CLOCK_LIFETIME: Duration = Duration::from_secs(4);

/// What a look at one key found: its expiry, or why it has none to work with.
pub type Look = Result<Result<Expiry, Event>, Failure>;

/// Whether a write moved its key's expiry.
pub type Written = Result<bool, Failure>;

pub struct Expiries<'a> {
    pub redis: &'a mut RedisClient,
    clock: Clock,
    /// A time on the server's clock in Unix milliseconds, and a moment by which that had passed.
    server_time: Option<(i64, Moment)>,
    /// Redis 6 lacks both PEXPIRETIME and GT, and an ACL can withhold the first.
    has_expire_time: bool,
    has_gt: bool,
}

impl<'a> Expiries<'a> {
    pub fn new(redis: &'a mut RedisClient, clock: Clock) -> Self {
        Self { redis, clock, server_time: None, has_expire_time: true, has_gt: true }
    }

    /// Whether [`Self::extend`] is worth trying. It is known after the first look.
    pub fn has_gt(&self) -> bool {
        self.has_expire_time && self.has_gt
    }

    /// Reads expiries, with one command for each. A TTL may be overstated by a round trip, never understated.
    pub async fn look(&mut self, targets: &[&Target]) -> Result<Vec<Look>, Failure> {
        loop {
            let (mut batch, sent) = (Batch::default(), self.clock.now());
            self.add_looks(&mut batch, targets);
            let answers = self.redis.call(&batch).await?;
            match answers.first() {
                Some(Err(Failure::NoCommand("pexpiretime") | Failure::Unknown("pexpiretime"))) => {}
                Some(Err(Failure::Other("pexpiretime", code))) if code == "ERR" => {}
                _ => {
                    self.read_clock(targets, &answers).await?;
                    return Ok(self.looks(&answers, sent));
                }
            }
            self.has_expire_time = false;
            if !self.redis.is_direct {
                return Err(Failure::NeedsWatch);
            }
        }
    }

    /// Moves each expiry to its time, unless the key has a later one or none. It is `None` if the server lacks GT.
    pub async fn extend(&mut self, moves: &[(&Target, i64)]) -> Result<Option<Vec<Written>>, Failure> {
        let mut batch = Batch::default();
        for (target, to) in moves {
            batch.add_for(target, "pexpireat", &[&target.key, itoa::Buffer::new().format(*to).as_bytes(), b"GT"]);
        }
        let answers = self.redis.call(&batch).await?;
        self.has_gt = !answers.iter().all(|answer| matches!(answer, Err(Failure::Other(_, code)) if code == "ERR"));
        Ok(self.has_gt.then(|| answers.into_iter().map(|answer| Ok(answer?.integer() == Some(1))).collect()))
    }

    /// Watches the keys, looks at them, and moves each expiry to the time that `decide` gives for it, in one
    /// transaction. It returns what became of each move, or `None` if a key changed and nothing was moved.
    pub async fn extend_conditional(
        &mut self,
        targets: &[&Target],
        mut decide: impl FnMut(usize, Result<Expiry, Event>) -> Option<i64>,
    ) -> Result<Option<Vec<Written>>, Failure> {
        let keys: Vec<_> = targets.iter().map(|target| &*target.key).collect();
        let (mut batch, sent) = (Batch::default(), self.clock.now());
        batch.add_for(targets[0], "watch", &keys);
        self.add_looks(&mut batch, targets);
        let answers = self.redis.call(batch.add_for(targets[0], "multi", &[])).await?;
        let [watch, looks @ .., multi] = answers.as_slice() else { unreachable!("one answer comes for each command") };
        // Behind a refused MULTI or WATCH, a write would run unconditionally.
        multi.clone()?;
        let looks = watch.clone().and_then(|_| self.looks(looks, sent).into_iter().collect::<Result<Vec<_>, _>>());
        let mut batch = Batch::default();
        for (index, look) in looks.iter().flatten().enumerate() {
            if let Some(to) = decide(index, *look) {
                batch.add("pexpireat", &[keys[index], itoa::Buffer::new().format(to).as_bytes()]);
            }
        }
        let answers = self.redis.call(batch.add("exec", &[])).await?;
        looks?;
        let exec = answers.into_iter().collect::<Result<Vec<_>, _>>()?.pop();
        let Some(Body::Items(results)) = exec.map(|exec| exec.body) else { return Ok(None) };
        let written = results.iter().map(|result| match result.error() {
            Some(error) => Err(Failure::of("pexpireat", error)),
            None => Ok(result.integer() == Some(1)),
        });
        Ok(Some(written.collect()))
    }

    /// Without PEXPIRETIME, each PTTL stands between two TIMEs.
    fn add_looks(&self, batch: &mut Batch, targets: &[&Target]) {
        for target in targets {
            match self.has_expire_time {
                true => batch.add_for(target, "pexpiretime", &[&target.key]),
                false => batch.add("time", &[]).add_for(target, "pttl", &[&target.key]),
            };
        }
        if !self.has_expire_time {
            batch.add("time", &[]);
        }
    }

    /// Reads the server's clock, if that is due, as the difference between one key's expiry and its TTL. The
    /// expiry is read on both sides of the TTL, so that a write between them cannot give a wrong time.
    async fn read_clock(&mut self, targets: &[&Target], expiries: &[Answer]) -> Result<(), Failure> {
        if !self.has_expire_time || self.server_time.is_some_and(|(_, at)| self.clock.now() < at + CLOCK_LIFETIME) {
            return Ok(());
        }
        let expiry = |answer: &Answer| answer.as_ref().ok()?.integer().filter(|&at| at > 0);
        let expiring = targets.iter().zip(expiries).filter_map(|(target, answer)| Some((target, expiry(answer)?)));
        let Some((target, at)) = expiring.max_by_key(|(_, at)| *at) else { return Ok(()) };
        let mut batch = Batch::default();
        batch.add_for(target, "pttl", &[&target.key]).add_for(target, "pexpiretime", &[&target.key]);
        let answers = self.redis.call(&batch).await?;
        if let Some(failure) = answers[0].as_ref().err().filter(|failure| !failure.is_about_a_key()) {
            return Err(failure.clone());
        }
        let ttl = expiry(&answers[0]).filter(|_| expiry(&answers[1]) == Some(at));
        self.server_time = ttl.map(|ttl| (at - ttl, self.clock.now()));
        Ok(())
    }

    fn looks(&self, answers: &[Answer], sent: Moment) -> Vec<Look> {
        let number = |at: usize| answers[at].as_ref().map(|value| value.integer()).map_err(Failure::clone);
        let positive = |number| match number {
            Some(-1) => Err(Event::Persistent),
            Some(number @ 1..) => Ok(number),
            _ => Err(Event::Gone),
        };
        if self.has_expire_time {
            let now =
                self.server_time.map(|(time, at)| time + (sent.micros() as i64 - at.micros() as i64).div_euclid(1000));
            let expiry = |at| now.map(|now| Expiry { at, ttl: (at - now).max(1) }).ok_or(Event::Changed);
            return (0..answers.len()).map(|key| Ok(positive(number(key)?).and_then(expiry))).collect();
        }
        let look = |at: usize| {
            let (before, ttl) = (answers[at].clone()?.micros(), number(at + 1)?);
            let bracket = before.zip(answers[at + 2].clone()?.micros());
            let now = bracket.filter(|(before, after)| (0..=MAX_GAP).contains(&(after - before))).ok_or(Event::Inexact);
            Ok(positive(ttl).and_then(|ttl| Ok(Expiry { at: (now?.0 / 1000).saturating_add(ttl), ttl })))
        };
        (0..answers.len() / 2).map(|key| look(2 * key)).collect()
    }
}
