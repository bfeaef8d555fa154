//! The commands that read a key, and what each one's reply says about it.

use super::{Head, Keys, Request};

/// A kind of read. The kinds differ in what an empty reply means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    Get,
    MGet,
    /// GETEX with a relative TTL, which is also a write.
    GetAndExpire,
    /// Returns the whole value, as HGETALL does. An empty reply means that there is no such key.
    Whole,
    /// Returns a part, as HGET does. The reply is also empty when the key lacks that part.
    Part,
    /// Returns the number of elements, as LLEN does. Zero means that there is no such key.
    Length,
    /// Asks about a part, as SISMEMBER does. Zero or an empty string is an ordinary answer.
    Test,
    /// Returns a cursor and some elements.
    Scan,
    /// EXISTS with one key. Like the next, it reads no value.
    Exists,
    /// TTL or PTTL.
    Ttl,
}

/// What a reply says about the key that was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    Hit,
    Miss,
    /// Nothing was found, but the key may exist.
    Empty,
}

impl Read {
    /// The kind of the command called `name`, in lower case, if it is a read of one or more keys.
    pub(super) fn named(name: &[u8], request: &Request) -> Option<Self> {
        let is_everything = || request.arg_is(2, "0") && request.arg_is(3, "-1");
        Some(match (name, request.argc) {
            (b"get", 2) => Self::Get,
            (b"mget", 2..) => Self::MGet,
            (b"getex" | b"hgetall" | b"hkeys" | b"hvals" | b"smembers", 2) | (b"json.get", 2..) => Self::Whole,
            (b"lrange" | b"zrange" | b"zrevrange", 4) if is_everything() => Self::Whole,
            (b"zrange" | b"zrevrange", 5) if is_everything() && request.arg_is(4, "withscores") => Self::Whole,
            (
                b"hget" | b"hmget" | b"hrandfield" | b"lindex" | b"lrange" | b"lpos" | b"srandmember" | b"zrange"
                | b"zrevrange" | b"zrangebyscore" | b"zrevrangebyscore" | b"zrangebylex" | b"zrevrangebylex"
                | b"zscore" | b"zmscore" | b"zrank" | b"zrevrank" | b"zrandmember" | b"json.type" | b"json.objkeys"
                | b"json.objlen" | b"json.arrlen" | b"json.strlen",
                2..,
            ) => Self::Part,
            (b"hlen" | b"llen" | b"scard" | b"zcard", 2) => Self::Length,
            (
                b"strlen" | b"getrange" | b"getbit" | b"bitcount" | b"hexists" | b"hstrlen" | b"sismember"
                | b"smismember" | b"zcount" | b"zlexcount",
                2..,
            ) => Self::Test,
            (b"hscan" | b"sscan" | b"zscan", 3..) => Self::Scan,
            (b"exists", 2) => Self::Exists,
            (b"ttl" | b"pttl", 2) => Self::Ttl,
            _ => return None,
        })
    }

    /// The keys that a request of this kind reads, except any that is too long to be looked at.
    #[inline]
    pub fn keys<'a>(self, request: &Request<'a>) -> impl Iterator<Item = &'a [u8]> {
        (1..if self == Self::MGet { request.argc } else { 2 }).filter_map(|at| request.arg(at))
    }

    #[inline]
    pub fn key_positions(self) -> Keys {
        if self == Self::MGet { Keys::All } else { Keys::First }
    }

    /// Whether a client that finds nothing this way may be made to wait. An empty answer to the others is ordinary.
    #[inline]
    pub fn may_wait(self) -> bool {
        !matches!(self, Self::Test | Self::Scan | Self::Ttl)
    }

    /// Whether it reads a whole string, which keepwarm could answer by itself.
    #[inline]
    pub fn is_get_or_mget(self) -> bool {
        matches!(self, Self::Get | Self::MGet)
    }

    /// Whether it only asks about the key. That renews nothing, and counts only when EXISTS finds no key.
    #[inline]
    pub fn is_probe(self) -> bool {
        matches!(self, Self::Exists | Self::Ttl)
    }

    /// What a reply says that is no error. `line` is its first line. It is `None` if that depends on the
    /// reply's elements, which [`Self::judge_elements`] then takes.
    #[inline]
    pub fn judge(self, head: Head, line: &[u8]) -> Option<Found> {
        let is_found = match (self, head) {
            (Self::Test, Head::Blob { len, .. }) => len > 0,
            (_, Head::Blob { .. }) => true,
            (_, Head::Null | Head::Aggregate { len: 0, .. }) => false,
            (Self::Part | Self::Test | Self::Scan, Head::Aggregate { .. }) => return None,
            (Self::Length | Self::Test | Self::Exists, _) => line != b":0\r\n",
            (Self::Ttl, _) => line != b":-2\r\n",
            _ => true,
        };
        Some(match self {
            _ if is_found => Found::Hit,
            Self::Part | Self::Test | Self::Scan => Found::Empty,
            _ => Found::Miss,
        })
    }

    /// What an aggregate reply says, of whose elements `finds` are neither null nor zero.
    pub fn judge_elements(self, finds: u8) -> Found {
        if finds > u8::from(self == Self::Scan) { Found::Hit } else { Found::Empty }
    }
}
