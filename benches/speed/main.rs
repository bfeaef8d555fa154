//! Runs keepwarm and its peers in turn under the same loads, and prints Markdown tables.
//!
//! `scripts/bench [WORD...]` keeps to the loads whose names hold one of the words. The proxy has the
//! first core to itself; the server and the load share the second. `ROUNDS` changes the number of rounds, and
//! `BASELINE` names another build of keepwarm to run beside this one.
#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

mod goals;
mod loads;
mod protection;
mod proxies;
mod renewal;
mod reports;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/support/mod.rs"]
mod support;

use loads::{Figures, Load};
use proxies::{Contender, Servers};
use rustix::thread::{CpuSet, sched_setaffinity};

/// Each contender runs each load this often, in turn with the others. The median run is reported.
const ROUNDS: usize = 5;

/// Keeps this thread, and the processes that it starts from now on, to these cores.
fn pin(cores: &[usize]) {
    let mut set = CpuSet::new();
    cores.iter().for_each(|&core| set.set(core));
    sched_setaffinity(None, &set).expect("the benchmark needs two cores");
}

fn main() {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let is_wanted = |name: &str| words.is_empty() || words.iter().any(|word| name.contains(word));
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    pin(&[1]);
    println!("Each cell: proxy CPU in µs per request / server CPU in µs per request / thousand requests a second.\n");
    let names = Contender::ALL.map(Contender::name).join(" | ");
    println!("| load | {names} | HAProxy ÷ keepwarm | RESP peer ÷ keepwarm | ÷ `pool` | ÷ `local_cache` |");
    println!("|{}", "---|".repeat(Contender::ALL.len() + 5));
    loads::all().iter().filter(|load| is_wanted(load.name)).for_each(|load| print_row(load, &compare(load)));
    if is_wanted("renewal") {
        renewal::print();
    }
    if is_wanted("loaders") {
        protection::print();
    }
    if is_wanted("reports") {
        reports::print();
    }
    if is_wanted("goals") {
        goals::print();
    }
}

type Row = [Option<Figures>; Contender::ALL.len()];

fn compare(load: &Load) -> Row {
    let rounds = std::env::var("ROUNDS").map_or(ROUNDS, |rounds| rounds.parse().unwrap());
    let servers = Servers::start(load);
    let mut runs = Contender::ALL.map(|_| Vec::new());
    for _ in 0..rounds {
        for (contender, runs) in Contender::ALL.into_iter().zip(&mut runs) {
            runs.extend(contender.start(load, &servers).map(|proxy| load.measure(&proxy, &servers)));
        }
    }
    runs.map(|mut runs| {
        runs.sort_by(|one, other| one.cpu.total_cmp(&other.cpu));
        runs.get(rounds / 2).copied()
    })
}

fn print_row(load: &Load, figures: &Row) {
    let cell = |figures: Option<Figures>| figures.map_or("–".to_owned(), |figures| figures.to_string());
    let [own, pool, local, _, haproxy, twemproxy, predixy] = figures.map(|figures| figures.map(|figures| figures.cpu));
    let peer = twemproxy.into_iter().chain(predixy).reduce(f64::min);
    let ratios = [haproxy.zip(own), peer.zip(own), peer.zip(pool), peer.zip(local)];
    let ratios = ratios.map(|pair| pair.map_or("–".to_owned(), |(theirs, ours)| format!("{:.2}", theirs / ours)));
    println!("| {} | {} | {} |", load.name, figures.map(cell).join(" | "), ratios.join(" | "));
}
