//! `/status`: what the status page draws.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Health, HotKeys, metrics, notes};
use crate::clock::Moment;
use crate::counters::Counted;
use crate::rules::{ActiveRule, Event, RuleSet};
use crate::server::Proxy;
use crate::traffic::Stat;

const MAX_RULES: usize = 100;

/// Warnings of one kind about rules, so that they cannot hide those about the server.
const MAX_OF_A_KIND: usize = 2;

pub async fn of(proxy: &Proxy, health: &Health) -> Value {
    let server_fault = health.server_fault().await;
    let (features, now) = (&*proxy.features, proxy.clock.now());
    let (set, traffic) = (features.rules.load_full(), proxy.traffic.counters.snapshot());
    let (report, examples, listed) = (features.insight.report(&set, now), features.insight.examples(), listed(&set));
    let faults: Vec<_> = listed.iter().map(|rule| notes::unmatched(rule, &set, &examples)).collect();

    let mut warnings = proxy.warnings.current(now);
    if proxy.traffic.last_reload_failed() {
        warnings.push("The last reload failed, so the old rules are still in effect. The log says why.".to_owned());
    }
    warnings.extend(few(set.rules.iter().filter_map(|rule| notes::outage(rule)).collect(), "The log names"));
    warnings.extend(few(features.insight.misuses(&set), "The log names"));
    warnings.extend(notes::without_ttl(features, &set));
    warnings.extend(few(faults.iter().flatten().cloned().collect(), "The list of rules shows"));

    let rules = listed.iter().zip(faults).map(|(rule, fault)| {
        let (summary, dry_run, counts) = (rule.config.summary(), rule.config.dry_run, counts(&[rule]));
        let max_staleness = features.insight.max_staleness(rule).as_secs_f64();
        json!({ "name": rule.name, "summary": summary, "dry_run": dry_run, "counts": counts, "max_staleness": max_staleness, "fault": fault })
    });
    let totals = [false, true].map(|is_dry| {
        let rules: Vec<_> = set.rules.iter().filter(|rule| rule.config.dry_run == is_dry).collect();
        let stalest = rules.iter().map(|rule| features.insight.max_staleness(rule)).max().unwrap_or(Duration::ZERO);
        json!({ "rules": rules.len(), "counts": counts(&rules), "max_staleness": stalest.as_secs_f64() })
    });
    let own_commands = traffic.iter().filter(|(stat, _)| stat.family() == Stat::RenewalCommand.family());
    let routes = proxy.routes.list().into_iter().map(|(node, port)| json!({ "node": node.to_string(), "port": port }));
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "config_hash": metrics::config_hash(&proxy.config, &set),
        "listen": health.listen.to_string(),
        "upstream": proxy.config.upstream.to_string(),
        "server_fault": server_fault,
        "uptime": (now - Moment::default()).as_secs_f64(),
        "draining": proxy.is_draining(),
        "connections": proxy.clients.open(),
        "hits": traffic[Stat::Hit],
        "misses": traffic[Stat::Miss],
        "own_commands": own_commands.map(|(_, count)| count).sum::<u64>(),
        "bytes_to_server": traffic[Stat::BytesToServer],
        "bytes_to_client": traffic[Stat::BytesToClient],
        "live": totals[0],
        "dry_run": totals[1],
        "rules": rules.collect::<Vec<_>>(),
        "routes": routes.collect::<Vec<_>>(),
        "hot": HotKeys::of(proxy, &report).keys,
        "patterns": report.patterns,
        "stampedes": report.stampedes,
        "warnings": warnings,
    })
}

/// The rules to list, in their own order: all of them, or the most read.
fn listed(set: &RuleSet) -> Vec<&Arc<ActiveRule>> {
    let reads = |rule: &ActiveRule| rule.counters.get(Event::Hit) + rule.counters.get(Event::Miss);
    let mut rules: Vec<_> = set.rules.iter().enumerate().collect();
    rules.sort_by_cached_key(|(_, rule)| std::cmp::Reverse(reads(rule)));
    rules.truncate(MAX_RULES);
    rules.sort_by_key(|&(position, _)| position);
    rules.into_iter().map(|(_, rule)| rule).collect()
}

/// The rules' counts that are not zero, named as their metrics are: `renewals`, or `holds.filled`.
fn counts(rules: &[&Arc<ActiveRule>]) -> BTreeMap<String, u64> {
    let (name, mut counts) = (|event: Event| [event.family().name].into_iter().chain(event.label()), BTreeMap::new());
    for rule in rules {
        for (event, count) in rule.counters.snapshot().iter().filter(|&(_, count)| count > 0) {
            *counts.entry(Vec::from_iter(name(event)).join(".")).or_default() += count;
        }
    }
    counts
}

/// The first few warnings. The last of them says where the rest are.
fn few(mut warnings: Vec<String>, elsewhere: &str) -> Vec<String> {
    warnings.sort();
    if let more @ 1.. = warnings.len().saturating_sub(MAX_OF_A_KIND) {
        warnings.truncate(MAX_OF_A_KIND);
        warnings[MAX_OF_A_KIND - 1] += &format!(" {elsewhere} {more} more like this.");
    }
    warnings
}
