//! Key patterns, and their kinds.

use std::thread::sleep;

use rand::seq::IteratorRandom;
use serde_json::{Value, json};

use super::suggestions::suggest;
use crate::renewal::FOREVER;
use crate::support::*;

/// Sends each step for keys 1 to 4, where `#` stands for the number, with a load's time between steps.
pub fn play(client: &mut Client, steps: &[&str]) {
    for step in steps {
        (1..=4).for_each(|number| _ = client.all(&step.replace('#', &number.to_string())));
        sleep(ms(10));
    }
}

/// Waits until all that the client has sent is digested.
pub fn patterns(sidecar: &Sidecar, client: &mut Client) -> Value {
    let mark = String::from_iter(('g'..='z').sample(&mut rand::rng(), 12));
    eventually("a further read is listed", || {
        client.must(&format!("GET {mark}"));
        sidecar.get("/patterns").1.contains(&mark)
    });
    let found = sidecar.json("/patterns")["patterns"].as_array().unwrap().clone();
    found.into_iter().map(|found| (found["pattern"].as_str().unwrap().to_owned(), found)).collect()
}

#[test]
fn each_kind_of_key_is_told_from_the_others() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, "");
    let kinds: [(&str, &[&str], &str); 15] = [
        ("shop:item:*", &["GET shop:item:#", "SET shop:item:# value EX 60"], "cache"),
        ("keyv:*", &["GET keyv:#", r#"SET keyv:# {"value":1,"expires":1798900000000} EX 60"#], "expiry_in_value"),
        (
            "shop:list:*",
            &[
                "LRANGE shop:list:# 0 -1",
                "DEL shop:list:#; RPUSH shop:list:# a; RPUSH shop:list:# b; EXPIRE shop:list:# 60",
            ],
            "cache",
        ),
        ("shop:page:*", &["GET shop:page:#", "SET shop:page:# value NX EX 60"], "cache"),
        ("q:*", &["GET q:#", "EVAL redis.call('setex',KEYS[1],60,'v') 1 q:#"], "tagged"),
        ("app:post:*", &["GET app:post:#", "ZADD app:tag 1 post:#; SETEX app:post:# 60 value"], "tagged"),
        ("app:news:*", &["GET app:news:#", "SETEX app:news:# 60 value; SADD app:tags news:#"], "tagged"),
        ("api:*", &["MULTI; TTL api:#; GET api:#; EXEC", "SET api:# value EX 60"], "ttl_read"),
        ("shop:price:*", &["GET shop:price:#", "SET shop:price:# value EX 60", "DEL shop:price:#"], "invalidated"),
        ("shop:item:*:busy", &["SET shop:item:#:busy me NX EX 10; GET shop:item:#:busy"], "lock"),
        ("shop:job:*", &["GET shop:job:#", "SET shop:job:# me NX EX 10", "DEL shop:job:#"], "lock"),
        ("shop:who:*", &["SETEX shop:who:# 20 ada; GET shop:who:#"], "state"),
        ("shop:tries:*", &["GET shop:tries:#", "SETEX shop:tries:# 20 0; INCR shop:tries:#"], "counter"),
        ("shop:sent:*", &["GET shop:sent:#", "SETEX shop:sent:# 20 1"], "marker"),
        ("shop:otp:*", &["GET shop:otp:#", "SETEX shop:otp:# 20 493817"], "guarded"),
    ];
    let mut client = sidecar.client();
    kinds.iter().for_each(|(_, steps, ..)| play(&mut client, steps));
    let found = patterns(&sidecar, &mut client);
    kinds.iter().for_each(|(pattern, _, behaviour)| assert_eq!(found[pattern]["behaviour"], *behaviour, "{pattern}"));
}

#[test]
fn patterns_are_ranked_by_database_time_and_stampedes_are_listed() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, "");
    let mut client = sidecar.client();
    play(&mut client, &["GET cheap:#", "SET cheap:# value EX 60", &"GET cheap:#;".repeat(100)]);
    client.must("GET session:1");
    let mut crowd = [(); 8].map(|()| sidecar.client());
    crowd.iter_mut().for_each(|reader| _ = reader.must("GET user:7:report"));
    sleep(ms(300));
    crowd.iter_mut().for_each(|reader| _ = reader.must("SET user:7:report value EX 300"));
    client.must("SET session:1 ada EX 300");

    let found = &patterns(&sidecar, &mut client)["user:*:report"];
    let counts =
        ["reads", "misses", "loads", "duplicate_loads", "most_loaders"].map(|name| found[name].as_f64().unwrap());
    assert_eq!((counts, &found["ttl_seconds"]), ([8.0, 8.0, 8.0, 7.0, 8.0], &json!([300.0, 300.0])));
    assert!(found["load_seconds"].as_f64() >= Some(0.3) && found["suggestion"]["saves_loads"] == 6.0, "{found}");
    let stampede = &sidecar.json("/patterns")["stampedes"][0];
    assert_eq!(json!([stampede["key"], stampede["loads"]]), json!(["user:7:report", 8]));
    let top = run(&mut keepwarm(&format!("top --admin {}", sidecar.admin))).1;
    assert!(["user:*:report", "cheap:*", "session:*"].map(|pattern| top.find(pattern).unwrap()).is_sorted(), "{top}");
    assert!(!suggest(&[&sidecar]).contains("cheap"));
}

