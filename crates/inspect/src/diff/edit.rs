//! Works out what the hub would store if `kubectl apply` were given a file's objects.

use std::collections::BTreeSet;

use kube::Client;
use serde_json::{Value, json};
use towline_api::{json::group, json_limits, names::LAST_APPLIED_ANNOTATION};
use towline_control::{
    Failure, Key, Step,
    discovery::{self, Served},
    json,
};

use super::text::title;

/// Proposed objects get resource versions from here on, above any that a server has reached.
const FUTURE_VERSIONS: u64 = (u32::MAX as u64) << 16;

pub(super) struct Edit {
    /// The object as it is in the file, with its namespace filled in.
    pub(super) given: Value,
    pub(super) stored: Option<Value>,
    pub(super) proposed: Value,
}

impl Edit {
    pub(super) fn changes_something(&self) -> bool {
        self.stored.as_ref().map(user_fields) != Some(user_fields(&self.proposed))
    }
}

/// Returns one edit for each object whose kind the hub serves.
pub(super) async fn dry_run_all(
    client: &Client,
    objects: Vec<Value>,
    default_namespace: &str,
    notes: &mut BTreeSet<String>,
) -> Result<Vec<Edit>, Failure> {
    let groups = discovery::of_groups(client, &objects.iter().map(group).collect())
        .await
        .step("look up the hub's kinds")?;
    let given_namespaces: BTreeSet<_> = objects
        .iter()
        .filter(|object| object["kind"] == "Namespace")
        .map(|namespace| json::metadata(namespace, "name"))
        .collect();
    let mut edits = Vec::new();
    let mut seen = BTreeSet::new();
    for (number, object) in (1..).zip(&objects) {
        if !has_kind_and_name(object) {
            let problem = "it needs an apiVersion, a kind and a metadata.name, as text";
            return Err(Failure::new(&format!("read object {number}"), problem));
        }
        let step = format!("apply {}", title(object));
        let kinds = match groups.get(group(object)) {
            Some(Ok(kinds)) => &kinds[..],
            Some(Err(error)) => return Err(error.clone()).step(&step),
            None => &[],
        };
        let Some(served) = kinds.iter().find(|served| serves(served, object)) else {
            if !objects.iter().any(|crd| defines(crd, object)) {
                let problem =
                    format!("this cluster serves no such kind in {}", object["apiVersion"]);
                return Err(Failure::new(&step, problem));
            }
            notes.insert(format!(
                "{} is left out, since its CRD is not applied yet.",
                title(object)
            ));
            continue;
        };
        let object = with_namespace(object, served, default_namespace);
        if !seen.insert((served.group.clone(), title(&object))) {
            return Err(Failure::new(&step, "it is given twice"));
        }
        let is_namespace_given = given_namespaces.contains(json::metadata(&object, "namespace"));
        let mut edit =
            dry_run(client, served, object, is_namespace_given, notes).await.step(&step)?;
        // A policy with lazy activation compares resource versions to tell which object was written last.
        edit.proposed["metadata"]["resourceVersion"] =
            (FUTURE_VERSIONS | number).to_string().into();
        edits.push(edit);
    }
    Ok(edits)
}

fn has_kind_and_name(object: &Value) -> bool {
    let fields = [&object["apiVersion"], &object["kind"], &object["metadata"]["name"]];
    fields.iter().all(|field| field.as_str().is_some_and(|text| !text.is_empty()))
}

fn serves(served: &Served, object: &Value) -> bool {
    served.as_kind().is_that_of(object) && served.api_version() == object["apiVersion"]
}

fn defines(crd: &Value, object: &Value) -> bool {
    crd["spec"]["group"] == group(object) && crd["spec"]["names"]["kind"] == object["kind"]
}

/// Fills in a missing namespace, and removes that of a cluster-scoped object.
fn with_namespace(object: &Value, served: &Served, default_namespace: &str) -> Value {
    let mut object = object.clone();
    let lacks_namespace = json::metadata(&object, "namespace").is_empty();
    let metadata = json::map_at(&mut object, &["metadata"]);
    if !served.is_namespaced {
        metadata.remove("namespace");
    } else if lacks_namespace {
        metadata.insert("namespace".into(), default_namespace.into());
    }
    object
}

