//! `init`, which makes a cluster a hub.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::{
    api::apps::v1::Deployment,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Client, CustomResourceExt, ResourceExt};
use tokio::time::Instant;
use towline_api::{
    access::{self, ACCESS_ANNOTATION},
    cluster_manager::{AGENT_LABEL_KEYS_ANNOTATION, ClusterManager, PROPAGATION_ANNOTATION},
    names::{self, OPERATOR_NAMESPACE},
    operator::{FeatureGate, GateMode},
};
use towline_connect::Selection;
use towline_control::{Key, Objects, Step, install, json};
use towline_operator::{
    cluster_manager::deployment_key,
    ocm,
    setup::MANAGED_BY,
    takeover::{ForwardStep, Takeover},
};

use super::{
    objects::{create_or_patch, list, without_server_fields},
    operator,
    run_flags::RunFlags,
    takeover, waiting,
};
use crate::output::{print_yaml, say};

const NAME: &str = "cluster-manager";
const AUTO_APPROVAL: &str = "ManagedClusterAutoApproval";
const HOW_TO_MOVE: &str = "Towline can take it over in place, and the workloads keep running. To see what would change, run:
  towline init --replace-ocm --dry-run
docs/moving-from-ocm.md has the details.";

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    operator: operator::Args,
    /// Install only the operator, for control planes or for resources of your own
    #[arg(long, conflicts_with_all = ["auto_approved_csr_identities", "agent_label_keys", "propagation", "access"])]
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
    /// Let users reach clusters through the hub, with kubectl, logs and search. Each cluster must
    /// also consent, with `join --access`
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    access: Option<bool>,
    /// Take over the hub that Open Cluster Management runs here. With --dry-run, list what would behave
    /// differently. It always waits, and can be run again after any interruption
    #[arg(long, conflicts_with = "operator_only")]
    replace_ocm: bool,
    /// With --replace-ocm, go on even if that changes what some clusters get
    #[arg(long, short, requires = "replace_ocm")]
    yes: bool,
    #[command(flatten)]
    run_flags: RunFlags,
}

impl Args {
    pub(crate) async fn run(self, selection: &Selection) -> Result<()> {
        let fresh = self.apply_flags(ClusterManager::new(NAME, Default::default()))?;
        if self.run_flags.dry_run && self.operator.names_an_image() && !self.replace_ocm {
            return self.preview(None, &fresh).await;
        }
        let client = &selection.load()?.link().client();
        let deadline = Instant::now() + self.run_flags.timeout;
        let present: Vec<ClusterManager> = list::<ClusterManager, _>(client).await?;
        let old = present.iter().min_by_key(|manager| manager.creation_timestamp());
        let manager = match old {
            Some(old) => self.apply_flags(old.clone())?,
            None => fresh,
        };
        if self.replace_ocm {
            let old =
                old.ok_or(towline_operator::takeover::Error::NoOcm("it has no ClusterManager"))?;
            return self.replace_ocm(client, old, &manager).await;
        }
        if self.run_flags.dry_run {
            return self.preview(Some(client), &manager).await;
        }
        if self.operator_only {
            self.operator.install(client).await?;
            if self.run_flags.wait {
                waiting::until(deadline, async || waiting::for_operator(client).await).await?;
            }
            return say!(
                "The operator is {}.",
                if self.run_flags.wait { "running" } else { "starting" }
            );
        }
        check_cluster(client, old).await?;
        self.operator.install(client).await?;
        create_or_patch(client, old, &manager).await?;
        if !self.run_flags.wait {
            return say!(
                "The hub is starting. To get the command that joins a cluster, run: towline token"
            );
        }
        wait_for_hub(client, &manager, deadline).await?;
        say!("The hub is running. To get the command that joins a cluster, run: towline token")
    }

