//! The requests of a removal.

use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;
use serde_json::{Value, json};
use towline_api::{addon::ManagedClusterAddOn, work::ManifestWork};
use towline_connect::RequestError;
use towline_control::{Failure, Key, Objects, Scope, Step};

use super::{
    Removal,
    plan::{Remaining, RemainingObject, RemovalStep},
};

const CONCURRENT_REQUESTS: usize = 16;

pub(crate) async fn list_remaining(client: &Client, cluster: &str) -> Result<Remaining, Failure> {
    let (addons, works) = tokio::try_join!(
        list(Objects::of::<ManagedClusterAddOn>(client), cluster),
        list(Objects::of::<ManifestWork>(client), cluster)
    )?;
    Ok(Remaining { addons, works })
}

async fn list(objects: Objects, cluster: &str) -> Result<Vec<RemainingObject>, Failure> {
    let mut found = Vec::new();
    objects
        .list(&Scope::namespace(cluster), |object| found.push(RemainingObject::of(&object)))
        .await
        .step(format_args!("list the {} of cluster {cluster}", objects.plural()))?;
    Ok(found)
}

/// Returns what was there before the step.
pub(crate) async fn take_next_step(
    client: &Client,
    cluster: &str,
    removal: Removal,
) -> Result<Remaining, Failure> {
    let remaining = list_remaining(client, cluster).await?;
    let cleanup = Cleanup { client, cluster, force: removal.force };
    let step = remaining.next_step(removal);
    cleanup.take(&step).await?;
    // A work that cannot be changed or read in full would never be seen to orphan its objects,
    // so a forced removal goes on without looking again.
    if removal.force && matches!(step, RemovalStep::OrphanWorks(_)) {
        cleanup.take(&remaining.next_step(Removal { keep_workloads: false, ..removal })).await?;
    }
    Ok(remaining)
}

struct Cleanup<'a> {
    client: &'a Client,
    cluster: &'a str,
    force: bool,
}

impl Cleanup<'_> {
    async fn take(&self, step: &RemovalStep<'_>) -> Result<(), Failure> {
        let (objects, keys) = match step {
            RemovalStep::DeleteAddOns(keys) => {
                (Objects::of::<ManagedClusterAddOn>(self.client), keys)
            }
            RemovalStep::OrphanWorks(keys) | RemovalStep::DeleteWorks(keys) => {
                (Objects::of::<ManifestWork>(self.client), keys)
            }
        };
        let change = async |key: &&Key| {
            let changed = match step {
                RemovalStep::OrphanWorks(_) => self.orphan(&objects, key).await,
                RemovalStep::DeleteAddOns(_) | RemovalStep::DeleteWorks(_) => {
                    self.delete(&objects, key).await
                }
            };
            match changed {
                Err(error) if error.is_not_found() => Ok(()),
                other => other,
            }
        };
        stream::iter(keys)
            .map(Ok)
            .try_for_each_concurrent(CONCURRENT_REQUESTS, change)
            .await
            .step(format_args!("remove the {} of cluster {}", objects.plural(), self.cluster))
    }

    async fn orphan(&self, works: &Objects, key: &Key) -> Result<(), RequestError> {
        let patch = json!({ "spec": { "deleteOption": { "propagationPolicy": "Orphan" } } });
        self.patch(works, key, &patch).await
    }

    async fn delete(&self, objects: &Objects, key: &Key) -> Result<(), RequestError> {
        // The finalizers go first, so that a work vanishes without telling the agent to clean up.
        if self.force {
            self.patch(objects, key, &json!({ "metadata": { "finalizers": null } })).await?;
        }
        objects.delete(key, Value::Null).await?;
        Ok(())
    }

    async fn patch(&self, objects: &Objects, key: &Key, patch: &Value) -> Result<(), RequestError> {
        match objects.merge(key, patch).await {
            Ok(_) => Ok(()),
            // The cluster may have filled the object with its status, so that no patch fits.
            Err(error) if self.force && error.is_refused_for_contents() => {
                tracing::warn!("cannot change {} {key}: {error}", objects.plural());
                Ok(())
            }
            Err(error) => Err(error),
        }
    }
}
