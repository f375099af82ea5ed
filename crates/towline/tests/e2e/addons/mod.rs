//! Add-ons, from the hub's manager to the credentials on the cluster.

mod credentials;
mod installing;
mod profiles;
mod rollouts;
mod takeover;
mod templates;
mod versions;

use crate::{
    apply::shops::{annotated, job},
    support::*,
};

const REVISION: Kind = Kind("apps/v1", "ControllerRevision", "controllerrevisions");
const MANAGER_ACCOUNT: &str = "open-cluster-management-hub/addon-manager-controller-sa";
const HASHES: &str = "open-cluster-management.io/config-spec-hash";

fn by_placements(placements: Value) -> Value {
    json!({"type": "Placements", "placements": placements})
}

fn hook(path: &str, image: &str) -> Value {
    annotated(job(path, image), "addon.open-cluster-management.io/addon-pre-delete", "")
}

impl Api {
    /// Creates the AddOnTemplate or replaces its spec.
    async fn put_template(&self, name: &str, manifests: &[Value], registration: Value) {
        let agent = json!({"workload": {"manifests": manifests}});
        let spec = json!({"addonName": name, "agentSpec": agent, "registration": registration});
        let template = ADDON_TEMPLATE.object(name, json!({"spec": spec}));
        self.objects(ADDON_TEMPLATE).apply(&template, "test", true).await.unwrap();
    }

    /// Returns the message of the add-on's condition.
    async fn until_addon_reason(&self, path: &str, type_: &str, reason: &str) -> String {
        let addon = self
            .until(ADDON, path, |addon| condition(&addon["status"], type_)["reason"] == reason)
            .await;
        text(&condition(&addon["status"], type_)["message"]).to_owned()
    }

    /// Fails if any of these objects is still being written.
    async fn assert_at_rest(&self, objects: &[(Kind, &str)]) {
        let versions = async || {
            let reads = objects.iter().map(async |(kind, path)| {
                self.until_present(*kind, path).await["metadata"]["resourceVersion"].take()
            });
            futures::future::join_all(reads).await
        };
        let two_readings = async || {
            let before = versions().await;
            pause(3).await;
            [before, versions().await]
        };
        until("writes to stop", two_readings, |[before, after]| before == after).await;
    }
}
