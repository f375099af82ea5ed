//! What the operator does in the new control plane itself.

use std::time::Duration;

use k8s_openapi::api::{core::v1::ConfigMap, rbac::v1::ClusterRole};
use kube::{Client, api::ObjectMeta};
use towline_api::{
    cluster_set::{GLOBAL_SET, ManagedClusterSet},
    names::OPERATOR_NAMESPACE,
};
use towline_connect::{Route, with_deadline};
use towline_control::{
    Failure, Key, Manifest, Objects, Step, install,
    rbac::{self, READ, READ_WRITE, rule},
};
use towline_hub::{NAMESPACE, installation};

use super::store::HUB_USER;
use crate::site::Plot;

const HUB_ROLE: &str = "towline:hub";
/// An API server whose etcd is down keeps a request for a minute, and the status would wait as long.
/// This is still enough for a dial to fail with its own cause.
const PATIENCE: Duration = Duration::from_secs(12);

/// The version, once the server says that it is ready.
pub(super) async fn probe(client: &Client) -> Result<String, Failure> {
    let step = "reach the new API server";
    // A pod that is being replaced serves on for a moment, and says that it is shutting down.
    let request = http::Request::get("/readyz?exclude=shutdown")
        .body(Vec::new())
        .map_err(|error| Failure::new(step, error))?;
    let client = with_deadline(client, PATIENCE);
    match client.request_text(request).await.step(step) {
        // Its answer lists some fifty checks.
        Err(failure) if failure.cause.code() == Some(500) => {
            Err(Failure::new(step, "it runs, but is not ready"))
        }
        answer => answer
            .and(client.apiserver_version().await.step(step))
            .map(|version| version.git_version),
    }
}

pub(super) async fn has_global_set(client: &Client) -> Result<bool, Failure> {
    let sets = Objects::of::<ManagedClusterSet>(&with_deadline(client, PATIENCE));
    match sets.get(&Key::global(GLOBAL_SET)).await.step("read the global cluster set") {
        Err(failure) if failure.cause.is_not_found() => Ok(false),
        found => found.map(|set| set.is_some()),
    }
}

/// `groundwork` includes what is not watched: the CRDs, the namespaces and `cluster-info`.
pub(super) async fn furnish(plane: &Plot, route: &Route, groundwork: bool) -> Result<(), Failure> {
    let client = plane.client();
    let options = towline_hub::Options::default();
    plane.ensure_all(&installation::policies(&options)).await?;
    if groundwork {
        install::crds(client, &installation::crds(&options)).await?;
        for namespace in ["karmada-system", NAMESPACE, OPERATOR_NAMESPACE] {
            install::namespace(client, namespace).await?;
        }
        install::object(client, &cluster_info(route)).await?;
    }
    let hub = || rbac::subject("User", HUB_USER);
    let mut roles = installation::joining();
    roles.extend(rbac::grant(&Key::global(HUB_ROLE), installation::cluster_rules(&options), hub()));
    roles.extend(rbac::grant(
        &Key::new(NAMESPACE, HUB_ROLE),
        installation::namespace_rules(),
        hub(),
    ));
    roles.extend([for_users("view", READ), for_users("edit", READ_WRITE)]);
    plane.ensure_all(&roles).await.map(drop)
}

/// Where joining tools look for the CA. Every applicant may read it, so it names no proxy.
fn cluster_info(route: &Route) -> Manifest {
    let direct = Route::new("", route.server.clone(), route.ca.clone());
    let data = Some([("kubeconfig".into(), direct.anonymous_kubeconfig())].into());
    Manifest::of(&ConfigMap {
        metadata: Key::new("kube-public", "cluster-info").metadata(),
        data,
        ..ConfigMap::default()
    })
}

/// Adds Karmada's namespaced kinds to one of Kubernetes' own roles.
fn for_users(role: &str, verbs: &[&str]) -> Manifest {
    let labels =
        Some([(format!("rbac.authorization.k8s.io/aggregate-to-{role}"), "true".into())].into());
    let rules = vec![
        rule("policy.karmada.io", "propagationpolicies overridepolicies", verbs),
        rule("work.karmada.io", "resourcebindings", READ),
    ];
    let metadata = ObjectMeta { labels, ..Key::global(&format!("karmada-{role}")).metadata() };
    Manifest::of(&ClusterRole { metadata, rules: Some(rules), aggregation_rule: None })
}
