//! `accept`, which lets clusters join.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use kube::Client;
use tokio::time::{Instant, sleep, timeout_at};
use towline_api::{
    cluster::{ACCEPTED, AVAILABLE, ClusterPhase, JOINED},
    credentials::RECOVERY_ANNOTATION,
    operation::OperationType,
};
use towline_hub::admin::{self, Acceptance, Choice, Member};

use crate::{
    chosen::{self, Chosen},
    flags,
    output::{note, one_line, say},
    per_cluster::combine_failures,
    unsigned,
};

const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The clusters to accept
    #[arg(value_name = "NAME", required_unless_present_any = ["clusters", "selector", "all_clusters"])]
    names: Vec<String>,
    /// Clusters by name, such as `edge1,edge2`, or by label, such as `env=prod,region in (eu,us)`
    #[arg(long, alias = "cluster", value_name = "NAMES|SELECTOR")]
    clusters: Vec<String>,
    /// Clusters by label. Here a bare word is a label that they must have
    #[arg(long, short = 'l', value_name = "SELECTOR", value_parser = flags::selector, conflicts_with_all = ["names", "clusters", "all_clusters"])]
    selector: Option<String>,
    /// Every cluster that waits to be accepted
    #[arg(long, conflicts_with_all = ["names", "clusters"])]
    all_clusters: bool,
    /// With a selector or --all-clusters, also let the denied clusters back in
    #[arg(long)]
    denied: bool,
    /// Wait for each cluster to ask, and then until it is available
    #[arg(long)]
    wait: bool,
    /// How long to wait; 0 is for ever
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = flags::timeout)]
    timeout: Duration,
    /// Give a name that is in use to another cluster, or to a new key of the same one. A former
    /// agent loses all access
    #[arg(long)]
    replace: bool,
    /// Where several ask for one name, the agent or request to accept
    #[arg(long, value_delimiter = ',', value_name = "AGENT,...")]
    requesters: Vec<String>,
    /// Show who asks, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    /// Accepts only this agent, and waits until its cluster is available.
    pub(crate) fn for_agent(cluster: &str, agent: &str, timeout: Duration) -> Self {
        Self {
            names: vec![cluster.to_owned()],
            clusters: Vec::new(),
            selector: None,
            all_clusters: false,
            denied: false,
            wait: true,
            timeout,
            replace: false,
            requesters: vec![agent.to_owned()],
            dry_run: false,
        }
    }

    pub(crate) async fn run(self, hub: &Client) -> Result<()> {
        let deadline = Instant::now() + self.timeout;
        let names = self.names(hub).await?;
        let accept = async |name: &String| {
            unsigned::explain_during(hub, name, self.accept(hub, name, deadline)).await
        };
        let outcomes = futures::future::join_all(names.iter().map(accept)).await;
        combine_failures(&names, outcomes)
    }

    async fn names(&self, hub: &Client) -> Result<Vec<String>> {
        let is_selector = self.clusters.iter().any(|text| text.contains(['=', '(', '!']));
        if !is_selector && !self.all_clusters && self.selector.is_none() {
            let listed = self.clusters.iter().flat_map(|list| list.split(',')).map(str::to_owned);
            return Ok(self.names.iter().cloned().chain(listed).collect());
        }
        ensure!(self.names.is_empty(), "give either names or a selector");
        // Each of these would give a name away, so each needs a look at its request.
        ensure!(
            !self.replace && self.requesters.is_empty(),
            "--replace and --requesters need the clusters' names"
        );
        let selector =
            is_selector.then(|| flags::selector(&self.clusters.join(","))).transpose()?;
        let selector = selector.or(self.selector.clone()).unwrap_or_default();
        let chosen = Chosen::by(flags::Clusters::Selector(selector));
        let mut members = chosen.members(hub).await?;
        let is_denied = |member: &mut Member| member.cluster.phase() == ClusterPhase::Denied;
        let denied: Vec<_> = members.extract_if(.., is_denied).collect();
        members.retain(|member| member.cluster.phase() == ClusterPhase::Pending);
        if self.denied {
            members.extend(denied);
        } else if !denied.is_empty() {
            note(&format!("Left out without --denied: {}", chosen::names_of(&denied).join(", ")));
        }
        if members.is_empty() {
            note("None of those clusters waits to be accepted.");
        }
        Ok(chosen::names_of(&members))
    }

    async fn accept(&self, hub: &Client, name: &str, deadline: Instant) -> Result<()> {
        let mut reviewed = self.review(hub, name, deadline, |_| true).await?;
        loop {
            let (member, acceptance) = reviewed;
            say!("{}", describe(name, &member, &acceptance))?;
            if self.dry_run {
                return Ok(());
            }
            // The conditions of a name that has joined before say nothing of the new agent.
            let is_rejoin = self.wait
                && acceptance.applicant.is_some()
                && member.cluster.conditions().is_true(JOINED);
            let heartbeat = if is_rejoin { Some(member.next_heartbeat().await) } else { None };
            member.accept(&acceptance).await?;
            say!("{name} is accepted.")?;
            if !self.wait {
                return Ok(());
            }
            if let Some(heartbeat) = heartbeat {
                timeout_at(deadline, heartbeat)
                    .await
                    .ok()
                    .context("its agent has sent no heartbeat; see the agent's log")?;
            }
            // A cluster whose certificate has run out may ask only now.
            let may_still_ask = acceptance.applicant.is_none();
            let new_request = self.review(hub, name, deadline, |later| later.applicant.is_some());
            reviewed = tokio::select! {
                joined = self.await_join(&member, deadline) => {
                    joined?;
                    return say!("{name} has joined and is available.");
                }
                Ok(later) = new_request, if may_still_ask => later,
            };
        }
    }

    /// Finds out what accepting the cluster would grant, and polls until that `is_enough`. With
    /// `--wait`, it also polls while the cluster has not asked to join.
    async fn review(
        &self,
        hub: &Client,
        name: &str,
        deadline: Instant,
        is_enough: fn(&Acceptance) -> bool,
    ) -> Result<(Member, Acceptance)> {
        let choice = Choice { replace: self.replace, requesters: self.requesters.clone() };
        let mut last_message = String::new();
        loop {
            let reviewed = async {
                let member = Member::read(hub, name).await?;
                member.review(&choice).await.map(|acceptance| (member, acceptance))
            };
            match reviewed.await {
                Err(error) if self.wait && error.is_early() && Instant::now() < deadline => {
                    let mut message = format!("Waiting for {name} to ask to join");
                    if let admin::Error::Refused(admin::Refusal::NoRequest { passed_over }) = &error
                    {
                        message.extend(passed_over.iter().map(|reason| format!("\n  {reason}")));
                    }
                    if message != last_message {
                        note(&message);
                        last_message = message;
                    }
                }
                Ok((_, acceptance)) if !is_enough(&acceptance) => {}
                reviewed => return Ok(reviewed?),
            }
            sleep(POLL).await;
        }
    }

    async fn await_join(&self, member: &Member, deadline: Instant) -> Result<()> {
        let mut obstacle = String::new();
        let joined = member.until(|cluster| {
            let Some(conditions) = cluster.map(|cluster| cluster.conditions()) else {
                return Some(Err(anyhow!("it was deleted")));
            };
            let required = [ACCEPTED, JOINED, AVAILABLE];
            let Some(unmet) = required.into_iter().find(|type_| !conditions.is_true(type_)) else {
                return Some(Ok(()));
            };
            obstacle = match conditions.get(unmet) {
                Some(condition) => condition.message.clone(),
                None if unmet == ACCEPTED => {
                    "The hub has not acted; is `towline hub` running?".into()
                }
                None => "Its agent has not reported; see the agent's log.".into(),
            };
            None
        });
        let outcome = timeout_at(deadline, joined).await;
        outcome.ok().with_context(|| {
            format!("not available after {} s. {obstacle}", self.timeout.as_secs())
        })?
    }
}

