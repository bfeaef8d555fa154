//! The admin port: probes, metrics, and the status page. It changes nothing.
//!
//! Key names can be secrets, so what shows them answers only a loopback peer that asks for a local
//! host name. The second test stops a web page from reading it through a rebound DNS name.

mod explain;
mod health;
mod hot_keys;
mod metrics;
mod notes;
mod page;
mod refusals;
mod status;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode, header};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::task::AbortHandle;
use tokio::time::timeout;

pub use explain::{Explanation, Question};
pub use hot_keys::HotKeys;

use crate::config::{Address, HostPort};
use crate::server::{Proxy, pause_accepting};
use crate::transport::{listen_tcp, resolve};
use health::Health;

/// Connections served at one time. A further one closes the oldest, so idle peers cannot keep a probe out.
const MAX_CONNECTIONS: usize = 128;

/// A connection is closed if it sends no request for this long.
const IDLE: Duration = Duration::from_secs(5);

const TEXT: &str = "text/plain; charset=utf-8";
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; \
                      connect-src 'self'; frame-ancestors 'none'";

type Body = Either<Full<Bytes>, metrics::Exposition>;
type Response = hyper::Response<Body>;

/// Serves the admin port in the background, and returns its address. `clients` is where clients connect.
pub async fn start(proxy: Arc<Proxy>, address: &HostPort, clients: Address) -> Result<SocketAddr> {
    let listener = async { anyhow::Ok(listen_tcp(resolve(address).await?)?) }.await;
    let listener =
        listener.with_context(|| format!("cannot serve admin on {address} (choose another --admin, or off)"))?;
    let bound = listener.local_addr()?;
    let health = Arc::new(Health::new(proxy.clone(), clients));
    tokio::spawn(refusals::watch(proxy.clone()));
    tokio::spawn(accept(proxy, health, listener));
    Ok(bound)
}

async fn accept(proxy: Arc<Proxy>, health: Arc<Health>, listener: TcpListener) {
    let mut open = VecDeque::<AbortHandle>::new();
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                pause_accepting(&proxy, &error).await;
                continue;
            }
        };
        open.retain(|connection| !connection.is_finished());
        if open.len() >= MAX_CONNECTIONS {
            open.pop_front().inspect(AbortHandle::abort);
        }
        let (proxy, health) = (proxy.clone(), health.clone());
        let connection = tokio::spawn(async move {
            let service = service_fn(|request| respond(&proxy, &health, peer.ip(), request));
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(128 << 10);
            // A peer that hangs up, stalls or speaks no HTTP is its own concern.
            let _ = timeout(Duration::from_mins(10), http.serve_connection(TokioIo::new(stream), service)).await;
        });
        open.push_back(connection.abort_handle());
        // It is served before a burst of others can push it out.
        tokio::task::yield_now().await;
    }
}

async fn respond(
    proxy: &Proxy,
    health: &Health,
    peer: IpAddr,
    request: Request<Incoming>,
) -> Result<Response, Infallible> {
    let may_see_keys =
        proxy.config.allow_remote_key_names || (peer.to_canonical().is_loopback() && asks_for_localhost(&request));
    let (insight, now) = (&proxy.features.insight, proxy.clock.now());
    Ok(match request.uri().path() {
        _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
            reply(StatusCode::METHOD_NOT_ALLOWED, TEXT, "only GET and HEAD are served\n")
        }
        "/healthz" => reply(StatusCode::OK, TEXT, "ok\n"),
        "/readyz" => match health.readiness().await {
            Ok(()) => reply(StatusCode::OK, TEXT, "ready\n"),
            Err(cause) => reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, format!("{cause:#}\n")),
        },
        "/metrics" => match metrics::Exposition::of(proxy) {
            short if short.is_short() => rendered(metrics::CONTENT_TYPE, short.collect()),
            long => with_headers(StatusCode::OK, metrics::CONTENT_TYPE, Either::Right(long)),
        },
        "/" | "/hotkeys" | "/patterns" | "/survey" | "/status" | "/explain" if !may_see_keys => reply(
            StatusCode::FORBIDDEN,
            TEXT,
            "key names are shown only to this host, at localhost; allow_remote_key_names lifts that\n",
        ),
        "/hotkeys" => json(&HotKeys::of(proxy)),
        "/patterns" => json(&insight.report(&proxy.features.rules.load(), now)),
        "/survey" => json(&insight.survey(&proxy.features.rules.load(), now)),
        "/status" => json(&status::of(proxy, health).await),
        "/explain" => match request.uri().query().and_then(Question::parse) {
            Some(question) => json(&Explanation::by_sidecar(proxy, &question)),
            None => reply(StatusCode::BAD_REQUEST, TEXT, "use keepwarm explain KEY\n"),
        },
        path => match page::file(path) {
            Some((content_type, text)) => reply(StatusCode::OK, content_type, text),
            None => reply(StatusCode::NOT_FOUND, TEXT, "try /, /patterns, /hotkeys, /metrics, /healthz or /readyz\n"),
        },
    })
}

fn asks_for_localhost(request: &Request<Incoming>) -> bool {
    let authority = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    authority.is_some_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

fn json(value: &impl serde::Serialize) -> Response {
    rendered("application/json", serde_json::to_string(value))
}

fn rendered(content_type: &'static str, body: Result<String, impl std::error::Error>) -> Response {
    match body {
        Ok(body) => reply(StatusCode::OK, content_type, body),
        Err(cause) => reply(StatusCode::INTERNAL_SERVER_ERROR, TEXT, format!("{cause}\n")),
    }
}

fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    with_headers(status, content_type, Either::Left(Full::new(body.into())))
}

fn with_headers(status: StatusCode, content_type: &'static str, body: Body) -> Response {
    hyper::Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, content_type)
        .header(header::CACHE_CONTROL, "no-store")
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(header::CONTENT_SECURITY_POLICY, POLICY)
        .body(body)
        .expect("the headers are constants")
}
