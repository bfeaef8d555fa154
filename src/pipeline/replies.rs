//! What the features make of each reply, before the client sees it.

use rand::rngs::SmallRng;

use super::{Context, FeatureState, Pipeline};
use crate::base::context::{ClientContext, Key};
use crate::connection::{Effect, Expected, Marker, ReadAction, ReadReply, ReplyObserver, Session, WriteReply};
use crate::insight::Subject;
use crate::metrics::traffic::Stat;
use crate::renewal::Heat;
use crate::resp::{Found, Read, Splice, Value, WriteKind};
use crate::rules::Event;
use crate::stampede::{Familiarity, Hit, HoldContext, MAX_HELD_BYTES, Miss};

impl Pipeline {
    /// Follows bytes from the server. After it has `ended`, no more will come, and none are kept back.
    pub fn replies(&mut self, splice: &mut Splice, ended: bool, cx: &Context) {
        let Self { connection, replies, state, .. } = self;
        let has_input = !splice.rest().is_empty();
        replies.follow(connection, splice, ended, &mut Observer { state, cx });
        state.sharing.answered();
        let (client, holds) = (connection.client(), &mut state.holds);
        let holding = cx.holding(client, state.library);
        if ended {
            holds.server_ended(&holding, splice);
        } else if replies.is_unpaired() {
            self.is_broken |= holds.is_repeating();
            holds.let_go(&holding, Event::Interrupted, splice);
        }
        let has_more_keys = !matches!(connection.pending.front(), Some(Expected::Marker(Marker::GroupEnd { .. })));
        holds.end_step(&holding, splice, cx.features.budget.allows(MAX_HELD_BYTES), has_more_keys);
        for miss in holds.settled.drain(..) {
            let touches = miss.kind != Read::GetAndExpire;
            let read = Observed { key: miss.key(), kind: miss.kind, found: miss.found, touches };
            observe_read(client, &read, &mut state.rng, cx);
        }
        if !state.watches.is_empty() && !connection.is_watching() {
            cx.features.guards.unwatch(&mut state.watches);
        }
        if self.has_unread_requests && has_input {
            cx.features.local_cache.effect(Effect::Swaps);
        }
    }
}

/// One key of a read whose outcome the client is about to learn.
pub(super) struct Observed<'a> {
    pub key: Key<'a>,
    pub kind: Read,
    pub found: Found,
    /// A hit that does not touch its key renews and refreshes nothing.
    pub touches: bool,
}

/// Counts a read, and sets off what it calls for. Returns what is known of a key that was hit and that a rule covers.
#[inline(always)]
pub(super) fn observe_read(client: &ClientContext, read: &Observed, rng: &mut SmallRng, cx: &Context) -> Option<Heat> {
    let &Observed { ref key, kind, found, touches } = read;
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
        let heat = features.renewal.hit(client, key, rules, now)?;
        let rule = &rules.rules[heat.rule];
        rule.count(Event::Hit);
        if heat.is_quiet {
            return Some(heat);
        }
        features.insight.rule_hit(Subject::new(db, *key), now);
        if heat.is_first && rule.config.holds_misses() {
            features.stampede.first_hit(client, *key, now);
        }
        if kind.is_get_or_mget() && rule.config.takes_leases() {
            let hit = Hit { key: *key, rule, hits: heat.hits, is_first: heat.is_first };
            features.stampede.consider_refresh(client, &hit, now);
        }
        return Some(heat);
    }
    let position = rules.position_for_read(db, key.bytes)?;
    let rule = &rules.rules[position];
    rule.count(if is_hit { Event::Hit } else { Event::Miss });
    if rule.config.follows_loads() && kind.may_wait() {
        if is_hit {
            features.renewal.table.remember(client.on_node(*key), position, rules, now);
            features.stampede.first_hit(client, *key, now);
        } else {
            features.stampede.miss_given(client, *key, now);
            let is_reload = || found == Found::Miss && features.renewal.table.contains(client.on_node(*key));
            if rule.config.stale_if_error.is_some() && is_reload() {
                rule.outage.reload_began(key.hash, now);
            }
        }
    }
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

