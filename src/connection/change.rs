//! A change of a connection's login, database or protocol, from its request until the reply confirms it.

use crate::config::Credential;
use crate::resp::{Command, Protocol, Request, integer};

/// What a command changes if it succeeds.
#[derive(Debug, PartialEq, Eq)]
pub enum Change {
    Select(u32),
    Login(Credential),
    Hello(Protocol, Option<Credential>),
    NoTouch(bool),
    /// Some other setting of the connection.
    Setting,
    /// DISCARD or UNWATCH, which the request side has assumed to succeed.
    Discard,
    Reset,
}

impl Change {
    /// `None` if the request is one that keepwarm cannot follow.
    pub fn of(command: Command, request: &Request) -> Option<Self> {
        let credential = |user: Option<usize>, password| {
            let user = match user {
                Some(user) => Some(request.arg(user)?.to_vec()),
                None => None,
            };
            Some(Credential { user, password: request.arg(password)?.to_vec() })
        };
        Some(match command {
            // A server refuses the indexes that this misreads.
            Command::Select => Self::Select(request.arg(1).and_then(integer).unwrap_or(0) as u32),
            Command::Auth => Self::Login(credential((request.argc == 3).then_some(1), request.argc - 1)?),
            Command::Hello => {
                let (mut login, mut at) = (None, 2);
                while at < request.argc {
                    request.arg(at)?;
                    let is_auth = request.arg_is(at, "auth") && at + 2 < request.argc;
                    if is_auth && login.replace(credential(Some(at + 1), at + 2)?).is_some() {
                        return None;
                    }
                    at += if is_auth { 3 } else { 2 };
                }
                Self::Hello(if request.arg_is(1, "3") { Protocol::Resp3 } else { Protocol::Resp2 }, login)
            }
            _ => Self::Reset,
        })
    }

    pub fn memory(&self) -> usize {
        let (Self::Login(login) | Self::Hello(_, Some(login))) = self else { return size_of::<Self>() };
        size_of::<Self>() + login.password.len() + login.user.as_ref().map_or(0, Vec::len)
    }

    pub fn is_login(&self) -> bool {
        matches!(self, Self::Login(_) | Self::Hello(_, Some(_)))
    }
}
