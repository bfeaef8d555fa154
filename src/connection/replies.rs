//! The server's side: pairs each reply with its request, and tells an observer what it finds.

use bytes::Bytes;

use super::pubsub::Heard;
use super::{Connection, Effect, Expected, Marker, Mode, PendingReplies, Session};
use crate::base::clock::Moment;
use crate::base::context::ClientContext;
use crate::cluster::rewrite::{Announcement, Form};
use crate::resp::{Found, Frame, Head, Read, Splice, Stop, Value, WriteKind, head};

/// CLUSTER SLOTS for 16,384 ranges with four replicas each is smaller.
const MAX_ANNOUNCEMENT: usize = 16 << 20;

const UNPAIRED: &str = "a reply did not fit its request";

/// What the server said about one key that was read.
pub struct ReadReply<'a> {
    pub key: &'a [u8],
    pub kind: Read,
    pub found: Found,
    /// The length of the value, if it is one string.
    pub len: Option<u64>,
    /// The bytes that have come, from the start of the reply on. They may end before it or after it.
    pub bytes: &'a [u8],
    /// Whether [`Connection::may_intervene`] held for the request.
    pub may_intervene: bool,
    /// False under CLIENT NO-TOUCH, and for a read that sets the TTL itself.
    pub touches: bool,
}

impl<'a> ReadReply<'a> {
    /// The whole reply, if it is one string and all of it has come.
    #[inline]
    pub fn string(&self) -> Option<&'a [u8]> {
        self.bytes.get(..self.size()?)
    }

    /// The size of the reply, if it is one string.
    #[inline]
    pub fn size(&self) -> Option<usize> {
        let len = usize::try_from(self.len?).ok()?;
        Some("$\r\n\r\n".len() + len.checked_ilog10().unwrap_or(0) as usize + 1 + len)
    }
}

/// What the server said about one key that was written.
pub struct WriteReply<'a> {
    pub key: &'a [u8],
    pub kind: WriteKind,
    /// Whether the reply shows that it took effect.
    pub is_applied: bool,
    /// When its batch arrived.
    pub sent: Moment,
}

/// What is to become of the reply to a read.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ReadAction {
    #[default]
    Pass,
    /// It passes, and [`ReplyObserver::value_bytes`] is shown all of it.
    Inspect,
    /// The client is told that the key is missing.
    ReplaceWithNull,
}

/// Is told what the replies say, before the client can see them.
pub trait ReplyObserver {
    fn read(&mut self, session: &mut Session, reply: ReadReply) -> ReadAction;

    /// Any command has been answered with this error.
    fn command_failed(&mut self, error: &[u8]);

    /// That command was a read.
    fn read_failed(&mut self, error: &[u8]);

    /// The next piece of a reply that is being inspected.
    fn value_bytes(&mut self, client: &ClientContext, bytes: &[u8]);

    fn written(&mut self, client: &ClientContext, reply: WriteReply);

    /// A command has been answered that may have changed keys which it does not name.
    fn effect(&mut self, client: &ClientContext, effect: Effect);

    /// A push is about to pass.
    fn aside(&mut self, client: &ClientContext, splice: &mut Splice);

    /// The login, the database or the protocol may have changed.
    fn session_changed(&mut self, session: &Session);

    /// The server has no room for this connection.
    fn server_full(&mut self, client: &ClientContext);

    fn injected(&mut self, tag: u8, reply: &Value);

    /// The replies have come to a marker, whose bytes these are.
    fn marker(&mut self, client: &ClientContext, marker: Marker, bytes: &[u8], splice: &mut Splice);

    /// A reply that names nodes is about to be taken out of the stream.
    fn announcing(&mut self, client: &ClientContext, splice: &mut Splice);
}

/// Where the scan of the server's bytes stands.
#[derive(Default)]
pub struct Replies {
    frame: Frame,
    action: ReadAction,
    /// The elements that are passing decide whether the read at the front of the queue was a hit.
    is_judging: bool,
    announcement: Option<Box<Announcement>>,
    is_unpaired: bool,
    is_broken: bool,
}

impl Replies {
    /// Follows bytes from the server. After it has `ended`, no more will come, and none are kept back.
    #[inline]
    pub fn follow(
        &mut self,
        connection: &mut Connection,
        splice: &mut Splice,
        ended: bool,
        to: &mut impl ReplyObserver,
    ) {
        while self.announcement.is_none() && !self.is_unpaired {
            match self.step(connection, splice, to) {
                Ok(()) => {}
                Err(Stop::Incomplete) => break,
                Err(Stop::Malformed) => self.lose_track(connection, UNPAIRED),
            }
        }
        connection.pending.compact();
        connection.is_in_doubt &= !connection.pending.is_empty() || connection.is_in_transaction();
        if self.announcement.is_none() && (self.is_unpaired || ended) {
            splice.pass_all();
        }
    }

