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

use crate::{
    Backoff, Failure, Key, Objects, Panic, catch_panic, events, lock,
    panics::{self, Unresolved},
    vitals,
};

const RETRY_CAP: Duration = Duration::from_secs(10);
const PANIC_RETRY_CAP: Duration = Duration::from_secs(300);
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
    object_of: Option<ObjectOf<K>>,
}

type ObjectOf<K> = Arc<dyn Fn(&K) -> Option<(Objects, Key)> + Send + Sync>;

/// A key whose last reconcile panicked.
struct Panicking {
    backoff: Backoff,
    shown: Option<Unresolved>,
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
            object_of: None,
        };
        Self(Arc::new((Mutex::new(state), Notify::new())))
    }
}

impl Queue<Key> {
    /// Each key is the place of one of `objects`.
    pub fn of(objects: &Objects) -> Self {
        let (queue, objects) = (Self::default(), objects.clone());
        queue.set_object_of(move |key| Some((objects.clone(), key.clone())));
        queue
    }
}

impl Queue<String> {
    /// Each key is the name of one of `objects` in that namespace.
    pub fn of_names(objects: &Objects, namespace: &str) -> Self {
        let (queue, objects, namespace) = (Self::default(), objects.clone(), namespace.to_owned());
        queue.set_object_of(move |name| Some((objects.clone(), Key::new(&namespace, name))));
        queue
    }
}

impl<K: Clone + Ord + Hash + Display> Queue<K> {
    /// Says which object a key stands for. A panic in its reconcile is recorded there as an Event.
    pub fn set_object_of(
        &self,
        object_of: impl Fn(&K) -> Option<(Objects, Key)> + Send + Sync + 'static,
    ) {
        lock(&self.0.0).object_of = Some(Arc::new(object_of));
    }

    pub fn add(&self, key: K) {
        lock(&self.0.0).add(key);
        self.0.1.notify_one();
    }

    /// Runs until dropped. `subject` names the controller in the log and in metrics. A panic in a
    /// reconcile fails only its key.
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
        let mut panicking: HashMap<K, Panicking> = HashMap::new();
        vitals::note_panics(subject, 0);
        loop {
            let next_timer = lock(state).fire_timers(Instant::now());
            while running.len() < workers {
                let Some(key) = lock(state).start() else { break };
                let started = Instant::now();
                let pass = panics::catch(|| reconcile(key.clone()));
                running.push(async move {
                    let outcome = async { catch_panic(pass?).await }.await;
                    let succeeded = matches!(outcome, Ok(Ok(_)));
                    vitals::note_reconcile(subject, succeeded, started.elapsed());
                    (key, outcome)
                });
            }
            vitals::note_depth(subject, lock(state).ready.len());
            let (key, outcome) = tokio::select! {
                Some(finished) = running.next() => finished,
                () = wake.notified() => continue,
                () = sleep_until(next_timer) => continue,
            };
            if outcome.is_ok() {
                panicking.remove(&key);
            }
            let next = match outcome {
                Ok(Ok(next)) => {
                    failures.remove(&key);
                    next
                }
                Ok(Err(failure)) => {
                    let backoff = failures.entry(key.clone()).or_insert(Backoff::up_to(RETRY_CAP));
                    // A conflict only means that an event is on its way.
                    if !failure.cause.is_conflict() && backoff.is_news(&failure) {
                        tracing::warn!(name = %key, "{subject}: {failure}");
                    }
                    Next::After(backoff.next_wait())
                }
                Err(panic) => {
                    vitals::note_panics(subject, 1);
                    let record = panicking.entry(key.clone()).or_insert_with(|| Panicking {
                        backoff: Backoff::up_to(PANIC_RETRY_CAP),
                        shown: None,
                    });
                    record.shown.replace(Unresolved::new(subject, &panic));
                    if record.backoff.is_news(&panic) {
                        self.report(subject, &key, &panic);
                    }
                    Next::After(record.backoff.next_wait())
                }
            };
            lock(state).finish(key, next);
        }
    }

    fn report(&self, subject: &str, key: &K, panic: &Panic) {
        tracing::error!(name = %key, "{subject}: {panic}; other objects are not affected");
        let object_of = lock(&self.0.0).object_of.clone();
        if let Some((objects, key)) = object_of.and_then(|object_of| object_of(key)) {
            let note = format!(
                "The {subject} controller has an {panic}. This is a bug in Towline. It will try again."
            );
            events::warn(&objects, &key, "InternalError", &note);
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

    #[tokio::test(start_paused = true)]
    async fn a_panic_fails_only_its_key_and_is_tried_again_ever_less_often() {
        let queue = Queue::default();
        [1, 2].into_iter().for_each(|key: u8| queue.add(key));
        let seen = Mutex::new(Vec::new());
        let run = queue.run("panicky", 1, async |key| {
            lock(&seen).push(key);
            sleep(SECOND / 100).await;
            assert_ne!(key, 1);
            Ok(Next::After(10 * SECOND))
        });
        let is_shown = || panics::unresolved().iter().any(|line| line.starts_with("panicky: 1 "));
        tokio::select! {
            never = run => match never {},
            () = sleep(95 * SECOND) => {}
            () = async { sleep(SECOND).await; assert!(is_shown()); std::future::pending().await } => {}
        }
        let count = |key| lock(&seen).iter().filter(|seen| **seen == key).count();
        assert!((10..=11).contains(&count(1)), "{}", count(1));
        assert_eq!(count(2), 10);
        assert!(!is_shown());
    }
}
