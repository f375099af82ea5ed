use serde_json::{Value, json};
use towline_api::{
    cluster::{AVAILABLE, JOINED},
    operation::{Answer, ORDERS_CLAIM, OrderResult},
};

use super::*;
use crate::operation::status;

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// Plays the hub and the agents, a reconcile at a time.
struct Fleet {
    type_: OperationType,
    operations: Vec<Arc<FleetOperation>>,
    clusters: BTreeMap<&'static str, Value>,
}

impl Fleet {
    fn new(type_: OperationType) -> Self {
        let mut fleet = Self { type_, operations: Vec::new(), clusters: BTreeMap::new() };
        for name in ["a", "b", "c"] {
            let claims = json!([{"name": ORDERS_CLAIM, "value": "1"}]);
            let cluster = json!({"metadata": {}, "spec": {"hubAcceptsClient": true}, "status": {"clusterClaims": claims}});
            fleet.clusters.insert(name, cluster);
            fleet.set_available(name, "True");
        }
        fleet
    }

    fn cluster(&mut self, name: &str) -> &mut Value {
        self.clusters.get_mut(name).unwrap()
    }

    fn set_available(&mut self, name: &str, available: &str) {
        let condition = |type_, status| json!({"type": type_, "status": status, "reason": "R", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
        self.cluster(name)["status"]["conditions"] =
            json!([condition(JOINED, "True"), condition(AVAILABLE, available)]);
    }

    /// Cluster `a` is its canary, and the others go one at a time.
    fn order(&mut self, name: &str) {
        let groups = json!([{"name": "canary", "clusters": ["a"]}, {"clusters": ["b", "c"]}]);
        let pace =
            json!({"maxConcurrency": 1, "mandatoryDecisionGroups": [{"groupName": "canary"}]});
        let spec = json!({"type": self.type_, "groups": groups, "strategy": {"type": "Progressive", "progressive": pace}});
        let operation = json!({"metadata": {"name": name, "uid": name}, "spec": spec});
        self.operations.push(Arc::new(serde_json::from_value(operation).unwrap()));
    }

    fn answer(&mut self, name: &str, result: OrderResult) {
        let type_ = self.type_;
        let cluster: ManagedCluster = serde_json::from_value(self.cluster(name).clone()).unwrap();
        let answer = Answer::new(&cluster.order(type_).unwrap().id, result, "why").to_json();
        self.cluster(name)["status"]["clusterClaims"] =
            json!([{"name": ORDERS_CLAIM, "value": "1"}, {"name": type_.key(), "value": answer}]);
    }

    /// Reconciles until nothing changes, and returns each operation's phase and its clusters' states.
    fn settle(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        for _ in 0..3 {
            let clusters = self.clusters.clone();
            let operations = self.operations.clone();
            let snapshot = Snapshot {
                type_: self.type_,
                operations: &operations,
                problems: &HashMap::new(),
                cluster: &|name| {
                    Some(Arc::new(serde_json::from_value(clusters.get(name)?.clone()).unwrap()))
                },
                work: &|_| None,
                now: NOW,
            };
            lines.clear();
            for (index, plan) in plan(&snapshot).iter().enumerate() {
                for (name, write) in &plan.writes {
                    if let Write::Start(order) = write {
                        self.cluster(name)["metadata"]["annotations"] =
                            json!({snapshot.type_.key(): json!(order).to_string()});
                    }
                }
                Arc::make_mut(&mut self.operations[index]).status = Some(status::of(plan));
                let states: Vec<_> = plan.clusters.values().map(|it| it.state.word()).collect();
                lines.push(format!("{:?}: {}", plan.phase, states.join(" ")));
            }
        }
        lines
    }
}

#[test]
fn a_failed_canary_stops_the_rest_even_after_it_has_left() {
    let mut fleet = Fleet::new(OperationType::Reroute);
    fleet.order("first");
    assert_eq!(fleet.settle(), ["Progressing: progressing waiting waiting"]);
    fleet.answer("a", OrderResult::Failed);
    assert_eq!(fleet.settle(), ["Stopped: failed waiting waiting"]);
    fleet.clusters.remove("a");
    assert_eq!(fleet.settle(), ["Stopped: failed waiting waiting"]);
}

#[test]
fn a_new_operation_takes_the_place_of_a_stopped_one() {
    let mut fleet = Fleet::new(OperationType::Reroute);
    fleet.order("first");
    fleet.settle();
    fleet.answer("a", OrderResult::Failed);
    fleet.settle();
    fleet.order("second");
    assert_eq!(
        fleet.settle(),
        ["Stopped: failed skipped skipped", "Progressing: progressing waiting waiting"]
    );
}

#[test]
fn an_offline_cluster_gets_every_change_of_route_in_turn_but_only_the_last_renewal() {
    for (type_, on_return) in [
        (
            OperationType::Reroute,
            [
                "Progressing: succeeded succeeded progressing",
                "Progressing: succeeded succeeded waiting",
            ],
        ),
        (
            OperationType::Renew,
            [
                "Complete: succeeded succeeded skipped",
                "Progressing: succeeded succeeded progressing",
            ],
        ),
    ] {
        let mut fleet = Fleet::new(type_);
        fleet.set_available("c", "Unknown");
        for operation in ["first", "second"] {
            fleet.order(operation);
            for name in ["a", "b"] {
                fleet.settle();
                fleet.answer(name, OrderResult::Done);
            }
            assert_eq!(fleet.settle().last().unwrap(), "Incomplete: succeeded succeeded offline");
        }
        fleet.set_available("c", "True");
        assert_eq!(fleet.settle(), on_return);
    }
}

#[test]
fn a_canary_that_cannot_follow_lets_nobody_else_start() {
    let mut fleet = Fleet::new(OperationType::Renew);
    fleet.cluster("a")["status"]["clusterClaims"] = json!([]);
    fleet.order("first");
    assert_eq!(fleet.settle(), ["Stopped: skipped waiting waiting"]);
}
