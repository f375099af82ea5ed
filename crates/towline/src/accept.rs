//! `accept` and `deny`.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::Client;
use tokio::time::{Instant, sleep, timeout_at};
use towline_api::cluster::{ACCEPTED, AVAILABLE, JOINED};
use towline_hub::admin::{self, Acceptance, Choice, Member, Retirement};

use crate::{
    flags,
    output::{self, note, one_line, say},
};

const WHILE_HUB_DENIES: Duration = Duration::from_secs(25);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The clusters to accept
    #[arg(value_name = "NAME", required_unless_present = "clusters")]
    names: Vec<String>,
    /// The same, as clusteradm spells it
    #[arg(long, value_delimiter = ',', value_name = "NAME,...")]
    clusters: Vec<String>,
    /// Wait for each cluster to ask, and then until it is available
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = flags::period)]
    timeout: Duration,
    /// Give a name that is in use to another cluster, or to a new key of the same one. A former
    /// agent loses all access
    #[arg(long)]
    replace: bool,
    /// Where several ask for one name, the agent or request to accept
    #[arg(long, value_delimiter = ',', value_name = "AGENT,...")]
    requesters: Vec<String>,
    /// Show who asks, and change nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
}

impl Args {
    pub(crate) async fn run(self, hub: &Client) -> Result<()> {
        let deadline = Instant::now() + self.timeout;
        let names = [&*self.names, &*self.clusters].concat();
        let accept = async |name: &String| {
            crate::unsigned::explain_during(hub, name, self.accept(hub, name, deadline)).await
        };
        conclude(&names, futures::future::join_all(names.iter().map(accept)).await)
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
            reviewed = tokio::select! {
                joined = self.await_join(&member, deadline) => return joined.and_then(|()| say!("{name} has joined and is available.")),
                Ok(later) = self.review(hub, name, deadline, |a| a.applicant.is_some()), if acceptance.applicant.is_none() => later,
            };
        }
    }

    /// With `--wait`, looks until there is something that `is_enough`.
    async fn review(
        &self,
        hub: &Client,
        name: &str,
        deadline: Instant,
        is_enough: fn(&Acceptance) -> bool,
    ) -> Result<(Member, Acceptance)> {
        let choice = Choice { replace: self.replace, requesters: self.requesters.clone() };
        let mut said = String::new();
        loop {
            let reviewed = async {
                let member = Member::read(hub, name).await?;
                member.review(&choice).await.map(|acceptance| (member, acceptance))
            };
            match reviewed.await {
                Err(error) if self.wait && error.is_early() && Instant::now() < deadline => {
                    let mut news = format!("Waiting for {name} to ask to join");
                    if let admin::Error::Refused(admin::Refusal::NoRequest { passed_over }) = &error
                    {
                        news.extend(passed_over.iter().map(|reason| format!("\n  {reason}")));
                    }
                    if news != said {
                        note(&news);
                        said = news;
                    }
                }
                Ok((_, acceptance)) if !is_enough(&acceptance) => {}
                reviewed => return Ok(reviewed?),
            }
            sleep(Duration::from_millis(250)).await;
        }
    }

    async fn await_join(&self, member: &Member, deadline: Instant) -> Result<()> {
        let mut obstacle = String::new();
        let joined = member.until(|cluster| {
            let Some(conditions) = cluster.map(|cluster| cluster.conditions()) else {
                return Some(Err(anyhow!("it was deleted")));
            };
            let unmet =
                [ACCEPTED, JOINED, AVAILABLE].into_iter().find(|type_| !conditions.is_true(type_));
            obstacle = match unmet.map(|type_| (type_, conditions.get(type_))) {
                None => return Some(Ok(())),
                Some((_, Some(condition))) => condition.message.clone(),
                Some((ACCEPTED, None)) => "The hub has not acted; is `towline hub` running?".into(),
                Some((_, None)) => "Its agent has not reported; see the agent's log.".into(),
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
        facts.extend(applicant.cluster_uid.clone().map(|uid| ("cluster UID", uid)));
        facts.extend(applicant.replaces.clone().map(|old| ("replaces", old)));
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
        facts.extend(map.iter().flatten().map(|(key, value)| (title, format!("{key}={value}"))));
    }
    facts.extend(acceptance.passed_over.iter().map(|reason| ("warning", reason.clone())));
    let headline =
        if acceptance.applicant.is_some() { "asks to join" } else { "has a certificate already" };
    facts.iter().fold(format!("{name} {headline}"), |text, (title, fact)| {
        format!("{text}\n  {title:<12} {}", one_line(fact))
    })
}

#[derive(clap::Args)]
pub(crate) struct DenyArgs {
    /// The clusters to deny. `accept` lets them back in
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
    /// End the agent's present certificates for good, as after a theft. The agent asks for a new
    /// one, which needs `accept`
    #[arg(long)]
    retire: bool,
    /// For a cluster whose bootstrap token has run out and that nobody can reach: let the retired
    /// certificate ask for a new one. Whoever stole it can ask too
    #[arg(long, requires = "retire")]
    allow_rejoin: bool,
}

impl DenyArgs {
    pub(crate) async fn run(self, hub: &Client) -> Result<()> {
        let denials = self.names.iter().map(|name| self.deny(hub, name));
        let outcomes = futures::future::join_all(denials).await;
        let denied = self.names.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok());
        let denied: Vec<String> = denied.map(|(name, _)| name.clone()).collect();
        if !denied.is_empty() {
            warn_of_remaining_rights(hub, &denied).await;
        }
        conclude(&self.names, outcomes)
    }

    async fn deny(&self, hub: &Client, name: &str) -> Result<()> {
        let member = Member::read(hub, name).await?;
        let retirement = match self.retire {
            true => Some(member.retire(self.allow_rejoin).await?),
            false => member.deny().await.map(|()| None)?,
        };
        let confirmed = tokio::time::timeout(WHILE_HUB_DENIES, member.until_denied()).await;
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

/// One cluster's failure stops no other, and each is named.
fn conclude(names: &[String], outcomes: Vec<Result<()>>) -> Result<()> {
    let errors =
        names.iter().zip(outcomes).filter_map(|(name, outcome)| Some((name, outcome.err()?)));
    let failures: Vec<_> = errors
        .filter(|(_, error)| !output::is_closed_pipe(error))
        .map(|(name, error)| format!("{name}: {error:#}"))
        .collect();
    if !failures.is_empty() {
        bail!(failures.join("\n"));
    }
    Ok(())
}
