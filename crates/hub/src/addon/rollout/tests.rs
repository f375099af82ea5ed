use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, from_value, json};
use towline_api::{
    addon::NO_LEASE_REASON, cluster::ManagedCluster, placement::Placement, replica_set::Phase,
};
use towline_control::Key;

use super::{
    install::{self, Change, Member},
    plan::{self, Snapshot},
};
use crate::{
    Decision,
    addon::{
        definition::Definition,
        progress,
        wanted::{FoundPlacement, Source, Wanted},
        work::Work,
    },
    stored_addon::AddOn,
};

const TIME: &str = "2020-01-01T00:00:00Z";

fn config(resource: &str, name: &str) -> Value {
    json!({ "resource": resource, "name": name })
}

/// The hash of each config is its name.
fn reference(resource: &str, name: &str) -> Value {
    json!({ "resource": resource, "desiredConfig": { "name": name, "specHash": name } })
}

fn definition(placements: Value) -> Definition {
    let stated =
        ["default", "first", "last"].map(|name| [reference("a", name), reference("b", name)]);
    Definition::read(json!({
        "metadata": { "name": "x", "uid": "definition" },
        "spec": {
            "defaultConfigs": [config("a", "default"), config("b", "default")],
            "installStrategy": { "type": "Placements", "placements": placements },
        },
        "status": { "defaultConfigReferences": stated.concat() },
    }))
    .unwrap()
}

fn addon(cluster: &str, mut rest: Value) -> (Key, Arc<AddOn>) {
    let owner = json!({ "apiVersion": "v", "kind": "ClusterManagementAddOn", "name": "x", "uid": "definition" });
    let metadata = towline_control::json::map_at(&mut rest, &["metadata"]);
    metadata.extend([("namespace".into(), cluster.into()), ("name".into(), "x".into())]);
    metadata.entry("ownerReferences").or_insert(json!([owner]));
    towline_control::json::map_at(&mut rest, &["spec"]);
    (Key::new(cluster, "x"), AddOn::read(rest).unwrap().into())
}

/// A Placement selects the clusters whose one-letter names make up its own. `missing` does not exist.
fn find(key: &Key) -> FoundPlacement {
    let status = json!({ "numberOfSelectedClusters": key.name.len() });
    let placement: Placement =
        from_value(json!({ "metadata": {}, "spec": {}, "status": status })).unwrap();
    let decisions: Vec<_> = key.name.chars().map(|name| json!({ "clusterName": name })).collect();
    let decision =
        Decision::read(json!({ "metadata": {}, "status": { "decisions": decisions } })).unwrap();
    (key.name != "missing").then(|| (placement.into(), vec![decision.into()]))
}

fn cluster(mut rest: Value) -> ManagedCluster {
    rest["metadata"]["name"] = "c".into();
    rest["spec"]["hubAcceptsClient"] = true.into();
    from_value(rest).unwrap()
}

fn condition(type_: &str, status: &str, reason: &str) -> Value {
    json!({ "type": type_, "status": status, "reason": reason, "message": "why", "lastTransitionTime": TIME, "observedGeneration": 1 })
}

#[test]
fn a_clusters_configs_beat_the_last_placements_which_beat_the_defaults() {
    let definition = definition(json!([
        { "namespace": "n", "name": "abc", "configs": [config("a", "first"), config("b", "first")] },
        { "namespace": "n", "name": "bc", "configs": [config("a", "last")] },
    ]));
    let own = json!({ "spec": { "configs": [config("b", "own"), config("b", "own")] } });
    let wanted =
        Wanted::new(&definition, vec![addon("c", own), addon("d", json!({}))], &|_, _| None, find);
    let chosen = |cluster: &str| -> Vec<_> {
        wanted.clusters[cluster]
            .configs
            .iter()
            .map(|it| (it.version.name.as_str(), it.source))
            .collect()
    };
    assert_eq!(chosen("a"), [("first", Source::Placement); 2]);
    assert_eq!(chosen("b"), [("last", Source::Placement), ("default", Source::Default)]);
    assert_eq!(chosen("c"), [("last", Source::Placement), ("own", Source::Cluster)]);
    assert_eq!(chosen("d"), [("default", Source::Default); 2]);
}

