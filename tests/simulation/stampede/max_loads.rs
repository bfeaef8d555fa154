//! `max_loads` spreads the loads after a restart, and must not multiply them or stall a pipeline.

use tokio::task::JoinSet;
use tokio::time::sleep;

use super::after;
use crate::simulation::comparison::compare;
use crate::simulation::world::{Figures, Fleet, Library, Setup, World, ms};

const EIGHT_LOADS: &str = "max_keep=1h stampede_protection=true max_loads=8";

struct Restart {
    keys: u64,
    readers_of_each: u64,
}

impl Restart {
    /// Empties the server of keys that were all being read. Their readers then come within 100 ms.
    async fn run(self, world: &World, setup: Setup) -> Figures {
        let fleet = Fleet::start(world, Setup { processes: 1, ..setup }).await;
        for key in 0..self.keys {
            fleet.make_hot(&format!("k:{key}")).await;
        }
        fleet.figures();
        world.server().empty();
        let mut requests = JoinSet::new();
        for reader in 0..self.readers_of_each {
            for key in 0..self.keys {
                let fleet = fleet.clone();
                let request = async move { fleet.request(0, &format!("k:{key}")).await };
                requests.spawn_local(after(ms(100 * reader / self.readers_of_each), request));
            }
        }
        requests.join_all().await;
        fleet.figures()
    }
}

#[test]
fn the_avalanche_after_a_restart_is_spread() {
    compare([Library::REDIS_PY, Library::PHP]).run(
        async |world, library| {
            let setup = Setup { settings: EIGHT_LOADS, load_time: ms(50), ..Setup::of(library) };
            Restart { keys: 40, readers_of_each: 1 }.run(&world, setup).await
        },
        |pair, _| {
            pair.assert_no_harm();
            assert!(pair.protected.most_loads_at_once <= 8, "over eight loads ran at once");
        },
    );
}

/// Twenty loads of 200 ms, two at a time, would take far longer than this client may wait.
#[test]
fn a_queued_keys_first_reader_goes_ahead_in_time_for_the_others() {
    compare([Library::PHP]).run(
        async |world, library| {
            let settings = "max_keep=1h stampede_protection=true max_loads=2";
            let setup = Setup { settings, load_time: ms(200), ..Setup::of(library) };
            Restart { keys: 20, readers_of_each: 6 }.run(&world, setup).await
        },
        |pair, library| pair.assert_loads(20, library.most_loads()),
    );
}

#[test]
fn a_pipeline_of_more_misses_than_max_loads_does_not_wait_for_itself() {
    compare(Library::ALL).run(
        async |world, library| {
            let setup = Setup { processes: 1, settings: EIGHT_LOADS, ..Setup::of(library) };
            let fleet = Fleet::start(&world, setup).await;
            let reads: String = (10..30).map(|key| format!("GET k:{key};")).collect();
            let writes: String = (10..30).map(|key| format!("SET k:{key} 1 PX 600000;")).collect();
            // The keys are new to the sidecar in the first round, and have had hits in the others.
            for _ in 0..3 {
                fleet
                    .handle(0, async |caller| {
                        caller.call(&reads).await?;
                        fleet.database.load("any").await?;
                        caller.call(&writes).await?;
                        caller.call(&reads).await.map(drop)
                    })
                    .await;
                sleep(ms(1000)).await;
                world.server().empty();
            }
            fleet.figures()
        },
        |pair, _| {
            pair.assert_no_harm();
            assert_eq!(pair.protected.waits, 0, "the pipeline waited");
        },
    );
}
