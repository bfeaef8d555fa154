//! Each row is a phase, an event and a time, with the phase and the action that follow.

use std::time::Duration;

use super::Action::*;
use super::FlightEvent::*;
use super::*;

const TIMING: Timing = Timing { due: ms(170), lifetime: ms(920), queue: ms(580), poll: ms(25) };

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn at(millis: u64) -> Moment {
    Moment::default() + ms(millis)
}

fn queued(until: u64) -> Phase {
    Phase::Queued { until: at(until) }
}

fn asking(until: u64) -> Phase {
    Phase::Asking { until: at(until) }
}

fn loading(until: u64) -> Phase {
    Phase::Loading { until: at(until) }
}

fn writing(until: u64) -> Phase {
    Phase::Writing { until: at(until) }
}

fn electing(until: u64) -> Phase {
    Phase::Electing { until: at(until) }
}

fn absent(lease: Lease) -> FlightEvent {
    Report { exists: false, lease }
}

fn present(lease: Lease) -> FlightEvent {
    Report { exists: true, lease }
}

fn promote(is_takeover: bool) -> Option<Action> {
    Some(Promote { is_takeover })
}

type Row = (Phase, FlightEvent, u64, Phase, Option<Action>);

#[track_caller]
fn check(scope: Scope, shape: Shape, has_waiters: bool, rows: &[Row]) {
    for &(phase, event, now, next, action) in rows {
        let mut flight = FlightState { phase, ..FlightState::new(TIMING, scope, shape, at(0)) };
        let answer = flight.handle(event, has_waiters, at(now));
        assert_eq!((flight.phase, answer), (next, action), "{phase:?}, {event:?} at {now} ms");
    }
}

#[test]
fn a_string_in_a_fleet() {
    use Phase::{Ended, Following, Vacant};
    #[rustfmt::skip]
    check(Scope::Fleet, Shape::String, true, &[
        (Vacant,        Joined,                     0,   asking(250),   Some(Acquire(ms(170)))),
        (asking(250),   Joined,                     1,   asking(250),   None),
        (asking(250),   absent(Lease::Ours),        1,   loading(171),  promote(false)),
        (asking(250),   absent(Lease::Theirs),      1,   Following,     None),
        (asking(250),   present(Lease::Ours),       1,   electing(251), Some(Elect)),
        (asking(250),   Failed,                     1,   loading(171),  promote(false)),
        (asking(250),   MissTaken,                  1,   loading(171),  None),
        (asking(250),   Timeout,                    249, asking(250),   None),
        (asking(250),   Timeout,                    250, loading(750),  promote(true)),
        (loading(170),  absent(Lease::Ours),        2,   loading(170),  None),
        (loading(170),  Timeout,                    24,  loading(170),  None),
        (loading(170),  Timeout,                    25,  loading(170),  Some(Look { at_lease: false })),
        (loading(170),  Hint,                       3,   loading(170),  Some(Look { at_lease: false })),
        (loading(170),  Timeout,                    170, asking(420),   Some(Acquire(ms(340)))),
        (loading(170),  Stored,                     100, electing(350), Some(Elect)),
        (loading(1500), Timeout,                    920, Ended,         Some(GiveUp)),
        (Following,     absent(Lease::Theirs),      50,  Following,     None),
        (Following,     absent(Lease::Free),        180, asking(430),   Some(Acquire(ms(360)))),
        (Following,     present(Lease::Theirs),     100, electing(350), Some(Elect)),
        (Following,     Failed,                     50,  loading(220),  promote(false)),
        (Following,     Timeout,                    920, Ended,         Some(GiveUp)),
        (electing(350), Elected { is_ours: true },  101, Ended,         Some(Fill { checks: true })),
        (electing(350), Elected { is_ours: false }, 101, Ended,         Some(Fill { checks: false })),
        (electing(350), Stored,                     101, electing(350), None),
        (electing(350), Failed,                     101, Ended,         Some(Fill { checks: true })),
        (electing(350), Timeout,                    350, Ended,         Some(Fill { checks: true })),
        (queued(580),   Joined,                     10,  queued(580),   None),
        (queued(580),   Admitted,                   300, asking(550),   Some(Acquire(ms(170)))),
        (queued(580),   Timeout,                    580, asking(830),   Some(Acquire(ms(170)))),
        (queued(580),   MissTaken,                  300, loading(470),  None),
        (Ended,         Joined,                     0,   Ended,         None),
    ]);
}

#[test]
fn without_a_lease_the_same_steps_need_no_answer() {
    #[rustfmt::skip]
    check(Scope::Sidecar, Shape::String, true, &[
        (Phase::Vacant, Joined,               0,   loading(170), promote(false)),
        (loading(170),  Timeout,              170, loading(510), promote(true)),
        (loading(170),  Stored,               100, Phase::Ended, Some(Fill { checks: true })),
        (loading(170),  present(Lease::Free), 100, Phase::Ended, Some(Fill { checks: true })),
    ]);
}

