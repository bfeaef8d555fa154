//! Finds the rule for a key in one pass over its bytes, however many rules there are.

use anyhow::{Context, Result};
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_automata::util::{start, syntax};
use regex_automata::{Anchored, MatchKind};

use crate::config::Rule;

/// Words that mark a lock, a login or a rate limit, with their spellings. Stretching such a key's
/// life is a security fault, and frameworks keep them under the same prefix as cache entries.
const GUARD_WORDS: [(&str, &str); 12] = [
    ("lock", "(?:red)?locks?"),
    ("mutex", "mutex"),
    ("semaphore", "semaphore"),
    ("session", "sess(?:ions?)?"),
    ("throttle", "throttle"),
    ("ratelimit", "rate[^a-z0-9]?limit(?:s|er)?|limiter|rl"),
    ("rack::attack", "rack::attack"),
    ("timer", "timer"),
    ("otp", "otp"),
    ("token", "tokens?"),
    ("nonce", "nonce"),
    ("csrf", "csrf"),
];

/// Memory for each automaton's states. When it fills, the states are rebuilt on demand.
const STATES: usize = 8 << 20;

/// What the rules say about a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Rule(usize),
    /// The rule's pattern matches, but the key holds a guard word that the pattern does not spell out.
    Guarded {
        rule: usize,
        word: &'static str,
    },
    Unmatched,
}

struct Pattern {
    rule: usize,
    db: Option<u32>,
    excludes: bool,
    /// One bit for each guard word that the pattern spells out.
    spelled: u16,
}

pub struct Matcher {
    /// In the order of the rules, with each rule's exclusions first.
    patterns: Vec<Pattern>,
    globs: Set,
    words: Set,
}

impl Matcher {
    pub fn new(rules: &[Rule]) -> Result<Self> {
        let word = |(_, word)| format!("(?is-u)(?:.*[^a-z0-9])?(?:{word})(?:[^a-z0-9]|\\z)");
        let mut words = Set::new(&GUARD_WORDS.map(word))?;
        let (mut patterns, mut regexes) = (Vec::new(), Vec::new());
        for (index, rule) in rules.iter().enumerate() {
            for (globs, excludes) in [(&rule.exclude, true), (&rule.patterns, false)] {
                for glob in globs {
                    patterns.push(Pattern { rule: index, db: rule.db, excludes, spelled: words.bits(glob.spelling()) });
                    regexes.push(glob.regex());
                }
            }
        }
        Ok(Self { patterns, globs: Set::new(&regexes).context("the rules' patterns are too many")?, words })
    }

    /// The first rule that applies. While the database is unknown, a rule that names one ends the search.
    pub fn find(&mut self, db: Option<u32>, key: &[u8]) -> Verdict {
        let (mut verdict, mut excluded, mut words) = (Verdict::Unmatched, None, None);
        for &index in self.globs.matches(key) {
            let pattern = &self.patterns[index];
            if pattern.excludes {
                excluded = Some(pattern.rule);
            }
            match (pattern.db, db) {
                _ if excluded == Some(pattern.rule) => continue,
                (Some(_), None) => break,
                (Some(wanted), Some(db)) if wanted != db => continue,
                _ => {}
            }
            let unspelled = *words.get_or_insert_with(|| self.words.bits(key)) & !pattern.spelled;
            match GUARD_WORDS.get(unspelled.trailing_zeros() as usize) {
                None => return Verdict::Rule(pattern.rule),
                Some((word, _)) if verdict == Verdict::Unmatched => {
                    verdict = Verdict::Guarded { rule: pattern.rule, word };
                }
                Some(_) => {}
            }
        }
        verdict
    }

    /// A guard word that the key holds, whatever the rules say.
    pub fn guard_word(&mut self, key: &[u8]) -> Option<&'static str> {
        self.words.matches(key).first().map(|&word| GUARD_WORDS[word].0)
    }

    /// Whether any pattern matches the key, in any database.
    pub fn mentions(&mut self, key: &[u8]) -> bool {
        !self.globs.matches(key).is_empty()
    }
}

/// Regular expressions that are all tried at once, from a key's first byte.
struct Set {
    dfa: DFA,
    cache: Cache,
    found: Vec<usize>,
}

impl Set {
    fn new(regexes: &[impl AsRef<str>]) -> Result<Self> {
        let dfa = DFA::builder()
            .configure(DFA::config().match_kind(MatchKind::All).cache_capacity(STATES).skip_cache_capacity_check(true))
            .syntax(syntax::Config::new().utf8(false))
            .thompson(thompson::Config::new().utf8(false).nfa_size_limit(Some(256 << 20)))
            .build_many(regexes)?;
        Ok(Self { cache: dfa.create_cache(), dfa, found: Vec::new() })
    }

    /// The expressions that match a prefix of `key`, in order. The library's overlapping search
    /// finds the same, but starts over for each match.
    fn matches(&mut self, key: &[u8]) -> &[usize] {
        const NEVER: &str = "an automaton without quit bytes or a limit on rebuilding cannot fail";
        let Self { dfa, cache, found } = self;
        found.clear();
        let mut state = dfa.start_state(cache, &start::Config::new().anchored(Anchored::Yes)).expect(NEVER);
        for at in 0..=key.len() {
            state = match key.get(at) {
                Some(&byte) => dfa.next_state(cache, state, byte).expect(NEVER),
                None => dfa.next_eoi_state(cache, state).expect(NEVER),
            };
            if state.is_dead() {
                break;
            } else if state.is_match() {
                let matched = (0..dfa.match_len(cache, state)).map(|nth| dfa.match_pattern(cache, state, nth));
                found.extend(matched.map(|pattern| pattern.as_usize()));
                found.sort_unstable();
                found.dedup();
            }
        }
        found
    }

    fn bits(&mut self, text: &[u8]) -> u16 {
        self.matches(text).iter().fold(0, |bits, index| bits | 1 << index)
    }
}
