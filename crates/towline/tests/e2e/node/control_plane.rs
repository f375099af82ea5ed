use std::{path::PathBuf, time::Instant};

use towline_connect::{Route, StoredUser};
use towline_control::Scope;
use towline_pki::Certificate;
use towline_sandbox::{Process, Program};

use super::machine::*;
use crate::support::*;

const CLAIM_KIND: Kind = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims");

/// Under the default images' names, whatever their versions really are.
async fn import_images(node: &Node) {
    for (program, tag) in
        [("etcd", "3.6.8-0"), ("kube-apiserver", "v1.36.2"), ("kube-controller-manager", "v1.36.2")]
    {
        let file =
            format!("{}:/usr/local/bin/{program}", world().assets.program(program).display());
        node.script(["import-image", &format!("registry.k8s.io/{program}:{tag}"), &file]).await;
    }
}

/// Outside the node, where the proxy is the only way in.
async fn start_operator(node: &Node) -> Process {
    let program = Program::new("operator", TOWLINE, &world().folder).args(["operator", IMAGE]);
    let operator = world().group.start(program.flag("kubeconfig", &node.kubeconfig)).unwrap();
    until("the operator", async || operator.log(), |log| log.contains("the operator is running"))
        .await;
    operator
}

async fn admin_kubeconfig(node: &Node, name: &str) -> PathBuf {
    let secret = node.api.secret(&format!("default/{name}-karmada-admin-config")).await;
    write(world().folder.join(format!("{name}.kubeconfig")), secret.text("karmada.config"))
}

fn is_successor(pod: &Value, of: &Value) -> bool {
    pod["metadata"]["uid"] != of["metadata"]["uid"]
        && condition(&pod["status"], "Ready")["status"] == "True"
}

async fn until_settled(node: &Node, path: &str) {
    let is_settled = |karmada: &Value| {
        condition(&karmada["status"], "Ready")["status"] == "True"
            && condition(&karmada["status"], "towline.dev/RollingOut").is_null()
    };
    node.api.until(KARMADA, path, is_settled).await;
}

#[tokio::test]
#[ignore = "needs root and a container runtime"]
async fn a_control_plane_runs_on_a_host_that_only_a_proxy_reaches() {
    on_a_node(async |node| {
        import_images(node).await;
        let mut operator = start_operator(node).await;
        node.api
            .put_secret(
                "default/host",
                json!({"kubeconfig": std::fs::read_to_string(&node.kubeconfig).unwrap()}),
            )
            .await;
        let started = Instant::now();
        node.kubectl(&["apply", "-f", &format!("{PROJECT}/examples/operator/control-plane.yaml")])
            .await;
        node.api.until_plane("default/fleet", "Completed", "https://10.200.0.1:3").await;
        report_time("From a Karmada resource to Ready", started);
        let _agent = join_and_deliver(node).await;
        let workload = node.pods("app").await;
        lose_etcds_pod(node).await;
        renew_certificates(node).await;
        assert_eq!(node.pods("app").await, workload);
        tear_down(node).await;
        operator.kill();
        install_while_killed(node).await;
    })
    .await;
}

