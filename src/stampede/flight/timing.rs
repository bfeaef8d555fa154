//! The spans of one flight. They follow from the reader's limit and the rule's usual load, and are fixed at its start.

use std::time::Duration;

/// Allows for round trips and scheduling, which matter where a load takes only a few milliseconds.
const SLACK: Duration = Duration::from_millis(20);

/// go-redis waits 4 s for a pooled connection and node-redis 3 s. Both have a limit of 2.25 s, so with this much
/// more a flight ends before a request that queues behind its waiters fails.
const LONGEST_OVERTIME: Duration = Duration::from_millis(700);

/// A sidecar asks the server about an awaited key four times in a usual load, within these bounds.
const SHORTEST_POLL: Duration = Duration::from_millis(10);
const LONGEST_POLL: Duration = Duration::from_millis(40);

/// What this sidecar knows of a missing key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Familiarity {
    /// It had hits lately, so its row very likely exists.
    Known,
    /// It may be a row that does not exist.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    /// How long the first loader has, before another reader is given the miss.
    pub due: Duration,
    /// How long after the first load began the flight gives up.
    pub lifetime: Duration,
    /// The longest wait for a place under `max_loads`. It leaves time for the load within the readers' limit.
    pub queue: Duration,
    pub poll: Duration,
}

impl Timing {
    pub fn new(limit: Duration, usual_load: Duration, familiarity: Familiarity) -> Self {
        // Where the limit is tight, a second loader begins sooner, so that fewer waiters reach it.
        let due = limit.saturating_sub(usual_load).clamp(usual_load * 5 / 4 + SLACK / 2, usual_load * 3 / 2 + SLACK);
        let lifetime = match familiarity {
            // The first waiter to reach its limit loads the key. Later ones can still gain from that.
            Familiarity::Known => limit + due.min(LONGEST_OVERTIME),
            Familiarity::Unknown => limit.min(2 * usual_load + SLACK),
        };
        let poll = (usual_load / 4).clamp(SHORTEST_POLL, LONGEST_POLL);
        Self { due, lifetime, queue: limit.saturating_sub(due), poll }
    }
}
