//! Installs a control plane's components in order, keeps them as specified, and removes them.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::{Secret, Service},
    policy::v1::PodDisruptionBudget,
};
use kube::ResourceExt;
use serde_json::json;
use towline_api::karmada::{KEEP_LABEL, Karmada};
use towline_connect::{Access, Credentials, Route, StoredUser};
use towline_control::{
    Cache, Controller, Failure, Kind, Next, ObjectRef, Objects, Outcome, Scope, Step, Unfinished,
    Watches, install, lock, metrics, retry_forever,
};

use super::{
    access,
    cert_store::CertStore,
    certificates::{self, Certificates},
    components::{ComponentObjects, Components},
    guard,
    host::{self, Host},
    hub_installation,
    instance::{Instance, Remembered},
    manifests,
    names::{ADMIN_KUBECONFIG, API_SERVER, CERT_STORE, KUBECONFIG_CLUSTER, KUBECONFIG_KEY, Names},
    plan::Plan,
    readiness,
    status::{self, StatusBuilder, invalid, waiting_for},
};
use crate::{
    cluster::{ClusterCache, ObjectId, OwnedObjects, RemoteClusters, ids_of},
    context::{self, Context},
    owner::{Owner, OwnerKind},
    secrets::Data,
};

const FINALIZER: &str = "operator.karmada.io/finalizer";
/// Marks the finalizer as ours. Karmada's operator uses the same one, and has its own tear-down.
const HELD_ANNOTATION: &str = "towline.dev/held";
/// No watch reports that an API server has stopped answering.
const PROBE_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct ControlPlaneController<'a> {
    context: &'a Context,
    /// Identifies the operator's cluster, so that two operators never run one control plane.
    cluster_uid: String,
    karmadas: Cache<Karmada>,
    hosts: RemoteClusters,
    /// The control planes' own API servers.
    api_servers: RemoteClusters,
    remembered: Mutex<HashMap<Owner, Arc<Mutex<Remembered>>>>,
}

impl Controller for ControlPlaneController<'_> {
    type Key = Owner;
    const NAME: &'static str = context::CONTROLLER_NAME;
    const WORKERS: usize = context::WORKERS;
    /// Certificates must still be renewed while the watch of Karmadas is down. Pruning reads only
    /// the caches of owned objects, and each of those fails the reconcile while its own watch is down.
    const RUNS_ON_STALE_CACHES: bool = true;

    fn watches(&self) -> Watches<Owner> {
        self.context.queues.watch_owners(OwnerKind::Karmada, &self.karmadas)
    }

    async fn reconcile(&self, owner: &Owner) -> Outcome {
        let outcome = match self.karmadas.get(&owner.key) {
            Some(karmada) => self.install_or_remove(owner, &karmada).await,
            None => {
                self.forget(owner);
                Ok(Next::Idle)
            }
        };
        self.update_expiry_metric();
        outcome
    }

    fn object(&self, owner: &Owner) -> Option<ObjectRef> {
        Some(self.karmadas.object_ref(&owner.key))
    }
}

impl<'a> ControlPlaneController<'a> {
    /// It reconciles nothing before [`Self::enable`].
    pub(crate) fn new(context: &'a Context, cluster_uid: String) -> Self {
        let karmadas = Cache::of(&context.client, Scope::default());
        karmadas.suspend(true);
        Self {
            context,
            cluster_uid,
            karmadas,
            hosts: RemoteClusters::default(),
            api_servers: RemoteClusters::default(),
            remembered: Mutex::default(),
        }
    }

    /// Installs the admission policy before the CRD, so that no new resource escapes the policy.
    pub(crate) async fn enable(&self) {
        let client = &self.context.client;
        retry_forever(|| guard::install(client)).await;
        let crds = [towline_api::karmada_crd()];
        retry_forever(|| install::crds(client, &crds)).await;
        self.karmadas.suspend(false);
    }

