//! `stampede_protection` on real servers: leases, every data type, Cluster, and the fall-back without a lease.
//! The simulation has the timing.

use crate::support::*;

/// So long a lease that a wait which ends has not timed out.
const RULE: &str = "--hot * --max-keep 0s --stampede-protection --hold-misses 1m";

fn held(sidecar: &Sidecar, count: u64) {
    eventually("that many reads are held", || sidecar.count("held_reads") == count);
}

#[test]
fn one_reader_in_the_fleet_gets_the_miss_of_every_data_type() {
    let redis = Redis::start();
    let sidecars = [(); 2].map(|()| Sidecar::start(&redis, RULE));
    let cases = [
        ("GET k", "nil", "SET k v", "v"),
        ("MGET other k", "[o nil]", "MSET k v", "[o v]"),
        ("EXISTS k", "0", "SET k v", "1"),
        ("TTL k; GET k", "-2; nil", "SET k v", "-1; v"),
        ("MULTI; TTL k; GET k; EXEC", "OK; QUEUED; QUEUED; [-2 nil]", "SET k v", "OK; QUEUED; QUEUED; [-1 v]"),
        ("HGETALL k", "[]", "HSET k a 1", "[a 1]"),
        ("HMGET k a b", "[nil nil]", "HSET k a 1", "[1 nil]"),
        ("SMEMBERS k", "[]", "SADD k a", "[a]"),
        ("LRANGE k 0 9", "[]", "MULTI; DEL k; RPUSH k a b; EXPIRE k 60; EXEC", "[a b]"),
        ("ZRANGE k 0 -1", "[]", "EVAL redis.call('zadd',KEYS[1],1,'a') 1 k", "[a]"),
        ("LLEN k", "0", "RPUSH k a", "1"),
    ];
    for (n, (read, miss, write, hit)) in cases.into_iter().enumerate() {
        let [read, write] = [read, write].map(|commands| commands.replace(" k", &format!(" k{n}")));
        assert_eq!(sidecars[0].client().must("SET other o").say(&read), miss);
        let mut waiters = [0, 0, 1, 1].map(|sidecar| sidecars[sidecar].client());
        waiters.iter_mut().for_each(|waiter| waiter.send(&read));
        sidecars.iter().for_each(|sidecar| held(sidecar, 2));
        assert!((1..=60_000).contains(&redis.client().int(&format!("PTTL keepwarm:lease:k{n}"))));
        sidecars[0].client().must(&write);
        for waiter in &mut waiters {
            assert_eq!(hit.split("; ").map(|_| waiter.read().to_string()).collect::<Vec<_>>().join("; "), hit);
        }
    }
    eventually("no lease is left", || redis.client().say("KEYS keepwarm:*") == "[]");
    assert_eq!(sidecars.each_ref().map(|sidecar| sidecar.count("leases.won")), [11, 0]);
}

#[test]
fn an_absent_part_of_a_key_that_exists_is_not_waited_for() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, RULE);
    redis.client().must("HSET k a 1; SADD s a");
    for _ in 0..3 {
        assert_eq!([sidecar.client().say("HGET k x"), sidecar.client().say("SISMEMBER s x")], ["nil", "0"]);
    }
    assert_eq!(sidecar.count("leases.won"), 0);
}

#[test]
fn requests_flow_past_a_held_reply_and_replies_keep_their_order() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, RULE);
    let mut shared = sidecar.client();
    assert_eq!([shared.say("GET k"), shared.say("GET k")][0], "nil");
    shared.send("GET k; ECHO a; GET k; INCR n");
    held(&sidecar, 2);
    eventually("the request behind it has run", || redis.client().say("GET n") == "1");
    shared.send("SET k v");
    assert_eq!([(); 5].map(|()| shared.read().to_string()), ["v", "a", "v", "1", "OK"]);
}

#[test]
fn a_read_never_sees_the_write_that_is_pipelined_behind_it() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, RULE);
    for (n, write) in ["SET KEY v", "EVAL redis.call('set','KEY','v') 0", "RENAME source KEY"].into_iter().enumerate() {
        sidecar.client().must("SET source v").must(&format!("GET k{n}"));
        let replies = sidecar.client().all(&format!("GET KEY; {write}; GET KEY").replace("KEY", &format!("k{n}")));
        assert_eq!([replies[0].to_string(), replies[2].to_string()], ["nil", "v"], "{write}");
    }
}

