//! A local copy of some objects of one kind, kept current by a watch.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use kube::{Client, Resource};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;
use towline_connect::RequestError;
use tracing::Instrument;

use crate::{
    Key, Objects, Queue, Unreadable, follow, lock,
    projection::{self, Projection},
    store::Store,
};

/// Which objects of a kind. The default is all of them, whole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scope {
    pub namespace: String,
    pub labels: String,
    pub fields: String,
    pub metadata_only: bool,
    /// Show `managedFields` to a cache's projection.
    pub with_managers: bool,
}

impl Scope {
    pub fn namespace(namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..Self::default() }
    }

    pub fn labels(selector: impl Into<String>) -> Self {
        Self { labels: selector.into(), ..Self::default() }
    }

    /// One object, or with no namespace, that name in every namespace.
    pub fn named(key: &Key) -> Self {
        let name = key.name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        Self { fields: format!("metadata.name={name}"), ..Self::namespace(&key.namespace) }
    }

    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }
}

#[derive(Clone, Debug)]
pub enum Health {
    Starting,
    /// The contents have followed the server without a break since then.
    Live {
        since: Instant,
    },
    /// The contents are the last that were known.
    Failing(RequestError),
}

/// A part of a projection that is kept current, and whose change is no event.
#[derive(Debug)]
pub struct Quiet<T>(pub T);

impl<T> PartialEq for Quiet<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// The watch stops when the last clone is dropped.
pub struct Cache<T> {
    shared: Arc<Shared<T>>,
    _task: Arc<AbortOnDropHandle<()>>,
}

impl<T> Clone for Cache<T> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), _task: self._task.clone() }
    }
}

pub(crate) type Listener<T> = Box<dyn Fn(&Key, Option<&T>, Option<&T>) + Send + Sync>;

pub(crate) struct Shared<T> {
    pub(crate) objects: Objects,
    pub(crate) scope: Scope,
    pub(crate) store: Mutex<Store<T>>,
    pub(crate) health: watch::Sender<Health>,
    pub(crate) synced: watch::Sender<bool>,
    pub(crate) suspended: watch::Sender<bool>,
    pub(crate) changes: watch::Sender<()>,
    pub(crate) projection: Projection<T>,
    pub(crate) listeners: Mutex<Vec<Listener<T>>>,
    /// Objects on which the projection or a listener panicked, as the listeners last knew them.
    pub(crate) panicked: Mutex<HashMap<Key, Option<Arc<T>>>>,
    pub(crate) first_panic: Notify,
    pub(crate) retries: Queue<Key>,
}

impl<K> Cache<K>
where
    K: Resource<DynamicType = ()> + DeserializeOwned + PartialEq + Send + Sync + 'static,
{
    /// Values in a status that cannot be decoded are left out. One anywhere else makes the object
    /// unreadable, until it is being deleted.
    pub fn of(client: &Client, scope: Scope) -> Self {
        Self::typed(Objects::of::<K>(client), scope)
    }
}

impl<K: DeserializeOwned + PartialEq + Send + Sync + 'static> Cache<K> {
    /// As [`Self::of`], for a kind that shares its type with another.
    pub fn typed(objects: Objects, scope: Scope) -> Self {
        Self::with(objects, scope, Projection::typed())
    }

    /// Any value that cannot be decoded is left out, so that no object can hide.
    pub fn typed_partial(objects: Objects, scope: Scope) -> Self {
        Self::with(objects, scope, Projection::typed().with_gaps())
    }
}

