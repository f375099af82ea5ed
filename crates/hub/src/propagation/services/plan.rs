//! Whom a MultiClusterService asks, what each consumer gets, and how that stands.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;
use towline_api::{
    Condition,
    binding::{FULLY_APPLIED, ResourceBinding, SCHEDULED},
    multi_cluster_service::{MultiClusterService, SERVICE_APPLIED, SLICES_DISPATCHED},
    query::{ClusterQuery, MAX_ENDPOINTS, NamespacedName, QuerySpec},
    work::{Manifest, ManifestWorkSpec},
};
use towline_control::{Failure, Key};
use towline_schedule::propagation::{Member, find};

use super::slices::{self, Slices};
use crate::propagation::{queries::store, side_works, work::Work};

/// All of a Service's slices travel in one work, which must stay small enough to store.
const MAX_ENDPOINTS_IN_ALL: usize = 4000;
/// Every consumer's work has a slice for each provider that has endpoints.
const MAX_PROVIDERS: usize = 100;

/// Each map is by cluster.
pub(in crate::propagation) struct Snapshot<'a> {
    pub(in crate::propagation) object: &'a MultiClusterService,
    /// The hub's Service.
    pub(in crate::propagation) service: &'a Value,
    pub(in crate::propagation) service_works: &'a BTreeMap<String, Arc<Work>>,
    pub(in crate::propagation) slice_works: &'a BTreeMap<String, Arc<Work>>,
    pub(in crate::propagation) queries: &'a BTreeMap<String, Arc<ClusterQuery>>,
    pub(in crate::propagation) members: &'a [Member],
}

pub(in crate::propagation) struct Provided {
    pub(in crate::propagation) slices: Slices,
    /// Why these are not all of its endpoints.
    pub(in crate::propagation) trouble: Option<String>,
}

pub(in crate::propagation) fn query_name(service: &Key) -> String {
    store::name_for("endpoints", service)
}

impl Snapshot<'_> {
    /// The clusters that have our copy of the Service. One that has its own of that name must neither
    /// give away its endpoints nor get others.
    fn clusters(&self) -> impl Iterator<Item = &String> {
        let takes_part =
            |cluster| self.queries.contains_key(cluster) || self.slice_works.contains_key(cluster);
        let has_copy = move |cluster, work: &Work| {
            !work.answers.is_null() || (work.is_copy_unreadable && takes_part(cluster))
        };
        self.service_works
            .iter()
            .filter(move |(cluster, work)| has_copy(*cluster, work) && !work.meta.is_terminating)
            .map(|(cluster, _)| cluster)
    }

    fn providers(&self) -> impl Iterator<Item = &String> {
        self.clusters().filter(|cluster| self.object.spec.has_provider(cluster))
    }

    pub(super) fn questions(&self) -> BTreeMap<String, QuerySpec> {
        let Key { namespace, name } = Key::of(self.object);
        let mut spec = QuerySpec::default();
        spec.service = Some(NamespacedName { namespace, name });
        self.providers().map(|cluster| (cluster.clone(), spec.clone())).collect()
    }

    /// A provider that is down keeps its last endpoints, since its pods may well serve.
    pub(in crate::propagation) fn provided(&self) -> BTreeMap<&String, Provided> {
        let status = |cluster: &String| self.queries.get(cluster)?.status.as_ref();
        let groups = |cluster: &String| status(cluster)?.endpoints.as_deref();
        let busy = self.providers().filter(|it| groups(it).is_some_and(|all| !all.is_empty()));
        let used: BTreeSet<_> = busy.take(MAX_PROVIDERS).collect();
        let share = (MAX_ENDPOINTS_IN_ALL / used.len().max(1)).min(MAX_ENDPOINTS);
        let provided = |cluster: &String| {
            let most = if used.contains(cluster) { share } else { 0 };
            let slices = slices::of_provider(
                self.service,
                cluster,
                groups(cluster).unwrap_or_default(),
                most,
            );
            let trouble = match status(cluster) {
                _ if !find(self.members, cluster).is_some_and(Member::answers_queries) => {
                    Some("its agent is OCM's or an earlier one, and reports no endpoints".into())
                }
                None => Some("it has not reported its endpoints yet".into()),
                Some(status) if !status.error.is_empty() => {
                    Some(format!("its agent says: {}", status.error))
                }
                Some(_) if slices.left_out > 0 && most == 0 => {
                    Some(format!("it is over the limit of {MAX_PROVIDERS} providers"))
                }
                Some(_) if slices.left_out > 0 => Some(format!(
                    "{} of its endpoints are invalid, or over its limit of {most}",
                    slices.left_out
                )),
                Some(_) => None,
            };
            Provided { slices, trouble }
        };
        self.providers().map(|cluster| (cluster, provided(cluster))).collect()
    }

    /// A consumer for which the others have no endpoint gets no work.
    pub(super) fn works(
        &self,
        provided: &BTreeMap<&String, Provided>,
    ) -> serde_json::Result<BTreeMap<String, ManifestWorkSpec>> {
        let mut manifests = Vec::new();
        for (provider, Provided { slices, .. }) in provided {
            for slice in &slices.manifests {
                manifests.push((*provider, Manifest::new(slice)?));
            }
        }
        let work = |consumer: &String| {
            let others = manifests.iter().filter(|(provider, _)| *provider != consumer);
            let mut spec = ManifestWorkSpec::default();
            spec.workload.manifests = others.map(|(_, manifest)| manifest.clone()).collect();
            (!spec.workload.manifests.is_empty()).then(|| (consumer.clone(), spec))
        };
        Ok(self
            .clusters()
            .filter(|it| self.object.spec.has_consumer(it))
            .filter_map(work)
            .collect())
    }
}

