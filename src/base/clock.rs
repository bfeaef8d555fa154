//! Time as a plain number, so that deciding code can be handed any moment in a test.

use std::ops::{Add, Sub};
use std::time::Duration;

use tokio::time::Instant;

/// Microseconds since the process started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(u64);

impl Moment {
    #[inline]
    pub fn micros(self) -> u64 {
        self.0
    }

    #[inline]
    pub fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    /// So much earlier, but not before the start.
    pub fn before(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_micros() as u64))
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        Self(self.0 + span.as_secs() * 1_000_000 + u64::from(span.subsec_micros()))
    }
}

impl Sub for Moment {
    type Output = Duration;

    /// The time since `earlier`, or zero if it is not earlier.
    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

/// Milliseconds on a clock that wraps around. Two can be compared if they are under 24 days apart.
#[derive(Clone, Copy, Default)]
pub struct Millis(pub u32);

impl Millis {
    const FURTHEST: Duration = Duration::from_hours(14 * 24);

    #[inline]
    pub fn of(moment: Moment) -> Self {
        Self((moment.micros() / 1000) as u32)
    }

    #[inline]
    pub fn plus(self, span: Duration) -> Self {
        Self(self.0.wrapping_add(span.min(Self::FURTHEST).as_millis() as u32))
    }

    #[inline]
    pub fn has_reached(self, other: Self) -> bool {
        self.0.wrapping_sub(other.0) as i32 >= 0
    }
}

/// The source of moments. It follows the runtime's clock, which the simulation replaces with a virtual one.
#[derive(Clone, Copy)]
pub struct Clock(Instant);

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    #[inline]
    pub fn now(self) -> Moment {
        Moment::default() + self.0.elapsed()
    }

    pub fn instant(self, moment: Moment) -> Instant {
        self.0 + Duration::from_micros(moment.0)
    }
}
