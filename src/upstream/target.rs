//! A key that a worker is to act on, wherever redirects lead.

use super::Failure;
use crate::base::context::UpstreamKey;

/// A replica names its primary, which may be moving the slot, to a node that failed over.
const MAX_REDIRECTS: u8 = 4;

#[derive(Clone)]
pub struct Target {
    pub key: Box<[u8]>,
    pub db: u32,
    /// Whether the node holds this key of a slot that it does not own yet, and so wants ASKING first.
    pub is_asking: bool,
    redirects: u8,
}

impl Target {
    pub fn new(db: u32, key: &[u8]) -> Self {
        Self { key: key.into(), db, is_asking: false, redirects: 0 }
    }

    /// Where to try next, if `failure` is a redirect by the node of `from` and there have not been too many.
    pub fn follow(&mut self, failure: &Failure, from: &UpstreamKey) -> Option<UpstreamKey> {
        let (node, is_asking) = failure.redirect(&from.node).filter(|_| self.redirects < MAX_REDIRECTS)?;
        (self.is_asking, self.redirects) = (is_asking, self.redirects + 1);
        Some(UpstreamKey { node: node.into(), peer: None, ..from.clone() })
    }
}
