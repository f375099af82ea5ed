//! A cluster's certificate request, as the hub and `accept` judge it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use towline_api::names::{
    self, ADDON_NAME_LABEL, ALL_CLUSTERS_GROUP, CLIENT_SIGNER, CLUSTER_NAME_LABEL,
    CLUSTER_UID_ANNOTATION,
};
use towline_control::{Failure, Key, Objects, Scope, Step, json};
use towline_pki::Certificate;

/// On an approval: someone else has a certificate for the name, whether or not we know who.
pub(crate) const TAKEOVER_REASON: &str = "TowlineReplace";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Request {
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) cluster: String,
    /// Seconds since 1970.
    pub(crate) created: i64,
    pub(crate) requester: Requester,
    /// The user that the certificate would name, or why it must not be issued.
    pub(crate) user: Result<String, String>,
    /// As the asking cluster states it.
    pub(crate) cluster_uid: Option<String>,
    pub(crate) state: State,
    pub(crate) takes_over: bool,
    pub(crate) approved_at: Option<Timestamp>,
    /// When its certificate runs out, once that is issued.
    pub(crate) expiry: Option<Timestamp>,
}

/// Who sent the request, as the API server authenticated them.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Requester {
    pub(crate) name: String,
    pub(crate) groups: Vec<String>,
    pub(crate) extra: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum State {
    Pending,
    Approved,
    /// Denied, or failed at the signer.
    Refused,
}

impl Request {
    /// The requests of one cluster, or of all. Those of add-ons are their managers' business.
    pub(crate) fn scope(cluster: Option<&str>) -> Scope {
        let value = cluster.map(|name| format!("={name}")).unwrap_or_default();
        Scope::labels(format!("{CLUSTER_NAME_LABEL}{value},!{ADDON_NAME_LABEL}"))
    }

    pub(crate) async fn list(client: &Client, cluster: &str) -> Result<Vec<Self>, Failure> {
        let (objects, mut requests) =
            (Objects::of::<CertificateSigningRequest>(client), Vec::new());
        let listed =
            objects.list(&Self::scope(Some(cluster)), |csr| requests.extend(Self::read(csr))).await;
        listed
            .step(format_args!("list the certificate requests of cluster {cluster}"))
            .map(|_| requests)
    }

    pub(crate) fn read(mut csr: Value) -> Option<Self> {
        // The sender could hide its request behind a time there that does not decode.
        json::map_at(&mut csr, &["metadata"]).remove("managedFields");
        let csr: CertificateSigningRequest = serde_json::from_value(csr).ok()?;
        let cluster = csr.labels().get(CLUSTER_NAME_LABEL)?.clone();
        let conditions = csr.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let has = |type_| conditions.clone().any(|condition| condition.type_ == type_);
        let approval = conditions.clone().find(|condition| condition.type_ == "Approved");
        let issued = csr.status.as_ref().and_then(|status| status.certificate.as_ref());
        let certificate = issued.and_then(|pem| Certificate::from_pem(&pem.0).ok());
        Some(Self {
            approved_at: approval.and_then(|c| c.last_update_time.as_ref()).map(|time| time.0),
            expiry: certificate.map(|certificate| certificate.not_after),
            name: csr.name_any(),
            uid: csr.uid()?,
            created: csr.creation_timestamp()?.0.as_second(),
            user: user(&csr, &cluster),
            cluster,
            cluster_uid: csr
                .annotations()
                .get(CLUSTER_UID_ANNOTATION)
                .map(|uid| uid.chars().take(64).collect()),
            state: match (has("Denied") || has("Failed"), has("Approved")) {
                (true, _) => State::Refused,
                (false, true) => State::Approved,
                (false, false) => State::Pending,
            },
            takes_over: conditions
                .clone()
                .any(|condition| condition.reason.as_deref() == Some(TAKEOVER_REASON)),
            requester: Requester {
                name: csr.spec.username.unwrap_or_default(),
                groups: csr.spec.groups.unwrap_or_default(),
                extra: csr.spec.extra.unwrap_or_default(),
            },
        })
    }

    /// Sent with the very identity that it asks for.
    pub(crate) fn is_renewal(&self) -> bool {
        self.user.as_ref() == Ok(&self.requester.name)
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

fn user(csr: &CertificateSigningRequest, cluster: &str) -> Result<String, String> {
    names::check_cluster_name(cluster).map_err(|error| error.to_string())?;
    if csr.spec.signer_name != CLIENT_SIGNER {
        return Err(format!("its signer is {:?}, not {CLIENT_SIGNER}", csr.spec.signer_name));
    }
    let request =
        towline_pki::Request::from_pem(&csr.spec.request.0).map_err(|error| error.to_string())?;
    let mut groups = request.subject.organizations;
    groups.remove(ALL_CLUSTERS_GROUP);
    if !groups.iter().eq([&names::cluster_group(cluster)]) {
        return Err(format!("it asks for the groups {groups:?}, not just the cluster's own"));
    }
    let user = request.subject.common_name;
    match names::agent_of(&user, cluster) {
        // The record of a name has one retired user on each line.
        Some(agent) if agent.len() <= 253 && !agent.contains(char::is_control) => Ok(user),
        _ => Err(format!("it asks for the user {user:?}, who is not an agent of this cluster")),
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use k8s_openapi::{ByteString, api::certificates::v1::CertificateSigningRequestSpec};
    use towline_pki::{PrivateKey, Subject};

    use super::*;

    /// A well-formed request of cluster `c`, sent with a bootstrap token.
    pub(crate) fn request(agent: &str, cluster_uid: Option<&str>, state: State) -> Request {
        Request {
            name: format!("c-{agent}"),
            uid: String::new(),
            cluster: "c".into(),
            created: 0,
            takes_over: false,
            approved_at: None,
            expiry: None,
            requester: Requester { name: "system:bootstrap:abcdef".into(), ..Requester::default() },
            user: Ok(names::agent_user("c", agent)),
            cluster_uid: cluster_uid.map(str::to_owned),
            state,
        }
    }

    #[test]
    fn only_a_clusters_own_subject_and_the_client_signer_pass() {
        let (own, other) =
            ("system:open-cluster-management:prod", "system:open-cluster-management:prod-2");
        let (agent, stranger) = (format!("{own}:a"), format!("{other}:a"));
        for (common_name, groups, signer, passes) in [
            (&*agent, &[own, ALL_CLUSTERS_GROUP][..], CLIENT_SIGNER, true),
            (&agent, &[own], CLIENT_SIGNER, true),
            (&agent, &[own], "example.com/signer", false),
            (&agent, &[own, "system:masters"], CLIENT_SIGNER, false),
            (&agent, &[other], CLIENT_SIGNER, false),
            (&agent, &[], CLIENT_SIGNER, false),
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
            assert_eq!(user(&csr, "prod").is_ok(), passes, "{common_name} {groups:?} {signer}");
        }
    }
}
