//! A cluster in which the operator keeps objects. It watches those that bear an owner's label, so
//! a pass reads from memory and any edit brings the next.

mod inputs;
mod revision;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{Client, Resource};
use serde::Deserialize;
use serde_json::{Value, json};
use towline_connect::RequestError;
use towline_control::{Cache, Failure, Health, Key, Kind, Manifest, Scope, Step, json, lock};

pub(crate) use self::inputs::Inputs;
use crate::{
    owner::{OWNER_LABEL, Wakers},
    secrets::Data,
};

pub(crate) struct Site {
    pub(crate) client: Client,
    scope: Scope,
    wake: Arc<dyn Fn(&str) + Send + Sync>,
    caches: Mutex<HashMap<Kind, Cache<Value>>>,
}

/// One owner's part of a site.
#[derive(Clone)]
pub(crate) struct Plot {
    site: Arc<Site>,
    label: String,
}

impl Site {
    /// The operator's own cluster, with one set of watches for all owners.
    pub(crate) fn shared(client: &Client, wakers: &Wakers) -> Self {
        let wakers = wakers.clone();
        Self::new(client, Scope::labels(OWNER_LABEL), move |label| wakers.wake_labelled(label))
    }

    /// Only the objects that bear `label`, and with a namespace, only those in it.
    pub(crate) fn private(
        client: &Client,
        namespace: &str,
        label: &str,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        let scope =
            Scope { labels: format!("{OWNER_LABEL}={label}"), ..Scope::namespace(namespace) };
        Self::new(client, scope, move |_| wake())
    }

    fn new(client: &Client, scope: Scope, wake: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { client: client.clone(), scope, wake: Arc::new(wake), caches: Mutex::default() }
    }

    pub(crate) fn plot(self: &Arc<Self>, label: String) -> Plot {
        Plot { site: self.clone(), label }
    }

    async fn cache(&self, kind: &Kind) -> Result<Cache<Value>, Failure> {
        let start = || {
            let cache = Cache::start(kind.objects(&self.client), self.scope.clone(), Some);
            let wake = self.wake.clone();
            cache.on_change(move |_, old, new| {
                let objects = [old, new].into_iter().flatten();
                objects.filter_map(|object| json::label(object, OWNER_LABEL)).for_each(&*wake);
            });
            cache
        };
        let cache = lock(&self.caches).entry(kind.clone()).or_insert_with(start).clone();
        current(cache).await
    }
}

/// Fails while the cache does not follow its server, since absence from it then means nothing.
async fn current<T: PartialEq + Send + Sync + 'static>(
    cache: Cache<T>,
) -> Result<Cache<T>, Failure> {
    cache.is_current().await;
    let health = cache.health().borrow().clone();
    match health {
        Health::Failing(error) => {
            Err(error).step(format_args!("watch {}", cache.objects().plural()))
        }
        _ => Ok(cache),
    }
}

impl Plot {
    pub(crate) fn client(&self) -> &Client {
        &self.site.client
    }

    /// The owner's object of that name, as last seen.
    pub(crate) async fn get(&self, kind: &Kind, key: &Key) -> Result<Option<Arc<Value>>, Failure> {
        Ok(self.site.cache(kind).await?.get(key).filter(|live| self.owns(live)))
    }

    pub(crate) async fn all<K: Resource<DynamicType = ()>>(
        &self,
    ) -> Result<Vec<Arc<Value>>, Failure> {
        self.all_of(&Kind::of::<K>()).await
    }

    async fn all_of(&self, kind: &Kind) -> Result<Vec<Arc<Value>>, Failure> {
        let all = self.site.cache(kind).await?.all().into_iter();
        Ok(all.map(|(_, live)| live).filter(|live| self.owns(live)).collect())
    }

    fn owns(&self, live: &Value) -> bool {
        revision::owner_of(live).as_deref() == Some(&self.label)
    }

    pub(crate) async fn secret(&self, key: &Key) -> Result<Option<Data>, Failure> {
        let live = self.get(&Kind::of::<Secret>(), key).await?;
        let secret = live.map(|live| Secret::deserialize(&*live)).transpose();
        Ok(secret.step(format_args!("read Secret {key}"))?.map(Data::from))
    }

