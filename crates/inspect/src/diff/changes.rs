//! From the works that shift to the objects that are added, changed and removed.

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
    sync::Arc,
};

use kube::{api::ApiResource, core::GroupVersionKind};
use serde::Serialize;
use serde_json::Value;
use towline_api::work::{ManifestWorkSpec, ResourceIdentifier, UpdateStrategyType};
use towline_control::Key;
use towline_hub::Shift;

use super::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Remove,
    /// It stays on the cluster, and no work looks after it any more.
    Orphan,
    Change,
    Add,
}

/// The same thing, done on some clusters.
#[derive(Debug, PartialEq, Serialize)]
pub struct Change {
    pub action: Action,
    pub object: String,
    pub clusters: Vec<String>,
    pub diff: String,
}

/// The objects that a work writes.
type Contents = BTreeMap<ResourceIdentifier, Rc<Value>>;

pub(super) fn of(shifts: &[Shift]) -> Vec<Change> {
    let mut by_cluster = BTreeMap::<&str, Vec<&Shift>>::new();
    shifts.iter().for_each(|shift| by_cluster.entry(&shift.cluster).or_default().push(shift));
    // A rollout's clusters share their specs, so each is parsed and compared once.
    let (mut parsed, mut diffs) = (HashMap::<_, Rc<Contents>>::new(), HashMap::<_, Rc<str>>::new());
    let mut read = |spec: &Option<Arc<ManifestWorkSpec>>| {
        spec.as_ref()
            .map(|spec| {
                parsed.entry(Arc::as_ptr(spec)).or_insert_with(|| contents(spec).into()).clone()
            })
            .unwrap_or_default()
    };
    let mut grouped = BTreeMap::<(Action, String, Rc<str>), Vec<String>>::new();
    for (cluster, shifts) in by_cluster {
        // Over all of a cluster's works, since an object can pass from one to another.
        let (mut before, mut after) = (BTreeMap::new(), Contents::new());
        for shift in shifts {
            let governing = shift.after.as_ref().or(shift.before.as_ref());
            before.extend(
                read(&shift.before)
                    .iter()
                    .map(|(id, object)| (id.clone(), (object.clone(), governing))),
            );
            after.extend(Contents::clone(&read(&shift.after)));
        }
        let mut note = |action, object: &Value, diff| {
            grouped.entry((action, text::title(object), diff)).or_default().push(cluster.to_owned())
        };
        for (id, (old, governing)) in before {
            match after.remove(&id) {
                None if governing.is_some_and(|spec| spec.orphans(&id)) => {
                    note(Action::Orphan, &old, "".into())
                }
                None => note(Action::Remove, &old, "".into()),
                Some(new) if Rc::ptr_eq(&old, &new) || old == new => {}
                Some(new) => {
                    let diff = diffs
                        .entry((Rc::as_ptr(&old), Rc::as_ptr(&new)))
                        .or_insert_with(|| text::diff(&old, &new).into());
                    if !diff.is_empty() {
                        note(Action::Change, &new, diff.clone());
                    }
                }
            }
        }
        after.values().for_each(|new| note(Action::Add, new, "".into()));
    }
    grouped
        .into_iter()
        .map(|((action, object, diff), clusters)| Change {
            action,
            object,
            clusters,
            diff: diff.to_string(),
        })
        .collect()
}

fn contents(spec: &ManifestWorkSpec) -> Contents {
    let objects = spec.workload.manifests.iter().filter_map(|manifest| manifest.parse().ok());
    let is_written = |id: &ResourceIdentifier| {
        let mut configs =
            spec.manifest_configs.iter().filter(|config| config.resource_identifier.selects(id));
        let strategy = configs.find_map(|config| config.update_strategy.as_ref());
        strategy.is_none_or(|strategy| {
            strategy.type_ != UpdateStrategyType::ReadOnly || strategy.is_guarded()
        })
    };
    objects
        .map(|object| (identifier(&object), Rc::new(object)))
        .filter(|(id, _)| is_written(id))
        .collect()
}

/// Only the cluster knows a kind's plural. A wrong guess misses an orphaning rule, and so errs
/// towards showing a removal.
fn identifier(object: &Value) -> ResourceIdentifier {
    let [api_version, kind] =
        ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default());
    let (group, Key { namespace, name }) =
        (api_version.split_once('/').map_or("", |(group, _)| group), Key::of_json(object));
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "", kind)).plural;
    ResourceIdentifier { group: group.into(), resource, namespace, name }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn spec(maps: &[(&str, &str)], mut options: Value) -> Option<Arc<ManifestWorkSpec>> {
        let map = |&(name, value): &(&str, &str)| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "n", "name": name}, "data": {"k": value}});
        options["workload"] = json!({"manifests": maps.iter().map(map).collect::<Vec<_>>()});
        Some(serde_json::from_value(options).unwrap())
    }

    fn outline(shifts: &[Shift]) -> Vec<String> {
        of(shifts)
            .iter()
            .map(|change| {
                format!("{:?} {} {}", change.action, change.object, change.clusters.join(","))
            })
            .collect()
    }

    #[test]
    fn equal_changes_are_one_and_removals_come_first() {
        let rule = json!({"resource": "configmaps", "namespace": "n", "name": "left"});
        let orphaning = json!({"deleteOption": {"propagationPolicy": "SelectivelyOrphan", "selectivelyOrphans": {"orphaningRules": [rule]}}});
        let before =
            spec(&[("same", "1"), ("edited", "1"), ("gone", "1"), ("left", "1")], json!({}));
        let after = spec(&[("same", "1"), ("edited", "2"), ("new", "1")], orphaning);
        let shifts = ["a", "b"].map(|cluster| Shift {
            cluster: cluster.into(),
            before: before.clone(),
            after: after.clone(),
        });
        assert_eq!(
            outline(&shifts),
            [
                "Remove ConfigMap n/gone a,b",
                "Orphan ConfigMap n/left a,b",
                "Change ConfigMap n/edited a,b",
                "Add ConfigMap n/new a,b"
            ]
        );
    }

    #[test]
    fn an_object_that_moves_between_works_or_was_only_read_is_not_removed() {
        let id = json!({"resource": "configmaps", "namespace": "n", "name": "*"});
        let reading = json!({"manifestConfigs": [{"resourceIdentifier": id, "updateStrategy": {"type": "ReadOnly"}}]});
        let shift = |before, after| Shift { cluster: "a".into(), before, after };
        let moved = spec(&[("moved", "1")], json!({}));
        assert!(
            outline(&[
                shift(moved.clone(), None),
                shift(None, moved),
                shift(spec(&[("read", "1")], reading), None)
            ])
            .is_empty()
        );
    }
}
