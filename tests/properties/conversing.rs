//! What must hold for a pipeline that is shown any requests and any replies. The fuzzer calls this too.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bytes::BytesMut;
use keepwarm::base::clock::{Clock, Moment};
use keepwarm::base::context::{ClientContext, UpstreamKey};
use keepwarm::config::{Address, Credential};
use keepwarm::pipeline::{Context, Features, Pipeline};
use keepwarm::resp::Splice;
use keepwarm::rules::Event;
use keepwarm::stampede::{Candidate, Expiry};
use keepwarm::transport::Stream;
use keepwarm::upstream::{Connect, Supervisor};

use super::checks::{self, feed, rule};

/// Every setting that edits bytes.
const EDITS: &[(&str, &str)] =
    &[("stampede_protection", "true"), ("max_loads", "2"), ("jitter", "50%"), ("local_cache", "1s")];

/// The workers never run here, so nothing is dialled.
struct NoNetwork;

impl Connect for NoNetwork {
    fn open<'a>(
        &'a self,
        _: &'a Address,
        _: Option<SocketAddr>,
    ) -> Pin<Box<dyn Future<Output = anyhow::Result<Stream>> + Send + 'a>> {
        Box::pin(std::future::pending())
    }

    fn login(&self) -> anyhow::Result<Option<Arc<Credential>>> {
        Ok(None)
    }
}

/// One connection through a new sidecar, whose rules cover the keys that start with `a`, with `b`, and with anything.
struct Conversation {
    features: Features,
    pipeline: Pipeline,
    now: Moment,
    to_server: Vec<u8>,
    to_client: Vec<u8>,
}

impl Conversation {
    fn run<T>(settings: &[(&str, &str)], talk: impl FnOnce(&mut Self) -> T) -> T {
        let runtime = tokio::runtime::Builder::new_current_thread().build().expect("it needs nothing of the system");
        let _entered = runtime.enter();
        let rules =
            ["a*", "b*", "*"].map(|pattern| rule(&[&[("pattern", pattern), ("max_keep", "1h")], settings].concat()));
        let supervisor = Supervisor::new(Arc::new(NoNetwork), Clock::start(), Arc::default(), Arc::default());
        let features = supervisor
            .and_then(|supervisor| Features::new(rules.into_iter().flatten().collect(), false, supervisor.into(), 0));
        let features = features.expect("the rules are valid");
        let pipeline = Pipeline::new(&features, 1, upstream());
        talk(&mut Self { features, pipeline, now: Moment::default(), to_server: Vec::new(), to_client: Vec::new() })
    }

    /// Offers bytes in one direction, as a relay does. Returns how many were used.
    fn offer(&mut self, is_request: bool, input: &[u8], ended: bool) -> usize {
        let (mut at, mut scratch, rules) = (0, BytesMut::new(), self.features.rules.load());
        let cx = Context { features: &self.features, rules: &rules, now: self.now, waker: Waker::noop() };
        loop {
            let mut splice = Splice::new(&input[at..], &mut scratch);
            self.pipeline.advance_holds(&cx);
            match is_request {
                true => self.pipeline.requests(&mut splice, ended, false, &cx),
                false => self.pipeline.replies(&mut splice, ended, &cx),
            }
            let (passed, used) = splice.finish();
            let output = if is_request { &mut self.to_server } else { &mut self.to_client };
            output.extend(passed);
            at += used;
            match self.pipeline.take_announcement() {
                Some(announcement) => output.extend(announcement.reply()),
                None if !is_request && self.pipeline.has_replies() => {}
                None => return at,
            }
        }
    }

    fn close(&mut self) {
        let rules = self.features.rules.load();
        self.pipeline.close(&Context { features: &self.features, rules: &rules, now: self.now, waker: Waker::noop() });
    }
}

fn upstream() -> UpstreamKey {
    UpstreamKey::of(Address::Unix("redis.sock".into()))
}

/// What a pipeline concluded.
#[derive(Debug, PartialEq)]
pub struct Conclusions {
    /// Hits and misses of each rule.
    pub reads: Vec<(u64, u64)>,
    pub upstream: UpstreamKey,
    pub is_passthrough: bool,
}

/// Shows a pipeline that edits nothing all requests and then all replies, and checks that it passes both on unchanged.
pub fn converse(requests: &[u8], replies: &[u8], cuts: &[u8]) -> Conclusions {
    Conversation::run(&[], |talk| {
        for (is_request, bytes) in [(true, requests), (false, replies)] {
            let rest = feed(bytes, cuts, |input| talk.offer(is_request, input, false));
            talk.offer(is_request, &rest, true);
        }
        talk.close();
        assert_eq!(talk.to_server.escape_ascii().to_string(), requests.escape_ascii().to_string());
        assert_eq!(talk.to_client.escape_ascii().to_string(), replies.escape_ascii().to_string());
        assert!(!talk.pipeline.is_broken());
        let (rules, connection) = (talk.features.rules.load(), talk.pipeline.connection());
        Conclusions {
            reads: rules
                .rules
                .iter()
                .map(|rule| (rule.counters.get(Event::Hit), rule.counters.get(Event::Miss)))
                .collect(),
            upstream: connection.client().upstream().clone(),
            is_passthrough: connection.passthrough().is_some(),
        }
    })
}

/// Shows a pipeline with every edit turned on the requests and the replies, while time passes. No lease is ever
/// answered, and `b` is owed an early miss. The client must get as many replies as the server sent, less those to
/// keepwarm's own commands, and nothing may stay held.
fn converse_with_edits(requests: &[u8], replies: &[u8], cuts: &[u8]) {
    Conversation::run(EDITS, |talk| {
        let client = ClientContext::new(1, upstream(), talk.features.hasher);
        let (key, rule) = (client.key(b"b"), talk.features.rules.load().rules[1].clone());
        let expiry = Expiry::new(Duration::from_hours(1), talk.now, talk.now);
        talk.features.stampede.refreshes.wins.add(&Candidate::new(&client, key, rule), expiry, expiry.latest);
        let (early, late) = requests.split_at(requests.len() / 2);
        let mut unsent = feed(early, cuts, |input| talk.offer(true, input, false));
        let mut late = Some(late);
        let rest = feed(replies, cuts, |input| {
            talk.now = talk.now + Duration::from_millis(90);
            unsent.extend(late.take().unwrap_or_default());
            unsent.drain(..talk.offer(true, &unsent, false));
            talk.offer(false, input, false)
        });
        talk.offer(false, &rest, true);
        talk.close();
        assert_eq!(talk.features.stampede.held_reads(), 0);
        let ((sent, is_malformed), (got, _)) = (checks::replies(replies, &[]), checks::replies(&talk.to_client, &[]));
        let own = talk.features.traffic.counters.get(keepwarm::metrics::traffic::Stat::StampedeCommand) as usize;
        let is_plain = !is_malformed && sent.last() == Some(&replies.len()) && !talk.pipeline.is_broken();
        let has_asides = replies.iter().any(|byte| b">|".contains(byte))
            || replies.windows(7).any(|word| word == b"ubscrib" || word == b"message");
        if is_plain && !has_asides {
            assert!(
                (sent.len().saturating_sub(own)..=sent.len()).contains(&got.len()),
                "{}",
                talk.to_client.escape_ascii()
            );
        }
    });
}

/// With no edits, output equals input and what is concluded does not depend on how the bytes are split.
/// With them, no reply is lost or made up.
pub fn pairing(requests: &[u8], replies: &[u8], cuts: &[u8]) {
    assert_eq!(converse(requests, replies, cuts), converse(requests, replies, &[]));
    converse_with_edits(requests, replies, cuts);
}
