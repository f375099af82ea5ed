//! A quota's works and its status.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{from_value, json};
use towline_api::{
    Amount, Condition, Quantity,
    binding::PROPAGATED_LABEL,
    quota::{ClusterQuotaStatus, ENFORCED, FederatedResourceQuota, QuotaStatus, Resources},
    work::{ManifestWorkSpec, UpdateStrategy},
};
use towline_control::Key;
use towline_schedule::{
    propagation::{Member, find},
    quota::Usage,
};

use crate::propagation::{binding::CONFLICT_RESOLUTION, side_works, work::Work};

/// By cluster.
pub(super) fn works(
    quota: &FederatedResourceQuota,
) -> serde_json::Result<BTreeMap<String, ManifestWorkSpec>> {
    let Key { namespace, name } = Key::of(quota);
    let annotations = quota.metadata.annotations.as_ref();
    let overwrites = annotations
        .and_then(|all| all.get(CONFLICT_RESOLUTION))
        .is_some_and(|it| it == "overwrite");
    let path = |field: &str| json!({ "name": field, "path": format!(".status.{field}") });
    let config = json!({
        "resourceIdentifier": { "resource": "resourcequotas", "namespace": namespace, "name": name },
        "updateStrategy": (!overwrites).then(UpdateStrategy::guarded),
        "feedbackRules": [{ "type": "JSONPaths", "jsonPaths": [path("hard"), path("used")] }],
        "feedbackScrapeType": "Watch",
    });
    let metadata =
        json!({ "namespace": namespace, "name": name, "labels": { PROPAGATED_LABEL: "true" } });
    let work = |hard: &Resources| {
        let manifest = json!({ "apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": { "hard": hard } });
        from_value(json!({ "workload": { "manifests": [manifest] }, "manifestConfigs": [config] }))
    };
    quota
        .spec
        .static_assignments
        .iter()
        .map(|it| Ok((it.cluster_name.clone(), work(&it.hard)?)))
        .collect()
}

pub(super) fn status(
    quota: &FederatedResourceQuota,
    scheduled: &Usage,
    works: &BTreeMap<String, Arc<Work>>,
    members: &[Member],
    now: Timestamp,
) -> QuotaStatus {
    let spec = &quota.spec;
    let mut status = quota.status.clone().unwrap_or_default();
    status.overall.clone_from(&spec.overall);
    status.aggregated_status.clear();
    let mut troubles = Vec::new();
    for assigned in &spec.static_assignments {
        let cluster = &assigned.cluster_name;
        let work = works.get(cluster);
        let trouble = match find(members, cluster) {
            None => Some("there is no such cluster".into()),
            Some(_) => side_works::trouble(work),
        };
        troubles.extend(trouble.map(|why| format!("{cluster}: {why}")));
        status
            .aggregated_status
            .extend(work.and_then(|work| reported(cluster, work, &assigned.hard)));
    }
    status.aggregated_status.sort_by(|one, other| one.cluster_name.cmp(&other.cluster_name));

    let used = |key: &String| {
        if spec.static_assignments.is_empty() {
            return scheduled.amount(key);
        }
        let each = status.aggregated_status.iter().filter_map(|it| amount(it.used.get(key)?));
        each.reduce(Amount::plus)
    };
    let entries = spec
        .overall
        .keys()
        .filter_map(|key| Some((key.clone(), Quantity::Text(used(key)?.to_string()))));
    status.overall_used = entries.collect();
    status.conditions.set(enforced(quota, &troubles), now);
    status
}

fn amount(quantity: &Quantity) -> Option<Amount> {
    quantity.to_string().parse().ok()
}

/// Only the assigned resources are taken, each as a valid quantity, whatever the cluster says.
fn reported(cluster: &str, work: &Work, assigned: &Resources) -> Option<ClusterQuotaStatus> {
    let read = |field: &str| {
        let given = Resources::deserialize(work.answers.get(field)?).ok()?;
        let valid = |key: &String| {
            Some((key.clone(), Quantity::Text(amount(given.get(key)?)?.to_string())))
        };
        Some(assigned.keys().filter_map(valid).collect())
    };
    Some(ClusterQuotaStatus {
        cluster_name: cluster.into(),
        hard: read("hard")?,
        used: read("used").unwrap_or_default(),
    })
}

fn enforced(quota: &FederatedResourceQuota, troubles: &[String]) -> Condition {
    if let Some(first) = troubles.first() {
        let message = format!("Its ResourceQuota is not on {} cluster(s). {first}", troubles.len());
        return Condition::new(ENFORCED, false, "NotApplied", message);
    }
    let is_assigned =
        |key: &str| quota.spec.static_assignments.iter().any(|it| it.hard.contains_key(key));
    let keys = quota.spec.overall.keys().map(String::as_str);
    let unenforced: Vec<_> =
        keys.filter(|key| Usage::default().amount(key).is_none() && !is_assigned(key)).collect();
    if unenforced.is_empty() {
        return Condition::new(ENFORCED, true, "Enforced", "Every limit is in force.");
    }
    let message = format!(
        "Nothing limits {}, since the scheduler counts only what pods ask for. A static assignment can.",
        unenforced.join(", ")
    );
    Condition::new(ENFORCED, false, "NotCounted", message)
}
