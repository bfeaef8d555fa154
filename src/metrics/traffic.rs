//! What is counted for the sidecar as a whole. Each metric is declared here, with its meaning.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::metrics::counters::{Counters, Histogram, events};

events! {
    /// Something that happened to a connection or to the sidecar, whatever the rules.
    Stat:
    "connections_closed" by "reason", "Client connections that ended" {
        ClosedByClient "client", ClosedByServer "server", ClosedUnreachable "unreachable", ClosedAtLimit "limit",
        ClosedInTls "tls", ClosedUnpaired "unpaired", ClosedForShutdown "shutdown"
    }
    "plain_pipes", "Connections that went into passthrough, where keepwarm no longer reads them" { Passthrough }
    "reads" by "result", "Keys read, with or without a rule" { Hit "hit", Miss "miss" }
    "read_errors" by "cause", "Reads that the server answered with an error other than a redirect" {
        ReadDenied "noperm", ReadWithoutLogin "login", ReadFailed "other"
    }
    "refused_commands" by "cause", "Commands of clients that the server refused" {
        RefusedPermission "noperm", RefusedLogin "login", RefusedMemory "oom", RefusedSlot "moved"
    }
    "sent_bytes" by "to", "Bytes relayed" { BytesToServer "server", BytesToClient "client" }
    "own_commands" by "purpose", "Commands that keepwarm sent to the server by itself" {
        RenewalCommand "renewal", StampedeCommand "stampede", CacheCommand "local_cache", PoolCommand "pool"
    }
    "shared_reads", "Reads that were sent over a shared connection" { SharedRead }
    "reused_connections", "Clients that were given a server connection which another had left" { ReusedConnection }
    "unrouted_addresses", "Node addresses passed to a client unchanged" { Unrouted }
    "reloads_failed", "Reloads that kept the old configuration" { FailedReload }
    "local_cache_failures", "Times that invalidations were refused or lost" { TrackingFailure }
    "log_lines_dropped", "Log lines dropped because nothing was reading the log" { DroppedLogLine }
    "worker_panics", "Times that a background worker panicked and was restarted" { WorkerPanic }
}

/// Libraries try these commands as they connect, and go on if they are refused. NOPERM puts a quote before the name.
const OPTIONAL: [&[u8]; 5] = [b"'client", b"'info", b"'config", b"'command", b"'cluster"];

/// Why a client's connection ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closed {
    Client,
    Server,
    Unreachable,
    Limit,
    Tls,
    /// Replies stopped pairing with requests while keepwarm had edited them.
    Unpaired,
    Shutdown,
}

pub struct Traffic {
    pub counters: Counters<Stat>,
    /// The time that the server took for reads that were not pipelined.
    pub latency: Histogram,
    /// How many reloads had failed when one last succeeded.
    mended_reloads: AtomicU64,
}

impl Default for Traffic {
    fn default() -> Self {
        let latency = Histogram::from(Duration::from_nanos(62_500));
        Self { counters: Counters::default(), latency, mended_reloads: AtomicU64::new(0) }
    }
}

impl Traffic {
    /// Commands that keepwarm has sent by itself for its rules.
    pub fn commands_for_rules(&self) -> u64 {
        [Stat::RenewalCommand, Stat::StampedeCommand, Stat::CacheCommand]
            .map(|stat| self.counters.get(stat))
            .iter()
            .sum()
    }

    pub fn reads(&self) -> u64 {
        self.counters.get(Stat::Hit) + self.counters.get(Stat::Miss)
    }

    /// The server has answered a client's command with this error, of which the first byte is its type.
    #[cold]
    pub fn command_failed(&self, error: &[u8]) {
        let line = error[1..].split(|&byte| byte == b'\r').next().unwrap_or_default();
        self.counters.count(match line.split(|&byte| byte == b' ').next() {
            Some(b"NOPERM") if OPTIONAL.iter().any(|name| memchr::memmem::find(line, name).is_some()) => return,
            Some(b"NOPERM") => Stat::RefusedPermission,
            Some(b"NOAUTH" | b"WRONGPASS") => Stat::RefusedLogin,
            Some(b"ERR") if line.starts_with(b"ERR AUTH") => Stat::RefusedLogin,
            Some(b"OOM") => Stat::RefusedMemory,
            Some(b"MOVED") => Stat::RefusedSlot,
            _ => return,
        });
    }

    /// The server has answered a read with this error, of which the first byte is its type.
    #[cold]
    pub fn read_failed(&self, error: &[u8]) {
        self.counters.count(match error[1..].split(|&byte| byte == b' ').next() {
            Some(b"MOVED" | b"ASK" | b"REDIRECT") => return,
            Some(b"NOPERM") => Stat::ReadDenied,
            Some(b"NOAUTH") => Stat::ReadWithoutLogin,
            _ => Stat::ReadFailed,
        });
    }

    pub fn reload_succeeded(&self) {
        self.mended_reloads.store(self.counters.get(Stat::FailedReload), Relaxed);
    }

    pub fn last_reload_failed(&self) -> bool {
        self.counters.get(Stat::FailedReload) > self.mended_reloads.load(Relaxed)
    }

    pub fn closed(&self, reason: Closed) {
        self.counters.count(match reason {
            Closed::Client => Stat::ClosedByClient,
            Closed::Server => Stat::ClosedByServer,
            Closed::Unreachable => Stat::ClosedUnreachable,
            Closed::Limit => Stat::ClosedAtLimit,
            Closed::Tls => Stat::ClosedInTls,
            Closed::Unpaired => Stat::ClosedUnpaired,
            Closed::Shutdown => Stat::ClosedForShutdown,
        });
    }
}
