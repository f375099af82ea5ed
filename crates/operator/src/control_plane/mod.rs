//! A `Karmada` becomes a control plane in pods, with a Towline hub in place of Karmada's controllers.
//! Each pass goes as far as it can without waiting, and says where it stopped.
//!
//! ```text
//! operator ─► host's proxy ─► host: Service, keys, etcd, API server, controllers
//!          └► host's proxy ─► new API server: CRDs, policies, roles
//! ```

mod address;
mod api_server;
mod component;
mod controllers;
mod etcd;
mod foundation;
pub mod guard;
mod inside;
mod plan;
mod priority;
mod status;
mod store;
mod workloads;

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::{Secret, Service},
    policy::v1::PodDisruptionBudget,
};
use kube::ResourceExt;
use serde_json::json;
use towline_api::{
    Condition,
    karmada::{KEEP_LABEL, Karmada},
};
use towline_connect::{Route, ServerUrl};
use towline_control::{Failure, Kind, Next, Objects, Step, install, lock};

use self::{
    plan::{Names, Plan},
    status::{Findings, Halt, REPLACED, SUSPENDED},
    store::Store,
};
use crate::{
    Operator, Remote,
    owner::Owner,
    secrets::{self, Data},
    site::{Plot, Site},
};

const FINALIZER: &str = "operator.karmada.io/finalizer";
/// Karmada's operator uses the same finalizer, and has its own tear-down to finish.
const HELD_ANNOTATION: &str = "towline.dev/held";
const ADMIN_SUFFIX: &str = "admin-config";

/// All that a control plane has on its host, in the order of their deletion. Claims are not among them.
fn kinds() -> [Kind; 5] {
    [
        Kind::of::<Deployment>(),
        Kind::of::<StatefulSet>(),
        Kind::of::<PodDisruptionBudget>(),
        Kind::of::<Service>(),
        Kind::of::<Secret>(),
    ]
}

/// What the operator knows of a control plane between passes. Losing it is safe.
#[derive(Default)]
pub(crate) struct Memory {
    /// With its host, to put it back if someone deletes it.
    store: Option<(ServerUrl, Store)>,
    groundwork: Option<Instant>,
    /// The priority classes that the host refused when it last gave an answer.
    refused_classes: BTreeSet<String>,
    /// Of its first certificate to run out.
    pub(crate) expiry: Option<jiff::Timestamp>,
}

struct Host {
    route: Route,
    plot: Plot,
    /// The operator runs in a pod of it, and so can use its Services' names.
    is_around_us: bool,
}

/// One pass over one control plane.
struct Pass<'a> {
    operator: &'a Operator<'a>,
    owner: &'a Owner,
    karmada: &'a Karmada,
    plan: Plan<'a>,
    host: Host,
    /// Beside the resource, for the administrator's kubeconfig.
    home: Plot,
}