fn change(placement: &str, stored: Option<Value>, member: Member<'_>) -> Option<Change> {
    let definition = definition(json!([{ "namespace": "n", "name": placement }]));
    let addons = Vec::from_iter(stored.map(|stored| addon("c", stored)));
    let wanted = Wanted::new(&definition, addons, &|_, _| None, find);
    install::change(&definition, &wanted, &wanted.clusters["c"], Some(member))
}

#[test]
fn doubt_uninstalls_nothing() {
    let reachable = cluster(json!({}));
    let taint =
        json!({ "key": "cluster.open-cluster-management.io/unreachable", "effect": "NoSelect" });
    let away = cluster(json!({ "spec": { "taints": [taint] } }));
    let member = Member { cluster: &reachable, is_allowed: true, has_just_returned: false };
    let by_hand =
        json!({ "metadata": { "annotations": { "towline.dev/installed-by-hand": "true" } } });
    assert_eq!(change("a", Some(json!({})), member), Some(Change::Delete));
    assert_eq!(change("missing", Some(json!({})), member), None);
    assert_eq!(change("", Some(json!({})), member), None, "its selector may be mistyped");
    assert_eq!(change("a", Some(by_hand), member), None);
    assert_eq!(change("a", Some(json!({})), Member { cluster: &away, ..member }), None);
    assert_eq!(change("a", Some(json!({})), Member { has_just_returned: true, ..member }), None);

    let ran_before =
        json!({ "metadata": { "ownerReferences": [] }, "status": { "namespace": "n" } });
    let Some(Change::Patch(patch)) = change("a", Some(ran_before), member) else { panic!() };
    assert_eq!(
        patch["metadata"]["annotations"],
        json!({ "towline.dev/installed-by-hand": "true" })
    );
    assert_eq!(patch["metadata"]["ownerReferences"][0]["uid"], "definition");

    assert!(matches!(change("c", None, member), Some(Change::Create(_))));
    assert_eq!(change("c", None, Member { is_allowed: false, ..member }), None);
}

#[test]
fn only_the_annotations_that_came_from_the_cluster_go_with_its() {
    let key = |name: &str| format!("addon.open-cluster-management.io/{name}");
    let followed = "towline.dev/followed-annotations";
    let cluster =
        cluster(json!({ "metadata": { "annotations": { key("new"): "1", "other": "1" } } }));
    let stored = json!({ "metadata": { "annotations": { key("own"): "1", key("old"): "1", followed: key("old") } } });
    let member = Member { cluster: &cluster, is_allowed: true, has_just_returned: false };
    let expected = json!({ key("new"): "1", key("old"): null, followed: key("new") });
    assert_eq!(
        change("c", Some(stored), member),
        Some(Change::Patch(json!({ "metadata": { "annotations": expected } })))
    );
}

/// Cluster `a` has the wanted configs, and the others wait. `c` also has a new config of its own.
fn after_canary(work_conditions: Value, addon_conditions: &[Value]) -> (Phase, Vec<String>) {
    after_canary_with(work_conditions, addon_conditions, "")
}

