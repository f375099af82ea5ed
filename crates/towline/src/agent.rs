//! `agent`, which turns its flags into the agent's options and runs it.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use towline_agent::{Bootstrap, ClaimOptions, Features, Options, Pairs, WorkOptions};
use towline_api::{addon::Driver, credentials::IdentityKind, names};
use towline_connect::{Access, Kubeconfig};
use towline_control::Key;

use crate::{flags, service};

#[derive(clap::Args)]
struct Settings {
    /// This cluster's name on the hub [default: the stored name, or a new UUID]
    #[arg(long, alias = "spoke-cluster-name", value_name = "NAME")]
    cluster_name: Option<String>,
    /// How to reach the hub and ask to join. Changes to it are followed
    #[arg(long, value_name = "FILE", conflicts_with_all = ["bootstrap_kubeconfigs", "bootstrap_kubeconfig_secret"])]
    bootstrap_kubeconfig: Option<PathBuf>,
    /// The same for each of several hubs, in order of preference (repeatable)
    #[arg(long, value_name = "FILE", conflicts_with = "bootstrap_kubeconfig_secret")]
    bootstrap_kubeconfigs: Vec<PathBuf>,
    /// Without those, the Secret that holds the bootstrap kubeconfig (repeatable)
    #[arg(long, value_name = "NAME", default_value = names::BOOTSTRAP_SECRET)]
    bootstrap_kubeconfig_secret: Vec<String>,
    /// With several hubs, how long one may take no heartbeat before the agent moves on
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = flags::period)]
    hub_connection_timeout_seconds: Duration,
    /// Where the agent keeps its Secrets
    #[arg(long, short, value_name = "NAME", default_value = names::AGENT_NAMESPACE)]
    namespace: String,
    /// The Secret that holds the agent's identity
    #[arg(long, value_name = "NAME", default_value = names::IDENTITY_SECRET)]
    hub_kubeconfig_secret: String,
    /// Names this agent in its certificate and on its AppliedManifestWorks
    #[arg(long, value_name = "ID")]
    agent_id: Option<String>,
    /// The lifetime to ask for: 600 or more, or 0 to leave it to the hub
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    client_cert_expiration_seconds: i32,

    /// Annotations for the ManagedCluster, with keys under agent.open-cluster-management.io/
    /// (repeatable). Put a pair that holds a comma in double quotes
    #[arg(long, value_name = "KEY=VALUE,...", help_heading = "Reporting")]
    cluster_annotations: Vec<Pairs>,
    /// The same as a JSON object, for values that no argument can hold (repeatable)
    #[arg(long, value_name = "JSON", value_parser = json_map, help_heading = "Reporting")]
    cluster_annotations_json: Vec<Pairs>,
    /// Labels for the ManagedCluster (repeatable)
    #[arg(long, value_name = "KEY=VALUE,...", help_heading = "Reporting")]
    cluster_labels: Vec<Pairs>,
    /// Keep those annotations and labels in step, removals included, rather than set them once
    #[arg(long, help_heading = "Reporting")]
    sync_cluster_metadata: bool,
    /// A URL at which others can reach this cluster's API server (repeatable)
    #[arg(long, value_name = "URL", help_heading = "Reporting")]
    spoke_external_server_urls: Vec<String>,
    /// How often to check this cluster's API server
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = flags::period, help_heading = "Reporting")]
    cluster_healthcheck_period: Duration,
    /// How many claims to report besides the reserved ones
    #[arg(long, value_name = "N", default_value_t = 20, help_heading = "Reporting")]
    max_custom_cluster_claims: usize,
    /// Claims whose names end in one of these count as reserved
    #[arg(long, value_name = "SUFFIX,...", value_delimiter = ',', help_heading = "Reporting")]
    reserved_cluster_claim_suffixes: Vec<String>,

    /// How long the hub must be reachable without a work before its objects are deleted
    #[arg(long, value_name = "DURATION", default_value = "60m", value_parser = flags::duration, help_heading = "Delivery")]
    appliedmanifestwork_eviction_grace_period: Duration,
    /// Like --agent-id, but only for AppliedManifestWorks (repeatable). The first is written, and
    /// records under the others are taken as this agent's too
    #[arg(long, value_name = "ID", help_heading = "Delivery")]
    work_agent_id: Vec<String>,
    /// How often to read objects that the agent may not watch
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = flags::period, help_heading = "Delivery")]
    status_sync_interval: Duration,

    /// The kind of credential that add-ons get for the hub
    #[arg(long, value_name = "KIND", default_value = "csr", help_heading = "Add-ons")]
    addon_kubeclient_registration_auth: AddOnAuth,
    /// The lifetime to ask for an add-on's token
    #[arg(long, value_name = "SECONDS", default_value_t = 31_536_000, value_parser = clap::value_parser!(i64).range(600..=1 << 32), help_heading = "Add-ons")]
    addon_token_expiration_seconds: i64,

    /// ClusterProperty (default false) and RawFeedbackJsonString (default true)
    #[arg(long, value_name = "NAME=BOOL,...")]
    feature_gates: Vec<Pairs>,
}

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    settings: Settings,
    /// For a hosted agent: the cluster to manage. The agent's own Secrets stay in that of --kubeconfig
    #[arg(long, value_name = "FILE", help_heading = "Identity and access")]
    spoke_kubeconfig: Option<PathBuf>,
    /// Let the hub's users reach this cluster's API server, as towline:hub:USER. The agent needs
    /// the right to impersonate users and groups
    #[arg(long, help_heading = "Identity and access")]
    access: bool,
    /// How the agent proves who it is: `certificate`, or `token` for a hub that signs none or a
    /// gateway that ends TLS
    #[arg(
        long,
        value_name = "KIND",
        default_value = "certificate",
        help_heading = "Identity and access"
    )]
    identity: IdentityKind,
    #[command(flatten)]
    service: service::Args,
}