    /// Whether no reply is partly through.
    #[inline]
    pub fn is_between(&self) -> bool {
        self.frame.is_done()
    }

    /// Whether replies are no longer followed.
    #[inline]
    pub fn is_unpaired(&self) -> bool {
        self.is_unpaired
    }

    /// Whether the pairing was lost amid keepwarm's own edits, so that only closing is safe.
    #[inline]
    pub fn is_broken(&self) -> bool {
        self.is_broken
    }

    /// A reply that names nodes. No later one passes until it is taken, and it must be sent before them.
    #[inline]
    pub fn take_announcement(&mut self) -> Option<Box<Announcement>> {
        self.announcement.take()
    }

    #[inline]
    fn step(
        &mut self,
        connection: &mut Connection,
        splice: &mut Splice,
        to: &mut impl ReplyObserver,
    ) -> Result<(), Stop> {
        if !self.frame.is_done() {
            self.follow_frame(connection, splice, to)?;
        }
        let Connection { pending, session, .. } = connection;
        match pending.front() {
            Some(&Expected::Local(len)) => {
                splice.insert().extend_from_slice(pending.front_bytes(len));
                pending.pop();
                return Ok(());
            }
            Some(&Expected::Marker(marker @ (Marker::GroupEnd { .. } | Marker::Barrier))) => {
                let len = if let Marker::GroupEnd { len } = marker { len as usize } else { 0 };
                to.marker(&session.client, marker, pending.front_bytes(len), splice);
                pending.pop();
                return Ok(());
            }
            Some(Expected::Passthrough) => return Err(Stop::Malformed),
            _ => {}
        }
        let (first, size) = head(splice.rest())?;
        match session.subscriptions.hear(first, size, splice.rest(), session.protocol, pending)? {
            Heard::Reply => return self.reply(first, size, connection, splice, to),
            Heard::Aside => {
                to.aside(&session.client, splice);
                self.begin_frame(first, size, ReadAction::Pass, splice);
            }
            Heard::Confirmation(size) => splice.pass(size),
            Heard::Announcement(form, size) => self.announce(&session.client, form, size, splice, to),
        }
        Ok(())
    }

    #[inline]
    fn begin_frame(&mut self, first: Head, size: usize, action: ReadAction, splice: &mut Splice) {
        (self.frame, self.action) = (Frame::after(first), action);
        if action == ReadAction::ReplaceWithNull { splice.cut(size) } else { splice.pass(size) }
    }

    #[inline]
    fn follow_frame(
        &mut self,
        connection: &mut Connection,
        splice: &mut Splice,
        to: &mut impl ReplyObserver,
    ) -> Result<(), Stop> {
        let size = self.frame.advance(splice.rest())?;
        match self.action {
            ReadAction::Pass => splice.pass(size),
            ReadAction::Inspect => {
                to.value_bytes(connection.client(), &splice.rest()[..size]);
                splice.pass(size);
            }
            ReadAction::ReplaceWithNull => splice.cut(size),
        }
        if !self.frame.is_done() {
            return Err(Stop::Incomplete);
        }
        if self.is_judging
            && let Some(&Expected::Read { kind, .. }) = connection.pending.front()
        {
            self.is_judging = false;
            report(connection, kind.judge_elements(self.frame.finds()), None, &[], to);
        }
        Ok(())
    }

    /// A reply begins with `first`, which takes `size` bytes.
    #[inline]
    fn reply(
        &mut self,
        first: Head,
        size: usize,
        connection: &mut Connection,
        splice: &mut Splice,
        to: &mut impl ReplyObserver,
    ) -> Result<(), Stop> {
        let (Connection { pending, session, .. }, bytes) = (&mut *connection, splice.rest());
        match pending.front() {
            Some(&Expected::Read { kind, .. }) if !first.is_error() => {
                let len = if let Head::Blob { len, .. } = first { Some(len) } else { None };
                let found = kind.judge(first, &bytes[..size]);
                let action = found.map_or(ReadAction::Pass, |found| report(connection, found, len, bytes, to));
                match action {
                    ReadAction::Pass => {}
                    ReadAction::Inspect => to.value_bytes(connection.client(), &bytes[..size]),
                    ReadAction::ReplaceWithNull => {
                        splice.insert().extend_from_slice(connection.session.protocol.null())
                    }
                }
                self.is_judging = found.is_none();
                self.begin_frame(first, size, action, splice);
                return Ok(());
            }
            Some(&Expected::Written { len, kind, sent }) => {
                let (key, is_applied) = (pending.front_bytes(len.into()), kind.is_applied(first, &bytes[..size]));
                to.written(&session.client, WriteReply { key, kind, is_applied, sent });
            }
            Some(&Expected::Marker(marker)) => to.marker(&session.client, marker, &[], splice),
            Some(&Expected::Injected(tag)) => {
                let size = Frame::measure(bytes)?;
                to.injected(tag, &Value::parse(&Bytes::copy_from_slice(&bytes[..size])).ok_or(Stop::Malformed)?);
                splice.cut(size);
            }
            _ => return self.other_reply(first, size, connection, splice, to),
        }
        pending.pop();
        Ok(())
    }

