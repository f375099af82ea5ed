use serde_json::{Value, json};

use super::{CONFIG_MAP, CRD, DEPLOYMENT, Kind, key};

pub(crate) fn config_map(path: &str, value: &str) -> Value {
    CONFIG_MAP.object(path, json!({"data": {"key": value}}))
}

pub(crate) fn deployment(path: &str, image: &str) -> Value {
    let labels = json!({"app": key(path).name});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": image}]}});
    DEPLOYMENT
        .object(path, json!({"spec": {"selector": {"matchLabels": labels}, "template": template}}))
}

/// For a kind that takes any fields, and has a status.
pub(crate) fn crd(kind: Kind, scope: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": kind.0.rsplit('/').next(), "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    let spec = json!({"group": kind.group(), "scope": scope, "names": {"kind": kind.1, "plural": kind.2}, "versions": [version]});
    CRD.object(&format!("{}.{}", kind.2, kind.group()), json!({"spec": spec}))
}

pub(crate) fn identifier(kind: Kind, path: &str) -> Value {
    json!({"group": kind.group(), "resource": kind.2, "namespace": key(path).namespace, "name": key(path).name})
}

/// The part of a work's spec that gives one object these options.
pub(crate) fn configured(kind: Kind, path: &str, mut options: Value) -> Value {
    options["resourceIdentifier"] = identifier(kind, path);
    json!({"manifestConfigs": [options]})
}

pub(crate) fn manifest_status(work: &Value, ordinal: usize) -> &Value {
    &work["status"]["resourceStatus"]["manifests"][ordinal]
}
