//! Which reads wait, and what ends their wait.

use super::*;

#[test]
fn two_readers_in_the_fleet_get_the_miss_of_every_data_type() {
    let redis = Redis::start();
    let sidecars = [(); 2].map(|()| Sidecar::start(&redis, RULE));
    teach_slow_loads(&sidecars.each_ref());
    let cases = [
        ("GET k", "nil", "SET k v", "v"),
        ("MGET other k", "[o nil]", "MSET k v", "[o v]"),
        ("GETEX k EX 60", "nil", "SET k v", "v"),
        ("EXISTS k", "0", "SET k v", "1"),
        ("TTL k; GET k", "-2; nil", "SET k v", "-1; v"),
        ("MULTI; TTL k; GET k; EXEC", "OK; QUEUED; QUEUED; [-2 nil]", "SET k v", "OK; QUEUED; QUEUED; [-1 v]"),
        ("HGETALL k", "[]", "HSET k a 1", "[a 1]"),
        ("HMGET k a b", "[nil nil]", "HSET k a 1", "[1 nil]"),
        ("SISMEMBER k a; EXISTS k", "0; 0", "SADD k a", "1; 1"),
        ("LRANGE k 0 9", "[]", "MULTI; DEL k; RPUSH k a b; EXPIRE k 60; EXEC", "[a b]"),
        ("ZRANGE k 0 -1", "[]", "EVAL redis.call('zadd',KEYS[1],1,'a') 1 k", "[a]"),
        ("LLEN k", "0", "RPUSH k a", "1"),
    ];
    redis.client().must("SET other o");
    for (n, (read, miss, write, hit)) in cases.into_iter().enumerate() {
        let [read, write] = [read, write].map(|commands| commands.replace(" k", &format!(" k{n}")));
        lose_hot_key(&redis, &sidecars.each_ref(), &format!("k{n}"));
        assert_eq!(sidecars[0].client().say(&read), miss);
        let mut waiters = [0, 0, 1, 1].map(|at| waiter(&sidecars[at], sidecars[at].client(), &read));
        assert!(redis.client().int(&format!("PTTL keepwarm:lease:k{n}")) > 0);
        sidecars[0].client().must(&write);
        let got = waiters.each_mut().map(|waiter| replies(waiter, hit.split("; ").count()));
        // The checker is the longest waiter of one sidecar. A sidecar that is very late has one too.
        assert!(got[1] == hit && got[3] == hit && [&got[0], &got[2]].contains(&&miss.to_owned()), "{read}: {got:?}");
    }
    eventually("no lease is left", || redis.client().say("KEYS keepwarm:*") == "[]");
    assert_eq!(sidecars.each_ref().map(|sidecar| sidecar.count("leases.won")), [12, 0]);
    let checks: u64 = sidecars.iter().map(|sidecar| sidecar.count("holds.checked")).sum();
    assert!((12..18).contains(&checks), "{checks}");
}

#[test]
fn hold_misses_alone_takes_no_lease_and_notices_any_write() {
    let redis = Redis::start();
    let sidecar = patient_sidecar(&redis, ALONE);
    redis.client().must("SET other o");
    let fills = [
        (sidecar.port, "SET KEY v"),
        (sidecar.port, "MULTI; MSET KEY v; EXPIRE KEY 60; EXEC"),
        (sidecar.port, "EVAL redis.call('set','KEY','v') 0"),
        (redis.port, "SET KEY v"),
    ];
    for (n, (port, fill)) in fills.into_iter().enumerate() {
        let key = format!("k{n}");
        let [_, mut checker] = begin_load(&redis, &sidecar, &key);
        let mut resp3 = sidecar.client();
        resp3.must("HELLO 3");
        let mut resp3 = waiter(&sidecar, resp3, &format!("MGET other {key}"));
        assert_eq!(redis.client().say("KEYS keepwarm:*"), "[]");
        Client::connect(port).must(&fill.replace("KEY", &key));
        assert_eq!([replies(&mut checker, 1), replies(&mut resp3, 1)], ["nil", "[o v]"], "{fill}");
    }
    assert_eq!(["holds.filled", "holds.checked", "holds", "leases"].map(|name| sidecar.count(name)), [4, 4, 8, 0]);
}

#[test]
fn a_write_that_stores_nothing_ends_no_wait() {
    let redis = Redis::with("user weak on >pw ~* +get");
    let sidecar = patient_sidecar(&redis, RULE);
    let [mut loader, _checker] = begin_load(&redis, &sidecar, "k");
    let mut reader = waiter(&sidecar, sidecar.client(), "GET k");
    assert!(sidecar.client().must("AUTH weak pw").say("SET k v").starts_with("-NOPERM"));
    loader.must("SET k v XX; EVAL return(1) 1 k; EXPIRE k 60").must("PING");
    sleep(ms(100));
    loader.must("SET k v");
    assert_eq!(replies(&mut reader, 1), "v");
}

