//! Promise 6: whatever clients do, memory stays bounded, and comes back.
#![cfg(target_os = "linux")]

use std::io::{Read, Write, copy, repeat, sink};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::sleep;

use crate::support::*;

const RULE: &str = "--hot * --max-keep 1h --threads 2";

/// In KiB.
const BOUND: u64 = 64 << 10;

fn assert_bounded(sidecar: &Sidecar) {
    let peak = sidecar.process.status("VmHWM");
    assert!(peak < BOUND, "the peak was {peak} KiB");
}

#[test]
fn a_200_mb_value_streams_both_ways() {
    const SIZE: u64 = 200_000_000;
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, &format!("{RULE} --jitter 10% --local-cache 1s --hold-misses 1s"));
    let mut client = sidecar.client();
    client.write(format!("*5\r\n$3\r\nSET\r\n$1\r\nk\r\n${SIZE}\r\n").as_bytes()).unwrap();
    copy(&mut repeat(b'x').take(SIZE), client.0.get_mut()).unwrap();
    client.write(b"\r\n$2\r\nEX\r\n$2\r\n60\r\n").unwrap();
    assert_eq!(client.read().to_string(), "OK");
    client.send("GET k; ECHO end");
    let reply = SIZE + "$200000000\r\n\r\n".len() as u64;
    assert_eq!(copy(&mut (&mut client.0).take(reply), &mut sink()).unwrap(), reply);
    assert_eq!(client.read().to_string(), "end");
    assert_bounded(&sidecar);
}

#[test]
fn a_client_that_never_reads_and_a_huge_declared_length_cost_little() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, &format!("{RULE} --local-cache 1s"));
    let mut stalled = sidecar.client();
    stalled.call(["SET", "k", &"x".repeat(1 << 20)]);
    eventually("it is cached", || stalled.say("GET k").len() == 1 << 20 && sidecar.count("local_hits") > 0);
    stalled.send(&("GET k;".repeat(200) + "SET done 1"));
    let mut boaster = sidecar.client();
    boaster.write(b"*1000000\r\n$3\r\nSET\r\n$500000000\r\nabc").unwrap();
    eventually("the server has run it all", || sidecar.client().say("GET done") == "1");
    assert_bounded(&sidecar);
}

#[test]
fn a_million_requests_before_any_reply_are_all_answered_in_order() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, &format!("{RULE} --hold-misses 1s"));
    let mut client = sidecar.client();
    client.must("SET k a-value-long-enough-to-fill-the-buffers");
    let requests =
        [request(["GET", "k"]), request(["INCR", "n"]), request(["MGET", "k", "none"]), request(["PING"])].concat();
    client.write(&requests.repeat(250_000)).unwrap();
    for n in 1..=250_000 {
        let replies = [(); 4].map(|()| client.read());
        assert!(replies[1].int() == n && replies[2].items()[1] == Reply::Null);
    }
    Sidecar::assert_renews(&mut client, "after");
    assert_eq!(sidecar.count("plain_pipes"), 0);
    assert_bounded(&sidecar);
}

#[test]
fn half_a_million_hot_keys_are_shed_and_a_truly_hot_one_is_renewed() {
    let redis = Redis::start();
    // With the worker's replies held up, the keys come faster than they can be checked on any machine.
    let is_flooding = Arc::new(AtomicBool::new(true));
    let flooding = is_flooding.clone();
    let tap =
        Tap::start(redis.port, move |is_own, _, _| sleep(ms(if is_own && flooding.load(SeqCst) { 200 } else { 0 })));
    let sidecar = Sidecar::at(tap.port, RULE);
    redis.client().must("DEBUG POPULATE 500000");
    let mut client = sidecar.client();
    for batch in 0..100 {
        let keys = (0..5000).map(|n| format!("key:{}", batch * 5000 + n));
        let values = client.call(["MGET".to_owned()].into_iter().chain(keys));
        assert_eq!(values.items()[4999].to_string(), format!("value:{}", batch * 5000 + 4999));
    }
    assert_eq!(sidecar.count("hits"), 500_000);
    is_flooding.store(false, SeqCst);
    Sidecar::assert_renews(&mut client, "hot");
    eventually("every key was checked or shed", || sidecar.count("checks") + sidecar.count("renewals_shed") >= 500_000);
    assert!(sidecar.count("renewals_shed") > 100_000);
    assert_bounded(&sidecar);
}

