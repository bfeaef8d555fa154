//! Digests observations into hot keys, patterns, stampedes and savings, and keeps their number affordable.
//!
//! Budget: 2,048 sampled reads a second, and twice as many observations of followed keys.

use std::collections::VecDeque;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use foldhash::HashMap;

use super::behaviour::Usage;
use super::history::{Finding, History, Load};
use super::hot_keys::Detector;
use super::patterns::Patterns;
use super::sampler::{Action, MAX_QUEUED, Observation, Sampler, Subject};
use super::savings::{Case, Savings};
use super::shape;
use crate::base::clock::Moment;
use crate::base::context::KeyHasher;
use crate::rules::RuleSet;

/// Sampled reads a second: enough to rank keys with a thousandth of the traffic.
const READS_PER_SECOND: f64 = 2048.0;

/// Observations of followed keys between two folds, which are a second apart.
const FOLLOWED_PER_FOLD: u32 = 4096;

/// Followed keys: as many as fit a table of 2^14 slots, in 3 MB. Near the limit, half of them are dropped.
const MAX_HISTORIES: usize = 14_336;

/// At this level one key in a million is followed.
const MAX_LEVEL: u32 = 20;

/// Quiet folds after which twice as many keys are followed.
const QUIET_FOLDS: u32 = 10;

const ALWAYS_FOLLOWED: usize = 128;

/// A key with this many observations in a fold is left out for a while, so that it does not crowd out the rest.
/// The second number applies once observations are being dropped.
const NOISY: [u32; 2] = [2048, 64];
const MUTED_FOR: Duration = Duration::from_secs(10);
const MAX_MUTED: usize = 256;

/// How long after a gap in the observations a write may be answering a miss that fell into it.
const AFTER_GAP: Duration = Duration::from_secs(3);

const LONGEST_QUIET: Duration = Duration::from_hours(24);

/// So many loads of one key at one time are a stampede.
const STAMPEDE: u32 = 3;
const MAX_STAMPEDES: usize = 32;

#[derive(Clone)]
pub struct StampedeRecord {
    id: u64,
    pub db: u32,
    pub key: Box<[u8]>,
    pub began: Moment,
    pub loads: u32,
    pub load_time: Duration,
}

pub struct Digest {
    observations: Receiver<Observation>,
    batch: Vec<Observation>,
    histories: HashMap<u64, History>,
    pub detector: Detector,
    pub patterns: Patterns,
    pub savings: Savings,
    /// The newest is first.
    pub stampedes: VecDeque<StampedeRecord>,
    /// One key in `2^level` is followed.
    level: u32,
    quiet_folds: u32,
    muted: Vec<(u64, Moment)>,
    last_gap: Option<Moment>,
    has_dropped: bool,
    generation: u64,
    /// All reads up to the last turn, and up to the last fold.
    reads: u64,
    folded_reads: u64,
}

impl Digest {
    pub fn new(observations: Receiver<Observation>) -> Self {
        Self {
            observations,
            batch: Vec::new(),
            histories: HashMap::default(),
            detector: Detector::new(),
            patterns: Patterns::default(),
            savings: Savings::default(),
            stampedes: VecDeque::new(),
            level: 0,
            quiet_folds: 0,
            muted: Vec::new(),
            last_gap: None,
            has_dropped: false,
            generation: 0,
            reads: 0,
            folded_reads: 0,
        }
    }

