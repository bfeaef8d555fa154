//! A read that did not find its key, of a rule that may make it wait.

use std::sync::Arc;

use super::flight::Familiarity;
use crate::base::context::Key;
use crate::resp::{Found, Read};
use crate::rules::ActiveRule;

pub struct Miss {
    key: Box<[u8]>,
    hash: u64,
    pub(super) rule: Arc<ActiveRule>,
    pub(super) familiarity: Familiarity,
    pub kind: Read,
    /// What the client is to be told.
    pub found: Found,
}

impl Miss {
    pub fn new(key: Key, rule: Arc<ActiveRule>, familiarity: Familiarity, kind: Read, found: Found) -> Self {
        Self { key: key.bytes.into(), hash: key.hash, rule, familiarity, kind, found }
    }

    pub fn key(&self) -> Key<'_> {
        Key { bytes: &self.key, hash: self.hash }
    }
}
