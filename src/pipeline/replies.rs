//! What the features make of each reply, before the client sees it.

use rand::rngs::SmallRng;

use super::{Context, FeatureState, Pipeline};
use crate::clock::Moment;
use crate::connection::{Effect, Marker, ReadAction, ReadReply, ReplyObserver, Session};
use crate::context::{ClientContext, Key};
use crate::insight::Subject;
use crate::renewal::Heat;
use crate::resp::{Found, Read, Splice, Value};
use crate::rules::Event;
use crate::stampede::{MAX_HELD_BYTES, Miss};
use crate::traffic::Stat;

impl Pipeline {
    /// Follows bytes from the server. After it has `ended`, no more will come, and none are kept back.
    pub fn replies(&mut self, splice: &mut Splice, ended: bool, cx: &Context) {
        let Self { connection, replies, state, .. } = self;
        let has_input = !splice.rest().is_empty();
        replies.follow(connection, splice, ended, &mut Observer { state, cx });
        state.sharing.answered();
        if let Some(holds) = &mut state.holds {
            let client = connection.client();
            if ended || replies.is_unpaired() {
                self.is_broken |= holds.is_in_repeat();
                holds.give_up(&cx.holding(client), Event::Disconnected, splice);
            }
            holds.end_step(&cx.holding(client), splice, cx.features.budget.allows(MAX_HELD_BYTES));
            for miss in holds.settled.drain(..) {
                observe_read(client, &miss.key(), (miss.kind, miss.found), true, &mut state.rng, cx);
            }
        }
        if !state.watches.is_empty() && !connection.is_watching() {
            cx.features.guards.unwatch(&mut state.watches);
        }
        if self.has_unread_requests && has_input {
            cx.features.local_cache.effect(Effect::Swaps);
        }
    }
}

/// Counts a read whose outcome the client is about to learn, and sets off what that calls for. A read that
/// does not `touch` its key renews nothing. Returns what is known of a key that was hit and that a rule covers.
#[inline(always)]
pub(super) fn observe_read(
    client: &ClientContext,
    key: &Key,
    (kind, found): (Read, Found),
    touches: bool,
    rng: &mut SmallRng,
    cx: &Context,
) -> Option<Heat> {
    let (Context { features, rules, now, .. }, is_hit) = (*cx, found == Found::Hit);
    let db = client.upstream().db;
    if kind == Read::Ttl {
        features.insight.ttl_read(Subject::new(db, *key), rng, now);
    }
    if kind.is_probe() && (is_hit || kind == Read::Ttl) {
        return None;
    }
    features.traffic.counters.count(if is_hit { Stat::Hit } else { Stat::Miss });
    features.insight.read(db, key, is_hit, rng, now);
    if !rules.enabled.rules {
        return None;
    }
    if is_hit && touches {
        let heat = features.renewal.hit(client, key, kind.is_get_or_mget(), rules, now)?;
        let rule = &rules.rules[heat.rule];
        rule.count(Event::Hit);
        if heat.is_quiet {
            return Some(heat);
        }
        features.insight.rule_hit(Subject::new(db, *key), now);
        if heat.is_first && rule.config.holds_misses() {
            features.stampede.first_hit(client, *key, now);
        }
        return Some(heat);
    }
    rules.rules[rules.position_for_read(db, key.bytes)?].count(if is_hit { Event::Hit } else { Event::Miss });
    if found == Found::Miss {
        features.renewal.missed(client, *key, now);
        features.guards.missed(*key, now);
    }
    None
}

struct Observer<'a> {
    state: &'a mut FeatureState,
    cx: &'a Context<'a>,
}

impl Observer<'_> {
    /// Hands a miss to the connection's held replies if its rule may make it wait. Returns whether it did.
    fn hold(&mut self, client: &ClientContext, key: Key, reply: &ReadReply) -> bool {
        let Some(holds) = self.state.holds.as_mut().filter(|holds| holds.is_capturing()) else { return false };
        let rule = self.cx.rules.find(Some(client.upstream().db), key.bytes).filter(|rule| match reply.kind {
            Read::Ttl => false,
            Read::Exists => rule.config.stampede_protection,
            _ => rule.config.holds_misses(),
        });
        let Some(rule) = rule else { return false };
        let was_hot = self.cx.features.renewal.table.contains(client.on_node(key));
        holds.miss(Miss::new(key, rule.clone(), (reply.kind, reply.found), was_hot));
        true
    }

    /// Whether this reader is the one to be told that the key is missing, so that it reloads it early.
    #[inline]
    fn is_elected(&self, client: &ClientContext, key: Key, reply: &ReadReply) -> bool {
        let (Context { features, now, .. }, elections) = (*self.cx, &self.cx.features.stampede.elections);
        let is_elected = reply.may_intervene && reply.kind.is_get_or_mget() && elections.take_miss(client, key, now);
        if is_elected {
            features.guards.missed(key, now);
        }
        is_elected
    }
}

