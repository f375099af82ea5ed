//! A cluster's certificate request, as the hub and `accept` judge it.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use k8s_openapi::api::certificates::v1::{
    CertificateSigningRequest, CertificateSigningRequestCondition,
};
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use towline_api::{
    credentials::{self, IssuedToken, TOKEN_SIGNER},
    names::{
        self, ADDON_NAME_LABEL, ALL_CLUSTERS_GROUP, CLIENT_SIGNER, CLUSTER_NAME_LABEL,
        CLUSTER_UID_ANNOTATION, ClusterNameError,
    },
};
use towline_control::{Failure, Key, Objects, Scope, Step, json};
use towline_pki::Certificate;

/// The reason of an approval that takes the name from someone else, whether or not we know who.
pub(crate) const TAKEOVER_REASON: &str = "TowlineReplace";
const MAX_AGENT_NAME_BYTES: usize = 253;
const MAX_UID_CHARS: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CertificateRequest {
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) cluster: String,
    /// Seconds since 1970.
    pub(crate) created: i64,
    pub(crate) requester: Requester,
    /// The user that the certificate would name, or why it must not be issued.
    pub(crate) user: Result<String, InvalidRequest>,
    /// The UID of the cluster's `kube-system` namespace, as the sender states it.
    pub(crate) cluster_uid: Option<String>,
    pub(crate) state: RequestState,
    /// It was approved with [`TAKEOVER_REASON`].
    pub(crate) takes_over: bool,
    pub(crate) approved_at: Option<Timestamp>,
    /// When its certificate or token runs out, once that is issued.
    pub(crate) expiry: Option<Timestamp>,
    /// It is set if the request is for a token in place of a certificate.
    pub(crate) token: Option<Box<TokenWanted>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct TokenWanted {
    pub(crate) public_key: Vec<u8>,
    pub(crate) seconds: Option<i32>,
}

/// Who sent the request, as the API server authenticated them.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Requester {
    pub(crate) name: String,
    pub(crate) groups: Vec<String>,
    pub(crate) extra: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RequestState {
    Pending,
    Approved,
    /// Denied, or failed at the signer.
    Refused,
}

/// Why no certificate may be issued for a request.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum InvalidRequest {
    #[error("{0}")]
    ClusterName(Arc<ClusterNameError>),
    #[error("its signer is {0:?}, not {CLIENT_SIGNER}")]
    Signer(String),
    #[error("{0}")]
    Unreadable(Arc<towline_pki::Error>),
    #[error("it asks for the groups {0:?}, not just the cluster's own")]
    Groups(BTreeSet<String>),
    #[error("it asks for the user {0:?}, who is not an agent of this cluster")]
    User(String),
}

impl CertificateRequest {
    /// The requests of one cluster, or of all. Those of add-ons are their managers' business.
    pub(crate) fn scope(cluster: Option<&str>) -> Scope {
        let value = cluster.map(|name| format!("={name}")).unwrap_or_default();
        Scope::labels(format!("{CLUSTER_NAME_LABEL}{value},!{ADDON_NAME_LABEL}"))
    }

    pub(crate) async fn list(client: &Client, cluster: &str) -> Result<Vec<Self>, Failure> {
        let mut requests = Vec::new();
        Objects::of::<CertificateSigningRequest>(client)
            .list(&Self::scope(Some(cluster)), |csr| requests.extend(Self::read(csr)))
            .await
            .step(format_args!("list the certificate requests of cluster {cluster}"))?;
        Ok(requests)
    }

