//! Every setting, declared once. Its flag and its variable follow from its name.

pub struct Setting {
    /// The key in the file; a dot separates a table from its key.
    pub name: &'static str,
    /// What `--help` calls the value; `BOOL` marks a switch.
    pub value: &'static str,
    pub default: Option<&'static str>,
    pub help: &'static str,
}

impl Setting {
    const fn new(name: &'static str, value: &'static str, help: &'static str) -> Self {
        Self { name, value, default: None, help }
    }

    const fn or(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        GENERAL.iter().chain(RULE).find(|setting| setting.name == name)
    }

    /// The flag, without its dashes.
    pub fn flag(&self) -> String {
        if self.name == "pattern" { "hot".to_owned() } else { self.name.replace(['_', '.'], "-") }
    }

    pub fn variable(&self) -> String {
        format!("KEEPWARM_{}", self.flag().replace('-', "_").to_uppercase())
    }

    pub fn is_list(&self) -> bool {
        self.value == "GLOB"
    }

    pub fn is_switch(&self) -> bool {
        self.value == "BOOL"
    }
}

#[rustfmt::skip]
pub const GENERAL: &[Setting] = &[
    Setting::new("listen", "ADDRESS", "Where clients connect: HOST:PORT or unix:PATH").or("127.0.0.1:6380"),
    Setting::new("upstream", "URL", "The server: redis://, rediss:// or unix:PATH. A login in it serves keepwarm's own commands only").or("redis://127.0.0.1:6379"),
    Setting::new("upstream_password_file", "FILE", "Holds keepwarm's own password; reread for each new connection"),
    Setting::new("admin", "ADDRESS", "Where the status page, metrics and probes are served: HOST:PORT or off").or("127.0.0.1:9380"),
    Setting::new("allow_remote_clients", "BOOL", "Serve other hosts even though the server will take them for local or certified clients").or("false"),
    Setting::new("allow_remote_key_names", "BOOL", "Show the status page and key names to other hosts").or("false"),
    Setting::new("announce_host", "HOST", "The host that Cluster and Sentinel clients are sent to [default: the address they connected to]"),
    Setting::new("node_ports", "FIRST-LAST", "Local ports for Cluster and Sentinel nodes [default: 49152-60999]"),
    Setting::new("pool", "BOOL", "Reuse and share server connections among clients. Only where one address means one server").or("false"),
    Setting::new("max_connections", "N", "Clients beyond this many are refused").or("10000"),
    Setting::new("threads", "N", "Worker threads [default: the CPUs allowed to the process]"),
    Setting::new("drain", "DURATION", "How long to keep serving connected clients after SIGTERM").or("5s"),
    Setting::new("log_format", "FORMAT", "text or json").or("text"),
    Setting::new("log_level", "LEVEL", "error, warn, info or debug").or("info"),
    Setting::new("upstream_tls.ca_file", "FILE", "Certificates that the server's must chain to [default: the system's]"),
    Setting::new("upstream_tls.cert_file", "FILE", "A client certificate to present to the server"),
    Setting::new("upstream_tls.key_file", "FILE", "Its private key"),
    Setting::new("upstream_tls.server_name", "HOST", "The name in the server's certificate [default: the host dialled]"),
    Setting::new("upstream_tls.verify", "BOOL", "With =false, accept any certificate from the server [default: true]").or("true"),
    Setting::new("listen_tls.cert_file", "FILE", "Serve TLS with this certificate"),
    Setting::new("listen_tls.key_file", "FILE", "Its private key"),
    Setting::new("listen_tls.client_ca_file", "FILE", "Require client certificates that chain to these"),
];

#[rustfmt::skip]
pub const RULE: &[Setting] = &[
    Setting::new("pattern", "GLOB", "Keys to keep warm, as in KEYS. Repeatable; replaces the file's rules"),
    Setting::new("name", "TEXT", "What the rule is called in metrics, logs and the status page [default: its patterns]"),
    Setting::new("exclude", "GLOB", "Keys to leave out. Repeatable"),
    Setting::new("db", "N", "The database that the rule covers [default: all]"),
    Setting::new("max_keep", "DURATION", "How far past its own expiry a value may live; 0s renews nothing, forever sets no bound. Required"),
    Setting::new("stampede_protection", "BOOL", "Reload busy keys before they expire, and when one is missing let two readers in the fleet load it while the others wait").or("false"),
    Setting::new("stale_if_error", "DURATION", "While the rule's reloads are failing, how far past its own expiry a value may live. Longer than max_keep"),
    Setting::new("max_loads", "N", "With stampede protection, the most loads in flight on this sidecar; further misses wait their turn"),
    Setting::new("base_ttl", "DURATION", "A renewal adds 1 to 9 of these [default: max_keep / 10, at most 8h]"),
    Setting::new("renew_below", "DURATION", "Renew when the TTL is under this [default: max_keep / 2]"),
    Setting::new("min_ttl", "DURATION", "Never renew a key that has less than this left"),
    Setting::new("min_hits", "N", "Hits within the window that make a key hot").or("1"),
    Setting::new("window", "DURATION", "The span over which hits are counted").or("10s"),
    Setting::new("dry_run", "BOOL", "Count what the rule would do, and change nothing").or("false"),
    Setting::new("refresh_ahead", "DURATION", "This long before a busy string expires, give one reader a miss so that it reloads the value [default with stampede protection: four loads, at least 1s]"),
    Setting::new("hold_misses", "DURATION", "The longest that a read waits for another's load [default with stampede protection: by the client's library, at most 4s]"),
    Setting::new("jitter", "PERCENT", "Shorten each written TTL by a random share of up to this much"),
    Setting::new("local_cache", "DURATION", "Answer hot reads from memory, keeping each copy at most this long"),
];
