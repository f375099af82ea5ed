//! A swarm whose agents all have tunnels: a search over them, and a restart of the API server.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::*;

/// Each cluster has this many ConfigMaps of a kilobyte for the search to find.
const OBJECTS: usize = 20;

/// `note` is called with the hub's process after each stage.
pub(crate) async fn run(terms: Terms, mut note: impl FnMut(&str, &Pod)) {
    let (hub, member) = tokio::join!(
        Hub::bare_for_access("tunnels-hub", YEAR, &[]),
        Plane::podless("tunnels-member")
    );
    let hubs = hub.run_replicas(1).await;
    let swarm = Swarm::new(terms, hub, hubs, &member).await;
    let agents = swarm.terms.agents;
    let api = member.api();
    api.grant(
        "searcher",
        json!({"kind": "User", "name": "towline:hub:admin"}),
        json!([rule(&[""], &["configmaps"], &["list"])]),
    )
    .await;
    for number in 0..OBJECTS {
        let fields =
            json!({"metadata": {"labels": {"found": "yes"}}, "data": {"key": "x".repeat(1000)}});
        api.create(CONFIG_MAP, &format!("default/found-{number}"), fields).await;
    }
    // Until the agents have joined, their tunnels lead to a port where nothing listens.
    let [_, of_tunnels] = ACCESS_SERVICES;
    let lead_to = async |port: u16| {
        swarm
            .hub
            .api()
            .patch(API_SERVICE, of_tunnels, json!({"spec": {"service": {"port": port}}}))
            .await;
    };
    lead_to(towline_sandbox::free_port(None).unwrap()).await;
    let _agents = agents::start(&swarm, &member, true).await;
    note("before the tunnels", &swarm.hubs[0]);
    lead_to(swarm.hubs[0].access_port).await;
    swarm.until_tunnels(agents).await;
    note("with all tunnels", &swarm.hubs[0]);

    for (what, name, objects) in
        [("one object", &["found-0"][..], 1), ("many objects", &[], OBJECTS)]
    {
        let started = Instant::now();
        let found = swarm
            .hub
            .towline(&[&["search", "configmaps", "-l=found", "-o=name"], name].concat())
            .await
            .ok();
        report(format_args!(
            "a search of {agents} clusters for {what} on each: {:.1?}",
            started.elapsed()
        ));
        assert_eq!(found.lines().count(), agents * objects);
    }
    note("after the searches", &swarm.hubs[0]);

    let turned_unreachable = Arc::new(AtomicUsize::new(0));
    let count = turned_unreachable.clone();
    swarm
        .clusters
        .on_change(move |_, _, new| _ = count.fetch_add((new != Some(&true)).into(), Relaxed));
    let opened = swarm.proxy.tunnels();
    swarm.hub.plane.restart_api_server().await;
    let restarted = Instant::now();
    // Each agent dials twice: once for its own requests, and once for the tunnel.
    swarm.until("new connections", || swarm.proxy.tunnels() - opened, 2 * agents).await;
    swarm.until_tunnels(agents).await;
    report(format_args!(
        "{agents} tunnels are back {:.1?} after the API server",
        restarted.elapsed()
    ));
    let search = async || swarm.hub.towline(&["search", "configmaps", "found-0", "-o=name"]).await;
    assert_eq!(
        until("a whole search", search, |ran| ran.code == Some(0)).await.out.lines().count(),
        agents
    );

    // A cluster whose heartbeats had stopped with the restart would be marked by now.
    tokio::time::sleep_until(
        restarted + Duration::from_secs(6 * u64::from(swarm.terms.lease_seconds)),
    )
    .await;
    assert!(swarm.clusters.is_current().await);
    assert_eq!(turned_unreachable.load(Relaxed), 0);
}

impl Swarm {
    async fn until_tunnels(&self, wanted: usize) {
        let started = Instant::now();
        let line = format!("towline_access_tunnels {wanted}\n");
        while !self.hubs[0].fetch("/metrics").await.contains(&line) {
            assert!(started.elapsed() < self.terms.limit, "gave up on {wanted} tunnels");
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
}
