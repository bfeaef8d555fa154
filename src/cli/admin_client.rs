//! Asks a running sidecar, through its admin port.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::{Request, header};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;

use crate::config::{Address, Config, HostPort};

const PATIENCE: Duration = Duration::from_secs(3);

/// A hundred of the longest keys, with every byte escaped, take half of this.
const MAX_BODY: usize = 16 << 20;

/// Where the configuration's own sidecar is asked.
pub fn address(config: &Config) -> Result<HostPort> {
    Ok(reachable(config.admin.as_ref().context("this needs the admin port, and admin is off")?))
}

pub async fn get(address: &HostPort, path: &str) -> Result<Bytes> {
    let exchange = async {
        let stream = TcpStream::connect((address.host.as_str(), address.port)).await?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let request = Request::get(path).header(header::HOST, address.to_string()).body(Empty::<Bytes>::new())?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, MAX_BODY).collect().await.map_err(anyhow::Error::from_boxed)?;
        anyhow::Ok((head.status, body.to_bytes()))
    };
    let (status, body) = patiently(exchange).await.with_context(|| format!("no sidecar answers at {address}"))?;
    ensure!(status.is_success(), "{address} answered {status}: {}", crate::insight::printable(body.trim_ascii()));
    Ok(body)
}

pub async fn json<T: DeserializeOwned>(address: &HostPort, path: &str) -> Result<T> {
    serde_json::from_slice(&get(address, path).await?).context("the admin port is not that of this version of keepwarm")
}

/// `keepwarm health`. Without an admin port, being alive means taking connections.
pub async fn health(config: &Config, ready: bool) -> Result<()> {
    if config.admin.is_some() || ready {
        get(&address(config)?, if ready { "/readyz" } else { "/healthz" }).await?;
    } else {
        let connect = async {
            match &config.listen {
                Address::Tcp(address) => drop(TcpStream::connect(reachable(address).to_string()).await?),
                Address::Unix(path) => drop(UnixStream::connect(path).await?),
            }
            Ok(())
        };
        patiently(connect).await.with_context(|| format!("no sidecar answers at {}", config.listen))?;
    }
    super::say("ok")
}

/// A listener on every interface is reached through IPv4's loopback, which a container has even without IPv6.
fn reachable(address: &HostPort) -> HostPort {
    let host = match address.host.parse() {
        Ok(ip) if IpAddr::is_unspecified(&ip) => Ipv4Addr::LOCALHOST.to_string(),
        _ => address.host.clone(),
    };
    HostPort { host, port: address.port }
}

async fn patiently<T>(step: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(PATIENCE, step).await.context("timed out")?
}
