//! The agents, on a thread of their own.

use tokio::{sync::mpsc, task::LocalSet};
use towline_agent::{Bootstrap, ClaimOptions, Features, Options, WorkOptions};
use towline_connect::{Route, StoredUser};
use towline_sandbox::ProxyConfig;

use super::*;

/// How many may be joining at a time.
const WAVE: usize = 25;

fn name(number: usize) -> String {
    format!("edge{number}")
}

/// An agent names its records after its hub's address, so on one server each needs its own.
fn hub_address(number: usize) -> String {
    format!("hub{number}.invalid:6443")
}

pub(super) fn destinations(hub: &Hub, agents: usize) -> BTreeMap<String, std::net::SocketAddr> {
    (0..agents).map(|number| (hub_address(number), hub.plane.address())).collect()
}

pub(super) async fn proxy(hub: &Hub, agents: usize) -> Proxy {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    Proxy::start(ProxyConfig { destinations: destinations(hub, agents), ..ProxyConfig::default() })
        .await
        .unwrap()
}

/// Returns when all are available. They run until the result is dropped.
pub(super) async fn start(swarm: &Swarm, member: &Plane, has_access: bool) -> impl Sized + use<> {
    let ((sender, mut receiver), access) =
        (mpsc::unbounded_channel::<Options>(), member.access.clone());
    towline_control::install::crds(&member.api().0, &towline_api::agent_crds()).await.unwrap();
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        LocalSet::new().block_on(&runtime, async {
            let member = access.link().client();
            let mut features = Features::default();
            features.access = has_access.then(|| access.streaming_link());
            while let Some(options) = receiver.recv().await {
                let view = view::of(&member, &options.namespace);
                tokio::task::spawn_local(towline_agent::run_with(
                    member.clone(),
                    view,
                    options,
                    features.clone(),
                ));
            }
        });
    });
    let hub = &swarm.hub;
    let folder = hub.plane.folder.join("agents");
    std::fs::create_dir(&folder).unwrap();
    for number in 0..swarm.terms.agents {
        let route = Route {
            server: format!("https://{}", hub_address(number)).parse().unwrap(),
            tls_server_name: Some(towline_sandbox::HUB_HOST.into()),
            proxy: format!("http://127.0.0.1:{}", swarm.proxy.port()).parse().ok(),
            ..hub.plane.access.route.clone()
        };
        let bootstrap = write(
            folder.join(name(number)),
            route.kubeconfig(&StoredUser::Token(&hub.trusted_token.expose())),
        );
        sender.send(options(name(number), bootstrap)).unwrap();
        swarm.until_available(number.saturating_sub(WAVE)).await;
    }
    swarm.until_available(swarm.terms.agents).await;
    let api = hub.api();
    for number in 0..swarm.terms.agents {
        api.patch(
            CLUSTER,
            &name(number),
            json!({"spec": {"leaseDurationSeconds": swarm.terms.lease_seconds}}),
        )
        .await;
    }
    sender
}

/// The program's defaults.
fn options(name: String, bootstrap: std::path::PathBuf) -> Options {
    Options {
        cluster_name: Some(name.clone()),
        agent_id: None,
        namespace: name,
        identity_secret: towline_api::names::IDENTITY_SECRET.into(),
        bootstraps: vec![Bootstrap::File(bootstrap)],
        hub_timeout: Duration::from_secs(600),
        certificate_seconds: None,
        annotations: BTreeMap::new(),
        labels: BTreeMap::new(),
        sync_metadata: false,
        external_urls: Vec::new(),
        external_ca: None,
        health_check_period: Duration::from_secs(60),
        claims: ClaimOptions { max_custom: 20, reserved_suffixes: Vec::new(), properties: false },
        addon_driver: towline_api::addon::Driver::Csr,
        addon_token_seconds: 0,
        work: WorkOptions {
            record_ids: Vec::new(),
            eviction_grace: Duration::from_secs(3600),
            resync: Duration::from_secs(10),
            raw_feedback: true,
        },
    }
}