impl ReplyObserver for Observer<'_> {
    #[inline]
    fn read(&mut self, session: &mut Session, reply: ReadReply) -> ReadAction {
        let Context { features, rules, now, .. } = *self.cx;
        if self.state.sharing.shared().is_none() {
            session.was_allowed(reply.kind, now);
        }
        self.state.sharing.saw_value(reply.len.unwrap_or(0), now);
        let (client, is_hit) = (&session.client, reply.found == Found::Hit);
        let key = client.key(reply.key);
        let is_repeat = self.state.holds.as_ref().is_some_and(|holds| holds.is_in_repeat());
        let is_held = !is_hit && self.hold(client, key, &reply);
        let heat = match is_held || is_repeat {
            true => None,
            false => observe_read(client, &key, (reply.kind, reply.found), reply.touches, &mut self.state.rng, self.cx),
        };
        let heat = heat.map(|heat| (&*rules.rules[heat.rule], heat.hits));
        if let Some((rule, _)) = heat.filter(|_| rules.enabled.early_refresh && self.is_elected(client, key, &reply)) {
            rule.count(Event::MissGiven);
            features.insight.early_miss(Subject::new(client.upstream().db, key), rule, now);
            return ReadAction::ReplaceWithNull;
        }
        if let Some(holds) = self.state.holds.as_mut().filter(|_| is_hit) {
            holds.hit(&self.cx.holding(client), key, reply.kind, reply.string());
        }
        match rules.enabled.local_cache {
            true => self.state.cache.get_or_insert_default().server_read(
                &features.local_cache,
                client,
                (key, &reply),
                heat,
                now,
            ),
            false => ReadAction::Pass,
        }
    }

    fn read_failed(&mut self, error: &[u8]) {
        self.cx.features.traffic.read_failed(error);
    }

    fn value_bytes(&mut self, _: &ClientContext, bytes: &[u8]) {
        if let Some(cache) = &mut self.state.cache {
            cache.value_bytes(&self.cx.features.local_cache, bytes);
        }
    }

    #[inline]
    fn written(&mut self, client: &ClientContext, key: &[u8], stores: bool, sent: Moment) {
        let (Context { features, rules, now, .. }, key) = (*self.cx, client.key(key));
        features.renewal.written(client, key, now);
        match stores {
            true => features.stampede.elections.written(client, key, now),
            false => features.renewal.removed(client, key),
        }
        if rules.enabled.local_cache {
            features.local_cache.store.forget(key.hash);
        }
        if let Some(holds) = &mut self.state.holds {
            let is_loader = features.stampede.written(client, key, stores, sent, now);
            holds.written(&self.cx.holding(client), key, sent, is_loader);
        }
    }

    #[inline]
    fn effect(&mut self, effect: Effect) {
        if self.cx.rules.enabled.local_cache {
            self.cx.features.local_cache.effect(effect);
        }
    }

    fn session_changed(&mut self, session: &Session) {
        if self.cx.rules.enabled.rules {
            self.cx.features.supervisor.login_accepted(session.client.upstream());
        }
        self.state.cache.iter_mut().for_each(|cache| cache.forget_login());
        if let Some(holds) = &mut self.state.holds {
            holds.interrupt(&self.cx.holding(&session.client), Event::Interrupted);
        }
    }

    fn server_full(&mut self, client: &ClientContext) {
        self.cx.features.supervisor.give_way(&client.upstream().node);
    }

    fn injected(&mut self, tag: u8, reply: &Value) {
        self.state.refill.reply(&self.cx.features.stampede, tag, reply);
    }

    #[inline]
    fn marker(&mut self, client: &ClientContext, marker: Marker, bytes: &[u8], is_last: bool, splice: &mut Splice) {
        if let Some(holds) = &mut self.state.holds {
            holds.marker(&self.cx.holding(client), marker, (bytes, is_last), splice);
        }
    }

    fn announcing(&mut self, client: &ClientContext, splice: &mut Splice) -> bool {
        let Some(holds) = &mut self.state.holds else { return true };
        let is_in_repeat = holds.is_in_repeat();
        holds.give_up(&self.cx.holding(client), Event::Interrupted, splice);
        // A redirect that answers a repeat is not the client's to see.
        !is_in_repeat
    }
}
