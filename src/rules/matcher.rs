//! Finds the rule for a key, at about the same cost however many rules there are.
//!
//! Each pattern is filed under the piece of its text that the fewest others share. One pass over the
//! key finds the pieces that it holds, and only their patterns are tried.

use aho_corasick::AhoCorasick;
use anyhow::{Context, Result};
use foldhash::HashMap;
use smallvec::SmallVec;

use super::guard_words::GuardWords;
use crate::config::{Glob, Rule};

/// How the keys of stampede protection's leases begin. No rule covers them.
pub const LEASE_PREFIX: &[u8] = b"keepwarm:lease:";

/// Trying this many patterns in turn is quicker than searching for their pieces.
const FEW_PATTERNS: usize = 8;

/// Bytes compared for one key, about a millisecond's worth at worst. A key that needs more matches no rule.
const MAX_WORK: usize = 1 << 20;

/// What trying one more pattern counts toward [`MAX_WORK`].
const WORK_PER_PATTERN: usize = 16;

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

struct RulePattern {
    glob: Glob,
    rule: usize,
    db: Option<u32>,
    excludes: bool,
    spelled: GuardWords,
}

pub struct Matcher {
    /// In the order of the rules, with each rule's exclusions first.
    patterns: Vec<RulePattern>,
    index: Option<Index>,
}

struct Index {
    pieces: AhoCorasick,
    /// The patterns that are filed under each piece.
    filed: Vec<Vec<usize>>,
    /// Patterns that are made of wildcards alone.
    unfiled: Vec<usize>,
}

impl Matcher {
    pub fn new(rules: &[Rule]) -> Result<Self> {
        let mut patterns = Vec::new();
        for (index, rule) in rules.iter().enumerate() {
            for (globs, excludes) in [(&rule.exclude, true), (&rule.patterns, false)] {
                patterns.extend(globs.iter().map(|glob| {
                    let spelled = GuardWords::of(glob.spelling());
                    RulePattern { glob: glob.clone(), rule: index, db: rule.db, excludes, spelled }
                }));
            }
        }
        let index = (patterns.len() > FEW_PATTERNS).then(|| Index::new(&patterns)).transpose()?;
        Ok(Self { patterns, index })
    }

    /// The first rule that applies. While the database is unknown, a rule that names one ends the search.
    #[inline]
    pub fn find(&self, db: Option<u32>, key: &[u8]) -> Verdict {
        match &self.index {
            _ if key.starts_with(LEASE_PREFIX) => Verdict::Unmatched,
            None => judge(self.patterns.iter(), db, key),
            Some(index) => judge(index.candidates(key).into_iter().map(|at| &self.patterns[at]), db, key),
        }
    }

    /// Whether any pattern matches the key, in any database.
    pub fn mentions(&self, key: &[u8]) -> bool {
        let mut work = 0;
        let mut matches = |pattern: &RulePattern| work > MAX_WORK || pattern.glob.matches(key, &mut work);
        match &self.index {
            None => self.patterns.iter().any(matches),
            Some(index) => index.candidates(key).into_iter().any(|at| matches(&self.patterns[at])),
        }
    }
}

#[inline]
fn judge<'a>(patterns: impl Iterator<Item = &'a RulePattern>, db: Option<u32>, key: &[u8]) -> Verdict {
    let (mut verdict, mut excluded, mut words, mut work) = (Verdict::Unmatched, None, None, 0);
    for pattern in patterns {
        if work > MAX_WORK {
            break;
        }
        if excluded == Some(pattern.rule) || !pattern.glob.matches(key, &mut work) {
            continue;
        }
        match (pattern.db, db) {
            _ if pattern.excludes => excluded = Some(pattern.rule),
            (Some(_), None) => break,
            (Some(wanted), Some(db)) if wanted != db => {}
            _ => match words.get_or_insert_with(|| GuardWords::of(key)).without(pattern.spelled).first() {
                None => return Verdict::Rule(pattern.rule),
                Some(word) if verdict == Verdict::Unmatched => verdict = Verdict::Guarded { rule: pattern.rule, word },
                Some(_) => {}
            },
        }
    }
    verdict
}

impl Index {
    fn new(patterns: &[RulePattern]) -> Result<Self> {
        let mut sharers = HashMap::<&[u8], usize>::default();
        for piece in patterns.iter().flat_map(|pattern| pattern.glob.literals()) {
            *sharers.entry(piece).or_default() += 1;
        }
        let (mut by_piece, mut unfiled) = (HashMap::<&[u8], Vec<usize>>::default(), Vec::new());
        for (at, pattern) in patterns.iter().enumerate() {
            match pattern.glob.literals().min_by_key(|piece| (sharers[piece], usize::MAX - piece.len())) {
                Some(piece) => by_piece.entry(piece).or_default().push(at),
                None => unfiled.push(at),
            }
        }
        let (pieces, filed): (Vec<_>, _) = by_piece.into_iter().unzip();
        Ok(Self { pieces: AhoCorasick::new(pieces).context("the rules' patterns are too many")?, filed, unfiled })
    }

    /// The patterns that may match, in order. There are none if finding them takes too much work.
    fn candidates(&self, key: &[u8]) -> SmallVec<[usize; 8]> {
        let mut candidates = SmallVec::from_slice(&self.unfiled);
        for piece in self.pieces.find_overlapping_iter(key) {
            candidates.extend_from_slice(&self.filed[piece.pattern().as_usize()]);
            if candidates.len() * WORK_PER_PATTERN > MAX_WORK {
                return SmallVec::new();
            }
        }
        candidates.sort_unstable();
        candidates.dedup();
        candidates
    }
}
