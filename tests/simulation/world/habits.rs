//! How an application reads a key, and what it does after a miss.

use super::database::Row;
use super::{Caller, Failure, Fleet, Reply};

/// In its commands, KEY stands for the key's name, VALUE for the row's version and INDEX for an element's number.
#[derive(Clone, Copy, Debug)]
pub struct Habits {
    /// What each new connection sends after its library's handshake.
    pub on_connect: &'static str,
    pub read: &'static str,
    /// What a loader reads between its load and its write.
    pub before_write: Option<&'static str>,
    pub write: Write,
}

#[derive(Clone, Copy, Debug)]
pub enum Write {
    Whole(&'static str),
    /// One command for each element, each sent once the last is answered, and then EXPIRE.
    Elements {
        add: &'static str,
        count: usize,
    },
}

impl Habits {
    pub const PLAIN: Self =
        Self { on_connect: "", read: "GET KEY", before_write: None, write: Write::Whole("SET KEY VALUE PX 600000") };

    pub const fn reading(read: &'static str) -> Self {
        Self { read, ..Self::PLAIN }
    }

    pub const fn writing(write: &'static str) -> Self {
        Self { write: Write::Whole(write), ..Self::PLAIN }
    }
}

impl Fleet {
    /// Reads a key, and loads it if it is missing. Several keys, with spaces between them, are read with one MGET
    /// and loaded one at a time.
    pub async fn fetch(&self, caller: &mut Caller, keys: &str) -> Result<(), Failure> {
        if keys.contains(' ') {
            let replies = caller.call(&format!("MGET {keys}")).await?;
            let Reply::List(values) = &replies[0] else { panic!("MGET gave {replies:?}") };
            for (key, _) in keys.split(' ').zip(values).filter(|(_, value)| value.is_miss()) {
                self.load(caller, key).await?;
            }
            return Ok(());
        }
        let replies = caller.call(&self.setup.habits.read.replace("KEY", keys)).await?;
        if replies.iter().any(Reply::is_miss) {
            return self.load(caller, keys).await;
        }
        self.check_that_a_waiter_saw_all(keys, &replies[0], caller.last_sent);
        Ok(())
    }

    /// Loads a key's row, and writes it if there is one.
    pub async fn load(&self, caller: &mut Caller, key: &str) -> Result<(), Failure> {
        let Row::Version(version) = self.database.load(key).await? else { return Ok(()) };
        let fill = |commands: &str| commands.replace("KEY", key).replace("VALUE", &version.to_string());
        if let Some(commands) = self.setup.habits.before_write {
            caller.call(&fill(commands)).await?;
        }
        match self.setup.habits.write {
            Write::Whole(commands) => caller.call(&fill(commands)).await.map(drop),
            Write::Elements { add, count } => {
                for index in 0..count {
                    caller.call(&fill(add).replace("INDEX", &index.to_string())).await?;
                }
                caller.call(&fill("EXPIRE KEY 600")).await.map(drop)
            }
        }
    }

    /// A read that arrives while a collection is being written sees part of it with no sidecar too. One that arrived
    /// before the first element would have missed, so it must get a miss or the whole.
    fn check_that_a_waiter_saw_all(&self, key: &str, reply: &Reply, sent: i64) {
        let (Write::Elements { count, .. }, Reply::List(items)) = (self.setup.habits.write, reply) else { return };
        let seen = if self.setup.habits.read.starts_with("HGETALL") { items.len() / 2 } else { items.len() };
        let created = self.world.server().store.history.as_ref().and_then(|history| history.created(key.as_bytes()));
        let arrived = sent + self.world.link.delay.1 as i64 + 2;
        if seen < count && created.is_some_and(|created| created > arrived) {
            self.world.fault(format!("a waiter saw {seen} of the {count} elements of {key}"));
        }
    }
}
