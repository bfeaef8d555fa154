//! A server connection whose client has left serves the next, and carries nothing over.

use crate::support::*;

const POOL: &str = "--pool --threads 1";

/// Has a client send `commands` and leave, and waits until its server connection is pooled or closed.
fn visit(sidecar: &Sidecar, commands: &str, replies: usize) {
    let mut client = sidecar.client();
    client.send(commands);
    (0..replies).for_each(|_| drop(client.read()));
    leave(sidecar, client);
}

fn leave(sidecar: &Sidecar, client: Client) {
    drop(client);
    eventually("every client has gone", || {
        sidecar.count("connections_closed") == sidecar.count("connections_accepted")
    });
}

/// The state of a connection, as the server sees it. Asking keeps the connection from being reused. An open
/// transaction shows in `flags`. `multi` is left out, since Valkey shows 0 there, not -1, once there has been a WATCH.
fn describe(client: &mut Client) -> String {
    let state = "name db sub psub ssub watch flags user resp redir lib-name lib-ver capa";
    let is_state = |field: &&str| state.split(' ').any(|name| field.split('=').next() == Some(name));
    client.say("CLIENT INFO").split_whitespace().filter(is_state).collect::<Vec<_>>().join(" ")
}

#[test]
fn five_hundred_short_clients_open_few_connections_and_each_logs_in_for_itself() {
    let redis = Redis::with("requirepass secret");
    let (sidecar, mut admin) = (Sidecar::start(&redis, "--pool"), redis.client());
    let before = admin.must("AUTH secret").stat("total_connections_received");
    for n in 0..500 {
        let mut client = sidecar.client();
        match n % 3 {
            0 => assert!(client.say("GET k").starts_with("-NOAUTH")),
            1 => assert!(client.say("AUTH wrong").starts_with("-WRONGPASS")),
            _ => {}
        }
        assert_eq!(client.must("AUTH secret").say(&format!("SELECT 1; SET k {n}; GET k")), format!("OK; OK; {n}"));
    }
    assert!(admin.stat("total_connections_received") - before <= 25);
}

#[test]
fn nothing_passes_from_one_client_to_the_next() {
    let redis = Redis::with("user app on >pw ~* +@all");
    let sidecar = Sidecar::start(&redis, POOL);
    let new = describe(&mut redis.client());
    let reusable = [
        "GET k",
        "AUTH app pw",
        "SELECT 3",
        "CLIENT SETNAME x",
        "CLIENT SETINFO lib-name x; CLIENT SETINFO lib-ver 1",
        "WATCH k",
        "MULTI; SET k v",
        "CLIENT MAINT_NOTIFICATIONS ON",
    ];
    let doubtful = ["CLIENT TRACKING ON", "CLIENT NO-TOUCH ON", "SUBSCRIBE a", "MONITOR", "DEBUG SLEEP 0", "QUIT"];
    let told_their_id = ["HELLO 3 SETNAME x", "CLIENT ID", "CLIENT INFO", "CLIENT LIST"];
    let unanswered = ["BLPOP q 0", "CLIENT REPLY OFF"];
    for commands in reusable.into_iter().chain(doubtful).chain(told_their_id).chain(unanswered) {
        let before = sidecar.count("reused_connections");
        visit(&sidecar, commands, if unanswered.contains(&commands) { 0 } else { commands.split(';').count() });
        redis.client().must("SET k changed");
        let mut next = sidecar.client();
        assert_eq!(describe(&mut next), new, "after {commands}");
        assert_eq!(next.say("MULTI; PING; EXEC"), "OK; QUEUED; [PONG]", "after {commands}");
        assert_eq!(sidecar.count("reused_connections") > before, reusable.contains(&commands), "after {commands}");
        leave(&sidecar, next);
    }
    for setting in ["CLIENT NO-EVICT ON", "CLIENT CAPA redirect"] {
        visit(&sidecar, setting, 1);
        assert_eq!(describe(&mut sidecar.client()), new, "after {setting}");
    }
}

#[test]
fn a_password_that_is_set_meanwhile_is_asked_of_the_next_client() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, POOL);
    visit(&sidecar, "GET k", 1);
    redis.client().must("CONFIG SET requirepass secret");
    assert!(sidecar.client().say("GET k").starts_with("-NOAUTH"));
    assert_eq!(sidecar.count("reused_connections"), 1);
}

