//! The node that simulated pods are bound to, and its heartbeat.

use std::{convert::Infallible, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::Node},
    apimachinery::pkg::apis::meta::v1::{MicroTime, Time},
};
use kube::Client;
use serde_json::{Value, json};
use towline_control::{Failure, Key, Objects, Step, install::FIELD_MANAGER, json, retry_forever};

const HEARTBEAT: Duration = Duration::from_secs(10);
/// No resolver knows it, so only the sandbox's own proxy can lead there.
pub(super) const HOST: &str = "simulated-node.towline.invalid";
const TAINT: &str = "towline.dev/simulated";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SimulatedNode {
    /// An ordinary node, for a simulation of the whole cluster.
    Open,
    /// It adds nothing to the cluster's capacity, and draws no DaemonSet's pod from other namespaces.
    Tainted,
}

impl SimulatedNode {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Open => "simulated-node",
            Self::Tainted => "simulated-tainted-node",
        }
    }

    pub(super) async fn keep_ready(self, client: &Client) -> Infallible {
        loop {
            tokio::time::sleep(HEARTBEAT).await;
            retry_forever(|| self.heartbeat(client)).await;
        }
    }

    /// Registers the node or makes it Ready again, if it needs that, and renews its lease.
    pub(super) async fn heartbeat(self, client: &Client) -> Result<(), Failure> {
        let nodes = Objects::of::<Node>(client);
        let key = Key::global(self.name());
        let step = format!("keep Node {key} ready");
        let now = Timestamp::now();
        let Some(live) = nodes.get(&key).await.step(&step)? else {
            return nodes.create_if_absent(&self.manifest(now)).await.map(drop).step(&step);
        };
        let mut present = json::items(&live["status"]["conditions"]).iter();
        let is_ready =
            present.any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
        // The node of an earlier sandbox has no address.
        if !is_ready || live["status"]["addresses"] != addresses() {
            let patch =
                json!({ "status": { "conditions": conditions(now), "addresses": addresses() } });
            nodes.merge_subresource(&key, "status", &patch).await.step(&step)?;
        }
        let owner = json!({ "apiVersion": "v1", "kind": "Node", "name": key.name, "uid": live["metadata"]["uid"] });
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": { "namespace": "kube-node-lease", "name": key.name, "ownerReferences": [owner] },
            "spec": { "holderIdentity": key.name, "leaseDurationSeconds": 40, "renewTime": MicroTime(now) },
        });
        Objects::of::<Lease>(client).apply(&lease, FIELD_MANAGER, true).await.map(drop).step(step)
    }

    pub(super) async fn remove(self, client: &Client) -> Result<(), Failure> {
        let key = Key::global(self.name());
        let deleted = Objects::of::<Node>(client).delete(&key, Value::Null).await;
        deleted.map(drop).step(format_args!("delete Node {key}"))
    }

    fn manifest(self, now: Timestamp) -> Value {
        let labels = json!({
            "kubernetes.io/hostname": self.name(),
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": "amd64",
        });
        let info = json!({
            "operatingSystem": "linux",
            "architecture": "amd64",
            "kubeletVersion": "simulated",
            "containerRuntimeVersion": "simulated://1",
        });
        let mut node = json!({
            "metadata": { "name": self.name(), "labels": labels },
            "status": { "conditions": conditions(now), "addresses": addresses(), "nodeInfo": info },
        });
        match self {
            Self::Open => {
                let resources = json!({ "cpu": "64", "memory": "256Gi", "ephemeral-storage": "1Ti", "pods": "500" });
                node["status"]["capacity"] = resources.clone();
                node["status"]["allocatable"] = resources;
            }
            Self::Tainted => {
                node["spec"] = json!({ "taints": [{ "key": TAINT, "effect": "NoSchedule" }] });
            }
        }
        node
    }
}

fn addresses() -> Value {
    json!([{ "type": "Hostname", "address": HOST }])
}

fn conditions(now: Timestamp) -> Value {
    let healthy = [
        ("MemoryPressure", "False", "KubeletHasSufficientMemory"),
        ("DiskPressure", "False", "KubeletHasNoDiskPressure"),
        ("PIDPressure", "False", "KubeletHasSufficientPID"),
        ("Ready", "True", "KubeletReady"),
    ];
    let condition = |(type_, status, reason)| {
        json!({
            "type": type_,
            "status": status,
            "reason": reason,
            "message": "This node is simulated.",
            "lastHeartbeatTime": Time(now),
            "lastTransitionTime": Time(now),
        })
    };
    healthy.into_iter().map(condition).collect()
}