impl<'a> Observer<'a> {
    #[inline]
    fn holding<'b>(&self, client: &'b ClientContext) -> HoldContext<'b>
    where
        'a: 'b,
    {
        self.cx.holding(client, self.state.library)
    }

    /// Hands a miss to the connection's held replies if its rule may make it wait. Returns whether it did.
    fn hold(&mut self, client: &ClientContext, key: Key, reply: &ReadReply) -> bool {
        let (Context { features, rules, .. }, holds) = (*self.cx, &mut self.state.holds);
        if !holds.is_in_group() {
            return false;
        }
        let rule = reply.kind.may_wait().then(|| rules.find(Some(client.upstream().db), key.bytes)).flatten();
        let Some(rule) = rule.filter(|rule| rule.config.holds_misses()) else {
            holds.other_absence();
            return false;
        };
        let familiarity = match features.renewal.table.contains(client.on_node(key)) {
            true => Familiarity::Known,
            false => Familiarity::Unknown,
        };
        holds.miss(Miss::new(key, rule.clone(), familiarity, reply.kind, reply.found));
        true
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
        let is_repeat = self.state.holds.is_repeating();
        if is_repeat {
            self.state.holds.read_again(key, reply.found);
        }
        let read = Observed { key, kind: reply.kind, found: reply.found, touches: reply.touches };
        let heat = match is_repeat || (!is_hit && self.hold(client, key, &reply)) {
            true => None,
            false => observe_read(client, &read, &mut self.state.rng, self.cx),
        };
        let heat = heat.map(|heat| (&*rules.rules[heat.rule], heat.hits));
        if let Some((rule, _)) = heat
            && reply.kind.is_get_or_mget()
            && self.state.holds.is_in_group()
            && features.stampede.take_early_miss(client, key, rule, now)
        {
            self.state.holds.made_up_miss();
            features.insight.early_miss(Subject::new(client.upstream().db, key), rule, now);
            return ReadAction::ReplaceWithNull;
        }
        match rules.enabled.local_cache {
            true => self.state.cache.get_or_insert_default().server_read(
                &features.local_cache,
                client,
                key,
                &reply,
                heat,
                now,
            ),
            false => ReadAction::Pass,
        }
    }

    fn command_failed(&mut self, error: &[u8]) {
        self.cx.features.traffic.command_failed(error);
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
    fn written(&mut self, client: &ClientContext, reply: WriteReply) {
        let (Context { features, rules, now, .. }, key) = (*self.cx, client.key(reply.key));
        features.renewal.written(client, key, now);
        if !reply.kind.stores() {
            features.renewal.removed(client, key);
        }
        if rules.enabled.local_cache {
            features.local_cache.store.forget(key.hash);
        }
        if reply.kind == WriteKind::Slide {
            return;
        }
        self.state.holds.written(&self.holding(client), key, &reply);
        if rules.enabled.groups {
            let had_hits = || features.renewal.table.contains(client.on_node(key));
            let has_flight = features.stampede.written(client, key, &reply, rules, had_hits, now);
            if has_flight && matches!(reply.kind, WriteKind::Element | WriteKind::Expiry) {
                self.state.holds.collection_written(reply.kind == WriteKind::Expiry);
            }
        }
    }

    #[inline]
    fn effect(&mut self, client: &ClientContext, effect: Effect) {
        self.state.holds.interrupt(&self.holding(client));
        if self.cx.rules.enabled.local_cache {
            self.cx.features.local_cache.effect(effect);
        }
    }

    /// An invalidation must be neither delayed nor dropped with a reply that is replaced.
    fn aside(&mut self, client: &ClientContext, splice: &mut Splice) {
        self.state.holds.let_go(&self.holding(client), Event::Interrupted, splice);
    }

    fn session_changed(&mut self, session: &Session) {
        if self.cx.rules.enabled.rules {
            self.cx.features.supervisor.login_accepted(session.client.upstream());
        }
        self.state.cache.iter_mut().for_each(|cache| cache.forget_login());
    }

    fn server_full(&mut self, client: &ClientContext) {
        self.cx.features.supervisor.give_way(&client.upstream().node);
    }

    fn injected(&mut self, tag: u8, reply: &Value) {
        self.state.refill.reply(&self.cx.features.stampede, tag, reply, self.cx.now);
    }

    #[inline]
    fn marker(&mut self, client: &ClientContext, marker: Marker, bytes: &[u8], splice: &mut Splice) {
        self.state.holds.marker(&self.holding(client), marker, bytes, splice);
    }

    fn announcing(&mut self, client: &ClientContext, splice: &mut Splice) {
        self.state.holds.let_go(&self.holding(client), Event::Interrupted, splice);
    }
}
