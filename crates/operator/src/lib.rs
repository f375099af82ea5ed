//! The operator: it turns resources into pods, as typed objects and never as text templates. Of hub
//! and agent it knows their flags, and what the hub says that it needs.
//!
//! ```text
//! resource ─► plan (pure) ─► manifests ─► `site`: write what differs, prune the rest ─► conditions
//! ```

pub mod cluster_manager;
pub mod control_plane;
mod gates;
pub mod health;
pub mod klusterlet;
pub mod namespaces;
pub mod ocm;
mod owner;
mod pod;
mod report;
pub mod secrets;
pub mod setup;
mod site;

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex},
};

use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::{Client, Resource, ResourceExt, api::ObjectMeta};
use serde::de::DeserializeOwned;
use towline_api::{
    cluster_manager::ClusterManager,
    karmada::Karmada,
    klusterlet::Klusterlet,
    operator::{IMAGE_ANNOTATION, PULL_SECRET},
};
use towline_connect::Access;
use towline_control::{
    Cache, Failure, Key, Next, Objects, Scope, Step, install, json, lock, persist, vitals,
};

use self::{
    owner::{Owner, OwnerKind, Wakers},
    site::Site,
};

/// A pass mostly waits, and dead remote clusters must not hold up the others.
const WORKERS: usize = 256;

#[derive(Clone, Debug)]
pub struct Options {
    /// The Towline image for the pods that the operator makes.
    pub image: Option<String>,
    /// The operator's own namespace, where it finds the pull secret.
    pub namespace: String,
}

struct Operator<'a> {
    options: &'a Options,
    access: &'a Access,
    client: Client,
    /// That of its `kube-system`.
    cluster_uid: String,
    wakers: Wakers,
    local: Arc<Site>,
    remotes: Mutex<Remotes>,
    memories: Mutex<HashMap<Owner, control_plane::Memory>>,
    managers: Cache<ClusterManager>,
    klusterlets: Cache<Klusterlet>,
    karmadas: Cache<Karmada>,
}

/// The owners' other API servers, each with the way there.
type Remotes = HashMap<(Owner, Remote), (Access, Arc<Site>)>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Remote {
    /// A hosted agent's managed cluster, or a control plane's host.
    Cluster,
    ControlPlane,
}

/// Runs the operator until the future is dropped.
pub async fn run(access: &Access, options: &Options) -> Infallible {
    let (client, crds) = (access.link().client(), towline_api::operator_crds());
    persist(|| install::crds(&client, &crds)).await;
    let (namespaces, system) = (Objects::of::<Namespace>(&client), Key::global("kube-system"));
    let system =
        persist(async || namespaces.get(&system).await.step("read namespace kube-system")).await;
    let wakers = Wakers::default();
    let karmadas = follow_owners(&client, &wakers, OwnerKind::Karmada);
    karmadas.suspend(true);
    let operator = Operator {
        local: Arc::new(Site::shared(&client, &wakers)),
        memories: Mutex::default(),
        cluster_uid: json::metadata(&system.unwrap_or_default(), "uid").to_owned(),
        karmadas,
        remotes: Mutex::default(),
        managers: follow_owners(&client, &wakers, OwnerKind::ClusterManager),
        klusterlets: follow_owners(&client, &wakers, OwnerKind::Klusterlet),
        options,
        access,
        client,
        wakers,
    };
    operator.name_objects();
    tokio::join!(operator.managers.synced(), operator.klusterlets.synced());
    // The guard takes a moment to come into force, which hubs and agents need not wait for.
    let serve_karmadas = async {
        persist(|| control_plane::guard::install(&operator.client)).await;
        let crds = [towline_api::karmada_crd()];
        persist(|| install::crds(&operator.client, &crds)).await;
        operator.karmadas.suspend(false);
        operator.karmadas.synced().await;
        tracing::info!("the operator is running");
        vitals::set_ready(true);
        std::future::pending().await
    };
    let reconcile = async |owner: Owner| {
        let outcome = operator.reconcile(&owner).await;
        vitals::set_expiry(
            "control_plane",
            lock(&operator.memories).values().filter_map(|memory| memory.expiry).min(),
        );
        outcome
    };
    tokio::select! {
        never = serve_karmadas => never,
        never = operator.wakers.queue().run("operator", WORKERS, reconcile) => never,
    }
}

