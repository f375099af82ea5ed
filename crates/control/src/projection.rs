//! How a cache reads an object and tells its listeners, and what it does when either fails.

use std::{convert::Infallible, sync::Arc};

use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::sleep;
use towline_connect::RequestError;

use crate::{
    Backoff, Failure, Health, Key, Next, Partial, Step, Unreadable,
    cache::{Listener, Shared},
    catch_panic, decode, events, json, lock,
    panics::{self, Unresolved},
    relist,
    store::{Change, Entry},
    vitals,
};

/// Stands for all caches in the log and in metrics.
const CONTROLLER: &str = "cache";

pub(crate) struct Projection<T> {
    reader: Reader<T>,
    /// Whether an object with parts missing is still given to the cache's readers.
    allows_gaps: bool,
}

enum Reader<T> {
    Typed(fn(Value) -> Result<Partial<T>, Unreadable>),
    Custom(fn(Value) -> Option<T>),
}

impl<T> Projection<T> {
    pub(crate) fn of(project: fn(Value) -> Option<T>) -> Self {
        Self { reader: Reader::Custom(project), allows_gaps: false }
    }

    pub(crate) fn typed() -> Self
    where
        T: DeserializeOwned,
    {
        Self { reader: Reader::Typed(decode::partial), allows_gaps: false }
    }

    pub(crate) fn with_gaps(self) -> Self {
        Self { allows_gaps: true, ..self }
    }

    fn read(&self, object: Value) -> Result<Partial<T>, Unreadable> {
        // The finalizers of an object that is being deleted must come off, whatever else it holds.
        let allows_gaps = self.allows_gaps || json::is_terminating(&object);
        let partial = match self.reader {
            Reader::Typed(decode) => decode(object)?,
            Reader::Custom(project) => {
                let gap = decode::is_outline(&object).then_some(Unreadable::TooDeep);
                let object = project(object).ok_or(gap.clone().unwrap_or(Unreadable::Malformed))?;
                Partial { object, gap }
            }
        };
        match partial.gap {
            Some(gap) if !allows_gaps => Err(gap),
            _ => Ok(partial),
        }
    }
}

impl<T: PartialEq> Shared<T> {
    pub(crate) fn entry(&self, object: Value) -> (Key, Entry<T>) {
        let key = Key::of_json(&object);
        let version = version_of(&object);
        let read = panics::catch(|| self.read(object)).unwrap_or_else(|panic| {
            let known = lock(&self.store).entries().get(&key).and_then(|held| held.value.clone());
            self.retry_later(&key, known);
            Err(Unreadable::Panic(panic))
        });
        let entry = entry(version, read);
        self.report_gap(&key, &entry);
        (key, entry)
    }

    fn read(&self, mut object: Value) -> Result<Partial<T>, Unreadable> {
        // Often half of an object, and seldom needed from a cache.
        if !self.scope.with_managers {
            json::map_at(&mut object, &["metadata"]).remove("managedFields");
        }
        self.projection.read(object)
    }

    fn report_gap(&self, key: &Key, entry: &Entry<T>) {
        // A panic is reported by its retry.
        let Some(gap) = entry.gap.as_ref().filter(|gap| !matches!(***gap, Unreadable::Panic(_)))
        else {
            return;
        };
        if lock(&self.store).entries().get(key).is_some_and(|held| held.gap == entry.gap) {
            return;
        }
        let outcome = if entry.value.is_some() { "is read only in part" } else { "is left alone" };
        tracing::warn!("{} {key} {outcome}: {gap}", self.objects.plural());
        events::warn(&self.objects, key, "Unreadable", &format!("This object {outcome}: {gap}."));
    }

    pub(crate) fn announce(&self, changes: impl IntoIterator<Item = Change<T>>) {
        for Change { key, old, new } in changes {
            for listener in lock(&self.listeners).iter() {
                self.tell(listener, &key, &old, new.as_deref());
            }
            self.changes.send_replace(());
        }
    }

    pub(crate) fn tell(
        &self,
        listener: &Listener<T>,
        key: &Key,
        old: &Option<Arc<T>>,
        new: Option<&T>,
    ) {
        if panics::catch(|| listener(key, old.as_deref(), new)).is_err() {
            self.retry_later(key, old.clone());
        }
    }

    fn retry_later(&self, key: &Key, known: Option<Arc<T>>) {
        vitals::note_panics(CONTROLLER, 1);
        lock(&self.panicked).entry(key.clone()).or_insert(known);
        self.retries.add(key.clone());
        self.first_panic.notify_one();
    }

    /// Reads an object again, and repeats its event. The queue catches and reports a new panic.
    async fn retry(&self, key: Key) -> Result<Next, Failure> {
        let is_unread =
            |entry: &Entry<T>| matches!(entry.gap.as_deref(), Some(Unreadable::Panic(_)));
        if lock(&self.store).entries().get(&key).is_some_and(is_unread) {
            // A role that allows the watch allows a list, but maybe no get.
            let scope = relist::narrowed(&self.scope, &key);
            let mut found = None;
            let listed = self.objects.list(&scope, |object| found = Some(object)).await;
            listed.step(format_args!("read {} {key} again", self.objects.plural()))?;
            if let Some(object) = found {
                let entry = entry(version_of(&object), self.read(object));
                lock(&self.store).replace(key.clone(), entry);
            }
        }
        let old = lock(&self.panicked).get(&key).cloned().flatten();
        let new = lock(&self.store).entries().get(&key).and_then(|held| held.value.clone());
        for listener in lock(&self.listeners).iter() {
            listener(&key, old.as_deref(), new.as_deref());
        }
        self.changes.send_replace(());
        lock(&self.panicked).remove(&key);
        Ok(Next::Idle)
    }
}

/// Runs a cache's watch, again after a panic, beside the retries of single objects.
pub(crate) async fn isolate<T: PartialEq, F: Future<Output = ()>>(
    cache: Arc<Shared<T>>,
    follow: impl Fn(Arc<Shared<T>>) -> F,
) {
    vitals::note_panics(CONTROLLER, 0);
    let watch = async {
        let mut backoff = Backoff::default();
        while let Err(panic) = catch_panic(follow(cache.clone())).await {
            vitals::note_panics(CONTROLLER, 1);
            cache.health.send_replace(Health::Failing(RequestError::Other(panic.to_string())));
            if backoff.is_news(&panic) {
                tracing::error!("cannot watch {}: {panic}", cache.objects.plural());
            }
            let _shown = Unresolved::new(CONTROLLER, &panic);
            sleep(backoff.next_wait()).await;
        }
    };
    let retry = async {
        cache.first_panic.notified().await;
        // Boxed, so that the caches that never panic don't carry its state.
        let never: Infallible =
            Box::pin(cache.retries.run(CONTROLLER, 1, |key| cache.retry(key))).await;
        match never {}
    };
    tokio::select! {
        () = watch => {}
        () = retry => {}
    }
}

fn entry<T>(version: u64, read: Result<Partial<T>, Unreadable>) -> Entry<T> {
    match read {
        Ok(Partial { object, gap }) => {
            Entry { version, value: Some(Arc::new(object)), gap: gap.map(Box::new) }
        }
        Err(gap) => Entry { version, value: None, gap: Some(Box::new(gap)) },
    }
}

fn version_of(object: &Value) -> u64 {
    json::metadata(object, "resourceVersion").parse().unwrap_or(0)
}
