//! One of keepwarm's own connections to a node.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use smallvec::SmallVec;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::{Connect, Failure, Target};
use crate::base::context::UpstreamKey;
use crate::config::HostPort;
use crate::metrics::traffic::{Stat, Traffic};
use crate::resp::{Frame, Protocol, Stop, Value, encode, head};
use crate::transport::Stream;

/// A node that takes longer is taken for dead, and dialled again.
const REPLY_TIMEOUT: Duration = Duration::from_secs(2);

/// The largest reply: a cluster's map of slots at its most scattered.
const MAX_REPLY: usize = 16 << 20;

/// The room that the inbox has for each read.
const LEAST_READ: usize = 4 << 10;

/// Commands to be sent together.
#[derive(Default)]
pub struct Batch {
    bytes: BytesMut,
    names: Vec<&'static str>,
    askings: usize,
}

impl Batch {
    /// `name` is as in an ACL: in lower case, with `|` before a subcommand.
    pub fn add(&mut self, name: &'static str, args: &[&[u8]]) -> &mut Self {
        let words: SmallVec<[_; 8]> = name.split('|').map(str::as_bytes).chain(args.iter().copied()).collect();
        encode(&mut self.bytes, &words);
        self.names.push(name);
        self
    }

    /// Adds a command on the target's key, behind ASKING if that needs it. ASKING gets no answer of its own.
    pub fn add_for(&mut self, target: &Target, name: &'static str, args: &[&[u8]]) -> &mut Self {
        if target.is_asking {
            self.add("asking", &[]);
            self.askings += 1;
        }
        self.add(name, args)
    }

    /// How many answers it will bring.
    pub fn answers(&self) -> usize {
        self.names.len() - self.askings
    }

    pub fn of(name: &'static str, args: &[&[u8]]) -> Self {
        let mut batch = Self::default();
        batch.add(name, args);
        batch
    }
}

/// The outcome of one command, on a connection that still works.
pub type Answer = Result<Value, Failure>;

/// What kind of server a node is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Standalone,
    Cluster,
    Sentinel,
}

pub struct RedisClient {
    stream: Stream,
    inbox: BytesMut,
    pub read_size: usize,
    pub max_reply: usize,
    scan: Scan,
    db: u32,
    /// Commands sent and not yet counted, and where to count them.
    sent: u64,
    meter: Option<(Arc<Traffic>, Stat)>,
    pub mode: Mode,
    pub is_replica: bool,
    /// Whether it answered HELLO as a server does. A proxy that reads RESP may spread one connection's
    /// commands over several connections or shards.
    pub is_direct: bool,
    /// The server's name and version.
    pub server: String,
}

impl RedisClient {
    /// Connects, logs in as `upstream` says, and selects its database.
    pub async fn open(network: &dyn Connect, upstream: &UpstreamKey, protocol: Protocol) -> Result<Self, Failure> {
        let stream = network.open(&upstream.node, upstream.peer).await;
        let mut redis = Self {
            stream: stream.map_err(|error| Failure::Unreachable(format!("{error:#}")))?,
            inbox: BytesMut::new(),
            read_size: LEAST_READ,
            max_reply: MAX_REPLY,
            scan: Scan::default(),
            db: upstream.db,
            sent: 0,
            meter: None,
            mode: Mode::Standalone,
            is_replica: false,
            is_direct: false,
            server: "the server".to_owned(),
        };
        let mut batch = Batch::default();
        if let Some(login) = &upstream.login {
            let args: Vec<_> = login.user.iter().chain([&login.password]).map(Vec::as_slice).collect();
            batch.add("auth", &args);
        }
        if upstream.db != 0 {
            batch.add("select", &[upstream.db.to_string().as_bytes()]);
        }
        batch.add("hello", &[if protocol == Protocol::Resp3 { b"3" } else { b"2" }, b"SETNAME", b"keepwarm"]);
        let mut answers = redis.call(&batch).await?;
        let hello = answers.pop();
        answers.into_iter().try_for_each(|answer| answer.map(drop))?;
        match hello {
            Some(Ok(hello)) => redis.greeted(&hello),
            // Gateways in front of managed servers may not know HELLO.
            Some(Err(failure)) if protocol == Protocol::Resp3 || failure == Failure::Login => return Err(failure),
            _ => {}
        }
        Ok(redis)
    }

