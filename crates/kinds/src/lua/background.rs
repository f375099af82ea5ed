//! Keeps slow scripts off the thread that reconciles. Nearly every call ends within microseconds. One
//! that doesn't is run again on another thread, and its result is kept for the caller's next try.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, mpsc},
    time::{Duration, Instant},
};

use serde_json::Value;
use towline_api::interpreter::Operation;

use super::{
    error::ScriptError,
    sandbox::{self, Call},
};

const BRIEF: Duration = Duration::from_millis(10);
/// A sum over a large fleet takes longer, and is no slow script for that.
const PER_ITEM: Duration = Duration::from_micros(50);
const KEPT_FOR: Duration = Duration::from_secs(600);
/// One script's calls take turns with those of the others.
const MAX_QUEUED_PER_SCRIPT: usize = 2;

type Outcome = Result<[Value; 2], ScriptError>;

static SLOW_CALLS: LazyLock<Mutex<SlowCalls>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct SlowCalls {
    /// By script, and then by a hash of the rest of the call.
    by_script: HashMap<Arc<str>, HashMap<u64, Slot>>,
    hasher: RandomState,
    jobs: Option<mpsc::Sender<Job>>,
}

enum Slot {
    /// It is known to be slow, and waits for room in the queue.
    Waiting(Instant),
    Queued,
    Done(Instant, Outcome),
}

struct Job {
    script: Arc<str>,
    operation: Operation,
    arguments: Vec<Value>,
    hash: u64,
}

/// As [`call`](super::call), but it blocks for only some milliseconds. After
/// [`ScriptError::Running`], make the same call again in a while.
pub fn call_briefly(call: Call<'_>) -> Outcome {
    if let Some(known) = slow_calls().look_up(call) {
        return known;
    }
    let items: usize = call.arguments.iter().filter_map(|it| it.as_array()).map(Vec::len).sum();
    let time = BRIEF + PER_ITEM.saturating_mul(items.try_into().unwrap_or(u32::MAX));
    match sandbox::call_within(call, time) {
        Err(ScriptError::OutOfTime) => slow_calls().queue(call),
        outcome => outcome,
    }
}

fn slow_calls() -> MutexGuard<'static, SlowCalls> {
    SLOW_CALLS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl SlowCalls {
    fn hash(&self, call: Call<'_>) -> u64 {
        self.hasher.hash_one((call.operation, call.arguments))
    }

    fn look_up(&mut self, call: Call<'_>) -> Option<Outcome> {
        let slots = self.by_script.get(call.script)?;
        Some(match slots.get(&self.hash(call))? {
            Slot::Waiting(_) => self.queue(call),
            Slot::Queued => Err(ScriptError::Running),
            Slot::Done(_, outcome) => outcome.clone(),
        })
    }

    fn queue(&mut self, call: Call<'_>) -> Outcome {
        let hash = self.hash(call);
        let slots = self.by_script.entry(call.script.clone()).or_default();
        let queued = slots.values().filter(|slot| matches!(slot, Slot::Queued)).count();
        if queued >= MAX_QUEUED_PER_SCRIPT {
            slots.insert(hash, Slot::Waiting(Instant::now()));
            return Err(ScriptError::Running);
        }
        let job = Job {
            script: call.script.clone(),
            operation: call.operation,
            arguments: call.arguments.iter().copied().cloned().collect(),
            hash,
        };
        if self.jobs.get_or_insert_with(start_thread).send(job).is_ok() {
            slots.insert(hash, Slot::Queued);
        } else {
            self.jobs = None;
        }
        Err(ScriptError::Running)
    }

    fn finish(&mut self, job: Job, outcome: Outcome) {
        let slots = self.by_script.entry(job.script).or_default();
        slots.insert(job.hash, Slot::Done(Instant::now(), outcome));
        self.by_script.retain(|_, slots| {
            slots.retain(|_, slot| match slot {
                Slot::Waiting(since) | Slot::Done(since, _) => since.elapsed() < KEPT_FOR,
                Slot::Queued => true,
            });
            !slots.is_empty()
        });
    }
}

/// If no thread can be started, the first job finds the channel closed.
fn start_thread() -> mpsc::Sender<Job> {
    let (sender, jobs) = mpsc::channel::<Job>();
    let _ = std::thread::Builder::new().name("slow scripts".into()).spawn(move || {
        for job in jobs {
            let arguments: Vec<_> = job.arguments.iter().collect();
            let call =
                Call { script: &job.script, operation: job.operation, arguments: &arguments };
            let outcome = sandbox::call(call);
            slow_calls().finish(job, outcome);
        }
    });
    sender
}
