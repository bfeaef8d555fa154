//! `/hotkeys`: the most read keys.

use serde::{Deserialize, Serialize};

use crate::insight::printable;
use crate::rules::{GuardWords, Verdict};
use crate::server::Proxy;

const MAX_KEYS: usize = 100;

#[derive(Serialize, Deserialize)]
pub struct HotKeys {
    pub keys: Vec<HotKey>,
}

#[derive(Serialize, Deserialize)]
pub struct HotKey {
    /// As [`printable`] writes it.
    pub key: String,
    pub db: u32,
    /// Reads per second.
    pub rate: f64,
    pub hit_ratio: f64,
    /// The rule whose pattern matches.
    pub rule: Option<String>,
    /// Why the key is not renewed even so: `watched`, `counter`, or a guard word.
    pub guard: Option<String>,
}

impl HotKeys {
    pub(super) fn of(proxy: &Proxy) -> Self {
        let (features, rules) = (&proxy.features, proxy.features.rules.load());
        let hottest = features.insight.hot_keys().into_iter().take(MAX_KEYS).map(|(db, key, rates)| {
            let (rule, guard) = match rules.matcher.find(Some(db), &key) {
                Verdict::Rule(rule) => (Some(rule), features.guards.on(features.hasher.key(&key)).map(<&str>::from)),
                Verdict::Guarded { rule, word } => (Some(rule), Some(word)),
                Verdict::Unmatched => (None, GuardWords::of(&key).first()),
            };
            HotKey {
                key: printable(&key),
                db,
                rate: rounded(rates.reads),
                hit_ratio: rounded(1.0 - rates.misses / rates.reads),
                rule: rule.map(|rule| rules.rules[rule].name.clone()),
                guard: guard.map(str::to_owned),
            }
        });
        Self { keys: hottest.collect() }
    }
}

fn rounded(number: f64) -> f64 {
    (number * 1000.0).round() / 1000.0
}
