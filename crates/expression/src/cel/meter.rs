//! The budget of a group of expressions. Work is charged before it is done wherever its size can
//! exceed that of its operands, so the budget bounds both time and memory.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use super::fault::{Fault, Outcome};

/// A unit is one step, one value, or `BYTES_PER_UNIT` of text.
const MAX_COST: usize = 2_000_000;
pub(super) const BYTES_PER_UNIT: usize = 16;
/// For work that is hard to count, such as compiling regular expressions.
const MAX_TIME: Duration = Duration::from_secs(5);
/// Reading the clock costs more than most steps do.
const UNITS_PER_CLOCK_READING: usize = 256;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Limit {
    #[error("{MAX_COST} units")]
    Cost,
    #[error("{} s", MAX_TIME.as_secs())]
    Time,
    #[error("{0} bytes for {1}")]
    Operand(usize, &'static str),
}

pub(super) struct Meter {
    cost: Cell<usize>,
    started: Cell<Instant>,
    /// It stays set, because `||` and `&&` can discard a fault.
    exceeded: Cell<Option<Limit>>,
}

impl Default for Meter {
    fn default() -> Self {
        Self { cost: Cell::new(0), started: Cell::new(Instant::now()), exceeded: Cell::new(None) }
    }
}

impl Meter {
    pub(super) fn charge(&self, units: usize) -> Outcome<()> {
        self.check()?;
        let before = self.cost.get();
        let after = before.saturating_add(units);
        self.cost.set(after);
        if after > MAX_COST {
            return self.exceed(Limit::Cost);
        }
        if before / UNITS_PER_CLOCK_READING != after / UNITS_PER_CLOCK_READING {
            return self.check_clock();
        }
        Ok(())
    }

    pub(super) fn charge_bytes(&self, bytes: usize) -> Outcome<()> {
        self.charge(bytes / BYTES_PER_UNIT)
    }

    pub(super) fn check_clock(&self) -> Outcome<()> {
        if self.started.get().elapsed() > MAX_TIME { self.exceed(Limit::Time) } else { Ok(()) }
    }

    pub(super) fn limit_length(&self, text: &str, most: usize, what: &'static str) -> Outcome<()> {
        if text.len() > most { self.exceed(Limit::Operand(most, what)) } else { Ok(()) }
    }

    pub(super) fn check(&self) -> Outcome<()> {
        self.exceeded.get().map_or(Ok(()), |limit| Err(Fault::TooCostly(limit)))
    }

    pub(super) fn renew(&self) {
        self.cost.set(0);
        self.started.set(Instant::now());
        self.exceeded.set(None);
    }

    fn exceed(&self, limit: Limit) -> Outcome<()> {
        self.exceeded.set(Some(limit));
        self.check()
    }
}
