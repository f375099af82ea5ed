//! A Klusterlet's accounts and roles, under OCM's names.

use std::collections::BTreeMap;

use k8s_openapi::api::rbac::v1::{AggregationRule, ClusterRole, PolicyRule};
use kube::api::ObjectMeta;
use towline_api::{
    klusterlet::Klusterlet,
    names::{self, IDENTITY_SECRET},
};
use towline_control::{
    Key, Manifest,
    rbac::{self, READ, READ_WRITE, named, rule},
};

use super::{error::InvalidKlusterlet, plan::Plan, rights::AgentRights};
use crate::pod;

/// A ClusterRole with this label adds its rules to every agent's.
const AGGREGATE_LABEL: &str = "open-cluster-management.io/aggregate-to-work";

/// The account, roles and bindings that the operator makes for an agent that is not hosted.
pub fn agent_rbac(klusterlet: &Klusterlet) -> Result<Vec<Manifest>, InvalidKlusterlet> {
    let plan = Plan::new(klusterlet)?;
    Ok([managed_cluster_rbac(&plan), pod_rbac(&plan)].concat())
}

/// The agent's account on the cluster that it manages, and what it may do there.
pub(super) fn managed_cluster_rbac(plan: &Plan<'_>) -> Vec<Manifest> {
    let layout = &plan.layout;
    let account = layout.managed_account();
    let name = |suffix: &str| format!("open-cluster-management:{}-{suffix}", layout.name);
    let aggregated = BTreeMap::from([(AGGREGATE_LABEL.to_owned(), "true".to_owned())]);
    let execution = ClusterRole {
        metadata: ObjectMeta {
            labels: Some(aggregated.clone()),
            ..Key::global(&name("work:execution")).metadata()
        },
        rules: Some(restricted_delivery_rules()),
        aggregation_rule: None,
    };
    let aggregate = ClusterRole {
        metadata: Key::global(&name("work:aggregate")).metadata(),
        aggregation_rule: Some(AggregationRule {
            cluster_role_selectors: Some(vec![pod::label_selector(&aggregated)]),
        }),
        rules: None,
    };
    let bind = |suffix, role: &str| {
        Manifest::of(&rbac::cluster_binding(&name(suffix), role, rbac::account(&account)))
    };
    let mut all = vec![
        pod::account(&account),
        Manifest::of(&execution),
        Manifest::of(&aggregate),
        bind("work:aggregate", &name("work:aggregate")),
        bind("work:execution-admin", "admin"),
    ];
    let grant = |suffix: &str, rules| {
        rbac::grant(&Key::global(&name(suffix)), rules, rbac::account(&account))
    };
    all.extend(grant("registration:agent", reporting_rules()));
    all.extend(grant("registration:addon-management", addon_rules()));
    all.extend(grant("work:agent", work_rules()));
    if plan.has_consent {
        all.extend(grant("access:agent", towline_access::installation::agent_rules()));
    }
    if plan.rights == AgentRights::All {
        // This role must not have the aggregation label, or it would widen the cluster's other
        // agents too.
        all.extend(grant("work:any-kind", vec![rule("*", "*", &["*"])]));
    }
    all
}

/// What the pod may do in its own namespace. A hosted agent may do nothing else on that cluster, so
/// the rules name each object.
pub(super) fn pod_rbac(plan: &Plan<'_>) -> Vec<Manifest> {
    let layout = &plan.layout;
    let notes = names::notes_secret(IDENTITY_SECRET);
    let report = layout.connection_report().name;
    let saved_works = names::saved_works_secrets(IDENTITY_SECRET);
    let saved_works: Vec<_> = saved_works.iter().map(String::as_str).collect();
    let bootstraps: Vec<_> = plan.bootstrap_secrets.iter().map(String::as_str).collect();
    let mut rules = vec![
        named(rule("", "namespaces", &["get"]), &[&layout.agent_namespace]),
        rule("", "secrets", &["create"]),
        named(rule("", "secrets", READ), &bootstraps),
        named(rule("", "secrets", &[READ, &["patch"]].concat()), &[IDENTITY_SECRET, &notes]),
        named(rule("", "secrets", &["get", "patch"]), &saved_works),
        named(rule("", "configmaps", &[READ, &["create", "patch"]].concat()), &[&report]),
    ];
    rules.extend(rbac::election(&names::agent_lease(IDENTITY_SECRET)));
    let role = Key::new(
        &layout.agent_namespace,
        &format!("open-cluster-management:management:{}-registration:agent", layout.name),
    );
    let account = layout.pod_account();
    let mut all = Vec::new();
    if layout.is_hosted {
        all.push(pod::account(&account));
        all.push(Manifest::of(&hosted_addons_role(&layout.name)));
    }
    all.extend(rbac::grant(&role, rules, rbac::account(&account)));
    all
}

