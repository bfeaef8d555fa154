//! Finds requests and their arguments in a client's bytes.
//!
//! A request that arrives in one piece is read in place. One that is split across reads is followed
//! as it streams by, and only its small arguments are kept: at most [`MAX_KEPT`] bytes in all.

use std::ops::Range;

use super::head::{Stop, exactly, length};
use super::inline;

/// The longest argument that is looked at. Keys are far shorter; access tokens reach a few KiB.
const MAX_ARG: usize = 16 << 10;

/// Memory for the arguments of one split request: enough for an MGET of 10,000 ordinary keys.
const MAX_KEPT: usize = 1 << 20;

/// The server's limit for an inline command.
const MAX_INLINE: usize = 64 << 10;

/// Buffers up to this size are reused for the next request.
const REUSED: usize = 1 << 10;

/// The position of an argument that was not kept.
const ELIDED: Range<usize> = usize::MAX..usize::MAX;

/// The arguments of one request; the command's name is argument 0.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    bytes: &'a [u8],
    args: &'a [Range<usize>],
    /// How many arguments the request has, including those that are not visible.
    pub argc: usize,
}

impl<'a> Request<'a> {
    /// An argument, unless it is absent or too long to be a key, an option or a password.
    #[inline]
    pub fn arg(&self, index: usize) -> Option<&'a [u8]> {
        self.long_arg(index).filter(|arg| arg.len() <= MAX_ARG)
    }

    /// Whether an argument is `word`, in any letter case.
    pub fn arg_is(&self, index: usize, word: &str) -> bool {
        self.arg(index).is_some_and(|arg| arg.eq_ignore_ascii_case(word.as_bytes()))
    }

    /// An argument whatever its size, unless it was lost in streaming.
    #[inline]
    pub fn long_arg(&self, index: usize) -> Option<&'a [u8]> {
        self.bytes.get(self.args.get(index)?.clone())
    }

    /// Where an argument stands in `input`, unless the request was split or inline.
    pub fn place(&self, index: usize, input: &[u8]) -> Option<Range<usize>> {
        self.args.get(index).filter(|_| std::ptr::eq(self.bytes, input)).cloned()
    }

    /// Every argument whatever its size, if none was lost in streaming.
    pub fn all_args(&self) -> Option<Vec<&'a [u8]>> {
        (0..self.argc).map(|index| self.long_arg(index)).collect()
    }
}

/// What [`RequestScanner::scan`] found at the start of its input.
pub enum Scanned<'a> {
    /// A request ends after `size` bytes. It is `whole` if it also began in this input.
    Request {
        request: Request<'a>,
        size: usize,
        whole: bool,
    },
    /// A request begins here and is not all there; these are its arguments so far. Offer it again
    /// with more bytes, or call [`RequestScanner::stream`] first to let it pass.
    Partial(Request<'a>),
    /// This many bytes passed without ending a request. The rest must be offered again.
    Passed(usize),
    Malformed,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Between,
    Count,
    Length,
    Payload {
        left: u64,
        keep: bool,
    },
}

/// The request side of one connection.
#[derive(Default)]
pub struct RequestScanner {
    state: State,
    argc: usize,
    /// Arguments of a streaming request that have not ended yet.
    left: usize,
    args: Vec<Range<usize>>,
    kept: Vec<u8>,
}

impl RequestScanner {
    /// Whether a request has begun to pass and has not ended.
    pub fn is_streaming(&self) -> bool {
        !matches!(self.state, State::Between)
    }

    /// Follows the [`Scanned::Partial`] request piece by piece from its first byte.
    pub fn stream(&mut self) {
        self.state = State::Count;
        self.args.clear();
        self.kept.clear();
    }

    #[inline]
    pub fn memory(&self) -> usize {
        self.kept.capacity() + size_of::<Range<usize>>() * self.args.capacity()
    }

    /// Gives back the memory that an unusually large request took.
    pub fn trim(&mut self) {
        if self.memory() > REUSED && !self.is_streaming() {
            *self = Self::default();
        }
    }

