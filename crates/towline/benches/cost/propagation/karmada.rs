//! Karmada in pull mode, on loopback. `KARMADA_BIN` names the folder of its programs, and
//! `KARMADA_SOURCE` a checkout with its CRDs and its webhooks' configuration.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use towline_sandbox::{Process, Program, free_port};

use super::{MEMBERS, Planes, Programs};
use crate::{meter::LIFTED, support::*};

const KARMADA_CLUSTER: Kind = Kind("cluster.karmada.io/v1alpha1", "Cluster", "clusters");
const QUEUES_LIFTED: [&str; 2] = ["--rate-limiter-qps=10000", "--rate-limiter-bucket-size=10000"];
const MEMBERS_LIFTED: [&str; 2] = ["--cluster-api-qps=10000", "--cluster-api-burst=10000"];

pub(super) async fn start(planes: &Planes) -> Programs {
    let plane = &planes.hub.plane;
    let api = plane.api();
    let source = PathBuf::from(env::var_os("KARMADA_SOURCE").unwrap());
    let crds = source.join("charts/karmada/_crds/bases");
    let args = ["apply", "--server-side", "--recursive", "-f", crds.to_str().unwrap()];
    kubectl(&plane.kubeconfig, &args).await.ok();
    api.create(NAMESPACE, "karmada-system", json!({})).await;

    let mut hub = vec![start_api_server(plane).await, start_webhook(plane, &source).await];
    let manager = controller("controller-manager", plane).args(MEMBERS_LIFTED);
    hub.extend([manager, controller("scheduler", plane)].map(launch));
    let mut agents = Vec::new();
    for (name, member) in MEMBERS.iter().zip(&planes.members) {
        let agent = controller("agent", member).args(MEMBERS_LIFTED);
        agents.push(launch(
            agent.flag("cluster-name", name).flag("karmada-kubeconfig", &plane.kubeconfig),
        ));
        api.until_condition(KARMADA_CLUSTER, name, "Ready", "True").await;
        api.until(KARMADA_CLUSTER, name, |it| items(&it["spec"]["taints"]).is_empty()).await;
    }
    Programs { hub, agents }
}

fn launch(program: Program) -> Process {
    world().group.start(program).unwrap()
}

fn program(name: &str, plane: &Plane) -> Program {
    let path = Path::new(&env::var_os("KARMADA_BIN").unwrap()).join(format!("karmada-{name}"));
    Program::new(name, path, &plane.folder).flag("kubeconfig", &plane.kubeconfig).args(LIFTED)
}

/// They would otherwise listen on every address.
fn with_probes_on_loopback(program: Program) -> Program {
    let address = || format!("127.0.0.1:{}", free_port(None).unwrap());
    program.flag("metrics-bind-address", address()).flag("health-probe-bind-address", address())
}

fn controller(name: &str, plane: &Plane) -> Program {
    with_probes_on_loopback(program(name, plane)).flag("leader-elect", "false").args(QUEUES_LIFTED)
}

fn authority(plane: &Plane) -> String {
    BASE64_STANDARD.encode(fs::read(plane.pki("ca.crt")).unwrap())
}

/// It serves Karmada's Clusters.
async fn start_api_server(plane: &Plane) -> Process {
    let port = free_port(None).unwrap();
    let server = program("aggregated-apiserver", plane)
        .flag("authentication-kubeconfig", &plane.kubeconfig)
        .flag("authorization-kubeconfig", &plane.kubeconfig)
        .flag("bind-address", "127.0.0.1")
        .flag("secure-port", port.to_string())
        .flag("tls-cert-file", plane.pki("server.crt"))
        .flag("tls-private-key-file", plane.pki("server.key"))
        .flag("etcd-servers", plane.etcd.url())
        .flag("etcd-cafile", plane.etcd.pki("ca.crt"))
        .flag("etcd-certfile", plane.etcd.pki("client.crt"))
        .flag("etcd-keyfile", plane.etcd.pki("client.key"));
    let server = launch(server);
    let api = plane.api();
    let service = json!({"spec": {"type": "ExternalName", "externalName": "localhost"}});
    api.create(SERVICE, "karmada-system/clusters", service).await;
    let service = json!({"namespace": "karmada-system", "name": "clusters", "port": port});
    let spec = json!({"group": KARMADA_CLUSTER.group(), "version": "v1alpha1", "service": service, "insecureSkipTLSVerify": true, "groupPriorityMinimum": 2000, "versionPriority": 10});
    api.create(API_SERVICE, "v1alpha1.cluster.karmada.io", json!({"spec": spec})).await;
    api.until_condition(API_SERVICE, "v1alpha1.cluster.karmada.io", "Available", "True").await;
    server
}

async fn start_webhook(plane: &Plane, source: &Path) -> Process {
    let port = free_port(None).unwrap();
    let webhook = with_probes_on_loopback(program("webhook", plane))
        .flag("bind-address", "127.0.0.1")
        .flag("secure-port", port.to_string())
        .flag("cert-dir", plane.pki(""))
        .flag("tls-cert-file-name", "server.crt")
        .flag("tls-private-key-file-name", "server.key");
    let webhook = launch(webhook);
    until("the webhook", async || webhook.log(), |log| log.contains("Serving webhook server"))
        .await;
    let configuration =
        fs::read_to_string(source.join("artifacts/deploy/webhook-configuration.yaml"));
    let configuration = configuration
        .unwrap()
        .replace("karmada-webhook.karmada-system.svc:443", &format!("127.0.0.1:{port}"))
        .replace("{{caBundle}}", &authority(plane));
    assert_eq!(
        configuration.matches("url:").count(),
        configuration.matches("url: https://127.0.0.1:").count()
    );
    let file = write(plane.folder.join("webhooks.yaml"), configuration);
    kubectl(&plane.kubeconfig, &["apply", "-f", file.to_str().unwrap()]).await.ok();
    webhook
}
