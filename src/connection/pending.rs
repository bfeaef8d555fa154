//! The replies that a connection is waiting for, in order.
//!
//! Bookkeeping never stops a read. Past its limit in bytes, the queue keeps only what pairing cannot do
//! without, and other requests collapse into a count of replies to pass unexamined.

use std::collections::VecDeque;

use super::change::Change;
use crate::base::clock::Moment;
use crate::cluster::rewrite::Form;
use crate::resp::{Channels, Read, WriteKind};

/// Bytes of entries, keys and local answers: the largest value in the local cache, and room beside it.
pub const MAX_BYTES: usize = 2 << 20;

/// Bytes past twice the limit for entries that cannot collapse, such as SELECT and AUTH.
const RESERVE: usize = 256 << 10;

/// Buffers up to this size stay with an idle connection.
const KEPT_WHEN_IDLE: usize = 512;

/// What a command may have done to keys that it is not known to name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    None,
    Writes,
    /// Changes that the server does not report to those who track keys.
    Swaps,
}

/// Most entries stand for one value from the server. Those that say so stand for none.
#[derive(Debug)]
pub enum Expected {
    /// So many replies that need no attention.
    Plain {
        count: u64,
        effect: Effect,
    },
    /// The reply to a read, whose key is the next `len` bytes.
    Read {
        len: u16,
        kind: Read,
        may_intervene: bool,
    },
    /// The head of an array whose elements are the entries after it.
    Array(u32),
    /// No value. The command that follows writes a key, which is the next `len` bytes.
    Written {
        len: u16,
        kind: WriteKind,
        sent: Moment,
    },
    /// No value from the server. The client gets the next so many bytes.
    Local(usize),
    /// The reply to MULTI, which the request side assumes to be OK.
    Multi,
    Change(Box<Change>),
    /// One confirmation for each channel. A bare unsubscribe has none `left`, and is confirmed until no
    /// subscription of its kind remains.
    Confirmations {
        channels: Channels,
        subscribes: bool,
        left: u32,
    },
    Announce(Form),
    /// The reply to a command that a feature injected, with that feature's name for it.
    Injected(u8),
    /// No value. A feature wants to know when the replies come to this place.
    Marker(Marker),
    /// No value. Requests were not followed beyond here.
    Passthrough,
}

/// The bounds of a read group, which is one or more reads that could be sent again together.
#[derive(Clone, Copy, Debug)]
pub enum Marker {
    /// The group's batch arrived then.
    GroupStart { sent: Moment },
    /// No read before this place may be sent again. It ends any group.
    Barrier,
    /// The group's requests, as the client sent them, are the next `len` bytes.
    GroupEnd { len: u32 },
}

impl Expected {
    pub const ONE: Self = Self::Plain { count: 1, effect: Effect::None };
    pub const UNKNOWN_WRITE: Self = Self::Plain { count: 1, effect: Effect::Writes };

    /// How many of the queue's bytes belong to this entry.
    #[inline]
    fn len(&self) -> usize {
        match *self {
            Self::Read { len, .. } | Self::Written { len, .. } => len.into(),
            Self::Marker(Marker::GroupEnd { len }) => len as usize,
            Self::Local(len) => len,
            _ => 0,
        }
    }
}

#[derive(Default)]
pub struct PendingReplies {
    entries: VecDeque<Expected>,
    bytes: Vec<u8>,
    /// Bytes before this belong to entries that are gone.
    spent: usize,
    /// The memory of the [`Change`]s among the entries.
    boxed: usize,
    limit: usize,
    /// The limit, or more while entries remain that came in under a higher one.
    admitted: usize,
    /// Entries ever removed. An entry's position is the number of entries ever added, itself included.
    removed: u64,
    last_change: u64,
    last_non_read: u64,
}

impl PendingReplies {
    pub fn with_limit(limit: usize) -> Self {
        Self { limit, admitted: limit, ..Self::default() }
    }

    /// Sets the limit for further entries. Those that are here already do not count against a lower one.
    #[inline]
    pub fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
        self.admitted = self.admitted.min(self.size()).max(limit);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The position of the last entry.
    #[inline]
    pub fn end(&self) -> u64 {
        self.removed + self.entries.len() as u64
    }

    /// The position of the last entry that has been removed.
    #[inline]
    pub fn passed(&self) -> u64 {
        self.removed
    }

    #[inline]
    pub fn has_passed(&self, position: u64) -> bool {
        self.removed >= position
    }

    /// Whether no pending reply can change the connection's state.
    #[inline]
    pub fn is_settled(&self) -> bool {
        self.has_passed(self.last_change)
    }

    #[inline]
    pub fn holds_only_reads(&self) -> bool {
        self.has_passed(self.last_non_read)
    }

    #[inline]
    fn size(&self) -> usize {
        self.entries.len() * size_of::<Expected>() + self.bytes.len() - self.spent + self.boxed
    }

    /// The bytes that are left for entries that could collapse.
    #[inline]
    pub fn room(&self) -> usize {
        self.limit.saturating_sub(self.size())
    }

