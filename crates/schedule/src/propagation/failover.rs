//! When an object is evicted from a cluster, and when its old copy is deleted.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use towline_api::{
    binding::{BindingSpec, Eviction, TargetCluster},
    propagation::PurgeMode,
};

use super::member::{Member, find};

const APPLICATION_FAILURE: &str = "ApplicationFailure";

/// The evictions that its clusters' taints and its own health call for, each with when it is due.
pub fn foreseen(
    spec: &BindingSpec,
    members: &[Member],
    unhealthy_since: &BTreeMap<String, Timestamp>,
    now: Timestamp,
) -> Vec<(Timestamp, Eviction)> {
    let mut evictions = Vec::new();
    for cluster in &spec.clusters {
        let for_taint = for_taint(spec, cluster, members, now);
        let since = unhealthy_since.get(&cluster.name);
        let for_health = since.and_then(|since| for_health(spec, cluster, *since, now));
        let earliest = for_taint.into_iter().chain(for_health).min_by_key(|(due, _)| *due);
        evictions.extend(earliest);
    }
    evictions
}

fn for_taint(
    spec: &BindingSpec,
    cluster: &TargetCluster,
    members: &[Member],
    now: Timestamp,
) -> Option<(Timestamp, Eviction)> {
    let tolerations =
        spec.placement.as_ref().map_or(&[][..], |placement| &placement.cluster_tolerations);
    let (due, key) = find(members, &cluster.name)?.eviction(tolerations, now)?;
    let mode = spec.failover.cluster.as_ref().map(|given| given.purge_mode).unwrap_or_default();
    let eviction = Eviction {
        producer: "TaintManager".into(),
        reason: "TaintUntolerated".into(),
        message: format!("The cluster has the taint {key}."),
        ..eviction_from(cluster, mode, now)
    };
    Some((due, eviction))
}

fn for_health(
    spec: &BindingSpec,
    cluster: &TargetCluster,
    unhealthy_since: Timestamp,
    now: Timestamp,
) -> Option<(Timestamp, Eviction)> {
    let failover = spec.failover.application.as_ref()?;
    let seconds = failover.decision_conditions.toleration_seconds;
    let eviction = Eviction {
        producer: "ApplicationFailover".into(),
        reason: APPLICATION_FAILURE.into(),
        message: format!("It was unhealthy there for {seconds} s."),
        clusters_before_failover: spec.clusters.iter().map(|it| it.name.clone()).collect(),
        grace_period_seconds: failover.grace_period_seconds,
        ..eviction_from(cluster, failover.manner.purge_mode, now)
    };
    Some((after(unhealthy_since, seconds)?, eviction))
}

fn eviction_from(cluster: &TargetCluster, mode: PurgeMode, now: Timestamp) -> Eviction {
    Eviction {
        from_cluster: cluster.name.clone(),
        replicas: cluster.replicas,
        purge_mode: Some(mode),
        suppress_deletion: (mode == PurgeMode::Never).then_some(true),
        creation_timestamp: Some(now.into()),
        ..Eviction::default()
    }
}

/// How far an eviction has come.
pub struct Progress {
    /// The object is scheduled, and healthy on every cluster that it now has.
    pub is_replaced: bool,
    pub is_old_copy_gone: bool,
}

pub fn is_over(task: &Eviction, progress: &Progress, now: Timestamp) -> bool {
    if progress.is_old_copy_gone {
        return true;
    }
    if let Some(is_suppressed) = task.suppress_deletion {
        return !is_suppressed;
    }
    let is_past_deadline = deadline(task).is_some_and(|end| end <= now);
    !is_direct(task) && (progress.is_replaced || is_past_deadline)
}

pub fn is_for_health(task: &Eviction) -> bool {
    task.reason == APPLICATION_FAILURE
}

/// Whether the old copy must be gone before a new one is written.
pub fn is_direct(task: &Eviction) -> bool {
    task.purge_mode == Some(PurgeMode::Directly)
}

/// Whether an object with nowhere else to go may return to the cluster that this task evicts it
/// from. `due` are the evictions that drive it out of its present clusters.
pub fn may_return(task: &Eviction, due: &[Eviction]) -> bool {
    // An application that is broken everywhere would otherwise go back and forth.
    let is_no_better = is_for_health(task) && due.iter().all(is_for_health);
    !is_direct(task) && !is_no_better
}

/// When the old copy is deleted even if the new one is not healthy. There is such a time only if
/// the policy sets a grace period.
pub fn deadline(task: &Eviction) -> Option<Timestamp> {
    after(task.creation_timestamp.as_ref()?.timestamp()?, task.grace_period_seconds?)
}

fn after(start: Timestamp, seconds: i32) -> Option<Timestamp> {
    start.checked_add(SignedDuration::from_secs(seconds.into())).ok()
}
