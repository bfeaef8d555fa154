//! Every wait ends, and in a named way.

use super::*;

#[test]
fn a_row_that_does_not_exist_is_waited_for_once() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, RULE);
    let mut readers = [(); 3].map(|()| sidecar.client());
    eventually("a reader has waited in vain", || {
        readers.iter_mut().for_each(|reader| reader.send("GET k"));
        readers.iter_mut().for_each(|reader| assert_eq!(reader.read(), Reply::Null));
        sidecar.count("holds.timed_out") > 0
    });
    let holds = sidecar.count("holds");
    (0..20).for_each(|turn| assert_eq!(readers[turn % 3].say("GET k"), "nil"));
    assert_eq!((sidecar.count("holds"), sidecar.count("leases")), (holds, 0));
}

#[test]
fn another_reader_takes_over_from_a_dead_loader() {
    let redis = Redis::start();
    let sidecar = patient_sidecar(&redis, RULE);
    let [_, mut successor] = begin_load(&redis, &sidecar, "k");
    let [_checker, mut reader] = [(); 2].map(|()| waiter(&sidecar, sidecar.client(), "GET k"));
    assert_eq!(replies(&mut successor, 1), "nil");
    successor.must("SET k v");
    assert_eq!((replies(&mut reader, 1).as_str(), sidecar.count("holds.promoted")), ("v", 1));
}

#[test]
fn the_default_limit_is_the_librarys_and_a_waiter_that_hangs_up_lowers_it() {
    let redis = Redis::start();
    let sidecar = patient_sidecar(&redis, "--hot * --max-keep 0s --stampede-protection");
    let named = || {
        let mut client = sidecar.client();
        // Redis 6 and 7.0 refuse the command, which changes nothing for keepwarm.
        client.say("CLIENT SETINFO LIB-NAME ioredis");
        client
    };
    lose_hot_key(&redis, &[&sidecar], "k");
    assert_eq!(named().say("GET k"), "nil");
    // A usual load of 2 s fits the 4 s of ioredis, and not the 750 ms of a client with no name.
    assert_eq!((sidecar.client().say("GET k").as_str(), sidecar.count("holds")), ("nil", 0));
    let impatient = waiter(&sidecar, named(), "GET k");
    sleep(ms(100));
    drop(impatient);
    sidecar.await_count("holds.disconnected", 1);
    assert_eq!((named().say("GET k").as_str(), sidecar.count("holds")), ("nil", 1));
}

#[test]
fn waiters_outlast_an_edit_of_their_rule() {
    let (redis, rule) = (Redis::start(), "[[rule]]\npattern = '*'\nmax_keep = '0s'\nhold_misses = '1m'\n");
    let sidecar = Sidecar::configured(&redis, rule);
    teach_slow_loads(&[&sidecar]);
    let [mut loader, _checker] = begin_load(&redis, &sidecar, "k");
    let mut reader = waiter(&sidecar, sidecar.client(), "GET k");
    sidecar.reload(&rule.replace("1m", "50s"));
    loader.must("SET k v");
    assert_eq!(replies(&mut reader, 1), "v");
}

#[test]
fn a_sidecar_that_stops_gives_held_reads_their_miss() {
    let redis = Redis::start();
    let mut sidecar = patient_sidecar(&redis, &format!("{RULE} --drain 0s"));
    let [_loader, mut checker] = begin_load(&redis, &sidecar, "k");
    let mut reader = waiter(&sidecar, sidecar.client(), "GET k");
    sidecar.process.signal(Signal::TERM);
    assert_eq!([checker.read(), reader.read()], [Reply::Null, Reply::Null]);
    assert!(sidecar.process.wait().success());
}

#[test]
fn under_max_loads_a_miss_waits_for_a_place_and_a_pipeline_does_not_wait_for_itself() {
    let redis = Redis::start();
    let sidecar = patient_sidecar(&redis, &format!("{RULE} --max-loads 8"));
    let (mut first, reads) = (sidecar.client(), (0..20).map(|n| format!("GET k{n};")).collect::<String>());
    assert_eq!(first.all(&reads), vec![Reply::Null; 20]);
    assert_eq!(sidecar.count("holds"), 0);
    let mut queued = waiter(&sidecar, sidecar.client(), "GET other");
    first.must(&reads.replace("GET", "SET").replace(';', " v;"));
    assert_eq!((queued.read(), sidecar.count("holds")), (Reply::Null, 0));
}

#[test]
fn a_caller_of_exists_is_the_last_choice_for_the_check() {
    let redis = Redis::start();
    let sidecar = patient_sidecar(&redis, RULE);
    lose_hot_key(&redis, &[&sidecar], "k");
    let mut loader = sidecar.client();
    assert_eq!(loader.say("GET k"), "nil");
    let mut waiters = ["EXISTS k", "GET k"].map(|read| waiter(&sidecar, sidecar.client(), read));
    loader.must("SET k v");
    assert_eq!(waiters.each_mut().map(|waiter| replies(waiter, 1)), ["1", "nil"]);
}

#[test]
fn the_limit_of_a_wait_that_was_cut_short_does_not_stop_the_connections_other_timers() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, "--hot * --max-keep 0s --stampede-protection --hold-misses 3s --jitter 10%");
    teach_slow_loads(&[&sidecar]);
    let [_loader, mut reader] = begin_load(&redis, &sidecar, "k");
    reader.send("DBSIZE");
    replies(&mut reader, 2);
    sleep(ms(3000));
    // Jitter waits a moment for the rest of a write. Only then does the server see that it is too long.
    reader.write(b"*3\r\n$3\r\nSET\r\n$1\r\nx\r\n$600000000\r\n").unwrap();
    assert!(replies(&mut reader, 1).contains("invalid bulk length"));
}
