//! The model server's commands that change keys.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::Reply;
use super::store::{Author, Store};
use super::value::{Args, Value, read, wrong_type};

#[rustfmt::skip]
pub fn is_write(args: &Args) -> bool {
    matches!(
        args[0],
        b"set" | b"eval" | b"del" | b"persist" | b"expire" | b"pexpire" | b"pexpireat"
        | b"rpush" | b"rpoplpush" | b"hset" | b"sadd"
    )
}

pub fn number(text: &[u8]) -> i64 {
    str::from_utf8(text).unwrap().parse().unwrap()
}

fn has(options: &Args, name: &str) -> bool {
    options.iter().any(|option| option.eq_ignore_ascii_case(name.as_bytes()))
}

fn number_after(options: &Args, name: &str) -> Option<i64> {
    let at = options.iter().position(|option| option.eq_ignore_ascii_case(name.as_bytes()))?;
    Some(number(options[at + 1]))
}

/// Runs a write, or gives `None` if the model lacks this form of it.
pub fn write(store: &mut Store, args: &Args, author: Author) -> Option<Reply> {
    let now = store.now();
    Some(match *args {
        // One script sets a key that it does not declare, and the other declares a key that it leaves alone.
        [b"set", key, value, ref options @ ..] | [b"eval", b"script", b"0", key, value, ref options @ ..] => {
            set(store, key, value, options)
        }
        [b"eval", b"nothing", b"1", _] => Reply::Integer(1),
        [b"del", ref keys @ ..] => {
            Reply::count(keys.iter().filter(|key| store.get(key).is_some() && store.remove(key)).count())
        }
        [b"persist", key] => expire(store, key, None, &[], author),
        [b"expire", key, ttl, ref options @ ..] => expire(store, key, Some(now + 1000 * number(ttl)), options, author),
        [b"pexpire", key, ttl, ref options @ ..] => expire(store, key, Some(now + number(ttl)), options, author),
        [b"pexpireat", key, at, ref options @ ..] => expire(store, key, Some(number(at)), options, author),
        [b"rpush", key, item] => store.edit(key, Value::List(VecDeque::new()), |value| {
            let Value::List(items) = value else { return wrong_type() };
            items.push_back(item.to_vec());
            Reply::count(items.len())
        }),
        [b"hset", key, field, text] => store.edit(key, Value::Hash(BTreeMap::new()), |value| {
            let Value::Hash(fields) = value else { return wrong_type() };
            Reply::Integer(fields.insert(field.to_vec(), text.to_vec()).is_none().into())
        }),
        [b"sadd", key, member] => store.edit(key, Value::Set(BTreeSet::new()), |value| {
            let Value::Set(members) = value else { return wrong_type() };
            Reply::Integer(members.insert(member.to_vec()).into())
        }),
        [b"rpoplpush", from, to] => move_item(store, from, to),
        _ => return None,
    })
}

fn set(store: &mut Store, key: &[u8], value: &[u8], options: &Args) -> Reply {
    let now = store.now();
    let ttl = number_after(options, "PX")
        .or(number_after(options, "EX").map(|seconds| 1000 * seconds))
        .or(number_after(options, "PXAT").map(|at| (at - now).max(1)));
    if ttl.is_some_and(|ttl| ttl <= 0) {
        return Reply::Error("ERR invalid expire time in 'set' command".to_owned());
    }
    let old = store.get(key);
    let kept_ttl = old.and_then(|old| old.expiry).filter(|_| has(options, "KEEPTTL")).map(|at| at - now);
    let is_refused = has(options, if old.is_some() { "NX" } else { "XX" });
    let reply = if has(options, "GET") {
        read(&[b"get", key], |_| old.map(|old| &old.value))
    } else if is_refused {
        Reply::Null
    } else {
        Reply::ok()
    };
    if !is_refused {
        store.set(key, value, ttl.or(kept_ttl));
    }
    reply
}

fn expire(store: &mut Store, key: &[u8], to: Option<i64>, options: &Args, author: Author) -> Reply {
    let Some(old) = store.get(key).map(|entry| entry.expiry) else { return Reply::Integer(0) };
    let order = to.unwrap_or(i64::MAX).cmp(&old.unwrap_or(i64::MAX));
    let is_refused = (has(options, "GT") && order.is_le())
        || (has(options, "LT") && order.is_ge())
        || has(options, if old.is_some() { "NX" } else { "XX" });
    if !is_refused {
        store.expire(key, to, author);
    }
    Reply::Integer((!is_refused).into())
}

fn move_item(store: &mut Store, from: &[u8], to: &[u8]) -> Reply {
    if store.get(from).is_none() {
        return Reply::Null;
    }
    let popped = store.edit(from, Value::List(VecDeque::new()), |value| {
        let Value::List(items) = value else { return wrong_type() };
        items.pop_back().map_or(Reply::Null, Reply::Text)
    });
    let Reply::Text(item) = &popped else { return popped };
    store.edit(to, Value::List(VecDeque::new()), |value| {
        let Value::List(items) = value else { return wrong_type() };
        items.push_front(item.clone());
        popped.clone()
    })
}
