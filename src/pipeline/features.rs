//! The state that all of a sidecar's connections share: the rules, and each feature's tables and workers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tracing::{info, warn};

use super::budget::Budget;
use crate::base::clock::{Clock, Moment};
use crate::base::context::KeyHasher;
use crate::config::Rule;
use crate::insight::Insight;
use crate::local_cache::LocalCache;
use crate::metrics::traffic::Traffic;
use crate::pool::Pool;
use crate::renewal::Renewal;
use crate::rules::{Guards, OutageChange, RuleSet, Rules};
use crate::stampede::Stampede;
use crate::upstream::Supervisor;

/// The time between turns of housekeeping. Each turn sweeps a few shards of each table.
const HOUSEKEEPING: Duration = Duration::from_millis(250);

/// Outages are looked for this often in a turn, since keys expire until one is found.
const OUTAGE_REVIEWS: u32 = 5;

pub struct Features {
    pub clock: Clock,
    pub hasher: KeyHasher,
    pub traffic: Arc<Traffic>,
    pub supervisor: Arc<Supervisor>,
    pub budget: Budget,
    pub rules: Arc<Rules>,
    pub guards: Arc<Guards>,
    pub renewal: Arc<Renewal>,
    pub stampede: Arc<Stampede>,
    pub local_cache: Arc<LocalCache>,
    pub insight: Arc<Insight>,
    /// There is none unless `pool` is set.
    pub pool: Option<Arc<Pool>>,
}

impl Features {
    /// Everything random follows from `seed`.
    pub fn new(rules: Vec<Rule>, has_pool: bool, supervisor: Arc<Supervisor>, seed: u64) -> Result<Self> {
        let mut rng = SmallRng::seed_from_u64(seed);
        let (hasher, guards) = (KeyHasher(rng.random()), Arc::<Guards>::default());
        let rules = Arc::new(Rules::from_pointee(RuleSet::new(rules, None)?));
        let insight = Arc::new(Insight::new(hasher));
        let stampede = Arc::new(Stampede::new(supervisor.clone(), guards.clone(), insight.clone(), rng.random()));
        let renewal = Renewal::new(supervisor.clone(), rules.clone(), guards.clone(), insight.clone(), rng.random());
        Ok(Self {
            clock: supervisor.clock,
            hasher,
            traffic: supervisor.traffic.clone(),
            budget: Budget::default(),
            rules,
            guards,
            renewal: Arc::new(renewal),
            stampede,
            local_cache: Arc::new(LocalCache::new(supervisor.clone(), hasher)),
            insight,
            pool: has_pool.then(|| Arc::new(Pool::new(supervisor.clone()))),
            supervisor,
        })
    }

    /// Replaces the rules. One that stays as it is keeps its state, and one that keeps its name its counts.
    pub fn set_rules(&self, rules: Vec<Rule>) -> Result<()> {
        let old = self.rules.load_full();
        let new = RuleSet::new(rules, Some(&old))?;
        let is_changed = new.generation != old.generation;
        if is_changed {
            self.insight.rules_changed(&old, &new, &self.traffic);
        }
        self.rules.store(Arc::new(new));
        if is_changed {
            self.local_cache.store.flush();
        }
        Ok(())
    }

    fn review_outages(&self, now: Moment) {
        let rules = self.rules.load();
        for (position, rule) in rules.rules.iter().enumerate() {
            let Some(bound) = rule.config.stale_if_error else { continue };
            let (name, dry_run) = (&rule.name, rule.config.dry_run);
            match rule.outage.review(rule.loads.usual(), now) {
                Some(OutageChange::Began) => {
                    self.renewal.table.reconsider(position, &rules, now);
                    let bound = humantime::format_duration(bound);
                    warn!(
                        rule = name,
                        dry_run, "reloads are failing, so stale_if_error keeps values for up to {bound}"
                    );
                }
                Some(OutageChange::Ended) => info!(rule = name, dry_run, "stale_if_error is no longer in effect"),
                None => {}
            }
        }
    }

    /// Sweeps the tables and digests the samples, for ever.
    pub async fn housekeeping(self: Arc<Self>) {
        for turn in 1.. {
            let reviews = if self.rules.load().enabled.stale_if_error { OUTAGE_REVIEWS } else { 1 };
            for _ in 0..reviews {
                tokio::time::sleep(HOUSEKEEPING / reviews).await;
                self.review_outages(self.clock.now());
            }
            let now = self.clock.now();
            self.guards.sweep(now);
            self.renewal.sweep(turn, now);
            self.stampede.sweep(turn, now);
            self.local_cache.store.sweep(turn, now);
            self.pool.iter().for_each(|pool| pool.sweep(now));
            self.insight.sweep(turn, &self.rules.load_full(), self.traffic.reads(), now);
        }
    }
}
