//! `stale_if_error` on a real server. The simulation has the figures.

use crate::support::*;

const RULE: &str = "--hot k* --max-keep 0s --stampede-protection --stale-if-error 1000h";

/// Reads three keys, and loads none. Returns the replies.
fn read(client: &mut Client) -> String {
    std::thread::sleep(ms(10));
    ["GET k1", "GET k2", "HGET k3 a"].map(|read| client.say(read)).join(" ")
}

#[test]
fn values_of_any_type_outlast_an_outage_and_are_reloaded_after_it() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, RULE);
    let (mut client, mut direct) = (sidecar.client(), redis.client());
    direct.must("SET k1 old PX 7000; SET k2 old PX 7000; HSET k3 a old; PEXPIRE k3 7000");
    let own_expiry = direct.expiry("k3").unwrap();
    eventually("all three are extended", || {
        read(&mut client);
        ["k1", "k2", "k3"].iter().all(|key| direct.expiry(key).unwrap() > own_expiry + 100)
    });
    assert!(direct.int("PTTL k3") <= 7000 && sidecar.count("outage_extensions") > 0);
    assert_eq!(sidecar.count("rules_in_outage"), 1);
    assert!(sidecar.get("/status").1.contains("Reloads of rule k* are failing, so stale_if_error keeps"));
    sidecar.await_log("reloads are failing");
    let (_, explained) = run(&mut keepwarm(&format!("explain k3 --admin {}", sidecar.admin)));
    assert!(explained.contains("outage    reloads are failing, so stale_if_error keeps it until"), "{explained}");
    assert_eq!(client.say("DEL k2; GET k2"), "1; nil");

    // The database is back, so each miss is followed by a write.
    eventually("the old values are gone", || {
        let replies = read(&mut client);
        let writes = ["SET k1 new EX 60", "SET k2 new EX 60", "HSET k3 a new"];
        replies
            .split(' ')
            .zip(writes)
            .filter(|(reply, _)| *reply == "nil")
            .for_each(|(_, write)| _ = client.must(write));
        replies == "new new new"
    });
    sidecar.await_log("stale_if_error is no longer in effect");
    assert!(sidecar.count("rules_in_outage") == 0 && !sidecar.get("/status").1.contains("are failing"));
}

#[test]
fn a_dry_run_tells_of_the_outage_and_changes_nothing() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, &format!("{RULE} --dry-run"));
    let mut client = sidecar.client();
    redis.client().must("SET k1 old PX 500; SET k2 old PX 500; HSET k3 a old; PEXPIRE k3 5000");
    eventually("it would have extended the third", || {
        read(&mut client);
        sidecar.count("dry_run.outage_extension") > 0
    });
    assert!(sidecar.get("/status").1.contains("stale_if_error would keep"));
    assert_eq!((redis.calls("pexpireat"), sidecar.count("elections")), (0, 0));
}

#[test]
fn the_setting_is_checked_and_has_a_variable() {
    let check = |flags: &str| run(keepwarm(&format!("check --hot k {flags}")).env("KEEPWARM_STALE_IF_ERROR", "1h"));
    for (max_keep, cause) in [("1h", "must be longer than max_keep (1h)"), ("forever --renew-below 1m", "adds nothing")]
    {
        let (code, output) = check(&format!("--offline --max-keep {max_keep}"));
        assert!(code == 2 && output.contains("KEEPWARM_STALE_IF_ERROR") && output.contains(cause), "{output}");
    }
    let redis = Redis::with("user default on nopass ~* +@all -pexpireat");
    let (code, output) = check(&format!("--max-keep 0s --upstream 127.0.0.1:{}", redis.port));
    assert!(code == 1 && output.contains("stale_if_error 1h") && output.contains("+pexpireat"), "{output}");
}

#[test]
fn a_probe_hides_only_a_busy_key_that_expires() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, RULE);
    let mut client = sidecar.client();
    client.must("SET k1 old EX 60; SET k2 old; GET k1; DEL k1; GET k1");
    for turn in 0..150 {
        assert_eq!(client.say(&format!("SET k:{turn} v EX 60; GET k:{turn}; GET k2")), "OK; v; old");
        std::thread::sleep(ms(10));
    }
}
