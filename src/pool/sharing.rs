//! One connection's side of shared reads: which requests may go, and how they come back.
//!
//! Only GETs and MGETs with nothing before them go, so the server has run all that the client sent
//! earlier. Their entries stay among the pending replies. If the client sends more, or the shared
//! connection cannot answer, they are sent on the client's own connection after all.

use std::time::Duration;

use crate::base::clock::Moment;
use crate::resp::Splice;

/// The most requests, and bytes of them, that go together. A longer pipeline fills its own writes.
const MAX_REQUESTS: usize = 32;
const MAX_BYTES: usize = 16 << 10;

/// How long a connection keeps to itself after its reads came back unanswered, or it read a large value.
const PAUSE: Duration = Duration::from_secs(1);

/// The same for a client that did not wait for its replies, and is likely to do that again.
const LONG_PAUSE: Duration = Duration::from_mins(1);

/// The largest reply that a shared connection carries. Other clients' replies wait behind it.
pub const MAX_REPLY: usize = 128 << 10;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Idle,
    /// The requests are for the shared connection to answer.
    Shared,
    /// It could not, and they have yet to be sent on the client's own.
    Returned,
}

#[derive(Default)]
pub struct Sharing {
    stage: Stage,
    /// The requests as the client sent them, and how many they are.
    requests: Vec<u8>,
    count: usize,
    paused_until: Moment,
}

impl Sharing {
    /// Requests for the relay to send over a shared connection, and their number. The next bytes of
    /// replies must be the whole of theirs.
    #[inline]
    pub fn shared(&self) -> Option<(&[u8], usize)> {
        (self.stage == Stage::Shared).then_some((&self.requests, self.count))
    }

    #[inline]
    pub fn is_returned(&self) -> bool {
        self.stage == Stage::Returned
    }

    /// Takes all of the output, which is `count` reads that could be shared, unless this is not the time.
    #[inline]
    pub fn take(&mut self, splice: &mut Splice, count: usize, now: Moment) {
        if now >= self.paused_until && count <= MAX_REQUESTS && splice.position() <= MAX_BYTES {
            self.requests.clear();
            splice.divert(0, &mut self.requests);
            (self.stage, self.count) = (Stage::Shared, count);
        }
    }

    /// The replies to the shared requests have come, if there were any.
    #[inline]
    pub fn answered(&mut self) {
        if self.stage == Stage::Shared {
            self.stage = Stage::Idle;
        }
    }

    /// The shared requests will get no replies.
    pub fn give_back(&mut self, now: Moment) {
        (self.stage, self.paused_until) = (Stage::Returned, now + PAUSE);
    }

    /// The client has read a value of this length.
    #[inline]
    pub fn saw_value(&mut self, len: u64, now: Moment) {
        if len > MAX_REPLY as u64 {
            self.paused_until = self.paused_until.max(now + PAUSE);
        }
    }

    /// Sends the requests on the client's own connection if they came back, or if the client `has_more` to say.
    #[inline]
    pub fn poll(&mut self, splice: &mut Splice, has_more: bool, now: Moment) {
        match self.stage {
            Stage::Returned => {}
            Stage::Shared if has_more => self.paused_until = now + LONG_PAUSE,
            _ => return,
        }
        splice.insert().extend_from_slice(&self.requests);
        self.stage = Stage::Idle;
    }

    #[inline]
    pub fn memory(&self) -> usize {
        self.requests.capacity()
    }
}
