//! The cluster that a command acts on. `accept.rs`, `deny.rs` and `remove.rs` hold the actions.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use towline_api::{cluster::ManagedCluster, names};
use towline_control::{Cache, Failure, Key, Objects, Scope, Step};

use super::Error;

/// How often a command looks whether the hub has acted.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// A cluster, as it stands on the hub at the moment of reading.
pub struct Member {
    pub(super) client: Client,
    pub cluster: ManagedCluster,
}

impl Member {
    pub async fn read(client: &Client, name: &str) -> Result<Self, Error> {
        names::check_cluster_name(name)?;
        let found = Objects::of::<ManagedCluster>(client).get_partial_as(&Key::global(name)).await;
        let cluster = found.step("read the cluster")?.ok_or(Error::NoSuchCluster)?;
        Ok(Self { client: client.clone(), cluster })
    }

    /// The clusters with these labels, in the order of their names.
    pub async fn list(client: &Client, selector: &str) -> Result<Vec<Self>, Error> {
        let listed =
            Objects::of::<ManagedCluster>(client).list_partial_as(&Scope::labels(selector)).await;
        let clusters = listed.step("list the clusters")?.into_iter();
        Ok(clusters.map(|cluster| Self { client: client.clone(), cluster }).collect())
    }

    /// Starts to listen, and gives a future that ends at the cluster's next heartbeat.
    pub async fn next_heartbeat(&self) -> impl Future<Output = ()> + use<> {
        let key = Key::new(&self.cluster.name_any(), names::CLUSTER_LEASE);
        let spec = |lease: Value| Some(lease["spec"].clone());
        let leases = Cache::start(Objects::of::<Lease>(&self.client), Scope::named(&key), spec);
        leases.is_current().await;
        let known = leases.get(&key);
        async move { leases.until(&key, |lease| (lease != known).then_some(())).await }
    }

    /// Watches this cluster until `check` returns something. Another cluster that has taken its
    /// name counts as none.
    pub async fn until<R>(
        &self,
        mut check: impl FnMut(Option<Arc<ManagedCluster>>) -> Option<R>,
    ) -> R {
        let key = Key::of(&self.cluster);
        let cache = Cache::<ManagedCluster>::typed_partial(self.clusters(), Scope::named(&key));
        let is_same = |found: &Arc<ManagedCluster>| found.uid() == self.cluster.uid();
        cache.until(&key, |found| check(found.filter(is_same))).await
    }

    /// The patch names no version, so no other writer can make it fail with a conflict.
    pub(super) async fn set_accepted(&self, accepted: bool) -> Result<(), Failure> {
        if self.cluster.spec.hub_accepts_client == accepted {
            return Ok(());
        }
        let uid = self.cluster.uid();
        self.patch(&json!({ "metadata": { "uid": uid }, "spec": { "hubAcceptsClient": accepted } }))
            .await
    }

    pub(super) async fn patch(&self, patch: &Value) -> Result<(), Failure> {
        self.clusters().merge(&Key::of(&self.cluster), patch).await.step("update the cluster")?;
        Ok(())
    }

    pub(super) fn clusters(&self) -> Objects {
        Objects::of::<ManagedCluster>(&self.client)
    }
}