async fn join_and_deliver(node: &Node) -> Process {
    let admin = admin_kubeconfig(node, "fleet").await;
    let access = node.api.secret("default/fleet-karmada-admin-config").await.access();
    let printed: Value =
        serde_json::from_str(&towline(&admin, &["token", "-o", "json"]).await.ok()).unwrap();
    let bootstrap = write(
        world().folder.join("bootstrap"),
        Route::kubeconfig(&access.route, &StoredUser::Token(text(&printed["hub-token"]))),
    );
    let agent =
        Program::new("agent", TOWLINE, &world().folder).args(["agent", "--cluster-name=edge"]);
    let agent = world()
        .group
        .start(agent.flag("kubeconfig", &node.kubeconfig).flag("bootstrap-kubeconfig", bootstrap))
        .unwrap();
    towline(&admin, &["accept", "edge", "--wait"]).await.ok();
    let (plane, manifests) =
        (Api::new(&access), [NAMESPACE.object("app", json!({})), sleeper("app/web")]);
    plane.create(WORK, "edge/app", json!({"spec": {"workload": {"manifests": manifests}}})).await;
    node.api.until(DEPLOYMENT, "app/web", |web| web["status"]["readyReplicas"] == 1).await;

    // The control plane makes no pods itself, counts those of its clusters, and collects its garbage.
    plane.create(NAMESPACE, "scratch", json!({})).await;
    plane.create(DEPLOYMENT, "scratch/template", sleeper("scratch/template")).await;
    pause(1).await;
    assert_eq!(kubectl(&admin, &["get", "replicasets,pods", "-A", "-o=name"]).await.ok(), "");

    let policy =
        json!({"spec": {"resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment"}]}});
    plane.create(POLICY, "scratch/everywhere", policy).await;
    kubectl(&admin, &["scale", "deployment/template", "-n=scratch", "--replicas=2"]).await.ok();
    kubectl(&admin, &["rollout", "status", "deployment/template", "-n=scratch"]).await.ok();
    assert_eq!(plane.get(DEPLOYMENT, "scratch/template").await["status"]["readyReplicas"], 2);
    assert_eq!(node.pods("scratch").await.len(), 2);
    kubectl(&admin, &["delete", "namespace", "scratch"]).await.ok();
    node.api.until_gone(DEPLOYMENT, "scratch/template").await;
    agent
}

async fn lose_etcds_pod(node: &Node) {
    let (pod, admin) = ("default/fleet-karmada-etcd-0", admin_kubeconfig(node, "fleet").await);
    let read = async || {
        kubectl(&admin, &["get", "manifestwork", "-n=edge", "app", "-o=jsonpath={.metadata.uid}"])
            .await
    };
    let (work, first) = (read().await.ok(), node.api.get(POD, pod).await);
    node.api.delete(POD, pod).await;
    node.api.until(POD, pod, |now| is_successor(now, &first)).await;
    assert_eq!(until("the work", read, |ran| ran.code == Some(0)).await.ok(), work);
    node.api.until_plane("default/fleet", "Completed", "").await;
}

async fn renew_certificates(node: &Node) {
    let store = async || node.api.secret("default/fleet-karmada-cert").await;
    let expiry = async || {
        Certificate::from_pem(store().await.text("apiserver.crt").as_bytes()).unwrap().not_after
    };
    let (first, yearly) = (store().await, expiry().await);
    node.api
        .patch(
            KARMADA,
            "default/fleet",
            json!({"metadata": {"annotations": {"towline.dev/certificate-lifetime": "90s"}}}),
        )
        .await;
    let brief = until("a short-lived certificate", expiry, |end| *end < yearly).await;
    until("its renewal", expiry, |end| *end > brief).await;
    until("its end", async || jiff::Timestamp::now(), |now| *now > brief).await;
    until_settled(node, "default/fleet").await;
    let plane = Api::new(&node.api.secret("default/fleet-karmada-admin-config").await.access());
    plane
        .create(
            WORK,
            "edge/later",
            json!({"spec": {"workload": {"manifests": [config_map("app/later", "yes")]}}}),
        )
        .await;
    node.api.until_present(CONFIG_MAP, "app/later").await;
    assert_eq!(store().await.text("ca.key"), first.text("ca.key"));
}

async fn tear_down(node: &Node) {
    node.api.delete(KARMADA, "default/fleet").await;
    node.api.until_gone(KARMADA, "default/fleet").await;
    let left = async || {
        node.kubectl(&[
            "get",
            "deployments,statefulsets,services,secrets,poddisruptionbudgets,pods",
            "-o=name",
        ])
        .await
    };
    until("an empty host", left, |left| left == "service/kubernetes\nsecret/host\n").await;
    assert_eq!(node.api.list(CLAIM_KIND, Scope::namespace("default")).await.len(), 1);
}

