//! The patterns and stampedes as `/patterns` gives them.

use serde::{Deserialize, Serialize};

use super::behaviour::Behaviour;
use super::digest::StampedeRecord;
use super::patterns::Pattern;
use super::suggest::{Evidence, Suggestion, suggest};
use super::{printable, shape};
use crate::base::clock::Moment;
use crate::config::Keep;
use crate::rules::RuleSet;

const MAX_REPORTED: usize = 100;

#[derive(Serialize, Deserialize)]
pub struct Report {
    /// Those that cost the most database time come first.
    pub patterns: Vec<PatternReport>,
    /// The newest is first.
    pub stampedes: Vec<StampedeReport>,
}

#[derive(Serialize, Deserialize)]
pub struct PatternReport {
    /// Safe between single quotes, in a shell and in TOML.
    pub pattern: String,
    pub db: u32,
    pub example: String,
    pub behaviour: Behaviour,
    pub advice: String,
    pub observed_seconds: f64,
    pub reads: f64,
    pub misses: f64,
    pub loads: f64,
    pub duplicate_loads: f64,
    pub most_loaders: u32,
    pub load_seconds: Option<f64>,
    pub database_seconds: f64,
    /// The shortest and the longest.
    pub ttl_seconds: Option<[f64; 2]>,
    pub rule: Option<String>,
    pub suggestion: Option<Suggestion>,
}

#[derive(Serialize, Deserialize)]
pub struct StampedeReport {
    pub key: String,
    pub db: u32,
    pub seconds_ago: u64,
    pub loads: u32,
    pub load_seconds: f64,
}

impl Report {
    pub(super) fn new(mut patterns: Vec<Pattern>, stampedes: &[StampedeRecord], rules: &RuleSet, now: Moment) -> Self {
        // A login that is written some time after a miss has cost the database nothing.
        let cost = |pattern: &Pattern| match pattern.behaviour() {
            kind if kind.is_loaded() || kind == Behaviour::Unknown => pattern.usage.load_seconds,
            _ => 0.0,
        };
        patterns.sort_by(|one, other| {
            let by_reads = other.usage.reads.total_cmp(&one.usage.reads);
            cost(other).total_cmp(&cost(one)).then(by_reads).then(one.shape.cmp(&other.shape))
        });
        let stampedes = stampedes.iter().map(|stampede| StampedeReport {
            key: printable(&stampede.key),
            db: stampede.db,
            seconds_ago: (now - stampede.began).as_secs(),
            loads: stampede.loads,
            load_seconds: stampede.load_time.as_secs_f64(),
        });
        let reports =
            patterns.iter().take(MAX_REPORTED).map(|pattern| PatternReport::new(pattern, &patterns, rules, now));
        Self { patterns: reports.collect(), stampedes: stampedes.collect() }
    }
}

impl PatternReport {
    fn new(pattern: &Pattern, all: &[Pattern], rules: &RuleSet, now: Moment) -> Self {
        let (usage, behaviour, observed) = (&pattern.usage, pattern.behaviour(), now - pattern.since);
        let rule = pattern.covering_rule(rules);
        let evidence = Evidence { patterns: all, observed, sidecars: 1 };
        let suggestion = if rule.is_some() { Err("Covered by a rule.") } else { suggest(pattern, &evidence) };
        let advice = match &suggestion {
            Ok(Suggestion { renewal_saves_loads: Some(_), .. }) => "Protect, and consider renewal.",
            Ok(_) => "Protect.",
            Err(why) => why,
        };
        Self {
            pattern: shape::pattern(&pattern.shape),
            db: pattern.db,
            example: printable(&pattern.example),
            behaviour,
            advice: format!("{advice} These keys are {}.", behaviour.describe()),
            observed_seconds: observed.as_secs_f64().round(),
            reads: usage.reads.round(),
            misses: usage.misses.round(),
            loads: usage.loads.round(),
            duplicate_loads: usage.duplicates.round(),
            most_loaders: usage.most_loaders,
            load_seconds: usage.load_time().map(|time| time.as_micros() as f64 / 1e6),
            database_seconds: (usage.load_seconds * 1000.0).round() / 1000.0,
            ttl_seconds: usage.ttls.map(|(shortest, longest)| [shortest.as_secs_f64(), longest.as_secs_f64()]),
            rule: rule.map(|rule| rule.name.clone()),
            suggestion: suggestion.ok(),
        }
    }
}

/// A warning, if a live rule renews keys of this pattern and should not.
pub(super) fn misuse(pattern: &Pattern, rules: &RuleSet) -> Option<String> {
    let behaviour = Some(pattern.behaviour()).filter(|behaviour| behaviour.forbids_renewal())?;
    if behaviour == Behaviour::State && !pattern.usage.has_lasting_hazard() {
        return None;
    }
    let rule = rules.find(Some(pattern.db), &pattern.example)?;
    let is_renewed =
        !rule.config.dry_run && rule.config.max_keep != Keep::Never && pattern.usage.reads > pattern.usage.misses;
    is_renewed.then(|| {
        let (keys, seen) = (shape::pattern(&pattern.shape), behaviour.describe());
        format!(
            "Rule {} renews '{keys}', but these keys are {seen}. Exclude them, or set max_keep = \"0s\".",
            rule.name
        )
    })
}
