//! Old replicas stay until the new ones are healthy, whatever moves them.

use super::{failover::pod_report, *};

const MOVING: &str = "towline.dev/Moving";

impl Team {
    /// As the agents would, once every pod of `web` is ready.
    pub(crate) async fn report_all_ready(&self) {
        for work in self.propagated().await {
            let manifest = &work["spec"]["workload"]["manifests"][0];
            if manifest["kind"] == DEPLOYMENT.1 {
                let report = pod_report(&work, manifest["spec"]["replicas"].clone());
                let key = towline_control::Key::of_json(&work);
                let patch = json!({"status": report});
                let written =
                    self.api.objects(WORK).merge_subresource(&key, "status", &patch).await;
                // An earlier report of this round may have ended the move, and so this work.
                assert!(written.err().is_none_or(|error| error.is_not_found()));
            }
        }
    }

    /// Lets every pod of `web` become ready, until it has these shares.
    pub(super) async fn until_moved(&self, expected: &str) {
        let shares = async || {
            self.report_all_ready().await;
            self.shares().await
        };
        until(expected, shares, |shares| shares == expected).await;
    }

    /// Waits until the binding names these clusters, and checks what runs meanwhile.
    async fn until_waiting(&self, old: &str, new: &str, shares: &str) {
        let words =
            format!("on {} stays until it is healthy on {}.", self.cluster(old), self.cluster(new));
        self.until_told("web-deployment", &words).await;
        assert_eq!(self.shares().await, shares);
    }

    async fn rebalance(&self) {
        let patch = json!({"metadata": {"annotations": {"towline.dev/rebalance": "1"}}});
        self.api.patch(DEPLOYMENT, &self.path("web"), patch).await;
    }

    /// `web` prefers `a`, and has been evicted to `b`, where its pods are not ready yet.
    async fn failed_over(name: &str) -> Self {
        let team = Self::new(paper_hub(), name).await;
        team.add_plain(&["a", "b"]).await;
        team.make_evicting("a").await;
        team.make_evicting("b").await;
        let term = |short| json!({"affinityName": short, "clusterNames": [team.cluster(short)]});
        let placement = json!({"clusterAffinities": [term("a"), term("b")]});
        let spec = json!({"resourceSelectors": selecting(&[DEPLOYMENT]), "placement": placement});
        team.apply(POLICY, "p", spec).await;
        team.deploy(2).await;
        team.until_shares("a=2").await;
        team.set_available("a", "Unknown").await;
        team.until_waiting("a", "b", "a=2 b=2").await;
        team
    }
}

#[tokio::test]
async fn a_return_after_failover_keeps_the_backup_until_the_primary_is_healthy() {
    let team = Team::failed_over("return").await;
    team.until_moved("b=2").await;
    team.set_available("a", "True").await;
    team.rebalance().await;
    team.until_waiting("b", "a", "a=2 b=2").await;
    team.report_pods("a", 1).await;
    team.keeps_shares("a=2 b=2").await;
    team.report_pods("a", 2).await;
    team.until_shares("a=2").await;
    let is_over = |binding: &Value| condition(&binding["status"], MOVING).is_null();
    team.api.until(BINDING, "return/web-deployment", is_over).await;
}

#[tokio::test]
async fn when_the_backup_dies_too_the_workload_goes_back_to_the_primary() {
    let team = Team::failed_over("backup").await;
    team.until_moved("b=2").await;
    team.set_available("a", "True").await;
    team.set_available("b", "Unknown").await;
    team.until_waiting("b", "a", "a=2 b=2").await;
    team.until_moved("a=2").await;
}

#[tokio::test]
async fn it_goes_back_even_if_the_backup_never_became_healthy() {
    let team = Team::failed_over("unproven").await;
    let first = team.propagated().await.remove(0);
    team.set_available("a", "True").await;
    team.set_available("b", "Unknown").await;
    team.until_waiting("b", "a", "a=2 b=2").await;
    team.until_moved("a=2").await;
    assert_eq!(uid(&team.propagated().await[0]), uid(&first));
}

