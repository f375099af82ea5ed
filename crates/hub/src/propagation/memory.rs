//! What the hub remembers on a binding, as JSON in an annotation.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use towline_api::binding::ResourceBinding;
use towline_schedule::propagation::moves::Move;

/// Images, by the key of the override policy that leaves them out.
pub(super) type ImagesByPolicy = BTreeMap<String, BTreeSet<String>>;

/// It is written with the binding's spec, so that the two never disagree.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Memory {
    /// The template's edit digest when the policy's terms were last taken.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) edit: String,
    /// The affinity term in use.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) term: String,
    /// The requests for a fresh start that have been followed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) rebalanced: Vec<String>,
    /// In milliseconds since the epoch, by cluster.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) unhealthy_since: BTreeMap<String, i64>,
    /// The node ports that the hub's API server chose.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) allocated_ports: Vec<i64>,
    /// A divided Job's, by cluster.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) completions: BTreeMap<String, u32>,
    /// The old replicas that stay, and the clusters that they wait for.
    #[serde(skip_serializing_if = "Move::is_idle")]
    pub(super) moving: Move,
    /// Of the clusters as the hub last saw them, so that it notices when someone else changes them.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) shares_digest: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) images_left_out: ImagesByPolicy,
    /// The clusters outside its spec that still have a copy, which needs its dependencies.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) leaving: Vec<String>,
    /// By cluster.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) unschedulable: BTreeMap<String, Unschedulable>,
    /// For each cluster that replicas were descheduled from: until which second it gets no more.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) full_until: BTreeMap<String, i64>,
    /// By cluster, the labels that its copy has inherited from an evicted one.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) preserved: BTreeMap<String, BTreeMap<String, String>>,
    /// It has run to its end, and so uses no quota. It is noted only in a namespace that has one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) has_ended: bool,
    /// Its shares count replicas by a script or a third party's rule. Until then, 0 meant a whole copy.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_counted: bool,
    /// For each binding in `requiredBy`, the name of its works.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) dependents: BTreeMap<String, String>,
}

/// At least `count` pods have had no node since this millisecond.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Unschedulable {
    pub(super) since: i64,
    pub(super) count: u32,
}

impl Memory {
    pub(super) const ANNOTATION: &str = "towline.dev/memory";

    pub(super) fn of(binding: &ResourceBinding) -> Self {
        binding
            .annotations()
            .get(Self::ANNOTATION)
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default()
    }

    pub(super) fn full(&self) -> impl Iterator<Item = (&String, Timestamp)> {
        self.full_until
            .iter()
            .map(|(cluster, until)| (cluster, Timestamp::from_second(*until).unwrap_or_default()))
    }

    pub(super) fn unhealthy(&self) -> BTreeMap<String, Timestamp> {
        self.unhealthy_since
            .iter()
            .filter_map(|(cluster, since)| {
                Some((cluster.clone(), Timestamp::from_millisecond(*since).ok()?))
            })
            .collect()
    }
}