#[test]
fn a_failed_login_does_not_inherit_a_connection_that_was_let_in_without_one() {
    for (lock, login) in [
        ("CONFIG SET requirepass secret", "AUTH wrong"),
        ("CONFIG SET requirepass secret", "HELLO 2 AUTH default wrong"),
        ("ACL SETUSER default off", "AUTH nobody wrong"),
    ] {
        let redis = Redis::start();
        let sidecar = Sidecar::start(&redis, POOL);
        visit(&sidecar, "GET k", 1);
        redis.client().must(lock);
        let mut client = sidecar.client();
        assert!(client.say(login).starts_with("-WRONGPASS") && client.say("GET k").starts_with("-NOAUTH"), "{lock}");
        assert_eq!(sidecar.count("reused_connections"), 1);
    }
}

#[test]
fn a_client_that_is_cut_off_at_any_byte_leaves_nothing_behind() {
    let redis = Redis::with("user app on >pw ~* +@all");
    let (sidecar, mut admin) = (Sidecar::start(&redis, POOL), redis.client());
    let new = describe(&mut redis.client());
    let conversations = [
        b"GET k\r\nSET k v\r\n".to_vec(),
        b"\r\n*0\r\n*-1\r\nSET k \"v\"\n".to_vec(),
        Client::encode("SELECT 1; SELECT 0; SET k v"),
        Client::encode("AUTH app pw; WATCH k; MULTI; SET k v; EXEC"),
        Client::encode("CLIENT SETNAME x; CLIENT SETINFO lib-name x; SET k v"),
    ];
    for conversation in conversations {
        for end in 0..conversation.len() {
            let (sent, mut client) = (conversation[..end].escape_ascii(), sidecar.client());
            // What comes before the cut has been answered when the client leaves, as reuse requires.
            client.must("PING").write(&conversation[..end]).unwrap();
            admin.must("PING").must("PING");
            leave(&sidecar, client);
            let mut next = sidecar.client();
            assert_eq!(next.say("ECHO first; GET k; ECHO last"), "first; nil; last", "after {sent}");
            assert_eq!(describe(&mut next), new, "after {sent}");
            leave(&sidecar, next);
        }
    }
    assert!(sidecar.count("reused_connections") >= 5);
}

#[test]
fn invalidations_that_are_redirected_to_a_client_end_with_it() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, POOL);
    for question in ["CLIENT ID", "HELLO 3"] {
        let (mut first, mut tracker) = (sidecar.client(), redis.client());
        let answer = first.say(question);
        let id = answer.split(" id ").last().unwrap().split(' ').next().unwrap();
        tracker.must(&format!("CLIENT TRACKING ON REDIRECT {id} BCAST"));
        leave(&sidecar, first);
        let mut next = sidecar.client();
        next.must("HELLO 3");
        redis.client().must("SET secret v").must("PING");
        assert_eq!(next.say("PING"), "PONG", "after {question}");
        leave(&sidecar, next);
    }
}

#[test]
fn a_connection_whose_reset_is_refused_is_not_handed_out() {
    let redis = Redis::with("rename-command RESET \"\"");
    let sidecar = Sidecar::start(&redis, POOL);
    (0..5).for_each(|_| visit(&sidecar, "GET k", 1));
    assert_eq!(sidecar.count("reused_connections"), 0);
}

#[test]
fn a_replica_can_sync_over_a_reused_connection() {
    let redis = Redis::start();
    let sidecar = Sidecar::start(&redis, POOL);
    visit(&sidecar, "GET k", 1);
    let mut replica = sidecar.client();
    assert!(replica.say("PSYNC ? -1").starts_with("FULLRESYNC"));
    assert_eq!(sidecar.count("reused_connections"), 1);
}

#[test]
fn a_dead_connection_never_reaches_a_client() {
    let mut redis = Redis::start();
    let sidecar = Sidecar::start(&redis, POOL);
    for _ in 0..20 {
        visit(&sidecar, "PING", 1);
        assert!(redis.client().int("CLIENT KILL TYPE normal") >= 1);
    }
    visit(&sidecar, "PING", 1);
    redis.restart();
    assert_eq!(sidecar.client().say("PING"), "PONG");
}

#[test]
fn idle_connections_are_bounded_and_there_are_none_without_the_setting() {
    let redis = Redis::start();
    let mut admin = redis.client();
    for (flags, idle) in [("--threads 1", 0), (POOL, 128)] {
        let sidecar = Sidecar::start(&redis, flags);
        let mut crowd: Vec<_> = (0..200).map(|_| sidecar.client()).collect();
        crowd.iter_mut().for_each(|client| _ = client.must("PING"));
        drop(crowd);
        sidecar.await_count("connections_closed", 200);
        eventually("the rest are closed", || admin.say("CLIENT LIST").lines().count() == 1 + idle);
    }
}
