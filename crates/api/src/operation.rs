//! Changes to the agents themselves. A [`FleetOperation`] names the clusters and the pace. The hub
//! gives each cluster an [`Order`] in turn, and the cluster gives an [`Answer`].

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    abridge,
    access::{HOSTED_MODE, MODE_CLAIM},
    cluster::{JOINED, ManagedCluster},
    is_default,
    rollout::RolloutStrategy,
};

/// The claim by which an agent says that it follows orders, pauses, and keeps a recovery token.
pub const ORDERS_CLAIM: &str = "towline.dev/orders";
/// The value of that claim, which is the version of the format.
pub const ORDERS_VERSION: &str = "1";

/// Each is the annotation that holds a cluster's order, and the claim that holds its answer. The
/// answer to an upgrade is an annotation on the operator's Deployment.
const UPGRADE_ORDER: &str = "towline.dev/upgrade";
const REROUTE_ORDER: &str = "towline.dev/reroute";
const RENEW_ORDER: &str = "towline.dev/renew";

/// In a cluster's namespace: the Secret with the route that the cluster is ordered to take.
pub const ROUTE_SECRET: &str = "towline-route";
/// Its key for the change, as JSON. An operation's own Secret has this key too.
pub const ROUTE_KEY: &str = "route";

/// An agent's claim: the fingerprints of the hub's published authorities that its route trusts.
pub const HUB_CA_CLAIM: &str = "towline.dev/hub-ca";
/// The value of that claim for a route that does not rely on the hub's own authority.
pub const HUB_CA_UNUSED: &str = "unused";
/// Kubernetes publishes its authorities in every namespace, in this ConfigMap.
pub const ROOT_CA_CONFIG_MAP: &str = "kube-root-ca.crt";

/// With this many, an operation's names and its status still fit into one object.
pub const MAX_CLUSTERS: usize = 5000;
/// An answer must fit into a claim, and into a value of a work's feedback.
const MAX_ANSWER_BYTES: usize = 1000;

/// What to change, where, and how fast.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "towline.dev",
    version = "v1",
    kind = "FleetOperation",
    doc = "An upgrade, a change of route or a renewal of credentials, which the hub orders of its clusters. Deleting it cancels the rest.",
    shortname = "fop",
    status = "OperationStatus",
    derive = "PartialEq",
    derive = "Default",
    printcolumn = r#"{"name":"Change","type":"string","jsonPath":".spec.description"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Clusters","type":"string","jsonPath":".status.summary"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FleetOperationSpec {
    #[serde(rename = "type")]
    pub type_: OperationType,
    /// The change in words. A new route itself is in the Secret of this name in the hub's namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub description: String,
    /// For an upgrade, the image to run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image: String,
    /// The image that carries the upgrade out, if it is another.
    #[serde(default, skip_serializing_if = "is_default")]
    pub installer_image: String,
    /// The clusters, in groups that the strategy can name.
    pub groups: Vec<ClusterGroup>,
    #[serde(default)]
    pub strategy: RolloutStrategy,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
pub enum OperationType {
    Upgrade,
    Reroute,
    #[default]
    Renew,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ClusterGroup {
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    pub clusters: Vec<String>,
}

/// How far it has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct OperationStatus {
    pub phase: OperationPhase,
    /// Why it is stopped or invalid.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: String,
    /// How many clusters are in each state, in words.
    pub summary: String,
    /// Clusters with the same state and message are one entry.
    pub clusters: Vec<ClustersInState>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OperationPhase {
    #[default]
    Progressing,
    Complete,
    Incomplete,
    Stopped,
    Invalid,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClustersInState {
    pub state: OrderState,
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
    pub names: Vec<String>,
}

/// They are in the order in which they need attention.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum OrderState {
    Failed,
    TimedOut,
    Progressing,
    Soaking,
    Waiting,
    Paused,
    Offline,
    Skipped,
    Succeeded,
}

impl OrderState {
    pub fn word(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::TimedOut => "timed out",
            Self::Progressing => "progressing",
            Self::Soaking => "soaking",
            Self::Waiting => "waiting",
            Self::Paused => "paused",
            Self::Offline => "offline",
            Self::Skipped => "skipped",
            Self::Succeeded => "succeeded",
        }
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::TimedOut)
    }

    /// The hub will do nothing more for such a cluster.
    pub fn is_final(self) -> bool {
        self.is_failure() || matches!(self, Self::Skipped | Self::Succeeded)
    }
}

impl OperationType {
    pub const ALL: [Self; 3] = [Self::Upgrade, Self::Reroute, Self::Renew];

