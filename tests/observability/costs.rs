//! What the rules cost readers, and how the totals outlast an edit.

use std::thread::sleep;

use serde_json::Value;

use crate::support::*;

const RULE: &str = "--hot k* --max-keep 0s --stampede-protection --hold-misses 2s";

/// Has a hot key miss for four readers, whose first writes it 100 ms later unless it `is_removed`.
fn stampede(redis: &Redis, sidecar: &Sidecar, key: &str, is_removed: bool) {
    let mut readers = [(); 4].map(|()| sidecar.client());
    redis.client().must(&format!("SET {key} old"));
    readers[0].must(&format!("GET {key}"));
    redis.client().must(&format!("DEL {key}"));
    assert_eq!(readers[0].say(&format!("GET {key}")), "nil");
    readers[1..].iter_mut().for_each(|reader| reader.send(&format!("GET {key}")));
    if !is_removed {
        sleep(ms(100));
        readers[0].must(&format!("SET {key} new"));
    }
    readers[1..].iter_mut().for_each(|reader| _ = reader.read());
}

/// Shows the sidecar that loads take a second, so that none is overdue on a busy machine.
fn sidecar_with_slow_loads(redis: &Redis, flags: &str) -> Sidecar {
    let sidecar = Sidecar::start(redis, flags);
    redis.client().must("FLUSHALL");
    sidecar.client().must("MGET k:1 k:2 k:3");
    sleep(ms(1000));
    sidecar.client().must("MSET k:1 v k:2 v k:3 v");
    sidecar
}

#[test]
fn waits_are_counted_by_outcome_and_a_dry_run_predicts_them() {
    let redis = Redis::start();
    let [live, dry] = ["", "--dry-run"].map(|flag| sidecar_with_slow_loads(&redis, &format!("{RULE} {flag}")));
    for (sidecar, key) in [(&live, "k-live"), (&dry, "k-dry")] {
        stampede(&redis, sidecar, key, false);
        stampede(&redis, sidecar, &format!("{key}-removed"), true);
    }
    let waits = |outcome| live.count(&format!("wait_seconds_count.{outcome}"));
    assert_eq!([waits("filled"), waits("checked"), waits("promoted") + waits("timed_out")], [2, 1, 3]);
    assert!(live.get("/metrics").1.contains(r#"wait_seconds_bucket{outcome="filled",le="0.032"} 0"#));
    dry.await_count("dry_run.hold", 6);
    assert_eq!([dry.count("dry_run.hold_filled"), dry.count("dry_run.hold_in_vain"), dry.count("holds")], [2, 3, 0]);
    let (waited, predicted) = (
        count(&live.json("/status")["live"], "waited_seconds"),
        count(&dry.json("/status")["dry_run"], "dry_run_waited_seconds"),
    );
    assert!(waited > 5000 && waited.abs_diff(predicted) < waited / 4, "{waited} ms, and {predicted} predicted");
    assert_eq!(redis.calls("pexpireat"), 0);
}

#[test]
fn a_reader_that_hangs_up_raises_a_warning_which_ends() {
    let redis = Redis::start();
    let sidecar = sidecar_with_slow_loads(&redis, RULE);
    let (mut loader, mut reader) = (sidecar.client(), sidecar.client());
    loader.must("GET k:1; DEL k:1").must("GET k:1");
    reader.send("GET k:1");
    eventually("it waits", || sidecar.json("/status")["held_reads"] == 1);
    sleep(ms(100));
    drop(reader);
    let is_warned = || sidecar.json("/status")["warnings"].to_string().contains("readers of rule k* hang up");
    eventually("it is warned of", is_warned);
    assert_eq!(sidecar.count("wait_seconds_count.disconnected"), 1);
    eventually("the warning ends", || !is_warned());
}

fn count(totals: &Value, name: &str) -> u64 {
    totals["counts"][name].as_u64().unwrap_or(0)
}

/// Reads twenty keys that live for 300 ms, and loads those that are missing.
fn read_items(client: &mut Client) {
    for key in 0..20 {
        if client.say(&format!("GET item:{key}")) == "nil" {
            sleep(ms(3));
            client.must(&format!("SET item:{key} value PX 300"));
        }
    }
}

#[test]
fn going_live_leaves_the_dry_run_behind_and_an_edit_keeps_both_savings_and_cost() {
    let redis = Redis::start();
    let rule = "[[rule]]\npattern = 'item:*'\nmax_keep = '1h'\n";
    let sidecar = Sidecar::configured(&redis, &format!("{rule}dry_run = true"));
    let (mut client, live) = (sidecar.client(), || sidecar.json("/status")["live"].clone());
    eventually("values would have been stale for long", || {
        read_items(&mut client);
        sidecar.json("/status")["dry_run"]["max_staleness"].as_f64() > Some(3.0)
    });
    let dry_commands = sidecar.count("own_commands");
    let went_live = std::time::Instant::now();
    sidecar.reload(rule);
    eventually("loads are saved", || {
        read_items(&mut client);
        count(&live(), "loads_saved.renewal") > 20
    });
    sleep(ms(600));
    let before = live();
    assert!(before["max_staleness"].as_f64().unwrap() <= went_live.elapsed().as_secs_f64(), "{before}");
    assert!(before["commands"].as_u64().unwrap() <= sidecar.count("own_commands") - dry_commands, "{before}");

    sidecar.reload(&rule.replace("item:*", "item*"));
    assert_eq!(live(), before);
}
