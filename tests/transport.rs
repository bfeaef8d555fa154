//! TLS, Unix sockets and IPv6, on both sides.

use std::fs;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use crate::renewal::FOREVER;
use crate::support::*;

#[test]
fn the_servers_certificate_is_verified() {
    let (authority, stranger) = (Authority::create(), Authority::create());
    let (_redis, port) = authority.redis(false);
    let start = |host: &str, flags: &str, system_roots: &Authority| {
        let mut command = keepwarm(&format!("--upstream rediss://{host}:{port} --hot * {FOREVER} {flags}"));
        command.env("SSL_CERT_FILE", system_roots.file("ca.pem"));
        Sidecar::launch(command)
    };
    let private = format!("--upstream-tls-ca-file {}", authority.file("ca.pem"));
    let renamed = format!("{private} --upstream-tls-server-name redis.test");
    for sidecar in [
        start("localhost", "", &authority),
        start("localhost", &private, &stranger),
        start("127.0.0.1", &renamed, &stranger),
    ] {
        Sidecar::assert_renews(&mut sidecar.client(), "k");
    }
    for sidecar in [start("localhost", "", &stranger), start("127.0.0.1", &private, &authority)] {
        let refusal = sidecar.client().say("PING");
        assert!(
            refusal.starts_with("-ERR keepwarm cannot reach the server: TLS: invalid peer certificate"),
            "{refusal}"
        );
    }
}

#[test]
fn both_sides_can_require_certificates() {
    let (authority, stranger) = (Authority::create(), Authority::create());
    let ((_redis, port), ca) = (authority.redis(true), authority.file("ca.pem"));
    let upstream =
        format!("--upstream rediss://localhost:{port} --upstream-tls-ca-file {ca} {}", authority.flags("upstream"));
    let listen = format!("{} --listen-tls-client-ca-file {ca}", authority.flags("listen"));
    let sidecar = Sidecar::launch(keepwarm(&format!("{upstream} {listen} --hot * {FOREVER}")));
    let (mut client, value) = (authority.client(sidecar.port, Some(&authority)), "x".repeat(5 << 20));
    Sidecar::assert_renews(&mut client, "k");
    assert!(client.call(["ECHO", &value]) == Reply::Text(value));
    for identity in [None, Some(&stranger)] {
        assert!(authority.client(sidecar.port, identity).try_all("PING").is_err());
    }
    sidecar.await_count("connections_closed.tls", 2);
}

#[test]
fn a_reload_takes_new_certificates_and_keeps_connections() {
    let (old, new, redis) = (Authority::create(), Authority::create(), Redis::start());
    let toml = format!("[listen_tls]\ncert_file = '{}'\nkey_file = '{}'", old.file("leaf.pem"), old.file("leaf.key"));
    let sidecar = Sidecar::configured(&redis, &toml);
    let mut connected = old.client(sidecar.port, None);
    connected.must("PING");
    fs::copy(new.file("leaf.pem"), old.file("leaf.pem")).unwrap();
    sidecar.reload(&toml);
    assert!(sidecar.log().contains("cannot be used with"));
    old.client(sidecar.port, None).must("PING");
    let key = fs::read_to_string(new.file("leaf.key")).unwrap();
    fs::write(old.file("leaf.key"), format!("\u{feff}{}", key.replace('\n', "\r\n"))).unwrap();
    sidecar.reload(&toml);
    new.client(sidecar.port, None).must("PING");
    sidecar.reload("");
    assert!(sidecar.log().contains("needs a restart") && sidecar.client().try_all("PING").is_err());
    assert_eq!(connected.say("PING"), "PONG");
}

#[test]
fn unix_sockets_work_on_both_sides_and_a_dead_ones_file_is_replaced() {
    let redis = Redis::with("unixsocket redis.sock");
    let [upstream, listen] =
        ["redis.sock", "keepwarm.sock"].map(|name| redis.folder.path().join(name).display().to_string());
    let flags = format!("--upstream unix:{upstream} --listen unix:{listen} --hot * {FOREVER}");
    drop(Sidecar::launch(keepwarm(&flags)));
    let mut sidecar = Sidecar::launch(keepwarm(&flags));
    assert!(run(&mut keepwarm(&format!("{flags} --admin off"))).1.contains("in use"));
    Sidecar::assert_renews(&mut Client::over(UnixStream::connect(&listen).unwrap()), "k");
    sidecar.process.signal(Signal::INT);
    assert!(sidecar.process.wait().success() && !fs::exists(&listen).unwrap());
}

#[test]
fn ipv6_addresses_work_on_both_sides() {
    // The mapped form of loopback works even where ::1 is switched off.
    let redis = Redis::start();
    let flags =
        format!("--listen [::ffff:127.0.0.1]:0 --upstream redis://[::ffff:127.0.0.1]:{} --hot * {FOREVER}", redis.port);
    let sidecar = Sidecar::launch(keepwarm(&flags));
    Sidecar::assert_renews(&mut Client::over(TcpStream::connect(("::ffff:127.0.0.1", sidecar.port)).unwrap()), "k");
}

#[test]
fn an_upstream_that_is_the_listener_is_refused() {
    let (code, output) = run(&mut keepwarm("check --offline --listen 127.0.0.1:6379 --upstream localhost:6379"));
    assert!(code == 2 && output.contains("own listen address"), "{output}");
}
