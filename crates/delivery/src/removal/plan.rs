//! What to do with an object that a work no longer wants. It is deleted only if it is certainly
//! that work's alone.

use serde_json::{Value, json};
use towline_api::work_status::{AppliedResource, MANAGED_LABEL};
use towline_control::json;
use towline_kinds::{Kind, Order};

use super::blocker::Blocker;
use crate::object::{owner::Owner, propagated};

#[derive(Debug, PartialEq)]
pub(super) enum Removal {
    /// The object is not ours, so it only leaves the record.
    Forget,
    /// Take our marks off, and leave the object.
    Disown,
    Delete,
    AwaitDeletion,
}

pub(super) fn decide(
    live: &Value,
    entry: &AppliedResource,
    owner: &Owner,
    orphan: bool,
) -> Removal {
    let is_owned = owner.owns(live);
    let is_shared = owner.shares(live);
    let is_stamped = json::annotation(live, &owner.stamp_key).is_some();
    // Between a server-side apply and the patch that follows it, an object has only our label.
    // The label alone proves nothing: Endpoints copy it from their Service.
    let is_labelled = json::label(live, MANAGED_LABEL).is_some();
    let is_our_manager = |fields: &Value| {
        fields["manager"].as_str().is_some_and(|name| name.starts_with("work-agent"))
    };
    let was_applied = json::items(&live["metadata"]["managedFields"]).iter().any(is_our_manager);
    let is_half_marked = is_labelled && was_applied && !is_stamped && !is_shared;
    // An object that we created again has a new UID before the record does, and it has our stamp.
    let is_the_recorded_one =
        is_stamped || entry.uid.is_empty() || entry.uid == json::metadata(live, "uid");
    let is_ours = is_half_marked || (is_owned && is_the_recorded_one);

    if !is_ours && !is_stamped && !is_owned {
        Removal::Forget
    } else if !is_ours || orphan || is_shared {
        Removal::Disown
    } else if json::is_terminating(live) {
        Removal::AwaitDeletion
    } else {
        Removal::Delete
    }
}

/// The patch that takes our marks off, and makes `new_owner` an owner in our place.
pub(super) fn disown(live: &Value, owner: &Owner, new_owner: Option<&Owner>) -> Value {
    let mut owners = owner.others(live);
    owners.extend(new_owner.map(|new_owner| new_owner.reference.clone()));
    let mut metadata = json!({
        "resourceVersion": live["metadata"]["resourceVersion"],
        "ownerReferences": owners,
        "annotations": { &owner.stamp_key: null },
    });
    if !owner.shares(live) && new_owner.is_none() {
        metadata["labels"] = json!({ MANAGED_LABEL: null });
        propagated::unmark(live, &mut metadata);
    }
    json!({ "metadata": metadata })
}

/// Whether an object that has yet to go keeps those of an earlier `order` from going. Its finalizer
/// may need a workload, and the agent needs its roles to see the end.
pub(super) fn holds_up(entry: &AppliedResource, blocker: &Blocker, order: Order) -> bool {
    if !matches!(blocker, Blocker::Finalizers(_)) {
        return true;
    }
    let are_workloads_gone =
        Kind::of_resource(&entry.group, &entry.resource).order < Order::Workloads;
    let gives_rights = matches!(
        order,
        Order::ClusterRoles | Order::ClusterRoleBindings | Order::Roles | Order::RoleBindings
    );
    gives_rights || !(are_workloads_gone || waits_for_users(blocker))
}

/// Kubernetes' own finalizers wait for the object's users, which may be among the earlier ones.
pub(super) fn waits_for_users(blocker: &Blocker) -> bool {
    let is_protection =
        |name: &str| name.contains("kubernetes.io/") && name.ends_with("-protection");
    matches!(blocker, Blocker::Finalizers(names) if names.split(", ").all(is_protection))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finalizer_holds_up_only_what_it_or_the_agent_may_need() {
        for (resource, finalizer, order, expected) in [
            ("databases", "example.com/backup", Order::Workloads, true),
            (
                "volumeattributesclasses",
                "kubernetes.io/vac-protection",
                Order::Configuration,
                false,
            ),
            ("volumeattributesclasses", "kubernetes.io/vac-protection", Order::ClusterRoles, true),
            ("configmaps", "example.com/hold", Order::Policies, false),
        ] {
            let entry =
                serde_json::from_value(json!({"version": "v1", "resource": resource, "name": "n"}))
                    .unwrap();
            assert_eq!(
                holds_up(&entry, &Blocker::Finalizers(finalizer.into()), order),
                expected,
                "{resource} {order:?}"
            );
        }
    }

    #[test]
    fn only_what_is_ours_alone_is_deleted() {
        let us = Owner::new("us", "1");
        let them = Owner::new("them", "2");
        let outcome = |metadata: Value, recorded_uid: &str, keep| {
            let mut live = json!({"metadata": metadata});
            live["metadata"]["uid"] = json!("uid");
            let entry = serde_json::from_value(
                json!({"version": "v1", "resource": "r", "name": "n", "uid": recorded_uid}),
            )
            .unwrap();
            format!("{:?}", decide(&live, &entry, &us, keep))
        };
        let owned = json!({"ownerReferences": [us.reference]});
        let labelled = json!({"labels": {MANAGED_LABEL: "true"}, "managedFields": [{"manager": "work-agent"}]});
        for (metadata, uid, keep, expected) in [
            (owned.clone(), "uid", false, "Delete"),
            (owned.clone(), "", false, "Delete"),
            (owned.clone(), "uid", true, "Disown"),
            (owned, "other", false, "Disown"),
            (
                json!({"ownerReferences": [us.reference], "annotations": {&us.stamp_key: ""}}),
                "other",
                false,
                "Delete",
            ),
            (
                json!({"ownerReferences": [us.reference, {"kind": "Deployment"}]}),
                "uid",
                false,
                "Delete",
            ),
            (json!({"ownerReferences": [us.reference, them.reference]}), "uid", false, "Disown"),
            (
                json!({"ownerReferences": [us.reference], "annotations": {&them.stamp_key: ""}}),
                "uid",
                false,
                "Disown",
            ),
            (
                json!({"ownerReferences": [us.reference], "deletionTimestamp": "now"}),
                "uid",
                false,
                "AwaitDeletion",
            ),
            (json!({"ownerReferences": [them.reference]}), "uid", false, "Forget"),
            (json!({"annotations": {&us.stamp_key: ""}}), "uid", false, "Disown"),
            (json!({"labels": {MANAGED_LABEL: "true"}}), "", false, "Forget"),
            (labelled.clone(), "", false, "Delete"),
            (labelled, "before a repair", false, "Delete"),
        ] {
            assert_eq!(outcome(metadata.clone(), uid, keep), expected, "{metadata} {uid:?} {keep}");
        }
    }
}
