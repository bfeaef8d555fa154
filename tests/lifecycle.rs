//! Reloads, shutdown, probes and limits.

use std::io::Write;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::support::*;

const RULE: &str = "[[rule]]\npattern = 'k*'\nmax_keep = 'forever'\nrenew_below = '2m'\n";

#[test]
fn a_reload_changes_the_rules_and_keeps_connections() {
    let redis = Redis::start();
    let sidecar = Sidecar::configured(&redis, "");
    let mut client = sidecar.client();
    client.must("SELECT 4");
    sidecar.reload(RULE);
    Sidecar::assert_renews(&mut client, "k1");
    sidecar.reload(&RULE.replace("'2m'", "2"));
    assert!(sidecar.log().contains("keepwarm.toml:4: renew_below: 2 has no unit"));
    assert_eq!(sidecar.count("reloads_failed"), 1);
    Sidecar::assert_renews(&mut client, "k2");
    sidecar.reload(&format!("max_connections = 5\n{RULE}"));
    assert!(sidecar.log().contains("take effect at the next start"));
    assert_eq!(sidecar.count("renewals"), 2);

    sidecar.reload("");
    client.must("SET k3 v EX 60; GET k3; GET k3");
    sidecar.reload(RULE);
    Sidecar::assert_renews(&mut client, "k4");
    assert!(client.int("TTL k3") <= 60);
}

#[test]
fn sigterm_serves_through_the_drain_and_finishes_requests_in_flight() {
    let redis = Redis::start();
    let mut sidecar = Sidecar::start(&redis, "--drain 1m");
    let (mut idle, mut busy) = (sidecar.client(), sidecar.client());
    idle.must("PING");
    sidecar.process.signal(Signal::TERM);
    eventually("it is not ready", || sidecar.get("/readyz").0 == 503);
    assert_eq!([idle.say("PING"), sidecar.client().say("PING"), sidecar.get("/healthz").1], ["PONG", "PONG", "ok\n"]);
    busy.send("BLPOP q 0");
    eventually("it blocks", || redis.client().say("INFO clients").contains("blocked_clients:1"));
    sidecar.process.signal(Signal::TERM);
    assert!(idle.is_closed());
    redis.client().must("RPUSH q last");
    assert_eq!(busy.read().to_string(), "[q last]");
    assert!(sidecar.process.wait().success());
}

#[test]
fn the_drain_is_bounded_and_ends_early_without_clients() {
    let redis = Redis::start();
    let (mut bounded, mut unused) = (Sidecar::start(&redis, "--drain 200ms"), Sidecar::start(&redis, "--drain 1h"));
    let mut stuck = bounded.client();
    stuck.must("PING").send("BLPOP q 0");
    [&bounded, &unused].iter().for_each(|sidecar| sidecar.process.signal(Signal::TERM));
    assert!(bounded.process.wait().success() && unused.process.wait().success() && stuck.is_closed());
}

#[test]
fn health_ignores_the_server_and_readiness_does_not() {
    let mut redis = Redis::with("requirepass secret");
    let mut sidecar = Sidecar::start(&redis, "");
    let probe = |flags: &str| run(&mut keepwarm(&format!("health --admin {} {flags}", sidecar.admin))).0;
    let state = || (sidecar.get("/healthz").0, sidecar.get("/readyz").0, probe(""), probe("--ready"));
    eventually("it is ready", || state() == (200, 200, 0, 0));
    redis.process.signal(Signal::STOP);
    assert_eq!(state(), (200, 503, 0, 1));
    redis.process.kill();
    assert_eq!(state(), (200, 503, 0, 1));
    redis.restart();
    eventually("it is ready again", || state() == (200, 200, 0, 0));
    let mut without_admin = keepwarm(&format!("health --admin off --listen 127.0.0.1:{}", sidecar.port));
    assert_eq!(run(&mut without_admin).0, 0);
    sidecar.process.kill();
    assert_eq!(run(&mut without_admin).0, 1);
}

#[test]
fn the_connection_limit_refuses_with_the_servers_own_error() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, "--max-connections 1");
    let mut first = sidecar.client();
    first.must("PING");
    let mut second = sidecar.client();
    assert_eq!(second.say("PING"), "-ERR max number of clients reached");
    assert!(second.is_closed());
    drop(first);
    eventually("there is room again", || sidecar.client().say("PING") == "PONG");
}

#[test]
#[cfg(target_os = "linux")]
fn at_the_limit_on_open_files_a_new_client_is_refused_at_once() {
    let redis = Redis::start();
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -n 40 && exec \"$@\"", "sh"]).arg(binary()).args(["--threads", "1"]);
    limited.args(["--upstream", &format!("127.0.0.1:{}", redis.port)]);
    let sidecar = Sidecar::launch(limited);
    let mut served = sidecar.client();
    served.must("PING");
    let mut crowd: Vec<_> = (0..200).map(|_| sidecar.client()).collect();
    assert_eq!(crowd[199].read().to_string(), "-ERR max number of clients reached");
    assert_eq!(sidecar.client().read().to_string(), "-ERR max number of clients reached");
    sidecar.await_log("the limit on open files is reached");
    let before = sidecar.process.cpu();
    std::thread::sleep(ms(1000));
    assert!(sidecar.process.cpu() - before < ms(200), "it spins");
    assert_eq!(served.say("PING"), "PONG");
    drop(crowd);
    eventually("it recovers", || sidecar.client().try_all("PING").is_ok_and(|reply| reply[0].to_string() == "PONG"));
}

