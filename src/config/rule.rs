//! One rule: which keys it covers and what it does for them.

use std::time::Duration;

use anyhow::{Result, bail};
use humantime::format_duration;

use super::{Glob, Section, values};

/// The shortest `max_keep`. Its period, 220 ms, still dwarfs the band around a deadline.
const MIN_KEEP: Duration = Duration::from_millis(250);

/// A longer hold would outlast any client's patience.
const MAX_HOLD: Duration = Duration::from_mins(1);

/// `hold_misses` by default, for a client that does not name its library.
pub const UNNAMED_WAIT_LIMIT: Duration = Duration::from_millis(750);

/// A name is a label of every metric of its rule.
const MAX_NAME: usize = 128;

const MAX_BASE_TTL: Duration = Duration::from_hours(8);

/// How far past its own expiry a value may live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    Never,
    AtMost(Duration),
    Forever,
}

impl Keep {
    fn parse(text: &str) -> Result<Self> {
        if text.eq_ignore_ascii_case("forever") {
            return Ok(Self::Forever);
        }
        match values::duration(text)? {
            Duration::ZERO => Ok(Self::Never),
            bound if bound < MIN_KEEP => bail!("must be \"0s\" or at least {}", format_duration(MIN_KEEP)),
            bound => Ok(Self::AtMost(bound)),
        }
    }

    /// The time between a key's deadlines: the largest `1h x 2^n` within the bound, so that the
    /// deadlines of a longer period are all deadlines of a shorter one too.
    pub fn period(self) -> Option<Duration> {
        let Self::AtMost(bound) = self else { return None };
        // Exact: an hour is a whole number of nanoseconds times 2^13, and 2^-14 rounds off half of one.
        let mut period = Duration::from_hours(1 << 20);
        while period > bound {
            period /= 2;
        }
        Some(period)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    /// What the user calls it, in place of its patterns.
    pub label: Option<String>,
    pub patterns: Vec<Glob>,
    pub exclude: Vec<Glob>,
    pub db: Option<u32>,
    pub max_keep: Keep,
    /// The bound in place of `max_keep` while the rule's reloads are failing.
    pub stale_if_error: Option<Duration>,
    pub base_ttl: Duration,
    pub renew_below: Duration,
    pub min_ttl: Option<Duration>,
    pub min_hits: u32,
    pub window: Duration,
    pub dry_run: bool,
    pub stampede_protection: bool,
    pub max_loads: Option<usize>,
    pub refresh_ahead: Option<Duration>,
    pub hold_misses: Option<Duration>,
    /// The largest share to take off a TTL.
    pub jitter: Option<f64>,
    pub local_cache: Option<Duration>,
}

impl Rule {
    pub(super) fn read(section: &Section) -> Result<Self> {
        let patterns = section.list("pattern", str::parse)?;
        if patterns.is_empty() {
            bail!(section.fault("pattern", "is required: it says which keys the rule covers"));
        }
        let Some(max_keep) = section.get("max_keep", Keep::parse)? else {
            bail!(section.fault(
                "max_keep",
                "is required: it says how stale a value may get, such as \"1h\", or \"0s\" for no renewal"
            ));
        };
        let renew_below = section.get("renew_below", values::nonzero_duration)?;
        let (default_base, renew_below) = match (max_keep, renew_below) {
            (Keep::AtMost(bound), set) => (MAX_BASE_TTL.min(bound / 10), set.unwrap_or(bound / 2)),
            (Keep::Forever, None) => bail!(section.fault("max_keep", "\"forever\" needs renew_below")),
            (_, set) => (MAX_BASE_TTL, set.unwrap_or_default()),
        };
        let opt_in = |name| anyhow::Ok(section.get(name, values::duration)?.filter(|span| !span.is_zero()));
        let rule = Self {
            label: section.get("name", Self::parse_name)?,
            patterns,
            exclude: section.list("exclude", str::parse)?,
            db: section.get("db", Self::parse_db)?,
            max_keep,
            stale_if_error: opt_in("stale_if_error")?,
            base_ttl: section.get("base_ttl", values::nonzero_duration)?.unwrap_or(default_base),
            renew_below,
            min_ttl: opt_in("min_ttl")?,
            min_hits: section.get_or("min_hits", values::count(1, 1_000_000_000))?,
            window: section.get_or("window", values::nonzero_duration)?,
            dry_run: section.get_or("dry_run", values::switch)?,
            stampede_protection: section.get_or("stampede_protection", values::switch)?,
            max_loads: section.get("max_loads", values::count(1, 10_000))?,
            refresh_ahead: opt_in("refresh_ahead")?,
            hold_misses: opt_in("hold_misses")?,
            jitter: section.get("jitter", values::share)?.filter(|&share| share > 0.0),
            local_cache: opt_in("local_cache")?,
        };
        match rule.contradiction() {
            Some((name, cause)) => bail!(section.fault(name, cause)),
            None => Ok(rule),
        }
    }

    pub fn parse_db(text: &str) -> Result<u32> {
        values::count(0, i32::MAX as u64)(text)
    }

    fn parse_name(text: &str) -> Result<String> {
        if text.is_empty() || text.len() > MAX_NAME || text.chars().any(char::is_control) {
            bail!("must be 1 to {MAX_NAME} bytes of printable text");
        }
        Ok(text.to_owned())
    }

