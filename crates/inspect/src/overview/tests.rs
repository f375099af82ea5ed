use std::sync::Arc;

use jiff::SignedDuration;
use serde_json::{Value, json};
use towline_api::cluster::{AVAILABLE, AgentFacts, JOINED, ManagedCluster};

use super::{work::Reported, *};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn stated(type_: &str, status: &str) -> Value {
    json!({"type": type_, "status": status, "reason": "R", "message": "why", "lastTransitionTime": "2027-01-01T00:00:00Z", "observedGeneration": 1})
}

/// Each is a name, a proxy, the hub's word on it, and its heartbeat's age. Each has one healthy work.
fn facts(clusters: &[(&str, &str, &str, i64)]) -> Facts {
    let mut facts = Facts::default();
    for &(name, proxy, available, seconds) in clusters {
        let agent = AgentFacts {
            version: "1".into(),
            proxy: Some(proxy.to_owned()).filter(|proxy| !proxy.is_empty()),
            certificate_expiry: None,
        };
        let status = json!({"conditions": [stated(JOINED, "True"), stated(AVAILABLE, available)], "clusterClaims": agent.claims()});
        let cluster = json!({"metadata": {"name": name}, "spec": {"hubAcceptsClient": true}, "status": status});
        facts.clusters.push(Arc::new(serde_json::from_value::<ManagedCluster>(cluster).unwrap()));
        facts.heartbeats.insert(name.into(), NOW - SignedDuration::from_secs(seconds));
        let work = json!({"metadata": {"name": "w", "generation": 1}, "status": {"conditions": [stated("Applied", "True"), stated("Available", "True")]}});
        facts.works.insert(name.into(), vec![Arc::new(Reported::read(work).unwrap())]);
    }
    facts
}

fn fleet(clusters: &[(&str, &str, &str, i64)]) -> Overview {
    Overview::of(&facts(clusters), NOW)
}

fn texts(overview: &Overview) -> Vec<&str> {
    overview.troubles.iter().map(|trouble| &*trouble.text).collect()
}

#[test]
fn clusters_that_fall_silent_together_behind_one_proxy_are_one_trouble() {
    let overview = fleet(&[
        ("a", "http://p:1", "Unknown", 400),
        ("b", "http://p:1", "Unknown", 470),
        ("earlier", "http://p:1", "Unknown", 9000),
        ("elsewhere", "http://q:1", "Unknown", 400),
        ("fine", "http://q:1", "True", 10),
    ]);
    assert_eq!(
        texts(&overview),
        [
            "2 clusters went silent together and share proxy http://p:1: a, b.",
            "earlier went silent behind proxy http://p:1.",
            "elsewhere went silent behind proxy http://q:1."
        ]
    );
    assert!(overview.troubles[2].advice.contains("still serves 1 other cluster"));
    assert_eq!(
        overview.routes.iter().map(Route::tone).collect::<Vec<_>>(),
        [Tone::Bad, Tone::Warning]
    );
    assert_eq!(in_words(&overview.works), "4 stale, 1 healthy");
}

#[test]
fn a_cluster_that_the_hub_still_calls_available_is_silent_once_its_heartbeat_is_overdue() {
    let overview = fleet(&[("fine", "", "True", 119), ("late", "", "True", 121)]);
    assert_eq!(in_words(&overview.cluster_counts()), "1 silent, 1 available");
    assert_eq!(
        (texts(&overview), in_words(&overview.works)),
        (vec!["late went silent."], "1 stale, 1 healthy".into())
    );
    assert!(
        texts(&fleet(&[("late", "", "True", 400)]))[1].starts_with("The hub has not marked late")
    );
}

#[test]
fn works_of_a_cluster_whose_api_server_fails_are_stale() {
    let overview = fleet(&[("a", "", "False", 5), ("b", "", "False", 5)]);
    assert_eq!(
        (texts(&overview), in_words(&overview.works)),
        (vec!["a, b: why"], "2 stale".into())
    );
}

#[test]
fn a_work_that_is_overdue_or_warns_is_trouble() {
    let ago = |seconds| (NOW - SignedDuration::from_secs(seconds)).to_string();
    let conditions =
        ["Applied", "Available", "towline.dev/PruneFailed"].map(|type_| stated(type_, "True"));
    let works = [
        json!({"metadata": {"name": "new", "generation": 1, "creationTimestamp": ago(5)}, "spec": {}}),
        json!({"metadata": {"name": "unseen", "generation": 1, "creationTimestamp": ago(90)}, "spec": {}}),
        json!({"metadata": {"name": "held", "deletionTimestamp": ago(90)}}),
        json!({"metadata": {"name": "warned", "generation": 1}, "status": {"conditions": conditions}}),
    ];
    let mut facts = facts(&[("a", "", "True", 5)]);
    facts
        .works
        .insert("a".into(), works.map(|work| Arc::new(Reported::read(work).unwrap())).into());
    assert_eq!(
        texts(&Overview::of(&facts, NOW)),
        [
            "Work warned has a warning on a: why",
            "Work held is still being deleted on a.",
            "Work unseen is stuck on a: The agent has not reported on this version."
        ]
    );
}

#[test]
fn works_of_no_cluster_are_trouble() {
    let mut facts = facts(&[("a", "", "True", 5)]);
    facts.clusters.clear();
    assert_eq!(
        texts(&Overview::of(&facts, NOW)),
        ["Namespace a holds 1 work, and no cluster has that name."]
    );
}
