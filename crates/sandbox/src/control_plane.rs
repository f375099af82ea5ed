//! A kube-apiserver and a kube-controller-manager, with their own PKI.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use serde_json::{Value, json};
use towline_api::names::BOOTSTRAP_GROUP;
use towline_connect::{Access, Kubeconfig, RequestError, Route, StoredUser};
use towline_control::Objects;
use towline_pki::{Authority, Issued, PrivateKey};

use crate::{Assets, Etcd, Program, Protocol, Proxy, ProxyConfig, files};

/// In every API server's certificate. No resolver knows it, so only a proxy can lead there.
pub const HUB_HOST: &str = "hub.towline.invalid";

/// The name under which an API server calls the aggregated APIs behind it.
const FRONT_PROXY: &str = "front-proxy";

/// What a hub needs of kube-controller-manager. With the workload controllers, it would act on
/// objects that are meant for its clusters.
const HUB_CONTROLLERS: &str = "namespace,garbagecollector,serviceaccount,serviceaccount-token,\
    root-ca-cert-publisher,clusterrole-aggregation,csrsigning,csrcleaner,tokencleaner,\
    ttl-after-finished";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Hub,
    Member,
}

#[derive(Clone, Debug)]
pub struct ControlPlane {
    pub name: String,
    /// The administrator's.
    pub kubeconfig: PathBuf,
    pub access: Access,
    role: Role,
    pki: PathBuf,
    port: u16,
}

impl ControlPlane {
    /// Writes `<name>.kubeconfig` into `folder`, and keeps the keys in `<name>/` that are there.
    pub fn prepare(folder: &Path, name: &str, role: Role, port: u16) -> Result<Self> {
        let pki = folder.join(name).join("pki");
        files::ensure_folder(&pki, |pki| {
            let authority = Authority::generate(&format!("towline-sandbox-{name}"))?;
            let hosts = ["127.0.0.1", "localhost", "kubernetes", HUB_HOST];
            files::write_pair(pki, "ca", authority.own())?;
            files::write_pair(pki, "server", &authority.issue_server("kube-apiserver", &hosts)?)?;
            files::write_pair(pki, "admin", &authority.issue_client("admin", "system:masters")?)?;
            files::write(&pki.join("service-accounts.key"), PrivateKey::generate()?.pem())
        })?;
        // It has a folder of its own, so that a sandbox from before there was access gains it.
        files::ensure_folder(&pki.with_file_name(FRONT_PROXY), |folder| {
            let authority = Authority::generate(&format!("towline-sandbox-{name}-front-proxy"))?;
            files::write_pair(folder, "ca", authority.own())?;
            files::write_pair(folder, "client", &authority.issue_client(FRONT_PROXY, FRONT_PROXY)?)
        })?;
        let read = |file| files::read(&pki.join(file));
        let route = Route::new(
            name,
            format!("https://127.0.0.1:{port}").parse()?,
            Some(read("ca.crt")?.into()),
        );
        let user =
            StoredUser::Certificate { certificate: &read("admin.crt")?, key: &read("admin.key")? };
        let kubeconfig = folder.join(format!("{name}.kubeconfig"));
        files::write(&kubeconfig, route.named_kubeconfig(name, &user))?;
        let access = Kubeconfig::read(&kubeconfig)?.access(None)?;
        Ok(Self { name: name.to_owned(), kubeconfig, access, role, pki, port })
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port).into()
    }

    pub fn pki(&self, file: &str) -> PathBuf {
        self.pki.join(file)
    }

    pub fn api_server(&self, assets: &Assets, etcd: &Etcd, logs: &Path) -> Program {
        let path = assets.program("kube-apiserver");
        let program = Program::new(&format!("{}-apiserver", self.name), &path, logs)
            .flag("bind-address", "127.0.0.1")
            .flag("advertise-address", "127.0.0.1")
            .flag("secure-port", self.port.to_string())
            // Endpoints may not be loopback addresses.
            .flag("endpoint-reconciler-type", "none")
            .flag("tls-cert-file", self.pki("server.crt"))
            .flag("tls-private-key-file", self.pki("server.key"))
            .flag("client-ca-file", self.pki("ca.crt"))
            .flag("authorization-mode", "RBAC")
            .flag("enable-bootstrap-token-auth", "true")
            .flag("service-account-issuer", "https://kubernetes.default.svc")
            .flag("service-account-key-file", self.pki("service-accounts.key"))
            .flag("service-account-signing-key-file", self.pki("service-accounts.key"))
            .flag("service-cluster-ip-range", "10.96.0.0/16")
            .flag("allow-privileged", "true")
            // Its finalizer on a claim is for a controller that a hub doesn't run.
            .args(
                (self.role == Role::Hub)
                    .then_some("--disable-admission-plugins=StorageObjectInUseProtection"),
            );
        let program = if self.role == Role::Hub { self.with_front_proxy(program) } else { program };
        // etcd 3.4 cannot answer what this feature asks, and other versions of Kubernetes refuse the flag.
        let is_1_34 = Command::new(path)
            .arg("--version")
            .output()
            .is_ok_and(|v| v.stdout.windows(6).any(|w| w == b"v1.34."));
        etcd.serve(
            program.args(is_1_34.then_some("--feature-gates=SizeBasedListCostEstimate=false")),
            &self.name,
        )
    }

    fn with_front_proxy(&self, api_server: Program) -> Program {
        let file = |name| self.pki.with_file_name(FRONT_PROXY).join(name);
        api_server
            .flag("proxy-client-cert-file", file("client.crt"))
            .flag("proxy-client-key-file", file("client.key"))
            .flag("requestheader-client-ca-file", file("ca.crt"))
            .flag("requestheader-allowed-names", FRONT_PROXY)
            .flag("requestheader-username-headers", "X-Remote-User")
            .flag("requestheader-group-headers", "X-Remote-Group")
            .flag("requestheader-extra-headers-prefix", "X-Remote-Extra-")
    }

    /// Keeps the API server from dialling any Service, pod or node, as it would for a webhook or an
    /// APIService. Their addresses mean nothing here, and may be real ones on this machine's network.
    pub fn block_pod_network(&self, api_server: Program) -> Result<Program> {
        // Nothing listens on this socket, so each such call fails at once.
        let socket = self.pki.with_file_name("no-pod-network");
        self.with_egress(api_server, json!({ "uds": { "udsName": socket.to_string_lossy() } }))
    }

    /// As [`Self::block_pod_network`], except for `destinations`. Each maps the host and port that
    /// the API server asks for to where that really is. They are reached while the proxy is held.
    pub async fn limit_pod_network(
        &self,
        api_server: Program,
        destinations: BTreeMap<String, SocketAddr>,
    ) -> Result<(Program, Proxy)> {
        // An API server always speaks TLS to a proxy on a TCP port, and a socket's path may be too long.
        let protocol = Protocol::Https(self.serving_certificate()?);
        let proxy =
            Proxy::start(ProxyConfig { protocol, destinations, ..ProxyConfig::default() }).await?;
        let path = |file| self.pki(file).to_string_lossy().into_owned();
        let tls = json!({ "caBundle": path("ca.crt"), "clientCert": path("server.crt"), "clientKey": path("server.key") });
        let url = format!("https://127.0.0.1:{}", proxy.port());
        Ok((
            self.with_egress(api_server, json!({ "tcp": { "url": url, "tlsConfig": tls } }))?,
            proxy,
        ))
    }

    /// It is valid for 127.0.0.1.
    pub fn serving_certificate(&self) -> Result<Issued> {
        let read = |file| files::read(&self.pki(file));
        Ok(Issued { certificate: read("server.crt")?, key: read("server.key")? })
    }

    fn with_egress(&self, api_server: Program, transport: Value) -> Result<Program> {
        let connection = json!({ "proxyProtocol": "HTTPConnect", "transport": transport });
        let config = json!({
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{ "name": "cluster", "connection": connection }],
        });
        let path = self.pki.with_file_name("egress.json");
        files::write(&path, config.to_string())?;
        Ok(api_server.flag("egress-selector-config-file", path))
    }

    pub fn controller_manager(&self, assets: &Assets, logs: &Path) -> Program {
        Program::new(
            &format!("{}-controller-manager", self.name),
            assets.program("kube-controller-manager"),
            logs,
        )
        .flag("kubeconfig", &self.kubeconfig)
        .flag("secure-port", "0")
        .flag("leader-elect", "false")
        .flag("controllers", if self.role == Role::Hub { HUB_CONTROLLERS } else { "*" })
        .flag("kube-api-qps", "200")
        .flag("kube-api-burst", "400")
        .flag("root-ca-file", self.pki("ca.crt"))
        .flag("cluster-signing-cert-file", self.pki("ca.crt"))
        .flag("cluster-signing-key-file", self.pki("ca.key"))
        .flag("service-account-private-key-file", self.pki("service-accounts.key"))
        // The default is a system folder, which it would create.
        .flag("flex-volume-plugin-dir", self.pki.with_file_name("volume-plugins"))
    }

    pub async fn check_ready(client: &Client) -> Result<(), RequestError> {
        for path in ["/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"] {
            client
                .request_text(
                    http::Request::get(path).body(Vec::new()).map_err(kube::Error::HttpError)?,
                )
                .await?;
        }
        Ok(())
    }
}

