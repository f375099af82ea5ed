//! Takes a rollout off one cluster. For an agent that knows no applications, that takes several steps:
//! it must have seen what is to stay, and the hub takes the waves out one at a time.

use serde_json::{Value, json};
use towline_api::{
    application::{KEEP_WORKLOADS, ON_DELETE_ANNOTATION},
    work::Manifest,
};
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

#[derive(Debug, PartialEq)]
enum Action<'a> {
    /// The agent needs no help. It gets the policy first, if one is given.
    DeleteWhole(Option<&'a str>),
    WaitForAgent,
    TellParts(&'a str),
    RemoveHighestWave,
    DeleteParts,
}

fn action<'a>(work: &Work, policy: Option<&'a str>, is_reachable: bool) -> Action<'a> {
    let untold = policy.filter(|_| !work.has_delete_policy);
    if work.sources.is_some() || (work.note.part.is_none() && policy.is_none()) {
        return Action::DeleteWhole(untold);
    }
    match untold {
        Some(policy) => Action::TellParts(policy),
        // OCM's agent decides by the owner references that it has set, so it must see a policy first.
        None if !work.is_observed && (is_reachable || policy.is_some()) => Action::WaitForAgent,
        None if is_reachable && policy != Some(KEEP_WORKLOADS) => Action::RemoveHighestWave,
        None => Action::DeleteParts,
    }
}

/// `work` is the sum of the cluster's parts, and `policy` the rollout's `towline.dev/on-delete`.
pub(in crate::rollout) async fn take_next_step(
    writer: &WorkWriter<Work>,
    key: &Key,
    work: &Work,
    policy: Option<&str>,
    is_reachable: bool,
) -> Result<(), Failure> {
    let rollout = replica_set_of(key, work);
    let read_parts = async || {
        let parts = stored::read(writer, &rollout, &key.namespace).await;
        parts.step(format_args!("read the works of cluster {}", key.namespace))
    };
    match action(work, policy, is_reachable) {
        Action::DeleteWhole(policy) => {
            if let Some(policy) = policy {
                writer.edit(key, &work.meta, with_policy(policy, None)).await?;
            }
            writer.delete(key, &work.meta).await
        }
        Action::WaitForAgent => Ok(()),
        Action::TellParts(policy) => {
            for part in &read_parts().await? {
                writer.edit(&part.key, &part.meta, with_policy(policy, Some(part))).await?;
            }
            Ok(())
        }
        Action::RemoveHighestWave if stored::has_terminating(writer, &rollout, &key.namespace) => {
            Ok(())
        }
        Action::RemoveHighestWave => {
            let parts = read_parts().await?;
            keep_only(writer, &parts, plan::without_highest_wave(&parts).unwrap_or_default()).await
        }
        Action::DeleteParts => keep_only(writer, &read_parts().await?, Vec::new()).await,
    }
}

/// `remaining` has the manifests that stay in each part. A part with none is deleted.
async fn keep_only(
    writer: &WorkWriter<Work>,
    parts: &[StoredPart],
    remaining: Vec<Vec<Manifest>>,
) -> Result<(), Failure> {
    for (number, part) in parts.iter().enumerate() {
        match remaining.get(number).filter(|kept| !kept.is_empty()) {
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

#[cfg(test)]
mod tests {
    use towline_api::application::PURGE;

    use super::*;

    #[test]
    fn parts_go_only_after_their_agent_has_seen_what_stays() {
        for (facts, policy, expected) in [
            ("plain", None, Action::DeleteWhole(None)),
            ("plain", Some(PURGE), Action::TellParts(PURGE)),
            ("part reachable", None, Action::WaitForAgent),
            ("part", None, Action::DeleteParts),
            ("part reachable seen", None, Action::RemoveHighestWave),
            ("part reachable seen", Some(PURGE), Action::TellParts(PURGE)),
            ("part told", Some(KEEP_WORKLOADS), Action::WaitForAgent),
            ("part reachable told seen", Some(PURGE), Action::RemoveHighestWave),
            ("part reachable told seen", Some(KEEP_WORKLOADS), Action::DeleteParts),
        ] {
            let mut work = Work::read(json!({ "metadata": { "generation": 1 } })).unwrap();
            work.note.part = facts.contains("part").then(Default::default);
            work.has_delete_policy = facts.contains("told");
            work.is_observed = facts.contains("seen");
            assert_eq!(action(&work, policy, facts.contains("reachable")), expected, "{facts}");
        }
    }
}
