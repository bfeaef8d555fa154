//! Estimates the loads that each rule saves, and how stale its values get.
//!
//! **Renewal.** For each followed key, a *shadow* entry expires as the application's TTL would have. A hit
//! on a key whose shadow has expired is a load saved, and so are the reads during that imaginary load. A
//! real load while the shadow lives is one lost.
//!
//! **Early refresh**, where nothing is renewed. The hits during one load would have been loads at an expiry. But the
//! value's life is cut short, so refreshes come more often than expiries would, and that is taken off.
//!
//! **A hold** that is filled is a load saved. The first load and its check are made, and so count for nothing.
//!
//! **A fleet.** One of N sidecars sees an Nth of a key's reads. If its shadows live and load N times as long,
//! they expire an Nth as often as the real key would, whatever the key's rate, so the fleet's counts add up.
//! N follows from how often this sidecar is the first to renew a key that all could have renewed.
//!
//! **A dry run** needs no shadow. Its loads are real, and those of keys that it would have kept are saved.
//! In a fleet, other sidecars' hits would have kept keys too, which the same slowing of time accounts for.
//! There N follows from the share of the values that are hit which were written through this sidecar.

use std::time::Duration;

use foldhash::HashMap;

use super::account::{Account, Cause};
use super::behaviour::{Behaviour, Usage};
use super::history::{Finding, Load};
use super::life::{Imagined, Life, SLACK};
use crate::base::clock::Moment;
use crate::config::Keep;
use crate::rules::{ActiveRule, Event, RuleSet};

/// A value that is replaced within two loads and this long after a hit was of no use to that reader.
const REJECTED_WITHIN: Duration = Duration::from_millis(200);

/// A smaller estimate of the fleet stands for one sidecar.
const SMALLEST_FLEET: f64 = 1.5;

/// The size of the fleet is judged from about this many renewals.
const FLEET_MEMORY: f64 = 1000.0;

/// A followed key of a rule, at the time of an observation.
pub struct Case<'a> {
    pub rule: &'a ActiveRule,
    pub life: &'a mut Life,
    /// That of its pattern.
    pub usage: &'a Usage,
    pub ttl: Option<Duration>,
    pub id: u64,
    pub weight: f64,
    pub at: Moment,
}

#[derive(Default)]
pub struct Savings {
    /// By the rule's name, and whether it is a dry run.
    accounts: [HashMap<String, Account>; 2],
    /// Contested renewals that this sidecar made, and that others did.
    own: f64,
    others: f64,
    /// A followed key without a shadow has had no load since then.
    pub complete_since: Moment,
}

impl Savings {
    pub fn fleet_size(&self) -> f64 {
        (self.own + self.others + 1.0) / (self.own + 1.0)
    }

    pub fn account_of(&self, rule: &ActiveRule) -> Option<&Account> {
        self.accounts[usize::from(rule.config.dry_run)].get(&rule.name)
    }

    /// When the key's shadow expires. One that has never been loaded does so at a time drawn from its id.
    pub fn shadow_expiry(&self, case: &Case) -> Option<Moment> {
        let (cycle, fleet) = (case.ttl? + case.usage.load_time().unwrap_or_default(), self.fleet_size());
        let draw = f64::from(case.id as u16) / f64::from(u16::MAX);
        Some(match case.life.shadow {
            Some(loaded) => loaded + cycle.mul_f64(fleet),
            None => self.complete_since + cycle.mul_f64(1.0 + draw * (fleet - 1.0)),
        })
    }

    /// A hit under a live rule. `is_complete` says whether the key has been followed all along.
    pub fn hit(&mut self, case: &mut Case, is_complete: bool) {
        self.count_win(case.life);
        if !is_complete {
            case.life.shadow.get_or_insert(case.at);
        }
        if case.rule.config.max_keep != Keep::Never && self.shadow_expiry(case).is_some_and(|expiry| case.at >= expiry)
        {
            let is_useful =
                case.rule.counters.get(Event::Renewed) > 0 && case.usage.behaviour() != Behaviour::ExpiryInValue;
            case.life.shadow = Some(case.at);
            case.life.imagined =
                is_useful.then_some(Imagined { worth: 1.0, readers: case.weight, credited: case.weight });
            if is_useful {
                self.credit(case, case.weight);
            }
        }
    }

