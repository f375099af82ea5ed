//! One managed cluster of a test: its agent, and its way to the hub.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, TcpListener},
    path::PathBuf,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use towline_connect::{Access, Kubeconfig, Route, StoredUser};
use towline_control::{Scope, json::sha256_hex};
use towline_pki::Authority;
use towline_sandbox::{Process, Program, Protocol, Proxy, ProxyConfig};

use super::*;

pub(crate) const PASSWORD: &str = "p@ss:w/rd é";
pub(crate) const ENCODED_PASSWORD: &str = "p%40ss%3Aw%2Frd%20%C3%A9";
pub(crate) const AVAILABLE: &str = "ManagedClusterConditionAvailable";

/// A proxy that leads to a hub. The route names a decoy, which only that proxy maps to the hub.
pub(crate) struct Way {
    pub(crate) route: Route,
    pub(crate) proxy: Proxy,
    decoy: TcpListener,
    destinations: BTreeMap<String, std::net::SocketAddr>,
}

impl Way {
    pub(crate) async fn new(plane: &Plane, scheme: &str, has_login: bool) -> Self {
        let decoy = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        decoy.set_nonblocking(true).unwrap();
        Self::at(decoy, plane, scheme, has_login).await
    }

    /// Another proxy for the same address.
    pub(crate) async fn another(&self, plane: &Plane, scheme: &str, has_login: bool) -> Self {
        Self::at(self.decoy.try_clone().unwrap(), plane, scheme, has_login).await
    }

    async fn at(decoy: TcpListener, plane: &Plane, scheme: &str, has_login: bool) -> Self {
        let (address, mut ca) =
            (decoy.local_addr().unwrap(), plane.access.route.ca.clone().unwrap());
        let protocol = match scheme {
            "http" => Protocol::Http,
            "https" => {
                let authority = Authority::generate("proxy").unwrap();
                ca.extend(authority.own().certificate.bytes());
                Protocol::Https(authority.issue_server("proxy", &["127.0.0.1"]).unwrap())
            }
            _ => Protocol::Socks5,
        };
        let destinations = BTreeMap::from([(address.to_string(), plane.address())]);
        let login = has_login.then(|| ("ada".into(), PASSWORD.into()));
        let proxy = Proxy::start(ProxyConfig {
            protocol,
            login,
            destinations: destinations.clone(),
            port: 0,
        })
        .await
        .unwrap();
        let login = if has_login { format!("ada:{ENCODED_PASSWORD}@") } else { String::new() };
        let mut route = Route::new("hub", format!("https://{address}").parse().unwrap(), Some(ca));
        route.proxy =
            Some(format!("{scheme}://{login}127.0.0.1:{}", proxy.port()).parse().unwrap());
        Self { route, proxy, decoy, destinations }
    }

    pub(crate) fn block(&self) {
        self.proxy.reconfigure(|config| config.destinations.clear());
        self.proxy.cut();
    }

    pub(crate) fn unblock(&self) {
        self.proxy.reconfigure(|config| config.destinations = self.destinations.clone());
    }

    pub(crate) fn direct_connections(&self) -> usize {
        std::iter::from_fn(|| self.decoy.accept().ok()).count()
    }
}

pub(crate) struct Cluster<'a> {
    /// On the hub.
    pub(crate) name: String,
    /// On the member, for the agent's Secrets and the test's objects.
    pub(crate) namespace: String,
    pub(crate) hub_side: &'a Hub,
    pub(crate) hub: Api,
    pub(crate) local: Api,
    pub(crate) way: Way,
    pub(crate) folder: PathBuf,
    pub(crate) agent: Option<Process>,
}

impl Cluster<'static> {
    /// Not yet started, on the shared hub.
    pub(crate) async fn new(name: &str) -> Self {
        Self::on(hub(), member(), name).await
    }

    pub(crate) async fn joined(name: &str, args: &[&str]) -> Self {
        let mut cluster = Self::new(name).await;
        cluster.join(args).await;
        cluster
    }
}

