//! A model of Redis, with the commands that the simulations and keepwarm use, on one database.

use std::io::Write;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::sleep;

use super::network::Socket;
use super::reply::{Protocol, Reply};
use super::store::{Author, Map, Store, is_lease};
use super::value::{Args, keys_read, read};
use super::writes::{is_write, number, write};
use super::{World, ms};

type Command = Vec<Vec<u8>>;

/// What becomes of keepwarm's writes to its leases.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Leases {
    #[default]
    Granted,
    /// Each is answered with this error.
    Refused(&'static str),
    /// They can be taken, but the login may not run DEL.
    NeverReleased,
    /// Each blocks its connection for as long as this lasts, as under CLIENT PAUSE WRITE.
    Unanswered,
}

#[derive(Default)]
struct Session {
    output: Option<UnboundedSender<Vec<u8>>>,
    author: Author,
    protocol: Protocol,
    is_tracking: bool,
    watched: Vec<Vec<u8>>,
    is_spoiled: bool,
    queued: Option<Vec<Command>>,
}

/// Why the server has stopped running a connection's commands.
#[derive(PartialEq)]
enum Stop {
    NeedsInput,
    Blocked,
}

#[derive(Default)]
pub struct Server {
    pub store: Store,
    /// Redis 6 has neither PEXPIRETIME, nor conditions on an expiry, nor SET with both NX and GET.
    pub is_redis_6: bool,
    pub leases: Leases,
    /// All commands so far, those on keepwarm's own connections, and its attempts to set a lease.
    pub commands: u64,
    pub own_commands: u64,
    pub lease_requests: u64,
    sessions: Vec<Session>,
    /// The sessions that track or watch each key.
    trackers: Map<Vec<u8>, Vec<usize>>,
    watchers: Map<Vec<u8>, Vec<usize>>,
}

impl World {
    /// Opens a connection to the server.
    pub fn dial(&self) -> Socket {
        let (near, far) = self.link.connect(&mut self.rng());
        let (mut reader, mut writer) = tokio::io::split(far);
        let (output, mut outputs) = unbounded_channel::<Vec<u8>>();
        let id = self.server().sessions.len();
        self.server().sessions.push(Session { output: Some(output), ..Session::default() });
        tokio::spawn(async move {
            while let Some(bytes) = outputs.recv().await {
                let _closed = writer.write_all(&bytes).await;
            }
        });
        let world = self.clone();
        tokio::spawn(async move {
            let mut input = Vec::with_capacity(4096);
            while reader.read_buf(&mut input).await.is_ok_and(|read| read > 0) {
                while world.server().serve(id, &mut input) == Stop::Blocked {
                    sleep(ms(20)).await;
                }
            }
            world.server().sessions[id] = Session::default();
        });
        near
    }
}

fn args_of(command: &Command) -> Vec<&[u8]> {
    command.iter().map(Vec::as_slice).collect()
}

impl Server {
    /// Runs the whole commands at the start of `input`, and removes them from it.
    fn serve(&mut self, id: usize, input: &mut Vec<u8>) -> Stop {
        let mut rest = input.as_slice();
        let mut out = Vec::new();
        let stop = loop {
            let mut after = rest;
            let Some(Reply::List(args)) = Reply::take(&mut after) else { break Stop::NeedsInput };
            let mut command: Command = args.into_iter().map(Reply::into_bytes).collect();
            command[0].make_ascii_lowercase();
            if self.blocks(&command) {
                break Stop::Blocked;
            }
            rest = after;
            self.commands += 1;
            self.dispatch(id, command, &mut out);
            self.own_commands += u64::from(self.sessions[id].author == Author::Keepwarm);
            self.signal_changes(Some((id, &mut out)));
        };
        input.drain(..input.len() - rest.len());
        if let Some(output) = self.sessions[id].output.as_ref().filter(|_| !out.is_empty()) {
            let _closed = output.send(out);
        }
        stop
    }

