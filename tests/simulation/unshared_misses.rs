//! A miss of a key that nobody else wants costs nothing, and no flood of them takes protection from a hot key.

use std::time::Duration;

use rand::distr::Distribution;
use rand::distr::weighted::WeightedIndex;
use tokio::join;
use tokio::time::sleep;

use super::comparison::compare;
use super::stampede::after;
use super::world::{Crowd, Figures, Fleet, HOT, Library, Link, Setup, ms};

/// Asks the first process for 20,000 keys a second that are never written. Returns the most leases seen at once.
async fn crawl(fleet: &Fleet, lasts: Duration) -> usize {
    let client = fleet.processes[0].connect();
    let mut most_leases = 0;
    for batch in 0..lasts.as_millis() / 10 {
        let reads: String = (0..200).map(|index| format!("GET k:{};", 1_000_000 + 200 * batch + index)).collect();
        drop(client.send(&reads));
        sleep(ms(10)).await;
        if batch % 20 == 0 {
            most_leases = most_leases.max(fleet.world.server().store.leases().len());
        }
    }
    client.ask("PING").await;
    most_leases
}

#[test]
fn a_miss_of_a_new_key_adds_no_delay_and_under_a_tenth_of_a_command() {
    const MISSES: u64 = 200;
    compare(Library::KINDS).over(Link { delay: (1, 1), ..Link::LAN }).seeds(1).run(
        async |world, library| {
            let settings = "max_keep=0s stampede_protection=true";
            let setup = Setup { processes: 1, settings, load_time: ms(20), ..Setup::of(library) };
            let fleet = Fleet::start(&world, setup).await;
            for key in 0..MISSES {
                fleet.request(0, &format!("k:{}", 1000 + key)).await;
            }
            fleet.figures()
        },
        |pair, _| {
            pair.assert_no_harm();
            assert!(pair.protected.slowest_reply <= pair.direct.slowest_reply, "a miss was delayed");
            assert!(pair.protected.commands < pair.direct.commands + MISSES / 10, "it sent too many commands");
        },
    );
}

#[test]
fn a_crawler_costs_no_leases_and_pushes_out_neither_a_hot_key_nor_a_cool_off() {
    #[derive(Debug)]
    struct Flood {
        most_leases: usize,
        /// A hot key is deleted near the end of the flood.
        deletion: Figures,
        /// A row that was found missing before the flood is asked for again after it.
        absent_row: Figures,
    }

    compare([Library::REDIS_PY]).seeds(1).run(
        async |world, library| {
            let fleet = Fleet::start(&world, Setup { processes: 1, ..Setup::of(library) }).await;
            fleet.database.remove("k:404");
            fleet.serve_key(Crowd { per_second: 100.0, lasts: ms(1500) }, "k:404").await;
            fleet.figures();
            let (most_leases, ()) = join!(crawl(&fleet, ms(4000)), after(ms(3500), fleet.stampede(Crowd::USUAL, HOT)));
            let deletion = fleet.figures();
            fleet.serve_key(Crowd::USUAL, "k:404").await;
            Flood { most_leases, deletion, absent_row: fleet.figures() }
        },
        |pair, _| {
            let Flood { most_leases, deletion, absent_row } = pair.protected;
            assert!(most_leases < 200, "the crawler's misses took leases");
            assert!(deletion.commands < pair.direct.deletion.commands * 11 / 10, "they cost too many commands");
            assert!(deletion.failures == 0 && deletion.loads <= 3, "the hot key was not protected");
            assert_eq!(absent_row.waits, 0, "the absent row was waited for again");
        },
    );
}

#[test]
fn ordinary_misses_on_zipf_traffic_delay_under_one_in_twenty_replies_of_a_shared_connection() {
    compare([Library::IOREDIS]).seeds(1).run(
        async |world, library| {
            let fleet = Fleet::start(&world, Setup::of(library)).await;
            let zipf = WeightedIndex::new((1..=100_000).map(|rank| 1.0 / f64::from(rank))).unwrap();
            let serve = async |lasts| {
                fleet.serve(Crowd { per_second: 2000.0, lasts }, |rng| format!("k:{}", zipf.sample(rng))).await;
                fleet.figures()
            };
            serve(ms(3000)).await;
            serve(ms(3000)).await
        },
        |pair, _| {
            pair.assert_no_harm();
            assert!(pair.protected.waits * 20 < pair.protected.requests, "too many replies were delayed");
        },
    );
}
