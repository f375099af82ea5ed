//! Cases for the plan. A small hub in memory carries each plan out, as the controller would.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use proptest::{collection::vec, prelude::*};
use serde_json::{Value, from_value, json};
use towline_api::{
    binding::ResourceBinding,
    cluster::UNREACHABLE_TAINT,
    overrides::OverridePolicy,
    propagation::{NO_EXECUTE_ANNOTATION, PropagationPolicy},
};
use towline_control::{Key, Unreadable};
use towline_kinds::interpreter::Interpreter;
use towline_schedule::propagation::Member;

use super::{
    contents,
    id::TemplateId,
    plan::{self, Action, Plan},
    render,
    reports::Settled,
    snapshot::Snapshot,
    status::{self, Troubles},
    surroundings::Surroundings,
    targets::WorkAction,
    work::{PropagationNote, TEMPLATE_UID, Work},
};
use crate::work::writer::Note;

const CLUSTERS: [&str; 3] = ["a", "b", "c"];
const GOING: &str = "2030-01-01T00:00:00Z";

struct Hub {
    template: Value,
    policy: Value,
    overrides: Vec<OverridePolicy>,
    clusters: BTreeMap<&'static str, Value>,
    binding: Option<ResourceBinding>,
    parents: Vec<ResourceBinding>,
    works: BTreeMap<String, Value>,
    has_unreadable_policies: bool,
    now: Timestamp,
}

impl Surroundings for Hub {}

impl Hub {
    /// A Deployment of four replicas, whose policy divides it evenly over `a` and `b`.
    fn new() -> Self {
        let cluster =
            |name| json!({ "metadata": { "name": name }, "spec": { "hubAcceptsClient": true } });
        let mut hub = Self {
            template: json!({
                "apiVersion": "apps/v1",
                "kind": "Deployment",
                "metadata": { "namespace": "apps", "name": "web", "uid": "u", "resourceVersion": "1" },
                "spec": { "replicas": 4 },
            }),
            policy: json!({
                "metadata": { "namespace": "apps", "name": "p", "uid": "p" },
                "spec": {
                    "resourceSelectors": [{ "apiVersion": "apps/v1", "kind": "Deployment" }],
                    "conflictResolution": "Overwrite",
                    "placement": { "replicaScheduling": {
                        "replicaSchedulingType": "Divided",
                        "replicaDivisionPreference": "Weighted",
                    } },
                },
            }),
            overrides: Vec::new(),
            clusters: CLUSTERS.map(|name| (name, cluster(name))).into(),
            binding: None,
            parents: Vec::new(),
            works: BTreeMap::new(),
            has_unreadable_policies: false,
            now: Timestamp::constant(1_000_000, 0),
        };
        hub.choose(&["a", "b"]);
        hub
    }

    fn choose(&mut self, clusters: &[&str]) {
        self.policy["spec"]["placement"]["clusterAffinity"] = json!({ "clusterNames": clusters });
    }

    fn cluster(&mut self, name: &str) -> &mut Value {
        self.clusters.get_mut(name).unwrap()
    }

