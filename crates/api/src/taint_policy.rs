//! `policy.karmada.io`: taints that follow a cluster's conditions.

use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Time, cluster::ManagedCluster, is_default, propagation::Affinity};

/// On a ManagedCluster: a JSON list of [`AddedTaint`]s.
pub const POLICY_TAINTS_ANNOTATION: &str = "towline.dev/policy-taints";

/// The taints, and when a cluster gets and loses them.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "policy.karmada.io",
    version = "v1alpha1",
    kind = "ClusterTaintPolicy",
    plural = "clustertaintpolicies",
    doc = "Taints clusters by their conditions, so that propagated objects avoid or leave them.",
    category = "karmada-io",
    derive = "PartialEq",
    derive = "Default",
    printcolumn = r#"{"name":"Taint","type":"string","jsonPath":".spec.taints[0].key"}"#,
    printcolumn = r#"{"name":"Effect","type":"string","jsonPath":".spec.taints[0].effect"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Problem","type":"string","jsonPath":".metadata.annotations.towline\\.dev/problem"}"#
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TaintPolicySpec {
    /// Without it, the policy is for all clusters.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target_clusters: Affinity,
    /// The taints are added when all of these hold.
    #[serde(default, skip_serializing_if = "is_default")]
    pub add_on_conditions: Vec<ConditionMatch>,
    /// The taints are removed when all of these hold.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remove_on_conditions: Vec<ConditionMatch>,
    #[schemars(length(min = 1, max = 32), extend("x-kubernetes-validations" = [{
        "rule": "self.all(a, self.exists_one(b, a.key == b.key && a.effect == b.effect))",
        "message": "two taints have the same key and effect",
    }]))]
    pub taints: Vec<PolicyTaint>,
}

/// A cluster that lacks the condition matches under neither operator.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ConditionMatch {
    /// A condition of the ManagedCluster. `Ready` stands for `ManagedClusterConditionAvailable`.
    pub condition_type: String,
    pub operator: MatchOperator,
    #[schemars(length(min = 1))]
    pub status_values: Vec<crate::ConditionStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum MatchOperator {
    In,
    NotIn,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PolicyTaint {
    #[schemars(length(min = 1, max = 316))]
    pub key: String,
    pub effect: Effect,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 63))]
    pub value: String,
}

/// `NoSchedule` keeps new objects out, and `NoExecute` also moves those that are there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Effect {
    NoSchedule,
    NoExecute,
}

/// A taint that a policy has put on a cluster. OCM's taints have no `NoExecute`, so the cluster's
/// spec has one taint for each key, and this record has the effect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AddedTaint {
    pub key: String,
    pub effect: Effect,
    pub policy: String,
    pub time_added: Time,
    /// Someone else had given the cluster a taint with this key, which stays when the policy's goes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_present: bool,
}

impl AddedTaint {
    /// Leaves out those whose taint someone has removed from the spec.
    pub fn all_on(cluster: &ManagedCluster) -> Vec<Self> {
        let text = cluster.annotations().get(POLICY_TAINTS_ANNOTATION);
        let mut all: Vec<Self> =
            text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        all.retain(|added| cluster.spec.taints.iter().any(|taint| taint.key == added.key));
        all
    }
}
