use towline_connect::{Route, StoredUser};

use crate::support::*;

const NAME: &str = "klusterlet";
const AGENT: &str = "open-cluster-management-agent";
const PREFIX: &str = "agent.open-cluster-management.io";
const PULL_SECRET: &str = "open-cluster-management-image-pull-credentials";

async fn put_kubeconfig(api: &Api, path: &str, kubeconfig: String) {
    api.put_secret(path, json!({"kubeconfig": kubeconfig})).await;
}

fn bootstrap(route: &Route) -> String {
    route.kubeconfig(&StoredUser::Token(&hub().token.expose()))
}

/// Returns the message.
async fn until_connection(api: &Api, name: &str, reason: &str) -> String {
    let said =
        |klusterlet: &Value| condition(&klusterlet["status"], "HubConnectionDegraded").clone();
    text(
        &said(
            &api.until(KLUSTERLET, name, |klusterlet| said(klusterlet)["reason"] == reason).await,
        )["message"],
    )
    .to_owned()
}

async fn deliver(cluster: &str, name: &str, manifests: &[Value]) {
    let path = format!("{cluster}/{name}");
    hub().api().create(WORK, &path, json!({"spec": {"workload": {"manifests": manifests}}})).await;
    hub().api().until_condition(WORK, &path, "Available", "True").await;
}

