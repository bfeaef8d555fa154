//! `local_cache`: reads are answered from memory, and never with a value that the reader could tell is old.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Instant;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::support::*;

const RULE: &str = "--hot k* --max-keep 0s --local-cache 1h";

/// Reads `k` until that is answered locally.
#[track_caller]
fn warm(sidecar: &Sidecar, client: &mut Client) {
    let before = sidecar.count("local_hits");
    eventually("k is answered locally", || {
        client.must("GET k").must("GET k");
        sidecar.count("local_hits") > before
    });
}

/// Passes invalidations on late, so that only keepwarm's own care can make a write visible at once.
fn slow_invalidations(redis: &Redis) -> Tap {
    Tap::start(redis.port, |is_own, _, piece| {
        if is_own && piece.contains("invalidate") {
            sleep(ms(100));
        }
    })
}

#[test]
fn the_server_sees_under_one_in_a_hundred_reads_and_the_key_is_still_renewed() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, &format!("--hot k* --local-cache 1s {}", crate::renewal::FOREVER));
    let mut client = sidecar.client();
    client.must("SET k v; SET k2 w");
    warm(&sidecar, &mut client);
    client.must("EXPIRE k 60");
    let mut reads = 0;
    eventually("the reads outnumber the server's", || {
        for _ in 0..500 {
            assert_eq!(client.say("GET k; MGET k2 k; GET k2"), "v; [w v]; w");
        }
        reads += 1500;
        (redis.calls("get") + redis.calls("mget")) * 100 < reads && client.int("TTL k") > 60
    });
}

#[test]
fn a_client_reads_its_own_writes_whatever_made_them() {
    let redis = Redis::start();
    let tap = slow_invalidations(&redis);
    let sidecar = Sidecar::at(tap.port, RULE);
    let writes = [
        ("SET k new", "new"),
        ("APPEND k er", "older"),
        ("MSET a 1 k new", "new"),
        ("UNLINK a k", "nil"),
        ("PEXPIRE k 0", "nil"),
        ("SET a new; RENAME a k", "new"),
        ("MULTI; SET k new; EXEC", "new"),
        ("EVAL redis.call('set','k','new') 0", "new"),
        ("FLUSHDB", "nil"),
        ("SWAPDB 0 1", "nil"),
        ("EVAL redis.call('SwapDB',0,1) 0", "nil"),
    ];
    let (mut client, mut pooled) = (sidecar.client(), sidecar.client());
    for (write, expected) in writes {
        for is_pipelined in [true, false] {
            client.must("FLUSHALL; SET k old");
            warm(&sidecar, &mut pooled);
            warm(&sidecar, &mut client);
            let read =
                if is_pipelined { client.say(&format!("{write}; GET k")) } else { client.must(write).say("GET k") };
            assert_eq!([read.rsplit("; ").next().unwrap(), &pooled.say("GET k")], [expected; 2], "{write}");
        }
    }
}

#[test]
fn only_a_script_that_may_swap_databases_empties_the_cache() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, RULE);
    let mut client = sidecar.client();
    let harmless = client.say("SCRIPT LOAD return(1)");
    let swapping = client.say("SCRIPT LOAD redis.call('swapdb',0,1)");
    client.must("EVAL return(1) 0 swapdb; SET k old");
    warm(&sidecar, &mut client);
    let before = redis.calls("pttl");
    for _ in 0..40 {
        warm(&sidecar, client.must(&format!("EVAL return(1) 0 how-to-swapdb; EVALSHA {harmless} 0")));
    }
    // Each copy costs a PTTL, and one that stays is read again every 800 ms.
    assert!(redis.calls("pttl") - before < 20);
    assert_eq!(client.say(&format!("EVALSHA {} 0; GET k", swapping.to_uppercase())), "nil; nil");
}

