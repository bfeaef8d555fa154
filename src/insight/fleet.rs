//! Judges the traffic of one or more sidecars together, for `keepwarm suggest`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::patterns::{Pattern, Patterns};
use super::suggest::{Evidence, suggest};
use crate::base::clock::Moment;
use crate::rules::RuleSet;

const HOW_TO_USE: &str = "\
# Rules for the traffic seen so far, most valuable first. Add those that you want to the file that --config names;
# a sidecar that has --hot needs a restart with that file instead. Each is a dry run, which changes nothing and
# predicts its effect on the status page.
";

const TOO_EARLY: &str = "\
# No rule to suggest yet.
# That takes a few loads, which are misses followed by writes. Ask again once some keys have expired.";

/// What one sidecar has seen.
#[derive(Serialize, Deserialize)]
pub struct Survey {
    observed: Duration,
    /// Those that its rules cover, and the others.
    covered: Vec<Pattern>,
    open: Vec<Pattern>,
}

impl Survey {
    pub(super) fn new(patterns: Vec<Pattern>, rules: &RuleSet, now: Moment) -> Self {
        let observed = patterns.iter().map(|pattern| now - pattern.since).max().unwrap_or_default();
        let (covered, open) = patterns.into_iter().partition(|pattern| pattern.covering_rule(rules).is_some());
        Self { observed, covered, open }
    }
}

/// The rules that these sidecars call for, as a configuration file.
pub fn suggestions(surveys: Vec<Survey>) -> String {
    let observed = surveys.iter().map(|survey| survey.observed).max().unwrap_or_default();
    let sidecars = surveys.len();
    let (covered, open): (Vec<_>, Vec<_>) = surveys.into_iter().map(|survey| (survey.covered, survey.open)).unzip();
    let merged = |patterns: Vec<Vec<Pattern>>| Patterns::of_fleet(patterns.concat()).to_vec();
    let (covered, open) = (merged(covered), merged(open));
    let evidence = Evidence { patterns: &[&covered[..], &open].concat(), observed, sidecars };
    let mut rules: Vec<_> = open.iter().filter_map(|pattern| suggest(pattern, &evidence).ok()).collect();
    rules.sort_by(|one, other| other.worth.total_cmp(&one.worth).then(one.toml.cmp(&other.toml)));
    if !rules.is_empty() {
        return [HOW_TO_USE].into_iter().chain(rules.iter().map(|rule| &*rule.toml)).collect::<Vec<_>>().join("\n");
    }
    if !evidence.patterns.iter().any(|pattern| pattern.usage.has_enough_loads()) {
        return TOO_EARLY.to_owned();
    }
    let verdict = if covered.is_empty() { "keepwarm would not help here." } else { "No further rule would help." };
    let (loads, observed) =
        (open.iter().map(|pattern| pattern.usage.loads).sum::<f64>().abs(), super::rounded(observed));
    format!(
        "# {verdict}\n# Of {loads:.0} loads in {observed}, a rule could have saved hardly any. The status page says why."
    )
}