    /// Whether a read that misses may wait for another reader's load.
    #[inline]
    pub fn holds_misses(&self) -> bool {
        self.stampede_protection || self.hold_misses.is_some()
    }

    /// Whether busy strings are reloaded before they expire. Every rule that takes leases does that.
    #[inline]
    pub fn takes_leases(&self) -> bool {
        self.stampede_protection || self.refresh_ahead.is_some() || self.stale_if_error.is_some()
    }

    /// The time between a key's deadlines during an outage.
    pub fn outage_period(&self) -> Option<Duration> {
        Keep::AtMost(self.stale_if_error?).period()
    }

    /// Whether it ever moves an expiry.
    pub fn moves_expiries(&self) -> bool {
        self.max_keep != Keep::Never || self.stale_if_error.is_some()
    }

    /// Whether its misses and writes have to be followed.
    #[inline]
    pub fn follows_loads(&self) -> bool {
        self.holds_misses() || self.takes_leases()
    }

    fn contradiction(&self) -> Option<(&'static str, String)> {
        if self.max_loads.is_some() && !self.stampede_protection {
            return Some(("max_loads", "needs stampede_protection".to_owned()));
        }
        match (self.stale_if_error, self.max_keep) {
            (Some(_), Keep::Forever) => {
                return Some(("stale_if_error", "adds nothing to a max_keep of \"forever\"".to_owned()));
            }
            (Some(stale), Keep::AtMost(bound)) if stale <= bound => {
                return Some(("stale_if_error", format!("must be longer than max_keep ({})", format_duration(bound))));
            }
            (Some(stale), _) if stale < MIN_KEEP => {
                return Some(("stale_if_error", format!("must be at least {}", format_duration(MIN_KEEP))));
            }
            _ => {}
        }
        if self.max_keep != Keep::Never && self.min_ttl.is_some_and(|least| least >= self.renew_below) {
            let cause =
                format!("must be shorter than renew_below ({}), or no key is renewed", rounded(self.renew_below));
            return Some(("min_ttl", cause));
        }
        if let Keep::AtMost(bound) = self.max_keep {
            let spans = [("base_ttl", self.base_ttl), ("renew_below", self.renew_below)];
            if let Some((name, _)) = spans.into_iter().find(|&(_, span)| span > bound) {
                return Some((name, format!("cannot be longer than max_keep ({})", format_duration(bound))));
            }
        }
        if self.hold_misses.is_some_and(|hold| hold > MAX_HOLD) {
            return Some(("hold_misses", format!("cannot be longer than {}", format_duration(MAX_HOLD))));
        }
        if self.patterns.iter().all(|pattern| self.exclude.contains(pattern)) {
            return Some(("exclude", "leaves out every key that the pattern matches".to_owned()));
        }
        let (ahead, period) = (self.refresh_ahead?, self.max_keep.period()?);
        (ahead >= period).then(|| ("refresh_ahead", format!("must be shorter than the period ({})", rounded(period))))
    }

    /// What the rule is called in logs, metrics and the status page.
    pub fn name(&self) -> String {
        self.label.clone().unwrap_or_else(|| self.keys())
    }

    /// The rule's patterns, and its database if it has one.
    pub fn keys(&self) -> String {
        let patterns = join(&self.patterns);
        match self.db {
            Some(db) => format!("{patterns} in db {db}"),
            None => patterns,
        }
    }

    /// Everything in effect beside the name, on one line.
    pub fn summary(&self) -> String {
        let steps = format!("renew below {} by 1 to 9 x {}", rounded(self.renew_below), rounded(self.base_ttl));
        let renewal = match (self.max_keep, self.max_keep.period()) {
            (Keep::AtMost(bound), Some(period)) => {
                format!("max_keep {}, period {}, {steps}", rounded(bound), rounded(period))
            }
            (Keep::Never, _) => "no renewal".to_owned(),
            _ => format!("max_keep forever, no period, {steps}"),
        };
        let parts = [
            self.label.as_ref().map(|_| self.keys()),
            Some(renewal),
            self.stale_if_error.map(|span| format!("stale_if_error {}", rounded(span))),
            self.min_ttl.map(|span| format!("min_ttl {}", rounded(span))),
            (!self.exclude.is_empty()).then(|| format!("except {}", join(&self.exclude))),
            (self.min_hits > 1).then(|| format!("hot at {} hits in {}", self.min_hits, rounded(self.window))),
            self.stampede_protection.then(|| "stampede protection".to_owned()),
            self.max_loads.map(|loads| format!("max_loads {loads}")),
            self.refresh_ahead.map(|span| format!("refresh_ahead {}", rounded(span))),
            self.hold_misses.map(|span| format!("hold_misses {}", rounded(span))),
            self.jitter.map(|share| format!("jitter {}%", (share * 1e6).round() / 1e4)),
            self.local_cache.map(|span| format!("local_cache {}", rounded(span))),
            self.dry_run.then(|| "dry run".to_owned()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

fn join(patterns: &[Glob]) -> String {
    patterns.iter().map(Glob::to_string).collect::<Vec<_>>().join(" ")
}

fn rounded(span: Duration) -> humantime::FormattedDuration {
    format_duration(Duration::from_millis(span.as_millis() as u64))
}
