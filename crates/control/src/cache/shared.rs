//! What a cache's readers and its watch share, and how a change reaches the listeners.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, atomic::AtomicBool},
};

use serde_json::Value;
use tokio::sync::{Notify, watch};

use super::{
    projection::{Projected, Projection},
    shared_list::SharedList,
    store::{Change, Entry, Store},
    unanswered::UnansweredWrites,
    value::CachedValue,
};
use crate::{
    Health, Key, Objects, Partial, Queue, Scope, Unreadable, events::Event, json, lock, metrics,
    panics,
};

/// Stands for all caches in the log and in metrics.
pub(super) const CONTROLLER: &str = "cache";

pub(crate) type Listener =
    Box<dyn Fn(&Key, Option<&dyn CachedValue>, Option<&dyn CachedValue>) + Send + Sync>;

pub(crate) struct Shared {
    pub(crate) objects: Objects,
    pub(crate) scope: Scope,
    pub(crate) store: Mutex<Store>,
    pub(crate) health: watch::Sender<Health>,
    pub(crate) synced: watch::Sender<bool>,
    pub(crate) suspended: watch::Sender<bool>,
    pub(crate) must_relist: tokio::sync::Notify,
    pub(crate) changes: watch::Sender<()>,
    pub(crate) projection: Projection,
    pub(crate) listeners: Mutex<Vec<Listener>>,
    /// Objects on which the projection or a listener panicked, as the listeners last knew them.
    pub(crate) panicked: Mutex<HashMap<Key, Option<Arc<dyn CachedValue>>>>,
    pub(crate) first_panic: Notify,
    pub(crate) retries: Queue<Key>,
    pub(crate) unanswered: UnansweredWrites,
    pub(crate) avoids_large_echoes: AtomicBool,
    pub(crate) may_be_unserved: AtomicBool,
    pub(crate) first_list: Mutex<Option<SharedList>>,
}

impl Shared {
    pub(crate) fn entry(&self, object: Value) -> (Key, Entry) {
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

    pub(super) fn read(&self, mut object: Value) -> Projected {
        // Often half of an object, and seldom needed from a cache.
        if !self.scope.with_managers {
            json::map_at(&mut object, &["metadata"]).remove("managedFields");
        }
        self.projection.read(object)
    }

    fn report_gap(&self, key: &Key, entry: &Entry) {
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
        let event = Event::warning("Unreadable", format_args!("This object {outcome}: {gap}."));
        event.record_on(&self.objects.object_ref(key));
    }

    pub(crate) fn announce(&self, changes: impl IntoIterator<Item = Change>) {
        for Change { key, old, new } in changes {
            for listener in lock(&self.listeners).iter() {
                self.tell(listener, &key, &old, new.as_deref());
            }
            self.changes.send_replace(());
        }
    }

    pub(crate) fn tell(
        &self,
        listener: &Listener,
        key: &Key,
        old: &Option<Arc<dyn CachedValue>>,
        new: Option<&dyn CachedValue>,
    ) {
        if panics::catch(|| listener(key, old.as_deref(), new)).is_err() {
            self.retry_later(key, old.clone());
        }
    }

    fn retry_later(&self, key: &Key, known: Option<Arc<dyn CachedValue>>) {
        metrics::count_panics(CONTROLLER, 1);
        lock(&self.panicked).entry(key.clone()).or_insert(known);
        self.retries.add(key.clone());
        self.first_panic.notify_one();
    }
}

pub(super) fn entry(version: u64, read: Projected) -> Entry {
    match read {
        Ok(Partial { object, gap }) => {
            Entry { version, value: Some(object), gap: gap.map(Box::new) }
        }
        Err(gap) => Entry { version, value: None, gap: Some(Box::new(gap)) },
    }
}

pub(super) fn version_of(object: &Value) -> u64 {
    json::metadata(object, "resourceVersion").parse().unwrap_or(0)
}