#[test]
fn a_large_value_reaches_every_waiter() {
    let redis = Redis::start();
    let (sidecar, value) = (Sidecar::start(&redis, RULE), "x".repeat(6 << 20));
    sidecar.client().must("GET k");
    let mut waiters = [(); 12].map(|()| sidecar.client());
    waiters.iter_mut().for_each(|waiter| waiter.send("GET k"));
    held(&sidecar, 12);
    redis.client().call(["SET", "k", &value]);
    assert!(waiters.iter_mut().all(|waiter| waiter.read().to_string() == value && waiter.say("PING") == "PONG"));
}

#[test]
fn a_lease_matches_no_rule_and_a_waiter_gets_only_what_its_login_may_read() {
    let redis = Redis::with("user app on >pw ~* +@all");
    let sidecar =
        Sidecar::start(&redis, "--hot * --hot keepwarm:lease:* --max-keep 1h --stampede-protection --hold-misses 1m");
    let (mut loader, mut waiter) = (sidecar.client(), sidecar.client());
    assert_eq!(loader.must("GET k").say("GET keepwarm:lease:k").len(), 16);
    waiter.must("AUTH app pw").send("GET k");
    held(&sidecar, 1);
    loader.must("ACL SETUSER app resetkeys; SET k secret");
    assert!(waiter.read().to_string().starts_with("-NOPERM"));
    assert_eq!(sidecar.count("hits"), 0);
}

#[test]
fn leases_are_taken_on_the_owner_in_a_cluster_also_for_a_replicas_readers() {
    let Cluster(nodes) = &Cluster::start("");
    let [primary, replica] = [0, 3].map(|node| Sidecar::start(&nodes[node], RULE));
    for key in ["b", "{b}:tagged", "a}b7"]
        .map(|key| (0..).map(move |n| format!("{key}{n}")))
        .map(|mut keys| keys.find(|key| nodes[0].client().int(&format!("CLUSTER KEYSLOT {key}")) < 5000).unwrap())
    {
        let (read, mut waiter) = (format!("GET {key}"), primary.client());
        assert_eq!(replica.client().must("READONLY").say(&read), "nil");
        waiter.send(&read);
        held(&primary, 1);
        nodes[0].client().must(&format!("SET {key} v"));
        assert_eq!(waiter.read().to_string(), "v");
    }
    assert_eq!((replica.count("leases.won"), primary.count("leases.lost"), replica.count("leases.failed")), (3, 3, 0));
}

#[test]
fn without_a_lease_each_sidecar_loads_once_and_the_log_and_check_name_the_remedy() {
    let redis = Redis::with("user app on >pw ~k:* +@all");
    let cases = [("AUTH app pw", "~keepwarm:lease:* +set +del +pttl"), ("CONFIG SET maxmemory 1", "over maxmemory")];
    for (n, (prelude, remedy)) in cases.into_iter().enumerate() {
        let (sidecar, read) = (Sidecar::start(&redis, RULE), format!("GET k:{n}"));
        let (mut loader, mut waiter) = (sidecar.client(), sidecar.client());
        assert_eq!(loader.must(prelude).say(&read), "nil");
        waiter.must(prelude).send(&read);
        held(&sidecar, 1);
        sidecar.await_log(remedy);
        redis.client().must(&format!("CONFIG SET maxmemory 0; SET k:{n} v"));
        assert_eq!(waiter.read().to_string(), "v");
    }
    let check = || {
        run(&mut keepwarm(&format!(
            "check --upstream redis://app:pw@127.0.0.1:{} --hot k:* --max-keep 0s --stampede-protection",
            redis.port
        )))
    };
    assert!(check().0 == 1 && check().1.contains(cases[0].1));
    redis.client().must("ACL SETUSER app reset on >pw ~k:* ~keepwarm:lease:* +set +del +pttl");
    assert_eq!((check().0, redis.client().int("DBSIZE")), (0, 2));
}
