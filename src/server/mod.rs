//! Listeners, the relay, threads and shutdown.

mod accept;
mod clients;
mod direction;
mod relay;
mod spare_files;
mod threads;

use std::net::SocketAddr;
use std::num::NonZero;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use arc_swap::ArcSwapOption;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use accept::pause_accepting;
pub use relay::{Relay, RelayHost, Rewrite};
pub use threads::{return_memory, runtime, start_worker};

use crate::base::clock::Clock;
use crate::cluster::{self, Routes, rewrite};
use crate::config::{Address, Config};
use crate::log;
use crate::metrics::traffic::Traffic;
use crate::pipeline::Features;
use crate::transport::{InheritedSocket, Listener, tls};
use crate::upstream::{Dialer, Supervisor};

/// Once the listeners are closed, how long a client that has just connected has to send its request.
const FIRST_REQUESTS: Duration = Duration::from_millis(250);

/// After that, how long requests in flight have to finish. The two make 2 s.
const LAST_REQUESTS: Duration = Duration::from_millis(1750);

/// A drain ends early once no client has been connected for this long.
const QUIET: Duration = Duration::from_secs(1);

/// What all of a sidecar's tasks share.
pub struct Proxy {
    /// As it was at the start. A reload changes the rules in `features`, and the certificates.
    pub config: Config,
    pub clock: Clock,
    pub features: Arc<Features>,
    pub dialer: Arc<Dialer>,
    pub clients: clients::Clients,
    pub routes: Arc<Routes>,
    pub traffic: Arc<Traffic>,
    pub warnings: Arc<log::Warnings>,
    pub threads: threads::Threads,
    acceptor: ArcSwapOption<TlsAcceptor>,
    spare_files: spare_files::SpareFiles,
    is_draining: AtomicBool,
    /// Closes every listener.
    stopping: CancellationToken,
    /// The listeners and the client connections.
    tasks: TaskTracker,
}

/// A running sidecar.
pub struct Server {
    pub proxy: Arc<Proxy>,
    /// Where clients connect, with the port that the system chose if it was 0.
    pub address: Address,
}

impl Server {
    /// Listens and serves, on the current runtime and on the further threads that it starts.
    pub async fn start(config: Config) -> Result<Self> {
        Self::start_on(config, None).await
    }

    /// Like [`Self::start`], but takes clients from `socket` if there is one.
    pub async fn start_on(config: Config, socket: Option<InheritedSocket>) -> Result<Self> {
        let wanted = &config.listen;
        let listener = match socket {
            Some(socket) => socket.into_listener()?,
            None => Listener::bind(wanted).await.with_context(|| format!("cannot listen on {wanted}"))?,
        };
        let listen = listener.tcp_address();
        let address = listen.map_or(wanted.clone(), |bound| Address::Tcp(bound.into()));
        let proxy = Proxy::new(config, listen).await?;
        proxy.tasks.spawn(accept::accept(proxy.clone(), listener, proxy.routes.upstream()));
        proxy.routes.open_seed_port();
        Ok(Self { address, proxy })
    }

    /// Goes on serving while clients remain, for at most the configured time. An application that is
    /// shutting down beside its sidecar still needs Redis.
    pub async fn drain(&self) {
        let clients = &self.proxy.clients;
        self.proxy.is_draining.store(true, Relaxed);
        let quiet = async {
            loop {
                let admitted = clients.admitted();
                sleep(QUIET).await;
                if clients.open() == 0 && clients.admitted() == admitted {
                    break;
                }
            }
        };
        let _timed_out = timeout(self.proxy.config.drain, quiet).await;
    }

    /// Stops accepting, and closes each connection once it is between requests.
    pub async fn stop(self) {
        let Proxy { stopping, tasks, clients, .. } = &*self.proxy;
        stopping.cancel();
        tasks.close();
        let _timed_out = timeout(FIRST_REQUESTS, tasks.wait()).await;
        clients.close_all();
        let _timed_out = timeout(LAST_REQUESTS, tasks.wait()).await;
    }
}

impl Proxy {
    async fn new(config: Config, listen: Option<SocketAddr>) -> Result<Arc<Self>> {
        let (clock, warnings, traffic) = (Clock::start(), Arc::<log::Warnings>::default(), Arc::<Traffic>::default());
        let warn: log::Warn = {
            let warnings = warnings.clone();
            Arc::new(move |message| warnings.raise(message, clock.now()))
        };
        let dialer = Arc::new(Dialer::new(&config, listen).await?.with_warnings(warn.clone()));
        let supervisor = Arc::new(Supervisor::new(dialer.clone(), clock, traffic.clone(), warnings.clone())?);
        let features = Arc::new(Features::new(config.rules.clone(), config.pool, supervisor, rand::random())?);
        let acceptor = tls::acceptor(&config)?;
        let threads = config.threads.or(std::thread::available_parallelism().ok()).unwrap_or(NonZero::<usize>::MIN);
        let threads = threads::Threads::start(threads)?;
        let tls = rewrite::Tls { upstream: config.upstream.tls, listener: acceptor.is_some() };
        let routing = cluster::Context { dialer: dialer.clone(), clock, tls, warn, traffic: traffic.clone() };
        Ok(Arc::new_cyclic(|proxy| Self {
            clock,
            features,
            dialer,
            clients: clients::Clients::new(config.max_connections),
            routes: Arc::new(Routes::new(&config, listen, routing, serve_node_ports(proxy.clone()))),
            traffic,
            warnings,
            threads,
            acceptor: ArcSwapOption::from_pointee(acceptor),
            spare_files: spare_files::SpareFiles::default(),
            is_draining: AtomicBool::new(false),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
            config,
        }))
    }

    /// Takes the rules and the certificates from a new configuration: all of them, or none.
    pub fn reload(&self, new: &Config) -> Result<()> {
        self.replace_certificates(new, || self.features.set_rules(new.rules.clone()))
    }

    pub fn reload_certificates(&self, new: &Config) -> Result<()> {
        self.replace_certificates(new, || Ok(()))
    }

    /// Reads the certificates, runs `also`, and takes the certificates only if both succeed.
    fn replace_certificates(&self, new: &Config, also: impl FnOnce() -> Result<()>) -> Result<()> {
        // The checks at start-up depend on which TLS modes are on, so a reload may change only the certificates.
        let kind = |Config { upstream, tls, .. }: &Config| {
            let identities = [&tls.upstream_identity, &tls.listen_identity].map(Option::is_some);
            (upstream.tls, tls.verify_upstream, identities, tls.listen_client_ca.is_some())
        };
        anyhow::ensure!(
            kind(new) == kind(&self.config),
            "turning TLS, verification or client certificates on or off needs a restart"
        );
        let (connector, acceptor) = (tls::connector(new)?, tls::acceptor(new)?);
        also()?;
        self.dialer.set_tls(connector);
        self.acceptor.store(acceptor.map(Arc::new));
        Ok(())
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining.load(Relaxed)
    }

    /// Logs a trouble, unless that was done lately.
    pub fn warn(&self, message: String) {
        self.warnings.raise(message, self.clock.now());
    }
}

fn serve_node_ports(proxy: Weak<Proxy>) -> cluster::Serve {
    Box::new(move |listener, node| {
        let proxy = proxy.upgrade().expect("only the proxy's own tasks open node ports");
        proxy.tasks.spawn(accept::accept(proxy.clone(), Listener::Tcp(listener), node))
    })
}
