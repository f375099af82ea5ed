//! Asks the hub's API server what a caller may do.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::Client;
use tokio::time::sleep;
use towline_api::access::CLUSTER_GROUP;
use towline_control::Objects;

use super::caller::Caller;
use crate::refusal::Refusal;

const REVIEW_EVERY: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_secs(2);
const MAX_FAILED_REVIEWS: usize = 4;

/// One verb on one cluster. An empty name stands for every cluster.
#[derive(Clone)]
pub(super) struct Right {
    verb: &'static str,
    group: &'static str,
    /// With its subresource, as a role names it.
    resource: &'static str,
    cluster: String,
}

impl Right {
    pub(super) fn reach(verb: &'static str, cluster: &str) -> Self {
        Self { verb, group: CLUSTER_GROUP, resource: "clusters/proxy", cluster: cluster.into() }
    }

    pub(super) fn patch_managed_cluster(cluster: &str) -> Self {
        let group = "cluster.open-cluster-management.io";
        Self { verb: "patch", group, resource: "managedclusters", cluster: cluster.into() }
    }

    pub(super) async fn is_held(&self, client: &Client, caller: &Caller) -> Result<bool, Refusal> {
        let (resource, subresource) = self.resource.split_once('/').unwrap_or((self.resource, ""));
        let attributes = ResourceAttributes {
            verb: Some(self.verb.into()),
            group: Some(self.group.into()),
            resource: Some(resource.into()),
            subresource: Some(subresource.into()),
            name: Some(self.cluster.clone()),
            ..ResourceAttributes::default()
        };
        let spec = SubjectAccessReviewSpec {
            user: Some(caller.identity.user.clone()),
            groups: Some(caller.identity.groups.clone()),
            uid: Some(caller.uid.clone()),
            extra: Some(caller.extra.clone()),
            resource_attributes: Some(attributes),
            non_resource_attributes: None,
        };
        let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        let answer = Objects::of::<SubjectAccessReview>(client).create(&review).await?;
        Ok(answer["status"]["allowed"] == true)
    }

    /// `needed_by` says what the caller is trying to do.
    pub(super) async fn require(
        &self,
        client: &Client,
        caller: &Caller,
        needed_by: &'static str,
    ) -> Result<(), Refusal> {
        if self.is_held(client, caller).await? {
            return Ok(());
        }
        let Self { verb, group, resource, cluster } = self.clone();
        let user = caller.identity.user.clone();
        Err(Refusal::Forbidden { user, verb, resource, group, cluster, needed_by })
    }
}

/// Returns once the caller has lost one of the rights, or the API server keeps failing to say.
pub(super) async fn until_lost(client: Client, caller: Arc<Caller>, rights: Vec<Right>) -> Refusal {
    loop {
        sleep(REVIEW_EVERY).await;
        for right in &rights {
            let mut failures = 0;
            while let Err(refusal) = right.require(&client, &caller, "an open request").await {
                failures += 1;
                if !matches!(refusal, Refusal::Hub(_)) || failures == MAX_FAILED_REVIEWS {
                    tracing::info!("ending a request: {refusal}");
                    return refusal;
                }
                sleep(RETRY_AFTER).await;
            }
        }
    }
}
