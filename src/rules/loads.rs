//! How long the application takes to load a key of a rule: the time from a miss to the write that follows.
//!
//! What is known here can only shorten a wait. The limit of a wait is never learned.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;

use crate::base::clock::Moment;

/// What is assumed until a load has been seen.
const ASSUMED: Duration = Duration::from_millis(100);

/// The usual load is the median of this many, so a few stray writes do not move it.
const SAMPLES: usize = 15;

/// A wait of this many usual loads has seen a second loader fail too.
const HOPELESS_LOADS: u32 = 5;

/// How long nobody waits after such a wait, unless a load ends. Otherwise the keys of an outage, one after another,
/// could keep a pool full for longer than any one limit.
const PAUSE: Duration = Duration::from_secs(10);

/// How long a load took. Its loader may have been held up by a wait, directly or through a full pool.
#[derive(Clone, Copy)]
pub struct Length {
    pub total: Duration,
    /// The part after the last wait on this sidecar ended, in which nothing can have held it up.
    pub unhindered: Duration,
}

#[derive(Default)]
struct LoadTimes {
    samples: VecDeque<Duration>,
    median: Option<Duration>,
    last_ended: Option<Moment>,
    paused_until: Moment,
    largest_crowd: u32,
}

#[derive(Default)]
pub struct Loads(Mutex<LoadTimes>);

impl Loads {
    pub fn measured(&self) -> Option<Duration> {
        self.0.lock().median
    }

    pub fn usual(&self) -> Duration {
        self.measured().unwrap_or(ASSUMED)
    }

    /// The most readers that have missed one key together.
    pub fn largest_crowd(&self) -> u32 {
        self.0.lock().largest_crowd
    }

    pub fn crowd_served(&self, readers: u32) {
        let history = &mut *self.0.lock();
        history.largest_crowd = history.largest_crowd.max(readers);
    }

    /// A load has ended. Time that may have gone to a wait is not learned, or waits would grow on each other. Only the
    /// first load counts in any case, since the assumption may be what made its readers wait in vain.
    pub fn ended(&self, length: Option<Length>, now: Moment) {
        let history = &mut *self.0.lock();
        history.last_ended = Some(now);
        history.paused_until = now;
        let length = match (length, history.median) {
            (Some(Length { total, .. }), None) => total,
            (Some(Length { total, unhindered }), Some(usual)) if unhindered == total || unhindered > usual => {
                unhindered
            }
            _ => return,
        };
        if history.samples.len() == SAMPLES {
            history.samples.pop_front();
        }
        history.samples.push_back(length);
        let mut sorted = [Duration::MAX; SAMPLES];
        sorted.iter_mut().zip(&history.samples).for_each(|(to, from)| *to = *from);
        sorted.sort_unstable();
        history.median = Some(sorted[(history.samples.len() - 1) / 2]);
    }

    /// A read that was sent then has reached its limit.
    pub fn waited_in_vain(&self, sent: Moment, now: Moment) {
        let history = &mut *self.0.lock();
        let is_long = now - sent >= HOPELESS_LOADS * history.median.unwrap_or(ASSUMED);
        if is_long && history.last_ended.is_none_or(|ended| ended < sent) {
            history.paused_until = now + PAUSE;
        }
    }

    /// Whether a load is worth waiting for, by a reader with this limit.
    pub fn can_end_within(&self, limit: Duration, now: Moment) -> bool {
        let history = self.0.lock();
        now >= history.paused_until && history.median.is_none_or(|usual| usual < limit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    fn clean(millis: u64) -> Option<Length> {
        Some(Length { total: ms(millis), unhindered: ms(millis) })
    }

    #[test]
    fn after_the_first_load_only_time_that_no_wait_can_have_taken_is_learned() {
        let loads = Loads::default();
        let usual_after = |total, unhindered| {
            (0..SAMPLES).for_each(|_| {
                loads.ended(Some(Length { total: ms(total), unhindered: ms(unhindered) }), Moment::default())
            });
            loads.usual()
        };
        assert_eq!([usual_after(50, 0), usual_after(900, 10), usual_after(900, 600)], [ms(50), ms(50), ms(600)]);
    }

    #[test]
    fn a_stray_write_does_not_move_the_usual_load_and_a_lasting_slowdown_does() {
        let (loads, now) = (Loads::default(), Moment::default());
        [5, 25_000].into_iter().for_each(|length| loads.ended(clean(length), now));
        assert_eq!(loads.usual(), ms(5));
        (0..8).for_each(|_| loads.ended(clean(900), now));
        assert_eq!(loads.usual(), ms(900));
        assert_eq!([750, 1500].map(|limit| loads.can_end_within(ms(limit), now)), [false, true]);
    }

    #[test]
    fn nobody_waits_after_a_long_wait_in_which_no_load_ended() {
        let (loads, at) = (Loads::default(), |millis| Moment::default() + ms(millis));
        loads.ended(clean(100), at(100));
        loads.waited_in_vain(at(0), at(750));
        loads.waited_in_vain(at(600), at(787));
        assert!(loads.can_end_within(ms(750), at(800)));
        loads.waited_in_vain(at(200), at(950));
        assert_eq!([1000, 11_000].map(|now| loads.can_end_within(ms(750), at(now))), [false, true]);
        loads.ended(None, at(1000));
        assert!(loads.can_end_within(ms(750), at(1000)));
    }
}