    /// Like [`Self::open`], but under keepwarm's own login if it has one.
    pub async fn open_as_self(network: &dyn Connect, upstream: &UpstreamKey) -> Result<Self, Failure> {
        let own = network.login().map_err(|error| Failure::Unreachable(format!("{error:#}")))?;
        let upstream = UpstreamKey { login: own.or_else(|| upstream.login.clone()), ..upstream.clone() };
        match Self::open(network, &upstream, Protocol::Resp2).await {
            // An address that is being drained keeps its clients, and takes no new connection.
            Err(Failure::Unreachable(_) | Failure::Closed) if upstream.peer.is_some() => {
                Self::open(network, &UpstreamKey { peer: None, ..upstream }, Protocol::Resp2).await
            }
            opened => opened,
        }
    }

    fn greeted(&mut self, hello: &Value) {
        let field = |name| hello.field(name).and_then(Value::text).unwrap_or_default();
        self.mode = match field("mode") {
            "cluster" => Mode::Cluster,
            "sentinel" => Mode::Sentinel,
            _ => Mode::Standalone,
        };
        self.is_replica = matches!(field("role"), "replica" | "slave");
        self.is_direct = !field("server").is_empty() && !field("server").contains("proxy");
        self.server = format!("{} {}", field("server").escape_debug(), field("version").escape_debug());
    }

    /// Has its commands counted, those that opened it included.
    pub fn metered(mut self, traffic: Arc<Traffic>, stat: Stat) -> Self {
        traffic.counters.add(stat, std::mem::take(&mut self.sent));
        Self { meter: Some((traffic, stat)), ..self }
    }

    /// Moves to a database. It takes a round trip of its own, since commands behind a refused SELECT would
    /// act on the wrong one.
    pub async fn select(&mut self, db: u32) -> Result<(), Failure> {
        if db != self.db {
            self.ask("select", &[db.to_string().as_bytes()]).await?;
            self.db = db;
        }
        Ok(())
    }

    /// The primary of a replica outside a cluster. A cluster's replica redirects each key by itself.
    pub async fn primary(&mut self) -> Result<Option<HostPort>, Failure> {
        if !self.is_replica || self.mode == Mode::Cluster {
            return Ok(None);
        }
        let role = match self.ask("role", &[]).await {
            Err(Failure::NoCommand(_) | Failure::Unknown(_) | Failure::Other(..)) => return Err(Failure::ReadOnly),
            role => role?,
        };
        let [_, host, port, state, _] = role.items() else {
            self.is_replica = false;
            return Ok(None);
        };
        let primary = host.text().zip(port.text().and_then(|port| port.parse().ok()));
        let (host, port) = primary.filter(|_| state.text() == Some("connected")).ok_or(Failure::ReadOnly)?;
        Ok(Some(HostPort { host: host.to_owned(), port }))
    }

    /// Gets ready to write keys of a database. On a replica, it fails with a redirect to the primary.
    pub async fn prepare_to_write(&mut self, db: u32) -> Result<(), Failure> {
        match self.primary().await? {
            Some(to) => Err(Failure::Moved { to, asking: false }),
            None => self.select(db).await,
        }
    }

    /// Sends commands and returns their answers. After an error the connection is of no further use.
    pub async fn call(&mut self, batch: &Batch) -> Result<Vec<Answer>, Failure> {
        let replies = self.call_raw(batch).await?;
        let answered = batch.names.iter().zip(&replies).filter(|(name, _)| **name != "asking");
        answered.map(|(name, reply)| answer(name, reply)).collect()
    }

    /// Sends one command, which has to succeed.
    pub async fn ask(&mut self, name: &'static str, args: &[&[u8]]) -> Answer {
        self.send(&Batch::of(name, args)).await?;
        answer(name, &self.reply().await?)?
    }

