//! Kubernetes Events, in the cluster's namespace on the hub. They are for people, so nothing waits
//! for one, and one that cannot be written is dropped.

use std::{sync::Mutex, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::{core::v1::ObjectReference, events::v1::Event};
use kube::{Client, Resource};
use serde_json::json;
use tokio::time::Instant;
use towline_api::{abridge, cluster::ManagedCluster, work::ManifestWork};
use towline_connect::Route;
use towline_control::{Allowance, Objects, lock};

/// The server takes 1,024 bytes.
const MAX_NOTE_CHARS: usize = 250;
const REPAIR_BURST: u32 = 25;
const BETWEEN_REPAIRS: Duration = Duration::from_secs(60);

pub(crate) struct Events {
    objects: Objects,
    cluster: String,
    repairs: Mutex<Allowance>,
}

impl Events {
    pub(crate) fn new(hub: &Client, cluster: &str) -> Self {
        Self {
            objects: Objects::of::<Event>(hub),
            cluster: cluster.to_owned(),
            repairs: Mutex::new(Allowance::new(REPAIR_BURST, BETWEEN_REPAIRS)),
        }
    }

    pub(crate) fn joined(&self, cluster: &ManagedCluster, note: &str) {
        self.record(cluster.object_ref(&()), "Join", "Joined", note);
    }

    pub(crate) fn route_changed(&self, cluster: &ManagedCluster, note: &str) {
        self.record(cluster.object_ref(&()), "Connect", "RouteChanged", note);
    }

    /// A fight over an object must not fill the hub's etcd.
    pub(crate) fn repaired(&self, work: &ManifestWork, note: &str) {
        if lock(&self.repairs).take(Instant::now()) {
            self.record(work.object_ref(&()), "Apply", "DriftRepaired", note);
        }
    }

    fn record(&self, mut subject: ObjectReference, action: &str, reason: &str, note: &str) {
        // The server wants the Event's own, even for a ManagedCluster. OCM does the same.
        subject.namespace = Some(self.cluster.clone());
        let event = json!({
            "metadata": { "namespace": self.cluster, "generateName": "towline-agent-" },
            "eventTime": format!("{:.6}", Timestamp::now()),
            "reportingController": "towline.dev/agent",
            "reportingInstance": self.cluster,
            "regarding": subject,
            "type": "Normal",
            "action": action,
            "reason": reason,
            "note": abridge(note, MAX_NOTE_CHARS),
        });
        let objects = self.objects.clone();
        tokio::spawn(async move {
            if let Err(error) = objects.create(&event).await {
                tracing::debug!("cannot record an Event: {error}");
            }
        });
    }
}

/// What differs between two routes. It holds nothing of a proxy's login.
pub(crate) fn route_change(old: &Route, new: &Route) -> String {
    if old.to_string() != new.to_string() {
        return format!("The agent now uses {new}, and no longer {old}.");
    }
    let parts = [
        ("CA bundle", old.ca != new.ca || old.proxy_ca != new.proxy_ca),
        ("proxy login", old.proxy != new.proxy),
        ("tls-server-name", old.tls_server_name != new.tls_server_name),
        ("insecure-skip-tls-verify", old.insecure_skip_tls_verify != new.insecure_skip_tls_verify),
        ("disable-compression", old.disable_compression != new.disable_compression),
        ("list of extensions", old.extensions != new.extensions),
        ("cluster name in its kubeconfig", old.name != new.name),
    ];
    let changed: Vec<_> =
        parts.iter().filter(|(_, differs)| *differs).map(|(part, _)| *part).collect();
    format!("The agent has a new {} for {new}.", changed.join(" and "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_change_names_what_changed() {
        let through = |proxy: &str, ca: &str| Route {
            proxy: proxy.parse().ok(),
            ..Route::new("hub", "https://hub".parse().unwrap(), Some(ca.into()))
        };
        let from_old = |new| route_change(&through("http://ada:old@p", "one"), &new);
        assert_eq!(
            from_old(through("http://ada:new@p", "two")),
            "The agent has a new CA bundle and proxy login for https://hub through http://p:80."
        );
        assert_eq!(
            from_old(through("http://q", "one")),
            "The agent now uses https://hub through http://q:80, and no longer https://hub through http://p:80."
        );
    }
}
