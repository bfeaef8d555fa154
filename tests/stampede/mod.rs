//! Stampede protection on real servers. The simulation has the timing, and the comparison has real clients.

mod leases;
mod ordering;
mod reads;
mod waits;

use std::ops::Range;
use std::thread::sleep;

use crate::support::*;

/// So long a limit that a wait which ends has not timed out.
const RULE: &str = "--hot * --max-keep 0s --stampede-protection --hold-misses 1m";

/// The same with no lease.
const ALONE: &str = "--hot * --max-keep 0s --hold-misses 1m";

/// Keys whose loads begin when a test does, and end whenever it needs another slow one.
fn lessons(range: Range<i64>, value: &str) -> String {
    range.map(|n| format!(" {{b}}lesson:{n} {value}")).collect()
}

/// Begins many loads on each sidecar. Those that end from now on take two seconds or more, so that no other load is
/// overdue while a test arranges its readers.
fn teach_slow_loads(sidecars: &[&Sidecar]) {
    sidecars.iter().for_each(|sidecar| _ = sidecar.client().must(&format!("MGET{}", lessons(0..120, ""))));
    sleep(ms(2000));
    sidecars.iter().for_each(|sidecar| end_lessons(sidecar, 0));
}

/// Ends enough slow loads to be the median.
fn end_lessons(sidecar: &Sidecar, round: i64) {
    sidecar.client().must(&format!("MSET{}", lessons(8 * round..8 * round + 8, "v")));
}

fn patient_sidecar(redis: &Redis, flags: &str) -> Sidecar {
    let sidecar = Sidecar::start(redis, flags);
    teach_slow_loads(&[&sidecar]);
    sidecar
}

/// Gives a key a hit on each sidecar, and deletes it behind their backs.
fn lose_hot_key(redis: &Redis, sidecars: &[&Sidecar], key: &str) {
    let round = redis.client().int(&format!("SET {key} old; INCR rounds"));
    sidecars.iter().for_each(|sidecar| end_lessons(sidecar, round));
    sidecars.iter().for_each(|sidecar| assert_eq!(sidecar.client().say(&format!("GET {key}")), "old"));
    redis.client().must(&format!("DEL {key}"));
}

#[track_caller]
fn held(sidecar: &Sidecar, count: u64) {
    eventually("that many reads are held", || sidecar.count("held_reads") == count);
}

/// Sends a read that has to wait, behind those that wait already.
#[track_caller]
fn waiter(sidecar: &Sidecar, mut client: Client, read: &str) -> Client {
    let before = sidecar.count("held_reads");
    client.send(read);
    held(sidecar, before + 1);
    client
}

/// Loses a hot key, and has one reader take its miss and a second wait first in line. That one will be the
/// checker, so any later waiter gets the value. Returns both.
fn begin_load(redis: &Redis, sidecar: &Sidecar, key: &str) -> [Client; 2] {
    lose_hot_key(redis, &[sidecar], key);
    let (mut loader, read) = (sidecar.client(), format!("GET {key}"));
    assert_eq!(loader.say(&read), "nil");
    [loader, waiter(sidecar, sidecar.client(), &read)]
}

/// The next replies, joined as by [`Client::say`].
fn replies(client: &mut Client, count: usize) -> String {
    (0..count).map(|_| client.read().to_string()).collect::<Vec<_>>().join("; ")
}
