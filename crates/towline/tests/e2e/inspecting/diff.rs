//! Each forecast is checked against what the hub then does.

use std::collections::BTreeMap;

use towline_control::{Key, Scope};

use crate::support::*;

struct Editor {
    team: Team,
    file: std::path::PathBuf,
}

impl Editor {
    async fn new(name: &str) -> Self {
        let team = Team::new(paper_hub(), name).await;
        team.add_plain(&["a", "b", "c"]).await;
        Self { team, file: scratch(name).join("objects.yaml") }
    }

    async fn diff(&self, objects: &[Value], more: &[&str]) -> Ran {
        let placed = |mut object: Value| {
            if object["kind"].is_string() && object["kind"] != CLUSTER.1 {
                towline_control::json::map_at(&mut object, &["metadata"])
                    .entry("namespace")
                    .or_insert(json!(self.team.name));
            }
            object
        };
        let documents: Vec<_> = objects
            .iter()
            .map(|object| towline_connect::to_yaml(&placed(object.clone())).unwrap())
            .collect();
        write(self.file.clone(), documents.join("\n---\n"));
        paper_hub().towline(&[&["diff", "-f", self.file.to_str().unwrap()], more].concat()).await
    }

    /// The manifests in the works of the team's clusters, by cluster and title.
    async fn sent(&self) -> BTreeMap<(String, String), Value> {
        let mut all = BTreeMap::new();
        for short in ["a", "b", "c"] {
            for work in self.team.api.list(WORK, Scope::namespace(&self.team.cluster(short))).await
            {
                let title = |manifest: &Value| {
                    format!("{} {}", text(&manifest["kind"]), Key::of_json(manifest).name)
                };
                all.extend(
                    items(&work["spec"]["workload"]["manifests"])
                        .iter()
                        .map(|manifest| ((short.to_owned(), title(manifest)), manifest.clone())),
                );
            }
        }
        // The forecast has a note for them, since a cluster may have one already.
        all.retain(|_, manifest| manifest["kind"] != "Namespace");
        all
    }

    /// Checks that the forecast is `expected` and changes nothing, then applies the objects and sees it come true.
    async fn foresee_and_apply(&self, objects: &[Value], expected: &[&str]) {
        let (before, ran) = (self.sent().await, self.diff(objects, &["-o", "json"]).await);
        assert_eq!(ran.code, Some(1), "{ran:?}");
        let line = |action: &str, title: &str, cluster: &str| format!("{action} {title} {cluster}");
        let forecast: Value = serde_json::from_str(&ran.out).unwrap();
        let mut foreseen = Vec::new();
        for change in items(&forecast["clusters"]) {
            let title = text(&change["object"]).replace(&self.team.path(""), "");
            let clusters = items(&change["clusters"])
                .iter()
                .map(|cluster| text(cluster).trim_start_matches(&self.team.cluster("")));
            foreseen.extend(clusters.map(|cluster| line(text(&change["action"]), &title, cluster)));
        }
        let mut expected = expected.to_vec();
        foreseen.sort();
        expected.sort();
        assert_eq!(foreseen, expected, "{forecast:#}");
        assert_eq!(self.sent().await, before);

        kubectl(&paper_hub().plane.kubeconfig, &["apply", "-f", self.file.to_str().unwrap()])
            .await
            .ok();
        let happened = async || {
            self.team.report_all_ready().await;
            let after = self.sent().await;
            let action = |place| match (before.get(place), after.get(place)) {
                (old, new) if old == new => None,
                (None, _) => Some("add"),
                (_, None) => Some("remove"),
                _ => Some("change"),
            };
            let lines = before
                .keys()
                .chain(after.keys())
                .filter_map(|place| Some(line(action(place)?, &place.1, &place.0)));
            Vec::from_iter(lines.collect::<std::collections::BTreeSet<_>>())
        };
        until("the forecast to come true", happened, |happened| *happened == expected).await;
        until(
            "no difference",
            async || self.diff(objects, &[]).await,
            |ran| ran.code == Some(0) && ran.out.is_empty(),
        )
        .await;
    }
}

