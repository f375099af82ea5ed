use towline_pki::Authority;

use crate::support::*;

#[tokio::test]
async fn the_commands_install_join_and_leave_only_crds_and_workloads() {
    let plane = Plane::podless("commands").await;
    let api = plane.api();
    plane.towline(&["token"]).await.fails_with("not a hub");
    plane.towline(&["init"]).await.fails_with("No Towline image is published");
    assert!(api.get(NAMESPACE, "open-cluster-management").await.is_null());
    plane
        .towline(&["init", IMAGE, "--wait", "--timeout=1s"])
        .await
        .fails_with("towline-operator has 0 of 1 pod(s)");
    let mut operator = plane.run_pod(OPERATOR).await;
    let mut hub = plane.run_pod(HUB_PODS).await;
    let again = plane.towline(&["init", "--wait"]).await;
    assert!(!again.err.contains("is written"), "{again:?}");
    assert_says(again.ok(), "The hub is running");

    // The printed command works as it is, in a shell.
    let way = Way::new(&plane, "http", true).await;
    let printed = plane
        .towline(&["token", "--cluster-name=self", "--hub-apiserver", way.route.server.as_str()])
        .await
        .ok();
    let line = format!("'{TOWLINE}' {} \"$@\"", printed.trim().strip_prefix("towline ").unwrap());
    let proxy = way.route.proxy.as_ref().unwrap().expose();
    let join = async || {
        let flags =
            ["--proxy-url", proxy, "--klusterlet-annotation=site=a,b", "--wait", "--kubeconfig"];
        run(command("sh").args(["-c", &line, "sh"]).args(flags).arg(&plane.kubeconfig)).await
    };
    let (joined, mut agent) = tokio::join!(join(), plane.run_pod(AGENT_PODS));
    assert!(
        joined.err.contains("is a loopback address") && !joined.err.contains(ENCODED_PASSWORD),
        "{joined:?}"
    );
    assert_says(joined.ok(), "towline accept self");
    plane.towline(&["accept", "self", "--wait"]).await.ok();
    assert_eq!(
        api.get(CLUSTER, "self").await["metadata"]["annotations"]["agent.open-cluster-management.io/site"],
        "a,b"
    );
    let again = join().await;
    assert!(!again.err.contains("is written"), "{again:?}");
    again.ok();
    let stored = async || {
        api.secret("open-cluster-management-agent/bootstrap-hub-kubeconfig").await.access()
    };
    let (before, token) = (
        stored().await,
        api.token("open-cluster-management/agent-registration-bootstrap").await + "x",
    );
    assert_says(
        plane.towline(&["join", "--image=localhost/towline:2", "--dry-run"]).await.ok(),
        "clusterName: self",
    );
    plane.towline(&["join", "--hub-token", &token, "--skip-hub-check"]).await.ok();
    assert!(
        stored().await.route == before.route && stored().await.credentials != before.credentials
    );
    plane.towline(&["join", "--cluster-name=other"]).await.fails_with("has joined as \"self\"");

    // The hub does all its jobs with the rights that the operator gave it.
    let manifests = [config_map("default/kept", "yes")];
    api.create(WORK, "self/app", json!({"spec": {"workload": {"manifests": manifests}}})).await;
    api.create(ADDON, "self/addon", json!({"spec": {}})).await;
    api.create(SET_BINDING, "default/global", json!({"spec": {"clusterSet": "global"}})).await;
    api.until_condition(SET_BINDING, "default/global", "Bound", "True").await;
    api.until_condition(WORK, "self/app", "Available", "True").await;
    // It can delete this binding, but only `accept` has the rights to make it again.
    let role = json!({"kind": "ClusterRole", "name": "cluster-admin"});
    let subjects = [account_subject("self/addon-agent")];
    api.create(ROLE_BINDING, "self/addon", json!({"roleRef": role, "subjects": subjects})).await;
    plane.towline(&["deny", "self"]).await.ok();
    api.until_gone(ROLE_BINDING, "self/addon").await;
    plane.towline(&["accept", "self", "--wait"]).await.ok();
    assert!(!api.get(ROLE_BINDING, "self/addon").await.is_null());
    api.delete(ROLE_BINDING, "self/addon").await;
    let as_hub = "--as=system:serviceaccount:open-cluster-management-hub:cluster-manager-hub";
    kubectl(&plane.kubeconfig, &["get", "secrets", "-A", as_hub]).await.fails_with("Forbidden");
    kubectl(
        &plane.kubeconfig,
        &["create", "clusterrolebinding", "x", "--clusterrole=cluster-admin", "--user=x", as_hub],
    )
    .await
    .fails_with("forbidden");

    assert_says(plane.towline(&["unjoin", "--dry-run"]).await.ok(), "kind: Klusterlet");
    agent.process.terminate();
    let unknown =
        json!({"group": "gone.example", "version": "v1", "resource": "widgets", "name": "w"});
    api.create(RECORD, "stuck", json!({"spec": {"hubHash": "h", "manifestWorkName": "w", "agentID": "klusterlet-klusterlet"}})).await;
    api.patch_status(RECORD, "stuck", json!({"appliedResources": [unknown]})).await;
    for said in ["The agent is removed", "no such agent"] {
        assert_says(plane.towline(&["unjoin", "--wait"]).await.ok(), said);
    }
    assert_says(plane.towline(&["unjoin"]).await.err, "AppliedManifestWork stuck stays");
    let records = api.list(RECORD, Default::default()).await;
    assert!(records.len() == 1 && records[0]["spec"]["agentID"] == "disowned", "{records:?}");
    api.create(CLUSTER, "used", json!({"spec": {"hubAcceptsClient": true}})).await;
    api.until_present(NAMESPACE, "used").await;
    api.create(SET_BINDING, "used/global", json!({"spec": {"clusterSet": "global"}})).await;
    plane.towline(&["uninstall"]).await.fails_with("still has 2 cluster(s): self, used");
    let stop_pods = async {
        api.until_gone(CLUSTER, "self").await;
        api.until_gone(CLUSTER, "used").await;
        hub.process.kill();
        api.until_gone(MANAGER, "cluster-manager").await;
        operator.process.kill();
    };
    tokio::join!(plane.towline(&["uninstall", "--force", "--wait"]), stop_pods).0.ok();
    assert_says(plane.towline(&["uninstall", "--wait"]).await.err, "Namespace used stays");
    assert_eq!(traces(&plane.kubeconfig).await, [""; 0]);
    assert!(
        api.get(NAMESPACE, "self").await.is_null()
            && api.list(SET, Default::default()).await.is_empty()
    );
    let kept = api.get(CONFIG_MAP, "default/kept").await;
    assert!(
        !kept.is_null()
            && ["ownerReferences", "labels", "annotations"]
                .iter()
                .all(|mark| kept["metadata"][mark].is_null()),
        "{kept}"
    );
    assert!(!hub.process.log().contains("403"), "{}", hub.process.log());
}

