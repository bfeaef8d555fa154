//! The judge of replies refuses what Redis could not have said. Every direct run shows that it accepts the rest.

use super::world::{Client, Link, Reply, Route, Terms, World};

const REFRESHING: &str = "max_keep=0s stampede_protection=true";

/// The server runs `before`, and then `meanwhile` while a client waits for its replies to `commands`.
#[derive(Clone, Copy)]
struct Story<'a> {
    settings: &'a str,
    before: &'a str,
    meanwhile: &'a str,
    commands: &'a str,
}

impl Story<'_> {
    const PLAIN: Self = Self { settings: "max_keep=0s", before: "PING", meanwhile: "PING", commands: "GET k" };

    fn allows(self, replies: &[Reply]) -> bool {
        let run = World::simulate(1, Link::LAN, Route::Direct, async |world| {
            let client = Client::over(world.dial());
            world.point();
            client.ask(self.before).await;
            let sent = world.point();
            client.ask(self.meanwhile).await;
            world.judge(self.commands, replies, sent, Terms::of(self.settings));
        });
        run.faults.is_empty()
    }
}

#[test]
fn a_nil_needs_a_moment_at_which_the_key_was_absent() {
    let present = Story { before: "DEL k; SET k v", ..Story::PLAIN };
    assert!(!present.allows(&[Reply::Null]));
    assert!(!Story { meanwhile: "SET k w", ..present }.allows(&[Reply::Null]));
    assert!(Story { meanwhile: "DEL k; SET k w", ..present }.allows(&[Reply::Null]));
    assert!(Story { meanwhile: "SET k v", ..Story::PLAIN }.allows(&[Reply::Null]));
}

#[test]
fn an_early_miss_needs_a_rule_that_refreshes_and_an_expiry_that_is_near() {
    let expiring = Story { settings: REFRESHING, before: "SET k v PX 1000", ..Story::PLAIN };
    assert!(expiring.allows(&[Reply::Null]));
    assert!(!Story { settings: "max_keep=0s hold_misses=1s", ..expiring }.allows(&[Reply::Null]));
    assert!(!Story { before: "SET k v PX 60000", ..expiring }.allows(&[Reply::Null]));
    assert!(!Story { commands: &"GET k;".repeat(5), ..expiring }.allows(&vec![Reply::Null; 5]));
}

#[test]
fn a_read_sees_no_older_state_than_the_one_before_it() {
    let story = Story { meanwhile: "SADD s a", commands: "EXISTS s; SISMEMBER s a", ..Story::PLAIN };
    assert!(story.allows(&[0, 1].map(Reply::Integer)));
    assert!(!story.allows(&[1, 0].map(Reply::Integer)));
}

#[test]
fn a_read_does_not_see_the_write_behind_it() {
    let commands = "LLEN k; RPOPLPUSH source k";
    let story = Story { before: "RPUSH source a", meanwhile: commands, commands, ..Story::PLAIN };
    assert!(story.allows(&[Reply::Integer(0), Reply::text("a")]));
    assert!(!story.allows(&[Reply::Integer(1), Reply::text("a")]));
}

#[test]
fn a_read_may_be_repeated_after_a_write_to_another_key() {
    let story = Story { meanwhile: "SET other w; SET k v", commands: "GET k; SET other w", ..Story::PLAIN };
    assert!(story.allows(&[Reply::text("v"), Reply::ok()]));
}
