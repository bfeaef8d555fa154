//! Tells published messages, subscription confirmations and other pushes from replies.
//!
//! A subscribe command gets one confirmation for each channel and no reply of its own. In RESP2
//! these and messages are ordinary arrays, told apart by their first word.

use bytes::Bytes;
use redis_protocol::redis_keyslot;

use super::pending::{Expected, PendingReplies};
use crate::cluster::rewrite::Form;
use crate::resp::{Channels, Frame, Head, Protocol, Stop, Value, head, integer};

/// A confirmation holds one channel name.
const MAX_CONFIRMATION: usize = 1 << 20;

/// A Sentinel event holds two names and two addresses.
const MAX_EVENT: usize = 2 << 10;

/// A notice of maintenance can list the slots of a whole cluster.
const MAX_NOTICE: usize = 1 << 20;

#[derive(Default)]
pub struct Subscriptions {
    /// How many there are of each kind.
    counts: [i64; 3],
    /// The slot of a sharded channel whose end has just been taken as the reply to SUNSUBSCRIBE.
    just_left: Option<u16>,
}

/// What a frame turned out to be.
pub enum Heard {
    Reply,
    /// It answers no request, and streams by.
    Aside,
    /// A whole frame of this size that has been dealt with.
    Confirmation(usize),
    /// A whole frame of this size that may name a node.
    Announcement(Form, usize),
}

impl Subscriptions {
    #[inline]
    pub fn any(&self) -> bool {
        self.counts != [0; 3]
    }

    /// Classifies the frame at the start of `bytes`, whose head is `first` and takes `size` bytes.
    #[inline]
    pub fn hear(
        &mut self,
        first: Head,
        size: usize,
        bytes: &[u8],
        protocol: Protocol,
        pending: &mut PendingReplies,
    ) -> Result<Heard, Stop> {
        let may_be_push = match first {
            Head::Aggregate { kind: b'>', len: 1.. } => true,
            Head::Aggregate { kind: b'*', len: 3 | 4 } if protocol == Protocol::Resp2 => {
                self.any() || matches!(pending.front(), Some(Expected::Confirmations { .. }))
            }
            _ => false,
        };
        let heard = match may_be_push {
            true => self.hear_push(bytes, size, pending)?,
            false if first.is_aside() => Heard::Aside,
            false => Heard::Reply,
        };
        match (&heard, self.just_left) {
            (Heard::Reply, Some(slot)) => {
                self.just_left = None;
                Ok(if is_late_refusal(bytes, slot, pending) {
                    Heard::Announcement(Form::Redirect, size)
                } else {
                    heard
                })
            }
            _ => Ok(heard),
        }
    }

    fn hear_push(&mut self, frame: &[u8], head_size: usize, pending: &mut PendingReplies) -> Result<Heard, Stop> {
        let (channels, subscribes) = match first_word(&frame[head_size..])? {
            b"message" | b"pmessage" => {
                // A small message on a channel that starts with `+` or `-` may be a Sentinel's event.
                let is_event = |size: &usize| frame[..*size].windows(2).any(|pair| matches!(pair, b"\n+" | b"\n-"));
                let size = Frame::measure_within(frame, MAX_EVENT)?.filter(is_event);
                return Ok(size.map_or(Heard::Aside, |size| Heard::Announcement(Form::Event, size)));
            }
            b"MOVING" | b"SMIGRATED" if frame[0] == b'>' => {
                let size = Frame::measure_within(frame, MAX_NOTICE)?;
                return Ok(size.map_or(Heard::Aside, |size| Heard::Announcement(Form::Maintenance, size)));
            }
            b"smessage" => return Ok(Heard::Aside),
            b"subscribe" => (Channels::Named, true),
            b"psubscribe" => (Channels::Patterns, true),
            b"ssubscribe" => (Channels::Sharded, true),
            b"unsubscribe" => (Channels::Named, false),
            b"punsubscribe" => (Channels::Patterns, false),
            b"sunsubscribe" => (Channels::Sharded, false),
            _ => return Ok(if frame[0] == b'>' { Heard::Aside } else { Heard::Reply }),
        };
        let size = Frame::measure_within(frame, MAX_CONFIRMATION)?.ok_or(Stop::Malformed)?;
        let value = Value::parse(&Bytes::copy_from_slice(&frame[..size])).ok_or(Stop::Malformed)?;
        let [_, channel, total] = value.items() else { return Err(Stop::Malformed) };
        let remaining = self.confirm(channels, total.integer().ok_or(Stop::Malformed)?);
        let is_sharded_end = channels == Channels::Sharded && !subscribes;
        match pending.front_mut() {
            Some(Expected::Confirmations { channels: asked, subscribes: to_subscribe, left })
                if (*asked, *to_subscribe) == (channels, subscribes) =>
            {
                if *left > 1 {
                    *left -= 1;
                } else if *left == 1 || remaining == 0 {
                    self.just_left = channel.bytes().filter(|_| is_sharded_end && *left == 1).map(redis_keyslot);
                    pending.pop();
                }
            }
            // A slot that moves ends its subscriptions unasked.
            _ if is_sharded_end => {}
            _ => return Err(Stop::Malformed),
        }
        Ok(Heard::Confirmation(size))
    }

    /// The server counts named channels and patterns together, and sharded channels apart.
    fn confirm(&mut self, channels: Channels, total: i64) -> i64 {
        let [named, patterns, _] = self.counts;
        self.counts[channels as usize] = match channels {
            Channels::Named => total.saturating_sub(patterns),
            Channels::Patterns => total.saturating_sub(named),
            Channels::Sharded => total,
        };
        self.counts[channels as usize]
    }
}

/// When a slot moves while a SUNSUBSCRIBE is on its way, the server first ends the subscription unasked and
/// then refuses the request. The first was taken for the reply, so this refusal answers nothing.
#[cold]
fn is_late_refusal(reply: &[u8], slot: u16, pending: &PendingReplies) -> bool {
    let moved = reply.strip_prefix(b"-MOVED ").and_then(|rest| integer(rest.split(|&byte| byte == b' ').next()?));
    moved == Some(slot.into()) || (pending.is_empty() && reply.starts_with(b"-"))
}

/// The first element of an aggregate, if it is a short string.
fn first_word(elements: &[u8]) -> Result<&[u8], Stop> {
    match head(elements)? {
        (Head::Blob { len: len @ ..=12, .. }, size) => {
            Frame::measure(elements).map(|_| &elements[size..][..len as usize])
        }
        (Head::Line { kind: b'+', whole: true }, size) => Ok(elements[1..size].trim_ascii_end()),
        _ => Ok(&[]),
    }
}
