use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand};
use towline_connect::Selection;

use crate::{
    accept, agent, explain, get, hub, install, logs, operator, output::say, remove, rollout,
};

/// Manage a fleet of Kubernetes clusters from one hub, also through proxies.
#[derive(Parser)]
#[command(name = "towline", version, max_term_width = 100)]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, value_name = "FILE", help_heading = "Connection")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use [default: its current one]
    #[arg(long, global = true, value_name = "NAME", help_heading = "Connection")]
    context: Option<String>,
    #[command(flatten)]
    logs: logs::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Run a hub and clusters on this machine, to try things out
    #[cfg(feature = "sandbox")]
    Sandbox(crate::sandbox::Args),
    /// Make this cluster a hub, or upgrade it
    Init(install::init::Args),
    /// Print the command that joins a cluster to this hub
    Token(install::token::Args),
    /// Join this cluster to a hub, or change or upgrade its agent
    Join(Box<install::join::Args>),
    /// Remove this cluster's agent, and leave its workloads running
    Unjoin(install::unjoin::Args),
    /// Remove the hub from this cluster
    Uninstall(install::uninstall::Args),
    /// Let clusters join
    Accept(accept::Args),
    /// Withdraw clusters' rights on the hub, and leave their workloads running
    Deny(accept::DenyArgs),
    /// Remove a cluster from the hub, and its workloads from the cluster
    Remove(remove::Args),
    /// List clusters or works
    Get(get::Args),
    /// Say why a Placement chooses its clusters, or why an object is propagated where it is
    Explain(explain::Args),
    /// Follow, pause, resume or undo a ManifestWorkReplicaSet's rollout
    Rollout(rollout::Args),
    /// Run the hub's controllers
    Hub(hub::Args),
    /// Run the agent that joins this cluster to a hub and applies its work
    Agent(Box<agent::Args>),
    /// Run the operator, which makes pods of hubs, agents and control planes
    Operator(operator::Args),
    /// Print every CRD
    Crds,
}

impl Cli {
    pub(crate) async fn run(self) -> Result<()> {
        self.logs.start(matches!(
            self.command,
            Command::Hub(_) | Command::Agent(_) | Command::Operator(_)
        ));
        let selection = Selection { kubeconfig: self.kubeconfig, context: self.context };
        match self.command {
            #[cfg(feature = "sandbox")]
            Command::Sandbox(args) => args.run().await,
            Command::Hub(args) => args.run(selection.load()?).await,
            Command::Agent(args) => args.run(selection.load()?).await,
            Command::Operator(args) => args.run(selection.load()?).await,
            Command::Init(args) => args.run(&selection).await,
            Command::Token(args) => args.run(&selection.load()?).await,
            Command::Join(args) => args.run(&selection).await,
            Command::Unjoin(args) => args.run(&selection.load()?.link().client()).await,
            Command::Uninstall(args) => args.run(&selection.load()?.link().client()).await,
            Command::Accept(args) => args.run(&selection.load()?.link().client()).await,
            Command::Deny(args) => args.run(&selection.load()?.link().client()).await,
            Command::Remove(args) => args.run(&selection.load()?.link().client()).await,
            Command::Get(args) => args.run(&selection.load()?.link().client()).await,
            Command::Explain(args) => args.run(&selection.load()?).await,
            Command::Rollout(args) => args.run(&selection.load()?).await,
            Command::Crds => towline_api::all_crds().iter().try_for_each(|crd| {
                say!(
                    "---\n{}",
                    towline_connect::to_yaml(&towline_control::install::stamped(crd)?)?.trim_end()
                )
            }),
        }
    }
}
