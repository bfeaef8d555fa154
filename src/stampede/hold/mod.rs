//! One connection's held replies: a miss that waits for a load, and the replies that queue behind it.
//!
//! ```text
//!   requests   GET k    PING    GET k    SET k v (the loader's)    GET k, GET k (keepwarm's repeat)
//!   replies    nil      PONG    nil      OK                        v      v
//!   client     v        PONG    v        OK
//! ```
//!
//! Requests keep flowing meanwhile. Until a read is repeated the server's first reply is kept, so any wait can be ended
//! by giving the client what it would have got without keepwarm. This module captures the replies of each group, and
//! [`backlog`] decides about them.

mod backlog;
mod groups;
mod held_group;
mod own_loads;

use std::sync::Arc;
use std::task::Waker;

pub use groups::Groups;

use super::limits::Library;
use super::{Miss, Stampede};
use crate::base::clock::Moment;
use crate::base::context::{ClientContext, Key};
use crate::connection::{Connection, Marker, WriteReply};
use crate::metrics::traffic::Stat;
use crate::resp::{Found, Splice};
use crate::rules::Event;
use backlog::Backlog;
use held_group::{Absence, HeldGroup, Status};

/// Bytes of replies that one connection keeps back.
pub const MAX_HELD_BYTES: usize = 4 << 20;

/// A reply of many keys is kept back up to this size, to see whether one of them is missing.
const MAX_UNDECIDED: usize = 256 << 10;

/// What holding works with during one step of a connection.
pub struct HoldContext<'a> {
    pub stampede: &'a Arc<Stampede>,
    pub client: &'a ClientContext,
    pub library: Library,
    /// Wakes the connection when a key that it waits for has news.
    pub waker: &'a Waker,
    pub now: Moment,
}

/// What the passing bytes belong to.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Passing {
    #[default]
    Between,
    /// A group's reply, which is kept until its end.
    Capturing { sent: Moment },
    /// A group's reply that can no longer be held.
    Streaming,
}

#[derive(Default)]
pub struct HeldReplies {
    backlog: Backlog,
    stage: Passing,
    /// The output of this step up to here has been dealt with.
    mark: usize,
    /// What the passing group's reply holds so far.
    captured: Vec<u8>,
    misses: Vec<Miss>,
    absence: Absence,
    /// How many of a repeated group's misses have been answered again.
    answered_again: usize,
    /// Whether a reply of this step must not be kept back, since a loader needs it to go on.
    owes_loader: bool,
    /// Why no read waits any more, if that is so.
    stopped: Option<Event>,
    alarm: Option<Moment>,
    /// Misses whose clients are being told the outcome.
    pub settled: Vec<Miss>,
}

impl HeldReplies {
    /// Whether any reply is being kept back.
    #[inline]
    pub fn is_stalled(&self) -> bool {
        !self.backlog.is_clear() || self.backlog.is_repeating()
    }

    /// Whether the passing replies answer keepwarm's repeat.
    #[inline]
    pub fn is_repeating(&self) -> bool {
        self.backlog.is_repeating()
    }

    /// Whether the passing read is one of the client's own, in a group.
    #[inline]
    pub fn is_in_group(&self) -> bool {
        self.stage != Passing::Between && !self.is_repeating()
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        self.backlog.has_output()
    }

    #[inline]
    pub fn wants_repeat(&self) -> bool {
        self.backlog.wants_repeat()
    }

    #[inline]
    pub fn alarm(&self) -> Option<Moment> {
        self.alarm
    }

    #[inline]
    pub fn memory(&self) -> usize {
        self.backlog.memory() + self.captured.capacity() + self.misses.capacity() * size_of::<Miss>()
    }

    /// Gives back the memory that a large reply took.
    pub fn trim(&mut self) {
        self.settled.shrink_to_fit();
    }

    /// The passing group has missed a key that may be waited for.
    pub fn miss(&mut self, miss: Miss) {
        self.misses.push(miss);
    }