    async fn replace_ocm(
        &self,
        client: &Client,
        old: &ClusterManager,
        manager: &ClusterManager,
    ) -> Result<()> {
        check_version(client).await?;
        let takeover = Takeover::prepare(client, manager).await?;
        let differences = takeover.differences().await?;
        if self.run_flags.dry_run {
            return takeover::print_preview(&differences);
        }
        takeover::confirm(&differences, self.yes)?;
        let deadline = Instant::now() + self.run_flags.timeout;
        // OCM runs on until the operator has shown that our image works here.
        self.operator.install(client).await?;
        let operator = waiting::until(deadline, async || waiting::for_operator(client).await).await;
        operator.context("Towline's operator does not run, so nothing more has been changed")?;
        create_or_patch(client, Some(old), manager).await?;
        takeover::take(&takeover, &ForwardStep::BEFORE_THE_HUB, deadline).await?;
        let hub = wait_for_hub(client, manager, deadline).await;
        hub.context("Towline's hub does not run. Run the same command again, or `towline uninstall --restore-ocm`")?;
        takeover::take(&takeover, &[ForwardStep::StopWebhooks], deadline).await?;
        say!("Towline runs this hub. To see the fleet, run: towline status")
    }

    async fn preview(&self, client: Option<&Client>, manager: &ClusterManager) -> Result<()> {
        let mut objects = self.operator.objects(client).await?;
        if !self.operator_only {
            objects.push(without_server_fields(manager));
        }
        print_yaml(objects)
    }

    /// Changes only what a flag names.
    fn apply_flags(&self, mut manager: ClusterManager) -> Result<ClusterManager> {
        if let Some(users) = &self.auto_approved_csr_identities {
            let registration = &mut manager.spec.registration_configuration;
            registration.auto_approve_users = users
                .iter()
                .map(|user| user.trim().to_owned())
                .filter(|user| !user.is_empty())
                .collect();
            // A driver's own list would take the place of these users.
            for driver in &mut registration.registration_drivers {
                driver.csr = Default::default();
            }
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
        if let Some(offers_access) = self.access {
            manager.annotations_mut().insert(ACCESS_ANNOTATION.into(), offers_access.to_string());
        }
        Ok(manager)
    }
}

async fn wait_for_hub(client: &Client, manager: &ClusterManager, deadline: Instant) -> Result<()> {
    let name = manager.name_any();
    let workload = deployment_key(&name);
    let offers_access = access::is_on(manager, false) == Some(true);
    let pods =
        async || waiting::for_pods::<ClusterManager>(client, &name, &workload, offers_access).await;
    waiting::until(deadline, pods).await?;
    if offers_access {
        waiting::until(deadline, async || waiting::for_access_api(client, &name).await).await?;
    }
    Ok(())
}

async fn check_cluster(client: &Client, manager: Option<&ClusterManager>) -> Result<()> {
    let mut evidence = ocm::hub(client).await?;
    if evidence.is_none()
        && let Some(manager) = manager
        && belongs_to_ocm(client, manager).await?
    {
        evidence = Some(format!("ClusterManager {} is of its making", manager.name_any()));
    }
    if let Some(evidence) = evidence {
        bail!("this cluster is a hub of Open Cluster Management: {evidence}.\n{HOW_TO_MOVE}");
    }
    ensure!(
        manager.is_none_or(|manager| manager.metadata.deletion_timestamp.is_none()),
        "the hub is being removed; wait until its ClusterManager is gone. The operator in {OPERATOR_NAMESPACE} sees to that"
    );
    check_version(client).await
}

async fn check_version(client: &Client) -> Result<()> {
    let served = Objects::discover(client, "admissionregistration.k8s.io", "v1")
        .await
        .step("list the cluster's APIs")?;
    let has_policies = json::items(&served["resources"])
        .iter()
        .any(|resource| resource["name"] == "validatingadmissionpolicies");
    ensure!(has_policies, "a hub needs Kubernetes 1.30 or later, for its admission policies");
    Ok(())
}

/// A ClusterManager is OCM's if we did not install its CRD, and nothing shows that we ever ran it.
async fn belongs_to_ocm(client: &Client, manager: &ClusterManager) -> Result<bool> {
    let step = "look for Open Cluster Management's hub";
    let crd = Objects::of::<CustomResourceDefinition>(client)
        .get(&Key::global(ClusterManager::crd_name()))
        .await
        .step(step)?;
    let pods = Objects::of::<Deployment>(client)
        .get(&deployment_key(&manager.name_any()))
        .await
        .step(step)?;
    let has_our_label =
        manager.labels().get(MANAGED_BY).is_some_and(|manager| manager == "towline");
    Ok(!(has_our_label || pods.is_some() || crd.is_some_and(|crd| install::is_our_crd(&crd))))
}