#[tokio::test]
async fn of_a_work_and_of_mistakes() {
    let editor = Editor::new("diff-work").await;
    let work = |password: &str, maps: &[Value]| {
        let secret = SECRET.object("diff-work/s", json!({"stringData": {"password": password}}));
        WORK.object(
            "diff-work-a/w",
            json!({"spec": {"workload": {"manifests": ([maps, &[secret]].concat())}}}),
        )
    };
    let [one, two] = ["one", "two"].map(|name| config_map(&editor.team.path(name), "1"));
    editor
        .foresee_and_apply(
            &[work("hunter1", &[one.clone(), two])],
            &["add ConfigMap one a", "add ConfigMap two a", "add Secret s a"],
        )
        .await;
    let edited = [work("hunter2", &[one])];
    let said = editor.diff(&edited, &[]).await.out;
    assert_says(&said, "- ConfigMap diff-work/two is removed from 1 cluster: diff-work-a");
    assert_says(&said, "0 to add, 1 to change and 1 to remove, on 1 cluster.");
    assert!(said.contains("(after)") && !said.contains("hunter"), "{said}");
    editor.foresee_and_apply(&edited, &["remove ConfigMap two a", "change Secret s a"]).await;

    for (pointer, value, words) in [
        ("/spec/workload/manifests/0/kind", "ConfigMapp", "Kubernetes has no such kind"),
        ("/spec/workload/manifests/0/metadata/namespace", "", "needs metadata.namespace"),
        ("/metadata/namespace", "default", "no cluster is named default"),
    ] {
        let mut mistaken = edited[0].clone();
        *mistaken.pointer_mut(pointer).unwrap() = value.into();
        let said = editor.diff(&[mistaken], &[]).await.out;
        assert!(
            said.contains(words) && said.contains("0 to add, 0 to change and 0 to remove"),
            "{said}"
        );
    }
    let mut mistyped = edited[0].clone();
    mistyped["spec"]["deleteOptions"] = json!({});
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"namespace": "diff-work", "name": "r"}});
    editor
        .foresee_and_apply(
            &[work("hunter2", &[role])],
            &["add ClusterRole r a", "remove ConfigMap one a"],
        )
        .await;
    let rule =
        json!({"group": "rbac.authorization.k8s.io", "resource": "clusterroles", "name": "r"});
    let mut orphaning = work("hunter2", &[]);
    orphaning["spec"]["deleteOption"] = json!({"propagationPolicy": "SelectivelyOrphan", "selectivelyOrphans": {"orphaningRules": [rule]}});
    assert_says(editor.diff(&[orphaning], &[]).await.out, "is left behind");

    for (objects, words) in [
        (vec![mistyped], "unknown field"),
        (vec![PLACEMENT.object("p", json!({"spec": {"numberOfCluster": 1}}))], "unknown field"),
        (vec![Kind(WORK.0, "ManifestWrk", "").object("w", json!({}))], "serves no such kind"),
        (vec![json!(["not an object"])], "the object needs apiVersion"),
        (vec![edited[0].clone(), edited[0].clone()], "given twice"),
        (vec![], "no objects"),
    ] {
        let ran = editor.diff(&objects, &[]).await;
        assert!(
            ran.code == Some(2) && ran.err.contains(words) && !ran.err.contains("hunter"),
            "{ran:?}"
        );
    }
}

