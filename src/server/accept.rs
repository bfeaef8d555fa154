//! A client's connection from accept to close.

use std::future::poll_fn;
use std::io::ErrorKind;
use std::net::IpAddr;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::time::{sleep, timeout};

use super::clients::Permit;
use super::relay::{Relay, RelayHost, Rewrite};
use super::spare_files::is_out_of_files;
use crate::base::context::UpstreamKey;
use crate::cluster::Node;
use crate::cluster::rewrite::Announcement;
use crate::config::Address;
use crate::metrics::traffic::Closed;
use crate::server::Proxy;
use crate::transport::{Accepted, FirstRead, Listener, Stream, tls};

/// A TLS client that takes longer holds a place that another could use.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a refused client may go on sending. Closing with its bytes unread could cost it the error.
const LINGER: Duration = Duration::from_secs(1);

/// The server's own words, which some clients recognise.
const FULL: &str = "max number of clients reached";

const OUT_OF_FILES: &str = "refusing clients: the limit on open files is reached, and each client needs two";

const TLS_ON_PLAIN: &str = "a client speaks TLS to a plain listener; have it connect with redis://, or set listen_tls";

/// Serves the clients of one node, until the sidecar stops or the task is dropped.
pub async fn accept(proxy: Arc<Proxy>, listener: Listener, node: Arc<Node>) {
    let accepting = async {
        loop {
            proxy.spare_files.refill();
            match listener.accept().await {
                Ok(socket) => spawn_connection(&proxy, node.clone(), socket),
                Err(error) if is_out_of_files(&error) && proxy.spare_files.free_one() => {
                    refuse_next(&proxy, &listener).await;
                }
                Err(error) => pause_accepting(&proxy, &error).await,
            }
        }
    };
    proxy.stopping.run_until_cancelled(accepting).await;
}

fn spawn_connection(proxy: &Arc<Proxy>, node: Arc<Node>, socket: Accepted) {
    let (shared, running) = (proxy.clone(), proxy.tasks.token());
    proxy.threads.spawn(move |has_moved| async move {
        let socket = if has_moved { socket.adopt() } else { Ok(socket) };
        let reason = match socket {
            Ok(socket) => serve(&shared, node, socket).await,
            Err(_) => Closed::Client,
        };
        shared.traffic.closed(reason);
        drop(running);
    });
}

/// Refuses the client that is waiting to be accepted, if there is one. Its descriptor is borrowed, so this waits for
/// nothing.
async fn refuse_next(proxy: &Proxy, listener: &Listener) {
    let Ok(Ok(socket)) = timeout(Duration::ZERO, listener.accept()).await else { return };
    proxy.warn(OUT_OF_FILES.to_owned());
    proxy.traffic.closed(Closed::Limit);
    if proxy.acceptor.load().is_none() {
        socket.send_and_close(format!("-ERR {FULL}\r\n").as_bytes());
    }
}

/// After an error a listener may stay ready, so trying again at once would spin.
pub async fn pause_accepting(proxy: &Proxy, error: &std::io::Error) {
    if !matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset) {
        proxy.warn(format!("cannot accept a connection: {error}"));
        sleep(Duration::from_millis(100)).await;
    }
}

