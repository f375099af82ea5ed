//! A hub: its installation, the joins that wait, and what expires soon.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Secret};
use kube::Client;
use serde_json::Value;
use towline_api::{cluster_set::ManagedClusterSet, names::BOOTSTRAP_GROUP, signing};
use towline_connect::RequestError;
use towline_control::{Key, Manifest, Objects, Scope, json};
use towline_hub::{NAMESPACE, Options, admin, installation};

use super::{Check, Section};
use crate::{
    overview::{ClusterState, Fleet, Overview, Subject, Tone, idle_hub, in_words},
    words::{count, relative, some_of, span},
};

/// Several times a lease's duration, since its time is by another machine's clock.
const LEADER_SILENCE: SignedDuration = SignedDuration::from_secs(60);
const SOON: SignedDuration = SignedDuration::from_hours(30 * 24);

/// Nothing if this cluster is no hub, or we may not see its fleet.
pub(super) async fn examine(client: &Client) -> Option<Section> {
    let overview = match Fleet::watch(client).await {
        Ok(fleet) => fleet.overview(),
        Err(failure) => {
            return Some(Section {
                title: "Hub".into(),
                checks: vec![unread("fleet", failure.cause)?],
            });
        }
    };
    let mut checks = vec![
        installed(client).await.unwrap_or_else(|error| Check::unchecked("installation", error)),
    ];
    checks.push(match leader(client, &Key::new(NAMESPACE, installation::LEASE), "hub").await {
        Some(check) => check,
        None => has_run(client, &overview).await,
    });
    checks.push(fleet(&overview));
    checks.extend(
        joins(client, &overview)
            .await
            .unwrap_or_else(|error| vec![Check::unchecked("joins", error)]),
    );
    checks.extend(agent_certificates(&overview));
    checks.extend(tokens(client, overview.time).await);
    Some(Section { title: "Hub".into(), checks })
}

/// Nothing for what is not there, or is not ours to see.
fn unread(name: &'static str, error: RequestError) -> Option<Check> {
    (!matches!(error.code(), Some(403 | 404))).then(|| Check::unchecked(name, error))
}

async fn installed(client: &Client) -> Result<Check, RequestError> {
    let crds = towline_api::hub_crds().iter().map(Manifest::of).collect();
    let all = [crds, installation::policies(&Options::default()), installation::joining()].concat();
    let read = all.iter().map(async |part| part.kind.objects(client).get(&part.key()).await);
    let found = futures::future::try_join_all(read).await?;
    let missing: Vec<_> = all
        .iter()
        .zip(found)
        .filter(|(_, found)| found.is_none())
        .map(|(part, _)| part.to_string())
        .collect();
    Ok(match missing.is_empty() {
        true => Check::ok(
            "installation",
            format!("all {} CRDs, admission policies and roles are in place", all.len()),
        ),
        false => Check::failed(
            "installation",
            format!("it lacks {}", some_of(&missing, 3)),
            "Run towline init again, or restart towline hub. If this hub is OCM's, it needs none of Towline's own.",
        ),
    })
}

/// Nothing if the program takes no lease, as a plain process need not.
pub(super) async fn leader(client: &Client, key: &Key, program: &'static str) -> Option<Check> {
    let lease = match Objects::of::<Lease>(client).get(key).await {
        Ok(lease) => lease?,
        Err(error) => return unread("process", error),
    };
    let (renewed, now) =
        (lease["spec"]["renewTime"].as_str()?.parse::<Timestamp>().ok()?, Timestamp::now());
    Some(
        match lease["spec"]["holderIdentity"]
            .as_str()
            .filter(|_| now.duration_since(renewed) < LEADER_SILENCE)
        {
            Some(holder) if !holder.is_empty() => {
                Check::ok("process", format!("{holder} leads, as of {} ago", span(renewed, now)))
            }
            _ => Check::failed(
                "process",
                format!("no {program} has held Lease {key} for {}", span(renewed, now)),
                format!("Look at its pods and their logs: kubectl get pods -n {}", key.namespace),
            ),
        },
    )
}

async fn has_run(client: &Client, overview: &Overview) -> Check {
    let fix = format!("Start towline hub, or look at the pods in {NAMESPACE}.");
    if let Some(idle) = idle_hub(overview) {
        return Check::failed("process", format!("it seems not to run. {}", idle.text), fix);
    }
    match Objects::of::<ManagedClusterSet>(client).get(&Key::global("global")).await {
        Ok(Some(_)) => Check::ok(
            "process",
            "it has run, and takes no lease that would show whether it still does",
        ),
        Ok(None) => Check::failed(
            "process",
            "the cluster set `global` is missing, so no hub is running",
            fix,
        ),
        Err(error) => Check::unchecked("process", error),
    }
}

