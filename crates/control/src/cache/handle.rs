//! What the readers of a cache hold.

use std::{
    marker::PhantomData,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use kube::{Client, Resource};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    lifetime,
    projection::Projection,
    retries,
    shared::{Listener, Shared},
    shared_list::SharedList,
    store::{Entry, Store},
    unanswered::UnansweredWrites,
    value::CachedValue,
};
use crate::{Health, Key, ObjectRef, Objects, Queue, Scope, Unreadable, lock};

/// A part of a projection that is kept current, and whose change is no event.
#[derive(Debug, Default)]
pub struct Quiet<T>(pub T);

impl<T> PartialEq for Quiet<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// The watch stops when the last clone is dropped.
pub struct Cache<T> {
    pub(super) shared: Arc<Shared>,
    _task: Arc<AbortOnDropHandle<()>>,
    projected: PhantomData<Arc<T>>,
}

impl<T> Clone for Cache<T> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), _task: self._task.clone(), projected: PhantomData }
    }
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
        Self::with(objects, scope, Projection::typed::<K>())
    }

    /// Any value that cannot be decoded is left out, so that no object can hide.
    pub fn typed_partial(objects: Objects, scope: Scope) -> Self {
        Self::with(objects, scope, Projection::typed::<K>().with_gaps())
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

    fn with(objects: Objects, scope: Scope, projection: Projection) -> Self {
        let (shared, task) = start_watch(objects, scope, projection);
        Self { shared, _task: Arc::new(task), projected: PhantomData }
    }

    /// A watch sends the whole object back after each of our writes. Once such an echo is large,
    /// this cache watches metadata alone, until someone else changes an object. That change then
    /// costs a round trip more, so it suits objects that mostly we write.
    pub fn avoid_large_echoes(&self) {
        self.shared.avoids_large_echoes.store(true, Relaxed);
    }

    /// While the server does not serve the kind, the cache is live and empty. It is for a kind that an
    /// earlier release did not install. Call it before the first await.
    #[must_use]
    pub fn empty_if_unserved(self) -> Self {
        self.shared.may_be_unserved.store(true, Relaxed);
        self
    }

    /// Takes its first contents from a list that it shares with others. Call it before the first await.
    #[must_use]
    pub fn filled_from(self, list: &SharedList) -> Self {
        *lock(&self.shared.first_list) = Some(list.clone());
        self
    }

    pub fn objects(&self) -> &Objects {
        &self.shared.objects
    }

    /// Names one of its objects, for an Event.
    pub fn object_ref(&self, key: &Key) -> ObjectRef {
        self.objects().object_ref(key)
    }

    /// Waits for the first complete list. Before it, absence means nothing.
    pub async fn synced(&self) {
        let _ = self.shared.synced.subscribe().wait_for(|synced| *synced).await;
    }

    /// Whether it has ever had a complete list.
    pub fn has_listed(&self) -> bool {
        *self.shared.synced.borrow()
    }

    /// Whether the contents follow the server, once the first attempt to watch it has ended.
    pub async fn is_current(&self) -> bool {
        let mut health = self.health();
        let settled = health.wait_for(|health| !matches!(health, Health::Starting)).await;
        settled.is_ok_and(|health| health.is_live())
    }

    /// As [`Self::is_current`], with the cause if it is not.
    pub async fn check_current(&self) -> Result<(), towline_connect::RequestError> {
        self.is_current().await;
        match &*self.shared.health.borrow() {
            Health::Failing(cause) => Err(cause.clone()),
            _ => Ok(()),
        }
    }

    /// Closes the watch and keeps the contents, or lists and watches again.
    pub fn suspend(&self, suspended: bool) {
        self.shared.suspended.send_replace(suspended);
    }

    /// Lists everything again. A watch can resume on a restored server, and miss what went back.
    pub fn relist(&self) {
        if !*self.shared.suspended.borrow() {
            self.shared.health.send_replace(Health::Starting);
            self.shared.must_relist.notify_one();
        }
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
        lock(&self.shared.store).entries().get(key)?.typed()
    }

    /// Unlike a miss from [`Self::get`], this is false before the first list, and for an object
    /// that cannot be read.
    pub fn is_absent(&self, key: &Key) -> bool {
        *self.shared.synced.borrow() && !lock(&self.shared.store).entries().contains_key(key)
    }

    /// Why an object cannot be read, or not in full.
    pub fn why_unreadable(&self, key: &Key) -> Option<Unreadable> {
        lock(&self.shared.store).entries().get(key)?.gap.as_deref().cloned()
    }

    /// The objects that cannot be read, or not in full.
    pub fn unreadable(&self) -> Vec<(Key, Unreadable)> {
        let store = lock(&self.shared.store);
        let entries = store.entries().iter();
        entries.filter_map(|(key, entry)| Some((key.clone(), *entry.gap.clone()?))).collect()
    }

    pub fn all(&self) -> Vec<(Key, Arc<T>)> {
        let store = lock(&self.shared.store);
        store.entries().iter().filter_map(|(key, e)| Some((key.clone(), e.typed()?))).collect()
    }

    pub fn values(&self) -> Vec<Arc<T>> {
        let store = lock(&self.shared.store);
        let mut values = Vec::with_capacity(store.entries().len());
        values.extend(store.entries().values().filter_map(Entry::typed));
        values
    }

    /// `visit` must not use this cache.
    pub fn each(&self, mut visit: impl FnMut(&Key, &T)) {
        let store = lock(&self.shared.store);
        store
            .entries()
            .iter()
            .filter_map(|(key, entry)| Some((key, entry.value.as_deref()?.as_type()?)))
            .for_each(|(key, value)| visit(key, value));
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<(Key, Arc<T>)> {
        let store = lock(&self.shared.store);
        let entries = store.entries().range(Key::new(namespace, "")..);
        (entries.take_while(|(key, _)| key.namespace == namespace))
            .filter_map(|(key, entry)| Some((key.clone(), entry.typed()?)))
            .collect()
    }

    /// Calls `listener` with the old and the new value, for what is held now and on each change.
    pub fn on_change(
        &self,
        listener: impl Fn(&Key, Option<&T>, Option<&T>) + Send + Sync + 'static,
    ) {
        let mut listeners = lock(&self.shared.listeners);
        let listener = untyped(listener);
        for (key, value) in self.all() {
            self.shared.tell(&listener, &key, &None, Some(&*value));
        }
        listeners.push(listener);
    }

    /// As [`Self::on_change`], but not for what is held now.
    pub fn on_later_change(
        &self,
        listener: impl Fn(&Key, Option<&T>, Option<&T>) + Send + Sync + 'static,
    ) {
        lock(&self.shared.listeners).push(untyped(listener));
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
        let value = entry.typed();
        let change = lock(&self.shared.store).absorb(key, entry);
        self.shared.announce(change);
        value
    }
}

fn start_watch(
    objects: Objects,
    scope: Scope,
    projection: Projection,
) -> (Arc<Shared>, AbortOnDropHandle<()>) {
    let shared = Arc::new(Shared {
        retries: Queue::default(),
        objects: objects.with_managers(scope.with_managers),
        scope,
        store: Mutex::new(Store::new()),
        health: watch::Sender::new(Health::Starting),
        synced: watch::Sender::new(false),
        suspended: watch::Sender::new(false),
        must_relist: Default::default(),
        changes: watch::Sender::new(()),
        projection,
        listeners: Mutex::default(),
        panicked: Mutex::default(),
        first_panic: Notify::new(),
        unanswered: UnansweredWrites::default(),
        may_be_unserved: Default::default(),
        first_list: Mutex::default(),
        avoids_large_echoes: AtomicBool::new(false),
    });
    let task = retries::run_beside(shared.clone(), super::watch::run);
    // Without the box, each future around it would reserve room for it again.
    let task = lifetime::until_owner_ends(shared.clone(), Box::pin(task));
    let task = tokio::spawn(task.in_current_span());
    (shared, AbortOnDropHandle::new(task))
}

fn untyped<T: CachedValue>(
    listener: impl Fn(&Key, Option<&T>, Option<&T>) + Send + Sync + 'static,
) -> Listener {
    Box::new(move |key, old, new| {
        listener(key, old.and_then(|old| old.as_type()), new.and_then(|new| new.as_type()))
    })
}