    pub(crate) fn read(mut csr: Value) -> Option<Self> {
        // The sender could hide its request behind a time there that does not decode.
        json::map_at(&mut csr, &["metadata"]).remove("managedFields");
        let issued_token = IssuedToken::in_request(&csr);
        let csr: CertificateSigningRequest = serde_json::from_value(csr).ok()?;
        let cluster = csr.labels().get(CLUSTER_NAME_LABEL)?.clone();
        let status = csr.status.clone().unwrap_or_default();
        let conditions = status.conditions.unwrap_or_default();
        let approval = conditions.iter().find(|condition| condition.type_ == "Approved");
        let certificate = status.certificate.and_then(|pem| Certificate::from_pem(&pem.0).ok());
        let cluster_uid = csr.annotations().get(CLUSTER_UID_ANNOTATION);
        Some(Self {
            approved_at: approval.and_then(|it| it.last_update_time.as_ref()).map(|time| time.0),
            expiry: certificate.map(|it| it.not_after).or(issued_token.map(|token| token.expiry)),
            token: token_wanted(&csr),
            name: csr.name_any(),
            uid: csr.uid()?,
            created: csr.creation_timestamp()?.0.as_second(),
            user: requested_user(&csr, &cluster),
            cluster,
            cluster_uid: cluster_uid.map(|uid| uid.chars().take(MAX_UID_CHARS).collect()),
            state: state_of(&conditions),
            takes_over: conditions
                .iter()
                .any(|condition| condition.reason.as_deref() == Some(TAKEOVER_REASON)),
            requester: Requester {
                name: csr.spec.username.unwrap_or_default(),
                groups: csr.spec.groups.unwrap_or_default(),
                extra: csr.spec.extra.unwrap_or_default(),
            },
        })
    }

    /// Whether it was sent with the very identity that it asks for.
    pub(crate) fn is_renewal(&self) -> bool {
        self.user.as_deref() == Ok(&self.sender())
    }

    /// The requester's name, which for an agent is the same with a token as with a certificate.
    pub(crate) fn sender(&self) -> Cow<'_, str> {
        credentials::agent_behind(&self.requester.name)
    }

    /// Whether it was sent with the recovery token of the cluster that it names.
    pub(crate) fn is_recovery(&self) -> bool {
        credentials::recovering_cluster(&self.requester.name) == Some(&self.cluster)
    }

    /// Approves this request and no other that has taken its name since.
    pub(crate) async fn approve(
        &self,
        client: &Client,
        reason: &str,
        message: &str,
    ) -> Result<Value, Failure> {
        let approved =
            json!({ "type": "Approved", "status": "True", "reason": reason, "message": message });
        let patch =
            json!({ "metadata": { "uid": self.uid }, "status": { "conditions": [approved] } });
        let objects = Objects::of::<CertificateSigningRequest>(client);
        let written = objects.merge_subresource(&Key::global(&self.name), "approval", &patch).await;
        written.step(format_args!("approve certificate request {}", self.name))
    }
}

fn state_of(conditions: &[CertificateSigningRequestCondition]) -> RequestState {
    let has = |type_| conditions.iter().any(|condition| condition.type_ == type_);
    if has("Denied") || has("Failed") {
        RequestState::Refused
    } else if has("Approved") {
        RequestState::Approved
    } else {
        RequestState::Pending
    }
}

fn token_wanted(csr: &CertificateSigningRequest) -> Option<Box<TokenWanted>> {
    if csr.spec.signer_name != TOKEN_SIGNER {
        return None;
    }
    let public_key = towline_pki::Request::from_pem(&csr.spec.request.0).ok()?.public_key;
    Some(Box::new(TokenWanted { public_key, seconds: csr.spec.expiration_seconds }))
}

/// A request for a token names the agent's account, since some hubs refuse a `system:` subject.
fn user_of_account(account: String, cluster: &str) -> Result<String, InvalidRequest> {
    let user = credentials::agent_behind(&credentials::hub_account_user(&account)).into_owned();
    if names::agent_of(&user, cluster).is_none() || credentials::agent_account(&user).is_none() {
        return Err(InvalidRequest::User(account));
    }
    Ok(user)
}

