//! Objects that others write and an owner depends on. Each is watched from its first reading.

use std::{any::Any, collections::HashMap, sync::Mutex};

use kube::{Client, Resource};
use serde::de::DeserializeOwned;
use serde_json::Value;
use towline_control::{Cache, Failure, Key, Objects, Scope, lock};

use super::current;
use crate::owner::{Owner, Wakers};

type Watches = HashMap<(String, Scope), Box<dyn Any + Send>>;

pub(crate) struct Inputs {
    client: Client,
    wakers: Wakers,
    watches: Mutex<HashMap<Owner, Watches>>,
}

impl Inputs {
    pub(crate) fn new(client: &Client, wakers: &Wakers) -> Self {
        Self { client: client.clone(), wakers: wakers.clone(), watches: Mutex::default() }
    }

    pub(crate) async fn object<K>(&self, owner: &Owner, key: &Key) -> Result<Option<K>, Failure>
    where
        K: Resource<DynamicType = ()>
            + DeserializeOwned
            + Clone
            + PartialEq
            + Send
            + Sync
            + 'static,
    {
        let typed = |object| serde_json::from_value::<K>(object).ok();
        let cache = self.watch::<K, K>(owner, Scope::named(key), typed).await?;
        Ok(cache.get(key).as_deref().cloned())
    }

    /// Only a change in what `project` keeps wakes the owner.
    pub(crate) async fn watch<
        K: Resource<DynamicType = ()>,
        T: PartialEq + Send + Sync + 'static,
    >(
        &self,
        owner: &Owner,
        scope: Scope,
        project: fn(Value) -> Option<T>,
    ) -> Result<Cache<T>, Failure> {
        let cache = {
            let mut all = lock(&self.watches);
            let (watches, id) =
                (all.entry(owner.clone()).or_default(), (K::plural(&()).into(), scope.clone()));
            watches
                .get(&id)
                .and_then(|cache| cache.downcast_ref::<Cache<T>>())
                .cloned()
                .unwrap_or_else(|| {
                    let cache = Cache::start(Objects::of::<K>(&self.client), scope, project);
                    let wake = self.wakers.waker(owner);
                    cache.on_change(move |_, _, _| wake());
                    watches.insert(id, Box::new(cache.clone()));
                    cache
                })
        };
        current(cache).await
    }

    pub(crate) fn forget(&self, owner: &Owner) {
        lock(&self.watches).remove(owner);
    }
}
