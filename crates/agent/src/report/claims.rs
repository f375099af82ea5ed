//! The facts that the cluster states about itself.

use std::collections::BTreeMap;

use kube::Client;
use serde_json::Value;
use towline_api::cluster::{ClusterClaim, ManagedClusterStatus, ReportedClaim};
use towline_control::{Cache, Objects, Queue, Scope};

use crate::ClaimOptions;

const RESERVED: [&str; 4] = [
    "id.k8s.io",
    "kubeversion.open-cluster-management.io",
    "platform.open-cluster-management.io",
    "product.open-cluster-management.io",
];

pub(super) struct Claims<'a> {
    options: &'a ClaimOptions,
    claims: Cache<String>,
    properties: Option<Cache<String>>,
}

impl<'a> Claims<'a> {
    pub(super) fn watch(
        local: &Client,
        options: &'a ClaimOptions,
        queue: &Queue<&'static str>,
    ) -> Self {
        let watch = |objects| {
            let value =
                |claim: Value| Some(claim["spec"]["value"].as_str().unwrap_or_default().to_owned());
            let cache = Cache::start(
                objects,
                Scope::labels("!open-cluster-management.io/spoke-only"),
                value,
            );
            super::wake(queue, &cache);
            cache
        };
        let properties = options
            .properties
            .then(|| watch(Objects::new(local, "about.k8s.io", "v1alpha1", "clusterproperties")));
        Self { options, claims: watch(Objects::of::<ClusterClaim>(local)), properties }
    }

    pub(super) async fn report(&self, status: &mut ManagedClusterStatus) {
        if let Some(properties) = &self.properties {
            // Its CRD may not be installed, which must not hold the claims back.
            properties.is_current().await;
        }
        if self.claims.is_current().await {
            // Collected last, a property wins over a claim of its name.
            let all = [&self.claims].into_iter().chain(&self.properties).flat_map(Cache::all);
            status.cluster_claims = choose(
                all.map(|(key, value)| (key.name, value.to_string())).collect(),
                self.options,
            );
        }
    }
}

/// Reserved claims, then as many others as are allowed, each by name.
fn choose(claims: BTreeMap<String, String>, options: &ClaimOptions) -> Vec<ReportedClaim> {
    // One value that the hub's schema refuses would block the whole status.
    let valid = claims.into_iter().filter(|(_, value)| (1..=1024).contains(&value.chars().count()));
    let (reserved, custom): (Vec<_>, Vec<_>) =
        valid.map(|(name, value)| ReportedClaim { name, value }).partition(|claim| {
            RESERVED.contains(&&*claim.name)
                || options.reserved_suffixes.iter().any(|suffix| claim.name.ends_with(suffix))
        });
    reserved.into_iter().chain(custom.into_iter().take(options.max_custom)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reserved_claims_come_first_and_are_never_cut() {
        let options = ClaimOptions {
            max_custom: 2,
            reserved_suffixes: vec![".corp".into()],
            properties: false,
        };
        let claims =
            [("a", ""), ("b", "1"), ("c", "1"), ("d", "1"), ("id.k8s.io", "1"), ("z.corp", "1")];
        let chosen =
            choose(claims.map(|(name, value)| (name.into(), value.into())).into(), &options);
        assert_eq!(
            chosen.iter().map(|claim| &claim.name).collect::<Vec<_>>(),
            ["id.k8s.io", "z.corp", "b", "c"]
        );
    }
}