    /// An early refresh begins once the value has had this share of its life, which is its `worth` beside an expiry.
    /// Under renewal, the shadow accounts for it.
    pub fn refresh_began(&mut self, case: &mut Case, event: Event, worth: f64) {
        if case.rule.config.max_keep != Keep::Never {
            return;
        }
        if event == Event::WouldElect {
            case.life.next_refresh = Some(worth);
            return;
        }
        (case.life.shadow, case.life.imagined) =
            (Some(case.at), Some(Imagined { worth, readers: case.weight, credited: 0.0 }));
        // The hit that set this off is a reader too, and only the winner's loads the key.
        let loads = if event == Event::Won { worth - 1.0 } else { worth };
        self.credit(case, loads * case.weight);
    }

    /// A read under a dry run. The value `is_own` if it was written here. Returns until when the read matters.
    pub fn dry_read(&mut self, case: &mut Case, is_hit: bool, is_own: bool) -> Moment {
        let (Some(ttl), life) = (case.ttl, &mut *case.life) else { return case.at };
        if is_hit && case.at > self.complete_since + ttl {
            *(if is_own { &mut self.own } else { &mut self.others }) += 1.0;
        }
        let (fleet, rule, exists) = (self.fleet_size(), &case.rule.config, case.at < life.fleet_expiry);
        life.is_kept_by_fleet &= exists;
        life.would_have_hit = life.is_kept_by_fleet;
        if !exists {
            life.fleet_expiry = case.at + ttl.mul_f64(fleet);
        } else if !life.is_kept_by_fleet && rule.max_keep != Keep::Never && rule.min_ttl.is_none_or(|least| ttl > least)
        {
            // On average a deadline is half a period away, and renewals without one add five steps.
            let added = rule.max_keep.period().map_or(5 * rule.base_ttl, |period| period / 2);
            (life.fleet_expiry, life.is_kept_by_fleet) = (life.fleet_expiry + added.mul_f64(fleet), true);
        }
        life.fleet_expiry
    }

    /// A hit of the random sample, which stands for so many `reads`.
    pub fn sampled_hit(&mut self, case: &mut Case, reads: f64) {
        self.count_win(case.life);
        let fleet = if case.rule.config.max_keep == Keep::Never { 1.0 } else { self.fleet_size() };
        let (weight, loading) = (reads * case.weight, case.usage.load_time().unwrap_or_default().mul_f64(fleet));
        let Life { shadow, own_expiry, kept_until, .. } = *case.life;
        if let Some(imagined) = &mut case.life.imagined
            && shadow.is_some_and(|began| began < case.at && case.at < began + loading)
        {
            // A reader that had missed might have blocked, as a worker of a fixed pool does, and not come again. So no
            // larger crowd is imagined than has been seen. A hit during a real refresh shows that there are two.
            let least = if case.rule.config.max_keep == Keep::Never { 2 } else { 1 };
            let crowd = case.usage.most_loaders.max(case.rule.loads.largest_crowd()).max(least);
            let readers = weight.min(f64::from(crowd) * fleet * case.weight - imagined.readers).max(0.0);
            let loads = readers * imagined.worth;
            imagined.readers += readers;
            imagined.credited += loads;
            self.credit(case, loads);
        }
        if case.life.was_extended() && own_expiry < case.at && case.at < kept_until {
            let usual = if let Keep::AtMost(bound) = case.rule.config.max_keep { bound } else { Duration::MAX };
            let bound = case.rule.config.stale_if_error.unwrap_or(usual);
            self.account(case.rule).served_stale(case.rule, weight, bound.min(case.at - own_expiry));
        }
    }

    /// Renewal has found that the key had the TTL `before`, and has left it with `after`.
    pub fn checked(&mut self, case: &mut Case, event: Event, before: Duration, after: Duration) {
        let (found, known) = (case.at + before, case.life.kept_until);
        if case.rule.config.dry_run {
            if found > known + SLACK {
                // The imaginary value has met its deadline, where a live rule has one load.
                if case.life.was_extended() && self.fleet_size() < SMALLEST_FLEET {
                    self.credit(case, -case.weight);
                }
                case.life.begin(found);
            }
        } else {
            if std::mem::replace(&mut case.life.is_contested, event == Event::NotDue) {
                let is_renewed_elsewhere = found > known + SLACK.max(case.rule.config.base_ttl / 2);
                self.others += f64::from(u8::from(is_renewed_elsewhere));
                case.life.has_won = !is_renewed_elsewhere && event == Event::Renewed;
            }
            if known < case.at || found + SLACK < known {
                case.life.begin(found);
            }
        }
        case.life.kept_until = case.at + after;
    }