    async fn install_or_remove(&self, owner: &Owner, karmada: &Arc<Karmada>) -> Outcome {
        let mut status = StatusBuilder::new(karmada, Timestamp::now());
        let outcome = if karmada.metadata.deletion_timestamp.is_none() {
            self.install(owner, karmada, &mut status).await
        } else {
            match self.remove(owner, karmada).await {
                Ok(()) => return Ok(Next::Idle),
                Err(failure) => Err(failure.into()),
            }
        };
        if !outcome.as_ref().is_err_and(Unfinished::is_conflict) {
            let status = status.finish(&outcome);
            crate::status::write(&self.karmadas, karmada, &status, status::EVENT_REASONS).await?;
        }
        outcome.map(|_| Next::After(PROBE_INTERVAL))
    }

    /// Returns the route to the API server, once the whole control plane is ready.
    async fn install(
        &self,
        owner: &Owner,
        karmada: &Arc<Karmada>,
        status: &mut StatusBuilder,
    ) -> Result<Route, Unfinished> {
        status.set_suspended();
        let plan = Plan::new(karmada).map_err(invalid)?;
        guard::check(&self.context.client, karmada).await?;
        let host = Host::connect(self.context, &self.hosts, owner, karmada).await?;
        host.check_not_installed_by_another(karmada, &self.cluster_uid).await?;
        let remembered = lock(&self.remembered).entry(owner.clone()).or_default().clone();
        let object = self.karmadas.object_ref(&owner.key);
        let instance = Instance { owner, karmada, object, plan, host, remembered: &remembered };
        if karmada.spec.suspend {
            return self.check_suspended(&instance, status).await;
        }
        let image = self.context.image_for(&**karmada).map_err(invalid)?;
        self.add_finalizer(karmada).await?;
        status.set_components_replaced();
        install::namespace(instance.host.owned.client(), &owner.key.namespace).await?;

        let certificates = certificates::ensure(&instance, &self.cluster_uid, status).await?;
        let outcome = self.install_components(&instance, &certificates, image, status).await;
        match certificates.deferred_failure {
            Some(failure) => Err(failure.into()),
            None => outcome,
        }
    }

    /// Each component is created only once the one before it is ready.
    async fn install_components(
        &self,
        instance: &Instance<'_>,
        certificates: &Certificates,
        image: String,
        status: &mut StatusBuilder,
    ) -> Result<Route, Unfinished> {
        let Certificates { store, etcd_layout, .. } = certificates;
        let host = &instance.host;
        status
            .set_change_refused(etcd_layout.refused_change(&instance.plan.requested_etcd_layout()));
        status.set_data_at_risk(etcd_layout);
        let components = manifests::build(instance, store, etcd_layout, image).await?;
        status.set_ignored(&components.ignored);
        // An API server that is down must not hold up the update, which may be what mends it.
        if access::is_being_turned_off(instance)
            && let Ok(route) = api_server_route(host, store)
            && let Ok(inside) = self.connect_to_api_server(instance, store, &route, status).await
        {
            status.set_access_api(access::ensure(instance, &inside, store).await?);
        }
        update_existing(host, &components).await?;
        prune(host, &instance.plan.names, &components).await?;

        if let Some(etcd) = &components.etcd {
            apply(host, etcd).await?;
        }
        if let Some(what) = certificates.address_waits_for
            && store.address().is_none()
        {
            return Err(waiting_for(what));
        }
        let route = api_server_route(host, store)?;
        self.write_admin_kubeconfig(instance, store, &route).await?;
        status.set_access(&instance.plan.names);
        status.set_rolling_out(&readiness::unfinished_rollouts(instance).await?);
        readiness::require_etcd(instance, etcd_layout).await?;

        apply(host, &components.api_server).await?;
        let inside = self.connect_to_api_server(instance, store, &route, status).await?;
        hub_installation::install(instance, &inside, &route).await?;

        apply(host, &components.kube_controller_manager).await?;
        apply(host, &components.hub).await?;
        status.set_access_api(access::ensure(instance, &inside, store).await?);
        readiness::require_controller_managers(instance, inside.client()).await?;
        Ok(route)
    }

