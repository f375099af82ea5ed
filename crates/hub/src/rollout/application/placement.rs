//! Writes the Placement that a rollout states in its annotation. Since `apply` writes only the
//! rollout, no crash and no second `apply` can pair one's clusters with another's manifests.

use kube::{Resource, ResourceExt};
use serde_json::json;
use towline_api::{
    application::PLACEMENT_ANNOTATION, placement::Placement, replica_set::ManifestWorkReplicaSet,
};
use towline_application::hub_objects;
use towline_control::{Cache, Key, Step, json};

use crate::rollout::blocked::Blocked;

/// An edit of the Placement itself stays until the annotation changes.
pub(in crate::rollout) async fn keep_in_step(
    placements: &Cache<Placement>,
    rollout: &ManifestWorkReplicaSet,
) -> Result<(), Blocked> {
    let Some(wanted) = hub_objects::placement(rollout) else { return Ok(()) };
    let mut wanted = wanted.map_err(Blocked::InvalidPlacement)?;
    wanted.metadata.owner_references = Some(rollout.owner_ref(&()).into_iter().collect());
    let key = Key::of(&wanted);
    let step = format!("write Placement {key}");
    let Some(stored) = placements.get(&key) else {
        return placements.create(&wanted).await.map(drop).step(step).map_err(Blocked::Request);
    };
    let last_given =
        stored.annotations().get(PLACEMENT_ANNOTATION).ok_or(Blocked::PlacementTaken(key.name))?;
    let has_spec = Some(last_given) == wanted.annotations().get(PLACEMENT_ANNOTATION);
    if has_spec && stored.owner_references() == wanted.owner_references() {
        return Ok(());
    }
    let mut patch = json!({ "metadata": wanted.metadata });
    if !has_spec {
        patch["spec"] = json::merge_patch(&json!(stored.spec), &json!(wanted.spec));
    }
    placements.patch(&stored, patch).await.map(drop).step(step).map_err(Blocked::Request)
}
