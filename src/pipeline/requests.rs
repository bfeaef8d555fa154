//! What happens to each request on its way to the server.

use std::time::Duration;

use super::replies::{Observed, observe_read};
use super::{Context, Pipeline};
use crate::connection::{Effect, MAX_BYTES, Prefix};
use crate::jitter;
use crate::resp::{Command, Found, Read, Request, Scanned, Splice, TtlWrite};
use crate::rules::Event;
use crate::stampede::Library;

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
        self.repeat_held_reads(splice, cx);
        if !self.scanner.is_streaming() {
            self.state.groups.begin_batch(cx.now);
        }
        self.state.cache.iter_mut().for_each(|cache| cache.begin_batch());
        // How many of the requests could go over a shared connection, as long as all of them could.
        let may_share = may_share && !self.connection.session.has_unknown_setting;
        let mut shareable = (may_share && self.is_answered() && splice.position() == 0).then_some(0);
        let mut scanner = std::mem::take(&mut self.scanner);
        while !splice.rest().is_empty() && self.connection.passthrough().is_none() && !self.state.refill.is_parked() {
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
        self.state.groups.close(&mut self.connection);
        if let Some(count @ 1..) = shareable.filter(|_| splice.rest().is_empty() && !scanner.is_streaming()) {
            self.state.sharing.take(splice, count, cx.now);
        }
        scanner.trim();
        self.scanner = scanner;
        if self.connection.passthrough().is_some() || (ended && !self.state.refill.is_parked()) {
            self.stop_intervening(splice, ended, cx);
        }
    }

    /// Handles one request of `size` bytes, which is `whole` unless its start has passed already. Returns whether
    /// it is a read that a shared connection could answer.
    #[inline(always)]
    fn request(&mut self, request: &Request, size: usize, whole: bool, splice: &mut Splice, cx: &Context) -> bool {
        if request.argc == 0 {
            splice.pass(size);
            return false;
        }
        let (command, enabled) = (Command::of(request), cx.rules.enabled);
        // Only a read that the server has lately allowed this client may be answered locally or shared.
        let plain_read = match command {
            Command::Read(kind) if whole && self.connection.may_intervene() => Some(kind),
            _ => None,
        };
        let allowed_read = plain_read.filter(|&kind| self.connection.session.is_allowed(kind, cx.now));
        if allowed_read.is_some_and(|kind| enabled.local_cache && self.answer_locally(kind, request, cx)) {
            splice.cut(size);
            return false;
        }
        if plain_read.is_some() && self.connection.pending.is_empty() {
            self.lone_read_at = Some(cx.now);
        }
        match enabled.groups {
            true => {
                self.state.groups.note(&mut self.connection, command, request, whole.then(|| &splice.rest()[..size]))
            }
            false => self.state.groups.barrier(&mut self.connection),
        }
        match command {
            Command::Read(kind) if plain_read.is_some() => {
                if matches!(kind, Read::Exists | Read::Test) {
                    self.note_guarded_use(command, request, cx);
                }
                if cx.features.renewal.table.is_large() {
                    cx.features.renewal.expect_hits(self.connection.client(), kind, request);
                }
                splice.pass(size);
            }
            Command::Client if request.arg_is(1, "setinfo") && request.arg_is(2, "lib-name") => {
                self.state.library = Library::named(request.arg(3).unwrap_or_default());
                self.state.writes.wait_limit = Some(self.state.library.default_limit());
                splice.pass(size);
            }
            Command::TtlWrite(_) | Command::Script
                if whole && enabled.rules && self.park(command, request, splice, cx) =>
            {
                return false;
            }
            Command::TtlWrite(write) if whole && enabled.rules => {
                self.note_guarded_use(command, request, cx);
                self.pass_with_jitter(write, request, size, splice, cx);
            }
            _ => {
                if enabled.rules {
                    self.note_guarded_use(command, request, cx);
                }
                splice.pass(size);
            }
        }
        self.state.cleanup.note(command, request);
        self.expect(command, request, cx);
        allowed_read.is_some()
    }

    /// Returns whether the request has to wait, because an early miss has hidden its key.
    #[inline]
    fn park(&mut self, command: Command, request: &Request, splice: &mut Splice, cx: &Context) -> bool {
        self.state.refill.park(&cx.features.stampede, &mut self.connection, command, request, splice, cx.now)
    }

    /// Notes which replies a request that has passed will bring.
    #[inline(always)]
    fn expect(&mut self, command: Command, request: &Request, cx: &Context) {
        let (Self { connection, state, .. }, enabled) = (self, cx.rules.enabled);
        let writes = enabled.rules.then_some(state.groups.batch_sent());
        if !matches!(command, Command::Read(_)) && connection.known_db().is_some() {
            state.writes.request(&cx.features.insight.sampler, connection.client(), command, request, cx.now);
        }
        connection.expect(command, request, writes);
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
        let (is_stalled, stampede) = (self.is_stalled(), &cx.features.stampede);
        let (Self { connection, state, .. }, now) = (self, cx.now);
        let Some(cache) = state.cache.as_mut().filter(|_| !is_stalled) else { return false };
        state.groups.close(connection);
        // A reader that is owed an early miss gets it with the server's reply.
        if !cache.answer(&cx.features.local_cache, connection, kind, request, now, |client, key| {
            !stampede.owes_miss(client, key, now)
        }) {
            return false;
        }
        // A local answer cannot be repeated, so neither can a read before it.
        state.groups.barrier(connection);
        let client = connection.client();
        for key in kind.keys(request) {
            let read = Observed { key: client.key(key), kind, found: Found::Hit, touches: true };
            let heat = observe_read(client, &read, &mut state.rng, cx);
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
            // These would contradict an early miss.
            Command::Read(Read::Exists | Read::Test) | Command::Harmless
                if cx.rules.enabled.early_refresh
                    && ["exists", "strlen", "getrange", "type"].iter().any(|name| request.arg_is(0, name)) =>
            {
                all_keys.for_each(|key| cx.features.stampede.refreshes.wins.spare(key, cx.now));
            }
            _ => {}
        }
    }

    #[inline]
    fn pass_with_jitter(&mut self, write: TtlWrite, request: &Request, size: usize, splice: &mut Splice, cx: &Context) {
        let shorten =
            || jitter::shorten(write, request, &self.connection, cx.rules, &cx.features.guards, &mut self.state.rng);
        let Some(ttl) = cx.rules.enabled.jitter.then(shorten).flatten() else { return splice.pass(size) };
        let (mut digits, option) = (itoa::Buffer::new(), ttl.becomes_px.then_some((ttl.at - 1, &b"PX"[..])));
        splice.replace_args(request, size, option.into_iter().chain([(ttl.at, digits.format(ttl.units).as_bytes())]));
    }

    /// Whether to keep back a request of which `size` bytes have come, because it may be changed or parked once whole.
    fn wants_whole(&self, request: &Request, size: usize, cx: &Context) -> bool {
        let (client, enabled) = (self.connection.client(), cx.rules.enabled);
        let may_amend = |key| {
            cx.features.stampede.refreshes.wins.hidden_expiry(client, client.key(key)).is_some()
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
    fn repeat_held_reads(&mut self, splice: &mut Splice, cx: &Context) {
        if !self.is_repeat_due() {
            return;
        }
        let Self { connection, state, .. } = self;
        let client = connection.client().clone();
        match connection.may_repeat() && connection.prefix() == Prefix::None {
            true => state.holds.repeat(&cx.holding(&client, state.library), splice, connection),
            false => state.holds.interrupt(&cx.holding(&client, state.library)),
        }
    }

    /// Lets all the rest pass, because the client has `ended` or its requests can no longer be followed.
    #[cold]
    fn stop_intervening(&mut self, splice: &mut Splice, ended: bool, cx: &Context) {
        self.stop_holds(if ended { Event::Disconnected } else { Event::Interrupted }, cx);
        if !splice.rest().is_empty() {
            self.has_unread_requests = true;
            cx.features.local_cache.effect(Effect::Swaps);
        }
        splice.pass_all();
    }
}
