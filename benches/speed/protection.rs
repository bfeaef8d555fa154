//! What stampede protection costs an application that loads what it misses, and how soon waiters get a value.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use rand::distr::{Distribution, weighted::WeightedIndex};
use rand::{SeedableRng, rngs::SmallRng};

use crate::loads;
use crate::pin;
use crate::proxies::{Contender, Servers};
use crate::support::{Client, Redis, Sidecar, eventually, ms};

const RULE: &str = "--hot item:* --max-keep 0s --stampede-protection --threads 1";

/// With these, about a fifth of the reads miss.
const KEYS: u32 = 20_000;
const READS_PER_SECOND: u64 = 4000;
const TTL_MS: u64 = 5000;

const READERS: u64 = 40;
const LOAD_TIME: Duration = ms(5);
const WARM_UP: Duration = ms(5000);
const RUN: Duration = ms(10_000);

pub fn print() {
    println!("\n| through | misses | proxy CPU, µs per read | GET p50 | GET p99 |\n|---|--:|--:|--:|--:|");
    let load = &loads::all()[0];
    let servers = Servers::start(load);
    println!("| nothing | {} |", cache_aside(servers.port, || Duration::ZERO));
    let servers = Servers::start(load);
    let haproxy = Contender::HaProxy.start(load, &servers).unwrap();
    println!("| HAProxy | {} |", cache_aside(haproxy.port, || haproxy.cpu()));
    let servers = Servers::start(load);
    let sidecar = start(servers.port, "");
    println!("| keepwarm | {} |", cache_aside(sidecar.port, || sidecar.process.cpu()));

    println!("\n| waiters | from the write to the last reply: median, worst of 9 |\n|--:|--:|");
    for waiters in [10, 5000] {
        let [median, worst] = release_times(waiters);
        println!("| {waiters} | {median:.1?}, {worst:.1?} |");
    }
}

fn start(upstream: u16, flags: &str) -> Sidecar {
    pin(&[0]);
    let sidecar = Sidecar::at(upstream, &format!("{RULE} {flags}"));
    pin(&[1]);
    sidecar
}

/// Reads Zipf(1.0) keys on a fixed schedule, and loads those that are missing. Returns a row of the table.
fn cache_aside(port: u16, proxy_cpu: impl Fn() -> Duration) -> String {
    let zipf = &WeightedIndex::new((1..=KEYS).map(|rank| 1.0 / f64::from(rank))).unwrap();
    let start = Instant::now();
    let read = |seed| {
        let (mut client, mut rng, mut reads) = (Client::connect(port), SmallRng::seed_from_u64(seed), Vec::new());
        let turns = (0..).map(|turn| Duration::from_micros(1_000_000 * (turn * READERS + seed) / READS_PER_SECOND));
        for due in turns.take_while(|&due| due < WARM_UP + RUN) {
            sleep(due.saturating_sub(start.elapsed()));
            let (key, sent) = (zipf.sample(&mut rng), Instant::now());
            let is_miss = client.say(&format!("GET item:{key}")) == "nil";
            reads.extend((due >= WARM_UP).then(|| (sent.elapsed(), is_miss)));
            if is_miss {
                sleep(LOAD_TIME);
                client.must(&format!("SET item:{key} value PX {TTL_MS}"));
            }
        }
        reads
    };
    let (cpu_before, mut reads) = scope(|scope| {
        let readers: Vec<_> = (0..READERS).map(|seed| scope.spawn(move || read(seed))).collect();
        sleep(WARM_UP);
        (proxy_cpu(), Vec::from_iter(readers.into_iter().flat_map(|reader| reader.join().unwrap())))
    });
    reads.sort();
    let cpu = (proxy_cpu() - cpu_before).as_secs_f64() * 1e6 / reads.len() as f64;
    let misses = 100 * reads.iter().filter(|(_, is_miss)| *is_miss).count() / reads.len();
    format!("{misses}% | {cpu:.1} | {:.0?} | {:.0?}", reads[reads.len() / 2].0, reads[reads.len() * 99 / 100].0)
}

fn release_times(waiters: usize) -> [Duration; 2] {
    let redis = Redis::with("maxclients 12000; tcp-backlog 4096");
    let sidecar = start(redis.port, "--hold-misses 1m");
    let mut loader = sidecar.client();
    let mut readers = Vec::from_iter((0..waiters).map(|_| sidecar.client()));
    // These loads are so slow that no waiter takes over while the others arrive.
    let slow = |value| String::from_iter((0..15).map(|number| format!(" item:slow:{number} {value}")));
    loader.must(&format!("MGET{}", slow("")));
    sleep(ms(1000));
    loader.must(&format!("MSET{}", slow("value")));
    let times = (0..9).map(|round| {
        let read = format!("GET item:{round}");
        loader.must(&format!("SET item:{round} old; {read}")).must(&format!("DEL item:{round}")).must(&read);
        readers.iter_mut().for_each(|reader| reader.send(&read));
        eventually("all wait", || sidecar.count("held_reads") == waiters as u64);
        let written = Instant::now();
        loader.send(&format!("SET item:{round} new"));
        readers.iter_mut().chain([&mut loader]).for_each(|reader| _ = reader.read());
        written.elapsed()
    });
    let mut times: Vec<_> = times.collect();
    times.sort();
    [times[4], times[8]]
}
