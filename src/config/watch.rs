//! Decides when the configuration file or a certificate has changed, and is safe to load.
//!
//! Files are read through their paths at each poll. That follows a swapped symbolic link, as in a Kubernetes
//! ConfigMap, and works on file systems that send no events. A change counts once it has stood for
//! [`SETTLE`], so a file that is being written is left alone.
//!
//! A writer can also stall, and TOML that ends at a line boundary is valid. So a file is refused while it is
//! open for writing, and if it is empty.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use xxhash_rust::xxh3::xxh3_64;

use super::writes::{Writes, Written};
use super::{Config, Section, Source, read_text};

/// How often to call [`Watcher::poll`].
pub const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// With a poll before and one after, a change is loaded within 3 s.
const SETTLE: Duration = Duration::from_secs(2);

pub enum Change {
    /// The file has changed. This is what it now means, or why it must not be used.
    File(Result<Box<Config>>),
    /// A certificate or a key has changed. If the file last failed to take effect, perhaps for want of that
    /// certificate, this holds it for another try.
    Certificates(Option<Box<Config>>),
}

/// One reading of the configuration file.
#[derive(Clone, Default, PartialEq)]
struct Version {
    /// None if it could not be read.
    text: Option<String>,
    written: Written,
}

/// A value that is polled, and the last one that was acted on.
struct Settling<T> {
    handled: T,
    latest: T,
    since: Instant,
}

impl<T: Clone + PartialEq> Settling<T> {
    fn new(value: T) -> Self {
        Self { handled: value.clone(), latest: value, since: Instant::now() }
    }

    /// True once for each new value, when it has stood for [`SETTLE`].
    fn has_changed(&mut self, value: T, now: Instant) -> bool {
        if value != self.latest {
            (self.latest, self.since) = (value, now);
        }
        let has_changed = self.latest != self.handled && now >= self.since + SETTLE;
        if has_changed {
            self.handled = self.latest.clone();
        }
        has_changed
    }
}

pub struct Watcher {
    source: Source,
    /// False for a pipe, which can be read only once.
    is_followed: bool,
    file: Settling<Version>,
    writes: Writes,
    /// The text that is in effect. It is `None` since a later one failed, so that even a return to it is reported.
    loaded: Option<String>,
    /// A text that is valid but not in effect, and what it means.
    proposed: Option<(String, Config)>,
    /// The certificates and keys that are in effect.
    certificate_files: Vec<PathBuf>,
    certificates: Settling<BTreeMap<PathBuf, u64>>,
}

impl Watcher {
    /// Loads the configuration, and starts to follow it.
    pub fn start(source: Source) -> Result<(Self, Config)> {
        let mut watcher = Self {
            is_followed: source.file.as_deref().is_some_and(Path::is_file),
            source,
            file: Settling::new(Version::default()),
            writes: Writes::default(),
            loaded: None,
            proposed: None,
            certificate_files: Vec::new(),
            certificates: Settling::new(BTreeMap::new()),
        };
        let config = watcher.load()?;
        watcher.propose(&config);
        watcher.accept();
        Ok((watcher, config))
    }

    /// Loads the file as it is, even if it is empty or still open.
    pub fn load(&mut self) -> Result<Config> {
        let Some(path) = &self.source.file else { return self.source.load() };
        let (written, text) = (self.writes.poll(path), read_text(path));
        self.proposed = None;
        self.loaded = None;
        self.file = Settling::new(Version { text: text.as_ref().ok().cloned(), written });
        self.source.load_from(Section::parse(path, &text?)?)
    }

    /// Follows the certificates of a configuration that is about to be tried, beside those in effect. Call it
    /// before they are read, so that no change to them is missed.
    pub fn propose(&mut self, config: &Config) {
        self.proposed = Some((self.file.handled.text.clone().unwrap_or_default(), config.clone()));
        self.certificates = Settling::new(self.hash_certificates());
    }

    /// Notes that the proposed configuration is in effect.
    pub fn accept(&mut self) {
        if let Some((text, config)) = self.proposed.take() {
            self.loaded = Some(text);
            self.certificate_files = config.tls.paths();
            let files = &self.certificate_files;
            self.certificates.handled.retain(|path, _| files.contains(path));
            self.certificates.latest = self.certificates.handled.clone();
        }
    }

    /// Whether the file as it was last read is in effect.
    pub fn is_current(&self) -> bool {
        self.loaded.is_some()
    }

    pub fn poll(&mut self, now: Instant) -> Option<Change> {
        if let Some(path) = self.source.file.clone().filter(|_| self.is_followed) {
            let version = Version { written: self.writes.poll(&path), text: read_text(&path).ok() };
            if self.file.has_changed(version, now) {
                self.proposed = None;
                // Kubernetes replaces every file of a volume when one of them changes.
                if !self.is_current() || self.file.handled.text != self.loaded {
                    self.loaded = None;
                    return Some(Change::File(self.load_if_whole(&path).map(Box::new)));
                }
            }
        }
        let has_changed = self.certificates.has_changed(self.hash_certificates(), now);
        has_changed.then(|| Change::Certificates(self.proposed.clone().map(|(_, config)| Box::new(config))))
    }

    fn load_if_whole(&self, path: &Path) -> Result<Config> {
        let name = path.display();
        let Version { text, written } = &self.file.handled;
        let text = text.as_ref().with_context(|| format!("{name} is missing or unreadable"))?;
        ensure!(*written != Written::StillOpen, "{name} is still being written; it will be read once it is closed");
        let (general, rules) = Section::parse(path, text)?;
        ensure!(!general.is_empty() || !rules.is_empty(), "{name} is empty; if that is meant, send SIGHUP");
        self.source.load_from((general, rules))
    }

    fn hash_certificates(&self) -> BTreeMap<PathBuf, u64> {
        let proposed = self.proposed.iter().flat_map(|(_, config)| config.tls.paths());
        let files = self.certificate_files.iter().cloned().chain(proposed).filter(|path| path.is_file());
        files.filter_map(|path| Some((path.clone(), xxh3_64(read_text(&path).ok()?.as_bytes())))).collect()
    }
}