    pub async fn call_raw(&mut self, batch: &Batch) -> Result<Vec<Bytes>, Failure> {
        self.send(batch).await?;
        let mut replies = Vec::with_capacity(batch.names.len());
        while replies.len() < batch.names.len() {
            replies.push(self.reply().await?);
        }
        Ok(replies)
    }

    pub async fn send(&mut self, batch: &Batch) -> Result<(), Failure> {
        match &self.meter {
            Some((traffic, stat)) => traffic.counters.add(*stat, batch.names.len() as u64),
            None => self.sent += batch.names.len() as u64,
        }
        self.write(&batch.bytes).await
    }

    pub async fn write(&mut self, requests: &[u8]) -> Result<(), Failure> {
        in_time(async {
            self.stream.write_all(requests).await?;
            Ok(self.stream.flush().await?)
        })
        .await
    }

    /// The next reply or push, which is due.
    pub async fn reply(&mut self) -> Result<Bytes, Failure> {
        match self.buffered_replies(1)? {
            Some((reply, _)) => Ok(reply),
            None => in_time(self.next()).await,
        }
    }

    /// The next reply or push, whenever it comes. Nothing is lost if the wait is cancelled.
    pub async fn next(&mut self) -> Result<Bytes, Failure> {
        Ok(self.next_replies(1).await?.0)
    }

    /// The same for the next `count` replies, and whether none of them is an error or a push.
    pub async fn next_replies(&mut self, count: usize) -> Result<(Bytes, bool), Failure> {
        loop {
            if let Some(replies) = self.buffered_replies(count)? {
                return Ok(replies);
            }
            if self.inbox.capacity() - self.inbox.len() < LEAST_READ {
                self.inbox.reserve(self.read_size);
            }
            if self.stream.read_buf(&mut self.inbox).await? == 0 {
                return Err(Failure::Closed);
            }
        }
    }

    /// The same if they have come already.
    pub fn buffered_replies(&mut self, count: usize) -> Result<Option<(Bytes, bool)>, Failure> {
        let scan = &mut self.scan;
        loop {
            scan.at += scan.frame.advance(&self.inbox[scan.at..]).map_err(|_| not_resp())?;
            if scan.at > self.max_reply {
                return Err(Failure::Unreachable("a reply is too large".to_owned()));
            } else if !scan.frame.is_done() {
                return Ok(None);
            } else if scan.begun >= count {
                let Scan { at, has_oddity, .. } = std::mem::take(scan);
                return Ok(Some((self.inbox.split_to(at).freeze(), !has_oddity)));
            }
            let (first, size) = match head(&self.inbox[scan.at..]) {
                Ok(head) => head,
                Err(Stop::Incomplete) => return Ok(None),
                Err(Stop::Malformed) => return Err(not_resp()),
            };
            if first.is_error() && self.inbox[scan.at..].starts_with(b"-ERR max number of clients") {
                return Err(Failure::Full);
            }
            scan.has_oddity |= first.is_error() || first.is_aside();
            (scan.frame, scan.at, scan.begun) = (Frame::after(first), scan.at + size, scan.begun + 1);
        }
    }
}

/// How far the scan of the inbox has come.
#[derive(Default)]
struct Scan {
    at: usize,
    /// The replies begun, what is left of the last, and whether any is an error or a push.
    begun: usize,
    frame: Frame,
    has_oddity: bool,
}

pub fn answer(command: &'static str, reply: &Bytes) -> Result<Answer, Failure> {
    let value = Value::parse(reply).ok_or_else(not_resp)?;
    Ok(match value.error() {
        Some(error) => Err(Failure::of(command, error)),
        None => Ok(value),
    })
}

fn not_resp() -> Failure {
    Failure::Unreachable("it does not speak RESP".to_owned())
}

async fn in_time<T>(step: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    timeout(REPLY_TIMEOUT, step).await.unwrap_or_else(|_| Err(Failure::Unreachable("it does not answer".to_owned())))
}
