//! Applications: rollouts whose manifests are stored once, and are made to fit each cluster.
//!
//! A template holds a [`BundleReference`], and a cluster's work an [`Application`], each as its only
//! manifest. Neither has a name. An agent that does not know them therefore sees a manifest that may
//! mean any object, and deletes nothing.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    is_default,
    overrides::OverrideSpec,
    replica_set::ReplicaSetStatus,
    work::{Manifest, ManifestWorkSpec},
};

/// The application's name, on each object that `apply` makes on the hub.
pub const APPLICATION_LABEL: &str = "towline.dev/application";
/// The rollout's name, on the Roles and RoleBindings that let agents read its Bundles and Secrets.
pub const ACCESS_LABEL: &str = "towline.dev/access-for";

/// On a rollout, with the value `true`: `${cluster.name}` and the like are replaced.
pub const SUBSTITUTE_ANNOTATION: &str = "towline.dev/substitute";
/// On a rollout: the names of OverridePolicies in its namespace, with commas between them.
pub const OVERRIDES_ANNOTATION: &str = "towline.dev/overrides";
/// On a rollout: the names of the rollouts that must be healthy on a cluster first.
pub const DEPENDS_ON_ANNOTATION: &str = "towline.dev/depends-on";
/// On a rollout: the spec, as JSON, of the Placement of the same name, which the hub then writes.
/// On that Placement: the spec that it was last given.
pub const PLACEMENT_ANNOTATION: &str = "towline.dev/placement";
/// On a rollout and its works: [`KEEP_WORKLOADS`] or [`PURGE`].
pub const ON_DELETE_ANNOTATION: &str = "towline.dev/on-delete";
pub const KEEP_WORKLOADS: &str = "keep-workloads";
pub const PURGE: &str = "purge";

/// On a manifest: an integer. Lower waves must be healthy before the object is written.
pub const WAVE_ANNOTATION: &str = "towline.dev/wave";
/// On a manifest: the wave to use in place of that one, in a cluster's first revision.
pub const INSTALL_WAVE_ANNOTATION: &str = "towline.dev/install-wave";
/// On a manifest, with the value `true`: a change that cannot be made in place replaces the object.
pub const REPLACE_ANNOTATION: &str = "towline.dev/replace";
/// On a manifest, with the value `true`: the object is never deleted.
pub const KEEP_ANNOTATION: &str = "towline.dev/keep";
/// On a manifest: `install`, `upgrade` or `revision`.
pub const RUN_ON_ANNOTATION: &str = "towline.dev/run-on";
/// On a Secret's manifest: the Secret in the rollout's namespace that holds its data.
pub const DATA_FROM_ANNOTATION: &str = "towline.dev/data-from";
/// Beside that: the cluster's values that the data uses, as in `${cluster.name}${cluster.labels.a:-}`.
pub const DATA_VALUES_ANNOTATION: &str = "towline.dev/data-values";

/// The claim by which an agent says that it understands an [`Application`].
pub const APPLICATIONS_CLAIM: &str = "towline.dev/applications";
/// The value of that claim, which is the version of the format.
pub const APPLICATIONS_VERSION: &str = "1";
/// On a ManagedCluster whose agent lacks that claim, with the value `true`: its works may hold the
/// data of applications' Secrets.
pub const SECRETS_IN_WORKS_ANNOTATION: &str = "towline.dev/secrets-in-works";

/// A rollout's condition, whose message is a [`Progress`] as JSON.
pub const PROGRESS: &str = "towline.dev/Progress";
/// A rollout's condition while it is being deleted. Its message says what is left.
pub const DELETING: &str = "towline.dev/Deleting";
/// A reason of a work's `Applied`: the agent has not read the application's objects.
pub const CONTENT_UNAVAILABLE: &str = "ContentUnavailable";
/// A reason of `Applied`: a lower wave is not healthy yet.
pub const WAITING_FOR_WAVE: &str = "WaitingForWave";

/// An application's status lists at most this many of the objects that are not healthy.
pub const MAX_UNHEALTHY_ENTRIES: usize = 5;

pub const API_VERSION: &str = "towline.dev/v1";

/// The contents.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "towline.dev",
    version = "v1",
    kind = "Bundle",
    doc = "A compressed part of an application's manifests. Its name ends in their digest.",
    namespaced,
    derive = "PartialEq",
    printcolumn = r#"{"name":"Application","type":"string","jsonPath":".metadata.labels.towline\\.dev/application"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct BundleSpec {
    /// Text that is compressed with gzip, in base64.
    pub data: String,
}

