//! An application's rollout. It states its Placement too, so that one write changes all or nothing.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use towline_api::{
    application::{
        APPLICATION_LABEL, BundleReference, ON_DELETE_ANNOTATION, PLACEMENT_ANNOTATION, PURGE,
        StandIn,
    },
    cluster::{UNAVAILABLE_TAINT, UNREACHABLE_TAINT},
    names,
    placement::{
        FactSelector, NamedGroup, Placement, PlacementSpec, Predicate, RequiredSelector, Toleration,
    },
    replica_set::{CascadePolicy, ManifestWorkReplicaSet, PlacementRef},
    rollout::{GroupReference, Progressive, RolloutStrategy, RolloutType},
    selector::{LabelSelector, SelectorError},
};
use towline_control::Key;

use crate::settings::Settings;

/// A Placement has no field for names, so it gets this CEL expression with a list of them.
const BY_NAME: &str = "managedCluster.metadata.name in ";

const DEFAULT_CONCURRENCY: &str = "25%";
const DEFAULT_DEADLINE: &str = "10m";

/// What `apply` is told. Whatever is `None` stays as the last `apply` left it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Request {
    pub selection: Option<Selection>,
    pub cluster_sets: Option<Vec<String>>,
    /// Selectors or, for someone else's Placement, the names of its groups.
    pub canaries: Option<Vec<String>>,
    pub max_concurrency: Option<IntOrString>,
    pub max_failures: Option<IntOrString>,
    /// Durations as Go writes them. A deadline may be `None`.
    pub soak: Option<String>,
    pub deadline: Option<String>,
    pub depends_on: Option<Vec<String>>,
    pub overrides: Option<Vec<String>>,
}

#[derive(Clone, Debug)]
pub enum Selection {
    /// With no terms, all clusters.
    Clusters(LabelSelector),
    Names(Vec<String>),
    Placement(String),
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidRequest {
    #[error("say where {0} goes: pass --clusters SELECTOR, --all-clusters or --placement NAME")]
    NoSelection(String),
    #[error("the namespace and the name may have 62 characters together")]
    NameTooLong,
    #[error("--clusterset cannot narrow Placement {0}, which is not this application's own")]
    SetsForOtherPlacement(String),
    #[error("--canary: {0}")]
    Canary(SelectorError),
    #[error(
        "with Placement {placement}, --canary takes the name of one of its decision groups, and not {given:?}"
    )]
    CanaryForOtherPlacement { placement: String, given: String },
    #[error("the rollout's annotation {PLACEMENT_ANNOTATION} is no Placement's spec: {0}")]
    Json(#[from] serde_json::Error),
}

/// The rollout as it is to be. It starts from the `stored` one, so that it keeps what others have set.
pub fn rollout(
    key: &Key,
    stored: Option<&ManifestWorkReplicaSet>,
    request: &Request,
    reference: &BundleReference,
) -> Result<ManifestWorkReplicaSet, InvalidRequest> {
    if !names::is_label_value(&format!("{}.{}", key.namespace, key.name)) {
        return Err(InvalidRequest::NameTooLong);
    }
    let mut rollout = stored.cloned().unwrap_or_else(|| {
        let mut new = ManifestWorkReplicaSet { metadata: key.metadata(), ..Default::default() };
        new.spec.cascade_deletion_policy = CascadePolicy::Foreground;
        new
    });
    rollout.spec.manifest_work_template.workload.manifests = vec![reference.to_manifest()?];
    // A `delete --purge` that was cut off must not decide for a later deletion.
    rollout.annotations_mut().retain(|key, value| key != ON_DELETE_ANNOTATION || value != PURGE);
    let mut settings = Settings::of(&rollout);
    settings.substitutes = true;
    settings.overrides = request.overrides.clone().unwrap_or(settings.overrides);
    settings.depends_on = request.depends_on.clone().unwrap_or(settings.depends_on);
    choose_placement(&mut rollout, &mut settings, request)?;
    let canaries = match &settings.placement {
        Some(stored) => {
            let spec = placement_spec(serde_json::from_str(stored)?, request)?;
            settings.placement = Some(serde_json::to_string(&spec)?);
            let groups = spec.decision_strategy.group_strategy.decision_groups;
            Some(groups.into_iter().map(|group| group.group_name).collect())
                .filter(|_| request.canaries.is_some())
        }
        None => groups_of_other_placement(&rollout, request)?,
    };
    for reference in &mut rollout.spec.placement_refs {
        set_pace(&mut reference.rollout_strategy, request, canaries.as_deref());
    }
    rollout.labels_mut().insert(APPLICATION_LABEL.into(), key.name.clone());
    for (annotation, value) in settings.annotations() {
        match value {
            Some(value) => rollout.annotations_mut().insert(annotation.into(), value),
            None => rollout.annotations_mut().remove(annotation),
        };
    }
    Ok(rollout)
}