/// With every default: a ClusterIP, and a claim of the default class.
async fn install_while_killed(node: &Node) {
    node.api
        .create(
            KARMADA,
            "default/tough",
            json!({"spec": {"hostCluster": {"secretRef": {"name": "host"}}}}),
        )
        .await;
    let mut authority = None;
    for (kind, name) in [
        (SERVICE, "apiserver"),
        (SECRET, "cert"),
        (STATEFUL_SET, "etcd"),
        (DEPLOYMENT, "apiserver"),
        (DEPLOYMENT, "kube-controller-manager"),
    ] {
        let program =
            Program::new("killed-operator", TOWLINE, &world().folder).args(["operator", IMAGE]);
        let mut operator =
            world().group.start(program.flag("kubeconfig", &node.kubeconfig)).unwrap();
        let made = towline_control::Cache::start(
            node.api.objects(kind),
            Scope::namespace("default"),
            |_| Some(()),
        );
        tokio::time::timeout(
            limit(),
            made.until(&key(&format!("default/tough-karmada-{name}")), |made| made),
        )
        .await
        .unwrap();
        operator.kill();
        let stored =
            node.api.get(SECRET, "default/tough-karmada-cert").await["data"]["ca.key"].take();
        assert!(stored.is_null() || *authority.get_or_insert(stored.clone()) == stored);
    }
    let _operator = start_operator(node).await;
    node.api.until_plane("default/tough", "Completed", "https://10.96.").await;
    assert_eq!(
        authority,
        Some(node.api.get(SECRET, "default/tough-karmada-cert").await["data"]["ca.key"].take())
    );
    kubectl(&admin_kubeconfig(node, "tough").await, &["get", "managedclusterset", "global"])
        .await
        .ok();
    assert_eq!(node.api.list(CLAIM_KIND, Scope::namespace("default")).await.len(), 2);
}

#[tokio::test]
#[ignore = "needs root and a container runtime"]
async fn the_operators_pod_runs_three_etcd_members_under_a_custom_authority() {
    on_a_node(async |node| {
        import_images(node).await;
        node.towline(&["init", "--operator-only", IMAGE, "--wait"]).await.ok();
        node.kubectl(&["label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted"]).await;
        let openssl = async |args: &str| run(command("openssl").args(args.split(' ')).current_dir(&world().folder)).await.ok();
        openssl("genrsa -traditional -out ca.key 3072").await;
        let certificate = openssl("req -x509 -key ca.key -subj /O=Example/CN=custom -days 2").await;
        let key = std::fs::read_to_string(world().folder.join("ca.key")).unwrap();
        node.api.put_secret("default/own-ca", json!({"tls.crt": certificate, "tls.key": key})).await;
        let components = json!({"etcd": {"local": {"replicas": 3}}, "karmadaAPIServer": {"imageTag": "absent"}});
        node.api.create(KARMADA, "default/trio", json!({"spec": {"components": components, "customCertificate": {"apiServerCACert": {"name": "own-ca"}}}})).await;
        node.api.until_plane("default/trio", "Progressing", "cannot pull image registry.k8s.io/kube-apiserver:absent").await;
        node.api.patch(KARMADA, "default/trio", json!({"spec": {"components": {"karmadaAPIServer": null}}})).await;
        node.api.until_plane("default/trio", "Completed", "https://trio-karmada-apiserver.default.svc.cluster.local:5443").await;
        assert_eq!(node.api.secret("default/trio-karmada-admin-config").await.access().route.ca, Some(certificate.into()));

        // A member that comes back under a new address is let in again.
        let first = node.api.get(POD, "default/trio-karmada-etcd-1").await;
        node.api.delete(POD, "default/trio-karmada-etcd-1").await;
        node.api.until(POD, "default/trio-karmada-etcd-1", |now| is_successor(now, &first)).await;
        until_settled(node, "default/trio").await;
        let on_disk = json!({"etcd": {"local": {"volumeData": {"hostPath": {"path": "/var/lib/refused"}}}}});
        node.api.create(KARMADA, "default/refused", json!({"spec": {"components": on_disk}})).await;
        node.api.until_plane("default/refused", "Progressing", "violates PodSecurity").await;
        assert_says(node.towline(&["uninstall"]).await.err, "The operator stays");
    })
    .await;
}
