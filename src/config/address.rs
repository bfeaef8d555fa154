//! Addresses and logins. Nothing here prints a password, not even in an error.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Error, Result, anyhow, bail, ensure};
use percent_encoding::percent_decode_str;
use url::{Host, Url};

/// A host name or an IP address (without brackets), and a port.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct HostPort {
    pub host: String,
    pub port: u16,
}

impl FromStr for HostPort {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.rsplit_once(':').filter(|(name, _)| name.starts_with('[') || !name.contains(':'));
        let address = parts.and_then(|(name, port)| Some(Self { host: host(name).ok()?, port: port.parse().ok()? }));
        address.ok_or_else(|| anyhow!("expected HOST:PORT, such as 127.0.0.1:6380 or [::1]:6380"))
    }
}

impl From<SocketAddr> for HostPort {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_canonical().to_string(), port: address.port() }
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let host = self.host.escape_debug();
        if self.host.contains(':') { write!(f, "[{host}]:{}", self.port) } else { write!(f, "{host}:{}", self.port) }
    }
}

pub(super) fn host(text: &str) -> Result<String> {
    match (text.parse::<IpAddr>(), Host::parse(text)) {
        (Ok(ip), _) => Ok(ip.to_string()),
        (_, Ok(Host::Ipv6(ip))) => Ok(ip.to_string()),
        (_, Ok(host)) => Ok(host.to_string()),
        _ => bail!("expected a host name or an IP address, without a port"),
    }
}

pub(super) fn admin(text: &str) -> Result<Option<HostPort>> {
    if text.eq_ignore_ascii_case("off") {
        return Ok(None);
    }
    text.parse().map(Some).map_err(|_| anyhow!("expected HOST:PORT, such as 127.0.0.1:9380, or \"off\""))
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    Tcp(HostPort),
    Unix(PathBuf),
}

impl Address {
    pub(super) fn listen(text: &str) -> Result<Self> {
        match text.split_once(':') {
            Some((scheme, path)) if scheme.eq_ignore_ascii_case("unix") => Self::unix(path),
            _ => text.parse().map(Self::Tcp),
        }
    }

    fn unix(path: &str) -> Result<Self> {
        let path = path.strip_prefix("//").unwrap_or(path);
        ensure!(!path.is_empty(), "unix: needs the path of a socket");
        Ok(Self::Unix(path.into()))
    }

    /// The host to dial when this node announces a peer without one.
    pub fn host(&self) -> &str {
        match self {
            Self::Tcp(address) => &address.host,
            Self::Unix(_) => "127.0.0.1",
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// A login, whole: two logins are the same only if the user and the password both are.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Credential {
    pub user: Option<Vec<u8>>,
    pub password: Vec<u8>,
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Credential").finish_non_exhaustive()
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Upstream {
    pub address: Address,
    pub tls: bool,
    pub user: Option<Vec<u8>>,
    pub password: Option<Vec<u8>>,
}

const ESCAPING: &str = "in a password, write / as %2F, ? as %3F, # as %23 and % as %25";

impl FromStr for Upstream {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        if scheme.eq_ignore_ascii_case("unix") {
            return Self::unix(rest);
        }
        let url = if rest.starts_with("//") { Url::parse(text) } else { Url::parse(&format!("redis://{text}")) };
        let hint = if text.contains('@') { format!("; {ESCAPING}") } else { String::new() };
        let url = url.map_err(|cause| anyhow!("not a valid URL ({cause}){hint}"))?;
        let tls = match url.scheme() {
            "redis" | "valkey" => false,
            "rediss" | "valkeys" => true,
            _ => bail!("must start with redis://, rediss:// or unix:"),
        };
        ensure!(
            matches!(url.path(), "" | "/" | "/0") && url.query().is_none() && url.fragment().is_none(),
            "takes nothing after the port, since each client selects its own database{hint}"
        );
        let address = HostPort { host: host(url.host_str().unwrap_or_default())?, port: url.port().unwrap_or(6379) };
        Ok(Self::with_login(Address::Tcp(address), tls, url.username(), url.password().unwrap_or_default()))
    }
}

impl Upstream {
    /// `unix:PATH`, or `unix://user:password@PATH`.
    fn unix(rest: &str) -> Result<Self> {
        let login =
            rest.strip_prefix("//").filter(|rest| !rest.starts_with('/')).and_then(|rest| rest.rsplit_once('@'));
        let (login, path) = login.unwrap_or(("", rest));
        ensure!(!path.contains('?'), "takes nothing after the path; a login goes first: unix://user:password@/path");
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        Ok(Self::with_login(Address::unix(path)?, false, user, password))
    }

    fn with_login(address: Address, tls: bool, user: &str, password: &str) -> Self {
        let decoded = |text: &str| (!text.is_empty()).then(|| percent_decode_str(text).collect());
        Self { address, tls, user: decoded(user), password: decoded(password) }
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.address {
            Address::Tcp(address) => write!(f, "{}://{address}", if self.tls { "rediss" } else { "redis" }),
            unix => unix.fmt(f),
        }
    }
}

impl fmt::Debug for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
