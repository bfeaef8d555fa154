//! `jitter`, and the reading of a write's options that it and refills rest on.

use std::time::Duration;

use super::{Conversation, Desk, Splice};
use crate::resp::{Command, Request, TtlWrite, integer};

/// The most of a write that is kept back to see the options behind its value. A larger one streams unchanged.
const MAX_WITHHELD: usize = 4 << 20;

/// A request's name and an ordinary key lie within this many bytes.
const OPENING: usize = 1 << 10;

/// Longer TTLs are left alone: they mean "never", and could overflow in milliseconds.
const LONGEST_TTL: Duration = Duration::from_hours(100 * 366 * 24);

const SECOND: Duration = Duration::from_secs(1);
const MILLISECOND: Duration = Duration::from_millis(1);

/// The options of a SET that the server will accept.
pub struct SetOptions {
    pub nx: bool,
    /// Where a relative TTL stands, and its unit.
    ttl: Option<(usize, Duration)>,
}

impl SetOptions {
    /// `None` if an option is unknown, repeated or malformed.
    pub fn of(request: &Request) -> Option<Self> {
        let (mut options, mut at) = (Self { nx: false, ttl: None }, 3);
        let (mut conditions, mut expiries) = (0, 0);
        while at < request.argc {
            let is_any = |words: &[&str]| words.iter().any(|word| request.arg_is(at, word));
            if is_any(&["nx", "xx"]) {
                (options.nx, conditions) = (is_any(&["nx"]), conditions + 1);
            } else if is_any(&["keepttl"]) {
                expiries += 1;
            } else if is_any(&["ex", "px", "exat", "pxat"]) {
                request.arg(at + 1).and_then(integer).filter(|&time| time > 0)?;
                let unit = if is_any(&["ex"]) { SECOND } else { MILLISECOND };
                options.ttl = is_any(&["ex", "px"]).then_some((at + 1, unit));
                (at, expiries) = (at + 1, expiries + 1);
            } else if !is_any(&["get"]) {
                return None;
            }
            at += 1;
        }
        (conditions <= 1 && expiries <= 1).then_some(options)
    }
}

impl Conversation {
    /// Whether to keep back a request of which `size` bytes have come, until it is whole.
    pub(super) fn wants_whole(&mut self, request: &Request, size: usize, desk: &mut Desk) -> bool {
        if !(desk.features.jitter || desk.features.refresh_ahead) {
            return false;
        }
        match (request.arg(0), Command::of(request), request.arg(1)) {
            (None, ..) | (_, Command::TtlWrite(_), None) => size < OPENING,
            (_, Command::TtlWrite(_), Some(key)) => {
                size < MAX_WITHHELD && desk.policy().may_amend(&self.caller, self.known_db(), key)
            }
            _ => false,
        }
    }

    /// Passes on a whole write of `size` bytes, with a shorter TTL if its rule asks for that.
    #[inline]
    pub(super) fn pass_with_jitter(
        &self,
        write: TtlWrite,
        request: &Request,
        size: usize,
        splice: &mut Splice,
        desk: &mut Desk,
    ) {
        let Some((at, ttl)) = desk.features.jitter.then(|| self.jittered(write, request, desk)).flatten() else {
            return splice.pass(size);
        };
        let (mut digits, unit) = (itoa::Buffer::new(), (write == TtlWrite::Set).then_some((at - 1, &b"PX"[..])));
        let changes = unit.into_iter().chain([(at, digits.format(ttl).as_bytes())]);
        splice.replace_args(request, size, changes);
    }

    /// The position of the TTL, and what to write there. SET moves to milliseconds. The others keep
    /// their unit, since the command in milliseconds has another name, which an ACL may forbid.
    fn jittered(&self, write: TtlWrite, request: &Request, desk: &mut Desk) -> Option<(usize, u64)> {
        let named_unit = if request.arg(0)?[0].eq_ignore_ascii_case(&b'p') { MILLISECOND } else { SECOND };
        // With GT or LT a shorter TTL could change whether the command applies.
        let is_unconditional = (3..request.argc).all(|at| request.arg_is(at, "nx") || request.arg_is(at, "xx"));
        let ((at, unit), new_unit) = match write {
            TtlWrite::Set => (SetOptions::of(request)?.ttl?, MILLISECOND),
            TtlWrite::SetEx => ((2, named_unit), named_unit),
            TtlWrite::Expire if is_unconditional => ((2, named_unit), named_unit),
            _ => return None,
        };
        let units = u64::try_from(integer(request.arg(at)?)?).ok()?;
        let ttl = Duration::from_millis(units.checked_mul(unit.as_millis() as u64)?);
        let key = request.arg(1).filter(|_| ttl <= LONGEST_TTL)?;
        desk.policy().jitter(self.known_db(), key, ttl, new_unit).map(|units| (at, units))
    }

    /// The database that the next request will act on, unless a SELECT is under way.
    fn known_db(&self) -> Option<u32> {
        let is_known = self.is_sure() && self.transaction.as_ref().is_none_or(|open| open.ledger.is_settled());
        is_known.then_some(self.caller.scope().db)
    }
}
