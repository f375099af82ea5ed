//! `deny`, which withdraws clusters' rights on the hub.

use std::time::Duration;

use anyhow::{Result, ensure};
use kube::Client;
use towline_hub::admin::{self, Member, Retirement};
use towline_inspect::words::{count, some_of};

use crate::{
    chosen::{self, Chosen},
    confirm,
    flags::Clusters,
    output::{note, one_line, say},
    per_cluster::combine_failures,
};

/// How long the hub may take to withdraw a cluster's rights.
const DENIAL_TIMEOUT: Duration = Duration::from_secs(25);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    chosen: Chosen,
    /// End the agent's present certificates for good, as after a theft. The agent asks for a new
    /// one, which needs `accept`
    #[arg(long)]
    retire: bool,
    /// For a cluster whose bootstrap token has run out and that nobody can reach: let the retired
    /// certificate ask for a new one. Whoever stole it can ask too
    #[arg(long, requires = "retire")]
    allow_rejoin: bool,
    /// Don't ask before retiring clusters that are not given by name
    #[arg(long, short)]
    yes: bool,
    /// Show what would be denied, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub(crate) async fn run(self, hub: &Client) -> Result<()> {
        // A mistyped name must not keep the others in.
        let names = match self.chosen.clusters() {
            Clusters::Names(names) => names,
            Clusters::Selector(_) => chosen::names_of(&self.chosen.members(hub).await?),
        };
        if self.retire && !self.chosen.is_by_name() && !self.dry_run {
            let warning = format!(
                "The credentials of {} end for good: {}.",
                count(names.len(), "cluster"),
                some_of(&names, 10)
            );
            confirm::warnings(&[warning], self.yes)?;
        }
        let denials = names.iter().map(|name| self.deny(hub, name));
        let outcomes = futures::future::join_all(denials).await;
        let denied = names.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok());
        let denied: Vec<String> = denied.map(|(name, _)| name.clone()).collect();
        if !denied.is_empty() && !self.dry_run {
            warn_of_remaining_rights(hub, &denied).await;
        }
        combine_failures(&names, outcomes)
    }

    async fn deny(&self, hub: &Client, name: &str) -> Result<()> {
        let member = Member::read(hub, name).await?;
        if self.dry_run {
            return say!(
                "{name} would be {}.",
                if self.retire { "denied and retired" } else { "denied" }
            );
        }
        let mut retirement = None;
        if self.retire {
            retirement = Some(member.retire(self.allow_rejoin).await?);
        } else {
            member.deny().await?;
        }
        let confirmed = tokio::time::timeout(DENIAL_TIMEOUT, member.until_denied()).await;
        ensure!(
            confirmed.is_ok(),
            "it is marked as denied, but keeps its rights until `towline hub` runs"
        );
        let mut report = format!("{name} is denied. Its workloads stay as they are.");
        if let Some(retirement) = retirement {
            member.until_retired().await;
            report = format!("{report}\n{}", next_steps(name, &retirement));
        }
        say!("{report}")
    }
}

fn next_steps(name: &str, retirement: &Retirement) -> String {
    let retired = match &retirement.user {
        Some(user) => format!("Every certificate of {} is retired for good.", one_line(user)),
        None => {
            "Its certificates are retired. The hub has no record of their user name, so accept \
                 only an agent with a new name: the old name would let them back in."
                .to_owned()
        }
    };
    let asks = format!("When its agent has asked for a new one, run: towline accept {name}");
    if retirement.may_rejoin {
        return format!(
            "{retired}\nIt may still ask for a new one, and so may whoever else has it, until a \
             new agent has joined.\n{asks}"
        );
    }
    let mut steps = format!(
        "{retired}\n{asks}\nIf its bootstrap token has run out, print a new one with `towline \
         token`, and run on the cluster: towline join --hub-token TOKEN"
    );
    if retirement.user.is_some() {
        steps += &format!(
            "\nIf nobody can reach the cluster, run: towline deny {name} --retire --allow-rejoin"
        );
    }
    steps
}

/// The hub deletes no binding that also serves others.
async fn warn_of_remaining_rights(hub: &Client, denied: &[String]) {
    match admin::remaining_bindings(hub, denied).await {
        Ok(remaining) => {
            for (name, binding) in remaining {
                note(&format!("warning: {binding} still gives rights to {name} or its add-ons."));
            }
        }
        Err(failure) => note(&format!("warning: add-ons may have rights left: {failure}")),
    }
}
