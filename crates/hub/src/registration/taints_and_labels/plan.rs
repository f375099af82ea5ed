//! Decides a cluster's taints, labels, finalizers and holder annotation.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use towline_api::{
    ConditionStatus,
    addon::{self, ManagedClusterAddOn},
    cluster::{
        AVAILABLE, ManagedCluster, Taint, TaintEffect, UNAVAILABLE_TAINT, UNREACHABLE_TAINT,
    },
    cluster_set::{DEFAULT_SET, SET_LABEL},
    maintenance::PAUSE_ANNOTATION,
    names::{self, HOLDER_ANNOTATION},
};
use towline_control::events::Event;

use crate::{
    registration::{
        finalizers::{ACCESS_FINALIZER, CONTENTS_FINALIZER, has_finalizer},
        holder::Holder,
    },
    stored_addon::AddOn,
};

pub(super) fn desired_cluster(
    cluster: &ManagedCluster,
    addons: &[Arc<AddOn>],
    holder: &Holder,
    now: Timestamp,
) -> ManagedCluster {
    let mut desired = cluster.clone();
    let available = cluster.conditions().status(AVAILABLE);
    update_taints(&mut desired.spec.taints, available, now);
    if cluster.metadata.deletion_timestamp.is_some() {
        return desired;
    }

    add_finalizer(&mut desired, CONTENTS_FINALIZER);
    if cluster.spec.hub_accepts_client {
        add_finalizer(&mut desired, ACCESS_FINALIZER);
    }

    if let Some(user) = holder.sole_user() {
        desired.annotations_mut().insert(HOLDER_ANNOTATION.into(), user.into());
    } else if let Some(annotations) = &mut desired.metadata.annotations {
        annotations.remove(HOLDER_ANNOTATION);
    }

    if end_of_pause(cluster).is_some_and(|end| end <= now) {
        desired.annotations_mut().remove(PAUSE_ANNOTATION);
    }

    let labels = desired.labels_mut();
    if labels.get(SET_LABEL).is_none_or(String::is_empty) {
        labels.insert(SET_LABEL.into(), DEFAULT_SET.into());
    }
    if available.is_some() {
        labels.retain(|key, _| !key.starts_with(addon::LABEL_PREFIX));
        labels.extend(addons.iter().filter_map(|addon| addon_label(addon)));
    }
    desired
}

pub(super) fn end_of_pause(cluster: &ManagedCluster) -> Option<Timestamp> {
    cluster.pause()?.until.filter(|_| cluster.metadata.deletion_timestamp.is_none())
}

fn add_finalizer(cluster: &mut ManagedCluster, finalizer: &str) {
    if !has_finalizer(cluster, finalizer) {
        cluster.finalizers_mut().push(finalizer.to_owned());
    }
}

fn update_taints(taints: &mut Vec<Taint>, available: Option<ConditionStatus>, now: Timestamp) {
    let wanted = match available {
        Some(ConditionStatus::True) => None,
        Some(ConditionStatus::False) => Some(UNAVAILABLE_TAINT),
        Some(ConditionStatus::Unknown) | None => Some(UNREACHABLE_TAINT),
    };
    taints.retain(|taint| !is_set_by_hub(taint) || Some(taint.key.as_str()) == wanted);
    if let Some(key) = wanted
        && !taints.iter().any(is_set_by_hub)
    {
        let effect = TaintEffect::NoSelect;
        taints.push(Taint { key: key.into(), value: String::new(), effect, time_added: None });
    }
    for taint in taints {
        taint.time_added.get_or_insert_with(|| now.into());
    }
}

/// A taint with one of the hub's keys, but with another effect or a value, is an administrator's.
fn is_set_by_hub(taint: &Taint) -> bool {
    [UNAVAILABLE_TAINT, UNREACHABLE_TAINT].contains(&taint.key.as_str())
        && taint.effect == TaintEffect::NoSelect
        && taint.value.is_empty()
}

/// An add-on has no label while it is being deleted, or if its name is too long for one.
fn addon_label(addon: &ManagedClusterAddOn) -> Option<(String, String)> {
    let key = format!("{}{}", addon::LABEL_PREFIX, addon.name_any());
    if addon.metadata.deletion_timestamp.is_some() || !names::is_qualified_name(&key) {
        return None;
    }
    let available = addon.status.as_ref().and_then(|it| it.conditions.status(addon::AVAILABLE));
    let value = match available {
        Some(ConditionStatus::True) => addon::LABEL_AVAILABLE,
        Some(ConditionStatus::False) => "unhealthy",
        Some(ConditionStatus::Unknown) | None => addon::LABEL_UNREACHABLE,
    };
    Some((key, value.into()))
}

