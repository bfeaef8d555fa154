//! Several sidecars' real relays, pipelines and workers, against a model server, on a virtual clock.
//!
//! Everything random follows from a seed, which a failure prints. `SEED=N` runs that seed alone, and
//! `SEEDS=N` runs so many in place of the usual few.

mod comparison;
mod invariants;
mod judge;
mod memory;
mod outages;
mod refresh;
mod renewal;
mod stampede;
mod unshared_misses;
mod workers;
pub mod world;