#[test]
fn concurrent_readers_never_see_a_value_older_than_an_acknowledged_write() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, RULE);
    redis.client().must("MSET k0 0 k1 0 k2 0 k3 0");
    // Keys 0 to 2 are written through the sidecar, and key 3 behind its back.
    let acknowledged = [(); 4].map(|()| AtomicI64::new(0));
    let worker = |n: usize| {
        let (mut rng, acknowledged) = (SmallRng::seed_from_u64(n as u64), &acknowledged);
        let mut client = if n == 3 { redis.client() } else { sidecar.client() };
        move || {
            if let Some(version) = acknowledged.get(n) {
                let next = version.load(SeqCst) + 1;
                let forms = ["SET K V", "INCR K", "MULTI; SET K V; EXEC", "EVAL redis.call('set','K','V') 0"];
                let write =
                    forms[rng.random_range(0..4)].replace("'V'", &next.to_string()).replace(" V", &format!(" {next}"));
                assert_eq!(client.int(&format!("{write}; GET K").replace('K', &format!("k{n}"))), next);
                version.store(next, SeqCst);
                return sleep(ms(rng.random_range(0..12)));
            }
            let keys: Vec<_> = (0..rng.random_range(1..8)).map(|_| rng.random_range(0..3)).collect();
            let floors: Vec<_> = keys.iter().map(|&key| acknowledged[key].load(SeqCst)).collect();
            let reads: String = keys.iter().map(|key| format!("GET k{key};")).collect();
            let replies = client.all(&format!("{reads} MGET k3 k{}; ECHO {n}", keys[0]));
            assert!(replies.iter().zip(&floors).all(|(read, floor)| read.int() >= *floor), "{replies:?} {floors:?}");
            assert!(replies[keys.len()].items()[1].int() >= floors[0] && replies[keys.len() + 1].int() == n as i64);
        }
    };
    under_load(8, worker, || {
        eventually("there has been enough of both", || {
            sidecar.count("local_hits") > 20_000 && acknowledged[0].load(SeqCst) > 400
        })
    });
    eventually("the outside write shows", || sidecar.client().int("GET k3") == acknowledged[3].load(SeqCst));
}

#[test]
fn a_write_from_elsewhere_shows_before_the_copy_is_refreshed() {
    let redis = Redis::start();
    // The tap holds back refills, so a new value can only come from the copy's having been dropped.
    let is_frozen = Arc::new(AtomicBool::new(false));
    let frozen = is_frozen.clone();
    let tap = Tap::start(redis.port, move |is_own, is_request, _| {
        eventually("thawed", || !(is_own && is_request && frozen.load(SeqCst)))
    });
    let sidecar = Sidecar::at(tap.port, RULE);
    let mut client = sidecar.client();
    client.must("SET k old");
    warm(&sidecar, &mut client);
    is_frozen.store(true, SeqCst);
    redis.client().must("SET k new");
    eventually("the copy is dropped", || sidecar.count("local_cache_bytes") == 0);
    assert_eq!(client.say("GET k"), "new");
    is_frozen.store(false, SeqCst);
}

#[test]
fn a_copy_never_outlives_its_key() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, RULE);
    let mut client = sidecar.client();
    client.must("DEBUG SET-ACTIVE-EXPIRE 0; SET k v");
    warm(&sidecar, &mut client);
    client.must("PEXPIRE k 700");
    let written = Instant::now();
    loop {
        let is_late = written.elapsed() > ms(701);
        match client.say("GET k").as_str() {
            "nil" => break,
            value => assert!(value == "v" && !is_late),
        }
    }
}

#[test]
fn a_copy_stays_with_its_login_and_database() {
    let redis = Redis::with("user app on >pw ~k* +@all; user guest on >pw ~kg* +@all");
    let sidecar = Sidecar::start(&redis, RULE);
    let (mut app, mut guest) = (sidecar.client(), sidecar.client());
    app.must("AUTH app pw; SET k secret; SELECT 1; SET k one; SELECT 0");
    warm(&sidecar, &mut app);
    guest.must("AUTH guest pw; SET kg v");
    for _ in 0..50 {
        assert!(guest.must("GET kg").say("GET k").starts_with("-NOPERM"));
        assert_eq!(app.say("GET k; SELECT 1; GET k; SELECT 0"), "secret; OK; one; OK");
    }
    for revocation in ["-get", "resetkeys ~kg*"] {
        redis.client().must("ACL SETUSER app ~k* +@all");
        eventually("it may read", || app.say("GET k") == "secret");
        warm(&sidecar, &mut app);
        redis.client().must(&format!("ACL SETUSER app {revocation}"));
        let revoked = Instant::now();
        eventually("the right is gone", || {
            let is_late = revoked.elapsed() > ms(1000);
            let is_refused = app.say("GET kg; GET k").contains("; -NOPERM");
            assert!(is_refused || !is_late, "it was served a second after {revocation}");
            is_refused
        });
    }
}

#[test]
fn transactions_watchers_and_tracking_clients_always_reach_the_server() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, RULE);
    redis.client().must("SET k v");
    for prelude in ["MULTI", "WATCH other", "HELLO 3; CLIENT TRACKING ON", "SUBSCRIBE news"] {
        let mut client = sidecar.client();
        warm(&sidecar, &mut client);
        let before = sidecar.count("local_hits");
        client.must(prelude);
        (0..5).for_each(|_| drop(client.say("GET k")));
        assert_eq!(sidecar.count("local_hits"), before, "{prelude}");
    }
}

