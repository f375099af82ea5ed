//! The `logs` command for a pod that fails.

use towline_control::Key;
use towline_kinds::health::mentions_pod;

/// The clusters on which a rollout's causes name a pod's problem. Each such line starts with its cluster.
pub fn clusters_with_failed_pod<'a>(
    causes: impl IntoIterator<Item = &'a str>,
) -> impl Iterator<Item = &'a str> {
    causes
        .into_iter()
        .filter(|cause| mentions_pod(cause))
        .filter_map(|cause| cause.split(' ').next())
}

pub fn logs_of_rollout(rollout: &Key, cluster: &str) -> String {
    format!("towline logs {} -n {} --cluster {cluster}", rollout.name, rollout.namespace)
}

pub fn logs_of_work(work: &str, cluster: &str) -> String {
    format!("towline logs work/{work} --cluster {cluster}")
}