    pub fn written(&mut self, case: &mut Case, finding: Finding) {
        match finding {
            Finding::Load(load, _) => self.loaded(case, load),
            Finding::Unprompted { .. } => {
                self.take_back_if_rejected(case);
                (case.life.shadow, case.life.imagined, case.life.is_avoidable) = (Some(case.at), None, false);
            }
            Finding::Ttl(_) => {}
            Finding::Delete { .. } => {
                self.take_back_if_rejected(case);
                return *case.life = Life { was_deleted: true, is_dry_run: case.life.is_dry_run, ..Life::default() };
            }
            Finding::Slide | Finding::Count | Finding::Index => return,
        }
        if !(case.rule.config.dry_run && case.life.is_avoidable) {
            case.life.begin(case.at + case.ttl.unwrap_or_default());
            case.life.is_contested = case.ttl.is_some();
        }
    }

    /// An application that keeps its own schedule gets a hit, and loads the key anyway.
    fn take_back_if_rejected(&mut self, case: &Case) {
        let soon = 2 * case.usage.load_time().unwrap_or_default() + REJECTED_WITHIN;
        if let Some((imagined, began)) = case.life.imagined.zip(case.life.shadow)
            && case.at < began + soon
        {
            self.credit(case, -imagined.credited);
        }
    }

    fn loaded(&mut self, case: &mut Case, load: Load) {
        let rule = &case.rule.config;
        self.account(case.rule).load_time = case.usage.load_time();
        if load.rank == 1 {
            let was_kept = load.began + SLACK < case.life.kept_until;
            let was_deleted = std::mem::take(&mut case.life.was_deleted);
            let has_shadow =
                case.life.shadow.is_some() && self.shadow_expiry(case).is_some_and(|at| load.began + SLACK < at);
            case.life.is_avoidable = match rule.dry_run {
                true => was_kept && case.life.was_extended() && load.began + SLACK > case.life.own_expiry,
                // A key that went before its time was deleted or evicted, and so is its shadow.
                false => has_shadow && !was_deleted && !was_kept && rule.max_keep != Keep::Never,
            };
            if rule.dry_run || !case.life.is_avoidable {
                (case.life.shadow, case.life.imagined) = (Some(load.began), None);
            }
            case.life.refreshed_at = case.life.next_refresh.take();
        }
        let is_fleet_dry_run = rule.dry_run && self.fleet_size() >= SMALLEST_FLEET;
        if case.life.is_avoidable && !is_fleet_dry_run {
            self.credit(case, if rule.dry_run { case.weight } else { -case.weight });
        } else if is_fleet_dry_run && (case.life.is_avoidable || case.life.would_have_hit) {
            let at_deadlines =
                case.ttl.zip(rule.max_keep.period()).map_or(0.0, |(ttl, period)| ttl.div_duration_f64(period));
            self.credit(case, case.weight * (1.0 - at_deadlines).max(0.0));
        } else if let Some(worth) = case.life.refreshed_at {
            self.credit(case, if load.rank == 1 { worth - 1.0 } else { worth } * case.weight);
        } else if rule.dry_run && load.rank > 2 {
            self.account(case.rule).surplus_loads += case.weight;
        }
    }

    /// Brings the rules' counters up to date, and forgets the accounts of rules that are gone.
    pub fn settle(&mut self, rules: &RuleSet, has_reloaded: bool) {
        for rule in &rules.rules {
            if rule.config.holds_misses() {
                self.account(rule).count_holds(rule);
            }
            if let Some(account) = self.accounts[usize::from(rule.config.dry_run)].get_mut(&rule.name) {
                account.publish(rule);
            }
        }
        if has_reloaded {
            let names: foldhash::HashSet<_> = rules.rules.iter().map(|rule| &rule.name).collect();
            self.accounts.iter_mut().for_each(|accounts| accounts.retain(|name, _| names.contains(name)));
        }
        if self.own + self.others > FLEET_MEMORY {
            (self.own, self.others) = (self.own / 2.0, self.others / 2.0);
        }
    }

    fn count_win(&mut self, life: &mut Life) {
        self.own += f64::from(u8::from(std::mem::take(&mut life.has_won)));
    }

    fn credit(&mut self, case: &Case, loads: f64) {
        let cause = if case.rule.config.max_keep == Keep::Never { Cause::Refresh } else { Cause::Renewal };
        self.account(case.rule).credit(cause, loads, case.usage.load_time());
    }

    fn account(&mut self, rule: &ActiveRule) -> &mut Account {
        let accounts = &mut self.accounts[usize::from(rule.config.dry_run)];
        if !accounts.contains_key(&rule.name) {
            accounts.insert(rule.name.clone(), Account::default());
        }
        accounts.get_mut(&rule.name).expect("it was just added")
    }
}
