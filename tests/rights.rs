//! Promise 5: a client gets only what its own login allows, and secrets are shown nowhere.

use std::fs;

use crate::renewal::FOREVER;
use crate::support::*;

const GRANTS: &str = "+pttl +time +watch +multi +exec +pexpireat +select";

#[test]
fn renewal_uses_the_clients_login_and_database() {
    let redis = Redis::with("requirepass secret; user app on >pw ~k* +@all -@scripting -@dangerous");
    let sidecar = Sidecar::start(&redis, &format!("--hot k* {FOREVER}"));
    let logins = [
        "AUTH secret",
        "AUTH app pw; SELECT 3",
        "HELLO 3 AUTH app pw SETNAME x; SELECT 9",
        "AUTH app pw; MULTI; SELECT 1; EXEC",
    ];
    for login in logins {
        Sidecar::assert_renews(sidecar.client().must(login), "k");
    }
}

#[test]
fn a_login_in_the_url_is_never_lent_or_shown() {
    let redis = Redis::with(&format!(
        "requirepass secret; user warm on >p@ss/w0rd%41 ~* {GRANTS}; user app on >pw ~* +get +set +pttl"
    ));
    let upstream = format!("--upstream redis://warm:p%40ss%2Fw0rd%2541@127.0.0.1:{}", redis.port);
    let sidecar =
        Sidecar::launch(keepwarm(&format!("{upstream} --hot * {FOREVER} --local-cache 1s --log-level debug")));
    Sidecar::assert_renews(sidecar.client().must("AUTH app pw"), "k");
    assert!(sidecar.client().say("GET k").starts_with("-NOAUTH"));
    let mut shown =
        ["/", "/status", "/hotkeys", "/metrics", "/readyz"].map(|path| sidecar.get(path).1).concat() + &sidecar.log();
    shown += &run(&mut keepwarm(&format!("{upstream} check"))).1;
    shown += &run(keepwarm("--help").env("KEEPWARM_UPSTREAM", "redis://:w0rd@host")).1;
    assert!(!shown.contains("w0rd"), "{shown}");
}

#[test]
fn a_failed_login_is_never_taken_for_the_clients() {
    let redis = Redis::with("user weak on >pw ~* +get +ping +select; user strong on >pw ~* +@all");
    let sidecar = Sidecar::start(&redis, &format!("--hot * {FOREVER}"));
    redis.client().must("SELECT 1; SET k v EX 60");
    let mut client = sidecar.client();
    // Redis 8 does not answer this AUTH, so the +OK of SELECT comes in its place.
    client.must("AUTH weak pw").send("PING; AUTH strong wrong; SELECT 1; GET k; GET k; PING end");
    while client.read().to_string() != "end" {}
    assert_eq!(client.say("GET k; GET k"), "v; v");
    Sidecar::assert_renews(&mut sidecar.client(), "last");
    assert_eq!(sidecar.count("renewals_failed.login"), 0);
    assert!(redis.client().int("SELECT 1; TTL k") <= 60);
}

#[test]
fn a_rotated_password_file_is_read_again() {
    let redis = Redis::with(&format!("user warm on >first ~* {GRANTS}"));
    let file = redis.folder.path().join("password");
    fs::write(&file, "\u{feff}first\r\n").unwrap();
    let upstream =
        format!("--upstream redis://warm@127.0.0.1:{} --upstream-password-file {}", redis.port, file.display());
    let sidecar = Sidecar::launch(keepwarm(&format!("{upstream} --hot * {FOREVER}")));
    Sidecar::assert_renews(&mut sidecar.client(), "a");
    fs::write(&file, "second\n").unwrap();
    assert_eq!(redis.client().int("ACL SETUSER warm resetpass >second; CLIENT KILL USER warm"), 1);
    Sidecar::assert_renews(&mut sidecar.client(), "b");
}

#[test]
fn a_fresh_token_takes_over_and_the_old_one_is_forgotten() {
    let redis = Redis::with("user app on >token1 ~* +@all");
    let sidecar = Sidecar::start(&redis, &format!("--hot * {FOREVER}"));
    let (mut client, mut admin) = (sidecar.client(), redis.client());
    Sidecar::assert_renews(client.must("AUTH app token1"), "a");
    let old = Redis::own_connections(&mut admin).remove(0).split(' ').next().unwrap().to_owned() + " ";
    admin.must("ACL SETUSER app resetpass >token2");
    Sidecar::assert_renews(client.must("AUTH app token2"), "b");
    eventually("the old login's connection closes", || {
        !Redis::own_connections(&mut admin).iter().any(|line| line.starts_with(&old))
    });
}

#[test]
fn a_setup_that_would_lend_rights_is_refused() {
    let authority = Authority::create();
    let check = |flags: &str| run(&mut keepwarm(&format!("check --offline --listen 0.0.0.0:6380 {flags}")));
    let lending = format!(
        "--upstream rediss://192.0.2.1 --upstream-tls-ca-file {} {}",
        authority.file("ca.pem"),
        authority.flags("upstream")
    );
    let certified = format!("{} --listen-tls-client-ca-file {}", authority.flags("listen"), authority.file("ca.pem"));
    let unsafe_setups = [
        ("--upstream 127.0.0.1:6379", "protected mode"),
        ("--upstream localhost", "protected mode"),
        ("--upstream redis://[::ffff:127.0.0.1]", "protected mode"),
        ("--upstream unix:/run/redis.sock", "protected mode"),
        (&lending, "lend keepwarm's client certificate"),
    ];
    for (flags, cause) in unsafe_setups {
        let (code, output) = check(flags);
        assert!(code == 2 && output.contains(cause), "{flags}: {output}");
        assert_eq!(check(&format!("{flags} --allow-remote-clients")).0, 0);
        assert_eq!(check(&format!("{flags} {certified}")).0, 0);
    }
    assert_eq!(check("--upstream 192.0.2.1").0, 0);
    assert_eq!(run(&mut keepwarm("--listen 0.0.0.0:0 --admin off --upstream 127.0.0.1:1")).0, 2);
}
