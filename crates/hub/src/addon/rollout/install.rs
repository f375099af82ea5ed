//! Decides on which clusters a ManagedClusterAddOn is created, adopted or deleted.

use std::collections::BTreeMap;

use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use towline_api::{
    addon::{GROUP, MANUAL_ANNOTATION, ManagedClusterAddOn},
    addon_versions::NAMESPACE_ANNOTATION,
    cluster::{ManagedCluster, UNAVAILABLE_TAINT, UNREACHABLE_TAINT},
};
use towline_control::{Key, json};

use crate::{
    addon::{
        definition::Definition,
        wanted::{ForCluster, Wanted},
    },
    stored_addon::AddOn,
};

/// The annotations that were copied from the cluster. Any others are the add-on's own, and stay.
const FOLLOWED_ANNOTATION: &str = "towline.dev/followed-annotations";

#[derive(Debug, PartialEq)]
pub(super) enum Change {
    Create(Box<ManagedClusterAddOn>),
    Patch(Value),
    Delete,
}

/// What the hub knows of a cluster, besides its object.
#[derive(Clone, Copy)]
pub(super) struct Member<'a> {
    pub(super) cluster: &'a ManagedCluster,
    /// It is in a set that is bound to the namespace of its Placement. Whoever may write decisions
    /// could otherwise name any cluster.
    pub(super) is_allowed: bool,
    /// Its Placements may not have selected it again yet.
    pub(super) has_just_returned: bool,
}

pub(super) fn change(
    definition: &Definition,
    wanted: &Wanted,
    entry: &ForCluster,
    member: Option<Member<'_>>,
) -> Option<Change> {
    let selected = member.filter(|_| entry.placement.is_some());
    let Some(addon) = &entry.addon else {
        let cluster = selected.filter(|member| member.is_allowed)?.cluster;
        let takes_it = is_active(cluster) && !cluster.is_cordoned();
        return takes_it.then(|| Change::Create(new_addon(definition, cluster).into()));
    };
    if addon.is_terminating() {
        return None;
    }
    let is_owned = is_owned(addon, definition);
    let mut annotations = Value::Null;
    // It ran before the hub managed it, so nobody has chosen to remove it from this cluster.
    let was_in_use = !is_owned && !addon.status_or_default().namespace.is_empty();
    if was_in_use && is_unselected(definition, entry) {
        wanted.targets.as_ref().ok()?;
        annotations[MANUAL_ANNOTATION] = "true".into();
    } else if is_unselected(definition, entry)
        && wanted.targets.is_ok()
        && why_none_is_removed(definition, wanted).is_none()
        && member.is_some_and(may_lose_it)
    {
        return Some(Change::Delete);
    } else if let Some(member) = selected {
        annotations = annotation_changes(addon.annotations(), member.cluster);
    }
    let has_annotations = annotations.as_object().is_some_and(|changes| !changes.is_empty());
    if is_owned && !has_annotations {
        return None;
    }
    // An add-on's own manager waits for the owner, and then reads either spelling of the namespace.
    let mut patch = addon.missing_in_object().cloned().unwrap_or_default();
    if has_annotations {
        let changes = json::map_at(&mut annotations, &[]);
        json::map_at(&mut patch, &["metadata", "annotations"]).append(changes);
    }
    if !is_owned {
        patch["metadata"]["ownerReferences"] = owners(addon, definition);
    }
    Some(Change::Patch(patch))
}

/// It is on a cluster that no Placement selects, and nobody has asked to keep it there.
pub(in crate::addon) fn is_unselected(definition: &Definition, entry: &ForCluster) -> bool {
    let is_manual =
        |addon: &AddOn| addon.annotations().get(MANUAL_ANNOTATION).is_some_and(|it| it == "true");
    !definition.placements().is_empty()
        && entry.placement.is_none()
        && !entry.addon.as_deref().is_some_and(is_manual)
}

/// A Placement that selects nothing may have a mistyped selector.
pub(in crate::addon) fn why_none_is_removed(
    definition: &Definition,
    wanted: &Wanted,
) -> Option<String> {
    match wanted.targets.iter().flatten().find(|target| target.groups.is_empty()) {
        Some(empty) => Some(format!(
            "The add-on stays while Placement {} selects no cluster. To remove it, use: towline addon disable",
            empty.placement
        )),
        None => {
            definition.is_paused().then(|| "The add-on stays while its rollout is paused.".into())
        }
    }
}

/// A Placement drops such a cluster for its silence alone.
pub(super) fn is_away(cluster: &ManagedCluster) -> bool {
    let mut taints = cluster.spec.taints.iter();
    taints.any(|taint| [UNREACHABLE_TAINT, UNAVAILABLE_TAINT].contains(&&*taint.key))
}

pub(in crate::addon) fn is_active(cluster: &ManagedCluster) -> bool {
    cluster.spec.hub_accepts_client && cluster.metadata.deletion_timestamp.is_none()
}

fn may_lose_it(member: Member<'_>) -> bool {
    is_active(member.cluster) && !is_away(member.cluster) && !member.has_just_returned
}

fn is_owned(addon: &AddOn, definition: &Definition) -> bool {
    addon.owner_references().iter().any(|owner| Some(&owner.uid) == definition.meta().uid.as_ref())
}

/// An earlier definition of the same name is replaced. An object can have only one controller.
fn owners(addon: &AddOn, definition: &Definition) -> Value {
    let mut owners = addon.owner_references().to_vec();
    owners.retain(|owner| owner.kind != Definition::kind(&()));
    let mut own = definition.as_owner().unwrap_or_default();
    own.controller = Some(owners.iter().all(|other| other.controller != Some(true)));
    owners.push(own);
    json!(owners)
}

fn new_addon(definition: &Definition, cluster: &ManagedCluster) -> ManagedClusterAddOn {
    let mut addon = ManagedClusterAddOn::new("", Default::default());
    addon.metadata = Key::new(&cluster.name_any(), &definition.name_any()).metadata();
    addon.metadata.owner_references = Some(Vec::from_iter(definition.as_owner()));
    let annotations = annotation_changes(&BTreeMap::new(), cluster);
    addon.metadata.annotations = serde_json::from_value(annotations).ok();
    addon
}

pub(super) fn followed_annotations(
    cluster: &ManagedCluster,
) -> impl Iterator<Item = (&String, &String)> {
    cluster.annotations().iter().filter(|(key, _)| key.starts_with(GROUP))
}

/// The merge patch that makes an add-on's annotations follow its cluster's.
fn annotation_changes(present: &BTreeMap<String, String>, cluster: &ManagedCluster) -> Value {
    let mut next = present.clone();
    for key in next.remove(FOLLOWED_ANNOTATION).unwrap_or_default().split(',') {
        // The field that mirrors this one would bring it back.
        if key != NAMESPACE_ANNOTATION {
            next.remove(key);
        }
    }
    next.extend(followed_annotations(cluster).map(|(key, value)| (key.clone(), value.clone())));
    let keys: Vec<_> = followed_annotations(cluster).map(|(key, _)| key.as_str()).collect();
    if !keys.is_empty() {
        next.insert(FOLLOWED_ANNOTATION.into(), keys.join(","));
    }
    json::merge_patch(&json!(present), &json!(next))
}
