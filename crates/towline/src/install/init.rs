use anyhow::{Result, bail, ensure};
use k8s_openapi::{
    api::apps::v1::Deployment,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Client, CustomResourceExt, ResourceExt};
use tokio::time::Instant;
use towline_api::{
    cluster_manager::{AGENT_LABEL_KEYS_ANNOTATION, ClusterManager, PROPAGATION_ANNOTATION},
    names::{self, OPERATOR_NAMESPACE},
    operator::{FeatureGate, GateMode},
};
use towline_connect::Selection;
use towline_control::{Key, Objects, Step, install, json};
use towline_operator::{cluster_manager::deployment_key, ocm, setup::MANAGED_BY};

use super::{Pace, as_written, list, operator, print, put_resource, waiting};
use crate::output::say;

const NAME: &str = "cluster-manager";
const AUTO_APPROVAL: &str = "ManagedClusterAutoApproval";
const HOW_TO_MOVE: &str = "Towline does not replace a running hub. Move in two steps, and the workloads keep running:
  1. Agent by agent: on each managed cluster, scale OCM's operator to zero and run `towline join --image IMAGE`.
     The agent keeps its identity, and stays with this hub.
  2. Then to a new hub: run `towline init` on another cluster, copy your works there, and give each
     cluster the command that `towline token` prints.
docs/moving-from-ocm.md has the details.";

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    operator: operator::Args,
    /// Install only the operator, for control planes or for resources of your own
    #[arg(long, conflicts_with_all = ["auto_approved_csr_identities", "agent_label_keys", "propagation"])]
    operator_only: bool,
    /// Users whose clusters are accepted with no person's approval
    #[arg(long, value_delimiter = ',', value_name = "USER,...")]
    auto_approved_csr_identities: Option<Vec<String>>,
    /// Labels that a cluster may change on itself, besides those under agent.open-cluster-management.io/
    #[arg(long, value_delimiter = ',', value_name = "KEY,...")]
    agent_label_keys: Option<Vec<String>>,
    /// Follow Karmada's propagation policies. The hub may then read and change every object of this cluster
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    propagation: Option<bool>,
    #[command(flatten)]
    pace: Pace,
}

impl Args {
    pub(crate) async fn run(self, selection: &Selection) -> Result<()> {
        let fresh = self.revise(ClusterManager::new(NAME, Default::default()))?;
        if self.pace.dry_run && self.operator.names_an_image() {
            return self.preview(None, &fresh).await;
        }
        let (client, deadline) =
            (&selection.load()?.link().client(), Instant::now() + self.pace.timeout);
        let present: Vec<ClusterManager> = list::<ClusterManager, _>(client).await?;
        let old = present.iter().min_by_key(|manager| manager.creation_timestamp());
        let manager = old.map_or(Ok(fresh), |old| self.revise(old.clone()))?;
        if self.pace.dry_run {
            return self.preview(Some(client), &manager).await;
        }
        if self.operator_only {
            self.operator.install(client).await?;
            if self.pace.wait {
                waiting::until(deadline, async || waiting::for_operator(client).await).await?;
            }
            return say!(
                "The operator is {}.",
                if self.pace.wait { "running" } else { "starting" }
            );
        }
        check_cluster(client, old).await?;
        self.operator.install(client).await?;
        put_resource(client, old, &manager).await?;
        if !self.pace.wait {
            return say!(
                "The hub is starting. To get the command that joins a cluster, run: towline token"
            );
        }
        let name = manager.name_any();
        waiting::until(deadline, async || {
            waiting::for_pods::<ClusterManager>(client, &name, &deployment_key(&name)).await
        })
        .await?;
        say!("The hub is running. To get the command that joins a cluster, run: towline token")
    }

    async fn preview(&self, client: Option<&Client>, manager: &ClusterManager) -> Result<()> {
        print(
            self.operator
                .objects(client)
                .await?
                .into_iter()
                .chain((!self.operator_only).then(|| as_written(manager))),
        )
    }

    /// Changes only what a flag names.
    fn revise(&self, mut manager: ClusterManager) -> Result<ClusterManager> {
        if let Some(users) = &self.auto_approved_csr_identities {
            let registration = &mut manager.spec.registration_configuration;
            registration.auto_approve_users = users
                .iter()
                .map(|user| user.trim().to_owned())
                .filter(|user| !user.is_empty())
                .collect();
            registration
                .registration_drivers
                .iter_mut()
                .for_each(|driver| driver.csr = Default::default());
            registration.feature_gates.retain(|gate| gate.feature != AUTO_APPROVAL);
            registration
                .feature_gates
                .push(FeatureGate { feature: AUTO_APPROVAL.into(), mode: GateMode::Enable });
        }
        if let Some(keys) = &self.agent_label_keys {
            for key in keys.iter().map(|key| key.trim()).filter(|key| !key.is_empty()) {
                ensure!(names::is_qualified_name(key), "{key:?} is not a valid label key");
            }
            manager.annotations_mut().insert(AGENT_LABEL_KEYS_ANNOTATION.into(), keys.join(","));
        }
        if let Some(propagates) = self.propagation {
            manager.annotations_mut().insert(PROPAGATION_ANNOTATION.into(), propagates.to_string());
        }
        Ok(manager)
    }
}

async fn check_cluster(client: &Client, manager: Option<&ClusterManager>) -> Result<()> {
    let evidence = match (ocm::hub(client).await?, manager) {
        (None, Some(manager)) if is_ocms(client, manager).await? => {
            Some(format!("ClusterManager {} is of its making", manager.name_any()))
        }
        (evidence, _) => evidence,
    };
    if let Some(evidence) = evidence {
        bail!("this cluster is a hub of Open Cluster Management: {evidence}.\n{HOW_TO_MOVE}");
    }
    ensure!(
        manager.is_none_or(|manager| manager.metadata.deletion_timestamp.is_none()),
        "the hub is being removed; wait until its ClusterManager is gone. The operator in {OPERATOR_NAMESPACE} sees to that"
    );
    let served = Objects::discover(client, "admissionregistration.k8s.io", "v1")
        .await
        .step("list the cluster's APIs")?;
    let has_policies = json::items(&served["resources"])
        .iter()
        .any(|resource| resource["name"] == "validatingadmissionpolicies");
    ensure!(has_policies, "a hub needs Kubernetes 1.30 or later, for its admission policies");
    Ok(())
}

/// Under a CRD that we did not install, and with no sign that we ever ran it.
async fn is_ocms(client: &Client, manager: &ClusterManager) -> Result<bool> {
    let step = "look for Open Cluster Management's hub";
    let crd = Objects::of::<CustomResourceDefinition>(client)
        .get(&Key::global(ClusterManager::crd_name()))
        .await
        .step(step)?;
    let pods = Objects::of::<Deployment>(client)
        .get(&deployment_key(&manager.name_any()))
        .await
        .step(step)?;
    let is_marked = manager.labels().get(MANAGED_BY).is_some_and(|keeper| keeper == "towline");
    Ok(!(is_marked || pods.is_some() || crd.is_some_and(|crd| install::is_our_crd(&crd))))
}