    /// It is also the name of the command.
    pub fn word(self) -> &'static str {
        match self {
            Self::Upgrade => "upgrade",
            Self::Reroute => "reroute",
            Self::Renew => "renew",
        }
    }

    /// The name of the order's annotation, and of the answer's claim.
    pub const fn key(self) -> &'static str {
        match self {
            Self::Upgrade => UPGRADE_ORDER,
            Self::Reroute => REROUTE_ORDER,
            Self::Renew => RENEW_ORDER,
        }
    }
}

impl std::fmt::Display for OperationType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.word())
    }
}

impl FleetOperation {
    pub fn clusters(&self) -> impl Iterator<Item = &str> {
        self.spec.groups.iter().flat_map(|group| &group.clusters).map(String::as_str)
    }

    /// The number at the end of its name. It orders operations that were made in the same second.
    pub fn number(&self) -> u64 {
        self.name_any().rsplit('-').next().and_then(|end| end.parse().ok()).unwrap_or(0)
    }

    /// Sorts operations from the oldest.
    pub fn sort_key(&self) -> (Option<Timestamp>, u64) {
        (self.creation_timestamp().map(|time| time.0), self.number())
    }

    /// Whether every cluster is done with it, in one way or another.
    pub fn has_ended(&self) -> bool {
        let is_done = |status: &OperationStatus| {
            !status.clusters.is_empty() && status.clusters.iter().all(|it| it.state.is_final())
        };
        self.status.as_ref().is_some_and(is_done)
    }
}

impl OperationStatus {
    pub fn counts(&self) -> BTreeMap<OrderState, usize> {
        let mut counts = BTreeMap::new();
        for entry in &self.clusters {
            *counts.entry(entry.state).or_default() += entry.names.len();
        }
        counts
    }
}

/// What one cluster is told. The times are from the hub's clock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Order {
    /// The name of the FleetOperation.
    pub operation: String,
    /// Its UID.
    pub id: String,
    /// When it was made. An agent takes no order that is older than its last.
    pub issued: Timestamp,
    pub started: Timestamp,
    /// For a reroute, that of the route in the Secret, so that whoever may write the Secret gains nothing.
    #[serde(skip_serializing_if = "is_default")]
    pub digest: String,
    #[serde(skip_serializing_if = "is_default")]
    pub healthy_since: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Answer {
    /// That of the order.
    pub id: String,
    pub result: OrderResult,
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OrderResult {
    Running,
    Done,
    Failed,
    Skipped,
}

impl Answer {
    /// It shortens the message until the answer fits wherever it is reported.
    pub fn new(id: &str, result: OrderResult, message: &str) -> Self {
        let mut answer = Self { id: id.to_owned(), result, message: message.to_owned() };
        for max_chars in [800, 600, 400, 100] {
            if answer.to_json().len() > MAX_ANSWER_BYTES {
                answer.message = abridge(message, max_chars);
            }
        }
        answer
    }

    pub fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }
}

impl ManagedCluster {
    pub fn order(&self, type_: OperationType) -> Option<Order> {
        serde_json::from_str(self.annotations().get(type_.key())?).ok()
    }

    pub fn answer(&self, type_: OperationType) -> Option<Answer> {
        serde_json::from_str(self.claim(type_.key())?).ok()
    }

    /// Why its agent takes no orders and cannot pause. Nothing is known before it has joined.
    pub fn why_takes_no_orders(&self) -> Option<&'static str> {
        if !self.conditions().is_true(JOINED) || self.claim(ORDERS_CLAIM).is_some() {
            None
        } else if self.agent().is_some() {
            Some("its agent is too old; run `towline upgrade` first")
        } else {
            Some("its agent is not Towline's")
        }
    }

    /// Why its agent cannot follow an order of this type.
    pub fn why_cannot_follow(&self, type_: OperationType) -> Option<&'static str> {
        match type_ {
            OperationType::Upgrade if self.claim(MODE_CLAIM) == Some(HOSTED_MODE) => Some(
                "its agent runs on another cluster, and is upgraded with that cluster's operator",
            ),
            OperationType::Upgrade if self.agent().is_some() => None,
            _ => self.why_takes_no_orders(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_answer_fits_into_a_claim() {
        for piece in ["a", "\"", "東", "\u{1}"] {
            let answer = Answer::new(&"u".repeat(36), OrderResult::Failed, &piece.repeat(5000));
            assert!(answer.to_json().len() <= MAX_ANSWER_BYTES, "{piece}");
        }
    }
}
