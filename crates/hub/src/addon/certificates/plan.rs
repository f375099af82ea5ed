//! Decides whether a request is for exactly the certificate that the template gives this cluster.

use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use kube::ResourceExt;
use serde_json::Value;
use towline_api::{
    addon::SignerSubject,
    addon_template::{CredentialType, RegistrationSpec, SigningCa},
    credentials,
    names::{self, ADDON_NAME_LABEL, CLIENT_SIGNER, CLUSTER_NAME_LABEL},
};
use towline_control::Key;
use towline_pki::Subject;

use crate::addon::template::registration;

/// A request that still needs something from the hub.
#[derive(Debug, PartialEq)]
pub(super) struct OpenRequest {
    pub(super) addon: Key,
    pub(super) uid: String,
    pub(super) signer: String,
    pub(super) requester: String,
    pub(super) pem: Vec<u8>,
    pub(super) is_approved: bool,
}

impl OpenRequest {
    /// Nothing for one that is refused or issued, or that Kubernetes is to sign.
    pub(super) fn read(request: Value) -> Option<Box<Self>> {
        let request: CertificateSigningRequest = serde_json::from_value(request).ok()?;
        let status = request.status.clone().unwrap_or_default();
        let has = |type_: &str| status.conditions.iter().flatten().any(|it| it.type_ == type_);
        let is_approved = has("Approved");
        let is_settled = has("Denied") || has("Failed") || status.certificate.is_some();
        if is_settled || (is_approved && request.spec.signer_name == CLIENT_SIGNER) {
            return None;
        }
        let labels = request.labels();
        Some(Box::new(Self {
            addon: Key::new(labels.get(CLUSTER_NAME_LABEL)?, labels.get(ADDON_NAME_LABEL)?),
            uid: request.uid()?,
            signer: request.spec.signer_name,
            requester: request.spec.username.unwrap_or_default(),
            pem: request.spec.request.0,
            is_approved,
        }))
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict<'a> {
    /// The template has no such signer, so the request is someone else's business.
    Ignore,
    Deny(&'static str),
    /// With the authority, if it is the hub that signs.
    Approve(Option<&'a SigningCa>),
}

/// `sole_user` is the only agent that may act for the cluster, if its name has changed hands.
pub(super) fn verdict<'a>(
    request: &OpenRequest,
    registrations: &'a [RegistrationSpec],
    sole_user: Option<&str>,
) -> Verdict<'a> {
    let offer = |spec: &'a RegistrationSpec| match (spec.type_, &spec.custom_signer) {
        (CredentialType::KubeClient, _) if request.signer == CLIENT_SIGNER => {
            let client = registration::client_subject(&request.addon);
            Some((SignerSubject { client, organization_units: Vec::new() }, None))
        }
        (CredentialType::CustomSigner, Some(signer))
            if request.signer == signer.signer_name
                && !request.signer.starts_with("kubernetes.io/") =>
        {
            Some((registration::signer_subject(&request.addon, signer), Some(&signer.signing_ca)))
        }
        _ => None,
    };
    let Some((offered, authority)) = registrations.iter().find_map(offer) else {
        return Verdict::Ignore;
    };
    let agent = credentials::agent_behind(&request.requester);
    if names::agent_of(&agent, &request.addon.namespace).is_none()
        || sole_user.is_some_and(|user| user != agent)
    {
        return Verdict::Deny("Its sender is not the agent of that cluster.");
    }
    let Ok(towline_pki::Request { subject: mut asked, .. }) =
        towline_pki::Request::from_pem(&request.pem)
    else {
        return Verdict::Deny("It cannot be read.");
    };
    let mut expected = Subject {
        common_name: offered.client.user,
        organizations: offered.client.groups.into_iter().collect(),
        units: offered.organization_units.into_iter().collect(),
    };
    // Every user is in this group, and older managers name it.
    for subject in [&mut asked, &mut expected] {
        subject.organizations.remove("system:authenticated");
    }
    if asked == expected {
        Verdict::Approve(authority)
    } else {
        Verdict::Deny("Its subject is not the one that the add-on's template gives.")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};
    use towline_pki::PrivateKey;

    use super::*;

    #[test]
    fn only_the_clusters_agent_gets_only_the_templates_subject() {
        let signer = json!({ "signerName": "example.com/s", "signingCA": { "name": "ca" }, "subject": { "user": "u", "groups": ["g"] } });
        let offers =
            json!([{ "type": "KubeClient" }, { "type": "CustomSigner", "customSigner": signer }]);
        let offers: Vec<RegistrationSpec> = from_value(offers).unwrap();
        let own = "system:open-cluster-management:cluster:prod:addon:a";
        let user = &format!("{own}:agent:a-agent");
        let shared = "system:open-cluster-management:addon:a";
        let agent = "system:open-cluster-management:prod:one";
        let token_agent = &credentials::hub_account_user("agent.prod.one");
        for (signer, requester, user, groups, sole_user, expected) in [
            (CLIENT_SIGNER, agent, &**user, &[own, shared][..], None, "Approve(None"),
            (
                CLIENT_SIGNER,
                token_agent,
                user,
                &[own, shared, "system:authenticated"],
                Some(agent),
                "Approve(None",
            ),
            (CLIENT_SIGNER, agent, user, &[own, shared, "system:masters"], None, "Deny"),
            (CLIENT_SIGNER, agent, "admin", &[own, shared], None, "Deny"),
            (
                CLIENT_SIGNER,
                "system:open-cluster-management:prod-2:one",
                user,
                &[own, shared],
                None,
                "Deny",
            ),
            (CLIENT_SIGNER, agent, user, &[own, shared], Some("its successor"), "Deny"),
            ("example.com/s", agent, "u", &["g"], None, "Approve(Some"),
            ("example.com/s", agent, "root", &["g"], None, "Deny"),
            ("example.com/s", "anyone", "u", &["g"], None, "Deny"),
            ("example.com/other", agent, "u", &["g"], None, "Ignore"),
        ] {
            let key = PrivateKey::generate().unwrap();
            let request = OpenRequest {
                addon: Key::new("prod", "a"),
                uid: String::new(),
                signer: signer.into(),
                requester: requester.into(),
                pem: towline_pki::Request::sign(&key, &Subject::new(user, groups), None)
                    .unwrap()
                    .into(),
                is_approved: false,
            };
            let verdict = format!("{:?}", verdict(&request, &offers, sole_user));
            assert!(
                verdict.starts_with(expected),
                "{signer} {requester} {user} {groups:?}: {verdict}"
            );
        }
    }
}
