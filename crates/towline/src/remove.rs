//! `remove`, which takes clusters off the hub.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use kube::{Client, ResourceExt};
use towline_hub::admin::{Member, Removal};

use crate::{
    chosen::{self, Chosen},
    flags,
    output::{note, say},
    per_cluster::combine_failures,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    chosen: Chosen,
    /// Leave the delivered objects on the cluster
    #[arg(long)]
    keep_workloads: bool,
    /// For a dead cluster: don't wait for its agent. What was delivered stays on it
    #[arg(long)]
    force: bool,
    /// Don't ask first
    #[arg(long, short)]
    yes: bool,
    /// Show what would be removed, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// It always waits, so this changes nothing
    #[arg(long = "wait")]
    _wait: bool,
    /// How long to wait; 0 is for ever. The hub goes on with the removal afterwards
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = flags::timeout)]
    timeout: Duration,
}

/// What becomes of one cluster.
struct Plan {
    name: String,
    removal: Removal,
    works: Vec<String>,
    objects_stay: bool,
}

impl Args {
    pub(crate) async fn run(self, hub: &Client) -> Result<()> {
        let members = self.chosen.members(hub).await?;
        let mut plans = Vec::new();
        for member in &members {
            plans.push(self.plan(member).await.with_context(|| member.cluster.name_any())?);
        }
        let fates: Vec<_> = plans.iter().map(Plan::fate).collect();
        let lines = || {
            plans
                .iter()
                .zip(&fates)
                .map(|(plan, fate)| format!("{} would be removed. {fate}", plan.name))
        };
        if self.dry_run {
            return say!("{}", lines().collect::<Vec<_>>().join("\n"));
        }
        match (&plans[..], &fates[..]) {
            _ if self.yes => {}
            ([only], [fate]) => confirm(&format!("Remove {}? {fate}", only.name))?,
            _ => confirm(&format!(
                "{}\nRemove these {} clusters?",
                lines().collect::<Vec<_>>().join("\n"),
                plans.len()
            ))?,
        }
        let removals = members.iter().zip(plans).map(|(member, plan)| self.remove(member, plan));
        combine_failures(&chosen::names_of(&members), futures::future::join_all(removals).await)
    }

    async fn plan(&self, member: &Member) -> Result<Plan> {
        // A second command must not turn a removal that keeps workloads into one that deletes them.
        let earlier = member.removal_under_way().unwrap_or_default();
        let removal = Removal {
            keep_workloads: self.keep_workloads || earlier.keep_workloads,
            force: self.force || earlier.force,
        };
        let objects_stay = removal.keep_workloads || removal.for_cluster(&member.cluster).force;
        Ok(Plan {
            name: member.cluster.name_any(),
            works: member.works().await?,
            removal,
            objects_stay,
        })
    }

    async fn remove(
        &self,
        member: &Member,
        Plan { name, removal, works, objects_stay }: Plan,
    ) -> Result<()> {
        member.remove(removal).await?;
        let gone = tokio::time::timeout(self.timeout, member.until_gone(note)).await;
        let hint = if removal.force {
            "is `towline hub` running?"
        } else {
            "if the cluster is dead, add --force"
        };
        ensure!(gone.is_ok(), "still being removed after {} s; {hint}", self.timeout.as_secs());
        say!("{name} is removed.")?;
        if objects_stay && !works.is_empty() {
            say!("The objects of these works were left on the cluster:\n  {}", works.join("\n  "))?;
            if removal.for_cluster(&member.cluster).force {
                note(
                    "If its agent joins again, it deletes those that the hub no longer wants, after its grace period.",
                );
            }
        }
        Ok(())
    }
}

impl Plan {
    fn fate(&self) -> String {
        let fate =
            if self.objects_stay { "stay on the cluster" } else { "are deleted from the cluster" };
        format!("The objects of its {} work(s) {fate}.", self.works.len())
    }
}

fn confirm(question: &str) -> Result<()> {
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(
        ["y", "yes"].contains(&&*answer.trim().to_lowercase()),
        "not removed; answer y, or pass --yes"
    );
    Ok(())
}
