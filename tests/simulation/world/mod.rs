//! What the simulations are made of: a network in memory, a model server, sidecars, clients, a database and traffic.

mod client;
mod database;
mod figures;
mod fleet;
mod habits;
mod history;
mod library;
mod network;
mod process;
mod reply;
mod server;
mod sidecar;
mod store;
mod terms;
mod traffic;
mod value;
mod writes;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

pub use client::Client;
pub use database::Health;
pub use figures::{Failure, Figures, Tally};
pub use fleet::{Crowd, Fleet, HOT, Setup};
pub use habits::{Habits, Write};
use history::Exchange;
pub use history::Point;
pub use library::Library;
pub use network::Link;
pub use process::Caller;
pub use reply::Reply;
pub use server::{Leases, Server};
pub use sidecar::Sidecar;
pub use terms::Terms;
pub use traffic::Traffic;

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Whether a fleet's processes reach the server through sidecars.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Direct,
    Protected,
}

/// What a scenario gave, and the invariants that were broken on the way.
pub struct Run<T> {
    pub outcome: T,
    pub faults: Vec<String>,
}

/// One run's server and source of randomness.
#[derive(Clone)]
pub struct World {
    server: Arc<Mutex<Server>>,
    rng: Arc<Mutex<SmallRng>>,
    seed: u64,
    pub route: Route,
    /// The network between sidecars and the server.
    pub link: Link,
}

impl World {
    /// Runs a scenario that must break no invariant. It has a thread of its own, so that no state is left from an
    /// earlier one.
    pub fn run<T: Send>(seed: u64, link: Link, scenario: impl AsyncFnOnce(World) -> T + Send) -> T {
        let simulate = || {
            let run = Self::simulate(seed, link, Route::Protected, scenario);
            assert_eq!(run.faults, [""; 0]);
            run.outcome
        };
        std::thread::scope(|scope| scope.spawn(simulate).join())
            .unwrap_or_else(|_| panic!("it failed with SEED={seed}"))
    }

    /// Runs a scenario to its end, on this thread.
    pub fn simulate<T>(seed: u64, link: Link, route: Route, scenario: impl AsyncFnOnce(World) -> T) -> Run<T> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        tokio::task::LocalSet::new().block_on(&runtime, async {
            let rng = Arc::new(Mutex::new(SmallRng::seed_from_u64(seed)));
            let world = Self { server: Arc::default(), rng, seed, route, link };
            let outcome = scenario(world.clone()).await;
            Run { outcome, faults: std::mem::take(&mut world.server().store.faults) }
        })
    }

    /// The same world, seen over another network.
    pub fn with_link(&self, link: Link) -> Self {
        Self { link, ..self.clone() }
    }

    pub fn server(&self) -> MutexGuard<'_, Server> {
        self.server.lock()
    }

    pub fn rng(&self) -> SmallRng {
        SmallRng::seed_from_u64(self.rng.lock().random())
    }

    /// What a client may meet on this run's route, if its sidecar would have these settings.
    pub fn terms(&self, settings: &str) -> Terms {
        if self.route == Route::Direct { Terms::DIRECT } else { Terms::of(settings) }
    }

    /// Notes a broken invariant, which fails the run at its end.
    pub fn fault(&self, fault: String) {
        self.server().store.faults.push(fault);
    }

    /// The present point in the server's history.
    pub fn point(&self) -> Point {
        let store = &mut self.server().store;
        let now = store.now();
        store.history.get_or_insert_default().point(now)
    }

    /// Notes a fault unless Redis could have given these replies, in this order, since the commands were sent.
    pub fn judge(&self, commands: &str, replies: &[Reply], sent: Point, terms: Terms) {
        let store = &mut self.server().store;
        let exchange = Exchange { sent, answered: store.now(), early_misses: terms.early_misses };
        if !store.history.get_or_insert_default().explains(commands, replies, exchange) {
            let replies = Reply::List(replies.to_vec()).describe();
            store.faults.push(format!("Redis could not have answered `{commands:.200}` with {replies:.200}"));
        }
    }
}

/// The seeds to run, which are `usual` many unless the environment says otherwise.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    number("SEED").map_or(0..number("SEEDS").unwrap_or(usual), |seed| seed..seed + 1)
}
