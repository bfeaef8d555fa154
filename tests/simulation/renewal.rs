//! What renewal costs the server, which keys it saves first, and that no race breaks its bound.

use std::time::Duration;

use keepwarm::rules::Event;
use rand::RngExt;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};

use super::world::{Client, Link, Reply, Sidecar, Traffic, World, ms, seeds};

fn fill(world: &World, prefix: &str, keys: usize, ttl: i64) {
    (0..keys).for_each(|n| world.server().store.set(format!("{prefix}{n}").as_bytes(), b"v", Some(ttl)));
}

fn read_all(prefix: &str, keys: std::ops::Range<usize>) -> String {
    keys.fold("MGET".to_owned(), |command, n| command + &format!(" {prefix}{n}"))
}

#[test]
fn zipf_traffic_costs_a_fraction_of_a_command_for_each_read_and_every_key_read_is_renewed() {
    for (applications, keys, ttl, most) in
        [(1, 200_000, 300, 0.7), (10, 200_000, 300, 0.9), (10, 5000, 300, 0.3), (10, 5000, 86_400, 0.2)]
    {
        let (settings, [from, to]) = (Some("max_keep=1h".to_owned()), [20, 40].map(Duration::from_secs));
        let traffic = Traffic {
            keys,
            exponent: 1.0,
            reads_per_second: 2000.0,
            ttls: vec![ttl],
            is_prefilled: true,
            applications,
            settings,
            from,
            to,
        };
        World::run(1, Link::LAN, async |world| {
            let (outcome, sidecars) = traffic.run(&world).await;
            println!("{applications} sidecars, {keys} keys, TTL {ttl} s: {:.3}", outcome.commands_per_read());
            assert!(outcome.commands_per_read() <= most, "{:.3} commands for each read", outcome.commands_per_read());
            if applications == 1 {
                sleep(Duration::from_secs(3)).await;
                let read = sidecars[0].features.renewal.table.keys();
                sleep(Duration::from_secs(ttl - 42)).await;
                // A key whose deadline comes within a second of its expiry has no more to gain.
                assert!(world.server().store.keys().count() * 1000 >= read * 998, "of {read} keys");
            }
        });
    }
}

#[test]
fn one_read_on_an_idle_sidecar_renews_its_key_at_once() {
    World::run(1, Link::LAN, async |world| {
        let sidecar = Sidecar::start(&world, "max_keep=1h");
        for n in 0..50 {
            let client = sidecar.client();
            client.ask(&format!("SET k{n} v PX 1500000; GET k{n}")).await;
            sleep(ms(20)).await;
            assert_eq!(sidecar.count(Event::Renewed), n + 1);
            sleep(Duration::from_secs(1 + n % 20)).await;
        }
    });
}

#[test]
fn a_hot_key_with_a_short_ttl_outlives_a_burst_of_keys_that_are_read_once() {
    World::run(1, Link { delay: (10, 10), ..Link::LAN }, async |world| {
        let sidecar = Sidecar::start(&world, "max_keep=forever renew_below=30m base_ttl=6m");
        let client = sidecar.client();
        fill(&world, "k:cold:", 60_000, 300_000);
        for batch in 0..12 {
            client.ask(&read_all("k:cold:", batch * 5000..(batch + 1) * 5000)).await;
        }
        client.ask("SET k:hot v PX 2000").await;
        for _ in 0..150 {
            assert_eq!(client.ask("GET k:hot").await, Reply::text("v"));
            sleep(ms(5)).await;
        }
        assert!(
            sidecar.count(Event::Shed) > 0 && sidecar.features.renewal.workers.queued_jobs() > 0,
            "the burst was no strain"
        );
    });
}

#[test]
fn half_a_million_keys_are_remembered_in_16_mb_and_a_flood_displaces_no_hot_one() {
    World::run(1, Link::LOOPBACK, async |world| {
        let sidecar = Sidecar::start(&world, "max_keep=0s window=1h");
        let (client, table) = (sidecar.client(), &sidecar.features.renewal.table);
        let upstream = keepwarm::base::context::UpstreamKey::of(keepwarm::config::Address::Unix("model".into()));
        let (context, rules) = (
            keepwarm::base::context::ClientContext::new(0, upstream, sidecar.features.hasher),
            sidecar.features.rules.load(),
        );
        fill(&world, "k:hot:", 1000, 86_400_000);
        for _ in 0..3 {
            client.ask(&read_all("k:hot:", 0..1000)).await;
        }
        let id = |key: String| context.on_node(context.key(key.as_bytes()));
        for n in 0..1_500_000 {
            table.first_hit(id(format!("k:{n}")), 0, &rules, sidecar.features.clock.now());
            assert!(n != 550_000 || table.keys() >= 500_000, "it holds {}", table.keys());
        }
        assert!(table.memory() <= 16_000_000);
        assert!((0..1000).all(|n| table.contains(id(format!("k:hot:{n}")))));
    });
}

