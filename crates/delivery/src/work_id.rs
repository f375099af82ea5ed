//! Names for a work, and for one version of its spec.

use std::fmt;

use jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use towline_api::work::{Manifest, ManifestWork};
use towline_control::json;

/// A work, of this hub or of a former one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct WorkId {
    pub(crate) hub_hash: String,
    pub(crate) name: String,
}

impl WorkId {
    pub(crate) fn new(hub_hash: &str, name: &str) -> Self {
        Self { hub_hash: hub_hash.to_owned(), name: name.to_owned() }
    }
}

impl fmt::Display for WorkId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// It includes the UID, because a work that is created again starts at generation 1 too.
#[derive(Clone, PartialEq)]
pub(crate) struct SpecVersion {
    uid: Option<String>,
    generation: Option<i64>,
}

impl SpecVersion {
    pub(crate) fn of(work: &ManifestWork) -> Self {
        Self { uid: work.metadata.uid.clone(), generation: work.metadata.generation }
    }
}

impl fmt::Display for SpecVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.uid.as_deref().unwrap_or_default(), self.generation.unwrap_or(0))
    }
}

/// The version of a work that the agent last began to apply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Delivered {
    pub(crate) uid: Option<String>,
    pub(crate) generation: Option<i64>,
    pub(crate) created: Option<Timestamp>,
    /// It covers only the manifests' text, which no new release of the agent can change.
    pub(crate) digest: String,
}

impl Delivered {
    /// `manifests` are those that the work has on the hub, before any application in it is rendered.
    pub(crate) fn of(work: &ManifestWork, manifests: &[Manifest]) -> Self {
        const DIGEST_CHARS: usize = 24;
        let digests: String = manifests.iter().map(|it| json::sha256_hex(it.as_str())).collect();
        Self {
            uid: work.uid(),
            generation: work.metadata.generation,
            created: work.creation_timestamp().map(|time| time.0),
            digest: json::sha256_hex(digests).chars().take(DIGEST_CHARS).collect(),
        }
    }

    pub(crate) fn version(&self) -> SpecVersion {
        SpecVersion { uid: self.uid.clone(), generation: self.generation }
    }

    /// A hub that was never restored cannot send such a version after `earlier`.
    pub(crate) fn contradicts(&self, earlier: &Self) -> bool {
        if self.uid == earlier.uid {
            self.generation <= earlier.generation
        } else {
            self.created < earlier.created
        }
    }
}
