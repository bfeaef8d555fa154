//! Lets the `SET NX` of a reader that got an early miss succeed, although the old value is still there. So too
//! a script for that key, which may do the same: django-cacheops takes its lock that way.
//!
//! The write is parked for one round trip while the old value is watched and looked at, on the
//! client's own connection and with its own rights. If it is unchanged, a transaction expires it,
//! sent in one piece with the write so that other readers hardly see a gap.

use std::time::Duration;

use crate::base::clock::Moment;
use crate::connection::Connection;
use crate::metrics::traffic::Stat;
use crate::resp::{Command, Request, Splice, Value};
use crate::stampede::Stampede;
use crate::stampede::lease::Expiry;

/// The longest that a write is parked. A client that reads no replies until it has sent all its
/// requests would otherwise wait for ever.
const PARK_TIMEOUT: Duration = Duration::from_millis(250);

/// Which of keepwarm's commands a reply answers.
#[derive(Clone, Copy, strum::FromRepr)]
#[repr(u8)]
enum Step {
    Watch,
    Ttl,
    Multi,
    Ignored,
}

#[derive(Default)]
pub enum Refill {
    #[default]
    Idle,
    Parked(Box<ParkedWrite>),
    /// The parked write is next, and goes through.
    Released,
}

pub struct ParkedWrite {
    key: Vec<u8>,
    hidden_expiry: Expiry,
    since: Moment,
    is_watched: bool,
    /// That of the value which the key has now.
    expiry: Option<Expiry>,
    /// Whether WATCH and MULTI were accepted, once that is known.
    is_guarded: Option<bool>,
}

impl Refill {
    #[inline]
    pub fn is_parked(&self) -> bool {
        matches!(self, Self::Parked(_))
    }

    #[inline]
    pub fn alarm(&self) -> Option<Moment> {
        match self {
            Self::Parked(write) => Some(write.since + PARK_TIMEOUT),
            _ => None,
        }
    }

    /// Parks the write that is next in `splice` if a hidden value would refuse it.
    #[inline]
    pub fn park(
        &mut self,
        stampede: &Stampede,
        connection: &mut Connection,
        command: Command,
        request: &Request,
        splice: &mut Splice,
        now: Moment,
    ) -> bool {
        if matches!(std::mem::take(self), Self::Released)
            || stampede.refreshes.wins.is_empty()
            || !connection.may_intervene()
        {
            return false;
        }
        let Some(key) = conditional_key(command, request).filter(|_| connection.pending.room() > 0) else {
            return false;
        };
        let client = connection.client();
        let Some(hidden_expiry) = stampede.refreshes.wins.hidden_expiry(client, client.key(key)) else { return false };
        inject(stampede, connection, Step::Watch, &[b"WATCH", key], splice);
        inject(stampede, connection, Step::Ttl, &[b"PTTL", key], splice);
        inject(stampede, connection, Step::Multi, &[b"MULTI"], splice);
        let key = key.to_vec();
        let write = ParkedWrite { key, hidden_expiry, since: now, is_watched: false, expiry: None, is_guarded: None };
        *self = Self::Parked(Box::new(write));
        true
    }

    /// Takes the reply to one of the injected commands.
    pub fn reply(&mut self, stampede: &Stampede, tag: u8, reply: &Value, now: Moment) {
        let (Self::Parked(write), Some(step)) = (self, Step::from_repr(tag)) else { return };
        match step {
            Step::Watch => write.is_watched = reply.error().is_none(),
            Step::Ttl => {
                let ttl = reply.integer().and_then(|millis| millis.try_into().ok()).map(Duration::from_millis);
                write.expiry = ttl.map(|ttl| Expiry::new(ttl, write.since, now));
            }
            Step::Multi => write.is_guarded = Some(write.is_watched && reply.error().is_none()),
            Step::Ignored => {}
        }
        if !matches!(step, Step::Ignored) && reply.error().is_some_and(|error| error.starts_with(b"NOPERM")) {
            let remedy = "a client refills with SET NX or a script; for an early refresh, grant its user +watch +pttl +multi +exec +pexpireat";
            stampede.workers.supervisor.warn(remedy.to_owned());
        }
    }

    /// Lets a parked write go once the look is complete or has taken too long. Returns false while it stays.
    #[inline]
    pub fn poll(&mut self, stampede: &Stampede, connection: &mut Connection, splice: &mut Splice, now: Moment) -> bool {
        let Self::Parked(write) = self else { return true };
        if write.is_guarded.is_none() && now < write.since + PARK_TIMEOUT {
            return false;
        }
        if write.is_guarded == Some(true) && write.expiry.is_some_and(|expiry| expiry.agrees_with(write.hidden_expiry))
        {
            inject(stampede, connection, Step::Ignored, &[b"PEXPIREAT", &write.key, b"1"], splice);
        }
        // Even when refused, EXEC ends a transaction. UNWATCH is for when none began.
        inject(stampede, connection, Step::Ignored, &[b"EXEC"], splice);
        if write.is_guarded != Some(true) {
            inject(stampede, connection, Step::Ignored, &[b"UNWATCH"], splice);
            // Replies to a look that timed out must not be taken for those of a later one.
            connection.doubt();
        }
        *self = Self::Released;
        true
    }
}

/// The key that a request may write only if it is absent.
fn conditional_key<'a>(command: Command, request: &Request<'a>) -> Option<&'a [u8]> {
    match command {
        Command::TtlWrite(write) if write.is_nx(request) => request.arg(1),
        Command::Script if !request.arg_is(2, "0") => request.arg(3),
        _ => None,
    }
}

fn inject(stampede: &Stampede, connection: &mut Connection, step: Step, command: &[&[u8]], splice: &mut Splice) {
    connection.inject(step as u8, command, splice);
    stampede.workers.supervisor.traffic.counters.count(Stat::StampedeCommand);
}