#[tokio::test]
async fn a_klusterlet_is_one_agent_that_says_how_it_fares() {
    let plane = Plane::podless("klusterlet").await;
    let (api, _operator) = (plane.api(), plane.run_operator().await);
    let values = [
        "a,b=c",
        "say \"hi\"",
        "$(HOME) $$ $",
        "one\r\ntwo\n",
        " 東京 ⚓ ",
        "",
        "nul\0",
        "{{ .Values }}: [x] # y",
        "\"",
    ];
    let annotations: Value = values
        .iter()
        .enumerate()
        .map(|(index, value)| (format!("{PREFIX}/k{index}"), *value))
        .collect();
    let mut given = annotations.clone();
    given["example.com/stray"] = "1".into();
    let spec = json!({
        "clusterName": "operated",
        "imagePullSpec": "example.com/ocm",
        "externalServerURLs": [{"url": "https://a.example"}, {"url": "https://b.example"}],
        "hubApiServerHostAlias": {"hostname": "hub.example", "ip": "192.0.2.1"},
        "priorityClassName": "system-cluster-critical",
        "nodePlacement": {"nodeSelector": {"pool": "edge"}, "tolerations": [{"key": "edge", "operator": "Exists"}]},
        "resourceRequirement": {"type": "BestEffort"},
        "registrationConfiguration": {"clusterAnnotations": given, "clientCertExpirationSeconds": 7200},
        "workConfiguration": {"statusSyncInterval": "30s1m"},
    });
    api.create(KLUSTERLET, NAME, json!({"spec": spec})).await;
    let ignored = api.until_condition(KLUSTERLET, NAME, "towline.dev/Ignored", "True").await;
    assert_says(
        text(&ignored["message"]),
        "imagePullSpec; cluster annotation \"example.com/stray\" (its key must start with",
    );
    api.until_condition(KLUSTERLET, NAME, "Available", "False").await;
    let pod = api.get(DEPLOYMENT, AGENT_PODS).await["spec"]["template"]["spec"].take();
    assert_eq!(
        json!([
            pod["hostAliases"],
            pod["priorityClassName"],
            pod["nodeSelector"],
            pod["tolerations"],
            pod["containers"][0]["resources"]
        ]),
        json!([[{"ip": "192.0.2.1", "hostnames": ["hub.example"]}], "system-cluster-critical", {"pool": "edge"}, spec["nodePlacement"]["tolerations"], {}])
    );

    let mut agent = plane.run_pod(AGENT_PODS).await;
    until_connection(&api, NAME, "BootstrapSecretMissing,HubKubeConfigSecretMissing").await;
    let (way, secret) =
        (Way::new(&hub().plane, "http", true).await, format!("{AGENT}/bootstrap-hub-kubeconfig"));
    put_kubeconfig(&api, &secret, way.route.kubeconfig(&StoredUser::Token("wrong"))).await;
    until_connection(&api, NAME, "BootstrapSecretUnauthorized,HubKubeConfigSecretMissing").await;
    way.block();
    put_kubeconfig(&api, &secret, bootstrap(&way.route)).await;
    assert_says(
        until_connection(&api, NAME, "BootstrapSecretError,HubKubeConfigSecretMissing").await,
        "denied CONNECT",
    );
    way.unblock();
    assert_says(
        until_connection(&api, NAME, "BootstrapSecretFunctional,HubKubeConfigSecretMissing").await,
        "towline accept operated",
    );
    hub().towline(&["accept", "operated", "--wait"]).await.ok();
    until_connection(&api, NAME, "HubConnectionFunctional").await;
    let mut cluster = hub().api().get(CLUSTER, "operated").await;
    // The hub adds this one in its own time.
    towline_control::json::map_at(&mut cluster, &["metadata", "annotations"])
        .remove("towline.dev/recovery");
    assert_eq!(cluster["metadata"]["annotations"], annotations);
    assert_eq!(items(&cluster["spec"]["managedClusterClientConfigs"]).len(), 2);

    let widget = Kind("example.com/v1", "Widget", "widgets");
    deliver(
        "operated",
        "app",
        &[
            NAMESPACE.object("app", json!({})),
            crd(widget, "Namespaced"),
            deployment("app/web", "web"),
        ],
    )
    .await;
    let workload = api.get(DEPLOYMENT, "app/web").await;

    way.block();
    let message =
        until_connection(&api, NAME, "BootstrapSecretFunctional,HubKubeConfigError").await;
    assert!(
        message.contains("proxy http://127.0.0.1") && !message.contains(ENCODED_PASSWORD),
        "{message}"
    );
    assert_says(agent.fetch("/readyz").await, "200 OK");
    way.unblock();
    until_connection(&api, NAME, "HubConnectionFunctional").await;

    let source = format!("open-cluster-management/{PULL_SECRET}");
    api.create(SECRET, &source, json!({"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": "{}"}})).await;
    api.until(DEPLOYMENT, AGENT_PODS, |live| {
        live["spec"]["template"]["spec"]["imagePullSecrets"][0]["name"] == PULL_SECRET
    })
    .await;
    api.until_present(SECRET, &format!("{AGENT}-addon/{PULL_SECRET}")).await;
    api.delete(SECRET, &source).await;
    api.until_gone(SECRET, &format!("{AGENT}/{PULL_SECRET}")).await;

    // A new namespace and a changed annotation, with the identity that the cluster has.
    let change = json!({"namespace": "open-cluster-management-moved", "registrationConfiguration": {"clusterAnnotations": {format!("{PREFIX}/k0"): null}}});
    agent.process.terminate();
    api.patch(KLUSTERLET, NAME, json!({"spec": change})).await;
    let agent = plane.run_pod("open-cluster-management-moved/klusterlet-agent").await;
    hub()
        .api()
        .until(CLUSTER, "operated", |cluster| {
            cluster["metadata"]["annotations"][format!("{PREFIX}/k0")].is_null()
        })
        .await;
    api.until_gone(NAMESPACE, AGENT).await;

    drop(agent);
    api.delete(KLUSTERLET, NAME).await;
    api.until_gone(KLUSTERLET, NAME).await;
    let records = api.list(RECORD, Default::default()).await;
    assert!(
        records.len() == 1 && items(&records[0]["metadata"]["finalizers"]).is_empty(),
        "{records:?}"
    );
    assert_eq!(uid(&api.get(DEPLOYMENT, "app/web").await), uid(&workload));
    assert_eq!(way.direct_connections(), 0);
}

