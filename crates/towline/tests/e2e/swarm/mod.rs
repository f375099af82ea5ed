//! Many agents in one process, through faults. Each runs the agent's real code, and has its own
//! key, certificate and tunnel to one real hub. They share a thread, the proxy, and one member API
//! server, of which each has [its own view](view). The benchmark runs this with a thousand.

pub(crate) mod access;
mod agents;
pub(crate) mod faults;
mod reroute;
mod view;

use std::{collections::BTreeMap, io::Write};

use tokio::time::Instant;
use towline_control::{Cache, Key, Scope};
use towline_sandbox::Proxy;

use crate::support::*;

pub(crate) struct Terms {
    pub(crate) agents: usize,
    /// Five of these must pass within `outage`, so that the hub finds the clusters unreachable.
    pub(crate) lease_seconds: u32,
    pub(crate) outage: Duration,
    /// Only a bound on a step that has failed.
    pub(crate) limit: Duration,
}

struct Swarm {
    terms: Terms,
    hub: Hub,
    hubs: Vec<Pod>,
    proxy: Proxy,
    /// Whether each is available.
    clusters: Cache<bool>,
    /// The UID and the value of each cluster's ConfigMap.
    workloads: Cache<(String, String)>,
    round: usize,
}

/// Shown even when the test passes. No test fails on a time.
pub(crate) fn report(line: std::fmt::Arguments<'_>) {
    std::io::stderr().write_all(format!("{line}\n").as_bytes()).unwrap();
}

pub(crate) async fn run(terms: Terms) {
    run_with(terms, &faults::ALL).await;
}

/// It ends with a move to another proxy.
pub(crate) async fn run_with(terms: Terms, faults: &[faults::Fault]) {
    let (hub, member) = tokio::join!(Hub::bare("swarm-hub", YEAR), Plane::podless("swarm-member"));
    let hubs = vec![hub.run_candidate(0).await, hub.run_candidate(1).await];
    let api = hub.api();
    let started = Instant::now();
    let mut swarm = Swarm::new(terms, hub, hubs, &member).await;
    let _agents = agents::start(&swarm, &member, false).await;
    report(format_args!("{} clusters have joined: {:.1?}", swarm.terms.agents, started.elapsed()));
    assert_eq!(api.list(CSR, Scope::default().metadata_only()).await.len(), swarm.terms.agents);

    api.create(SET_BINDING, "default/global", json!({"spec": {"clusterSet": "global"}})).await;
    api.create(PLACEMENT, "default/all", json!({})).await;
    api.until(PLACEMENT, "default/all", |placement| {
        placement["status"]["numberOfSelectedClusters"] == swarm.terms.agents
    })
    .await;
    for what in ["the first rollout", "an update with no fault"] {
        let started = Instant::now();
        swarm.roll().await;
        report(format_args!("{what}: {:.1?}", started.elapsed()));
    }
    let before = swarm.identities().await;
    for &fault in faults {
        let (name, tunnels) = (format!("{fault:?}"), swarm.proxy.tunnels());
        let outcome = swarm.suffer(fault).await;
        let opened = swarm.proxy.tunnels() - tunnels;
        report(format_args!(
            "{name}: converged {:.1?} after it; {opened} new tunnels; at most {} dials a second, and {} in recovery",
            outcome.recovery, outcome.busiest_seconds[0], outcome.busiest_seconds[1]
        ));
        assert!(
            swarm.identities().await == before,
            "{name} has replaced a workload or a work, or rewritten a decision"
        );
        assert!(outcome.dials <= outcome.dials_allowed, "{name} brought {} dials", outcome.dials);
        // After a long outage the redials are spread over seconds. A dozen can meet by chance.
        if matches!(fault, faults::Fault::ProxyDown) {
            assert!(outcome.busiest_seconds[1] <= swarm.terms.agents / 2 + 12, "a stampede");
        }
    }
    let took = swarm.reroute().await;
    report(format_args!("every agent has taken a new proxy: {took:.1?}"));
    assert!(swarm.identities().await == before, "the new route has replaced a workload or a work");
}

impl Swarm {
    async fn new(terms: Terms, hub: Hub, hubs: Vec<Pod>, member: &Plane) -> Self {
        let api = hub.api();
        api.until_present(SET, "global").await;
        let is_available =
            |cluster: Value| Some(condition(&cluster["status"], AVAILABLE)["status"] == "True");
        let read = |map: Value| Some((uid(&map).to_owned(), text(&map["data"]["key"]).to_owned()));
        Self {
            clusters: Cache::start(api.objects(CLUSTER), Scope::default(), is_available),
            workloads: Cache::start(
                member.api().objects(CONFIG_MAP),
                Scope::named(&Key::global("workload")),
                read,
            ),
            proxy: agents::proxy(&hub, terms.agents).await,
            round: 0,
            terms,
            hub,
            hubs,
        }
    }

    async fn until(&self, what: &str, count: impl Fn() -> usize, wanted: usize) {
        let started = Instant::now();
        while count() < wanted {
            assert!(
                started.elapsed() < self.terms.limit,
                "gave up on {what} at {} of {wanted}",
                count()
            );
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    async fn until_available(&self, wanted: usize) {
        self.until(
            "available clusters",
            || self.clusters.values().iter().filter(|is_available| ***is_available).count(),
            wanted,
        )
        .await;
    }

    /// Sends every cluster a new value, and waits until each has it and the hub knows that.
    async fn roll(&mut self) {
        self.round += 1;
        let (api, value) = (self.hub.api(), self.round.to_string());
        let template = json!({"workload": {"manifests": [config_map(&format!("{}/workload", view::NAMESPACE), &value)]}});
        let replica_set = REPLICA_SET.object(
            "default/all",
            json!({"spec": {"placementRefs": [{"name": "all"}], "manifestWorkTemplate": template}}),
        );
        let generation = api.objects(REPLICA_SET).apply(&replica_set, "test", true).await.unwrap()
            ["metadata"]["generation"]
            .as_i64();
        let completed_at = |replica_set: Value| {
            let rolled_out = condition(&replica_set["status"], "PlacementRolledOut");
            Some(
                rolled_out["observedGeneration"]
                    .as_i64()
                    .filter(|_| rolled_out["status"] == "True"),
            )
        };
        let completion = Cache::start(api.objects(REPLICA_SET), Scope::default(), completed_at);
        self.until(
            "the update",
            || self.workloads.values().iter().filter(|workload| workload.1 == value).count(),
            self.terms.agents,
        )
        .await;
        self.until(
            "the rollout's end",
            || completion.values().iter().filter(|at| ***at == generation).count(),
            1,
        )
        .await;
        self.until_available(self.terms.agents).await;
    }

    /// All that a fault must leave as it is.
    async fn identities(&self) -> BTreeMap<Key, String> {
        let mut all: BTreeMap<_, _> = self
            .workloads
            .all()
            .into_iter()
            .map(|(key, workload)| (key, workload.0.clone()))
            .collect();
        for (kind, field) in [(WORK, "uid"), (PAGE, "resourceVersion")] {
            let objects = self.hub.api().list(kind, Scope::default().metadata_only()).await;
            all.extend(
                objects.iter().map(|object| {
                    (Key::of_json(object), text(&object["metadata"][field]).to_owned())
                }),
            );
        }
        all
    }
}