    fn other_reply(
        &mut self,
        first: Head,
        size: usize,
        connection: &mut Connection,
        splice: &mut Splice,
        to: &mut impl ReplyObserver,
    ) -> Result<(), Stop> {
        let bytes = splice.rest();
        let error = first.is_error().then_some(bytes);
        error.inspect(|error| to.command_failed(error));
        if error.is_some_and(|error| error.starts_with(b"-ERR max number of clients")) {
            to.server_full(connection.client());
        }
        let announcement = match *connection.pending.front().ok_or(Stop::Malformed)? {
            _ if matches!(first, Head::Line { kind: b'-', whole: true }) && Form::is_redirect(bytes) => {
                Some((Form::Redirect, size))
            }
            Expected::Announce(form) => Frame::measure_within(bytes, MAX_ANNOUNCEMENT)?.map(|size| (form, size)),
            _ => None,
        };
        match (connection.pending.pop(), first) {
            (Some(Expected::Plain { effect: effect @ (Effect::Writes | Effect::Swaps), .. }), _) => {
                to.effect(connection.client(), effect)
            }
            (Some(Expected::Read { .. }), _) => to.read_failed(bytes),
            (Some(Expected::Array(expected)), Head::Aggregate { kind: b'*', len }) if len == u64::from(expected) => {
                splice.pass(size);
                return Ok(());
            }
            (Some(Expected::Array(_)), Head::Aggregate { .. }) => return Err(Stop::Malformed),
            // Where MULTI was refused, the commands behind it have run already.
            (Some(Expected::Array(elements)), _) => {
                let may_have_run =
                    error.is_some_and(|error| !error.starts_with(b"-EXECABORT")) && announcement.is_none();
                if connection.pending.discard(elements) && may_have_run {
                    self.lose_track(connection, "the server refused its MULTI or EXEC");
                }
            }
            (Some(Expected::Multi), _) if error.is_some() => match &connection.mode {
                Mode::Transaction(open) if open.commands == 0 && connection.pending.is_empty() => {
                    connection.mode = Mode::Normal
                }
                _ => self.lose_track(connection, "the server refused its MULTI or EXEC"),
            },
            (Some(Expected::Confirmations { .. }), _) if error.is_none() => return Err(Stop::Malformed),
            (Some(Expected::Change(change)), _) => match connection.session.apply(*change, error) {
                Ok(true) => to.session_changed(&connection.session),
                Ok(false) => {}
                Err(reason) => self.lose_track(connection, reason),
            },
            _ => {}
        }
        match announcement {
            Some((form, size)) => self.announce(connection.client(), form, size, splice, to),
            None => self.begin_frame(first, size, ReadAction::Pass, splice),
        }
        Ok(())
    }

    /// Takes the next `size` bytes out of the stream if they name a node, to be sent once rewritten.
    fn announce(
        &mut self,
        client: &ClientContext,
        form: Form,
        size: usize,
        splice: &mut Splice,
        to: &mut impl ReplyObserver,
    ) {
        let announcement = Announcement::new(form, Bytes::copy_from_slice(&splice.rest()[..size]));
        self.announcement = announcement.inspect(|_| to.announcing(client, splice)).map(Box::new);
        if self.announcement.is_some() { splice.cut(size) } else { splice.pass(size) }
    }

    /// Stops following both directions.
    #[cold]
    pub fn lose_track(&mut self, connection: &mut Connection, reason: &'static str) {
        let is_cutting = self.action == ReadAction::ReplaceWithNull && !self.frame.is_done();
        (self.is_broken, self.is_unpaired) = (connection.pending.is_edited() || is_cutting, true);
        connection.enter_passthrough(reason);
        (connection.pending, connection.watch_end) = (PendingReplies::default(), 0);
    }
}

/// Reports the read at the front of the queue, and removes it.
#[inline]
fn report(
    connection: &mut Connection,
    found: Found,
    len: Option<u64>,
    bytes: &[u8],
    to: &mut impl ReplyObserver,
) -> ReadAction {
    let Connection { pending, session, is_in_doubt, .. } = connection;
    let action = match pending.front() {
        Some(&Expected::Read { len: key_len, kind, may_intervene }) if !*is_in_doubt => {
            let (key, touches) =
                (pending.front_bytes(key_len.into()), !session.is_no_touch && kind != Read::GetAndExpire);
            to.read(session, ReadReply { key, kind, found, len, bytes, may_intervene, touches })
        }
        _ => ReadAction::Pass,
    };
    pending.pop();
    action
}
