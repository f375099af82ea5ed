//! Takes a rollout off one cluster. For an agent that knows no applications, that takes several steps:
//! it must have seen what is to stay, and the hub takes the waves out one at a time.

use serde_json::{Value, json};
use towline_api::application::{KEEP_WORKLOADS, ON_DELETE_ANNOTATION};
use towline_control::{Failure, Key, Step};

use crate::{
    rollout::{
        parts::{
            plan, spec,
            stored::{self, StoredPart},
        },
        work::{Work, replica_set_of},
    },
    work::writer::WorkWriter,
};

/// `work` is the sum of the cluster's parts, and `policy` the rollout's `towline.dev/on-delete`.
pub(in crate::rollout) async fn take_next_step(
    writer: &WorkWriter<Work>,
    key: &Key,
    work: &Work,
    policy: Option<&str>,
    is_reachable: bool,
) -> Result<(), Failure> {
    if work.sources.is_some() || (work.note.part.is_none() && policy.is_none()) {
        if let Some(policy) = policy.filter(|_| !work.has_delete_policy) {
            writer.edit(key, &work.meta, with_policy(policy, None)).await?;
        }
        return writer.delete(key, &work.meta).await;
    }
    let is_told = policy.is_none() || work.has_delete_policy;
    // OCM's agent decides by the owner references that it has set, so it must see a policy first.
    if is_told && !work.is_observed && (is_reachable || policy.is_some()) {
        return Ok(());
    }
    let rollout = replica_set_of(key, work);
    let parts = stored::read(writer, &rollout, &key.namespace).await;
    let parts = parts.step(format_args!("read the works of cluster {}", key.namespace))?;
    if let Some(policy) = policy.filter(|_| !is_told) {
        for part in &parts {
            writer.edit(&part.key, &part.meta, with_policy(policy, Some(part))).await?;
        }
        return Ok(());
    }

    let goes_by_waves = is_reachable && policy != Some(KEEP_WORKLOADS);
    if goes_by_waves && stored::has_terminating(writer, &rollout, &key.namespace) {
        return Ok(());
    }
    let remaining = plan::without_highest_wave(&parts).filter(|_| goes_by_waves);
    for (number, part) in parts.iter().enumerate() {
        match remaining.as_ref().and_then(|all| all.get(number)).filter(|kept| !kept.is_empty()) {
            None => writer.delete(&part.key, &part.meta).await?,
            Some(kept) if kept.len() == part.objects.len() => {}
            Some(kept) => {
                let patch = json!({ "spec": { "workload": { "manifests": kept } } });
                writer.edit(&part.key, &part.meta, patch).await?;
            }
        }
    }
    Ok(())
}

fn with_policy(policy: &str, part: Option<&StoredPart>) -> Value {
    let mut patch = json!({ "metadata": { "annotations": { ON_DELETE_ANNOTATION: policy } } });
    if policy == KEEP_WORKLOADS {
        patch["spec"] = json!({ "deleteOption": { "propagationPolicy": "Orphan" } });
    } else if let Some(rules) = part.and_then(spec::orphaning_rules_for_purge) {
        patch["spec"] =
            json!({ "deleteOption": { "selectivelyOrphans": { "orphaningRules": rules } } });
    }
    patch
}
