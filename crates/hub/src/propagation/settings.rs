//! The settings of a policy that have no schema. A mistake in one leaves only that
//! setting out, so that it stops no delivery.

use std::time::Duration;

use kube::ResourceExt;
use towline_api::{
    Freeform, duration, names,
    propagation::{DESCHEDULE_ANNOTATION, PropagationPolicy, SchedulePriority, WorkloadAffinity},
};

use super::state_rules;

const DEFAULT_PATIENCE: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
pub(super) enum Mistake {
    #[error(transparent)]
    Malformed(#[from] serde_json::Error),
    #[error("{0:?} is no label's name")]
    LabelName(String),
    #[error("affinity and antiAffinity have the same groupByLabelKey")]
    SameKey,
}

pub(super) fn workload_affinity(policy: &PropagationPolicy) -> Result<WorkloadAffinity, Mistake> {
    let given = policy.spec.placement.workload_affinity.as_ref();
    let read: WorkloadAffinity = given.map(Freeform::read).transpose()?.unwrap_or_default();
    let mut keys = read.affinity.iter().chain(&read.anti_affinity).map(|it| &it.group_by_label_key);
    if let Some(key) = keys.find(|key| !names::is_qualified_name(key)) {
        return Err(Mistake::LabelName(key.clone()));
    }
    if read.affinity.is_some() && read.affinity == read.anti_affinity {
        return Err(Mistake::SameKey);
    }
    Ok(read)
}

pub(super) fn priority_class(policy: &PropagationPolicy) -> Result<Option<String>, Mistake> {
    let given = policy.spec.schedule_priority.as_ref();
    Ok(given.map(Freeform::read::<SchedulePriority>).transpose()?.map(|it| it.priority_class_name))
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the annotation {DESCHEDULE_ANNOTATION} must be a time such as 2m, or never")]
pub(super) struct InvalidPatience;

/// How long pods may be unschedulable. It is `None` if they never move.
pub(super) fn patience(policy: &PropagationPolicy) -> Result<Option<Duration>, InvalidPatience> {
    match policy.annotations().get(DESCHEDULE_ANNOTATION).map(|text| text.trim()) {
        None => Ok(Some(DEFAULT_PATIENCE)),
        Some("never") => Ok(None),
        Some(text) => duration::parse(text).map(Some).ok_or(InvalidPatience),
    }
}

/// Each setting that is not acted on, with the reason.
pub(super) fn not_acted_on(
    policy: &PropagationPolicy,
    has_class: impl Fn(&str) -> bool,
) -> Vec<(&'static str, String)> {
    let of_priority = match priority_class(policy) {
        Ok(class) => {
            class.filter(|it| !has_class(it)).map(|it| format!("the hub has no PriorityClass {it}"))
        }
        Err(mistake) => Some(mistake.to_string()),
    };
    let of_state = policy.spec.failover.manners().find_map(|it| state_rules::rules(it).err());
    let each = [
        ("schedulePriority", of_priority),
        ("placement.workloadAffinity", workload_affinity(policy).err().map(|it| it.to_string())),
        ("statePreservation", of_state.map(|it| it.to_string())),
        ("descheduling", patience(policy).err().map(|it| it.to_string())),
    ];
    each.into_iter().filter_map(|(setting, why)| Some((setting, why?))).collect()
}
