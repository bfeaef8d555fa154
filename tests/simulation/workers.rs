//! The supervisor of keepwarm's own connections.

use std::sync::Arc;
use std::time::Duration;

use keepwarm::base::context::UpstreamKey;
use keepwarm::config::Address;
use keepwarm::metrics::traffic::Stat;
use keepwarm::upstream::{Endpoint, Failure, Job, Queue, RedisClient, Worker, Workers};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::world::{Link, Sidecar, World, ms};

struct Word(&'static str);

impl Job for Word {
    fn heap_size(&self) -> usize {
        0
    }
}

/// Has the server echo words, and records what became of each.
struct Echo(Workers<Word>, Mutex<Vec<String>>);

impl Worker for Echo {
    type Job = Word;
    type State = ();

    const COMMANDS: Stat = Stat::RenewalCommand;
    const USES_OWN_LOGIN: bool = true;
    const IDLE: Duration = Duration::from_secs(10);

    fn workers(&self) -> &Workers<Word> {
        &self.0
    }

    async fn work(self: &Arc<Self>, redis: &mut RedisClient, queue: &Queue<Word>) -> Result<(), Failure> {
        let mut words = queue.take(1);
        assert_ne!(words[0].0, "poison", "this panic is the test");
        let echo = redis.ask("echo", &[words[0].0.as_bytes()]).await?;
        self.1.lock().extend(words.pop().and(echo.text()).map(str::to_owned));
        Ok(())
    }

    fn fail(self: &Arc<Self>, words: Vec<Word>, failure: &Failure, _: &Endpoint) {
        self.1.lock().extend(words.iter().map(|word| format!("{}: {failure:?}", word.0)));
    }
}

#[test]
fn a_worker_that_panics_is_restarted_without_the_job_that_caused_it() {
    World::run(1, Link::LAN, async |world| {
        let sidecar = Sidecar::start(&world, "max_keep=1h");
        let echo = Arc::new(Echo(Workers::new(sidecar.features.supervisor.clone()), Mutex::default()));
        for word in ["before", "poison", "after"] {
            echo.submit(&UpstreamKey::of(Address::Unix("model".into())), Word(word));
            sleep(ms(500)).await;
        }
        assert_eq!(*echo.1.lock(), ["before", "poison: Internal", "after"]);
        assert_eq!(sidecar.stat(Stat::WorkerPanic), 1);
    });
}

#[test]
fn the_tracking_connection_is_kept_while_it_is_used_and_an_idle_login_is_forgotten_within_a_minute() {
    World::run(1, Link::LAN, async |world| {
        let client = Sidecar::start(&world, "max_keep=1h local_cache=1s stampede_protection=true").client();
        client.ask("GET k; SET k v").await;
        for _ in 0..12 * 60 * 5 {
            client.ask("GET k").await;
            sleep(ms(200)).await;
        }
        assert_eq!(world.server().trackers_of(b"k"), 1);
        sleep(Duration::from_mins(1)).await;
        assert_eq!(world.server().own_connections(), 0);
    });
}