fn requested_user(
    csr: &CertificateSigningRequest,
    cluster: &str,
) -> Result<String, InvalidRequest> {
    names::check_cluster_name(cluster)
        .map_err(|error| InvalidRequest::ClusterName(error.into()))?;
    if ![CLIENT_SIGNER, TOKEN_SIGNER].contains(&&*csr.spec.signer_name) {
        return Err(InvalidRequest::Signer(csr.spec.signer_name.clone()));
    }
    let request = towline_pki::Request::from_pem(&csr.spec.request.0)
        .map_err(|error| InvalidRequest::Unreadable(error.into()))?;
    if csr.spec.signer_name == TOKEN_SIGNER {
        return user_of_account(request.subject.common_name, cluster);
    }
    let mut groups = request.subject.organizations;
    groups.remove(ALL_CLUSTERS_GROUP);
    if groups != BTreeSet::from([names::cluster_group(cluster)]) {
        return Err(InvalidRequest::Groups(groups));
    }
    let user = request.subject.common_name;
    // Retired users are stored one to a line, so a name must hold no line break.
    let is_storable =
        |agent: &str| agent.len() <= MAX_AGENT_NAME_BYTES && !agent.contains(char::is_control);
    if !names::agent_of(&user, cluster).is_some_and(is_storable) {
        return Err(InvalidRequest::User(user));
    }
    Ok(user)
}

#[cfg(test)]
pub(crate) mod tests {
    use k8s_openapi::{ByteString, api::certificates::v1::CertificateSigningRequestSpec};
    use towline_pki::{PrivateKey, Subject};

    use super::*;

    /// A well-formed request of cluster `c`, sent with a bootstrap token.
    pub(crate) fn request(
        agent: &str,
        cluster_uid: Option<&str>,
        state: RequestState,
    ) -> CertificateRequest {
        CertificateRequest {
            name: format!("c-{agent}"),
            uid: String::new(),
            cluster: "c".into(),
            created: 0,
            takes_over: false,
            approved_at: None,
            expiry: None,
            token: None,
            requester: Requester { name: "system:bootstrap:abcdef".into(), ..Requester::default() },
            user: Ok(names::agent_user("c", agent)),
            cluster_uid: cluster_uid.map(str::to_owned),
            state,
        }
    }

    #[test]
    fn only_a_clusters_own_subject_and_the_client_signer_pass() {
        let own = "system:open-cluster-management:prod";
        let other = "system:open-cluster-management:prod-2";
        let agent = format!("{own}:a");
        let stranger = format!("{other}:a");
        for (common_name, groups, signer, passes) in [
            (&*agent, &[own, ALL_CLUSTERS_GROUP][..], CLIENT_SIGNER, true),
            (&agent, &[own], CLIENT_SIGNER, true),
            (&agent, &[own], "example.com/signer", false),
            (&agent, &[own, "system:masters"], CLIENT_SIGNER, false),
            (&agent, &[other], CLIENT_SIGNER, false),
            (&agent, &[], CLIENT_SIGNER, false),
            ("agent.prod.a", &[], TOKEN_SIGNER, true),
            ("agent.prod.a", &[], CLIENT_SIGNER, false),
            ("agent.prod-2.a", &[], TOKEN_SIGNER, false),
            ("agent.prod.A", &[], TOKEN_SIGNER, false),
            ("cluster-manager-hub", &[], TOKEN_SIGNER, false),
            (&stranger, &[other], CLIENT_SIGNER, false),
            (&stranger, &[own], CLIENT_SIGNER, false),
            ("admin", &[own], CLIENT_SIGNER, false),
            ("system:open-cluster-management:prod:a\nb", &[own], CLIENT_SIGNER, false),
        ] {
            let subject = Subject::new(common_name, groups);
            let pem = towline_pki::Request::sign(&PrivateKey::generate().unwrap(), &subject, None)
                .unwrap();
            let spec = CertificateSigningRequestSpec {
                request: ByteString(pem.into()),
                signer_name: signer.into(),
                ..Default::default()
            };
            let csr = CertificateSigningRequest { spec, ..Default::default() };
            assert_eq!(
                requested_user(&csr, "prod").is_ok(),
                passes,
                "{common_name} {groups:?} {signer}"
            );
        }
    }
}
