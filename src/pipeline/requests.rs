//! What happens to each request on its way to the server.

use std::time::Duration;

use super::replies::observe_read;
use super::{Context, Pipeline};
use crate::connection::{Effect, MAX_BYTES};
use crate::resp::{Command, Found, Read, Request, Scanned, Splice, TtlWrite};
use crate::rules::Event;
use crate::stampede::{ReadGroups, jitter};
use crate::traffic::Stat;

/// The most of a write that is kept back to see the options behind its value. A larger one streams unchanged.
const MAX_WITHHELD: usize = 4 << 20;

/// A request's name and an ordinary key lie within this many bytes.
const OPENING: usize = 1 << 10;

/// How long the rest of a request that is kept back is waited for. Its client may be waiting for the server to
/// refuse the start, as it does a length that is too large.
const REST_TIMEOUT: Duration = Duration::from_secs(1);

impl Pipeline {
    /// Follows bytes from the client. After it has `ended`, no more will come, and none are kept back.
    /// `may_share` says whether the relay would send reads over a shared connection.
    pub fn requests(&mut self, splice: &mut Splice, ended: bool, may_share: bool, cx: &Context) {
        let withheld = self.withheld.take();
        let has_input = splice.rest().len() > withheld.map_or(0, |(size, _)| size);
        self.connection.pending.set_limit(cx.features.budget.allows(MAX_BYTES));
        // First comes what the pool and stampede protection have waiting. An ordinary request starts at the loop.
        self.state.sharing.poll(splice, has_input || ended, cx.now);
        if !self.state.refill.poll(&cx.features.stampede, &mut self.connection, splice, cx.now) {
            return;
        }
        self.repeat_held_reads(splice, has_input, cx);
        self.state.groups.separate();
        self.state.cache.iter_mut().for_each(|cache| cache.begin_batch());
        // How many of the requests could go over a shared connection, as long as all of them could.
        let may_share = may_share && !self.connection.session.has_unknown_setting;
        let mut shareable = (may_share && self.is_answered() && splice.position() == 0).then_some(0);
        let mut scanner = std::mem::take(&mut self.scanner);
        while !splice.rest().is_empty() && self.connection.passthrough().is_none() && !self.is_parked() {
            let input = splice.rest();
            match scanner.scan(input) {
                Scanned::Request { ref request, size, whole } => {
                    let is_shareable = self.request(request, size, whole, splice, cx) && input[0] == b'*';
                    shareable = shareable.filter(|_| is_shareable).map(|count| count + 1);
                }
                Scanned::Partial(ref request) if !ended && self.wants_whole(request, input.len(), cx) => {
                    let unchanged = withheld.filter(|&(size, _)| size == input.len());
                    let waiting = unchanged.unwrap_or((input.len(), cx.now + REST_TIMEOUT));
                    if cx.now < waiting.1 {
                        self.withheld = Some(waiting);
                        break;
                    }
                    scanner.stream();
                }
                Scanned::Partial(_) => scanner.stream(),
                Scanned::Passed(size) => {
                    splice.pass(size);
                    break;
                }
                Scanned::Malformed => self.connection.enter_passthrough("it sent something that is not RESP"),
            }
        }
        if let Some(count @ 1..) = shareable.filter(|_| splice.rest().is_empty() && !scanner.is_streaming()) {
            self.state.sharing.take(splice, count, cx.now);
        }
        scanner.trim();
        self.scanner = scanner;
        if self.connection.passthrough().is_some() || (ended && !self.is_parked()) {
            self.stop_intervening(splice, ended, cx);
        }
    }