/// The Event for a change of taints that follows from what the agent reported. The unreachable
/// taint gets none: every new cluster has it, and the liveness controller tells of a later silence.
pub(super) fn availability_event(old: &[Taint], new: &[Taint]) -> Option<Event> {
    let new_key = key_of_hub_taint(new);
    if key_of_hub_taint(old) == new_key {
        return None;
    }
    match new_key {
        None => Some(Event::normal("Available", "The cluster's API server answers its agent.")),
        Some(UNAVAILABLE_TAINT) => {
            Some(Event::normal("Unavailable", "The agent cannot use the cluster's API server."))
        }
        Some(_) => None,
    }
}

fn key_of_hub_taint(taints: &[Taint]) -> Option<&str> {
    taints.iter().find(|taint| is_set_by_hub(taint)).map(|taint| taint.key.as_str())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::{ConditionStatus::*, *};

    fn conditions(type_: &str, status: &str) -> Value {
        let time = "2020-01-01T00:00:00Z";
        json!({"conditions": [
            {"type": type_, "status": status, "reason": "Test", "message": "", "lastTransitionTime": time},
        ]})
    }

    #[test]
    fn taints_follow_availability_and_keep_their_times() {
        let administrators = Taint {
            key: UNREACHABLE_TAINT.into(),
            value: String::new(),
            effect: TaintEffect::PreferNoSelect,
            time_added: None,
        };
        let describe = |taint: &Taint| {
            let added = taint.time_added.as_ref().unwrap().timestamp().unwrap().as_second();
            format!("{}@{added}", taint.key.rsplit('/').next().unwrap())
        };
        let mut taints = vec![administrators];
        for (second, available, expected, expected_event) in [
            (1, None, &["unreachable@1", "unreachable@1"][..], None),
            (2, Some(Unknown), &["unreachable@1", "unreachable@1"], None),
            (3, Some(False), &["unreachable@1", "unavailable@3"], Some("Unavailable")),
            (4, Some(True), &["unreachable@1"], Some("Available")),
            (5, Some(True), &["unreachable@1"], None),
        ] {
            let before = taints.clone();
            update_taints(&mut taints, available, Timestamp::from_second(second).unwrap());
            assert_eq!(taints.iter().map(describe).collect::<Vec<_>>(), expected);
            let event = availability_event(&before, &taints);
            assert_eq!(event.as_ref().map(Event::reason), expected_event, "{second}");
        }
    }

    #[test]
    fn metadata_is_filled_in_with_one_write() {
        let addon = json!({"metadata": {"name": "a"}, "spec": {}, "status": conditions(addon::AVAILABLE, "False")});
        let addons = [Arc::new(AddOn::read(addon).unwrap())];
        let label_a = format!("{}a", addon::LABEL_PREFIX);
        let label_gone = format!("{}gone", addon::LABEL_PREFIX);
        let deleted = json!({"deletionTimestamp": "2020-01-01T00:00:00Z"});
        let blank = Holder::default();
        let mut retired = Holder::default();
        retired.retire(false);
        for (case, cluster, holder, expected) in [
            (
                "a new cluster",
                json!({"metadata": {}, "spec": {}}),
                &blank,
                json!({"finalizers": [CONTENTS_FINALIZER], "labels": {SET_LABEL: DEFAULT_SET}}),
            ),
            (
                "an accepted cluster that reports",
                json!({
                    "metadata": {"labels": {SET_LABEL: "shops", &label_gone: "available"}},
                    "spec": {"hubAcceptsClient": true},
                    "status": conditions(AVAILABLE, "True"),
                }),
                &blank,
                json!({
                    "finalizers": [CONTENTS_FINALIZER, ACCESS_FINALIZER],
                    "labels": {SET_LABEL: "shops", &label_a: "unhealthy"},
                }),
            ),
            (
                "a retired agent",
                json!({"metadata": {"labels": {SET_LABEL: ""}}, "spec": {}}),
                &retired,
                json!({
                    "annotations": {HOLDER_ANNOTATION: ""},
                    "finalizers": [CONTENTS_FINALIZER],
                    "labels": {SET_LABEL: DEFAULT_SET},
                }),
            ),
            (
                "a deleted cluster",
                json!({"metadata": deleted, "spec": {}}),
                &retired,
                deleted.clone(),
            ),
        ] {
            let plan = |cluster| desired_cluster(cluster, &addons, holder, Timestamp::UNIX_EPOCH);
            let cluster = from_value(cluster).unwrap();
            let desired = plan(&cluster);
            assert_eq!(json!(desired.metadata), expected, "{case}");
            assert_eq!(plan(&desired), desired, "{case}");
        }
    }
}
