//! keepwarm's own connections are few, make way for clients, and outlive a login that has expired.

use std::thread::sleep;

use crate::renewal::FOREVER;
use crate::support::*;

const EVERYTHING: &str = "--hot * --local-cache 1s --stampede-protection";

/// Has every worker do something in a database.
fn exercise(sidecar: &Sidecar, client: &mut Client, db: usize) {
    let before = sidecar.count("local_hits");
    Sidecar::assert_renews(client.must(&format!("SELECT {db}")).must("GET k"), "k");
    eventually("it is cached", || client.say("GET k") == "v" && sidecar.count("local_hits") > before);
    // The miss of a key that had hits asks for a lease.
    client.must("DEL k").must("GET k").must("SET k v");
}

#[test]
fn sixteen_databases_take_three_connections_which_make_way_when_the_server_is_full() {
    let redis = Redis::with("maxclients 40");
    let (sidecar, mut admin) = (Sidecar::start(&redis, &format!("{EVERYTHING} {FOREVER}")), redis.client());
    let mut clients = vec![sidecar.client()];
    (0..16).for_each(|db| exercise(&sidecar, &mut clients[0], db));
    assert_eq!(Redis::own_connections(&mut admin).len(), 3);
    eventually("the application has every place", || {
        let mut client = sidecar.client();
        clients.extend(client.try_all("PING").is_ok_and(|reply| reply[0].to_string() == "PONG").then_some(client));
        clients.len() == 39 || !clients[0].say("GET k").eq("v")
    });
    assert_eq!((clients.len(), clients[0].say("GET missing")), (39, "nil".to_owned()));
    sidecar.await_log("has reached maxclients");
}

#[test]
fn clients_that_have_closed_keep_no_place_while_the_server_is_frozen() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, "--max-connections 4");
    let mut clients = [(); 4].map(|()| sidecar.client());
    clients.iter_mut().for_each(|client| _ = client.must("PING"));
    redis.process.signal(Signal::STOP);
    clients[..2].iter_mut().for_each(|client| client.send("GET k"));
    drop(clients);
    let start = std::time::Instant::now();
    eventually("the places are free", || sidecar.count("connections") == 0);
    assert!(start.elapsed() < ms(9000), "they were freed only by the time-out");
}

#[test]
fn an_expired_token_is_seldom_tried_and_a_newer_one_of_the_same_user_takes_over() {
    let redis = Redis::with("user app on >token1 ~* +@all");
    let (sidecar, mut admin) = (Sidecar::start(&redis, &format!("--hot * {FOREVER}")), redis.client());
    let mut old = sidecar.client();
    old.must("AUTH app token1");
    admin.must("ACL SETUSER app resetpass >token2; CONFIG RESETSTAT");
    for n in 0..100 {
        old.must(&format!("SET k{n} v EX 60; GET k{n}"));
        sleep(ms(20));
    }
    sidecar.await_log("have clients whose tokens expire send AUTH again");
    let seconds = admin
        .say("CLIENT LIST")
        .split("age=")
        .skip(1)
        .map(|age| age.split(' ').next().unwrap().parse::<u64>().unwrap())
        .max();
    // The pause doubles from a quarter of a second.
    assert!(redis.calls("auth") <= 3 + u64::from((seconds.unwrap() + 1).ilog2()));
    let mut new = sidecar.client();
    new.must("AUTH app token2");
    Sidecar::assert_renews(&mut old, "read-by-the-old-client");
}