    /// A suspended control plane gets the same checks, and no writes.
    async fn check_suspended(
        &self,
        instance: &Instance<'_>,
        status: &mut StatusBuilder,
    ) -> Result<Route, Unfinished> {
        let not_installed = || waiting_for("spec.suspend to be cleared");
        let store =
            instance.host.cert_store(&instance.plan.names).await?.ok_or_else(not_installed)?;
        let etcd_layout = store.etcd_layout().ok_or_else(not_installed)?;
        if store.address().is_none() {
            return Err(not_installed());
        }
        let route = api_server_route(&instance.host, &store)?;
        readiness::require_etcd(instance, &etcd_layout).await?;
        let inside = self.connect_to_api_server(instance, &store, &route, status).await?;
        readiness::require_controller_managers(instance, inside.client()).await?;
        Ok(route)
    }

    /// Returns the owner's objects inside the control plane, once its API server is ready.
    async fn connect_to_api_server(
        &self,
        instance: &Instance<'_>,
        store: &CertStore,
        route: &Route,
        status: &mut StatusBuilder,
    ) -> Result<OwnedObjects, Unfinished> {
        readiness::require_api_server_pod(instance).await?;
        let pair = store.pair("operator");
        let credentials = Credentials::certificate(pair.certificate, pair.key);
        let access = Access { route: route.clone(), credentials, namespace: None };
        let owner = instance.owner;
        let label = owner.label();
        let cache = self.api_servers.get_or_connect(owner, access, |client| {
            ClusterCache::for_one_owner(client, &self.context.queues, owner, &label, "")
        });
        status.set_kubernetes_version(readiness::probe_api_server(cache.client()).await?);
        Ok(OwnedObjects::new(&cache, label))
    }

    /// The Secret is written beside the resource, and not on the host.
    async fn write_admin_kubeconfig(
        &self,
        instance: &Instance<'_>,
        store: &CertStore,
        route: &Route,
    ) -> Result<(), Failure> {
        let pair = store.pair("karmada");
        let user = StoredUser::Certificate { certificate: &pair.certificate, key: &pair.key };
        let kubeconfig = route.kubeconfig_for("karmada-admin", &user);
        let mut data = Data::default();
        data.set(KUBECONFIG_KEY, kubeconfig.clone());
        // This is the key that a hostCluster or a hosted Klusterlet reads.
        data.set("kubeconfig", kubeconfig);
        let secret = data.into_secret(&instance.plan.names.key(ADMIN_KUBECONFIG));
        host::local_objects(self.context, instance.owner).ensure(&secret).await?;
        Ok(())
    }

    async fn add_finalizer(&self, karmada: &Arc<Karmada>) -> Result<(), Failure> {
        let mut karmada = karmada.clone();
        if !karmada.annotations().contains_key(HELD_ANNOTATION) {
            let patch = json!({ "metadata": { "annotations": { HELD_ANNOTATION: "true" } } });
            karmada = self.karmadas.patch(&karmada, patch).await.step("mark it")?;
        }
        self.karmadas.set_finalizer(&karmada, FINALIZER, true).await.step("add its finalizer")?;
        Ok(())
    }