fn follow_owners<K>(client: &Client, wakers: &Wakers, kind: OwnerKind) -> Cache<K>
where
    K: Resource<DynamicType = ()> + DeserializeOwned + PartialEq + Send + Sync + 'static,
{
    let (cache, wakers) = (Cache::<K>::of(client, Scope::default()), wakers.clone());
    cache.on_change(move |key, old: Option<&K>, new| {
        // Our own status must not wake us: a failure whose words vary would never back off.
        let outline =
            |resource: &K| ObjectMeta { resource_version: None, ..resource.meta().clone() };
        if old.map(outline) == new.map(outline) {
            return;
        }
        wakers.meet(Owner { kind, key: key.clone() });
        // Another may have been waiting for what this one held.
        if new.is_none() {
            wakers.wake_all(kind);
        }
    });
    cache
}

impl Operator<'_> {
    fn name_objects(&self) {
        let managers = self.managers.objects().clone();
        let klusterlets = self.klusterlets.objects().clone();
        let karmadas = self.karmadas.objects().clone();
        self.wakers.queue().set_object_of(move |owner| {
            let objects = match owner.kind {
                OwnerKind::ClusterManager => &managers,
                OwnerKind::Klusterlet => &klusterlets,
                OwnerKind::Karmada => &karmadas,
            };
            Some((objects.clone(), owner.key.clone()))
        });
    }

    async fn reconcile(&self, owner: &Owner) -> Result<Next, Failure> {
        let outcome = match owner.kind {
            OwnerKind::ClusterManager => match self.managers.get(&owner.key) {
                Some(manager) => Some(self.cluster_manager(owner, &manager).await),
                None => None,
            },
            OwnerKind::Karmada => match self.karmadas.get(&owner.key) {
                Some(karmada) => Some(self.control_plane(owner, &karmada).await),
                None => None,
            },
            OwnerKind::Klusterlet => match self.klusterlets.get(&owner.key) {
                Some(klusterlet) => Some(self.klusterlet(owner, &klusterlet).await),
                None => None,
            },
        };
        outcome.unwrap_or_else(|| {
            self.wakers.forget(owner);
            self.local.inputs.forget(owner);
            lock(&self.remotes).retain(|(other, _), _| other != owner);
            lock(&self.memories).remove(owner);
            Ok(Next::Idle)
        })
    }

    fn image_for(&self, resource: &impl Resource) -> Result<String, String> {
        let own = resource.annotations().get(IMAGE_ANNOTATION).map(|image| image.trim());
        let image = own.filter(|image| !image.is_empty()).or(self.options.image.as_deref());
        image.map(str::to_owned).ok_or_else(|| {
            format!("no image is named: start the operator with --image, or set the annotation {IMAGE_ANNOTATION}")
        })
    }

    async fn pull_secret(&self, owner: &Owner) -> Result<Option<Secret>, Failure> {
        self.local.inputs.object(owner, &Key::new(&self.options.namespace, PULL_SECRET)).await
    }

    /// Its watches last for as long as the way there stays the same.
    fn remote(
        &self,
        owner: &Owner,
        which: Remote,
        access: Access,
        site: impl FnOnce(&Client) -> Site,
    ) -> Arc<Site> {
        let (mut remotes, id) = (lock(&self.remotes), (owner.clone(), which));
        if let Some((_, site)) = remotes.get(&id).filter(|(known, _)| *known == access) {
            return site.clone();
        }
        let site = Arc::new(site(&access.link().client()));
        remotes.insert(id, (access, site.clone()));
        site
    }
}