    fn with_snapshot<R>(&self, visit: impl FnOnce(&Snapshot<'_>) -> R) -> R {
        let policy: Option<PropagationPolicy> = from_value(self.policy.clone()).unwrap();
        let member = |cluster: &Value| Member::of(&from_value(cluster.clone()).unwrap());
        let works = self.works.keys().map(|cluster| (cluster.clone(), self.work(cluster).unwrap()));
        let unreadable = self.overrides.iter().filter(|_| self.has_unreadable_policies);
        visit(&Snapshot {
            team: None,
            id: &TemplateId::of_object(&self.template),
            template: &self.template,
            contents: contents::of(&self.template),
            interpreter: &Interpreter::default(),
            has_status_subresource: true,
            binding: self.binding.as_ref(),
            policies: policy.iter().collect(),
            overrides: self.overrides.iter().collect(),
            unreadable_overrides: unreadable.map(|it| (Key::of(it), Unreadable::TooDeep)).collect(),
            parents: self.parents.iter().collect(),
            members: &self.clusters.values().map(member).collect::<Vec<_>>(),
            works: &works.collect(),
            service_policy: None,
            surroundings: self,
            reports_due: None,
            is_policy_unreadable: &|_| self.has_unreadable_policies,
            is_binding_name_free: &|_| true,
            is_parent_lingering: &|_, _| false,
            now: self.now,
        })
    }

    fn work(&self, cluster: &str) -> Option<Arc<Work>> {
        Work::read(self.works.get(cluster)?.clone()).map(Arc::new)
    }

    /// Carries out one plan, and returns it in words with what could be kept of it.
    fn reconcile(&mut self) -> (String, Option<Settled>) {
        let mut works = self.works.clone();
        let (binding, words, settled) = self.with_snapshot(|snapshot| {
            let plan = plan::plan(snapshot, || snapshot.now);
            let words = carry_out(&plan, &mut works);
            let mut binding = plan.binding.object.clone();
            binding.status = Some(status::of_binding(&plan, None, &Troubles::default()));
            let settled = Settled::of(plan, &binding);
            (binding, words, settled)
        });
        self.binding = Some(binding);
        self.works = works;
        (words, settled)
    }

    /// The cluster's agent applies its work, and finds the copy in this state.
    fn report(&mut self, cluster: &str, state: &str) {
        let Some(work) = self.works.get_mut(cluster) else { return };
        let generation = &work["metadata"]["generation"];
        let condition = |type_, reason| json!({ "type": type_, "status": "True", "reason": reason, "observedGeneration": generation });
        let ready = json!({ "name": "readyReplicas", "fieldValue": { "integer": state.len() } });
        let manifest = json!({
            "conditions": [condition("Available", ""), condition(towline_kinds::health::CONDITION, state)],
            "statusFeedback": { "values": [ready] },
        });
        work["status"] = json!({
            "conditions": [condition("Applied", "")],
            "resourceStatus": { "manifests": [manifest] },
        });
    }

    /// Reconciles until every copy is healthy and nothing more changes.
    fn settle(&mut self) -> String {
        for _ in 0..3 {
            self.reconcile();
            for cluster in CLUSTERS {
                self.report(cluster, "Healthy");
            }
        }
        self.reconcile().0
    }
}

/// A cluster with `=` keeps its work unchanged, one with `+` has it written, and one with `-` loses it.
fn carry_out(plan: &Plan<'_>, works: &mut BTreeMap<String, Value>) -> String {
    let mut words = Vec::new();
    for target in &plan.targets {
        let cluster = &target.cluster;
        let what = match target.action {
            WorkAction::Write => target.replicas.map(|count| count.to_string()).unwrap_or_default(),
            WorkAction::Suspend => "Suspended".into(),
            WorkAction::Keep(why) => format!("{why:?}"),
        };
        match render::update(&plan.binding, "deployments", target) {
            Err(problem) => words.push(format!("{cluster}: {problem}")),
            Ok(None) => words.push(format!("{cluster}={what}")),
            Ok(Some((note, _))) => {
                words.push(format!("{cluster}+{what}"));
                let generation = target.work.as_ref().map_or(1, |work| work.meta.generation + 1);
                let note = json!(note.with_generation(generation)).to_string();
                let copy = json!({ "metadata": { "annotations": { TEMPLATE_UID: "u" } } });
                let work = json!({
                    "metadata": { "generation": generation, "annotations": { PropagationNote::ANNOTATION: note } },
                    "spec": { "workload": { "manifests": [copy] } },
                });
                works.insert(cluster.clone(), work);
            }
        }
    }
    for (cluster, _) in works.extract_if(.., |cluster, _| !plan.has_target(cluster)) {
        words.push(format!("{cluster}-"));
    }
    words.extend(plan.binding.refusal.as_ref().map(|refusal| refusal.reason.to_owned()));
    words.join(" ")
}

fn override_for(cluster: &str) -> OverridePolicy {
    let label = json!({ "operator": "add", "value": { "shop": cluster } });
    let rule = json!({ "targetCluster": { "clusterNames": [cluster] }, "overriders": { "labelsOverrider": [label] } });
    let metadata = json!({ "namespace": "apps", "name": "o" });
    from_value(json!({ "metadata": metadata, "spec": { "overrideRules": [rule] } })).unwrap()
}

fn evict_from_a(hub: &mut Hub) {
    hub.cluster("a")["metadata"]["annotations"] = json!({ NO_EXECUTE_ANNOTATION: "repair" });
    hub.cluster("a")["spec"]["taints"] = json!([{ "key": "repair", "effect": "NoSelect" }]);
    hub.policy["spec"]["failover"] = json!({ "cluster": {} });
}

#[test]
fn a_change_gives_its_first_step_and_its_end() {
    type Change = fn(&mut Hub);
    let cases: [(&str, Change, &str, &str); 15] = [
        ("nothing changes", |_| {}, "a=2 b=2", "a=2 b=2"),
        ("it scales up", |hub| hub.template["spec"]["replicas"] = 6.into(), "a+3 b+3", "a=3 b=3"),
        ("it is edited", |hub| hub.template["spec"]["paused"] = true.into(), "a+2 b+2", "a=2 b=2"),
        ("it moves", |hub| hub.choose(&["b", "c"]), "a=MovingAway b=2 c+2", "b=2 c=2"),
        (
            "no cluster fits",
            |hub| hub.choose(&["x"]),
            "a=2 b=2 NoClusterFit",
            "a=2 b=2 NoClusterFit",
        ),
        (
            "its policy goes",
            |hub| hub.policy = Value::Null,
            "a=NoPolicy b=NoPolicy",
            "a=NoPolicy b=NoPolicy",
        ),
        ("its binding is deleted", |hub| hub.binding = None, "a=2 b=2", "a=2 b=2"),
        (
            "one cluster gets an override",
            |hub| hub.overrides.push(override_for("b")),
            "a=2 b+2",
            "a=2 b=2",
        ),
        ("a cluster is evicted", evict_from_a, "a=BeingEvicted b+4", "b=4"),
        (
            "someone edits a work",
            |hub| hub.works.get_mut("a").unwrap()["metadata"]["generation"] = 9.into(),
            "a+2 b=2",
            "a=2 b=2",
        ),
        (
            "a cluster is denied",
            |hub| hub.cluster("a")["spec"]["hubAcceptsClient"] = false.into(),
            "a=NotAccepted b=2",
            "a=NotAccepted b=2",
        ),
        (
            "a cluster turns unreachable",
            |hub| {
                hub.cluster("a")["spec"]["taints"] =
                    json!([{ "key": UNREACHABLE_TAINT, "effect": "NoSelect" }])
            },
            "a=2 b=2",
            "a=2 b=2",
        ),
        (
            "delivery is suspended",
            |hub| hub.policy["spec"]["suspension"] = json!({ "dispatching": true }),
            "a+Suspended b+Suspended",
            "a=Suspended b=Suspended",
        ),
        (
            "its policy waits for an override",
            |hub| hub.policy["spec"]["dependentOverrides"] = json!(["o"]),
            "a=PolicyNotInForce b=PolicyNotInForce OverrideMissing",
            "a=PolicyNotInForce b=PolicyNotInForce OverrideMissing",
        ),
        (
            "a parent goes to another cluster",
            |hub| {
                let spec = json!({ "resource": hub.binding.as_ref().unwrap().spec.resource, "clusters": [{ "name": "c" }] });
                hub.parents.push(
                    from_value(json!({ "metadata": { "name": "parent" }, "spec": spec })).unwrap(),
                );
            },
            "a=2 b=2 c+",
            "a=2 b=2 c=",
        ),
    ];
    for (case, change, first_step, end) in cases {
        let mut hub = Hub::new();
        assert_eq!(hub.reconcile().0, "a+2 b+2");
        hub.settle();
        change(&mut hub);
        assert_eq!(hub.reconcile().0, first_step, "{case}");
        assert_eq!(hub.settle(), end, "{case}");
    }
}

#[test]
fn no_copy_goes_out_with_half_of_an_override() {
    let mut hub = Hub::new();
    hub.overrides.push(override_for("b"));
    hub.has_unreadable_policies = true;
    assert!(hub.reconcile().0.starts_with("a+2 b: OverridePolicy o cannot be used: "));
}

#[test]
fn a_binding_follows_the_life_of_its_template() {
    fn delete_binding(hub: &mut Hub) {
        let binding = hub.binding.as_mut().unwrap();
        binding.metadata.deletion_timestamp = from_value(GOING.into()).unwrap();
    }
    fn replace_template(hub: &mut Hub) {
        hub.template["metadata"]["uid"] = "another".into();
    }
    fn delete_template(hub: &mut Hub) {
        hub.template["metadata"]["deletionTimestamp"] = GOING.into();
    }
    fn orphan(hub: &mut Hub) {
        hub.binding.as_mut().unwrap().metadata.owner_references = None;
    }
    let action = |hub: &Hub| hub.with_snapshot(|it| plan::action(Some(it), it.binding));
    let bound = || {
        let mut hub = Hub::new();
        let Action::LabelTemplate(patch) = action(&hub) else { panic!("it is not labelled first") };
        for field in ["labels", "annotations"] {
            hub.template["metadata"][field] = patch["metadata"][field].clone();
        }
        hub.settle();
        hub
    };
    type Change = fn(&mut Hub);
    let cases: [(&[Change], Action, Action); 8] = [
        (&[], Action::Propagate, Action::CheckOwner),
        (&[orphan], Action::Propagate, Action::Nothing),
        (&[replace_template], Action::CheckOwner, Action::CheckOwner),
        (&[replace_template, delete_binding], Action::Withdraw, Action::Withdraw),
        (&[delete_binding], Action::ReplaceBinding, Action::Withdraw),
        (&[delete_template], Action::Nothing, Action::CheckOwner),
        (&[delete_template, delete_binding], Action::Withdraw, Action::Withdraw),
        (
            &[|hub| hub.has_unreadable_policies = true],
            Action::WaitForPolicy(Key::new("apps", "p")),
            Action::CheckOwner,
        ),
    ];
    for (index, (changes, expected, without_template)) in cases.into_iter().enumerate() {
        let mut hub = bound();
        for change in changes {
            change(&mut hub);
        }
        assert_eq!(action(&hub), expected, "case {index}");
        assert_eq!(plan::action(None, hub.binding.as_ref()), without_template, "case {index}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn taking_in_a_report_equals_planning_again(
        fails_over: bool,
        reports in vec((0..2usize, prop::sample::select(&["Healthy", "Progressing", "Failed"][..])), 12),
    ) {
        let mut hub = Hub::new();
        if fails_over {
            let application = json!({ "decisionConditions": { "tolerationSeconds": 25 } });
            hub.policy["spec"]["failover"] = json!({ "application": application });
        }
        hub.settle();
        let mut settled = hub.reconcile().1;
        let mut taken_in = 0;
        for (index, state) in reports {
            let cluster = CLUSTERS[index];
            hub.report(cluster, state);
            hub.now += SignedDuration::from_secs(10);
            let mut binding = hub.binding.clone().unwrap();
            let works = [(cluster, hub.work(cluster))];
            let status = settled.as_mut().and_then(|it| it.take_in(&hub.template, &Interpreter::default(), &binding, works, hub.now));
            let (words, replanned) = hub.reconcile();
            if status.is_some() {
                binding.status = status;
                prop_assert_eq!(Some(binding), hub.binding.clone());
                prop_assert!(!words.contains(['+', '-']), "{words}");
                taken_in += 1;
            } else {
                settled = replanned;
            }
        }
        prop_assert!(fails_over || taken_in == 12);
    }
}
