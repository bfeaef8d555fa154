//! When a GET may travel over a connection that many clients share, and how it comes back.
//!
//! Only a read with nothing before or after it goes out, so the server has run all that the client
//! sent earlier. Its entry stays in the ledger. If the client says more, or the shared connection
//! has no value to give, the read is sent on the client's own connection after all.

use std::time::Duration;

use super::{Conversation, Desk, Splice};
use crate::clock::Moment;
use crate::resp::{Read, Request};

/// How long a connection keeps to itself after a read of its own came back unanswered.
const PAUSE: Duration = Duration::from_secs(1);

/// The same for a client that did not wait for its reply, and is likely to do that again.
const LONG_PAUSE: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Home,
    Out,
    Back,
}

#[derive(Default)]
pub struct Sharing {
    stage: Stage,
    /// The read, as the client sent it.
    request: Vec<u8>,
    paused_until: Moment,
}

impl Sharing {
    #[inline]
    pub fn is_out(&self) -> bool {
        self.stage == Stage::Out
    }

    #[inline]
    pub fn is_back(&self) -> bool {
        self.stage == Stage::Back
    }

    /// Replies have been followed. While a read is out, the only one offered is its own.
    #[inline]
    pub fn end(&mut self) {
        if self.is_out() {
            self.stage = Stage::Home;
        }
    }
}

impl Conversation {
    /// A read for the relay to send over a shared connection. The next bytes given to
    /// [`Self::replies`] must be the whole of its reply.
    #[inline]
    pub fn shared_read(&self) -> Option<&[u8]> {
        self.sharing.is_out().then_some(&self.sharing.request)
    }

    /// The shared read will get no reply.
    pub fn take_back(&mut self, now: Moment) {
        (self.sharing.stage, self.sharing.paused_until) = (Stage::Back, now + PAUSE);
    }

    /// Takes a read of `size` bytes out of the stream, if it may be shared. No reply is owed before it.
    #[inline]
    pub(super) fn share(
        &mut self,
        kind: Read,
        request: &Request,
        size: usize,
        splice: &Splice,
        desk: &mut Desk,
    ) -> bool {
        let bytes = splice.rest();
        let is_shared = desk.may_share
            && desk.features.rules
            && (kind, size, bytes[0]) == (Read::Get, bytes.len(), b'*')
            && desk.now >= self.sharing.paused_until
            && self.may_bypass(kind, desk.now)
            && self.frame.is_done()
            && !self.subscriptions.any()
            && request.arg(1).is_some_and(|key| desk.policy().may_share(&self.caller, key));
        if is_shared {
            bytes.clone_into(&mut self.sharing.request);
            self.sharing.stage = Stage::Out;
        }
        is_shared
    }

    /// Sends a read on the client's own connection if it came back, or if the client has more to say.
    #[inline]
    pub(super) fn tend_shared(&mut self, splice: &mut Splice, ended: bool, desk: &Desk) {
        match self.sharing.stage {
            Stage::Back => {}
            Stage::Out if ended || !splice.rest().is_empty() => self.sharing.paused_until = desk.now + LONG_PAUSE,
            _ => return,
        }
        splice.insert().extend_from_slice(&self.sharing.request);
        self.sharing.stage = Stage::Home;
    }
}
