//! Who is asking, where, and about which key.

use std::hash::BuildHasher;
use std::net::SocketAddr;
use std::sync::Arc;

use foldhash::quality::FixedState;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::config::{Address, Credential};

/// What a connection's commands act on, and with whose rights.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct UpstreamKey {
    pub node: Arc<Address>,
    /// Where the node's name led the client. A name can move, or stand for several servers.
    pub peer: Option<SocketAddr>,
    pub db: u32,
    pub login: Option<Arc<Credential>>,
}

impl UpstreamKey {
    /// That of a new connection to `node`, wherever its name leads.
    pub fn of(node: impl Into<Arc<Address>>) -> Self {
        Self { node: node.into(), peer: None, db: 0, login: None }
    }
}

/// Hashes keys under a seed that clients do not know, so that they cannot make keys collide.
#[derive(Clone, Copy)]
pub struct KeyHasher(pub u64);

impl KeyHasher {
    #[inline(always)]
    pub fn key(self, bytes: &[u8]) -> Key<'_> {
        Key { bytes, hash: xxh3_64_with_seed(bytes, self.0) }
    }
}

/// A key, hashed once for all the tables that it is looked up in.
#[derive(Clone, Copy)]
pub struct Key<'a> {
    pub bytes: &'a [u8],
    pub hash: u64,
}

/// A key in one place, as a 64-bit hash. Tables of these hold only hints: whatever changes a TTL or a
/// reply is decided again from the key itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyId(pub u64);

/// One client connection, as the features see it.
#[derive(Clone)]
pub struct ClientContext {
    /// Tells this connection from all others of the sidecar.
    pub id: u64,
    upstream: UpstreamKey,
    hasher: KeyHasher,
    node_salt: u64,
    db_salt: u64,
}

impl ClientContext {
    pub fn new(id: u64, upstream: UpstreamKey, hasher: KeyHasher) -> Self {
        let state = FixedState::with_seed(hasher.0);
        let node_salt = state.hash_one((&upstream.node, upstream.peer, upstream.db));
        Self { id, node_salt, db_salt: state.hash_one(upstream.db), upstream, hasher }
    }

    #[inline]
    pub fn upstream(&self) -> &UpstreamKey {
        &self.upstream
    }

    pub fn move_to(&mut self, upstream: UpstreamKey) {
        *self = Self::new(self.id, upstream, self.hasher);
    }

    #[inline(always)]
    pub fn key<'a>(&self, bytes: &'a [u8]) -> Key<'a> {
        self.hasher.key(bytes)
    }

    /// The key in this connection's database on this connection's node.
    #[inline]
    pub fn on_node(&self, key: Key) -> KeyId {
        KeyId(key.hash ^ self.node_salt)
    }

    /// The key in this connection's database on any node, since a replica serves what its primary is written.
    #[inline]
    pub fn in_db(&self, key: Key) -> KeyId {
        KeyId(key.hash ^ self.db_salt)
    }
}
