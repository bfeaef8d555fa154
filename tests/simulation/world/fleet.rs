//! A fleet of cache-aside applications in front of one database. In a protected run each process has a sidecar.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::database::{Database, Row};
use super::process::Process;
use super::value::Value;
use super::{Caller, Failure, Figures, Habits, Library, Link, Tally, World, ms};

/// A key that every process has read lately, once a fleet has started.
pub const HOT: &str = "k:1";

#[derive(Clone, Copy)]
pub struct Setup {
    pub library: Library,
    pub processes: usize,
    pub settings: &'static str,
    pub load_time: Duration,
    pub habits: Habits,
    /// The network between a process and its sidecar.
    pub local_link: Link,
    /// From getting a connection until the request is sent.
    pub handover: Duration,
}

impl Setup {
    /// Ten processes, with loads of 100 ms and the settings of the README.
    pub const fn of(library: Library) -> Self {
        Self {
            library,
            processes: 10,
            settings: "max_keep=1h stampede_protection=true",
            load_time: ms(100),
            habits: Habits::PLAIN,
            local_link: Link::LOOPBACK,
            handover: Duration::ZERO,
        }
    }
}

/// Requests that arrive at random moments, each at any process.
#[derive(Clone, Copy)]
pub struct Crowd {
    pub per_second: f64,
    pub lasts: Duration,
}

impl Crowd {
    /// Enough for some 30 loads of 100 ms to overlap.
    pub const USUAL: Self = Self { per_second: 300.0, lasts: ms(300) };
}

#[derive(Clone)]
pub struct Fleet {
    pub world: World,
    pub setup: Setup,
    pub processes: Rc<[Rc<Process>]>,
    pub database: Rc<Database>,
    tally: Tally,
    /// Nothing that a sidecar does draws from it, so a seed gives the same traffic on both routes.
    traffic: Rc<RefCell<SmallRng>>,
}

impl Fleet {
    /// Starts a fleet, and gives it the ordinary misses and hits that a running system would have had.
    pub async fn start(world: &World, setup: Setup) -> Self {
        world.server().store.history.get_or_insert_default();
        world.server().store.max_keep = world.terms(setup.settings).staleness;
        let tally = Tally::default();
        let mut traffic = SmallRng::seed_from_u64(!world.seed);
        let fleet = Self {
            world: world.clone(),
            setup,
            processes: (0..setup.processes).map(|_| Process::start(world, setup, tally.clone())).collect(),
            database: Rc::new(Database::new(setup.load_time, SmallRng::from_rng(&mut traffic), tally.clone())),
            tally,
            traffic: Rc::new(traffic.into()),
        };
        let mut processes = JoinSet::new();
        for process in 0..setup.processes {
            processes.spawn_local(fleet.clone().warm_up(process));
        }
        processes.join_all().await;
        fleet.make_hot(HOT).await;
        assert_eq!(fleet.figures().failures, 0, "requests failed before the scenario began");
        fleet
    }

    /// Misses and hits a few keys that no other process wants, and then again once they have been deleted.
    async fn warm_up(self, process: usize) {
        for round in 0..8 {
            let key = format!("k:{}", 900_000 + 10 * process + round % 4);
            self.world.server().delete(&key);
            self.request(process, &key).await;
            self.request(process, &key).await;
        }
    }

    /// Loads a key, and has each process hit it twice.
    pub async fn make_hot(&self, key: &str) {
        for turn in 0..=2 * self.processes.len() {
            self.request(turn % self.processes.len(), key).await;
        }
    }

    /// Runs one request, and counts it.
    pub async fn handle(&self, process: usize, work: impl AsyncFnOnce(&mut Caller) -> Result<(), Failure>) {
        let began = Instant::now();
        let outcome = work(&mut self.processes[process].caller()).await;
        self.tally.update(|figures| {
            figures.requests += 1;
            figures.slowest_request = figures.slowest_request.max(began.elapsed());
            match outcome {
                Ok(()) => {}
                Err(Failure::Database) => figures.failed_loads += 1,
                Err(failure) => {
                    figures.failures += 1;
                    figures.last_failure = Some(failure);
                }
            }
        });
    }

    pub async fn request(&self, process: usize, key: &str) {
        self.handle(process, async |caller| self.fetch(caller, key).await).await;
    }

    /// A request that only sends these commands.
    pub async fn send(&self, process: usize, commands: &str) {
        self.handle(process, async |caller| caller.call(commands).await.map(drop)).await;
    }

    /// A source of randomness that is the same on both routes, if a scenario asks for them in the same order.
    pub fn rng(&self) -> SmallRng {
        SmallRng::from_rng(&mut *self.traffic.borrow_mut())
    }

    /// Starts the task that `request` makes for each of a crowd and its process, and waits until all have ended.
    pub async fn spawn_crowd<F>(&self, crowd: Crowd, mut request: impl FnMut(Self, usize, &mut SmallRng) -> F)
    where
        F: Future<Output = ()> + 'static,
    {
        let mut rng = self.rng();
        let mut requests = JoinSet::new();
        let mut next = Instant::now();
        let end = next + crowd.lasts;
        loop {
            next += Duration::from_secs_f64(-(1.0 - rng.random::<f64>()).ln() / crowd.per_second);
            sleep_until(next.min(end)).await;
            if next >= end {
                break;
            }
            requests.spawn_local(request(self.clone(), rng.random_range(0..self.processes.len()), &mut rng));
        }
        requests.join_all().await;
    }

    /// Serves a crowd whose requests are each for the key that `choose` names.
    pub async fn serve(&self, crowd: Crowd, mut choose: impl FnMut(&mut SmallRng) -> String) {
        self.spawn_crowd(crowd, |fleet, process, rng| {
            let key = choose(rng);
            async move { fleet.request(process, &key).await }
        })
        .await;
    }

    pub async fn serve_key(&self, crowd: Crowd, key: &str) {
        self.serve(crowd, |_| key.to_owned()).await;
    }

    /// Deletes a key behind the sidecars' backs as a crowd comes for it, and lets things settle afterwards.
    pub async fn stampede(&self, crowd: Crowd, keys: &str) {
        keys.split(' ').for_each(|key| self.world.server().delete(key));
        self.serve_key(crowd, keys).await;
        self.rest(keys).await;
    }

    /// Lets a second pass, in which each process reads the key once.
    pub async fn rest(&self, key: &str) {
        for process in 0..self.processes.len() {
            sleep(ms(1000) / self.processes.len() as u32).await;
            self.request(process, key).await;
        }
    }

    /// Counts the key among the stale values if it holds anything but its row's version.
    pub fn check_freshness(&self, key: &str) {
        let is_stale = match (self.world.server().store.get(key.as_bytes()), self.database.row(key)) {
            (None, _) => false,
            (Some(_), Row::Missing) => true,
            (Some(entry), Row::Version(version)) => {
                !matches!(&entry.value, Value::Text(text) if *text == version.to_string().as_bytes())
            }
        };
        self.tally.update(|figures| figures.stale_values += u32::from(is_stale));
    }

    /// What has happened since this was last asked.
    pub fn figures(&self) -> Figures {
        let mut server = self.world.server();
        Figures {
            commands: std::mem::take(&mut server.commands),
            lease_requests: std::mem::take(&mut server.lease_requests),
            early_misses: std::mem::take(&mut server.store.history.get_or_insert_default().early_misses),
            ..self.tally.take()
        }
    }
}