/// The Placement that the hub keeps for a rollout, if it keeps one.
pub fn placement(rollout: &ManifestWorkReplicaSet) -> Option<serde_json::Result<Placement>> {
    let text = rollout.annotations().get(PLACEMENT_ANNOTATION)?;
    Some(serde_json::from_str(text).map(|spec| {
        let mut placement = Placement { metadata: Key::of(rollout).metadata(), spec, status: None };
        placement.labels_mut().insert(APPLICATION_LABEL.into(), rollout.name_any());
        placement.annotations_mut().insert(PLACEMENT_ANNOTATION.into(), text.clone());
        placement
    }))
}

fn choose_placement(
    rollout: &mut ManifestWorkReplicaSet,
    settings: &mut Settings,
    request: &Request,
) -> Result<(), InvalidRequest> {
    let own_name = rollout.name_any();
    let references = &mut rollout.spec.placement_refs;
    let name = match &request.selection {
        None if references.is_empty() => return Err(InvalidRequest::NoSelection(own_name)),
        None => return Ok(()),
        Some(Selection::Clusters(_) | Selection::Names(_)) => {
            settings.placement.get_or_insert_with(|| "{}".into());
            own_name
        }
        Some(Selection::Placement(name)) => {
            settings.placement = None;
            name.clone()
        }
    };
    let earlier = references.first();
    let mut rollout_strategy =
        earlier.map_or_else(default_strategy, |it| it.rollout_strategy.clone());
    // The canaries were groups of the other Placement.
    if earlier.is_some_and(|earlier| earlier.name != name) {
        set_pace(&mut rollout_strategy, &Request::default(), Some(&[]));
    }
    *references = vec![PlacementRef { name, rollout_strategy }];
    Ok(())
}

/// The clusters that `apply` was given by name, if it was.
pub fn named_clusters(placement: &Placement) -> Option<Vec<String>> {
    let required = &placement.spec.predicates.first()?.required_cluster_selector;
    serde_json::from_str(required.cel_selector.cel_expressions.first()?.strip_prefix(BY_NAME)?).ok()
}

fn placement_spec(
    mut spec: PlacementSpec,
    request: &Request,
) -> Result<PlacementSpec, InvalidRequest> {
    let by_labels = |label_selector| FactSelector { label_selector, ..FactSelector::default() };
    if let Some(Selection::Clusters(selector)) = &request.selection {
        let required =
            RequiredSelector { facts: by_labels(selector.clone()), ..RequiredSelector::default() };
        spec.predicates = vec![Predicate { required_cluster_selector: required }];
        spec.predicates.retain(|predicate| *predicate != Predicate::default());
    }
    if let Some(Selection::Names(names)) = &request.selection {
        let mut required = RequiredSelector::default();
        required.cel_selector.cel_expressions =
            vec![format!("{BY_NAME}{}", serde_json::json!(names))];
        spec.predicates = vec![Predicate { required_cluster_selector: required }];
    }
    spec.cluster_sets = request.cluster_sets.clone().unwrap_or(spec.cluster_sets);
    // A shop that is offline keeps its application.
    let tolerate = |key: &str| Toleration {
        key: key.into(),
        operator: "Exists".into(),
        ..Toleration::default()
    };
    spec.tolerations = [UNREACHABLE_TAINT, UNAVAILABLE_TAINT].map(tolerate).into();
    if let Some(canaries) = &request.canaries {
        let mut groups = Vec::new();
        for (selector, number) in canaries.iter().zip(1..) {
            groups.push(NamedGroup {
                group_name: canary_name(number),
                group_cluster_selector: by_labels(
                    selector.parse().map_err(InvalidRequest::Canary)?,
                ),
            });
        }
        spec.decision_strategy.group_strategy.decision_groups = groups;
    }
    Ok(spec)
}

fn groups_of_other_placement(
    rollout: &ManifestWorkReplicaSet,
    request: &Request,
) -> Result<Option<Vec<String>>, InvalidRequest> {
    let placement =
        rollout.spec.placement_refs.first().map(|it| it.name.clone()).unwrap_or_default();
    if request.cluster_sets.is_some() {
        return Err(InvalidRequest::SetsForOtherPlacement(placement));
    }
    match request.canaries.iter().flatten().find(|name| !names::is_label_value(name)) {
        Some(given) => {
            Err(InvalidRequest::CanaryForOtherPlacement { placement, given: given.clone() })
        }
        None => Ok(request.canaries.clone()),
    }
}

/// The name of the group for the `number`th `--canary`, from 1.
pub fn canary_name(number: usize) -> String {
    if number == 1 { "canary".into() } else { format!("canary-{number}") }
}

/// The default pace, as the request changes it. The groups of these names go first.
pub fn strategy(request: &Request, canaries: &[String]) -> RolloutStrategy {
    let mut strategy = default_strategy();
    set_pace(&mut strategy, request, Some(canaries));
    strategy
}

