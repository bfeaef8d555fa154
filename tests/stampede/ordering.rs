//! A client gets only replies that the server could have given, in that order.

use std::sync::{Arc, Mutex};

use super::*;

#[test]
fn requests_flow_past_a_held_reply_and_replies_keep_their_order() {
    let redis = Redis::start();
    let sidecar = patient_sidecar(&redis, RULE);
    let [loader, _checker] = begin_load(&redis, &sidecar, "k");
    let mut shared = waiter(&sidecar, loader, "GET k; ECHO a; INCR n");
    eventually("the request behind it has run", || redis.client().say("GET n") == "1");
    shared.send("TTL k");
    eventually("so has a later one", || redis.calls("ttl") == 1);
    shared = waiter(&sidecar, shared, "GET k");
    shared.send("SET k v");
    assert_eq!(replies(&mut shared, 6), "v; a; 1; -1; v; OK");
}

#[test]
fn nothing_waits_beside_a_request_that_could_touch_its_key() {
    let redis = Redis::start();
    let sidecar = patient_sidecar(&redis, RULE);
    let cases = [
        ("GET KEY; SET KEY v; GET KEY", "nil; OK; v"),
        ("GET KEY; EVAL redis.call('set','KEY','v') 0; GET KEY", "nil; nil; v"),
        ("GET KEY; RENAME source KEY; GET KEY", "nil; OK; v"),
        ("LLEN KEY; RPOPLPUSH list KEY", "0; a"),
        ("EXISTS KEY; SUNIONSTORE copy KEY", "0; 0"),
        ("GET KEY; TYPE KEY", "nil; none"),
        ("LPOP KEY; LLEN KEY", "nil; 0"),
        ("PING; FLUSHALL; GET KEY", "PONG; OK; nil"),
    ];
    for (n, (batch, expected)) in cases.into_iter().enumerate() {
        let key = format!("k{n}");
        lose_hot_key(&redis, &[&sidecar], &key);
        let mut loader = sidecar.client();
        loader.must("SET source v; RPUSH list a").must(&format!("GET {key}"));
        assert_eq!(loader.say(&batch.replace("KEY", &key)), expected);
    }
    assert_eq!(sidecar.count("holds"), sidecar.count("holds.interrupted"));
}

#[test]
fn a_held_read_gets_its_miss_when_its_connection_moves_on() {
    let redis = Redis::start();
    let sidecar = patient_sidecar(&redis, RULE);
    let _load = begin_load(&redis, &sidecar, "k");
    for next in ["WATCH x", "MULTI", "SUBSCRIBE a", "BLPOP q 0", "SELECT 1", "DEL k", "MONITOR"] {
        let mut reader = waiter(&sidecar, sidecar.client(), "GET k");
        reader.send(next);
        assert_eq!(replies(&mut reader, 1), "nil", "{next}");
        if next == "DEL k" {
            assert_eq!(sidecar.client().say("GET k"), "nil", "the next read after a DEL loads anew");
        }
    }
    assert_eq!((sidecar.count("holds.interrupted"), sidecar.count("holds")), (7, 7));
}

#[test]
fn a_later_read_of_the_key_is_repeated_with_the_one_that_waited() {
    let redis = Redis::start();
    // The value is replaced while the sidecar's question about it is held up.
    let tap = Tap::start(redis.port, |is_own, _, piece| sleep(ms(if is_own && piece == ":-1\r\n" { 150 } else { 0 })));
    let sidecar = Sidecar::at(tap.port, ALONE);
    teach_slow_loads(&[&sidecar]);
    let _load = begin_load(&redis, &sidecar, "k");
    let mut reader = waiter(&sidecar, sidecar.client(), "GET k");
    let hits = sidecar.count("hits");
    redis.client().must("SET k 1");
    reader.send("GET k");
    sidecar.await_count("hits", hits + 1);
    redis.client().must("SET k 2");
    let [first, second] = [(); 2].map(|()| reader.read().int());
    assert!(first <= second, "{first} came before {second}");
}

#[test]
fn a_hit_behind_a_waiter_never_sees_a_later_write() {
    let redis = Redis::start();
    // The second write is on its way before the first has been answered.
    let tap = Tap::start(redis.port, |_, _, piece| sleep(ms(if piece.contains("PONG") { 300 } else { 0 })));
    let sidecar = Sidecar::at(tap.port, ALONE);
    teach_slow_loads(&[&sidecar]);
    let [loader, _checker] = begin_load(&redis, &sidecar, "k");
    let mut shared = waiter(&sidecar, loader, "GET k");
    shared.send("SET k a; GET k; PING");
    eventually("the first write has run", || redis.client().say("GET k") == "a");
    shared.send("SET k b");
    assert_eq!(replies(&mut shared, 5).split_once("; ").unwrap().1, "OK; a; PONG; OK");
}

#[test]
fn a_group_that_waits_for_two_keys_can_still_be_the_check_of_the_second() {
    let redis = Redis::start();
    let sidecar = patient_sidecar(&redis, RULE);
    lose_hot_key(&redis, &[&sidecar], "y");
    let mut loader = sidecar.client();
    let _load = begin_load(&redis, &sidecar, "x");
    assert_eq!(loader.say("GET y"), "nil");
    let shared = waiter(&sidecar, sidecar.client(), "GET x");
    let mut shared = waiter(&sidecar, shared, "MGET x y");
    redis.client().must("SET y 2");
    loader.must("SET x 1");
    assert!(replies(&mut shared, 2).ends_with(" nil]"), "nobody checks the load of y");
}

#[test]
fn replies_in_hand_survive_a_server_that_closes_during_the_repeat() {
    let redis = Redis::start();
    let killer = Arc::new(Mutex::new(None::<Client>));
    let armed = killer.clone();
    let tap = Tap::start(redis.port, move |is_own, is_request, piece| {
        if is_request && !is_own && piece.contains("GET") {
            armed.lock().unwrap().take().map(|mut killer| killer.int("CLIENT KILL TYPE normal"));
        }
    });
    let sidecar = Sidecar::at(tap.port, ALONE);
    teach_slow_loads(&[&sidecar]);
    let [mut loader, _checker] = begin_load(&redis, &sidecar, "k");
    let mut reader = waiter(&sidecar, sidecar.client(), "GET k; INCR n");
    *killer.lock().unwrap() = Some(redis.client());
    loader.send("SET k v");
    assert_eq!(replies(&mut reader, 2), "nil; 1");
}
