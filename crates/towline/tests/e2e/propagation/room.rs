//! The estimate by node, the descheduler, and priorities. Nodes and pods are only objects here.

use super::*;

const NODE: Kind = Kind("v1", "Node", "nodes");
const PRIORITY_CLASS: Kind = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses");

pub(super) fn by_room() -> Value {
    let weights = json!({"dynamicWeight": "AvailableReplicas"});
    json!({"placement": {"replicaScheduling": {"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Weighted", "weightPreference": weights}}})
}

/// A ready node in the pool that its name starts with.
pub(super) async fn add_node(api: &Api, name: &str, cpus: u32, taints: Value) {
    let pool = name.split('.').next();
    api.create(NODE, name, json!({"metadata": {"labels": {"pool": pool}}})).await;
    let room = json!({"cpu": cpus.to_string(), "memory": "64Gi", "pods": "100"});
    let status = json!({"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]});
    api.patch_status(NODE, name, status).await;
    api.patch(NODE, name, json!({"spec": {"taints": taints}})).await;
}

impl Team {
    /// Each replica asks for two CPUs in the team's own pool of nodes.
    pub(super) async fn deploy_in_pool(&self, name: &str, replicas: u32) {
        let mut web = self.needing_cpus(name, replicas, 2);
        web["spec"]["template"]["spec"]["nodeSelector"] = json!({"pool": self.name});
        self.put(DEPLOYMENT, web).await;
    }

    async fn until_bound(&self, name: &str, expected: &str) {
        self.api
            .until(BINDING, &self.path(&format!("{name}-deployment")), |it| bound(it) == expected)
            .await;
    }
}

/// They run in turn, since they share the members' nodes.
#[tokio::test]
async fn room_is_measured_while_a_policy_needs_it() {
    overflow_takes_what_the_free_capacity_does_not().await;
    only_nodes_that_would_take_a_replica_count_as_room().await;
    only_unschedulable_replicas_move_and_only_to_a_cluster_with_room().await;
    let hub = fleet().hub.api();
    for namespace in ["roomy", "estimated", "descheduled"] {
        hub.delete(NAMESPACE, namespace).await;
    }
    hub.until(CLUSTER, "one", |cluster| !cluster.to_string().contains("cpu=")).await;
    hub.until(QUERY, "one/scheduling", |query| query["spec"]["requirements"].is_null()).await;
}

async fn overflow_takes_what_the_free_capacity_does_not() {
    let (team, members) = in_fleet("roomy").await;
    for (member, cpus) in members.iter().zip([4, 2, 9]) {
        add_node(member, "node", cpus, json!([])).await;
    }
    let asking =
        json!([{"name": "main", "image": "web:1", "resources": {"requests": {"cpu": "1"}}}]);
    let occupy = async |name: &str| {
        members[0]
            .create(POD, name, json!({"spec": {"nodeName": "node", "containers": asking}}))
            .await
    };
    occupy("default/tenant").await;
    let term = json!({"affinityName": "own", "clusterNames": ["one", "two"], "overflowAffinities": [{"affinityName": "rented", "clusterNames": ["three"]}]});
    let placement = json!({"clusterAffinities": [term], "replicaScheduling": {"weightPreference": {"dynamicWeight": "AvailableReplicas"}}});
    team.apply(
        POLICY,
        "p",
        json!({"resourceSelectors": selecting(&[DEPLOYMENT]), "placement": placement}),
    )
    .await;
    let scale = async |replicas: u32| {
        let mut web = deployment("roomy/web", "web:1");
        (web["spec"]["replicas"], web["spec"]["template"]["spec"]["containers"]) =
            (replicas.into(), asking.clone());
        team.put(DEPLOYMENT, web).await
    };
    scale(7).await;
    team.until_shares("one=3 three=2 two=2").await;
    scale(5).await;
    team.until_shares("one=3 two=2").await;
    scale(99).await;
    team.until_told("web-deployment", "room for 19 of 99 replicas").await;
    occupy("default/another").await;
    team.until_told("web-deployment", "room for 18 of 99 replicas").await;
}

async fn only_nodes_that_would_take_a_replica_count_as_room() {
    let (team, [one, two, _]) = in_fleet("estimated").await;
    let tainted = json!([{"key": "gpu", "effect": "NoSchedule"}]);
    add_node(&one, "estimated.a", 3, json!([])).await;
    add_node(&one, "estimated.b", 3, json!([])).await;
    add_node(&one, "estimated.tainted", 64, tainted).await;
    add_node(&one, "unselected", 64, json!([])).await;
    add_node(&two, "estimated.a", 12, json!([])).await;
    team.apply(POLICY, "p", sending(&[DEPLOYMENT], &["one", "two"], by_room())).await;
    team.deploy_in_pool("web", 9).await;
    team.until_told("web-deployment", "room for 8").await;
    team.deploy_in_pool("web", 8).await;
    team.until_shares("one=2 two=6").await;

    // Fewer and larger replicas fit the quota, although the present number of them would not.
    team.apply(QUOTA, "team", json!({"overall": {"cpu": "16"}})).await;
    team.api.until_condition(QUOTA, "estimated/team", "Enforced", "True").await;
    let mut larger = team.needing_cpus("web", 4, 3);
    larger["spec"]["template"]["spec"]["nodeSelector"] = json!({"pool": "estimated"});
    team.put(DEPLOYMENT, larger).await;
    team.until_shares("one=1 two=3").await;
}

#[tokio::test]
async fn a_cluster_that_does_not_answer_is_judged_by_its_total_and_the_binding_says_so() {
    let team = Team::new(paper_hub(), "unmeasured").await;
    let free = ("towline.dev/free", "cpu=8,pods=100");
    team.add("old", json!({}), claims(&[free])).await;
    team.add("silent", json!({}), claims(&[free, ("towline.dev/queries", "1")])).await;
    team.apply(POLICY, "p", team.within(by_room())).await;
    team.deploy_in_pool("web", 8).await;
    team.api.until_present(QUERY, "unmeasured-silent/scheduling").await;
    team.until_shares("old=4 silent=4").await;
    let told = explained(paper_hub(), "clusterquery/scheduling", "unmeasured-silent").await;
    assert_says(told, "has not answered");
    let binding = team.until_told("web-deployment", "towline.dev/RoomNotMeasured").await;
    assert_says(
        text(&condition(&binding["status"], "towline.dev/RoomNotMeasured")["message"]),
        "unmeasured-old",
    );
    assert!(team.api.list(QUERY, Scope::namespace("unmeasured-old")).await.is_empty());
}

#[tokio::test]
async fn a_cluster_that_gets_nothing_because_it_reports_no_room_is_named() {
    let team = Team::new(paper_hub(), "roomless").await;
    team.add("a", json!({}), claims(&[("towline.dev/free", "cpu=8,pods=100")])).await;
    team.add_plain(&["b"]).await;
    team.apply(POLICY, "p", team.within(by_room())).await;
    team.deploy_in_pool("web", 4).await;
    team.until_shares("a=4").await;
    team.until_told("web-deployment", "No replicas are added to roomless-b, where").await;
}

/// Plays the Deployment's controller and the kube-scheduler. A pod is `ready`, `crashing` or `stuck`.
async fn run_pods(api: &Api, path: &str, replicas: usize, pods: &[&str]) {
    let live = api.until(DEPLOYMENT, path, |it| it["spec"]["replicas"] == replicas).await;
    let set = format!("{}-abc", key(path).name);
    for (number, state) in pods.iter().enumerate() {
        let status = match *state {
            "stuck" => {
                json!({"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]})
            }
            _ => {
                json!({"phase": "Running", "conditions": [{"type": "Ready", "status": if *state == "ready" { "True" } else { "False" }}]})
            }
        };
        add_pod(api, &live, number, status).await;
    }
    let ready = pods.iter().filter(|state| **state == "ready").count();
    let progressing = json!({"type": "Progressing", "status": "True", "reason": "ReplicaSetUpdated", "message": format!("ReplicaSet \"{set}\" is progressing.")});
    let status = json!({"observedGeneration": live["metadata"]["generation"], "replicas": replicas, "updatedReplicas": replicas, "readyReplicas": ready, "availableReplicas": ready, "conditions": [progressing]});
    api.patch_status(DEPLOYMENT, path, status).await;
}

async fn only_unschedulable_replicas_move_and_only_to_a_cluster_with_room() {
    let (team, [one, two, _]) = in_fleet("descheduled").await;
    add_node(&one, "descheduled.a", 60, json!([])).await;
    for (name, mut spec) in [("web", by_room()), ("crashing", by_room()), ("static", divided())] {
        spec["resourceSelectors"] =
            json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": name}]);
        let metadata = json!({"annotations": {"towline.dev/deschedule-after": "1s"}});
        let policy = json!({"metadata": metadata, "spec": sending(&[], &["one", "two"], spec)});
        team.api.create(POLICY, &team.path(name), policy).await;
        team.deploy_in_pool(name, if name == "static" { 6 } else { 3 }).await;
    }
    run_pods(&one, "descheduled/crashing", 3, &["ready", "crashing", "crashing"]).await;
    run_pods(&one, "descheduled/static", 3, &["ready", "stuck", "stuck"]).await;
    run_pods(&one, "descheduled/web", 3, &["ready", "stuck", "stuck"]).await;
    team.until_told("web-deployment", "no other cluster has room").await;
    assert_eq!(team.shares().await, "one=3");

    add_node(&two, "descheduled.a", 60, json!([])).await;
    team.until_shares("one=1 two=2").await;
    pause(3).await;
    team.until_bound("web", "one=1 two=2").await;
    team.until_bound("crashing", "one=3").await;
    team.until_bound("static", "one=3 two=3").await;
}

#[tokio::test]
async fn room_that_appears_goes_to_the_waiting_binding_of_the_highest_priority() {
    let team = Team::new(paper_hub(), "urgent").await;
    let free = |cpus: &str| claims(&[("towline.dev/free", &format!("cpu={cpus},pods=100"))]);
    team.add("a", json!({}), free("0")).await;
    team.api.create(PRIORITY_CLASS, "urgent", json!({"value": 1000})).await;
    team.apply(POLICY, "usual", team.within(by_room())).await;
    let mut policy = team.within(by_room());
    policy["resourceSelectors"][0]["name"] = "most".into();
    policy["schedulePriority"] =
        json!({"priorityClassSource": "KubePriorityClass", "priorityClassName": "urgent"});
    team.apply(POLICY, "first", policy).await;
    let names = ["early", "later", "most", "other", "youngest"];
    for name in names {
        team.deploy_in_pool(name, 2).await;
        team.until_told(&format!("{name}-deployment"), "room for 0").await;
    }
    let binding = team.api.get(BINDING, "urgent/most-deployment").await;
    assert_eq!(binding["spec"]["schedulePriority"]["priority"], 1000);

    team.api.patch_status(CLUSTER, "urgent-a", free("4")).await;
    team.until_bound("most", "urgent-a=2").await;
    pause(1).await;
    assert_eq!(team.propagated().await.len(), 1);
}