    /// BLPOP is only ever sent for a list that stays empty.
    fn blocks(&self, command: &Command) -> bool {
        command[0] == b"blpop"
            || (self.leases == Leases::Unanswered && is_write(&args_of(command)) && is_lease(&command[1]))
    }

    /// The connections that the server remembers as having read a key, closed ones included.
    pub fn trackers_of(&self, key: &[u8]) -> usize {
        self.trackers.get(key).map_or(0, Vec::len)
    }

    pub fn own_connections(&self) -> usize {
        self.sessions.iter().filter(|session| session.author == Author::Keepwarm).count()
    }

    /// Deletes a key, as a client does that has no sidecar.
    pub fn delete(&mut self, key: &str) {
        self.store.remove(key.as_bytes());
        self.signal_changes(None);
    }

    /// Deletes every key, as a restart without persistence does.
    pub fn empty(&mut self) {
        let keys: Vec<_> = self.store.keys().map(Vec::from).collect();
        keys.iter().for_each(|key| _ = self.store.remove(key));
        self.signal_changes(None);
    }

    /// Aborts the transactions and invalidates the caches that depend on the keys just changed.
    fn signal_changes(&mut self, mut current: Option<(usize, &mut Vec<u8>)>) {
        for key in self.store.touched.drain(..) {
            for watcher in self.watchers.remove(&key).unwrap_or_default() {
                self.sessions[watcher].is_spoiled |= self.sessions[watcher].watched.contains(&key);
            }
            for tracker in self.trackers.remove(&key).unwrap_or_default() {
                let push =
                    [format!(">2\r\n$10\r\ninvalidate\r\n*1\r\n${}\r\n", key.len()).as_bytes(), &key, b"\r\n"].concat();
                match (&mut current, &self.sessions[tracker].output) {
                    (Some((id, out)), _) if *id == tracker => out.extend(push),
                    (_, output) => output.iter().for_each(|output| _ = output.send(push.clone())),
                }
            }
        }
    }

    fn dispatch(&mut self, id: usize, command: Command, out: &mut Vec<u8>) {
        if command[0] == b"exec" {
            self.sessions[id].watched.clone().iter().for_each(|key| _ = self.store.get(key));
            self.signal_changes(Some((id, out)));
        }
        let session = &mut self.sessions[id];
        match (command[0].as_slice(), &mut session.queued) {
            (b"exec", queued) => {
                session.watched.clear();
                match (queued.take(), std::mem::take(&mut session.is_spoiled)) {
                    (None, _) => out.extend(b"-ERR EXEC without MULTI\r\n"),
                    (_, true) => out.extend(b"*-1\r\n"),
                    (Some(commands), _) => {
                        write!(out, "*{}\r\n", commands.len()).unwrap();
                        commands.iter().for_each(|command| self.run(id, command, out));
                    }
                }
            }
            (_, Some(queued)) => {
                queued.push(command);
                out.extend(b"+QUEUED\r\n");
            }
            (b"watch", _) => {
                command[1..].iter().for_each(|key| _ = self.store.get(key));
                self.signal_changes(Some((id, out)));
                for key in &command[1..] {
                    self.sessions[id].watched.push(key.clone());
                    self.watchers.entry(key.clone()).or_default().push(id);
                }
                out.extend(b"+OK\r\n");
            }
            _ => self.run(id, &command, out),
        }
    }

    fn run(&mut self, id: usize, command: &Command, out: &mut Vec<u8>) {
        let args = args_of(command);
        let reply = if self.is_redis_6 && needs_redis_7(&args) {
            Some(Reply::Error("ERR unknown".to_owned()))
        } else if let Some(keys) = keys_read(&args) {
            Some(self.read(id, &args, keys))
        } else if is_write(&args) {
            self.write(self.sessions[id].author, &args)
        } else {
            self.run_other(id, &args)
        };
        let reply = reply.unwrap_or_else(|| {
            self.store.faults.push(format!("the model lacks {}", args.join(&b' ').escape_ascii()));
            Reply::Error("ERR unknown command".to_owned())
        });
        reply.write(self.sessions[id].protocol, out);
    }