impl<'a> Cluster<'a> {
    pub(crate) async fn on(hub: &'a Hub, plane: &Plane, name: &str) -> Self {
        let (local, folder, account) = (plane.api(), scratch(name), format!("{name}/agent"));
        local.create(NAMESPACE, name, json!({})).await;
        // An account for each agent, so that its requests can be counted and its rights narrowed.
        let token = local.account(&account).await;
        let anything =
            json!([rule(&["*"], &["*"], &["*"]), {"nonResourceURLs": ["*"], "verbs": ["*"]}]);
        local.grant(&format!("agent-{name}"), account_subject(&account), anything).await;
        write(
            folder.join("local.kubeconfig"),
            plane.access.route.kubeconfig(&StoredUser::Token(&token)),
        );
        let way = Way::new(&hub.plane, "http", false).await;
        let cluster = Self {
            name: name.into(),
            namespace: name.into(),
            hub_side: hub,
            hub: hub.api(),
            local,
            way,
            folder,
            agent: None,
        };
        cluster.offer(&cluster.way.route, &hub.token.expose());
        cluster
    }

    /// Writes the bootstrap kubeconfig.
    pub(crate) fn offer(&self, route: &Route, token: &str) -> PathBuf {
        write(self.folder.join("bootstrap.kubeconfig"), route.kubeconfig(&StoredUser::Token(token)))
    }

    /// The agent, without a bootstrap kubeconfig.
    pub(crate) fn program(&self) -> Program {
        let program = Program::new("agent", TOWLINE, &self.folder)
            .args(["agent"])
            .flag("kubeconfig", self.folder.join("local.kubeconfig"));
        program.flag("cluster-name", &self.name).flag("namespace", &self.namespace)
    }

    /// Kills the agent that runs, if one does.
    pub(crate) fn launch(&mut self, program: Program) {
        self.agent = None;
        self.agent = Some(world().group.start(program).unwrap());
    }

    pub(crate) fn start(&mut self, args: &[&str]) {
        self.launch(
            self.program()
                .flag("bootstrap-kubeconfig", self.folder.join("bootstrap.kubeconfig"))
                .args(args),
        );
    }

    pub(crate) async fn accept(&self) -> String {
        self.hub_side.towline(&["accept", &self.name, "--wait", "--timeout=90s"]).await.ok()
    }

    pub(crate) async fn join(&mut self, args: &[&str]) {
        self.start(args);
        self.accept().await;
    }

    pub(crate) fn log(&self) -> String {
        std::fs::read_to_string(self.folder.join("agent.log")).unwrap()
    }

    pub(crate) async fn until_logged(&self, part: &str) {
        until(part, async || self.log(), |log| log.contains(part)).await;
    }

    /// The path of an object in the test's namespace on the member.
    pub(crate) fn here(&self, name: &str) -> String {
        format!("{}/{name}", self.namespace)
    }

    /// The path of an object in the cluster's namespace on the hub.
    pub(crate) fn there(&self, name: &str) -> String {
        format!("{}/{name}", self.name)
    }

    pub(crate) async fn identity(&self) -> Secret {
        Secret::of(&self.local.until_present(SECRET, &self.here("hub-kubeconfig-secret")).await)
    }

    /// Waits until a note beside the identity has this key.
    pub(crate) async fn until_noted(&self, key: &str) {
        let notes = self.here("hub-kubeconfig-secret-notes");
        self.local.until(SECRET, &notes, |notes| notes["data"][key].is_string()).await;
    }

    pub(crate) async fn requests(&self) -> Vec<Value> {
        self.hub
            .list(
                CSR,
                Scope::labels(format!("open-cluster-management.io/cluster-name={}", self.name)),
            )
            .await
    }

    pub(crate) async fn until_requests(&self, count: usize) -> Vec<Value> {
        until("certificate requests", async || self.requests().await, |all| all.len() == count)
            .await
    }

    /// Creates the work or replaces its spec. `options` is the rest of the spec.
    pub(crate) async fn send(&self, work: &str, manifests: &[Value], mut options: Value) -> Value {
        options["workload"] = json!({"manifests": manifests});
        self.hub
            .objects(WORK)
            .apply(&WORK.object(&self.there(work), json!({"spec": options})), "test", true)
            .await
            .unwrap()
    }

