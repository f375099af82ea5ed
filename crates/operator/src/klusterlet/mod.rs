//! A Klusterlet becomes one agent Deployment: on its own cluster, or hosted for another.

mod cleanup;
mod conditions;
mod hosted;
mod leftovers;
mod objects;
mod plan;
mod records;
mod rights;

use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Namespace, Secret, ServiceAccount},
    rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding},
};
use kube::ResourceExt;
use towline_api::{
    Condition,
    klusterlet::{Klusterlet, MANAGED_SECRET},
    names::ADDON_NAMESPACE,
    operator::APPLIED,
};
use towline_control::{Failure, Key, Kind, Manifest, Next, Scope, Step, install, json};

use self::plan::Plan;
pub use self::{
    hosted::request_token,
    plan::Layout,
    records::DISOWNED,
    rights::{AgentRights, agent_rbac, for_new_cluster},
};
use crate::{
    Operator,
    health::Health,
    namespaces, ocm,
    owner::Owner,
    pod::{self, Setting},
    report::{Because, RESYNC, Report, Setback},
    site::{Plot, places},
};

const FINALIZER: &str = "operator.open-cluster-management.io/klusterlet-cleanup";
const HOSTED_FINALIZER: &str = "operator.open-cluster-management.io/klusterlet-hosted-cleanup";
/// On a namespace: the Klusterlet whose agent lives there.
const NAMESPACE_LABEL: &str = "operator.open-cluster-management.io/klusterlet";
/// On a namespace that is to have the pull secret.
const ADDON_LABEL: (&str, &str) = ("addon.open-cluster-management.io/namespace", "true");
const CREATED_BY: &str = "open-cluster-management.io/created-by-klusterlet";
const READY_TO_APPLY: &str = "ReadyToApply";
const FAILED: &str = "KlusterletApplyFailed";
const CRDS_FAILED: &str = "CRDApplyFailed";
const MANAGED_FAILED: &str = "ManagedClusterResourceApplyFailed";
const MANAGEMENT_FAILED: &str = "ManagementClusterResourceApplyFailed";

/// All that a Klusterlet can own.
fn kinds() -> [Kind; 7] {
    [
        Kind::of::<ClusterRoleBinding>(),
        Kind::of::<ClusterRole>(),
        Kind::of::<ServiceAccount>(),
        Kind::of::<RoleBinding>(),
        Kind::of::<Role>(),
        Kind::of::<Secret>(),
        Kind::of::<Deployment>(),
    ]
}

fn managed_kinds() -> [Kind; 3] {
    let [bindings, roles, accounts, ..] = kinds();
    [bindings, roles, accounts]
}

fn has_finalizer(klusterlet: &Klusterlet, name: &str) -> bool {
    klusterlet.finalizers().iter().any(|finalizer| finalizer == name)
}

fn labelled(mut manifests: Vec<Manifest>, layout: &Layout) -> Vec<Manifest> {
    for manifest in &mut manifests {
        json::map_at(&mut manifest.body, &["metadata", "labels"])
            .insert(CREATED_BY.into(), layout.name.clone().into());
    }
    manifests
}