#[derive(Clone, Copy, ValueEnum)]
enum AddOnAuth {
    Csr,
    Token,
}

/// OCM's gates for what Towline always does.
const ALWAYS_ON: [&str; 4] =
    ["AddonManagement", "ClusterClaim", "ExecutorValidatingCaches", "MultipleHubs"];

/// A leader whose own API server is away should still tell the hub so. This is under the five
/// minutes after which Kubernetes replaces the pod of a lost node.
const LEADER_PATIENCE: Duration = Duration::from_secs(240);

impl Args {
    pub(crate) async fn run(self, home: Access) -> Result<()> {
        let managed =
            self.spoke_kubeconfig.map(|path| Kubeconfig::read(&path)?.access(None)).transpose()?;
        let access = managed.as_ref().unwrap_or(&home);
        let options = self.settings.options(access)?.checked().map_err(anyhow::Error::msg)?;
        tracing::info!(
            version = env!("CARGO_PKG_VERSION"),
            "starting the agent on {}",
            access.route
        );
        let mut features = Features::default();
        features.is_hosted = managed.is_some();
        features.identity = self.identity;
        features.access = self.access.then(|| access.streaming_link());
        let home = home.link().client();
        let local = managed.map_or_else(|| home.clone(), |access| access.link().client());
        let lease = Key::new(&options.namespace, &names::agent_lease(&options.identity_secret));
        let work = async || {
            let agent = towline_agent::run_with(
                home.clone(),
                local.clone(),
                options.clone(),
                features.clone(),
            );
            match agent.await? {}
        };
        towline_control::events::report_as("agent");
        self.service.run(&home, lease, LEADER_PATIENCE, work).await
    }
}

fn json_map(text: &str) -> serde_json::Result<Pairs> {
    serde_json::from_str(text).map(Pairs)
}

impl Settings {
    fn options(self, access: &Access) -> Result<Options> {
        let seconds = self.client_cert_expiration_seconds;
        ensure!(
            seconds == 0 || seconds >= 600,
            "--client-cert-expiration-seconds must be 0, or 600 or more"
        );
        let gates = [("ClusterProperty", false), ("RawFeedbackJsonString", true)];
        let [properties, raw_feedback] =
            flags::feature_gates(self.feature_gates, gates, &ALWAYS_ON)?;
        let files: Vec<_> = self
            .bootstrap_kubeconfig
            .into_iter()
            .chain(self.bootstrap_kubeconfigs)
            .map(Bootstrap::File)
            .collect();
        let secrets = self.bootstrap_kubeconfig_secret.into_iter().map(Bootstrap::Secret);
        let Pairs(annotations) =
            self.cluster_annotations.into_iter().chain(self.cluster_annotations_json).collect();
        let Pairs(labels) = self.cluster_labels.into_iter().collect();
        Ok(Options {
            cluster_name: self.cluster_name,
            agent_id: self.agent_id,
            namespace: self.namespace,
            identity_secret: self.hub_kubeconfig_secret,
            bootstraps: if files.is_empty() { secrets.collect() } else { files },
            hub_timeout: self.hub_connection_timeout_seconds,
            certificate_seconds: if seconds == 0 { None } else { Some(seconds) },
            annotations,
            labels,
            sync_metadata: self.sync_cluster_metadata,
            external_urls: self.spoke_external_server_urls,
            external_ca: access.route.ca.clone(),
            health_check_period: self.cluster_healthcheck_period,
            claims: ClaimOptions {
                max_custom: self.max_custom_cluster_claims,
                reserved_suffixes: self.reserved_cluster_claim_suffixes,
                properties,
            },
            addon_driver: match self.addon_kubeclient_registration_auth {
                AddOnAuth::Csr => Driver::Csr,
                AddOnAuth::Token => Driver::Token,
            },
            addon_token_seconds: self.addon_token_expiration_seconds,
            work: WorkOptions {
                record_ids: self.work_agent_id,
                eviction_grace: self.appliedmanifestwork_eviction_grace_period,
                resync: self.status_sync_interval,
                raw_feedback,
            },
        })
    }
}
