//! With every feature on, random clients read and write a few keys while sidecars are killed and reloaded.
//!
//! The model server checks the staleness bound and that no key gains a TTL. The clients check that each reply fits its
//! request and comes within their limit, that a nil was true, that they read their own writes, and that no connection's
//! reads go backwards. The same clients also run with no sidecar, which shows that the checks ask no more than
//! Redis gives.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use keepwarm::metrics::traffic::Stat;
use keepwarm::rules::Event;
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::world::{Client, Library, Link, Point, Reply, Route, Sidecar, Terms, World, ms, seeds};

const KEYS: usize = 6;

/// Sidecars that disagree. Their periods are 3.5 s and 7 s.
const SETTINGS: [&str; 4] = [
    "max_keep=4s stampede_protection=true max_loads=2 jitter=10% local_cache=1s pool",
    "max_keep=8s stampede_protection=true local_cache=5s",
    "max_keep=8s refresh_ahead=1s hold_misses=200ms local_cache=1s min_ttl=1ms pool",
    "max_keep=0s hold_misses=100ms",
];
const LONGEST_PERIOD: Duration = Duration::from_millis(7032);

/// How long after a write from elsewhere the local cache may still serve the old value.
const INVALIDATION: Duration = Duration::from_millis(500);

/// What a reply may take beyond a wait: a few round trips on a rough link, behind other callers' large values.
const SLACK: Duration = Duration::from_millis(120);

/// For each key, the number of the oldest change that a read may still show.
type Floors = Rc<RefCell<[u64; KEYS]>>;

/// What one command's reply has to be.
enum Expect {
    Anything,
    Text(String),
    Value(usize),
    Values(Vec<usize>),
    /// It writes this value, unless NX refuses it.
    Stored(usize, String),
    /// It deletes every value from before this change.
    Deleted(usize, u64),
    Transaction(Vec<Expect>),
}

/// One connection, and what its clients know.
#[derive(Clone)]
struct Witness {
    world: World,
    client: Client,
    terms: Terms,
    /// From the writes that were answered through this sidecar, and from this connection's own replies.
    sidecar_floors: Floors,
    floors: Floors,
    tokens: Rc<Cell<u64>>,
}

impl Witness {
    fn commands(&self, rng: &mut SmallRng) -> Vec<(String, Expect)> {
        let [key, other] = [(); 2].map(|()| rng.random_range(0..KEYS).min(rng.random_range(0..KEYS)));
        let padding = "x".repeat(if rng.random_bool(0.1) { 3000 } else { 0 });
        let (token, ttl) =
            (format!("k{key}/{}{padding}", self.tokens.replace(self.tokens.get() + 1)), 1 << rng.random_range(4..16));
        let any = |command: &str| (command.to_owned(), Expect::Anything);
        let get = || (format!("GET k{key}"), Expect::Value(key));
        let write = |command: &str, options: &str| {
            (format!("{command} k{key} {token} PX {ttl} {options}"), Expect::Stored(key, token.clone()))
        };
        match rng.random_range(0..400) {
            0..3 => vec![write("SET", "")],
            3..5 => vec![write("SET", "NX")],
            5 => vec![write("EVAL script 0", "")],
            6..9 => vec![(format!("DEL k{key}"), Expect::Deleted(key, self.world.server().store.changes + 1))],
            9 => vec![any(&format!("PERSIST k{key}")), any(&format!("PEXPIRE k{other} {ttl}"))],
            10 => vec![get(), write("SET", ""), get()],
            11 => vec![any(&format!("WATCH k{key}")), get(), any("UNWATCH")],
            12..20 => vec![
                any("MULTI"),
                any(&format!("PTTL k{key}")),
                any(&get().0),
                ("EXEC".to_owned(), Expect::Transaction(vec![Expect::Anything, get().1])),
            ],
            20..28 => vec![any(&format!("PTTL k{key}")), get()],
            28..30 => vec![any(&format!("EXISTS k{}", KEYS - 1))],
            30..60 => vec![(format!("ECHO {token}"), Expect::Text(token))],
            60..90 => vec![(format!("MGET k{key} none"), Expect::Values(vec![key])), get()],
            90..120 => vec![(format!("MGET k{key} k{other}"), Expect::Values(vec![key, other]))],
            _ => vec![get()],
        }
    }

