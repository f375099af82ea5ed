//! An add-on's works, whether the hub or the add-on's own manager wrote them.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use towline_api::{
    abridge,
    addon::{ConfigReference, ManagedClusterAddOn},
    names::ADDON_NAME_LABEL,
    work::CONFIG_SPEC_HASH_ANNOTATION,
    work::ResourceIdentifier,
    work_status::{APPLIED, AVAILABLE},
};
use towline_control::{Indexed, Key, json};
use towline_kinds::workload::built_in;
use towline_schedule::rollout::Report;

use crate::work::{
    feedback,
    report::{
        MAX_CAUSE_CHARS, is_held, manifest_entry, object_health, work_report, work_waits_for,
    },
    writer::{Note, WorkMeta},
};

/// On a work in the namespace of a hosting cluster: the cluster that the add-on belongs to.
const NAMESPACE_LABEL: &str = "open-cluster-management.io/addon-namespace";

pub(super) fn deploy_name(addon: &str, index: usize) -> String {
    format!("addon-{addon}-deploy-{index}")
}

pub(super) fn hook_name(addon: &str) -> String {
    format!("addon-{addon}-pre-delete")
}

/// The works in the add-on's own namespace and in that of its hosting cluster, without the hooks.
pub(super) fn deployed(
    by_addon: &Indexed<Key, Work>,
    addon: &ManagedClusterAddOn,
) -> Vec<(Key, Arc<Work>)> {
    let key = Key::of(addon);
    let mut works = by_addon.of(&key);
    works.retain(|(own, work)| {
        let is_in_place =
            own.namespace == key.namespace || addon.hosting_cluster() == Some(&own.namespace);
        is_in_place && !work.is_hook
    });
    works
}

/// The form in which a work carries the hashes of the configs that it was made from.
pub(super) fn hashes_of(references: &[ConfigReference]) -> String {
    let entry = |reference: &ConfigReference| {
        let version = reference.desired_config.as_ref()?;
        let key = format!("{}/{}/{}", reference.kind, version.namespace, version.name);
        Some((key, version.spec_hash.clone()))
    };
    json!(references.iter().filter_map(entry).collect::<BTreeMap<_, _>>()).to_string()
}

/// Tells one object from the others of an add-on. It is never stored.
pub(super) fn manifest_id(manifest: &Value) -> u64 {
    let mut hasher = DefaultHasher::new();
    let group = json::group(manifest);
    (group, manifest["kind"].as_str(), Key::of_json(manifest)).hash(&mut hasher);
    hasher.finish()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct AddOnNote {
    /// The generation that our write made.
    pub(super) generation: i64,
    /// A digest of what the work was made from, besides its configs.
    pub(super) inputs: String,
    /// How many works the add-on has on this cluster.
    pub(super) count: usize,
    #[serde(skip)]
    pub(super) beside: Option<Box<Metadata>>,
}

/// What is written with a note, where other programs look for it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Metadata {
    pub(super) hashes: String,
    pub(super) owner: OwnerReference,
}

impl Note for AddOnNote {
    const ANNOTATION: &'static str = "towline.dev/addon-note";
    const OWNER_LABEL: &'static str = ADDON_NAME_LABEL;

    fn with_generation(&self, generation: i64) -> Self {
        Self { generation, ..self.clone() }
    }

