//! How long `suggest`, `top` and the status page take when the traffic has more patterns than keepwarm keeps.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::support::{Redis, Sidecar, keepwarm, ms, run};

const PATTERNS: u32 = 10_000;

pub fn print() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, "");
    let mut client = sidecar.client();
    // Each name is a word of its own, such as `lmn` for 123.
    let name = |kind: u32| String::from_iter(kind.to_string().bytes().map(|digit| char::from(digit - b'0' + b'k')));
    for kinds in Vec::from_iter(0..PATTERNS).chunks(25) {
        let for_each = |command: &str| String::from_iter(kinds.iter().map(|&kind| command.replace('#', &name(kind))));
        client.must(&for_each("GET #:1; GET #:1; GET #:1; GET #:1; GET #:2;"));
        sleep(ms(20));
        client.must(&for_each("SET #:1 value EX 60;").repeat(4));
    }
    sleep(ms(1500));
    println!("\n| with {PATTERNS} patterns | time |\n|---|--:|");
    for command in ["suggest", "top"] {
        let command_line = format!("{command} --admin {}", sidecar.admin);
        println!("| `{command}` | {:.0?} |", median(|| assert_eq!(run(&mut keepwarm(&command_line)).0, 0)));
    }
    println!("| The page's `/status` | {:.0?} |", median(|| assert_eq!(sidecar.get("/status").0, 200)));
}

fn median(work: impl Fn()) -> Duration {
    let mut times = [(); 5].map(|()| {
        let start = Instant::now();
        work();
        start.elapsed()
    });
    times.sort();
    times[2]
}
