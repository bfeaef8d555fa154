//! The real binary against real servers, one file for each promise. `properties` tests the deciding code alone.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod cluster;
mod commands;
mod configuration;
mod data_safety;
mod deployment;
mod faults;
mod following;
mod gateways;
mod jitter;
mod lifecycle;
mod local_cache;
mod memory;
mod observability;
mod outages;
mod own_connections;
mod pool;
mod properties;
mod refresh_ahead;
mod renewal;
mod rights;
mod sentinel;
mod simulation;
mod staleness;
mod stampede;
mod support;
mod transparency;
mod transport;