    fn read(&mut self, id: usize, args: &Args, keys: &Args) -> Reply {
        for key in keys {
            self.store.get(key);
            if self.sessions[id].is_tracking {
                let trackers = self.trackers.entry(key.to_vec()).or_default();
                trackers.extend(Some(id).filter(|id| !trackers.contains(id)));
            }
        }
        if let [b"getex", key, b"EX", seconds] = *args {
            self.store.expire(key, Some(self.store.now() + 1000 * number(seconds)), Author::Application);
        }
        read(args, |key| self.store.value(key))
    }

    fn write(&mut self, author: Author, args: &Args) -> Option<Reply> {
        if is_lease(args[1]) {
            return self.write_lease(args);
        }
        if author == Author::Keepwarm && !matches!(args[0], b"pexpire" | b"pexpireat") {
            self.store.faults.push(format!("keepwarm sent {}", args.join(&b' ').escape_ascii()));
        }
        let step_before = self.store.history.as_ref().map_or(0, |history| history.step);
        let reply = write(&mut self.store, args, author)?;
        if let Some(history) = &mut self.store.history {
            history.record_write(step_before, args, &reply);
        }
        Some(reply)
    }

    fn write_lease(&mut self, args: &Args) -> Option<Reply> {
        self.lease_requests += u64::from(args[0] == b"set");
        let reply = match (self.leases, args[0]) {
            (Leases::Refused(error), _) => Reply::Error(error.to_owned()),
            (Leases::NeverReleased, b"del") => {
                Reply::Error("NOPERM User app has no permissions to run the 'del' command".to_owned())
            }
            _ => write(&mut self.store, args, Author::Keepwarm)?,
        };
        if self.store.get(args[1]).is_some_and(|lease| lease.expiry.is_none()) {
            self.store.faults.push(format!("{} never expires", args[1].escape_ascii()));
        }
        Some(reply)
    }

    fn run_other(&mut self, id: usize, args: &Args) -> Option<Reply> {
        let now = self.store.now();
        let session = &mut self.sessions[id];
        let has = |word: &str| args.iter().any(|arg| arg.eq_ignore_ascii_case(word.as_bytes()));
        match *args {
            [b"hello", version, ..] => {
                session.protocol = if version == b"3" { Protocol::Resp3 } else { Protocol::Resp2 };
                session.author = if has("keepwarm") { Author::Keepwarm } else { Author::Application };
                return Some(Reply::List(["server", "redis", "role", "master"].map(Reply::text).to_vec()));
            }
            [b"pttl" | b"pexpiretime", key] => {
                let origin = if args[0] == b"pttl" { now } else { 0 };
                let expiry = self.store.get(key).map(|entry| entry.expiry.map_or(-1, |at| at - origin));
                return Some(Reply::Integer(expiry.unwrap_or(-2)));
            }
            [b"echo", text] => return Some(Reply::text(text)),
            [b"time"] => {
                let parts = [now / 1000, now % 1000 * 1000];
                return Some(Reply::List(parts.map(|part| Reply::text(part.to_string())).to_vec()));
            }
            [b"subscribe", channel] => {
                return Some(Reply::List(vec![Reply::text("subscribe"), Reply::text(channel), Reply::Integer(1)]));
            }
            [b"ping"] => {}
            [b"client", ..] => session.is_tracking |= has("tracking") && !has("optin"),
            [b"multi"] => session.queued = Some(Vec::new()),
            [b"unwatch"] => {
                session.watched.clear();
                session.is_spoiled = false;
            }
            _ => return None,
        }
        Some(Reply::ok())
    }
}

fn needs_redis_7(args: &Args) -> bool {
    match args {
        [b"set", _, _, options @ ..] => options.contains(&&b"NX"[..]) && options.contains(&&b"GET"[..]),
        _ => matches!(args, [b"pexpiretime", _] | [b"pexpire" | b"pexpireat", _, _, _]),
    }
}
