//! What overrides change, and what they say of the rest.

use super::*;

impl Team {
    /// Waits until the works carry these images and no others, in the order of their objects' names.
    async fn until_images(&self, expected: &[&str]) {
        let images = async || {
            let mut images = Vec::new();
            for work in self.propagated().await {
                let spec = &work["spec"]["workload"]["manifests"][0]["spec"];
                let pod = &spec.pointer("/jobTemplate/spec").unwrap_or(spec)["template"]["spec"];
                let containers =
                    items(&pod["containers"]).iter().chain(items(&pod["initContainers"]));
                images.extend(containers.map(|container| text(&container["image"]).to_owned()));
            }
            images
        };
        until("the images", images, |found| found == expected).await;
    }
}

#[tokio::test]
async fn an_image_override_names_what_it_leaves_out_until_it_is_for_all_images() {
    const CRON: Kind = Kind("batch/v1", "CronJob", "cronjobs");
    let team = Team::new(paper_hub(), "mirror").await;
    team.add_plain(&["a"]).await;
    let mut web = deployment("mirror/web", "registry.example/web:1");
    web["spec"]["template"]["spec"]["initContainers"] =
        json!([{"name": "setup", "image": "registry.example/setup:1"}]);
    team.put(DEPLOYMENT, web).await;
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "registry.example/task:1"}]});
    let nightly = json!({"schedule": "0 3 * * *", "suspend": true, "jobTemplate": {"spec": {"template": {"spec": pod}}}});
    team.apply(CRON, "nightly", nightly).await;
    let selectors = selecting(&[DEPLOYMENT, CRON]);
    let registry =
        json!({"component": "Registry", "operator": "replace", "value": "mirror.example"});
    let rules = json!([{"overriders": {"imageOverrider": [registry]}}]);
    team.apply(OVERRIDE, "mirror", json!({"resourceSelectors": selectors, "overrideRules": rules}))
        .await;
    team.apply(POLICY, "all", team.within(json!({"resourceSelectors": selectors}))).await;
    team.until_images(&[
        "registry.example/task:1",
        "mirror.example/web:1",
        "registry.example/setup:1",
    ])
    .await;

    let problem = |policy: &Value| policy["metadata"]["annotations"]["towline.dev/problem"].clone();
    let both = "registry.example/setup:1 of Deployment mirror/web, registry.example/task:1 of CronJob mirror/nightly";
    team.api
        .until(OVERRIDE, "mirror/mirror", |policy| problem(policy).to_string().contains(both))
        .await;
    for (object, image, applied) in [
        ("deployment/web", "setup", json!(["OverridePolicy mirror"])),
        ("cronjob/nightly", "task", json!([])),
    ] {
        let told = paper_hub().towline(&["explain", object, "-n=mirror", "-o=json"]).await.ok();
        assert_says(
            &told,
            &format!("OverridePolicy mirror leaves out registry.example/{image}:1;"),
        );
        let told: Value = serde_json::from_str(&told).unwrap();
        let clusters = items(&told[0]["explanation"]["clusters"]);
        let own = clusters.iter().find(|cluster| cluster["name"] == "mirror-a").unwrap();
        assert_eq!(own["overrides"], applied);
    }

    let for_all = |choice| json!({"metadata": {"annotations": {"towline.dev/all-images": choice}}});
    team.api.patch(OVERRIDE, "mirror/mirror", for_all("false")).await;
    team.api.until(OVERRIDE, "mirror/mirror", |policy| problem(policy).is_null()).await;
    team.api.patch(OVERRIDE, "mirror/mirror", for_all("true")).await;
    team.until_images(&["mirror.example/task:1", "mirror.example/web:1", "mirror.example/setup:1"])
        .await;
    team.api.until(OVERRIDE, "mirror/mirror", |policy| problem(policy).is_null()).await;
}

#[tokio::test]
async fn a_field_override_changes_one_value_of_a_file() {
    let team = Team::new(paper_hub(), "one-value").await;
    team.add_plain(&["a"]).await;
    let step = json!({"operator": "replace", "subPath": "/ports/-1", "value": 8443});
    let overriders = json!({"fieldOverrider": [{"fieldPath": "/data/key", "yaml": [step]}]});
    team.apply(OVERRIDE, "port", json!({"overrideRules": [{"overriders": overriders}]})).await;
    team.put(CONFIG_MAP, config_map("one-value/c", "ports: [80, 443]\nmode: 0644\n---\n")).await;
    let spec =
        json!({"resourceSelectors": selecting(&[CONFIG_MAP]), "dependentOverrides": ["port"]});
    team.apply(POLICY, "p", team.within(spec)).await;
    team.until_works(1).await;
    let sent = &team.propagated().await[0]["spec"]["workload"]["manifests"][0];
    assert_eq!(sent["data"]["key"], "ports:\n  - 80\n  - 8443\nmode: 0644\n");
}

#[tokio::test]
async fn an_override_names_its_typos_and_the_objects_that_it_holds_up() {
    let team = Team::new(paper_hub(), "mistyped").await;
    team.add_plain(&["a"]).await;
    let overriding = |kind: Kind, cluster: &str| {
        let step = json!({"operator": "replace", "path": "/spec/absent/field", "value": 1});
        let rule = json!({"targetCluster": {"clusterNames": [cluster]}, "overriders": {"plaintext": [step]}});
        json!({"resourceSelectors": selecting(&[kind]), "overrideRules": [rule]})
    };
    team.apply(OVERRIDE, "o", overriding(Kind("apps/v1", "Deploymnt", ""), "mistyped-z")).await;
    let marked = team.api.until(OVERRIDE, "mistyped/o", |it| !problem(it).is_empty()).await;
    assert_eq!(
        problem(&marked),
        "the hub has no objects of kind Deploymnt in apps/v1; there is no cluster mistyped-z"
    );

    team.apply(OVERRIDE, "o", overriding(DEPLOYMENT, "mistyped-a")).await;
    team.api.until(OVERRIDE, "mistyped/o", |it| problem(it).is_empty()).await;
    team.apply(POLICY, "p", team.within(json!({}))).await;
    team.deploy(1).await;
    team.until_told("web-deployment", "towline.dev/NotSent").await;
    let told = explained(paper_hub(), "overridepolicy/o", "mistyped").await;
    assert_says(&told, "It keeps 1 object(s) from being sent.");
    assert_says(&told, "cannot replace /spec/absent/field");
    let as_json = ["explain", "overridepolicy/o", "-n=mistyped", "-o=json"];
    let told: Value = serde_json::from_str(&paper_hub().towline(&as_json).await.ok()).unwrap();
    assert_eq!(told[0]["explanation"]["clusters"], json!([]));
}