impl Operator<'_> {
    pub(crate) async fn control_plane(
        &self,
        owner: &Owner,
        karmada: &Arc<Karmada>,
    ) -> Result<Next, Failure> {
        let mut findings = Findings::on(karmada);
        let outcome = match karmada.metadata.deletion_timestamp {
            None => self.keep_plane(owner, karmada, &mut findings).await,
            Some(_) => match self.remove_plane(owner, karmada).await {
                Ok(()) => return Ok(Next::Idle),
                Err(failure) => Err(failure.into()),
            },
        };
        findings.conclude(&self.karmadas, karmada, outcome).await
    }

    async fn keep_plane(
        &self,
        owner: &Owner,
        karmada: &Arc<Karmada>,
        findings: &mut Findings,
    ) -> Result<String, Halt> {
        let paused = "Nothing is changed or repaired, and no certificate is renewed.";
        findings.flag(
            SUSPENDED,
            karmada.spec.suspend.then(|| Condition::new(SUSPENDED, true, "Suspended", paused)),
        );
        let plan = Plan::of(karmada).map_err(Halt::Invalid)?;
        guard::check(&self.client, karmada).await?;
        let pass = Pass {
            host: self.host(owner, karmada).await?,
            home: self.home(owner),
            operator: self,
            owner,
            karmada,
            plan,
        };
        pass.check_not_foreign().await?;
        if karmada.spec.suspend {
            return pass.observe(findings).await;
        }
        let image = self.image_for(&**karmada).map_err(Halt::Invalid)?;
        self.hold(karmada).await?;
        let replaced = "Towline's hub and admission policies replace karmadaControllerManager, karmadaScheduler, karmadaWebhook and \
            karmadaAggregatedAPIServer. There is no karmadaDescheduler, karmadaMetricsAdapter or karmadaSearch.";
        findings.set(Condition::new(REPLACED, true, "ReplacedByHub", replaced));
        install::namespace(pass.host.plot.client(), &owner.key.namespace).await?;
        let foundation = pass.lay_foundation(findings).await?;
        let built = pass.build_on(&foundation, image, findings).await;
        foundation.failure.map_or(built, |failure| Err(failure.into()))
    }

    async fn hold(&self, karmada: &Arc<Karmada>) -> Result<(), Failure> {
        let mut karmada = karmada.clone();
        if !karmada.annotations().contains_key(HELD_ANNOTATION) {
            let patch = json!({ "metadata": { "annotations": { HELD_ANNOTATION: "true" } } });
            karmada = self.karmadas.patch(&karmada, patch).await.step("mark it")?;
        }
        self.karmadas
            .set_finalizer(&karmada, FINALIZER, true)
            .await
            .map(drop)
            .step("add its finalizer")
    }

    fn home(&self, owner: &Owner) -> Plot {
        self.local.plot(owner.label()).within(&owner.key.namespace).without_adoption()
    }

    async fn host(&self, owner: &Owner, karmada: &Karmada) -> Result<Host, Failure> {
        let Some(key) = Names::of(karmada).referred(&karmada.spec.host_cluster.secret_ref) else {
            return Ok(Host {
                route: self.access.route.clone(),
                plot: self.home(owner),
                is_around_us: self.access.is_in_cluster(),
            });
        };
        let data = self.local.inputs.object::<Secret>(owner, &key).await?.map(Data::from);
        let known = || {
            lock(&self.remotes)
                .get(&(owner.clone(), Remote::Cluster))
                .map(|(access, _)| access.clone())
        };
        // Deleting a namespace takes the Secret before the resource is done with it.
        let access = match known()
            .filter(|_| data.is_none() && karmada.metadata.deletion_timestamp.is_some())
        {
            Some(access) => access,
            None => secrets::access(&key, &data.unwrap_or_default())?,
        };
        let (route, label) = (access.route.clone(), owner.label());
        let site =
            |client: &_| Site::private(client, &owner.key.namespace, &label, &self.wakers, owner);
        let plot = self.remote(owner, Remote::Cluster, access, site).plot(label).without_adoption();
        let reached = plot.all::<Secret>().await;
        reached
            .map_err(|failure| Failure { step: format!("reach the host at {route}"), ..failure })?;
        Ok(Host { route, plot, is_around_us: false })
    }

    async fn remove_plane(&self, owner: &Owner, karmada: &Arc<Karmada>) -> Result<(), Failure> {
        if !karmada.annotations().contains_key(HELD_ANNOTATION)
            || karmada.finalizers().iter().all(|finalizer| finalizer != FINALIZER)
        {
            return Ok(());
        }
        if karmada.labels().get(KEEP_LABEL).is_none_or(|value| value == "false") {
            let torn_down = async {
                let plot = self.host(owner, karmada).await?.plot;
                match plot.secret(&Names::of(karmada).key(store::SUFFIX)).await?.map(Store) {
                    Some(store) if store.keeper() != self.cluster_uid => Ok(()),
                    _ => plot.prune(&kinds(), &[]).await,
                }
            };
            torn_down.await.map_err(|failure| {
                let way_out = format!("If the host is gone for good, label this resource {KEEP_LABEL}=true, and it goes without a tear-down");
                Failure::new("tear the control plane down", format!("{failure}. {way_out}"))
            })?;
        }
        // It holds the proxy's login. A new resource of this name publishes it again.
        let admin = Names::of(karmada).key(ADMIN_SUFFIX);
        if let Some(live) = self.home(owner).get(&Kind::of::<Secret>(), &admin).await? {
            let deleted = Objects::of::<Secret>(&self.client)
                .delete(&admin, json!({ "uid": live["metadata"]["uid"] }))
                .await;
            deleted.step(format_args!("delete Secret {admin}"))?;
        }
        lock(&self.memories).remove(owner);
        self.karmadas
            .set_finalizer(karmada, FINALIZER, false)
            .await
            .map(drop)
            .step("remove its finalizer")
    }
}
