//! Turns one connection's writes into observations.

use std::time::Duration;

use super::sampler::{Action, Sampler, Store, Subject};
use crate::base::clock::Moment;
use crate::base::context::ClientContext;
use crate::resp::{Command, Keys, Request, TtlWrite};

/// Values that carry no data.
const FLAGS: [&str; 6] = ["", "1", "true", "yes", "ok", "locked"];

/// A set's member names a key if it is at least this long, and the key ends as it does.
const SHORTEST_MEMBER: usize = 3;

/// Enough to reach from the end of a key into a hash before its name.
const ENDING: usize = 32;

/// The last bytes of a name. Frameworks leave their prefix off the keys that they list in a tag's index.
#[derive(Clone, Copy, Default)]
struct Ending {
    bytes: [u8; ENDING],
    len: u8,
}

impl Ending {
    #[inline]
    fn set(&mut self, name: &[u8]) {
        let last = &name[name.len().saturating_sub(ENDING)..];
        self.bytes[..last.len()].copy_from_slice(last);
        self.len = last.len() as u8;
    }

    fn get(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }

    fn names(&self, key: &[u8]) -> bool {
        self.get().len() >= SHORTEST_MEMBER && key.ends_with(self.get())
    }
}

/// What a connection last stored and last added to a set, which together show a tag's index.
#[derive(Default)]
pub struct WriteObserver {
    stored: Ending,
    stored_id: u64,
    member: Ending,
    /// That of the connection's library, if it has named itself.
    pub wait_limit: Option<Duration>,
}

impl WriteObserver {
    /// Observes a request that is not a read, in the client's database.
    #[inline]
    pub fn request(
        &mut self,
        sampler: &Sampler,
        client: &ClientContext,
        command: Command,
        request: &Request,
        now: Moment,
    ) {
        let keys = match command {
            Command::TtlWrite(write) => write.keys(),
            Command::Write(keys) | Command::Remove(keys @ Keys::All) => keys,
            Command::Remove(keys) if request.arg_is(0, "getdel") => keys,
            Command::Counter => Keys::First,
            Command::Script => Keys::Declared,
            _ => return,
        };
        let db = client.upstream().db;
        let is_set = command == Command::Write(Keys::First) && (request.arg_is(0, "sadd") || request.arg_is(0, "zadd"));
        for key in keys.positions(request).filter_map(|at| request.arg(at)).filter(|key| !key.is_empty()) {
            let subject = Subject::new(db, client.key(key));
            sampler.follow(subject, || self.action(command, request, key), now);
            if !is_set && matches!(command, Command::TtlWrite(TtlWrite::Set | TtlWrite::SetEx) | Command::Write(_)) {
                self.stored.set(key);
                self.stored_id = subject.id;
            }
        }
        if is_set {
            self.member.set(request.arg(request.argc - 1).unwrap_or_default());
            if self.member.names(self.stored.get()) {
                sampler.follow(Subject { db, key: &[], id: self.stored_id }, || Action::Index, now);
            }
        }
    }

    #[cold]
    fn action(&self, command: Command, request: &Request, key: &[u8]) -> Action {
        let store = Store { is_indexed: self.member.names(key), wait_limit: self.wait_limit, ..Store::default() };
        match command {
            Command::TtlWrite(write) => {
                let ttl = write.relative_ttl(request).and_then(|ttl| ttl.span(request));
                // A TTL of centuries says no more than one of a year, and would overflow a moment.
                let ttl = ttl.map(|ttl| ttl.min(Duration::from_hours(365 * 24)));
                if !write.kind().stores() {
                    return Action::Expire(ttl);
                }
                let value = if matches!(write, TtlWrite::Set | TtlWrite::SetNx) { 2 } else { 3 };
                let is_flag = FLAGS.iter().any(|flag| request.arg_is(value, flag));
                let holds_expiry = request.arg(value).is_some_and(ends_in_expiry);
                Action::Store(Store { ttl, is_nx: write.is_nx(request), is_flag, holds_expiry, ..store })
            }
            Command::Remove(_) => Action::Delete,
            Command::Counter => Action::Count,
            _ => Action::Store(Store { is_script: command == Command::Script, ..store }),
        }
    }
}

/// Keyv stores `{"value":…,"expires":1798900000000}`, and takes the value for missing after that.
fn ends_in_expiry(value: &[u8]) -> bool {
    let envelope = value.strip_suffix(b"}").and_then(|rest| rest.split_last_chunk::<13>());
    envelope.is_some_and(|(before, time)| before.ends_with(b"\"expires\":") && time.iter().all(u8::is_ascii_digit))
}