/// The server refuses every write to the add-on of cluster `full`.
fn after_canary_with(
    work_conditions: Value,
    addon_conditions: &[Value],
    full: &str,
) -> (Phase, Vec<String>) {
    let strategy = json!({ "type": "Progressive", "progressive": { "maxConcurrency": 1 } });
    let definition =
        definition(json!([{ "namespace": "n", "name": "abcd", "rolloutStrategy": strategy }]));
    let given = [
        condition("Configured", "True", "ConfigurationsConfigured"),
        condition("ManifestApplied", "True", "R"),
    ];
    let with = |a: &str, more: &[Value]| {
        let references = [reference("a", a), reference("b", "default")];
        json!({ "status": { "configReferences": references, "conditions": ([&given[..], more].concat()) } })
    };
    let mut with_own = with("old", &[]);
    with_own["spec"]["configs"] = json!([config("a", "own")]);
    let addons = vec![
        addon("a", with("default", addon_conditions)),
        addon("b", with("old", &[])),
        addon("c", with_own),
        addon("d", with("old", &[])),
    ];
    let wanted = Wanted::new(&definition, addons, &|_, _| None, find);
    let hashes = json!({ "a//default": "default", "b//default": "default" }).to_string();
    let metadata = json!({
        "generation": 1,
        "labels": { "open-cluster-management.io/addon-name": "x" },
        "annotations": { "open-cluster-management.io/config-spec-hash": hashes },
    });
    let work = Arc::new(
        Work::read(json!({ "metadata": metadata, "status": { "conditions": work_conditions } }))
            .unwrap(),
    );
    let snapshot = Snapshot {
        definition: &definition,
        wanted: &wanted,
        cluster: &|_| Some(cluster(json!({})).into()),
        works: &|_| vec![work.clone()],
        problem: &|_| None,
        refusal: &|addon| (Key::of(&**addon).namespace == full).then(|| "It is too large.".into()),
        now: Timestamp::now(),
    };
    let plan = plan::plan(&snapshot, wanted.targets.as_ref().unwrap());
    let started = plan.updates.iter().filter(|update| {
        let status = update.status(&[], false, snapshot.now);
        update.addon.config_references() != status.config_references
    });
    (plan.parts[0].phase, started.map(|update| Key::of(&*update.addon).namespace).collect())
}

#[test]
fn a_failed_canary_stops_the_rollout_but_not_a_clusters_own_config() {
    let applied = [condition("Applied", "True", "R"), condition("Available", "True", "R")];
    let degraded = json!([applied[0], applied[1], condition("Degraded", "True", "R")]);
    let own_only = vec!["c".to_owned()];
    assert_eq!(after_canary(degraded, &[]), (Phase::Stopped, own_only.clone()));
    assert_eq!(
        after_canary(json!([condition("Applied", "False", "R")]), &[]),
        (Phase::Stopped, own_only.clone())
    );
    let unavailable =
        [condition("Progressing", "False", "Completed"), condition("Available", "False", "R")];
    assert_eq!(after_canary(json!(applied), &unavailable), (Phase::Progressing, own_only.clone()));
    let without_rights = [condition("RegistrationApplied", "False", "SetPermissionFailed")];
    assert_eq!(after_canary(json!(applied), &without_rights), (Phase::Stopped, own_only));
}

#[test]
fn a_cluster_whose_addon_cannot_be_written_loses_its_turn() {
    let applied = json!([condition("Applied", "True", "R"), condition("Available", "True", "R")]);
    let completed = [condition("Progressing", "False", "Completed")];
    let started = |full| after_canary_with(applied.clone(), &completed, full).1;
    assert_eq!(started("c"), ["b"]);
    assert_eq!(started("b"), ["c"]);
}

#[test]
fn pods_without_a_verdict_count_as_healthy_only_with_a_lease() {
    let applied = [condition("Applied", "True", "R"), condition("Available", "True", "R")];
    let entry = json!({ "resourceMeta": { "ordinal": 0 }, "conditions": applied });
    let work = json!({
        "metadata": { "generation": 1, "labels": { "open-cluster-management.io/addon-name": "x" } },
        "spec": { "workload": { "manifests": [{ "apiVersion": "apps/v1", "kind": "Deployment" }] } },
        "status": { "conditions": applied, "resourceStatus": { "manifests": [entry] } },
    });
    let works = [Arc::new(Work::read(work).unwrap())];
    let reason = |available: Option<Value>| {
        let conditions = Vec::from_iter(available.into_iter().chain([condition(
            "ManifestApplied",
            "True",
            "R",
        )]));
        let (_, addon) = addon("a", json!({ "status": { "conditions": conditions } }));
        progress::of(&addon, &addon.status_or_default(), &works, false).condition.reason
    };
    assert_eq!(reason(None), "Progressing");
    assert_eq!(reason(Some(condition("Available", "Unknown", NO_LEASE_REASON))), "Progressing");
    assert_eq!(reason(Some(condition("Available", "True", "R"))), "Completed");
}
