//! Deletes an application. The hub then takes it off its clusters.

use kube::{Client, ResourceExt};
use serde_json::json;
use towline_api::{
    application::{KEEP_WORKLOADS, ON_DELETE_ANNOTATION, PURGE},
    replica_set::ManifestWorkReplicaSet,
};
use towline_application::settings::Settings;
use towline_control::{Failure, Key, Objects, Scope, Step};

/// What becomes of the objects on the clusters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnDelete {
    /// CRDs and volume claims stay.
    KeepData,
    KeepWorkloads,
    Purge,
}

pub async fn delete(
    client: &Client,
    rollout: &ManifestWorkReplicaSet,
    on_delete: OnDelete,
) -> Result<(), Failure> {
    let key = Key::of(rollout);
    let step = format!("delete rollout {key}");
    let policy = match on_delete {
        OnDelete::KeepData => None,
        OnDelete::KeepWorkloads => Some(KEEP_WORKLOADS),
        OnDelete::Purge => Some(PURGE),
    };
    let stated = rollout.annotations().get(ON_DELETE_ANNOTATION).map(String::as_str);
    if rollout.metadata.deletion_timestamp.is_some() {
        if policy.is_some() && policy != stated {
            return Err(Failure::new(
                &step,
                "it is being deleted already, and it is too late to change how",
            ));
        }
        return Ok(());
    }
    let rollouts = Objects::of::<ManifestWorkReplicaSet>(client);
    // A `--purge` that was cut off must not decide for this command, but someone's wish to keep may.
    if policy != stated && (policy.is_some() || stated == Some(PURGE)) {
        let patch = json!({ "metadata": { "uid": rollout.uid(), "annotations": { ON_DELETE_ANNOTATION: policy } } });
        rollouts.merge(&key, &patch).await.step(&step)?;
    }
    rollouts.delete(&key, json!({ "uid": rollout.uid() })).await.map(drop).step(&step)
}

/// The names of the rollouts that depend on this one.
pub async fn dependents(client: &Client, rollout: &Key) -> Result<Vec<String>, Failure> {
    let scope = Scope::namespace(&rollout.namespace);
    let all = Objects::of::<ManifestWorkReplicaSet>(client)
        .list_as::<ManifestWorkReplicaSet>(&scope)
        .await;
    let all = all.step("list the namespace's rollouts")?.into_iter();
    Ok(all
        .filter(|other| Settings::of(other).depends_on.contains(&rollout.name))
        .map(|other| other.name_any())
        .collect())
}