    /// Handles one request of `size` bytes, which is `whole` unless its start has passed already. Returns whether
    /// it is a read that a shared connection could answer.
    #[inline(always)]
    fn request(&mut self, request: &Request, size: usize, whole: bool, splice: &mut Splice, cx: &Context) -> bool {
        if request.argc == 0 {
            self.state.groups.separate();
            splice.pass(size);
            return false;
        }
        let (command, enabled, mut was_allowed) = (Command::of(request), cx.rules.enabled, false);
        match command {
            Command::Read(kind) if whole && self.connection.may_intervene() => {
                if kind == Read::Exists {
                    self.note_guarded_use(command, request, cx);
                }
                // Only a read that the server has lately allowed this client may be answered locally or shared.
                was_allowed = self.connection.session.is_allowed(kind, cx.now);
                if was_allowed && enabled.local_cache && self.answer_locally(kind, request, cx) {
                    splice.cut(size);
                    return false;
                }
                if cx.features.renewal.table.is_large() {
                    cx.features.renewal.expect_hits(self.connection.client(), kind, request);
                }
                if self.connection.pending.is_empty() {
                    self.lone_read_at = Some(cx.now);
                }
                splice.pass(size);
            }
            Command::TtlWrite(write) if whole && enabled.rules => {
                if self.state.refill.park(&cx.features.stampede, &mut self.connection, (write, request), splice, cx.now)
                {
                    return false;
                }
                self.note_guarded_use(command, request, cx);
                self.pass_with_jitter((write, request), size, splice, cx);
            }
            _ => {
                if enabled.rules {
                    self.note_guarded_use(command, request, cx);
                }
                splice.pass(size);
            }
        }
        self.state.cleanup.note(command, request);
        self.expect(command, request, whole.then_some(size), splice, cx);
        was_allowed
    }

    /// Notes which replies a request that has passed will bring.
    #[inline(always)]
    fn expect(&mut self, command: Command, request: &Request, size: Option<usize>, splice: &Splice, cx: &Context) {
        let (Self { connection, state, .. }, enabled) = (self, cx.rules.enabled);
        let writes = enabled.rules.then_some(cx.now);
        if !matches!(command, Command::Read(_))
            && let Some(db) = connection.known_db()
        {
            state.writes.request(&cx.features.insight, (connection.client(), db), (command, request), cx.now);
        }
        if enabled.holds {
            let holds = state.holds.get_or_insert_default();
            if matches!(command, Command::Script | Command::Unknown | Command::SwapDb) {
                holds.unknown_write_sent = Some(cx.now);
            }
            state.groups.surround(connection, (command, request), (splice, size), cx.now, |connection| {
                connection.expect(command, request, writes);
            });
        } else {
            state.groups = ReadGroups::default();
            connection.expect(command, request, writes);
        }
        match command {
            _ if !enabled.local_cache => {}
            Command::Read(kind) => state.cache.get_or_insert_default().forwarded(connection, kind, request),
            Command::LoadScript => cx.features.local_cache.scripts.loaded(request),
            Command::Script if cx.features.local_cache.scripts.may_swap(request) => connection.widen_effect(),
            _ => {}
        }
    }

    /// Answers a GET or MGET from the local cache, if every key has an entry.
    #[inline]
    fn answer_locally(&mut self, kind: Read, request: &Request, cx: &Context) -> bool {
        let (is_stalled, elections) = (self.is_stalled(), &cx.features.stampede.elections);
        let (Self { connection, state, .. }, now) = (self, cx.now);
        let Some(cache) = state.cache.as_mut().filter(|_| !is_stalled) else { return false };
        // A reader that is owed an early miss gets it with the server's reply.
        if !cache.answer(&cx.features.local_cache, connection, (kind, request), now, |client, key| {
            !elections.owes_miss(client, key, now)
        }) {
            return false;
        }
        state.groups.separate();
        let client = connection.client();
        for key in kind.keys(request) {
            let heat = observe_read(client, &client.key(key), (kind, Found::Hit), true, &mut state.rng, cx);
            heat.inspect(|heat| cx.rules.rules[heat.rule].count(Event::LocalHit));
        }
        true
    }