#[tokio::test]
async fn join_sends_no_token_to_a_server_that_it_cannot_verify() {
    let (folder, server) = (scratch("join-mistakes"), hub().plane.access.route.server.to_string());
    let (right, other) = (
        hub().plane.pki("ca.crt"),
        write(folder.join("other.crt"), &Authority::generate("other").unwrap().own().certificate),
    );
    let (right, other) =
        (format!("--ca-file={}", right.display()), format!("--ca-file={}", other.display()));
    let token = hub().api().account("default/unverified").await;
    let join = async |server: &str, token: &str, more: &[&str]| {
        let flags = [
            "join",
            IMAGE,
            "--cluster-name=careful",
            "--hub-apiserver",
            server,
            "--hub-token",
            token,
        ];
        let ran = member().towline(&[&flags, more].concat()).await;
        assert!(!ran.err.contains(token) && !ran.err.contains("hunter2"), "{ran:?}");
        ran
    };
    join(&server, &token, &[&other]).await.fails_with("The token was not sent");
    join(&server, &token, &[]).await.fails_with("The token was not sent");
    join(&server.replace("https", "http"), &token, &[]).await.fails_with("must be https");
    assert_eq!(hub().plane.requests_of("system:serviceaccount:default:unverified"), [""; 0]);
    join(&server, &token, &[&right]).await.fails_with("may not ask to join");
    join(&server, "expired.token", &[&right]).await.fails_with("wrong or has run out");
    join(&server, &token, &[&right, "--proxy-url=ftp://a:hunter2@proxy"])
        .await
        .fails_with("--proxy-url must start with");
    let desktop = write(
        folder.join("config.json"),
        r#"{"auths": {"r.example": {}}, "credsStore": "desktop"}"#,
    );
    join(
        &server,
        &token,
        &["--dry-run", "--image-pull-credential-file", desktop.to_str().unwrap()],
    )
    .await
    .fails_with("holds no login");
    join(&server, &token, &[&right, "--mode=hosted", "--skip-hub-check"])
        .await
        .fails_with("--managed-cluster-kubeconfig");
    assert!(member().api().get(NAMESPACE, "open-cluster-management").await.is_null());

    // A CA as an editor may save it, with a key that must stay behind.
    let pem =
        ["ca.crt", "ca.key"].map(|file| std::fs::read_to_string(hub().plane.pki(file)).unwrap());
    let saved = format!(
        "--ca-file={}",
        write(folder.join("saved.crt"), format!("\u{feff}{}", pem.concat().replace('\n', "\r\n")))
            .display()
    );
    assert_eq!(
        join(&server, &token, &[&saved, "--dry-run"]).await.ok(),
        join(&server, &token, &[&right, "--dry-run"]).await.ok()
    );
}
