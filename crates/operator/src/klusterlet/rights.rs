//! A Klusterlet's accounts and roles, under OCM's names.

use std::collections::BTreeMap;

use k8s_openapi::api::rbac::v1::{AggregationRule, ClusterRole, PolicyRule};
use kube::{ResourceExt, api::ObjectMeta};
use towline_api::{
    klusterlet::Klusterlet,
    names::{self, IDENTITY_SECRET},
};
use towline_control::{
    Key, Manifest,
    rbac::{self, READ, READ_WRITE, named, rule},
};

use super::plan::Plan;
use crate::pod;

/// A ClusterRole with this label adds its rules to every agent's.
const AGGREGATE_LABEL: &str = "open-cluster-management.io/aggregate-to-work";
const RIGHTS_ANNOTATION: &str = "towline.dev/agent-rights";

/// What an agent may deliver, as its Klusterlet's annotation `towline.dev/agent-rights` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AgentRights {
    /// Any kind.
    All,
    /// OCM's list of kinds, and what labelled ClusterRoles add to it.
    Restricted,
}

impl AgentRights {
    /// Without the annotation an agent is restricted, so that no upgrade or takeover widens its rights.
    pub(super) fn of(klusterlet: &Klusterlet) -> Result<Self, String> {
        match klusterlet.annotations().get(RIGHTS_ANNOTATION).map(String::as_str) {
            Some("all") => Ok(Self::All),
            Some("restricted") | None => Ok(Self::Restricted),
            Some(other) => Err(format!(
                "the annotation {RIGHTS_ANNOTATION} is {other:?}, not all or restricted"
            )),
        }
    }

    pub fn set_on(self, klusterlet: &mut Klusterlet) {
        let value = match self {
            Self::All => "all",
            Self::Restricted => "restricted",
        };
        klusterlet.annotations_mut().insert(RIGHTS_ANNOTATION.into(), value.into());
    }
}

/// The Klusterlet that `join` makes for a new cluster, before its flags change anything.
pub fn for_new_cluster(cluster: &str) -> Klusterlet {
    let mut klusterlet = Klusterlet::new("klusterlet", Default::default());
    klusterlet.spec.cluster_name = cluster.to_owned();
    klusterlet.spec.deploy_option.mode = "Singleton".into();
    AgentRights::All.set_on(&mut klusterlet);
    klusterlet
}

/// The account, roles and bindings that the operator makes for an agent that is not hosted.
pub fn agent_rbac(klusterlet: &Klusterlet) -> Result<Vec<Manifest>, String> {
    let plan = Plan::of(klusterlet)?;
    Ok([managed_rights(&plan), pod_rights(&plan)].concat())
}

/// The agent's account on the cluster that it manages, and what it may do there.
pub(super) fn managed_rights(plan: &Plan) -> Vec<Manifest> {
    let layout = &plan.layout;
    let (account, work) = (layout.managed_account(), "work.open-cluster-management.io");
    let name = |suffix: &str| format!("open-cluster-management:{}-{suffix}", layout.name);
    let reporting = vec![
        rule("", "nodes pods", READ),
        rule("", "namespaces", &[READ, &["create", "update", "patch"]].concat()),
        rule("cluster.open-cluster-management.io", "clusterclaims", READ),
        rule("about.k8s.io", "clusterproperties", READ),
        rule("apiextensions.k8s.io", "customresourcedefinitions", &["get"]),
    ];
    let addons = vec![rule("", "secrets", READ_WRITE), rule("coordination.k8s.io", "leases", READ)];
    let records = vec![
        rule(work, "appliedmanifestworks", READ_WRITE),
        rule(
            work,
            "appliedmanifestworks/status appliedmanifestworks/finalizers",
            &["update", "patch"],
        ),
        rule("authorization.k8s.io", "subjectaccessreviews", &["create"]),
        rule("", "serviceaccounts", &["impersonate"]),
    ];
    let delivery = vec![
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
    ];
    let aggregated = BTreeMap::from([(AGGREGATE_LABEL.to_owned(), "true".to_owned())]);
    let execution = ClusterRole {
        metadata: ObjectMeta {
            labels: Some(aggregated.clone()),
            ..Key::global(&name("work:execution")).metadata()
        },
        rules: Some(delivery),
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
    for (suffix, rules) in [
        ("registration:agent", reporting),
        ("registration:addon-management", addons),
        ("work:agent", records),
    ] {
        all.extend(rbac::grant(&Key::global(&name(suffix)), rules, rbac::account(&account)));
    }
    if plan.rights == AgentRights::All {
        let role = Key::global(&name("work:any-kind"));
        all.extend(rbac::grant(&role, any_kind(), rbac::account(&account)));
    }
    all
}

/// What the pod may do beside itself. For a hosted agent that is all that it may do on that
/// cluster, so it names each object.
pub(super) fn pod_rights(plan: &Plan) -> Vec<Manifest> {
    let (layout, account) = (&plan.layout, plan.layout.pod_account());
    let (notes, report) = (names::notes_secret(IDENTITY_SECRET), layout.connection_report().name);
    let bootstraps: Vec<_> = plan.bootstrap_secrets.iter().map(String::as_str).collect();
    let mut rules = vec![
        named(rule("", "namespaces", &["get"]), &[&layout.agent_namespace]),
        rule("", "secrets", &["create"]),
        named(rule("", "secrets", READ), &bootstraps),
        named(rule("", "secrets", &[READ, &["patch"]].concat()), &[IDENTITY_SECRET, &notes]),
        named(rule("", "configmaps", &[READ, &["create", "patch"]].concat()), &[&report]),
    ];
    rules.extend(rbac::election(&names::agent_lease(IDENTITY_SECRET)));
    let role = Key::new(
        &layout.agent_namespace,
        &format!("open-cluster-management:management:{}-registration:agent", layout.name),
    );
    let own_account = layout.is_hosted.then(|| pod::account(&account));
    own_account.into_iter().chain(rbac::grant(&role, rules, rbac::account(&account))).collect()
}

/// This role must not have the aggregation label, or it would widen the cluster's other agents too.
fn any_kind() -> Vec<PolicyRule> {
    vec![rule("*", "*", &["*"])]
}

#[cfg(test)]
mod tests {
    use super::*;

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
        klusterlet.annotations_mut().insert(RIGHTS_ANNOTATION.into(), "All".into());
        assert!(agent_rbac(&klusterlet).unwrap_err().contains("not all or restricted"));
    }
}