fn default_strategy() -> RolloutStrategy {
    let max_concurrency = Some(IntOrString::String(DEFAULT_CONCURRENCY.into()));
    let mut progressive = Progressive { max_concurrency, ..Progressive::default() };
    progressive.stages.limits.progress_deadline = DEFAULT_DEADLINE.into();
    RolloutStrategy {
        type_: RolloutType::Progressive,
        progressive: Some(progressive),
        ..RolloutStrategy::default()
    }
}

/// A strategy of another type stays, unless a flag asks for a pace.
fn set_pace(strategy: &mut RolloutStrategy, request: &Request, canaries: Option<&[String]>) {
    let Request { max_concurrency, max_failures, soak, deadline, .. } = request.clone();
    let has_limit =
        max_concurrency.is_some() || max_failures.is_some() || soak.is_some() || deadline.is_some();
    if !has_limit && canaries.is_none() {
        return;
    }
    if strategy.type_ != RolloutType::Progressive {
        let earlier = strategy.progressive_per_group.take();
        *strategy = default_strategy();
        if let (Some(progressive), Some(earlier)) = (&mut strategy.progressive, earlier) {
            progressive.stages = earlier;
        }
    }
    let progressive = strategy.progressive.get_or_insert_default();
    progressive.max_concurrency = max_concurrency.or(progressive.max_concurrency.take());
    let limits = &mut progressive.stages.limits;
    limits.max_failures = max_failures.unwrap_or(limits.max_failures.clone());
    limits.min_success_time = soak.unwrap_or(limits.min_success_time.clone());
    limits.progress_deadline = deadline.unwrap_or(limits.progress_deadline.clone());
    if let Some(canaries) = canaries {
        let group = |name: &String| GroupReference { group_name: name.clone(), group_index: 0 };
        progressive.stages.mandatory_decision_groups = canaries.iter().map(group).collect();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn applied(requests: &[Request]) -> Result<ManifestWorkReplicaSet, InvalidRequest> {
        let mut stored = None;
        for request in requests {
            let next = rollout(
                &Key::new("shop", "web"),
                stored.as_ref(),
                request,
                &BundleReference::default(),
            );
            stored = Some(next?);
        }
        Ok(stored.unwrap())
    }

    fn clusters(selector: &str) -> Request {
        Request {
            selection: Some(Selection::Clusters(selector.parse().unwrap())),
            ..Request::default()
        }
    }

    fn first() -> Request {
        Request {
            canaries: Some(vec!["ring=0".into(), "ring=1".into()]),
            soak: Some("1m".into()),
            overrides: Some(vec!["mirror".into()]),
            ..clusters("env=prod")
        }
    }

    fn pace(rollout: &ManifestWorkReplicaSet) -> Value {
        json!(rollout.spec.placement_refs[0].rollout_strategy.progressive)
    }

    #[test]
    fn a_later_apply_keeps_what_it_does_not_mention() {
        let once = applied(&[first()]).unwrap();
        let expected = json!({
            "mandatoryDecisionGroups": [{ "groupName": "canary" }, { "groupName": "canary-2" }],
            "maxConcurrency": "25%", "maxFailures": 0, "minSuccessTime": "1m", "progressDeadline": "10m",
        });
        assert_eq!(pace(&once), expected);
        assert_eq!(applied(&[first(), Request::default()]).unwrap(), once);
        assert_eq!(applied(&[first(), first()]).unwrap(), once);
        let moved = applied(&[first(), clusters("env=test")]).unwrap();
        assert_eq!(
            moved,
            applied(&[Request { selection: clusters("env=test").selection, ..first() }]).unwrap()
        );
    }

    #[test]
    fn an_empty_list_or_another_placement_ends_the_canaries() {
        let cleared = Request {
            canaries: Some(Vec::new()),
            overrides: Some(Vec::new()),
            ..Request::default()
        };
        let plain = Request { soak: Some("1m".into()), ..clusters("env=prod") };
        assert_eq!(applied(&[first(), cleared]).unwrap(), applied(&[plain]).unwrap());
        let other =
            Request { selection: Some(Selection::Placement("all".into())), ..Request::default() };
        let rollout = applied(&[first(), other]).unwrap();
        assert!(placement(&rollout).is_none());
        assert_eq!(pace(&rollout)["mandatoryDecisionGroups"], Value::Null);
    }

    #[test]
    fn flags_that_cannot_work_are_refused() {
        let other = Request { selection: Some(Selection::Placement("all".into())), ..first() };
        assert!(
            applied(&[Request::default()]).unwrap_err().to_string().contains("say where web goes")
        );
        assert!(
            applied(&[other])
                .unwrap_err()
                .to_string()
                .contains("the name of one of its decision groups")
        );
    }
}
