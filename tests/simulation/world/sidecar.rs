//! A sidecar: keepwarm's real features and relays, with the model's network in place of sockets.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result};
use keepwarm::base::clock::Clock;
use keepwarm::base::context::UpstreamKey;
use keepwarm::cluster::rewrite::Announcement;
use keepwarm::config::{Address, Credential, Rule, Setting, Source};
use keepwarm::metrics::traffic::{Closed, Stat};
use keepwarm::pipeline::Features;
use keepwarm::rules::Event;
use keepwarm::server::{Relay, RelayHost, Rewrite};
use keepwarm::transport::Stream;
use keepwarm::upstream::{Connect, Supervisor};
use parking_lot::Mutex;
use rand::RngExt;
use tokio::task::AbortHandle;
use tokio_util::sync::CancellationToken;

use super::network::Socket;
use super::{Client, Link, World};

type Cutter = Box<dyn FnOnce() + Send>;

/// A sidecar's connections, which all close when it is killed.
struct Network {
    world: World,
    /// There are none once it has been killed.
    cutters: Mutex<Option<Vec<Cutter>>>,
}

impl Network {
    fn adopt(&self, socket: Socket) -> Option<Stream> {
        self.cutters.lock().as_mut()?.push(Box::new(socket.cutter()));
        Some(Box::pin(socket))
    }
}

impl Connect for Network {
    fn open<'a>(
        &'a self,
        _: &'a Address,
        _: Option<SocketAddr>,
    ) -> Pin<Box<dyn Future<Output = Result<Stream>> + Send + 'a>> {
        Box::pin(async { self.adopt(self.world.dial()).context("killed") })
    }

    fn login(&self) -> Result<Option<Arc<Credential>>> {
        Ok(None)
    }
}

struct Host {
    closing: CancellationToken,
}

impl RelayHost for Host {
    fn is_closing(&self) -> bool {
        self.closing.is_cancelled()
    }

    fn rewrite(&self, _: UpstreamKey, _: Box<Announcement>) -> Rewrite {
        unreachable!("the model names no node")
    }

    fn client_left(&mut self) {}
}

#[derive(Clone)]
pub struct Sidecar {
    pub features: Arc<Features>,
    network: Arc<Network>,
    clients: Arc<AtomicU64>,
    housekeeping: AbortHandle,
    closing: CancellationToken,
}

/// The rule for `k*` with these settings, each written as `name=value`. The word `pool` is passed over.
fn rule(settings: &str) -> Rule {
    let mut source = Source::default();
    for (name, value) in
        format!("pattern=k* {settings}").split_whitespace().filter_map(|setting| setting.split_once('='))
    {
        source.overrides.set(
            Setting::named(name).unwrap_or_else(|| panic!("there is no setting {name}")),
            String::new(),
            vec![value.to_owned()],
        );
    }
    source.load().unwrap().rules.remove(0)
}

impl Sidecar {
    /// Starts with one rule, and with `pool` if the settings hold that word.
    pub fn start(world: &World, settings: &str) -> Self {
        let network = Arc::new(Network { world: world.clone(), cutters: Mutex::new(Some(Vec::new())) });
        let supervisor = Supervisor::new(network.clone(), Clock::start(), Arc::default(), Arc::default()).unwrap();
        let features =
            Features::new(vec![rule(settings)], settings.contains("pool"), supervisor.into(), world.rng().random());
        let features = Arc::new(features.unwrap());
        let housekeeping = tokio::spawn(features.clone().housekeeping()).abort_handle();
        Self { features, network, clients: Arc::default(), housekeeping, closing: CancellationToken::new() }
    }

    pub fn reload(&self, settings: &str) {
        self.features.set_rules(vec![rule(settings)]).unwrap();
    }

    pub fn client(&self) -> Client {
        self.client_over(Link::LOOPBACK)
    }

    pub fn client_over(&self, link: Link) -> Client {
        let (world, features) = (&self.network.world, self.features.clone());
        let (near, far) = link.connect(&mut world.rng());
        if let Some((client, server)) = self.network.adopt(far).zip(self.network.adopt(world.dial())) {
            let (id, upstream) = (self.clients.fetch_add(1, Relaxed), UpstreamKey::of(Address::Unix("model".into())));
            let closing = self.closing.clone();
            let mut relay = Relay::new(Host { closing: closing.clone() }, features, id, client, server, upstream);
            // As in the real server, a relay is woken when its sidecar begins to stop.
            let relay = tokio::spawn(async move {
                match closing.run_until_cancelled(&mut relay).await {
                    Some(closed) => closed,
                    None => relay.await,
                }
            });
            let world = world.clone();
            tokio::spawn(async move {
                if matches!(relay.await, Err(_) | Ok(Closed::Unpaired)) {
                    world.fault("a relay panicked, or lost track of its replies".to_owned());
                }
            });
        }
        Client::over(near)
    }

    /// Has each connection end between requests, as SIGTERM does.
    pub fn stop(&self) {
        self.closing.cancel();
    }

    pub fn kill(&self) {
        self.housekeeping.abort();
        self.network.cutters.lock().take().into_iter().flatten().for_each(|cut| cut());
    }

    pub fn count(&self, event: Event) -> u64 {
        self.features.rules.load().rules[0].counters.get(event)
    }

    pub fn stat(&self, stat: Stat) -> u64 {
        self.features.traffic.counters.get(stat)
    }
}
