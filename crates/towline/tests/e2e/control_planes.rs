//! `Karmada` resources as far as they go without a kubelet.

use std::collections::BTreeSet;

use towline_connect::{Route, StoredUser};
use towline_control::Scope;
use towline_pki::Authority;
use towline_sandbox::free_port;

use crate::support::*;

const BUDGET: Kind = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");
const KEEP: &str = "operator.karmada.io/disable-cascading-deletion";

async fn names(api: &Api, namespace: &str) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for kind in [DEPLOYMENT, STATEFUL_SET, SERVICE, SECRET, BUDGET] {
        let objects = api.list(kind, Scope::namespace(namespace)).await;
        all.extend(
            objects
                .iter()
                .map(|object| format!("{} {}", kind.1, text(&object["metadata"]["name"]))),
        );
    }
    all
}

#[tokio::test]
async fn a_control_plane_is_reached_through_its_hosts_https_proxy() {
    let (local, host) =
        tokio::join!(Plane::podless("karmada-local"), Plane::podless("karmada-host"));
    let (api, remote, _operator) = (local.api(), host.api(), local.run_operator().await);
    let (path, port, way) =
        ("default/demo", free_port(None).unwrap(), Way::new(&host, "https", true).await);
    let to_host = Route { tls_server_name: Some("kubernetes".into()), ..way.route.clone() };
    api.put_secret("default/host", json!({"kubeconfig": host.admin_by(&to_host)})).await;
    let flags = json!({
        "secure-port": port.to_string(), "bind-address": "127.0.0.1", "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none", "--etcd-prefix": "/demo", "shutdown-delay-duration": "0s",
    });
    // The tests' etcd cannot answer what this feature asks, and 1.30 lacks the gate.
    let gates = if is_oldest_kubernetes() {
        json!({})
    } else {
        json!({"SizeBasedListCostEstimate": false})
    };
    let components = json!({
        "etcd": {"external": {"endpoints": [host.etcd.url()], "secretRef": {"name": "own-etcd"}}},
        "karmadaAPIServer": {"serviceType": "LoadBalancer", "extraArgs": flags, "featureGates": gates},
    });
    let host_cluster =
        json!({"secretRef": {"name": "host"}, "networking": {"dnsDomain": "corp.invalid"}});
    api.create(
        KARMADA,
        path,
        json!({"spec": {"hostCluster": host_cluster, "components": components}}),
    )
    .await;
    api.until_plane(path, "Progressing", "Secret default/own-etcd on the host").await;
    let file = |name| std::fs::read_to_string(host.etcd.pki(name)).unwrap();
    remote.put_secret("default/own-etcd", json!({"ca.crt": file("ca.crt"), "tls.crt": file("client.crt"), "tls.key": file("client.key")})).await;
    api.until_plane(path, "Progressing", "load balancer").await;
    let (service, server) = ("default/demo-karmada-apiserver", "[2001:db8::7]:5443");
    remote
        .patch_status(
            SERVICE,
            service,
            json!({"loadBalancer": {"ingress": [{"ip": "2001:db8::7"}]}}),
        )
        .await;
    // This stands in for the host's pod network, through which the API server calls the hub.
    let no_program = towline_sandbox::Program::new("", "", &host.folder);
    let (egress, pod_network) =
        host.limit_pod_network(no_program, Default::default()).await.unwrap();
    let api_server = host.run_component(service, |program| program.args(egress.args)).await;
    api.until_plane(path, "Failed", &format!("denied CONNECT to {server}")).await;

    // The host's own server, where the new one should be, is not trusted.
    let lead = |way: &Way, name: &str, to| {
        way.proxy.reconfigure(|proxy| proxy.destinations.extend([(name.into(), to)]))
    };
    let new_server = ([127, 0, 0, 1], port).into();
    lead(&way, server, host.address());
    api.until_plane(path, "Failed", "is not trusted").await;
    lead(&way, server, new_server);

    api.until_plane(path, "Progressing", "kube-controller-manager").await;
    let controllers = "default/demo-karmada-kube-controller-manager";
    let command =
        container(&host.api().until_present(DEPLOYMENT, controllers).await)["command"].to_string();
    assert_says(command, ",ttl-after-finished,");
    host.count_pods(controllers, 1).await;
    let in_host = Way::new(&host, "http", false).await;
    lead(&in_host, "demo-karmada-apiserver.default.svc.corp.invalid:5443", new_server);
    let as_dns = in_host.route.proxy.as_ref().unwrap().expose();
    let hub = host
        .run_component("default/demo-karmada-controller-manager", |program| {
            program.env("HTTPS_PROXY", as_dns)
        })
        .await;
    let listener = (
        "demo-karmada-access.default.svc.corp.invalid:10250".into(),
        ([127, 0, 0, 1], hub.access_port).into(),
    );
    pod_network.reconfigure(|proxy| proxy.destinations.extend([listener]));
    api.until_condition(KARMADA, path, "towline.dev/Access", "True").await;
    let status = api.until_plane(path, "Completed", server).await["status"].take();
    assert_eq!(
        status["secretRef"],
        json!({"namespace": "default", "name": "demo-karmada-admin-config"})
    );
    assert!(
        text(&status["kubernetesVersion"]).starts_with("v1.")
            && !status.to_string().contains(ENCODED_PASSWORD),
        "{status}"
    );
    let admin = async || api.secret("default/demo-karmada-admin-config").await;
    let with_kubectl = async |args: &[&str]| {
        kubectl(&write(local.folder.join("admin"), admin().await.text("karmada.config")), args)
            .await
            .ok()
    };
    with_kubectl(&["get", "namespace/karmada-system", "managedclusterset/global"]).await;
    let editor = with_kubectl(&["get", "clusterrole/karmada-edit", "-o=yaml"]).await;
    assert!(editor.contains("cronfederatedhpas") && editor.contains("federatedresourcequotas"));
    assert!(
        !with_kubectl(&["get", "configmap", "-n=kube-public", "cluster-info", "-o=yaml"])
            .await
            .contains("proxy")
    );
    let inside = remote.secret("default/demo-karmada-controller-manager-config").await;
    assert!(!inside.text("karmada.config").contains("proxy"));
    assert_eq!(Vec::from_iter(inside.0.keys()), ["ca.crt", "karmada.config", "tls.crt", "tls.key"]);
    with_kubectl(&["get", "clusters.cluster.karmada.io"]).await;

    let next = way.another(&host, "socks5", false).await;
    lead(&next, server, new_server);
    api.put_secret("default/host", json!({"kubeconfig": host.admin_by(&next.route)})).await;
    until("the new proxy", admin, |admin| admin.access().route.proxy == next.route.proxy).await;
    way.block();
    with_kubectl(&["delete", "clusterrole", "towline:hub"]).await;
    Api::new(&admin().await.access()).until_present(CLUSTER_ROLE, "towline:hub").await;

    // The APIServices go before the listener that they name.
    api.patch(KARMADA, path, json!({"metadata": {"annotations": {"towline.dev/access": "false"}}}))
        .await;
    remote.until_gone(SERVICE, "default/demo-karmada-access").await;
    for name in ACCESS_SERVICES {
        assert!(Api::new(&admin().await.access()).get(API_SERVICE, name).await.is_null());
    }

    // Ready follows the server, also while nothing may be changed.
    api.patch(KARMADA, path, json!({"spec": {"suspend": true}})).await;
    api.until_plane(path, "Completed", "").await;
    remote.delete(SERVICE, service).await;
    drop(api_server);
    api.until_plane(path, "Failed", "reach the new API server").await;
    assert!(remote.get(SERVICE, service).await.is_null());

    // The same resource in another cluster gets nothing, and deleting it deletes nothing.
    let _other_operator = host.run_operator().await;
    remote.create(KARMADA, path, json!({})).await;
    remote.until_plane(path, "Failed", "operator of another cluster").await;
    remote.delete(KARMADA, path).await;
    remote.until_gone(KARMADA, path).await;
    assert!(!remote.get(SECRET, "default/demo-karmada-cert").await.is_null());

    // As when their namespace is deleted, the Secret goes first.
    api.delete(SECRET, "default/host").await;
    api.delete(KARMADA, path).await;
    api.until_gone(KARMADA, path).await;
    assert_eq!(
        Vec::from_iter(names(&remote, "default").await),
        ["Secret own-etcd", "Service kubernetes"]
    );
    assert!(api.get(SECRET, "default/demo-karmada-admin-config").await.is_null());
    assert_eq!(way.direct_connections(), 0);
}