#[tokio::test]
async fn of_a_rollout_its_placement_and_a_clusters_labels() {
    let editor = Editor::new("diff-rollout").await;
    let rollout = |value: &str| {
        let template = json!({"workload": {"manifests": [config_map("diff-rollout/m", value)]}});
        REPLICA_SET.object(
            "r",
            json!({"spec": {"placementRefs": [{"name": "p"}], "manifestWorkTemplate": template}}),
        )
    };
    let everywhere = PLACEMENT.object("p", json!({}));
    editor
        .foresee_and_apply(
            &[everywhere, rollout("1")],
            &["add ConfigMap m a", "add ConfigMap m b", "add ConfigMap m c"],
        )
        .await;
    editor.team.change("c", json!({"metadata": {"labels": {"skip": "yes"}}})).await;
    let selector = json!({"labelSelector": {"matchExpressions": [{"key": "skip", "operator": "DoesNotExist"}]}});
    let narrower = [PLACEMENT
        .object("p", json!({"spec": {"predicates": [{"requiredClusterSelector": selector}]}}))];
    assert_says(
        editor.diff(&narrower, &[]).await.out,
        "Placement diff-rollout/p loses 1 cluster: diff-rollout-c",
    );
    editor.foresee_and_apply(&narrower, &["remove ConfigMap m c"]).await;
    editor
        .foresee_and_apply(&[rollout("2")], &["change ConfigMap m a", "change ConfigMap m b"])
        .await;
    let spec = json!({"hubAcceptsClient": true, "leaseDurationSeconds": 3600});
    let relabelled = CLUSTER
        .object("diff-rollout-b", json!({"metadata": {"labels": {"skip": "yes"}}, "spec": spec}));
    assert_says(
        editor.diff(&[relabelled], &[]).await.out,
        "ConfigMap diff-rollout/m is removed from 1 cluster: diff-rollout-b",
    );
    let mistyped = PLACEMENT.object("p", json!({"spec": {"clusterSets": ["diff-rolout"]}}));
    let said = editor.diff(&[mistyped], &[]).await.out;
    assert!(said.contains("keeps any decisions") && said.contains("0 to remove"), "{said}");

    let mut canary = rollout("3");
    canary["spec"]["placementRefs"][0]["rolloutStrategy"] = json!({"type": "Progressive", "progressive": {"mandatoryDecisionGroups": [{"groupName": "canry"}]}});
    assert_says(editor.diff(&[canary], &[]).await.out, "changes no cluster, since");
    // The works outlive their Placement, and a new one removes those that it doesn't choose.
    editor.team.api.delete(PLACEMENT, "diff-rollout/p").await;
    editor.team.until_decided("p", "").await;
    let only_c =
        json!({"requiredClusterSelector": {"labelSelector": {"matchLabels": {"skip": "yes"}}}});
    let expected = ["add ConfigMap m c", "remove ConfigMap m a", "remove ConfigMap m b"];
    editor
        .foresee_and_apply(
            &[PLACEMENT.object("p", json!({"spec": {"predicates": [only_c]}}))],
            &expected,
        )
        .await;
}

#[tokio::test]
async fn of_a_policy_with_its_dependencies_and_overrides() {
    let editor = Editor::new("diff-policy").await;
    let selectors = json!([{"apiVersion": "apps/v1", "kind": "Deployment"}]);
    let policy = |shorts: &[&str]| {
        let names: Vec<_> = shorts.iter().map(|short| editor.team.cluster(short)).collect();
        let placement = json!({"clusterAffinity": {"clusterNames": names}, "replicaScheduling": {"replicaSchedulingType": "Divided"}});
        POLICY.object("p", json!({"spec": {"resourceSelectors": selectors, "propagateDeps": true, "placement": placement}}))
    };
    let mut web = deployment("web", "web:1");
    web["spec"]["replicas"] = 2.into();
    web["spec"]["template"]["spec"]["volumes"] =
        json!([{"name": "v", "configMap": {"name": "page"}}]);
    let added = [
        "add Deployment web a",
        "add Deployment web b",
        "add ConfigMap page a",
        "add ConfigMap page b",
    ];
    editor.foresee_and_apply(&[config_map("page", "1"), web, policy(&["a", "b"])], &added).await;
    editor
        .foresee_and_apply(
            &[policy(&["a"])],
            &["change Deployment web a", "remove Deployment web b", "remove ConfigMap page b"],
        )
        .await;
    let rule = json!({"overriders": {"imageOverrider": [{"component": "Tag", "operator": "replace", "value": "2"}]}});
    let retag = [OVERRIDE
        .object("o", json!({"spec": {"resourceSelectors": selectors, "overrideRules": [rule]}}))];
    assert_says(editor.diff(&retag, &[]).await.out, "web:2");
    editor.foresee_and_apply(&retag, &["change Deployment web a"]).await;
    editor.foresee_and_apply(&[config_map("page", "2")], &["change ConfigMap page a"]).await;

    editor
        .foresee_and_apply(
            &[policy(&["a", "b"])],
            &["change Deployment web a", "add Deployment web b", "add ConfigMap page b"],
        )
        .await;
    let taint = json!({"key": "drain", "effect": "NoSelect", "timeAdded": "2026-01-01T00:00:00Z"});
    let drained = json!({
        "metadata": {"annotations": {"towline.dev/no-execute": "drain"}},
        "spec": {"hubAcceptsClient": true, "leaseDurationSeconds": 3600, "taints": [taint]},
    });
    let said = editor.diff(&[CLUSTER.object("diff-policy-b", drained)], &[]).await.out;
    assert_says(said, "Deployment diff-policy/web is removed from 1 cluster: diff-policy-b");
}
