//! Applies a changed configuration: on SIGHUP, and when the file or a certificate changes.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::Instant;

use anyhow::Result;
use tracing::{info, warn};

use crate::config::watch::{Change, POLL_INTERVAL, Watcher};
use crate::config::{Config, TlsFiles};
use crate::metrics::traffic::Stat;
use crate::server::Proxy;

/// A line for each of thousands of rules would crowd the rest out of the log's queue.
const MAX_LOGGED_RULES: usize = 100;

struct Reloader {
    proxy: Arc<Proxy>,
    watcher: Watcher,
    /// As it was read at the start. All but its rules and certificates is still in effect.
    initial: Config,
    /// Where the certificates in effect came from.
    tls: TlsFiles,
}

/// Starts the thread that reloads, since reading files and compiling rules can take long. A message on the
/// returned channel forces a reload, and closing it ends the thread.
pub fn start(proxy: Arc<Proxy>, watcher: Watcher, initial: Config) -> Result<SyncSender<()>> {
    let (sender, requests) = mpsc::sync_channel(1);
    let mut reloader = Reloader { proxy, watcher, tls: initial.tls.clone(), initial };
    std::thread::Builder::new().name("reload".to_owned()).spawn(move || {
        loop {
            let change = match requests.recv_timeout(POLL_INTERVAL) {
                Ok(()) => Some(Change::File(reloader.watcher.load().map(Box::new))),
                Err(RecvTimeoutError::Timeout) => reloader.watcher.poll(Instant::now()),
                Err(RecvTimeoutError::Disconnected) => break,
            };
            if let Some(change) = change {
                reloader.apply(change);
                // The allocator hands back a thread's free pages only when that thread asks.
                mimalloc::collect(true);
            }
        }
    })?;
    Ok(sender)
}

impl Reloader {
    fn apply(&mut self, change: Change) {
        let outcome = match change {
            Change::File(config) => config.and_then(|config| self.take_file(*config)),
            Change::Certificates(Some(config)) => self.take_file(*config).or_else(|_| self.take_certificates()),
            Change::Certificates(None) => self.take_certificates(),
        };
        match outcome {
            Ok(()) if self.watcher.is_current() => self.proxy.traffic.reload_succeeded(),
            Ok(()) => {}
            Err(cause) => {
                self.proxy.traffic.counters.count(Stat::FailedReload);
                warn!("reload failed; the old rules and certificates stay: {cause:#}");
            }
        }
    }

    fn take_file(&mut self, config: Config) -> Result<()> {
        self.watcher.propose(&config);
        self.proxy.reload(&config)?;
        self.watcher.accept();
        self.tls = config.tls.clone();
        log_rules(&config);
        let old = &self.initial;
        let needs_restart = config.tls.upstream_name != old.tls.upstream_name
            || Config { rules: old.rules.clone(), tls: old.tls.clone(), ..config } != *old;
        if needs_restart {
            warn!("changes to anything but rules and certificates take effect at the next start");
        }
        info!("reloaded");
        Ok(())
    }

    fn take_certificates(&self) -> Result<()> {
        self.proxy.reload_certificates(&Config { tls: self.tls.clone(), ..self.initial.clone() })?;
        info!("reloaded the certificates");
        Ok(())
    }
}

pub fn log_rules(config: &Config) {
    for caution in config.cautions() {
        warn!("{caution}");
    }
    for rule in config.rules.iter().take(MAX_LOGGED_RULES) {
        info!("rule {}: {}", rule.name(), rule.summary());
    }
    match config.rules.len() {
        0 => info!("no rules: relaying and observing only; `keepwarm top` shows the hot keys"),
        1..=MAX_LOGGED_RULES => {}
        all => info!("and {} more rules; `keepwarm check --offline` lists them all", all - MAX_LOGGED_RULES),
    }
}
