//! RESP values, as the model server writes them and the clients read them.

use std::io::Write;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Null,
    Status(String),
    Integer(i64),
    Text(Vec<u8>),
    Error(String),
    List(Vec<Reply>),
}

#[derive(Clone, Copy, Default)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

impl Reply {
    pub fn ok() -> Self {
        Self::Status("OK".to_owned())
    }

    pub fn text(text: impl AsRef<[u8]>) -> Self {
        Self::Text(text.as_ref().to_vec())
    }

    pub fn count(count: usize) -> Self {
        Self::Integer(count as i64)
    }

    pub fn into_bytes(self) -> Vec<u8> {
        if let Self::Text(bytes) = self { bytes } else { panic!("{self:?} is not text") }
    }

    /// Whether it says that a key, or one of several, is missing.
    pub fn is_miss(&self) -> bool {
        match self {
            Self::List(items) => items.is_empty() || items.iter().any(Self::is_miss),
            _ => matches!(self, Self::Null | Self::Integer(0)),
        }
    }

    /// A short form for the message of a failure.
    pub fn describe(&self) -> String {
        match self {
            Self::Null => "nil".to_owned(),
            Self::Status(text) | Self::Error(text) => text.clone(),
            Self::Integer(number) => number.to_string(),
            Self::Text(bytes) => format!("\"{:.40}\"", String::from_utf8_lossy(bytes)),
            Self::List(items) => format!("[{}]", items.iter().map(Self::describe).collect::<Vec<_>>().join(", ")),
        }
    }

    pub fn write(&self, protocol: Protocol, out: &mut Vec<u8>) {
        match (self, protocol) {
            (Self::Null, Protocol::Resp2) => out.extend(b"$-1\r\n"),
            (Self::Null, Protocol::Resp3) => out.extend(b"_\r\n"),
            (Self::Status(text), _) => write!(out, "+{text}\r\n").unwrap(),
            (Self::Integer(number), _) => write!(out, ":{number}\r\n").unwrap(),
            (Self::Error(text), _) => write!(out, "-{text}\r\n").unwrap(),
            (Self::Text(bytes), _) => {
                write!(out, "${}\r\n", bytes.len()).unwrap();
                out.extend_from_slice(bytes);
                out.extend(b"\r\n");
            }
            (Self::List(items), _) => {
                write!(out, "*{}\r\n", items.len()).unwrap();
                items.iter().for_each(|item| item.write(protocol, out));
            }
        }
    }

    /// Takes the value at the start of `input`, if all of it is there.
    pub fn take(input: &mut &[u8]) -> Option<Self> {
        let (line, mut rest) = input.split_at(input.iter().position(|&byte| byte == b'\n')? + 1);
        let text = str::from_utf8(&line[1..line.len() - 2]).unwrap();
        let reply = match (line[0], text.parse::<usize>().ok()) {
            (b'_', _) | (b'$' | b'*', None) => Self::Null,
            (b'$', Some(len)) => Self::text(&rest.split_off(..len + 2)?[..len]),
            (b'*', Some(len)) => Self::List((0..len).map(|_| Self::take(&mut rest)).collect::<Option<_>>()?),
            (b'+', _) => Self::Status(text.to_owned()),
            (b':', _) => Self::Integer(text.parse().unwrap()),
            (b'-', _) => Self::Error(text.to_owned()),
            _ => panic!("not RESP: {}", line.escape_ascii()),
        };
        *input = rest;
        Some(reply)
    }
}
