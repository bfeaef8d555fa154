//! `keepwarm top`.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use terminal_size::{Height, Width, terminal_size};

use super::{admin_client, say};
use crate::admin::HotKeys;
use crate::config::Config;
use crate::insight::{PatternReport, Report, rounded};

/// Moves the cursor home and clears the screen.
const CLEAR: &str = "\x1b[H\x1b[J";

/// Lines of a live screen beside its patterns and keys, and the stampedes among them.
const OTHER_LINES: usize = 8 + STAMPEDES;
const STAMPEDES: usize = 3;

pub async fn run(config: &Config) -> Result<()> {
    let address = admin_client::address(config)?;
    loop {
        let mut report: Report = admin_client::json(&address, "/patterns").await?;
        let mut hot: HotKeys = admin_client::json(&address, "/hotkeys").await?;
        let lines =
            |report: &Report, hot: &HotKeys| [pattern_lines(report), vec![String::new()], key_lines(hot)].concat();
        if !std::io::stdout().is_terminal() {
            return say(lines(&report, &hot).join("\n"));
        }
        let (Width(width), Height(height)) = terminal_size().unwrap_or((Width(80), Height(24)));
        let rows = usize::from(height).saturating_sub(OTHER_LINES).max(2);
        report.patterns.truncate(rows / 2);
        hot.keys.truncate(rows - report.patterns.len());
        let fitted: Vec<String> =
            lines(&report, &hot).iter().map(|line| line.chars().take(width.into()).collect()).collect();
        say(format!("{CLEAR}keepwarm top (Ctrl-C to quit)\n\n{}", fitted.join("\n")))?;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn pattern_lines(report: &Report) -> Vec<String> {
    let span = |seconds: Option<f64>| {
        seconds
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
            .map_or("-".to_owned(), |span| rounded(span).to_string())
    };
    let mut lines =
        vec!["   DB TIME     READS   LOADS  DUPLIC.  AT ONCE     LOAD      TTL  KIND             PATTERN".to_owned()];
    lines.extend(report.patterns.iter().map(|pattern| {
        let PatternReport { database_seconds, reads, loads, duplicate_loads, most_loaders, .. } = pattern;
        let (load, ttl) = (span(pattern.load_seconds), span(pattern.ttl_seconds.map(|[_, longest]| longest)));
        let counts = format!("{database_seconds:>9.1}s {reads:>9} {loads:>7} {duplicate_loads:>8} {most_loaders:>8}");
        format!("{counts} {load:>8} {ttl:>8}  {:16} {}", <&str>::from(pattern.behaviour), pattern.pattern)
    }));
    lines.extend(report.stampedes.iter().take(STAMPEDES).map(|stampede| {
        format!("Stampede {}s ago: {} loads at once of {}", stampede.seconds_ago, stampede.loads, stampede.key)
    }));
    if report.patterns.iter().any(|pattern| pattern.suggestion.is_some()) {
        lines.push("`keepwarm suggest` prints rules for these.".to_owned());
    }
    lines
}

fn key_lines(hot: &HotKeys) -> Vec<String> {
    let treatments: Vec<_> = hot
        .keys
        .iter()
        .map(|hot| match (&hot.guard, &hot.rule) {
            (Some(guard), _) => format!("guarded: {guard}"),
            (None, rule) => rule.as_deref().unwrap_or("-").to_owned(),
        })
        .collect();
    let width = treatments.iter().map(|text| text.chars().count()).fold("RULE".len(), usize::max).min(40);
    let mut lines = vec![format!("{:>10}  {:>5}  {:>2}  {:width$}  KEY", "READS/S", "FOUND", "DB", "RULE")];
    lines.extend(hot.keys.iter().zip(treatments).map(|(hot, treatment)| {
        format!("{:>10.1}  {:>4.0}%  {:>2}  {treatment:width$}  {}", hot.rate, hot.hit_ratio * 100.0, hot.db, hot.key)
    }));
    if hot.keys.is_empty() {
        lines.push("No key has been read lately.".to_owned());
    }
    lines
}
