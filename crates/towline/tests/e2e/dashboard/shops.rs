//! Clusters with no agents, whose works get their status from the test.

use towline_control::Scope;

use crate::support::*;

pub(super) struct Shops {
    pub(super) team: Team,
}

impl Shops {
    /// Each cluster's rack is its number, and the first is the canary.
    pub(super) async fn new(name: &str, racks: &[u8]) -> Self {
        let team = Team::new(paper_hub(), name).await;
        let add = async |rack: &u8| {
            let ring = if *rack == racks[0] { "canary" } else { "rest" };
            let labels = json!({"rack": rack.to_string(), "ring": ring, "shops": name});
            team.add(&format!("r{rack}"), labels, json!({})).await;
        };
        futures::future::join_all(racks.iter().map(add)).await;
        let canary = json!({"labelSelector": {"matchLabels": {"ring": "canary"}}});
        let groups = json!([{"groupName": "canary", "groupClusterSelector": canary}]);
        let mut spec = json!({"decisionStrategy": {"groupStrategy": {"decisionGroups": groups}}});
        spec["tolerations"] = json!([{"operator": "Exists"}]);
        team.apply(PLACEMENT, "p", spec).await;
        Self { team }
    }

    /// Rolls out a ConfigMap and a Secret that hold `value`.
    pub(super) async fn roll(&self, value: &str, strategy: Value) {
        let data = json!({"stringData": {"password": format!("hunter{value}")}});
        let manifests = [config_map("default/c", value), SECRET.object("default/login", data)];
        let references = json!([{"name": "p", "rolloutStrategy": strategy}]);
        let template = json!({"workload": {"manifests": manifests}});
        let spec = json!({"placementRefs": references, "manifestWorkTemplate": template});
        self.team.apply(REPLICA_SET, "r", spec).await;
    }

    /// Reports on the cluster's work once that has `value`. With a `refusal`, its ConfigMap fails.
    pub(super) async fn report(&self, rack: u8, value: &str, refusal: Option<&str>) {
        let cluster = self.team.cluster(&format!("r{rack}"));
        let works = async || self.team.api.list(WORK, Scope::namespace(&cluster)).await;
        let has_value =
            |work: &Value| work["spec"]["workload"]["manifests"][0]["data"]["key"] == value;
        let work = until("its work", works, |works| works.iter().any(has_value)).await.remove(0);
        let conditions = |refusal: Option<&str>| {
            let applied = if refusal.is_some() { "False" } else { "True" };
            let mut conditions = [stated("Applied", applied), stated("Available", "True")];
            conditions[0]["message"] = refusal.unwrap_or_default().into();
            for condition in &mut conditions {
                condition["observedGeneration"] = work["metadata"]["generation"].clone();
            }
            conditions
        };
        let entry = |ordinal, kind, name, refusal| {
            let meta =
                json!({"ordinal": ordinal, "kind": kind, "namespace": "default", "name": name});
            json!({"resourceMeta": meta, "conditions": conditions(refusal)})
        };
        let entries = [entry(0, "ConfigMap", "c", refusal), entry(1, "Secret", "login", None)];
        let status =
            json!({"conditions": conditions(refusal), "resourceStatus": {"manifests": entries}});
        let path = format!("{cluster}/{}", text(&work["metadata"]["name"]));
        self.team.api.patch_status(WORK, &path, status).await;
    }

    /// Reports that the cluster's first work is being written, which it never ends.
    pub(super) async fn report_progress(&self, rack: u8) {
        let cluster = self.team.cluster(&format!("r{rack}"));
        let work = self.team.api.list(WORK, Scope::namespace(&cluster)).await.remove(0);
        let mut applied = stated("Applied", "Unknown");
        applied["observedGeneration"] = work["metadata"]["generation"].clone();
        let path = format!("{cluster}/{}", text(&work["metadata"]["name"]));
        self.team.api.patch_status(WORK, &path, json!({"conditions": [applied]})).await;
    }

    pub(super) async fn ui(&self) -> Ui {
        let name = &self.team.name;
        Ui::start(&format!("{name}-ui"), &paper_hub().plane.kubeconfig, &["-n", name]).await
    }
}

pub(super) fn canary_first(deadline: &str) -> Value {
    let settings =
        json!({"mandatoryDecisionGroups": [{"groupName": "canary"}], "progressDeadline": deadline});
    json!({"type": "Progressive", "progressive": settings})
}