    /// The passing group has found something absent that is not waited for.
    #[inline]
    pub fn other_absence(&mut self) {
        if self.absence == Absence::None {
            self.absence = Absence::Other;
        }
    }

    /// keepwarm has replaced a value in the passing reply with a miss.
    pub fn made_up_miss(&mut self) {
        self.absence = Absence::MadeUp;
    }

    /// What the passing repeat says of a key. The keys come in the same order as the first time.
    pub fn read_again(&mut self, key: Key, found: Found) {
        let next = self.backlog.repeated_group().and_then(|group| group.misses.get_mut(self.answered_again));
        match next.filter(|miss| miss.key().hash == key.hash) {
            Some(miss) => {
                miss.found = found;
                self.answered_again += 1;
            }
            None if found != Found::Hit => self.other_absence(),
            None => {}
        }
    }

    #[inline]
    pub fn written(&mut self, cx: &HoldContext, key: Key, write: &WriteReply) {
        if !self.backlog.is_clear() {
            self.backlog.written(cx, key, write);
        }
    }

    /// The connection has added to a collection that readers wait for, or has finished it. Until then its loader may
    /// need that reply before it sends the next element, and its silence would be taken for the end.
    #[inline]
    pub fn collection_written(&mut self, is_finished: bool) {
        self.owes_loader = !is_finished;
    }

    /// Ends every wait, with the replies that the server has given.
    #[inline]
    pub fn interrupt(&mut self, cx: &HoldContext) {
        if self.is_stalled() {
            self.backlog.finish_all(cx, Event::Interrupted);
        }
    }

    /// The same, and no read waits from now on.
    pub fn stop(&mut self, cx: &HoldContext, why: Event) {
        self.stopped.get_or_insert(why);
        self.advance(cx);
    }

    /// Takes each wait as far as it can go now.
    pub fn advance(&mut self, cx: &HoldContext) {
        if let Some(why) = self.stopped {
            self.backlog.finish_all(cx, why);
        }
        self.alarm = self.backlog.advance(cx);
    }

    /// Sends again the reads whose values have come. The server must have answered all requests so far, so that every
    /// read and write that they could pass is known.
    pub fn repeat(&mut self, cx: &HoldContext, splice: &mut Splice, connection: &mut Connection) {
        let counters = &cx.stampede.workers.supervisor.traffic.counters;
        self.backlog.repeat(cx, |group| {
            counters.add(Stat::StampedeCommand, groups::repeat(connection, &group.requests, group.sent, splice));
        });
    }

    /// The replies have come to a marker. A group's end comes with its `requests`.
    #[inline]
    pub fn marker(&mut self, cx: &HoldContext, marker: Marker, requests: &[u8], splice: &mut Splice) {
        match marker {
            Marker::GroupStart { sent } => {
                self.collect(splice);
                self.stage = Passing::Capturing { sent };
                self.absence = Absence::None;
            }
            Marker::GroupEnd { .. } if self.is_repeating() => self.end_repeat(cx, splice),
            Marker::GroupEnd { .. } => self.end_group(cx, requests, splice),
            Marker::Barrier => {
                self.let_go(cx, Event::Interrupted, splice);
                self.stage = Passing::Between;
                self.settled.append(&mut self.misses);
            }
        }
    }

    /// Ends a step: keeps back what has to wait, within `limit` bytes, and lets go what is ready. `has_more_keys`
    /// says whether the passing group's reply has yet to show some.
    #[inline]
    pub fn end_step(&mut self, cx: &HoldContext, splice: &mut Splice, limit: usize, has_more_keys: bool) {
        if std::mem::take(&mut self.owes_loader) {
            self.interrupt(cx);
        }
        if self.stage != Passing::Between || self.is_stalled() {
            let may_stream = self.misses.is_empty() && self.backlog.is_clear();
            let size = self.captured.len() + splice.position() - self.mark;
            if may_stream && (!has_more_keys || size > MAX_UNDECIDED.min(limit / 2)) {
                self.stream(splice);
            }
            self.collect(splice);
            if self.memory() > limit {
                self.let_go(cx, Event::Full, splice);
            }
            self.advance(cx);
            self.backlog.release(splice, &mut self.settled);
        }
        self.mark = 0;
    }