impl Operator<'_> {
    pub(crate) async fn klusterlet(
        &self,
        owner: &Owner,
        klusterlet: &Arc<Klusterlet>,
    ) -> Result<Next, Failure> {
        let (mut report, home) = (Report::on(&**klusterlet), self.local.plot(owner.label()));
        let outcome = async {
            if let Some(evidence) = ocm::agent_operator(&self.client).await.because(FAILED)? {
                return Err(Setback::Yielded(evidence));
            }
            if klusterlet.metadata.deletion_timestamp.is_some() {
                return self
                    .remove_agent(owner, klusterlet, &home)
                    .await
                    .because("KlusterletCleanupFailed");
            }
            let kept = self.keep_agent(owner, klusterlet, &home, &mut report).await;
            // An agent that runs is still worth reporting on when its next version cannot be made.
            self.observe_agent(owner, &Layout::of(klusterlet), &home, &mut report)
                .await
                .because(FAILED)
                .and(kept)
        };
        let outcome = outcome.await;
        report.conclude(&self.klusterlets, klusterlet, outcome).await
    }

    async fn keep_agent(
        &self,
        owner: &Owner,
        klusterlet: &Arc<Klusterlet>,
        home: &Plot,
        report: &mut Report,
    ) -> Result<Next, Setback> {
        let plan = Plan::of(klusterlet).because(FAILED)?;
        let layout = &plan.layout;
        report.set(plan.gates.condition());
        report.ignore(&plan.ignored);
        if !layout.is_hosted && has_finalizer(klusterlet, HOSTED_FINALIZER) {
            return Err("a hosted Klusterlet stays hosted; delete it and create another".to_owned()).because(FAILED);
        }
        let image = self.image_for(&**klusterlet).because(FAILED)?;
        let hold = async |klusterlet: &Arc<Klusterlet>, finalizer| {
            self.klusterlets
                .set_finalizer(klusterlet, finalizer, true)
                .await
                .step("add its finalizer")
                .because(FAILED)
        };
        let klusterlet = hold(klusterlet, FINALIZER).await?;
        namespaces::claim(&self.client, &layout.agent_namespace, (NAMESPACE_LABEL, &layout.name))
            .await
            .because(MANAGEMENT_FAILED)?;

        let managed_rights = labelled(rights::managed_rights(&plan), layout);
        let (mut own, mut mounted, mut next) = (Vec::new(), None, RESYNC);
        let (mut managed_client, crds) = (self.client.clone(), towline_api::agent_crds());
        if layout.is_hosted {
            let (route, managed) =
                self.reach_managed(owner, layout, report).await.because(MANAGED_FAILED)?;
            hold(&klusterlet, HOSTED_FINALIZER).await?;
            managed_client = managed.client().clone();
            install::crds(&managed_client, &crds).await.because(CRDS_FAILED)?;
            namespaces::claim(
                &managed_client,
                &layout.managed_namespace,
                (NAMESPACE_LABEL, &layout.name),
            )
            .await
            .because(MANAGED_FAILED)?;
            leftovers::remove_ocms(
                &managed_client,
                layout,
                report.related(),
                &places(&managed_rights),
            )
            .await
            .because(MANAGED_FAILED)?;
            managed.ensure_all(&managed_rights).await.because(MANAGED_FAILED)?;
            managed
                .prune(&managed_kinds(), &places(&managed_rights))
                .await
                .because(MANAGED_FAILED)?;
            let derived =
                hosted::derive(layout, &route, &managed, home).await.because(MANAGED_FAILED)?;
            (mounted, next) = (Some(derived.digest), next.min(derived.renew_in));
            own.push(derived.secret);
        } else {
            install::crds(&self.client, &crds).await.because(CRDS_FAILED)?;
            own.extend(managed_rights.iter().cloned());
        }
        let pull_secret = self.pull_secret(owner).await.because(MANAGEMENT_FAILED)?;
        let assigns_users = pod::assigns_users(&self.client).await.because(FAILED)?;
        let setting = Setting { image, has_pull_secret: pull_secret.is_some(), assigns_users };
        own.extend(
            pull_secret.iter().map(|source| pod::pull_secret_copy(source, &layout.agent_namespace)),
        );
        own.extend(rights::pod_rights(&plan));
        own.push(objects::deployment(&plan, &klusterlet.spec, &setting, mounted));
        let own = labelled(own, layout);

        // Whatever ran this agent before has to stop first.
        leftovers::remove_ocms(&self.client, layout, report.related(), &places(&own))
            .await
            .because(FAILED)?;
        let former_namespaces = leftovers::move_in(&plan, home).await.because(FAILED)?;
        let deployment = home.ensure_all(&own).await.because(FAILED)?;
        // Only now, so that trouble in an add-on's namespace cannot hold up the agent.
        namespaces::claim(&managed_client, ADDON_NAMESPACE, ADDON_LABEL)
            .await
            .because(MANAGED_FAILED)?;
        let mut keep = places(&own);
        if let Some(source) = pull_secret.filter(|_| !layout.is_hosted) {
            keep.extend(
                self.share_pull_secret(owner, &source, home).await.because(MANAGED_FAILED)?,
            );
        }
        home.prune(&kinds(), &keep).await.because(FAILED)?;
        for namespace in former_namespaces {
            cleanup::remove_namespace(&self.client, layout, &namespace).await.because(FAILED)?;
        }
        let crds = crds.iter().map(|crd| (Kind::of_object(crd), Key::of(crd)));
        report
            .record(places(own.iter().chain(&managed_rights)).into_iter().chain(crds), &deployment);
        report.set(Condition::new(
            APPLIED,
            true,
            "KlusterletApplied",
            "The agent's objects are in place.",
        ));
        Ok(Next::After(next))
    }

    async fn reach_managed(
        &self,
        owner: &Owner,
        layout: &Layout,
        report: &mut Report,
    ) -> Result<(towline_connect::Route, Plot), Failure> {
        let reached = async {
            let missing = || {
                Failure::new(
                    "reach the managed cluster",
                    format!("Secret {}/{MANAGED_SECRET} is missing", layout.agent_namespace),
                )
            };
            let (route, managed) =
                self.managed_cluster(owner, layout).await?.ok_or_else(missing)?;
            let listed = managed.all::<ServiceAccount>().await;
            listed.map_err(|failure| Failure {
                step: format!("reach the managed cluster at {route}"),
                ..failure
            })?;
            Ok::<_, Failure>((route, managed))
        };
        let reached = reached.await;
        report.set(match &reached {
            Ok((route, _)) => Condition::new(
                READY_TO_APPLY,
                true,
                "KlusterletPrepared",
                format!("The managed cluster answers at {route}."),
            ),
            Err(failure) => Condition::new(
                READY_TO_APPLY,
                false,
                "KlusterletPrepareFailed",
                failure.to_string(),
            ),
        });
        reached
    }

    /// Add-ons' namespaces are shared, so the first Klusterlet to give them a copy keeps it.
    async fn share_pull_secret(
        &self,
        owner: &Owner,
        source: &Secret,
        home: &Plot,
    ) -> Result<Vec<(Kind, Key)>, Failure> {
        let scope = Scope::labels(format!("{}={}", ADDON_LABEL.0, ADDON_LABEL.1)).metadata_only();
        let namespaces = self
            .local
            .inputs
            .watch::<Namespace, _>(owner, scope, |namespace| Some(json::is_terminating(&namespace)))
            .await?;
        let open = namespaces.all().into_iter().filter(|(key, is_terminating)| {
            !**is_terminating && key.name != self.options.namespace
        });
        let copies: Vec<_> =
            open.map(|(key, _)| pod::pull_secret_copy(source, &key.name)).collect();
        for copy in &copies {
            home.ensure_unless_taken(copy).await?;
        }
        Ok(places(&copies))
    }

    async fn observe_agent(
        &self,
        owner: &Owner,
        layout: &Layout,
        home: &Plot,
        report: &mut Report,
    ) -> Result<(), Failure> {
        let Some(deployment) = home.get(&Kind::of::<Deployment>(), &layout.deployment()).await?
        else {
            return Ok(());
        };
        let health = Health::of(&deployment, &home.pods().await?);
        let said =
            self.local.inputs.object::<ConfigMap>(owner, &layout.connection_report()).await?;
        let connection =
            said.and_then(|map| serde_json::from_value(serde_json::json!(map.data)).ok());
        conditions::of(&health, connection.as_ref())
            .into_iter()
            .for_each(|condition| report.set(condition));
        Ok(())
    }
}
