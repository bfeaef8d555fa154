//! `/status`: what the status page draws.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Health, HotKeys, metrics, notes};
use crate::base::clock::Moment;
use crate::insight::Totals;
use crate::metrics::counters::Counted;
use crate::metrics::traffic::Stat;
use crate::rules::{ActiveRule, Event, RuleSet};
use crate::server::Proxy;

const MAX_RULES: usize = 100;

/// Warnings of one kind about rules, so that they cannot hide those about the server.
const MAX_OF_A_KIND: usize = 2;

pub async fn of(proxy: &Proxy, health: &Health) -> Value {
    let unreachable = health.faults().await;
    let (features, now) = (&*proxy.features, proxy.clock.now());
    let (set, traffic) = (features.rules.load_full(), proxy.traffic.counters.snapshot());
    let (report, examples, listed) = (features.insight.report(&set, now), features.insight.examples(), listed(&set));
    let reads = features.insight.reads_under_rules(&proxy.traffic);
    let faults: Vec<_> = listed.iter().map(|rule| notes::fault(rule, &set, &examples, reads)).collect();

    let mut warnings = few(unreachable.nodes, "There are");
    warnings.extend(proxy.warnings.current(now));
    if proxy.traffic.last_reload_failed() {
        warnings.push("The last reload failed, so the old rules are still in effect. The log says why.".to_owned());
    }
    warnings.extend(few(set.rules.iter().filter_map(|rule| notes::outage(rule)).collect(), "The log names"));
    warnings.extend(few(features.insight.misuses(&set), "The log names"));
    warnings.extend(notes::without_ttl(features, &set));
    warnings.extend(few(faults.iter().flatten().cloned().collect(), "The list of rules shows"));

    let rules = listed.iter().zip(faults).map(|(rule, fault)| {
        let (summary, dry_run, counts) =
            (rule.config.summary(), rule.config.dry_run, counts(&features.insight.totals([&***rule])));
        json!({ "name": rule.name, "summary": summary, "dry_run": dry_run, "counts": counts, "fault": fault })
    });
    let dry_runs: Vec<_> = set.rules.iter().map(|rule| &**rule).filter(|rule| rule.config.dry_run).collect();
    let routes = proxy.routes.list().into_iter().map(|(node, port)| json!({ "node": node.to_string(), "port": port }));
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "config_hash": metrics::config_hash(&proxy.config, &set),
        "listen": health.listen.to_string(),
        "upstream": proxy.config.upstream.to_string(),
        "server_fault": unreachable.server,
        "reads_rules_from_file": proxy.config.reads_rules_from_file,
        "uptime": (now - Moment::default()).as_secs_f64(),
        "draining": proxy.is_draining(),
        "connections": proxy.clients.open(),
        "hits": traffic[Stat::Hit],
        "misses": traffic[Stat::Miss],
        "held_reads": features.stampede.held_reads(),
        "bytes_to_server": traffic[Stat::BytesToServer],
        "bytes_to_client": traffic[Stat::BytesToClient],
        "live": summary(set.rules.len() - dry_runs.len(), &features.insight.live_totals(&set, &proxy.traffic)),
        "dry_run": summary(dry_runs.len(), &features.insight.totals(dry_runs.iter().copied())),
        "rules": rules.collect::<Vec<_>>(),
        "routes": routes.collect::<Vec<_>>(),
        "hot": HotKeys::of(proxy).keys,
        "patterns": report.patterns,
        "stampedes": report.stampedes,
        "warnings": warnings,
    })
}

/// The rules to list, in their own order: all of them, or the most read.
fn listed(set: &RuleSet) -> Vec<&Arc<ActiveRule>> {
    let mut rules: Vec<_> = set.rules.iter().enumerate().collect();
    rules.sort_by_cached_key(|(_, rule)| std::cmp::Reverse(rule.reads()));
    rules.truncate(MAX_RULES);
    rules.sort_by_key(|&(position, _)| position);
    rules.into_iter().map(|(_, rule)| rule).collect()
}

fn summary(rules: usize, totals: &Totals) -> Value {
    json!({
        "rules": rules,
        "counts": counts(totals),
        "added_loads": totals.added_loads,
        "commands": totals.commands.max(0),
        "max_staleness": totals.max_staleness.as_secs_f64(),
    })
}

/// The counts that are not zero, named as their metrics are: `renewals`, or `holds.filled`.
fn counts(totals: &Totals) -> BTreeMap<String, i64> {
    let name = |event: Event| Vec::from_iter([event.family().name].into_iter().chain(event.label())).join(".");
    totals.counts().map(|(event, count)| (name(event), count)).collect()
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
