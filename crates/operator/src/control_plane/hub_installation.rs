//! Installs what the hub needs in the new API server: policies, CRDs, namespaces and roles.

use std::time::Instant;

use k8s_openapi::api::{core::v1::ConfigMap, rbac::v1::ClusterRole};
use kube::{Client, api::ObjectMeta};
use towline_access::installation::hub_rules;
use towline_api::names::OPERATOR_NAMESPACE;
use towline_connect::Route;
use towline_control::{
    Failure, Key, Manifest, install, lock,
    rbac::{self, READ, READ_WRITE, rule},
};
use towline_hub::{NAMESPACE, Options, installation};

use super::{cert_store::HUB_USER, instance::Instance, readiness};
use crate::{cluster::OwnedObjects, context::RESYNC};

const HUB_ROLE: &str = "towline:hub";

/// `inside` are the owner's objects in the new API server, which is at `route`.
pub(super) async fn install(
    instance: &Instance<'_>,
    inside: &OwnedObjects,
    route: &Route,
) -> Result<(), Failure> {
    let options = Options::default();
    let last_full_install = lock(instance.remembered).last_full_install;
    let is_resync_due = last_full_install.is_none_or(|time| time.elapsed() > RESYNC);
    // Without the global set, the hub has not run yet or etcd has lost its data.
    let is_full = is_resync_due || !readiness::has_global_set(inside.client()).await?;

    inside.ensure_all(&installation::policies(&options)).await?;
    if is_full {
        install_unwatched_objects(inside.client(), route, &options).await?;
    }
    inside.ensure_all(&roles(&options)).await?;
    if is_full {
        lock(instance.remembered).last_full_install = Some(Instant::now());
    }
    Ok(())
}

async fn install_unwatched_objects(
    client: &Client,
    route: &Route,
    options: &Options,
) -> Result<(), Failure> {
    install::crds(client, &installation::crds(options)).await?;
    for namespace in ["karmada-system", NAMESPACE, OPERATOR_NAMESPACE] {
        install::namespace(client, namespace).await?;
    }
    install::object(client, &cluster_info(route)).await?;
    Ok(())
}

fn roles(options: &Options) -> Vec<Manifest> {
    let grant = |key: Key, rules| rbac::grant(&key, rules, rbac::subject("User", HUB_USER));
    let mut roles = installation::joining();
    let rules = [installation::cluster_rules(options), hub_rules()].concat();
    roles.extend(grant(Key::global(HUB_ROLE), rules));
    roles.extend(grant(Key::new(NAMESPACE, HUB_ROLE), installation::namespace_rules()));
    roles.push(aggregated_role("view", READ));
    roles.push(aggregated_role("edit", READ_WRITE));
    roles
}

/// Joining tools look here for the CA. Any cluster that asks to join may read it, so it names no proxy.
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
fn aggregated_role(role: &str, verbs: &[&str]) -> Manifest {
    let labels =
        Some([(format!("rbac.authorization.k8s.io/aggregate-to-{role}"), "true".into())].into());
    let rules = vec![
        rule("policy.karmada.io", "propagationpolicies overridepolicies", verbs),
        rule("work.karmada.io", "resourcebindings", READ),
        rule("policy.karmada.io", "federatedresourcequotas", READ),
        rule("autoscaling.karmada.io", "federatedhpas cronfederatedhpas", verbs),
    ];
    let metadata = ObjectMeta { labels, ..Key::global(&format!("karmada-{role}")).metadata() };
    Manifest::of(&ClusterRole { metadata, rules: Some(rules), aggregation_rule: None })
}
