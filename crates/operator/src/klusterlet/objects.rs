//! A Klusterlet's accounts, roles and Deployment, under OCM's names.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    core::v1::HostAlias,
    rbac::v1::{AggregationRule, ClusterRole},
};
use kube::api::ObjectMeta;
use towline_api::{
    connection::HubConnection,
    klusterlet::KlusterletSpec,
    names::{self, IDENTITY_SECRET},
};
use towline_control::{
    Key, Manifest,
    rbac::{self, READ, READ_WRITE, named, rule},
};

use super::{Layout, hosted::DERIVED_SECRET, plan::Plan};
use crate::pod::{self, Program, Setting};

/// A ClusterRole with this label adds its rules to every agent's.
const AGGREGATE_LABEL: &str = "open-cluster-management.io/aggregate-to-work";
const MOUNT: &str = "/spoke/config";

impl Layout {
    pub fn deployment(&self) -> Key {
        Key::new(&self.agent_namespace, &format!("{}-agent", self.name))
    }

    /// Where the agent says how its way to the hub looks.
    pub fn connection_report(&self) -> Key {
        Key::new(&self.agent_namespace, &HubConnection::config_map(IDENTITY_SECRET))
    }

    pub(super) fn managed_account(&self) -> Key {
        Key::new(&self.managed_namespace, &format!("{}-work-sa", self.name))
    }

    fn pod_account(&self) -> Key {
        Key { namespace: self.agent_namespace.clone(), ..self.managed_account() }
    }
}

/// The agent's account on the cluster that it manages, and what it may do there.
pub(super) fn managed_rights(layout: &Layout) -> Vec<Manifest> {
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

/// `mounted` stands for what a hosted agent reads of its kubeconfig only when it starts.
pub(super) fn deployment(
    plan: &Plan,
    spec: &KlusterletSpec,
    setting: &Setting,
    mounted: Option<String>,
) -> Manifest {
    let remote = mounted.iter().map(|_| format!("--spoke-kubeconfig={MOUNT}/kubeconfig"));
    let program = Program {
        key: plan.layout.deployment(),
        selector: BTreeMap::from([("app".into(), "klusterlet-agent".into())]),
        args: ["agent".into()]
            .into_iter()
            .chain(plan.flags.iter().cloned())
            .chain(remote)
            .collect(),
        account: &plan.layout.pod_account().name,
        setting,
    };
    let mut pod = program.pod(&spec.node_placement, &spec.resource_requirement);
    pod.priority_class_name =
        Some(spec.priority_class_name.clone()).filter(|name| !name.is_empty());
    pod.host_aliases = spec
        .hub_api_server_host_alias
        .clone()
        .map(|alias| vec![HostAlias { ip: alias.ip, hostnames: Some(vec![alias.hostname]) }]);
    if mounted.is_some() {
        pod::mount_secret(&mut pod, "managed-cluster", DERIVED_SECRET, MOUNT);
    }
    let mut deployment = program.deployment(1, pod);
    if let Some(digest) = mounted {
        pod::roll_on(&mut deployment.spec.get_or_insert_default().template, digest);
    }
    Manifest::of(&deployment)
}
