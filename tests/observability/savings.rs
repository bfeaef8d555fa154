//! The loads that keepwarm says it saved, against the same traffic without it.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use rand::distr::{Distribution, weighted::WeightedIndex};
use rand::{RngExt, SeedableRng, rngs::SmallRng};

use crate::support::*;

const SECONDS: u64 = 8;

/// How an application tells that a value which Redis still has is too old.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Schedule {
    None,
    /// As Keyv does: the expiry is in a JSON envelope, and an old value is deleted.
    Envelope,
    /// As dogpile.cache does: it is in a form that says nothing, and an old value is overwritten.
    Opaque,
}

#[derive(Clone, Copy)]
struct Workload {
    keys: u32,
    ttl: Duration,
    load_time: Duration,
    readers: u64,
    reads_per_second: u64,
    schedule: Schedule,
}

const MANY_KEYS: Workload = Workload {
    keys: 2000,
    ttl: ms(500),
    load_time: ms(15),
    readers: 16,
    reads_per_second: 800,
    schedule: Schedule::None,
};

const FEW_HOT_KEYS: Workload =
    Workload { keys: 4, ttl: ms(1500), load_time: ms(100), readers: 50, reads_per_second: 300, ..MANY_KEYS };

impl Workload {
    /// Reads a key, and loads it if need be. Returns whether it did.
    fn visit(&self, client: &mut Client, key: &str) -> bool {
        let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis();
        let expiry = client.say(&format!("GET {key}")).replace(|letter: char| !letter.is_ascii_digit(), "");
        match expiry.parse::<u128>() {
            Ok(expiry) if self.schedule == Schedule::None || now() < expiry => return false,
            Ok(_) if self.schedule == Schedule::Envelope => _ = client.must(&format!("DEL {key}")),
            _ => {}
        }
        sleep(self.load_time);
        let expiry = now() + self.ttl.as_millis();
        let value = match self.schedule {
            Schedule::Envelope => format!(r#"{{"value":"v","expires":{expiry}}}"#),
            Schedule::None | Schedule::Opaque => expiry.to_string(),
        };
        client.must(&format!("SET {key} {value} PX {}", self.ttl.as_millis()));
        true
    }

    /// Reads Zipf keys through these ports, on a fixed schedule. Returns the loads.
    fn loads(&self, ports: &[u16], db: usize) -> u64 {
        let zipf = &WeightedIndex::new((1..=self.keys).map(|rank| 1.0 / f64::from(rank))).unwrap();
        let read = |seed| {
            let mut clients: Vec<_> = ports.iter().map(|&port| Client::connect(port)).collect();
            clients.iter_mut().for_each(|client| _ = client.must(&format!("SELECT {db}")));
            let (mut rng, start, mut loads) = (SmallRng::seed_from_u64(seed), Instant::now(), 0);
            for turn in 0..SECONDS * self.reads_per_second / self.readers {
                let due = start + Duration::from_millis(1000 * (turn * self.readers + seed) / self.reads_per_second);
                sleep(due.saturating_duration_since(Instant::now()));
                let (key, choice) = (zipf.sample(&mut rng), rng.random::<u32>() as usize);
                loads += u64::from(self.visit(&mut clients[choice % ports.len()], &format!("item:{key}")));
            }
            loads
        };
        scope(|scope| {
            let readers: Vec<_> = (0..self.readers).map(|seed| scope.spawn(move || read(seed))).collect();
            readers.into_iter().map(|reader| reader.join().unwrap()).sum()
        })
    }

    /// The loads through each fleet, and last without any, all at the same time.
    fn compare(&self, redis: &Redis, fleets: &[Vec<Sidecar>]) -> Vec<u64> {
        scope(|scope| {
            let ports = fleets.iter().map(|fleet| Vec::from_iter(fleet.iter().map(|sidecar| sidecar.port)));
            let ports = ports.chain([vec![redis.port]]).enumerate();
            let runs = Vec::from_iter(ports.map(|(db, ports)| scope.spawn(move || self.loads(&ports, db))));
            runs.into_iter().map(|run| run.join().unwrap()).collect()
        })
    }
}

fn fleet(redis: &Redis, size: usize, flags: &str) -> Vec<Sidecar> {
    Vec::from_iter((0..size).map(|_| Sidecar::start(redis, &format!("--hot item:* --threads 1 {flags}"))))
}

fn total(fleet: &[Sidecar], metric: &str) -> u64 {
    fleet.iter().map(|sidecar| sidecar.count(metric)).sum()
}

#[test]
fn protection_alone_claims_what_it_saves_net_of_early_refreshes_and_checks() {
    let redis = Redis::start();
    let rule = "--max-keep 0s --stampede-protection";
    let fleets = [fleet(&redis, 1, rule), fleet(&redis, 3, rule), fleet(&redis, 1, &format!("{rule} --dry-run"))];
    let loads = FEW_HOT_KEYS.compare(&redis, &fleets);
    let cases = [(0, "loads_saved", 0), (1, "loads_saved", 1), (2, "dry_run_loads_saved", 0)];
    let ratios = cases.map(|(fleet, metric, live)| {
        let (claimed, saved) = (total(&fleets[fleet], metric), loads[3] - loads[live]);
        println!("{metric} on {}: {claimed} claimed, {saved} saved of {} loads", fleets[fleet].len(), loads[3]);
        claimed as f64 / saved as f64
    });
    assert!(ratios.iter().all(|ratio| (0.5..=1.5).contains(ratio)), "{ratios:?}");
    assert!(total(&fleets[0], "loads_saved.refresh") > 0);
}

#[test]
fn renewal_claims_nothing_for_an_application_that_keeps_its_own_schedule() {
    for schedule in [Schedule::Envelope, Schedule::Opaque] {
        let redis = Redis::start();
        let fleets = [fleet(&redis, 1, "--max-keep 1h")];
        let loads = Workload { keys: 200, reads_per_second: 200, schedule, ..MANY_KEYS }.compare(&redis, &fleets);
        let claimed = total(&fleets[0], "loads_saved");
        println!("{schedule:?}: {claimed} claimed, {} loads against {}", loads[0], loads[1]);
        assert!(total(&fleets[0], "renewals") > 0 && claimed * 50 <= loads[1], "{schedule:?}: {claimed} claimed");
    }
}

#[test]
fn a_fixed_pool_of_workers_is_credited_with_no_more_than_it_could_have_loaded() {
    let redis = Redis::start();
    let fleets = ["0s", "1h"].map(|keep| fleet(&redis, 1, &format!("--max-keep {keep} --stampede-protection")));
    let pool = Workload { keys: 1, readers: 4, reads_per_second: 200, load_time: ms(200), ..FEW_HOT_KEYS };
    let loads = pool.compare(&redis, &fleets);
    for (fleet, left) in fleets.iter().zip(&loads) {
        let (claimed, saved) = (total(fleet, "loads_saved"), loads[2] - left);
        println!("four workers: {claimed} claimed, {saved} saved of {} loads", loads[2]);
        assert!(claimed > 0 && claimed <= saved * 3 / 2, "{claimed} claimed, and {saved} saved");
    }
}

#[test]
fn a_field_that_is_absent_is_no_load() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, "--hot item:* --max-keep 0s --stampede-protection");
    let mut client = sidecar.client();
    client.must("HSET item:1 a 1; HGET item:1 a");
    (0..5).for_each(|_| assert_eq!(client.say("HGET item:1 b"), "nil"));
    sleep(ms(600));
    assert_eq!(sidecar.count("loads_saved"), 0);
}

