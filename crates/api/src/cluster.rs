//! `cluster.open-cluster-management.io`: the clusters of a fleet.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ConditionStatus, Conditions, Quantity, Time, is_default};

pub const ACCEPTED: &str = "HubAcceptedManagedCluster";
pub const JOINED: &str = "ManagedClusterJoined";
pub const AVAILABLE: &str = "ManagedClusterConditionAvailable";
pub const CLOCK_SYNCED: &str = "ManagedClusterConditionClockSynced";
pub const CERTIFICATE_ROTATED: &str = "ClusterCertificateRotated";

pub const UNREACHABLE_TAINT: &str = "cluster.open-cluster-management.io/unreachable";
pub const UNAVAILABLE_TAINT: &str = "cluster.open-cluster-management.io/unavailable";

const VERSION_CLAIM: &str = "towline.dev/agent-version";
const PROXY_CLAIM: &str = "towline.dev/proxy";
const EXPIRY_CLAIM: &str = "towline.dev/certificate-expiry";
const DEFAULT_LEASE_SECONDS: i32 = 60;

/// The hub's terms for one cluster.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "cluster.open-cluster-management.io",
    version = "v1",
    kind = "ManagedCluster",
    doc = "A cluster that has joined the hub, or asks to.",
    shortname = "mcl",
    shortname = "mcls",
    status = "ManagedClusterStatus",
    derive = "PartialEq",
    derive = "Default",
    printcolumn = r#"{"name":"Hub Accepted","type":"boolean","jsonPath":".spec.hubAcceptsClient"}"#,
    printcolumn = r#"{"name":"Managed Cluster URLs","type":"string","jsonPath":".spec.managedClusterClientConfigs[*].url"}"#,
    printcolumn = r#"{"name":"Joined","type":"string","jsonPath":".status.conditions[?(@.type==\"ManagedClusterJoined\")].status"}"#,
    printcolumn = r#"{"name":"Available","type":"string","jsonPath":".status.conditions[?(@.type==\"ManagedClusterConditionAvailable\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Agent","type":"string","priority":1,"jsonPath":".status.clusterClaims[?(@.name==\"towline.dev/agent-version\")].value"}"#,
    printcolumn = r#"{"name":"Proxy","type":"string","priority":1,"jsonPath":".status.clusterClaims[?(@.name==\"towline.dev/proxy\")].value"}"#,
    printcolumn = r#"{"name":"Expires","type":"string","priority":1,"jsonPath":".status.clusterClaims[?(@.name==\"towline.dev/certificate-expiry\")].value"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"ManagedClusterConditionAvailable\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ManagedClusterSpec {
    /// Whether the cluster's agent may use the hub. An administrator sets it.
    #[serde(default)]
    pub hub_accepts_client: bool,
    /// Seconds between heartbeats. After five missed ones the cluster counts as unreachable.
    #[serde(default = "default_lease_seconds")]
    pub lease_duration_seconds: i32,
    /// Addresses at which others can reach the cluster's API server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub managed_cluster_client_configs: Vec<ClientConfig>,
    /// Marks that keep placements away unless they tolerate them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub taints: Vec<Taint>,
}

fn default_lease_seconds() -> i32 {
    DEFAULT_LEASE_SECONDS
}

impl ManagedCluster {
    pub fn conditions(&self) -> Conditions {
        self.status.as_ref().map(|status| status.conditions.clone()).unwrap_or_default()
    }

    /// Whether its agent answers ClusterQueries and runs scripts. OCM's and earlier ones do neither.
    pub fn answers_queries(&self) -> bool {
        self.claim(crate::query::QUERIES_CLAIM) == Some(crate::query::QUERIES_VERSION)
    }

    pub fn claim(&self, name: &str) -> Option<&str> {
        self.status
            .as_ref()?
            .cluster_claims
            .iter()
            .rfind(|claim| claim.name == name)
            .map(|claim| &*claim.value)
    }

    pub fn phase(&self) -> ClusterPhase {
        let status =
            |type_| self.status.as_ref().and_then(|status| status.conditions.status(type_));
        if self.metadata.deletion_timestamp.is_some() {
            return ClusterPhase::Leaving;
        }
        if !self.spec.hub_accepts_client {
            let was_accepted = status(ACCEPTED).is_some();
            return if was_accepted { ClusterPhase::Denied } else { ClusterPhase::Pending };
        }
        if status(JOINED) != Some(ConditionStatus::True) {
            return ClusterPhase::Joining;
        }
        match status(AVAILABLE) {
            Some(ConditionStatus::True) => ClusterPhase::Available,
            Some(ConditionStatus::False) => ClusterPhase::Unavailable,
            Some(ConditionStatus::Unknown) | None => ClusterPhase::Unreachable,
        }
    }

