//! What a rule's settings allow a sidecar to do. They are read here from their text, apart from keepwarm's own parser.

use std::time::Duration;

use super::history::EarlyMisses;

#[derive(Clone, Copy)]
enum Hold {
    Never,
    ByLibrary,
    AtMost(Duration),
}

#[derive(Clone, Copy)]
pub struct Terms {
    hold: Hold,
    pub early_misses: EarlyMisses,
    /// How far past its own expiry a value may live: `stale_if_error` if it is set, and otherwise `max_keep`.
    pub staleness: Duration,
}

impl Terms {
    /// What holds with no sidecar.
    pub const DIRECT: Self =
        Self { hold: Hold::Never, early_misses: EarlyMisses::Forbidden, staleness: Duration::ZERO };

    pub fn of(settings: &str) -> Self {
        let text = |name: &str| settings.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
        let span = |name| text(name).map(|text| humantime::parse_duration(text).unwrap());
        if text("dry_run") == Some("true") {
            return Self::DIRECT;
        }
        let is_protected = text("stampede_protection") == Some("true");
        let refreshes = is_protected || span("refresh_ahead").is_some();
        Self {
            hold: span("hold_misses").map_or(if is_protected { Hold::ByLibrary } else { Hold::Never }, Hold::AtMost),
            early_misses: match (span("stale_if_error"), refreshes) {
                (Some(_), _) => EarlyMisses::AnyTime,
                (None, true) => EarlyMisses::Allowed,
                (None, false) => EarlyMisses::Forbidden,
            },
            staleness: span("stale_if_error").or(span("max_keep")).unwrap(),
        }
    }

    /// The longest that a read may be held, given the default limit of its library.
    pub fn limit(&self, default: Duration) -> Duration {
        match self.hold {
            Hold::Never => Duration::ZERO,
            Hold::ByLibrary => default,
            Hold::AtMost(limit) => limit,
        }
    }
}
