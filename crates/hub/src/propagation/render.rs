//! From a template to one cluster's work.

use std::collections::BTreeMap;

use serde_json::Value;
use towline_api::{
    binding::{ANNOTATION_KEYS_ANNOTATION, LABEL_KEYS_ANNOTATION, PROPAGATED_LABEL},
    interpreter::{TEMPLATE_GENERATION_ANNOTATION, TypeName},
    json_limits,
    overrides::OverridePolicy,
    propagation::ConflictResolution,
    team,
    work::{
        DeleteOption, DeletePolicy, FeedbackPath, FeedbackRule, FeedbackScrapeType, FeedbackType,
        Manifest, ManifestConfig, ManifestWorkSpec, ResourceIdentifier, UpdateStrategy,
        UpdateStrategyType, Workload,
    },
    work_extension::UNSCHEDULABLE_FEEDBACK,
};
use towline_control::{Key, Unreadable, json};
use towline_kinds::{defaults, interpreter::ScriptFailure, third_party::Rule};
use towline_schedule::propagation::{Member, claim::Subject, find, overrides, status, workload};

use super::{
    binding::{BindingPlan, CONFLICT_RESOLUTION},
    id::TemplateId,
    targets::{ClusterTarget, WorkAction},
    work::{PropagationNote, TEMPLATE_UID},
};
use crate::work::writer::SpecPatch;

/// Only an edit of the template or of a policy helps.
#[derive(Debug, thiserror::Error)]
pub(super) enum RenderError {
    #[error("{policy} cannot be used: {why}")]
    UnreadableOverride { policy: String, why: Unreadable },
    #[error("{0}")]
    Override(overrides::OverrideError),
    #[error("{id} {problem}.")]
    InvalidManifest { id: TemplateId, problem: String },
    #[error("{0}.")]
    Script(#[from] ScriptFailure),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

/// The write that a cluster's work needs, if any.
pub(super) fn update(
    plan: &BindingPlan<'_>,
    plural: &str,
    target: &ClusterTarget,
) -> Result<Option<(PropagationNote, SpecPatch)>, RenderError> {
    let unedited = target.work.as_ref().filter(|work| !work.is_edited());
    let is_suspended = unedited.map(|work| work.note.is_suspended);
    match (target.action, &target.work) {
        (WorkAction::Write, _) if is_suspended != Some(false) || target.is_outdated() => {
            let note = PropagationNote {
                template: Some(plan.snapshot.id.clone()),
                input: target.input.clone(),
                replicas: target.replicas.map_or(0, |count| count.try_into().unwrap_or(i32::MAX)),
                is_hub_interpreting: target.is_hub_interpreting,
                ..PropagationNote::default()
            };
            Ok(Some((note, SpecPatch::new(&work(plan, plural, target)?)?)))
        }
        (WorkAction::Suspend, Some(work)) if is_suspended != Some(true) => {
            let read_only =
                UpdateStrategy { type_: UpdateStrategyType::ReadOnly, server_side_apply: None };
            let spec = SpecPatch::new(&options(plan, plural, target, Some(read_only)))?;
            let note = PropagationNote { is_suspended: true, ..work.note.clone() };
            Ok(Some((note, spec.without_workload())))
        }
        _ => Ok(None),
    }
}

pub(super) fn work(
    plan: &BindingPlan<'_>,
    plural: &str,
    target: &ClusterTarget,
) -> Result<ManifestWorkSpec, RenderError> {
    let (object, _) = object(plan, target)?;
    json_limits::check_manifest(&object).map_err(|problem| RenderError::InvalidManifest {
        id: plan.snapshot.id.clone(),
        problem: problem.to_string(),
    })?;
    let is_guarded = plan.conflict_resolution() == ConflictResolution::Abort;
    let workload = Workload { manifests: vec![Manifest::new(&object)?] };
    Ok(ManifestWorkSpec {
        workload,
        ..options(plan, plural, target, is_guarded.then(UpdateStrategy::guarded))
    })
}

/// The cluster's copy, and the override policies that changed it.
pub(super) fn object<'a>(
    plan: &BindingPlan<'a>,
    target: &ClusterTarget,
) -> Result<(Value, Vec<&'a OverridePolicy>), RenderError> {
    let snapshot = plan.snapshot;
    let mut object = snapshot.contents.clone();
    if let Some(replicas) = target.replicas.filter(|_| !plan.workload.is_whole) {
        snapshot.interpreter.set_share(&mut object, replicas, target.completions)?;
    }
    let mut applied = Vec::new();
    if let Some(member) = find(snapshot.members, &target.cluster) {
        let policies = overrides_for(snapshot.template, &snapshot.overrides, member);
        applied = apply_overrides(&mut object, &policies, &snapshot.unreadable_overrides, member)?;
    }
    defaults::remove(&plan.defaulted, &snapshot.contents, &mut object);
    for (key, value) in plan.memory.preserved.get(&target.cluster).into_iter().flatten() {
        json::map_at(&mut object, &["metadata", "labels"])
            .insert(key.clone(), value.as_str().into());
    }
    add_karmadas_metadata(plan, &mut object);
    Ok((object, applied))
}

/// Those of `policies` that could change the template for this cluster.
pub(super) fn overrides_for<'a>(
    template: &Value,
    policies: &[&'a OverridePolicy],
    member: &Member,
) -> Vec<&'a OverridePolicy> {
    let subject = Subject::of(template);
    let policies = policies.iter().copied();
    policies.filter(|policy| overrides::may_apply(policy, &subject, Some(member))).collect()
}