#[tokio::test]
async fn an_agent_with_several_hubs_takes_the_first_that_works() {
    let plane = Plane::podless("several-hubs").await;
    let (api, _operator) = (plane.api(), plane.run_operator().await);
    let hubs = json!({"type": "LocalSecrets", "localSecretsConfig": {"kubeConfigSecrets": [{"name": "first"}, {"name": "second"}]}});
    api.create(KLUSTERLET, NAME, json!({"spec": {"clusterName": "spoilt", "registrationConfiguration": {"bootstrapKubeConfigs": hubs}}})).await;
    let _agent = plane.run_pod(AGENT_PODS).await;
    let (dead, live) = (
        Way::new(&hub().plane, "socks5", false).await,
        Way::new(&hub().plane, "https", false).await,
    );
    dead.block();
    put_kubeconfig(&api, &format!("{AGENT}/first"), bootstrap(&dead.route)).await;
    assert_says(
        until_connection(&api, NAME, "BootstrapSecretError,HubKubeConfigSecretMissing").await,
        "proxy socks5://",
    );
    put_kubeconfig(&api, &format!("{AGENT}/second"), bootstrap(&live.route)).await;
    hub().towline(&["accept", "spoilt", "--wait"]).await.ok();
    assert_says(
        until_connection(&api, NAME, "HubConnectionFunctional").await,
        live.route.server.as_str(),
    );

    // Our label on someone's own objects gives them nothing.
    let owner =
        api.get(DEPLOYMENT, AGENT_PODS).await["metadata"]["labels"]["towline.dev/owner"].take();
    put_kubeconfig(&api, "default/first", "planted".into()).await;
    api.delete(SECRET, &format!("{AGENT}/first")).await;
    api.create(
        ACCOUNT,
        "default/forged",
        json!({"metadata": {"labels": {"towline.dev/owner": owner}}}),
    )
    .await;
    pause(2).await;
    assert!(api.get(SECRET, &format!("{AGENT}/first")).await.is_null());

    let of_a_cluster = json!({"metadata": {"labels": {"open-cluster-management.io/cluster-name": "edge"}, "annotations": {"towline.dev/created": "true"}}});
    api.create(NAMESPACE, "edge", of_a_cluster).await;
    api.create(KLUSTERLET, "edge", json!({"spec": {"deployOption": {"mode": "Hosted"}}})).await;
    assert_says(
        text(&api.until_condition(KLUSTERLET, "edge", "Applied", "False").await["message"]),
        "holds the works",
    );
    api.delete(KLUSTERLET, "edge").await;
    api.until_gone(KLUSTERLET, "edge").await;
    assert!(api.get(NAMESPACE, "edge").await["metadata"]["deletionTimestamp"].is_null());

    api.create(KLUSTERLET, "twin", json!({})).await;
    assert_says(
        text(&api.until_condition(KLUSTERLET, "twin", "Applied", "False").await["message"]),
        "gives it to klusterlet",
    );
    api.delete(KLUSTERLET, "twin").await;
    api.until_gone(KLUSTERLET, "twin").await;
    assert!(api.get(NAMESPACE, AGENT).await["metadata"]["deletionTimestamp"].is_null());
}