    /// Ends every wait and lets all replies go, so that the server's next bytes are the client's next.
    pub fn let_go(&mut self, cx: &HoldContext, how: Event, splice: &mut Splice) {
        self.backlog.finish_all(cx, how);
        self.stream(splice);
        self.collect(splice);
        self.backlog.release(splice, &mut self.settled);
        self.mark = splice.position();
        self.alarm = None;
    }

    /// The server will send no more. Every reply that it has given in full is let go.
    pub fn server_ended(&mut self, cx: &HoldContext, splice: &mut Splice) {
        if self.is_repeating() && self.stage != Passing::Streaming {
            self.collect(splice);
            self.captured.clear();
            self.stage = Passing::Between;
            self.backlog.abandon_repeat();
        }
        self.let_go(cx, Event::Interrupted, splice);
    }

    /// Stops capturing the passing group's reply. No group before it may be waiting.
    fn stream(&mut self, splice: &mut Splice) {
        if let Passing::Capturing { sent } = self.stage {
            if !self.captured.is_empty() {
                self.collect(splice);
                self.backlog.push(std::mem::take(&mut self.captured), None);
            }
            // What the rest of it will say is not known yet.
            self.backlog.batch_missed(sent);
            self.stage = Passing::Streaming;
        }
    }

    /// Takes the output since the mark out of the stream, unless it can go straight to the client.
    #[inline]
    fn collect(&mut self, splice: &mut Splice) {
        match self.stage {
            Passing::Capturing { .. } => splice.divert(self.mark, &mut self.captured),
            _ if self.backlog.is_clear() => {}
            _ => {
                let mut bytes = Vec::new();
                splice.divert(self.mark, &mut bytes);
                self.backlog.push(bytes, None);
            }
        }
        self.mark = splice.position();
    }

    /// The reply to one of the client's groups is complete.
    #[inline]
    fn end_group(&mut self, cx: &HoldContext, requests: &[u8], splice: &mut Splice) {
        match self.stage {
            Passing::Capturing { sent }
                if self.misses.is_empty() && self.captured.is_empty() && self.backlog.is_clear() =>
            {
                if self.absence != Absence::None {
                    self.backlog.batch_missed(sent);
                }
            }
            Passing::Capturing { sent } => {
                self.collect(splice);
                let (misses, absence) = (std::mem::take(&mut self.misses), self.absence);
                let status = match absence {
                    Absence::MadeUp => Status::Final,
                    _ if misses.is_empty() => Status::Ready,
                    _ => Status::New,
                };
                let keys = groups::keys_of(cx.client, requests);
                let group = HeldGroup { requests: requests.to_vec(), keys, sent, misses, absence, status };
                self.backlog.push(std::mem::take(&mut self.captured), Some(Box::new(group)));
            }
            Passing::Streaming | Passing::Between => self.settled.append(&mut self.misses),
        }
        self.stage = Passing::Between;
    }

    /// The reply to the repeat of a group is complete, and takes the place of its first one.
    fn end_repeat(&mut self, cx: &HoldContext, splice: &mut Splice) {
        self.collect(splice);
        self.answered_again = 0;
        if let Some(mut group) = self.backlog.take_repeated() {
            group.absence = self.absence;
            group.answered_again(cx);
            match self.stage {
                Passing::Capturing { .. } => self.backlog.push(std::mem::take(&mut self.captured), Some(group)),
                Passing::Streaming | Passing::Between => self.settled.append(&mut group.misses),
            }
        }
        self.backlog.resume();
        self.stage = Passing::Between;
    }
}
