//! Why a rule has no effect, as far as the keys that were seen can tell.

use crate::config::{Glob, Rule};
use crate::insight::{Example, Subject, printable};
use crate::pipeline::Features;
use crate::rules::{ActiveRule, Event, RuleSet, Verdict};

/// After so many reads of other keys, a rule is probably misspelled.
const MANY_READS: u64 = 2000;

/// Why a rule can do nothing. `reads` are those of all keys since the rules last changed.
pub fn fault(rule: &ActiveRule, rules: &RuleSet, examples: &[Example], reads: u64) -> Option<String> {
    let name = &rule.name;
    let is_own =
        |example: &&Example| rules.find(Some(example.db), &example.key).is_some_and(|own| std::ptr::eq(&**own, rule));
    let mut own = examples.iter().filter(is_own).peekable();
    if own.peek().is_some() && own.all(|example| example.is_lock) {
        return Some(format!("Rule {name} covers only locks or counters, and can do nothing for those."));
    }
    if let Some(earlier) = repeated(rule, rules) {
        return Some(format!("Rule {name} repeats the earlier rule {}, which takes all its keys.", earlier.name));
    }
    if rule.is_read() {
        return None;
    }
    let cause = why_unmatched(&rule.config, rules, examples).or_else(|| {
        let advice = "thousands of other keys were read. Compare its spelling with the key patterns";
        (reads >= MANY_READS).then(|| advice.to_owned())
    })?;
    Some(format!("Rule {name} has covered no key: {cause}."))
}

/// An earlier rule that has all of this one's patterns.
fn repeated<'a>(rule: &ActiveRule, rules: &'a RuleSet) -> Option<&'a ActiveRule> {
    let mut earlier = rules.rules.iter().map(|earlier| &**earlier).take_while(|&earlier| !std::ptr::eq(earlier, rule));
    earlier.find(|ActiveRule { config, .. }| {
        let includes = |all: &[Glob], some: &[Glob]| some.iter().all(|glob| all.contains(glob));
        includes(&config.patterns, &rule.config.patterns)
            && includes(&rule.config.exclude, &config.exclude)
            && config.db.is_none_or(|db| rule.config.db == Some(db))
    })
}

/// What the keys that were read say about a rule that has matched none.
fn why_unmatched(config: &Rule, rules: &RuleSet, examples: &[Example]) -> Option<String> {
    let mut matching = examples.iter().filter(|example| example.is_read && any_matches(&config.patterns, &example.key));
    let cause = matching.find_map(|Example { db, key, .. }| {
        let cause = match rules.matcher.find(Some(*db), key) {
            _ if config.db.is_some_and(|wanted| wanted != *db) => format!("it is read in db {db}"),
            _ if any_matches(&config.exclude, key) => "exclude leaves it out".to_owned(),
            Verdict::Rule(other) if rules.rules[other].config != *config => {
                format!("the earlier rule {} takes it", rules.rules[other].name)
            }
            Verdict::Guarded { word, .. } => format!("the guard word \"{word}\" overrides it"),
            _ => return None,
        };
        Some(format!("its pattern matches {}, but {cause}", printable(key)))
    });
    cause.or_else(|| near_miss(config, rules, examples))
}

fn any_matches(globs: &[Glob], key: &[u8]) -> bool {
    globs.iter().any(|glob| glob.matches(key, &mut 0))
}

/// Frameworks put a prefix before the names that an application gives its keys.
fn near_miss(rule: &Rule, rules: &RuleSet, examples: &[Example]) -> Option<String> {
    let starts = rule.patterns.iter().filter_map(|pattern| pattern.spelling().split(|&byte| byte == 0).next());
    let Example { db, key, .. } = starts.filter(|start| !start.is_empty()).find_map(|start| {
        let finder = memchr::memmem::Finder::new(start);
        let mut similar = examples.iter().filter(|example| example.is_read && finder.find(&example.key).is_some());
        similar.find(|Example { db, key, .. }| rules.matcher.find(Some(*db), key) == Verdict::Unmatched)
    })?;
    Some(format!("{} in db {db} is close, but a pattern must match the whole key", printable(key)))
}

/// A warning about the hot keys that a rule would renew if they had a TTL.
pub fn without_ttl(features: &Features, rules: &RuleSet) -> Option<String> {
    let mut keys = features.insight.hot_keys().into_iter().filter_map(|(db, key, _)| {
        let subject = Subject::new(db, features.hasher.key(&key));
        let [last, _] = features.insight.last_decisions(subject, features.clock.now());
        let rule = rules.find(Some(db), &key).filter(|_| matches!(last, Some((Event::Persistent, _))))?;
        Some((printable(&key), &rule.name))
    });
    let (key, rule) = keys.next()?;
    let more = Some(keys.count()).filter(|&more| more > 0).map(|more| format!(" Nor have {more} other hot keys."));
    Some(format!("{key} of rule {rule} has no TTL, so there is nothing to renew.{}", more.unwrap_or_default()))
}

/// Says that `stale_if_error` is in effect, if it is.
pub fn outage(rule: &ActiveRule) -> Option<String> {
    let bound = humantime::format_duration(rule.config.stale_if_error.filter(|_| rule.is_in_outage())?);
    let verb = if rule.config.dry_run { "would keep" } else { "keeps" };
    Some(format!("Reloads of rule {} are failing, so stale_if_error {verb} its values for up to {bound}.", rule.name))
}