impl<T: PartialEq + Send + Sync + 'static> Cache<T> {
    /// `project` reduces each object to what its reader needs. Only a change of that is an event.
    pub fn start(objects: Objects, scope: Scope, project: fn(Value) -> Option<T>) -> Self {
        Self::with(objects, scope, Projection::of(project))
    }

    /// As [`Self::start`], but `project` also gets objects that are too deep, without their
    /// deepest parts.
    pub fn start_partial(objects: Objects, scope: Scope, project: fn(Value) -> Option<T>) -> Self {
        Self::with(objects, scope, Projection::of(project).with_gaps())
    }

    fn with(objects: Objects, scope: Scope, projection: Projection<T>) -> Self {
        let shared = Arc::new(Shared {
            retries: Queue::of(&objects),
            objects: objects.with_managers(scope.with_managers),
            scope,
            store: Mutex::new(Store::new()),
            health: watch::Sender::new(Health::Starting),
            synced: watch::Sender::new(false),
            suspended: watch::Sender::new(false),
            changes: watch::Sender::new(()),
            projection,
            listeners: Mutex::default(),
            panicked: Mutex::default(),
            first_panic: Notify::new(),
        });
        let task = projection::isolate(shared.clone(), follow::run);
        let task = tokio::spawn(task.in_current_span());
        Self { shared, _task: Arc::new(AbortOnDropHandle::new(task)) }
    }

    pub fn objects(&self) -> &Objects {
        &self.shared.objects
    }

    /// Waits for the first complete list. Before it, absence means nothing.
    pub async fn synced(&self) {
        let _ = self.shared.synced.subscribe().wait_for(|synced| *synced).await;
    }

    /// Whether the contents follow the server, once the first attempt to watch it has ended.
    pub async fn is_current(&self) -> bool {
        let mut health = self.health();
        let settled = health.wait_for(|health| !matches!(health, Health::Starting)).await;
        settled.is_ok_and(|health| matches!(*health, Health::Live { .. }))
    }

    /// Closes the watch and keeps the contents, or lists and watches again.
    pub fn suspend(&self, suspended: bool) {
        self.shared.suspended.send_replace(suspended);
    }

    pub fn health(&self) -> watch::Receiver<Health> {
        self.shared.health.subscribe()
    }

    pub fn live_since(&self) -> Option<Instant> {
        match *self.shared.health.borrow() {
            Health::Live { since } => Some(since),
            _ => None,
        }
    }

    pub fn get(&self, key: &Key) -> Option<Arc<T>> {
        lock(&self.shared.store).entries().get(key)?.value.clone()
    }

    /// Unlike a miss from [`Self::get`], this is false before the first list, and for an object
    /// that cannot be read.
    pub fn is_absent(&self, key: &Key) -> bool {
        *self.shared.synced.borrow() && !lock(&self.shared.store).entries().contains_key(key)
    }

    /// The objects that cannot be read, or not in full.
    pub fn unreadable(&self) -> Vec<(Key, Unreadable)> {
        let store = lock(&self.shared.store);
        let entries = store.entries().iter();
        entries.filter_map(|(key, entry)| Some((key.clone(), *entry.gap.clone()?))).collect()
    }

    pub fn all(&self) -> Vec<(Key, Arc<T>)> {
        let store = lock(&self.shared.store);
        store
            .entries()
            .iter()
            .filter_map(|(key, e)| Some((key.clone(), e.value.clone()?)))
            .collect()
    }

    pub fn values(&self) -> Vec<Arc<T>> {
        lock(&self.shared.store)
            .entries()
            .values()
            .filter_map(|entry| entry.value.clone())
            .collect()
    }

    /// `visit` must not use this cache.
    pub fn each(&self, mut visit: impl FnMut(&Key, &T)) {
        let store = lock(&self.shared.store);
        store
            .entries()
            .iter()
            .filter_map(|(key, entry)| Some((key, entry.value.as_deref()?)))
            .for_each(|(key, value)| visit(key, value));
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<(Key, Arc<T>)> {
        let store = lock(&self.shared.store);
        let entries = store.entries().range(Key::new(namespace, "")..);
        (entries.take_while(|(key, _)| key.namespace == namespace))
            .filter_map(|(key, entry)| Some((key.clone(), entry.value.clone()?)))
            .collect()
    }

    /// Calls `listener` with the old and the new value, for what is held now and on each change.
    pub fn on_change(
        &self,
        listener: impl Fn(&Key, Option<&T>, Option<&T>) + Send + Sync + 'static,
    ) {
        let mut listeners = lock(&self.shared.listeners);
        let listener: Listener<T> = Box::new(listener);
        for (key, value) in self.all() {
            self.shared.tell(&listener, &key, &None, Some(&value));
        }
        listeners.push(listener);
    }

    /// Waits until `check`, given the object as it changes, returns something.
    pub async fn until<R>(
        &self,
        key: &Key,
        mut check: impl FnMut(Option<Arc<T>>) -> Option<R>,
    ) -> R {
        self.synced().await;
        let mut changes = self.shared.changes.subscribe();
        loop {
            if let Some(result) = check(self.get(key)) {
                return result;
            }
            let _ = changes.changed().await;
        }
    }

    /// Takes in what the server answered to a request, so that the next reconcile doesn't act on
    /// the state before it. The object must be in this cache's scope.
    pub fn absorb(&self, object: Value) -> Option<Arc<T>> {
        let (key, entry) = self.shared.entry(object);
        let value = entry.value.clone();
        let change = lock(&self.shared.store).absorb(key, entry);
        self.shared.announce(change);
        value
    }
}
