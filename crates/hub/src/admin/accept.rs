//! Lets a cluster in.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::{certificates::v1::CertificateSigningRequest, rbac::v1::RoleBinding};
use kube::{Client, ResourceExt};
use serde_json::Value;
use tokio::time::{sleep, timeout};
use towline_connect::RequestError;
use towline_control::{Failure, Objects, Step};

use super::{
    Error,
    applicant::{self, Acceptance, Choice},
    member::{Member, POLL_INTERVAL},
    shrink,
};
use crate::registration::{
    addon_access,
    certificate_request::{CertificateRequest, RequestState, TAKEOVER_REASON},
    holder::store,
    roles::AgentRole,
};

const GRANT_TIMEOUT: Duration = Duration::from_secs(30);

impl Member {
    /// Checks the cluster's requests and changes nothing.
    pub async fn review(&self, choice: &Choice) -> Result<Acceptance, Error> {
        let name = self.cluster.name_any();
        let requests = CertificateRequest::list(&self.client, &name).await?;
        let mut holder = store::read(&self.client, &name).await?;
        holder.apply_approvals(&requests);
        holder.notice_unknown_agent(&self.cluster);
        holder.withdrawn_bindings =
            addon_access::still_wanted(&self.client, &name, &holder.withdrawn_bindings).await?;
        Ok(applicant::choose(&self.cluster, &holder, &requests, choice, Timestamp::now())?)
    }

    /// Approves before it accepts, so that a former holder of the name gains nothing.
    pub async fn accept(&self, acceptance: &Acceptance) -> Result<(), Error> {
        if let Some(request) = &acceptance.request {
            let reason = if acceptance.takes_over { TAKEOVER_REASON } else { "TowlineAccept" };
            request.approve(&self.client, reason, "Approved with towline accept.").await?;
            // The new agent waits for an annotation that names it, so that must fit.
            shrink::annotations(&self.client, &self.cluster).await?;
        }
        let name = self.cluster.name_any();
        if acceptance.ends_pending_denial {
            store::update(&self.client, &name, |holder| holder.denial_pending = false).await?;
        }
        self.set_accepted(true).await?;
        if !acceptance.restores.is_empty() {
            self.until_granted().await?;
            // The hub may lack the rights that these bindings give, and so the right to make them.
            addon_access::restore(&self.client, &name).await?;
        }
        Ok(())
    }

    /// Until the hub has seen the acceptance, it would delete a restored binding again.
    async fn until_granted(&self) -> Result<(), Failure> {
        let step = "restore the role bindings of its add-ons";
        let key = AgentRole::Work.binding_key(&self.cluster.name_any());
        let bindings = Objects::of::<RoleBinding>(&self.client);
        let granted = async {
            while bindings.get(&key).await.step(step)?.is_none() {
                sleep(POLL_INTERVAL).await;
            }
            Ok(())
        };
        let Ok(granted) = timeout(GRANT_TIMEOUT, granted).await else {
            let cause = "the hub has not acted; accept it again once `towline hub` runs";
            return Err(Failure::new(step, cause));
        };
        granted
    }
}

/// The cluster of each request that has no certificate yet, and whether the request is approved.
pub async fn unanswered(client: &Client) -> Result<Vec<(String, bool)>, RequestError> {
    let mut found = Vec::new();
    let collect = |csr: Value| {
        if csr["status"]["certificate"].is_null()
            && let Some(request) = CertificateRequest::read(csr)
            && request.expiry.is_none()
            && request.state != RequestState::Refused
            && request.user.is_ok()
        {
            found.push((request.cluster, request.state == RequestState::Approved));
        }
    };
    let requests = Objects::of::<CertificateSigningRequest>(client);
    requests.list(&CertificateRequest::scope(None), collect).await?;
    Ok(found)
}
