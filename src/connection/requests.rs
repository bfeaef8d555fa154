//! The client's side: notes which replies each request will bring.

use super::change::Change;
use super::{Connection, Effect, Expected, Mode, PendingReplies, Prefix, ReadMode, Transaction};
use crate::base::clock::Moment;
use crate::cluster::rewrite::Form;
use crate::resp::{Channels, Command, Keys, Read, Request, WriteKind};

const OVERFLOW: &str = "too many requests such as SELECT, AUTH, SUBSCRIBE or INFO are waiting for their replies";

/// Whether the keys of writes are wanted, and if so, when the request came.
pub type NoteWrites = Option<Moment>;

impl Connection {
    /// Notes a request that is on its way to the server.
    #[inline(always)]
    pub fn expect(&mut self, command: Command, request: &Request, writes: NoteWrites) {
        match (command, &self.mode) {
            (Command::Read(kind), Mode::Normal) => {
                let may_intervene = self.may_intervene();
                expect_read(&mut self.pending, kind, request, may_intervene);
            }
            _ => self.expect_other(command, request, writes),
        }
        self.has_spoken = true;
        self.prefix = match command {
            Command::Asking => Prefix::Asking,
            Command::Client if request.arg_is(1, "caching") => Prefix::Caching,
            // The server keeps CLIENT CACHING in force across any other CLIENT command.
            Command::Client | Command::ClientSetting | Command::ReadMode if self.prefix == Prefix::Caching => {
                self.prefix
            }
            _ => Prefix::None,
        };
    }

    /// Notes that the command just expected may have had a wider effect than its name says.
    pub fn widen_effect(&mut self) {
        let pending = if let Mode::Transaction(open) = &mut self.mode { &mut open.pending } else { &mut self.pending };
        pending.raise_last_effect(Effect::Swaps);
    }

    /// Handles the commands that run at once inside a transaction.
    fn expect_other(&mut self, command: Command, request: &Request, writes: NoteWrites) {
        match (command, self.is_in_transaction()) {
            (Command::Unpaired, _) => self.enter_passthrough("it sent MONITOR, CLIENT REPLY, SCRIPT DEBUG or SYNC"),
            (Command::Subscribe(_) | Command::Unsubscribe(_), true) => {
                self.enter_passthrough("it changed its subscriptions inside a transaction");
            }
            (Command::Multi, false) => {
                let room = self.pending.room();
                self.pending.push(if room > 0 { Expected::Multi } else { Expected::ONE });
                self.mode =
                    Mode::Transaction(Box::new(Transaction { commands: 0, pending: PendingReplies::with_limit(room) }));
            }
            (Command::Watch, false) => {
                self.is_watching = true;
                self.pending.push(Expected::ONE);
            }
            (Command::Multi | Command::Watch, true) => self.pending.push(Expected::ONE),
            (Command::Exec, true) => {
                if let Mode::Transaction(open) = std::mem::replace(&mut self.mode, Mode::Normal) {
                    self.pending.push_transaction(open.commands, open.pending);
                }
                self.end_transaction();
            }
            (Command::Discard, true) | (Command::Unwatch, false) => {
                // If the server refuses it, a queued change of database may still take effect.
                let has_change = matches!(&self.mode, Mode::Transaction(open) if !open.pending.is_settled());
                let is_checked = has_change || self.pending.room() > 0;
                self.pending.push(if is_checked { Expected::Change(Box::new(Change::Discard)) } else { Expected::ONE });
                self.end_transaction();
            }
            (Command::Reset, _) => {
                self.read_mode = ReadMode::Plain;
                self.pending.push(Expected::Change(Box::new(Change::Reset)));
                self.end_transaction();
            }
            _ => self.expect_queueable(command, request, writes),
        }
        if self.pending.overflows() {
            self.enter_passthrough(OVERFLOW);
        }
    }

