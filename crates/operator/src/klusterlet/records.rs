//! What becomes of a departed agent's AppliedManifestWorks. Their objects stay in any case.

use futures::{StreamExt, TryStreamExt, stream};
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use towline_api::work_status::{
    APPLIED_WORK_FINALIZER, AppliedManifestWork, AppliedResource, MANAGED_LABEL, STAMP_PREFIX,
};
use towline_connect::RequestError;
use towline_control::{Failure, Key, Objects, Scope, Step, json};

/// The agent id of a record that could not be parted from all its objects.
pub const DISOWNED: &str = "disowned";
const CONCURRENCY: usize = 16;

pub(super) async fn of_agent(
    client: &Client,
    ids: &[String],
) -> Result<Vec<AppliedManifestWork>, Failure> {
    let mut records: Vec<AppliedManifestWork> =
        match Objects::of::<AppliedManifestWork>(client).list_as(&Scope::default()).await {
            Err(error) if error.is_not_found() => Vec::new(),
            listed => listed.step("list the records of applied work")?,
        };
    records.retain(|record| ids.contains(&record.spec.agent_id));
    Ok(records)
}

/// Takes the finalizers off, since no agent is left to do it. With `as_agent`, a client with the
/// agent's rights, each record is also parted from its objects and deleted.
pub(super) async fn release(
    client: &Client,
    records: &[AppliedManifestWork],
    as_agent: Option<&Client>,
) -> Result<(), Failure> {
    let objects = Objects::of::<AppliedManifestWork>(client);
    let release = async |record: &AppliedManifestWork| {
        let (key, step) =
            (Key::of(record), format!("release AppliedManifestWork {}", record.name_any()));
        let is_parted = match as_agent {
            Some(as_agent) => part(as_agent, record).await.step(&step)?,
            None => false,
        };
        let others: Vec<_> =
            record.finalizers().iter().filter(|name| *name != APPLIED_WORK_FINALIZER).collect();
        let mut patch = json!({ "metadata": { "resourceVersion": record.resource_version(), "finalizers": others } });
        if as_agent.is_some() && !is_parted {
            // Or a later agent of this name would take the objects for its own, and evict them.
            patch["spec"] = json!({ "agentID": DISOWNED });
        }
        objects.merge(&key, &patch).await.step(&step)?;
        if is_parted {
            objects.delete(&key, json!({ "uid": record.uid() })).await.step(step)?;
        }
        Ok(())
    };
    stream::iter(records).map(Ok).try_for_each_concurrent(CONCURRENCY, release).await
}

/// Says whether no object names the record as its owner any more. The garbage collector's own
/// orphaning is not used: it misses objects of kinds that it has not yet seen, and deletes them later.
async fn part(client: &Client, record: &AppliedManifestWork) -> Result<bool, RequestError> {
    let Some(status) = &record.status else { return Ok(false) };
    let mut is_parted = true;
    for AppliedResource { group, version, resource, namespace, name, .. } in
        &status.applied_resources
    {
        let (objects, key) =
            (Objects::new(client, group, version, resource), Key::new(namespace, name));
        let parted = async {
            match objects.get(&key).await?.and_then(|live| without_owner(&live, &record.uid()?)) {
                Some(patch) => objects.merge(&key, &patch).await.map(drop),
                None => Ok(()),
            }
        };
        match parted.await {
            Err(error) if matches!(error.code(), Some(400 | 403 | 404 | 422)) => {
                tracing::warn!(
                    "keeping AppliedManifestWork {}, the owner of {resource} {key}: {error}",
                    record.name_any()
                );
                is_parted = false;
            }
            outcome => outcome?,
        }
    }
    Ok(is_parted)
}

fn without_owner(live: &Value, uid: &str) -> Option<Value> {
    let owners = json::items(&live["metadata"]["ownerReferences"]);
    let others: Vec<_> = owners.iter().filter(|owner| owner["uid"] != uid).collect();
    let mut metadata = json!({ "resourceVersion": live["metadata"]["resourceVersion"], "ownerReferences": others });
    if others.iter().all(|owner| owner["kind"] != "AppliedManifestWork") {
        let keys =
            live["metadata"]["annotations"].as_object().into_iter().flat_map(|all| all.keys());
        let stamps =
            keys.filter(|key| key.starts_with(STAMP_PREFIX)).map(|key| (key.clone(), Value::Null));
        json::map_at(&mut metadata, &["annotations"]).extend(stamps);
        json::map_at(&mut metadata, &["labels"]).insert(MANAGED_LABEL.into(), Value::Null);
    }
    (others.len() < owners.len()).then(|| json!({ "metadata": metadata }))
}
