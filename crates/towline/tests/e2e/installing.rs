use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::version::TLS13;
use towline_connect::{Route, StoredUser};
use towline_pki::Authority;

use crate::{
    kubeconfigs::gateway::{Gateway, admin_of, serving},
    support::*,
};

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
    for log in [agent.process.log(), hub.process.log()] {
        assert!(log.contains("INFO") && !log.contains("WARN"), "a first join warns: {log}");
    }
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
    assert!(!hub.process.log().contains("403 Forbidden"), "{}", hub.process.log());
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

#[tokio::test]
async fn a_gateway_that_ends_tls_is_named_and_its_ca_is_never_given_to_agents() {
    let mut cluster = Cluster::new("gated").await;
    let authority = Authority::generate("gateway").unwrap();
    let served = authority.issue_server("gateway", &["127.0.0.1"]).unwrap();
    let gateway = Gateway::ending_tls(&hub().plane, &served.certificate, &served.key).await;
    let gateway_ca = &authority.own().certificate;
    let route = Route::new("hub", gateway.url.parse().unwrap(), Some(gateway_ca.clone().into()));
    let token = hub().api().account("default/gated").await;
    let anything = json!([rule(&["*"], &["*"], &["*"])]);
    hub().api().grant("gated", account_subject("default/gated"), anything).await;
    hub().api().until_present(CONFIG_MAP, "kube-public/kube-root-ca.crt").await;
    let kubeconfig =
        write(cluster.folder.join("gateway"), route.kubeconfig(&StoredUser::Token(&token)));

    let refusal = until(
        "its rights",
        async || towline(&kubeconfig, &["token"]).await,
        |ran| !ran.err.contains("403 Forbidden"),
    )
    .await;
    assert_says(refusal.fails_with("is a gateway"), "Pass --hub-apiserver");
    let direct = hub().plane.access.route.server.as_str();
    let printed = towline(&kubeconfig, &["token", "--hub-apiserver", direct, "-o=json"]).await.ok();
    let printed: Value = serde_json::from_str(&printed).unwrap();
    let ca = BASE64_STANDARD.decode(text(&printed["ca-data"])).unwrap();
    assert_eq!(Some(ca), hub().plane.access.route.ca);

    let gateway_ca = BASE64_STANDARD.encode(gateway_ca);
    let token = text(&printed["hub-token"]);
    let join = ["join", IMAGE, "--cluster-name=gated", "--hub-token", token];
    let way = ["--hub-apiserver", &gateway.url, "--ca-data", &gateway_ca];
    member().towline(&[&join[..], &way[..]].concat()).await.fails_with("a gateway ends TLS there");

    // An agent that is sent there all the same gets its certificate, and then cannot use it.
    cluster.offer(&route, &hub().trusted_token.expose());
    cluster.start(&[]);
    cluster.until_logged("a gateway ends TLS and drops our certificate").await;
    let says_so = |map: &Value| text(&map["data"]["message"]).contains("a gateway ends TLS");
    cluster.local.until(CONFIG_MAP, &cluster.here("hub-kubeconfig-secret-status"), says_so).await;
    let doctor = member().towline(&["doctor", "-n", "gated"]).await;
    assert_says(doctor.out, "our certificate never reaches the API server");
    cluster.offer(&cluster.way.route, &hub().trusted_token.expose());
    cluster.prove_delivery("past the gateway").await;
    assert_eq!(cluster.requests().await.len(), 1);
}

