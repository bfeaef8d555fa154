//! Troubles that repeat: each is logged once in a while, and shown on the status page while it lasts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::base::clock::Moment;

const LOG_EVERY: Duration = Duration::from_secs(30);

/// A trouble counts as over once it has failed to come back for this many of its own intervals.
const MISSED_REPEATS: u32 = 3;

/// The least time for which a trouble is shown, and the time for one that has come only once.
const SHORTEST_SHOWING: Duration = Duration::from_secs(3);
const FIRST_SHOWING: Duration = Duration::from_secs(10);

/// Different troubles at one time. Past this, new ones wait for an old one to end.
const MAX_TROUBLES: usize = 64;

/// Reports a trouble, for code that has neither the list nor the clock.
pub type Warn = Arc<dyn Fn(String) + Send + Sync>;

struct Trouble {
    logged: Moment,
    seen: Moment,
    shown_for: Duration,
}

#[derive(Default)]
pub struct Warnings(Mutex<BTreeMap<String, Trouble>>);

impl Warnings {
    /// A message is `what fails: why`.
    pub fn raise(&self, message: String, now: Moment) {
        let mut troubles = self.0.lock();
        let mut shown_for = FIRST_SHOWING;
        if let Some(trouble) = troubles.get_mut(&message) {
            shown_for = ((now - trouble.seen) * MISSED_REPEATS).clamp(SHORTEST_SHOWING, LOG_EVERY);
            if now < trouble.logged + LOG_EVERY {
                return (trouble.seen, trouble.shown_for) = (now, shown_for);
            }
        }
        troubles.retain(|known, trouble| *known != message && now < trouble.seen + LOG_EVERY);
        if troubles.len() < MAX_TROUBLES {
            troubles.insert(message.clone(), Trouble { logged: now, seen: now, shown_for });
            drop(troubles);
            tracing::warn!("{message}");
        }
    }

    /// The troubles that last. Of several causes for one failure, only the latest is given.
    pub fn current(&self, now: Moment) -> Vec<String> {
        let troubles = self.0.lock();
        let mut by_time: Vec<_> = troubles.iter().collect();
        by_time.sort_by_key(|(_, trouble)| trouble.seen);
        let latest: BTreeMap<_, _> = by_time.into_iter().map(|entry| (entry.0.split(": ").next(), entry)).collect();
        let lasting = latest.into_values().filter(|(_, trouble)| now < trouble.seen + trouble.shown_for);
        lasting.map(|(message, _)| message.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_cause_replaces_the_old_and_a_cure_shows_within_seconds() {
        let (warnings, second) = (Warnings::default(), |n| Moment::default() + Duration::from_secs(n));
        warnings.raise("cannot renew: grant +pttl".to_owned(), second(0));
        (1..=3).for_each(|n| warnings.raise("cannot renew: grant +pexpireat".to_owned(), second(n)));
        assert_eq!(warnings.current(second(5)), ["cannot renew: grant +pexpireat"]);
        assert!(warnings.current(second(6)).is_empty());
    }
}