    /// Sends commands and checks their replies. Returns the keys that were missing, or `None` if the sidecar was killed.
    async fn call(&self, commands: Vec<(String, Expect)>) -> Option<Vec<usize>> {
        let (text, sent, floors) = (
            commands.iter().map(|(command, _)| format!("{command};")).collect::<String>(),
            Instant::now(),
            *self.sidecar_floors.borrow(),
        );
        let point = self.world.point();
        let limit = self.terms.limit(Library::PHP.limit);
        let replies = timeout(limit + SLACK, self.client.send(&text)).await;
        let replies = replies.unwrap_or_else(|_| panic!("`{text:.200}` waited past its limit of {limit:?}"))?;
        let mut missing = Vec::new();
        for (at, ((_, expect), reply)) in commands.iter().zip(&replies).enumerate() {
            let is_written_later =
                |(_, later): &(_, Expect)| matches!(later, Expect::Stored(_, token) if *reply == Reply::text(token));
            assert!(!commands[at..].iter().any(is_written_later), "a read saw the write behind it: {text:.200}");
            self.check(expect, reply, (sent, &floors), &mut missing);
        }
        self.check_nils(&missing, point);
        Some(missing)
    }

    /// Values may come from the local cache, so only the nils are held to the server's history.
    fn check_nils(&self, missing: &[usize], sent: Point) {
        for key in missing.iter().collect::<BTreeSet<_>>() {
            self.world.judge(&format!("GET k{key}"), &[Reply::Null], sent, self.terms);
        }
    }

    fn check(&self, expect: &Expect, reply: &Reply, (sent, floors): (Instant, &[u64; KEYS]), missing: &mut Vec<usize>) {
        let version = |value: &[u8]| self.world.server().store.versions.as_ref().unwrap()[value];
        let written = |key: usize, number: u64| {
            [&self.floors, &self.sidecar_floors]
                .iter()
                .for_each(|floors| floors.borrow_mut()[key] = { floors.borrow()[key] }.max(number));
        };
        match (expect, reply) {
            (_, Reply::Error(error)) => panic!("{error}"),
            (Expect::Anything, _) | (Expect::Stored(..), Reply::Null) => {}
            (Expect::Text(text), _) => assert_eq!(*reply, Reply::text(text)),
            (Expect::Stored(key, token), _) if *reply == Reply::ok() => written(*key, version(token.as_bytes()).number),
            (Expect::Deleted(key, number), Reply::Integer(_)) => written(*key, *number),
            (Expect::Value(key), Reply::Null) => missing.push(*key),
            (&Expect::Value(key), Reply::Text(value)) if value.starts_with(format!("k{key}/").as_bytes()) => {
                let version = version(value);
                assert!(version.number >= floors[key], "a read of k{key} missed a write that its sidecar had answered");
                assert!(version.number >= self.floors.borrow()[key], "a connection's reads of k{key} went backwards");
                assert!(
                    version.replaced.is_none_or(|replaced| sent <= replaced + INVALIDATION),
                    "k{key} was long out of date"
                );
                self.floors.borrow_mut()[key] = version.number;
            }
            (Expect::Values(keys), Reply::List(values)) if values.len() == 2 => {
                keys.iter()
                    .zip(values)
                    .for_each(|(&key, value)| self.check(&Expect::Value(key), value, (sent, floors), missing));
            }
            (Expect::Transaction(expects), Reply::List(replies)) if expects.len() == replies.len() => {
                expects
                    .iter()
                    .zip(replies)
                    .for_each(|(expect, reply)| self.check(expect, reply, (sent, floors), missing));
            }
            _ => panic!("a reply does not fit its request: {reply:?}"),
        }
    }

    /// A caller that loads most of what it misses, and writes it with or without NX.
    async fn work(self, until: Instant, mut rng: SmallRng) -> Option<()> {
        while Instant::now() < until {
            for key in self.call(self.commands(&mut rng)).await? {
                sleep(ms(1 << rng.random_range(0..8))).await;
                let token = format!("k{key}/{}", self.tokens.replace(self.tokens.get() + 1));
                let write = format!(
                    "SET k{key} {token} PX {} {}",
                    rng.random_range(300..3000),
                    ["", "NX"][rng.random_range(0..2)]
                );
                if rng.random_bool(0.95) {
                    self.call(vec![(write, Expect::Stored(key, token))]).await?;
                }
            }
            sleep(ms(rng.random_range(0..4) * rng.random_range(0..20))).await;
        }
        Some(())
    }
}

