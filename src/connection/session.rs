//! A connection's login, database and protocol, learnt from requests and confirmed by their replies.

use std::sync::Arc;
use std::time::Duration;

use super::change::Change;
use super::pubsub::Subscriptions;
use crate::base::clock::Moment;
use crate::base::context::{ClientContext, UpstreamKey};
use crate::resp::{Protocol, Read};

/// How long a read that the server allowed vouches for later ones. Then one goes to the server
/// again, which resets its idle timer and finds out about revoked rights.
const ALLOWANCE: Duration = Duration::from_millis(900);

/// What the server has confirmed about a connection.
pub struct Session {
    pub client: ClientContext,
    pub protocol: Protocol,
    pub(super) subscriptions: Subscriptions,
    /// The client has asked that its reads leave no trace on keys.
    pub(super) is_no_touch: bool,
    /// The server has accepted a setting that keepwarm does not follow, and that RESET may not undo.
    pub has_unknown_setting: bool,
    /// For GET and for MGET, which an ACL grants separately.
    allowed_until: [Moment; 2],
}

impl Session {
    pub(super) fn new(client: ClientContext) -> Self {
        Self {
            client,
            protocol: Protocol::Resp2,
            subscriptions: Subscriptions::default(),
            is_no_touch: false,
            has_unknown_setting: false,
            allowed_until: Default::default(),
        }
    }

    /// The server has answered a read on this very connection.
    #[inline]
    pub fn was_allowed(&mut self, kind: Read, now: Moment) {
        if let Some(until) = self.allowed_until.get_mut(kind as usize) {
            *until = now + ALLOWANCE;
        }
    }

    /// Whether the server has allowed such a read so lately that the next may be answered elsewhere.
    #[inline]
    pub fn is_allowed(&self, kind: Read, now: Moment) -> bool {
        self.allowed_until.get(kind as usize).is_some_and(|&until| now < until)
    }

    /// Applies a change, unless the server refused it with `error`. Returns whether the login, the database or
    /// the protocol may be another now. It fails, with the reason, if the connection's state cannot be known.
    pub(super) fn apply(&mut self, change: Change, error: Option<&[u8]>) -> Result<bool, &'static str> {
        let old = self.client.upstream().clone();
        let new = match (change, error) {
            // Redis 6 and 7 switch the user and then refuse a bad option.
            (Change::Hello(_, Some(_)), Some(error))
                if !error.starts_with(b"-WRONGPASS") && !error.starts_with(b"-NOPROTO") =>
            {
                return Err("the server refused a HELLO that may have changed its login");
            }
            (Change::Reset | Change::Discard, Some(_)) => {
                return Err("the server refused its RESET, DISCARD or UNWATCH");
            }
            (_, Some(_)) | (Change::Discard, _) => return Ok(false),
            (Change::Setting, _) => {
                self.has_unknown_setting = true;
                return Ok(false);
            }
            (Change::NoTouch(is_on), _) => {
                self.is_no_touch = is_on;
                return Ok(false);
            }
            (Change::Select(db), _) => UpstreamKey { db, ..old },
            (Change::Login(login), _) => UpstreamKey { login: Some(Arc::new(login)), ..old },
            (Change::Hello(protocol, login), _) => {
                self.protocol = protocol;
                UpstreamKey { login: login.map(Arc::new).or(old.login), ..old }
            }
            (Change::Reset, _) => {
                (self.protocol, self.subscriptions, self.is_no_touch) = (Protocol::Resp2, Default::default(), false);
                UpstreamKey { db: 0, login: None, ..old }
            }
        };
        self.client.move_to(new);
        self.allowed_until = Default::default();
        Ok(true)
    }
}
