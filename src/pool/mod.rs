//! `pool`: server connections that serve more than one client.
//!
//! A connection whose client has left is reused by the next, once it is provably as new.
//! While many clients of a thread wait at once, their reads travel together over a shared connection.

mod crowd;
mod idle;
mod reuse;
mod shared;
mod sharing;

use std::sync::Arc;

pub use crowd::{ReadInFlight, is_crowded};
pub use reuse::Cleanup;
pub use shared::SharedHandle;
pub use sharing::Sharing;

use crate::upstream::{Supervisor, Workers};

pub struct Pool {
    workers: Workers<shared::SharedJob, shared::SharedState>,
    idle: idle::IdleConnections,
}

impl Pool {
    pub fn new(supervisor: Arc<Supervisor>) -> Self {
        Self { workers: Workers::new(supervisor), idle: Default::default() }
    }
}
