//! Servers, sidecars and clients for tests. Every process is on loopback, and ends with its owner.

mod certificates;
mod client;
mod gateway;
mod process;
mod redis;
mod sidecar;
mod tap;
mod tokens;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

pub use certificates::Authority;
pub use client::{Client, Reply, request};
pub use gateway::Gateway;
pub use process::{Process, free_port};
pub use redis::{Cluster, Redis};
pub use rustix::process::Signal;
pub use sidecar::{Sidecar, binary, keepwarm, run};
pub use tap::Tap;
pub use tokens::round;

/// Far longer than anything takes, even on a busy machine.
pub const TIMEOUT: Duration = Duration::from_secs(30);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Polls until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "timed out waiting until {what}");
        sleep(ms(5));
    }
}

/// Runs `main` while `threads` others each build a step with `worker` and repeat it.
pub fn under_load<S: FnMut(), T>(threads: usize, worker: impl Fn(usize) -> S + Sync, main: impl FnOnce() -> T) -> T {
    /// Stops the workers even if `main` panics.
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (is_over, worker) = (&AtomicBool::new(false), &worker);
    scope(|scope| {
        let _stop = Stop(is_over);
        for number in 0..threads {
            scope.spawn(move || {
                let mut step = worker(number);
                while !is_over.load(Relaxed) {
                    step();
                }
            });
        }
        main()
    })
}
