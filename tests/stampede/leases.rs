//! Leases, and the fall-back without them.

use std::time::Instant;

use super::*;

#[test]
fn a_lease_matches_no_rule_and_only_its_holder_releases_it() {
    let redis = Redis::start();
    let sidecar = patient_sidecar(&redis, &format!("{RULE} --hot keepwarm:lease:*"));
    let [mut loader, mut checker] = begin_load(&redis, &sidecar, "k");
    let hits = sidecar.count("hits");
    assert_eq!((sidecar.client().say("GET keepwarm:lease:k").len(), sidecar.count("hits")), (16, hits));
    redis.client().must("SET keepwarm:lease:k theirs EX 600");
    loader.must("SET k v");
    assert_eq!(checker.read(), Reply::Null);
    // The worker keeps its jobs in order, so once the next lease is gone it has passed over this one.
    begin_load(&redis, &sidecar, "next")[0].must("SET next v");
    eventually("that lease is released", || redis.client().int("EXISTS keepwarm:lease:next") == 0);
    assert_eq!(redis.client().say("GET keepwarm:lease:k"), "theirs");
}

#[test]
fn a_release_that_fails_does_not_stop_leasing() {
    let redis = Redis::with("rename-command DEL ERASE");
    let sidecar = Sidecar::start(&redis, RULE);
    let mut client = sidecar.client();
    for n in 0..5 {
        client.must(&format!("SET k{n} old")).must(&format!("GET k{n}"));
        redis.client().must(&format!("ERASE k{n}"));
        client.must(&format!("GET k{n}")).must(&format!("SET k{n} v"));
    }
    sidecar.await_log("cannot release leases");
    assert_eq!((sidecar.count("leases.won"), sidecar.count("leases.failed")), (5, 0));
}

#[test]
fn a_miss_does_not_wait_for_a_server_that_takes_no_writes() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, RULE);
    lose_hot_key(&redis, &[&sidecar], "k");
    redis.client().must("CLIENT PAUSE 20000 WRITE");
    let began = Instant::now();
    assert_eq!(sidecar.client().say("GET k"), "nil");
    // The worker gives up on the server only after 2 s.
    assert!(sidecar.count("leases.failed") == 0, "it took {:?}", began.elapsed());
}

#[test]
fn leases_are_taken_on_the_owner_in_a_cluster_also_for_a_replicas_readers() {
    let Cluster(nodes) = &Cluster::start("");
    let [primary, replica] = [0, 3].map(|node| Sidecar::start(&nodes[node], RULE));
    let from_replica = |read: &str| replica.client().must("READONLY").say(read);
    from_replica(&format!("MGET{}", lessons(0..8, "")));
    teach_slow_loads(&[&primary]);
    // The replica refuses the write, which ends the load all the same.
    replica.client().say(&format!("MSET{}", lessons(0..8, "v")));
    for key in ["b", "{b}:tagged", "a}b7"]
        .map(|key| (0..).map(move |n| format!("{key}{n}")))
        .map(|mut keys| keys.find(|key| nodes[0].client().int(&format!("CLUSTER KEYSLOT {key}")) < 5000).unwrap())
    {
        let read = format!("GET {key}");
        primary.client().must(&format!("SET {key} old; WAIT 1 0")).must(&read);
        assert_eq!(from_replica(&read), "old");
        nodes[0].client().must(&format!("DEL {key}; WAIT 1 0"));
        assert_eq!(from_replica(&read), "nil");
        let [_checker, mut reader] = [(); 2].map(|()| waiter(&primary, primary.client(), &read));
        eventually("the lease is lost", || primary.count("leases.lost") == replica.count("leases.won"));
        nodes[0].client().must(&format!("SET {key} v"));
        assert_eq!(replies(&mut reader, 1), "v");
    }
    assert_eq!((replica.count("leases.won"), primary.count("leases.lost"), replica.count("leases.failed")), (3, 3, 0));
}

#[test]
fn without_a_lease_each_sidecar_loads_by_itself_and_the_log_names_the_remedy() {
    let redis = Redis::with("user app on >pw ~k:* +@all");
    let cases = [("AUTH app pw", "(~keepwarm:lease:* +set +del +pttl)"), ("CONFIG SET maxmemory 1", "over maxmemory")];
    for (n, (prelude, remedy)) in cases.into_iter().enumerate() {
        let (sidecar, read) = (patient_sidecar(&redis, RULE), format!("GET k:{n}"));
        lose_hot_key(&redis, &[&sidecar], &format!("k:{n}"));
        let mut loader = sidecar.client();
        assert_eq!(loader.must(prelude).say(&read), "nil");
        sidecar.await_log(remedy);
        let [_checker, mut reader] = [(); 2].map(|()| waiter(&sidecar, sidecar.client(), &read));
        redis.client().must("CONFIG SET maxmemory 0");
        loader.must(&format!("SET k:{n} v"));
        assert_eq!(replies(&mut reader, 1), "v");
        redis.client().must("FLUSHALL");
    }
}