/// What the agent needs in the namespace of a hosted add-on. Nothing binds it, since only the hosting
/// cluster's administrator can say which Secrets the agent may read.
fn hosted_addons_role(klusterlet: &str) -> ClusterRole {
    let mut rules = addon_rules();
    rules.push(rule("apps", "deployments daemonsets statefulsets", &["list", "patch"]));
    let key = Key::global(&format!("open-cluster-management:{klusterlet}:hosted-addons"));
    ClusterRole { metadata: key.metadata(), rules: Some(rules), aggregation_rule: None }
}

fn reporting_rules() -> Vec<PolicyRule> {
    vec![
        rule("", "nodes pods", READ),
        rule("", "namespaces", &[READ, &["create", "update", "patch"]].concat()),
        rule("cluster.open-cluster-management.io", "clusterclaims", READ),
        rule("about.k8s.io", "clusterproperties", READ),
        rule("apiextensions.k8s.io", "customresourcedefinitions", &["get"]),
        // These answer the hub's queries.
        rule("*", "*/scale", &["get"]),
        rule("metrics.k8s.io", "pods", &["list"]),
        rule("custom.metrics.k8s.io", "*", &["get", "list"]),
        rule("discovery.k8s.io", "endpointslices", READ),
    ]
}

fn addon_rules() -> Vec<PolicyRule> {
    vec![rule("", "secrets", READ_WRITE), rule("coordination.k8s.io", "leases", READ)]
}

fn work_rules() -> Vec<PolicyRule> {
    let work = "work.open-cluster-management.io";
    vec![
        rule(work, "appliedmanifestworks", READ_WRITE),
        rule(
            work,
            "appliedmanifestworks/status appliedmanifestworks/finalizers",
            &["update", "patch"],
        ),
        rule("authorization.k8s.io", "subjectaccessreviews", &["create"]),
        rule("", "serviceaccounts", &["impersonate"]),
    ]
}

/// What every agent may deliver, besides what the `admin` role allows.
fn restricted_delivery_rules() -> Vec<PolicyRule> {
    vec![
        rule("", "namespaces", READ_WRITE),
        rule("apiextensions.k8s.io", "customresourcedefinitions", READ_WRITE),
        rule(rbac::GROUP, "clusterroles clusterrolebindings roles rolebindings", READ_WRITE),
        rule(rbac::GROUP, "clusterroles roles", &["escalate", "bind"]),
        rule("scheduling.k8s.io", "priorityclasses", READ_WRITE),
        rule(
            "admissionregistration.k8s.io",
            "mutatingwebhookconfigurations validatingwebhookconfigurations",
            READ_WRITE,
        ),
        rule("cluster.open-cluster-management.io", "clusterclaims", READ_WRITE),
        rule("monitoring.coreos.com", "servicemonitors", READ_WRITE),
        rule("oauth.openshift.io", "oauthclients", READ_WRITE),
    ]
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;

    use super::*;
    use crate::klusterlet::rights::for_new_cluster;

    fn roles_for_any_kind(klusterlet: &Klusterlet) -> Vec<Manifest> {
        let mut all = agent_rbac(klusterlet).unwrap();
        all.retain(|manifest| manifest.body["rules"][0]["resources"][0] == "*");
        all
    }

    #[test]
    fn only_the_annotation_widens_an_agent_and_only_that_agent() {
        let mut klusterlet = for_new_cluster("edge");
        let wide = roles_for_any_kind(&klusterlet);
        assert_eq!(wide.len(), 1);
        assert!(wide[0].body["metadata"]["labels"].is_null());

        AgentRights::Restricted.set_on(&mut klusterlet);
        assert_eq!(roles_for_any_kind(&klusterlet), []);
        klusterlet.metadata.annotations = None;
        assert_eq!(roles_for_any_kind(&klusterlet), []);
        klusterlet.annotations_mut().insert("towline.dev/agent-rights".into(), "All".into());
        assert!(agent_rbac(&klusterlet).unwrap_err().to_string().contains("not all or restricted"));
    }
}
