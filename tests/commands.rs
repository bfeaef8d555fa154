//! `check`, `explain`, `top` and `completions`.

use crate::renewal::FOREVER;
use crate::support::*;

#[track_caller]
fn assert_prints(args: &str, code: i32, parts: &[&str]) {
    let (actual, output) = run(&mut keepwarm(args));
    assert!(actual == code && parts.iter().all(|part| output.contains(part)), "exit {actual}: {output}");
}

#[test]
fn check_names_each_missing_grant_and_changes_nothing() {
    let redis = Redis::start();
    let check = format!("check --upstream redis://app:pw@127.0.0.1:{} --hot k --max-keep 1h", redis.port);
    redis.client().must("SET k v EX 600; ACL SETUSER app on >pw ~* +@all");
    assert_prints(&check, 0, &["period 1h", "every command that the rules need is allowed"]);
    for command in ["pttl", "watch", "multi", "exec", "pexpireat"] {
        redis.client().must(&format!("ACL SETUSER app +@all -{command}"));
        let (code, output) = run(&mut keepwarm(&check));
        assert!(
            code == 1 && output.matches("FAIL").count() == 1 && output.contains(&format!("+{command}\n")),
            "{output}"
        );
    }
    redis.client().must("ACL SETUSER app +@all -select");
    assert_prints(&check, 0, &["without +select"]);
    assert_prints(&format!("{check} --db 1"), 1, &["grant the user +select"]);
    redis.client().must("ACL SETUSER app -@all");
    assert_prints(&check, 1, &["+pttl", "+watch", "+multi", "+pexpireat", expiry_grant(), "~k"]);
    redis.client().must("ACL SETUSER app +@all resetkeys ~other*");
    assert_prints(&check, 1, &["grant the user ~k\n"]);
    assert_prints(&check.replace(":pw@", ":wrong@"), 1, &["wants another login"]);
    assert!((500..=600).contains(&redis.client().int("TTL k")));
}

fn expiry_grant() -> &'static str {
    if Redis::major() == 6 { "+time" } else { "+pexpiretime" }
}

#[test]
fn the_grants_that_check_names_are_enough_and_reach_no_value() {
    let redis = Redis::with("user warm on >pw");
    let rule = "--hot p:* --db 1 --max-keep 1h --stampede-protection";
    let check = format!("check --upstream redis://warm:pw@127.0.0.1:{} {rule}", redis.port);
    let (_, output) = run(&mut keepwarm(&check));
    let grants = output.split("FAIL  NOPERM; grant the user ").nth(1).unwrap().split([',', '\n']).next().unwrap();
    redis.client().must(&format!("SET p:1 v; ACL SETUSER warm {grants}"));
    assert_prints(&check, 0, &["every command that the rules need is allowed"]);
    let mut warm = redis.client();
    warm.must("AUTH warm pw");
    for command in ["GET p:1", "SET p:1 w GET", "DEL p:1"] {
        let is_conceded = output.contains("on Redis 6 also lets it") && command != "GET p:1";
        assert_eq!(warm.say(command).starts_with("-NOPERM"), !is_conceded, "{command}: {output}");
    }
    assert_eq!(output.contains("on Redis 6"), Redis::major() == 6);
}

#[test]
fn check_finds_a_command_that_is_disabled() {
    for command in ["SET", "DEL", "PTTL", "PEXPIREAT", "WATCH", "MULTI", "EXEC"] {
        let redis = Redis::with(&format!("rename-command {command} \"\""));
        let check = format!("check --upstream 127.0.0.1:{} --hot k --max-keep 1h --stampede-protection", redis.port);
        assert_prints(&check, 1, &[&format!("FAIL  the server does not know {command};")]);
    }
}

#[test]
fn check_tells_a_wrong_configuration_from_an_absent_server() {
    let check = format!("check --upstream 127.0.0.1:{} --hot k", free_port());
    assert_prints(&check, 2, &["--max-keep or KEEPWARM_MAX_KEEP: is required"]);
    assert_prints(&format!("{check} --max-keep 10m"), 1, &["cannot be reached"]);
    assert_prints(&format!("{check} --max-keep 10m --offline"), 0, &["period 7m 30s"]);
}

#[test]
fn explain_says_what_the_next_hit_would_do() {
    let redis = Redis::start();
    let flags = format!("--upstream 127.0.0.1:{} --hot p:* {FOREVER}", redis.port);
    let sidecar = Sidecar::launch(keepwarm(&flags));
    sidecar.client().must(
        "SET p:low v EX 60; SET p:high v EX 6000; SET p:kept v; INCR p:n; EXPIRE p:n 60; SELECT 2; SET p:two v EX 60",
    );
    let explained = [
        ("p:low", "renews it, to a TTL between 1h"),
        ("p:two --db 2", "renews it"),
        ("p:high", "changes nothing until the TTL is under 2m"),
        ("p:kept", "never given a TTL"),
        ("p:none", "does not exist"),
        ("p:n", "used it as a counter"),
        ("p:Mutex", "the word \"mutex\" overrides rule p:*"),
        ("other\x1b", "other\\x1b (db 0)\nrule      none matches"),
    ];
    for (key, expected) in explained {
        assert_prints(&format!("{flags} --admin {} explain {key}", sidecar.admin), 0, &[expected]);
    }
    assert_eq!(redis.calls("pexpireat"), 0);
}

#[test]
fn explain_follows_the_running_sidecar_and_says_what_it_last_did() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, &format!("--hot p:* {FOREVER}"));
    let explain = |flags: &str| format!("explain p:1 --admin {} {flags}", sidecar.admin);
    sidecar.client().must("SET p:1 v EX 60");
    assert_prints(&explain(""), 0, &["source    the running sidecar\n", "remembers no check", "not EXISTS, TTL"]);
    assert_prints(&explain("--hot q:* --max-keep 1h"), 0, &["differs from the one given here", "rule      p:*"]);
    sidecar.client().must("GET p:1");
    sidecar.await_count("renewals", 1);
    assert_prints(&explain(""), 0, &["ago: renewed"]);

    redis.client().must("ACL SETUSER default -pexpireat");
    sidecar.client().must("SET p:1 v EX 60; GET p:1");
    sidecar.await_count("renewals_failed", 1);
    assert_prints(
        &explain(""),
        0,
        &["ago: check failed: NOPERM", "ago: renewed", "nothing until that fault is mended"],
    );

    let alone = format!("explain p:1 --admin off --upstream 127.0.0.1:{} --hot p:* {FOREVER}", redis.port);
    assert_prints(&alone, 0, &["the rules given here", "renews it"]);
    assert_prints(&format!("{alone} --min-ttl 90s"), 0, &["under min_ttl"]);
}

#[test]
fn top_prints_plain_text_when_piped() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, "");
    let mut client = sidecar.client();
    eventually("the key is listed", || {
        client.call([b"GET".as_slice(), b"page:\x1b[2J\xff"]);
        let (code, output) = run(&mut keepwarm(&format!("top --admin {}", sidecar.admin)));
        assert!(code == 0 && !output.contains('\x1b'), "{output}");
        output.contains(r"page:\x1b[2J\xff") && output.contains(" page:*\n")
    });
    assert_prints(&format!("top --admin 127.0.0.1:{}", free_port()), 1, &["no sidecar answers"]);
}

#[test]
fn help_has_examples_and_completions_know_the_flags() {
    assert_prints("--help", 0, &["Examples:", "Exit codes:", "KEEPWARM_MAX_KEEP"]);
    for shell in ["bash", "zsh", "fish"] {
        assert_prints(&format!("completions {shell}"), 0, &["max-keep", "explain"]);
    }
}