#[tokio::test]
async fn a_control_planes_objects_follow_its_spec_and_keep_its_authorities() {
    let plane = Plane::podless("karmada-objects").await;
    let (api, mut operator, path) = (plane.api(), plane.run_operator().await, "planes/karmada");
    api.create(NAMESPACE, "planes", json!({})).await;
    let sidecar = json!({"name": "kms", "image": "kms", "argz": ["typo"], "resources": {"limits": {"cpu": 1}}});
    let spec = json!({
        "privateRegistry": {"registry": "mirror.example/k8s"},
        "components": {
            "etcd": {"local": {"replicas": 3, "podDisruptionBudgetConfig": {"minAvailable": 2}}},
            "karmadaAPIServer": {"serviceType": "NodePort", "sidecarContainers": [sidecar], "extraArgs": {"v": "$(X)"}, "labels": {"team": "a"}},
            "kubeControllerManager": {"controllers": ["ttl", "-csrcleaner"], "featureGates": {"B": false, "A": true}, "priorityClassName": "low"},
            "karmadaSearch": {},
        },
    });
    let node = Kind("v1", "Node", "nodes");
    api.create(node, "first", json!({"status": {"addresses": [{"type": "Hostname", "address": "n"}, {"type": "InternalIP", "address": "127.0.0.9"}]}})).await;
    for budget in [json!({}), json!({"minAvailable": 1, "maxUnavailable": "10%"})] {
        let wrong = json!({"spec": {"components": {"karmadaAPIServer": {"podDisruptionBudgetConfig": budget}}}});
        assert_says(
            api.try_create(KARMADA, path, wrong).await.unwrap_err().to_string(),
            "exactly one",
        );
    }
    api.create(KARMADA, path, json!({"spec": spec})).await;
    let status = api.until_plane(path, "Progressing", "etcd: planes/karmada-etcd has 0 of 3").await
        ["status"]
        .take();
    assert_says(text(&condition(&status, "towline.dev/DataAtRisk")["message"]), "won't outlive");
    assert_says(
        text(&condition(&status, "towline.dev/CertificatesValid")["message"]),
        "runs out at 20",
    );
    let ignored =
        "karmadaSearch (not supported); karmadaAPIServer.sidecarContainers[0].argz (no such field)";
    assert_says(text(&condition(&status, "towline.dev/Ignored")["message"]), ignored);
    let etcd = api.get(STATEFUL_SET, "planes/karmada-etcd").await;
    assert_eq!(
        json!([container(&etcd)["image"], etcd["spec"]["updateStrategy"]["type"]]),
        json!(["mirror.example/k8s/etcd:3.6.8-0", "RollingUpdate"])
    );
    api.patch_status(
        STATEFUL_SET,
        "planes/karmada-etcd",
        json!({"replicas": 3, "readyReplicas": 2, "availableReplicas": 2}),
    )
    .await;
    let server = api.until_present(DEPLOYMENT, "planes/karmada-apiserver").await;
    let guards_its_data = |etcd: &Value| etcd["spec"]["updateStrategy"]["type"] == "OnDelete";
    let etcd = api.until(STATEFUL_SET, "planes/karmada-etcd", guards_its_data).await;
    assert_eq!(
        container(&server)["securityContext"]["capabilities"]["add"],
        json!(["NET_BIND_SERVICE"])
    );
    let pod = &server["spec"]["template"];
    assert!(items(&container(&server)["command"]).contains(&"--v=$$(X)".into()));
    assert_eq!(
        json!([
            pod["spec"]["containers"][1]["name"],
            pod["spec"]["priorityClassName"],
            pod["metadata"]["labels"]["team"]
        ]),
        json!(["kms", "system-node-critical", "a"])
    );
    for name in ["etcd-cert", "apiserver-cert"] {
        let keys = api.secret(&format!("planes/karmada-{name}")).await.0.into_keys();
        assert_eq!(keys.filter(|key| key.ends_with("ca.key")).count(), 0);
    }

    api.until_plane(path, "Progressing", "the API server").await;
    let store = async || api.secret("planes/karmada-cert").await;
    let first = store().await;
    pause(3).await;
    let writes = plane.operator_writes();
    operator.process.terminate();
    operator = plane.run_pod(OPERATOR).await;
    pause(3).await;
    assert_eq!(plane.operator_writes(), writes);

    let mut backup = api.get(SECRET, "planes/karmada-cert").await;
    backup["metadata"]["resourceVersion"] = Value::Null;
    api.create(SECRET, "planes/backup", backup).await;

    // Drift, in the two objects that agents depend on.
    let url = async || api.secret("planes/karmada-admin-config").await.access().route.server;
    let before = url().await;
    api.delete(SERVICE, "planes/karmada-apiserver").await;
    api.until_present(SERVICE, "planes/karmada-apiserver").await;
    api.delete(SECRET, "planes/karmada-cert").await;
    assert!(
        store().await == first
            && url().await == before
            && before.as_str().starts_with("https://127.0.0.9:3"),
        "{before}"
    );

    let change = json!({"etcd": {"local": {"replicas": 5, "podDisruptionBudgetConfig": null}}, "karmadaAPIServer": {"certSANs": ["api.example"], "labels": null}});
    api.patch(KARMADA, path, json!({"spec": {"components": change}})).await;
    assert_says(
        text(
            &api.until_condition(KARMADA, path, "towline.dev/ChangeRefused", "True").await["message"],
        ),
        "keeps its 3 member(s), not 5",
    );
    assert_eq!(api.get(STATEFUL_SET, "planes/karmada-etcd").await["spec"], etcd["spec"]);
    let rolled = api.get(DEPLOYMENT, "planes/karmada-apiserver").await;
    assert!(
        rolled["spec"]["template"]["metadata"]["annotations"] != pod["metadata"]["annotations"]
            && rolled["metadata"]["labels"]["team"].is_null()
    );
    assert!(api.get(BUDGET, "planes/karmada-etcd").await.is_null());
    assert!(
        store().await.text("apiserver.crt") != first.text("apiserver.crt")
            && store().await.text("ca.key") == first.text("ca.key")
    );

    let custom = Authority::generate("custom").unwrap();
    api.patch(
        KARMADA,
        path,
        json!({"spec": {"customCertificate": {"apiServerCACert": {"name": "own-ca"}}}}),
    )
    .await;
    api.until_plane(path, "Failed", "own-ca on the host: it is missing").await;
    api.put_secret(
        "planes/own-ca",
        json!({"tls.crt": custom.own().certificate, "tls.key": custom.own().key}),
    )
    .await;
    until("the custom authority", store, |store| store.text("ca.crt") == custom.own().certificate)
        .await;

    api.patch(KARMADA, path, json!({"spec": {"customCertificate": null}})).await;
    until("the first authority", store, |store| store.text("ca.key") == first.text("ca.key")).await;

    // With nothing to restore it from, a lost store is reported and never made anew.
    operator.process.terminate();
    api.delete(SECRET, "planes/karmada-cert").await;
    let _operator = plane.run_pod(OPERATOR).await;
    api.until_plane(path, "Failed", "it is missing, though").await;
    let mut left = names(&api, "planes").await;
    assert!(left.remove("Secret karmada-admin-config") && left.contains("Secret backup"));
    api.patch(KARMADA, path, json!({"metadata": {"labels": {KEEP: "true"}}})).await;
    api.delete(KARMADA, path).await;
    api.until_gone(KARMADA, path).await;
    assert!(names(&api, "planes").await == left && !left.contains("Secret karmada-cert"));
}