    /// Notes the keys that a request uses in ways which renewal or an early miss would disturb.
    fn note_guarded_use(&mut self, command: Command, request: &Request, cx: &Context) {
        let (guards, client) = (&cx.features.guards, self.connection.client());
        let all_keys = (1..request.argc).filter_map(|at| request.arg(at)).map(|key| client.key(key));
        let covered_key = || request.arg(1).filter(|key| cx.rules.matcher.mentions(key)).map(|key| client.key(key));
        match command {
            Command::Watch if !self.connection.is_in_transaction() => {
                all_keys.for_each(|key| guards.watch(&mut self.state.watches, key))
            }
            Command::Counter => covered_key().into_iter().for_each(|key| guards.counted(key, cx.now)),
            Command::TtlWrite(write) if write.is_nx(request) => {
                covered_key().into_iter().for_each(|key| guards.claimed(key, cx.now))
            }
            Command::Read(Read::Exists) | Command::Harmless
                if cx.rules.enabled.early_refresh && request.arg_is(0, "exists") =>
            {
                all_keys.for_each(|key| cx.features.stampede.elections.spare(key, cx.now));
            }
            _ => {}
        }
    }

    #[inline]
    fn pass_with_jitter(&mut self, write: (TtlWrite, &Request), size: usize, splice: &mut Splice, cx: &Context) {
        let shorten = || jitter::shorten(write, &self.connection, cx.rules, &cx.features.guards, &mut self.state.rng);
        let Some(ttl) = cx.rules.enabled.jitter.then(shorten).flatten() else { return splice.pass(size) };
        let (mut digits, option) = (itoa::Buffer::new(), ttl.becomes_px.then_some((ttl.at - 1, &b"PX"[..])));
        splice.replace_args(write.1, size, option.into_iter().chain([(ttl.at, digits.format(ttl.units).as_bytes())]));
    }

    /// Whether to keep back a request of which `size` bytes have come, because it may be changed or parked once whole.
    fn wants_whole(&self, request: &Request, size: usize, cx: &Context) -> bool {
        let (client, enabled) = (self.connection.client(), cx.rules.enabled);
        let may_amend = |key| {
            cx.features.stampede.elections.hidden_expiry(client, client.key(key)).is_some()
                || (enabled.jitter
                    && cx.rules.find(self.connection.known_db(), key).is_some_and(|rule| rule.config.jitter.is_some()))
        };
        match (request.arg(0), Command::of(request)) {
            _ if !(enabled.jitter || enabled.early_refresh) => false,
            (None, _) => size < OPENING,
            (_, Command::TtlWrite(write)) => {
                match write.keys().positions(request).next().and_then(|at| request.arg(at)) {
                    Some(key) => size < cx.features.budget.allows(MAX_WITHHELD) && may_amend(key),
                    None => size < OPENING,
                }
            }
            _ => false,
        }
    }

    /// Sends again the held reads whose time has come.
    #[inline]
    fn repeat_held_reads(&mut self, splice: &mut Splice, has_input: bool, cx: &Context) {
        let Some(holds) = self.state.holds.as_mut().filter(|holds| holds.is_stalled()) else { return };
        if has_input {
            holds.client_spoke();
        }
        while self.connection.may_intervene()
            && !self.scanner.is_streaming()
            && let Some(requests) = holds.take_repeat()
        {
            let commands = ReadGroups::repeat(&mut self.connection, requests, splice, cx.now);
            cx.features.traffic.counters.add(Stat::StampedeCommand, commands);
        }
    }

    /// Lets all the rest pass, because the client has `ended` or its requests can no longer be followed.
    #[cold]
    fn stop_intervening(&mut self, splice: &mut Splice, ended: bool, cx: &Context) {
        self.interrupt_holds(if ended { Event::Disconnected } else { Event::Interrupted }, cx);
        if !splice.rest().is_empty() {
            self.has_unread_requests = true;
            cx.features.local_cache.effect(Effect::Swaps);
        }
        splice.pass_all();
    }
}