#[test]
fn loads_saved_is_near_the_true_difference_on_one_sidecar_on_five_and_in_a_dry_run() {
    let redis = Redis::start();
    let start = |size, flags| fleet(&redis, size, &format!("--max-keep 8s --stampede-protection {flags}"));
    let fleets = [start(1, ""), start(5, ""), start(1, "--dry-run"), start(5, "--dry-run")];
    let loads = MANY_KEYS.compare(&redis, &fleets);
    let total = |fleet: usize, metric| total(&fleets[fleet], metric);
    let cases = [
        ("one sidecar", total(0, "loads_saved"), loads[0], 0.7..=1.3),
        ("five sidecars", total(1, "loads_saved"), loads[1], 0.5..=2.0),
        ("a dry run on one", total(2, "dry_run_loads_saved"), loads[0], 0.7..=1.3),
        ("a dry run on five", total(3, "dry_run_loads_saved"), loads[1], 0.5..=2.0),
    ];
    let ratios = cases.map(|(name, claimed, left, bounds)| {
        let saved = loads[4] - left;
        println!("{name}: {claimed} claimed, {saved} saved of {} loads", loads[4]);
        (claimed as f64 / saved as f64, bounds)
    });
    assert!(ratios.iter().all(|(ratio, bounds)| bounds.contains(ratio)), "{ratios:?}");
    assert_eq!([total(0, "dry_run_loads_saved"), total(2, "loads_saved"), total(2, "stale_reads")], [0; 3]);
    let (live, dry) = (fleets[0][0].json("/status"), fleets[2][0].json("/status"));
    for stalest in [&live["live"]["max_staleness"], &dry["dry_run"]["max_staleness"]] {
        assert!((4.0..=8.0).contains(&stalest.as_f64().unwrap()), "{stalest}");
    }
}

#[test]
fn a_rule_that_cannot_renew_claims_nothing() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, "--hot item:* --max-keep 1h");
    redis.client().must("ACL SETUSER default -pexpireat");
    let (mut client, mut loads) = (sidecar.client(), 0);
    eventually("the key has expired a few times", || {
        if client.say("GET item:1") != "value" {
            client.must("SET item:1 value PX 300");
            loads += 1;
        }
        loads > 4
    });
    assert!(sidecar.count("renewals_failed.noperm") > 0);
    assert_eq!([sidecar.count("loads_saved"), sidecar.count("stale_reads")], [0, 0]);
}
