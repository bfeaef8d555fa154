//! The status page's warnings come with their cause, and go with its cure.

use crate::renewal::FOREVER;
use crate::support::*;

fn warnings(sidecar: &Sidecar) -> String {
    sidecar.json("/status")["warnings"].to_string()
}

#[test]
fn a_failed_reload_is_shown_until_one_succeeds_and_the_hash_follows_the_rules() {
    let redis = Redis::start();
    let rule = |pattern: &str| format!("[[rule]]\nname = 'items'\npattern = '{pattern}'\nmax_keep = '1h'\n");
    let (sidecar, twin) = (Sidecar::configured(&redis, &rule("a:*")), Sidecar::configured(&redis, &rule("a:*")));
    let info = |sidecar: &Sidecar| {
        sidecar.get("/metrics").1.lines().find(|line| line.starts_with("keepwarm_info{")).unwrap().to_owned()
    };
    sidecar.reload("[[rule");
    assert!(warnings(&sidecar).contains("The last reload failed"));
    assert!(info(&sidecar) == info(&twin) && info(&twin).contains(env!("CARGO_PKG_VERSION")));
    sidecar.reload(&rule("b:*"));
    assert_eq!(warnings(&sidecar), "[]");
    assert_ne!(info(&sidecar), info(&twin));
}

#[test]
fn refusals_name_the_grant_one_at_a_time_and_end_with_it() {
    let redis = Redis::start();
    let mut admin = redis.client();
    admin.must(
        "SET item:1 v EX 60; ACL SETUSER app on >pw ~other +@all; ACL SETUSER own on >pw ~other +@all -pexpireat",
    );
    let sidecar = Sidecar::launch(keepwarm(&format!(
        "--upstream redis://own:pw@127.0.0.1:{} --hot item:* {FOREVER}",
        redis.port
    )));
    let mut client = sidecar.client();
    client.must("AUTH app pw");
    let steps = [
        ("many of the application's commands: NOPERM", "app ~*"),
        ("as in ~item:*", "own ~*"),
        ("grant the user +pexpireat", "own +pexpireat"),
    ];
    for (warning, grant) in steps {
        eventually(warning, || {
            client.all("GET item:1");
            warnings(&sidecar).contains(warning)
        });
        assert!(warnings(&sidecar).matches("cannot renew").count() <= 1);
        admin.must(&format!("ACL SETUSER {grant}"));
    }
    assert!(sidecar.count("read_errors.noperm") > 0);
}

#[test]
fn a_rule_without_effect_is_told_why_and_a_quiet_one_is_not_blamed() {
    let redis = Redis::start();
    let rules = ["'a:*'\ndb = 3", "'b:*'\nexclude = 'b:1*'", "'c:*'", "'c:1*'", "'quiet:*'", "'d:*'", "'e:*'"];
    let sidecar = Sidecar::configured(
        &redis,
        &rules.map(|rule| format!("[[rule]]\nmax_keep = '1h'\npattern = {rule}\n")).concat(),
    );
    let mut client = sidecar.client();
    redis.client().must("SET c:1 v EX 60; SET c:2 v");
    eventually("the key without a TTL is named", || {
        client.must("MGET a:1 b:1 c:1 c:2 :1:d:1 e:lock");
        warnings(&sidecar).contains("c:2 of rule c:* has no TTL")
    });
    let status = sidecar.json("/status");
    let causes = [
        "it is read in db 0",
        "exclude leaves",
        "null",
        "the earlier rule c:*",
        "null",
        ":1:d:1 in db 0 is close",
        "guard word",
    ];
    for (rule, cause) in status["rules"].as_array().unwrap().iter().zip(causes) {
        assert!(rule["fault"].to_string().contains(cause), "{rule}");
    }
    assert!(
        status["warnings"].as_array().unwrap().len() == 3 && warnings(&sidecar).contains("3 more like this"),
        "{status}"
    );
}

