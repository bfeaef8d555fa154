//! `hold_misses` on one connection: swallows a miss, waits, and asks the server again.
//!
//! Only a read with nothing before or after it is held, so no other reply is ever delayed. Its
//! entry stays in the ledger, for the reply to the repeated request.

use super::ledger::Owed;
use super::{Conversation, Desk, Splice};
use crate::clock::Moment;
use crate::policy::{Event, Hold, Wait};
use crate::resp::{Frame, Head, head};

/// The longest request that is kept to be repeated.
const MAX_REQUEST: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Waiting(Moment),
    Probing,
    /// The request was repeated because the hold ended this way.
    Asking(Event),
}

#[derive(Default)]
pub struct Holding {
    /// The read that is outstanding, as the client sent it.
    request: Vec<u8>,
    is_alone: bool,
    held: Option<(Hold, Stage)>,
}

impl Holding {
    #[inline]
    pub fn is_alone(&mut self, request: &[u8], desk: &Desk) {
        if desk.features.hold_misses && request.len() <= MAX_REQUEST {
            self.request.clear();
            self.request.extend_from_slice(request);
            self.is_alone = true;
        }
    }

    #[inline]
    pub fn has_company(&mut self) {
        self.is_alone = false;
    }

    #[inline]
    pub fn is_candidate(&self) -> bool {
        self.is_alone || self.held.is_some()
    }

    /// When a waiting read must be looked at again.
    #[inline]
    pub fn alarm(&self) -> Option<Moment> {
        match self.held {
            Some((_, Stage::Waiting(until))) => Some(until),
            _ => None,
        }
    }

    pub fn trim(&mut self) {
        if !self.is_candidate() {
            self.request = Vec::new();
        }
    }
}

impl Conversation {
    /// Swallows the reply that begins with `first` if it is a miss worth waiting out.
    pub(super) fn hold(&mut self, first: Head, splice: &mut Splice, desk: &mut Desk) -> bool {
        let now = desk.now;
        let stage = self.holding.held.as_ref().map(|(_, stage)| *stage);
        let may_wait = matches!(stage, None | Some(Stage::Probing | Stage::Asking(Event::Filled)));
        let is_mget = matches!(self.ledger.front(), Some(Owed::Array(_)));
        let could_miss = self.holding.is_alone && may_wait && !first.is_error() && !matches!(first, Head::Blob { .. });
        if let Some((size, missing)) = could_miss.then(|| misses(splice.rest(), is_mget)).flatten() {
            let keys = self.ledger.keys().zip(missing).filter(|(_, is_missing)| *is_missing);
            for (key, _) in keys {
                let hold = match self.holding.held.take() {
                    None => desk.policy().hold(&self.caller, key, now),
                    Some((mut hold, stage)) => {
                        if !desk.policy().hold_on(&self.caller, &mut hold, key, stage == Stage::Probing) {
                            self.holding.held = Some((hold, stage));
                            continue;
                        }
                        Some(hold)
                    }
                };
                if let Some(hold) = hold {
                    self.holding.held = Some((hold, Stage::Waiting(now)));
                    splice.cut(size);
                    return true;
                }
            }
        }
        let how = match (&self.holding.held, self.holding.is_alone) {
            (Some((_, Stage::Asking(how))), _) => *how,
            (Some((hold, _)), _) if now >= hold.until => Event::TimedOut,
            (_, true) => Event::Filled,
            (_, false) => Event::Interrupted,
        };
        self.end_hold(how, desk);
        false
    }

    /// Repeats a waiting read when its time has come, or when the client has more to say.
    #[inline]
    pub(super) fn tend_hold(&mut self, splice: &mut Splice, ended: bool, desk: &mut Desk) {
        let Some((hold, stage @ Stage::Waiting(_))) = &mut self.holding.held else { return };
        let (now, waker) = (desk.now, desk.waker);
        let wait = match (ended, splice.rest()) {
            (true, _) => Wait::Over(Event::Disconnected),
            (_, []) => desk.policy().poll_hold(&self.caller, hold, waker, now),
            _ => Wait::Over(Event::Interrupted),
        };
        *stage = match wait {
            Wait::Until(moment) => return *stage = Stage::Waiting(moment),
            Wait::Probe => Stage::Probing,
            Wait::Over(how) => Stage::Asking(how),
        };
        splice.insert().extend_from_slice(&self.holding.request);
    }

    pub(super) fn end_hold(&mut self, how: Event, desk: &mut Desk) {
        self.holding.is_alone = false;
        if let Some((hold, _)) = self.holding.held.take() {
            desk.policy().end_hold(&self.caller, hold, how);
        }
    }
}

/// The size of a whole reply to a read, and for each key whether it is missing.
fn misses(reply: &[u8], is_mget: bool) -> Option<(usize, Vec<bool>)> {
    let (mut at, keys) = match head(reply).ok()? {
        (Head::Aggregate { len, .. }, size) if is_mget => (size, len),
        _ => (0, 1),
    };
    let missing = (0..keys).map(|_| {
        let (frame, size) = Frame::whole(&reply[at..]).ok().filter(|_| !matches!(reply[at], b'>' | b'|'))?;
        at += size;
        Some(!frame.holds_blob())
    });
    let missing = missing.collect::<Option<_>>()?;
    Some((at, missing))
}
