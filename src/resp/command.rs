//! What keepwarm knows about each command. A command that is not listed is [`Command::Unknown`]:
//! it is forwarded like any other, gets one reply, and may have written anything.

use super::{Keys, Read, Request, TtlWrite};

/// The three kinds of subscription.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channels {
    Named,
    Patterns,
    Sharded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Read(Read),
    TtlWrite(TtlWrite),
    /// Stores a value, or adds to one.
    Write(Keys),
    /// Deletes keys or parts of them, or changes their expiries.
    Remove(Keys),
    Counter,
    /// Runs a script or a function, which may write more keys than it declares.
    Script,
    /// Hands the server a script or a function to run later.
    LoadScript,
    /// Leaves every string key as it is.
    Harmless,
    /// Neither reads nor writes a key, and is answered at once.
    Keyless,
    /// One of [`KNOWN_CLIENT_COMMANDS`].
    Client,
    Quit,
    /// Changes what every key holds without the server telling those who track keys.
    SwapDb,
    Select,
    Auth,
    Hello,
    Reset,
    /// Turns on or off a mode that changes what this connection's reads do.
    ReadMode,
    /// A CLIENT subcommand that may leave the connection changed in a way that keepwarm does not follow.
    ClientSetting,
    Asking,
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
    Subscribe(Channels),
    Unsubscribe(Channels),
    /// Its reply may announce the addresses of nodes.
    Announce,
    /// From here on, replies no longer pair with requests.
    Unpaired,
    Unknown,
}

/// The subcommands of CLIENT that only name the connection, or ask about it.
const KNOWN_CLIENT_COMMANDS: [&str; 7] = ["setinfo", "setname", "getname", "id", "info", "list", "caching"];

/// The longest name below.
const LONGEST: usize = "zrevrangebyscore".len();

impl Command {
    /// Classifies a request. Where a wrong argument count changes the effect, it is checked.
    #[inline(always)]
    pub fn of(request: &Request) -> Self {
        match request.arg(0) {
            Some(b"GET" | b"get") if request.argc == 2 => Self::Read(Read::Get),
            Some(b"SET" | b"set") if request.argc > 2 => Self::TtlWrite(TtlWrite::Set),
            Some(name) if name.len() <= LONGEST => Self::named(name, request),
            _ => Self::Unknown,
        }
    }

    /// The kind of read that it is, if sending it twice would do no more than sending it once.
    #[inline]
    pub fn as_read(self, request: &Request) -> Option<Read> {
        match self {
            Self::Read(kind) => Some(kind),
            Self::TtlWrite(write @ TtlWrite::GetEx) => write.relative_ttl(request).map(|_| Read::GetAndExpire),
            _ => None,
        }
    }