    /// Sends the work, and returns it once it is applied.
    pub(crate) async fn deliver(&self, work: &str, manifests: &[Value], options: Value) -> Value {
        self.send(work, manifests, options).await;
        self.until_work(work, "Applied", "True").await;
        self.hub.get(WORK, &self.there(work)).await
    }

    pub(crate) async fn until_work(&self, work: &str, type_: &str, status: &str) -> Value {
        self.hub.until_condition(WORK, &self.there(work), type_, status).await
    }

    pub(crate) async fn withdraw(&self, work: &str) {
        self.hub.delete(WORK, &self.there(work)).await;
        self.hub.until_gone(WORK, &self.there(work)).await;
    }

    /// Delivers one ConfigMap with this value, and returns it as it is on the member.
    pub(crate) async fn prove_delivery(&self, value: &str) -> Value {
        self.deliver("proof", &[config_map(&self.here("proof"), value)], json!({})).await;
        let live = self.local.get(CONFIG_MAP, &self.here("proof")).await;
        assert_eq!(live["data"]["key"], value);
        live
    }

    pub(crate) fn record(&self, work: &str) -> String {
        format!("{}-{work}", sha256_hex(self.way.route.server.as_str()))
    }

    /// The agent's requests so far, to the hub and to its own cluster.
    pub(crate) fn calls(&self) -> [Vec<String>; 2] {
        let hub = self
            .hub_side
            .plane
            .requests_of(&format!("system:open-cluster-management:{}:", self.name));
        [hub, member().requests_of(&format!("system:serviceaccount:{}:agent", self.namespace))]
    }

    /// Those made while `during` runs, besides heartbeats and health checks.
    pub(crate) async fn calls_during(&self, during: impl Future) -> Vec<String> {
        // The last thing that a join writes.
        let is_connected = |status: &Value| status["data"]["identity"] == "HubConnectionFunctional";
        self.local
            .until(CONFIG_MAP, &self.here("hub-kubeconfig-secret-status"), is_connected)
            .await;
        // Its creation is logged with no name, so it could not be told from a work's Secret.
        if !self.hub.list(WORK, Scope::namespace(&self.name).metadata_only()).await.is_empty() {
            self.local.until_present(SECRET, &self.here("hub-kubeconfig-secret-works-0")).await;
        }
        let before = self.calls();
        during.await;
        let new = self
            .calls()
            .into_iter()
            .zip(before)
            .flat_map(|(all, old)| all.into_iter().skip(old.len()));
        new.filter(|call| call != "get " && !call.ends_with(" leases")).collect()
    }

    pub(crate) async fn set_lease_seconds(&self, seconds: u32) {
        self.hub
            .patch(CLUSTER, &self.name, json!({"spec": {"leaseDurationSeconds": seconds}}))
            .await;
    }
}

/// A Secret's data, decoded.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Secret(pub(crate) BTreeMap<String, Vec<u8>>);

impl Secret {
    pub(crate) fn of(secret: &Value) -> Self {
        let data = secret["data"].as_object().into_iter().flatten();
        Self(
            data.map(|(key, value)| (key.clone(), BASE64_STANDARD.decode(text(value)).unwrap()))
                .collect(),
        )
    }

    pub(crate) fn text(&self, key: &str) -> &str {
        self.0.get(key).map_or("", |bytes| str::from_utf8(bytes).unwrap())
    }

    pub(crate) fn access(&self) -> Access {
        Kubeconfig::from_secret("test", self.0.clone()).unwrap().access(None).unwrap()
    }

    /// As a pod would see it. Returns the kubeconfig.
    pub(crate) fn mount(&self, folder: PathBuf) -> PathBuf {
        std::fs::create_dir_all(&folder).unwrap();
        self.0.iter().for_each(|(key, bytes)| drop(write(folder.join(key), bytes)));
        folder.join("kubeconfig")
    }
}
