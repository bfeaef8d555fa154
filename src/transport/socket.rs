//! Listening and connected sockets, TCP or Unix.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::io::Errno;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixStream};

use super::{Checked, FirstRead};
use crate::config::{Address, HostPort};

/// Finds a peer that vanished within two minutes. An idle peer that is alive is never cut off.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_mins(1)).with_interval(Duration::from_secs(5));

/// The system's own limit, where that is lower.
const BACKLOG: u32 = 8192;

pub trait Io: AsyncRead + AsyncWrite + Send + Sync {}
impl<T: AsyncRead + AsyncWrite + Send + Sync> Io for T {}

/// A connection, with or without TLS.
pub type Stream = Pin<Box<dyn Io>>;

/// A socket with the options that every connection has. Accepted ones inherit them from the listener.
pub fn tcp_socket(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    set_tcp_options(&SockRef::from(&socket))?;
    Ok(socket)
}

pub(super) fn set_tcp_options(socket: &SockRef) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&KEEPALIVE)
}

/// `[::]` means every interface, of both IP versions. A kernel without IPv6 has only those of IPv4.
pub fn listen_tcp(address: SocketAddr) -> io::Result<TcpListener> {
    let is_every_interface = address.ip() == Ipv6Addr::UNSPECIFIED;
    let socket = match tcp_socket(address) {
        Err(error) if is_every_interface && Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT) => {
            return listen_tcp((Ipv4Addr::UNSPECIFIED, address.port()).into());
        }
        socket => socket?,
    };
    if is_every_interface {
        SockRef::from(&socket).set_only_v6(false)?;
    }
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// The address to listen on. Of `localhost`'s two, clients are likelier to try IPv4.
pub async fn resolve(address: &HostPort) -> Result<SocketAddr> {
    let found = tokio::net::lookup_host((address.host.as_str(), address.port)).await?;
    found.min_by_key(SocketAddr::is_ipv6).context("the name has no address")
}

pub enum Listener {
    Tcp(TcpListener),
    /// With the file to remove at the end, if keepwarm made it.
    Unix(UnixListener, Option<PathBuf>),
}

impl Listener {
    pub async fn bind(address: &Address) -> Result<Self> {
        Ok(match address {
            Address::Tcp(address) => Self::Tcp(listen_tcp(resolve(address).await?)?),
            Address::Unix(path) => {
                if is_abandoned(path).await {
                    std::fs::remove_file(path)?;
                }
                Self::Unix(UnixListener::bind(path)?, Some(path.clone()))
            }
        })
    }

    /// The bound address, unless it is a Unix socket.
    pub fn tcp_address(&self) -> Option<SocketAddr> {
        match self {
            Self::Tcp(listener) => listener.local_addr().ok(),
            Self::Unix(..) => None,
        }
    }

    pub async fn accept(&self) -> io::Result<Accepted> {
        match self {
            Self::Tcp(listener) => Ok(Accepted::Tcp(listener.accept().await?.0)),
            Self::Unix(listener, _) => Ok(Accepted::Unix(listener.accept().await?.0)),
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Self::Unix(_, Some(path)) = self {
            // If it stays, the next start removes it.
            let _ = std::fs::remove_file(path);
        }
    }
}

/// Whether a killed process left its socket here.
async fn is_abandoned(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket())
        && UnixStream::connect(path).await.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

pub enum Accepted {
    Tcp(TcpStream),
    Unix(UnixStream),
}

impl Accepted {
    /// Moves the socket to the runtime that is current.
    pub fn adopt(self) -> io::Result<Self> {
        Ok(match self {
            Self::Tcp(stream) => Self::Tcp(TcpStream::from_std(stream.into_std()?)?),
            Self::Unix(stream) => Self::Unix(UnixStream::from_std(stream.into_std()?)?),
        })
    }

    /// Sends a few bytes without waiting. A new socket has room for them.
    pub fn send_and_close(self, bytes: &[u8]) {
        let socket = match &self {
            Self::Tcp(stream) => SockRef::from(stream),
            Self::Unix(stream) => SockRef::from(stream),
        };
        // The connection ends the same way whether or not the client is still there.
        let _ = socket.send(bytes);
    }

    /// The stream, and the address at which its client can reach this host. `check` sees the client's first bytes.
    pub fn open(
        self,
        check: impl FnOnce(FirstRead) -> Result<(), &'static str> + Send + Sync + Unpin + 'static,
    ) -> io::Result<(Stream, IpAddr)> {
        Ok(match self {
            Self::Tcp(stream) => {
                let ip = stream.local_addr()?.ip().to_canonical();
                (Box::pin(Checked::new(stream, check)), ip)
            }
            Self::Unix(stream) => (Box::pin(Checked::new(stream, check)), Ipv4Addr::LOCALHOST.into()),
        })
    }
}
