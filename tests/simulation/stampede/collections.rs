//! Collections that their loaders write an element at a time. A fleet notes a fault if a waiter sees only a part.

use super::{DELETIONS, stampedes};
use crate::simulation::comparison::compare;
use crate::simulation::world::{Fleet, Habits, Library, Setup, Write};

fn assert_waiters_see_all_or_nothing(read: &'static str, write: Write) {
    compare([Library::JEDIS, Library::REDIS_PY, Library::IOREDIS, Library::PHP]).run(
        async |world, library| {
            let habits = Habits { read, write, ..Habits::PLAIN };
            stampedes(&Fleet::start(&world, Setup { processes: 5, habits, ..Setup::of(library) }).await).await
        },
        |pair, _| {
            pair.assert_no_harm();
            assert!(pair.protected.waits >= DELETIONS, "no read waited, so the scenario shows nothing");
        },
    );
}

#[test]
fn a_waiter_sees_no_part_of_a_list() {
    assert_waiters_see_all_or_nothing("LRANGE KEY 0 -1", Write::Elements { add: "RPUSH KEY INDEX", count: 10 });
}

#[test]
fn a_waiter_sees_no_part_of_a_hash() {
    assert_waiters_see_all_or_nothing("HGETALL KEY", Write::Elements { add: "HSET KEY INDEX VALUE", count: 20 });
}

#[test]
fn a_waiter_sees_no_part_of_a_set() {
    assert_waiters_see_all_or_nothing("SMEMBERS KEY", Write::Elements { add: "SADD KEY INDEX", count: 10 });
}
