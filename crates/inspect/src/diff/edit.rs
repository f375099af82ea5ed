//! From a file's objects to what the hub would store, as `kubectl apply` would bring it about.

use std::collections::BTreeSet;

use kube::Client;
use serde_json::{Value, json};
use towline_api::json_limits;
use towline_control::{
    Failure, Key, Step,
    discovery::{self, Served},
    json,
};

use super::text::{LAST_APPLIED, title};

pub(super) struct Edit {
    /// As in the file, with its namespace filled in.
    pub(super) given: Value,
    pub(super) stored: Option<Value>,
    pub(super) proposed: Value,
}

impl Edit {
    pub(super) fn changes_something(&self) -> bool {
        self.stored.as_ref().map(essence) != Some(essence(&self.proposed))
    }
}

pub(super) fn group(object: &Value) -> &str {
    object["apiVersion"]
        .as_str()
        .and_then(|version| version.split_once('/'))
        .map_or("", |(group, _)| group)
}

/// One edit for each object whose kind the hub serves.
pub(super) async fn rehearse(
    client: &Client,
    objects: Vec<Value>,
    namespace: &str,
    notes: &mut BTreeSet<String>,
) -> Result<Vec<Edit>, Failure> {
    let groups = discovery::of_groups(client, &objects.iter().map(group).collect())
        .await
        .step("look up the hub's kinds")?;
    let (mut edits, mut seen) = (Vec::new(), BTreeSet::new());
    for (number, object) in (1..).zip(&objects) {
        let mut object = object.clone();
        if [&object["apiVersion"], &object["kind"], &object["metadata"]["name"]]
            .iter()
            .any(|field| field.as_str().is_none_or(str::is_empty))
        {
            return Err(Failure::new(
                &format!("read object {number}"),
                "it needs an apiVersion, a kind and a metadata.name, as text",
            ));
        }
        let step = format!("apply {}", title(&object));
        let kinds =
            groups.get(group(&object)).cloned().transpose().step(&step)?.unwrap_or_default();
        let Some(served) = kinds.iter().find(|served| {
            served.as_kind().is_that_of(&object) && served.api_version() == object["apiVersion"]
        }) else {
            let defines = |crd: &Value| {
                crd["spec"]["group"] == group(&object)
                    && crd["spec"]["names"]["kind"] == object["kind"]
            };
            if !objects.iter().any(defines) {
                return Err(Failure::new(
                    &step,
                    format!("this cluster serves no such kind in {}", object["apiVersion"]),
                ));
            }
            notes.insert(format!(
                "{} is left out, since its CRD is not applied yet.",
                title(&object)
            ));
            continue;
        };
        let own = Some(json::metadata(&object, "namespace"))
            .filter(|own| !own.is_empty())
            .unwrap_or(namespace)
            .to_owned();
        json::map_at(&mut object, &["metadata"]).remove("namespace");
        json::map_at(&mut object, &["metadata"])
            .extend(served.is_namespaced.then(|| ("namespace".into(), own.into())));
        if !seen.insert((served.group.clone(), title(&object))) {
            return Err(Failure::new(&step, "it is given twice"));
        }
        let is_namespace_coming = objects.iter().any(|other| {
            other["kind"] == "Namespace"
                && other["metadata"]["name"] == object["metadata"]["namespace"]
        });
        let mut edit = one(client, served, object, is_namespace_coming, notes).await.step(&step)?;
        // A lazy policy asks which of two objects was written last.
        edit.proposed["metadata"]["resourceVersion"] =
            (u64::from(u32::MAX) << 16 | number).to_string().into();
        edits.push(edit);
    }
    Ok(edits)
}

async fn one(
    client: &Client,
    served: &Served,
    object: Value,
    is_namespace_coming: bool,
    notes: &mut BTreeSet<String>,
) -> Result<Edit, towline_connect::RequestError> {
    let (objects, key) = (served.objects(client), Key::of_json(&object));
    let stored = objects.get(&key).await?;
    let proposed = match &stored {
        Some(stored) => objects.rehearse_strictly(Some(&key), &patch(stored, &object)).await?,
        None => match objects.rehearse_strictly(None, &object).await {
            Err(error) if error.is_not_found() && is_namespace_coming => {
                let note = format!(
                    "Namespace {} is new, so the server has not checked the objects in it.",
                    key.namespace
                );
                notes.insert(note);
                json::without_nulls(object.clone())
            }
            rehearsed => rehearsed?,
        },
    };
    Ok(Edit { given: object, stored, proposed })
}

/// Removes what was applied before and is no longer given. Without kubectl's record of that, all but
/// the metadata counts as applied, so that no removal is overlooked.
fn patch(stored: &Value, given: &Value) -> Value {
    let recorded =
        json::annotation(stored, LAST_APPLIED).and_then(|text| json_limits::parse(text).ok());
    let before = recorded.unwrap_or_else(|| {
        let mut whole = essence(stored);
        whole["metadata"] = json!({});
        whole
    });
    let mut patch = with_removals(&before, given);
    // kubectl's record is itself an annotation, so it never drops them all.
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

/// What a person gives of an object.
fn essence(object: &Value) -> Value {
    let mut object = object.clone();
    json::map_at(&mut object, &[]).remove("status");
    json::map_at(&mut object, &["metadata", "annotations"]).remove(LAST_APPLIED);
    let is_given = |name: &str, value: &Value| {
        ["name", "namespace", "labels", "annotations"].contains(&name) && *value != json!({})
    };
    json::map_at(&mut object, &["metadata"]).retain(|name, value| is_given(name, value));
    object
}

pub(super) fn without_manifests(object: &Value) -> Value {
    let mut object = essence(object);
    for holder in ["/spec", "/spec/manifestWorkTemplate"] {
        object
            .pointer_mut(holder)
            .and_then(Value::as_object_mut)
            .map(|fields| fields.remove("workload"));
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
        stored["metadata"]["annotations"] = json!({LAST_APPLIED: record.to_string()});
        assert_eq!(
            patch(&stored, &given),
            json!({"metadata": {"name": "a", "annotations": {"note": null}}, "spec": {"kept": 1, "dropped": null}})
        );
    }
}
