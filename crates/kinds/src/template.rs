//! The parts of an object on the hub that are the hub's own, and go to no cluster.

use serde_json::Value;
use towline_api::names::LAST_APPLIED_ANNOTATION;

use crate::workload::built_in;

const HUBS_ANNOTATIONS: [&str; 8] = [
    LAST_APPLIED_ANNOTATION,
    "deployment.kubernetes.io/revision",
    "deployment.kubernetes.io/revision-history",
    "deprecated.daemonset.template.generation",
    "kubernetes.io/service-account.uid",
    "volume.kubernetes.io/selected-node",
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
];

/// Takes out what the hub's API server and controllers have put in.
pub fn prune(object: &mut Value) {
    let kind = built_in(object).to_owned();
    let name = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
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
            // The hub's own TTL ends the template, and its copies with it.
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
        "ServiceAccount" => {
            remove_items_with_prefix(object.get_mut("secrets"), &format!("{name}-token-"))
        }
        "Secret" if object["type"] == "kubernetes.io/service-account-token" => {
            remove(object, "", &["data"])
        }
        "Namespace" => remove(object, "", &["spec"]),
        "Pod" => {
            remove_items_with_prefix(object.pointer_mut("/spec/volumes"), "kube-api-access-");
            for list in ["/spec/containers", "/spec/initContainers"] {
                let Some(Value::Array(containers)) = object.pointer_mut(list) else { continue };
                for container in containers {
                    remove_items_with_prefix(container.get_mut("volumeMounts"), "kube-api-access-");
                }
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

fn remove_items_with_prefix(list: Option<&mut Value>, prefix: &str) {
    if let Some(Value::Array(items)) = list {
        items.retain(|item| !item["name"].as_str().is_some_and(|name| name.starts_with(prefix)));
    }
}