fn fleet(overview: &Overview) -> Check {
    let counts = format!(
        "clusters: {}; works: {}",
        in_words(&overview.cluster_counts()),
        in_words(&overview.works)
    );
    let mut troubles = overview.troubles.iter();
    match troubles.find(|trouble| trouble.severity == Tone::Bad || trouble.subject == Subject::Hub)
    {
        Some(first) => {
            Check::warning("fleet", format!("{counts}. {}", first.text), "Run: towline status")
        }
        None => Check::ok("fleet", counts),
    }
}

async fn joins(client: &Client, overview: &Overview) -> Result<Vec<Check>, RequestError> {
    let requests = admin::unanswered(client).await?;
    let named = |is_approved| {
        Vec::from_iter(
            requests
                .iter()
                .filter(|request| request.1 == is_approved)
                .map(|request| &*request.0)
                .collect::<BTreeSet<_>>(),
        )
    };
    let undecided = overview
        .clusters
        .iter()
        .filter(|cluster| cluster.state == ClusterState::Pending)
        .map(|cluster| &*cluster.name);
    let (waiting, unsigned) =
        (Vec::from_iter(undecided.chain(named(false)).collect::<BTreeSet<_>>()), named(true));
    let mut checks = vec![match waiting.first() {
        None => Check::ok("joins", "none is pending"),
        Some(first) => Check::warning(
            "joins",
            format!("waiting for approval: {}", some_of(&waiting, 10)),
            format!("For each that you expect, run as here: towline accept {first}"),
        ),
    }];
    checks.extend((!unsigned.is_empty()).then(|| {
        let detail = format!("{}: {}", signing::UNSIGNED, some_of(&unsigned, 10));
        Check::warning("joins", detail, signing::WAY_OUT)
    }));
    Ok(checks)
}

fn agent_certificates(overview: &Overview) -> Option<Check> {
    let known = overview
        .clusters
        .iter()
        .filter_map(|cluster| Some((cluster.agent.as_ref()?.certificate_expiry?, cluster)));
    let mut known: Vec<_> = known.collect();
    known.sort_by_key(|(end, _)| *end);
    let words = |(end, cluster): &(Timestamp, &crate::overview::Cluster)| {
        format!("{} {}", cluster.name, relative(*end, overview.time))
    };
    let cannot_renew = |cluster: &crate::overview::Cluster| {
        !cluster.state.is_heard()
            || cluster.object.conditions().status(towline_api::cluster::CERTIFICATE_ROTATED)
                == Some(false.into())
    };
    let at_risk: Vec<_> = known
        .iter()
        .filter(|(end, cluster)| overview.time.duration_until(*end) < SOON && cannot_renew(cluster))
        .map(words)
        .collect();
    Some(match at_risk.is_empty() {
        true => Check::ok(
            "expiry",
            format!(
                "of {}, the first runs out for {}; agents renew their own",
                count(known.len(), "agent certificate"),
                words(known.first()?)
            ),
        ),
        false => Check::warning(
            "expiry",
            format!(
                "agents that are not renewing their certificates, and when those run out: {}",
                some_of(&at_risk, 10)
            ),
            "Bring them back before then, or they have to join again.",
        ),
    })
}

/// Those for joining that are kept as Secrets. A service account's tokens leave no trace.
async fn tokens(client: &Client, now: Timestamp) -> Option<Check> {
    let scope = Scope {
        fields: "type=bootstrap.kubernetes.io/token".into(),
        ..Scope::namespace("kube-system")
    };
    let mut due = Vec::new();
    let note = |secret: Value| {
        let field = |name: &str| {
            String::from_utf8(BASE64_STANDARD.decode(secret["data"][name].as_str()?).ok()?).ok()
        };
        let end = field("expiration").and_then(|end| end.parse::<Timestamp>().ok());
        let is_for_joining =
            field("auth-extra-groups").is_some_and(|groups| groups.contains(BOOTSTRAP_GROUP));
        let end = end.filter(|end| is_for_joining && now.duration_until(*end) < SOON);
        due.extend(
            end.map(|end| format!("{} {}", json::metadata(&secret, "name"), relative(end, now))),
        );
    };
    if let Err(error) = Objects::of::<Secret>(client).list(&scope, note).await {
        return unread("expiry", error);
    }
    let fix = "Clusters that have joined don't need them. For new ones, run: towline token";
    (!due.is_empty()).then(|| {
        Check::warning(
            "expiry",
            format!("tokens for joining that run out: {}", some_of(&due, 5)),
            fix,
        )
    })
}
