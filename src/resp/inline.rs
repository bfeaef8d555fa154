//! Splits an inline command (`SET greeting "a b"`) into arguments the way the server does.

use std::ops::Range;

/// Appends the arguments of `line` to `bytes` and their positions to `args`.
///
/// Returns `None` where servers refuse the line or disagree about it.
pub(super) fn split(mut line: &[u8], bytes: &mut Vec<u8>, args: &mut Vec<Range<usize>>) -> Option<()> {
    if line.contains(&0) {
        return None;
    }
    while let Some(start) = line.iter().position(|&byte| !is_space(byte)) {
        let from = bytes.len();
        line = word(&line[start..], bytes)?;
        args.push(from..bytes.len());
    }
    Some(())
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

fn word<'a>(mut rest: &'a [u8], out: &mut Vec<u8>) -> Option<&'a [u8]> {
    loop {
        match rest {
            [] | [b' ' | b'\t' | b'\r' | b'\n', ..] => return Some(rest),
            [quote @ (b'"' | b'\''), tail @ ..] => return quoted(*quote, tail, out),
            [byte, tail @ ..] => {
                out.push(*byte);
                rest = tail;
            }
        }
    }
}

fn quoted<'a>(quote: u8, mut rest: &'a [u8], out: &mut Vec<u8>) -> Option<&'a [u8]> {
    let hex = |digit: &u8| char::from(*digit).to_digit(16);
    loop {
        let (byte, tail) = match (quote, rest) {
            (_, []) => return None,
            (b'"', [b'\\', b'x', high, low, tail @ ..]) if hex(high).and(hex(low)).is_some() => {
                ((hex(high)? * 16 + hex(low)?) as u8, tail)
            }
            (b'"', [b'\\', escaped, tail @ ..]) => (unescape(*escaped), tail),
            (b'\'', [b'\\', b'\'', tail @ ..]) => (b'\'', tail),
            (_, [byte, tail @ ..]) if *byte == quote => {
                return tail.first().is_none_or(|&next| is_space(next)).then_some(tail);
            }
            (_, [byte, tail @ ..]) => (*byte, tail),
        };
        out.push(byte);
        rest = tail;
    }
}

fn unescape(letter: u8) -> u8 {
    match letter {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'a' => 0x07,
        other => other,
    }
}

#[cfg(test)]
mod tests {
    fn split(line: &str) -> Option<Vec<String>> {
        let (mut bytes, mut args) = (Vec::new(), Vec::new());
        super::split(line.as_bytes(), &mut bytes, &mut args)?;
        Some(args.into_iter().map(|arg| String::from_utf8(bytes[arg].to_vec()).unwrap()).collect())
    }

    #[test]
    fn quoting_follows_the_server() {
        assert_eq!(
            split("set\tk\r\"a b\\x41\\n\" 'a\\'b' a\"b c\"\r\n").unwrap(),
            ["set", "k", "a bA\n", "a'b", "ab c"]
        );
        assert_eq!(split(" \r\n").unwrap(), [""; 0]);
        for refused in ["get \"k\n", "get \"a\"b\n", "get \0\n"] {
            assert_eq!(split(refused), None, "{refused:?}");
        }
    }
}
