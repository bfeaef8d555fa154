//! The client's side of holding: marks, among the replies that are owed, the reads that could be sent again.
//!
//! Requests that arrive together are a *batch*. A *group* is a run of reads within one, and may include a transaction
//! of reads alone. A *barrier* stands before any request that no read may be moved past.
//!
//! ```text
//!   GET a   TTL a   SET b 1   GET c   EVAL ...   GET d
//!   [-- group --]             [group] |barrier   in no group
//! ```

use bytes::BytesMut;
use smallvec::SmallVec;

use crate::base::clock::Moment;
use crate::base::context::ClientContext;
use crate::connection::{Connection, Expected, Marker, Prefix};
use crate::resp::{Command, Keys, Request, RequestScanner, Scanned, Splice, WriteKind, encode};

/// The largest group that is kept to be repeated: an MGET of some 5,000 keys.
const MAX_GROUP: usize = 256 << 10;

/// Behind writes to more keys than this, a batch's reads are not compared with them, and are in no group.
const MAX_WRITTEN: usize = 64;

/// A buffer up to this size stays with the connection.
const KEPT: usize = 1 << 10;

/// The tag of an ASKING that is repeated with its read. Nobody needs its reply.
const REPEATED_ASKING: u8 = u8::MAX;

/// What a request means for the reads around it.
enum Role {
    Read(Keys),
    /// It stores whole strings.
    Store,
    /// It changes these keys in another way, and looks at no other.
    Write(Keys),
    Keyless,
    Multi,
    Exec,
    /// It may touch any key, block, or change the connection.
    Barrier,
}

impl Role {
    #[inline]
    fn of(command: Command, request: &Request) -> Self {
        if let Some(kind) = command.as_read(request) {
            return Self::Read(kind.key_positions());
        }
        match command {
            // SUNIONSTORE and its like read further keys.
            Command::Write(Keys::First) if request.arg(0).is_some_and(is_store) => Self::Barrier,
            Command::TtlWrite(write) if write.kind() == WriteKind::Value => Self::Store,
            Command::Write(keys) | Command::Remove(keys) => Self::Write(keys),
            Command::TtlWrite(write) => Self::Write(write.keys()),
            Command::Counter => Self::Write(Keys::First),
            Command::Keyless | Command::Client | Command::Asking => Self::Keyless,
            Command::Multi => Self::Multi,
            Command::Exec => Self::Exec,
            _ => Self::Barrier,
        }
    }
}

