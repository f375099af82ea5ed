//! One test's namespace on a hub, with a cluster set of its own that is bound to it.

use towline_control::{Scope, json::map_at};

use super::*;

pub(crate) const SET_LABEL: &str = "cluster.open-cluster-management.io/clusterset";

pub(crate) struct Team {
    pub(crate) name: String,
    pub(crate) api: Api,
}

impl Team {
    pub(crate) async fn new(hub: &Hub, name: &str) -> Self {
        Self::on(hub.api(), name).await
    }

    pub(crate) async fn on(api: Api, name: &str) -> Self {
        let team = Self { name: name.into(), api };
        team.api.create(NAMESPACE, name, json!({})).await;
        team.api.create(SET, name, json!({})).await;
        team.bind(name).await;
        team
    }

    pub(crate) async fn bind(&self, set: &str) {
        self.api.create(SET_BINDING, &self.path(set), json!({"spec": {"clusterSet": set}})).await;
    }

    pub(crate) fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.name)
    }

    /// Its clusters' names start with its own, and tests leave that part out.
    pub(crate) fn cluster(&self, short: &str) -> String {
        format!("{}-{short}", self.name)
    }

    /// An accepted and available cluster with no agent. It joins the set once it has its status.
    pub(crate) async fn add(&self, short: &str, mut labels: Value, status: Value) {
        let name = self.cluster(short);
        let spec = json!({"hubAcceptsClient": true, "leaseDurationSeconds": 3600});
        self.api.create(CLUSTER, &name, json!({"spec": spec})).await;
        self.api.until_present(NAMESPACE, &name).await;
        self.api.patch_status(CLUSTER, &name, status).await;
        self.set_available(short, "True").await;
        map_at(&mut labels, &[]).entry(SET_LABEL).or_insert(json!(self.name));
        self.api.patch(CLUSTER, &name, json!({"metadata": {"labels": labels}})).await;
    }

    pub(crate) async fn add_plain(&self, shorts: &[&str]) {
        futures::future::join_all(shorts.iter().map(|short| self.add(short, json!({}), json!({}))))
            .await;
    }

    /// Returns when the hub's taint has followed.
    pub(crate) async fn set_available(&self, short: &str, status: &str) {
        let conditions = [stated("ManagedClusterJoined", "True"), stated(AVAILABLE, status)];
        let name = self.cluster(short);
        self.api.patch_status(CLUSTER, &name, json!({"conditions": conditions})).await;
        let has_followed =
            |cluster: &Value| items(&cluster["spec"]["taints"]).is_empty() == (status == "True");
        self.api.until(CLUSTER, &name, has_followed).await;
    }

    pub(crate) async fn change(&self, short: &str, patch: Value) {
        self.api.patch(CLUSTER, &self.cluster(short), patch).await;
    }

    /// Creates the object or replaces its spec.
    pub(crate) async fn apply(&self, kind: Kind, name: &str, spec: Value) -> Value {
        let object = kind.object(&self.path(name), json!({"spec": spec}));
        self.api.objects(kind).apply(&object, "test", true).await.unwrap()
    }

    pub(crate) async fn pages(&self, placement: &str) -> Vec<Value> {
        let labels = format!("cluster.open-cluster-management.io/placement={placement}");
        self.api.list(PAGE, Scope { labels, ..Scope::namespace(&self.name) }).await
    }

    /// The clusters of each page, with `|` between pages.
    pub(crate) async fn decided(&self, placement: &str) -> String {
        let prefix = self.cluster("");
        let page = |page: &Value| {
            let names =
                items(&page["status"]["decisions"]).iter().map(|entry| text(&entry["clusterName"]));
            names.map(|name| name.trim_start_matches(&prefix)).collect::<Vec<_>>().join(" ")
        };
        self.pages(placement).await.iter().map(page).collect::<Vec<_>>().join("|")
    }

    pub(crate) async fn until_decided(&self, placement: &str, expected: &str) {
        until(expected, async || self.decided(placement).await, |found| found == expected).await;
    }

    pub(crate) async fn place(&self, placement: &str, spec: Value, expected: &str) {
        self.apply(PLACEMENT, placement, spec).await;
        self.until_decided(placement, expected).await;
    }

    /// Returns the condition's message.
    pub(crate) async fn until_reason(
        &self,
        kind: Kind,
        name: &str,
        type_: &str,
        reason: &str,
    ) -> String {
        let holds = |object: &Value| {
            let found = condition(&object["status"], type_);
            found["reason"] == reason
                && [&Value::Null, &object["metadata"]["generation"]]
                    .contains(&&found["observedGeneration"])
        };
        let object = self.api.until(kind, &self.path(name), holds).await;
        text(&condition(&object["status"], type_)["message"]).to_owned()
    }
}

/// A condition, as an agent would write it now.
pub(crate) fn stated(type_: &str, status: &str) -> Value {
    let now = jiff::Timestamp::now()
        .round(
            jiff::TimestampRound::new().smallest(jiff::Unit::Second).mode(jiff::RoundMode::Floor),
        )
        .unwrap();
    json!({"type": type_, "status": status, "reason": "Test", "message": "", "lastTransitionTime": now.to_string()})
}
