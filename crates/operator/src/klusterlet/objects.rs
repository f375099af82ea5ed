//! A Klusterlet's Deployment and the places of its objects, under OCM's names.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::HostAlias;
use towline_api::{connection::HubConnection, klusterlet::KlusterletSpec, names::IDENTITY_SECRET};
use towline_control::{Key, Manifest};

use super::{Layout, hosted::DERIVED_SECRET, plan::Plan};
use crate::pod::{self, Program, Setting};

const MOUNT: &str = "/spoke/config";

impl Layout {
    pub fn deployment(&self) -> Key {
        Key::new(&self.agent_namespace, &format!("{}-agent", self.name))
    }

    /// Where the agent says how its way to the hub looks.
    pub fn connection_report(&self) -> Key {
        Key::new(&self.agent_namespace, &HubConnection::config_map(IDENTITY_SECRET))
    }

    /// The agent's account on the cluster that it manages.
    pub fn managed_account(&self) -> Key {
        Key::new(&self.managed_namespace, &format!("{}-work-sa", self.name))
    }

    pub(super) fn pod_account(&self) -> Key {
        Key { namespace: self.agent_namespace.clone(), ..self.managed_account() }
    }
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
