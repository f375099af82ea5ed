//! What people really ship: atomic fields, injected values, Jobs and workloads that fail.

mod cluster_owned;
mod deletion;
mod differential;
mod health;
mod jobs;
mod schemas;

use towline_sandbox::{PodSimulator, simulate_pods};

use crate::support::*;

const HEALTHY: &str = "towline.dev/Healthy";

/// A joined cluster whose pods run, in the test's namespace.
async fn with_pods(name: &str) -> (Cluster<'static>, PodSimulator) {
    let cluster = Cluster::joined(name, &[]).await;
    let simulator = simulate_pods(&cluster.local.0, Some(name));
    (cluster, simulator)
}

fn forced(kind: Kind, path: &str) -> Value {
    configured(
        kind,
        path,
        json!({"updateStrategy": {"type": "ServerSideApply", "serverSideApply": {"force": true}}}),
    )
}

fn scaled(path: &str, image: &str, replicas: u8) -> Value {
    let mut manifest = deployment(path, image);
    manifest["spec"]["replicas"] = replicas.into();
    manifest
}

/// A CRD whose `spec` has these properties.
fn crd_with(kind: Kind, properties: Value) -> Value {
    let mut definition = crd(kind, "Namespaced");
    let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": properties}, "status": status}});
    definition
}

impl Cluster<'_> {
    /// Waits for the agent's verdict on a work's first object, and returns its reason.
    async fn until_health(&self, work: &str, state: &str) -> String {
        let verdict = |work: &Value| condition(manifest_status(work, 0), HEALTHY).clone();
        let holds = |work: &Value| {
            verdict(work)["reason"] == state
                && verdict(work)["observedGeneration"] == work["metadata"]["generation"]
        };
        text(&verdict(&self.hub.until(WORK, &self.there(work), holds).await)["message"]).to_owned()
    }

    /// A cluster's first pod that is not yet finished or deleted.
    async fn until_open_pod(&self) -> String {
        let is_open = |pod: &&Value| {
            pod["status"]["phase"] == "Pending" && pod["metadata"]["deletionTimestamp"].is_null()
        };
        let read = async || {
            let pods =
                self.local.list(POD, towline_control::Scope::namespace(&self.namespace)).await;
            pods.iter().find(is_open).map(|pod| self.here(text(&pod["metadata"]["name"])))
        };
        until("a pod", read, Option::is_some).await.unwrap()
    }

    /// How often the agent has created objects of this plural.
    fn creations_of(&self, plural: &str) -> usize {
        let writes = member().writes_of(&format!("system:serviceaccount:{}:agent", self.namespace));
        writes.iter().filter(|write| **write == format!("create {plural}")).count()
    }
}