#[test]
fn an_idle_connection_costs_under_8_kib_even_after_a_burst() {
    const CLIENTS: u64 = 1000;
    rlimit::increase_nofile_limit(4096).unwrap();
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, RULE);
    Sidecar::assert_renews(&mut sidecar.client(), "k");
    let before = sidecar.process.status("RssAnon");
    let (burst, mut clients) = (format!("MGET {}", "k ".repeat(2000)), Vec::new());
    for _ in 0..CLIENTS {
        let mut socket = Client::socket(sidecar.port).unwrap();
        socket.write_all(&request(burst.split_whitespace())).unwrap();
        socket.read_exact(&mut [0; "*2000\r\n".len() + 2000 * "$1\r\nv\r\n".len()]).unwrap();
        clients.push(socket);
    }
    eventually("memory has fallen", || sidecar.process.status("RssAnon").saturating_sub(before) < 8 * CLIENTS);
}

#[test]
fn a_request_allocates_nothing() {
    const ROUNDS: u64 = 1500;
    let redis = Redis::start();
    let mut source = keepwarm::config::Source::default();
    let upstream = format!("127.0.0.1:{}", redis.port);
    for (name, value) in [
        ("listen", "127.0.0.1:0"),
        ("upstream", &upstream),
        ("threads", "1"),
        ("pool", "true"),
        ("pattern", "k*"),
        // The checks of renewal allocate, in the background and once in a while.
        ("max_keep", "0s"),
    ] {
        source.overrides.set(keepwarm::config::Setting::named(name).unwrap(), String::new(), vec![value.to_owned()]);
    }
    let runtime = keepwarm::server::runtime().unwrap();
    let server = runtime.block_on(keepwarm::server::Server::start(source.load().unwrap())).unwrap();
    let port = server.address.to_string().rsplit(':').next().unwrap().parse().unwrap();
    let clients = [(); 16].map(|()| Client::connect(port));
    let run = |mut clients: [Client; 16]| {
        let load = runtime.spawn_blocking(move || {
            for _ in 0..ROUNDS {
                clients[0].must("SET k v EX 3600").must("GET none; MGET k other; PING");
                clients.iter_mut().for_each(|client| client.send("GET k"));
                clients.iter_mut().for_each(|client| assert_eq!(client.read().to_string(), "v"));
            }
            clients
        });
        runtime.block_on(load).unwrap()
    };
    // The first run opens the connections and sizes their buffers. Only this thread is counted, and it does nothing
    // but run the proxy.
    let clients = run(clients);
    let counted = allocation_counter::measure(|| std::mem::forget(run(clients)));
    assert!(server.proxy.traffic.counters.get(keepwarm::metrics::traffic::Stat::SharedRead) > 0);
    assert!(counted.count_total < ROUNDS / 10, "{} allocations", counted.count_total);
}

/// Sends `requests` over and over, and throws the replies away unless a BLPOP that comes first keeps them from coming.
fn flood(flags: &str, first: &str, requests: &str, times: usize) {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, &format!("--threads 2 {flags}"));
    let (mut socket, bytes) = (Client::socket(sidecar.port).unwrap(), Client::encode(requests));
    let mut replies = socket.try_clone().unwrap();
    std::thread::spawn(move || copy(&mut replies, &mut sink()));
    socket.write_all(&Client::encode(first)).unwrap();
    (0..times).for_each(|_| socket.write_all(&bytes).unwrap());
    eventually("all of it has been relayed", || sidecar.count("sent_bytes.server") >= (times * bytes.len()) as u64);
    assert_bounded(&sidecar);
}