async fn serve(proxy: &Arc<Proxy>, node: Arc<Node>, socket: Accepted) -> Closed {
    let permit = poll_fn(|cx| Poll::Ready(proxy.clients.admit(cx.waker()))).await;
    let acceptor = proxy.acceptor.load_full();
    let (is_plain, shared) = (acceptor.is_none(), proxy.clone());
    let refuse_tls = move |first: FirstRead| {
        if is_plain && first.is_tls() {
            shared.warn(TLS_ON_PLAIN.to_owned());
            return Err(TLS_ON_PLAIN);
        }
        Ok(())
    };
    let Ok((mut client, local_ip)) = socket.open(refuse_tls) else { return Closed::Client };
    if let Some(acceptor) = acceptor {
        match Box::pin(timeout(HANDSHAKE_TIMEOUT, acceptor.accept(client))).await {
            Ok(Ok(secured)) => client = Box::pin(secured),
            Ok(Err(error)) if error.kind() == ErrorKind::InvalidData => {
                proxy.warn(format!("a client failed the TLS handshake: {}", tls::explain_client(&error)));
                return Closed::Tls;
            }
            // A probe that only connects is not worth a warning.
            _ => return Closed::Tls,
        }
    }
    let Some(permit) = permit else {
        proxy.warn("refusing clients: max_connections is reached".to_owned());
        Box::pin(refuse(client, FULL)).await;
        return Closed::Limit;
    };
    // Boxed, so that an idle connection does not carry the memory that dialling needed.
    let (node, connected) = Box::pin(connect(proxy, node)).await;
    match connected {
        Ok(ServerConnection { stream, upstream }) => {
            let (id, host) = (permit.id, Host { proxy, node, local_ip, permit: Some(permit) });
            let mut relay = Relay::new(host, proxy.features.clone(), id, client, stream, upstream.clone());
            let reason = (&mut relay).await;
            // With a client certificate the server may log a new connection in as its user, which RESET would undo.
            if let Some(pool) = proxy.features.pool.as_ref().filter(|_| proxy.config.tls.upstream_identity.is_none()) {
                let (stream, cleanup) = relay.into_server();
                pool.put(stream, upstream, cleanup);
            }
            reason
        }
        Err(error) if error.downcast_ref().is_some_and(is_out_of_files) => {
            proxy.warn(OUT_OF_FILES.to_owned());
            Box::pin(refuse(client, FULL)).await;
            Closed::Limit
        }
        Err(error) => {
            proxy.warn(format!("cannot reach {}: {error:#}", node.address));
            // Clients try again, or turn to another node, when a connection closes, but they give up on an error reply.
            if proxy.routes.is_empty() && !error.is::<std::io::Error>() {
                Box::pin(refuse(client, &format!("keepwarm cannot reach the server: {error:#}"))).await;
            }
            Closed::Unreachable
        }
    }
}

/// Connects for a client of the listener for `node`. The seed port may lead to another node than its own.
async fn connect(proxy: &Proxy, node: Arc<Node>) -> (Arc<Node>, anyhow::Result<ServerConnection>) {
    let mut node = proxy.routes.target(node).await;
    loop {
        let connected = reuse_or_dial(proxy, &node.address).await;
        match connected.is_err().then(|| proxy.routes.fallback(&node)).flatten() {
            Some(fallback) => node = fallback,
            None => return (node, connected),
        }
    }
}

struct ServerConnection {
    stream: Stream,
    upstream: UpstreamKey,
}

/// Takes an idle connection to an address that the node's name still leads to, or else opens one.
async fn reuse_or_dial(proxy: &Proxy, node: &Arc<Address>) -> anyhow::Result<ServerConnection> {
    if let Some(pool) = &proxy.features.pool {
        let addresses = if let Address::Tcp(name) = &**node { proxy.dialer.resolve(name).await? } else { Vec::new() };
        let is_wanted =
            |idle: &UpstreamKey| idle.node == *node && idle.peer.is_none_or(|peer| addresses.contains(&peer));
        if let Some((stream, upstream)) = pool.take(is_wanted).await {
            return Ok(ServerConnection { stream, upstream });
        }
    }
    let (stream, peer) = proxy.dialer.connect(node, None).await?;
    let upstream = UpstreamKey { peer, ..UpstreamKey::of(node.clone()) };
    Ok(ServerConnection { stream, upstream })
}

/// The server, as one relay sees it.
struct Host<'a> {
    proxy: &'a Proxy,
    node: Arc<Node>,
    /// The address that the client connected to.
    local_ip: IpAddr,
    permit: Option<Permit<'a>>,
}

impl RelayHost for Host<'_> {
    #[inline]
    fn is_closing(&self) -> bool {
        self.proxy.clients.is_closing()
    }

    fn rewrite(&self, upstream: UpstreamKey, announcement: Box<Announcement>) -> Rewrite {
        Box::pin(self.proxy.routes.clone().rewrite(self.node.clone(), upstream, self.local_ip, announcement))
    }

    fn client_left(&mut self) {
        self.permit = None;
    }
}

async fn refuse(mut client: Stream, cause: &str) {
    let refusal = async {
        client.write_all(format!("-ERR {}\r\n", cause.replace(['\r', '\n'], " ")).as_bytes()).await?;
        client.shutdown().await?;
        tokio::io::copy(&mut client, &mut tokio::io::sink()).await
    };
    // The connection ends the same way whether or not the client is still there.
    let _ = timeout(LINGER, refusal).await;
}