#[tokio::test]
async fn a_gateway_with_a_login_of_its_own_is_named_too() {
    let mut cluster = Cluster::new("gated-login").await;
    let plane = &hub().plane;
    let authority = Authority::generate("gateway").unwrap();
    let ca = &authority.own().certificate;
    let served = authority.issue_server("gateway", &["127.0.0.1"]).unwrap();
    let own = authority.issue_client("ada", "staff").unwrap();
    let route_to = |gateway: &Gateway| {
        Route::new("hub", gateway.url.parse().unwrap(), Some(ca.clone().into()))
    };

    // This one wants a certificate from its own CA, as Teleport does.
    let front = serving(&served.certificate, &served.key, &TLS13, Some(ca));
    let gateway = Gateway::start(plane, Some(front), Some(&admin_of(plane))).await;
    let user = StoredUser::Certificate { certificate: &own.certificate, key: &own.key };
    let kubeconfig = write(cluster.folder.join("gateway"), route_to(&gateway).kubeconfig(&user));
    towline(&kubeconfig, &["token"]).await.fails_with("the hub's token does not work there");

    // The hub doesn't know this one's certificate, so a request with no token gets a 401.
    let front = serving(&served.certificate, &served.key, &TLS13, None);
    let gateway = Gateway::start(plane, Some(front), Some(&own)).await;
    cluster.offer(&route_to(&gateway), &hub().trusted_token.expose());
    cluster.start(&[]);
    cluster.until_logged("give the agent the API server's own address").await;
    cluster.offer(&cluster.way.route, &hub().trusted_token.expose());
    cluster.prove_delivery("past the gateway").await;
    assert_eq!(cluster.requests().await.len(), 1);
}

#[tokio::test]
async fn a_hub_that_approves_and_never_signs_is_named_everywhere() {
    let plane = Plane::podless("signerless").await;
    plane.towline(&["init", IMAGE]).await.ok();
    let _operator = plane.run_pod(OPERATOR).await;
    let _hub = plane.run_pod(HUB_PODS).await;
    let printed = plane.towline(&["token", "--cluster-name=unsigned"]).await.ok();
    let join = shlex::split(&printed).unwrap();
    plane.towline(&join.iter().skip(1).map(String::as_str).collect::<Vec<_>>()).await.ok();
    let agent = plane.run_pod(AGENT_PODS).await;
    plane.towline(&["join", "--wait"]).await.ok();
    plane.set_controller_manager(false);
    let accept = async || plane.towline(&["accept", "unsigned"]).await;
    until("the request", accept, |ran| ran.code == Some(0)).await;

    let names_it = |said: &String| {
        said.contains("approved, but not signed") && said.contains("kube-controller-manager")
    };
    until("the agent's log", async || agent.process.log(), names_it).await;
    let degraded = async || {
        let klusterlet = plane.api().get(KLUSTERLET, "klusterlet").await;
        condition(&klusterlet["status"], "HubConnectionDegraded")["message"].to_string()
    };
    until("the Klusterlet's condition", degraded, names_it).await;
    for command in [
        &["join", "--wait", "--timeout=1s"][..],
        &["accept", "unsigned", "--wait", "--timeout=1s"],
        &["status"],
        &["doctor"],
    ] {
        let ran = plane.towline(command).await;
        let said = ran.out + &ran.err;
        assert!(names_it(&said) && !said.contains("run: towline accept"), "{command:?}: {said}");
        assert_eq!(ran.code, Some(i32::from(command != ["status"])), "{command:?}: {said}");
    }

    plane.set_controller_manager(true);
    plane.towline(&["accept", "unsigned", "--wait"]).await.ok();
    assert!(!plane.towline(&["status"]).await.ok().contains("not signed"));
}

#[tokio::test]
async fn a_certificate_that_comes_before_its_rights_is_no_cause_for_a_warning() {
    let mut cluster = Cluster::new("patient-join").await;
    cluster.start(&[]);
    cluster.hub.approve(&cluster.until_requests(1).await[0]).await;
    cluster.until_logged("using the hub at").await;
    // Long enough for a watch to fail several times.
    pause(2).await;
    cluster.hub.patch(CLUSTER, "patient-join", json!({"spec": {"hubAcceptsClient": true}})).await;
    cluster.hub.until_condition(CLUSTER, "patient-join", AVAILABLE, "True").await;
    cluster.prove_delivery("quiet").await;
    assert!(!cluster.log().contains("WARN"), "{}", cluster.log());
}
