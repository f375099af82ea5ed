//! Runs a Deployment's pod as a process, with its arguments, its Secrets and its account's real
//! rights. `node` has the tests with a kubelet.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use towline_connect::StoredUser;
use towline_sandbox::{Process, Program, Role, free_port};

use super::*;

pub(crate) const OPERATOR: &str = "open-cluster-management/towline-operator";
pub(crate) const HUB_PODS: &str = "open-cluster-management-hub/cluster-manager-hub";
pub(crate) const AGENT_PODS: &str = "open-cluster-management-agent/klusterlet-agent";
pub(crate) const API_SERVICE: Kind = Kind("apiregistration.k8s.io/v1", "APIService", "apiservices");
/// That of users, and that of agents.
pub(crate) const ACCESS_SERVICES: [&str; 2] =
    ["v1alpha1.cluster.karmada.io", "v1alpha1.access.towline.dev"];
pub(crate) const TUNNEL: &str = "towline.dev/Tunnel";
pub(crate) const IMAGE: &str = "--image=localhost/towline:1";

pub(crate) struct Pod {
    pub(crate) process: Process,
    port: u16,
    /// Where a hub serves access, if it does.
    pub(crate) access_port: u16,
}

/// The whole answer, or nothing while the port is closed.
pub(crate) async fn http_get(port: u16, host: &str, path: &str) -> String {
    let mut answer = String::new();
    if let Ok(mut stream) = TcpStream::connect(("127.0.0.1", port)).await {
        let request = format!("GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
        let _ = stream.write_all(request.as_bytes()).await;
        let _ = stream.read_to_string(&mut answer).await;
    }
    answer
}

impl Pod {
    pub(crate) async fn fetch(&self, path: &str) -> String {
        http_get(self.port, "pod", path).await
    }

    pub(crate) async fn until_says(&self, path: &str, part: &str) {
        until(
            path,
            async || (self.fetch(path).await, self.process.last_words()),
            |(answer, _)| answer.contains(part),
        )
        .await;
    }
}

pub(crate) fn container(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]["spec"]["containers"][0]
}

pub(crate) fn args(deployment: &Value) -> Vec<&str> {
    items(&container(deployment)["args"]).iter().map(text).collect()
}

impl Hub {
    /// One of several hubs that elect a leader.
    pub(crate) async fn run_candidate(&self, number: usize) -> Pod {
        self.run_candidate_with(number, &[], 0).await
    }

    /// Replicas that serve access and know of each other. The API server calls the last one.
    pub(crate) async fn run_replicas(&self, count: usize) -> Vec<Pod> {
        let ports: Vec<_> = (0..count).map(|_| free_port(None).unwrap()).collect();
        let mut flags: Vec<_> =
            ports.iter().map(|port| format!("--access-peers=127.0.0.1:{port}")).collect();
        flags.push(format!("--access-cert-dir={}", self.plane.folder.join("access").display()));
        let mut replicas = Vec::new();
        for (number, port) in ports.into_iter().enumerate() {
            let listen = format!("--access-listen=127.0.0.1:{port}");
            replicas.push(
                self.run_candidate_with(number, &[&flags[..], &[listen]].concat(), port).await,
            );
            for name in ACCESS_SERVICES {
                self.api()
                    .until(API_SERVICE, name, |it| it["spec"]["service"]["port"] == port)
                    .await;
                self.api().until_condition(API_SERVICE, name, "Available", "True").await;
            }
        }
        replicas
    }

    async fn run_candidate_with(&self, number: usize, flags: &[String], access_port: u16) -> Pod {
        let (plane, port) = (&self.plane, free_port(None).unwrap());
        let program = Program::new(&format!("hub{number}"), TOWLINE, &plane.folder)
            .args(["hub", "--leader-elect"])
            .args(flags)
            .flag("kubeconfig", &plane.kubeconfig);
        let program = program
            .flag("listen", format!("127.0.0.1:{port}"))
            .flag("auto-approved-csr-users", self.trusted_token.user());
        let pod = Pod { process: world().group.start(program).unwrap(), port, access_port };
        pod.until_says("/readyz", "200 OK").await;
        pod
    }
}

impl Plane {
    /// With no workload controllers, so that a Deployment's status is the test's to write.
    pub(crate) async fn podless(name: &str) -> Self {
        Self::start(name, Role::Hub, YEAR).await
    }

    /// Its API server calls the Services of APIServices and webhooks, so each must be on loopback.
    pub(crate) async fn podless_with_api_services(name: &str) -> Self {
        Self::adjusted(name, Role::Hub, YEAR, async |_, api_server| api_server).await
    }

    pub(crate) async fn towline(&self, args: &[&str]) -> Ran {
        towline(&self.kubeconfig, args).await
    }

