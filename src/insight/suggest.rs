//! The rule that a pattern calls for, as TOML with its evidence.
//!
//! A rule is safe as it is printed, so it renews nothing. Traffic cannot show whether values may get older, which
//! leaves renewal as a choice in its comments.

use std::time::Duration;

use humantime::format_duration;
use serde::{Deserialize, Serialize};

use super::behaviour::{Behaviour, Usage};
use super::patterns::Pattern;
use super::shape;
use crate::config::{Glob, Keep, UNNAMED_WAIT_LIMIT};

/// A saving is worth a rule if it is this many loads, and this share of the pattern's.
const LEAST_SAVING: f64 = 2.0;
const LEAST_SHARE: f64 = 0.05;

/// Misses that no write follows are pointed out from this share on.
const MANY_UNWRITTEN: f64 = 0.2;

/// In seconds. Each is a little over a period of the deadline grid, so that almost all of it is used.
const MAX_KEEPS: [u64; 17] = [1, 2, 4, 8, 15, 30, 60, 120, 240, 480, 900, 1800, 3600, 7200, 14_400, 28_800, 57_600];

/// A suggestion lets a value get at most this many TTLs stale.
const STALE_TTLS: u32 = 10;

/// A pattern that needs more exclusions than this is too wide to trust.
const MAX_EXCLUSIONS: usize = 8;

#[derive(Clone, Serialize, Deserialize)]
pub struct Suggestion {
    /// Other patterns that the rule leaves out.
    pub exclude: Vec<String>,
    /// What it would have saved of the loads that were seen.
    pub saves_loads: f64,
    pub saves_seconds: f64,
    /// What renewal would have saved besides, if that is offered.
    pub renewal_saves_loads: Option<f64>,
    pub toml: String,
    /// The database time that both together would have saved.
    #[serde(skip)]
    pub worth: f64,
}

/// All that has been seen.
pub struct Evidence<'a> {
    pub patterns: &'a [Pattern],
    pub observed: Duration,
    pub sidecars: usize,
}

/// The error says why there is no rule.
pub fn suggest(pattern: &Pattern, evidence: &Evidence) -> Result<Suggestion, &'static str> {
    let (usage, behaviour, text) = (&pattern.usage, pattern.behaviour(), shape::pattern(&pattern.shape));
    if !behaviour.is_loaded() {
        return Err("No rule.");
    }
    let is_worthwhile = |loads: f64| loads >= LEAST_SAVING.max(usage.loads * LEAST_SHARE);
    // The whole fleet keeps one duplicate, as the check.
    let saves_loads = (usage.duplicates - usage.second_loads / evidence.sidecars as f64).round();
    let renewal = renewal(usage).filter(|renewal| behaviour == Behaviour::Cache && is_worthwhile(renewal.saves_loads));
    if !is_worthwhile(saves_loads) && renewal.is_none() {
        return Err("No rule: it would save hardly any loads.");
    }
    let exclude = exclusions(pattern, &text, evidence.patterns);
    let exclude = exclude.ok_or("No rule: no pattern tells these keys from other kinds.")?;
    let load_time = usage.load_time().unwrap_or_default().as_secs_f64();
    let saves_seconds = saves_loads * load_time;

    let mut lines = vec![format!("# The keys of '{text}' are {}.", behaviour.describe())];
    lines.extend(observations(usage, evidence.observed));
    lines.push(match is_worthwhile(saves_loads) {
        true => format!(
            "# This rule would have saved about {saves_loads:.0} loads, or {saves_seconds:.1} s of database time."
        ),
        false => "# This rule saves little unless you choose renewal, below.".to_owned(),
    });
    lines.push(format!("[[rule]]\npattern = '{text}'"));
    lines.extend((!exclude.is_empty()).then(|| format!("exclude = ['{}'] # other kinds of key", exclude.join("', '"))));
    lines.extend(evidence.patterns.iter().any(|other| other.db != 0).then(|| format!("db = {}", pattern.db)));
    lines.push("stampede_protection = true\ndry_run = true # remove this line to go live".to_owned());
    lines.push("max_keep = \"0s\" # no value outlives its TTL".to_owned());
    lines.extend(renewal.iter().flat_map(RenewalChoice::choice));
    lines.extend(longer_wait(usage));
    let renewal_saves_loads = renewal.map(|renewal| renewal.saves_loads);
    let worth = saves_seconds + renewal_saves_loads.unwrap_or(0.0) * load_time;
    Ok(Suggestion { exclude, saves_loads, saves_seconds, renewal_saves_loads, toml: lines.join("\n") + "\n", worth })
}

