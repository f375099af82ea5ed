//! Decides which credentials an add-on needs, and whether it is available.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use towline_api::{
    Condition, Conditions,
    addon::{
        self, Driver, HealthCheckMode, ManagedClusterAddOn, ManagedClusterAddOnStatus,
        Registration, RegistrationType, SignerSubject, TOKEN_READY,
    },
    addon_versions::NAMESPACE_ANNOTATION,
    names::service_account_user,
    names::{ADDON_NAME_LABEL, ADDON_NAMESPACE, CLIENT_SIGNER, CLUSTER_NAME_LABEL},
};
use towline_control::Key;
use towline_pki::Subject;

use super::status;
use crate::certificate_request::RequestTemplate;

const LEASE_GRACE_PERIOD: SignedDuration = SignedDuration::from_secs(300);

/// What the agent's flags say of all add-ons' credentials.
pub(super) struct Settings<'a> {
    pub(super) cluster: &'a str,
    pub(super) driver: Driver,
    pub(super) certificate_seconds: Option<i32>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Credential {
    pub(super) addon: String,
    pub(super) secret: Key,
    pub(super) kind: CredentialKind,
}

#[derive(Debug, PartialEq)]
pub(super) enum CredentialKind {
    Certificate {
        request: Box<RequestTemplate>,
        /// Only a certificate for the hub's API server comes with a kubeconfig.
        with_kubeconfig: bool,
    },
    Token,
}

/// The account on the hub whose tokens an add-on gets.
pub(super) fn service_account(cluster: &str, addon: &str) -> Key {
    Key::new(cluster, &addon::token_account(addon))
}

/// The UID of that account, once the add-on's manager has prepared it. The manager passes the UID
/// only within the message of its condition.
pub(super) fn service_account_uid(conditions: &Conditions) -> Option<&str> {
    if !conditions.is_true(TOKEN_READY) {
        return None;
    }
    let (_, rest) = conditions.get(TOKEN_READY)?.message.split_once("UID: ")?;
    let (uid, _) = rest.split_once(')')?;
    Some(uid)
}

/// The status that tells the add-on's manager what kind of credential to prepare for.
pub(super) fn status_with_driver(
    addon: &ManagedClusterAddOn,
    settings: &Settings<'_>,
) -> ManagedClusterAddOnStatus {
    let mut status = addon.status_or_default();
    let mut registrations = status.registrations.iter_mut();
    if let Some(first) = registrations.find(|it| it.type_ == RegistrationType::KubeClient) {
        let client = first.kube_client.get_or_insert_default();
        client.driver = Some(settings.driver);
        if settings.driver == Driver::Token {
            let Key { namespace, name } = service_account(settings.cluster, &addon.name_any());
            client.subject.user = service_account_user(&namespace, &name);
            client.subject.groups.clear();
        }
    }
    status
}

pub(super) fn credentials(addon: &ManagedClusterAddOn, settings: &Settings<'_>) -> Vec<Credential> {
    let mut wanted: Vec<Credential> = Vec::new();
    for registration in &addon.status_or_default().registrations {
        // Two entries for one Secret would overwrite each other for ever.
        if let Some(credential) = credential(addon, registration, settings)
            && wanted.iter().all(|other| other.secret != credential.secret)
        {
            wanted.push(credential);
        }
    }
    wanted
}

fn credential(
    addon: &ManagedClusterAddOn,
    registration: &Registration,
    settings: &Settings<'_>,
) -> Option<Credential> {
    let name = addon.name_any();
    let mut secret_name = addon::kubeconfig_secret(&name);
    let kind = match registration.type_ {
        RegistrationType::KubeClient if settings.driver == Driver::Token => CredentialKind::Token,
        RegistrationType::KubeClient => {
            let mut client = registration.kube_client.clone().unwrap_or_default().subject;
            if client.groups.is_empty() {
                client.groups.push(addon::cluster_group(settings.cluster, &name));
            }
            let subject = SignerSubject { client, organization_units: Vec::new() };
            let request = request_template(&name, CLIENT_SIGNER, subject, settings);
            CredentialKind::Certificate { request, with_kubeconfig: true }
        }
        RegistrationType::CustomSigner => {
            let custom = registration.custom_signer.clone()?;
            secret_name = addon::certificate_secret(&name, &custom.signer_name);
            let request = request_template(&name, &custom.signer_name, custom.subject, settings);
            CredentialKind::Certificate { request, with_kubeconfig: false }
        }
    };
    Some(Credential { secret: Key::new(install_namespace(addon), &secret_name), addon: name, kind })
}

fn request_template(
    addon: &str,
    signer: &str,
    subject: SignerSubject,
    settings: &Settings<'_>,
) -> Box<RequestTemplate> {
    let cluster = settings.cluster;
    let mut user = subject.client.user;
    if user.is_empty() {
        user = format!("{}:agent:{addon}", addon::cluster_group(cluster, addon));
    }
    let labels =
        [(CLUSTER_NAME_LABEL.into(), cluster.into()), (ADDON_NAME_LABEL.into(), addon.into())];
    Box::new(RequestTemplate {
        name_prefix: format!("addon-{cluster}-{addon}-"),
        labels: labels.into(),
        annotations: Default::default(),
        signer: signer.to_owned(),
        subject: Subject {
            common_name: user,
            organizations: subject.client.groups.into_iter().collect(),
            units: subject.organization_units.into_iter().collect(),
        },
        dns_name: Some(addon::dns_name(addon)),
        seconds: settings.certificate_seconds,
    })
}

