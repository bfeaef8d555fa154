//! Requests that arrive together get replies that Redis could have given in that order.
//!
//! Every call of a fleet is judged for that, so these scenarios only have to make the calls.

use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use tokio::join;

use super::after;
use crate::simulation::comparison::compare;
use crate::simulation::world::{Crowd, Fleet, Library, Link, Setup, ms};

/// A key, and the commands that suit its type. TOKEN stands for a word that no other command has.
struct Subject {
    key: &'static str,
    reads: &'static [&'static str],
    load: &'static str,
    changes: &'static [&'static str],
}

const STRING: Subject = Subject {
    key: "k:2",
    reads: &["GET KEY", "MGET KEY k:3", "EXISTS KEY", "GET KEY; PTTL KEY", "MULTI; PTTL KEY; GET KEY; EXEC"],
    load: "SET KEY TOKEN PX 600000",
    changes: &[
        "SET KEY TOKEN NX",
        "SET KEY TOKEN XX",
        "EVAL script 0 KEY TOKEN",
        "MULTI; SET KEY TOKEN; GET KEY; EXEC",
    ],
};
const LIST: Subject = Subject {
    key: "k:4",
    reads: &["LLEN KEY", "LRANGE KEY 0 -1", "EXISTS KEY"],
    load: "RPUSH KEY TOKEN; EXPIRE KEY 600",
    changes: &["RPUSH source TOKEN; RPOPLPUSH source KEY", "RPOPLPUSH source KEY", "RPOPLPUSH KEY source"],
};
const SET: Subject = Subject {
    key: "k:5",
    reads: &["EXISTS KEY", "SISMEMBER KEY a", "SMEMBERS KEY", "TYPE KEY"],
    load: "SADD KEY a; EXPIRE KEY 600",
    changes: &["SADD KEY TOKEN"],
};
const HASH: Subject = Subject {
    key: "k:6",
    reads: &["HGET KEY a", "HGET KEY b", "HGETALL KEY", "EXISTS KEY"],
    load: "HSET KEY a TOKEN; EXPIRE KEY 600",
    changes: &["HSET KEY b TOKEN"],
};
const SUBJECTS: [Subject; 5] = [STRING, Subject { key: "k:3", ..STRING }, LIST, SET, HASH];

impl Subject {
    fn fill(&self, commands: &str, rng: &mut SmallRng) -> String {
        commands.replace("KEY", self.key).replace("TOKEN", &rng.random::<u32>().to_string())
    }

    /// A read of this key, and up to three more commands, most of them for the same key.
    fn pipeline(&self, rng: &mut SmallRng) -> String {
        let mut commands = vec![self.fill(self.reads.choose(rng).unwrap(), rng)];
        for _ in 0..rng.random_range(0..4) {
            let subject = if rng.random_bool(0.6) { self } else { SUBJECTS.choose(rng).unwrap() };
            let command = match rng.random_range(0..20) {
                0 => "DEL KEY TOKEN",
                1 => subject.changes.choose(rng).unwrap(),
                _ => subject.reads.choose(rng).unwrap(),
            };
            commands.push(subject.fill(command, rng));
        }
        commands.join(";")
    }
}

/// Sends a pipeline, and loads its first key if that was missing.
async fn request(fleet: Fleet, process: usize, pipeline: String, load: String) {
    fleet
        .handle(process, async |caller| {
            if caller.call(&pipeline).await?[0].is_miss() {
                fleet.database.load("any").await?;
                caller.call(&load).await?;
            }
            Ok(())
        })
        .await;
}

fn assert_random_pipelines_keep_their_order(link: Link) {
    compare(Library::KINDS).over(link).run(
        async |world, library| {
            let fleet = Fleet::start(&world, Setup { processes: 2, load_time: ms(40), ..Setup::of(library) }).await;
            for _ in 0..8 {
                SUBJECTS.iter().for_each(|subject| world.server().delete(subject.key));
                let crowd = Crowd { per_second: 400.0, lasts: ms(150) };
                fleet
                    .spawn_crowd(crowd, |fleet, process, rng| {
                        let subject = SUBJECTS.choose(rng).unwrap();
                        request(fleet, process, subject.pipeline(rng), subject.fill(subject.load, rng))
                    })
                    .await;
            }
            fleet.figures()
        },
        |pair, _| {
            assert_eq!(pair.protected.failures, 0, "a request failed");
        },
    );
}

#[test]
fn random_pipelines_of_reads_and_writes_keep_their_order() {
    assert_random_pipelines_keep_their_order(Link::LAN);
}

#[test]
fn they_keep_it_when_the_servers_replies_come_late_and_in_pieces() {
    assert_random_pipelines_keep_their_order(Link::ROUGH);
}

/// Two clients send the pipeline while a third is loading the key.
fn assert_order_during_a_load(subject: &Subject, pipelines: &[&'static str]) {
    compare(pipelines.iter().copied()).run(
        async |world, pipeline| {
            let fleet = Fleet::start(&world, Setup { processes: 1, ..Setup::of(Library::REDIS_PY) }).await;
            let mut rng = fleet.rng();
            let mut fill = |commands| subject.fill(commands, &mut rng);
            let (read, load, pipeline) = (fill(subject.reads[0]), fill(subject.load), fill(pipeline));
            fleet.send(0, &format!("RPUSH source a; RPUSH source b; {load}; {read}; {read}")).await;
            world.server().delete(subject.key);
            join!(
                request(fleet.clone(), 0, read, load),
                after(ms(20), fleet.send(0, &pipeline)),
                after(ms(20), fleet.send(0, &pipeline)),
            );
            fleet.figures()
        },
        |pair, _| pair.assert_no_harm(),
    );
}

#[test]
fn reads_that_came_together_are_repeated_together_or_not_at_all() {
    assert_order_during_a_load(&SET, &["EXISTS KEY; SISMEMBER KEY a", "EXISTS KEY; TYPE KEY"]);
}

#[test]
fn a_read_never_sees_the_write_that_came_behind_it() {
    assert_order_during_a_load(&LIST, &["LLEN KEY; RPOPLPUSH source KEY", "LLEN KEY; RPUSH KEY TOKEN"]);
}
