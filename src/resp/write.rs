//! The commands that write a key: which arguments are keys, and where a TTL stands.

use std::time::Duration;

use super::{Head, Request, integer};

const SECOND: Duration = Duration::from_secs(1);
const MILLISECOND: Duration = Duration::from_millis(1);

/// Which arguments of a write are keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keys {
    First,
    All,
    EveryOther,
    /// Argument 1 says how many pairs of a key and a value follow it, as in MSETEX.
    CountedPairs,
    /// Argument 2 says how many keys follow it, as in EVAL.
    Declared,
}

impl Keys {
    /// The positions of the keys among the arguments.
    #[inline]
    pub fn positions(self, request: &Request) -> impl Iterator<Item = usize> + Clone + use<> {
        let count = |at| request.arg(at).and_then(integer).map_or(0, |count| count.clamp(0, i32::MAX.into()) as usize);
        let (first, end, step) = match self {
            Self::First => (1, 2, 1),
            Self::All => (1, request.argc, 1),
            Self::EveryOther => (1, request.argc, 2),
            Self::CountedPairs => (2, 2 + 2 * count(1), 2),
            Self::Declared => (3, 3 + count(2), 1),
        };
        (first..end.min(request.argc)).step_by(step)
    }
}

/// What a write does to one of its keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteKind {
    /// It stores a whole value, or a part of one inside a transaction.
    Value,
    /// It adds to a value.
    Element,
    /// EXPIRE, with which a loader finishes a collection.
    Expiry,
    /// GETEX with a relative TTL.
    Slide,
    /// DEL or UNLINK of so many keys.
    Deletion { keys: u16 },
    /// A script declares the key, or RENAME names it. It may have stored a value.
    Possible,
    /// It removes a part, or changes the expiry in another way.
    Other,
}

impl WriteKind {
    #[inline]
    pub fn stores(self) -> bool {
        matches!(self, Self::Value | Self::Element | Self::Possible)
    }

    /// Whether a reply that begins with `head`, whose first line this is, shows that the write took effect on every key.
    #[inline]
    pub fn is_applied(self, head: Head, line: &[u8]) -> bool {
        match self {
            Self::Deletion { keys } => line.get(1..).and_then(|count| integer(count.trim_ascii())) == Some(keys.into()),
            _ => !head.is_error() && head != Head::Null && line != b":0\r\n",
        }
    }
}

/// A write that can carry a relative TTL, or be refused because the key exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TtlWrite {
    Set,
    SetNx,
    /// SETEX and PSETEX.
    SetEx,
    MSetEx,
    /// GETEX with an option.
    GetEx,
    /// EXPIRE and PEXPIRE.
    Expire,
}

/// A relative TTL among a write's arguments.
#[derive(Clone, Copy)]
pub struct RelativeTtl {
    /// The position of its number.
    pub at: usize,
    pub unit: Duration,
    /// Whether the argument before the number is EX or PX. Otherwise the command's name gives the unit.
    pub follows_option: bool,
}

impl RelativeTtl {
    pub fn span(self, request: &Request) -> Option<Duration> {
        let units = u64::try_from(integer(request.arg(self.at)?)?).ok()?;
        units.checked_mul(self.unit.as_millis() as u64).map(Duration::from_millis)
    }
}

impl TtlWrite {
    #[inline]
    pub fn keys(self) -> Keys {
        if self == Self::MSetEx { Keys::CountedPairs } else { Keys::First }
    }

    #[inline]
    pub fn kind(self) -> WriteKind {
        match self {
            Self::Set | Self::SetNx | Self::SetEx | Self::MSetEx => WriteKind::Value,
            Self::GetEx => WriteKind::Other,
            Self::Expire => WriteKind::Expiry,
        }
    }

    /// Whether it writes one key only if that does not exist.
    #[inline]
    pub fn is_nx(self, request: &Request) -> bool {
        self == Self::SetNx || (self == Self::Set && SetOptions::from(3, request).is_some_and(|set| set.nx))
    }

    /// The TTL that the write sets, unless it is absolute, or decides whether the command applies.
    pub fn relative_ttl(self, request: &Request) -> Option<RelativeTtl> {
        let unit = if request.arg(0)?[0].eq_ignore_ascii_case(&b'p') { MILLISECOND } else { SECOND };
        let is_unconditional = || (3..request.argc).all(|at| request.arg_is(at, "nx") || request.arg_is(at, "xx"));
        match self {
            Self::Set => SetOptions::from(3, request)?.ttl,
            Self::GetEx => SetOptions::from(2, request)?.ttl,
            Self::MSetEx => SetOptions::from(self.keys().positions(request).last()? + 2, request)?.ttl,
            Self::SetEx => Some(RelativeTtl { at: 2, unit, follows_option: false }),
            Self::Expire if is_unconditional() => Some(RelativeTtl { at: 2, unit, follows_option: false }),
            Self::Expire | Self::SetNx => None,
        }
    }
}

/// The options of SET, MSETEX or GETEX, if they are such that a server may accept them.
pub struct SetOptions {
    pub nx: bool,
    ttl: Option<RelativeTtl>,
}

impl SetOptions {
    /// Reads the arguments from position `at` on. It is `None` if one is unknown, repeated or malformed.
    pub fn from(mut at: usize, request: &Request) -> Option<Self> {
        let (mut options, mut conditions, mut expiries) = (Self { nx: false, ttl: None }, 0, 0);
        while at < request.argc {
            let is_any = |words: &[&str]| words.iter().any(|word| request.arg_is(at, word));
            if is_any(&["nx", "xx"]) {
                (options.nx, conditions) = (is_any(&["nx"]), conditions + 1);
            } else if is_any(&["ex", "px", "exat", "pxat"]) {
                request.arg(at + 1).and_then(integer).filter(|&time| time > 0)?;
                let unit = if is_any(&["ex"]) { SECOND } else { MILLISECOND };
                options.ttl = is_any(&["ex", "px"]).then_some(RelativeTtl { at: at + 1, unit, follows_option: true });
                (at, expiries) = (at + 1, expiries + 1);
            } else if is_any(&["keepttl"]) {
                expiries += 1;
            } else if is_any(&["ifeq", "ifne", "ifdeq", "ifdne"]) && at + 1 < request.argc {
                (at, conditions) = (at + 1, conditions + 1);
            } else if !is_any(&["get"]) {
                return None;
            }
            at += 1;
        }
        (conditions <= 1 && expiries <= 1).then_some(options)
    }
}
