//! How a rollout stands on each of its clusters, by the hub's judgement. A team may read no work, so
//! this is all that it learns of single clusters.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    abridge, is_default,
    replica_set::{ManifestWorkReplicaSet, Phase, ROLLOUT},
};

/// A rollout's condition until it is complete. Its message is a [`ClusterStates`] as JSON.
pub const CLUSTER_STATES: &str = "towline.dev/ClusterStates";

/// With these limits, it fits into a condition's message.
const MAX_BYTES: usize = 16_000;
const MAX_REASONS: usize = 10;
const MAX_REASON_CHARS: usize = 400;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ClusterStates {
    /// Failures come first, so that the limit leaves them in.
    pub listed: Vec<ClustersInStep>,
    /// The step of every cluster that is not listed. It is unset if the list had to be cut.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub others: Option<ClusterStep>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClustersInStep {
    pub state: ClusterStep,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: String,
    pub clusters: Vec<String>,
}

/// How far one cluster has come with the present template.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ClusterStep {
    Failed,
    TimedOut,
    Progressing,
    Offline,
    Waiting,
    Succeeded,
}

impl ClusterStates {
    /// Each cluster comes with its step, and the reason for a failure. The largest group that has no
    /// reason goes unnamed.
    pub fn new<'a>(clusters: impl IntoIterator<Item = (&'a str, ClusterStep, &'a str)>) -> Self {
        let mut groups = BTreeMap::<_, Vec<&str>>::new();
        let mut reasons = 0;
        for (cluster, step, reason) in clusters {
            let is_new = !reason.is_empty() && !groups.contains_key(&(step, reason));
            reasons += usize::from(is_new);
            let reason = if is_new && reasons > MAX_REASONS { "" } else { reason };
            groups.entry((step, reason)).or_default().push(cluster);
        }
        let plain = groups.iter().filter(|((step, _), _)| *step > ClusterStep::TimedOut);
        let largest = plain.max_by_key(|(_, clusters)| clusters.len()).map(|(key, _)| *key);
        groups.retain(|key, _| Some(*key) != largest);

        let others = Some(largest.map_or(ClusterStep::Waiting, |(step, _)| step));
        let mut states = Self { listed: Vec::new(), others };
        let mut bytes = 0;
        for ((state, reason), clusters) in groups {
            let reason = abridge(reason, MAX_REASON_CHARS);
            let mut entry = ClustersInStep { state, reason, clusters: Vec::new() };
            bytes += serde_json::json!(entry).to_string().len();
            for cluster in clusters {
                bytes += cluster.len() + r#""","#.len();
                if bytes < MAX_BYTES {
                    entry.clusters.push(cluster.to_owned());
                } else {
                    states.others = None;
                }
            }
            states.listed.extend((!entry.clusters.is_empty()).then_some(entry));
        }
        states
    }

    /// It says nothing of any cluster if the hub has not seen the present spec, or is too old.
    pub fn of(rollout: &ManifestWorkReplicaSet) -> Self {
        let phase = rollout.current_condition(ROLLOUT).and(rollout.status.as_ref());
        if phase.and_then(|status| status.phase()) == Some(Phase::Complete) {
            return Self { listed: Vec::new(), others: Some(ClusterStep::Succeeded) };
        }
        let stated = rollout.current_condition(CLUSTER_STATES);
        stated.and_then(|it| serde_json::from_str(&it.message).ok()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{ClusterStep::*, *};

    #[test]
    fn the_largest_plain_group_goes_unnamed() {
        let states = ClusterStates::new([
            ("a", Failed, "why"),
            ("b", Failed, "why"),
            ("c", Failed, "why"),
            ("d", Succeeded, ""),
            ("e", Waiting, ""),
            ("f", Waiting, ""),
        ]);
        let failed = json!({"state": "Failed", "reason": "why", "clusters": ["a", "b", "c"]});
        let listed = json!([failed, {"state": "Succeeded", "clusters": ["d"]}]);
        assert_eq!(json!(states), json!({"listed": listed, "others": "Waiting"}));
    }

    #[test]
    fn a_list_that_is_cut_fits_a_condition_and_claims_nothing_of_the_rest() {
        let names: Vec<_> = (0..5000).map(|number| format!("shop-{number}")).collect();
        let reasons: Vec<_> = names.iter().map(|name| format!("{name}\"").repeat(99)).collect();
        let failed = names.iter().zip(&reasons).map(|(name, why)| (&**name, Failed, &**why));
        let states = ClusterStates::new(failed.chain([("fine", Succeeded, "")]));
        assert_eq!(states.others, None);
        assert!(json!(states).to_string().len() < 32_768);
        assert!(states.listed.iter().map(|it| it.clusters.len()).sum::<usize>() > 1000);
    }
}
