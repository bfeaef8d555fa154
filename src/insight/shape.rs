//! The shape of a key: its text, with the parts that look like identifiers replaced by wildcards.
//!
//! A shape is bytes, in which two control characters stand for `*` and `?`. No key's own control
//! character stays in one.

use std::ops::Range;

use super::printable::is_visible;

const ANY: u8 = 0;
const ONE: u8 = 1;

/// The rest of a longer shape is one wildcard.
const MAX_LEN: usize = 200;

/// Serializers put a header of up to this many bytes before a key, as Java's does.
const MAX_HEADER: usize = 16;

/// Django's page cache misses one key and then writes two, which are of use only together.
const DJANGO_PAGE: &[u8] = b"views.decorators.cache.cache_";

/// The start that the two keys of a Django page share, if this is one of them.
pub fn django_page(key: &[u8]) -> Option<&[u8]> {
    let mut starts = memchr::memchr_iter(DJANGO_PAGE[0], key);
    starts.find(|&at| key[at..].starts_with(DJANGO_PAGE)).map(|at| &key[..at + DJANGO_PAGE.len()])
}

/// Writes the shape of `key` to `shape`.
pub fn of(key: &[u8], shape: &mut Vec<u8>) {
    shape.clear();
    let (mut has_word, page) = (false, django_page(key));
    for (index, segment) in page.unwrap_or(key).split(|&byte| byte == b':').enumerate() {
        if index > 0 {
            shape.push(b':');
        }
        match binary_span(segment) {
            None => push_text(segment, shape, &mut has_word),
            Some(span) if index == 0 && span.start == 0 && span.end <= MAX_HEADER && span.end < segment.len() => {
                shape.resize(span.end, ONE);
                push_text(&segment[span.end..], shape, &mut has_word);
            }
            // Bytes of a binary identifier can be printable by chance, so only a separator ends the text before it.
            Some(span) => {
                let text = segment[..span.start].iter().rposition(|byte| b"_./|".contains(byte)).map_or(0, |at| at + 1);
                push_text(&segment[..text], shape, &mut has_word);
                shape.push(ANY);
            }
        }
        if shape.len() > MAX_LEN {
            let end = (0..=MAX_LEN).rfind(|&at| shape[at] & 0xc0 != 0x80).unwrap_or(0);
            shape.truncate(end);
            shape.push(ANY);
            break;
        }
    }
    shape.extend(page.map(|_| ANY));
    shape.dedup_by(|one, other| *one == ANY && *other == ANY);
}

/// From the first byte that is not text to the last.
fn binary_span(segment: &[u8]) -> Option<Range<usize>> {
    let is_text = str::from_utf8(segment).is_ok();
    let is_binary = |byte: &u8| byte.is_ascii_control() || !(is_text || byte.is_ascii());
    Some(segment.iter().position(is_binary)?..segment.iter().rposition(is_binary)? + 1)
}

fn push_text(text: &[u8], shape: &mut Vec<u8>, has_word: &mut bool) {
    for token in text.chunk_by(|one, other| is_letter(*one) == is_letter(*other)) {
        let continues_identifier = shape.ends_with(&[ANY, b'-']);
        let letters = token.iter().position(u8::is_ascii_digit).unwrap_or(token.len());
        let is_numbered = token[letters..].iter().all(u8::is_ascii_digit);
        let is_hex = token.iter().all(u8::is_ascii_hexdigit);
        let kept = match token {
            _ if !is_letter(token[0]) => token.len(),
            _ if is_hex && (token.len() >= 8 || (continues_identifier && token.len() == 4)) => 0,
            _ if letters == token.len() => {
                if is_random(token) {
                    0
                } else {
                    letters
                }
            }
            // A version, as in `v2` and in Django's `:1:`.
            [b'v' | b'V', _] | [b'v' | b'V', _, _] if is_numbered && letters == 1 => token.len(),
            [_] | [_, _] if letters == 0 && is_numbered && !*has_word && shape.ends_with(b":") => token.len(),
            _ if is_numbered && letters >= 3 && !is_hex && !is_random(token) => letters,
            _ => 0,
        };
        *has_word |= kept > 0 && letters > 0 && is_letter(token[0]);
        if kept == 0 && continues_identifier {
            shape.pop();
        } else {
            shape.extend(token[..kept].iter().chain((kept < token.len()).then_some(&ANY)));
        }
    }
}

/// Whether a token changes case too often to be made of words.
fn is_random(token: &[u8]) -> bool {
    let changes = token.windows(2).filter(|pair| pair[0].is_ascii_uppercase() != pair[1].is_ascii_uppercase());
    token.len() >= 16 && changes.count() * 5 >= token.len() * 2
}

fn is_letter(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || !byte.is_ascii()
}

/// Whether a shape, or a part of one, spells out any name.
pub fn has_word(shape: &[u8]) -> bool {
    shape.iter().any(|&byte| is_letter(byte) && !byte.is_ascii_digit())
}

/// A wider shape, in which the rest of one segment is a wildcard.
pub struct Widening<'a> {
    before: &'a [u8],
    /// The first word that the wildcard replaces.
    pub word: &'a [u8],
    after: &'a [u8],
}

impl Widening<'_> {
    pub fn write(&self, wider: &mut Vec<u8>) {
        wider.clear();
        wider.extend(self.before.iter().chain(&[ANY]).chain(self.after));
    }

    /// Whether a word follows the wildcard, as in `user:*:profile`.
    pub fn ends_in_name(&self) -> bool {
        has_word(self.after)
    }
}