#[test]
fn a_reader_that_has_just_taken_its_miss_gets_the_next_turn() {
    for (taken, phase) in [(1, asking(420)), (169, loading(510))] {
        let mut flight = FlightState::new(TIMING, Scope::Fleet, Shape::String, at(0)).loading_since(at(0));
        flight.handle(MissTaken, true, at(taken));
        assert_eq!((flight.handle(Timeout, true, at(170)), flight.phase), (Some(Acquire(ms(340))), phase));
    }
}

#[test]
fn a_lease_that_has_expired_is_left_to_its_holder_for_a_moment() {
    let mut flight = FlightState::new(TIMING, Scope::Fleet, Shape::String, at(0));
    let steps = [
        (Joined, 0, Some(Acquire(ms(170)))),
        (absent(Lease::Theirs), 1, None),
        (absent(Lease::Free), 175, None),
        (Timeout, 180, Some(Look { at_lease: true })),
        (absent(Lease::Free), 181, Some(Acquire(ms(362)))),
    ];
    for (event, now, action) in steps {
        assert_eq!(flight.handle(event, true, at(now)), action, "{event:?} at {now} ms");
    }
}

#[test]
fn with_nobody_waiting_the_server_is_asked_nothing() {
    #[rustfmt::skip]
    check(Scope::Fleet, Shape::String, false, &[
        (loading(170),  Timeout,             25,  loading(170),  None),
        (loading(170),  Timeout,             170, Phase::Vacant, None),
        (loading(170),  Stored,              100, Phase::Ended,  Some(Fill { checks: true })),
        (asking(250),   absent(Lease::Ours), 1,   Phase::Vacant, None),
        (Phase::Vacant, Timeout,             920, Phase::Ended,  Some(GiveUp)),
    ]);
}

#[test]
fn a_collection_is_loaded_when_its_loader_has_finished() {
    #[rustfmt::skip]
    check(Scope::Fleet, Shape::Collection, true, &[
        (loading(170),     Grown,                  100, writing(130),  None),
        (writing(130),     Grown,                  110, writing(140),  None),
        (writing(130),     Stored,                 110, electing(360), Some(Elect)),
        (writing(130),     Timeout,                130, electing(380), Some(Elect)),
        (Phase::Following, present(Lease::Theirs), 100, writing(155),  None),
        (writing(155),     present(Lease::Theirs), 125, writing(180),  None),
        (writing(180),     present(Lease::Free),   150, writing(180),  None),
    ]);
}

#[test]
fn a_missing_part_is_waited_for_only_if_the_whole_key_is_missing() {
    #[rustfmt::skip]
    check(Scope::Fleet, Shape::Part, true, &[
        (asking(250),  present(Lease::Ours), 1, Phase::Ended, Some(GiveUp)),
        (asking(250),  Failed,               1, Phase::Ended, Some(GiveUp)),
        (asking(250),  absent(Lease::Ours),  1, loading(171), promote(false)),
        (loading(170), Timeout,              0, loading(170), Some(Look { at_lease: false })),
    ]);
}

/// Whatever happens, a time-out changes something, so no timer spins, and time alone ends the flight.
#[test]
fn every_flight_ends_in_time() {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    let reports = [Lease::Ours, Lease::Theirs, Lease::Free].map(|lease| [absent(lease), present(lease)]);
    let events = [&[Joined, MissTaken, Admitted, Failed, Grown, Hint], reports.as_flattened()].concat();
    for seed in 0..2000 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let scope = [Scope::Fleet, Scope::Sidecar][rng.random_range(0..2)];
        let shape = [Shape::String, Shape::Collection, Shape::Part][rng.random_range(0..3)];
        let (new, mut now) = (FlightState::new(TIMING, scope, shape, at(0)), at(0));
        let mut flight = if rng.random() { new } else { new.queued() };
        loop {
            let has_waiters = rng.random_bool(0.8);
            let Some(deadline) = flight.deadline(has_waiters) else { break };
            let next_event = now + ms(rng.random_range(0..150));
            now = next_event.min(deadline).max(now);
            if next_event < deadline {
                flight.handle(events[rng.random_range(0..events.len())], has_waiters, now);
            } else {
                let before = (flight.phase, flight.next_look);
                flight.handle(Timeout, has_waiters, now);
                assert_ne!((flight.phase, flight.next_look), before, "seed {seed}");
            }
        }
        assert!(now <= at(0) + TIMING.queue + TIMING.lifetime + LEASE_TIMEOUT, "seed {seed}");
    }
}
