//! Gives each node that a reply names a local port, and rewrites the reply to name that port.
//!
//! A port opens only for an address that discovery has confirmed. Any other reaches the client unchanged.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use arc_swap::ArcSwap;
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use super::ports::{DEFAULT_RANGE, Ports, Serve};
use super::rewrite::{Announcement, Form, Tls};
use super::seed::{Pin, Seed};
use super::{Members, Node};
use crate::base::clock::{Clock, Moment};
use crate::base::context::UpstreamKey;
use crate::config::{Config, HostPort};
use crate::log::Warn;
use crate::metrics::traffic::{Stat, Traffic};
use crate::upstream::{Dialer, Mode};

/// Nodes that keep their host names can swap IP addresses, so older aliases are confirmed before use.
const ALIAS_LIFETIME: Duration = Duration::from_secs(5);

const NEEDS_GRANT: &str = "the login needs CLUSTER or SENTINEL queries";

/// What routing needs from the rest of the sidecar.
pub struct Context {
    pub dialer: Arc<Dialer>,
    pub clock: Clock,
    pub tls: Tls,
    pub warn: Warn,
    /// Counts addresses that were passed on unchanged.
    pub traffic: Arc<Traffic>,
}

/// The reply to send in place of an announcement.
pub struct Rewritten {
    pub reply: Vec<u8>,
    /// The reply gives the seed port to a node that this connection may not lead to. A client would go on
    /// using the connection for that node, so it has to be closed once it is between requests.
    pub must_reconnect: bool,
}

/// The endpoints of cluster nodes that are announced by host name, by their IP addresses.
#[derive(Default)]
struct Aliases {
    endpoints: HashMap<HostPort, HostPort>,
    confirmed: Moment,
}

/// The seed port's number, and its listener if that is not the main one.
type SeedPort = (u16, Option<JoinHandle<()>>);

pub struct Routes {
    context: Context,
    announce_host: Option<String>,
    has_port_range: bool,
    ports: Ports,
    aliases: ArcSwap<Aliases>,
    seed: Seed,
    seed_port: Mutex<Option<SeedPort>>,
    /// The nodes that clients have been told of, since the last reply that named all.
    in_use: Mutex<HashSet<HostPort>>,
}

impl Routes {
    /// `listen` is where the main listener is bound, unless that is a Unix socket.
    pub fn new(config: &Config, listen: Option<SocketAddr>, context: Context, serve: Serve) -> Self {
        let ip = listen.map_or(Ipv4Addr::LOCALHOST.into(), |listen| listen.ip());
        let listen_port = listen.map(|listen| listen.port()).filter(|_| config.node_ports.is_none());
        let range = config.node_ports.clone().map_or(DEFAULT_RANGE, |range| range.0);
        Self {
            context,
            announce_host: config.announce_host.clone(),
            has_port_range: config.node_ports.is_some(),
            ports: Ports::new(ip, range, listen_port.map_or(0, u64::from), serve),
            aliases: ArcSwap::default(),
            seed: Seed::new(config.upstream.address.clone()),
            seed_port: Mutex::new(listen_port.map(|port| (port, None))),
            in_use: Mutex::default(),
        }
    }

    /// With `node_ports`, opens one of them as the seed port. Only those are known to reach keepwarm under
    /// their own numbers: the listen port may be published under another.
    pub fn open_seed_port(&self) {
        if self.has_port_range {
            match self.ports.open_lowest(self.upstream()) {
                Ok((port, listener)) => *self.seed_port.lock() = Some((port, Some(listener))),
                Err(cause) => (self.context.warn)(format!("node_ports: {cause:#}")),
            }
        }
    }

    /// The node of the main listener.
    pub fn upstream(&self) -> Arc<Node> {
        self.seed.upstream.clone()
    }

    /// Where to relay a new client of the listener for `node`.
    pub async fn target(&self, node: Arc<Node>) -> Arc<Node> {
        if node.is_behind_seed { self.seed.target(&self.context.dialer).await } else { node }
    }

    /// Where to relay a client whose target cannot be reached, if there is a second choice.
    pub fn fallback(&self, unreachable: &Arc<Node>) -> Option<Arc<Node>> {
        self.seed.release(unreachable);
        (unreachable.is_behind_seed && unreachable.address != self.seed.upstream.address).then(|| self.upstream())
    }

    /// Whether no node has a local port, as in front of a standalone server.
    pub fn is_empty(&self) -> bool {
        self.ports.is_empty() && self.seed.pin().is_none()
    }

    /// Each node with the local port that it is announced under.
    pub fn list(&self) -> Vec<(HostPort, u16)> {
        let mut routes: BTreeMap<_, _> = self.ports.list().into_iter().collect();
        routes.extend(self.pinned().map(|(pin, port)| (pin.member.endpoint.clone(), port)));
        routes.into_iter().collect()
    }

    /// The nodes that clients have lately been sent to. One that has left the cluster keeps its port, but is not among them.
    pub fn in_use(&self) -> Vec<HostPort> {
        self.in_use.lock().iter().cloned().collect()
    }

