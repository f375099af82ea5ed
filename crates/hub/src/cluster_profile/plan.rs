//! What a cluster's profile says.

use std::collections::BTreeMap;

use kube::ResourceExt;
use towline_api::{
    Condition,
    cluster::{AVAILABLE, JOINED, ManagedCluster},
    cluster_profile::{
        self, ClusterProfile, ClusterProfileSpec, ClusterProfileStatus, MANAGER, MANAGER_LABEL,
        ProfileManager, Property,
    },
    cluster_set,
    names::CLUSTER_NAME_LABEL,
};
use towline_control::Key;

const MAX_NAME_CHARS: usize = 253;
const MAX_VALUE_CHARS: usize = 1024;

pub(super) fn new_profile(key: &Key, cluster: &ManagedCluster) -> ClusterProfile {
    let cluster_manager = ProfileManager { name: MANAGER.into() };
    let spec = ClusterProfileSpec { display_name: key.name.clone(), cluster_manager };
    let mut metadata = key.metadata();
    metadata.labels = Some(labels(cluster));
    ClusterProfile { metadata, spec, status: None }
}

pub(super) fn labels(cluster: &ManagedCluster) -> BTreeMap<String, String> {
    let set = cluster.labels().get(cluster_set::SET_LABEL).cloned().unwrap_or_default();
    let labels = [
        (MANAGER_LABEL, MANAGER.into()),
        (CLUSTER_NAME_LABEL, cluster.name_any()),
        (cluster_profile::SET_LABEL, set),
    ];
    labels.map(|(key, value)| (key.to_owned(), value)).into()
}

/// Others' conditions and access providers stay as they are.
pub(super) fn status(
    stored: &ClusterProfileStatus,
    cluster: &ManagedCluster,
    now: jiff::Timestamp,
) -> ClusterProfileStatus {
    let reported = cluster.status.clone().unwrap_or_default();
    let mut status = stored.clone();
    status.version.kubernetes = reported.version.kubernetes;
    // One claim that the profile's schema refuses would keep the cluster's health out of it too.
    let fits = |text: &str, most| (1..=most).contains(&text.chars().count());
    let claims = reported.cluster_claims.into_iter();
    let claims = claims
        .filter(|claim| fits(&claim.name, MAX_NAME_CHARS) && fits(&claim.value, MAX_VALUE_CHARS));
    status.properties = claims
        .map(|it| Property { name: it.name, value: it.value, last_observed_time: None })
        .collect();
    for (source, type_) in [(AVAILABLE, "ControlPlaneHealthy"), (JOINED, "Joined")] {
        if let Some(own) = reported.conditions.get(source) {
            status
                .conditions
                .set(Condition::new(type_, own.status, &own.reason, &own.message), now);
        }
    }
    status
}
