//! Starts the servers, and each proxy in the fastest configuration that its manual describes.

use std::fs;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use crate::loads::{Load, Setup};
use crate::pin;
use crate::support::{Authority, Cluster, Process, Redis, eventually, free_port, keepwarm};

pub struct Servers {
    nodes: Vec<Redis>,
    authority: Authority,
    /// The port that proxies connect to.
    pub port: u16,
}

impl Servers {
    pub fn start(load: &Load) -> Self {
        let (authority, mut tls_port) = (Authority::create(), None);
        let nodes = match load.setup {
            Setup::Cluster => Cluster::start("").0,
            Setup::TlsUpstream => {
                let (redis, port) = authority.redis(false);
                tls_port = Some(port);
                vec![redis]
            }
            _ => vec![Redis::with("maxclients 12000; tcp-backlog 4096")],
        };
        if load.setup != Setup::Cluster {
            let fill = "local value = string.rep('x', ARGV[2]) \
                        for n = 0, ARGV[1] - 1 do redis.call('setex', string.format('key:%012d', n), 3600, value) end";
            nodes[0].client().call(["EVAL", fill, "0", &load.keys.to_string(), &load.value_size.to_string()]);
            assert_eq!(nodes[0].client().int("DBSIZE"), i64::from(load.keys));
        }
        Self { port: tls_port.unwrap_or(nodes[0].port), nodes, authority }
    }

    pub fn cpu(&self) -> Duration {
        self.nodes.iter().map(|node| node.process.cpu()).sum()
    }
}

pub struct Proxy {
    process: Process,
    pub port: u16,
    /// How redis-benchmark reaches it.
    pub client_flags: String,
    _folder: TempDir,
}

impl Proxy {
    pub fn cpu(&self) -> Duration {
        self.process.cpu()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contender {
    Keepwarm,
    Pool,
    LocalCache,
    Baseline,
    HaProxy,
    Twemproxy,
    Predixy,
}

/// What a configuration is written from.
struct Site<'a> {
    load: &'a Load,
    /// `host:port`, or the path of a Unix socket.
    listen: String,
    upstream: String,
    threads: usize,
    authority: &'a Authority,
}

impl Contender {
    pub const ALL: [Self; 7] =
        [Self::Keepwarm, Self::Pool, Self::LocalCache, Self::Baseline, Self::HaProxy, Self::Twemproxy, Self::Predixy];

    pub fn name(self) -> &'static str {
        ["keepwarm", "`pool`", "`local_cache`", "baseline", "HAProxy", "twemproxy", "Predixy"][self as usize]
    }

    fn can_serve(self, load: &Load) -> bool {
        match self {
            Self::Keepwarm | Self::Pool => true,
            Self::Baseline => std::env::var_os("BASELINE").is_some() && !load.setting.starts_with("stampede"),
            Self::LocalCache => load.is_cacheable,
            Self::HaProxy => load.setup != Setup::Cluster,
            Self::Twemproxy => matches!(load.setup, Setup::Plain | Setup::Unix),
            Self::Predixy => {
                let path = std::env::var_os("PATH").unwrap_or_default();
                let is_installed = std::env::split_paths(&path).any(|folder| folder.join("predixy").exists());
                is_installed && !matches!(load.setup, Setup::Resp3 | Setup::Tls | Setup::TlsUpstream)
            }
        }
    }

