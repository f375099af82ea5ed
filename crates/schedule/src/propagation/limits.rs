//! What holds for one object beyond its placement, such as the kinds that clusters serve.

use std::collections::BTreeMap;

/// Both maps are by cluster.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Limits {
    /// Why the object may not be added to a cluster. It stays on one that already has it.
    pub barred: BTreeMap<String, String>,
    /// How many more replicas fit at most.
    pub room: BTreeMap<String, u32>,
}

impl Limits {
    /// The first reason is kept.
    pub fn bar(&mut self, cluster: &str, why: impl Into<String>) {
        self.barred.entry(cluster.to_owned()).or_insert_with(|| why.into());
    }

    /// The smallest count is kept.
    pub fn cap(&mut self, cluster: &str, replicas: u32) {
        let room = self.room.entry(cluster.to_owned()).or_insert(replicas);
        *room = replicas.min(*room);
    }
}