/// Starts the callers of one process. Two connections carry several callers each, and the others one.
fn spawn_callers(callers: &mut JoinSet<Option<()>>, witness: impl Fn(Link) -> Witness, until: Instant) {
    for connection in 0..10 {
        let witness = witness([Link::LOOPBACK, Link { delay: (0, 1), ..Link::ROUGH }][connection % 2]);
        for _ in 0..if connection < 2 { 4 } else { 1 } {
            callers.spawn_local(witness.clone().work(until, witness.world.rng()));
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Mischief {
    Kill,
    Reload,
    EmptyTheServer,
    Nothing,
}

/// Runs bursts of traffic with quiet times between them. Returns how often each thing of interest happened.
async fn bursts(world: World, count: usize) -> BTreeMap<String, u64> {
    let mut rng = world.rng();
    let tokens = Rc::<Cell<u64>>::default();
    world.server().is_redis_6 = rng.random_bool(0.25);
    world.server().store.max_keep = LONGEST_PERIOD;
    world.server().store.versions = Some(Default::default());
    let mut sidecars = SETTINGS.map(|settings| Sidecar::start(&world, settings)).to_vec();
    let mut retired = Vec::new();
    for _ in 0..count {
        let until = Instant::now() + ms(rng.random_range(2000..9000));
        let mut callers = JoinSet::new();
        for (sidecar, settings) in sidecars.iter().zip(SETTINGS) {
            let sidecar_floors = Floors::default();
            let witness = |link| Witness {
                world: world.clone(),
                client: match world.route {
                    Route::Direct => Client::over(world.dial()),
                    Route::Protected => sidecar.client_over(link),
                },
                terms: world.terms(settings),
                sidecar_floors: sidecar_floors.clone(),
                floors: Floors::default(),
                tokens: tokens.clone(),
            };
            spawn_callers(&mut callers, witness, until);
        }
        let victim = rng.random_range(0..sidecars.len());
        let mischief =
            *[Mischief::Kill, Mischief::Reload, Mischief::EmptyTheServer, Mischief::Nothing].choose(&mut rng).unwrap();
        sleep(ms(rng.random_range(0..2000))).await;
        match mischief {
            Mischief::Kill => sidecars[victim].kill(),
            Mischief::Reload => {
                sidecars[victim].reload(&format!("{} window={}s", SETTINGS[victim], rng.random_range(1..10)));
            }
            Mischief::EmptyTheServer => world.server().empty(),
            Mischief::Nothing => {}
        }
        callers.join_all().await;
        if mischief == Mischief::Kill {
            retired.push(std::mem::replace(&mut sidecars[victim], Sidecar::start(&world, SETTINGS[victim])));
        }
        sleep(Duration::from_secs(rng.random_range(10..900))).await;
        assert!(sidecars.iter().all(|sidecar| sidecar.features.budget.used() == 0), "a buffer was kept");
        assert!(world.server().store.leases().is_empty(), "a lease stayed");
    }
    sidecars.append(&mut retired);
    what_happened(&world, &sidecars)
}

fn what_happened(world: &World, sidecars: &[Sidecar]) -> BTreeMap<String, u64> {
    let total = |count: &dyn Fn(&Sidecar) -> u64| sidecars.iter().map(count).sum::<u64>();
    assert_eq!(total(&|sidecar| sidecar.stat(Stat::WorkerPanic) + sidecar.stat(Stat::Passthrough)), 0);
    let server = world.server();
    let mut happened = BTreeMap::from([
        ("SharedRead".to_owned(), total(&|sidecar| sidecar.stat(Stat::SharedRead))),
        ("commands".to_owned(), server.commands),
        ("leases".to_owned(), server.lease_requests),
        ("early misses".to_owned(), server.store.history.as_ref().map_or(0, |history| history.early_misses)),
    ]);
    for event in [Event::Renewed, Event::Jittered, Event::LocalHit] {
        happened.insert(format!("{event:?}"), total(&|sidecar| sidecar.count(event)));
    }
    happened
}

#[test]
fn the_same_checks_hold_with_no_sidecar() {
    for seed in seeds(2) {
        let link = [Link::ROUGH, Link::LAN][seed as usize % 2];
        let run = World::simulate(seed, link, Route::Direct, async |world| bursts(world, 2).await);
        assert_eq!(run.faults, [""; 0], "it failed with SEED={seed}");
    }
}

#[test]
fn every_promise_holds_through_hours_of_random_traffic() {
    let mut total = BTreeMap::<_, u64>::new();
    for seed in seeds(4) {
        let link = [Link::ROUGH, Link::LAN][seed as usize % 2];
        World::run(seed, link, async |world| bursts(world, 6).await)
            .into_iter()
            .for_each(|(what, count)| *total.entry(what).or_default() += count);
    }
    assert!(total.values().all(|&count| count > 0), "a feature never acted: {total:?}");
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    let run = || World::run(7, Link::ROUGH, async |world| bursts(world, 1).await);
    assert_eq!(run(), run());
}
