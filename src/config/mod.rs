//! Settings from flags, `KEEPWARM_*` variables and a TOML file, merged in that order and checked.
//!
//! Every setting is text until one parser reads it, so all three sources accept the same values.
//! An error names the source, the key and the cause, and never repeats a password.

mod address;
mod glob;
mod rule;
mod section;
mod settings;
mod upstream;
mod values;
pub mod watch;
mod writes;

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};

pub use address::{Address, Credential, HostPort};
pub use glob::Glob;
pub use rule::{Keep, Rule, UNNAMED_WAIT_LIMIT};
pub use section::Section;
pub use settings::{GENERAL, RULE, Setting};
pub use upstream::Upstream;
pub use values::{LogFormat, PortRange, path};

/// More rules than anyone maintains by hand or generates per tenant.
const MAX_RULES: usize = 10_000;

/// A generated file repeats its mistake in every rule.
const MAX_CAUTIONS: usize = 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub listen: Address,
    pub upstream: Upstream,
    pub upstream_password_file: Option<PathBuf>,
    pub admin: Option<HostPort>,
    pub allow_remote_clients: bool,
    pub allow_remote_key_names: bool,
    pub announce_host: Option<String>,
    pub node_ports: Option<PortRange>,
    pub pool: bool,
    pub max_connections: usize,
    pub threads: Option<NonZero<usize>>,
    pub drain: Duration,
    pub log_format: LogFormat,
    pub log_level: tracing::Level,
    pub tls: TlsFiles,
    pub rules: Vec<Rule>,
    /// False if there is no file, or `--hot` stands in for its rules.
    pub reads_rules_from_file: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TlsFiles {
    pub upstream_ca: Option<PathBuf>,
    pub upstream_identity: Option<Identity>,
    pub upstream_name: Option<String>,
    pub verify_upstream: bool,
    pub listen_identity: Option<Identity>,
    pub listen_client_ca: Option<PathBuf>,
}

/// A certificate chain and its private key, both PEM.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

/// Where a configuration comes from. Loading it again rereads the file.
#[derive(Clone, Default)]
pub struct Source {
    pub file: Option<PathBuf>,
    /// What flags and variables say.
    pub overrides: Section,
}

impl Source {
    pub fn load(&self) -> Result<Config> {
        self.load_from(self.read_file()?)
    }

    fn load_from(&self, (file, rules): (Section, Vec<Section>)) -> Result<Config> {
        Ok(Config { rules: self.rules(rules)?, ..self.general(file)? })
    }

    /// Everything but the rules, for finding a running sidecar. A probe must not fail because a rule
    /// that the sidecar has not loaded is wrong.
    pub fn load_general(&self) -> Result<Config> {
        self.general(self.read_file()?.0)
    }

    fn read_file(&self) -> Result<(Section, Vec<Section>)> {
        self.file.as_deref().map_or(Ok(Default::default()), |path| Section::parse(path, &read_text(path)?))
    }

    fn general(&self, file: Section) -> Result<Config> {
        let settings = file.overlaid(&self.overrides);
        let config = Config {
            listen: settings.get_or("listen", Address::listen)?,
            upstream: settings.get_or("upstream", str::parse)?,
            upstream_password_file: settings.path("upstream_password_file")?,
            admin: settings.get_or("admin", address::admin)?,
            allow_remote_clients: settings.get_or("allow_remote_clients", values::switch)?,
            allow_remote_key_names: settings.get_or("allow_remote_key_names", values::switch)?,
            announce_host: settings.get("announce_host", address::host)?,
            node_ports: settings.get("node_ports", str::parse)?,
            pool: settings.get_or("pool", values::switch)?,
            max_connections: settings.get_or("max_connections", values::count(1, 1_000_000))?,
            threads: settings.get("threads", values::count(1, 256))?.and_then(NonZero::new),
            drain: settings.get_or("drain", values::duration)?,
            log_format: settings.get_or("log_format", str::parse)?,
            log_level: settings.get_or("log_level", values::log_level)?,
            tls: TlsFiles::read(&settings)?,
            rules: Vec::new(),
            reads_rules_from_file: self.file.is_some() && !self.overrides.has("pattern"),
        };
        config.check_upstream(&settings)?;
        Ok(config)
    }

