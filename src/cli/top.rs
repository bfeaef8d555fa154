//! `keepwarm top`.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Context, Result};
use terminal_size::{Height, Width, terminal_size};

use super::{admin_client, say};
use crate::admin::HotKeys;
use crate::config::Config;

/// Moves the cursor home and clears the screen.
const CLEAR: &str = "\x1b[H\x1b[J";

const SUGGESTIONS_LIVE: usize = 3;

pub async fn run(config: &Config) -> Result<()> {
    let mut hot = fetch(config).await?;
    if !std::io::stdout().is_terminal() {
        return say(lines(&hot).join("\n"));
    }
    loop {
        let (Width(width), Height(height)) = terminal_size().unwrap_or((Width(80), Height(24)));
        hot.suggestions.truncate(SUGGESTIONS_LIVE);
        hot.keys.truncate(usize::from(height).saturating_sub(SUGGESTIONS_LIVE + 6).max(1));
        let fitted: Vec<String> = lines(&hot).iter().map(|line| line.chars().take(width.into()).collect()).collect();
        say(format!("{CLEAR}keepwarm: hot keys on {} (Ctrl-C to quit)\n\n{}", config.upstream, fitted.join("\n")))?;
        tokio::time::sleep(Duration::from_secs(1)).await;
        hot = fetch(config).await?;
    }
}

async fn fetch(config: &Config) -> Result<HotKeys> {
    serde_json::from_slice(&admin_client::get(config, "/hotkeys").await?).context("the admin port is not keepwarm's")
}

fn lines(hot: &HotKeys) -> Vec<String> {
    let treatments: Vec<_> = hot
        .keys
        .iter()
        .map(|hot| match (&hot.guard, &hot.rule) {
            (Some(guard), _) => format!("guarded: {guard}"),
            (None, rule) => rule.as_deref().unwrap_or("-").to_owned(),
        })
        .collect();
    let width = treatments.iter().map(|text| text.chars().count()).fold("RULE".len(), usize::max).min(40);
    let mut lines = vec![format!("{:>10}  {:>4}  {:>2}  {:width$}  KEY", "READS/S", "HITS", "DB", "RULE")];
    lines.extend(hot.keys.iter().zip(treatments).map(|(hot, treatment)| {
        format!("{:>10.1}  {:>3.0}%  {:>2}  {treatment:width$}  {}", hot.rate, hot.hit_ratio * 100.0, hot.db, hot.key)
    }));
    if hot.keys.is_empty() {
        lines.push("No key has been read lately.".to_owned());
    }
    if !hot.suggestions.is_empty() {
        lines.extend([String::new(), "Hot keys that no rule covers:".to_owned()]);
    }
    let suggestions = hot.suggestions.iter();
    lines.extend(
        suggestions.map(|group| format!("{:>10.1}  --hot '{}'  ({} hot)", group.rate, group.pattern, group.keys)),
    );
    lines
}
