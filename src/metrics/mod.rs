//! Counters and histograms, and those of the sidecar as a whole. Each rule's are in [`crate::rules`].

pub mod counters;
pub mod traffic;
