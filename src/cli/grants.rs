//! Tries each command that the rules need, in ways that change nothing, and sums up what the server refuses.
//!
//! A server checks that it knows a command, then the user's rights, and only then the arguments. So a write is tried
//! with an argument that is no number.

use std::collections::BTreeSet;

use crate::config::{Glob, Rule};
use crate::stampede::{LEASE_GRANTS, LEASE_GRANTS_ON_REDIS_6, lease_key};
use crate::upstream::{Batch, Failure, Mode, RedisClient};

#[derive(Default)]
pub struct Refusals {
    /// ACL rules for commands and for key patterns.
    grants: BTreeSet<String>,
    lacks_lease_grants: bool,
    others: BTreeSet<String>,
}

impl Refusals {
    /// Tries a rule on a key that one of its patterns matches. Afterwards the connection is of no further use.
    pub async fn try_rule(&mut self, mut redis: RedisClient, rule: &Rule, pattern: &Glob) -> Result<(), Failure> {
        let (key, renews) = (pattern.example(), rule.moves_expiries());
        if !renews && !rule.follows_loads() {
            return Ok(());
        }
        let mut on_key = Batch::of("pttl", &[key]);
        let mut keyless = Batch::default();
        if let Some(db @ 1..) = rule.db {
            keyless.add("select", &[db.to_string().as_bytes()]);
        }
        if redis.mode == Mode::Cluster {
            redis.ask("asking", &[]).await.err().into_iter().for_each(|failure| self.note(failure));
        }
        if rule.takes_leases() {
            self.try_lease(&mut redis, key).await?;
        }
        if renews {
            on_key.add("pexpireat", &[key, b"never"]);
            self.try_reading_expiry(&mut redis, key).await?;
        }
        if renews && redis.is_direct {
            on_key.add("watch", &[key]);
            keyless.add("multi", &[]).add("exec", &[]);
        }
        let refused = refused(&mut redis, &on_key).await?;
        // The right to a key is judged only for a command that is allowed.
        if refused.contains(&Failure::NoKey) || refused.len() == on_key.answers() {
            self.grants.insert(format!("~{pattern}"));
        }
        refused.into_iter().for_each(|failure| self.note(failure));
        self::refused(&mut redis, &keyless).await?.into_iter().for_each(|failure| self.note(failure));
        Ok(())
    }

    /// PEXPIRETIME serves, and on a server that is no proxy so does TIME.
    async fn try_reading_expiry(&mut self, redis: &mut RedisClient, key: &[u8]) -> Result<(), Failure> {
        let failure = match redis.ask("pexpiretime", &[key]).await {
            Err(failure @ (Failure::NoCommand(_) | Failure::Unknown(_) | Failure::Other(..))) => failure,
            _ => return Ok(()),
        };
        match (redis.is_direct, failure) {
            (false, Failure::Unknown(_) | Failure::Other(..)) => self.note(Failure::NeedsWatch),
            (false, failure) => self.note(failure),
            (true, failure) => match (refused(redis, &Batch::of("time", &[])).await?.pop(), failure) {
                (None, _) => {}
                (Some(_), denied @ Failure::NoCommand(_)) | (Some(denied), _) => self.note(denied),
            },
        }
        Ok(())
    }

    async fn try_lease(&mut self, redis: &mut RedisClient, key: &[u8]) -> Result<(), Failure> {
        let lease = lease_key(key, ":probe", redis.mode);
        let mut batch = Batch::of("set", &[&lease, b"", b"NX", b"PX", b"never"]);
        for failure in refused(redis, batch.add("del", &[&lease]).add("pttl", &[&lease])).await? {
            match failure {
                Failure::NoCommand(_) | Failure::NoKey => self.lacks_lease_grants = true,
                failure => self.note(failure),
            }
        }
        Ok(())
    }

    pub fn note(&mut self, failure: Failure) {
        match failure {
            Failure::NoCommand(command) => _ = self.grants.insert(format!("+{command}")),
            Failure::NoKey => {}
            failure => _ = self.others.insert(failure.to_string()),
        }
    }

    /// One line with every missing grant, and one for each other trouble. `server` is its name and version.
    pub fn into_problems(self, server: &str) -> impl Iterator<Item = String> + use<> {
        let leases = if server.starts_with("redis 6.") { LEASE_GRANTS_ON_REDIS_6 } else { LEASE_GRANTS };
        let grants: Vec<_> = self.grants.into_iter().chain(self.lacks_lease_grants.then(|| leases.into())).collect();
        let missing = (!grants.is_empty()).then(|| format!("NOPERM; grant the user {}", grants.join(" ")));
        missing.into_iter().chain(self.others)
    }
}

/// The failures of the commands, except those that come only once a command has been allowed.
async fn refused(redis: &mut RedisClient, batch: &Batch) -> Result<Vec<Failure>, Failure> {
    let is_refusal = |failure: &Failure| match failure {
        Failure::Moved { .. } => false,
        Failure::Other(command, code) => code != "ERR" || *command == "select",
        _ => true,
    };
    Ok(redis.call(batch).await?.into_iter().filter_map(Result::err).filter(is_refusal).collect())
}
