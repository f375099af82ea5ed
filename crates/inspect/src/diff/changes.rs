//! From the works that shift to the objects that are added, changed and removed.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
    sync::Arc,
};

use kube::{api::ApiResource, core::GroupVersionKind};
use serde::Serialize;
use serde_json::Value;
use towline_api::work::{ManifestWorkSpec, ResourceIdentifier, UpdateStrategyType};
use towline_control::{Key, discovery::Served};
use towline_hub::Shift;

use super::{edit::group, text};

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

/// A work's objects, each with how it is written.
type Contents = BTreeMap<ResourceIdentifier, (Rc<Value>, UpdateStrategyType)>;

/// The API groups of all their manifests.
pub(super) fn groups(shifts: &[Shift]) -> BTreeSet<String> {
    let specs = shifts.iter().flat_map(|shift| shift.before.iter().chain(&shift.after));
    let distinct: HashMap<_, _> = specs.map(|spec| (Arc::as_ptr(spec), spec)).collect();
    let manifests = distinct.into_values().flat_map(|spec| &spec.workload.manifests);
    manifests.filter_map(|manifest| Some(group(&manifest.parse().ok()?).to_owned())).collect()
}

/// `kinds` are the hub's, which stand in for the clusters'. `problems` gets the objects that will fail.
pub(super) fn of(
    shifts: &[Shift],
    kinds: &[Served],
    notes: &mut BTreeSet<String>,
    problems: &mut BTreeSet<String>,
) -> Vec<Change> {
    use UpdateStrategyType::{CreateOnly, ReadOnly};
    let mut by_cluster = BTreeMap::<&str, Vec<&Shift>>::new();
    shifts.iter().for_each(|shift| by_cluster.entry(&shift.cluster).or_default().push(shift));
    // A rollout's clusters share their specs, so each is parsed and compared once.
    let (mut parsed, mut diffs) = (HashMap::<_, Rc<Contents>>::new(), HashMap::<_, Rc<str>>::new());
    let mut read = |spec: &Option<Arc<ManifestWorkSpec>>| {
        spec.as_ref()
            .map(|spec| {
                parsed
                    .entry(Arc::as_ptr(spec))
                    .or_insert_with(|| contents(spec, kinds).into())
                    .clone()
            })
            .unwrap_or_default()
    };
    let mut grouped = BTreeMap::<(Action, String, Rc<str>), Vec<String>>::new();
    for (cluster, shifts) in by_cluster {
        // Over all of a cluster's works, since an object can pass from one to another. One that
        // writes it counts for more than one that reads it.
        let (mut before, mut after) = (BTreeMap::new(), Contents::new());
        for shift in shifts {
            let governing = shift.after.as_ref().or(shift.before.as_ref());
            for (id, entry) in read(&shift.before).iter() {
                if entry.1 != ReadOnly || !before.contains_key(id) {
                    before.insert(id.clone(), (entry.clone(), governing));
                }
            }
            for (id, entry) in read(&shift.after).iter() {
                if entry.1 != ReadOnly || !after.contains_key(id) {
                    after.insert(id.clone(), entry.clone());
                }
            }
        }
        let mut note = |action, object: &Value, diff| {
            grouped.entry((action, text::title(object), diff)).or_default().push(cluster.to_owned())
        };
        let failing: Vec<_> = after
            .extract_if(.., |id, (object, _)| {
                !before.contains_key(id) && mistake(object, kinds).is_some()
            })
            .collect();
        for (_, (object, _)) in &failing {
            problems.extend(mistake(object, kinds).map(|why| {
                format!(
                    "{} will fail, since {why}. An object that it may stand for stays.",
                    text::title(object)
                )
            }));
        }
        before.retain(|id, _| {
            after.contains_key(id) || !failing.iter().any(|(meant, _)| meant.may_mean(id))
        });
        for (id, ((old, strategy), governing)) in before {
            let mut remark =
                |words: &str| _ = notes.insert(format!("{} {words}", text::title(&old)));
            match after.remove(&id) {
                None if governing.is_some_and(|spec| spec.orphans(&id)) => {
                    if strategy != ReadOnly {
                        note(Action::Orphan, &old, "".into())
                    }
                }
                None if strategy == ReadOnly => {
                    remark("is only read now. It is removed where this work once wrote it.")
                }
                None => {
                    match &*id.resource {
                        "namespaces" => remark("takes along all that is in it."),
                        "customresourcedefinitions" => {
                            remark("takes along all objects of its kind.")
                        }
                        _ => {}
                    }
                    note(Action::Remove, &old, "".into())
                }
                Some((new, next)) if next == ReadOnly || Rc::ptr_eq(&old, &new) || old == new => {}
                Some((_, CreateOnly)) => {
                    remark("is CreateOnly, so it stays as it is where it exists.")
                }
                Some((new, _)) => {
                    let diff = diffs
                        .entry((Rc::as_ptr(&old), Rc::as_ptr(&new)))
                        .or_insert_with(|| text::diff(&old, &new).into());
                    if !diff.is_empty() {
                        note(Action::Change, &new, diff.clone());
                    }
                }
            }
        }
        for (new, _) in after.values().filter(|(_, strategy)| *strategy != ReadOnly) {
            note(Action::Add, new, "".into());
        }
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

fn contents(spec: &ManifestWorkSpec, kinds: &[Served]) -> Contents {
    let entry = |object: Value| {
        let id = identifier(&object, kinds);
        let mut configs =
            spec.manifest_configs.iter().filter(|config| config.resource_identifier.selects(&id));
        let strategy = configs.find_map(|config| config.update_strategy.as_ref());
        let strategy =
            strategy.filter(|strategy| !strategy.is_guarded()).map(|strategy| strategy.type_);
        (id, (Rc::new(object), strategy.unwrap_or_default()))
    };
    spec.workload.manifests.iter().filter_map(|manifest| manifest.parse().ok()).map(entry).collect()
}

/// A group that the hub lacks may be on the cluster, and is no mistake.
fn mistake(object: &Value, kinds: &[Served]) -> Option<&'static str> {
    let mut of_group = kinds.iter().filter(|served| served.group == group(object)).peekable();
    let is_built_in =
        of_group.peek().is_some() && !group(object).trim_end_matches(".k8s.io").contains('.');
    match of_group.find(|served| object["kind"] == *served.kind) {
        None => is_built_in.then_some("Kubernetes has no such kind"),
        Some(served) => (served.is_namespaced && Key::of_json(object).namespace.is_empty())
            .then_some("it needs metadata.namespace"),
    }
}

/// The plural of a kind that the hub lacks is guessed. A wrong guess misses an orphaning rule, and
/// so errs towards showing a removal.
fn identifier(object: &Value, kinds: &[Served]) -> ResourceIdentifier {
    let (group, kind) = (group(object), object["kind"].as_str().unwrap_or_default());
    let Key { mut namespace, name } = Key::of_json(object);
    let resource = match kinds.iter().find(|served| served.group == group && served.kind == kind) {
        Some(served) => {
            if !served.is_namespaced {
                namespace.clear();
            }
            served.plural.clone()
        }
        None => ApiResource::from_gvk(&GroupVersionKind::gvk(group, "", kind)).plural,
    };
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
        of(shifts, &[], &mut BTreeSet::new(), &mut BTreeSet::new())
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
    fn an_object_that_is_no_longer_written_is_neither_changed_nor_removed() {
        for strategy in ["ReadOnly", "CreateOnly"] {
            let id = json!({"resource": "configmaps", "namespace": "n", "name": "m"});
            let config = json!({"resourceIdentifier": id, "updateStrategy": {"type": strategy}});
            let after = spec(&[("m", "2")], json!({"manifestConfigs": [config]}));
            let shift =
                Shift { cluster: "a".into(), before: spec(&[("m", "1")], json!({})), after };
            assert_eq!(outline(&[shift]), [""; 0]);
        }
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
