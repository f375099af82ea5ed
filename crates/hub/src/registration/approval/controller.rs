use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::{authorization::v1::SubjectAccessReview, core::v1::ServiceAccount};
use kube::Client;
use serde_json::json;
use towline_api::{
    Time, cluster::ManagedCluster, credentials::JOIN_LABELS_ANNOTATION, names::HUB_NAMESPACE,
};
use towline_control::{
    Cache, Controller, Failure, Key, Next, ObjectRef, Objects, Outcome, Step, Unfinished, Watches,
    events::Event, json,
};

use super::plan::{self, AUTO_ACCEPTED_ANNOTATION, AutoApproval};
use crate::registration::{
    certificate_request::CertificateRequest, cluster_label::named_cluster, holder::HolderCache,
};

const APPROVAL_REASON: &str = "AutoApprovedByHubCSRApprovingController";
/// A requester's rights can change with no event that we watch.
const RECHECK_RIGHTS: Duration = Duration::from_secs(30);

pub(crate) struct ApprovalController<'a> {
    client: &'a Client,
    clusters: &'a Cache<ManagedCluster>,
    holders: &'a HolderCache,
    /// Users whose requests to join need no person's approval.
    trusted_users: &'a [String],
}

impl Controller for ApprovalController<'_> {
    /// A cluster's name. It may have requests before it has a ManagedCluster.
    type Key = String;

    const NAME: &'static str = "cluster approval";
    /// A former agent loses its rights only once its successor's approval is stored, so that must
    /// not wait for the watch of ManagedClusters. The server is asked about each right to renew.
    const RUNS_ON_STALE_CACHES: bool = true;

    fn watches(&self) -> Watches<String> {
        Watches::new()
            .map(&self.holders.requests.cache, |_, request| named_cluster(&request.cluster))
            .map(self.clusters, |key, _| [key.name.clone()])
            .reads(&self.holders.stored)
    }

    async fn reconcile(&self, name: &String) -> Outcome {
        let mut holder = self.holders.sync(name).await?;
        let Some(cluster) = self.clusters.get(&Key::global(name)) else {
            return Ok(Next::Idle);
        };
        holder.notice_unknown_agent(&cluster);
        let holder = self.holders.save(name, holder).await?;
        let requests = self.holders.requests_of(name);

        let cluster = match plan::account_with_labels(&requests, &cluster, &holder) {
            Some(account) => self.give_labels(&cluster, account).await?,
            None => cluster,
        };
        let mut outcome = Ok(Next::Idle);
        match plan::recovery(&requests, &cluster, &holder) {
            Some((request, due)) if due <= Timestamp::now() => {
                self.approve(request, "The agent's credential ran out while it was away.").await?;
            }
            Some((_, due)) => outcome = Ok(Next::at(Some(due))),
            None => {}
        }
        for request in plan::renewals(&requests, &cluster, &holder) {
            if self.may_renew(request).await? {
                self.approve(request, "The cluster's agent renews its own certificate.").await?;
            } else {
                let message = format!("the sender of request {} may not renew", request.name);
                let waiting = Unfinished::waiting("RenewalNotAllowed", message);
                outcome = Err(waiting.recheck_after(RECHECK_RIGHTS));
            }
        }
        match plan::auto_approval(&requests, &cluster, &holder, self.trusted_users) {
            Some(AutoApproval::ApproveRequest(request)) => {
                self.approve(request, "The hub trusts the requester.").await?;
            }
            Some(AutoApproval::AcceptCluster) => self.accept(&cluster).await?,
            None => {}
        }
        outcome
    }

    fn object(&self, name: &String) -> Option<ObjectRef> {
        Some(self.clusters.object_ref(&Key::global(name)))
    }
}

impl<'a> ApprovalController<'a> {
    pub(crate) fn new(
        client: &'a Client,
        clusters: &'a Cache<ManagedCluster>,
        holders: &'a HolderCache,
        trusted_users: &'a [String],
    ) -> Self {
        Self { client, clusters, holders, trusted_users }
    }

    async fn may_renew(&self, request: &CertificateRequest) -> Result<bool, Failure> {
        let review = json!({ "spec": {
            "user": request.requester.name,
            "groups": request.requester.groups,
            "extra": request.requester.extra,
            "resourceAttributes": {
                "group": "register.open-cluster-management.io",
                "resource": "managedclusters",
                "subresource": "clientcertificates",
                "verb": "renew",
            },
        }});
        let answer = Objects::of::<SubjectAccessReview>(self.client).create(&review).await;
        Ok(answer.step("check the right to renew")?["status"]["allowed"] == true)
    }

    async fn approve(&self, request: &CertificateRequest, message: &str) -> Result<(), Failure> {
        let approved = request.approve(self.client, APPROVAL_REASON, message).await?;
        self.holders.requests.cache.absorb(approved);
        tracing::info!(cluster = request.cluster, request = request.name, "approved. {message}");
        let note = format!("Certificate request {} is approved. {message}", request.name);
        let cluster = self.clusters.object_ref(&Key::global(&request.cluster));
        Event::normal("CertificateApproved", note).record_on(&cluster);
        Ok(())
    }

    /// Sets the labels that a join token fixes. An administrator may change them afterwards.
    async fn give_labels(
        &self,
        cluster: &ManagedCluster,
        account: &str,
    ) -> Result<Arc<ManagedCluster>, Failure> {
        let step = "give the cluster the labels of its token";
        let key = Key::new(HUB_NAMESPACE, account);
        let found = Objects::of::<ServiceAccount>(self.client)
            .get(&key)
            .await
            .step(step)?
            .unwrap_or_default();
        let labels = json::annotation(&found, JOIN_LABELS_ANNOTATION).unwrap_or("{}");
        let labels: BTreeMap<String, String> = serde_json::from_str(labels).step(step)?;
        let metadata =
            json!({ "labels": labels, "annotations": { JOIN_LABELS_ANNOTATION: account } });
        self.clusters.patch(cluster, json!({ "metadata": metadata })).await.step(step)
    }

    async fn accept(&self, cluster: &ManagedCluster) -> Result<(), Failure> {
        let now = Time::from(Timestamp::now());
        let patch = json!({
            "metadata": { "annotations": { AUTO_ACCEPTED_ANNOTATION: now } },
            "spec": { "hubAcceptsClient": true },
        });
        self.clusters.patch(cluster, patch).await.step("accept the cluster")?;
        Ok(())
    }
}
