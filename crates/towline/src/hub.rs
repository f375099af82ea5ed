//! `hub`, which turns its flags into the hub's options and runs it.

use anyhow::{Result, ensure};
use towline_agent::Pairs;
use towline_api::{cluster_profile, names};
use towline_connect::Access;
use towline_control::{Election, Key};
use towline_hub::{Controllers, NAMESPACE, Options, installation::LEASE};

use crate::{access::listener, flags, service};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Don't install CRDs, roles and admission policies; wait for them to be in force
    #[arg(long)]
    no_install: bool,
    #[arg(long, help = controllers_help(), default_value = "*", value_name = "LIST", allow_hyphen_values = true)]
    controllers: Controllers,
    /// Users whose clusters are accepted with no person's approval
    #[arg(
        long,
        alias = "cluster-auto-approval-users",
        value_delimiter = ',',
        value_name = "USER,..."
    )]
    auto_approved_csr_users: Vec<String>,
    /// Labels that a cluster may change on itself, besides those under agent.open-cluster-management.io/
    #[arg(long, value_delimiter = ',', value_name = "KEY,...")]
    agent_label_keys: Vec<String>,
    /// Labels for the namespace and roles of every cluster
    #[arg(long, value_name = "KEY=VALUE,...")]
    labels: Vec<Pairs>,
    /// When over this share of the available clusters turn unreachable at once, Placements keep them. 100 is never
    #[arg(long, value_name = "PERCENT", default_value = "50", value_parser = towline_hub::percent)]
    hold_decisions_above: u8,
    /// NilExecutorValidating and ClusterProfile (both default false)
    #[arg(long, value_name = "NAME=BOOL,...")]
    feature_gates: Vec<Pairs>,
    #[command(flatten)]
    access: listener::Args,
    #[command(flatten)]
    service: service::Args,
}

/// OCM's gates for what Towline always does.
const ALWAYS_ON: [&str; 5] = [
    "ManifestWorkReplicaSet",
    "CleanUpCompletedManifestWork",
    "DefaultClusterSet",
    "ManagedClusterAutoApproval",
    "ResourceCleanup",
];

impl Args {
    pub(crate) async fn run(self, access: Access) -> Result<()> {
        let Pairs(labels) = self.labels.into_iter().collect();
        for key in self.agent_label_keys.iter().chain(labels.keys()) {
            ensure!(names::is_qualified_name(key), "{key:?} is not a valid label key");
        }
        for value in labels.values() {
            ensure!(names::is_label_value(value), "{value:?} is not a valid label value");
        }
        let [guard_default_executor, publishes_profiles] = flags::feature_gates(
            self.feature_gates,
            [("NilExecutorValidating", false), (cluster_profile::GATE, false)],
            &ALWAYS_ON,
        )?;
        let options = Options {
            guard_default_executor,
            install: !self.no_install,
            hold_percent: self.hold_decisions_above,
            controllers: self.controllers.with_cluster_profiles(publishes_profiles),
            auto_approved_users: self.auto_approved_csr_users,
            agent_label_keys: self.agent_label_keys,
            labels,
        };
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting the hub on {}", access.route);
        let client = access.link().client();
        let listener = self.access.open(options.install).await?;
        let offers_access = listener.is_some();
        let work = async || match offers_access {
            true => match towline_hub::run_with_access(client.clone(), options.clone()).await {},
            false => match towline_hub::run(client.clone(), options.clone()).await {},
        };
        // Every replica serves access, whether it leads or not.
        let serve_access = async {
            let Some(listener) = listener else { return std::future::pending().await };
            towline_hub::access::serve(&access, listener.options, listener.address).await
        };
        towline_control::events::report_as("hub");
        tokio::select! {
            outcome = self.service.run(&client, Key::new(NAMESPACE, LEASE), Election::EXCLUSIVE, work) => outcome,
            never = serve_access => match never {},
        }
    }
}

fn controllers_help() -> String {
    let names = Controllers::names().join(", ");
    format!(
        "Which controllers to run, of {names}: `*` is all, NAME adds one and -NAME leaves one out"
    )
}
