//! Lets an elected caller's `SET NX` succeed, although the old value is still there.
//!
//! The write is parked for one round trip while the old value is watched and looked at, on the
//! client's own connection and with its own rights. If it is unchanged, a transaction expires it,
//! sent in one piece with the write so that other readers hardly see a gap.

use std::sync::Once;
use std::time::Duration;

use bytes::Bytes;

use super::ledger::Owed;
use super::writes::SetOptions;
use super::{Conversation, Desk, Splice};
use crate::clock::Moment;
use crate::policy::same_expiry;
use crate::resp::{Frame, Request, Stop, TtlWrite, Value, encode};

/// The longest that a write is parked. A client that reads no replies until it has sent all its
/// requests would otherwise wait for ever.
const PATIENCE: Duration = Duration::from_millis(250);

/// Which of keepwarm's commands a reply answers.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Watch,
    ExpireTime,
    Time,
    Ttl,
    Multi,
    Ignored,
}

#[derive(Default)]
pub enum Refill {
    #[default]
    Idle,
    Parked(Box<Look>),
    /// The parked write is next, and goes through.
    Released,
}

pub struct Look {
    key: Vec<u8>,
    hidden_expiry: i64,
    until: Moment,
    is_watched: bool,
    server_time: Option<i64>,
    expiry: Option<i64>,
    /// Whether MULTI was accepted, once that is known.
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
            Self::Parked(look) => Some(look.until),
            _ => None,
        }
    }
}

impl Conversation {
    /// Parks the write if a hidden value would refuse it.
    pub(super) fn park(&mut self, write: TtlWrite, request: &Request, splice: &mut Splice, desk: &mut Desk) -> bool {
        let is_nx =
            write == TtlWrite::SetNx || (write == TtlWrite::Set && SetOptions::of(request).is_some_and(|set| set.nx));
        let was_parked = matches!(std::mem::take(&mut self.refill), Refill::Released);
        let is_free = self.is_plain() && self.is_sure() && !self.subscriptions.any() && self.ledger.has_room(8);
        let Some(key) = request.arg(1).filter(|_| is_nx && is_free && !was_parked) else { return false };
        let Some(hidden_expiry) = desk.policy().hidden_expiry(&self.caller, key) else { return false };
        self.slip_in(Step::Watch, &[b"WATCH", key], splice);
        // Redis 6 lacks the first way to read an expiry, and an ACL user may lack the second.
        self.slip_in(Step::ExpireTime, &[b"PEXPIRETIME", key], splice);
        self.slip_in(Step::Time, &[b"TIME"], splice);
        self.slip_in(Step::Ttl, &[b"PTTL", key], splice);
        self.slip_in(Step::Multi, &[b"MULTI"], splice);
        self.refill = Refill::Parked(Box::new(Look {
            key: key.to_vec(),
            hidden_expiry,
            until: desk.now + PATIENCE,
            is_watched: false,
            server_time: None,
            expiry: None,
            is_guarded: None,
        }));
        true
    }

    /// Swallows the reply to one of keepwarm's commands.
    pub(super) fn own_reply(&mut self, step: Step, splice: &mut Splice) -> Result<(), Stop> {
        let size = Frame::measure(splice.rest())?;
        let reply = Value::parse(&Bytes::copy_from_slice(&splice.rest()[..size])).ok_or(Stop::Malformed)?;
        splice.cut(size);
        self.ledger.pop();
        let Refill::Parked(look) = &mut self.refill else { return Ok(()) };
        match step {
            Step::Watch => look.is_watched = reply.error().is_none(),
            Step::ExpireTime => look.expiry = reply.integer(),
            Step::Time => look.server_time = reply.micros(),
            Step::Ttl => look.expiry = look.expiry.or_else(|| Some(look.server_time? / 1000 + reply.integer()?)),
            Step::Multi => look.is_guarded = Some(look.is_watched && reply.error().is_none()),
            Step::Ignored => {}
        }
        if matches!(step, Step::Watch | Step::Multi) && reply.error().is_some_and(|error| error.starts_with(b"NOPERM"))
        {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                tracing::warn!("a client refills with SET NX; for refresh_ahead, grant its user +@transaction")
            });
        }
        Ok(())
    }

    /// Returns false while a write is parked.
    #[inline]
    pub(super) fn tend_refill(&mut self, splice: &mut Splice, desk: &mut Desk) -> bool {
        match &self.refill {
            Refill::Parked(look) if look.is_guarded.is_none() && desk.now < look.until => return false,
            Refill::Parked(_) => self.release_write(splice),
            _ => {}
        }
        true
    }

    #[cold]
    fn release_write(&mut self, splice: &mut Splice) {
        let Refill::Parked(look) = std::mem::replace(&mut self.refill, Refill::Released) else { return };
        if look.is_guarded == Some(true) && look.expiry.is_some_and(|expiry| same_expiry(expiry, look.hidden_expiry)) {
            self.slip_in(Step::Ignored, &[b"PEXPIREAT", &look.key, b"1"], splice);
        }
        // Even when refused, EXEC ends a transaction. UNWATCH is for when none began.
        self.slip_in(Step::Ignored, &[b"EXEC"], splice);
        if look.is_guarded != Some(true) {
            self.slip_in(Step::Ignored, &[b"UNWATCH"], splice);
            // Replies to a look that timed out must not be taken for those of a later one.
            self.is_in_doubt = true;
        }
    }

    fn slip_in(&mut self, step: Step, command: &[&[u8]], splice: &mut Splice) {
        encode(splice.insert(), command);
        self.ledger.push(Owed::Own(step));
    }
}
