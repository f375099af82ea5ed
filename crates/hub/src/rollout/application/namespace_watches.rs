//! Watches one kind in only those namespaces whose rollouts use it. The hub may have no right to it
//! anywhere else.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use serde_json::Value;
use towline_connect::RequestError;
use towline_control::{Cache, Health, Key, Objects, Queue, Scope, lock};

pub(super) struct NamespaceWatches<T> {
    objects: Objects,
    scope: Scope,
    project: fn(Value) -> Option<T>,
    queue: Queue<Key>,
    caches: Mutex<HashMap<String, Cache<T>>>,
    /// The rollouts that use them, each with the version of itself for which it last did.
    users: Arc<Mutex<HashMap<Key, String>>>,
}

impl<T: PartialEq + Send + Sync + 'static> NamespaceWatches<T> {
    /// Each change queues the rollouts of its namespace that use the kind.
    pub(super) fn new(
        objects: Objects,
        scope: Scope,
        project: fn(Value) -> Option<T>,
        queue: &Queue<Key>,
    ) -> Self {
        Self {
            objects,
            scope,
            project,
            queue: queue.clone(),
            caches: Mutex::default(),
            users: Arc::default(),
        }
    }

    /// The cache has all that was written before this `version` of the rollout. A watch alone could
    /// be behind, and an object that was made for that version would then count as missing.
    pub(super) async fn get(
        &self,
        rollout: &Key,
        version: String,
    ) -> Result<Cache<T>, RequestError> {
        let namespace = &rollout.namespace;
        let scope = Scope { namespace: namespace.clone(), ..self.scope.clone() };
        let is_known = lock(&self.users).get(rollout) == Some(&version);
        let mut listed = Vec::new();
        if !is_known {
            self.objects.list(&scope, |object| listed.push(object)).await?;
        }
        lock(&self.users).insert(rollout.clone(), version);
        let cache = lock(&self.caches)
            .entry(namespace.clone())
            .or_insert_with(|| self.start(scope))
            .clone();
        cache.is_current().await;
        let health = cache.health().borrow().clone();
        if let Health::Failing(error) = health {
            self.release(rollout);
            return Err(error);
        }
        for object in listed {
            cache.absorb(object);
        }
        Ok(cache)
    }

    pub(super) fn release(&self, rollout: &Key) {
        let mut users = lock(&self.users);
        if users.remove(rollout).is_some()
            && users.keys().all(|other| other.namespace != rollout.namespace)
        {
            drop(users);
            lock(&self.caches).remove(&rollout.namespace);
        }
    }

    fn start(&self, scope: Scope) -> Cache<T> {
        let cache = Cache::start(self.objects.clone(), scope, self.project);
        let users = self.users.clone();
        let queue = self.queue.clone();
        cache.on_later_change(move |changed, _, _| {
            queue.add_all(
                lock(&users).keys().filter(|user| user.namespace == changed.namespace).cloned(),
            );
        });
        cache
    }
}