#[test]
#[cfg(target_os = "linux")]
fn threads_follow_the_allowed_cpus_unless_set() {
    let redis = Redis::start();
    let allowed = std::thread::available_parallelism().unwrap().get();
    assert_eq!(Sidecar::start(&redis, "").process.threads_named("worker").len(), allowed);
    let sidecar = Sidecar::start(&redis, "--threads 3");
    assert!((0..6).all(|_| sidecar.client().say("PING") == "PONG"));
    assert_eq!(sidecar.process.threads_named("worker").len(), 3);
}

#[test]
#[cfg(target_os = "linux")]
fn closed_connections_leave_no_file_open() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, "");
    let before = sidecar.process.open_files();
    for commands in ["PING", "SUBSCRIBE a", "BLPOP q 0", "MULTI", "MONITOR", "QUIT"] {
        sidecar.client().send(commands);
    }
    sidecar.await_count("connections_closed", 6);
    eventually("the files are closed", || sidecar.process.open_files() <= before);
}

#[test]
#[cfg(target_os = "linux")]
fn scrapes_and_reloads_take_no_time_from_the_threads_that_serve_clients() {
    let rules: String = (0..2000).map(|n| RULE.replace("k*", &format!("k{n}:*"))).collect();
    let redis = Redis::start();
    let sidecar = Sidecar::configured(&redis, &format!("threads = 1\n{rules}"));
    let spent = || (sidecar.process.cpu(), sidecar.process.threads_named("worker")[0]);
    let before = spent();
    assert_eq!(sidecar.count("rules"), 2000);
    sidecar.reload(&format!("threads = 1\n{}", rules.replace("2m", "3m")));
    let (all, worker) = (spent().0 - before.0, spent().1 - before.1);
    assert!(worker < all / 10, "the worker spent {worker:?} of {all:?}");
}

#[test]
fn a_log_that_nobody_reads_stops_neither_clients_nor_probes_nor_sigterm() {
    let (redis, folder) = (Redis::start(), tempfile::tempdir().unwrap());
    let file = folder.path().join("keepwarm.toml");
    std::fs::write(&file, RULE.repeat(100)).unwrap();
    let (_unread, mut pipe) = std::io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&pipe, true).unwrap();
    while pipe.write(&[b'\n'; 512]).is_ok() {}
    rustix::io::ioctl_fionbio(&pipe, false).unwrap();

    let mut command = keepwarm(&format!("--upstream 127.0.0.1:{} --config {} --drain 0s", redis.port, file.display()));
    command.stdout(pipe.try_clone().unwrap()).stderr(pipe);
    let mut sidecar = Sidecar::launch_unlogged(command);
    eventually("lines are dropped", || {
        sidecar.process.signal(Signal::HUP);
        sidecar.count("log_lines_dropped") > 0
    });
    Sidecar::assert_renews(&mut sidecar.client(), "k");
    assert_eq!((sidecar.get("/healthz").0, sidecar.get("/readyz").0), (200, 200));
    sidecar.process.signal(Signal::TERM);
    assert!(sidecar.process.wait().success());
}

/// The binary as systemd starts it for a socket unit: with the socket as descriptor 3.
fn activated(socket: OwnedFd, redis: &Redis) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", "LISTEN_FDS=1 LISTEN_PID=$$ exec \"$@\" 3<&0 </dev/null", "sh"]).arg(binary()).stdin(socket);
    command.args(["--upstream", &format!("127.0.0.1:{}", redis.port), "--drain", "100ms"]);
    command
}

#[test]
fn under_socket_activation_an_upgrade_refuses_no_connection() {
    let (redis, socket) = (Redis::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = socket.local_addr().unwrap().port();
    let start = || Sidecar::launch(activated(socket.try_clone().unwrap().into(), &redis));
    let (mut sidecar, served) = (start(), &AtomicUsize::new(0));
    assert_eq!(sidecar.port, port);
    let connection_per_request = |number| {
        move || {
            let mut client = Client::connect(port);
            // Some take a moment before their first request.
            std::thread::sleep(ms(5 * number as u64));
            assert_eq!(client.say("PING"), "PONG");
            served.fetch_add(1, Relaxed);
        }
    };
    under_load(4, connection_per_request, || {
        for _upgrade in 0..3 {
            sidecar.process.signal(Signal::TERM);
            assert!(sidecar.process.wait().success());
            sidecar = start();
            let before = served.load(Relaxed);
            eventually("the new process serves", || served.load(Relaxed) > before + 20);
        }
    });
}

#[test]
fn an_activated_socket_is_checked_like_any_and_outlasts_the_process() {
    let redis = Redis::start();
    let path = redis.folder.path().join("keepwarm.sock");
    let mut sidecar = Sidecar::launch(activated(UnixListener::bind(&path).unwrap().into(), &redis));
    let client = UnixStream::connect(&path).unwrap();
    client.set_read_timeout(Some(TIMEOUT)).unwrap();
    assert_eq!(Client::over(client).say("PING"), "PONG");
    sidecar.process.signal(Signal::INT);
    assert!(sidecar.process.wait().success() && path.exists());

    let (code, output) = run(&mut activated(TcpListener::bind("0.0.0.0:0").unwrap().into(), &redis));
    assert!(code == 2 && output.contains("protected mode"), "{output}");
    let (code, output) = run(&mut activated(std::net::UdpSocket::bind("127.0.0.1:0").unwrap().into(), &redis));
    assert!(code == 2 && output.contains("needs ListenStream"), "{output}");
}