/// The ways to take a word of `shape` for an identifier, narrowest first. The first word is never one, and nor
/// is a word with only identifiers behind it, such as `product` in `shop:product:*`.
pub fn widenings(shape: &[u8]) -> impl Iterator<Item = Widening<'_>> {
    let begins_word = |&at: &usize| !is_letter(shape[at - 1]) && shape[at - 1] > ONE && is_letter(shape[at]);
    (1..shape.len()).rev().filter(begins_word).filter_map(|at| {
        let (before, rest) = shape.split_at(at);
        let (replaced, after) = rest.split_at(memchr::memchr(b':', rest).unwrap_or(rest.len()));
        let word = replaced.split(|&byte| !is_letter(byte)).next()?;
        (has_word(before) && (after.is_empty() || has_word(after))).then_some(Widening { before, word, after })
    })
}

/// The shape as a rule's pattern. It is safe between single quotes, in a shell and in TOML.
pub fn pattern(shape: &[u8]) -> String {
    let (mut pattern, mut before) = (String::new(), None);
    let text = String::from_utf8_lossy(shape);
    for (at, letter) in text.char_indices() {
        before = Some(letter).filter(|&letter| letter != '\'' && is_visible(letter, before));
        match before {
            _ if letter == char::from(ANY) => pattern.push('*'),
            Some('*' | '?' | '[' | ']' | '\\') => pattern.extend(['\\', letter]),
            // These would look like a list of patterns, or a variable, and be warned of.
            Some(',' | ' ' | ';' | '|') if pattern.ends_with('*') => pattern.extend(['[', letter, ']']),
            Some('{' | '(') if pattern.ends_with('$') => pattern.extend(['\\', letter]),
            Some(' ') if at == 0 || at == text.len() - 1 => pattern.push_str("[ ]"),
            Some(letter) => pattern.push(letter),
            None => pattern.push_str(&"?".repeat(letter.len_utf8())),
        }
    }
    pattern
}

/// A key of this shape.
pub fn example(shape: &[u8]) -> Vec<u8> {
    shape.iter().map(|&byte| if byte <= ONE { b'0' } else { byte }).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::config::Glob;

    fn pattern_of(key: &[u8]) -> String {
        let mut shape = Vec::new();
        of(key, &mut shape);
        pattern(&shape)
    }

    #[test]
    fn only_identifiers_become_wildcards() {
        let md5 = "9e107d9d372bb6826bd81d3542a419d6";
        let cases = [
            ("user:1:profile", "user:*:profile"),
            ("app:v2:product:1", "app:v2:product:*"),
            (":1:product:17", ":1:product:*"),
            ("item42", "item*"),
            ("settings", "settings"),
            ("order:123e4567-e89b-abcd-a456-426614174000:lines", "order:*:lines"),
            ("report:2027-01-02", "report:*"),
            (md5, "*"),
            (&format!("shop_cache:{md5}:product:7"), "shop_cache:*:product:*"),
            (&format!(":1:views.cache_page..GET.{md5}.{md5}.en-us.UTC"), ":1:views.cache_page..GET.*.*.en-us.UTC"),
            (&format!(":1:views.decorators.cache.cache_header..{md5}.en.UTC"), ":1:views.decorators.cache.cache_*"),
            ("it's[a]*:1", r"it?s\[a\]\*:*"),
            ("สินค้า:1", "สินค้า:*"),
        ];
        for (key, expected) in cases {
            assert_eq!(pattern_of(key.as_bytes()), expected, "{key}");
        }
        assert_eq!(pattern_of(b"\xac\xed\x00\x05t\x00\x09product:1"), "???????product:*");
        assert_eq!(pattern_of(b"user:A\x9f\x01z:profile"), "user:*:profile");
    }

    fn any_key() -> impl Strategy<Value = Vec<u8>> {
        let part = prop_oneof![
            20 => "[a-f0-9]{1,9}|[a-zA-Z]{1,20}|[-:._/*?'\\\\\\[]|[:']|\\PC|\\p{M}".prop_map(String::into_bytes),
            1 => prop::collection::vec(any::<u8>(), 1..4),
        ];
        prop_oneof![1..8_usize, 60..80_usize]
            .prop_flat_map(move |parts| prop::collection::vec(part.clone(), parts))
            .prop_map(|parts| parts.concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_key_matches_its_pattern_and_every_wider_one(key in any_key()) {
            let (mut shape, mut wider) = (Vec::new(), Vec::new());
            of(&key, &mut shape);
            let patterns = widenings(&shape).map(|widening| {
                widening.write(&mut wider);
                pattern(&wider)
            });
            for text in patterns.chain([pattern(&shape)]) {
                prop_assert!(!text.contains(|letter: char| letter == '\'' || letter.is_control()), "{text}");
                prop_assert!(text.parse::<Glob>().is_ok_and(|glob| glob.matches(&key, &mut 0)), "{text}");
            }
        }

        #[test]
        fn names_stay_and_numbers_go(first in "[g-z]{2,9}", id: u64, last in "[g-z]{2,9}") {
            prop_assert_eq!(pattern_of(format!("{first}:{id}:{last}").as_bytes()), format!("{first}:*:{last}"));
        }
    }
}
