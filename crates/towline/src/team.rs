//! `grant` and `revoke`, which give a team some namespaces on some clusters.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use kube::Client;
use towline_api::team::Grant;
use towline_hub::admin::Team;

use crate::{
    confirm, flags,
    output::{note, one_line, say},
};

const DEFAULT_POD_SECURITY: &str = "baseline";

#[derive(clap::Args)]
pub(crate) struct GrantArgs {
    /// The team's name, which is also that of its namespace on the hub
    team: String,
    /// A group of the hub's users that belongs to the team (repeatable). These replace the team's earlier groups
    #[arg(long, value_name = "GROUP", value_parser = group)]
    group: Vec<String>,
    /// The sets of the clusters that the team may use
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = flags::namespace)]
    clusterset: Vec<String>,
    /// The team's namespaces on those clusters [default: the team's name]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = flags::namespace)]
    namespaces: Vec<String>,
    /// The Pod Security level that those enforce. With `privileged`, a pod can take over its node [default: baseline]
    #[arg(long, value_name = "LEVEL", value_parser = ["restricted", "baseline", "privileged"])]
    pod_security: Option<String>,
    /// Don't ask before taking something away, or sharing another team's namespace
    #[arg(long, short)]
    yes: bool,
    /// Show what the team would get, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub(crate) struct RevokeArgs {
    /// The team
    team: String,
    /// Only this group loses its rights (repeatable) [default: all of the team's]
    #[arg(long, value_name = "GROUP")]
    group: Vec<String>,
    /// Show who would lose their rights, and change nothing
    #[arg(long)]
    dry_run: bool,
}

fn group(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() || text.contains(char::is_control) {
        return Err("expected the name of a group");
    }
    if ["system:authenticated", "system:unauthenticated", "system:serviceaccounts"].contains(&text)
    {
        return Err("that group can also hold clusters' agents and join tokens");
    }
    Ok(text.to_owned())
}

impl GrantArgs {
    pub(crate) async fn run(self, hub: &Client) -> Result<()> {
        let team = Team::read(hub, &self.team).await?;
        let old = team.grant.clone().unwrap_or_default();
        let grant = self.changed(old.clone());
        ensure!(!grant.groups.is_empty(), "say who belongs to the team, with --group");
        ensure!(
            !grant.cluster_sets.is_empty(),
            "say which clusters the team may use, with --clusterset"
        );
        for namespace in team.check(&grant).await? {
            note(&format!(
                "Warning: The hub's own namespace {namespace} is in use, so the team can reach {namespace} with `apply`, but cannot propagate to it."
            ));
        }
        let name = &team.name;
        let terms = format!(
            "namespaces {} (Pod Security {}) on the clusters of {}, for {}",
            list(&grant.namespaces),
            grant.pod_security,
            list(&grant.cluster_sets),
            list(&grant.groups)
        );
        confirm::warnings(
            &surprises(&old, &grant, &team.others().await?),
            self.yes || self.dry_run,
        )?;
        if self.dry_run {
            return say!("Team {name} would get {terms}.");
        }
        team.write(&grant).await?;
        say!("Team {name} has {terms}.")?;
        note(&format!(
            "Its members ship with: towline apply NAME -n {name} -f FILE --all-clusters --target-namespace {}\n\
             To see its namespaces reach the clusters, run: towline rollout status team-{name} -n {}",
            grant.namespaces.first().unwrap_or(name),
            towline_hub::NAMESPACE
        ));
        Ok(())
    }

    fn changed(&self, mut grant: Grant) -> Grant {
        for (given, stored) in [
            (&self.group, &mut grant.groups),
            (&self.clusterset, &mut grant.cluster_sets),
            (&self.namespaces, &mut grant.namespaces),
        ] {
            if !given.is_empty() {
                *stored = given.iter().cloned().collect();
            }
        }
        if grant.namespaces.is_empty() {
            grant.namespaces.insert(self.team.clone());
        }
        let stored = Some(grant.pod_security).filter(|level| !level.is_empty());
        grant.pod_security =
            self.pod_security.clone().or(stored).unwrap_or(DEFAULT_POD_SECURITY.into());
        grant
    }
}

/// What the new grant takes away, and what it newly shares with other teams.
fn surprises(old: &Grant, new: &Grant, others: &BTreeMap<String, Grant>) -> Vec<String> {
    let mut all = Vec::new();
    for group in old.groups.difference(&new.groups) {
        all.push(format!("Group {} loses its rights. To keep it, name it too.", one_line(group)));
    }
    for set in old.cluster_sets.difference(&new.cluster_sets) {
        all.push(format!(
            "The team's applications are deleted from the clusters that only set {set} gave it."
        ));
    }
    for namespace in old.namespaces.difference(&new.namespaces) {
        all.push(format!(
            "What the team runs in {namespace} stays, but is no longer updated or repaired."
        ));
    }
    for namespace in new.namespaces.difference(&old.namespaces) {
        for (team, _) in others.iter().filter(|(_, grant)| grant.namespaces.contains(namespace)) {
            all.push(format!("Team {team} has {namespace} too. On a cluster that both may use, each can change the other's objects."));
        }
    }
    all
}

impl RevokeArgs {
    pub(crate) async fn run(self, hub: &Client) -> Result<()> {
        let team = Team::read(hub, &self.team).await?;
        let name = &team.name;
        let mut grant =
            team.grant.clone().with_context(|| format!("the hub has no team {name}"))?;
        let leaving = if self.group.is_empty() {
            grant.groups.clone()
        } else {
            self.group.iter().cloned().collect()
        };
        let strangers: BTreeSet<_> = leaving.difference(&grant.groups).cloned().collect();
        ensure!(strangers.is_empty(), "team {name} has no group {}", list(&strangers));
        grant.groups.retain(|group| !leaving.contains(group));
        let who = if leaving.is_empty() { "every group".into() } else { list(&leaving) };
        if self.dry_run {
            return say!("The rights of team {name} would be taken from {who}.");
        }
        team.withdraw_people(&grant).await?;
        say!("The rights of team {name} are taken from {who}.")?;
        if grant.groups.is_empty() {
            note(&format!(
                "What the team has shipped keeps running, and stays confined. To delete it all, run: kubectl delete namespace -l towline.dev/team={name}"
            ));
        }
        Ok(())
    }
}

fn list(names: &BTreeSet<String>) -> String {
    one_line(&names.iter().map(String::as_str).collect::<Vec<_>>().join(", "))
}
