//! How long a client's read may wait, and how many may wait at once. Both depend on the client's library.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use strum::EnumCount;

use crate::base::clock::Moment;
use crate::config::{Rule, UNNAMED_WAIT_LIMIT};
use crate::rules::Length;

/// Reads that wait at one time, for each library.
const MAX_WAITERS: usize = 16_384;

/// How long a waiter that hung up lowers the default limit.
const LOWERED_FOR: Duration = Duration::from_mins(5);

/// Hardly any time-out is shorter. A client that leaves sooner has another reason, such as a half-close.
pub const SHORTEST_TIMEOUT: Duration = Duration::from_millis(90);

/// A shorter wait, as for the answer about a lease, does not spoil the timing of a load.
const BRIEF: Duration = Duration::from_millis(10);

/// A client library, as it names itself in CLIENT SETINFO. Those with the same defaults share a variant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, EnumCount)]
pub enum Library {
    /// It gives no name, or one that is not listed. The Ruby clients and WordPress time out after 1 s.
    #[default]
    Other,
    Glide,
    Jedis,
    /// go-redis before 9.22 and Redisson time out after 3 s, and so does the wait for node-redis's pool.
    ThreeSeconds,
    RedisPy,
    StackExchange,
    /// Its time-out is 10 s or more, or it has none.
    Patient,
}

impl Library {
    /// Frameworks add to the name, as in `Lettuce(spring-data-redis_v4.2.1)`.
    pub fn named(name: &[u8]) -> Self {
        let name = name.split(|&byte| byte == b'(').next().unwrap_or_default().to_ascii_lowercase();
        match name.as_slice() {
            name if name.starts_with(b"glide") => Self::Glide,
            b"jedis" => Self::Jedis,
            b"go-redis" | b"redisson" | b"node-redis" => Self::ThreeSeconds,
            b"redis-py" | b"valkey-py" => Self::RedisPy,
            b"se.redis" => Self::StackExchange,
            b"lettuce" | b"ioredis" | b"iovalkey" | b"rueidis" => Self::Patient,
            _ => Self::Other,
        }
    }

    /// Three quarters of its default time-out, and at most 4 s.
    pub fn default_limit(self) -> Duration {
        Duration::from_millis(match self {
            Self::Other => return UNNAMED_WAIT_LIMIT,
            Self::Glide => 187,
            Self::Jedis => 1500,
            Self::ThreeSeconds => 2250,
            Self::RedisPy | Self::StackExchange => 3750,
            Self::Patient => 4000,
        })
    }

    fn max_waiters(self) -> usize {
        match self {
            // Its pool raises an error at 100 connections, and other requests need some.
            Self::RedisPy => 50,
            _ => MAX_WAITERS,
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Lowered {
    limit: Duration,
    until: Moment,
}

#[derive(Default)]
pub struct Limits {
    waiters: [AtomicUsize; Library::COUNT],
    lowered: [Mutex<Lowered>; Library::COUNT],
    /// When the last wait ended that was not brief, in microseconds.
    last_wait_end: AtomicU64,
}

/// One read's place among those that wait.
pub struct WaitPermit {
    limits: Arc<Limits>,
    library: Library,
}

impl Limits {
    /// The longest that a read may wait.
    pub fn of(&self, library: Library, rule: &Rule, now: Moment) -> Duration {
        rule.hold_misses.unwrap_or_else(|| {
            let lowered = *self.lowered[library as usize].lock();
            if now < lowered.until { lowered.limit } else { library.default_limit() }
        })
    }

    /// A client has closed its connection after waiting so long, which may be its time-out.
    pub fn hung_up(&self, library: Library, waited: Duration, now: Moment) {
        let mut lowered = self.lowered[library as usize].lock();
        let limit = if now < lowered.until { lowered.limit } else { library.default_limit() };
        *lowered = Lowered { limit: limit.min(waited * 3 / 4), until: now + LOWERED_FOR };
    }

    /// It is `None` if too many of the library's reads are waiting.
    pub fn admit(self: &Arc<Self>, library: Library) -> Option<WaitPermit> {
        let others = self.waiters[library as usize].fetch_add(1, Relaxed);
        let permit = WaitPermit { limits: self.clone(), library };
        (others < library.max_waiters()).then_some(permit)
    }

    pub fn waiters(&self) -> usize {
        self.waiters.iter().map(|waiters| waiters.load(Relaxed)).sum()
    }

    pub fn wait_ended(&self, waited: Duration, now: Moment) {
        if waited > BRIEF {
            self.last_wait_end.fetch_max(now.micros(), Relaxed);
        }
    }

    /// That of a load between these moments. If a wait held it up, it can have gone on only after that wait ended.
    pub fn length_of_load(&self, began: Moment, ended: Moment) -> Length {
        let last_wait_end = Moment::from_micros(self.last_wait_end.load(Relaxed));
        let free_since = if last_wait_end > began + BRIEF { last_wait_end } else { began };
        Length { total: ended - began, unhindered: ended - free_since }
    }
}

impl Drop for WaitPermit {
    fn drop(&mut self) {
        self.limits.waiters[self.library as usize].fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_are_known_by_the_names_that_they_send() {
        let limit = |name: &str| Library::named(name.as_bytes()).default_limit().as_millis();
        let names =
            ["GlidePy", "jedis", "go-redis(,go1.26.8)", "redis-py", "Lettuce(spring-data-redis_v4.2.1)", "", "x"];
        assert_eq!(names.map(limit), [187, 1500, 2250, 3750, 4000, 750, 750]);
    }
}
