//! When an object leaves a cluster that it was given, and when its old copy goes.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use towline_api::{
    binding::{BindingSpec, Eviction},
    propagation::PurgeMode,
};

use super::{Member, find};

const APPLICATION_FAILURE: &str = "ApplicationFailure";

/// The evictions that its clusters' taints and its own health call for, each with when it is due.
pub fn foreseen(
    spec: &BindingSpec,
    members: &[Member],
    unhealthy_since: &BTreeMap<String, Timestamp>,
    now: Timestamp,
) -> Vec<(Timestamp, Eviction)> {
    let tolerations =
        spec.placement.as_ref().map_or(&[][..], |placement| &placement.cluster_tolerations);
    let mut all = Vec::new();
    for cluster in &spec.clusters {
        let task = |producer: &str,
                    reason: &str,
                    message: String,
                    mode: PurgeMode,
                    grace_period_seconds| Eviction {
            from_cluster: cluster.name.clone(),
            replicas: cluster.replicas,
            producer: producer.into(),
            reason: reason.into(),
            message,
            purge_mode: Some(mode),
            suppress_deletion: (mode == PurgeMode::Never).then_some(true),
            creation_timestamp: Some(now.into()),
            grace_period_seconds,
            ..Eviction::default()
        };
        let by_taint = find(members, &cluster.name)
            .and_then(|member| member.eviction(tolerations, now))
            .map(|(due, key)| {
                let mode = spec
                    .failover
                    .cluster
                    .as_ref()
                    .map(|given| given.purge_mode)
                    .unwrap_or_default();
                (
                    due,
                    task(
                        "TaintManager",
                        "TaintUntolerated",
                        format!("The cluster has the taint {key}."),
                        mode,
                        None,
                    ),
                )
            });
        let by_health =
            spec.failover.application.as_ref().zip(unhealthy_since.get(&cluster.name)).and_then(
                |(given, since)| {
                    let seconds = given.decision_conditions.toleration_seconds;
                    let message = format!("It was unhealthy there for {seconds} s.");
                    Some((
                        after(*since, seconds)?,
                        task(
                            "ApplicationFailover",
                            APPLICATION_FAILURE,
                            message,
                            given.manner.purge_mode,
                            given.grace_period_seconds,
                        ),
                    ))
                },
            );
        all.extend(by_taint.into_iter().chain(by_health).min_by_key(|(due, _)| *due));
    }
    all
}

/// How the copies stand.
pub struct Progress {
    /// The object is scheduled, and healthy on every cluster that it now has.
    pub is_replaced: bool,
    pub is_old_copy_gone: bool,
}

pub fn is_over(task: &Eviction, progress: &Progress, now: Timestamp) -> bool {
    match task.suppress_deletion {
        _ if progress.is_old_copy_gone => true,
        Some(is_suppressed) => !is_suppressed,
        None => {
            !is_direct(task)
                && (progress.is_replaced || deadline(task).is_some_and(|end| end <= now))
        }
    }
}

/// The old copy goes first, and no new one is written until it has.
pub fn is_direct(task: &Eviction) -> bool {
    task.purge_mode == Some(PurgeMode::Directly)
}

/// Whether an object with nowhere else to go may return to the cluster that this task evicts it
/// from. `due` are the evictions that drive it out of its present clusters.
pub fn may_return(task: &Eviction, due: &[Eviction]) -> bool {
    let is_for_health = |task: &Eviction| task.reason == APPLICATION_FAILURE;
    // An application that is broken everywhere would otherwise go back and forth.
    let is_no_better = is_for_health(task) && due.iter().all(is_for_health);
    !is_direct(task) && !is_no_better
}

/// Only a grace period that the policy states ends a copy whose successor is not healthy.
pub fn deadline(task: &Eviction) -> Option<Timestamp> {
    after(task.creation_timestamp.as_ref()?.timestamp()?, task.grace_period_seconds?)
}

fn after(start: Timestamp, seconds: i32) -> Option<Timestamp> {
    start.checked_add(SignedDuration::from_secs(seconds.into())).ok()
}
