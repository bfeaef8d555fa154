//! What every feature is built from: time, keys and clients, and tables that threads share.

pub mod clock;
pub mod context;
pub mod sharded;
pub mod slots;