fn observations(usage: &Usage, observed: Duration) -> Vec<String> {
    let Usage { reads, misses, loads, duplicates, most_loaders, answered_misses, .. } = usage;
    let (observed, load_time) = (rounded(observed), rounded(usage.load_time().unwrap_or_default()));
    let mut lines = vec![
        format!("# In {observed}: {reads:.0} reads, {misses:.0} misses, {loads:.0} loads of {load_time} each."),
        format!("# {duplicates:.0} of the loads were duplicates; the most at once was {most_loaders}."),
    ];
    if let Some((shortest, longest)) = usage.ttls {
        let range = if shortest < longest { format!(" to {}", rounded(longest)) } else { String::new() };
        lines.push(format!("# The application writes a TTL of {}{range}.", rounded(shortest)));
    }
    let unwritten = 1.0 - answered_misses.max(*loads) / misses;
    if unwritten >= MANY_UNWRITTEN {
        let percent = 100.0 * unwritten;
        lines.push(format!("# {percent:.0}% of the misses are never written, as for rows that do not exist."));
        lines.push("# Some of their readers will wait in vain. Exclude those keys, or cache the absence.".to_owned());
    }
    lines
}

/// The advice where a load may outlast its waiters.
fn longer_wait(usage: &Usage) -> Option<String> {
    let (load_time, limit) = (usage.load_time()?, usage.wait_limit.unwrap_or(UNNAMED_WAIT_LIMIT));
    let enough = Duration::from_millis((2 * load_time).as_millis().next_multiple_of(100) as u64);
    (load_time * 5 / 4 > limit).then(|| {
        format!(
            "# These clients wait {} at most, too short for such loads. To save by waiting, if their time-out allows:\n\
             # hold_misses = \"{}\"",
            rounded(limit),
            rounded(enough)
        )
    })
}

/// The patterns of all other keys that `text` matches. It is `None` if they cannot be left out.
fn exclusions(pattern: &Pattern, text: &str, others: &[Pattern]) -> Option<Vec<String>> {
    let glob: Glob = text.parse().ok().filter(|_| shape::has_word(&pattern.shape))?;
    let matches = |glob: &Glob, pattern: &Pattern| {
        glob.matches(&pattern.example, &mut 0) || glob.matches(&shape::example(&pattern.shape), &mut 0)
    };
    let mut exclude = Vec::new();
    for other in others.iter().filter(|other| other.db == pattern.db && other.shape != pattern.shape) {
        if matches(&glob, other) {
            let text = shape::pattern(&other.shape);
            if exclude.len() == MAX_EXCLUSIONS || matches(&text.parse().ok()?, pattern) {
                return None;
            }
            exclude.push(text);
        }
    }
    exclude.sort();
    Some(exclude)
}

struct RenewalChoice {
    max_keep: Duration,
    min_ttl: Option<Duration>,
    /// Beyond what protection saves.
    saves_loads: f64,
}

impl RenewalChoice {
    fn choice(&self) -> Vec<String> {
        let (loads, max_keep) = (self.saves_loads, rounded(self.max_keep));
        let mut lines = vec![
            format!(
                "# Renewal would have saved about {loads:.0} more loads. May a value be {max_keep} past its TTL, and is it"
            ),
            "# never purged through a tag, list or index that expires with it? If both are so, use instead:".to_owned(),
            format!("# max_keep = \"{max_keep}\""),
        ];
        lines.extend(
            self.min_ttl.map(|ttl| format!("# min_ttl = \"{}\" # shorter entries keep their TTL", rounded(ttl))),
        );
        lines
    }
}

/// It is `None` if there is no TTL, or one too short or too long to renew.
fn renewal(usage: &Usage) -> Option<RenewalChoice> {
    let (shortest, longest) = usage.ttls?;
    // Much shorter entries, such as those for "not found", are short on purpose.
    let ttl = shortest.max(longest / 4);
    let max_keep = MAX_KEEPS.into_iter().map(Duration::from_secs).rfind(|&keep| keep <= ttl * STALE_TTLS)?;
    let spared = 1.0 - longest.div_duration_f64(Keep::AtMost(max_keep).period()?);
    let saves_loads = ((usage.renewable - usage.renewable_duplicates) * spared).round();
    (ttl < max_keep / 2).then_some(RenewalChoice { max_keep, min_ttl: (shortest < ttl).then_some(ttl), saves_loads })
}

