//! `/metrics`, in Prometheus's text format. Labels are a rule's name or one of a fixed set of words, never a key.
//!
//! The text is written piece by piece as the scraper takes it, so 10,000 rules need little memory.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body, Frame};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::config::Config;
use crate::metrics::counters::{Counted, Family, Histogram};
use crate::metrics::traffic::Stat;
use crate::rules::{ActiveRule, Event, RuleSet};
use crate::server::Proxy;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4";

/// A rule has some 70 series. With more rules than this, those that are zero are left out.
const FEW_RULES: usize = 100;

/// The series that the alerts compare with zero, which are never left out.
const ALWAYS: [Event; 4] = [Event::Hit, Event::Miss, Event::Guarded, Event::Check];

const RULES_PER_PIECE: usize = 256;

/// The body of one scrape.
pub struct Exposition {
    opening: Option<Result<String, fmt::Error>>,
    /// Rules that share a name share their series.
    rules: Vec<(String, Vec<Arc<ActiveRule>>)>,
    /// The families still to write, the next one last, and how many rules that one has had.
    families: Vec<Vec<Event>>,
    written: usize,
}

impl Exposition {
    pub fn of(proxy: &Proxy) -> Self {
        let (set, mut by_name) = (proxy.features.rules.load_full(), BTreeMap::<_, Vec<_>>::new());
        for rule in &set.rules {
            by_name.entry(rule_label(rule)).or_default().push(rule.clone());
        }
        let (rules, mut out) = (Vec::from_iter(by_name), String::new());
        let opening = sidecar(&mut out, proxy, &set).and_then(|()| staleness(&mut out, proxy, &rules));
        let families = families().into_iter().rev().filter(|_| !rules.is_empty()).collect();
        Self { opening: Some(opening.map(|()| out)), rules, families, written: 0 }
    }

    pub fn is_short(&self) -> bool {
        self.rules.len() <= FEW_RULES
    }

    fn piece(&self, events: &[Event]) -> Result<String, fmt::Error> {
        let mut out = String::new();
        if self.written == 0 {
            describe_counter(&mut out, events[0].family())?;
        }
        for (label, rules) in self.rules[self.written..].iter().take(RULES_PER_PIECE) {
            for &event in events {
                let count = rules.iter().map(|rule| rule.counters.get(event)).sum();
                if count > 0 || self.is_short() || ALWAYS.contains(&event) {
                    series(&mut out, event, label, count)?;
                }
            }
        }
        Ok(out)
    }
}

impl Iterator for Exposition {
    type Item = Result<String, fmt::Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(opening) = self.opening.take() {
            return Some(opening);
        }
        let piece = self.piece(self.families.last()?);
        self.written += RULES_PER_PIECE;
        if self.written >= self.rules.len() {
            self.families.pop();
            self.written = 0;
        }
        Some(piece)
    }
}

