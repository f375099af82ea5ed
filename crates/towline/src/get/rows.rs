//! Objects as rows. Clusters and works have columns of their own, and other kinds have their CRD's.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceColumnDefinition as Column;
use kube::{ResourceExt, api::ObjectMeta};
use serde_json::Value;
use towline_api::{
    Amount, Condition, Conditions,
    cluster::{self, ManagedCluster},
    cluster_set::SET_LABEL,
    work::ManifestWork,
    work_status,
};
use towline_control::{Key, Partial, Unreadable};
use towline_expression::{Budget, jsonpath};
use towline_inspect::{overview::ClusterState, words};
use towline_schedule::rollout::Report;

use super::Kind;

pub(super) struct Rows<'a> {
    pub(super) kind: &'a Kind,
    pub(super) is_wide: bool,
    pub(super) has_namespaces: bool,
    /// By cluster. Nothing if the kind needs none, or we may not see them.
    pub(super) states: Option<BTreeMap<String, ClusterState>>,
}

impl Rows<'_> {
    pub(super) fn header(&self) -> Vec<String> {
        let (own, wide): (&[&str], &[&str]) = match &*self.kind.word {
            "clusters" => (
                &[
                    "NAME",
                    "ACCEPTED",
                    "JOINED",
                    "AVAILABLE",
                    "SET",
                    "VERSION",
                    "CPU",
                    "MEMORY",
                    "AGE",
                    "NOTE",
                ],
                &["AGENT", "PROXY", "EXPIRES"],
            ),
            "works" => (
                &["CLUSTER", "NAME", "MANIFESTS", "APPLIED", "AVAILABLE", "AGE", "NOTE"],
                &["KINDS"],
            ),
            _ => {
                let names =
                    self.columns().map(|column| column.name.to_uppercase().replace(' ', "-"));
                return self
                    .has_namespaces
                    .then(|| "NAMESPACE".into())
                    .into_iter()
                    .chain(["NAME".into()])
                    .chain(names)
                    .collect();
            }
        };
        self.widened(
            own.iter().map(|&name| name.into()).collect(),
            wide.iter().map(|&name| name.into()),
        )
    }

    /// The note stays last, since it can be long.
    fn widened(&self, mut row: Vec<String>, more: impl IntoIterator<Item = String>) -> Vec<String> {
        let note = row.pop();
        row.into_iter().chain(more.into_iter().filter(|_| self.is_wide)).chain(note).collect()
    }

    fn columns(&self) -> impl Iterator<Item = &Column> {
        self.kind.columns.iter().filter(|column| self.is_wide || column.priority.unwrap_or(0) == 0)
    }

    pub(super) fn of(&self, item: &Value) -> Vec<String> {
        let (now, key) = (Timestamp::now(), Key::of_json(item));
        match &*self.kind.word {
            "clusters" => {
                let cluster: ManagedCluster = read(item);
                let is_silent =
                    self.states.iter().any(|all| all.get(&key.name) == Some(&ClusterState::Silent));
                let agent = cluster.agent().map(|agent| {
                    let expiry = agent
                        .certificate_expiry
                        .map_or("-".into(), |end| words::relative(end, now));
                    [agent.version, agent.proxy.unwrap_or("direct".into()), expiry]
                });
                self.widened(
                    cluster_row(&cluster, is_silent, now),
                    agent.unwrap_or(["-"; 3].map(String::from)),
                )
            }
            "works" => {
                let manifests =
                    towline_control::json::items(&item["spec"]["workload"]["manifests"]).iter();
                let kinds = std::collections::BTreeSet::from_iter(
                    manifests.filter_map(|manifest| manifest["kind"].as_str()),
                );
                let doubt = self.states.as_ref().and_then(|all| doubt(all.get(&key.namespace)));
                self.widened(
                    work_row(&read(item), item, doubt.as_ref(), now),
                    [Vec::from_iter(kinds).join(",")],
                )
            }
            _ => {
                let cells = self.columns().map(|column| cell(column, item, now));
                self.has_namespaces
                    .then_some(key.namespace)
                    .into_iter()
                    .chain([key.name])
                    .chain(cells)
                    .collect()
            }
        }
    }
}

/// An object that cannot be read still gets its row.
fn read<K: kube::Resource + Default + serde::de::DeserializeOwned>(item: &Value) -> K {
    Partial::decode(item).map(|partial| partial.object).unwrap_or_else(|_| {
        let mut bare = K::default();
        *bare.meta_mut() = Key::of_json(item).metadata();
        bare
    })
}

fn cell(column: &Column, item: &Value, now: Timestamp) -> String {
    let found = jsonpath::select(&column.json_path, item, &Budget::default()).unwrap_or_default();
    match found.first().map(|found| found.value) {
        Some(Value::String(time)) if column.type_ == "date" => words::age(time.parse().ok(), now),
        Some(Value::String(text)) if !text.is_empty() => shortened(text),
        None | Some(Value::Null | Value::String(_)) => "-".into(),
        Some(other) => shortened(&other.to_string()),
    }
}

