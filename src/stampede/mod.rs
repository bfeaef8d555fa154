//! Stampede protection: when a key is missing or about to expire, one reader loads it and the others do not.
//!
//! | Part | Job |
//! |---|---|
//! | `flights` | Which keys are being loaded, and whose turn it is |
//! | `lease` | Makes that one reader in the whole fleet, through a key on the server |
//! | `groups`, `hold`, `backlog` | Keep a miss from its client, and ask the server again |
//! | `elections`, `refill` | Refresh a string early, before its deadline |
//! | `jitter` | Spreads the expiries of keys that are written together |

mod backlog;
mod elections;
mod flight;
mod flights;
mod groups;
mod held;
mod hold;
pub mod jitter;
mod kinds;
mod lease;
mod load_slots;
mod loaders;
mod miss;
mod refill;
mod stall_budget;
mod turn;
mod waits;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use elections::{Elections, Win};
pub use groups::ReadGroups;
pub use held::HoldContext;
pub use hold::{HeldReplies, MAX_HELD_BYTES};
pub use lease::{LEASE_GRANTS, LEASE_GRANTS_ON_REDIS_6, lease_key};
pub use miss::Miss;
pub use refill::Refill;

use crate::clock::Moment;
use crate::upstream::{Supervisor, Workers};

pub struct Stampede {
    pub elections: Arc<Elections>,
    pub workers: Workers<lease::LeaseJob>,
    flights: flights::Flights,
    kinds: kinds::Kinds,
    load_slots: load_slots::LoadSlots,
    held_reads: AtomicUsize,
    /// The value of this sidecar's leases, which tells an operator who holds one.
    holder: String,
}

impl Stampede {
    pub fn new(supervisor: Arc<Supervisor>, seed: u64) -> Self {
        Self {
            elections: Arc::default(),
            workers: Workers::new(supervisor),
            flights: Default::default(),
            kinds: Default::default(),
            load_slots: Default::default(),
            held_reads: AtomicUsize::new(0),
            holder: format!("{seed:016x}"),
        }
    }

    /// Reads that are waiting for a load.
    pub fn held_reads(&self) -> usize {
        self.held_reads.load(Relaxed)
    }

    pub fn sweep(&self, turn: usize, now: Moment) {
        self.flights.sweep(turn, now);
        self.elections.sweep(now);
    }
}
