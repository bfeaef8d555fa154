//! One process of an application: its library's connections, and its sidecar if it has one.
//!
//! Every call is judged here: Redis could have given its replies, and they came within the client's limit.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use super::library::Connections;
use super::{Client, Failure, Reply, Route, Setup, Sidecar, Tally, Terms, World};

pub struct Process {
    world: World,
    setup: Setup,
    sidecar: RefCell<Option<Sidecar>>,
    /// The pool's connections that are not lent, or the one that is shared.
    idle: RefCell<Vec<Client>>,
    places: Semaphore,
    terms: Terms,
    tally: Tally,
}

/// One request's way to Redis.
pub struct Caller {
    process: Rc<Process>,
    own_connection: Option<Client>,
    /// When its last call had a connection and was sent, on the server's clock.
    pub last_sent: i64,
}

async fn within<T>(limit: Option<Duration>, work: impl Future<Output = T>) -> Option<T> {
    match limit {
        Some(limit) => tokio::time::timeout(limit, work).await.ok(),
        None => Some(work.await),
    }
}

impl Process {
    pub fn start(world: &World, setup: Setup, tally: Tally) -> Rc<Self> {
        let places = match setup.library.connections {
            Connections::BlockingPool { size, .. } | Connections::RaisingPool { size } => size,
            Connections::Shared | Connections::PerRequest => Semaphore::MAX_PERMITS,
        };
        Rc::new(Self {
            world: world.clone(),
            setup,
            sidecar: (world.route == Route::Protected).then(|| Sidecar::start(world, setup.settings)).into(),
            idle: RefCell::default(),
            places: Semaphore::new(places),
            terms: world.terms(setup.settings),
            tally,
        })
    }

    pub fn caller(self: &Rc<Self>) -> Caller {
        Caller { process: self.clone(), own_connection: None, last_sent: 0 }
    }

    /// Does something to the sidecar, unless the run is direct.
    pub fn with_sidecar(&self, act: impl FnOnce(&mut Sidecar)) {
        if let Some(sidecar) = &mut *self.sidecar.borrow_mut() {
            act(sidecar);
        }
    }

    /// Opens a connection that is outside the pool and is not judged, and sends the library's handshake.
    pub fn connect(&self) -> Client {
        let client = match &*self.sidecar.borrow() {
            Some(sidecar) => sidecar.client_over(self.setup.local_link),
            None => Client::over(self.world.dial()),
        };
        let handshake = self.setup.library.handshake() + self.setup.habits.on_connect;
        if !handshake.is_empty() {
            drop(client.send(&handshake));
        }
        client
    }

    async fn take_place(&self) -> Option<SemaphorePermit<'_>> {
        match self.setup.library.connections {
            Connections::BlockingPool { longest_wait, .. } => within(longest_wait, self.places.acquire()).await?.ok(),
            _ => self.places.try_acquire().ok(),
        }
    }

    async fn exchange(&self, client: &Client, commands: &str) -> Result<Vec<Reply>, Failure> {
        let began = Instant::now();
        let sent = self.world.point();
        let outcome = within(self.setup.library.timeout, client.send(commands)).await;
        let took = began.elapsed();
        let slack = self.world.link.few_round_trips();
        self.tally.update(|figures| {
            figures.slowest_reply = figures.slowest_reply.max(took);
            figures.waits += u32::from(took > slack);
        });
        let limit = self.terms.limit(self.setup.library.limit);
        if took > limit + slack {
            self.world.fault(format!("`{commands:.60}` waited {took:?}, past its limit of {limit:?}"));
        }
        let replies = outcome.ok_or(Failure::TimedOut)?.ok_or(Failure::Disconnected)?;
        self.world.judge(commands, &replies, sent, self.terms);
        Ok(replies)
    }
}

impl Caller {
    /// Sends commands together, on the connection that the library would choose.
    pub async fn call(&mut self, commands: &str) -> Result<Vec<Reply>, Failure> {
        let process = &self.process;
        let connections = process.setup.library.connections;
        let _place = process.take_place().await.ok_or(Failure::PoolExhausted)?;
        if !process.setup.handover.is_zero() {
            tokio::time::sleep(process.setup.handover).await;
        }
        let open = self.own_connection.take().or_else(|| process.idle.borrow_mut().pop());
        let client = open.unwrap_or_else(|| process.connect());
        if connections == Connections::Shared {
            process.idle.borrow_mut().push(client.clone());
        }
        self.last_sent = process.world.point().time;
        let outcome = process.exchange(&client, commands).await;
        match (connections, &outcome) {
            (Connections::Shared, Err(Failure::Disconnected)) => process.idle.borrow_mut().clear(),
            (Connections::Shared, _) => {}
            (_, Err(_)) => client.hang_up(),
            (Connections::PerRequest, Ok(_)) => self.own_connection = Some(client),
            (_, Ok(_)) => process.idle.borrow_mut().push(client),
        }
        outcome
    }
}
