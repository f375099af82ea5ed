//! Takes a cluster's rights away, for now or for good.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, RoleBinding};
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use towline_api::cluster::ACCEPTED;
use towline_connect::RequestError;
use towline_control::{Failure, Key, Objects, Step, json};

use super::{
    Error,
    member::{Member, POLL_INTERVAL},
    shrink,
};
use crate::registration::{
    self,
    certificate_request::CertificateRequest,
    holder::store,
    roles::{self, AgentRole},
};

/// How long a command waits for a step of the hub that it can go on without.
const OPTIONAL_STEP_TIMEOUT: Duration = Duration::from_secs(10);

/// What `deny --retire` has done.
#[non_exhaustive]
pub struct Retirement {
    /// Nothing if the hub has no record of the agent's user name.
    pub user: Option<String>,
    /// The retired certificate may still ask for a new one.
    pub may_rejoin: bool,
}

impl Member {
    pub async fn deny(&self) -> Result<(), Error> {
        // A cluster that was never accepted already has `hubAcceptsClient: false`. Only the
        // condition can tell auto-approval that someone has decided.
        let has_condition = self.cluster.conditions().get(ACCEPTED).is_some();
        if !has_condition && !self.cluster.spec.hub_accepts_client {
            self.write_or_shrink(false, async || self.set_denied_condition().await).await?;
        }
        Ok(self.write_or_shrink(true, async || self.set_accepted(false).await).await?)
    }

    async fn set_denied_condition(&self) -> Result<(), Failure> {
        let mut conditions = self.cluster.conditions();
        conditions.set(registration::denied(), Timestamp::now());
        let uid = self.cluster.uid();
        let patch = json!({ "metadata": { "uid": uid }, "status": { "conditions": conditions } });
        let key = Key::of(&self.cluster);
        self.clusters().merge_subresource(&key, "status", &patch).await.step("deny the cluster")?;
        Ok(())
    }

    /// Denies the cluster, and closes its name to every certificate that was issued so far.
    pub async fn retire(&self, may_rejoin: bool) -> Result<Retirement, Error> {
        self.deny().await?;
        let name = self.cluster.name_any();
        let requests = CertificateRequest::list(&self.client, &name).await?;
        let holder = store::update(&self.client, &name, |holder| {
            holder.apply_approvals(&requests);
            holder.notice_unknown_agent(&self.cluster);
            holder.retire(may_rejoin);
        })
        .await?;
        // The agent learns of its retirement from an annotation, so that must fit.
        shrink::annotations(&self.client, &self.cluster).await?;
        Ok(Retirement {
            may_rejoin: holder.rejoining_user().is_some(),
            user: Some(holder.last_retired).filter(|user| !user.is_empty()),
        })
    }

    /// Returns once the hub's controller has withdrawn the cluster's rights.
    pub async fn until_denied(&self) {
        loop {
            match self.has_rights().await {
                Ok(false) => break,
                // Someone who may not read roles has only the condition to go by.
                Err(error) if error.code() == Some(403) => {
                    return self.until_denial_reported().await;
                }
                Ok(true) | Err(_) => sleep(POLL_INTERVAL).await,
            }
        }
        // The hub reports last, when the bindings of add-ons have gone too.
        let _ = timeout(OPTIONAL_STEP_TIMEOUT, self.until_denial_reported()).await;
    }

    async fn until_denial_reported(&self) {
        self.until(|cluster| match cluster {
            Some(cluster) if cluster.conditions().is_true(ACCEPTED) => None,
            _ => Some(()),
        })
        .await;
    }

    /// Gives the hub time to take a denied cluster's last right, which is to read itself.
    pub async fn until_retired(&self) {
        let key = roles::cluster_role_key(&self.cluster.name_any());
        let bindings = Objects::of::<ClusterRoleBinding>(&self.client);
        let has_subjects = |binding: Value| !json::items(&binding["subjects"]).is_empty();
        let emptied = async {
            while bindings.get(&key).await.is_ok_and(|found| found.is_some_and(has_subjects)) {
                sleep(POLL_INTERVAL).await;
            }
        };
        let _ = timeout(OPTIONAL_STEP_TIMEOUT, emptied).await;
    }

    /// Makes a write to the ManagedCluster. If the cluster has filled its object so that the write
    /// does not fit, shrinks the object and tries again. With `may_deny`, the cluster first loses
    /// its rights, so that it cannot fill the object again.
    pub(super) async fn write_or_shrink(
        &self,
        may_deny: bool,
        write: impl AsyncFn() -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        match write().await {
            Err(failure) if failure.cause.is_refused_for_contents() => {}
            outcome => return outcome,
        }
        if may_deny && self.cluster.spec.hub_accepts_client {
            self.deny_through_holder().await?;
        }
        let was_accepted = registration::was_accepted(&self.cluster);
        shrink::whole_object(&self.client, &Key::of(&self.cluster), was_accepted).await?;
        write().await
    }

    /// Denies the cluster in the ConfigMap of its name, which the cluster cannot write.
    async fn deny_through_holder(&self) -> Result<(), Failure> {
        let name = self.cluster.name_any();
        store::update(&self.client, &name, |holder| holder.denial_pending = true).await?;
        let stopped = async {
            while self.may_write_itself().await.unwrap_or(true) {
                sleep(POLL_INTERVAL).await;
            }
        };
        let _ = timeout(OPTIONAL_STEP_TIMEOUT, stopped).await;
        Ok(())
    }

    /// Looks at the roles themselves, since the cluster can write any condition.
    async fn has_rights(&self) -> Result<bool, RequestError> {
        let bindings = Objects::of::<RoleBinding>(&self.client);
        for role in [AgentRole::Work, AgentRole::Registration] {
            if bindings.get(&role.binding_key(&self.cluster.name_any())).await?.is_some() {
                return Ok(true);
            }
        }
        self.may_write_itself().await
    }

    async fn may_write_itself(&self) -> Result<bool, RequestError> {
        let key = roles::cluster_role_key(&self.cluster.name_any());
        let role = Objects::of::<ClusterRole>(&self.client).get(&key).await?.unwrap_or_default();
        let mut verbs =
            json::items(&role["rules"]).iter().flat_map(|rule| json::items(&rule["verbs"]));
        Ok(verbs.any(|verb| verb == "update"))
    }
}
