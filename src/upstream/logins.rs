//! The logins that servers have lately accepted from clients.
//!
//! A token, as in IAM, can expire while the connection that used it lives on. keepwarm cannot open a
//! connection with that one, but another client of the same user may have a newer one. No login is kept
//! here for longer than a client holds it.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::base::context::UpstreamKey;
use crate::config::{Address, Credential};

/// Pairs of a node and a user.
const MAX_USERS: usize = 4096;

/// Logins for each of them, in case the newest belongs to a client that soon leaves.
const KEPT: usize = 8;

type User = (Arc<Address>, Vec<u8>);

#[derive(Default)]
pub struct Logins(Mutex<HashMap<User, Vec<Weak<Credential>>>>);

fn user(upstream: &UpstreamKey) -> Option<User> {
    Some((upstream.node.clone(), upstream.login.as_ref()?.user.clone().unwrap_or_else(|| b"default".into())))
}

impl Logins {
    pub fn accepted(&self, upstream: &UpstreamKey) {
        let Some((user, login)) = user(upstream).zip(upstream.login.as_ref()) else { return };
        let mut users = self.0.lock();
        if users.len() >= MAX_USERS && !users.contains_key(&user) {
            users.clear();
        }
        let logins = users.entry(user).or_default();
        logins.retain(|known| known.strong_count() > 0 && !std::ptr::eq(known.as_ptr(), Arc::as_ptr(login)));
        logins.drain(..(logins.len() + 1).saturating_sub(KEPT));
        logins.push(Arc::downgrade(login));
    }

    /// The newest login of the same user on the same node, unless it is the one in `upstream`.
    pub fn newer_than(&self, upstream: &UpstreamKey) -> Option<Arc<Credential>> {
        let newest = self.0.lock().get(&user(upstream)?)?.iter().rev().find_map(Weak::upgrade);
        newest.filter(|newest| Some(newest) != upstream.login.as_ref())
    }
}
