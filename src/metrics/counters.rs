//! Counters that each thread adds to by itself, with no lock and no shared cache line.

use std::marker::PhantomData;
use std::ops::Index;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use strum::{EnumCount, IntoEnumIterator};
use thread_local::ThreadLocal;

/// A Prometheus counter: its name after `keepwarm_`, the label that tells its events apart, and its meaning.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Family {
    pub name: &'static str,
    pub label: Option<&'static str>,
    pub help: &'static str,
}

/// Something that is counted. [`events!`] declares such types.
pub trait Counted: Copy + EnumCount + IntoEnumIterator {
    fn index(self) -> usize;

    fn family(self) -> Family;

    /// The value of the family's label, if it has one.
    fn label(self) -> Option<&'static str>;
}

/// Declares an enum of events, each once, with the metric that shows it.
macro_rules! events {
    ($(#[$doc:meta])* $type:ident:
     $($name:literal $(by $label:literal)?, $help:literal { $($event:ident $($value:literal)?),+ })+) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumCount, strum::EnumIter)]
        pub enum $type { $($($event,)+)+ }

        impl $crate::metrics::counters::Counted for $type {
            #[inline]
            fn index(self) -> usize {
                self as usize
            }

            fn family(self) -> $crate::metrics::counters::Family {
                use $crate::metrics::counters::Family;
                match self {
                    $($(Self::$event)|+ => Family { name: $name, label: None$(.or(Some($label)))?, help: $help },)+
                }
            }

            fn label(self) -> Option<&'static str> {
                match self { $($(Self::$event => None$(.or(Some($value)))?,)+)+ }
            }
        }
    };
}
pub(crate) use events;

/// A row of numbers, of which each thread has its own.
pub struct PerThread {
    len: usize,
    rows: ThreadLocal<Box<[AtomicU64]>>,
}

impl PerThread {
    pub fn new(len: usize) -> Self {
        Self { len, rows: ThreadLocal::new() }
    }

    #[inline(always)]
    pub fn add(&self, index: usize, amount: u64) {
        let number = &self.rows.get().map_or_else(|| self.first_row(), Box::as_ref)[index];
        // Only this thread writes it, so the addition need not be atomic.
        number.store(number.load(Relaxed) + amount, Relaxed);
    }

    #[cold]
    fn first_row(&self) -> &[AtomicU64] {
        self.rows.get_or(|| (0..self.len).map(|_| AtomicU64::new(0)).collect())
    }

    pub fn sum(&self, index: usize) -> u64 {
        self.rows.iter().map(|row| row[index].load(Relaxed)).sum()
    }
}

/// A counter for each event of type `E`.
pub struct Counters<E>(PerThread, PhantomData<E>);

impl<E: Counted> Default for Counters<E> {
    fn default() -> Self {
        Self(PerThread::new(E::COUNT), PhantomData)
    }
}

impl<E: Counted> Counters<E> {
    #[inline]
    pub fn count(&self, event: E) {
        self.add(event, 1);
    }

    #[inline(always)]
    pub fn add(&self, event: E, amount: u64) {
        self.0.add(event.index(), amount);
    }

    /// The sum over all threads.
    pub fn get(&self, event: E) -> u64 {
        self.0.sum(event.index())
    }

    pub fn snapshot(&self) -> Counts<E> {
        Counts(E::iter().map(|event| self.get(event)).collect(), PhantomData)
    }
}

/// The counters at one moment.
pub struct Counts<E>(Vec<u64>, PhantomData<E>);

impl<E: Counted> Counts<E> {
    pub fn iter(&self) -> impl Iterator<Item = (E, u64)> {
        E::iter().zip(self.0.iter().copied())
    }
}

impl<E: Counted> Index<E> for Counts<E> {
    type Output = u64;

    fn index(&self, event: E) -> &u64 {
        &self.0[event.index()]
    }
}

/// Durations in 15 buckets that double, and one for the rest.
pub struct Histogram {
    first_nanos: u64,
    numbers: PerThread,
}

/// From the bound of the first bucket.
impl From<Duration> for Histogram {
    fn from(first: Duration) -> Self {
        Self { first_nanos: first.as_nanos() as u64, numbers: PerThread::new(Self::SUM + 1) }
    }
}

impl Histogram {
    const BOUNDED: usize = 15;
    const SUM: usize = Self::BOUNDED + 1;

    #[inline]
    pub fn observe(&self, span: Duration) {
        let nanos = span.as_nanos() as u64;
        let bucket = u64::BITS - (nanos.saturating_sub(1) / self.first_nanos).leading_zeros();
        self.numbers.add((bucket as usize).min(Self::BOUNDED), 1);
        self.numbers.add(Self::SUM, nanos);
    }

    /// Each bucket's upper bound in seconds, with the number of durations up to it.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, u64)> {
        (0..=Self::BOUNDED).scan(0, |total, bucket| {
            *total += self.numbers.sum(bucket);
            let bound = (self.first_nanos << bucket) as f64 / 1e9;
            Some((if bucket < Self::BOUNDED { bound } else { f64::INFINITY }, *total))
        })
    }

    pub fn sum(&self) -> Duration {
        Duration::from_nanos(self.numbers.sum(Self::SUM))
    }
}