    /// Takes the observations that wait. `reads` is the number of all reads so far.
    pub fn turn(&mut self, sampler: &Sampler, rules: &RuleSet, reads: u64, now: Moment) {
        let mut batch = std::mem::take(&mut self.batch);
        batch.extend(self.observations.try_iter().take(MAX_QUEUED));
        let has_dropped = sampler.drained(batch.iter().map(|seen| seen.key.len()).sum());
        let samples = batch.iter().filter(|seen| matches!(seen.action, Action::Sampled { .. })).count();
        let per_sample = (reads - std::mem::replace(&mut self.reads, reads)) as f64 / samples.max(1) as f64;
        let has_reloaded = std::mem::replace(&mut self.generation, rules.generation) != rules.generation;
        for seen in batch.drain(..) {
            self.apply(&seen, per_sample.max(1.0), sampler, rules);
        }
        if has_dropped {
            (self.has_dropped, self.last_gap) = (true, Some(now));
        }
        if has_dropped || has_reloaded {
            self.savings.complete_since = now;
        }
        self.savings.settle(rules, has_reloaded);
        self.batch = batch;
        if self.histories.len() >= MAX_HISTORIES * 3 / 4 {
            self.set_level(self.level + 1, sampler);
        }
    }

    fn apply(&mut self, seen: &Observation, per_sample: f64, sampler: &Sampler, rules: &RuleSet) {
        let &Observation { db, id, at, action, .. } = seen;
        let is_followed = seen.weight > 0 && (self.histories.len() < MAX_HISTORIES || self.histories.contains_key(&id));
        let mut history = is_followed.then(|| self.histories.entry(id).or_default());
        let mut pattern_id = history.as_ref().map_or(0, |history| history.pattern);
        if self.patterns.get(pattern_id).is_none()
            && !matches!(action, Action::Index | Action::Store(_) | Action::Count)
        {
            pattern_id = self.patterns.find(db, &seen.key, false, at);
        }
        let usual_ttl = self.patterns.get(pattern_id).and_then(|pattern| pattern.usage.ttl);
        let finding = history.as_mut().and_then(|history| history.observe(action, usual_ttl, at));
        let is_hazard = matches!(finding, Some(Finding::Unprompted { .. } | Finding::Slide | Finding::Count));
        if finding.is_some() && !matches!(action, Action::Index) {
            pattern_id = self.patterns.find(db, &seen.key, is_hazard, at);
        }
        if !matches!(action, Action::Index) {
            self.patterns.get(pattern_id).into_iter().for_each(|pattern| pattern.note_key(&seen.key, rules));
        }
        let mut unlisted = Usage::default();
        let usage = self.patterns.get(pattern_id).map_or(&mut unlisted, |pattern| &mut pattern.usage);
        match action {
            Action::Sampled { is_hit } => {
                self.detector.sample(db, &seen.key, is_hit);
                usage.reads += per_sample;
                usage.misses += if is_hit { 0.0 } else { per_sample };
            }
            Action::SampledTtlRead => usage.ttl_reads += per_sample,
            _ => {}
        }
        let Some(history) = history else { return };
        history.pattern = pattern_id;
        history.observations += u32::from(!matches!(action, Action::Sampled { .. } | Action::SampledTtlRead));
        // Its miss may have gone unobserved, or have been that of another key.
        let is_after_gap = usage.loads > usage.unprompted && self.last_gap.is_some_and(|gap| at < gap + AFTER_GAP);
        let is_doubtful = matches!(finding, Some(Finding::Unprompted { .. }))
            && (is_after_gap || shape::django_page(&seen.key).is_some());
        finding.filter(|_| !is_doubtful).into_iter().for_each(|finding| usage.record(finding, seen.weight.into(), at));
        if let Some(Finding::Load(load, _)) = finding {
            note_stampede(&mut self.stampedes, seen, load);
        }
        let Some(rule) = rules.find(Some(db), &seen.key) else { return };
        let (ttl, is_own) = (history.ttl.or(usage.ttl), history.has_own_value(at));
        history.life.belong_to(rule);
        let case = &mut Case { rule, life: &mut history.life, usage, ttl, id, weight: seen.weight.into(), at };
        match (action, finding) {
            (_, Some(finding)) => self.savings.written(case, finding),
            (Action::Hit | Action::Miss, _) if rule.config.dry_run => {
                let is_hit = matches!(action, Action::Hit);
                history.useful_until = history.useful_until.max(self.savings.dry_read(case, is_hit, is_own));
                return ttl
                    .filter(|_| is_hit)
                    .into_iter()
                    .for_each(|ttl| sampler.quiet_until(id, at + ttl.min(LONGEST_QUIET)));
            }
            (Action::Hit, _) => self.savings.hit(case, sampler.is_chosen(id)),
            (Action::Sampled { is_hit: true }, _) => return self.savings.sampled_hit(case, per_sample),
            (Action::Refresh(event, lived), _) => return self.savings.refresh_began(case, event, lived),
            (Action::Checked(event, before, after), _) => {
                self.savings.checked(case, event, before, after);
                history.useful_until = history.useful_until.max(at + after);
                return;
            }
            _ => return,
        }
        // The size of the fleet may be judged anew meanwhile, so no key is quiet for longer than a TTL.
        if let Some((expiry, ttl)) = self.savings.shadow_expiry(case).zip(ttl).filter(|_| !rule.config.dry_run) {
            sampler.quiet_until(id, expiry.min(at + ttl.min(LONGEST_QUIET)));
            history.useful_until = history.useful_until.max(expiry);
        }
    }

