//! Which of a rebalancer's workloads are still to be done, and when it is over.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use towline_api::rebalancer::{
    ObservedWorkload, RebalanceResult, RebalancerStatus, WorkloadRebalancer,
};

/// In order. Those without a result are to be done. One that has left the spec stays if it succeeded.
pub(super) fn workloads(rebalancer: &WorkloadRebalancer) -> Vec<ObservedWorkload> {
    let mut all = BTreeMap::new();
    for workload in &rebalancer.spec.workloads {
        let untried =
            ObservedWorkload { workload: workload.clone(), result: None, reason: String::new() };
        all.insert(workload, untried);
    }
    for known in rebalancer.status.iter().flat_map(|status| &status.observed_workloads) {
        if known.result == Some(RebalanceResult::Successful) || all.contains_key(&known.workload) {
            all.insert(&known.workload, known.clone());
        }
    }
    all.into_values().collect()
}

pub(super) fn status(
    rebalancer: &WorkloadRebalancer,
    workloads: Vec<ObservedWorkload>,
    now: Timestamp,
) -> RebalancerStatus {
    let unchanged = rebalancer.status.as_ref().filter(|old| old.observed_workloads == workloads);
    let finished = unchanged.and_then(|old| old.finish_time.clone()).unwrap_or(now.into());
    RebalancerStatus {
        finish_time: workloads.iter().all(|it| it.result.is_some()).then_some(finished),
        observed_generation: rebalancer.metadata.generation,
        observed_workloads: workloads,
    }
}

pub(super) fn expiry(rebalancer: &WorkloadRebalancer) -> Option<Timestamp> {
    let finished = rebalancer.status.as_ref()?.finish_time.as_ref()?.timestamp()?;
    finished
        .checked_add(SignedDuration::from_secs(rebalancer.spec.ttl_seconds_after_finished?.into()))
        .ok()
}
