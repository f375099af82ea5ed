//! The credentials that an add-on's registrations ask for.

use kube::ResourceExt;
use towline_api::{
    addon::{Driver, ManagedClusterAddOn, Registration, RegistrationType, SignerSubject},
    names::{ADDON_NAME_LABEL, ADDON_NAMESPACE, CLIENT_SIGNER, CLUSTER_NAME_LABEL},
};
use towline_control::Key;
use towline_pki::Subject;

use crate::{enrol::Order, session::Session};

const NAMESPACE_ANNOTATION: &str = "addon.open-cluster-management.io/v1alpha1-install-namespace";

#[derive(Debug, PartialEq)]
pub(super) struct Credential {
    pub(super) addon: String,
    pub(super) secret: Key,
    pub(super) kind: Kind,
}

#[derive(Debug, PartialEq)]
pub(super) enum Kind {
    /// With a kubeconfig, if it is for the hub's API server.
    Certificate {
        order: Box<Order>,
        kubeconfig: bool,
    },
    Token,
}

pub(super) fn namespace(addon: &ManagedClusterAddOn) -> String {
    let stated = addon.status.as_ref().map(|status| &status.namespace);
    let mut choices = stated.into_iter().chain(addon.annotations().get(NAMESPACE_ANNOTATION));
    choices.find(|name| !name.is_empty()).map_or(ADDON_NAMESPACE, String::as_str).to_owned()
}

/// On the hub, the account whose tokens an add-on gets.
pub(super) fn service_account(cluster: &str, addon: &str) -> Key {
    Key::new(cluster, &format!("{addon}-agent"))
}

pub(super) fn credentials(
    session: &Session<'_>,
    name: &str,
    addon: &ManagedClusterAddOn,
) -> Vec<Credential> {
    let asker = Asker {
        cluster: &session.name,
        addon: name,
        namespace: namespace(addon),
        driver: session.options.addon_driver,
        seconds: session.options.certificate_seconds,
    };
    let mut wanted: Vec<Credential> = Vec::new();
    for credential in
        addon.status_or_default().registrations.iter().filter_map(|r| asker.credential(r))
    {
        // Two entries for one Secret would overwrite each other for ever.
        if wanted.iter().all(|other| other.secret != credential.secret) {
            wanted.push(credential);
        }
    }
    wanted
}

struct Asker<'a> {
    cluster: &'a str,
    addon: &'a str,
    namespace: String,
    driver: Driver,
    seconds: Option<i32>,
}

impl Asker<'_> {
    fn credential(&self, registration: &Registration) -> Option<Credential> {
        let Self { cluster, addon, .. } = *self;
        let group = format!("system:open-cluster-management:cluster:{cluster}:addon:{addon}");
        let (suffix, kind) = match registration.type_ {
            RegistrationType::KubeClient if self.driver == Driver::Token => {
                ("hub-kubeconfig".into(), Kind::Token)
            }
            RegistrationType::KubeClient => {
                let mut client = registration.kube_client.clone().unwrap_or_default().subject;
                if client.groups.is_empty() {
                    client.groups.push(group.clone());
                }
                let order = self.order(
                    CLIENT_SIGNER,
                    SignerSubject { client, organization_units: Vec::new() },
                    &group,
                );
                ("hub-kubeconfig".into(), Kind::Certificate { order, kubeconfig: true })
            }
            RegistrationType::CustomSigner => {
                let custom = registration.custom_signer.clone()?;
                let order = self.order(&custom.signer_name, custom.subject, &group);
                (
                    format!("{}-client-cert", custom.signer_name.replace('/', "-")),
                    Kind::Certificate { order, kubeconfig: false },
                )
            }
        };
        Some(Credential {
            addon: addon.to_owned(),
            secret: Key::new(&self.namespace, &format!("{addon}-{suffix}")),
            kind,
        })
    }

    fn order(&self, signer: &str, subject: SignerSubject, group: &str) -> Box<Order> {
        let Self { cluster, addon, .. } = *self;
        let user = Some(subject.client.user).filter(|user| !user.is_empty());
        Box::new(Order {
            name_prefix: format!("addon-{cluster}-{addon}-"),
            labels: [
                (CLUSTER_NAME_LABEL.into(), cluster.into()),
                (ADDON_NAME_LABEL.into(), addon.into()),
            ]
            .into(),
            annotations: Default::default(),
            signer: signer.to_owned(),
            subject: Subject {
                common_name: user.unwrap_or_else(|| format!("{group}:agent:{addon}")),
                organizations: subject.client.groups.into_iter().collect(),
                units: subject.organization_units.into_iter().collect(),
            },
            dns_name: Some(format!("{addon}.addon.open-cluster-management.io")),
            seconds: self.seconds,
        })
    }
}