    /// Ends a second: works out the rates, and chooses what to sample in the next.
    pub fn fold(&mut self, sampler: &Sampler, hasher: KeyHasher, now: Moment) {
        let rate = self.detector.fold(self.reads - std::mem::replace(&mut self.folded_reads, self.reads), now);
        sampler.sample_reads(READS_PER_SECOND / rate.max(READS_PER_SECOND));
        self.patterns.tidy(now);

        let (has_dropped, mut observations) = (std::mem::take(&mut self.has_dropped), 0);
        if self.muted.extract_if(.., |(_, until)| now >= *until).count() > 0 {
            self.last_gap = Some(now);
        }
        self.histories.retain(|&id, history| {
            let count = std::mem::take(&mut history.observations);
            let is_muted = count >= NOISY[usize::from(has_dropped)] && self.muted.len() < MAX_MUTED;
            self.muted.extend(is_muted.then_some((id, now + MUTED_FOR)));
            observations += if !is_muted && sampler.is_chosen(id) { count } else { 0 };
            !is_muted && now < history.useful_until && sampler.weight(id) > 0
        });
        let hottest = self.detector.hottest().into_iter().take(ALWAYS_FOLLOWED).rev();
        let hottest = hottest.map(|(db, key, _)| (Subject::new(db, hasher.key(&key)).id, true));
        sampler.set_overrides(hottest.chain(self.muted.iter().map(|&(id, _)| (id, false))));

        let is_quiet = observations < FOLLOWED_PER_FOLD / 4 && self.histories.len() < MAX_HISTORIES / 4;
        self.quiet_folds = if is_quiet { self.quiet_folds + 1 } else { 0 };
        if observations > FOLLOWED_PER_FOLD {
            self.set_level(self.level + 1 + u32::from(has_dropped), sampler);
        } else if self.level > 0 && self.quiet_folds >= QUIET_FOLDS {
            self.set_level(self.level - 1, sampler);
            (self.last_gap, self.savings.complete_since) = (Some(now), now);
        }
    }

    fn set_level(&mut self, level: u32, sampler: &Sampler) {
        (self.level, self.quiet_folds) = (level.min(MAX_LEVEL), 0);
        sampler.follow_keys(self.level);
        self.histories.retain(|&id, _| sampler.weight(id) > 0);
    }
}

fn note_stampede(stampedes: &mut VecDeque<StampedeRecord>, seen: &Observation, load: Load) {
    let Load { began, rank: loads, time: load_time, .. } = load;
    if loads == STAMPEDE {
        stampedes.truncate(MAX_STAMPEDES - 1);
        stampedes.push_front(StampedeRecord {
            id: seen.id,
            db: seen.db,
            key: (*seen.key).into(),
            began,
            loads,
            load_time,
        });
    } else if loads > STAMPEDE
        && let Some(known) = stampedes.iter_mut().find(|known| (known.id, known.began) == (seen.id, began))
    {
        (known.loads, known.load_time) = (loads, (known.load_time * (loads - 1) + load_time) / loads);
    }
}
