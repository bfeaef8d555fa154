//! The client libraries that the applications imitate, each at its defaults.

use std::fmt;
use std::time::Duration;

use super::ms;

#[derive(Clone, Copy, PartialEq)]
pub enum Connections {
    /// One connection carries every caller's commands.
    Shared,
    /// Each request has a new connection, as in PHP.
    PerRequest,
    /// Each call borrows the connection that was returned last, and waits for one if all are lent.
    BlockingPool { size: usize, longest_wait: Option<Duration> },
    /// The same, but the call fails if all are lent.
    RaisingPool { size: usize },
}

#[derive(Clone, Copy)]
pub struct Library {
    /// What it says in CLIENT SETINFO. It sends none if the name is empty.
    pub name: &'static str,
    pub version: &'static str,
    pub connections: Connections,
    /// How long it waits for a reply. Then the request fails, and a connection that is not shared is closed.
    pub timeout: Option<Duration>,
    /// The longest that keepwarm may hold its reads by default: three quarters of the library's default time-out,
    /// at most 4 s, and 750 ms if it gives no name.
    pub limit: Duration,
}

impl Library {
    pub const JEDIS: Self = Self {
        name: "jedis",
        version: "5.2.0",
        connections: Connections::BlockingPool { size: 8, longest_wait: None },
        timeout: Some(ms(2000)),
        limit: ms(1500),
    };
    pub const REDIS_PY: Self = Self {
        name: "redis-py",
        version: "8.0.0",
        connections: Connections::RaisingPool { size: 100 },
        timeout: Some(ms(5000)),
        limit: ms(3750),
    };
    pub const GO_REDIS: Self = Self {
        name: "go-redis(,go1.24.0)",
        version: "9.7.0",
        connections: Connections::BlockingPool { size: 20, longest_wait: Some(ms(4000)) },
        timeout: Some(ms(3000)),
        limit: ms(2250),
    };
    pub const IOREDIS: Self =
        Self { name: "ioredis", version: "6.0.0", connections: Connections::Shared, timeout: None, limit: ms(4000) };
    pub const LETTUCE: Self =
        Self { name: "Lettuce", version: "6.5.5.RELEASE", timeout: Some(ms(60_000)), ..Self::IOREDIS };
    pub const GLIDE: Self = Self {
        name: "GlidePy",
        version: "2.0.0",
        connections: Connections::Shared,
        timeout: Some(ms(250)),
        limit: ms(188),
    };
    /// phpredis as WordPress sets it up.
    pub const PHP: Self =
        Self { name: "", version: "", connections: Connections::PerRequest, timeout: Some(ms(1000)), limit: ms(750) };

    pub const ALL: [Self; 7] =
        [Self::JEDIS, Self::REDIS_PY, Self::GO_REDIS, Self::IOREDIS, Self::LETTUCE, Self::GLIDE, Self::PHP];

    /// One library for each way of using connections.
    pub const KINDS: [Self; 3] = [Self::REDIS_PY, Self::IOREDIS, Self::PHP];

    pub fn handshake(&self) -> String {
        match self.name {
            "" => String::new(),
            name => format!("CLIENT SETINFO LIB-NAME {name};CLIENT SETINFO LIB-VER {};", self.version),
        }
    }

    /// The mean number of loads that a deleted key may cost a fleet.
    pub fn most_loads(&self) -> f64 {
        if self.connections == Connections::Shared { 3.0 } else { 2.5 }
    }
}

impl fmt::Debug for Library {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(if self.name.is_empty() { "phpredis" } else { self.name })
    }
}
