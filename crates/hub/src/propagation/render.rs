//! From a template to one cluster's work.

use serde_json::Value;
use towline_api::{
    binding::{ANNOTATION_KEYS_ANNOTATION, LABEL_KEYS_ANNOTATION, PROPAGATED_LABEL},
    json_limits,
    overrides::OverridePolicy,
    propagation::ConflictResolution,
    work::{
        DeleteOption, DeletePolicy, FeedbackPath, FeedbackRule, FeedbackScrapeType, FeedbackType,
        Manifest, ManifestConfig, ManifestWorkSpec, ResourceIdentifier, UpdateStrategy, Workload,
    },
};
use towline_control::{Key, json};
use towline_kinds::defaults;
use towline_schedule::propagation::{overrides, status, workload};

use super::{copies::Copy, draft::Draft};

pub(super) const CONFLICT_RESOLUTION: &str = "work.karmada.io/conflict-resolution";
pub(super) const TEMPLATE_UID: &str = "resourcetemplate.karmada.io/uid";

/// With the override policies that applied.
pub(super) fn object<'a>(
    draft: &Draft<'_>,
    copy: &Copy<'a>,
) -> Result<(Value, Vec<&'a OverridePolicy>), String> {
    let mut object = draft.scene.contents.clone();
    copy.replicas
        .into_iter()
        .for_each(|replicas| workload::set_share(&mut object, replicas, copy.completions));
    let applied = copy
        .member
        .map_or(Ok(Vec::new()), |member| overrides::apply(&mut object, &copy.overrides, member))?;
    defaults::remove(&draft.defaulted, &draft.scene.contents, &mut object);

    let Key { namespace, name } = Key::of(&draft.binding);
    let resolution = format!("{:?}", draft.conflict_resolution()).to_lowercase();
    let mut marks =
        vec![(TEMPLATE_UID, draft.scene.uid().to_owned()), (CONFLICT_RESOLUTION, resolution)];
    match namespace.is_empty() {
        true => marks.push(("clusterresourcebinding.karmada.io/name", name)),
        false => marks.extend([
            ("resourcebinding.karmada.io/namespace", namespace),
            ("resourcebinding.karmada.io/name", name),
        ]),
    }
    json::map_at(&mut object, &["metadata", "labels"])
        .insert(PROPAGATED_LABEL.into(), "true".into());
    for (field, key) in
        [("labels", LABEL_KEYS_ANNOTATION), ("annotations", ANNOTATION_KEYS_ANNOTATION)]
    {
        marks.push((
            key,
            json::map_at(&mut object, &["metadata", field])
                .keys()
                .map(String::as_str)
                .collect::<Vec<_>>()
                .join(","),
        ));
    }
    json::map_at(&mut object, &["metadata", "annotations"])
        .extend(marks.into_iter().map(|(key, value)| (key.to_owned(), value.into())));
    Ok((object, applied))
}

/// A work's spec without its manifest.
pub(super) fn options(
    draft: &Draft<'_>,
    plural: &str,
    strategy: Option<UpdateStrategy>,
) -> ManifestWorkSpec {
    let (id, kind) = (draft.scene.id, workload::built_in(draft.scene.template));
    let path = |(name, path): (&str, String)| FeedbackPath {
        name: name.into(),
        path,
        version: String::new(),
    };
    let config = ManifestConfig {
        resource_identifier: ResourceIdentifier {
            group: id.kind.0.clone(),
            resource: plural.into(),
            namespace: id.namespace.clone(),
            name: id.name.clone(),
        },
        update_strategy: strategy,
        feedback_rules: vec![FeedbackRule {
            type_: FeedbackType::JsonPaths,
            json_paths: status::questions(kind).into_iter().map(path).collect(),
        }],
        feedback_scrape_type: FeedbackScrapeType::Watch,
        condition_rules: Vec::new(),
    };
    // A namespace would take along all that the cluster's own users keep in it.
    let is_kept = draft.binding.spec.preserve_resources_on_deletion || kind == "Namespace";
    let delete_option = is_kept.then(|| DeleteOption {
        propagation_policy: DeletePolicy::Orphan,
        ..DeleteOption::default()
    });
    ManifestWorkSpec {
        manifest_configs: vec![config],
        delete_option,
        ..ManifestWorkSpec::default()
    }
}

pub(super) fn work(
    draft: &Draft<'_>,
    plural: &str,
    object: &Value,
) -> Result<ManifestWorkSpec, String> {
    let strategy =
        (draft.conflict_resolution() == ConflictResolution::Abort).then(UpdateStrategy::guarded);
    json_limits::check_manifest(object)
        .map_err(|problem| format!("{} {problem}.", draft.scene.id))?;
    let manifests = vec![Manifest::new(object).map_err(|error| error.to_string())?];
    Ok(ManifestWorkSpec { workload: Workload { manifests }, ..options(draft, plural, strategy) })
}
