//! What a key holds, and what each read says of it. The server and the judge of its replies share this.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::Reply;

/// A command's name, in lower case, and its arguments.
pub type Args<'a> = [&'a [u8]];

#[derive(Clone)]
pub enum Value {
    Text(Vec<u8>),
    List(VecDeque<Vec<u8>>),
    Hash(BTreeMap<Vec<u8>, Vec<u8>>),
    Set(BTreeSet<Vec<u8>>),
}

pub fn wrong_type() -> Reply {
    Reply::Error("WRONGTYPE Operation against a key holding the wrong kind of value".to_owned())
}

/// The keys of a command that reads values, or `None` for any other command.
pub fn keys_read<'a>(args: &'a Args<'a>) -> Option<&'a Args<'a>> {
    match args[0] {
        b"mget" | b"exists" => Some(&args[1..]),
        b"get" | b"getex" | b"type" | b"llen" | b"lrange" | b"hget" | b"hgetall" | b"sismember" | b"smembers" => {
            Some(&args[1..2])
        }
        _ => None,
    }
}

/// The reply to a command for which [`keys_read`] gives keys. LRANGE always gives the whole list.
pub fn read<'a>(args: &Args, value_of: impl Fn(&[u8]) -> Option<&'a Value>) -> Reply {
    let text_of = |key: &&[u8]| match value_of(key) {
        Some(Value::Text(text)) => Reply::text(text),
        _ => Reply::Null,
    };
    match (args[0], value_of(args[1])) {
        (b"mget", _) => Reply::List(args[1..].iter().map(text_of).collect()),
        (b"exists", _) => Reply::count(args[1..].iter().filter(|key| value_of(key).is_some()).count()),
        (b"type", value) => Reply::Status(type_name(value).to_owned()),
        (b"get" | b"getex" | b"hget", None) => Reply::Null,
        (b"llen" | b"sismember", None) => Reply::Integer(0),
        (_, None) => Reply::List(Vec::new()),
        (b"get" | b"getex", Some(Value::Text(text))) => Reply::text(text),
        (b"llen", Some(Value::List(items))) => Reply::count(items.len()),
        (b"lrange", Some(Value::List(items))) => Reply::List(items.iter().map(Reply::text).collect()),
        (b"hget", Some(Value::Hash(fields))) => fields.get(args[2]).map_or(Reply::Null, Reply::text),
        (b"hgetall", Some(Value::Hash(fields))) => {
            Reply::List(fields.iter().flat_map(|(field, text)| [field, text]).map(Reply::text).collect())
        }
        (b"sismember", Some(Value::Set(members))) => Reply::Integer(members.contains(args[2]).into()),
        (b"smembers", Some(Value::Set(members))) => Reply::List(members.iter().map(Reply::text).collect()),
        _ => wrong_type(),
    }
}

fn type_name(value: Option<&Value>) -> &'static str {
    match value {
        None => "none",
        Some(Value::Text(_)) => "string",
        Some(Value::List(_)) => "list",
        Some(Value::Hash(_)) => "hash",
        Some(Value::Set(_)) => "set",
    }
}
