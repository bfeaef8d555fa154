//! Why one of keepwarm's own commands failed, and what to do about it.
//!
//! The server's error text is never repeated: it can quote a key or a password.

use std::fmt;
use std::io::ErrorKind;
use std::time::Duration;

use crate::config::{Address, HostPort};
use crate::rules::Event;
use crate::transport::tls;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    Unreachable(String),
    Closed,
    /// The server has reached `maxclients`.
    Full,
    Login,
    /// The ACL rule that would allow the command.
    NoCommand(&'static str),
    NoKey,
    /// The server does not know the command, as when it is renamed or disabled.
    Unknown(&'static str),
    ReadOnly,
    Loading,
    OutOfMemory,
    /// The command or the transaction names keys of several slots.
    CrossSlot,
    /// The server is a proxy, where neither way to move an expiry is known to be safe.
    NeedsWatch,
    /// The worker panicked.
    Internal,
    /// The key is on another node. The host is empty if it is that of the node that said so.
    Moved {
        to: HostPort,
        asking: bool,
    },
    /// A command and the first word of its error.
    Other(&'static str, String),
}

impl Failure {
    /// Classifies the server's error for `command`, which is in lower case as in an ACL.
    pub fn of(command: &'static str, error: &[u8]) -> Self {
        let error = String::from_utf8_lossy(error);
        let error = error.strip_prefix("EXECABORT Transaction discarded because of: ").unwrap_or(&error);
        let code = error.split(' ').next().unwrap_or_default();
        let target = || {
            let (host, port) = error.rsplit_once(' ')?.1.rsplit_once(':')?;
            Some(HostPort { host: host.trim_start_matches('?').to_owned(), port: port.parse().ok()? })
        };
        match (code, target()) {
            ("MOVED" | "ASK" | "REDIRECT", Some(to)) => Self::Moved { to, asking: code == "ASK" },
            ("NOAUTH" | "WRONGPASS", _) => Self::Login,
            ("ERR", _) if command == "auth" => Self::Login,
            ("ERR", _) if error.starts_with("ERR unknown command") => Self::Unknown(command),
            ("NOPERM", _) if error.contains("permissions to run") => Self::NoCommand(command),
            ("NOPERM", _) => Self::NoKey,
            ("CROSSSLOT", _) => Self::CrossSlot,
            ("READONLY", _) => Self::ReadOnly,
            ("LOADING", _) => Self::Loading,
            ("OOM", _) => Self::OutOfMemory,
            _ => Self::Other(command, code.chars().take_while(char::is_ascii_uppercase).take(16).collect()),
        }
    }

    /// Whether other keys may fare better on the same connection.
    pub fn is_about_a_key(&self) -> bool {
        match self {
            Self::NoKey
            | Self::Moved { .. }
            | Self::CrossSlot
            | Self::NoCommand("select")
            | Self::Unknown("select") => true,
            Self::Other(command, code) => *command == "select" || code == "TRYAGAIN",
            _ => false,
        }
    }

    /// The longest that a worker waits before it tries again.
    pub fn longest_back_off(&self) -> Duration {
        Duration::from_secs(match self {
            // Each attempt is an entry in the server's ACL LOG, and some services lock a user out.
            Self::Login => 30,
            Self::NoCommand(_) | Self::Unknown(_) | Self::NeedsWatch | Self::Internal => 5,
            _ => 1,
        })
    }

    /// Where a redirect from `node` leads, and whether to say ASKING there.
    pub fn redirect(&self, node: &Address) -> Option<(Address, bool)> {
        let Self::Moved { to, asking } = self else { return None };
        let host = if to.host.is_empty() { node.host() } else { &to.host };
        Some((Address::Tcp(HostPort { host: host.to_owned(), port: to.port }), *asking))
    }

    pub fn event(&self) -> Event {
        match self {
            Self::Unreachable(_) | Self::Closed | Self::Full => Event::Unreachable,
            Self::Login => Event::LoginRefused,
            Self::NoCommand(_) | Self::NoKey => Event::NoPermission,
            Self::ReadOnly => Event::ReadOnly,
            Self::Loading => Event::Loading,
            Self::OutOfMemory => Event::OutOfMemory,
            _ => Event::OtherFailure,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unreachable(cause) => write!(f, "the server cannot be reached ({cause})"),
            Self::Login => f.write_str(
                "the server wants another login; give keepwarm a valid one in upstream or upstream_password_file, \
                 or have clients whose tokens expire send AUTH again",
            ),
            Self::Closed => f.write_str("the server cannot be reached (it closed the connection)"),
            Self::Full => f.write_str("the server has reached maxclients, so keepwarm leaves its places to clients; raise that"),
            Self::CrossSlot => f.write_str("CROSSSLOT: the server refuses a transaction even on one slot"),
            Self::NeedsWatch => f.write_str(
                "the server does not identify itself in HELLO, as Redis-aware proxies do not, so WATCH and TIME may act \
                 on another connection or shard; point upstream at the server itself",
            ),
            Self::Internal => f.write_str("a worker panicked; please report the log"),
            Self::NoCommand("time") => f.write_str("NOPERM; grant the user +pexpiretime, or on Redis 6 +time"),
            Self::NoCommand(command) => write!(f, "NOPERM; grant the user +{command}"),
            Self::Unknown(command) => {
                write!(f, "the server does not know {}; if it is renamed or disabled, enable it", command.to_uppercase())
            }
            Self::NoKey => f.write_str("NOPERM; grant the user read and write access to the rule's keys"),
            Self::ReadOnly => f.write_str(
                "READONLY: it is a replica; point upstream at its primary, or grant +role so that keepwarm can find that",
            ),
            Self::Loading => f.write_str("LOADING: the server is reading its data; this ends by itself"),
            Self::OutOfMemory => f.write_str("OOM: the server is over maxmemory; raise that, or set an eviction policy"),
            Self::Moved { to, .. } => write!(f, "the key has moved to {to}"),
            Self::Other(command, code) => write!(f, "the server answered {} with {code}", command.to_uppercase()),
        }
    }
}

impl std::error::Error for Failure {}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            ErrorKind::ConnectionReset | ErrorKind::BrokenPipe | ErrorKind::UnexpectedEof => Self::Closed,
            _ => Self::Unreachable(tls::explain_server(&error)),
        }
    }
}
