//! The database behind the cache. Each key has a row, at version 1 until it is edited or removed.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use rand::RngExt;
use rand::rngs::SmallRng;
use tokio::time::sleep;

use super::store::Map;
use super::{Failure, Tally};

#[derive(Clone, Copy, PartialEq)]
pub enum Row {
    Version(u32),
    Missing,
}

#[derive(Clone, Copy)]
pub enum Health {
    Up,
    /// So many of the next loads fail.
    Failing(u32),
    Down,
}

pub struct Database {
    /// Each load takes within 5% of this.
    pub load_time: Cell<Duration>,
    pub health: Cell<Health>,
    rows: RefCell<Map<String, Row>>,
    running: Cell<u32>,
    rng: RefCell<SmallRng>,
    tally: Tally,
}

impl Database {
    pub fn new(load_time: Duration, rng: SmallRng, tally: Tally) -> Self {
        Self {
            load_time: load_time.into(),
            health: Health::Up.into(),
            rows: RefCell::default(),
            running: Cell::new(0),
            rng: rng.into(),
            tally,
        }
    }

    pub fn row(&self, key: &str) -> Row {
        self.rows.borrow().get(key).copied().unwrap_or(Row::Version(1))
    }

    pub fn edit(&self, key: &str) {
        if let Row::Version(version) = self.row(key) {
            self.rows.borrow_mut().insert(key.to_owned(), Row::Version(version + 1));
        }
    }

    pub fn remove(&self, key: &str) {
        self.rows.borrow_mut().insert(key.to_owned(), Row::Missing);
    }

    /// Gives the row as it was when the load began.
    pub async fn load(&self, key: &str) -> Result<Row, Failure> {
        let outcome = match self.health.get() {
            Health::Up | Health::Failing(0) => Ok(self.row(key)),
            Health::Failing(left) => {
                self.health.set(Health::Failing(left - 1));
                Err(Failure::Database)
            }
            Health::Down => Err(Failure::Database),
        };
        self.running.update(|running| running + 1);
        self.tally.update(|figures| {
            figures.loads += 1;
            figures.most_loads_at_once = figures.most_loads_at_once.max(self.running.get());
        });
        let time = self.load_time.get().mul_f64(self.rng.borrow_mut().random_range(0.95..1.05));
        sleep(time).await;
        self.running.update(|running| running - 1);
        outcome
    }
}
