//! How long a script may run. It is the thread's CPU time, so a busy machine fails no script.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use rustix::time::{ClockId, clock_gettime};

pub(super) const MAX_TIME: Duration = Duration::from_secs(1);
/// The arguments come on top of this.
pub(super) const MAX_MEMORY_BYTES: usize = 32 << 20;

pub(super) struct Budget {
    /// The wall clock is cheaper to read, and cannot be behind the CPU's.
    look_again_at: Cell<Instant>,
    cpu_deadline: Cell<Duration>,
    is_spent: Cell<bool>,
}

impl Budget {
    pub(super) fn new() -> Self {
        Self {
            look_again_at: Cell::new(Instant::now()),
            cpu_deadline: Cell::new(Duration::MAX),
            is_spent: Cell::new(false),
        }
    }

    pub(super) fn start(&self, time: Duration) {
        self.look_again_at.set(Instant::now() + time);
        self.cpu_deadline.set(cpu_time() + time);
        self.is_spent.set(false);
    }

    pub(super) fn is_spent(&self) -> bool {
        self.is_spent.get()
    }

    /// Once this has failed, it fails until the next start.
    pub(super) fn check(&self) -> mlua::Result<()> {
        if !self.is_spent() && Instant::now() >= self.look_again_at.get() {
            match self.cpu_deadline.get().checked_sub(cpu_time()) {
                Some(left) => self.look_again_at.set(Instant::now() + left.min(MAX_TIME)),
                None => self.is_spent.set(true),
            }
        }
        if self.is_spent() { Err(mlua::Error::runtime("out of time")) } else { Ok(()) }
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