#[test]
fn a_rule_is_blamed_if_it_is_misspelled_repeats_another_or_covers_only_locks() {
    let redis = Redis::start();
    let rules = ["prodcut:*", "Product:*", "product:%", "product:*", "product:*", "job:*"];
    let file = |rules: &[&str]| {
        String::from_iter(rules.iter().map(|rule| format!("[[rule]]\nmax_keep = '1h'\npattern = '{rule}'\n")))
    };
    let sidecar = Sidecar::configured(&redis, &file(&rules));
    let mut client = sidecar.client();
    client.must(&String::from_iter((0..5).map(|job| format!("SET job:{job} me NX EX 9; GET job:{job};"))));
    client.must(&"GET product:1;".repeat(2000));
    let faults = || {
        Vec::from_iter(
            sidecar.json("/status")["rules"].as_array().unwrap().iter().map(|rule| rule["fault"].to_string()),
        )
    };
    let misspelled = "thousands of other keys were read";
    let causes = [misspelled, misspelled, misspelled, "null", "repeats the earlier rule", "only locks or counters"];
    eventually("each has its cause", || faults().iter().zip(causes).all(|(fault, cause)| fault.contains(cause)));
    for (pattern, is_blamed) in [("product:*", false), ("prodcut:*", true)] {
        sidecar.reload(&(file(&[pattern]) + "name = 'products'"));
        client.must(&"GET product:1;".repeat(2000));
        assert_eq!(warnings(&sidecar) != "[]", is_blamed, "{pattern}");
    }
}

/// Sends commands until there is such a warning, and then others until it has gone.
#[track_caller]
fn warns_until_cured(sidecar: &Sidecar, warning: &str, commands: &str, cure: impl FnOnce() -> &'static str) {
    let is_warned = |commands| {
        sidecar.client().all(commands);
        warnings(sidecar).contains(warning)
    };
    eventually(warning, || is_warned(commands));
    let commands = cure();
    eventually("it ends", || !is_warned(commands));
}

#[test]
fn a_wrong_password_is_warned_of_and_a_refused_handshake_is_not() {
    let redis = Redis::with("user app on >pw ~* +@all -@dangerous");
    let sidecar = Sidecar::start(&redis, "");
    sidecar.client().all("AUTH app pw; INFO; INFO; CONFIG GET x; CLIENT LIST");
    assert_eq!(sidecar.count("refused_commands"), 0);
    warns_until_cured(&sidecar, "login is missing or wrong", "AUTH app typo", || "AUTH app pw; GET k");
}

#[test]
fn a_full_server_is_warned_of_although_it_answers_reads() {
    let redis = Redis::with("maxmemory 1; maxmemory-policy noeviction");
    warns_until_cured(&Sidecar::start(&redis, ""), "writes: OOM", "MGET a b c d e f; SET k v", || {
        redis.client().must("CONFIG SET maxmemory 0");
        "GET k; SET k v"
    });
}

#[test]
fn a_client_that_knows_no_cluster_and_a_node_that_is_frozen_are_warned_of() {
    let Cluster(nodes) = &Cluster::start("cluster-node-timeout 60000");
    let sidecar = Sidecar::start(&nodes[0], "");
    warns_until_cured(&sidecar, "must be in Cluster mode", "GET a; GET b; GET c", || "GET b");
    nodes[1].process.signal(Signal::STOP);
    let frozen = format!("The node 127.0.0.1:{} cannot be reached: it does not answer", nodes[1].port);
    warns_until_cured(&sidecar, &frozen, "GET b", || {
        nodes[1].process.signal(Signal::CONT);
        "GET b"
    });
    sidecar.client().must("CLUSTER NODES");
    nodes[3].process.signal(Signal::KILL);
    warns_until_cured(&sidecar, &format!("{} cannot be reached", nodes[3].port), "GET b", || {
        let listed = nodes[0].client().say("CLUSTER NODES");
        let replica = listed.lines().find(|line| line.contains("slave")).unwrap();
        nodes[0].client().must(&format!("CLUSTER FORGET {}", &replica[..40]));
        "CLUSTER SLOTS"
    });
}

#[test]
fn the_debug_log_shows_each_decision_and_the_usual_log_none() {
    let redis = Redis::start();
    for (level, is_shown) in [("debug", true), ("info", false)] {
        let sidecar = Sidecar::start(&redis, &format!("--hot p:* {FOREVER} --stampede-protection --log-level {level}"));
        sidecar.client().must(&format!("SET p:low v EX 60; SET p:kept v; GET p:low; GET p:kept; GET p:{level}"));
        sidecar.await_count("renewals", 1);
        sidecar.await_count("renewals_skipped.persistent", 1);
        for (key, decision) in
            [("p:low", "\"renewed"), ("p:kept", "it has no TTL"), ("p:debug", "this reader loads it")]
        {
            eventually(decision, || {
                sidecar.log().lines().any(|line| line.contains(key) && line.contains(decision)) == is_shown
            });
        }
    }
}
