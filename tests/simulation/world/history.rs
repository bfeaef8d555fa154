//! Every state that the server's keys have had, and the judge of whether Redis could have given a client its replies.
//!
//! Each change is one step. The replies to requests that were sent together are right if each can be given a step,
//! between the sending and the last reply, such that the steps never go backwards. A read needs a step at which its
//! keys held what it was told. A write needs the step at which the server ran it. It may come before an
//! earlier read of other keys, since the client cannot tell that from another client's write having come sooner.

use super::Reply;
use super::store::{Entry, Map};
use super::value::{Args, Value, keys_read, read};
use super::writes::is_write;

/// How near to an expiry an early miss has to be, in milliseconds. No scenario's loads call for a longer stretch.
const EARLY_STRETCH: i64 = 4000;

/// The early misses that one expiry may cost: one, and a few more in case their readers do not write.
const MOST_EARLY_MISSES: u32 = 4;

/// Whether a reader may be told that a string is missing shortly before it expires.
#[derive(Clone, Copy, PartialEq)]
pub enum EarlyMisses {
    Allowed,
    /// Under `stale_if_error` any string may be missed, to find out whether reloads fail.
    AnyTime,
    Forbidden,
}

/// A point in the history.
#[derive(Clone, Copy)]
pub struct Point {
    step: u64,
    pub time: i64,
}

struct State {
    since: Point,
    entry: Option<Entry>,
    early_misses: u32,
}

struct Write {
    /// The steps before it and after it.
    steps: std::ops::Range<u64>,
    command: Vec<u8>,
    reply: Reply,
}

/// When some requests were sent and answered, and what their sidecar may do.
#[derive(Clone, Copy)]
pub struct Exchange {
    pub sent: Point,
    pub answered: i64,
    pub early_misses: EarlyMisses,
}

/// The steps that the earlier commands of an exchange were given.
struct Placed {
    latest: u64,
    latest_write: u64,
    /// The latest read of each key.
    reads: Map<Vec<u8>, u64>,
}

#[derive(Default)]
pub struct History {
    pub step: u64,
    states: Map<Vec<u8>, Vec<State>>,
    writes: Vec<Write>,
    /// How many replies could only be explained as early misses.
    pub early_misses: u64,
}

impl History {
    pub fn point(&self, time: i64) -> Point {
        Point { step: self.step, time }
    }

    pub fn record_state(&mut self, key: &[u8], entry: Option<Entry>, now: i64) {
        self.step += 1;
        let state = State { since: self.point(now), entry, early_misses: 0 };
        self.states.entry(key.to_vec()).or_default().push(state);
    }

    pub fn record_write(&mut self, step_before: u64, args: &Args, reply: &Reply) {
        self.step += 1;
        self.writes.push(Write { steps: step_before..self.step, command: args.join(&b' '), reply: reply.clone() });
    }

    /// When a key last went from missing to present.
    pub fn created(&self, key: &[u8]) -> Option<i64> {
        let present = self.states(key).iter().rev().take_while(|state| state.entry.is_some());
        present.last().map(|state| state.since.time)
    }

    /// Whether Redis could have given these replies in this order. `;` separates the commands.
    pub fn explains(&mut self, commands: &str, replies: &[Reply], exchange: Exchange) -> bool {
        let step = exchange.sent.step;
        let mut placed = Placed { latest: step, latest_write: step, reads: Map::default() };
        let mut place = |command, reply| self.place(command, reply, &mut placed, exchange).is_some();
        let mut queued = Vec::new();
        commands.split_terminator(';').zip(replies).all(|(command, reply)| match reply {
            Reply::Status(status) if status == "QUEUED" => {
                queued.push(command);
                true
            }
            Reply::List(replies) if command.trim() == "EXEC" => {
                queued.drain(..).zip(replies).all(|(command, reply)| place(command, reply))
            }
            _ => place(command, reply),
        })
    }

    /// Gives a command the first step that suits its reply and the commands before it, if there is one.
    fn place(&mut self, command: &str, reply: &Reply, placed: &mut Placed, exchange: Exchange) -> Option<()> {
        let mut args: Vec<_> = command.split_ascii_whitespace().map(str::as_bytes).collect();
        let name = args[0].to_ascii_lowercase();
        args[0] = &name;
        if is_write(&args) {
            let from =
                args.iter().filter_map(|&arg| placed.reads.get(arg)).copied().fold(placed.latest_write, u64::max);
            placed.latest_write = self.step_of_write(&args, reply, from)?;
            placed.latest = placed.latest.max(placed.latest_write);
        } else {
            placed.latest = self.step_of_read(&args, reply, placed.latest, exchange)?;
            placed.reads.extend(args[1..].iter().map(|key| (key.to_vec(), placed.latest)));
        }
        Some(())
    }

