//! Deadlines and steps.

use std::time::Duration;

use keepwarm::renewal::deadline::Deadline;
use keepwarm::renewal::{Expiry, Plan, Reloads, STEPS, plan};
use proptest::prelude::*;

use super::{config, rule};

const NOW: i64 = 1_800_000_000_000;

/// Sidecars of every release must agree on these. They come from the definition, worked out apart from this code.
#[test]
fn the_grid_and_its_band_never_change() {
    let hour = Duration::from_hours(1);
    let vectors: [(&[u8], _, i64); 5] = [
        (b"", hour, 1_800_002_292_581),
        (b"product:1", hour, 1_800_001_453_573),
        (b"product:1", hour * 8, 1_800_001_453_573),
        (b"product:1", hour / 16_384, 1_800_000_000_082),
        (&[0xff; 300], hour / 8, 1_800_000_023_912),
    ];
    for (key, period, deadline) in vectors {
        assert_eq!(Deadline::of(key, period, NOW), Deadline(deadline), "{}", key.escape_ascii());
        assert_eq!(Deadline::of(key, period, deadline), Deadline(deadline));
    }
    assert_eq!(Deadline(1000).stop(), 968);
    assert_eq!(
        [965, 966, 968, 996, 1000].map(|expiry| Deadline(1000).is_reached_by(expiry)),
        [false, true, true, true, true]
    );
}

#[test]
fn the_period_is_the_largest_doubling_of_an_hour_within_max_keep() {
    let period = |keep| rule(&[("pattern", "*"), ("max_keep", keep)]).unwrap().max_keep.period().unwrap().as_secs();
    assert_eq!(["10m", "15m", "59m", "1h", "8h", "1d"].map(period), [450, 900, 1800, 3600, 28_800, 57_600]);
}

proptest! {
    #![proptest_config(config())]

    /// Any sidecars, in any order, some of them reading the expiry a millisecond early.
    #[test]
    fn no_fleet_carries_a_key_past_the_largest_bound(
        key in prop::collection::vec(any::<u8>(), 0..20),
        keeps in prop::collection::vec(250..20_000_000_i64, 1..4),
        checks in prop::collection::vec((any::<prop::sample::Index>(), STEPS, 1..5000_i64, 0..2_i64), 1..200),
    ) {
        let sidecars: Vec<_> = keeps.iter().map(|keep| {
            rule(&[("pattern", "*"), ("max_keep", &format!("{keep}ms"))]).unwrap()
        }).collect();
        let mut at = NOW;
        for (sidecar, steps, ttl, early) in checks {
            if let Plan::Renew { to } = plan(sidecar.get(&sidecars), Reloads::Working, &key, Expiry { at: at - early, ttl }, steps) {
                prop_assert!(to >= at, "an expiry moves back");
                at = to;
            }
        }
        prop_assert!(at - NOW <= *keeps.iter().max().unwrap());
    }

    /// Sidecars may disagree about the outage at any time.
    #[test]
    fn no_outage_carries_a_key_past_stale_if_error_and_renewal_leaves_what_it_kept(
        key in prop::collection::vec(any::<u8>(), 0..20),
        keep in prop::sample::select(vec![0, 300, 4000, 60_000_i64]),
        more in 250..300_000_i64,
        checks in prop::collection::vec((prop::bool::weighted(0.8), STEPS, 1..6000_i64, 0..2_i64), 1..200),
    ) {
        let [max_keep, bound] = [keep, keep + more].map(|millis| format!("{millis}ms"));
        let rule = rule(&[("pattern", "*"), ("max_keep", &max_keep), ("stale_if_error", &bound)]).unwrap();
        let (mut at, mut was_kept) = (NOW, false);
        for (is_failing, steps, ttl, early) in checks {
            let reloads = if is_failing { Reloads::Failing } else { Reloads::Working };
            match plan(&rule, reloads, &key, Expiry { at: at - early, ttl }, steps) {
                Plan::Renew { to } => {
                    prop_assert!(!was_kept && keep > 0);
                    at = to;
                }
                Plan::Extend { to } => {
                    prop_assert!(is_failing && to >= at && to - (at - ttl) <= 7000);
                    (at, was_kept) = (to, true);
                }
                Plan::Leave { .. } => {}
            }
        }
        let bound = if was_kept { keep + more } else { keep };
        prop_assert!(at - NOW <= bound);
    }
}