    /// It is set if the cluster has joined and no longer reports.
    pub fn unreachable_since(&self) -> Option<Timestamp> {
        let conditions = &self.status.as_ref()?.conditions;
        let available = conditions.get(AVAILABLE)?;
        if available.status != ConditionStatus::Unknown || !conditions.is_true(JOINED) {
            return None;
        }
        available.last_transition_time.timestamp()
    }

    /// Returns `None` for OCM's agent, and before the cluster has joined.
    pub fn agent(&self) -> Option<AgentFacts> {
        Some(AgentFacts {
            version: self.claim(VERSION_CLAIM)?.to_owned(),
            proxy: self.claim(PROXY_CLAIM).map(str::to_owned),
            certificate_expiry: self.claim(EXPIRY_CLAIM).and_then(|time| time.parse().ok()),
        })
    }

    pub fn lease_duration(&self) -> std::time::Duration {
        let seconds = match self.spec.lease_duration_seconds {
            ..=0 => DEFAULT_LEASE_SECONDS,
            seconds => seconds,
        };
        std::time::Duration::from_secs(seconds.unsigned_abs().into())
    }
}

/// A cluster's state in one word, worked out from its ManagedCluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ClusterPhase {
    Pending,
    Joining,
    Available,
    /// Its agent says that its API server fails.
    Unavailable,
    /// Its agent's heartbeats have stopped.
    Unreachable,
    Denied,
    Leaving,
}

impl ClusterPhase {
    pub const ALL: [Self; 7] = [
        Self::Pending,
        Self::Joining,
        Self::Available,
        Self::Unavailable,
        Self::Unreachable,
        Self::Denied,
        Self::Leaving,
    ];

    pub fn word(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Joining => "joining",
            Self::Available => "available",
            Self::Unavailable => "unavailable",
            Self::Unreachable => "unreachable",
            Self::Denied => "denied",
            Self::Leaving => "leaving",
        }
    }
}

/// What Towline's agent says of itself, in claims.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentFacts {
    pub version: String,
    /// The proxy's URL without its login, or `None` for a direct route.
    pub proxy: Option<String>,
    pub certificate_expiry: Option<Timestamp>,
}

impl AgentFacts {
    pub const CLAIMS: [&str; 3] = [VERSION_CLAIM, PROXY_CLAIM, EXPIRY_CLAIM];

    pub fn claims(self) -> Vec<ReportedClaim> {
        let values = [
            Some(self.version),
            self.proxy,
            self.certificate_expiry.map(|time| format!("{time:.0}")),
        ];
        Self::CLAIMS
            .into_iter()
            .zip(values)
            .filter_map(|(name, value)| Some(ReportedClaim { name: name.into(), value: value? }))
            .collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClientConfig {
    /// The API server's https URL.
    pub url: String,
    /// The authorities that vouch for it: PEM, in base64.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("format" = "byte"))]
    pub ca_bundle: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    #[schemars(length(min = 1, max = 316))]
    pub key: String,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1024))]
    pub value: String,
    pub effect: TaintEffect,
    /// When the taint was added. Timed tolerations count from here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<Time>,
}

impl Taint {
    /// Whether this is the taint that the hub sets on an unreachable cluster.
    /// One with that key and another effect or a value is an administrator's own.
    pub fn says_unreachable(&self) -> bool {
        self.key == UNREACHABLE_TAINT
            && self.effect == TaintEffect::NoSelect
            && self.value.is_empty()
    }
}

/// What a taint means to a placement that doesn't tolerate it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TaintEffect {
    NoSelect,
    PreferNoSelect,
    NoSelectIfNew,
}

/// What the agent and the hub know about the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ManagedClusterStatus {
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Conditions,
    /// The resources of all nodes, added up.
    #[serde(skip_serializing_if = "is_default")]
    pub capacity: BTreeMap<String, Quantity>,
    /// The resources that pods can get on schedulable nodes, added up.
    #[serde(skip_serializing_if = "is_default")]
    pub allocatable: BTreeMap<String, Quantity>,
    #[serde(skip_serializing_if = "is_default")]
    pub version: ClusterVersion,
    /// Facts that the cluster states about itself.
    #[serde(skip_serializing_if = "is_default")]
    pub cluster_claims: Vec<ReportedClaim>,
    /// Namespaces that the cluster's sets ask for.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["clusterSet", "name"]))]
    pub managed_namespaces: Vec<ManagedNamespace>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterVersion {
    /// The version that the cluster's API server reports.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kubernetes: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ReportedClaim {
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 1024))]
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ManagedNamespace {
    #[schemars(length(max = 63))]
    pub name: String,
    /// The set that asks for the namespace.
    pub cluster_set: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Conditions,
}

/// The fact. The object's name says what it is about.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "cluster.open-cluster-management.io",
    version = "v1alpha1",
    kind = "ClusterClaim",
    doc = "A fact about this cluster, which its agent reports to the hub.",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Value","type":"string","jsonPath":".spec.value"}"#
)]
pub struct ClusterClaimSpec {
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 1024))]
    pub value: String,
}
