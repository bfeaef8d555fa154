//! Real servers. `REDIS_SERVER` names the program.

use std::ffi::OsString;
use std::fs;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::{Client, Process, eventually, free_port};

pub struct Redis {
    pub process: Process,
    pub port: u16,
    pub folder: TempDir,
}

impl Redis {
    pub fn start() -> Self {
        Self::with("")
    }

    /// `settings` are lines of redis.conf, separated by `;`. Any that begins with `sentinel` makes it one.
    pub fn with(settings: &str) -> Self {
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        let is_sentinel = settings.starts_with("sentinel");
        let mut conf = format!("port {port}\nbind 127.0.0.1\nlogfile log\n");
        if !is_sentinel {
            conf += "save \"\"\nrepl-diskless-sync-delay 0\n";
            conf += if Self::major() > 6 { "enable-debug-command yes\n" } else { "" };
        }
        fs::write(folder.path().join("conf"), conf + &settings.replace(';', "\n") + "\n").unwrap();
        Self { process: Self::launch(&folder, is_sentinel), port, folder }
    }

    fn program() -> OsString {
        std::env::var_os("REDIS_SERVER").unwrap_or("redis-server".into())
    }

    pub fn major() -> u32 {
        static MAJOR: std::sync::OnceLock<u32> = std::sync::OnceLock::new();
        *MAJOR.get_or_init(|| {
            let version = Command::new(Self::program()).arg("--version").output().expect("scripts/test finds a server");
            String::from_utf8(version.stdout)
                .unwrap()
                .split("v=")
                .nth(1)
                .unwrap()
                .split('.')
                .next()
                .unwrap()
                .parse()
                .unwrap()
        })
    }

    fn launch(folder: &TempDir, is_sentinel: bool) -> Process {
        let log = folder.path().join("log");
        fs::write(&log, "").unwrap();
        let mut command = Command::new(Self::program());
        command.arg(folder.path().join("conf")).args(is_sentinel.then_some("--sentinel"));
        let mut process = Process::spawn(command.current_dir(folder).stdout(Stdio::null()));
        eventually("the server is ready", || {
            let log = fs::read_to_string(&log).unwrap();
            assert!(!process.has_exited(), "{log}");
            log.contains("eady to accept") || log.contains("+monitor")
        });
        process
    }

    /// Kills the server if it runs, and starts it again on the same port.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = Self::launch(&self.folder, false);
    }

    pub fn replica(&self) -> Self {
        let replica = Self::with(&format!("replicaof 127.0.0.1 {}", self.port));
        eventually("the replica is in step", || {
            replica.client().say("INFO replication").contains("master_link_status:up")
        });
        replica
    }

    pub fn client(&self) -> Client {
        Client::connect(self.port)
    }

    /// How often the server has run a command.
    pub fn calls(&self, command: &str) -> u64 {
        let stats = self.client().say("INFO commandstats");
        let calls = stats.split(&format!("cmdstat_{command}:calls=")).nth(1);
        calls.map_or(0, |rest| rest.split(',').next().unwrap().parse().unwrap())
    }

    /// The lines of CLIENT LIST for keepwarm's own connections.
    pub fn own_connections(admin: &mut Client) -> Vec<String> {
        admin.say("CLIENT LIST").lines().filter(|line| line.contains("name=keepwarm")).map(str::to_owned).collect()
    }
}

/// Three primaries, then a replica of the first.
pub struct Cluster(pub Vec<Redis>);

impl Cluster {
    pub fn start(settings: &str) -> Self {
        let settings = format!("cluster-enabled yes; cluster-node-timeout 3000; {settings}");
        let nodes: Vec<_> = (0..4).map(|_| Redis::with(&settings)).collect();
        for (shard, node) in nodes.iter().enumerate() {
            let slots: Vec<_> =
                (0..16384).filter(|slot| slot * 3 / 16384 == shard).map(|slot| slot.to_string()).collect();
            node.client().must(&format!("CLUSTER SET-CONFIG-EPOCH {}", shard + 1));
            if !slots.is_empty() {
                node.client().must(&format!("CLUSTER ADDSLOTS {}", slots.join(" ")));
            }
            for earlier in &nodes[..shard] {
                node.client().must(&format!("CLUSTER MEET 127.0.0.1 {}", earlier.port));
            }
        }
        let replicate = format!("CLUSTER REPLICATE {}", nodes[0].client().say("CLUSTER MYID"));
        eventually("the replica knows its primary", || nodes[3].client().say(&replicate) == "OK");
        eventually("the cluster is whole", || {
            let is_whole = |node: &Redis| {
                let view = node.client().say("CLUSTER INFO; CLUSTER NODES");
                view.contains("cluster_state:ok") && view.contains("slave") && !view.contains("handshake")
            };
            nodes.iter().all(is_whole) && nodes[3].client().say("INFO replication").contains("master_link_status:up")
        });
        Self(nodes)
    }
}