fn describe(name: &str, member: &Member, acceptance: &Acceptance) -> String {
    let mut facts = Vec::new();
    if let Some(applicant) = &acceptance.applicant {
        facts.push(("agent", applicant.user.clone()));
        facts.push((
            "asked by",
            format!("{} ({})", applicant.requester, applicant.requester_groups.join(", ")),
        ));
        facts.push(("request", applicant.request.clone()));
        if let Some(uid) = &applicant.cluster_uid {
            facts.push(("cluster UID", uid.clone()));
        }
        if let Some(former_agent) = &applicant.replaces {
            facts.push(("replaces", former_agent.clone()));
        }
    }
    if let Some(certificates) = &acceptance.lets_back_in {
        facts.push(("lets in", certificates.clone()));
        let advice =
            format!("a stolen copy works too. To end them all, run: towline deny {name} --retire");
        facts.push(("warning", advice));
    }
    facts.extend(acceptance.restores.iter().map(|binding| ("restores", binding.clone())));
    if !acceptance.restores.is_empty() {
        facts.push(("warning", "its add-ons' earlier certificates and tokens work again".into()));
    }
    let metadata = &member.cluster.metadata;
    for (title, map) in [("annotation", &metadata.annotations), ("label", &metadata.labels)] {
        let shown = map.iter().flatten().filter(|(key, _)| !is_hubs_record(key));
        facts.extend(shown.map(|(key, value)| (title, format!("{key}={value}"))));
    }
    facts.extend(acceptance.passed_over.iter().map(|reason| ("warning", reason.clone())));
    let headline =
        if acceptance.applicant.is_some() { "asks to join" } else { "has a certificate already" };
    let mut text = format!("{name} {headline}");
    for (title, fact) in facts {
        text += &format!("\n  {title:<12} {}", one_line(&fact));
    }
    text
}

/// No cluster can set these, so they say nothing of who asks.
fn is_hubs_record(key: &str) -> bool {
    key == RECOVERY_ANNOTATION || OperationType::ALL.map(OperationType::key).contains(&key)
}