/// Whole seconds, or under ten of them whole milliseconds.
pub fn rounded(span: Duration) -> humantime::FormattedDuration {
    let millis = span.as_millis() as u64;
    format_duration(Duration::from_millis(if millis < 10_000 { millis } else { millis - millis % 1000 }))
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::super::history::{Finding, Load};
    use super::super::patterns::Patterns;
    use super::super::sampler::Store;
    use super::*;
    use crate::base::clock::Moment;
    use crate::config::Source;
    use crate::rules::RuleSet;

    /// A key of a kind, whose parts are names, or `#` for an identifier.
    fn key(kind: &[&str], rng: &mut SmallRng) -> String {
        kind.join(":").replace('#', &rng.random::<u16>().to_string())
    }

    /// Observes ten keys of each kind, and returns all the rules that are suggested, with renewal chosen. A kind is a cache if it has a TTL.
    fn rules_for(kinds: &[(Vec<&str>, Option<Duration>)], rng: &mut SmallRng) -> RuleSet {
        let (mut patterns, now) = (Patterns::default(), Moment::default());
        for (kind, ttl) in kinds.iter().cycle().take(10 * kinds.len()) {
            let store = Store { ttl: *ttl, ..Store::default() };
            let load = Load { time: Duration::from_millis(50), rank: 1, misses: 1, began: now, is_renewable: true };
            let finding = ttl.map_or(Finding::Unprompted { store, is_overdue: false }, |_| Finding::Load(load, store));
            let id = patterns.find(0, key(kind, rng).as_bytes(), ttl.is_none(), now);
            patterns.get(id).into_iter().for_each(|pattern| pattern.usage.record(finding, 1.0, now));
        }
        patterns.tidy(now);
        let all = patterns.to_vec();
        let evidence = Evidence { patterns: &all, observed: Duration::from_hours(1), sidecars: 1 };
        let toml = String::from_iter(all.iter().filter_map(|pattern| Some(suggest(pattern, &evidence).ok()?.toml)));
        assert!(toml.lines().filter(|line| line.starts_with("max_keep")).all(|line| line.contains("\"0s\"")));
        let with_renewal = toml.replace("\nmax_keep", "\n#").replace("# max_keep", "max_keep");
        let file = tempfile::NamedTempFile::new().expect("a temporary file");
        std::fs::write(&file, with_renewal).expect("it is written");
        let config = Source { file: Some(file.path().into()), ..Source::default() }.load();
        RuleSet::new(config.expect("suggestions are valid").rules, None).expect("they compile")
    }

    #[test]
    fn suggestions_are_valid_fit_their_ttl_and_cover_no_other_kind() {
        let (mut renewed, mut caches) = (0, 0);
        for seed in 0..300 {
            let (rng, mut kinds) = (&mut SmallRng::seed_from_u64(seed), Vec::<(Vec<_>, _)>::new());
            for _ in 0..8 {
                let parts = (0..rng.random_range(1..4)).filter_map(|_| ["item", "user", "#", "#"].choose(rng).copied());
                let kind: Vec<_> = ["shop"].into_iter().chain(parts).collect();
                let ttl = rng.random_bool(0.5).then(|| Duration::from_millis(1 << rng.random_range(4..28)));
                if kinds.iter().all(|(other, _)| *other != kind) {
                    kinds.push((kind, ttl));
                }
            }
            let rules = rules_for(&kinds, rng);
            for (kind, ttl) in &kinds {
                let rule = rules.find(Some(0), key(kind, rng).as_bytes());
                assert!(rule.is_none() || ttl.is_some(), "seed {seed}: {kind:?} is covered");
                caches += usize::from(ttl.is_some());
                if let Some((Keep::AtMost(keep), ttl)) = rule.map(|rule| rule.config.max_keep).zip(*ttl) {
                    assert!(keep <= ttl * 10, "seed {seed}: {kind:?} with {ttl:?} is kept for {keep:?}");
                    renewed += 1;
                }
            }
        }
        assert!(renewed > caches / 2, "only {renewed} of {caches} kinds are renewed");
    }
}
