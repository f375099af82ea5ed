//! Who a template add-on is on the hub, and what it is bound to. All of it follows from the template
//! and the cluster's name, and nothing from a status that the cluster can write.

use std::collections::HashSet;

use k8s_openapi::api::rbac::v1::{RoleBinding, RoleRef};
use towline_api::{
    addon::{
        self, CLUSTER_LABEL, ClientSubject, CustomSignerRegistration, Driver,
        KubeClientRegistration, Registration, RegistrationType, SignerSubject,
    },
    addon_template::{
        CredentialType, CustomSignerSpec, HubPermission, PermissionType, RegistrationSpec,
    },
    names::service_account_user,
    names::{ADDON_NAME_LABEL, is_dns_label},
};
use towline_control::{Key, rbac};

use super::RenderError;

/// Every binding that a template gives has this label, with no value.
pub(crate) const TEMPLATE_LABEL: &str = "open-cluster-management.io/addon-template-name";

pub(super) fn check(registrations: &[RegistrationSpec]) -> Result<(), RenderError> {
    let mut signers = HashSet::new();
    for (registration, number) in registrations.iter().zip(1..) {
        let signer = registration.custom_signer.as_ref().map(|signer| signer.signer_name.as_str());
        let problem = match (registration.type_, signer) {
            (CredentialType::KubeClient, _) => permissions(std::slice::from_ref(registration))
                .any(|permission| place_and_role("any", permission).is_none())
                .then_some(
                    "has a hub permission that lacks a valid role or namespace for its type",
                ),
            (_, None) => Some("has no customSigner"),
            // The hub would approve whatever user the template names.
            (_, Some(name)) if name.starts_with("kubernetes.io/") => {
                Some("names one of Kubernetes' own signers; use the type KubeClient")
            }
            (_, Some(name)) if !name.contains('/') => {
                Some("needs a signerName such as example.com/name")
            }
            (_, Some(name)) => (!signers.insert(name)).then_some("repeats a signerName"),
        };
        if let Some(problem) = problem {
            return Err(RenderError::Registration { number, problem });
        }
    }
    Ok(())
}

pub(in crate::addon) fn client_subject(addon: &Key) -> ClientSubject {
    let Key { namespace: cluster, name } = addon;
    let own_group = addon::cluster_group(cluster, name);
    ClientSubject {
        user: format!("{own_group}:agent:{name}-agent"),
        groups: vec![own_group, format!("system:open-cluster-management:addon:{name}")],
    }
}

pub(in crate::addon) fn signer_subject(addon: &Key, signer: &CustomSignerSpec) -> SignerSubject {
    let given = signer.subject.clone().unwrap_or_default();
    let mut client = client_subject(addon);
    if !given.user.is_empty() {
        client.user = given.user;
    }
    if !given.groups.is_empty() {
        client.groups = given.groups;
    }
    SignerSubject { client, organization_units: given.organization_unit }
}

/// The entries for the add-on's status. The driver, and the subject of a token, are the agent's to write.
pub(in crate::addon) fn entries(
    addon: &Key,
    wanted: &[RegistrationSpec],
    stored: &[Registration],
) -> Vec<Registration> {
    let client = match stored.iter().find_map(|entry| entry.kube_client.as_ref()) {
        Some(stored) if stored.driver == Some(Driver::Token) => stored.clone(),
        stored => KubeClientRegistration {
            driver: stored.and_then(|stored| stored.driver),
            subject: client_subject(addon),
        },
    };
    let mut client = Some(client);
    let entry = |spec: &RegistrationSpec| {
        let (type_, kube_client, custom_signer) = match spec.type_ {
            CredentialType::KubeClient => {
                (RegistrationType::KubeClient, Some(client.take()?), None)
            }
            CredentialType::CustomSigner => {
                let signer = spec.custom_signer.as_ref()?;
                let subject = signer_subject(addon, signer);
                let entry =
                    CustomSignerRegistration { signer_name: signer.signer_name.clone(), subject };
                (RegistrationType::CustomSigner, None, Some(entry))
            }
        };
        Some(Registration { type_, kube_client, custom_signer })
    };
    wanted.iter().filter_map(entry).collect()
}

/// None of them names the group that the add-on has on every cluster.
pub(in crate::addon) fn bindings(
    addon: &Key,
    registrations: &[RegistrationSpec],
    has_token: bool,
) -> Vec<RoleBinding> {
    let Key { namespace: cluster, name } = addon;
    let subjects = if has_token {
        let user = service_account_user(cluster, &addon::token_account(name));
        vec![rbac::subject("User", &user)]
    } else {
        let user = rbac::subject("User", &client_subject(addon).user);
        vec![user, rbac::subject("Group", &addon::cluster_group(cluster, name))]
    };
    let labels =
        [(ADDON_NAME_LABEL, name.as_str()), (TEMPLATE_LABEL, ""), (CLUSTER_LABEL, cluster)];
    let mut is_first = true;
    let mut bindings = Vec::new();
    for permission in permissions(registrations) {
        let Some((namespace, role_ref)) = place_and_role(cluster, permission) else { continue };
        let mut binding =
            format!("open-cluster-management:{name}:{}:agent", role_ref.kind.to_lowercase());
        // The first keeps OCM's name, which is not enough to tell roles or clusters apart.
        match permission.type_ {
            PermissionType::CurrentCluster if std::mem::take(&mut is_first) => {}
            PermissionType::CurrentCluster => binding += &format!(":{}", role_ref.name),
            PermissionType::SingleNamespace => binding += &format!(":{}:{cluster}", role_ref.name),
        }
        let mut metadata = Key::new(namespace, &binding).metadata();
        metadata.labels = Some(labels.map(|(key, value)| (key.into(), value.into())).into());
        bindings.push(RoleBinding { metadata, role_ref, subjects: Some(subjects.clone()) });
    }
    bindings
}

fn permissions(registrations: &[RegistrationSpec]) -> impl Iterator<Item = &HubPermission> {
    let clients = registrations.iter().filter(|it| it.type_ == CredentialType::KubeClient);
    clients.filter_map(|it| it.kube_client.as_ref()).flat_map(|client| &client.hub_permissions)
}

fn place_and_role<'a>(
    cluster: &'a str,
    permission: &'a HubPermission,
) -> Option<(&'a str, RoleRef)> {
    let (namespace, role) = match permission.type_ {
        PermissionType::CurrentCluster => (
            cluster,
            rbac::cluster_role_ref(&permission.current_cluster.as_ref()?.cluster_role_name),
        ),
        PermissionType::SingleNamespace => {
            let single = permission.single_namespace.as_ref()?;
            let kind = single.role_ref.kind.clone();
            (&*single.namespace, RoleRef { kind, ..rbac::cluster_role_ref(&single.role_ref.name) })
        }
    };
    let is_role = ["Role", "ClusterRole"].contains(&&*role.kind) && !role.name.is_empty();
    (is_role && is_dns_label(namespace)).then_some((namespace, role))
}
