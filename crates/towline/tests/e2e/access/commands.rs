//! `kubeconfig` and `kubectl`, and the words of each refusal.

use std::{fs::Permissions, os::unix::fs::PermissionsExt};

use towline_connect::{Access, Kubeconfig};

use super::site::*;
use crate::{apply::write_chart, support::*};

#[tokio::test]
async fn kubectl_and_helm_work_where_user_and_agent_have_only_proxies() {
    let cluster = site().join("access-tools").await;
    let plane = &site().hub.plane;
    let direct = site().user("access-tools", &["*"], &[]).await;
    let credentials =
        Kubeconfig::read(&direct.kubeconfig).unwrap().access(None).unwrap().credentials;
    let way = Way::new(plane, "http", true).await;
    let route =
        towline_connect::Route { tls_server_name: Some("kubernetes".into()), ..way.route.clone() };
    let user =
        User::new("access-tools-remote", &Access { route, credentials, namespace: None }, plane);

    let manifest = write(
        cluster.folder.join("map.json"),
        config_map(&cluster.here("applied"), "1").to_string(),
    );
    let kubectl = async |args: &[&str]| {
        user.towline(&[&["kubectl", &cluster.name, "--"], args].concat()).await
    };
    kubectl(&["apply", "-f", manifest.to_str().unwrap()])
        .await
        .exits(0, "configmap/applied created");
    assert_eq!(cluster.local.get(CONFIG_MAP, &cluster.here("applied")).await["data"]["key"], "1");
    kubectl(&["explain", "deployment.spec.replicas"]).await.exits(0, "Number of desired pods");
    kubectl(&["get", "--raw", "/openapi/v3/api/v1?hash=outdated"])
        .await
        .exits(0, r#""openapi":"3"#);
    kubectl(&["get", "pod", "absent"]).await.exits(1, "not found");
    kubectl(&["diff", "-f", "absent.yaml"]).await.exits(2, "absent.yaml");
    kubectl(&["get", "pods", "--kubeconfig=other"])
        .await
        .fails_with("put --kubeconfig before the --");

    // This plugin's child keeps kubectl's standard error open for as long as `towline` runs.
    let plugin = write(
        cluster.folder.join("kubectl-linger"),
        "#!/bin/sh\n/usr/bin/tail --pid=$PPID -f /dev/null >/dev/null &\n",
    );
    std::fs::set_permissions(plugin, Permissions::from_mode(0o755)).unwrap();
    let path = std::env::join_paths([&*cluster.folder, template_programs()]).unwrap();
    run(user.command(&["kubectl", &cluster.name, "--", "linger"]).env("PATH", path)).await.ok();

    let printed = write(
        cluster.folder.join("through-hub"),
        user.towline(&["kubeconfig", &cluster.name]).await.ok(),
    );
    let chart = write_chart(&cluster.folder);
    let helm = async |args: &[&str]| {
        let mut helm = command(template_programs().join("helm"));
        run(helm
            .env("HOME", &cluster.folder)
            .env("KUBECONFIG", &printed)
            .args(args)
            .args(["-n", &cluster.namespace]))
        .await
    };
    helm(&["install", "till", chart.to_str().unwrap(), "--no-hooks"])
        .await
        .exits(0, "STATUS: deployed");
    let scope = towline_control::Scope::namespace(&cluster.namespace);
    assert_eq!(cluster.local.list(DEPLOYMENT, scope).await.len(), 1);
    helm(&["uninstall", "till", "--no-hooks"]).await.ok();
    assert_eq!([way.direct_connections(), cluster.way.direct_connections()], [0, 0]);
}

#[tokio::test]
async fn a_kubeconfig_for_several_clusters_has_a_context_for_each() {
    let team = Team::new(&site().hub, "contexts").await;
    team.add_plain(&["a", "b"]).await;
    let printed = site()
        .hub
        .towline(&["kubeconfig", "--clusters", &format!("{SET_LABEL}=contexts")])
        .await
        .ok();
    let file = write(scratch("contexts").join("kubeconfig"), printed);
    assert_eq!(
        kubectl(&file, &["config", "get-contexts", "-o=name"]).await.ok(),
        "contexts-a\ncontexts-b\n"
    );
    let second = Kubeconfig::read(&file).unwrap().access(Some("contexts-b")).unwrap();
    assert!(second.route.server.as_str().ends_with("/clusters/contexts-b/proxy"));

    site()
        .hub
        .towline(&["kubeconfig", "--clusters=no=such"])
        .await
        .fails_with("no accepted cluster has the labels");
    site().hub.towline(&["kubeconfig", "contexts-c"]).await.fails_with("no accepted cluster");
    site().hub.towline(&["kubeconfig", "contexts-a"]).await.exits(0, "its agent is not Towline's");
    paper_hub().towline(&["kubeconfig", "a"]).await.fails_with("towline init --access");
    web_member().plane.towline(&["kubeconfig", "a"]).await.fails_with("is not a hub");
}

/// Runs the commands that a refusal prints.
async fn follow_advice(refusal: &str, plane: &Plane) {
    let commands: Vec<_> =
        refusal.lines().filter_map(|line| line.strip_prefix("  kubectl ")).collect();
    assert!(!commands.is_empty(), "{refusal}");
    for line in commands {
        let words = shlex::split(line).unwrap();
        kubectl(&plane.kubeconfig, &words.iter().map(String::as_str).collect::<Vec<_>>())
            .await
            .ok();
    }
}

#[tokio::test]
async fn the_commands_that_a_refusal_prints_open_its_gate() {
    let cluster = site().join("access-gates").await;
    cluster
        .hub
        .patch(CLUSTER, &cluster.name, json!({"metadata": {"labels": {"fleet": "gates"}}}))
        .await;
    let user = site().stranger("https://id.example/o'neil");
    let [hub, member] = [&site().hub.plane, &web_member().plane];
    let kubectl = |args: &[&'static str]| {
        [&["kubectl", "access-gates", "--", "-n=access-gates"], args].concat()
    };
    let steps = [
        (kubectl(&["get", "pods"]), vec![("reach", hub), ("rights", member)]),
        (kubectl(&["create", "configmap", "made"]), vec![("reach", hub), ("rights", member)]),
        (
            vec!["search", "nodes", "--clusters=fleet=gates"],
            vec![("reach", hub), ("rights", member)],
        ),
        (vec!["kubeconfig", "--all-clusters"], vec![("reach", hub)]),
    ];
    for (args, gates) in steps {
        let attempt = async || user.towline(&args).await;
        for (gate, plane) in gates {
            let refused =
                until(gate, attempt, |ran| ran.err.contains(&format!("at the gate of {gate}")))
                    .await;
            follow_advice(&refused.fails_with(gate), plane).await;
        }
        until("the open gates", attempt, |ran| ran.code == Some(0)).await;
    }
    for (subject, last_words) in [("absent", "no application"), ("work/absent", "not been sent")] {
        let attempt = async || user.towline(&["logs", subject, "--cluster=access-gates"]).await;
        follow_advice(&attempt().await.fails_with("The hub refused"), hub).await;
        until("the right", attempt, |ran| ran.err.contains(last_words)).await;
    }
}
