//! `captured.json` holds objects as the controllers and the kubelet of Kubernetes 1.34.3 left them on
//! a real node, each with its pods that were not ready. Fields that no verdict reads are left out.

use serde_json::{Value, json};
use towline_api::{Condition, json::items};
use towline_expression::{Budget, cel::with_evaluator, jsonpath};

use super::{pods::Pod, *};
use crate::{Kind, status};

/// A case, its condition's reason, and a part of its message.
const VERDICTS: [(&str, &str, &str); 21] = [
    ("DaemonSet, bad image", "Failed", "container main: ImagePullBackOff: Back-off pulling image"),
    ("DaemonSet, ready", "Healthy", "available"),
    ("Deployment, bad image", "Failed", "localhost/absent:1"),
    ("Deployment, crashing", "Failed", "CrashLoopBackOff: it last exited with code 7 (Error)."),
    ("Deployment, in a rolling update", "ProgressingWhileServing", "being updated"),
    (
        "Deployment, missing Secret",
        "Progressing",
        "CreateContainerConfigError: secret \"absent\" not found",
    ),
    ("Deployment, missing account", "Failed", "serviceaccount \"absent\" not found"),
    (
        "Deployment, past its deadline",
        "Failed",
        "has timed out progressing. Its pod: Unschedulable",
    ),
    ("Deployment, paused before an update", "Healthy", "paused"),
    ("Deployment, ready", "Healthy", "available"),
    ("Deployment, unschedulable", "Progressing", "Unschedulable: 0/1 nodes are available"),
    ("Job, complete", "Healthy", "succeeded"),
    ("Job, failed", "Failed", "it last exited with code 3"),
    ("Job, running", "ProgressingWhileServing", "not finished"),
    ("Job, suspended", "Healthy", "suspended"),
    ("Pod, bad init image", "Failed", "container setup: ImagePullBackOff"),
    ("Pod, ready", "Healthy", "ready"),
    ("ReplicaSet, ready", "Healthy", "available"),
    ("StatefulSet, OnDelete after a change", "Healthy", "available"),
    ("StatefulSet, bad image", "Failed", "Pod db-1, container main: ImagePullBackOff"),
    ("StatefulSet, updated down to its partition", "Healthy", "available"),
];

fn captured() -> Value {
    serde_json::from_str(include_str!("captured.json")).unwrap()
}

fn judged(case: &Value) -> Condition {
    let pods: Vec<_> = items(&case["pods"]).iter().map(Pod::of).collect();
    let health = Health::of(&case["object"]).unwrap().with_pods_after(
        &mut Default::default(),
        &case["object"],
        &pods,
    );
    let condition = health.condition();
    assert_eq!(Health::from_condition(&condition.reason, &condition.message), health);
    condition
}

#[test]
fn each_captured_status_has_its_verdict_and_reason() {
    let captured = captured();
    for (title, word, part) in VERDICTS {
        let Condition { reason, message, .. } = judged(&captured[title]);
        assert!(reason == word && message.contains(part), "{title}: {reason}: {message}");
    }
}

#[test]
fn a_pod_of_an_earlier_template_or_another_workload_fails_nothing() {
    let captured = captured();
    for (title, pointer, value) in [
        ("Deployment, bad image", "/object/metadata/generation", json!(9)),
        ("Deployment, bad image", "/pods/0/metadata/ownerReferences/0/name", json!("web-older")),
        ("Deployment, bad image", "/object/metadata/name", json!("other")),
        ("StatefulSet, bad image", "/object/status/updateRevision", json!("newer")),
        ("DaemonSet, bad image", "/pods/0/metadata/labels/pod-template-generation", json!("1")),
        ("Deployment, crashing", "/pods/0/status/containerStatuses/0/restartCount", json!(1)),
    ] {
        let mut case = captured[title].clone();
        *case.pointer_mut(pointer).unwrap() = value;
        assert!(judged(&case).reason.starts_with("Progressing"), "{title} {pointer}");
    }
}

#[test]
fn a_return_to_an_earlier_template_is_not_failed_by_the_pods_that_it_abandons() {
    let case = &captured()["Deployment, bad image"];
    let pods: Vec<_> = items(&case["pods"]).iter().map(Pod::of).collect();
    let mut last = pods::LastProgress::default();
    for (image, expected) in [
        ("bad", State::Failed),
        ("good", State::Progressing),
        ("good", State::Progressing),
        ("bad", State::Failed),
    ] {
        let mut object = case["object"].clone();
        object["spec"]["template"] = json!({"spec": {"containers": [{"image": image}]}});
        let health = Health::of(&object).unwrap().with_pods_after(&mut last, &object, &pods);
        assert_eq!(health.state, expected, "{image}");
    }
}

#[test]
fn the_rules_and_the_questions_for_other_agents_give_the_same_verdicts() {
    for (title, case) in captured().as_object().unwrap() {
        let object = &case["object"];
        let kind = Kind::of(object);
        let state = Health::of(object).unwrap().state;
        let rules = cel::of(kind).unwrap();
        let (is_done, has_failed) = with_evaluator(|evaluator| {
            evaluator.set("object", object);
            let has_failed = rules.has_failed.iter().any(|test| evaluator.boolean(test).unwrap());
            (evaluator.boolean(&rules.is_done).unwrap(), has_failed)
        })
        .unwrap();
        assert_eq!(is_done, state == State::Healthy, "{title}");
        // Only the agent's own verdict looks into a pod's containers.
        assert_eq!(has_failed, state == State::Failed && kind.name != "Pod", "{title}");

        let answer = |(name, path): (&str, String)| {
            let found = jsonpath::select(&path, object, &Budget::default()).ok()?;
            Some((name.to_owned(), found.first()?.value.clone()))
        };
        let answers: Value = status::questions(kind.name).into_iter().filter_map(answer).collect();
        let by_answers = status::health(object, &answers).unwrap().state;
        assert_eq!(by_answers == State::Healthy, state == State::Healthy, "{title}");
    }
}

/// These statuses are written for the test, after the conventions.
#[test]
fn a_custom_resource_is_judged_by_conventions() {
    use State::{Failed, Healthy, Progressing};
    let with =
        |type_: &str, status: &str| json!({"conditions": [{"type": type_, "status": status}]});
    for (status, expected) in [
        (Value::Null, None),
        (json!({"phase": "Unheard"}), None),
        (json!({"phase": "Degraded", "observedGeneration": "2"}), Some(Failed)),
        (json!({"phase": "Degraded", "observedGeneration": "1"}), Some(Progressing)),
        (json!({"phase": "Paused"}), Some(Progressing)),
        (json!({"phase": "Healthy", "observedGeneration": "5d4f9c"}), Some(Healthy)),
        (with("Ready", "True"), Some(Healthy)),
        (with("Ready", "False"), Some(Progressing)),
        (with("Available", "True"), Some(Healthy)),
        (with("Reconciling", "True"), Some(Progressing)),
        (with("Stalled", "True"), Some(Failed)),
        (
            json!({"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]}),
            Some(Progressing),
        ),
    ] {
        let object = json!({"apiVersion": "example.com/v1", "kind": "Job", "metadata": {"generation": 2}, "status": status});
        assert_eq!(Health::of(&object).map(|health| health.state), expected, "{status}");
    }
}
