//! The log. A thread of its own writes it, so a reader that stalls stops nothing else.
//!
//! At most [`MAX_QUEUED_LINES`] wait for that thread. Further lines are dropped and counted.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{IsTerminal, stderr};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};

use crate::config::{Config, LogFormat};
use crate::metrics::traffic::{Stat, Traffic};

/// Room for the largest burst, a line for each of 1,024 node ports, in about 500 kB.
const MAX_QUEUED_LINES: usize = 2048;

/// How long the last lines may delay the exit.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

/// Dropping this writes the lines that still wait.
pub struct Log {
    writer: Option<WorkerGuard>,
    dropped: ErrorCounter,
}

impl Log {
    /// Sends the process's log, and its panics, to standard error.
    pub fn start(config: &Config) -> Self {
        let queue = NonBlockingBuilder::default().lossy(true).buffered_lines_limit(MAX_QUEUED_LINES);
        let (queue, writer) = queue.thread_name("log").finish(stderr());
        let dropped = queue.error_counter();
        let log = tracing_subscriber::fmt().with_writer(queue).with_max_level(config.log_level).with_target(false);
        // Its own errors would go straight to standard error.
        let log = log.log_internal_errors(false);
        match config.log_format {
            LogFormat::Text => log.with_ansi(stderr().is_terminal()).init(),
            LogFormat::Json => log.json().flatten_event(true).init(),
        }
        std::panic::set_hook(Box::new(|panic| match Backtrace::capture() {
            trace if trace.status() == BacktraceStatus::Captured => tracing::error!("{panic}\n{trace}"),
            _ => tracing::error!("{panic}"),
        }));
        Self { writer: Some(writer), dropped }
    }

    /// Keeps the count of dropped lines up to date, for ever.
    pub fn count_dropped(&self, traffic: Arc<Traffic>) -> impl Future<Output = ()> + use<> {
        let dropped = self.dropped.clone();
        async move {
            loop {
                let counted = traffic.counters.get(Stat::DroppedLogLine);
                traffic.counters.add(Stat::DroppedLogLine, dropped.dropped_lines() as u64 - counted);
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

impl Drop for Log {
    /// When the queue is full, the guard reports that on standard output, which may be the same stalled pipe.
    /// So it is dropped on a thread that the exit does not wait for.
    fn drop(&mut self) {
        let (writer, (done, is_done)) = (self.writer.take(), mpsc::channel::<()>());
        let _may_fail = std::thread::Builder::new().spawn(move || drop((writer, done)));
        let _timed_out = is_done.recv_timeout(FLUSH_TIMEOUT);
    }
}