#[test]
fn a_lost_or_silent_link_stops_the_cache() {
    let redis = Redis::start();
    let is_silent = Arc::new(AtomicBool::new(false));
    let silent = is_silent.clone();
    let tap = Tap::start(redis.port, move |is_own, _, _| eventually("it speaks", || !(is_own && silent.load(SeqCst))));
    let sidecar = Sidecar::at(tap.port, RULE);
    let (mut client, mut direct) = (sidecar.client(), redis.client());
    client.must("SET k first");
    warm(&sidecar, &mut client);
    let tracking = Redis::own_connections(&mut direct).remove(0);
    direct.must(&format!("CLIENT KILL ID {}; SET k second", &tracking.split(' ').next().unwrap()[3..]));
    sidecar.await_count("local_cache_failures", 1);
    assert_eq!(client.say("GET k"), "second");
    warm(&sidecar, &mut client);
    is_silent.store(true, SeqCst);
    direct.must("SET k third");
    sleep(ms(500));
    assert_eq!(client.say("GET k"), "third");
    is_silent.store(false, SeqCst);
}

#[test]
fn refused_tracking_forwards_and_says_why() {
    let redis = Redis::with("user app on >pw ~* +@all -client");
    let sidecar = Sidecar::start(&redis, RULE);
    let mut client = sidecar.client();
    client.must("AUTH app pw; SET k v");
    eventually("it says why", || {
        client.say("GET k") == "v" && sidecar.log().contains("grant the user +client|tracking")
    });
    assert_eq!(sidecar.count("local_hits"), 0);
}

#[test]
fn a_client_served_from_memory_is_not_closed_as_idle() {
    let redis = Redis::with("timeout 1");
    let sidecar = Sidecar::start(&redis, RULE);
    let (mut client, start) = (sidecar.client(), Instant::now());
    client.must("SET k v");
    warm(&sidecar, &mut client);
    eventually("the time-out has passed twice", || client.say("GET k") == "v" && start.elapsed() > ms(3500));
}

#[test]
fn memory_is_bounded_in_bytes() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, RULE);
    let mut client = sidecar.client();
    client.must("DEBUG POPULATE 200 k 500000");
    eventually("the cache has filled", || {
        for n in 0..200 {
            client.must(&format!("GET k:{n}; GET k:{n}"));
        }
        sidecar.count("local_cache_bytes") > 24 << 20
    });
    assert!(sidecar.count("local_cache_bytes") <= 32 << 20);
}

#[test]
fn a_key_that_is_seldom_read_is_cached_and_a_revoked_right_or_a_swap_shows_within_a_second() {
    let redis = Redis::with("user app on >pw ~* +@all");
    let sidecar = Sidecar::start(&redis, "--hot k* --max-keep 0s --local-cache 30s --window 1m");
    let (mut client, mut admin) = (sidecar.client(), redis.client());
    // The connection stays busy with another key, so the server keeps allowing its reads.
    let read_after = |client: &mut Client, pause: u64| {
        let start = Instant::now();
        eventually("the pause is over", || client.say("GET other") == "nil" && start.elapsed() > ms(pause));
        client.say("GET k")
    };
    client.must("AUTH app pw; SELECT 1; SET k swapped; SELECT 0; SET k v");
    for (change, expected) in [("SWAPDB 0 1", "swapped"), ("ACL SETUSER app resetkeys ~other", "-NOPERM")] {
        warm(&sidecar, &mut client);
        let before = sidecar.count("local_hits");
        eventually("it is served after a pause", || {
            !read_after(&mut client, 1200).is_empty() && sidecar.count("local_hits") > before
        });
        admin.must(change);
        assert!(read_after(&mut client, 1000).starts_with(expected), "{change}");
    }
}

#[test]
fn a_connection_never_reads_an_older_value_after_a_newer_one() {
    let redis = Redis::start();
    let tap = slow_invalidations(&redis);
    let sidecar = Sidecar::at(tap.port, RULE);
    let mut client = sidecar.client();
    for (padding, is_pipelined) in [(0, true), (0, false), (600_000, false)] {
        let [old, new] = ["old", "new"].map(|value| "x".repeat(padding) + value);
        client.call(["SET", "k", &old]);
        warm(&sidecar, &mut client);
        redis.client().call(["SET", "k", &new]);
        let replies = if is_pipelined {
            client.say("MGET k absent; GET k")
        } else {
            client.say("MGET k absent") + "; " + &client.say("GET k")
        };
        assert!(replies == format!("[{new} nil]; {new}"), "{padding}, {is_pipelined}");
    }
}

#[test]
fn a_write_on_a_passthrough_connection_shows_at_once() {
    let redis = Redis::start();
    let tap = slow_invalidations(&redis);
    let sidecar = Sidecar::at(tap.port, RULE);
    let (mut client, mut unread) = (sidecar.client(), sidecar.client());
    unread.send("CLIENT REPLY SKIP; PING");
    for value in ["first", "second"] {
        client.must("SET k old");
        warm(&sidecar, &mut client);
        unread.must(&format!("SET k {value}"));
        assert_eq!(client.say("GET k"), value);
    }
}