/// A token with which clusters may ask to join.
pub struct BootstrapToken {
    id: String,
    secret: String,
}

impl BootstrapToken {
    pub fn generate() -> Result<Self> {
        let mut id = [0; 3];
        let mut secret = [0; 8];
        getrandom::fill(&mut id)
            .and_then(|()| getrandom::fill(&mut secret))
            .context("cannot make a token")?;
        Ok(Self { id: hex::encode(id), secret: hex::encode(secret) })
    }

    pub fn parse(token: &str) -> Option<Self> {
        token
            .trim()
            .split_once('.')
            .map(|(id, secret)| Self { id: id.into(), secret: secret.into() })
    }

    pub fn expose(&self) -> String {
        format!("{}.{}", self.id, self.secret)
    }

    /// The user that it authenticates as.
    pub fn user(&self) -> String {
        format!("system:bootstrap:{}", self.id)
    }

    pub async fn install(&self, hub: &Client) -> Result<(), RequestError> {
        let secret = json!({
            "metadata": { "namespace": "kube-system", "name": format!("bootstrap-token-{}", self.id), "labels": { "app": "cluster-manager" } },
            "type": "bootstrap.kubernetes.io/token",
            "stringData": {
                "token-id": self.id,
                "token-secret": self.secret,
                "usage-bootstrap-authentication": "true",
                "auth-extra-groups": BOOTSTRAP_GROUP,
            },
        });
        Objects::of::<Secret>(hub).create_if_absent(&secret).await.map(drop)
    }
}
