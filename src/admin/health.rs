//! Whether the server and its other nodes answer.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::base::clock::Moment;
use crate::config::Address;
use crate::server::Proxy;

/// Under the one second that Kubernetes gives a probe.
const PROBE: Duration = Duration::from_millis(900);

/// However many status pages are open, the server is probed for them once in this long.
const PROBE_EVERY: Duration = Duration::from_secs(2);

/// Why the server, and each other node that clients use, could not be reached.
#[derive(Clone, Default)]
pub struct Faults {
    pub server: Option<String>,
    pub nodes: Vec<String>,
}

pub struct Health {
    proxy: Arc<Proxy>,
    /// Where clients connect.
    pub listen: Address,
    last_probe: Mutex<Option<(Moment, Faults)>>,
}

impl Health {
    pub fn new(proxy: Arc<Proxy>, listen: Address) -> Self {
        Self { proxy, listen, last_probe: Mutex::default() }
    }

    pub async fn readiness(&self) -> Result<()> {
        ensure!(!self.proxy.is_draining(), "shutting down");
        probe(&self.proxy, &self.proxy.config.upstream.address).await.context("the server cannot be reached")
    }

    /// As they were a moment ago.
    pub async fn faults(&self) -> Faults {
        let (mut last, clock) = (self.last_probe.lock().await, self.proxy.clock);
        if last.as_ref().is_none_or(|(at, _)| clock.now() >= *at + PROBE_EVERY) {
            let faults = self.probe_all().await;
            *last = Some((clock.now(), faults));
        }
        last.as_ref().map(|(_, faults)| faults.clone()).unwrap_or_default()
    }

    async fn probe_all(&self) -> Faults {
        let upstream = &self.proxy.config.upstream.address;
        let others = self.proxy.routes.in_use().into_iter().map(Address::Tcp);
        let probes = JoinSet::from_iter(others.filter(|node| node != upstream).map(|node| {
            let proxy = self.proxy.clone();
            async move {
                probe(&proxy, &node).await.err().map(|cause| format!("The node {node} cannot be reached: {cause:#}."))
            }
        }));
        let server = probe(&self.proxy, upstream).await.err().map(|cause| format!("{cause:#}"));
        Faults { server, nodes: probes.join_all().await.into_iter().flatten().collect() }
    }
}

/// Any answer to a PING shows that a node can be reached, even one that asks for a login.
async fn probe(proxy: &Proxy, node: &Address) -> Result<()> {
    let probe = async {
        let (mut server, _) = proxy.dialer.connect(node, None).await?;
        server.write_all(b"*1\r\n$4\r\nPING\r\n").await?;
        server.flush().await?;
        ensure!(server.read(&mut [0; 512]).await? > 0, "it closed the connection");
        Ok(())
    };
    timeout(PROBE, probe).await.context("it does not answer").flatten()
}