/// Fails for a policy that could be read only in part, since no copy may go out with half an override.
pub(super) fn apply_overrides<'a>(
    object: &mut Value,
    policies: &[&'a OverridePolicy],
    unreadable: &BTreeMap<Key, Unreadable>,
    member: &Member,
) -> Result<Vec<&'a OverridePolicy>, RenderError> {
    for &policy in policies {
        if let Some(why) = unreadable.get(&Key::of(policy)).cloned() {
            return Err(RenderError::UnreadableOverride { policy: overrides::title(policy), why });
        }
    }
    overrides::apply_policies(object, policies, member).map_err(RenderError::Override)
}

fn add_karmadas_metadata(plan: &BindingPlan<'_>, object: &mut Value) {
    json::map_at(object, &["metadata", "labels"]).insert(PROPAGATED_LABEL.into(), "true".into());
    let mut keys_of = |field| {
        let keys = json::map_at(object, &["metadata", field]).keys();
        keys.map(String::as_str).collect::<Vec<_>>().join(",")
    };
    let mut annotations = vec![
        (LABEL_KEYS_ANNOTATION, keys_of("labels")),
        (ANNOTATION_KEYS_ANNOTATION, keys_of("annotations")),
        (TEMPLATE_UID, plan.snapshot.uid().to_owned()),
        (CONFLICT_RESOLUTION, format!("{:?}", plan.conflict_resolution()).to_lowercase()),
    ];
    let Key { namespace, name } = Key::of(&plan.object);
    if namespace.is_empty() {
        annotations.push(("clusterresourcebinding.karmada.io/name", name));
    } else {
        annotations.push(("resourcebinding.karmada.io/namespace", namespace));
        annotations.push(("resourcebinding.karmada.io/name", name));
    }
    let generation = plan.generation_for_copies();
    annotations.extend(generation.map(|it| (TEMPLATE_GENERATION_ANNOTATION, it.to_string())));
    for (key, value) in annotations {
        json::map_at(object, &["metadata", "annotations"]).insert(key.into(), value.into());
    }
}

/// A work's spec without its manifest.
fn options(
    plan: &BindingPlan<'_>,
    plural: &str,
    target: &ClusterTarget,
    strategy: Option<UpdateStrategy>,
) -> ManifestWorkSpec {
    let id = plan.snapshot.id;
    let path = |(name, path): (&str, String)| FeedbackPath {
        name: name.into(),
        path,
        version: String::new(),
    };
    let config = ManifestConfig {
        resource_identifier: ResourceIdentifier {
            group: id.kind.group().to_owned(),
            resource: plural.into(),
            namespace: id.namespace.clone(),
            name: id.name.clone(),
        },
        update_strategy: strategy,
        feedback_rules: vec![FeedbackRule {
            type_: FeedbackType::JsonPaths,
            json_paths: questions(plan, target).into_iter().map(path).collect(),
        }],
        feedback_scrape_type: FeedbackScrapeType::Watch,
        condition_rules: Vec::new(),
    };
    let interpretation = plan.interpretation().filter(|_| !target.is_hub_interpreting);
    let scripts = interpretation.map(|it| it.to_config(&TypeName::of(plan.snapshot.template)));
    ManifestWorkSpec {
        manifest_configs: [config].into_iter().chain(scripts).collect(),
        delete_option: delete_option(plan),
        executor: plan.snapshot.team.map(team::executor),
        ..ManifestWorkSpec::default()
    }
}

pub(super) fn delete_option(plan: &BindingPlan<'_>) -> Option<DeleteOption> {
    // A namespace would take along all that the cluster's own users keep in it.
    let is_namespace = workload::built_in(plan.snapshot.template) == "Namespace";
    let orphan = DeleteOption { propagation_policy: DeletePolicy::Orphan, ..Default::default() };
    (plan.object.spec.preserve_resources_on_deletion || is_namespace).then_some(orphan)
}

/// The name and JSONPath of each value that the cluster is to report.
fn questions(plan: &BindingPlan<'_>, target: &ClusterTarget) -> Vec<(&'static str, String)> {
    let template = plan.snapshot.template;
    let built_in = || status::questions(workload::built_in(template));
    let mut all = Rule::of(template).map_or_else(built_in, Rule::questions);
    // The path finds nothing. An agent that knows the name counts the pods.
    all.extend(
        plan.can_be_descheduled().then(|| (UNSCHEDULABLE_FEEDBACK, ".unschedulable".into())),
    );
    if target.is_hub_interpreting {
        for (name, path) in [(status::WHOLE, ".status"), ("generation", ".metadata.generation")] {
            if all.iter().all(|(asked, _)| *asked != name) {
                all.push((name, path.into()));
            }
        }
    }
    all
}
