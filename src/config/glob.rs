//! Redis glob patterns, as KEYS reads them, translated to regular expressions over raw bytes.

use std::fmt::{self, Write};
use std::str::FromStr;

use anyhow::{Error, Result, bail, ensure};

/// Far longer than any key prefix, and short enough that compiling stays quick.
const MAX_LEN: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Glob {
    text: String,
    regex: String,
    spelling: Vec<u8>,
    example: Vec<u8>,
}

impl Glob {
    /// A pattern for the keys that start with `prefix`. Bytes that cannot be typed become `?`.
    pub fn for_prefix(prefix: &[u8]) -> String {
        let mut pattern = String::new();
        for chunk in prefix.utf8_chunks() {
            for letter in chunk.valid().chars() {
                match letter {
                    '*' | '?' | '[' | ']' | '\\' => pattern.extend(['\\', letter]),
                    _ if letter != '"' && (letter == '\'' || letter.escape_debug().len() > 1) => {
                        pattern.push_str(&"?".repeat(letter.len_utf8()));
                    }
                    _ => pattern.push(letter),
                }
            }
            pattern.push_str(&"?".repeat(chunk.invalid().len()));
        }
        pattern + "*"
    }

    /// Matches, from its first byte, every key that the pattern matches. Stars at the end of the
    /// pattern are left out, so that a search can stop once a prefix has matched.
    pub fn regex(&self) -> &str {
        &self.regex
    }

    /// What the pattern spells out: its literal bytes, with a NUL for each wildcard.
    pub fn spelling(&self) -> &[u8] {
        &self.spelling
    }

    /// A key that the pattern matches, if there is one.
    pub fn example(&self) -> &[u8] {
        &self.example
    }
}

impl FromStr for Glob {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(!text.is_empty(), "a pattern cannot be empty; \"*\" matches every key");
        ensure!(text.len() <= MAX_LEN, "a pattern cannot be longer than {MAX_LEN} bytes");
        let mut glob =
            Self { text: text.to_owned(), regex: "(?s-u)".to_owned(), spelling: Vec::new(), example: Vec::new() };
        let mut rest = text.as_bytes();
        while !rest.iter().all(|&byte| byte == b'*') {
            let (regex, byte, tail) = match rest {
                [b'*', tail @ ..] => (".*".to_owned(), 0, tail),
                [b'?', tail @ ..] => (".".to_owned(), 0, tail),
                [b'[', tail @ ..] => match class(tail) {
                    Some(class) => class,
                    None => bail!("{text:?} opens a [ that it never closes; write \\[ for the character itself"),
                },
                [b'\\', byte, tail @ ..] | [byte, tail @ ..] => (format!("\\x{byte:02x}"), *byte, tail),
                [] => break,
            };
            glob.regex.push_str(&regex);
            glob.spelling.push(if rest[0] == b'[' { 0 } else { byte });
            glob.example.push(byte);
            rest = tail;
        }
        if rest.is_empty() {
            glob.regex.push_str("\\z");
        }
        Ok(glob)
    }
}

/// Translates what follows a `[`. Also returns a byte that it matches, and what follows the `]`.
fn class(rest: &[u8]) -> Option<(String, u8, &[u8])> {
    let (negated, mut rest) = rest.strip_prefix(b"^").map_or((false, rest), |rest| (true, rest));
    let mut listed = [false; 256];
    let tail = loop {
        let (from, to, tail) = match rest {
            [] => return None,
            [b'\\', byte, tail @ ..] => (byte, byte, tail),
            [b']', tail @ ..] => break tail,
            [from, b'-', to, tail @ ..] => (from.min(to), from.max(to), tail),
            [byte, tail @ ..] => (byte, byte, tail),
        };
        listed[usize::from(*from)..=usize::from(*to)].fill(true);
        rest = tail;
    };
    // The inner class is empty, which keeps the whole valid when no byte is listed.
    let mut regex = "[[a&&b]".to_owned();
    let mut members = (0..=u8::MAX).filter(|&byte| listed[usize::from(byte)] != negated);
    for byte in members.clone() {
        write!(regex, "\\x{byte:02x}").ok()?;
    }
    Some((regex + "]", members.next().unwrap_or(0), tail))
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.text.chars().try_for_each(|letter| match letter {
            _ if letter.is_control() => write!(f, "{}", letter.escape_debug()),
            _ => f.write_char(letter),
        })
    }
}
