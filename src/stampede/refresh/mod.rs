//! Early refresh: one reader in the fleet reloads a busy string shortly before it would expire.
//!
//! ```text
//!   value written                          stretch opens      lease expires      expiry
//!   |----- hits ask for the TTL, seldom -------|--- first try ----|--- second ------|
//!                                              a hit claims the refresh lease, and the next reader gets a miss
//! ```
//!
//! The others still get the old value, so nobody waits. This knows nothing of renewal: a key that is being renewed
//! never comes near its expiry.

mod busy;
mod refill;
mod wins;

use std::sync::Arc;
use std::time::Duration;

pub use refill::Refill;

use super::Stampede;
use super::lease::{Asker, Expiry, Question};
use crate::base::clock::Moment;
use crate::base::context::{ClientContext, Key, KeyId, UpstreamKey};
use crate::config::Keep;
use crate::insight::Subject;
use crate::rules::{ActiveRule, Event};

/// How soon a key is asked about again if it was absent, or the server did not answer.
const RETRY: Duration = Duration::from_secs(1);

/// Its value may be rewritten elsewhere with a shorter TTL, so it is asked about at least this often.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Refreshes {
    busy: busy::BusyKeys,
    pub wins: wins::Wins,
}

impl Refreshes {
    pub(super) fn sweep(&self, turn: usize, now: Moment) {
        self.busy.sweep(turn, now);
        self.wins.sweep(now);
    }
}

/// A hit on a string.
pub struct Hit<'a> {
    pub key: Key<'a>,
    pub rule: &'a Arc<ActiveRule>,
    /// The key's hits in the rule's window.
    pub hits: u32,
    /// Whether it is the first since the key was missed or written.
    pub is_first: bool,
}

/// A busy key that the server is being asked about.
pub struct Candidate {
    pub key: Box<[u8]>,
    pub upstream: UpstreamKey,
    pub rule: Arc<ActiveRule>,
    hash: u64,
    /// The key in its database, and on the node whose reader is to get the miss.
    id: KeyId,
    reader: KeyId,
}

impl Candidate {
    pub fn new(client: &ClientContext, key: Key, rule: Arc<ActiveRule>) -> Self {
        let (id, reader) = (client.in_db(key), client.on_node(key));
        Self { key: key.bytes.into(), upstream: client.upstream().clone(), rule, hash: key.hash, id, reader }
    }

    fn key(&self) -> Key<'_> {
        Key { bytes: &self.key, hash: self.hash }
    }
}

/// What the server said about a candidate.
#[derive(Clone, Copy)]
pub enum Finding {
    Absent,
    Persistent,
    /// It expires, and nobody has asked for its lease.
    Expiring(Expiry),
    Won(Expiry),
    Lost(Expiry),
    Failed,
}

impl Stampede {
    /// Asks about the key's expiry, if it is read often enough to stampede and that is due.
    pub fn consider_refresh(self: &Arc<Self>, client: &ClientContext, hit: &Hit, now: Moment) {
        let (rule, id) = (hit.rule, client.in_db(hit.key));
        // A dry run leaves keys to expire which the live rule would renew, and would count a refresh for each.
        let is_misleading = rule.config.dry_run && rule.config.max_keep != Keep::Never;
        if is_misleading || !self.refreshes.busy.is_due(id, hit, now) {
            return;
        }
        let candidate = Candidate::new(client, hit.key, rule.clone());
        self.ask(Asker::Refresh(Arc::new(candidate)), Question::Key, now);
    }

    /// Goes on with a candidate.
    pub(super) fn found(self: &Arc<Self>, candidate: &Arc<Candidate>, finding: Finding, now: Moment) {
        let (rule, busy) = (&candidate.rule, &self.refreshes.busy);
        let turn = rule.refresh_turn();
        let next_look = match finding {
            Finding::Absent | Finding::Failed => now + RETRY,
            Finding::Persistent => now + LONGEST_PAUSE,
            Finding::Lost(expiry) => {
                self.count_refresh(candidate, Event::Lost, expiry, now);
                now + turn
            }
            Finding::Expiring(expiry) | Finding::Won(expiry) => {
                let ttl = expiry.earliest - now;
                let stretch = rule.refresh_stretch(busy.life(candidate.id, ttl));
                match finding {
                    _ if ttl > stretch => expiry.earliest.before(stretch).min(now + LONGEST_PAUSE),
                    Finding::Won(_) => {
                        self.count_refresh(candidate, Event::Won, expiry, now);
                        // A reader that comes later would still be loading when the next is given a try.
                        self.refreshes.wins.add(candidate, expiry, now + turn.saturating_sub(rule.loads.usual()));
                        now + turn
                    }
                    _ if !self.may_refresh(candidate, stretch, now) => expiry.latest,
                    _ if rule.config.dry_run => {
                        self.count_refresh(candidate, Event::WouldElect, expiry, now);
                        // Nobody would have waited for the expiry that is now to come.
                        self.cool_offs.begin(candidate.id, now);
                        expiry.latest
                    }
                    _ => return self.ask(Asker::Refresh(candidate.clone()), Question::Claim(turn), now),
                }
            }
        };
        busy.look_again(candidate.id, next_look);
    }

    fn count_refresh(&self, candidate: &Candidate, event: Event, expiry: Expiry, now: Moment) {
        candidate.rule.count(event);
        let left = expiry.earliest - now;
        let cycle = self.refreshes.busy.life(candidate.id, left) + candidate.rule.loads.usual();
        let subject = Subject::new(candidate.upstream.db, candidate.key());
        self.insight.refresh_began(subject, event, 1.0 - left.div_duration_f64(cycle), now);
    }

    fn may_refresh(&self, candidate: &Candidate, stretch: Duration, now: Moment) -> bool {
        let can_end_in_time = candidate.rule.loads.measured().is_none_or(|usual| usual < stretch);
        // During an outage each refresh would be a failed request.
        can_end_in_time && !candidate.rule.is_in_outage() && self.may_hide(candidate.key(), now)
    }

    /// Whether a reader may be told that the key is missing although it exists.
    fn may_hide(&self, key: Key, now: Moment) -> bool {
        // Flask-Caching answers a miss on a `_memver` key by orphaning every result of a function.
        !key.bytes.ends_with(b"_memver") && self.guards.on(key).is_none() && !self.refreshes.wins.is_spared(key, now)
    }

    /// Whether the key's next reader that can take an early miss is to get one.
    #[inline]
    pub fn owes_miss(&self, client: &ClientContext, key: Key, now: Moment) -> bool {
        self.refreshes.wins.is_owed(client, key, now) && self.may_hide(key, now)
    }

    /// Whether this reader is to be told that the key is missing: for a refresh, or to probe for an outage.
    #[inline]
    pub fn take_early_miss(&self, client: &ClientContext, key: Key, rule: &ActiveRule, now: Moment) -> bool {
        let is_probe = || {
            rule.outage.wants_probe()
                && rule.config.stale_if_error.is_some()
                && !rule.config.dry_run
                && self.refreshes.busy.is_busy_and_expiring(client.in_db(key), now)
                && self.may_hide(key, now)
                && rule.outage.take_probe(key.hash, now)
        };
        let is_taken = (self.owes_miss(client, key, now) && self.refreshes.wins.give(client, key)) || is_probe();
        if is_taken {
            rule.count(Event::MissGiven);
            rule.outage.reload_began(key.hash, now);
            self.guards.missed(key, now);
            self.miss_given(client, key, now);
        }
        is_taken
    }
}