    fn extend_metadata(&self, metadata: &mut Value) {
        if let Some(beside) = &self.beside {
            metadata["annotations"][CONFIG_SPEC_HASH_ANNOTATION] = beside.hashes.as_str().into();
            metadata["ownerReferences"] = json!([beside.owner]);
        }
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct Work {
    /// The ManagedClusterAddOn that it belongs to.
    pub(super) addon: Key,
    pub(super) is_hook: bool,
    pub(super) meta: WorkMeta,
    /// Nothing for a work that another manager wrote.
    pub(super) note: Option<AddOnNote>,
    pub(super) owner_uid: Box<str>,
    pub(super) hashes: Box<str>,
    pub(super) manifest_ids: Box<[u64]>,
    pub(super) orphaned: Box<[ResourceIdentifier]>,
    pub(super) report: Report,
    pub(super) waits_for: Option<String>,
    pub(super) is_held: bool,
    /// It has a workload on whose health the agent has no verdict, as with OCM's agent.
    pub(super) has_unjudged_pods: bool,
    /// Its `Applied` and `Available` conditions, whichever generation they are about.
    pub(super) is_applied: Option<bool>,
    pub(super) is_available: Option<bool>,
    pub(super) probe: Probe,
}

/// What the feedback says of a work's Deployments and DaemonSets, or of a hook's Jobs and Pods.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Probe {
    /// With the first that is not ready, or not complete.
    Unready(String),
    Ready,
    NoResult,
    NoWorkloads,
}

impl Work {
    pub(super) fn read(work: Value) -> Option<Self> {
        let key = Key::of_json(&work);
        let name = json::label(&work, ADDON_NAME_LABEL)?;
        let is_hook = key.name.starts_with(&hook_name(name));
        let hashes = json::annotation(&work, CONFIG_SPEC_HASH_ANNOTATION).unwrap_or("{}");
        let hashes: BTreeMap<String, String> = serde_json::from_str(hashes).unwrap_or_default();
        let manifests = json::items(&work["spec"]["workload"]["manifests"]);
        let rules = &work["spec"]["deleteOption"]["selectivelyOrphans"]["orphaningRules"];
        let holds = |type_: &str| {
            let mut conditions = json::items(&work["status"]["conditions"]).iter();
            match conditions.find(|condition| condition["type"] == type_)?["status"].as_str()? {
                "True" => Some(true),
                "False" => Some(false),
                _ => None,
            }
        };
        Some(Self {
            addon: Key::new(json::label(&work, NAMESPACE_LABEL).unwrap_or(&key.namespace), name),
            is_hook,
            meta: WorkMeta::read(&work)?,
            note: json::annotation(&work, AddOnNote::ANNOTATION).map(|_| AddOnNote::of(&work)),
            owner_uid: work["metadata"]["ownerReferences"][0]["uid"]
                .as_str()
                .unwrap_or_default()
                .into(),
            hashes: json!(hashes).to_string().into(),
            manifest_ids: manifests.iter().map(manifest_id).collect(),
            orphaned: Deserialize::deserialize(rules).unwrap_or_default(),
            report: work_report(&work),
            waits_for: work_waits_for(&work).map(|health| health.reason),
            is_held: is_held(&work),
            has_unjudged_pods: manifests.iter().enumerate().any(|(ordinal, manifest)| {
                ["Deployment", "DaemonSet", "StatefulSet"].contains(&built_in(manifest))
                    && object_health(&work, manifest_entry(&work, ordinal)).is_none()
            }),
            is_applied: holds(APPLIED),
            is_available: holds(AVAILABLE),
            probe: probe(&work, is_hook),
        })
    }
}

fn probe(work: &Value, is_hook: bool) -> Probe {
    let mut has_results = false;
    let mut result = Probe::NoWorkloads;
    for (ordinal, manifest) in
        json::items(&work["spec"]["workload"]["manifests"]).iter().enumerate()
    {
        let values = Value::from(feedback::answers(manifest_entry(work, ordinal)));
        let count = |name: &str| values[name].as_i64().unwrap_or(0);
        let kind = built_in(manifest);
        let (is_ready, problem) = match kind {
            "Deployment" if manifest["spec"]["replicas"] != 0 => {
                (count("ReadyReplicas") > 0, "has no ready pod")
            }
            "DaemonSet" => {
                let is_whole = count("NumberReady") >= count("DesiredNumberScheduled");
                (is_whole && values != json!({}), "is not ready on every node")
            }
            "Job" if is_hook => (values["JobComplete"] == "True", "has not completed"),
            "Pod" if is_hook => (values["PodPhase"] == "Succeeded", "has not succeeded"),
            _ => continue,
        };
        has_results |= values != json!({});
        if !matches!(result, Probe::Unready(_)) {
            let cause = || {
                abridge(&format!("{kind} {} {problem}.", Key::of_json(manifest)), MAX_CAUSE_CHARS)
            };
            result = if is_ready { Probe::Ready } else { Probe::Unready(cause()) };
        }
    }
    if has_results || result == Probe::NoWorkloads { result } else { Probe::NoResult }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workloads_are_probed_by_their_feedback() {
        let workload = |kind: &str, replicas: i32| json!({ "apiVersion": "apps/v1", "kind": kind, "metadata": { "name": "w" }, "spec": { "replicas": replicas } });
        let unready = |text: &str| Probe::Unready(text.into());
        for (manifest, values, expected) in [
            (workload("Deployment", 2), vec![], Probe::NoResult),
            (workload("Deployment", 0), vec![], Probe::NoWorkloads),
            (
                workload("Deployment", 2),
                vec![("Replicas", 2)],
                unready("Deployment w has no ready pod."),
            ),
            (workload("Deployment", 2), vec![("ReadyReplicas", 1)], Probe::Ready),
            (
                workload("DaemonSet", 1),
                vec![("NumberReady", 0), ("DesiredNumberScheduled", 0)],
                Probe::Ready,
            ),
            (
                workload("DaemonSet", 1),
                vec![("NumberReady", 1), ("DesiredNumberScheduled", 2)],
                unready("DaemonSet w is not ready on every node."),
            ),
            (workload("StatefulSet", 1), vec![], Probe::NoWorkloads),
        ] {
            let value = |(name, count): &(&str, i32)| json!({ "name": name, "fieldValue": { "integer": count } });
            let values: Vec<_> = values.iter().map(value).collect();
            let entry =
                json!({ "resourceMeta": { "ordinal": 0 }, "statusFeedback": { "values": values } });
            let work = json!({
                "spec": { "workload": { "manifests": [manifest] } },
                "status": { "resourceStatus": { "manifests": [entry] } },
            });
            assert_eq!(probe(&work, false), expected, "{work}");
        }
    }
}
