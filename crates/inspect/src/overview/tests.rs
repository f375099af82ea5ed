use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use towline_api::cluster::{AVAILABLE, AgentFacts, JOINED, ManagedCluster};

use super::{
    snapshot::{HubLoss, Snapshot},
    work::ReportedWork,
    *,
};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn condition(type_: &str, status: &str) -> Value {
    json!({"type": type_, "status": status, "reason": "R", "message": "why", "lastTransitionTime": "2027-01-01T00:00:00Z", "observedGeneration": 1})
}

/// Each cluster is given as its name, its proxy, the status of its Available condition, and its
/// heartbeat's age in seconds. Each has one healthy work.
fn snapshot(clusters: &[(&str, &str, &str, i64)]) -> Snapshot {
    let mut snapshot = Snapshot::default();
    for &(name, proxy, available, seconds) in clusters {
        let agent = AgentFacts {
            version: "1".into(),
            proxy: Some(proxy.to_owned()).filter(|proxy| !proxy.is_empty()),
            certificate_expiry: None,
        };
        let status = json!({"conditions": [condition(JOINED, "True"), condition(AVAILABLE, available)], "clusterClaims": agent.claims()});
        let cluster = json!({"metadata": {"name": name}, "spec": {"hubAcceptsClient": true}, "status": status});
        snapshot
            .clusters
            .push(Arc::new(serde_json::from_value::<ManagedCluster>(cluster).unwrap()));
        snapshot.heartbeats.insert(name.into(), NOW - SignedDuration::from_secs(seconds));
        let work = json!({"metadata": {"name": "w", "generation": 1}, "status": {"conditions": [condition("Applied", "True"), condition("Available", "True")]}});
        snapshot.works.insert(name.into(), vec![Arc::new(ReportedWork::read(&work))]);
    }
    snapshot
}

fn fleet(clusters: &[(&str, &str, &str, i64)]) -> Overview {
    build::overview(&snapshot(clusters), NOW)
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
        ["Applied", "Available", "towline.dev/PruneFailed"].map(|type_| condition(type_, "True"));
    let works = [
        json!({"metadata": {"name": "new", "generation": 1, "creationTimestamp": ago(5)}, "spec": {}}),
        json!({"metadata": {"name": "unseen", "generation": 1, "creationTimestamp": ago(90)}, "spec": {}}),
        json!({"metadata": {"name": "held", "deletionTimestamp": ago(90)}}),
        json!({"metadata": {"name": "warned", "generation": 1}, "status": {"conditions": conditions}}),
    ];
    let mut snapshot = snapshot(&[("a", "", "True", 5)]);
    snapshot.works.insert("a".into(), works.map(|work| Arc::new(ReportedWork::read(&work))).into());
    assert_eq!(
        texts(&build::overview(&snapshot, NOW)),
        [
            "Work warned has a warning on a: why",
            "Work held is still being deleted on a.",
            "Work unseen is stuck on a: The agent has not reported on this version."
        ]
    );
}

#[test]
fn works_of_no_cluster_are_trouble() {
    let mut snapshot = snapshot(&[("a", "", "True", 5)]);
    snapshot.clusters.clear();
    assert_eq!(
        texts(&build::overview(&snapshot, NOW)),
        ["Namespace a holds 1 work, and no cluster has that name."]
    );
}

#[test]
fn a_work_that_its_agent_cannot_decode_has_failed() {
    let work = json!({"metadata": {"name": "w", "generation": 1}, "spec": {"manifestConfigs": 7}});
    let why = towline_control::Unreadable::of::<towline_api::work::ManifestWork>(&work).unwrap();
    let reported = ReportedWork::read(&work);
    assert_eq!(reported.state, WorkState::Failed);
    assert_eq!(reported.note, format!("The agent leaves it alone, since {why}."));
}

#[test]
fn only_the_first_objects_of_a_work_are_named() {
    let manifests =
        ["a", "b", "c", "d", "e"].map(|name| json!({"kind": "Pod", "metadata": {"name": name}}));
    let work = json!({"metadata": {"name": "w"}, "spec": {"workload": {"manifests": manifests}}});
    assert_eq!(ReportedWork::read(&work).objects, "Pod a, Pod b, Pod c and 2 more");
}

#[test]
fn silence_that_began_with_a_lost_hub_is_not_blamed_on_a_proxy_for_a_while() {
    let mut snapshot = snapshot(&[("a", "http://p:1", "True", 200), ("long", "", "Unknown", 9000)]);
    let ago = |seconds| NOW - SignedDuration::from_secs(seconds);
    snapshot.hub_loss = Some(HubLoss { since: ago(190), until: Some(ago(10)) });
    assert_eq!(
        texts(&build::overview(&snapshot, NOW)),
        ["long went silent.", "Nothing has been heard of a since the hub was lost."]
    );
    let later = build::overview(&snapshot, NOW + SignedDuration::from_secs(600));
    assert!(texts(&later).contains(&"a went silent behind proxy http://p:1."));
    assert!(later.troubles[0].advice.contains("check the hub first"));
}
