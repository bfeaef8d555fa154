//! Node ports: one local listener for each node that a client has been told about, up to [`MAX_PORTS`].

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Node;
use crate::base::clock::Moment;
use crate::config::{Address, HostPort};
use crate::transport::listen_tcp;

/// Redis Cluster is meant for at most 1,000 nodes.
const MAX_PORTS: usize = 1024;

/// When ports run out, one that has no client and was not announced for this long makes way.
const STALE: Duration = Duration::from_mins(1);

/// Ports that both Linux and macOS hand out for temporary use, so that no service expects to have one.
pub const DEFAULT_RANGE: RangeInclusive<u16> = 49152..=60999;

/// Starts a task that relays a listener's clients to a node. Aborting the task closes the listener.
pub type Serve = Box<dyn Fn(TcpListener, Arc<Node>) -> JoinHandle<()> + Send + Sync>;

struct Port {
    number: u16,
    announced: Moment,
    node: Arc<Node>,
    listener: JoinHandle<()>,
}

pub struct Ports {
    ip: IpAddr,
    range: RangeInclusive<u16>,
    /// Differs between the sidecars on one host, so that they do not compete for the same ports.
    salt: u64,
    serve: Serve,
    table: Mutex<HashMap<HostPort, Port>>,
    /// Held while a port is opened, so that a node gets only one and `table` stays free for readers.
    opening: tokio::sync::Mutex<()>,
}

impl Ports {
    pub fn new(ip: IpAddr, range: RangeInclusive<u16>, salt: u64, serve: Serve) -> Self {
        Self { ip, range, salt, serve, table: Mutex::default(), opening: Default::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.table.lock().is_empty()
    }

    pub fn list(&self) -> Vec<(HostPort, u16)> {
        self.table.lock().iter().map(|(node, port)| (node.clone(), port.number)).collect()
    }

    /// The port of a node that is being announced.
    pub fn announce(&self, node: &HostPort, now: Moment) -> Option<u16> {
        self.table.lock().get_mut(node).map(|port| {
            port.announced = now;
            port.number
        })
    }

    /// Listens on the lowest port that is free, outside the table.
    pub fn open_lowest(&self, node: Arc<Node>) -> Result<(u16, JoinHandle<()>)> {
        self.listen(0, node)
    }

    pub async fn open(&self, address: &HostPort, now: Moment) -> Result<()> {
        let opening = self.opening.lock().await;
        if self.announce(address, now).is_some() {
            return Ok(());
        }
        let port = match self.try_open(address, now) {
            Ok(port) => port,
            Err(_) => {
                self.evict(now).await;
                self.try_open(address, now)?
            }
        };
        drop(opening);
        tracing::info!(node = %address, port, "route opened");
        Ok(())
    }

    fn try_open(&self, address: &HostPort, now: Moment) -> Result<u16> {
        ensure!(self.table.lock().len() < MAX_PORTS, "{MAX_PORTS} node ports are open already");
        // The search starts at a hash of the address, so a node usually gets the same port after a restart.
        let start = xxh3_64_with_seed(address.to_string().as_bytes(), self.salt) as usize % self.range.len();
        let node = Node::behind_node_port(Address::Tcp(address.clone()));
        let (number, listener) = self.listen(start, node.clone())?;
        self.table.lock().insert(address.clone(), Port { number, announced: now, node, listener });
        Ok(number)
    }

    fn listen(&self, start: usize, node: Arc<Node>) -> Result<(u16, JoinHandle<()>)> {
        for number in self.range.clone().cycle().skip(start).take(self.range.len()) {
            match listen_tcp(SocketAddr::new(self.ip, number)) {
                Err(error) if matches!(error.kind(), ErrorKind::AddrInUse | ErrorKind::PermissionDenied) => {}
                bound => return Ok((number, (self.serve)(bound.context("cannot open a node port")?, node))),
            }
        }
        bail!("no local port is free; widen node_ports")
    }

    /// Removes the stalest port, and waits until it is free.
    async fn evict(&self, now: Moment) {
        let evicted = {
            let mut table = self.table.lock();
            // The table and the listener each hold the node. Any further reference is a client's.
            let unused =
                table.iter().filter(|(_, port)| now > port.announced + STALE && Arc::strong_count(&port.node) <= 2);
            let stalest = unused.min_by_key(|(_, port)| port.announced).map(|(address, _)| address.clone());
            stalest.and_then(|address| table.remove(&address))
        };
        if let Some(port) = evicted {
            port.listener.abort();
            let _cancelled = port.listener.await;
        }
    }
}