fn is_store(name: &[u8]) -> bool {
    name.last_chunk::<5>().is_some_and(|end| end.eq_ignore_ascii_case(b"store")) && name.len() > "restore".len()
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum GroupStage {
    /// No group has begun since the last barrier, so another barrier would say nothing.
    #[default]
    Clear,
    Closed,
    Open,
    /// The open group ends inside a transaction, and is void unless EXEC follows.
    InTransaction,
}

/// Which further reads of the batch may be in a group.
#[derive(Default)]
enum Eligible {
    /// Those of any key but these, by their hashes, which the batch has written.
    AllBut(SmallVec<[u64; 4]>),
    #[default]
    None,
}

#[derive(Default)]
pub struct Groups {
    stage: GroupStage,
    /// The open group's requests.
    requests: BytesMut,
    /// When the batch began to arrive. It tells one batch from another.
    sent: Moment,
    eligible: Eligible,
}

impl Groups {
    #[inline]
    pub fn begin_batch(&mut self, now: Moment) {
        self.sent = now;
        self.eligible = Eligible::AllBut(SmallVec::new());
    }

    #[inline]
    pub fn batch_sent(&self) -> Moment {
        self.sent
    }

    /// Notes a request, before the connection expects its reply. It has no `bytes` if it came in pieces.
    #[inline]
    pub fn note(&mut self, connection: &mut Connection, command: Command, request: &Request, bytes: Option<&[u8]>) {
        let is_in_transaction = self.stage == GroupStage::InTransaction;
        let next = match Role::of(command, request) {
            Role::Read(keys) if !self.is_eligible(connection.client(), keys, request) => None,
            Role::Read(_) if is_in_transaction => Some(GroupStage::InTransaction),
            Role::Read(_) if connection.may_repeat() => Some(GroupStage::Open),
            Role::Multi if connection.may_repeat() && connection.prefix() == Prefix::None => {
                Some(GroupStage::InTransaction)
            }
            Role::Exec if is_in_transaction => Some(GroupStage::Open),
            // A read of the key behind it finds the value, and is not held.
            Role::Store if !connection.is_in_transaction() => return self.close(connection),
            Role::Write(keys) if !connection.is_in_transaction() => {
                self.note_written(connection.client(), keys, request);
                return self.close(connection);
            }
            Role::Keyless if !connection.is_in_transaction() => return self.close(connection),
            _ => None,
        };
        match next.filter(|_| self.append(connection, request, bytes)) {
            Some(next) => {
                if !matches!(self.stage, GroupStage::Open | GroupStage::InTransaction) {
                    connection.pending.push(Expected::Marker(Marker::GroupStart { sent: self.sent }));
                }
                self.stage = next;
            }
            None => {
                self.eligible = Eligible::None;
                self.barrier(connection);
            }
        }
    }

    /// Ends the open group, if there is one.
    #[inline]
    pub fn close(&mut self, connection: &mut Connection) {
        match self.stage {
            GroupStage::Clear | GroupStage::Closed => {}
            GroupStage::InTransaction => self.barrier(connection),
            GroupStage::Open => {
                end_group(connection, &self.requests);
                self.stage = GroupStage::Closed;
                self.forget_requests();
            }
        }
    }

    /// No read before this place may be repeated. An open group is void.
    #[inline]
    pub fn barrier(&mut self, connection: &mut Connection) {
        if std::mem::take(&mut self.stage) != GroupStage::Clear {
            connection.pending.push(Expected::Marker(Marker::Barrier));
        }
        self.forget_requests();
    }

    #[inline]
    fn forget_requests(&mut self) {
        self.requests.clear();
        if self.requests.capacity() > KEPT {
            self.requests = BytesMut::new();
        }
    }

    /// Adds a request to the open group's. Returns false if there is no room for it.
    #[inline]
    fn append(&mut self, connection: &Connection, request: &Request, bytes: Option<&[u8]>) -> bool {
        if connection.prefix() == Prefix::Asking {
            encode(&mut self.requests, &[b"ASKING"]);
        }
        match bytes {
            Some(bytes) if bytes.len() < MAX_GROUP => self.requests.extend_from_slice(bytes),
            Some(_) => return false,
            None => match request.all_args() {
                Some(args) => encode(&mut self.requests, &args),
                None => return false,
            },
        }
        self.requests.len() < MAX_GROUP.min(connection.pending.room() / 2)
    }

    #[inline]
    fn is_eligible(&self, client: &ClientContext, keys: Keys, request: &Request) -> bool {
        let Eligible::AllBut(written) = &self.eligible else { return false };
        written.is_empty() || !hashes(client, keys, request).any(|hash| written.contains(&hash))
    }

    fn note_written(&mut self, client: &ClientContext, keys: Keys, request: &Request) {
        if let Eligible::AllBut(written) = &mut self.eligible {
            written.extend(hashes(client, keys, request).take(MAX_WRITTEN));
            if written.len() >= MAX_WRITTEN {
                self.eligible = Eligible::None;
            }
        }
    }
}

#[inline]
fn end_group(connection: &mut Connection, requests: &[u8]) {
    connection.pending.push_with(Expected::Marker(Marker::GroupEnd { len: requests.len() as u32 }), requests);
}

fn hashes(client: &ClientContext, keys: Keys, request: &Request) -> impl Iterator<Item = u64> {
    keys.positions(request).filter_map(|at| request.arg(at)).map(|key| client.key(key).hash)
}

/// Calls `visit` with each of a group's requests, and its bytes.
fn for_each_request(mut requests: &[u8], mut visit: impl FnMut(Command, &Request, &[u8])) {
    let mut scanner = RequestScanner::default();
    while let Scanned::Request { request, size, .. } = scanner.scan(requests) {
        visit(Command::of(&request), &request, &requests[..size]);
        requests = &requests[size..];
    }
}

/// The hashes of the keys that a group reads.
pub(super) fn keys_of(client: &ClientContext, requests: &[u8]) -> SmallVec<[u64; 2]> {
    let mut all = SmallVec::new();
    for_each_request(requests, |command, request, _| {
        if let Role::Read(keys) = Role::of(command, request) {
            all.extend(hashes(client, keys, request));
        }
    });
    all
}

/// Sends a group's requests again. Returns how many they are.
pub(super) fn repeat(connection: &mut Connection, requests: &[u8], sent: Moment, splice: &mut Splice) -> u64 {
    let mut count = 0;
    connection.pending.push(Expected::Marker(Marker::GroupStart { sent }));
    for_each_request(requests, |command, request, bytes| {
        count += 1;
        if command == Command::Asking {
            return connection.inject(REPEATED_ASKING, &[b"ASKING"], splice);
        }
        splice.insert().extend_from_slice(bytes);
        connection.expect(command, request, Some(sent));
    });
    end_group(connection, &[]);
    count
}
