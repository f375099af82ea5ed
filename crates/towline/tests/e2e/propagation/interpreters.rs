//! Custom resources, by users' scripts and by our own rules.

use super::*;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/interpreter.yaml");

impl Team {
    /// Gives a kind the example's scripts, with some replaced by an entry and its script.
    pub(super) async fn interpret(&self, kind: Kind, replaced: &[(&str, &str)]) {
        let documents = towline_connect::from_yaml_with_lines(&std::fs::read(EXAMPLE).unwrap());
        let (_, mut example) = documents.unwrap().remove(0);
        example["metadata"]["name"] = json!(self.name);
        example["spec"]["target"] = json!({"apiVersion": kind.0, "kind": kind.1});
        for (entry, script) in replaced {
            example["spec"]["customizations"][entry] = json!({"luaScript": script});
        }
        self.put(CUSTOMIZATION, example).await;
    }

    pub(super) async fn until_status(&self, kind: Kind, name: &str, field: &str, expected: Value) {
        self.api.until(kind, &self.path(name), |it| it["status"][field] == expected).await;
    }
}

pub(super) fn pool(size: u32) -> Value {
    let pod = json!({"volumes": [{"name": "a", "configMap": {"name": "settings"}}]});
    json!({"size": size, "paused": false, "empty": {}, "none": [], "large": 9_007_199_254_740_993_u64, "template": {"spec": pod}})
}

fn with_deps(mut policy: Value) -> Value {
    policy["propagateDeps"] = true.into();
    policy
}

#[tokio::test]
async fn scripts_divide_sum_and_judge_a_custom_resource_and_keep_the_clusters_own_field() {
    const POOL: Kind = Kind("scripted.example.com/v1", "Pool", "pools");
    let (team, [one, two, _]) = in_fleet("scripted").await;
    define(POOL, &[&team.api, &one, &two]).await;
    team.interpret(POOL, &[]).await;
    team.put(CONFIG_MAP, config_map("scripted/settings", "1")).await;
    team.apply(POLICY, "p", sending(&[POOL], &["one", "two"], with_deps(divided()))).await;
    team.apply(POOL, "p", pool(6)).await;
    for member in [&one, &two] {
        member.until(POOL, "scripted/p", |copy| copy["spec"] == pool(3)).await;
        member.until_present(CONFIG_MAP, "scripted/settings").await;
    }

    let health = async |expected: Value| {
        let has_it = |binding: &Value| {
            let copies = items(&binding["status"]["aggregatedStatus"]).iter();
            copies.map(|copy| copy["health"].clone()).collect::<Value>() == expected
        };
        team.api.until(BINDING, "scripted/p-pool", has_it).await
    };
    one.patch_status(POOL, "scripted/p", json!({"ready": 3, "noise": "x".repeat(5000)})).await;
    two.patch_status(POOL, "scripted/p", json!({"ready": 1})).await;
    team.until_status(POOL, "p", "ready", json!(4)).await;
    let binding = health(json!(["Healthy", "Unhealthy"])).await;
    assert_eq!(binding["status"]["aggregatedStatus"][0]["status"], json!({"ready": 3}));

    // The retained field outlasts a repair of drift and an edit, and nothing else is lost.
    let mut paused = pool(3);
    paused["paused"] = true.into();
    one.patch(POOL, "scripted/p", json!({"spec": {"paused": true, "size": 9}})).await;
    one.until(POOL, "scripted/p", |copy| copy["spec"] == paused).await;
    team.apply(POOL, "p", pool(8)).await;
    paused["size"] = 4.into();
    one.until(POOL, "scripted/p", |copy| copy["spec"] == paused).await;

    team.interpret(POOL, &[("healthInterpretation", "function InterpretHealth() return true end")])
        .await;
    health(json!(["Healthy", "Healthy"])).await;
    let explained =
        fleet().hub.towline(&["explain", "pools.scripted.example.com/p", "-n", "scripted"]).await;
    assert_says(explained.ok(), "ResourceInterpreterCustomization scripted gives it GetReplicas");

    team.api.delete(CUSTOMIZATION, "scripted").await;
    team.until_told("p-pool", "nothing says any longer how to count them").await;
    assert_eq!(two.get(POOL, "scripted/p").await["spec"]["size"], 4);
    team.apply(POLICY, "p", sending(&[POOL], &["one", "two"], json!({"placement": {}}))).await;
    one.until(POOL, "scripted/p", |copy| copy["spec"] == pool(8)).await;
}

