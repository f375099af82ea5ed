//! The steps from an empty folder to a fleet that runs the sample.

use std::{
    collections::BTreeMap,
    fmt::Display,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use futures::future::{join_all, try_join_all};
use kube::Client;
use serde_json::Value;
use tokio::time::{Instant, sleep};
use towline_api::{cluster_set::ManagedClusterSet, work::ManifestWork, work_status::AVAILABLE};
use towline_connect::{Route, StoredUser};
use towline_control::{Key, Objects};

use super::{
    access, agent_account,
    folder::{Settings, metrics_port},
    message::Message,
    supervisor::Supervisor,
};
use crate::{
    BootstrapToken, ControlPlane, Etcd, HUB_HOST, LogServer, PodSimulator, Program, Proxy,
    ProxyConfig, Role, files, free_port, simulate_pods, simulator,
};

const STEP_LIMIT: Duration = Duration::from_secs(180);
const WEBHOOK_PLUGINS: &str = "MutatingAdmissionWebhook,ValidatingAdmissionWebhook";
const SAMPLE: &str = include_str!("sample.yaml");
const EXAMPLE: &str = include_str!("example.yaml");
const APPLICATION: &str = include_str!("application.yaml");

/// What runs inside the supervisor, for as long as it is held.
pub(super) struct Services {
    _proxy: Proxy,
    _simulators: Vec<PodSimulator>,
    _pod_networks: Vec<Option<PodNetwork>>,
}

/// All that an API server can dial while pods are simulated.
struct PodNetwork {
    _proxy: Proxy,
    _logs: LogServer,
}

pub(super) async fn run(supervisor: &Supervisor<'_>, mut settings: Settings) -> Result<Services> {
    let folder = supervisor.folder;
    let assets = &supervisor.assets;
    let logs = &folder.logs();
    let mut port = |name: &str| {
        let port = free_port(settings.ports.get(name).copied())?;
        settings.ports.insert(name.to_owned(), port);
        anyhow::Ok(port)
    };
    let etcd = Etcd::prepare(&folder.path().join("etcd"), port("etcd")?, port("etcd-peers")?)?;
    let hub = ControlPlane::prepare(folder.path(), "hub", Role::Hub, port("hub")?)?;
    let member =
        |name: &String| ControlPlane::prepare(folder.path(), name, Role::Member, port(name)?);
    let members: Vec<_> = supervisor.members.iter().map(member).collect::<Result<_>>()?;
    let destinations = [(format!("{HUB_HOST}:6443"), hub.address())].into();
    let proxy =
        Proxy::start(ProxyConfig { destinations, port: port("proxy")?, ..ProxyConfig::default() })
            .await?;
    let agents = supervisor.members.iter().map(|name| format!("{name}-agent"));
    let mut listen_flags = BTreeMap::new();
    for program in ["hub".to_owned()].into_iter().chain(agents) {
        let flag = format!("--listen=127.0.0.1:{}", port(&metrics_port(&program))?);
        listen_flags.insert(program, flag);
    }
    let access_address = SocketAddr::from((Ipv4Addr::LOCALHOST, port("hub-access")?));
    let proxy_url = format!("http://127.0.0.1:{}", proxy.port());
    supervisor.proxy_url.replace(proxy_url.clone());
    folder.save(&settings)?;
    files::write(&folder.example(), EXAMPLE)?;
    files::write(&folder.application(), APPLICATION)?;

    progress(format!(
        "Starting etcd, a proxy and {} Kubernetes control planes",
        members.len() + 1
    ))?;
    supervisor.start(etcd.program(assets, logs))?;
    let start = async |plane: &ControlPlane| {
        let mut api_server = plane.api_server(assets, &etcd, logs);
        let mut pod_network = None;
        if settings.simulate_pods {
            let logs = LogServer::start(plane).await?;
            let access = (format!("localhost:{}", access_address.port()), access_address);
            let destination = if plane.name == hub.name { access } else { logs.destination() };
            let (limited, proxy) =
                plane.limit_pod_network(api_server, [destination].into()).await?;
            // No pod can answer a webhook, so an application that has one would refuse its own objects.
            api_server = limited.flag("disable-admission-plugins", WEBHOOK_PLUGINS);
            pod_network = Some(PodNetwork { _proxy: proxy, _logs: logs });
        }
        supervisor.start(api_server)?;
        let client = plane.access.link().client();
        wait(format!("the API server of {}", plane.name), || ControlPlane::check_ready(&client))
            .await?;
        supervisor.start(plane.controller_manager(assets, logs))?;
        anyhow::Ok(pod_network)
    };
    let pod_networks = try_join_all([&hub].into_iter().chain(&members).map(start)).await?;

    let mut simulators = Vec::new();
    for member in &members {
        let client = member.access.link().client();
        access::bind_administrator(&client).await?;
        if settings.simulate_pods {
            simulators.push(simulate_pods(&client, None));
        } else {
            simulator::remove_node(&client).await?;
        }
    }

    progress("Starting the hub")?;
    let towline = |name: &str, plane: &ControlPlane| {
        Program::new(name, supervisor.towline, logs).flag("kubeconfig", &plane.kubeconfig)
    };
    let client = hub.access.link().client();
    let token = token(supervisor)?;
    let program = towline("hub", &hub).args(["hub"]).args(listen_flags.get("hub"));
    supervisor.start(program.flag("access-listen", access_address.to_string()))?;
    token.install(&client).await.context("cannot create the bootstrap token")?;
    // The hub makes its built-in sets once it is running.
    let sets = Objects::of::<ManagedClusterSet>(&client);
    wait("the hub", async || sets.get(&Key::global("global")).await?.context("it has not started"))
        .await?;

    progress(format!(
        "Joining {} through the proxy at {proxy_url}",
        supervisor.members.join(", ")
    ))?;
    let server = format!("https://{HUB_HOST}:6443").parse()?;
    let route = Route { server, proxy: Some(proxy_url.parse()?), ..hub.access.route.clone() };
    for member in &members {
        let bootstrap = folder.path().join(&member.name).join("bootstrap.kubeconfig");
        files::write(
            &bootstrap,
            route.named_kubeconfig("bootstrap", &StoredUser::Token(&token.expose())),
        )?;
        let name = format!("{}-agent", member.name);
        let kubeconfig = agent_account::install(member, folder.path()).await?;
        let agent = Program::new(&name, supervisor.towline, logs).flag("kubeconfig", kubeconfig);
        let agent = agent.args(["agent", "--access"]).args(listen_flags.get(&name));
        let agent =
            agent.flag("cluster-name", &member.name).flag("bootstrap-kubeconfig", bootstrap);
        supervisor.start(
            agent.flag("cluster-annotations", "agent.open-cluster-management.io/site=sandbox"),
        )?;
    }
    let new: Vec<_> =
        supervisor.members.iter().filter(|name| !settings.provisioned.contains(*name)).collect();
    if !new.is_empty() {
        supervisor
            .complete(towline("accept", &hub).args(["accept", "--wait"]).args(new.iter().copied()))
            .await?;
        progress("Delivering a sample workload")?;
        try_join_all(new.iter().map(|name| deliver_sample(&client, name))).await?;
        settings.provisioned.extend(supervisor.members.iter().cloned());
        folder.save(&settings)?;
    }
    let tunnels = supervisor.members.iter().map(|name| access::wait_for_tunnel(&client, name));
    for (name, has_tunnel) in supervisor.members.iter().zip(join_all(tunnels).await) {
        if !has_tunnel {
            progress(format!(
                "warning: {name} cannot be reached through the hub yet; see its agent's log"
            ))?;
        }
    }
    Ok(Services { _proxy: proxy, _simulators: simulators, _pod_networks: pod_networks })
}

fn progress(text: impl Into<String>) -> Result<()> {
    Message::Progress(text.into()).send()
}

fn token(supervisor: &Supervisor<'_>) -> Result<BootstrapToken> {
    let path = supervisor.folder.path().join("hub/bootstrap-token");
    if !path.exists() {
        files::write(&path, BootstrapToken::generate()?.expose())?;
    }
    BootstrapToken::parse(&files::read(&path)?)
        .with_context(|| format!("{} is damaged", path.display()))
}

async fn deliver_sample(hub: &Client, cluster: &str) -> Result<()> {
    let mut work: Value = serde_saphyr::from_str(SAMPLE)?;
    work["metadata"]["namespace"] = cluster.into();
    let works = Objects::of::<ManifestWork>(hub);
    let key = Key::of_json(&work);
    works.create_if_absent(&work).await.context("cannot create the sample work")?;
    let delivered = async || {
        let conditions = works.get_as::<ManifestWork>(&key).await?.unwrap_or_default().conditions();
        ensure!(conditions.is_true(AVAILABLE), "it is not available");
        Ok(())
    };
    wait(format!("work {key}"), delivered).await
}

async fn wait<T, E: Display, F: Future<Output = Result<T, E>>>(
    what: impl Display,
    check: impl Fn() -> F,
) -> Result<T> {
    let started = Instant::now();
    loop {
        match check().await {
            Ok(value) => return Ok(value),
            Err(error) if started.elapsed() > STEP_LIMIT => {
                return Err(anyhow!(
                    "gave up on {what} after {} s: {error:#}",
                    STEP_LIMIT.as_secs()
                ));
            }
            Err(_) => sleep(Duration::from_millis(150)).await,
        }
    }
}