fn outcome(type_: &str, trouble: Option<String>, success: &str) -> Condition {
    let reason = format!("{type_}{}", if trouble.is_none() { "Succeed" } else { "Failed" });
    Condition::new(type_, trouble.is_none(), &reason, trouble.as_deref().unwrap_or(success))
}

pub(super) fn without_service(why: &str) -> [Condition; 2] {
    [SERVICE_APPLIED, SLICES_DISPATCHED].map(|type_| outcome(type_, Some(why.to_owned()), ""))
}

pub(super) fn service_applied(
    snapshot: &Snapshot<'_>,
    binding: Option<&ResourceBinding>,
) -> Condition {
    let spec = &snapshot.object.spec;
    let status = binding.and_then(|binding| binding.status.as_ref());
    let of_binding = [SCHEDULED, FULLY_APPLIED].into_iter().find_map(|type_| {
        let Some(condition) = status.and_then(|status| status.conditions.get(type_)) else {
            return Some("The Service has not been scheduled yet.".to_owned());
        };
        (condition.status != true.into()).then(|| condition.message.clone())
    });
    let mut named = spec.provider_clusters.iter().chain(&spec.consumer_clusters);
    let absent = named.find(|it| !snapshot.service_works.contains_key(&it.name)).map(|it| {
        let why = if find(snapshot.members, &it.name).is_some() {
            "it is tainted or down"
        } else {
            "there is no such cluster"
        };
        format!("The Service is not on {}: {why}.", it.name)
    });
    outcome(
        SERVICE_APPLIED,
        of_binding.or(absent),
        "The Service is on every provider and consumer.",
    )
}

pub(super) fn slices_dispatched<'a>(
    provided: &BTreeMap<&String, Provided>,
    consumers: impl Iterator<Item = &'a String>,
    works: &BTreeMap<String, Arc<Work>>,
    write_failure: Option<&Failure>,
) -> Condition {
    let of_providers = provided
        .iter()
        .filter_map(|(cluster, it)| Some(format!("Provider {cluster}: {}.", it.trouble.as_ref()?)));
    let of_consumers = consumers.filter_map(|cluster| {
        Some(format!("Consumer {cluster}: {}.", side_works::trouble(works.get(cluster))?))
    });
    let none = provided.is_empty().then(|| "No provider has the Service yet.".to_owned());
    let of_hub = write_failure.map(|failure| format!("The hub {failure}."));
    let troubles: Vec<_> =
        of_hub.into_iter().chain(of_providers).chain(of_consumers).chain(none).collect();
    let more = if troubles.len() > 1 {
        format!(" {} more problem(s) are not named.", troubles.len() - 1)
    } else {
        String::new()
    };
    let trouble = troubles.first().map(|first| format!("{first}{more}"));
    let has_endpoints = provided.values().any(|it| it.slices.endpoints > 0);
    let success = if has_endpoints {
        "Every consumer has the other providers' endpoints."
    } else {
        "No provider has an endpoint that serves."
    };
    outcome(SLICES_DISPATCHED, trouble, success)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    /// The work of a Service, whose copy has this status of `Available`.
    fn service_work(available: &str) -> Arc<Work> {
        let manifest = json!({"conditions": [{"type": "Available", "status": available}]});
        let status = json!({"resourceStatus": {"manifests": [manifest]}});
        Arc::new(Work::read(json!({"metadata": {"generation": 1}, "status": status})).unwrap())
    }

    /// Each cluster is given as the `Available` of its copy, and whether it has reported an endpoint.
    fn endpoints_by_provider(clusters: &[(&str, bool)]) -> Vec<usize> {
        let endpoints = json!([{"address": "10.0.0.1", "serving": true}]);
        let groups = json!([{"ports": [{"port": 80}], "endpoints": endpoints}]);
        let query = json!({"metadata": {}, "spec": {}, "status": {"endpoints": groups}});
        let query = Arc::new(from_value::<ClusterQuery>(query).unwrap());
        let mut service_works = BTreeMap::new();
        let mut queries = BTreeMap::new();
        for (number, (available, has_reported)) in clusters.iter().enumerate() {
            let name = format!("shop-{number:03}");
            service_works.insert(name.clone(), service_work(available));
            queries.extend(has_reported.then(|| (name, query.clone())));
        }
        let snapshot = Snapshot {
            object: &MultiClusterService::default(),
            service: &json!({"metadata": {"name": "web"}, "spec": {"ports": [{"port": 80}]}}),
            service_works: &service_works,
            slice_works: &BTreeMap::new(),
            queries: &queries,
            members: &[],
        };
        snapshot.provided().values().map(|it| it.slices.endpoints).collect()
    }

    #[test]
    fn a_copy_that_cannot_be_read_keeps_its_part_but_gains_none() {
        assert_eq!(endpoints_by_provider(&[("Unknown", true)]), [1]);
        assert_eq!(endpoints_by_provider(&[("Unknown", false), ("False", true)]), [0; 0]);
    }

    #[test]
    fn only_providers_with_endpoints_count_toward_their_limit() {
        let clusters = [vec![("True", false)], vec![("True", true); MAX_PROVIDERS + 1]].concat();
        let expected = [vec![0], vec![1; MAX_PROVIDERS], vec![0]].concat();
        assert_eq!(endpoints_by_provider(&clusters), expected);
    }
}