    fn expect_queueable(&mut self, command: Command, request: &Request, writes: NoteWrites) {
        // A transaction is atomic, so no reader can see it between two elements.
        let element = if self.is_in_transaction() { WriteKind::Value } else { WriteKind::Element };
        let pending = match &mut self.mode {
            Mode::Transaction(open) => {
                self.pending.push(Expected::ONE);
                open.commands = open.commands.saturating_add(1);
                &mut open.pending
            }
            _ => &mut self.pending,
        };
        let write = |pending: &mut PendingReplies, keys, kind, reply| {
            let is_noted = writes.is_some_and(|sent| note_written(pending, keys, kind, request, sent));
            pending.push(if is_noted { reply } else { Expected::UNKNOWN_WRITE });
        };
        match command {
            Command::TtlWrite(kind) => match (command.as_read(request), writes) {
                (Some(read), Some(sent)) if note_written(pending, Keys::First, WriteKind::Slide, request, sent) => {
                    expect_read(pending, read, request, false);
                }
                _ => write(pending, kind.keys(), kind.kind(), Expected::ONE),
            },
            Command::Write(Keys::First) | Command::Counter => write(pending, Keys::First, element, Expected::ONE),
            Command::Write(Keys::All) => write(pending, Keys::All, WriteKind::Possible, Expected::ONE),
            Command::Write(keys) => write(pending, keys, WriteKind::Value, Expected::ONE),
            Command::Remove(Keys::All) => {
                let keys = u16::try_from(request.argc - 1).unwrap_or(u16::MAX);
                write(pending, Keys::All, WriteKind::Deletion { keys }, Expected::ONE);
            }
            Command::Remove(keys) => write(pending, keys, WriteKind::Other, Expected::ONE),
            Command::Script => write(pending, Keys::Declared, WriteKind::Possible, Expected::UNKNOWN_WRITE),
            Command::Read(kind) => expect_read(pending, kind, request, false),
            Command::Select | Command::Auth | Command::Hello => {
                let Some(change) = Change::of(command, request) else {
                    return self.enter_passthrough("its login is too long, or repeated in one HELLO");
                };
                self.is_in_doubt |= change.is_login() && self.has_spoken;
                pending.push(Expected::Change(Box::new(change)));
            }
            Command::Subscribe(channels) | Command::Unsubscribe(channels) => {
                // A confirmation that the server sends unasked can be taken for one that was asked for.
                if channels == Channels::Sharded {
                    self.read_mode = ReadMode::Special;
                }
                let (subscribes, left) = (matches!(command, Command::Subscribe(_)), request.argc as u32 - 1);
                pending.push(Expected::Confirmations { channels, subscribes, left });
            }
            Command::ReadMode => {
                let is_on = !request.arg_is(2, "off");
                let is_opt_in = request.arg_is(1, "tracking") && request.arg_is(request.argc - 1, "optin");
                if is_on {
                    self.read_mode = self.read_mode.max(if is_opt_in { ReadMode::OptIn } else { ReadMode::Special });
                }
                pending.push(match request.arg_is(1, "no-touch") {
                    true => Expected::Change(Box::new(Change::NoTouch(is_on))),
                    false => Expected::ONE,
                });
            }
            Command::ClientSetting if pending.room() > 0 => pending.push(Expected::Change(Box::new(Change::Setting))),
            Command::ClientSetting => {
                self.session.has_unknown_setting = true;
                pending.push(Expected::ONE);
            }
            Command::Announce => pending.push(Form::of(request).map_or(Expected::ONE, Expected::Announce)),
            Command::SwapDb => pending.push(Expected::Plain { count: 1, effect: Effect::Swaps }),
            Command::Unknown => pending.push(Expected::UNKNOWN_WRITE),
            _ => pending.push(Expected::ONE),
        }
        if pending.overflows() {
            self.enter_passthrough(OVERFLOW);
        }
    }

    /// The request just expected ends any transaction and any WATCH.
    fn end_transaction(&mut self) {
        self.mode = Mode::Normal;
        if std::mem::take(&mut self.is_watching) {
            self.watch_end = self.pending.end();
        }
    }
}

#[inline(always)]
fn expect_read(pending: &mut PendingReplies, kind: Read, request: &Request, may_intervene: bool) {
    let keys = if kind == Read::MGet { request.argc - 1 } else { 1 };
    if pending.room() == 0 {
        return pending.push(Expected::ONE);
    }
    if kind == Read::MGet {
        pending.push(Expected::Array(keys as u32));
    }
    for at in 1..=keys {
        match request.arg(at).filter(|_| at == 1 || pending.room() > 0) {
            Some(key) => pending.push_with(Expected::Read { len: key.len() as u16, kind, may_intervene }, key),
            None => pending.push(Expected::ONE),
        }
    }
}

/// Returns whether all the keys could be noted.
fn note_written(pending: &mut PendingReplies, keys: Keys, kind: WriteKind, request: &Request, sent: Moment) -> bool {
    keys.positions(request).all(|at| {
        let key = request.arg(at).filter(|_| pending.room() > 0);
        key.inspect(|key| pending.push_with(Expected::Written { len: key.len() as u16, kind, sent }, key)).is_some()
    })
}
