//! `keepwarm suggest` offers only what would save loads, and only what is safe as it is printed.

use std::thread::sleep;

use super::patterns::{patterns, play};
use crate::support::*;

/// What it prints, once all traffic so far is digested.
pub fn suggest(sidecars: &[&Sidecar]) -> String {
    sidecars.iter().for_each(|sidecar| _ = patterns(sidecar, &mut sidecar.client()));
    let addresses = Vec::from_iter(sidecars.iter().map(|sidecar| sidecar.admin.to_string())).join(" ");
    let (code, toml) = run(&mut keepwarm(&format!("suggest {addresses}")));
    assert_eq!(code, 0, "{toml}");
    toml
}

/// Several readers miss keys 1 to 4 of a kind together, and each then writes them.
fn stampede(client: &mut Client, readers: usize, key: &str, write: &str) {
    play(client, &[&format!("GET {key};").repeat(readers), &format!("{};", write.replace("KEY", key)).repeat(readers)]);
}

const WRITE: &str = "SET KEY value EX 60";

#[test]
fn traffic_without_a_saving_gets_no_rule_and_a_short_answer() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, "");
    assert!(suggest(&[&sidecar]).starts_with("# No rule to suggest yet"));
    let mut client = sidecar.client();
    // A second load is no saving, since protection keeps it.
    for (kind, readers) in [("posts", 1), ("terms", 1), ("options", 2)] {
        stampede(&mut client, readers, &format!("wp:{kind}:#"), WRITE);
    }
    let answer = suggest(&[&sidecar]);
    assert!(answer.starts_with("# keepwarm would not help here.\n") && answer.trim().lines().count() == 2, "{answer}");
}

#[test]
fn a_rule_renews_nothing_and_renewal_is_a_choice_only_where_it_would_save() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, "");
    let mut client = sidecar.client();
    let kinds = [
        ("page:#", "SET KEY value PX 300", 1),
        ("keyv:#", r#"SET KEY {"value":1,"expires":1798900000000} PX 300"#, 4),
        ("tagged:#", "EVAL redis.call('set',KEYS[1],'v','px',300) 1 KEY", 4),
    ];
    for _ in 0..3 {
        for (key, write, readers) in kinds {
            stampede(&mut client, readers, key, write);
            play(&mut client, &[&format!("GET {key}")]);
        }
        sleep(ms(350));
    }
    stampede(&mut client, 4, "report:#", WRITE);
    play(&mut client, &["SET report:#:busy me NX EX 10; GET report:#:busy", "GET otp:#; GET otp:#; GET otp:#"]);
    play(&mut client, &["SET otp:# 49381 EX 9; SET otp:# 49381 EX 9; SET otp:# 49381 EX 9"]);

    let toml = suggest(&[&sidecar]);
    let choices: Vec<_> = toml.split("# The keys of ").filter(|rule| rule.contains("\n# max_keep = ")).collect();
    assert!(
        matches!(choices[..], [rule] if rule.starts_with("'page:*'") && rule.contains("May a value be 2s past")),
        "{toml}"
    );
    let live = Sidecar::configured(&redis, &toml.replace("dry_run = true", ""));
    let rule = |key| live.json(&format!("/explain?0,0,0,{key}"))["rule"].to_string();
    assert!(["page:1", "keyv:1", "tagged:1", "report:1"].iter().all(|key| rule(key).contains("no renewal")), "{toml}");
    assert!(["report:1:busy", "otp:1"].iter().all(|key| rule(key).contains("none matches")), "{toml}");
}

#[test]
fn misses_that_are_never_written_and_loads_that_outlast_the_wait_are_pointed_out() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, "");
    let (mut client, mut hasty) = (sidecar.client(), sidecar.client());
    hasty.say("CLIENT SETINFO LIB-NAME GlidePy");
    stampede(&mut client, 4, "post:#", WRITE);
    play(&mut client, &[&"GET post:90#;".repeat(4)]);
    for (client, kind) in [(&mut client, "slow"), (&mut hasty, "hasty")] {
        play(client, &[&format!("GET {kind}:#;").repeat(4)]);
        sleep(ms(200));
        play(client, &[&format!("SET {kind}:# value EX 60;").repeat(4)]);
    }
    let toml = suggest(&[&sidecar]);
    let with =
        |text| Vec::from_iter(toml.split("# The keys of '").filter(|rule| rule.contains(text)).map(|rule| &rule[..4]));
    assert_eq!(with("50% of the misses are never written"), ["post"], "{toml}");
    assert_eq!((with("never written").len(), with("wait 187ms at most")), (1, vec!["hast"]), "{toml}");
    assert_eq!(with("\n# hold_misses = \""), ["hast"], "{toml}");
}

#[test]
fn several_sidecars_are_judged_together() {
    let redis = Redis::start();
    let sidecars = [(); 3].map(|()| Sidecar::start(&redis, ""));
    for (number, sidecar) in sidecars.iter().enumerate() {
        stampede(&mut sidecar.client(), 2, &format!("item:{number}#"), WRITE);
    }
    // One of them sees that these are also counters.
    stampede(&mut sidecars[0].client(), 4, "tries:#", WRITE);
    play(&mut sidecars[1].client(), &["INCR tries:#"]);

    let alone = suggest(&[&sidecars[0]]);
    assert!(alone.contains("pattern = 'tries:*'") && !alone.contains("'item:*'"), "{alone}");
    let together = suggest(&sidecars.each_ref());
    assert!(
        together.contains("24 loads of") && together.contains("'item:*'") && !together.contains("'tries"),
        "{together}"
    );

    let (code, error) = run(&mut keepwarm(&format!("suggest {} 127.0.0.1:{}", sidecars[0].admin, redis.port)));
    assert!(code == 1 && error.contains(&format!("no sidecar answers at 127.0.0.1:{}", redis.port)), "{error}");
}

#[test]
fn a_suggested_pattern_draws_no_caution_and_a_rule_for_one_key_does_not_cover_it() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, "--hot item:1 --max-keep 0s");
    let mut client = sidecar.client();
    stampede(&mut client, 4, "item:#", WRITE);
    let keys = ["top 10 posts", "ids 1,2", "price ${1} ", " spaced:1"];
    for command in [&["GET"][..], &["SET", "value", "EX", "60"]] {
        keys.repeat(4).iter().for_each(|key| _ = client.call([command[0], key].iter().chain(&command[1..])));
        sleep(ms(10));
    }
    let toml = suggest(&[&sidecar]);
    assert!(toml.contains("pattern = 'item:*'"), "{toml}");
    let pasted = Sidecar::configured(&redis, &toml);
    keys.iter().for_each(|key| _ = pasted.client().call(["GET", key]));
    assert!(pasted.count("hits") == 4 && !pasted.log().contains("the pattern"), "{toml}{}", pasted.log());
}