    fn step_of_write(&self, args: &Args, reply: &Reply, from: u64) -> Option<u64> {
        let command = args.join(&b' ');
        let later = &self.writes[self.writes.partition_point(|write| write.steps.start < from)..];
        later.iter().find(|write| write.command == command && write.reply == *reply).map(|write| write.steps.end)
    }

    fn step_of_read(&mut self, args: &Args, reply: &Reply, from: u64, exchange: Exchange) -> Option<u64> {
        if let [b"pttl", key] = *args {
            let is_missing = *reply == Reply::Integer(-2);
            return self.steps(&[key], from).into_iter().find(|&step| self.value(key, step).is_none() == is_missing);
        }
        let Some(keys) = keys_read(args) else { return Some(from) };
        let steps = self.steps(keys, from);
        let exact = steps.iter().copied().find(|&step| read(args, |key| self.value(key, step)) == *reply);
        if exact == Some(from) {
            return exact;
        }
        let mut hidden = nil_keys(args, reply);
        hidden.retain(|key| self.expiring_state(key, exchange).is_some());
        let fits = |step| read(args, |key| self.value(key, step).filter(|_| !hidden.contains(&key))) == *reply;
        let step = steps.iter().copied().find(|&step| Some(step) == exact || fits(step))?;
        if exact.is_none() {
            hidden.retain(|key| self.value(key, step).is_some());
            hidden.iter().try_for_each(|key| self.count_early_miss(key, exchange))?;
        }
        Some(step)
    }

    fn states(&self, key: &[u8]) -> &[State] {
        self.states.get(key).map_or(&[], Vec::as_slice)
    }

    /// `from`, and each later step at which one of the keys changed.
    fn steps(&self, keys: &Args, from: u64) -> Vec<u64> {
        let changes = |key| self.states(key).iter().rev().map(|state| state.since.step).take_while(|&step| step > from);
        let mut steps: Vec<_> = keys.iter().flat_map(|key| changes(key)).chain([from]).collect();
        steps.sort_unstable();
        steps
    }

    fn value(&self, key: &[u8], step: u64) -> Option<&Value> {
        let state = self.states(key).iter().rev().find(|state| state.since.step <= step)?;
        state.entry.as_ref().map(|entry| &entry.value)
    }

    /// The latest state of a key that could justify an early miss. It may have been replaced a moment ago, since a
    /// sidecar cannot see a write through another.
    fn expiring_state(&self, key: &[u8], exchange: Exchange) -> Option<usize> {
        if exchange.early_misses == EarlyMisses::Forbidden {
            return None;
        }
        for (index, state) in self.states(key).iter().enumerate().rev() {
            let expiry = state.entry.as_ref().and_then(|entry| entry.expiry);
            let is_near = |at| (exchange.sent.time..=exchange.answered + EARLY_STRETCH).contains(&at);
            if expiry.is_some_and(|at| is_near(at) || exchange.early_misses == EarlyMisses::AnyTime) {
                return Some(index);
            }
            if state.since.time + EARLY_STRETCH < exchange.sent.time {
                break;
            }
        }
        None
    }

    /// It gives `None` if this early miss is one too many.
    fn count_early_miss(&mut self, key: &[u8], exchange: Exchange) -> Option<()> {
        let index = self.expiring_state(key, exchange)?;
        let state = &mut self.states.get_mut(key)?[index];
        state.early_misses += 1;
        self.early_misses += 1;
        (state.early_misses <= MOST_EARLY_MISSES).then_some(())
    }
}

/// The keys that a read of strings was told are missing.
fn nil_keys<'a>(args: &Args<'a>, reply: &Reply) -> Vec<&'a [u8]> {
    match (args[0], reply) {
        (b"get" | b"getex", Reply::Null) => vec![args[1]],
        (b"mget", Reply::List(values)) => {
            args[1..].iter().zip(values).filter(|(_, value)| **value == Reply::Null).map(|(key, _)| *key).collect()
        }
        _ => Vec::new(),
    }
}