    /// In order, so that a pod finds what it needs. Returns the last.
    pub(crate) async fn ensure_all(&self, wanted: &[Manifest]) -> Result<Arc<Value>, Failure> {
        let mut last = Arc::default();
        for manifest in wanted {
            last = self.ensure(manifest).await?;
        }
        Ok(last)
    }

    /// Makes the object as wanted, and returns it as it then is. One that nobody owns is adopted.
    pub(crate) async fn ensure(&self, wanted: &Manifest) -> Result<Arc<Value>, Failure> {
        self.ensure_unless_taken(wanted).await?.ok_or_else(|| {
            Failure::new(
                &format!("write {wanted}"),
                format!("its label {OWNER_LABEL} names another owner"),
            )
        })
    }

    /// The same, but gives nothing if the object is another owner's.
    pub(crate) async fn ensure_unless_taken(
        &self,
        wanted: &Manifest,
    ) -> Result<Option<Arc<Value>>, Failure> {
        let (cache, key, step) =
            (self.site.cache(&wanted.kind).await?, wanted.key(), format!("write {wanted}"));
        let (objects, wanted) = (cache.objects(), revision::marked(&wanted.body, &self.label));
        let live = match cache.get(&key) {
            Some(live) => live,
            None => match objects.create(&revision::first(&wanted)).await {
                Err(error) if error.is_conflict() => Arc::new(
                    objects.get(&key).await.and_then(|live| live.ok_or(error)).step(&step)?,
                ),
                created => return Ok(cache.absorb(created.step(&step)?)),
            },
        };
        if revision::owner_of(&live).is_some_and(|owner| owner != self.label) {
            return Ok(None);
        }
        let Some(next) = revision::next(&live, &wanted) else {
            return Ok(Some(live));
        };
        let mut written = match objects.replace(&next).await {
            Err(error)
                if revision::can_only_be_replaced(&live, &wanted) && error.code() == Some(422) =>
            {
                self.make_again(&cache, &live, &wanted).await
            }
            written => written,
        }
        .step(&step)?;
        if let Some(patch) = revision::correction(&written) {
            written = objects.merge(&key, &patch).await.step(&step)?;
        }
        tracing::info!(owner = self.label, "brought {} {key} up to date", objects.plural());
        Ok(cache.absorb(written))
    }

    async fn make_again(
        &self,
        cache: &Cache<Value>,
        live: &Value,
        wanted: &Value,
    ) -> Result<Value, RequestError> {
        let first = revision::first(wanted);
        // The server validates before it notices the name, so a conflict says that ours is valid.
        if let Some(error) =
            cache.objects().rehearse_create(&first).await.err().filter(|e| !e.is_conflict())
        {
            return Err(error);
        }
        cache
            .objects()
            .delete(&Key::of_json(live), json!({ "uid": live["metadata"]["uid"] }))
            .await?;
        cache.objects().create(&first).await
    }

    /// Deletes the owner's objects of these kinds, but for those that `keep` names.
    pub(crate) async fn prune(&self, kinds: &[Kind], keep: &[(Kind, Key)]) -> Result<(), Failure> {
        for kind in kinds {
            for live in self.all_of(kind).await? {
                let key = Key::of_json(&live);
                if !json::is_terminating(&live)
                    && !keep.iter().any(|kept| (&kept.0, &kept.1) == (kind, &key))
                {
                    let deleted = kind
                        .objects(self.client())
                        .delete(&key, json!({ "uid": live["metadata"]["uid"] }))
                        .await;
                    deleted.step(format_args!("delete {} {key}", kind.name))?;
                }
            }
        }
        Ok(())
    }

    /// Those that run a workload of this owner.
    pub(crate) async fn pods(&self) -> Result<Vec<Arc<Value>>, Failure> {
        self.all::<Pod>().await
    }
}

pub(crate) fn places<'a>(manifests: impl IntoIterator<Item = &'a Manifest>) -> Vec<(Kind, Key)> {
    manifests.into_iter().map(|manifest| (manifest.kind.clone(), manifest.key())).collect()
}
