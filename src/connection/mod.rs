//! One client's protocol state: the replies it is waiting for, its login, its database and its mode.
//!
//! A [`Connection`] is told of each request, and shown the server's bytes in pieces of any size. It pairs
//! them and reports what it finds to a [`ReplyObserver`]. It knows no feature and touches no socket.
//!
//! Forwarding never depends on understanding. Once replies cannot be paired with requests, the
//! connection goes into passthrough, where bytes are relayed unread.

mod change;
mod pending;
mod pubsub;
mod replies;
mod requests;
mod session;

pub use pending::{Effect, Expected, MAX_BYTES, Marker, PendingReplies};
pub use replies::{ReadAction, ReadReply, Replies, ReplyObserver, WriteReply};
pub use session::Session;

use crate::base::context::ClientContext;
use crate::resp::{Splice, encode};

/// What the server does with the next request.
enum Mode {
    Normal,
    Transaction(Box<Transaction>),
    /// Requests are no longer followed, for this reason.
    Passthrough(&'static str),
}

/// The commands queued since MULTI, with the replies that EXEC will bring for them.
struct Transaction {
    commands: u32,
    pending: PendingReplies,
}

/// A request that applies to the next one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Prefix {
    None,
    Asking,
    /// CLIENT CACHING.
    Caching,
}

/// What the client has asked its reads to do beside reading. Each includes the one before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ReadMode {
    Plain,
    /// Those behind CLIENT CACHING are tracked.
    OptIn,
    /// Tracking of any read, NO-TOUCH or sharded subscriptions.
    Special,
}

pub struct Connection {
    pub session: Session,
    pub pending: PendingReplies,
    mode: Mode,
    /// The client has watched keys and has not yet sent EXEC, DISCARD or UNWATCH.
    is_watching: bool,
    /// The position of the reply that ends the last WATCH.
    watch_end: u64,
    prefix: Prefix,
    read_mode: ReadMode,
    has_spoken: bool,
    /// Redis 8 sends no reply to a failed login behind other requests. Until as many replies as
    /// requests have come, any of them may be the next request's, and nothing is concluded from them.
    is_in_doubt: bool,
}

impl Connection {
    pub fn new(client: ClientContext) -> Self {
        Self {
            session: Session::new(client),
            pending: PendingReplies::with_limit(MAX_BYTES),
            mode: Mode::Normal,
            is_watching: false,
            watch_end: 0,
            prefix: Prefix::None,
            read_mode: ReadMode::Plain,
            has_spoken: false,
            is_in_doubt: false,
        }
    }

    #[inline]
    pub fn client(&self) -> &ClientContext {
        &self.session.client
    }

    /// Whether keepwarm may answer or share the next request, or inject one before it. That is so only while the
    /// request stands by itself, and its login, database and protocol are certain.
    #[inline]
    pub fn may_intervene(&self) -> bool {
        self.may_repeat() && self.prefix == Prefix::None && self.read_mode == ReadMode::Plain
    }

    #[inline]
    pub fn prefix(&self) -> Prefix {
        self.prefix
    }

    /// Whether the next request, if it is a read, could be sent again later to the same effect.
    #[inline]
    pub fn may_repeat(&self) -> bool {
        matches!(self.mode, Mode::Normal)
            && !(self.is_watching || self.is_in_doubt)
            && self.prefix != Prefix::Caching
            && self.read_mode != ReadMode::Special
            && self.pending.is_settled()
            && !self.session.subscriptions.any()
    }

    /// The database that the next request will act on, unless a change of it is under way.
    pub fn known_db(&self) -> Option<u32> {
        let is_queued = matches!(&self.mode, Mode::Transaction(open) if !open.pending.is_settled());
        (self.pending.is_settled() && !self.is_in_doubt && !is_queued).then_some(self.client().upstream().db)
    }

    #[inline]
    pub fn is_in_transaction(&self) -> bool {
        matches!(self.mode, Mode::Transaction(_))
    }

    /// Whether the server may be watching keys for this client.
    #[inline]
    pub fn is_watching(&self) -> bool {
        self.is_watching || !self.pending.has_passed(self.watch_end)
    }

    /// Why requests are no longer followed, if that is so.
    #[inline]
    pub fn passthrough(&self) -> Option<&'static str> {
        match self.mode {
            Mode::Passthrough(reason) => Some(reason),
            _ => None,
        }
    }

    /// Stops following requests now, and replies once those already pending have come.
    #[cold]
    pub fn enter_passthrough(&mut self, reason: &'static str) {
        if self.passthrough().is_none() {
            self.mode = Mode::Passthrough(reason);
            self.pending.push(Expected::Passthrough);
        }
    }

    /// Sends a command of keepwarm's. Its reply goes to [`ReplyObserver::injected`], and not to the client.
    pub fn inject(&mut self, tag: u8, command: &[&[u8]], splice: &mut Splice) {
        encode(splice.insert(), command);
        self.pending.push(Expected::Injected(tag));
    }

    /// Concludes nothing from the replies that are pending now, and intervenes again only after them.
    pub fn doubt(&mut self) {
        self.is_in_doubt = true;
    }

    #[inline]
    pub fn memory(&self) -> usize {
        self.pending.memory() + if let Mode::Transaction(open) = &self.mode { open.pending.memory() } else { 0 }
    }
}
