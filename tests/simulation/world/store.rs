//! The model server's keys. It judges every change that keepwarm makes to one, as that happens.

use std::time::Duration;

use foldhash::fast::FixedState;
use tokio::time::Instant;

use super::Reply;
use super::history::History;
use super::value::Value;

pub type Map<K, V> = std::collections::HashMap<K, V, FixedState>;

/// The server's clock at the start of a run, in Unix milliseconds.
const EPOCH: i64 = 1_800_000_000_000;

/// Whose connection a command came on.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Author {
    #[default]
    Application,
    Keepwarm,
}

pub fn is_lease(key: &[u8]) -> bool {
    key.starts_with(b"keepwarm:lease:")
}

#[derive(Clone)]
pub struct Entry {
    pub value: Value,
    pub expiry: Option<i64>,
    given: Option<GivenExpiry>,
}

/// The expiry that the application last gave a key.
#[derive(Clone, Copy)]
struct GivenExpiry {
    at: i64,
    ttl: i64,
}

/// When a value was written among all changes, and since when it has not been its key's.
#[derive(Clone, Copy)]
pub struct Version {
    pub number: u64,
    pub replaced: Option<Instant>,
}

pub struct Store {
    start: Instant,
    entries: Map<Vec<u8>, Entry>,
    /// Counts the changes of strings.
    pub changes: u64,
    /// By the string, if the run wants them. Such a run never writes a value twice.
    pub versions: Option<Map<Vec<u8>, Version>>,
    /// Every state of every key but the leases, if the run wants them.
    pub history: Option<History>,
    /// The keys that have changed in any way since this was last emptied.
    pub touched: Vec<Vec<u8>>,
    /// The most that keepwarm may add to an expiry, and the least TTL that a value must have been given for that.
    pub max_keep: Duration,
    pub min_ttl: Duration,
    pub faults: Vec<String>,
}

impl Default for Store {
    fn default() -> Self {
        Self {
            start: Instant::now(),
            entries: Map::default(),
            changes: 0,
            versions: None,
            history: None,
            touched: Vec::new(),
            max_keep: Duration::from_hours(1),
            min_ttl: Duration::ZERO,
            faults: Vec::new(),
        }
    }
}

impl Store {
    pub fn now(&self) -> i64 {
        EPOCH + self.start.elapsed().as_millis() as i64
    }

    /// Looks a key up, and removes it first if it has expired.
    pub fn get(&mut self, key: &[u8]) -> Option<&Entry> {
        if self.entries.get(key)?.expiry.is_some_and(|expiry| expiry < self.now()) {
            self.remove(key);
        }
        self.entries.get(key)
    }

    /// The value of a key that has just been looked up with [`Self::get`].
    pub fn value(&self, key: &[u8]) -> Option<&Value> {
        self.entries.get(key).map(|entry| &entry.value)
    }

    pub fn set(&mut self, key: &[u8], value: &[u8], ttl: Option<i64>) {
        self.get(key);
        self.take(key);
        let given = ttl.map(|ttl| GivenExpiry { at: self.now() + ttl, ttl });
        let entry = Entry { value: Value::Text(value.to_vec()), expiry: given.map(|given| given.at), given };
        self.entries.insert(key.to_vec(), entry);
        self.changes += 1;
        if let Some(versions) = &mut self.versions {
            versions.insert(value.to_vec(), Version { number: self.changes, replaced: None });
        }
        self.note_change(key);
    }

    /// Changes a collection, which starts as `empty` if the key is missing.
    pub fn edit(&mut self, key: &[u8], empty: Value, change: impl FnOnce(&mut Value) -> Reply) -> Reply {
        self.get(key);
        let entry = self.entries.entry(key.to_vec()).or_insert(Entry { value: empty, expiry: None, given: None });
        let reply = change(&mut entry.value);
        if matches!(&entry.value, Value::List(items) if items.is_empty()) {
            self.entries.remove(key);
        }
        self.note_change(key);
        reply
    }

    pub fn remove(&mut self, key: &[u8]) -> bool {
        let existed = self.take(key).is_some();
        if existed {
            self.note_change(key);
        }
        existed
    }

    fn take(&mut self, key: &[u8]) -> Option<Entry> {
        let old = self.entries.remove(key)?;
        let overdue = old.expiry.map_or(0, |expiry| (self.now() - expiry - 1).max(0));
        if let Value::Text(text) = &old.value
            && let Some(version) = self.versions.as_mut().and_then(|versions| versions.get_mut(text))
        {
            version.replaced = Some(Instant::now() - Duration::from_millis(overdue as u64));
        }
        Some(old)
    }

    fn note_change(&mut self, key: &[u8]) {
        let now = self.now();
        self.touched.push(key.to_vec());
        if let Some(history) = self.history.as_mut().filter(|_| !is_lease(key)) {
            history.record_state(key, self.entries.get(key).cloned(), now);
        }
    }

    /// Sets or removes the expiry of a key that exists.
    pub fn expire(&mut self, key: &[u8], to: Option<i64>, author: Author) {
        let now = self.now();
        let name = key.escape_ascii();
        let Some(entry) = self.entries.get_mut(key) else { return };
        match (entry.given, to) {
            _ if author == Author::Application || is_lease(key) => {
                entry.given = to.map(|at| GivenExpiry { at, ttl: at - now });
            }
            (Some(given), Some(to)) if to - given.at > self.max_keep.as_millis() as i64 => {
                self.faults.push(format!("{name} was carried {} ms past its expiry", to - given.at));
            }
            (Some(given), _) if given.ttl < self.min_ttl.as_millis() as i64 => {
                self.faults.push(format!("{name} was renewed with a TTL under min_ttl"));
            }
            (Some(_), Some(to)) if entry.expiry.is_some_and(|old| to + 2 >= old) => {}
            _ => self.faults.push(format!("{name} gained a TTL, or lost some: {:?} became {to:?}", entry.expiry)),
        }
        entry.expiry = to.map(|to| to.max(now - 1));
        self.note_change(key);
    }

    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        let now = self.now();
        self.entries
            .iter()
            .filter(move |(_, entry)| entry.expiry.is_none_or(|at| at >= now))
            .map(|(key, _)| key.as_slice())
    }

    pub fn leases(&self) -> Vec<Vec<u8>> {
        self.keys().filter(|key| is_lease(key)).map(Vec::from).collect()
    }

    /// How long a key that exists has been kept past the expiry that the application gave it, in milliseconds.
    pub fn overstay(&self, key: &[u8]) -> i64 {
        self.entries.get(key).and_then(|entry| entry.given).map_or(0, |given| (self.now() - given.at).max(0))
    }
}
