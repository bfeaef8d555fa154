//! What keepwarm makes of one key, in words.
//!
//! `keepwarm explain` reads the key's expiry with the user's own login, and hands it to the running sidecar,
//! which knows its rules and what it has seen. With no sidecar it applies the rules that it was given.

use std::time::{Duration, UNIX_EPOCH};

use humantime::{format_duration, format_rfc3339_millis};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

use crate::config::Keep;
use crate::insight::{Subject, rounded};
use crate::metrics::counters::Counted;
use crate::renewal::deadline::Deadline;
use crate::renewal::{Expiry, Plan, Reloads, STEPS, plan};
use crate::rules::{ActiveRule, Event, Guard, RuleSet, Verdict};
use crate::server::Proxy;

/// A key, with what the server says of it.
pub struct Question {
    pub db: u32,
    pub key: Vec<u8>,
    pub expiry: Option<Expiry>,
}

impl Question {
    pub fn path(&self) -> String {
        let Expiry { at, ttl } = self.expiry.unwrap_or(Expiry { at: 0, ttl: 0 });
        format!("/explain?{},{at},{ttl},{}", self.db, percent_encode(&self.key, NON_ALPHANUMERIC))
    }

    pub(super) fn parse(query: &str) -> Option<Self> {
        let [db, at, ttl, key] = Vec::from_iter(query.split(','))[..] else { return None };
        let (at, ttl) = (at.parse().ok()?, ttl.parse().ok()?);
        let expiry = (0 < ttl && ttl < at).then_some(Expiry { at, ttl });
        Some(Self { db: db.parse().ok()?, key: percent_decode_str(key).collect(), expiry })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Explanation {
    /// That of the sidecar that answered.
    pub upstream: String,
    /// The line about the key's rule, or about why it has none.
    pub rule: String,
    /// Lines about what the sidecar has seen and done.
    pub history: Vec<String>,
    /// Lines about the key's expiry, if it has one.
    pub outlook: Vec<String>,
}

impl Explanation {
    pub fn by_rules(rules: &RuleSet, question: &Question) -> Self {
        Self::new(rules, question, None)
    }

    pub(super) fn by_sidecar(proxy: &Proxy, question: &Question) -> Self {
        let (features, rules) = (&*proxy.features, proxy.features.rules.load_full());
        let (key, is_covered) =
            (features.hasher.key(&question.key), rules.find(Some(question.db), &question.key).is_some());
        let guard = features.guards.on(key).filter(|_| is_covered);
        let [last, change] = features.insight.last_decisions(Subject::new(question.db, key), proxy.clock.now());
        let has_failed = last.is_some_and(|(event, _)| event.family() == Event::OtherFailure.family());
        let mut explanation = Self::new(&rules, question, guard);
        if let Some(next_hit) = explanation.outlook.last_mut().filter(|_| has_failed && is_covered) {
            *next_hit = "next hit  changes nothing until that fault is mended; the log has the remedy".to_owned();
        }
        explanation.history.extend(guard.map(|guard| format!("guard     {}", Event::from(guard).describe())));
        let decisions = [("last", last), ("before", change.filter(|_| change != last))];
        explanation.history.extend(decisions.into_iter().filter_map(|(label, decision)| {
            decision.map(|(event, age)| format!("{label:10}{} ago: {}", format_duration(age), event.describe()))
        }));
        if is_covered && last.is_none() {
            explanation.history.push("last      this sidecar remembers no check of it".to_owned());
        }
        Self { upstream: proxy.config.upstream.to_string(), ..explanation }
    }

    fn new(rules: &RuleSet, Question { db, key, expiry }: &Question, guard: Option<Guard>) -> Self {
        let (line, rule) = match rules.matcher.find(Some(*db), key) {
            Verdict::Rule(rule) => {
                let rule = &*rules.rules[rule];
                (format!("rule      {}: {}", rule.name, rule.config.summary()), Some(rule))
            }
            Verdict::Guarded { rule, word } => {
                let name = &rules.rules[rule].name;
                (format!("guard     the word \"{word}\" overrides rule {name}, unless a pattern spells it out"), None)
            }
            Verdict::Unmatched if rules.rules.is_empty() => ("rule      none is configured".to_owned(), None),
            Verdict::Unmatched => ("rule      none matches".to_owned(), None),
        };
        let rule = rule.filter(|_| guard.is_none());
        let renewing = rule.filter(|rule| rule.is_renewing());
        let mut outlook = expiry.map(|expiry| outlook(renewing, key, expiry)).unwrap_or_default();
        if let Some((rule, expiry)) = rule.zip(*expiry) {
            outlook.splice(1..1, reloads(rule, key, expiry));
        }
        Self { upstream: String::new(), rule: line, history: Vec::new(), outlook }
    }
}

fn outlook(rule: Option<&ActiveRule>, key: &[u8], expiry: Expiry) -> Vec<String> {
    let ttl = format!("ttl       {}, until {}", span(expiry.ttl), instant(expiry.at));
    let Some(rule) = rule else { return vec![ttl, "next hit  changes nothing".to_owned()] };
    let deadline = match rule.config.max_keep.period().map(|period| Deadline::of(key, period, expiry.at).0) {
        Some(deadline) => format!("deadline  in {}, at {}", span(deadline - expiry.at + expiry.ttl), instant(deadline)),
        None => "deadline  none".to_owned(),
    };
    let hits = "a hit is  a read of the value through the sidecar; not EXISTS, TTL, a script, a stream or a read under NO-TOUCH";
    vec![ttl, deadline, hits.to_owned(), format!("next hit  {}", next_hit(rule, key, expiry))]
}

/// The lines about an early refresh and an outage.
fn reloads(rule: &ActiveRule, key: &[u8], expiry: Expiry) -> impl Iterator<Item = String> {
    let refresh = rule.config.takes_leases().then(|| {
        let stretch = rounded(rule.refresh_stretch(Duration::MAX));
        format!("refresh   if it is a busy string, one reader reloads it up to {stretch} before it expires")
    });
    let outage = rule.config.outage_period().map(|period| {
        let state = if rule.is_in_outage() { "reloads are failing, so" } else { "if reloads fail," };
        format!("outage    {state} stale_if_error keeps it until {}", instant(Deadline::of(key, period, expiry.at).0))
    });
    refresh.into_iter().chain(outage)
}

fn next_hit(active: &ActiveRule, key: &[u8], expiry: Expiry) -> String {
    let (rule, ttl) = (&active.config, |to: i64| span(to - expiry.at + expiry.ttl));
    let action = match [STEPS.start(), STEPS.end()].map(|&steps| plan(rule, Reloads::of(active), key, expiry, steps)) {
        [Plan::Renew { to: least }, Plan::Renew { to: most }] if least < most => {
            format!("renews it, to a TTL between {} and {}", ttl(least), ttl(most))
        }
        [Plan::Renew { to }, _] => format!("renews it up to its deadline, a TTL of {}", ttl(to)),
        [Plan::Leave { why: Event::AtDeadline }, _] => return "changes nothing: it is at its deadline".to_owned(),
        [Plan::Extend { to }, _] => format!("extends it under stale_if_error, to a TTL of {}", ttl(to)),
        [Plan::Leave { why: Event::AfterOutage }, _] => {
            return "changes nothing: it was kept through an outage".to_owned();
        }
        [Plan::Leave { .. }, _] if rule.max_keep == Keep::Never => {
            return "changes nothing until it is about to expire".to_owned();
        }
        [Plan::Leave { why: Event::BelowMinTtl }, _] => {
            return "changes nothing: its TTL is under min_ttl".to_owned();
        }
        _ => return format!("changes nothing until the TTL is under {}", rounded(rule.renew_below)),
    };
    let heat =
        if rule.min_hits > 1 { format!(", if it makes {} within the window", rule.min_hits) } else { String::new() };
    format!("{}{action}{heat}", if rule.dry_run { "changes nothing in this dry run; a live rule " } else { "" })
}

fn span(millis: i64) -> String {
    rounded(Duration::from_millis(millis.max(0) as u64)).to_string()
}

fn instant(unix_millis: i64) -> String {
    /// The formatter stops at the year 9999.
    const LAST: i64 = 253_402_300_799_999;
    match unix_millis {
        0..=LAST => format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(unix_millis as u64)).to_string(),
        _ => format!("Unix millisecond {unix_millis}"),
    }
}
