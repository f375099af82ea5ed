//! Takes a cluster's rights away, for now or for good.

use std::time::Duration;

use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, RoleBinding};
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use towline_api::cluster::{ACCEPTED, ManagedCluster};
use towline_connect::RequestError;
use towline_control::{Failure, Key, Objects, Step, json};

use super::{Error, Member, POLL, trim};
use crate::registration::{
    self, record,
    removal::is_refused_for_contents,
    request::Request,
    roles::{self, Duty},
};

/// For the steps of the hub that a command goes on without.
const PATIENCE: Duration = Duration::from_secs(10);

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
        // For a cluster that was never accepted, the condition tells auto-approval that someone
        // has decided.
        if self.cluster.conditions().get(ACCEPTED).is_none()
            && !self.cluster.spec.hub_accepts_client
        {
            let mut conditions = self.cluster.conditions();
            conditions.set(registration::denied(), jiff::Timestamp::now());
            let patch = json!({ "metadata": { "uid": self.cluster.uid() }, "status": { "conditions": conditions } });
            let objects = Objects::of::<ManagedCluster>(&self.client);
            let key = Key::of(&self.cluster);
            let mark = async || {
                let written = objects.merge_subresource(&key, "status", &patch).await;
                written.map(drop).step("deny the cluster")
            };
            self.with_room(false, mark).await?;
        }
        Ok(self.with_room(true, async || self.set_accepted(false).await).await?)
    }

    /// Denies the cluster, and closes its name to every certificate that was issued so far.
    pub async fn retire(&self, may_rejoin: bool) -> Result<Retirement, Error> {
        self.deny().await?;
        let name = self.cluster.name_any();
        let requests = Request::list(&self.client, &name).await?;
        let holder = record::update(&self.client, &name, |old| {
            old.after(&requests).seeing(&self.cluster).retired(may_rejoin)
        })
        .await?;
        // The agent learns of its retirement from an annotation.
        trim::annotations(&self.client, &self.cluster).await?;
        Ok(Retirement {
            may_rejoin: holder.rejoining_user().is_some(),
            user: Some(holder.last_retired).filter(|user| !user.is_empty()),
        })
    }

    /// Returns once the hub's controller has withdrawn the cluster's rights.
    pub async fn until_denied(&self) {
        let is_reported = || {
            self.until(|cluster| {
                cluster.is_none_or(|cluster| !cluster.conditions().is_true(ACCEPTED)).then_some(())
            })
        };
        loop {
            match self.has_rights().await {
                Ok(false) => break,
                // Someone who may not read roles has only the condition to go by.
                Err(error) if error.code() == Some(403) => return is_reported().await,
                _ => sleep(POLL).await,
            }
        }
        // The hub reports last, when the bindings of add-ons have gone too.
        let _ = timeout(PATIENCE, is_reported()).await;
    }

    /// Gives the hub time to take a denied cluster's last right, which is to read itself.
    pub async fn until_retired(&self) {
        let key = Key::global(&roles::role_name(&self.cluster.name_any()));
        let bindings = Objects::of::<ClusterRoleBinding>(&self.client);
        let has_subjects = |binding: Value| !json::items(&binding["subjects"]).is_empty();
        let emptied = async {
            while bindings.get(&key).await.is_ok_and(|found| found.is_some_and(has_subjects)) {
                sleep(POLL).await;
            }
        };
        let _ = timeout(PATIENCE, emptied).await;
    }

    /// Makes a write that the cluster may have left no room for. With `may_deny`, the cluster
    /// first loses its rights through the name's record, so that it cannot fill the room again.
    pub(super) async fn with_room(
        &self,
        may_deny: bool,
        write: impl AsyncFn() -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        match write().await {
            Err(failure) if is_refused_for_contents(&failure.cause) => {}
            outcome => return outcome,
        }
        if may_deny && self.cluster.spec.hub_accepts_client {
            record::update(&self.client, &self.cluster.name_any(), |mut holder| {
                holder.denial_pending = true;
                holder
            })
            .await?;
            let stopped = async {
                while self.may_write_itself().await.unwrap_or(true) {
                    sleep(POLL).await;
                }
            };
            let _ = timeout(PATIENCE, stopped).await;
        }
        let is_new = !registration::was_accepted(&self.cluster);
        trim::everything(&self.client, &Key::of(&self.cluster), is_new).await?;
        write().await
    }

    /// By the roles themselves, since the cluster can write any condition.
    async fn has_rights(&self) -> Result<bool, RequestError> {
        let bindings = Objects::of::<RoleBinding>(&self.client);
        for duty in [Duty::Work, Duty::Registration] {
            if bindings.get(&duty.binding_key(&self.cluster.name_any())).await?.is_some() {
                return Ok(true);
            }
        }
        self.may_write_itself().await
    }

    async fn may_write_itself(&self) -> Result<bool, RequestError> {
        let key = Key::global(&roles::role_name(&self.cluster.name_any()));
        let role = Objects::of::<ClusterRole>(&self.client).get(&key).await?.unwrap_or_default();
        let mut verbs =
            json::items(&role["rules"]).iter().flat_map(|rule| json::items(&rule["verbs"]));
        Ok(verbs.any(|verb| verb == "update"))
    }
}
