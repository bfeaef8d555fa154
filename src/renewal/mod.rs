//! Renewal: extends the TTLs of keys that are read, in the background.
//!
//! ```text
//!   hit ──► table: is the key due? ──► queue ──► worker: look ──► plan ──► write ──► table: due again when?
//! ```
//!
//! No request waits for any of it. When the queue is full, the checks of the least read keys are dropped.

mod check;
pub mod deadline;
mod dry_run;
mod entry;
mod expiries;
mod outage;
mod plan;
mod quiet;
mod table;
mod worker;

use std::sync::Arc;

pub use entry::Heat;
pub use expiries::Expiries;
pub use plan::{Expiry, Plan, Reloads, STEPS, plan, wait_for_plain_write};
pub use table::KeyTable;

use crate::base::clock::Moment;
use crate::base::context::{ClientContext, Key};
use crate::insight::Insight;
use crate::resp::{Read, Request};
use crate::rules::{Guards, RuleSet, Rules};
use crate::upstream::{Supervisor, Workers};
use check::Check;

pub struct Renewal {
    pub table: KeyTable,
    pub workers: Workers<Check>,
    rules: Arc<Rules>,
    guards: Arc<Guards>,
    insight: Arc<Insight>,
    dry_run: dry_run::DryRun,
    /// Seeds the random steps.
    seed: u64,
}

impl Renewal {
    pub fn new(
        supervisor: Arc<Supervisor>,
        rules: Arc<Rules>,
        guards: Arc<Guards>,
        insight: Arc<Insight>,
        seed: u64,
    ) -> Self {
        let (table, dry_run) = Default::default();
        Self { table, workers: Workers::new(supervisor), rules, guards, insight, dry_run, seed }
    }

    /// Prepares for the hits that a read may bring.
    pub fn expect_hits(&self, client: &ClientContext, kind: Read, request: &Request) {
        kind.keys(request).for_each(|key| self.table.prefetch(client.on_node(client.key(key))));
    }

    /// Counts a hit, and queues a check if the key is due for one. It is `None` if no rule covers the key.
    #[inline(always)]
    pub fn hit(self: &Arc<Self>, client: &ClientContext, key: &Key, rules: &RuleSet, now: Moment) -> Option<Heat> {
        let id = client.on_node(*key);
        let heat = match self.table.hit(id, rules, now) {
            Some(heat) => heat,
            None => self.table.first_hit(id, rules.position_for_read(client.upstream().db, key.bytes)?, rules, now),
        };
        if let Some(urgency) = heat.check {
            self.queue_check(client, *key, &rules.rules[heat.rule], urgency, now);
        }
        Some(heat)
    }

    /// The key's expiry is no longer known, and its next hit is to check it.
    #[inline]
    pub fn missed(&self, client: &ClientContext, key: Key, now: Moment) {
        self.table.forget_expiry(client.on_node(key), true, now);
    }

    /// The key's expiry is no longer known.
    #[inline]
    pub fn written(&self, client: &ClientContext, key: Key, now: Moment) {
        self.table.forget_expiry(client.on_node(key), false, now);
    }

    /// The key was deleted, so a live rule would not have kept it either.
    #[inline]
    pub fn removed(&self, client: &ClientContext, key: Key) {
        self.dry_run.forget(client.on_node(key));
    }

    pub fn sweep(&self, turn: usize, now: Moment) {
        self.table.sweep(turn, &self.rules.load(), now);
        self.dry_run.sweep(turn, now);
    }
}
