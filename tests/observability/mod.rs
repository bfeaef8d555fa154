//! What an operator can see, and who may see key names.

mod admin;
mod costs;
mod patterns;
mod savings;
mod suggestions;
mod warnings;

use rand::distr::{Distribution, weighted::WeightedIndex};
use rand::{SeedableRng, rngs::SmallRng};
use serde_json::json;

use crate::support::*;

#[test]
fn the_ten_hottest_of_100_000_keys_are_found_without_a_rule() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, "");
    let zipf = WeightedIndex::new((1..=100_000).map(|rank| 1.0 / f64::from(rank))).unwrap();
    let (mut client, mut rng) = (sidecar.client(), SmallRng::seed_from_u64(3));
    eventually("they lead the list", || {
        client.must(&(0..5000).map(|_| format!("GET item:{};", zipf.sample(&mut rng))).collect::<String>());
        let hot = sidecar.json("/hotkeys");
        let found: Vec<_> = hot["keys"].as_array().unwrap().iter().take(10).map(|hot| hot["key"].clone()).collect();
        (0..10).all(|rank| found.contains(&json!(format!("item:{rank}"))))
    });
    assert_eq!(sidecar.json("/patterns")["patterns"][0]["pattern"], "item:*");
}

#[test]
fn each_hot_key_shows_its_database_hit_ratio_and_rule_or_guard() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, "--hot p:* --max-keep 1h");
    let mut client = sidecar.client();
    client.must("SELECT 2; MSET p:1 v p:lock v session:1 v; INCR p:n");
    let reads = [("p:1", 50), ("p:lock", 40), ("p:n", 30), ("session:1", 20), ("it's:7", 10)];
    client.must(&reads.map(|(key, times)| format!("GET {key};").repeat(times)).concat());
    eventually("they are listed", || sidecar.json("/hotkeys")["keys"][4].is_object());
    let hot = sidecar.json("/hotkeys");
    let shown = hot["keys"]
        .as_array()
        .unwrap()
        .iter()
        .map(|hot| json!([hot["key"], hot["db"], hot["hit_ratio"], hot["rule"], hot["guard"]]));
    let mut shown: Vec<_> = shown.collect();
    shown.sort_by_key(|hot| hot[0].to_string());
    let expected = json!([
        ["it's:7", 2, 0.0, null, null],
        ["p:1", 2, 1.0, "p:*", null],
        ["p:lock", 2, 1.0, "p:*", "lock"],
        ["p:n", 2, 1.0, "p:*", "counter"],
        ["session:1", 2, 1.0, null, "session"],
    ]);
    assert_eq!(json!(shown), expected);
}

#[test]
fn metrics_count_what_happened_and_name_no_key() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, "--hot p:* --max-keep 1h");
    let mut client = sidecar.client();
    client.must("SET p:private v").must("GET p:private").must("MGET p:private p:none other");
    drop(client);
    sidecar.await_count("connections_closed.client", 1);
    let counts = [
        "hits",
        "misses",
        "reads.miss",
        "connections",
        "connections_accepted",
        "sent_bytes.client",
        "upstream_latency_seconds_count",
    ];
    assert_eq!(counts.map(|metric| sidecar.count(metric)), [2, 1, 2, 0, 1, 33, 2]);
    assert!(!sidecar.get("/metrics").1.contains("private") && !sidecar.log().contains("private"));
}

#[test]
fn key_names_need_a_local_host_name_unless_that_is_lifted() {
    let redis = Redis::start();
    let (sidecar, open) = (Sidecar::start(&redis, ""), Sidecar::start(&redis, "--allow-remote-key-names"));
    for path in ["GET /", "GET /hotkeys", "GET /status", "GET /patterns", "GET /survey", "GET /explain?0,0,0,k"] {
        let hosts = [
            "LOCALHOST:9380",
            "127.0.0.1",
            "[::1]:9380",
            "rebound.test",
            "localhost.rebound.test",
            "127.0.0.1.rebound.test",
            "",
        ];
        assert_eq!(hosts.map(|host| sidecar.http(path, host).0), [200, 200, 200, 403, 403, 403, 403], "{path}");
        assert_eq!(open.http(path, "rebound.test").0, 200);
    }
    let others = ["GET /metrics", "GET /healthz", "POST /metrics", "GET /nothing"];
    assert_eq!(others.map(|request| sidecar.http(request, "pod.test").0), [200, 200, 405, 404]);
}
