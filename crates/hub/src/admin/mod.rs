//! The decisions that a person takes on a cluster: accept, deny, remove.

mod applicant;
mod denial;
mod records;
mod trim;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::{
    certificates::v1::CertificateSigningRequest, coordination::v1::Lease, rbac::v1::RoleBinding,
};
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use towline_api::{
    cluster::ManagedCluster,
    names::{self, REMOVAL_ANNOTATION},
};
use towline_connect::RequestError;
use towline_control::{Cache, Failure, Key, Objects, Scope, Step};

pub use self::{
    applicant::{Applicant, Choice, Refusal},
    denial::Retirement,
    records::clear_records,
};
use crate::registration::{
    addon_access, record,
    removal::{self, DELETING},
    request::{Request, State, TAKEOVER_REASON},
    roles::Duty,
};
pub use crate::registration::{addon_access::remaining_bindings, removal::Removal};

const POLL: Duration = Duration::from_millis(200);
const WHILE_HUB_GRANTS: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Name(#[from] names::ClusterNameError),
    #[error("the hub has no cluster of that name")]
    NoSuchCluster,
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Request(#[from] Failure),
}

impl Error {
    /// Whether the cluster may simply not have asked yet.
    pub fn is_early(&self) -> bool {
        matches!(self, Self::NoSuchCluster | Self::Refused(Refusal::NoRequest { .. }))
    }
}

/// A cluster, as it stands on the hub at the moment of reading.
pub struct Member {
    client: Client,
    pub cluster: ManagedCluster,
}

/// What `accept` is about to do.
pub struct Acceptance {
    /// Nothing if the cluster has a certificate already.
    pub applicant: Option<Applicant>,
    /// Requests that are left pending, each with the reason.
    pub passed_over: Vec<String>,
    /// The earlier certificates that will work, in words.
    pub lets_back_in: Option<String>,
    /// The role bindings that a denial deleted, and that are made again.
    pub restores: Vec<String>,
    request: Option<Request>,
    /// The name is in use under another user.
    takes_over: bool,
    ends_pending_denial: bool,
}

impl Member {
    pub async fn read(client: &Client, name: &str) -> Result<Self, Error> {
        names::check_cluster_name(name)?;
        let found = Objects::of::<ManagedCluster>(client).get_partial_as(&Key::global(name)).await;
        let cluster = found.step("read the cluster")?.ok_or(Error::NoSuchCluster)?;
        Ok(Self { client: client.clone(), cluster })
    }

    /// Checks the cluster's requests and changes nothing.
    pub async fn review(&self, choice: &Choice) -> Result<Acceptance, Error> {
        let name = self.cluster.name_any();
        let requests = Request::list(&self.client, &name).await?;
        let holder = record::read(&self.client, &name).await?;
        let mut holder = holder.after(&requests).seeing(&self.cluster);
        holder.withdrawn_bindings =
            addon_access::still_wanted(&self.client, &name, &holder.withdrawn_bindings).await?;
        Ok(applicant::choose(&self.cluster, &holder, &requests, choice, Timestamp::now())?)
    }

    /// Approves before it accepts, so that a former holder of the name gains nothing.
    pub async fn accept(&self, acceptance: &Acceptance) -> Result<(), Error> {
        if let Some(request) = &acceptance.request {
            let reason = if acceptance.takes_over { TAKEOVER_REASON } else { "TowlineAccept" };
            request.approve(&self.client, reason, "Approved with towline accept.").await?;
            // The new agent waits for an annotation that names it.
            trim::annotations(&self.client, &self.cluster).await?;
        }
        let name = self.cluster.name_any();
        if acceptance.ends_pending_denial {
            record::update(&self.client, &name, |mut holder| {
                holder.denial_pending = false;
                holder
            })
            .await?;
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
        let key = Duty::Work.binding_key(&self.cluster.name_any());
        let bindings = Objects::of::<RoleBinding>(&self.client);
        let granted = async {
            while bindings.get(&key).await.step(step)?.is_none() {
                tokio::time::sleep(POLL).await;
            }
            Ok(())
        };
        tokio::time::timeout(WHILE_HUB_GRANTS, granted).await.unwrap_or_else(|_| {
            Err(Failure::new(
                step,
                "the hub has not acted; accept it again once `towline hub` runs",
            ))
        })
    }

    /// Starts to listen, and gives a future that ends at the cluster's next heartbeat.
    pub async fn next_heartbeat(&self) -> impl Future<Output = ()> + use<> {
        let key = Key::new(&self.cluster.name_any(), names::CLUSTER_LEASE);
        let leases =
            Cache::start(Objects::of::<Lease>(&self.client), Scope::named(&key), |lease| {
                Some(lease["spec"].clone())
            });
        leases.is_current().await;
        let known = leases.get(&key);
        async move { leases.until(&key, |lease| (lease != known).then_some(())).await }
    }

    /// The patch names no version, so no other writer can make it fail with a conflict.
    async fn set_accepted(&self, accepted: bool) -> Result<(), Failure> {
        if self.cluster.spec.hub_accepts_client != accepted {
            let patch = json!({ "metadata": { "uid": self.cluster.uid() }, "spec": { "hubAcceptsClient": accepted } });
            self.patch(&patch).await?;
        }
        Ok(())
    }

    /// The names of the cluster's works.
    pub async fn works(&self) -> Result<Vec<String>, Error> {
        let remaining = removal::remaining(&self.client, &self.cluster.name_any()).await?;
        Ok(remaining.works.into_iter().map(|work| work.key.name).collect())
    }

    /// How an earlier `remove` asked for the cluster to go, if it is going.
    pub fn removal_under_way(&self) -> Option<Removal> {
        self.cluster.metadata.deletion_timestamp.as_ref().and(Removal::of(&self.cluster))
    }

    /// Starts the removal, which the hub's controller carries out.
    pub async fn remove(&self, removal: Removal) -> Result<(), Error> {
        let uid = self.cluster.uid();
        let mark = json!({ "metadata": { "uid": uid, "annotations": { REMOVAL_ANNOTATION: removal.annotation() } } });
        let objects = Objects::of::<ManagedCluster>(&self.client);
        let mark_and_delete = async || {
            self.patch(&mark).await?;
            let deleted = objects.delete(&Key::of(&self.cluster), json!({ "uid": uid })).await;
            deleted.map(drop).step("delete the cluster")
        };
        Ok(self.with_room(removal.force, mark_and_delete).await?)
    }

    /// Returns once the cluster is gone. `waiting` hears each new reason why it isn't.
    pub async fn until_gone(&self, mut waiting: impl FnMut(&str)) {
        let mut last = String::new();
        self.until(|cluster| {
            let Some(cluster) = cluster else { return Some(()) };
            if let Some(deleting) =
                cluster.conditions().get(DELETING).filter(|c| c.reason != "NoResource")
                && deleting.message != last
            {
                last.clone_from(&deleting.message);
                waiting(&last);
            }
            None
        })
        .await;
    }

    /// Watches this cluster until `check` returns something. Another of its name counts as none.
    pub async fn until<R>(
        &self,
        mut check: impl FnMut(Option<Arc<ManagedCluster>>) -> Option<R>,
    ) -> R {
        let key = Key::of(&self.cluster);
        let cache = Cache::<ManagedCluster>::typed_partial(
            Objects::of::<ManagedCluster>(&self.client),
            Scope::named(&key),
        );
        cache
            .until(&key, |found| check(found.filter(|found| found.uid() == self.cluster.uid())))
            .await
    }

    async fn patch(&self, patch: &Value) -> Result<Value, Failure> {
        let objects = Objects::of::<ManagedCluster>(&self.client);
        objects.merge(&Key::of(&self.cluster), patch).await.step("update the cluster")
    }
}

/// The cluster of each request that has no certificate yet, and whether the request is approved.
pub async fn unanswered(client: &Client) -> Result<Vec<(String, bool)>, RequestError> {
    let mut all = Vec::new();
    let note = |csr: Value| {
        let open = csr["status"]["certificate"].is_null().then(|| Request::read(csr)).flatten();
        let open = open.filter(|request| request.state != State::Refused && request.user.is_ok());
        all.extend(open.map(|request| (request.cluster, request.state == State::Approved)));
    };
    Objects::of::<CertificateSigningRequest>(client).list(&Request::scope(None), note).await?;
    Ok(all)
}
