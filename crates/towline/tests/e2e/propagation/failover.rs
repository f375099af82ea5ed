use super::*;

const UNREACHABLE: &str = "cluster.open-cluster-management.io/unreachable";

/// The status that an agent gives a Deployment's work.
pub(super) fn pod_report(work: &Value, available: Value) -> Value {
    let desired = &work["spec"]["workload"]["manifests"][0]["spec"]["replicas"];
    let answers = json!({"generation": 1, "observedGeneration": 1, "desired": desired, "updatedReplicas": desired, "availableReplicas": available});
    let values: Vec<_> = answers.as_object().unwrap().iter().map(|(name, count)| json!({"name": name, "fieldValue": {"type": "Integer", "integer": count}})).collect();
    let mut applied = stated("Applied", "True");
    applied["observedGeneration"] = work["metadata"]["generation"].clone();
    let manifest = json!({"resourceMeta": {"ordinal": 0}, "conditions": [stated("Available", "True"), stated("towline.dev/Guarded", "True")], "statusFeedback": {"values": values}});
    json!({"conditions": [applied], "resourceStatus": {"manifests": [manifest]}})
}

impl Team {
    /// As the cluster's agent would, for `web` with this many available replicas.
    pub(super) async fn report_pods(&self, short: &str, available: u32) {
        let is_its = |work: &&Value| {
            work["metadata"]["namespace"] == self.cluster(short)
                && text(&work["metadata"]["name"]).contains(".web-deployment")
        };
        let work = self.propagated().await.iter().find(is_its).unwrap().clone();
        let path = towline_control::Key::of_json(&work).to_string();
        self.api.patch_status(WORK, &path, pod_report(&work, available.into())).await;
    }

    /// `web` has one replica on `a`, with `b` to spare, and depends on a ConfigMap.
    pub(super) async fn on_first_of_two(name: &str, failover: Value) -> Self {
        let team = Self::new(paper_hub(), name).await;
        team.add_plain(&["a", "b"]).await;
        let spec = json!({"propagateDeps": true, "failover": failover, "placement": {"spreadConstraints": [{"maxGroups": 1}]}});
        team.apply(POLICY, "p", team.within(spec)).await;
        team.put(CONFIG_MAP, config_map(&team.path("settings"), "1")).await;
        let mut web = deployment(&team.path("web"), "web:1");
        web["spec"]["replicas"] = 1.into();
        web["spec"]["template"]["spec"]["volumes"] =
            json!([{"name": "settings", "configMap": {"name": "settings"}}]);
        team.put(DEPLOYMENT, web).await;
        team.until_shares("a=1").await;
        team
    }

    pub(super) async fn until_works(&self, count: usize) {
        until("the works", async || self.propagated().await.len(), |found| *found == count).await;
    }

    pub(super) async fn make_evicting(&self, short: &str) {
        self.change(
            short,
            json!({"metadata": {"annotations": {"towline.dev/no-execute": UNREACHABLE}}}),
        )
        .await;
    }
}

#[tokio::test]
async fn nothing_leaves_a_dead_cluster_unless_its_taint_evicts_and_then_only_for_a_healthy_copy() {
    let team = Team::new(paper_hub(), "dead").await;
    team.add_plain(&["a", "b"]).await;
    team.apply(POLICY, "p", team.within(divided())).await;
    team.deploy(4).await;
    team.until_shares("a=2 b=2").await;
    team.set_available("a", "Unknown").await;
    team.deploy(6).await;
    team.keeps_shares("a=2 b=4").await;
    team.set_available("b", "Unknown").await;
    team.make_evicting("a").await;
    team.until_told("web-deployment", "It stays on dead-a").await;
    let ui = Ui::start("dead-ui", &paper_hub().plane.kubeconfig, &["-n", "dead"]).await;
    ui.until_says("?propagation", &["It stays on dead-a"]).await;
    team.set_available("b", "True").await;
    team.until_shares("a=2 b=6").await;
    ui.until_says("?propagation", &["Failovers", "Deployment dead/web Leaving dead-a"]).await;
    team.report_pods("b", 5).await;
    team.keeps_shares("a=2 b=6").await;
    team.report_pods("b", 6).await;
    team.until_shares("b=6").await;
}