#[tokio::test]
async fn a_share_shrinks_only_once_the_one_that_grew_is_healthy() {
    let team = Team::new(paper_hub(), "shrink").await;
    team.add_plain(&["a"]).await;
    team.apply(POLICY, "p", team.within(divided())).await;
    team.deploy(4).await;
    team.until_shares("a=4").await;
    team.report_pods("a", 4).await;
    team.add_plain(&["b"]).await;
    team.rebalance().await;
    team.until_waiting("a", "b", "a=4 b=2").await;
    let told = paper_hub().towline(&["explain", "deploy/web", "-n=shrink"]).await.ok();
    assert_says(&told, "What it had on shrink-a stays until it is healthy on shrink-b.");
    assert_says(&told, "goes down to 2 when the new replicas are healthy");
    assert_says(&told, "the move waits for it");

    let binding = team.api.get(BINDING, "shrink/web-deployment").await;
    team.api.delete(BINDING, "shrink/web-deployment").await;
    let is_new = |new: &Value| new["status"].is_object() && uid(new) != uid(&binding);
    team.api.until(BINDING, "shrink/web-deployment", is_new).await;
    team.until_waiting("a", "b", "a=4 b=2").await;
    team.report_pods("b", 2).await;
    team.until_shares("a=2 b=2").await;

    let weight = |short, weight| json!({"targetCluster": {"clusterNames": [team.cluster(short)]}, "weight": weight});
    let mut spec = team.within(divided());
    spec["placement"]["replicaScheduling"]["weightPreference"] =
        json!({"staticWeightList": [weight("a", 3), weight("b", 1)]});
    team.apply(POLICY, "p", spec).await;
    team.until_waiting("b", "a", "a=3 b=2").await;
    team.until_moved("a=3 b=1").await;
}

#[tokio::test]
async fn a_label_that_moves_in_two_edits_is_one_move() {
    let team = Team::new(paper_hub(), "relabel").await;
    team.add_plain(&["a"]).await;
    team.apply(POLICY, "p", team.within(json!({}))).await;
    team.deploy(1).await;
    team.until_shares("a=1").await;
    team.add_plain(&["b"]).await;
    team.until_shares("a=1 b=1").await;
    team.change("a", json!({"metadata": {"labels": {SET_LABEL: "elsewhere"}}})).await;
    team.until_waiting("a", "b", "a=1 b=1").await;
    team.until_moved("b=1").await;
}

#[tokio::test]
async fn an_edited_placement_keeps_the_old_copy_and_its_dependencies_unless_it_says_directly() {
    let team = Team::on_first_of_two("edited", json!({})).await;
    let mut spec = sending(&[DEPLOYMENT], &["edited-b"], json!({"propagateDeps": true}));
    team.apply(POLICY, "p", spec.clone()).await;
    team.until_waiting("a", "b", "a=1 b=1").await;
    team.until_works(4).await;
    spec["failover"] = json!({"cluster": {"purgeMode": "Directly"}});
    team.apply(POLICY, "p", spec).await;
    team.until_shares("b=1").await;
    team.until_works(2).await;
}

#[tokio::test]
async fn a_move_by_another_scheduler_waits_too() {
    let team = Team::new(paper_hub(), "foreign").await;
    team.add_plain(&["a", "b"]).await;
    team.apply(POLICY, "p", team.within(json!({"schedulerName": "other"}))).await;
    team.deploy(1).await;
    team.until_told("web-deployment", "waits for the scheduler other").await;
    let assign = async |short| {
        let clusters = json!([{"name": team.cluster(short), "replicas": 1}]);
        team.api
            .patch(BINDING, "foreign/web-deployment", json!({"spec": {"clusters": clusters}}))
            .await
    };
    assign("a").await;
    team.until_shares("a=1").await;
    assign("b").await;
    team.until_waiting("a", "b", "a=1 b=1").await;
    team.until_moved("b=1").await;
}