async fn dry_run(
    client: &Client,
    served: &Served,
    object: Value,
    is_namespace_given: bool,
    notes: &mut BTreeSet<String>,
) -> Result<Edit, towline_connect::RequestError> {
    let objects = served.objects(client);
    let key = Key::of_json(&object);
    let stored = objects.get(&key).await?;
    let proposed = match &stored {
        Some(stored) => objects.dry_run_strictly(Some(&key), &patch(stored, &object)).await?,
        None => match objects.dry_run_strictly(None, &object).await {
            Err(error) if error.is_not_found() && is_namespace_given => {
                let note = format!(
                    "Namespace {} is new, so the server has not checked the objects in it.",
                    key.namespace
                );
                notes.insert(note);
                json::without_nulls(object.clone())
            }
            result => result?,
        },
    };
    Ok(Edit { given: object, stored, proposed })
}

/// Builds a merge patch that also removes what was applied before and is no longer given. Without
/// kubectl's last-applied annotation, all but the metadata counts as applied, so no removal is missed.
fn patch(stored: &Value, given: &Value) -> Value {
    let recorded = json::annotation(stored, LAST_APPLIED_ANNOTATION)
        .and_then(|text| json_limits::parse(text).ok());
    let before = recorded.unwrap_or_else(|| {
        let mut whole = user_fields(stored);
        whole["metadata"] = json!({});
        whole
    });
    let mut patch = with_removals(&before, given);
    // kubectl keeps its own record in an annotation, so it removes keys singly and never the whole map.
    for field in ["labels", "annotations"] {
        if patch["metadata"].get(field).is_some_and(Value::is_null) {
            patch["metadata"][field] = with_removals(&before["metadata"][field], &json!({}));
        }
    }
    patch
}

fn with_removals(before: &Value, given: &Value) -> Value {
    let (Some(before), Some(given)) = (before.as_object(), given.as_object()) else {
        return given.clone();
    };
    let removed = before
        .keys()
        .filter(|name| !given.contains_key(*name))
        .map(|name| (name.clone(), Value::Null));
    let kept = given.iter().map(|(name, value)| {
        (name.clone(), with_removals(before.get(name).unwrap_or(&Value::Null), value))
    });
    removed.chain(kept).collect()
}

/// The object without its status, and without the metadata that the server or kubectl adds.
fn user_fields(object: &Value) -> Value {
    let mut object = object.clone();
    json::map_at(&mut object, &[]).remove("status");
    json::map_at(&mut object, &["metadata", "annotations"]).remove(LAST_APPLIED_ANNOTATION);
    let is_given = |name: &str, value: &Value| {
        ["name", "namespace", "labels", "annotations"].contains(&name) && *value != json!({})
    };
    json::map_at(&mut object, &["metadata"]).retain(|name, value| is_given(name, value));
    object
}

pub(super) fn without_manifests(object: &Value) -> Value {
    let mut object = user_fields(object);
    for holder in ["/spec", "/spec/manifestWorkTemplate"] {
        if let Some(Value::Object(fields)) = object.pointer_mut(holder) {
            fields.remove("workload");
        }
    }
    object
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_applied_before_is_removed() {
        let given = json!({"metadata": {"name": "a"}, "spec": {"kept": 1}});
        let mut stored = json!({"metadata": {"name": "a", "labels": {"x": "y"}}, "spec": {"kept": 1, "dropped": 2, "others": 3}, "status": {}});
        assert_eq!(
            patch(&stored, &given),
            json!({"metadata": {"name": "a"}, "spec": {"kept": 1, "dropped": null, "others": null}})
        );
        let record = json!({"metadata": {"name": "a", "annotations": {"note": "old"}}, "spec": {"dropped": 2}});
        stored["metadata"]["annotations"] = json!({LAST_APPLIED_ANNOTATION: record.to_string()});
        assert_eq!(
            patch(&stored, &given),
            json!({"metadata": {"name": "a", "annotations": {"note": null}}, "spec": {"kept": 1, "dropped": null}})
        );
    }
}