#[test]
fn an_absent_part_of_a_key_that_exists_is_not_waited_for() {
    let redis = Redis::start();
    for flags in [RULE, ALONE] {
        let sidecar = Sidecar::start(&redis, flags);
        sidecar.client().must("HSET k a 1; SADD s a").must("HGET k a; SCARD s");
        for _ in 0..20 {
            assert_eq!([sidecar.client().say("HGET k x"), sidecar.client().say("SISMEMBER s x")], ["nil", "0"]);
        }
        assert!(sidecar.count("holds") <= 1 && sidecar.count("leases") <= 1);
    }
}

#[test]
fn a_long_mget_that_arrives_in_pieces_waits() {
    let redis = Redis::start();
    let sidecar = patient_sidecar(&redis, RULE);
    let [mut loader, _checker] = begin_load(&redis, &sidecar, "k");
    redis.client().call(["SET", "other", &"x".repeat(100)]);
    let (mget, mut reader) = (Client::encode(&format!("MGET {} k", "other ".repeat(2000))), sidecar.client());
    reader.write(&mget[..5000]).unwrap();
    sleep(ms(20));
    reader.write(&mget[5000..]).unwrap();
    held(&sidecar, 2);
    loader.must("SET k v");
    assert_eq!(reader.read().items()[2000].to_string(), "v");
}

#[test]
fn under_opt_in_tracking_only_an_untracked_read_waits_and_no_invalidation_does() {
    let redis = Redis::start();
    let sidecar = patient_sidecar(&redis, RULE);
    let [mut loader, _checker] = begin_load(&redis, &sidecar, "k");
    let [mut plain, mut cached] = [(); 2].map(|()| sidecar.client());
    plain.must("HELLO 3; CLIENT TRACKING ON OPTIN");
    cached.must("HELLO 3; CLIENT TRACKING ON OPTIN").must("CLIENT CACHING YES; GET other");
    assert_eq!(cached.say("CLIENT CACHING YES; GET k"), "OK; nil");
    let [mut plain, mut cached] = [plain, cached].map(|client| waiter(&sidecar, client, "GET k"));
    loader.must("SET other v");
    assert_eq!(replies(&mut cached, 2), "nil; [invalidate [other]]");
    loader.must("SET k v");
    assert_eq!(replies(&mut plain, 1), "v");
}

#[test]
fn a_key_in_a_migrating_slot_is_waited_for_on_the_node_that_imports_it() {
    let Cluster(nodes) = &Cluster::start("");
    let sidecar = patient_sidecar(&nodes[0], RULE);
    let [to, from] = [0, 2].map(|node| nodes[node].client().say("CLUSTER MYID"));
    let slot = nodes[0].client().int("CLUSTER KEYSLOT a");
    nodes[0].client().must(&format!("CLUSTER SETSLOT {slot} IMPORTING {from}"));
    nodes[2].client().must(&format!("CLUSTER SETSLOT {slot} MIGRATING {to}"));
    let mut loader = sidecar.client();
    assert_eq!(loader.say("ASKING; GET a"), "OK; nil");
    let _checker = waiter(&sidecar, sidecar.client(), "ASKING; GET a");
    let mut reader = sidecar.client();
    reader.must("ASKING");
    let mut reader = waiter(&sidecar, reader, "GET a");
    nodes[0].client().must("ASKING; SET a v");
    assert_eq!(replies(&mut reader, 1), "v");
    assert_eq!(reader.say("PING"), "PONG");
}

#[test]
fn a_large_value_reaches_every_waiter() {
    let redis = Redis::start();
    let (sidecar, value) = (patient_sidecar(&redis, RULE), "x".repeat(6 << 20));
    let _load = begin_load(&redis, &sidecar, "k");
    let mut waiters = [(); 6].map(|()| waiter(&sidecar, sidecar.client(), "GET k"));
    waiters[0] = waiter(&sidecar, sidecar.client(), "GET k; GET k");
    redis.client().call(["SET", "k", &value]);
    assert!(waiters[0].read().to_string() == value);
    assert!(waiters.iter_mut().all(|waiter| waiter.read().to_string() == value && waiter.say("PING") == "PONG"));
}

#[test]
fn a_waiter_gets_only_what_its_own_login_may_read() {
    let redis = Redis::with("user app on >pw ~* +@all");
    let sidecar = patient_sidecar(&redis, RULE);
    let [mut loader, _checker] = begin_load(&redis, &sidecar, "k");
    let mut reader = sidecar.client();
    reader.must("AUTH app pw");
    let mut reader = waiter(&sidecar, reader, "GET k");
    loader.must("ACL SETUSER app resetkeys; SET k secret");
    assert!(replies(&mut reader, 1).starts_with("-NOPERM"));
}