#[tokio::test]
async fn a_karmada_gets_no_credentials_and_no_control_plane_that_are_not_its_own() {
    let plane = Plane::podless("karmada-guards").await;
    let (api, _operator) = (plane.api(), plane.run_operator().await);
    api.create(NAMESPACE, "tenant", json!({})).await;
    let token = api.account("tenant/author").await;
    api.grant(
        "author",
        account_subject("tenant/author"),
        json!([rule(&["operator.karmada.io"], &["karmadas"], &["*"])]),
    )
    .await;
    let author = Api::new(&towline_connect::Access {
        credentials: towline_connect::Credentials::token(&token),
        ..plane.access.clone()
    });
    let (theirs, way) =
        (json!({"namespace": "default", "name": "host"}), Way::new(&plane, "http", false).await);
    let hosted = json!({"spec": {"hostCluster": {"secretRef": theirs}}});
    for spec in
        [hosted.clone(), json!({"spec": {"customCertificate": {"apiServerCACert": theirs}}})]
    {
        assert_says(
            author.try_create(KARMADA, "tenant/a", spec).await.unwrap_err().to_string(),
            "which you may not get",
        );
    }
    api.create(KARMADA, "tenant/a", hosted).await;
    api.until_plane("tenant/a", "Failed", "is missing").await;
    for edit in [
        json!({"spec": {"suspend": true}}),
        json!({"metadata": {"annotations": {"towline.dev/image": "mine"}}}),
    ] {
        assert_eq!(
            author.objects(KARMADA).merge(&key("tenant/a"), &edit).await.unwrap_err().code(),
            Some(403)
        );
    }
    let plain = way.route.kubeconfig(&StoredUser::Token("t"));
    for (user, refusal) in [
        ("exec: {apiVersion: client.authentication.k8s.io/v1, command: id}", "exec"),
        ("tokenFile: /etc/hostname", "tokenFile"),
    ] {
        api.put_secret("default/host", json!({"kubeconfig": plain.replace("token: t", user)}))
            .await;
        api.until_plane("tenant/a", "Failed", refusal).await;
    }
    api.put_secret("default/host", json!({"kubeconfig": plane.admin_by(&way.route)})).await;
    api.until_plane("tenant/a", "Progressing", "etcd").await;
    way.block();
    api.delete(KARMADA, "tenant/a").await;
    api.until_plane("tenant/a", "Failed", &format!("label this resource {KEEP}=true")).await;
    way.unblock();
    api.until_gone(KARMADA, "tenant/a").await;

    let upstreams =
        json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": "karmada-operator"}}});
    api.create(SECRET, "tenant/b-karmada-cert", upstreams).await;
    author.create(KARMADA, "tenant/b", json!({})).await;
    api.until_plane("tenant/b", "Failed", "never takes a control plane over").await;
    author
        .create(
            KARMADA,
            "tenant/c",
            json!({"spec": {"components": {"karmadaAPIServer": {"certSANs": ["a b"]}}}}),
        )
        .await;
    api.until_plane("tenant/c", "ValidationError", "certSANs").await;
    author.create(KARMADA, "tenant/d", json!({"spec": {"components": {"etcd": {"local": {"volumeData": {"volumeClaim": {"spec": {}}}}}}}})).await;
    api.until_plane("tenant/d", "Failed", "accessModes").await;
    for name in ["b", "c", "d"] {
        api.delete(KARMADA, &format!("tenant/{name}")).await;
        api.until_gone(KARMADA, &format!("tenant/{name}")).await;
    }
    assert_eq!(Vec::from_iter(names(&api, "tenant").await), ["Secret b-karmada-cert"]);
}