#[tokio::test]
async fn a_script_that_loops_allocates_or_fails_harms_only_its_own_object() {
    const POOL: Kind = Kind("faulty.example.com/v1", "Pool", "pools");
    let (team, [one, ..]) = in_fleet("faulty").await;
    define(POOL, &[&team.api, &one]).await;
    let faulty = |function: &str, result: &str| {
        format!(
            "function {function}(pool) local fault = pool.spec.faults.{function} \
             if fault == 'loop' then while true do pcall(function() while true do end end) end end \
             if fault == 'grow' then local text = 'a' while true do text = text .. text end end \
             if fault == 'raise' then error('on purpose') end return {result} end"
        )
    };
    let scripts = [
        ("replicaResource", faulty("GetReplicas", "1")),
        ("replicaRevision", faulty("ReviseReplica", "pool")),
        ("statusAggregation", faulty("AggregateStatus", "pool")),
        ("retention", faulty("Retain", "pool")),
        ("statusReflection", faulty("ReflectStatus", "{}")),
        ("healthInterpretation", faulty("InterpretHealth", "true")),
    ];
    team.interpret(POOL, &scripts.each_ref().map(|(entry, script)| (*entry, &**script))).await;
    team.apply(POLICY, "p", sending(&[POOL], &["one"], json!({}))).await;
    let case = async |(function, fault, words): (&str, &str, &str)| {
        let name = function.to_lowercase();
        team.apply(POOL, &name, json!({"faults": {function: fault}})).await;
        let message =
            format!("script {function} of ResourceInterpreterCustomization faulty {words}");
        team.until_told(&format!("{name}-pool"), &message).await
    };
    let cases = [
        ("GetReplicas", "loop", "ran for over the limit of 1 s"),
        ("ReviseReplica", "grow", "took over the limit of 32 MiB"),
        ("AggregateStatus", "raise", "failed: line 1: on purpose"),
        ("Retain", "grow", "took over the limit of 32 MiB"),
        ("ReflectStatus", "raise", "failed: line 1: on purpose"),
        ("InterpretHealth", "loop", "ran for over the limit of 1 s"),
    ];
    let bindings = futures::future::join_all(cases.map(case)).await;
    assert_eq!(bindings[4]["status"]["aggregatedStatus"][0]["health"], "Healthy");
    assert_eq!(bindings[5]["status"]["aggregatedStatus"][0]["health"], "Unknown");
    team.apply(POOL, "sound", json!({"faults": {}})).await;
    team.until_told("sound-pool", r#""health":"Healthy""#).await;

    let second = json!({"target": {"apiVersion": POOL.0, "kind": POOL.1}, "customizations": {"retention": {"luaScript": "function ("}}});
    team.api.create(CUSTOMIZATION, "faulty-too", json!({"spec": second})).await;
    let marked = team.api.until(CUSTOMIZATION, "faulty-too", |it| !problem(it).is_empty()).await;
    assert_says(problem(&marked), "the script Retain does not compile: line 1");
    assert_says(problem(&marked), "is not used, since faulty has one too");

    let status = fleet().hub.towline(&["status", "-o", "json"]).await.ok();
    assert_says(&status, "ResourceInterpreterCustomization faulty-too: ");
    assert_says(&status, "Binding faulty/reflectstatus-pool: It is not interpreted on 1 cluster");
    assert_says(&status, "Binding faulty/aggregatestatus-pool: Its status is not summed");
    assert_says(&status, "towline explain pool.faulty.example.com/reflectstatus -n faulty");
    let of_object = explained(fleet().hub, "pool.faulty.example.com/reflectstatus", "faulty").await;
    assert_says(of_object, "on purpose");
    let of_policy = explained(fleet().hub, "propagationpolicy/p", "faulty").await;
    assert_says(&of_policy, "It is the policy in use for 7 object(s).");
    assert_says(&of_policy, "ran for over the limit of 1 s");
}

#[tokio::test]
async fn dependencies_may_be_of_any_kind_and_chosen_by_labels() {
    const POOL: Kind = Kind("needy.example.com/v1", "Pool", "pools");
    let team = Team::new(paper_hub(), "needy").await;
    team.add_plain(&["a"]).await;
    define(POOL, &[&team.api]).await;
    let script = "function GetDependencies() return { \
        {apiVersion = 'rbac.authorization.k8s.io/v1', kind = 'Role', name = 'reader'}, \
        {apiVersion = 'v1', kind = 'ConfigMap', labelSelector = {matchLabels = {used = 'yes'}}}, \
        {apiVersion = 'v1', kind = 'Secret', namespace = 'default', name = 'theirs'}} end";
    team.interpret(POOL, &[("dependencyInterpretation", script)]).await;
    team.api.create(ROLE, "needy/reader", json!({})).await;
    team.put(CONFIG_MAP, config_map("needy/c", "1")).await;
    team.apply(POLICY, "p", sending(&[POOL], &["needy-a"], with_deps(json!({})))).await;
    team.apply(POOL, "p", pool(1)).await;
    team.until_told("p-pool", "such as Secret default/theirs").await;
    team.until_works(2).await;
    for (label, works) in [("yes", 3), ("no", 2)] {
        team.api
            .patch(CONFIG_MAP, "needy/c", json!({"metadata": {"labels": {"used": label}}}))
            .await;
        team.until_works(works).await;
    }
}

#[tokio::test]
async fn the_hub_runs_what_it_can_for_an_agent_that_runs_no_scripts() {
    const POOL: Kind = Kind("older.example.com/v1", "Pool", "pools");
    let team = Team::new(paper_hub(), "older").await;
    team.add_plain(&["a"]).await;
    define(POOL, &[&team.api]).await;
    team.interpret(POOL, &[]).await;
    team.apply(POLICY, "p", sending(&[POOL], &["older-a"], json!({}))).await;
    team.apply(POOL, "p", pool(2)).await;
    team.until_told("p-pool", "The script Retain does not run on older-a").await;
    let work = team.propagated().await.remove(0);
    assert_eq!(items(&work["spec"]["manifestConfigs"]).len(), 1);
    team.report_answers(&work, json!({"*": {"ready": 2, "noise": 1}, "generation": 1})).await;
    team.until_status(POOL, "p", "ready", json!(2)).await;
    team.until_told("p-pool", r#""health":"Healthy","status":{"ready":2}"#).await;
}

#[tokio::test]
async fn our_own_rules_serve_any_version_and_a_kind_without_a_status_subresource() {
    const CLONE_SET: Kind = Kind("apps.kruise.io/v7", "CloneSet", "clonesets");
    const WORKFLOW: Kind = Kind("argoproj.io/v1alpha1", "Workflow", "workflows");
    let (team, [one, two, _]) = in_fleet("ruled").await;
    define(CLONE_SET, &[&team.api, &one, &two]).await;
    let mut workflows = crd(WORKFLOW, "Namespaced");
    workflows["spec"]["versions"][0]["subresources"] = json!({});
    for api in [&team.api, &one, &two] {
        api.objects(CRD).create(&workflows).await.unwrap();
        api.until_condition(CRD, "workflows.argoproj.io", "Established", "True").await;
    }
    team.apply(POLICY, "p", sending(&[CLONE_SET, WORKFLOW], &["one", "two"], divided())).await;

    team.apply(CLONE_SET, "c", json!({"replicas": 4, "template": {"spec": {}}})).await;
    for member in [&one, &two] {
        member.until(CLONE_SET, "ruled/c", |copy| copy["spec"]["replicas"] == 2).await;
        let status = json!({"observedGeneration": 1, "availableReplicas": 2, "updatedReplicas": 2, "noise": "x".repeat(5000)});
        member.patch_status(CLONE_SET, "ruled/c", status).await;
    }
    team.until_status(CLONE_SET, "c", "availableReplicas", json!(4)).await;
    team.until_status(CLONE_SET, "c", "observedGeneration", json!(1)).await;

    team.apply(WORKFLOW, "w", json!({"parallelism": 5})).await;
    let binding = team.until_told("w-workflow", "FullyAppliedSuccess").await;
    assert_eq!(items(&binding["spec"]["clusters"]).len(), 1);
    let member = if binding["spec"]["clusters"][0]["name"] == "one" { &one } else { &two };
    let copy = member.patch(WORKFLOW, "ruled/w", json!({"status": {"phase": "Succeeded"}})).await;
    assert_eq!(copy["spec"]["parallelism"], 5);
    team.until_status(WORKFLOW, "w", "phase", json!("Succeeded")).await;
}

#[tokio::test]
async fn a_health_script_judges_an_application_and_a_plain_rollout() {
    const POOL: Kind = Kind("shipped.example.com/v1", "Pool", "pools");
    let (team, [one, ..]) = in_fleet("shipped").await;
    define(POOL, &[&one]).await;
    team.api.patch(CLUSTER, "one", json!({"metadata": {"labels": {"shipped": "yes"}}})).await;
    team.bind("global").await;
    let manifest = |name| POOL.object(&format!("default/{name}"), json!({"spec": {"size": 2}}));
    let file = write(scratch("shipped").join("pool.json"), manifest("app").to_string());
    let apply = ["apply", "pool", "-n", "shipped", "-l", "shipped", "-f", file.to_str().unwrap()];
    fleet().hub.towline(&apply).await.ok();
    let template = json!({"workload": {"manifests": [manifest("plain")]}});
    let spec = json!({"placementRefs": [{"name": "pool"}], "manifestWorkTemplate": template});
    team.apply(REPLICA_SET, "plain", spec).await;

    let verdicts = async |expected: [&str; 2]| {
        for (name, expected) in ["pool", "plain"].into_iter().zip(expected) {
            let labels =
                format!("work.open-cluster-management.io/manifestworkreplicaset=shipped.{name}");
            let works =
                async || json!(team.api.list(WORK, Scope::labels(&labels)).await).to_string();
            until(expected, works, |works| works.contains(expected)).await;
        }
    };
    one.until_present(POOL, "default/app").await;
    team.interpret(POOL, &[]).await;
    verdicts(["shipped says that it is not healthy"; 2]).await;
    for name in ["default/app", "default/plain"] {
        one.patch_status(POOL, name, json!({"ready": 2})).await;
    }
    verdicts(["1 of 1 are healthy", "shipped says that it is healthy"]).await;
    fleet().hub.towline(&["rollout", "status", "pool", "-n", "shipped"]).await.ok();
}

#[tokio::test]
async fn copies_keep_their_replicas_when_their_kind_gets_a_count_and_cannot_be_scheduled() {
    const HERD: Kind = Kind("counted.example.com/v1", "Herd", "herds");
    let team = Team::new(paper_hub(), "counted").await;
    team.add_plain(&["a", "b"]).await;
    define(HERD, &[&team.api]).await;
    let placement = json!({"replicaScheduling": {"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Aggregated"}});
    team.apply(
        POLICY,
        "p",
        team.within(json!({"resourceSelectors": selecting(&[HERD]), "placement": placement})),
    )
    .await;
    team.apply(HERD, "it", json!({"size": 4})).await;
    team.until_works(2).await;
    let scripts = json!({
        "replicaResource": {"luaScript": "function GetReplicas(it) return it.spec.size end"},
        "replicaRevision": {"luaScript": "function ReviseReplica(it, share) it.spec.size = share return it end"},
    });
    let spec = json!({"target": {"apiVersion": HERD.0, "kind": HERD.1}, "customizations": scripts});
    team.api.create(CUSTOMIZATION, "counted", json!({"spec": spec})).await;
    let counted =
        team.api.until(BINDING, "counted/it-herd", |it| it["spec"]["replicas"] == 4).await;
    assert_says(bound(&counted), "=4");
    pause(1).await;
    let size =
        |work: &Value| work["spec"]["workload"]["manifests"][0]["spec"]["size"].as_u64().unwrap();
    assert!(team.propagated().await.iter().map(size).sum::<u64>() >= 4);
}

#[tokio::test]
async fn a_status_that_cannot_be_reflected_leaves_the_sum_as_it_was() {
    const FLOCK: Kind = Kind("reflected.example.com/v1", "Flock", "flocks");
    let team = Team::new(paper_hub(), "reflected").await;
    team.add_plain(&["a"]).await;
    define(FLOCK, &[&team.api]).await;
    let scripts = json!({
        "statusReflection": {"luaScript": "function ReflectStatus(it) return {ready = it.status.birds.ready} end"},
        "statusAggregation": {"luaScript": "function AggregateStatus(it, items) it.status = {ready = (items[1].status or {}).ready or 0} return it end"},
    });
    let spec =
        json!({"target": {"apiVersion": FLOCK.0, "kind": FLOCK.1}, "customizations": scripts});
    team.api.create(CUSTOMIZATION, "reflected", json!({"spec": spec})).await;
    team.apply(POLICY, "p", team.within(json!({"resourceSelectors": selecting(&[FLOCK])}))).await;
    team.apply(FLOCK, "it", json!({})).await;
    team.api.until(FLOCK, "reflected/it", |it| it["status"]["ready"] == 0).await;
    let work = team.propagated().await.remove(0);
    team.report_answers(&work, json!({"*": {"birds": {"ready": 3}}})).await;
    team.api.until(FLOCK, "reflected/it", |it| it["status"]["ready"] == 3).await;
    team.report_answers(&work, json!({"*": {"fish": 1}})).await;
    team.until_told("it-flock", "ScriptFailed").await;
    assert_eq!(team.api.get(FLOCK, "reflected/it").await["status"]["ready"], 3);
}
