//! Early refresh: one reader in a fleet reloads a busy string before it expires.

use std::sync::Mutex;
use std::thread::sleep;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::support::*;

/// A period of 3516 ms.
const RULE: &str = "--hot * --max-keep 4s --refresh-ahead 1200ms";
const PERIOD: u128 = 3516;

fn now() -> u128 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis()
}

/// Cache-aside readers on three sidecars. The simulation has longer runs. A value is the time of its load.
#[test]
fn sixty_readers_on_three_sidecars_load_once_per_period() {
    const TTL: u128 = 1500;
    let redis = Redis::start();
    let sidecars = [(); 3].map(|()| Sidecar::start(&redis, RULE));
    let loads = Mutex::new(Vec::new());
    let reader = |n: usize| {
        // The write goes through another connection, as in a pool.
        let (mut reads, mut writes, loads) = (sidecars[n % 3].client(), sidecars[n % 3].client(), &loads);
        reads.must(["HELLO 2", "HELLO 3"][n % 2]);
        move || {
            let asked = now();
            match reads.say(["GET k", "MGET k other"][n / 30]).trim_matches(['[', ']']).split(' ').next().unwrap() {
                "nil" => {
                    loads.lock().unwrap().push(asked);
                    sleep(ms(30));
                    writes.must(&format!("SET k {} PX {TTL}", now()));
                }
                // The allowance is for the time between making a value and the server's storing it.
                value => assert!(asked.saturating_sub(value.parse().unwrap()) <= TTL + PERIOD + 300),
            }
            sleep(ms(20));
        }
    };
    // The first value's own expiry is far from its deadline, or it could pass before any reader came.
    redis.client().must(&format!("SET k {} PX {TTL}", now() + TTL));
    under_load(60, reader, || eventually("there have been two loads", || loads.lock().unwrap().len() >= 2));
    let loads = loads.into_inner().unwrap();
    assert!(loads.windows(2).all(|pair| pair[1] - pair[0] > PERIOD / 2), "{loads:?}");
}

/// Reads until the miss comes.
fn await_miss(client: &mut Client) {
    eventually("a miss is given", || client.say("GET k") == "nil");
}

/// A sidecar that renews nothing, and keys that will be in their last 2 s after 4 s.
fn refreshing(redis: &Redis, flags: &str) -> Sidecar {
    let sidecar = Sidecar::start(redis, &format!("--hot * --max-keep 0s --refresh-ahead 2s {flags}"));
    set_old_values(redis);
    sidecar
}

fn set_old_values(redis: &Redis) {
    redis.client().must("SET k old PX 6500; SET k_memver old PX 6500");
}

#[test]
fn a_caller_that_refills_with_nx_succeeds() {
    let script = "EVAL return(redis.call('setnx',KEYS[1],'new')) 1 k";
    for (write, reply) in [("SET k new NX EX 60", "OK"), ("SETNX k new", "1"), (script, "1")] {
        let redis = Redis::start();
        let sidecar = refreshing(&redis, "--local-cache 1s");
        await_miss(&mut sidecar.client());
        let mut other = sidecar.client();
        assert_eq!(
            other.say(&format!("GET k; {write}; GET k; SET k newer NX; GET k")),
            format!("old; {reply}; new; nil; new")
        );
        assert_eq!(other.say("MULTI; EXEC"), "OK; []");
        assert_eq!((sidecar.count("elections.refilled"), sidecar.count("plain_pipes")), (1, 0));
    }
}

#[test]
fn a_refill_with_nx_spares_a_value_that_changed_and_borrows_no_right() {
    let redis = Redis::with("user weak on >pw ~* +@all -multi");
    let sidecar = refreshing(&redis, "");
    let mut client = sidecar.client();
    await_miss(&mut client);
    let mut weak = sidecar.client();
    assert_eq!(weak.must("AUTH weak pw").say("SET k new NX; BITCOUNT k"), "nil; 13");
    await_miss(&mut client);
    redis.client().must("SET k theirs EX 60");
    assert_eq!(client.say("SET k ours NX; GET k"), "nil; theirs");
}

#[test]
fn a_read_that_would_contradict_an_early_miss_prevents_it() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, "--hot * --max-keep 0s --refresh-ahead 2s");
    let (mut client, reads) = (sidecar.client(), ["EXISTS k0", "STRLEN k1", "GETRANGE k2 0 1", "TYPE k3"]);
    (0..reads.len()).for_each(|n| _ = redis.client().must(&format!("SET k{n} old PX 3000")));
    eventually("they expire", || {
        let replies = reads.iter().enumerate().map(|(n, read)| client.say(&format!("MULTI; GET k{n}; {read}; EXEC")));
        replies.filter(|reply| reply.contains("old")).count() == 0
    });
    assert_eq!(sidecar.count("elections.miss_given"), 0);
}

#[test]
fn a_winner_that_never_writes_costs_one_more_miss_and_nothing_else() {
    let redis = Redis::start();
    let sidecar = refreshing(&redis, "");
    let (mut client, mut direct, mut made_up) = (sidecar.client(), redis.client(), 0);
    let deadline = direct.expiry("k").unwrap();
    eventually("the key expires", || {
        let replies = client.say("GET k; GET k_memver") + "; " + &direct.say("EXISTS k_memver; EXISTS k");
        let [get, version, version_exists, exists] = replies.split("; ").collect::<Vec<_>>()[..] else { panic!() };
        made_up += u32::from(get == "nil" && exists == "1");
        assert!(version == "old" || version_exists == "0", "{replies}");
        assert!(direct.expiry("k").is_none_or(|expiry| expiry.abs_diff(deadline) <= 1));
        exists == "0"
    });
    assert_eq!((made_up, sidecar.count("elections.miss_given")), (2, 2));
}

#[test]
fn the_miss_is_in_the_connections_protocol_and_never_inside_a_watch_or_a_transaction_that_writes() {
    use std::io::BufRead;
    let redis = Redis::start();
    let sidecar = refreshing(&redis, "");
    let (mut client, mut watcher) = (sidecar.client(), sidecar.client());
    let mut writer = sidecar.client();
    watcher.must("WATCH other");
    client.must("HELLO 3");
    eventually("a miss is given", || {
        assert_eq!(watcher.say("GET k"), "old");
        assert!(writer.say("MULTI; GET k; SET other v; EXEC").ends_with("[old OK]"));
        client.send("GET k");
        let is_resp3_null = client.0.fill_buf().unwrap().starts_with(b"_\r\n");
        assert_eq!(client.read() == Reply::Null, is_resp3_null);
        is_resp3_null
    });
}

#[test]
fn a_reload_that_leaves_a_rule_alone_keeps_its_refresh() {
    let (redis, rule) = (Redis::start(), "[[rule]]\npattern = 'k'\nmax_keep = '0s'\nrefresh_ahead = '2s'\n");
    let sidecar = Sidecar::configured(&redis, rule);
    set_old_values(&redis);
    let mut client = sidecar.client();
    await_miss(&mut client);
    sidecar.reload(&format!("[[rule]]\npattern = 'other'\nmax_keep = '1h'\n{rule}"));
    assert_eq!(client.say("SET k new NX EX 60; GET k"), "OK; new");
}