    /// Whether even entries that cannot collapse no longer fit.
    #[inline]
    pub fn overflows(&self) -> bool {
        self.size() > 2 * self.admitted + RESERVE
    }

    #[inline]
    pub fn memory(&self) -> usize {
        self.entries.capacity() * size_of::<Expected>() + self.bytes.capacity() + self.boxed
    }

    #[inline]
    pub fn push(&mut self, expected: Expected) {
        let is_full = self.room() == 0;
        match (self.entries.back_mut(), &expected) {
            (Some(Expected::Plain { count, effect }), Expected::Plain { count: more, effect: other })
                if effect == other || is_full =>
            {
                (*count, *effect) = (*count + more, (*effect).max(*other));
            }
            (Some(Expected::Local(len)), Expected::Local(more)) => return *len += more,
            (_, Expected::Read { .. } | Expected::Local(_) | Expected::Array(_) | Expected::Marker(_)) => {
                return self.entries.push_back(expected);
            }
            (_, Expected::Change(_) | Expected::Confirmations { .. }) => {
                self.boxed += if let Expected::Change(change) = &expected { change.memory() } else { 0 };
                self.entries.push_back(expected);
                self.last_change = self.end();
            }
            _ => self.entries.push_back(expected),
        }
        self.last_non_read = self.end();
    }

    /// Adds an entry that stands for no plain reply, with its bytes.
    #[inline(always)]
    pub fn push_with(&mut self, expected: Expected, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.entries.push_back(expected);
    }

    pub fn raise_last_effect(&mut self, to: Effect) {
        if let Some(Expected::Plain { effect, .. }) = self.entries.back_mut() {
            *effect = to;
        }
    }

    /// Queues the reply that `write` appends, unless it returns false. It is told the length to stay within.
    #[inline]
    pub fn push_local(&mut self, write: impl FnOnce(&mut Vec<u8>, usize) -> bool) -> bool {
        let (start, room) = (self.bytes.len(), self.room());
        let is_written = write(&mut self.bytes, start + room);
        if is_written {
            self.push(Expected::Local(self.bytes.len() - start));
        } else {
            self.bytes.truncate(start);
        }
        is_written
    }

    /// Appends the reply to an EXEC of `commands` commands, whose own replies are in `queued`.
    pub fn push_transaction(&mut self, commands: u32, mut queued: Self) {
        if queued.size() < self.room() {
            self.push(Expected::Array(commands));
            self.bytes.extend(queued.bytes);
            return queued.entries.into_iter().for_each(|expected| self.push(expected));
        }
        let unexamined = || Expected::Plain { count: 1, effect: Effect::Swaps };
        if queued.is_settled() {
            return self.push(unexamined());
        }
        self.push(Expected::Array(commands));
        while let Some(expected) = queued.pop() {
            match expected {
                Expected::Change(_) => self.push(expected),
                Expected::Written { .. } => {}
                Expected::Array(elements) => {
                    queued.discard(elements);
                    self.push(unexamined());
                }
                _ => self.push(unexamined()),
            }
        }
    }

    /// Forgets the elements of an array. Returns whether any of them would have changed the connection's state.
    pub fn discard(&mut self, mut elements: u32) -> bool {
        let mut has_change = false;
        while elements > 0 {
            match self.pop() {
                Some(Expected::Written { .. }) => {}
                Some(Expected::Array(nested)) => elements = elements - 1 + nested,
                Some(expected) => {
                    has_change |= matches!(expected, Expected::Change(_));
                    elements -= 1;
                }
                None => break,
            }
        }
        has_change
    }

    #[inline]
    pub fn front(&self) -> Option<&Expected> {
        self.entries.front()
    }

    pub fn front_mut(&mut self) -> Option<&mut Expected> {
        self.entries.front_mut()
    }

    /// The first `len` bytes, which belong to the front entry.
    #[inline]
    pub fn front_bytes(&self, len: usize) -> &[u8] {
        &self.bytes[self.spent..][..len]
    }

    /// Removes the front entry, or one reply of a count.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Expected> {
        if let Some(Expected::Plain { count: count @ 2.., effect }) = self.entries.front_mut() {
            *count -= 1;
            return Some(Expected::Plain { count: 1, effect: *effect });
        }
        let expected = self.entries.pop_front()?;
        self.removed += 1;
        self.spent += expected.len();
        if let Expected::Change(change) = &expected {
            self.boxed -= change.memory();
        }
        Some(expected)
    }

    /// Drops the bytes of removed entries, once they are the larger part.
    #[inline]
    pub fn compact(&mut self) {
        if self.spent > self.bytes.len() / 2 {
            self.bytes.drain(..std::mem::take(&mut self.spent));
        }
    }

    /// Whether the server's replies alone would not be what the client asked for.
    pub fn is_edited(&self) -> bool {
        self.entries.iter().any(|entry| matches!(entry, Expected::Local(_) | Expected::Injected(_)))
    }

    #[inline]
    pub fn is_bloated(&self) -> bool {
        self.memory() > KEPT_WHEN_IDLE
    }

    pub fn trim(&mut self) {
        self.entries.shrink_to_fit();
        self.bytes.shrink_to_fit();
    }
}