#[tokio::test]
async fn an_old_copy_and_its_dependencies_stay_while_the_new_one_cannot_be_made() {
    let team = Team::on_first_of_two("stuck", json!({})).await;
    let rule = json!({"targetCluster": {"clusterNames": ["stuck-b"]}, "overriders": {"plaintext": [{"path": "/absent", "operator": "remove"}]}});
    team.apply(
        OVERRIDE,
        "broken",
        json!({"resourceSelectors": selecting(&[DEPLOYMENT]), "overrideRules": [rule]}),
    )
    .await;
    team.apply(
        POLICY,
        "p",
        sending(
            &[DEPLOYMENT],
            &["stuck-b"],
            json!({"propagateDeps": true, "dependentOverrides": ["broken"]}),
        ),
    )
    .await;
    team.until_told("web-deployment", "cannot remove /absent").await;
    team.keeps_shares("a=1").await;
    team.until_works(3).await;
}

#[tokio::test]
async fn a_direct_eviction_writes_the_new_copy_once_the_old_is_gone() {
    let team = Team::on_first_of_two("direct", json!({"cluster": {"purgeMode": "Directly"}})).await;
    team.until_works(2).await;
    let old = towline_control::Key::of_json(&team.propagated().await[1]).to_string();
    team.api.patch(WORK, &old, json!({"metadata": {"finalizers": ["example.com/agent"]}})).await;
    team.make_evicting("a").await;
    team.set_available("a", "Unknown").await;
    team.until_told("web-deployment", "waits for the evicted copy to go").await;
    team.api.until(WORK, &old, towline_control::json::is_terminating).await;
    assert_eq!(team.shares().await, "a=1");
    team.api.patch(WORK, &old, json!({"metadata": {"finalizers": null}})).await;
    team.until_shares("b=1").await;
}

#[tokio::test]
async fn an_unhealthy_application_moves_and_its_old_copy_goes_as_the_policy_says() {
    let case = async |name: &str, mut settings: Value| {
        settings["decisionConditions"] = json!({"tolerationSeconds": 2});
        let team = Team::on_first_of_two(name, json!({"application": settings})).await;
        let before = tokio::time::Instant::now();
        team.report_pods("a", 0).await;
        until("the new copy", async || team.shares().await, |shares| shares.contains("b=1")).await;
        assert!(before.elapsed() >= Duration::from_secs(2), "it left early");
        team
    };
    let graceful = async {
        let team = case("graceful", json!({})).await;
        team.keeps_shares("a=1 b=1").await;
        team.until_works(4).await;
        team.report_pods("b", 1).await;
        team.until_shares("b=1").await;
        team.until_works(2).await;
    };
    let never = async {
        let team = case("never", json!({"purgeMode": "Never"})).await;
        team.report_pods("b", 1).await;
        team.keeps_shares("a=1 b=1").await;
        let mut tasks =
            team.api.get(BINDING, "never/web-deployment").await["spec"]["gracefulEvictionTasks"]
                .take();
        assert_eq!(tasks[0]["reason"], "ApplicationFailure");
        tasks[0]["suppressDeletion"] = false.into();
        team.api
            .patch(
                BINDING,
                "never/web-deployment",
                json!({"spec": {"gracefulEvictionTasks": tasks}}),
            )
            .await;
        team.until_shares("b=1").await;
    };
    let expiring = async {
        case("expiring", json!({"gracePeriodSeconds": 2})).await.until_shares("b=1").await
    };
    let direct = async {
        assert_eq!(case("at-once", json!({"purgeMode": "Directly"})).await.shares().await, "b=1")
    };
    tokio::join!(graceful, never, expiring, direct);
}

#[tokio::test]
async fn a_preserved_value_labels_the_new_copy_from_its_creation() {
    let rules = json!([{"aliasLabelName": "example.com/ready", "jsonPath": "n{.readyReplicas}"}]);
    let terms = json!({"purgeMode": "Directly", "statePreservation": {"rules": rules}});
    let team = Team::on_first_of_two("preserved", json!({"cluster": terms})).await;
    team.until_works(2).await;
    let old = team.propagated().await.remove(1);
    team.make_evicting("a").await;
    team.set_available("a", "Unknown").await;
    team.until_told("web-deployment", "no value at n{.readyReplicas}").await;
    assert_eq!(team.shares().await, "a=1");

    team.report_answers(&old, json!({"generation": 1, "*": {"readyReplicas": 1}})).await;
    team.until_shares("b=1").await;
    let label = async || {
        let work = team.propagated().await.pop().unwrap();
        let labels = &work["spec"]["workload"]["manifests"][0]["metadata"]["labels"];
        json!([work["metadata"]["generation"], labels["example.com/ready"]])
    };
    assert_eq!(label().await, json!([1, "n1"]));
    team.deploy(2).await;
    team.until_shares("b=2").await;
    assert_eq!(label().await, json!([2, "n1"]), "it outlasts the eviction's task");
}
