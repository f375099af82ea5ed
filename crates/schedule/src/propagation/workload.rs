//! What Towline knows of the built-in kinds: their replicas, their pods, and the fields that are
//! the hub's own.

use serde_json::Value;

use super::{
    Shares,
    webster::{self, Party},
};

const HUBS_ANNOTATIONS: [&str; 8] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "deployment.kubernetes.io/revision",
    "deployment.kubernetes.io/revision-history",
    "deprecated.daemonset.template.generation",
    "kubernetes.io/service-account.uid",
    "volume.kubernetes.io/selected-node",
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
];

/// The kind, if it is of one of Kubernetes' own groups, and else nothing.
pub fn built_in(object: &Value) -> &str {
    let version = object["apiVersion"].as_str().unwrap_or_default();
    let group = version.split_once('/').map_or("", |(group, _)| group);
    let is_built_in = !group.contains('.') || group == "networking.k8s.io";
    object["kind"].as_str().filter(|_| is_built_in).unwrap_or_default()
}

/// A JSON Pointer to the spec of its pods.
pub fn pod_spec(object: &Value) -> Option<&'static str> {
    match built_in(object) {
        "Pod" => Some("/spec"),
        "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet" | "Job" => {
            Some("/spec/template/spec")
        }
        "CronJob" => Some("/spec/jobTemplate/spec/template/spec"),
        _ => None,
    }
}

/// Nothing for a kind that goes whole to each cluster.
pub fn replicas(object: &Value) -> Option<u32> {
    let count =
        |field: &str| object["spec"][field].as_u64().and_then(|count| u32::try_from(count).ok());
    match built_in(object) {
        "Deployment" | "ReplicaSet" | "StatefulSet" => Some(count("replicas").unwrap_or(1)),
        "Job" => {
            Some(count("parallelism").unwrap_or(1).min(count("completions").unwrap_or(u32::MAX)))
        }
        "Pod" => Some(1),
        _ => None,
    }
}

/// A divided Job's completions, by cluster.
pub fn completions(job: &Value, shares: &Shares, uid: &str) -> Shares {
    let total = job["spec"]["completions"].as_u64().and_then(|count| count.try_into().ok());
    total
        .filter(|_| built_in(job) == "Job")
        .map(|total| split(total, shares, uid))
        .unwrap_or_default()
}

/// A divided Job's new parallelism, among the clusters that it has. Each has work left, so none gets 0.
pub fn parallelism(total: u32, present: &Shares, uid: &str) -> Shares {
    split(total, present, uid)
        .into_iter()
        .map(|(cluster, share)| (cluster, share.max(total.min(1))))
        .collect()
}

fn split(total: u32, weights: &Shares, uid: &str) -> Shares {
    let parties: Vec<_> =
        weights.values().map(|weight| Party::weighing((*weight).max(1))).collect();
    weights
        .keys()
        .cloned()
        .zip(webster::apportion(total, &parties, webster::prefers_last(uid)))
        .collect()
}

/// By the status that the hub has summed.
pub fn has_ended(object: &Value) -> bool {
    let is_end = |condition: &Value| {
        (condition["type"] == "Complete" || condition["type"] == "Failed")
            && condition["status"] == "True"
    };
    built_in(object) == "Job"
        && object["status"]["conditions"].as_array().into_iter().flatten().any(is_end)
}

/// To delete one loses what is in it, so it stays on a cluster that is merely no longer chosen.
pub fn holds_data(object: &Value) -> bool {
    built_in(object) == "PersistentVolumeClaim"
        || (object["apiVersion"] == "apiextensions.k8s.io/v1"
            && object["kind"] == "CustomResourceDefinition")
}

pub fn set_share(object: &mut Value, replicas: u32, completions: Option<u32>) {
    let field = match built_in(object) {
        "Job" => "/spec/parallelism",
        "Deployment" | "ReplicaSet" | "StatefulSet" => "/spec/replicas",
        _ => return,
    };
    for (pointer, count) in [(field, Some(replicas)), ("/spec/completions", completions)] {
        object
            .pointer_mut(pointer)
            .zip(count)
            .into_iter()
            .for_each(|(field, count)| *field = count.into());
    }
}

/// Takes out what the hub's API server and controllers have put in.
pub fn prune(object: &mut Value) {
    let (kind, name) = (
        built_in(object).to_owned(),
        object["metadata"]["name"].as_str().unwrap_or_default().to_owned(),
    );
    remove(object, "", &["status"]);
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata
            .retain(|field, _| ["name", "namespace", "labels", "annotations"].contains(&&**field));
    }
    remove(object, "/metadata/annotations", &HUBS_ANNOTATIONS);
    match &*kind {
        "Service" if object["spec"]["clusterIP"] != "None" => {
            remove(object, "/spec", &["clusterIP", "clusterIPs"])
        }
        "Job" => {
            // The agent would make the Job again once the cluster had deleted it.
            remove(object, "/spec", &["ttlSecondsAfterFinished"]);
            if object["spec"]["manualSelector"] != true {
                let generated = [
                    "controller-uid",
                    "job-name",
                    "batch.kubernetes.io/controller-uid",
                    "batch.kubernetes.io/job-name",
                ];
                remove(object, "/spec", &["selector"]);
                remove(object, "/spec/template/metadata/labels", &generated);
                remove(object, "/metadata/labels", &generated);
            }
        }
        "ServiceAccount" => remove_named(object.get_mut("secrets"), &format!("{name}-token-")),
        "Secret" if object["type"] == "kubernetes.io/service-account-token" => {
            remove(object, "", &["data"])
        }
        "Namespace" => remove(object, "", &["spec"]),
        "Pod" => {
            remove_named(object.pointer_mut("/spec/volumes"), "kube-api-access-");
            for list in ["/spec/containers", "/spec/initContainers"] {
                let containers =
                    object.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
                containers.for_each(|container| {
                    remove_named(container.get_mut("volumeMounts"), "kube-api-access-")
                });
            }
        }
        _ => {}
    }
}

fn remove(object: &mut Value, parent: &str, fields: &[&str]) {
    if let Some(map) = object.pointer_mut(parent).and_then(Value::as_object_mut) {
        map.retain(|field, _| !fields.contains(&&**field));
    }
}

fn remove_named(list: Option<&mut Value>, prefix: &str) {
    if let Some(Value::Array(items)) = list {
        items.retain(|item| !item["name"].as_str().is_some_and(|name| name.starts_with(prefix)));
    }
}
