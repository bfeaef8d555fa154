//! Server connections whose clients have left, kept for the next ones.
//!
//! Each thread keeps its own, since a socket belongs to one runtime. It has at most [`MAX_IDLE`], each for
//! at most [`LIFETIME`].

use std::time::Duration;

use parking_lot::Mutex;
use thread_local::ThreadLocal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::{Cleanup, Pool};
use crate::base::clock::Moment;
use crate::base::context::UpstreamKey;
use crate::metrics::traffic::Stat;
use crate::resp::{Frame, Stop};
use crate::transport::Stream;

const MAX_IDLE: usize = 128;
const LIFETIME: Duration = Duration::from_secs(10);

/// How long the server has to answer. A new connection is the safer way to find out what is wrong.
const REPLY_TIMEOUT: Duration = Duration::from_millis(250);

/// The expected replies are one short line each.
const MAX_REPLY: usize = 1 << 10;

const RESET: &[u8] = b"*1\r\n$5\r\nRESET\r\n";
const FORGET_LIBRARY: [&[u8]; 2] = [b"CLIENT SETINFO lib-name \"\"\r\n", b"CLIENT SETINFO lib-ver \"\"\r\n"];

struct IdleConnection {
    stream: Stream,
    upstream: UpstreamKey,
    cleanup: Cleanup,
    since: Moment,
}

/// The most recently used last.
#[derive(Default)]
pub struct IdleConnections(ThreadLocal<Mutex<Vec<IdleConnection>>>);

impl Pool {
    /// Keeps a connection for another client, if it can be made as new. `upstream` is where it was opened to.
    pub fn put(&self, stream: Stream, upstream: UpstreamKey, cleanup: Cleanup) {
        let supervisor = &self.workers.supervisor;
        if cleanup != Cleanup::Impossible && !supervisor.is_full(&upstream.node) {
            let mut idle = self.idle.0.get_or_default().lock();
            if idle.len() < MAX_IDLE {
                idle.push(IdleConnection { stream, upstream, cleanup, since: supervisor.clock.now() });
            }
        }
    }

    /// A connection to a place that `is_wanted`, and where it leads. The server has just confirmed that it is as new.
    ///
    /// That costs a round trip, as a TCP handshake would. Sent together with the client's first request, a RESET
    /// could be refused when that request is already on its way.
    pub async fn take(&self, is_wanted: impl Fn(&UpstreamKey) -> bool) -> Option<(Stream, UpstreamKey)> {
        let IdleConnection { mut stream, upstream, cleanup, .. } = {
            let mut idle = self.idle.0.get()?.lock();
            let newest = idle.iter().rposition(|idle| is_wanted(&idle.upstream))?;
            idle.remove(newest)
        };
        let counters = &self.workers.supervisor.traffic.counters;
        let forget: &[&[u8]] = if cleanup == Cleanup::LibraryInfo { &FORGET_LIBRARY } else { &[] };
        counters.add(Stat::PoolCommand, forget.len() as u64 + 1);
        timeout(REPLY_TIMEOUT, reset(&mut stream, forget)).await.ok()??;
        counters.count(Stat::ReusedConnection);
        Some((stream, upstream))
    }

    /// Closes the connections that have been idle for too long, or whose server needs the room.
    pub fn sweep(&self, now: Moment) {
        for idle in &self.idle.0 {
            let is_over = |idle: &mut IdleConnection| {
                now > idle.since + LIFETIME || self.workers.supervisor.is_full(&idle.upstream.node)
            };
            let closed: Vec<_> = idle.lock().extract_if(.., is_over).collect();
            drop(closed);
        }
    }
}

/// Sends the commands that `forget` the library, and RESET. It is `None` unless the server confirms each, and says
/// nothing else.
async fn reset(stream: &mut Stream, forget: &[&[u8]]) -> Option<()> {
    stream.write_all(&[forget, &[RESET]].concat().concat()).await.ok()?;
    stream.flush().await.ok()?;
    let mut inbox = Vec::with_capacity(256);
    for _ in forget {
        let reply = next_reply(stream, &mut inbox).await?;
        // A server that lacks SETINFO has refused the client's too.
        if reply != b"+OK\r\n" && !reply.to_ascii_lowercase().starts_with(b"-err unknown subcommand") {
            return None;
        }
    }
    (next_reply(stream, &mut inbox).await? == b"+RESET\r\n" && inbox.is_empty()).then_some(())
}

async fn next_reply(stream: &mut Stream, inbox: &mut Vec<u8>) -> Option<Vec<u8>> {
    loop {
        match Frame::measure_within(inbox, MAX_REPLY) {
            Ok(size) => return Some(inbox.drain(..size?).collect()),
            Err(Stop::Incomplete) => stream.read_buf(inbox).await.ok().filter(|&read| read > 0)?,
            Err(Stop::Malformed) => return None,
        };
    }
}
