//! Runs a scenario twice on each seed, directly and through sidecars, and judges the one run by the other.

use std::fmt::{Debug, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::world::{Figures, Link, Route, Run, World, seeds};

/// The seeds for each case of a scenario, unless the environment says otherwise.
const USUAL_SEEDS: u64 = 5;

/// So many of a run's broken invariants are shown.
const FAULTS_SHOWN: usize = 3;

/// What a scenario gave on each route.
pub struct Pair<T> {
    pub direct: T,
    pub protected: T,
}

pub struct Comparison<C> {
    cases: Vec<C>,
    seeds: u64,
    link: Link,
}

/// Begins a comparison that has a case for each of these, such as one for each library.
pub fn compare<C>(cases: impl IntoIterator<Item = C>) -> Comparison<C> {
    Comparison { cases: cases.into_iter().collect(), seeds: USUAL_SEEDS, link: Link::LAN }
}

impl<C: Copy + Debug + Sync> Comparison<C> {
    pub fn seeds(self, seeds: u64) -> Self {
        Self { seeds, ..self }
    }

    pub fn over(self, link: Link) -> Self {
        Self { link, ..self }
    }

    /// Both runs must keep every invariant, and `judge` must not panic. A failure lists the first bad seed of each
    /// case, with the figures of both runs.
    pub fn run<T: Debug + Send>(self, scenario: impl AsyncFn(World, C) -> T + Sync, judge: impl Fn(&Pair<T>, C)) {
        let mut report = String::new();
        for &case in &self.cases {
            for seed in seeds(self.seeds) {
                let run = |route| {
                    let simulate =
                        || World::simulate(seed, self.link, route, async |world| scenario(world, case).await);
                    std::thread::scope(|scope| scope.spawn(simulate).join())
                        .unwrap_or_else(|_| panic!("{report}\n{case:?} panicked with SEED={seed}, {route:?}"))
                };
                let runs = Pair { direct: run(Route::Direct), protected: run(Route::Protected) };
                if let Some(complaint) = complaint(runs, |pair| judge(pair, case)) {
                    write!(report, "\n{case:?} failed with SEED={seed}\n{complaint}").unwrap();
                    break;
                }
            }
        }
        assert!(report.is_empty(), "{report}");
    }
}

fn complaint<T: Debug>(runs: Pair<Run<T>>, judge: impl Fn(&Pair<T>)) -> Option<String> {
    let mut text = String::new();
    for (route, faults) in [("direct", &runs.direct.faults), ("protected", &runs.protected.faults)] {
        for fault in faults.iter().take(FAULTS_SHOWN) {
            writeln!(text, "  fault of the {route} run, one of {}: {fault}", faults.len()).unwrap();
        }
    }
    let pair = Pair { direct: runs.direct.outcome, protected: runs.protected.outcome };
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| judge(&pair))) {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        writeln!(text, "  bound: {}", message.unwrap_or_default()).unwrap();
    }
    (!text.is_empty()).then(|| format!("{text}  direct:    {:?}\n  protected: {:?}\n", pair.direct, pair.protected))
}

impl Pair<Figures> {
    /// Nothing fails or stays stale that would not directly, and the database has no more to do.
    pub fn assert_no_harm(&self) {
        let Self { direct, protected } = self;
        // A wait moves a request in time, so it may meet a missing key or a failing database that it would not have.
        // Twice the square root is two standard deviations of a count of random arrivals.
        let with_noise = |count: u32| count + 2 * count.isqrt() + 2;
        assert!(protected.failures <= direct.failures, "requests failed that succeed directly");
        assert!(protected.stale_values <= direct.stale_values, "values stayed stale that do not directly");
        assert!(protected.loads <= with_noise(direct.loads), "there were more loads than directly");
        assert!(protected.failed_loads <= with_noise(direct.failed_loads), "more loads failed than directly");
    }

    /// There was no harm, and each of so many missing keys cost at most `most` loads on average.
    pub fn assert_loads(&self, keys: u32, most: f64) {
        self.assert_no_harm();
        let mean = |figures: &Figures| f64::from(figures.loads) / f64::from(keys);
        assert!(mean(&self.direct) > most, "the direct run had no stampede, so the scenario shows nothing");
        assert!(mean(&self.protected) <= most, "a key cost {:.1} loads, not {most}", mean(&self.protected));
    }
}

impl Pair<Vec<Figures>> {
    /// The figures of each round of a scenario, side by side.
    pub fn rounds(&self) -> Vec<Pair<Figures>> {
        self.direct.iter().zip(&self.protected).map(|(&direct, &protected)| Pair { direct, protected }).collect()
    }
}
