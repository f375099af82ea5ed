//! Two applications may list one object. If they want different things of it, the one that came
//! second fails. They would otherwise overwrite each other for ever, and both seem healthy.

use std::sync::Arc;

use kube::ResourceExt;
use serde_json::Value;
use towline_api::{replica_set::REPLICA_SET_LABEL, work::ManifestWork};
use towline_control::{Key, json};

use super::reconciler::ManifestReconciler;
use crate::{
    application::are_of_one_rollout,
    applied_work,
    object::desired::{CREATED_STAMP, Desired, Strategy},
    work_id::WorkId,
    works_by_object::Source,
};

impl ManifestReconciler<'_> {
    /// Why the object may not be written, if another work has written it and still wants other values.
    pub(super) fn conflict_with_another_work(
        &self,
        desired: &Desired,
        live: &Value,
    ) -> Option<String> {
        let only_creates = matches!(desired.strategy, Strategy::CreateOnly);
        if !self.pass.is_application || only_creates || !self.pass.owner.shares(live) {
            return None;
        }
        let own = self.target.manifest();
        let listed = self
            .pass
            .context
            .works_by_object
            .find_manifests(&self.target.meta.kind, &Key::of_json(live));
        listed.into_iter().find_map(|(id, source)| {
            let work = self.other_writer(&id, live)?;
            let manifest = match &source {
                Source::InWork(place) => work.spec.workload.manifests.get(*place)?,
                Source::Application(manifest) => manifest,
            };
            let field = first_conflict(&own, &manifest.parse().ok()?)?;
            Some(format!(
                "it also belongs to {}, which sets another value at {field}. Make the two agree, or take it out of one",
                title(&work)
            ))
        })
    }

    /// The work, if it keeps the object up to date and is no earlier form of this one.
    fn other_writer(&self, id: &WorkId, live: &Value) -> Option<Arc<ManifestWork>> {
        let context = self.pass.context;
        let work = context.works.get(&context.work_key(id))?;
        let owner = applied_work::owner(&*context.applied_works.get(id)?);
        let stamp = json::annotation(live, &owner.stamp_key)?;
        let is_own = id == self.pass.id || are_of_one_rollout(&work, self.pass.work);
        let is_writer = stamp != CREATED_STAMP && work.metadata.deletion_timestamp.is_none();
        (is_writer && !is_own).then_some(work)
    }
}

fn title(work: &ManifestWork) -> String {
    match work.labels().get(REPLICA_SET_LABEL).and_then(|label| label.split_once('.')) {
        Some((namespace, name)) => format!("application {namespace}/{name}"),
        None => format!("work {}", work.name_any()),
    }
}

/// The path of a field that both manifests set, to different values. It never has a value in it.
fn first_conflict(own: &Value, other: &Value) -> Option<String> {
    let (Value::Object(own), Value::Object(other)) = (own, other) else { return None };
    let mut fields = own.iter().filter(|(field, _)| !["apiVersion", "status"].contains(&&***field));
    fields.find_map(|(field, value)| conflict_at(field, value, other.get(field)?))
}

fn conflict_at(path: &str, own: &Value, other: &Value) -> Option<String> {
    match (own, other) {
        _ if own == other || path == "metadata.namespace" => None,
        (Value::Object(own), Value::Object(other)) => own.iter().find_map(|(field, value)| {
            conflict_at(&format!("{path}.{field}"), value, other.get(field)?)
        }),
        _ => Some(path.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_field_that_both_set_differently_is_a_conflict() {
        let own = json!({ "apiVersion": "a/v1", "data": { "a": "1" }, "items": [1] });
        for (other, expected) in [
            (own.clone(), None),
            (json!({ "apiVersion": "a/v2", "data": { "b": "2" } }), None),
            (json!({ "data": { "a": "2" } }), Some("data.a")),
            (json!({ "items": [1, 2] }), Some("items")),
        ] {
            assert_eq!(first_conflict(&own, &other).as_deref(), expected, "{other}");
        }
    }
}