    pub fn start(self, load: &Load, servers: &Servers) -> Option<Proxy> {
        if !self.can_serve(load) {
            return None;
        }
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let socket = folder.path().join("proxy.sock").display().to_string();
        let site = Site {
            load,
            listen: if load.setup == Setup::Unix { socket.clone() } else { format!("127.0.0.1:{port}") },
            upstream: format!("127.0.0.1:{}", servers.port),
            threads: if let Setup::Threads(threads) = load.setup { threads } else { 1 },
            authority: &servers.authority,
        };
        let (mut command, config) = match self {
            Self::Keepwarm => (keepwarm("--config proxy.conf"), site.keepwarm("")),
            Self::Pool => (keepwarm("--config proxy.conf --pool"), site.keepwarm("")),
            Self::Baseline => {
                (program(&(std::env::var("BASELINE").unwrap() + " --config proxy.conf")), site.keepwarm(""))
            }
            Self::LocalCache => (keepwarm("--config proxy.conf"), site.keepwarm("local_cache = '1s'")),
            Self::HaProxy => (program("haproxy -db -f proxy.conf"), site.haproxy()),
            Self::Twemproxy => {
                let flags =
                    format!("-a 127.0.0.1 -s {} -m {}", free_port(), (2 * load.value_size).clamp(16 << 10, 1 << 20));
                (program(&format!("nutcracker -c proxy.conf {flags}")), site.twemproxy())
            }
            Self::Predixy => (program("predixy proxy.conf"), site.predixy()),
        };
        fs::write(folder.path().join("proxy.conf"), config).unwrap();
        pin(&[0, 1][..site.threads.min(2)]);
        let mut process = Process::spawn(command.current_dir(&folder).stdout(Stdio::null()).stderr(Stdio::null()));
        pin(&[1]);
        eventually("the proxy listens", || {
            assert!(!process.has_exited(), "{} refuses its configuration", self.name());
            TcpStream::connect(("127.0.0.1", port)).is_ok() || UnixStream::connect(&socket).is_ok()
        });
        let client_flags = match load.setup {
            Setup::Unix => format!("-s {socket}"),
            Setup::Resp3 => format!("-p {port} -3"),
            Setup::Tls => format!("-p {port} --tls --insecure"),
            // Predixy hides the cluster from its clients, once it has read the map.
            Setup::Cluster if self == Self::Predixy => {
                std::thread::sleep(Duration::from_secs(2));
                format!("-p {port}")
            }
            Setup::Cluster => format!("-p {port} --cluster"),
            _ => format!("-p {port}"),
        };
        Some(Proxy { process, port, client_flags, _folder: folder })
    }
}

fn program(line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}

impl Site<'_> {
    fn keepwarm(&self, more: &str) -> String {
        let Self { load, listen, upstream, threads, authority } = self;
        let scheme = if load.setup == Setup::Unix { "unix:" } else { "" };
        let secure = if load.setup == Setup::TlsUpstream { "rediss://" } else { "" };
        let mut config = format!(
            "listen = '{scheme}{listen}'\nupstream = '{secure}{upstream}'\nadmin = '127.0.0.1:0'\nthreads = {threads}\n"
        );
        if load.setup == Setup::Tls {
            let [cert, key] = ["leaf.pem", "leaf.key"].map(|name| authority.file(name));
            config += &format!("[listen_tls]\ncert_file = '{cert}'\nkey_file = '{key}'\n");
        }
        if load.setup == Setup::TlsUpstream {
            config += &format!("[upstream_tls]\nca_file = '{}'\nserver_name = 'localhost'\n", authority.file("ca.pem"));
        }
        config.extend((1..load.rules).map(|n| format!("[[rule]]\npattern = 'key:{n}:*:part'\nmax_keep = '1h'\n")));
        config + &format!("[[rule]]\npattern = 'key:*'\nmax_keep = '1h'\n{}\n{more}\n", load.setting)
    }

    fn haproxy(&self) -> String {
        let Self { load, listen, upstream, threads, authority } = self;
        let (cert, mut tls) = (authority.file("leaf.pem"), String::new());
        if load.setup == Setup::Tls {
            fs::copy(authority.file("leaf.key"), format!("{cert}.key")).unwrap();
            tls = format!("ssl crt {cert}");
        }
        let secure = if load.setup == Setup::TlsUpstream {
            format!("ssl ca-file {}", authority.file("ca.pem"))
        } else {
            String::new()
        };
        format!(
            "global\n nbthread {threads}\n maxconn 6000\n\
             listen redis\n mode tcp\n maxconn 6000\n timeout connect 5s\n timeout client 1m\n timeout server 1m\n \
             bind {listen} {tls}\n server one {upstream} {secure}\n"
        )
    }

    fn twemproxy(&self) -> String {
        format!(
            "pool:\n  listen: {}\n  redis: true\n  backlog: 4096\n  servers:\n   - {}:1\n",
            self.listen, self.upstream
        )
    }

    fn predixy(&self) -> String {
        let Self { load, listen, upstream, threads, .. } = self;
        let pool = match load.setup {
            Setup::Cluster => format!("ClusterServerPool {{\nMasterReadPriority 60\nServers {{\n+ {upstream}\n}}\n}}"),
            _ => format!("StandaloneServerPool {{\nRefreshMethod fixed\nGroup one {{\n+ {upstream}\n}}\n}}"),
        };
        let buffer = (2 * load.value_size).clamp(4 << 10, 256 << 10);
        format!("Bind {listen}\nWorkerThreads {threads}\nBufSize {buffer}\n{pool}\n")
    }
}
