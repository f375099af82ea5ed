//! Runs reconciles: one at a time for a key, a bounded number in all, and again after a failure.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    convert::Infallible,
    fmt::Display,
    hash::Hash,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

use crate::{Backoff, Failure, lock, vitals};

const RETRY_CAP: Duration = Duration::from_secs(10);
const FAR_FUTURE: Duration = Duration::from_secs(365 * 24 * 3600);

/// When to look at a key again, besides its next event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Next {
    After(Duration),
    Idle,
}

pub struct Queue<K>(Arc<(Mutex<State<K>>, Notify)>);

struct State<K> {
    ready: VecDeque<K>,
    /// Those in `ready`, and running ones that must run again.
    wanted: HashSet<K>,
    running: HashSet<K>,
    timers: BTreeSet<(Instant, K)>,
    due: HashMap<K, Instant>,
}

impl<K> Clone for Queue<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        let state = State {
            ready: VecDeque::new(),
            wanted: HashSet::new(),
            running: HashSet::new(),
            timers: BTreeSet::new(),
            due: HashMap::new(),
        };
        Self(Arc::new((Mutex::new(state), Notify::new())))
    }
}

impl<K: Clone + Ord + Hash + Display> Queue<K> {
    pub fn add(&self, key: K) {
        lock(&self.0.0).add(key);
        self.0.1.notify_one();
    }

    /// Runs until dropped. `subject` names the controller in the log and in metrics.
    pub async fn run<F>(
        &self,
        subject: &'static str,
        workers: usize,
        reconcile: impl Fn(K) -> F,
    ) -> Infallible
    where
        F: Future<Output = Result<Next, Failure>>,
    {
        let (state, wake) = &*self.0;
        let mut running = FuturesUnordered::new();
        let mut failures: HashMap<K, Backoff> = HashMap::new();
        loop {
            let next_timer = lock(state).fire_timers(Instant::now());
            while running.len() < workers {
                let Some(key) = lock(state).start() else { break };
                let (pass, started) = (reconcile(key.clone()), Instant::now());
                running.push(async move {
                    let outcome = pass.await;
                    vitals::note_reconcile(subject, outcome.is_ok(), started.elapsed());
                    (key, outcome)
                });
            }
            vitals::note_depth(subject, lock(state).ready.len());
            let (key, outcome) = tokio::select! {
                Some(finished) = running.next() => finished,
                () = wake.notified() => continue,
                () = sleep_until(next_timer) => continue,
            };
            let next = match outcome {
                Ok(next) => {
                    failures.remove(&key);
                    next
                }
                Err(failure) => {
                    let backoff = failures.entry(key.clone()).or_insert(Backoff::up_to(RETRY_CAP));
                    // A conflict only means that an event is on its way.
                    if !failure.cause.is_conflict() && backoff.is_news(&failure) {
                        tracing::warn!(name = %key, "{subject}: {failure}");
                    }
                    Next::After(backoff.next_wait())
                }
            };
            lock(state).finish(key, next);
        }
    }
}

impl<K: Clone + Ord + Hash> State<K> {
    fn add(&mut self, key: K) {
        if self.wanted.insert(key.clone()) && !self.running.contains(&key) {
            self.ready.push_back(key);
        }
    }

    fn start(&mut self) -> Option<K> {
        let key = self.ready.pop_front()?;
        self.wanted.remove(&key);
        self.running.insert(key.clone());
        if let Some(due) = self.due.remove(&key) {
            self.timers.remove(&(due, key.clone()));
        }
        Some(key)
    }

    fn finish(&mut self, key: K, next: Next) {
        self.running.remove(&key);
        if self.wanted.contains(&key) {
            self.ready.push_back(key);
        } else if let Next::After(wait) = next {
            let due = Instant::now() + wait.min(FAR_FUTURE);
            self.due.insert(key.clone(), due);
            self.timers.insert((due, key));
        }
    }

    /// Returns when the next one is due.
    fn fire_timers(&mut self, now: Instant) -> Instant {
        while let Some((due, key)) = self.timers.first().cloned() {
            if due > now {
                return due;
            }
            self.timers.pop_first();
            self.add(key);
        }
        now + FAR_FUTURE
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{sleep, timeout};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// The key and the second at which each pass began. A pass takes one second.
    async fn passes(
        queue: &Queue<u8>,
        workers: usize,
        outcome: impl Fn(usize) -> Result<Next, Failure>,
    ) -> Vec<(u8, u64)> {
        let (start, seen) = (Instant::now(), Mutex::new(Vec::new()));
        let run = queue.run("test", workers, |key| {
            lock(&seen).push((key, start.elapsed().as_secs()));
            let outcome = outcome(lock(&seen).len());
            async {
                sleep(SECOND).await;
                outcome
            }
        });
        let _ = timeout(100 * SECOND, run).await;
        seen.into_inner().unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn events_are_merged_and_workers_bounded() {
        let queue = Queue::default();
        [1, 2, 1, 3].into_iter().for_each(|key| queue.add(key));
        assert_eq!(passes(&queue, 2, |_| Ok(Next::Idle)).await, [(1, 0), (2, 0), (3, 1)]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_event_during_a_pass_runs_after_it() {
        let queue = Queue::default();
        queue.add(1);
        let seen = passes(&queue, 2, |pass| {
            if pass == 1 {
                queue.add(1);
            }
            Ok(Next::Idle)
        });
        assert_eq!(seen.await, [(1, 0), (1, 1)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_timer_or_a_failure_brings_a_key_back() {
        let queue = Queue::default();
        queue.add(1);
        let seen = passes(&queue, 1, |pass| match pass {
            1 => Ok(Next::After(30 * SECOND)),
            2 => Err(Failure::new("test", "fault")),
            _ => Ok(Next::Idle),
        });
        assert_eq!(seen.await, [(1, 0), (1, 31), (1, 32)]);
    }
}
