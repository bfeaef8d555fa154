//! The heap stays bounded when far more is asked of protection than its limits allow.
//!
//! A run has one thread, so its heap can be counted. The direct run shows how much of that is the model's own.

use tokio::task::JoinSet;
use tokio::time::sleep;

use super::world::{Fleet, HOT, Health, Library, Link, Route, Setup, World, ms};

const MIB: u64 = 1 << 20;

/// The most that one sidecar added to the heap at any time during a scenario.
fn peak_heap_of_a_sidecar(scenario: impl AsyncFn(&Fleet) + Sync) -> u64 {
    let peak = |route| {
        let counted = allocation_counter::measure(|| {
            let run = World::simulate(1, Link::LAN, route, async |world| {
                let settings = "max_keep=0s stampede_protection=true";
                scenario(&Fleet::start(&world, Setup { processes: 1, settings, ..Setup::of(Library::IOREDIS) }).await)
                    .await;
            });
            assert_eq!(run.faults, [""; 0], "{route:?}");
        });
        counted.bytes_max
    };
    let [direct, protected] = [Route::Direct, Route::Protected]
        .map(|route| std::thread::scope(|scope| scope.spawn(|| peak(route)).join().unwrap()));
    println!("the heap peaked at {direct} bytes directly, and at {protected} with a sidecar");
    protected.saturating_sub(direct)
}

/// Sixty-four connections each ask for 1.5 MiB behind a held read, which is eight times what a sidecar may keep.
#[test]
fn the_replies_behind_held_reads_stay_within_the_budget() {
    let peak = peak_heap_of_a_sidecar(async |fleet| {
        fleet.world.server().store.set(b"large", &vec![b'x'; 32 << 10], None);
        fleet.world.server().delete(HOT);
        fleet.database.health.set(Health::Down);
        fleet.request(0, HOT).await;
        let mut connections = JoinSet::new();
        for _ in 0..64 {
            let client = fleet.processes[0].connect();
            connections.spawn_local(async move {
                let held = client.send(&format!("GET {HOT}"));
                for _ in 0..48 {
                    sleep(ms(2)).await;
                    drop(client.send("GET large"));
                }
                held.await.unwrap();
                client.ask("PING").await;
            });
        }
        connections.join_all().await;
    });
    // The budget is 12 MiB, and a buffer that grows may have twice the room that it uses.
    assert!(peak <= 32 * MIB, "{} MiB", peak / MIB);
}

/// Each key is missed twice, so it is worth protecting, and their names alone come to 57 MiB.
#[test]
fn a_flood_of_long_keys_that_are_never_written_is_not_all_remembered() {
    let peak = peak_heap_of_a_sidecar(async |fleet| {
        let padding = "x".repeat(1000);
        for batch in 0..600 {
            let reads: String = (0..100).map(|index| format!("GET k:{padding}:{batch}{index:02};")).collect();
            for _ in 0..2 {
                let client = fleet.processes[0].connect();
                drop(client.send(&reads));
                sleep(ms(2)).await;
            }
        }
        sleep(ms(5000)).await;
    });
    // That is room for a full table of keys being loaded, the budget and the queues.
    assert!(peak <= 48 * MIB, "{} MiB", peak / MIB);
}