impl Body for Exposition {
    type Data = Bytes;
    type Error = fmt::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, fmt::Error>>> {
        match self.next() {
            // Nothing is sent for an empty piece, so probes get their turn here.
            Some(Ok(text)) if text.is_empty() => {
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            text => Poll::Ready(text.map(|text| text.map(|text| Frame::data(text.into())))),
        }
    }
}

/// Sidecars with the same rules, upstream and limits have the same hash. No secret enters it.
pub fn config_hash(config: &Config, rules: &RuleSet) -> String {
    let general = xxh3_64(format!("{} {} {}", config.upstream, config.pool, config.max_connections).as_bytes());
    let hash = rules.rules.iter().fold(general, |hash, rule| {
        xxh3_64_with_seed(format!("{} {} {:?}", rule.name, rule.config.summary(), rule.config.window).as_bytes(), hash)
    });
    format!("{hash:016x}")
}

/// All that is not counted for a rule.
fn sidecar(out: &mut String, proxy: &Proxy, rules: &RuleSet) -> fmt::Result {
    let features = &*proxy.features;
    let (version, hash) = (env!("CARGO_PKG_VERSION"), config_hash(&proxy.config, rules));
    describe(out, "info", "gauge", "The version, and a hash of the configuration in effect")?;
    writeln!(out, "keepwarm_info{{version=\"{version}\",config_hash=\"{hash}\"}} 1")?;
    describe(out, "fleet_size", "gauge", "How many sidecars seem to share this one's keys")?;
    writeln!(out, "keepwarm_fleet_size {:.2}", features.insight.fleet_size())?;
    let gauges = [
        ("connections", "Open client connections", proxy.clients.open()),
        ("max_connections", "The limit on client connections", proxy.config.max_connections),
        ("routes", "Cluster and Sentinel nodes that have a local port", proxy.routes.list().len()),
        ("rules", "Rules in effect", rules.rules.len()),
        (
            "rules_in_outage",
            "Rules whose reloads are failing, so that stale_if_error is in effect",
            rules.rules.iter().filter(|rule| rule.is_in_outage()).count(),
        ),
        ("tracked_keys", "Keys whose hits or expiry are remembered", features.renewal.table.keys()),
        ("queued_checks", "Keys that wait to be checked", features.renewal.workers.queued_jobs()),
        ("held_reads", "Reads that are waiting for a key to be loaded", features.stampede.held_reads()),
        ("buffered_bytes", "Memory that connections hold beyond their first 16 KiB", features.budget.used()),
        (
            "local_cache_bytes",
            "Memory that the local cache's entries take",
            features.local_cache.store.bytes() as usize,
        ),
    ];
    for (name, help, value) in gauges {
        describe(out, name, "gauge", help)?;
        writeln!(out, "keepwarm_{name} {value}")?;
    }
    describe(out, "connections_accepted_total", "counter", "Client connections that were admitted")?;
    writeln!(out, "keepwarm_connections_accepted_total {}", proxy.clients.admitted())?;
    describe(out, "upstream_latency_seconds", "histogram", "Time that the server took for reads sent alone")?;
    histogram(out, "upstream_latency_seconds", "", &features.traffic.latency)?;
    describe(out, "wait_seconds", "histogram", "Time that reads waited for a load, by how the wait ended")?;
    for (outcome, waits) in features.stampede.waits.by_outcome() {
        histogram(out, "wait_seconds", &format!("outcome=\"{}\"", outcome.label().unwrap_or_default()), waits)?;
    }
    for stats in families::<Stat>() {
        describe_counter(out, stats[0].family())?;
        stats.into_iter().try_for_each(|stat| series(out, stat, "", features.traffic.counters.get(stat)))?;
    }
    Ok(())
}

/// `label` is one with its value, or empty.
fn histogram(out: &mut String, name: &str, label: &str, histogram: &Histogram) -> fmt::Result {
    let (before, alone) =
        if label.is_empty() { Default::default() } else { (format!("{label},"), format!("{{{label}}}")) };
    let mut count = 0;
    for (bound, total) in histogram.buckets() {
        writeln!(out, "keepwarm_{name}_bucket{{{before}le=\"{}\"}} {total}", bound.to_string().replace("inf", "+Inf"))?;
        count = total;
    }
    writeln!(out, "keepwarm_{name}_sum{alone} {}\nkeepwarm_{name}_count{alone} {count}", histogram.sum().as_secs_f64())
}

fn staleness(out: &mut String, proxy: &Proxy, rules: &[(String, Vec<Arc<ActiveRule>>)]) -> fmt::Result {
    let gauges = [
        (false, "max_staleness_seconds", "The furthest past its own TTL that a value was served"),
        (true, "dry_run_max_staleness_seconds", "The furthest past its own TTL that a value would have been served"),
    ];
    for (is_dry, name, help) in gauges.into_iter().filter(|_| !rules.is_empty()) {
        describe(out, name, "gauge", help)?;
        for (label, namesakes) in rules {
            let rule = namesakes.iter().find(|rule| rule.config.dry_run == is_dry);
            let seconds = rule.map_or(0.0, |rule| proxy.features.insight.max_staleness(rule).as_secs_f64());
            if seconds > 0.0 || rules.len() <= FEW_RULES {
                writeln!(out, "keepwarm_{name}{{{label}}} {seconds}")?;
            }
        }
    }
    Ok(())
}

fn rule_label(rule: &ActiveRule) -> String {
    format!("rule=\"{}\"", rule.name.replace('\\', "\\\\").replace('"', "\\\""))
}

fn families<E: Counted>() -> Vec<Vec<E>> {
    Vec::from_iter(E::iter()).chunk_by(|one, other| one.family() == other.family()).map(<[E]>::to_vec).collect()
}

fn describe(out: &mut String, name: &str, kind: &str, help: &str) -> fmt::Result {
    writeln!(out, "# HELP keepwarm_{name} {help}\n# TYPE keepwarm_{name} {kind}")
}

fn describe_counter(out: &mut String, family: Family) -> fmt::Result {
    describe(out, &format!("{}_total", family.name), "counter", family.help)
}

/// `rule` is that label, or empty.
fn series(out: &mut String, event: impl Counted, rule: &str, count: u64) -> fmt::Result {
    let Family { name, label, .. } = event.family();
    write!(out, "keepwarm_{name}_total")?;
    match (rule, label.zip(event.label())) {
        ("", None) => {}
        ("", Some((label, value))) => write!(out, "{{{label}=\"{value}\"}}")?,
        (rule, None) => write!(out, "{{{rule}}}")?,
        (rule, Some((label, value))) => write!(out, "{{{label}=\"{value}\",{rule}}}")?,
    }
    if name.ends_with("_seconds") { writeln!(out, " {}", count as f64 / 1000.0) } else { writeln!(out, " {count}") }
}
