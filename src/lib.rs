//! A transparent Redis sidecar that stops cache stampedes.
//!
//! ```text
//!   ┌────────┐  requests   ┌──────────────────┐             ┌────────┐
//!   │ client │ ──────────► │ relay + pipeline │ ──────────► │ server │
//!   └────────┘ ◄────────── └──────────────────┘ ◄────────── └────────┘
//!                replies        │ hits, misses, writes           ▲
//!                               ▼                                │ keepwarm's own connections
//!              renewal, stampede, local_cache, pool ── workers ──┘
//! ```
//!
//! [`server`] moves each client's bytes, and shows them to its [`pipeline`]. That pairs replies with requests
//! in a [`connection`], and calls the features. docs/architecture.md follows a request through them, and the
//! README states the promises that they keep.
//!
//! The library exists for the binary, its tests and its fuzzers. It is not a stable interface.

pub mod admin;
pub mod base;
pub mod cli;
pub mod cluster;
pub mod config;
pub mod connection;
pub mod insight;
pub mod jitter;
pub mod local_cache;
pub mod log;
pub mod metrics;
pub mod pipeline;
pub mod pool;
pub mod renewal;
pub mod resp;
pub mod rules;
pub mod server;
pub mod stampede;
pub mod transport;
pub mod upstream;