    async fn remove(&self, owner: &Owner, karmada: &Arc<Karmada>) -> Result<(), Failure> {
        let has_our_finalizer = karmada.annotations().contains_key(HELD_ANNOTATION)
            && karmada.finalizers().iter().any(|finalizer| finalizer == FINALIZER);
        if !has_our_finalizer {
            return Ok(());
        }
        let keeps_objects = karmada.labels().get(KEEP_LABEL).is_some_and(|value| value != "false");
        if !keeps_objects && let Err(failure) = self.tear_down(owner, karmada).await {
            let problem = format!(
                "{failure}. If the host is gone for good, label this resource {KEEP_LABEL}=true, \
                 and it goes without a tear-down"
            );
            return Err(Failure::new("tear the control plane down", problem));
        }
        // This Secret always goes, because it holds the proxy's login. A new resource of this name
        // writes it again.
        let key = Names::of(karmada).key(ADMIN_KUBECONFIG);
        let local = host::local_objects(self.context, owner);
        if let Some(live) = local.get(&Kind::of::<Secret>(), &key).await? {
            let preconditions = json!({ "uid": live["metadata"]["uid"] });
            let deleted = Objects::of::<Secret>(local.client()).delete(&key, preconditions).await;
            deleted.step(format_args!("delete Secret {key}"))?;
        }
        lock(&self.remembered).remove(owner);
        self.karmadas
            .set_finalizer(karmada, FINALIZER, false)
            .await
            .step("remove its finalizer")?;
        Ok(())
    }

    async fn tear_down(&self, owner: &Owner, karmada: &Karmada) -> Result<(), Failure> {
        let host = Host::connect(self.context, &self.hosts, owner, karmada).await?;
        let store = host.cert_store(&Names::of(karmada)).await?;
        let was_adopted_elsewhere =
            store.is_some_and(|store| store.operator_cluster() != self.cluster_uid);
        if was_adopted_elsewhere {
            return Ok(());
        }
        host.owned.prune(&owned_kinds(), &[]).await
    }

    fn forget(&self, owner: &Owner) {
        self.context.local.inputs().forget(owner);
        self.hosts.forget(owner);
        self.api_servers.forget(owner);
        lock(&self.remembered).remove(owner);
    }

    fn update_expiry_metric(&self) {
        let all = lock(&self.remembered);
        let first = all.values().filter_map(|remembered| lock(remembered).first_expiry).min();
        metrics::set_expiry("control_plane", first);
    }
}

/// The kinds that a control plane owns on its host, in the order of deletion. Claims are never deleted.
fn owned_kinds() -> [Kind; 5] {
    [
        Kind::of::<Deployment>(),
        Kind::of::<StatefulSet>(),
        Kind::of::<PodDisruptionBudget>(),
        Kind::of::<Service>(),
        Kind::of::<Secret>(),
    ]
}

async fn apply(host: &Host, component: &ComponentObjects) -> Result<(), Failure> {
    host.owned.ensure_all(&component.supporting).await?;
    host.owned.ensure(&component.workload).await?;
    Ok(())
}

/// A component that already exists is kept as specified, whatever the others are waiting for.
async fn update_existing(host: &Host, components: &Components) -> Result<(), Failure> {
    for component in components.all() {
        let workload = &component.workload;
        if host.owned.get(&workload.kind, &workload.key()).await?.is_some() {
            apply(host, component).await?;
        }
    }
    Ok(())
}

async fn prune(host: &Host, names: &Names, components: &Components) -> Result<(), Failure> {
    let mut keep = vec![
        ObjectId::new::<Secret>(names.key(CERT_STORE)),
        ObjectId::new::<Secret>(names.key(ADMIN_KUBECONFIG)),
        ObjectId::new::<Service>(names.key(API_SERVER)),
    ];
    for component in components.all() {
        keep.extend(ids_of(&component.supporting));
        keep.extend(ids_of([&component.workload]));
    }
    host.owned.prune(&owned_kinds(), &keep).await
}

/// The operator and the administrator reach the new API server through the host's proxy.
fn api_server_route(host: &Host, store: &CertStore) -> Result<Route, Failure> {
    let step = "reach the new API server";
    let address = store.address().ok_or_else(|| Failure::new(step, "it has no address"))?;
    let server = address.url().map_err(|error| Failure::new(step, error))?;
    Ok(host.route.onward(KUBECONFIG_CLUSTER, server, store.ca_certificate()))
}