#[test]
fn a_value_rewritten_elsewhere_with_a_short_ttl_is_noticed_in_time() {
    World::run(1, Link::LAN, async |world| {
        let (client, direct) =
            (Sidecar::start(&world, "max_keep=forever renew_below=30m").client(), Client::over(world.dial()));
        world.server().store.max_keep = Duration::from_hours(100);
        for ttl in [86_400_000, 2000] {
            direct.ask(&format!("SET k v PX {ttl}")).await;
            for _ in 0..250 {
                assert_eq!(client.ask("GET k").await, Reply::text("v"));
                sleep(ms(20)).await;
            }
        }
    });
}

#[test]
fn a_key_that_is_rewritten_all_the_time_costs_commands_with_time_and_not_with_writes() {
    World::run(1, Link::LAN, async |world| {
        let (client, start) = (Sidecar::start(&world, "max_keep=1h").client(), Instant::now());
        for _ in 0..5000 {
            client.ask("SET k v PX 60000; GET k").await;
            sleep(ms(1)).await;
        }
        assert!(world.server().own_commands < 100 + 12 * start.elapsed().as_secs());
    });
}

/// Each key is changed behind the sidecars' backs every few round trips, so that changes land between looks and writes.
async fn race(world: &World, settings: [&str; 3]) -> u64 {
    let (mut rng, until) = (world.rng(), Instant::now() + Duration::from_secs(20));
    let sidecars = settings.map(|settings| Sidecar::start(world, settings));
    for client in sidecars.iter().map(Sidecar::client) {
        spawn_local(async move {
            while client.send(&read_all("k", 0..20)).await.is_some() {
                sleep(ms(5)).await;
            }
        });
    }
    let direct = Client::over(world.with_link(Link::LOOPBACK).dial());
    while Instant::now() < until {
        let (key, ttl) = (rng.random_range(0..20), rng.random_range(1..1000) >> rng.random_range(0..5) | 1);
        let change = match rng.random_range(0..10) {
            0 => format!("PERSIST k{key}"),
            1 => format!("DEL k{key}"),
            2 => format!("PEXPIRE k{key} {ttl}"),
            _ => format!("SET k{key} v PX {ttl}"),
        };
        direct.ask(&change).await;
        sleep(ms(rng.random_range(0..6))).await;
    }
    sidecars.iter().map(|sidecar| sidecar.count(Event::Renewed)).sum()
}

#[test]
fn rewrites_persist_and_del_race_every_write_and_the_bound_holds() {
    for seed in seeds(3) {
        World::run(seed, Link { splits: 0.0, ..Link::ROUGH }, async |world| {
            world.server().is_redis_6 = seed % 3 == 2;
            world.server().store.max_keep = ms(879);
            // The last writes only under WATCH, as 0.1.0 does.
            let renewed = race(
                &world,
                ["max_keep=900ms base_ttl=900ms renew_below=900ms", "max_keep=450ms", "max_keep=900ms min_ttl=1ms"],
            )
            .await;
            assert!(renewed > 1000, "{renewed}");
        });
    }
}

#[test]
fn no_race_renews_a_value_that_was_written_with_less_than_min_ttl() {
    World::run(1, Link { splits: 0.0, ..Link::ROUGH }, async |world| {
        world.server().store.min_ttl = ms(190);
        assert!(race(&world, ["max_keep=1h min_ttl=200ms"; 3]).await > 100);
    });
}

#[test]
fn a_dry_run_counts_about_the_renewals_that_a_live_rule_makes() {
    let [live, dry] = [("", Event::Renewed), ("dry_run=true", Event::WouldRenew)].map(|(setting, event)| {
        let (settings, to) = (Some(format!("max_keep=2m {setting}")), Duration::from_mins(5));
        let traffic = Traffic {
            keys: 200,
            exponent: 1.0,
            reads_per_second: 200.0,
            ttls: vec![10],
            is_prefilled: false,
            applications: 1,
            settings,
            from: ms(0),
            to,
        };
        World::run(1, Link::LAN, async |world| traffic.run(&world).await.1[0].count(event))
    });
    assert!(live.abs_diff(dry) * 4 < live, "{live} live, and {dry} in a dry run");
}
