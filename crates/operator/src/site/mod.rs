//! A cluster in which the operator keeps objects. It watches those that bear an owner's label, so
//! a pass reads from memory and any edit brings the next.

mod inputs;
mod revision;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Pod, Secret, ServiceAccount},
};
use kube::{Client, Resource};

use serde_json::{Value, json};
use towline_connect::RequestError;
use towline_control::{Cache, Failure, Health, Key, Kind, Manifest, Scope, Step, json, lock};

pub(crate) use self::inputs::Inputs;
use crate::{
    owner::{OWNER_LABEL, Owner, Wakers},
    secrets::Data,
};

pub(crate) struct Site {
    client: Client,
    pub(crate) inputs: Inputs,
    scope: Scope,
    wake: Arc<dyn Fn(&str) + Send + Sync>,
    caches: Mutex<HashMap<Kind, Cache<Value>>>,
}

/// One owner's part of a site.
#[derive(Clone)]
pub(crate) struct Plot {
    site: Arc<Site>,
    label: String,
    /// Takes over an object of the wanted name that nobody owns.
    adopts: bool,
    /// Anyone can put our label on an object in a namespace of their own.
    namespace: Option<String>,
}

impl Site {
    /// The operator's own cluster, with one set of watches for all owners.
    pub(crate) fn shared(client: &Client, wakers: &Wakers) -> Self {
        let all = wakers.clone();
        Self::new(client, wakers, Scope::labels(OWNER_LABEL), move |label| all.wake_labelled(label))
    }

    /// Only the objects that bear `label`, and with a namespace, only those in it.
    pub(crate) fn private(
        client: &Client,
        namespace: &str,
        label: &str,
        wakers: &Wakers,
        owner: &Owner,
    ) -> Self {
        let scope =
            Scope { labels: format!("{OWNER_LABEL}={label}"), ..Scope::namespace(namespace) };
        let wake = wakers.waker(owner);
        Self::new(client, wakers, scope, move |_| wake())
    }

    fn new(
        client: &Client,
        wakers: &Wakers,
        scope: Scope,
        wake: impl Fn(&str) + Send + Sync + 'static,
    ) -> Self {
        Self {
            client: client.clone(),
            inputs: Inputs::new(client, wakers),
            scope,
            wake: Arc::new(wake),
            caches: Mutex::default(),
        }
    }

    pub(crate) fn plot(self: &Arc<Self>, label: String) -> Plot {
        Plot { site: self.clone(), label, adopts: true, namespace: None }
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

    pub(crate) fn inputs(&self) -> &Inputs {
        &self.site.inputs
    }

    pub(crate) fn without_adoption(self) -> Self {
        Self { adopts: false, ..self }
    }

    /// Sees nothing outside this namespace.
    pub(crate) fn within(&self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..self.clone() }
    }

    /// Whoever's it is. Only the server's word counts for its absence.
    pub(crate) async fn find(&self, kind: &Kind, key: &Key) -> Result<Option<Arc<Value>>, Failure> {
        match self.site.cache(kind).await?.get(key) {
            Some(live) => Ok(Some(live)),
            None => Ok(kind
                .objects(self.client())
                .get(key)
                .await
                .step(format_args!("read {} {key}", kind.name))?
                .map(Arc::new)),
        }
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
        let cache = self.site.cache(kind).await?;
        let all = self
            .namespace
            .as_ref()
            .map_or_else(|| cache.all(), |namespace| cache.in_namespace(namespace))
            .into_iter();
        let is_ours = |live: &Arc<Value>| {
            self.owns(live) && (*kind == Kind::of::<Pod>() || revision::was_written_by_us(live))
        };
        Ok(all.map(|(_, live)| live).filter(is_ours).collect())
    }

    pub(crate) fn owns(&self, live: &Value) -> bool {
        revision::owner_of(live).as_deref() == Some(&self.label)
    }

    pub(crate) async fn secret(&self, key: &Key) -> Result<Option<Data>, Failure> {
        self.get(&Kind::of::<Secret>(), key).await?.map(|live| Data::read(&live)).transpose()
    }

    /// In order, so that a pod finds what it needs. Returns the last.
    pub(crate) async fn ensure_all(&self, wanted: &[Manifest]) -> Result<Arc<Value>, Failure> {
        let (mut last, mut account) = (Arc::<Value>::default(), None);
        for mut manifest in wanted.iter().cloned() {
            // A pod's token dies with its account, so a new account needs new pods.
            if let Some(uid) = account.clone().filter(|_| manifest.kind == Kind::of::<Deployment>())
            {
                json::map_at(&mut manifest.body, &["spec", "template", "metadata", "annotations"])
                    .insert("towline.dev/account".into(), uid);
            }
            last = self.ensure(&manifest).await?;
            if manifest.kind == Kind::of::<ServiceAccount>() {
                account = Some(last["metadata"]["uid"].clone());
            }
        }
        Ok(last)
    }

    /// Makes the object as wanted, and returns it as it then is.
    pub(crate) async fn ensure(&self, wanted: &Manifest) -> Result<Arc<Value>, Failure> {
        self.revise(self.find(&wanted.kind, &wanted.key()).await?, wanted).await
    }

    /// The same, but an object that is someone else's is no failure.
    pub(crate) async fn ensure_unless_taken(&self, wanted: &Manifest) -> Result<(), Failure> {
        match self.find(&wanted.kind, &wanted.key()).await? {
            Some(live) if !self.may_write(&live) => Ok(()),
            seen => self.revise(seen, wanted).await.map(drop),
        }
    }

    fn may_write(&self, live: &Value) -> bool {
        revision::owner_of(live).map_or(self.adopts, |owner| owner == self.label)
    }

    /// Fails with a conflict if the object is no longer as `seen`.
    pub(crate) async fn revise(
        &self,
        seen: Option<Arc<Value>>,
        wanted: &Manifest,
    ) -> Result<Arc<Value>, Failure> {
        let (cache, key, step) =
            (self.site.cache(&wanted.kind).await?, wanted.key(), format!("write {wanted}"));
        let (objects, wanted) = (cache.objects(), revision::marked(&wanted.body, &self.label));
        let Some(live) = seen else {
            return Ok(cache
                .absorb(objects.create(&revision::first(&wanted)).await.step(&step)?)
                .unwrap_or_default());
        };
        if !self.may_write(&live) {
            return Err(Failure::new(&step, "it exists, and was not made for this resource"));
        }
        let Some(next) = revision::next(&live, &wanted) else {
            return Ok(live);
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
        Ok(cache.absorb(written).unwrap_or_default())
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