/// What an application's template has in place of its manifests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct BundleReference {
    /// The Bundle that lists the others.
    pub bundle: String,
    /// What the manifests give as [`DATA_FROM_ANNOTATION`]. Admission cannot look into a Bundle.
    #[serde(skip_serializing_if = "is_default")]
    pub secrets: Vec<String>,
    /// The namespace that objects without one were given. The next `apply` keeps it.
    pub target_namespace: String,
    /// How often `--rerun-hooks` has been given. The next `apply` keeps it.
    #[serde(skip_serializing_if = "is_default")]
    pub reruns: u32,
    /// For people, as is the chart.
    pub objects: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub chart: String,
}

/// What a work has in place of its manifests: all that is needed to make them for its cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Application {
    /// The namespace on the hub that has the Bundles and the Secrets.
    pub namespace: String,
    /// The Bundle that lists the others. It is empty if the manifests are given here.
    #[serde(skip_serializing_if = "is_default")]
    pub bundle: String,
    #[serde(skip_serializing_if = "is_default")]
    pub manifests: Vec<Manifest>,
    /// The cluster's entries that the manifests use, by keys such as `name` and `labels.region`.
    /// With `None`, nothing is replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub values: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub overrides: Vec<Override>,
    /// The Secrets on the hub that this cluster's manifests take their data from.
    #[serde(skip_serializing_if = "is_default")]
    pub secrets: Vec<String>,
    /// It changes whenever one of them does, and says nothing of their data.
    #[serde(skip_serializing_if = "is_default")]
    pub secrets_version: String,
    /// This is the first revision that the cluster gets.
    #[serde(skip_serializing_if = "is_default")]
    pub is_install: bool,
}

/// An OverridePolicy with only the rules for one cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Override {
    pub name: String,
    pub spec: OverrideSpec,
    #[serde(skip_serializing_if = "is_default")]
    pub all_images: bool,
}

/// A type that stands in a list of manifests, and is no object on a cluster.
pub trait StandIn: Serialize + DeserializeOwned {
    const KIND: &'static str;

    fn is(manifest: &Manifest) -> bool {
        let is_of_kind =
            |object: Value| object["kind"] == Self::KIND && object["apiVersion"] == API_VERSION;
        manifest.may_contain(API_VERSION) && manifest.parse().is_ok_and(is_of_kind)
    }

    /// Nothing unless this is the spec's only manifest.
    fn of(spec: &ManifestWorkSpec) -> Option<serde_json::Result<Self>> {
        let [only] = &spec.workload.manifests[..] else { return None };
        Self::is(only).then(|| serde_json::from_value(only.parse()?))
    }

    fn to_manifest(&self) -> serde_json::Result<Manifest> {
        let mut object = serde_json::to_value(self)?;
        object["apiVersion"] = API_VERSION.into();
        object["kind"] = Self::KIND.into();
        Manifest::new(&object)
    }
}

impl StandIn for BundleReference {
    const KIND: &'static str = "BundleReference";
}

impl StandIn for Application {
    const KIND: &'static str = "Application";
}

/// How far an application's rollout is, for programs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Progress {
    /// A digest of the rollout's annotations as the hub saw them. They make no new generation.
    pub settings: String,
    pub revision: u64,
    pub clusters: Counts,
    /// How many of those that have succeeded no longer report.
    #[serde(skip_serializing_if = "is_default")]
    pub stale: usize,
    /// Of many groups, only the first few.
    pub groups: Vec<GroupProgress>,
    /// Why clusters have not been sent the revision, though it may be their turn.
    #[serde(skip_serializing_if = "is_default")]
    pub held: Vec<HeldClusters>,
}

/// The number of clusters in each state, such as `succeeded` or `timed out`.
pub type Counts = BTreeMap<String, usize>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupProgress {
    /// Empty for clusters that are in no named group.
    pub name: String,
    pub clusters: Counts,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HeldClusters {
    pub reason: String,
    pub has_failed: bool,
    pub clusters: Vec<String>,
}

impl Progress {
    /// The clusters that are offline, whether or not they have the revision.
    pub fn unreachable(&self) -> usize {
        self.stale.saturating_add(self.clusters.get("offline").copied().unwrap_or(0))
    }

    /// For whichever generation the hub last stated it.
    pub fn of(status: &ReplicaSetStatus) -> Option<Self> {
        serde_json::from_str(&status.conditions.get(PROGRESS)?.message).ok()
    }
}