#[test]
fn one_connection_cannot_pile_up_watches_logins_or_transactions() {
    for flags in ["", "--hot * --max-keep 1h --stampede-protection"] {
        flood(flags, "PING", &format!("WATCH {};", "k ".repeat(1000)), 8000);
        flood(flags, "BLPOP q 0", &format!("AUTH {0} {0}", "x".repeat(16_000)), 3000);
        flood(
            flags,
            "BLPOP q 0",
            &format!("MULTI; SELECT 1; {} EXEC", format!("GET {};", "k".repeat(16_000)).repeat(120)),
            50,
        );
    }
}

#[test]
fn pressure_on_memory_passes_and_leaves_no_connection_in_passthrough() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, RULE);
    let reads = format!("GET {};", "k".repeat(20)).repeat(1000) + "PING;";
    let mut clients = [(); 8].map(|()| sidecar.client());
    clients.iter_mut().for_each(|client| client.send("BLPOP q 0"));
    // Valkey 9.1 can stall for good on a long pipeline that it reads together with a command which blocks.
    eventually("all are blocked", || redis.client().say("INFO clients").contains("blocked_clients:8"));
    for _ in 0..60 {
        clients.iter_mut().for_each(|client| client.send(&reads));
    }
    let sent = 8 * 60 * Client::encode(&reads).len() as u64;
    eventually("all of it has been relayed", || sidecar.count("sent_bytes.server") >= sent);
    assert!(sidecar.count("buffered_bytes") > 12 << 20);
    for _ in 0..8 {
        redis.client().must("RPUSH q go");
    }
    for client in &mut clients {
        (0..=60 * 1001).for_each(|_| drop(client.read()));
    }
    assert_eq!(sidecar.count("plain_pipes"), 0);
    Sidecar::assert_renews(&mut clients[7], "after");
}

#[test]
fn many_stalled_writers_share_one_budget_and_then_stream() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, &format!("{RULE} --jitter 10%"));
    let write = request(["SET", "k", &"x".repeat(3_900_000), "EX", "1000"]);
    let (most, rest) = write.split_at(write.len() - 100);
    let mut writers = [(); 80].map(|()| sidecar.client());
    writers.iter_mut().for_each(|writer| writer.write(most).unwrap());
    for writer in &mut writers {
        writer.write(rest).unwrap();
        assert_eq!(writer.read().to_string(), "OK");
    }
    assert_bounded(&sidecar);
    eventually("the budget is free again", || sidecar.count("buffered_bytes") == 0);
}

#[test]
fn many_slow_readers_of_the_local_cache_share_one_budget() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, &format!("{RULE} --local-cache 1h"));
    redis.client().call(["SET", "k", &"x".repeat(500_000)]);
    let mut readers = [(); 100].map(|()| sidecar.client());
    eventually("it is cached", || readers[0].say("GET k").len() == 500_000 && sidecar.count("local_hits") > 0);
    for reader in &mut readers {
        reader.must("GET k");
        (0..5).for_each(|_| reader.send(&"GET k;".repeat(4)));
    }
    eventually("they have stalled", || sidecar.count("buffered_bytes") > 8 << 20);
    assert!(readers.iter_mut().step_by(10).all(|reader| (0..20).all(|_| reader.read().to_string().len() == 500_000)));
    assert_bounded(&sidecar);
}

#[test]
fn the_work_of_matching_one_key_is_bounded_however_many_patterns_there_are() {
    use keepwarm::rules::{Matcher, Verdict};

    let rules =
        (0..1000).map(|n| crate::properties::rule(&[("pattern", &format!("*:tenant{n}:*:page")), ("max_keep", "1h")]));
    let rules: Vec<_> = rules.flatten().collect();
    let matcher = Matcher::new(&rules).unwrap();
    let hostile: String = (0..1000).map(|n| format!(":tenant{n}")).chain([":x".to_owned()]).collect();
    let allocations =
        allocation_counter::measure(|| assert_eq!(matcher.find(Some(0), b"a:tenant999:7:page"), Verdict::Rule(999)));
    assert_eq!((allocations.count_total, matcher.find(Some(0), hostile.as_bytes())), (0, Verdict::Unmatched));
}