#[test]
fn a_lock_among_keys_that_are_named_by_words_is_excluded() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, "");
    let mut client = sidecar.client();
    let for_pages =
        |step: &str| String::from_iter(('g'..='z').map(|letter| step.replace('#', &format!("page:{letter}x"))));
    client.must(&for_pages("GET #;").repeat(3));
    sleep(ms(10));
    client.must(&for_pages("SET # value EX 60;").repeat(3));
    eventually("the pages are one pattern", || sidecar.json("/patterns")["patterns"][0]["pattern"] == "page:*");
    client.must("SET page:rebuilding me NX EX 10; GET page:rebuilding");
    assert_eq!(patterns(&sidecar, &mut client)["page:*"]["suggestion"]["exclude"], json!(["page:rebuilding"]));

    // Among 500 further loads, locks that are too many to exclude are still not renewed.
    for _ in 0..5 {
        redis.client().must("FLUSHALL");
        client.must(&for_pages("GET #;").repeat(5));
        sleep(ms(20));
        client.must(&for_pages("SET # value EX 60;").repeat(5));
    }
    client.must(&String::from_iter(('q'..='v').map(|name| format!("SET page:{name}{name} me NX EX 10;"))));
    assert_eq!(patterns(&sidecar, &mut client)["page:*"]["behaviour"], "updated");
}

#[test]
fn a_live_rule_that_renews_the_wrong_keys_is_warned_of() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, &format!("--hot shop:* {FOREVER}"));
    let mut client = sidecar.client();
    client.must("SET shop:demo:1 x EX 60; GET shop:demo:1");
    play(&mut client, &["GET shop:item:#", "SET shop:item:# v EX 60; GET shop:item:#"]);
    // One stray counter, and a job that warms the cache, for keys with loads and for keys without.
    client.must("INCR shop:item:9; INCR shop:visits:1; GET shop:visits:1");
    for kind in ["item", "warm"] {
        client.must(&String::from_iter((10..30).map(|n| format!("SET shop:{kind}:{n} v EX 60; GET shop:{kind}:{n};"))));
    }
    play(&mut client, &["INCR shop:who:#; GET shop:who:#"]);
    sidecar.await_log("Rule shop:* renews 'shop:who:*'");
    assert_eq!(patterns(&sidecar, &mut client)["shop:visits:*"]["behaviour"], "unknown");
    assert_eq!(patterns(&sidecar, &mut client)["shop:item:*"]["behaviour"], "cache");
    let warnings = sidecar.json("/status")["warnings"].to_string();
    assert!(warnings.contains("'shop:who:*'") && warnings.matches("renews").count() == 1, "{warnings}");
}

#[test]
fn loads_are_estimated_when_there_are_too_many_keys_to_follow() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, "");
    let (mut client, mut keys) = (sidecar.client(), 0..);
    let mut load = |batches| {
        for _ in 0..batches {
            let batch = Vec::from_iter(keys.by_ref().take(100));
            client.must(&String::from_iter(batch.iter().map(|key| format!("GET item:{key};"))));
            sleep(ms(20));
            client.must(&String::from_iter(batch.iter().map(|key| format!("SET item:{key} value EX 60;"))));
        }
    };
    load(200);
    let found = &patterns(&sidecar, &mut client)["item:*"];
    assert!(
        found["behaviour"] == "cache" && (14_000.0..26_000.0).contains(&found["loads"].as_f64().unwrap()),
        "{found}"
    );
}