    #[inline(always)]
    pub fn scan<'a>(&'a mut self, input: &'a [u8]) -> Scanned<'a> {
        if self.is_streaming() {
            return self.follow(input);
        }
        self.args.clear();
        match input {
            [b'*', b'-', ..] => self.negative_count(input),
            [b'*', ..] => match self.in_place(input) {
                Ok(size) => {
                    let request = Request { bytes: input, args: &self.args[..self.argc], argc: self.argc };
                    Scanned::Request { request, size, whole: true }
                }
                Err(Stop::Incomplete) if self.argc == 0 => Scanned::Passed(0),
                Err(Stop::Incomplete) => Scanned::Partial(self.request(input)),
                Err(Stop::Malformed) => Scanned::Malformed,
            },
            _ => self.inline(input),
        }
    }

    #[inline]
    fn request<'a>(&'a self, bytes: &'a [u8]) -> Request<'a> {
        Request { bytes, args: &self.args, argc: self.argc }
    }

    #[inline]
    fn in_place(&mut self, input: &[u8]) -> Result<usize, Stop> {
        self.argc = 0;
        let (argc, mut at) = length(input)?;
        self.argc = usize::try_from(argc).map_err(|_| Stop::Malformed)?;
        for _ in 0..argc {
            let (len, size) = bulk_length(&input[at..])?;
            let start = at + size;
            if len > (input.len() - start) as u64 {
                return Err(Stop::Incomplete);
            }
            let end = start + len as usize;
            exactly(&input[end..], b"\r\n")?;
            self.args.push(start..end);
            at = end + 2;
        }
        Ok(at)
    }

    /// The server takes `*-1` and its like for an empty request.
    #[cold]
    fn negative_count(&mut self, input: &[u8]) -> Scanned<'_> {
        self.argc = 0;
        match length(&input[1..]) {
            Ok((1.., size)) => Scanned::Request { request: self.request(&[]), size: size + 1, whole: true },
            Err(Stop::Incomplete) => Scanned::Passed(0),
            _ => Scanned::Malformed,
        }
    }

    fn inline(&mut self, input: &[u8]) -> Scanned<'_> {
        let Some(end) = memchr::memchr(b'\n', &input[..input.len().min(MAX_INLINE)]) else {
            return if input.len() < MAX_INLINE { Scanned::Passed(0) } else { Scanned::Malformed };
        };
        self.kept.clear();
        if inline::split(&input[..end], &mut self.kept, &mut self.args).is_none() {
            return Scanned::Malformed;
        }
        self.argc = self.args.len();
        Scanned::Request { request: self.request(&self.kept), size: end + 1, whole: true }
    }

    fn follow(&mut self, input: &[u8]) -> Scanned<'_> {
        let mut at = 0;
        while self.is_streaming() {
            match self.step(&input[at..]) {
                Ok(size) => at += size,
                Err(Stop::Incomplete) => return Scanned::Passed(at),
                Err(Stop::Malformed) => return Scanned::Malformed,
            }
        }
        Scanned::Request { request: self.request(&self.kept), size: at, whole: false }
    }

    fn step(&mut self, input: &[u8]) -> Result<usize, Stop> {
        let (size, next) = match self.state {
            State::Between | State::Count => {
                self.left = self.argc;
                (length(input)?.1, State::Length)
            }
            State::Length => {
                let (len, size) = bulk_length(input)?;
                let used = self.kept.len() + size_of_val(self.args.as_slice());
                let keep = len <= MAX_ARG as u64 && used < MAX_KEPT;
                if used < MAX_KEPT {
                    self.args.push(if keep { self.kept.len()..self.kept.len() + len as usize } else { ELIDED });
                }
                (size, State::Payload { left: len, keep })
            }
            State::Payload { left: 0, .. } => {
                exactly(input, b"\r\n")?;
                self.left -= 1;
                (2, if self.left == 0 { State::Between } else { State::Length })
            }
            State::Payload { .. } if input.is_empty() => return Err(Stop::Incomplete),
            State::Payload { left, keep } => {
                let size = left.min(input.len() as u64) as usize;
                if keep {
                    self.kept.extend_from_slice(&input[..size]);
                }
                (size, State::Payload { left: left - size as u64, keep })
            }
        };
        self.state = next;
        Ok(size)
    }
}

#[inline]
fn bulk_length(input: &[u8]) -> Result<(u64, usize), Stop> {
    exactly(input, b"$")?;
    length(input)
}
