//! Names for a work, and for one version of its spec.

use std::fmt;

use towline_api::work::ManifestWork;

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
