//! The list of commands, and the flags that all of them share.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use towline_connect::Selection;

use crate::{
    accept, access, addon, agent, apply, cordon, delete, deny, diff, doctor, explain, get, help,
    hub, install, interpret, label, logs, operation, operator, output::print_yaml, pause, remove,
    rollout, status, team, ui,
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
    /// Ship manifests, a kustomization or a Helm chart to clusters, or update them there
    Apply(Box<apply::Args>),
    /// Remove an application from its clusters and from the hub
    Delete(delete::Args),
    /// List, create, enable or disable add-ons
    Addon(addon::Args),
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
    Deny(deny::Args),
    /// Remove clusters from the hub, and their workloads from the clusters
    Remove(remove::Args),
    /// Set or remove clusters' labels
    Label(label::Args),
    /// Have clusters' agents write and delete nothing. Someone can then repair them by hand
    Pause(pause::PauseArgs),
    /// End a pause, or let clusters go back to a hub that was restored from a backup
    Resume(pause::ResumeArgs),
    /// Give clusters nothing new, and leave them what they have
    Cordon(cordon::Args),
    /// Let cordoned clusters get new applications again
    Uncordon(cordon::Args),
    /// Upgrade clusters' operators and agents. A cluster takes a bad image back by itself
    Upgrade(operation::UpgradeArgs),
    /// Change agents' proxy, hub address or CA. An agent stays on its old route unless the new one works
    Reroute(operation::RerouteArgs),
    /// Have agents get new certificates or tokens now
    Renew(operation::RenewArgs),
    /// Give a team some namespaces on some clusters, and confine it to them
    Grant(team::GrantArgs),
    /// Take a team's rights away, and leave what it has shipped running
    Revoke(team::RevokeArgs),
    #[command(hide = true)]
    InstallUpgrade(operation::InstallerArgs),
    /// Show the fleet on one screen, trouble first
    Status(status::Args),
    /// Find the hop at which a kubeconfig's route breaks. Then examine any hub or agent at its end
    Doctor(doctor::Args),
    /// Show what applying a file would add, change and remove on which clusters. Exits with 1 if anything, and 2 on an error
    Diff(diff::Args),
    /// Serve a read-only dashboard on this machine
    Ui(ui::Args),
    /// List or watch apps, clusters, works, rollouts, or any other of Towline's kinds
    Get(get::Args),
    /// Say how something stands, or why it is where it is. It takes a cluster, an application, an add-on, a Placement, or any object that is propagated
    Explain(explain::Args),
    /// Follow, pause, resume or undo a rollout. It is that of an application, an add-on or a ManifestWorkReplicaSet
    Rollout(rollout::Args),
    /// Print the logs of an application's pods on one cluster or several
    Logs(access::logs::Args),
    /// Run your kubectl against a cluster, through the hub
    Kubectl(access::kubectl::Args),
    /// Print a kubeconfig that reaches a cluster, or several, through the hub
    Kubeconfig(access::kubeconfig::Args),
    /// List any kind across the fleet. Exits with 1 if a cluster could not be asked
    Search(access::search::Args),
    /// Check or run the Lua scripts of ResourceInterpreterCustomizations, with no cluster
    Interpret(interpret::Args),
    /// Run the hub's controllers
    Hub(hub::Args),
    /// Run the agent that joins this cluster to a hub and applies its work
    Agent(Box<agent::Args>),
    /// Run the operator, which makes pods of hubs, agents and control planes
    Operator(operator::Args),
    /// Print every CRD
    Crds,
    /// Print a shell's completion script
    Completion {
        /// The shell
        shell: clap_complete::Shell,
    },
}

impl Cli {
    /// The parser, with its help grouped by task, and with examples.
    pub(crate) fn with_help() -> clap::Command {
        help::group_by_task(help::add_examples(Self::command()))
    }

    pub(crate) fn failure_code(&self) -> ExitCode {
        if matches!(
            self.command,
            Command::Diff(_)
                | Command::Apply(_)
                | Command::Delete(_)
                | Command::Upgrade(_)
                | Command::Reroute(_)
                | Command::Renew(_)
        ) {
            diff::TROUBLE.into()
        } else {
            ExitCode::FAILURE
        }
    }