pub(super) fn install_namespace(addon: &ManagedClusterAddOn) -> &str {
    if let Some(status) = &addon.status
        && !status.namespace.is_empty()
    {
        return &status.namespace;
    }
    match addon.annotations().get(NAMESPACE_ANNOTATION) {
        Some(namespace) if !namespace.is_empty() => namespace,
        _ => ADDON_NAMESPACE,
    }
}

/// The lease that the add-on renews on this cluster. It has none if its manager checks its health.
pub(super) fn lease_key(addon: &ManagedClusterAddOn) -> Option<Key> {
    let health_check = addon.status.as_ref().and_then(|status| status.health_check.as_ref());
    if health_check.is_some_and(|check| check.mode == HealthCheckMode::Customized) {
        return None;
    }
    Some(Key::new(install_namespace(addon), &addon.name_any()))
}

/// All that is kept of an add-on's lease.
#[derive(PartialEq)]
pub(super) struct AddOnLease {
    pub(super) renew_time: Option<Timestamp>,
}

/// The `Available` condition, and the time at which it changes unless the lease is renewed.
pub(super) fn availability(
    key: &Key,
    lease: Option<&AddOnLease>,
    now: Timestamp,
) -> (Condition, Option<Timestamp>) {
    let Some(lease) = lease else { return (status::lease_not_found(key), None) };
    match lease.renew_time.and_then(|time| time.checked_add(LEASE_GRACE_PERIOD).ok()) {
        Some(expiry) if now < expiry => (status::lease_renewed(key), Some(expiry)),
        _ => (status::lease_expired(key), None),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};
    use towline_api::ConditionStatus::*;

    use super::*;

    /// The Secret, and the user and groups of a certificate.
    fn describe(credential: &Credential) -> String {
        let CredentialKind::Certificate { request, .. } = &credential.kind else {
            return format!("{} token", credential.secret);
        };
        let Subject { common_name, organizations, .. } = &request.subject;
        let text = format!("{} {common_name} {organizations:?}", credential.secret);
        text.replace(&addon::cluster_group("shop", "logs"), "~")
    }

    #[test]
    fn each_registration_gets_one_secret() {
        let client = json!({"type": "kubeClient"});
        let named = json!({"type": "kubeClient", "kubeClient": {"subject": {"user": "u", "groups": ["g"]}}});
        let custom = json!({"type": "customSigner", "customSigner": {"signerName": "a.io/b"}});
        let incomplete = json!({"type": "customSigner"});
        for (registrations, driver, expected) in [
            (json!([client]), Driver::Csr, &[r#"ns/logs-hub-kubeconfig ~:agent:logs {"~"}"#][..]),
            (json!([named, client]), Driver::Csr, &[r#"ns/logs-hub-kubeconfig u {"g"}"#]),
            (
                json!([client, custom]),
                Driver::Token,
                &["ns/logs-hub-kubeconfig token", "ns/logs-a.io-b-client-cert ~:agent:logs {}"],
            ),
            (json!([incomplete]), Driver::Csr, &[]),
        ] {
            let status = json!({"namespace": "ns", "registrations": registrations});
            let addon = json!({"metadata": {"name": "logs"}, "spec": {}, "status": status});
            let settings = Settings { cluster: "shop", driver, certificate_seconds: None };
            let wanted = credentials(&from_value(addon).unwrap(), &settings);
            assert_eq!(wanted.iter().map(describe).collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn an_addon_is_available_for_five_minutes_after_it_renews_its_lease() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let renewed_at = |second| Some(AddOnLease { renew_time: Some(at(second)) });
        for (lease, expected, expected_change) in [
            (None, Unknown, None),
            (Some(AddOnLease { renew_time: None }), False, None),
            (renewed_at(700), False, None),
            (renewed_at(701), True, Some(at(1001))),
        ] {
            let (condition, change) = availability(&Key::new("a", "b"), lease.as_ref(), at(1000));
            assert_eq!(condition.status, expected);
            assert_eq!(change, expected_change);
        }
    }

    #[test]
    fn the_accounts_uid_is_read_only_from_a_true_condition() {
        for (is_ready, message, expected) in [
            (true, "ServiceAccount a/b (UID: 7) is ready", Some("7")),
            (false, "ServiceAccount a/b (UID: 7) is gone", None),
            (true, "Ready", None),
        ] {
            let mut conditions = Conditions::default();
            let condition = Condition::new(TOKEN_READY, is_ready, "Test", message);
            conditions.set(condition, Timestamp::UNIX_EPOCH);
            assert_eq!(service_account_uid(&conditions), expected);
        }
    }
}
