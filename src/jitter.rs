//! `jitter`: shortens the TTL of a write by a random share, so that keys written together expire apart.

use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::SmallRng;

use crate::connection::Connection;
use crate::resp::{Request, TtlWrite};
use crate::rules::{Event, Guard, Guards, RuleSet};

/// Longer TTLs are left alone: they mean "never", and could overflow in milliseconds.
const LONGEST_TTL: Duration = Duration::from_hours(100 * 366 * 24);

/// A TTL to write in place of the client's.
pub struct NewTtl {
    /// The position of the number.
    pub at: usize,
    pub units: u64,
    /// Whether the option before it becomes PX. A command that gives its unit by its name keeps that,
    /// since an ACL may forbid the other name.
    pub becomes_px: bool,
}

/// The shorter TTL for a write, if its rule asks for one. It is never zero. A write of several keys has
/// one TTL, so they must all belong to one rule.
pub fn shorten(
    write: TtlWrite,
    request: &Request,
    connection: &Connection,
    rules: &RuleSet,
    guards: &Guards,
    rng: &mut SmallRng,
) -> Option<NewTtl> {
    let ttl = write.relative_ttl(request)?;
    let mut rule_of_each = write.keys().positions(request).map(|at| {
        let key = connection.client().key(request.arg(at)?);
        let rule = rules.find(connection.known_db(), key.bytes).filter(|rule| rule.config.jitter.is_some())?;
        (guards.on(key) != Some(Guard::Counter)).then_some(rule)
    });
    let rule = rule_of_each.next()??;
    if !rule_of_each.all(|other| other.is_some_and(|other| Arc::ptr_eq(rule, other))) {
        return None;
    }
    let millis = ttl.span(request).filter(|&span| span <= LONGEST_TTL)?.as_millis() as u64;
    let units = if ttl.follows_option { millis } else { millis / ttl.unit.as_millis() as u64 };
    let most = ((units as f64 * rule.config.jitter?) as u64).min(units.checked_sub(1)?);
    if most == 0 {
        return None;
    }
    rule.count(if rule.config.dry_run { Event::WouldJitter } else { Event::Jittered });
    let units = units - rng.random_range(0..=most);
    (!rule.config.dry_run).then_some(NewTtl { at: ttl.at, units, becomes_px: ttl.follows_option })
}
