//! One direction of a relay.
//!
//! Bytes are read into the thread's scratch space and written straight from it, so a connection has
//! no buffer of its own. What the sink will not take is kept, and the source is not read until it
//! is gone: a stalled peer costs one read's worth of memory.

use std::cell::RefCell;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::ReadBuf;

use crate::resp::Splice;
use crate::transport::Stream;

/// Megabyte values cost a third more CPU with half of this, and no less with four times as much.
const READ_SIZE: usize = 256 << 10;

/// Scratch space for edited output that is kept between reads: enough for the largest local answer.
const EDITED_KEPT: usize = 4 << 20;

thread_local! {
    static INPUT: RefCell<Box<[u8]>> = RefCell::new(vec![0; READ_SIZE].into());
    static EDITED: RefCell<BytesMut> = RefCell::default();
}

/// What the pipeline wants of one turn.
#[derive(Clone, Copy)]
pub struct Turn {
    pub may_read: bool,
    /// It may have something to send even if nothing is read.
    pub has_more: bool,
}

/// How far a direction has come in ending.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Flow {
    #[default]
    Open,
    /// The source has closed or failed. What remains is being sent.
    Draining,
    /// The end has been passed on.
    Finished,
}

#[derive(Default)]
pub struct Direction {
    /// Read, but not yet usable: part of a line, or of a value that has to be seen whole.
    carry: Vec<u8>,
    /// The carry was left unexamined, and is worth offering again by itself.
    has_backlog: bool,
    unsent: Bytes,
    /// The size of the buffer behind `unsent`.
    unsent_size: usize,
    is_flushed: bool,
    pub flow: Flow,
    /// The sink failed. What remains is discarded, so that the other direction can finish.
    has_sink_failed: bool,
    /// Bytes sent since the owner last took this count.
    pub sent: u64,
}

impl Direction {
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.flow != Flow::Open
    }

    /// Reads no more from the source.
    pub fn end(&mut self) {
        if self.flow == Flow::Open {
            self.flow = Flow::Draining;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.carry.is_empty() && self.unsent.is_empty()
    }

    /// The bytes that it has buffered.
    #[inline]
    pub fn memory(&self) -> usize {
        self.carry.capacity() + self.unsent_size
    }

    /// Sends `bytes` next, then goes on with the carry. Nothing else may be unsent.
    pub fn queue(&mut self, bytes: Vec<u8>) {
        self.sent += bytes.len() as u64;
        (self.unsent, self.is_flushed, self.has_backlog) = (bytes.into(), false, true);
    }

    /// Reads once, shows the bytes to `follow`, and sends the result. `Pending` means that nothing moved.
    #[inline]
    pub fn poll_turn(
        &mut self,
        cx: &mut Context,
        source: &mut Stream,
        sink: &mut Stream,
        turn: Turn,
        follow: impl FnOnce(&mut Splice, bool),
    ) -> Poll<()> {
        ready!(self.poll_flush(cx, sink));
        let has_backlog = std::mem::take(&mut self.has_backlog);
        let turn = Turn { may_read: turn.may_read && !has_backlog, has_more: turn.has_more || has_backlog };
        if self.has_ended() && !turn.has_more && self.carry.is_empty() {
            return self.poll_finish(cx, sink);
        }
        INPUT.with_borrow_mut(|buffer| {
            let mut read = ReadBuf::new(buffer);
            let polled = if turn.may_read && !self.has_ended() {
                source.as_mut().poll_read(cx, &mut read)
            } else {
                Poll::Pending
            };
            if polled.is_ready() && read.filled().is_empty() {
                self.end();
            }
            if polled.is_pending() && !turn.has_more && !self.has_ended() {
                return Poll::Pending;
            }
            let has_passed = self.pass(cx, sink, read.filled(), follow);
            if has_passed || polled.is_ready() || has_backlog { Poll::Ready(()) } else { Poll::Pending }
        })
    }

    /// Shows the carry and `bytes` to `follow`, and sends the result. Nothing may be unsent. Returns whether anything moved.
    #[inline]
    pub fn pass(
        &mut self,
        cx: &mut Context,
        sink: &mut Stream,
        bytes: &[u8],
        follow: impl FnOnce(&mut Splice, bool),
    ) -> bool {
        EDITED.with_borrow_mut(|edited| {
            let mut carry = std::mem::take(&mut self.carry);
            if !carry.is_empty() {
                carry.extend_from_slice(bytes);
            }
            let input = if carry.is_empty() { bytes } else { &carry };
            let mut splice = Splice::new(input, edited);
            follow(&mut splice, self.has_ended());
            let (output, used) = splice.finish();
            let has_moved = used > 0 || !output.is_empty();
            if !output.is_empty() {
                self.send(cx, sink, output);
            }
            self.carry = if used == 0 && !carry.is_empty() { carry } else { input[used..].to_vec() };
            if edited.capacity() > EDITED_KEPT {
                *edited = BytesMut::new();
            }
            has_moved
        })
    }

    #[inline]
    fn send(&mut self, cx: &mut Context, sink: &mut Stream, output: &[u8]) {
        self.sent += output.len() as u64;
        self.is_flushed = false;
        let written = match self.poll_write(cx, sink, output) {
            Poll::Ready(written) => written,
            Poll::Pending => 0,
        };
        if written < output.len() {
            (self.unsent, self.unsent_size) = (Bytes::copy_from_slice(&output[written..]), output.len() - written);
        }
    }

    #[inline]
    fn poll_write(&mut self, cx: &mut Context, sink: &mut Stream, bytes: &[u8]) -> Poll<usize> {
        if !self.has_sink_failed {
            match ready!(sink.as_mut().poll_write(cx, bytes)) {
                Ok(written @ 1..) => return Poll::Ready(written),
                _ => self.has_sink_failed = true,
            }
        }
        Poll::Ready(bytes.len())
    }

    #[inline]
    pub fn poll_flush(&mut self, cx: &mut Context, sink: &mut Stream) -> Poll<()> {
        if self.is_flushed {
            return Poll::Ready(());
        }
        while !self.unsent.is_empty() {
            let written = ready!(self.poll_write(cx, sink, &self.unsent.clone()));
            self.unsent.advance(written);
        }
        (self.unsent, self.unsent_size) = (Bytes::new(), 0);
        self.has_sink_failed = self.has_sink_failed || ready!(sink.as_mut().poll_flush(cx)).is_err();
        self.is_flushed = true;
        Poll::Ready(())
    }

    /// Passes on the end of the source, as a half-close.
    fn poll_finish(&mut self, cx: &mut Context, sink: &mut Stream) -> Poll<()> {
        if self.flow == Flow::Finished {
            return Poll::Pending;
        }
        if !self.has_sink_failed {
            self.has_sink_failed = ready!(sink.as_mut().poll_shutdown(cx)).is_err();
        }
        self.flow = Flow::Finished;
        Poll::Ready(())
    }
}
