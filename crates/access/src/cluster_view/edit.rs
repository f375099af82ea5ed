//! From a changed Cluster to the patch of its ManagedCluster.

use std::collections::BTreeMap;

use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};
use towline_api::{
    cluster::ManagedCluster,
    cluster_set::SET_LABEL,
    names::{HOLDER_ANNOTATION, REMOVAL_ANNOTATION, RETURNING_ANNOTATION},
};
use towline_control::json::merge_patch;

use super::taints::{self, ClusterTaint, TaintError};

/// The hub writes the change under its own name, so admission cannot tell who asked for it.
const GUARDED_ANNOTATIONS: [&str; 3] =
    [HOLDER_ANNOTATION, REMOVAL_ANNOTATION, RETURNING_ANNOTATION];

#[derive(Debug, thiserror::Error)]
pub(crate) enum InvalidEdit {
    #[error("{field}: {cause}")]
    Malformed { field: &'static str, cause: serde_json::Error },
    #[error(
        "{0} cannot be changed on a Cluster; change the ManagedCluster, if it has such a field"
    )]
    Fixed(String),
    #[error(transparent)]
    Taint(#[from] TaintError),
}

/// `shown` is the view of `cluster`. As for any kind with a status, a changed status is ignored.
pub(crate) fn patch_for(
    cluster: &ManagedCluster,
    shown: &Value,
    wanted: &Value,
) -> Result<Value, InvalidEdit> {
    check_fixed_fields(shown, wanted)?;
    let mut changed = cluster.clone();
    *changed.labels_mut() = read("metadata.labels", &wanted["metadata"]["labels"])?;
    *changed.annotations_mut() = read("metadata.annotations", &wanted["metadata"]["annotations"])?;
    if changed.labels().get(SET_LABEL) != cluster.labels().get(SET_LABEL) {
        return Err(InvalidEdit::Fixed(format!("the label {SET_LABEL}")));
    }
    for key in GUARDED_ANNOTATIONS {
        if changed.annotations().get(key) != cluster.annotations().get(key) {
            return Err(InvalidEdit::Fixed(format!("the annotation {key}")));
        }
    }
    let wanted_taints: Vec<ClusterTaint> = read("spec.taints", &wanted["spec"]["taints"])?;
    if wanted_taints != taints::of(cluster) {
        taints::set_taints(&mut changed, &wanted_taints)?;
    }
    let editable = |cluster: &ManagedCluster| {
        let metadata = json!({ "labels": cluster.labels(), "annotations": cluster.annotations() });
        json!({ "metadata": metadata, "spec": { "taints": cluster.spec.taints } })
    };
    Ok(merge_patch(&editable(cluster), &editable(&changed)))
}

fn read<'a, T: Deserialize<'a> + Default>(
    field: &'static str,
    value: &'a Value,
) -> Result<T, InvalidEdit> {
    let read =
        Option::<T>::deserialize(value).map_err(|cause| InvalidEdit::Malformed { field, cause });
    Ok(read?.unwrap_or_default())
}

fn check_fixed_fields(shown: &Value, wanted: &Value) -> Result<(), InvalidEdit> {
    let [old, new] = [shown, wanted].map(fixed_fields);
    match old.keys().chain(new.keys()).find(|field| old.get(*field) != new.get(*field)) {
        Some(field) => Err(InvalidEdit::Fixed(field.clone())),
        None => Ok(()),
    }
}

/// Go's clients write some unset fields as empty ones, so those count as absent.
fn fixed_fields(object: &Value) -> BTreeMap<String, &Value> {
    let spec = object["spec"].as_object().into_iter().flatten();
    let spec = spec
        .filter(|(name, _)| *name != "taints")
        .map(|(name, value)| (format!("spec.{name}"), value));
    let metadata = ["name", "namespace", "finalizers", "ownerReferences"];
    let metadata = metadata.map(|name| (format!("metadata.{name}"), &object["metadata"][name]));
    let unset = [Value::Null, json!(""), json!(false), json!([]), json!({})];
    spec.chain(metadata).filter(|(_, value)| !unset.contains(value)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster_view::object::view;

    #[test]
    fn only_taints_labels_and_annotations_can_be_changed() {
        let cluster: ManagedCluster = serde_json::from_value(json!({
            "metadata": { "name": "edge", "labels": { SET_LABEL: "default", "old": "1" } },
            "spec": { "hubAcceptsClient": true },
        }))
        .unwrap();
        let shown = view(&cluster, None);
        let labels = |labels| json!({ "metadata": { "labels": labels } });
        let taint = |effect| json!({ "spec": { "taints": [{ "key": "a", "effect": effect }] } });
        for (change, expected) in [
            (
                json!({ "status": { "kubernetesVersion": "v9" }, "spec": { "proxyURL": "" } }),
                Ok(json!({})),
            ),
            (
                labels(json!({ "old": null, "new": "2" })),
                Ok(labels(json!({ "old": null, "new": "2" }))),
            ),
            (taint("NoSchedule"), Ok(taint("NoSelectIfNew"))),
            (taint("PreferNoSchedule"), Err("spec.taints: unknown variant")),
            (labels(json!({ SET_LABEL: "prod" })), Err("the label cluster.open")),
            (labels(Value::Null), Err("the label cluster.open")),
            (
                json!({ "metadata": { "annotations": { HOLDER_ANNOTATION: "x" } } }),
                Err("the annotation"),
            ),
            (json!({ "metadata": { "finalizers": ["x"] } }), Err("metadata.finalizers cannot")),
            (json!({ "spec": { "syncMode": "Push" } }), Err("spec.syncMode cannot")),
            (json!({ "spec": { "hubAcceptsClient": true } }), Err("spec.hubAcceptsClient cannot")),
            (json!(7), Err("metadata.name cannot")),
        ] {
            let mut wanted = shown.clone();
            json_patch::merge(&mut wanted, &change);
            match (patch_for(&cluster, &shown, &wanted), expected) {
                (Ok(patch), Ok(expected)) => assert_eq!(patch, expected),
                (Err(error), Err(start)) => {
                    assert!(error.to_string().starts_with(start), "{error}")
                }
                (outcome, _) => panic!("{change}: {outcome:?}"),
            }
        }
    }
}
