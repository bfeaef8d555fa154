//! The Redis protocol: scanners, the table of commands, and edits that leave all other bytes alone.
//!
//! Everything here builds on [`head`], which reads the first line of one value. The scanners
//! ([`RequestScanner`], [`Frame`]) resume at any byte and never hold a value; [`Value`] is the
//! parsed form of the few small replies that keepwarm has to understand.

mod command;
mod frame;
mod head;
mod inline;
mod read;
mod request;
mod splice;
mod value;
mod write;

use bytes::BytesMut;
use redis_protocol::resp2::{encode::extend_encode_borrowed, types::BorrowedFrame};
use smallvec::SmallVec;

pub use command::{Channels, Command};
pub use frame::Frame;
pub use head::{Head, Stop, head, integer};
pub use read::{Found, Read};
pub use request::{Request, RequestScanner, Scanned};
pub use splice::Splice;
pub use value::{Body, Value};
pub use write::{Keys, RelativeTtl, SetOptions, TtlWrite, WriteKind};

/// The protocol version that a connection speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Protocol {
    Resp2,
    Resp3,
}

impl Protocol {
    /// The server's reply to a read of a missing key.
    pub fn null(self) -> &'static [u8] {
        match self {
            Self::Resp2 => b"$-1\r\n",
            Self::Resp3 => b"_\r\n",
        }
    }
}

/// Appends a command to `out`.
pub fn encode(out: &mut BytesMut, args: &[&[u8]]) {
    let args: SmallVec<[_; 8]> = args.iter().map(|arg| BorrowedFrame::BulkString(arg)).collect();
    let end =
        extend_encode_borrowed(out, &BorrowedFrame::Array(&args), false).expect("the encoder sizes the buffer itself");
    // It can reserve more than it writes.
    out.truncate(end);
}
