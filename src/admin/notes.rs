//! Why a rule has no effect, as far as the keys that were seen can tell.

use crate::config::{Glob, Rule};
use crate::insight::{Subject, printable};
use crate::pipeline::Features;
use crate::rules::{ActiveRule, Event, RuleSet, Verdict};

/// What is wrong with a rule that has matched no key. `examples` are keys that were read, with their databases.
/// A rule whose keys have simply not been read yet has no fault.
pub fn unmatched(rule: &ActiveRule, rules: &RuleSet, examples: &[(u32, Box<[u8]>)]) -> Option<String> {
    let (config, count) = (&rule.config, |event| rule.counters.get(event));
    if count(Event::Hit) + count(Event::Miss) > 0 {
        return None;
    }
    let mut matching = examples.iter().filter(|(_, key)| any_matches(&config.patterns, key));
    let cause = matching.find_map(|(db, key)| {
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
    let cause = cause.or_else(|| near_miss(config, rules, examples))?;
    Some(format!("Rule {} has covered no key: {cause}.", rule.name))
}

fn any_matches(globs: &[Glob], key: &[u8]) -> bool {
    globs.iter().any(|glob| glob.matches(key, &mut 0))
}

/// Frameworks put a prefix before the names that an application gives its keys.
fn near_miss(rule: &Rule, rules: &RuleSet, examples: &[(u32, Box<[u8]>)]) -> Option<String> {
    let starts = rule.patterns.iter().filter_map(|pattern| pattern.spelling().split(|&byte| byte == 0).next());
    let (db, key) = starts.filter(|start| !start.is_empty()).find_map(|start| {
        let finder = memchr::memmem::Finder::new(start);
        let mut similar = examples.iter().filter(|(_, key)| finder.find(key).is_some());
        similar.find(|(db, key)| rules.matcher.find(Some(*db), key) == Verdict::Unmatched)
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