    /// Installs the operator and runs it, with no resource for it yet.
    pub(crate) async fn run_operator(&self) -> Pod {
        let printed = self.towline(&["init", "--dry-run", IMAGE]).await.ok();
        let (own, _manager) = printed.rsplit_once("---\n").unwrap();
        let file = write(self.folder.join("operator.yaml"), own);
        kubectl(&self.kubeconfig, &["create", "-f", file.to_str().unwrap()]).await.ok();
        self.run_pod(OPERATOR).await
    }

    /// With its service account, once it is ready.
    pub(crate) async fn run_pod(&self, path: &str) -> Pod {
        let deployment = self.api().until_present(DEPLOYMENT, path).await;
        let account = text(&deployment["spec"]["template"]["spec"]["serviceAccountName"]);
        let token = self.api().token(&format!("{}/{account}", key(path).namespace)).await;
        let kubeconfig = self.access.route.kubeconfig(&StoredUser::Token(&token));
        let with_account = |program: Program| {
            let file = write(program.log.with_extension("kubeconfig"), kubeconfig);
            program.flag("kubeconfig", file)
        };
        self.run_component(path, with_account).await
    }

    /// Towline, or the program of Kubernetes that the container's command names.
    pub(crate) async fn run_component(
        &self,
        path: &str,
        adjust: impl FnOnce(Program) -> Program,
    ) -> Pod {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let (api, port, place) = (self.api(), free_port(None).unwrap(), key(path));
        let name = format!("{}-{}", place.name, COUNT.fetch_add(1, Relaxed));
        let deployment = api.until_present(DEPLOYMENT, path).await;
        let root = self.folder.join(&name);
        let mut mounts = Vec::new();
        for (volume, mount) in items(&deployment["spec"]["template"]["spec"]["volumes"])
            .iter()
            .zip(items(&container(&deployment)["volumeMounts"]))
        {
            let secret = api
                .secret(&format!("{}/{}", place.namespace, text(&volume["secret"]["secretName"])))
                .await;
            secret.mount(root.join(text(&mount["mountPath"]).trim_start_matches('/')));
            mounts.push(format!("={}", text(&mount["mountPath"])));
        }
        let access_port = free_port(None).unwrap();
        let as_the_kubelet_would = |arg: &str| match arg {
            "--access-listen=:10250" => format!("--access-listen=127.0.0.1:{access_port}"),
            arg if arg.starts_with("--access-peers=") => {
                format!("--access-peers=127.0.0.1:{access_port}")
            }
            "--listen=:8080" => format!("--listen=127.0.0.1:{port}"),
            arg if mounts.iter().any(|mount| arg.contains(mount)) => {
                arg.replacen('=', &format!("={}", root.display()), 1)
            }
            arg => arg.replace("$$", "$"),
        };
        let command = items(&container(&deployment)["command"]).split_first();
        let program = match command {
            Some((program, flags)) => {
                Program::new(&name, world().assets.program(text(program)), &self.folder)
                    .args(flags.iter().map(text).map(as_the_kubelet_would))
            }
            None => Program::new(&name, TOWLINE, &self.folder)
                .args(args(&deployment).into_iter().map(as_the_kubelet_would)),
        };
        let pod = Pod { process: world().group.start(adjust(program)).unwrap(), port, access_port };
        if command.is_none() {
            pod.until_says("/readyz", "200 OK").await;
        }
        self.count_pods(path, deployment["spec"]["replicas"].as_u64().unwrap()).await;
        pod
    }

    pub(crate) async fn count_pods(&self, path: &str, count: u64) {
        let generation = self.api().get(DEPLOYMENT, path).await["metadata"]["generation"].take();
        let status = json!({
            "observedGeneration": generation, "replicas": count, "updatedReplicas": count, "readyReplicas": count, "availableReplicas": count,
        });
        self.api().patch_status(DEPLOYMENT, path, status).await;
    }

    /// The operator's writes so far, besides those of its lease.
    pub(crate) fn operator_writes(&self) -> Vec<String> {
        self.writes_of("system:serviceaccount:open-cluster-management:towline-operator")
    }
}

/// Every object of the cluster that is Towline's by its name, as `kind/name`. CRDs are left out.
pub(crate) async fn traces(kubeconfig: &std::path::Path) -> Vec<String> {
    let kinds = "namespaces,clusterroles,clusterrolebindings,roles,rolebindings,validatingadmissionpolicies,\
        validatingadmissionpolicybindings,csr,leases,secrets,serviceaccounts,deployments";
    let names = kubectl(kubeconfig, &["get", "-A", "-o", "name", kinds]).await.ok();
    let is_ours = |name: &&str| {
        ["towline", "open-cluster-management", "klusterlet", "hub", "certificatesigningrequest."]
            .iter()
            .any(|word| name.contains(word))
    };
    names.lines().filter(is_ours).map(str::to_owned).collect()
}
