//! The templates that a rollout has had, and what they hold.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kube::{Client, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};
use towline_api::{
    application::{BundleReference, StandIn},
    replica_set::{
        ManifestWorkReplicaSet, REVISION_ANNOTATION, REVISION_OF_LABEL, TemplateRevision,
    },
    work::{Manifest, ManifestWorkSpec},
};
use towline_application::{
    download::{DownloadError, Downloads},
    object::{Lifecycle, ObjectId},
};
use towline_control::{Failure, Key, Objects, Scope, Step};

use crate::diff::{Action, text};

/// The oldest comes first, and each has its number.
pub async fn list(
    client: &Client,
    rollout: &ManifestWorkReplicaSet,
) -> Result<Vec<(u64, TemplateRevision)>, Failure> {
    let labels = format!("{REVISION_OF_LABEL}={}", rollout.uid().unwrap_or_default());
    let scope = Scope { labels, ..Scope::namespace(&Key::of(rollout).namespace) };
    let all: Vec<TemplateRevision> = Objects::of::<TemplateRevision>(client)
        .list_as(&scope)
        .await
        .step("list its earlier templates")?;
    let with_number = |revision: TemplateRevision| {
        Some((revision.annotations().get(REVISION_ANNOTATION)?.parse().ok()?, revision))
    };
    let mut numbered: Vec<_> = all.into_iter().filter_map(with_number).collect();
    numbered.sort_by_key(|(number, _)| *number);
    Ok(numbered)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Summary {
    pub revision: u64,
    /// Its template is the one that the rollout has now.
    pub present: bool,
    pub first_used: Option<Timestamp>,
    pub template_revision: String,
    pub objects: usize,
    pub chart: String,
}

/// The oldest comes first.
pub async fn summaries(
    client: &Client,
    rollout: &ManifestWorkReplicaSet,
) -> Result<Vec<Summary>, Failure> {
    let summarize = |(number, revision): (u64, TemplateRevision)| {
        let template = &revision.spec.template;
        let reference = BundleReference::of(template).and_then(Result::ok);
        Summary {
            revision: number,
            present: *template == rollout.spec.manifest_work_template,
            first_used: revision.creation_timestamp().map(|time| time.0),
            template_revision: revision.name_any(),
            objects: reference.as_ref().map_or(template.workload.manifests.len(), |it| it.objects),
            chart: reference.map(|it| it.chart).unwrap_or_default(),
        }
    };
    Ok(list(client, rollout).await?.into_iter().map(summarize).collect())
}

/// A template's manifests, which an application has in Bundles.
pub(crate) async fn manifests(
    client: &Client,
    namespace: &str,
    template: &ManifestWorkSpec,
) -> Result<Vec<Manifest>, DownloadError> {
    match BundleReference::of(template).and_then(Result::ok) {
        Some(reference) => {
            Downloads::default().manifests(client, &Key::new(namespace, &reference.bundle)).await
        }
        None => Ok(template.workload.manifests.clone()),
    }
}

/// The objects of each wave.
pub(crate) fn waves(manifests: &[Manifest]) -> BTreeMap<i64, Vec<ObjectId>> {
    let mut waves = BTreeMap::<_, Vec<_>>::new();
    for object in manifests.iter().filter_map(|manifest| manifest.parse().ok()) {
        let wave = Lifecycle::of(&object).unwrap_or_default().wave;
        waves.entry(wave).or_default().push(ObjectId::of(&object));
    }
    waves
}

/// How one object differs between two revisions.
#[derive(Debug)]
pub(crate) struct ObjectChange {
    pub(crate) title: String,
    pub(crate) action: Action,
    /// A unified diff, with no Secret's data.
    pub(crate) diff: String,
}

/// Each revision is given as its template and its manifests. Equal objects are left out.
pub(crate) fn changes(revisions: [(&ManifestWorkSpec, &[Manifest]); 2]) -> Vec<ObjectChange> {
    let [before, after] = revisions.map(|(_, manifests)| by_id(manifests));
    let mut changes = Vec::new();
    for id in BTreeSet::from_iter(before.keys().chain(after.keys())) {
        changes.extend(change(id.to_string(), before.get(id), after.get(id)));
    }
    let [before, after] = revisions.map(|(template, _)| settings(template));
    changes.extend(change("The template's settings".into(), Some(&before), Some(&after)));
    changes
}

fn by_id(manifests: &[Manifest]) -> BTreeMap<ObjectId, Value> {
    let objects = manifests.iter().filter_map(|manifest| manifest.parse().ok());
    objects.map(|object| (ObjectId::of(&object), object)).collect()
}

/// All of a template but its objects.
fn settings(template: &ManifestWorkSpec) -> Value {
    let mut settings = json!(template);
    if let Some(fields) = settings.as_object_mut() {
        fields.remove("workload");
        if let Some(Ok(reference)) = BundleReference::of(template) {
            fields.insert("chart".into(), reference.chart.into());
            fields.insert("targetNamespace".into(), reference.target_namespace.into());
        }
    }
    settings
}

fn change(title: String, before: Option<&Value>, after: Option<&Value>) -> Option<ObjectChange> {
    let action = match (before, after) {
        _ if before == after => return None,
        (None, _) => Action::Add,
        (_, None) => Action::Remove,
        _ => Action::Change,
    };
    let diff = text::diff(before.unwrap_or(&Value::Null), after.unwrap_or(&Value::Null));
    Some(ObjectChange { title, action, diff })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_revisions_differ_by_object_and_show_no_secret() {
        let object = |kind: &str, name: &str, value: &str| {
            let object = json!({"kind": kind, "metadata": {"name": name}, "data": {"key": value}});
            Manifest::new(&object).unwrap()
        };
        let same = object("ConfigMap", "same", "1");
        let before =
            [same.clone(), object("Secret", "old", "hunter0"), object("Secret", "both", "hunter1")];
        let after = [object("Secret", "both", "hunter2"), same, object("ConfigMap", "new", "2")];
        let template = ManifestWorkSpec::default();
        let changes = changes([(&template, &before), (&template, &after)]);
        let found: Vec<_> = changes.iter().map(|it| (&*it.title, it.action)).collect();
        assert_eq!(
            found,
            [
                ("ConfigMap new", Action::Add),
                ("Secret both", Action::Change),
                ("Secret old", Action::Remove)
            ]
        );
        assert!(changes[0].diff.lines().skip(1).all(|line| line.starts_with('+')), "{changes:?}");
        assert!(!format!("{changes:?}").contains("hunter"), "{changes:?}");
    }
}