#[tokio::test]
async fn a_hosted_agent_keeps_the_whole_route_and_sees_no_other_tenant() {
    let (host, managed) = tokio::join!(Plane::podless("hosting"), Plane::podless("hosted"));
    let (api, remote, _operator) = (host.api(), managed.api(), host.run_operator().await);
    let (to_hub, to_managed) =
        (Way::new(&hub().plane, "http", false).await, Way::new(&managed, "https", true).await);
    let route = Route { tls_server_name: Some("kubernetes".into()), ..to_managed.route.clone() };
    api.create(NAMESPACE, "tenant", json!({})).await;
    api.create(
        KLUSTERLET,
        "tenant",
        json!({"spec": {"clusterName": "guest", "deployOption": {"mode": "Hosted"}}}),
    )
    .await;
    let readiness = async |status, part: &str| {
        let holds = |klusterlet: &Value| {
            let ready = condition(&klusterlet["status"], "ReadyToApply");
            ready["status"] == status && text(&ready["message"]).contains(part)
        };
        api.until(KLUSTERLET, "tenant", holds).await
    };
    readiness("False", "external-managed-kubeconfig is missing").await;
    let source = "tenant/external-managed-kubeconfig";
    let plugin = route
        .kubeconfig(&StoredUser::Token("t"))
        .replace("token: t", "exec: {apiVersion: client.authentication.k8s.io/v1, command: id}");
    put_kubeconfig(&api, source, plugin).await;
    readiness("False", "exec").await;
    put_kubeconfig(&api, source, managed.admin_by(&route)).await;
    put_kubeconfig(&api, "tenant/bootstrap-hub-kubeconfig", bootstrap(&to_hub.route)).await;
    let agent = host.run_pod("tenant/tenant-agent").await;
    let derived =
        async || Secret::of(&api.get(SECRET, "tenant/external-managed-kubeconfig-agent").await);
    let first = derived().await;
    assert_eq!(first.access().route, Route { proxy_ca: route.ca.clone(), ..route.clone() });
    assert_eq!(
        Api::new(&first.access()).whoami().await.unwrap(),
        format!("system:serviceaccount:{AGENT}:tenant-work-sa")
    );

    hub().towline(&["accept", "guest", "--wait"]).await.ok();
    deliver("guest", "app", &[config_map("default/delivered", "yes")]).await;
    assert!(
        api.get(CONFIG_MAP, "default/delivered").await.is_null()
            && !api.get(SECRET, "tenant/hub-kubeconfig-secret").await.is_null()
    );
    let as_pod = "--as=system:serviceaccount:tenant:tenant-work-sa";
    for secrets in [
        &["-A"][..],
        &["-n=kube-system"],
        &["-n=tenant"],
        &["-n=tenant", "external-managed-kubeconfig"],
    ] {
        kubectl(&host.kubeconfig, &[&["get", "secrets", as_pod], secrets].concat())
            .await
            .fails_with("Forbidden");
    }

    // A new proxy reaches the agent's kubeconfig and rolls its pod, with the token that it had.
    let (before, next) = (
        api.get(DEPLOYMENT, "tenant/tenant-agent").await,
        to_managed.another(&managed, "socks5", false).await,
    );
    put_kubeconfig(&api, source, managed.admin_by(&next.route)).await;
    api.until(DEPLOYMENT, "tenant/tenant-agent", |live| {
        live["spec"]["template"] != before["spec"]["template"]
    })
    .await;
    assert_eq!(
        (derived().await.access().route.proxy, derived().await.text("token")),
        (next.route.proxy.clone(), first.text("token"))
    );
    remote.delete(ACCOUNT, &format!("{AGENT}/tenant-work-sa")).await;
    until("a token of the new account", derived, |now| now.text("token") != first.text("token"))
        .await;

    drop(agent);
    next.block();
    api.delete(KLUSTERLET, "tenant").await;
    assert_says(
        text(&api.until_condition(KLUSTERLET, "tenant", "Applied", "False").await["message"]),
        "giving up at",
    );
    next.unblock();
    api.until_gone(KLUSTERLET, "tenant").await;
    until("nothing left", async || traces(&managed.kubeconfig).await, Vec::is_empty).await;
    assert!(!remote.get(CONFIG_MAP, "default/delivered").await.is_null());
    assert!(
        api.get(SECRET, "tenant/hub-kubeconfig-secret").await.is_null()
            && !api.get(SECRET, source).await.is_null()
    );
    assert_eq!(to_managed.direct_connections() + to_hub.direct_connections(), 0);

    // A cluster that is gone for good holds nothing up.
    for (name, annotations) in [
        (
            "lost",
            json!({"operator.open-cluster-management.io/managed-resources-eviction-timestamp": "2020-01-01T00:00:00Z"}),
        ),
        ("keyless", json!({})),
    ] {
        next.unblock();
        let spec = json!({"namespace": format!("open-cluster-management-{name}"), "deployOption": {"mode": "SingletonHosted"}});
        api.create(
            KLUSTERLET,
            name,
            json!({"metadata": {"annotations": annotations}, "spec": spec}),
        )
        .await;
        api.until_present(NAMESPACE, name).await;
        put_kubeconfig(
            &api,
            &format!("{name}/external-managed-kubeconfig"),
            managed.admin_by(&next.route),
        )
        .await;
        api.until_condition(KLUSTERLET, name, "Applied", "True").await;
        next.block();
        if name == "keyless" {
            api.delete(SECRET, "keyless/external-managed-kubeconfig").await;
        }
        api.delete(KLUSTERLET, name).await;
        api.until_gone(KLUSTERLET, name).await;
    }
}