    /// Rewrites a reply from `node`, for a client that connected to `local_ip` and is known upstream as `client`.
    pub async fn rewrite(
        self: Arc<Self>,
        node: Arc<Node>,
        client: UpstreamKey,
        local_ip: IpAddr,
        announcement: Box<Announcement>,
    ) -> Rewritten {
        let (now, peer) = (self.context.clock.now(), client.peer);
        // These also describe plain replication, which no client navigates by.
        let is_plain_replication = matches!(announcement.form, Form::Info | Form::Role) && self.is_empty();
        if is_plain_replication || !self.open_ports(&node, client, &announcement, now).await {
            return Rewritten { reply: announcement.reply().to_vec(), must_reconnect: false };
        }
        let host = self.announce_host.clone().unwrap_or_else(|| local_ip.to_string());
        let (pinned, mut must_reconnect) = (self.pinned(), false);
        let mut routed = Vec::new();
        let reply = announcement.rewrite(node.address.host(), self.context.tls, |address| {
            let endpoint = self.endpoint(address);
            let port = match &pinned {
                Some((pin, port)) if pin.member.endpoint == endpoint => {
                    must_reconnect = node.is_behind_seed && !pin.is_reached_by(&node, peer);
                    *port
                }
                _ => self.ports.announce(&endpoint, now)?,
            };
            routed.push(endpoint);
            Some(HostPort { host: host.clone(), port })
        });
        let mut in_use = self.in_use.lock();
        if announcement.names_all() {
            in_use.clear();
        }
        in_use.extend(routed);
        Rewritten { reply, must_reconnect }
    }

    /// Opens a port for each real node that the reply names. Returns false if the whole reply is forged.
    async fn open_ports(&self, node: &Node, client: UpstreamKey, announcement: &Announcement, now: Moment) -> bool {
        let named = announcement.addresses(node.address.host(), self.context.tls);
        let unknown: Vec<_> = named.iter().filter(|address| !self.has_port(address, now)).cloned().collect();
        let is_outdated = !unknown.is_empty() || self.needs_confirming(announcement.form, &named, now);
        if !is_outdated && announcement.form != Form::Event {
            return true;
        }
        let mut discovery = node.discovery.lock().await;
        let mut discovered = Ok(());
        if discovery.may_send(announcement) && (is_outdated || discovery.mode.is_none()) {
            discovered = discovery.refresh(&self.context, client, &unknown, now).await;
        }
        if !discovery.may_send(announcement) {
            return false;
        }
        let confirmation = |address| match &discovered {
            _ if discovery.confirms(announcement, address) => Ok(()),
            Ok(()) => Err(anyhow!("it does not list that node when keepwarm asks; {NEEDS_GRANT}")),
            Err(failure) => Err(anyhow!(failure.clone())),
        };
        let confirmations: Vec<_> = named.iter().map(confirmation).collect();
        let (mode, members) = (discovery.mode, discovery.members.clone());
        drop(discovery);

        // A forged reply changes nothing, not even which node is pinned.
        if confirmations.iter().any(Result::is_ok) {
            self.learn(mode, &members, now).await;
        }
        for (address, confirmation) in named.iter().zip(confirmations) {
            let opened = match confirmation {
                _ if self.has_port(address, now) => Ok(()),
                Ok(()) => self.ports.open(&self.endpoint(address), now).await,
                refused => refused,
            };
            if let Err(cause) = opened {
                self.context.traffic.counters.count(Stat::Unrouted);
                (self.context.warn)(format!("an address from {} was passed on unchanged: {cause:#}", node.address));
            }
        }
        true
    }

    /// Whether a reply relies on an old alias, or is a slot map in which the seed port would be missing.
    fn needs_confirming(&self, form: Form, named: &[HostPort], now: Moment) -> bool {
        let aliases = self.aliases.load();
        let has_alias = named.iter().any(|address| aliases.endpoints.contains_key(address));
        let has_seed_port = self.seed_port.lock().is_some();
        let names_pin = self.seed.pin().is_some_and(|pin| named.contains(&pin.member.endpoint));
        (has_alias && now > aliases.confirmed + ALIAS_LIFETIME) || (form == Form::Slots && has_seed_port && !names_pin)
    }

    async fn learn(&self, mode: Option<Mode>, members: &Members, now: Moment) {
        let seed_port = self.seed_port.lock().as_ref().map(|(port, _)| *port);
        match mode {
            Some(Mode::Cluster) => {
                let named = members.iter().filter(|member| member.ip != member.endpoint);
                let endpoints = named.map(|member| (member.ip.clone(), member.endpoint.clone())).collect();
                self.aliases.store(Arc::new(Aliases { endpoints, confirmed: now }));
                if let Some(port) = seed_port
                    && let Some(node) = self.seed.update(members, &self.context.dialer).await
                {
                    tracing::info!(%node, port, "route opened");
                }
            }
            // Only Cluster clients forget their seed. Here the port is better used for a node.
            _ => {
                let unused = self.seed_port.lock().take_if(|(_, listener)| listener.is_some());
                if let Some((_, Some(listener))) = unused {
                    listener.abort();
                    let _cancelled = listener.await;
                }
            }
        }
    }

    fn pinned(&self) -> Option<(Arc<Pin>, u16)> {
        self.seed.pin().zip(self.seed_port.lock().as_ref().map(|(port, _)| *port))
    }

    fn endpoint(&self, address: &HostPort) -> HostPort {
        self.aliases.load().endpoints.get(address).unwrap_or(address).clone()
    }

    fn has_port(&self, address: &HostPort, now: Moment) -> bool {
        let endpoint = self.endpoint(address);
        self.seed.pin().is_some_and(|pin| pin.member.endpoint == endpoint)
            || self.ports.announce(&endpoint, now).is_some()
    }
}
