//! Promise 3: no value outlives its own expiry by more than `max_keep`.

use std::sync::RwLock;
use std::thread::sleep;

use crate::support::*;

#[test]
fn three_restarting_sidecars_that_disagree_keep_the_largest_bound() {
    const KEYS: usize = 200;
    let redis = Redis::start();
    // Periods of 879, 1758 and 1758 ms. Unless their grids nest, they carry keys across each other's deadlines.
    let start = |n: usize| Sidecar::start(&redis, &format!("--hot * --max-keep {}ms", [900, 1900, 2000][n]));
    let sidecars = [0, 1, 2].map(|n| RwLock::new(start(n)));
    let (mut direct, keys) = (redis.client(), (0..KEYS).map(|n| format!("k{n} ")).collect::<String>());
    direct.must(&(0..KEYS).map(|n| format!("SET k{n} v PX 1500;")).collect::<String>());
    let written: Vec<_> = (0..KEYS).map(|n| direct.expiry(&format!("k{n}")).unwrap()).collect();
    let reader = |n: usize| {
        let (sidecar, keys) = (&sidecars[n], &keys);
        move || {
            sidecar.read().unwrap().client().must(&format!("MGET {keys}"));
            sleep(ms(10));
        }
    };
    let mut gains = vec![0; KEYS];
    under_load(3, reader, || {
        let mut turn = 0;
        eventually("every key has expired", || {
            turn += 1;
            if turn % 8 == 0 {
                *sidecars[turn % 3].write().unwrap() = start(turn % 3);
            }
            for (n, gain) in gains.iter_mut().enumerate() {
                *gain = direct.expiry(&format!("k{n}")).map_or(*gain, |expiry| expiry - written[n]);
                assert!(*gain <= 1758, "k{n} gained {gain} ms");
            }
            direct.int(&format!("EXISTS {keys}")) == 0
        });
    });
    // Deadlines are spread over the period, so about half of the keys gain more than half of it.
    let long_lived = gains.iter().filter(|&&gain| gain > 879).count();
    assert!((40..160).contains(&long_lived), "{long_lived} keys gained over half a period");
}

#[test]
fn renewal_stops_at_the_deadline_that_explain_names() {
    let redis = Redis::start();
    let flags = format!("--upstream 127.0.0.1:{} --hot * --max-keep 1h --base-ttl 1h --renew-below 1h", redis.port);
    let sidecar = Sidecar::launch(keepwarm(&flags));
    let mut client = sidecar.client();
    client.must("SET k v EX 60");
    let explained = run(&mut keepwarm(&format!("{flags} --admin off explain k"))).1;
    let deadline = explained.lines().find(|line| line.starts_with("deadline")).unwrap().rsplit(' ').next().unwrap();
    let deadline = humantime::parse_rfc3339(deadline).unwrap().duration_since(std::time::UNIX_EPOCH).unwrap();
    eventually("a later hit finds it renewed", || {
        client.must("GET k");
        sidecar.count("renewals_skipped.at_deadline") + sidecar.count("renewals_skipped.not_due") > 0
    });
    assert!((0..40).contains(&(deadline.as_millis() as i64 - client.expiry("k").unwrap())));
}