/// Why what a cluster's works say cannot be trusted.
fn doubt(state: Option<&ClusterState>) -> Option<String> {
    let word = match state {
        None => return Some("No cluster has the name of its namespace.".into()),
        Some(ClusterState::Offline) => "unreachable",
        Some(ClusterState::Silent) => "silent",
        Some(ClusterState::Unhealthy) => "unavailable",
        Some(ClusterState::Denied) => "denied",
        Some(_) => return None,
    };
    Some(format!("Stale: the cluster is {word}."))
}

fn cluster_row(cluster: &ManagedCluster, is_silent: bool, now: Timestamp) -> Vec<String> {
    let status = cluster.status.clone().unwrap_or_default();
    let or_dash = |text: Option<String>| text.filter(|text| !text.is_empty()).unwrap_or("-".into());
    let capacity = |name: &str| {
        status.capacity.get(name).and_then(|quantity| quantity.to_string().parse::<Amount>().ok())
    };
    let types = [
        work_status::DELETING,
        cluster::ACCEPTED,
        cluster::AVAILABLE,
        cluster::CERTIFICATE_ROTATED,
        cluster::CLOCK_SYNCED,
    ];
    let undecided = (!cluster.spec.hub_accepts_client)
        .then(|| format!("Waits for: towline accept {}", cluster.name_any()));
    vec![
        cluster.name_any(),
        cluster.spec.hub_accepts_client.to_string(),
        state(&status.conditions, cluster::JOINED),
        if is_silent { "Stale".into() } else { state(&status.conditions, cluster::AVAILABLE) },
        or_dash(cluster.labels().get(SET_LABEL).cloned()),
        or_dash(Some(status.version.kubernetes.clone())),
        or_dash(capacity("cpu").map(|amount| amount.to_string())),
        or_dash(capacity("memory").map(|amount| amount.to_string())),
        age(&cluster.metadata, now),
        is_silent
            .then(|| "Its heartbeat is overdue.".into())
            .or(first_unmet(&status.conditions, &types))
            .or(undecided)
            .or(warning(&status.conditions))
            .unwrap_or_default(),
    ]
}

fn work_row(
    work: &ManifestWork,
    item: &Value,
    doubt: Option<&String>,
    now: Timestamp,
) -> Vec<String> {
    let conditions = work.conditions();
    let is_seen = conditions
        .get(work_status::APPLIED)
        .is_some_and(|c| c.observed_generation == work.metadata.generation);
    let deleting = conditions
        .get(work_status::DELETING)
        .map_or("Waits for the agent to remove it.", |c| &c.message);

    let manifests = work.status.iter().flat_map(|status| &status.resource_status.manifests);
    let is_broken = |c: &&Condition| {
        ["StatusFeedbackSyncFailed", "ConditionRuleExpressionError", "ConditionRuleInvalid"]
            .contains(&&*c.reason)
    };
    let broken_rule = manifests.flat_map(|manifest| manifest.conditions.iter()).find(is_broken);
    let remarks: Vec<_> = health(item).into_iter().chain(warning(&conditions)).collect();
    let note = (work.metadata.deletion_timestamp.as_ref().map(|_| format!("Deleting: {deleting}")))
        .or(doubt.cloned())
        .or((!is_seen).then(|| match Unreadable::of::<ManifestWork>(item) {
            Some(why) => format!("The agent leaves it alone, since {why}."),
            None => "The agent has not reported on this version.".to_owned(),
        }))
        .or(first_unmet(&conditions, &[work_status::APPLIED, work_status::AVAILABLE]))
        .or(Some(remarks.join(" ")).filter(|_| !remarks.is_empty()))
        .or(broken_rule.map(|condition| shortened(&condition.message)));
    vec![
        work.namespace().unwrap_or_default(),
        work.name_any(),
        work.spec.workload.manifests.len().to_string(),
        state(&conditions, work_status::APPLIED),
        doubt.map_or(state(&conditions, work_status::AVAILABLE), |_| "Stale".into()),
        age(&work.metadata, now),
        note.unwrap_or_default(),
    ]
}

fn state(conditions: &Conditions, type_: &str) -> String {
    conditions.status(type_).map_or("-".into(), |status| format!("{status:?}"))
}

fn first_unmet(conditions: &Conditions, types: &[&str]) -> Option<String> {
    let unmet = types
        .iter()
        .filter(|type_| !conditions.is_true(type_))
        .find_map(|type_| conditions.get(type_));
    unmet.map(|condition| shortened(&condition.message))
}

/// Nothing for a healthy work.
fn health(work: &Value) -> Option<String> {
    match towline_hub::work_report(work) {
        Report::Degraded { why, .. } => Some(format!("Failed: {}", shortened(&why))),
        Report::Progressing { .. } => {
            towline_hub::work_waits_for(work).map(|health| shortened(&health.to_string()))
        }
        _ => None,
    }
}

/// Towline's own conditions are there only while something is amiss.
fn warning(conditions: &Conditions) -> Option<String> {
    let found = conditions.iter().find(|condition| condition.type_.starts_with("towline.dev/"));
    found.map(|condition| shortened(&condition.message))
}

fn shortened(message: &str) -> String {
    towline_api::abridge(message, 240)
}

fn age(metadata: &ObjectMeta, now: Timestamp) -> String {
    words::age(metadata.creation_timestamp.as_ref().map(|created| created.0), now)
}