    pub(crate) async fn run(self) -> Result<ExitCode> {
        self.logs.start(matches!(
            self.command,
            Command::Hub(_) | Command::Agent(_) | Command::Operator(_) | Command::InstallUpgrade(_)
        ));
        let selection = Selection { kubeconfig: self.kubeconfig, context: self.context };
        let outcome = match self.command {
            #[cfg(feature = "sandbox")]
            Command::Sandbox(args) => args.run().await,
            Command::Hub(args) => args.run(selection.load()?).await,
            Command::Agent(args) => args.run(selection.load()?).await,
            Command::Operator(args) => args.run(selection.load()?).await,
            Command::Apply(args) => return args.run(&selection).await,
            Command::Delete(args) => return args.run(&selection.load()?).await,
            Command::Addon(args) => args.run(&selection).await,
            Command::Init(args) => args.run(&selection).await,
            Command::Token(args) => args.run(&selection.load()?).await,
            Command::Join(args) => args.run(&selection).await,
            Command::Unjoin(args) => args.run(&selection.load()?.link().client()).await,
            Command::Uninstall(args) => args.run(&selection.load()?.link().client()).await,
            Command::Accept(args) => args.run(&selection.load()?.link().client()).await,
            Command::Deny(args) => args.run(&selection.load()?.link().client()).await,
            Command::Remove(args) => args.run(&selection.load()?.link().client()).await,
            Command::Label(args) => args.run(&selection.load()?.link().client()).await,
            Command::Pause(args) => args.run(&selection.load()?.link().client()).await,
            Command::Resume(args) => args.run(&selection.load()?.link().client()).await,
            Command::Cordon(args) => args.run(&selection.load()?.link().client(), true).await,
            Command::Uncordon(args) => args.run(&selection.load()?.link().client(), false).await,
            Command::Upgrade(args) => return args.run(&selection.load()?.link().client()).await,
            Command::Reroute(args) => return args.run(&selection.load()?.link().client()).await,
            Command::Renew(args) => return args.run(&selection.load()?.link().client()).await,
            Command::InstallUpgrade(args) => args.run(&selection.load()?.link().client()).await,
            Command::Grant(args) => args.run(&selection.load()?.link().client()).await,
            Command::Revoke(args) => args.run(&selection.load()?.link().client()).await,
            Command::Status(args) => args.run(&selection.load()?).await,
            Command::Doctor(args) => return args.run(&selection.load()?).await,
            Command::Diff(args) => return args.run(&selection.load()?).await,
            Command::Ui(args) => args.run(&selection).await,
            Command::Get(args) => args.run(&selection.load()?).await,
            Command::Completion { shell } => help::completion(Self::with_help(), shell),
            Command::Explain(args) => args.run(&selection.load()?).await,
            Command::Rollout(args) => args.run(&selection.load()?).await,
            Command::Logs(args) => return args.run(&selection.load()?).await,
            Command::Kubectl(args) => return args.run(&selection.load()?).await,
            Command::Kubeconfig(args) => args.run(&selection.load()?).await,
            Command::Search(args) => return args.run(&selection.load()?).await,
            Command::Interpret(args) => args.run(),
            Command::Crds => print_crds(),
        };
        outcome.map(|()| ExitCode::SUCCESS)
    }
}

fn print_crds() -> Result<()> {
    for crd in towline_api::all_crds() {
        print_yaml([towline_control::install::stamped(&crd)?])?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parses(line: &str) -> bool {
        Cli::try_parse_from(["towline"].into_iter().chain(line.split(' '))).is_ok()
    }

    #[test]
    fn the_same_idea_has_the_same_flag() {
        let changing = [
            "accept",
            "addon enable a",
            "addon disable a",
            "apply a -f f",
            "cordon",
            "deny",
            "label k=v",
            "pause",
            "remove",
            "renew",
            "reroute",
            "resume",
            "uncordon",
            "upgrade --image i",
        ];
        let reading = ["kubeconfig", "logs a", "search pods"];
        for command in changing.iter().chain(&reading) {
            for flag in ["--clusters a,b", "--clusters env=prod", "--all-clusters"] {
                assert!(parses(&format!("{command} {flag}")), "{command} {flag}");
            }
        }
        for command in changing {
            assert!(parses(&format!("{command} --cluster a --dry-run")), "{command}");
            assert!(parses(&format!("{command} -l ring")), "{command}");
            assert!(!parses(&format!("{command} -l ring --all-clusters")), "{command}");
        }
        for command in [
            "accept a",
            "addon enable a",
            "apply a -f f",
            "delete a",
            "init",
            "pause a",
            "remove a",
            "renew a",
            "rollout undo a",
            "unjoin",
        ] {
            for timeout in ["0", "90", "1d"] {
                let line = format!("{command} --dry-run --wait --timeout {timeout}");
                assert!(parses(&line), "{line}");
            }
        }
        for command in [
            "addon list",
            "diff -f f",
            "doctor",
            "explain a",
            "get a",
            "rollout history a",
            "rollout status a",
            "search a",
            "status",
        ] {
            for format in ["text", "table", "json"] {
                assert!(parses(&format!("{command} -o {format}")), "{command} {format}");
            }
        }
    }
}
