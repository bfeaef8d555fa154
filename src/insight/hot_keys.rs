//! Finds the hottest keys among all reads, in fixed memory, with rates that fade.
//!
//! It is given a sample of the reads. Every second its sketch is folded into a small table of moving
//! averages and started afresh.

use std::time::Duration;

use foldhash::HashMap;
use heavykeeper::TopK;

use crate::base::clock::Moment;

/// Keys kept in the table. With the longest keys they take 4 MiB.
const KEPT: usize = 256;

/// Seconds in which a key's rate halves once its reads stop.
const HALF_LIFE: f64 = 5.0;

/// A key read less often than this, per second, is forgotten.
const FAINT: f64 = 0.02;

/// A key's reads and misses per second.
#[derive(Clone, Copy, Default)]
pub struct Rates {
    pub reads: f64,
    pub misses: f64,
}

/// A rise of this many standard deviations starts a key's average afresh, so that the new rate shows at once.
const SURPRISE: f64 = 4.0;

/// A moving average.
#[derive(Clone, Copy)]
struct Average {
    sum: Rates,
    /// The share of it that has been observed, which corrects its start from zero.
    observed: f64,
}

impl Average {
    fn rates(self) -> Rates {
        Rates { reads: self.sum.reads / self.observed, misses: self.sum.misses / self.observed }
    }
}

pub(super) struct Detector {
    samples: u64,
    since: Moment,
    /// Items are a key followed by its database's four bytes.
    reads: TopK<Vec<u8>>,
    misses: TopK<Vec<u8>>,
    item: Vec<u8>,
    table: HashMap<Vec<u8>, Average>,
}

fn sketch() -> TopK<Vec<u8>> {
    TopK::new(KEPT / 2, 2048, 2, 0.9)
}

impl Detector {
    pub fn new() -> Self {
        Self {
            samples: 0,
            since: Moment::default(),
            reads: sketch(),
            misses: sketch(),
            item: Vec::new(),
            table: HashMap::default(),
        }
    }

    pub fn sample(&mut self, db: u32, key: &[u8], is_hit: bool) {
        self.item.clear();
        self.item.extend(key.iter().chain(&db.to_be_bytes()));
        self.reads.add(self.item.as_slice(), 1);
        if !is_hit {
            self.misses.add(self.item.as_slice(), 1);
        }
        self.samples += 1;
    }

    /// Ends a period in which there were so many `reads`. Returns their number for each second.
    pub fn fold(&mut self, reads: u64, now: Moment) -> f64 {
        let seconds = (now - self.since).max(Duration::from_millis(1)).as_secs_f64();
        let fade = 0.5_f64.powf(seconds / HALF_LIFE);
        let per_sample = reads as f64 / self.samples.max(1) as f64 / seconds;
        for Average { sum, observed } in self.table.values_mut() {
            *sum = Rates { reads: sum.reads * fade, misses: sum.misses * fade };
            *observed = *observed * fade + (1.0 - fade);
        }
        if self.samples > 0 {
            let misses = std::mem::replace(&mut self.misses, sketch());
            for node in std::mem::replace(&mut self.reads, sketch()).list() {
                let (count, missed) = (node.count as f64, misses.count(node.item.as_slice()).min(node.count));
                let average = self.table.entry(node.item).or_insert(Average { sum: Rates::default(), observed: 1.0 });
                // The average as it was before this period faded it.
                let expected = average.sum.reads / (average.observed - (1.0 - fade)).max(f64::EPSILON) / per_sample;
                if count > expected + SURPRISE * (expected + SURPRISE).sqrt() {
                    *average = Average { sum: Rates::default(), observed: 1.0 - fade };
                }
                average.sum.reads += count * per_sample * (1.0 - fade);
                average.sum.misses += missed as f64 * per_sample * (1.0 - fade);
            }
        }
        let mut hottest: Vec<_> = self.table.drain().filter(|(_, average)| average.sum.reads >= FAINT).collect();
        hottest.sort_by(|(_, one), (_, other)| other.rates().reads.total_cmp(&one.rates().reads));
        self.table.extend(hottest.into_iter().take(KEPT));
        (self.samples, self.since) = (0, now);
        reads as f64 / seconds
    }

    /// Each key's database, name and rates, hottest first.
    pub fn hottest(&self) -> Vec<(u32, Vec<u8>, Rates)> {
        let keys = self.table.iter().filter_map(|(item, average)| {
            let (key, db) = item.split_last_chunk()?;
            Some((u32::from_be_bytes(*db), key.to_vec(), average.rates()))
        });
        let mut keys: Vec<_> = keys.collect();
        keys.sort_by(|one, other| other.2.reads.total_cmp(&one.2.reads).then_with(|| one.1.cmp(&other.1)));
        keys
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_rate_shows_within_two_seconds_of_its_start() {
        let mut detector = Detector::new();
        for (second, reads) in (1..).zip([0; 60].into_iter().chain([70, 200, 200, 200])) {
            (0..reads).for_each(|_| detector.sample(0, b"k", true));
            detector.fold(reads, Moment::default() + Duration::from_secs(second));
            if reads == 200 {
                assert_eq!(detector.hottest()[0].2.reads.round(), 200.0);
            }
        }
    }
}