    /// `--hot` stands in for the file's rules. Without it, the other rule flags amend each of them.
    fn rules(&self, from_file: Vec<Section>) -> Result<Vec<Rule>> {
        if self.overrides.has("pattern") {
            return Ok(vec![Rule::read(&self.overrides)?]);
        }
        let needs_pattern = |name: &&str| self.overrides.has(name) && (self.file.is_none() || *name == "db");
        if let Some(name) = RULE.iter().map(|setting| setting.name).find(needs_pattern) {
            bail!(self.overrides.fault(name, "belongs to a rule; name the rule's keys with --hot or KEEPWARM_HOT"));
        }
        if let Some(excess) = from_file.get(MAX_RULES) {
            bail!(excess.fault("pattern", format!("at most {MAX_RULES} rules are supported")));
        }
        from_file.into_iter().map(|rule| Rule::read(&rule.overlaid(&self.overrides))).collect()
    }
}

impl Config {
    /// What is allowed but probably not meant, or not safe.
    pub fn cautions(&self) -> Vec<String> {
        let patterns = self.rules.iter().flat_map(|rule| rule.patterns.iter().chain(&rule.exclude));
        let unverified = (!self.tls.verify_upstream).then(|| {
            "upstream_tls.verify is false: traffic is encrypted, but whoever can intercept it can pose as the server"
                .to_owned()
        });
        unverified.into_iter().chain(patterns.filter_map(Glob::caution)).take(MAX_CAUTIONS).collect()
    }

    fn check_upstream(&self, settings: &Section) -> Result<()> {
        let mut tls_settings =
            GENERAL.iter().map(|setting| setting.name).filter(|name| name.starts_with("upstream_tls."));
        if let Some(name) = tls_settings.find(|name| settings.has(name) && !self.upstream.tls) {
            bail!(settings.fault(name, "has no effect unless upstream starts with rediss://"));
        }
        match (&self.upstream.user, &self.upstream.password, &self.upstream_password_file) {
            (_, Some(_), Some(_)) => {
                bail!(settings.fault("upstream_password_file", "upstream holds a password too; keep one"))
            }
            (Some(_), None, None) => bail!(settings.fault(
                "upstream",
                "names a user but no password; write redis://user:password@host or redis://:password@host, \
                 or set upstream_password_file"
            )),
            _ => Ok(()),
        }
    }
}

impl TlsFiles {
    fn read(settings: &Section) -> Result<Self> {
        let files = Self {
            upstream_ca: settings.path("upstream_tls.ca_file")?,
            upstream_identity: Identity::read(settings, "upstream_tls")?,
            upstream_name: settings.get("upstream_tls.server_name", address::host)?,
            verify_upstream: settings.get_or("upstream_tls.verify", values::switch)?,
            listen_identity: Identity::read(settings, "listen_tls")?,
            listen_client_ca: settings.path("listen_tls.client_ca_file")?,
        };
        if files.listen_client_ca.is_some() && files.listen_identity.is_none() {
            bail!(settings.fault("listen_tls.client_ca_file", "needs listen_tls.cert_file and listen_tls.key_file"));
        }
        if files.upstream_ca.is_some() && !files.verify_upstream {
            bail!(settings.fault("upstream_tls.ca_file", "has no effect while upstream_tls.verify is false; keep one"));
        }
        Ok(files)
    }

    fn paths(&self) -> Vec<PathBuf> {
        let identities = [&self.upstream_identity, &self.listen_identity].into_iter().flatten();
        let own = identities.flat_map(|identity| [&identity.cert_file, &identity.key_file]);
        own.chain(&self.upstream_ca).chain(&self.listen_client_ca).cloned().collect()
    }
}

impl Identity {
    fn read(settings: &Section, table: &str) -> Result<Option<Self>> {
        let (cert, key) = (format!("{table}.cert_file"), format!("{table}.key_file"));
        match (settings.path(&cert)?, settings.path(&key)?) {
            (Some(cert_file), Some(key_file)) => Ok(Some(Self { cert_file, key_file })),
            (Some(_), None) => bail!(settings.fault(&cert, format!("needs {key}"))),
            (None, Some(_)) => bail!(settings.fault(&key, format!("needs {cert}"))),
            (None, None) => Ok(None),
        }
    }
}

/// Reads a small text file, without the byte-order mark that some editors add.
pub fn read_text(path: &Path) -> Result<String> {
    use anyhow::Context;
    use std::io::Read;

    /// Ten thousand rules with every setting take a third of this.
    const LIMIT: u64 = 8 << 20;
    let mut text = String::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(LIMIT + 1).read_to_string(&mut text))
        .with_context(|| format!("cannot read {}", path.display()))?;
    if text.len() as u64 > LIMIT {
        bail!("{} is larger than {} MiB", path.display(), LIMIT >> 20);
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
