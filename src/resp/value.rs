//! A whole reply as a tree that remembers where each value stood, so that one can be replaced
//! while every other byte stays as the server sent it.

use std::ops::Range;

use bytes::Bytes;

use super::{Head, head, integer};

/// No reply that keepwarm reads nests half as deep.
const MAX_DEPTH: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value {
    /// The value's type byte.
    pub kind: u8,
    /// Its place in the reply, head and terminator included.
    pub span: Range<usize>,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    Null,
    /// A string, a number or an error, as it was written.
    Text(Bytes),
    /// An array, a set, a push, or a map's keys and values in turn.
    Items(Vec<Value>),
}

impl Value {
    /// Parses the value at the start of `reply`, which must hold all of it.
    pub fn parse(reply: &Bytes) -> Option<Self> {
        Self::parse_at(reply, 0, MAX_DEPTH)
    }

    fn parse_at(reply: &Bytes, start: usize, depth: usize) -> Option<Self> {
        let (head, size) = head(reply.get(start..)?).ok()?;
        let mut end = start + size;
        let body = match head {
            Head::Null => Body::Null,
            Head::Line { .. } => {
                end = start + memchr::memchr(b'\n', &reply[start..])? + 1;
                Body::Text(reply.slice_ref(reply[start + 1..end].strip_suffix(b"\r\n")?))
            }
            Head::Blob { len, .. } => {
                let text = reply[end..].get(..usize::try_from(len).ok()?)?;
                end += text.len() + 2;
                Body::Text(reply.slice_ref(text))
            }
            Head::Aggregate { len, .. } => {
                let mut items = Vec::new();
                while (items.len() as u64) < len {
                    let item = Self::parse_at(reply, end, depth.checked_sub(1)?)?;
                    end = item.span.end;
                    if !matches!(item.kind, b'>' | b'|') {
                        items.push(item);
                    }
                }
                Body::Items(items)
            }
        };
        (end <= reply.len()).then(|| Self { kind: reply[start], span: start..end, body })
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        match &self.body {
            Body::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn text(&self) -> Option<&str> {
        str::from_utf8(self.bytes()?).ok()
    }

    /// A number, whether it was sent as one or as a string.
    pub fn integer(&self) -> Option<i64> {
        integer(self.bytes()?)
    }

    /// The reply to TIME, in microseconds.
    pub fn micros(&self) -> Option<i64> {
        let [seconds, micros] = self.items() else { return None };
        seconds.integer()?.checked_mul(1_000_000)?.checked_add(micros.integer()?)
    }

    pub fn error(&self) -> Option<&[u8]> {
        self.bytes().filter(|_| matches!(self.kind, b'-' | b'!'))
    }

    /// The elements of an aggregate; anything else has none.
    pub fn items(&self) -> &[Self] {
        match &self.body {
            Body::Items(items) => items,
            _ => &[],
        }
    }

    /// The name and the value of a field in a map, or in the flat array that RESP2 sends for one.
    pub fn entry(&self, name: &str) -> Option<&[Self; 2]> {
        self.items().as_chunks().0.iter().find(|[key, _]| key.text() == Some(name))
    }

    pub fn field(&self, name: &str) -> Option<&Self> {
        self.entry(name).map(|[_, value]| value)
    }
}