    fn named(name: &[u8], request: &Request) -> Self {
        let mut lower = [0; LONGEST];
        lower.iter_mut().zip(name).for_each(|(to, from)| *to = from.to_ascii_lowercase());
        let name = &lower[..name.len()];
        if let Some(read) = Read::named(name, request) {
            return Self::Read(read);
        }
        match (name, request.argc) {
            (b"set", 3..) => Self::TtlWrite(TtlWrite::Set),
            (b"setnx", 3) => Self::TtlWrite(TtlWrite::SetNx),
            (b"setex" | b"psetex", 4) => Self::TtlWrite(TtlWrite::SetEx),
            (b"msetex", 4..) => Self::TtlWrite(TtlWrite::MSetEx),
            (b"getex", 3..) => Self::TtlWrite(TtlWrite::GetEx),
            (b"expire" | b"pexpire", 3..) => Self::TtlWrite(TtlWrite::Expire),
            (b"del" | b"unlink", 2..) => Self::Remove(Keys::All),
            (b"mset" | b"msetnx", 3..) => Self::Write(Keys::EveryOther),
            (b"rename" | b"renamenx", 3) => Self::Write(Keys::All),
            (_, 2..) if stores_in_first_key(name) => Self::Write(Keys::First),
            (_, 2..) if removes_from_first_key(name) => Self::Remove(Keys::First),
            (b"eval" | b"evalsha" | b"fcall", _) => Self::Script,
            (b"script" | b"function", 3..) if request.arg_is(1, "load") => Self::LoadScript,
            (
                b"incr" | b"incrby" | b"incrbyfloat" | b"increx" | b"decr" | b"decrby" | b"hincrby" | b"hincrbyfloat"
                | b"zincrby" | b"bitfield",
                2..,
            ) => Self::Counter,
            (b"swapdb", _) => Self::SwapDb,
            (b"select", 2) => Self::Select,
            (b"auth", 2 | 3) => Self::Auth,
            (b"hello", 2..) => Self::Hello,
            (b"reset", 1) => Self::Reset,
            (b"asking", 1) => Self::Asking,
            (b"multi", 1) => Self::Multi,
            // With arguments it fails, but still ends the transaction.
            (b"exec", _) => Self::Exec,
            (b"discard", 1) => Self::Discard,
            (b"watch", 2..) => Self::Watch,
            (b"unwatch", 1) => Self::Unwatch,
            (b"subscribe", 2..) => Self::Subscribe(Channels::Named),
            (b"psubscribe", 2..) => Self::Subscribe(Channels::Patterns),
            (b"ssubscribe", 2..) => Self::Subscribe(Channels::Sharded),
            (b"unsubscribe", _) => Self::Unsubscribe(Channels::Named),
            (b"punsubscribe", _) => Self::Unsubscribe(Channels::Patterns),
            (b"sunsubscribe", _) => Self::Unsubscribe(Channels::Sharded),
            (b"cluster" | b"sentinel" | b"role" | b"info", _) => Self::Announce,
            (b"monitor" | b"sync" | b"psync" | b"replconf", _) => Self::Unpaired,
            (b"script", 3) if request.arg_is(1, "debug") && !request.arg_is(2, "no") => Self::Unpaired,
            (b"client", 3) if request.arg_is(1, "reply") && !request.arg_is(2, "on") => Self::Unpaired,
            (b"client", _) if ["tracking", "no-touch", "import-source"].iter().any(|mode| request.arg_is(1, mode)) => {
                Self::ReadMode
            }
            (b"client", 2..) if !KNOWN_CLIENT_COMMANDS.iter().any(|known| request.arg_is(1, known)) => {
                Self::ClientSetting
            }
            (b"client", _) => Self::Client,
            (b"quit", _) => Self::Quit,
            (b"ping" | b"echo" | b"time" | b"command" | b"publish" | b"spublish", _) => Self::Keyless,
            (b"acl", 2) if request.arg_is(1, "whoami") => Self::Keyless,
            _ if is_harmless(name) => Self::Harmless,
            _ => Self::Unknown,
        }
    }
}

#[rustfmt::skip]
fn stores_in_first_key(name: &[u8]) -> bool {
    matches!(
        name,
        b"append" | b"setrange" | b"setbit" | b"getset" | b"pfadd" | b"restore"
        | b"hset" | b"hmset" | b"hsetnx" | b"hsetex" | b"lpush" | b"rpush" | b"lset" | b"linsert"
        | b"sadd" | b"sunionstore" | b"sinterstore" | b"sdiffstore"
        | b"zadd" | b"zunionstore" | b"zinterstore" | b"zdiffstore" | b"zrangestore" | b"json.set" | b"json.merge"
    )
}

#[rustfmt::skip]
fn removes_from_first_key(name: &[u8]) -> bool {
    matches!(
        name,
        b"getdel" | b"delex" | b"delifeq" | b"persist" | b"expireat" | b"pexpireat" | b"hdel"
        | b"lpop" | b"rpop" | b"lrem" | b"ltrim" | b"srem" | b"spop" | b"zrem" | b"zremrangebyscore" | b"zpopmin"
        | b"json.del"
    )
}

/// Other common commands that write no string. The list need not be complete: leaving a command out costs
/// the local cache one round trip each time it runs.
#[rustfmt::skip]
fn is_harmless(name: &[u8]) -> bool {
    matches!(
        name,
        b"dbsize" | b"wait" | b"readonly" | b"script"
        | b"exists" | b"type" | b"expiretime" | b"pexpiretime" | b"touch" | b"scan" | b"keys"
        | b"eval_ro" | b"evalsha_ro" | b"fcall_ro"
        | b"blpop" | b"brpop" | b"lmove" | b"blmove" | b"rpoplpush" | b"brpoplpush" | b"bzpopmin"
        | b"xadd" | b"xread" | b"xreadgroup" | b"xack" | b"xrange" | b"xlen" | b"xdel" | b"xtrim"
    )
}
