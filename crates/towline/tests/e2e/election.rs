use towline_sandbox::Program;

use crate::support::*;

const LEADS: &str = "\ntowline_leader 1";
const HUB_LEASE: &str = "open-cluster-management-hub/towline-hub";

#[tokio::test]
async fn one_hub_leads_and_another_takes_over() {
    let plane = Plane::podless("election").await;
    let (api, _operator) = (plane.api(), plane.run_operator().await);
    api.create(MANAGER, "cluster-manager", json!({})).await;
    let mut first = plane.run_pod(HUB_PODS).await;
    let mut second = plane.run_pod(HUB_PODS).await;
    first.until_says("/metrics", LEADS).await;
    first
        .until_says("/metrics", r#"towline_reconciles_total{controller="set",outcome="success"}"#)
        .await;
    assert_says(second.fetch("/metrics").await, "towline_leader 0");
    assert_says(second.fetch("/healthz").await, "200 OK");
    assert_says(second.fetch("/other").await, "404");
    assert!(!second.process.log().contains("the hub is running"));

    first.process.kill();
    second.until_says("/metrics", LEADS).await;
    api.delete(SET, "global").await;
    api.until_present(SET, "global").await;

    // A leader that finds its lease taken stops, and stands again.
    api.patch(
        LEASE,
        HUB_LEASE,
        json!({"spec": {"holderIdentity": "rival", "leaseDurationSeconds": 3600}}),
    )
    .await;
    second.until_says("/metrics", "towline_leader 0").await;
    api.delete(SET, "global").await;
    pause(1).await;
    assert!(api.get(SET, "global").await.is_null());
    api.delete(LEASE, HUB_LEASE).await;
    api.until_present(SET, "global").await;

    second.process.terminate();
    api.until(LEASE, HUB_LEASE, |lease| lease["spec"]["holderIdentity"].is_null()).await;
}

#[tokio::test]
async fn a_port_in_use_is_an_error_and_no_flag_takes_no_lease() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let listen = format!("--listen={}", taken.local_addr().unwrap());
    hub().towline(&["hub", &listen]).await.fails_with("cannot use the address in --listen");
    assert!(hub().api().get(LEASE, HUB_LEASE).await.is_null());

    // An agent makes its own namespace, also when it needs it for the lease.
    let program = Program::new("agent", TOWLINE, &scratch("first-lease"))
        .flag("kubeconfig", &member().kubeconfig);
    let agent = world()
        .group
        .start(program.args(["agent", "--namespace=first-lease", "--leader-elect"]))
        .unwrap();
    let report =
        member().api().until_present(CONFIG_MAP, "first-lease/hub-kubeconfig-secret-status").await;
    assert_eq!(report["data"]["bootstrap"], "BootstrapSecretMissing");
    assert!(!agent.log().contains("write lease"), "{}", agent.log());
}

#[tokio::test]
async fn a_hub_that_stops_leading_closes_its_watches() {
    let hub = Hub::bare("deposed", YEAR).await;
    let api = hub.api();
    let pod = hub.run_candidate(0).await;
    let rival = json!({"spec": {"holderIdentity": "rival", "leaseDurationSeconds": 3600}});
    for term in 1..=2 {
        let log = async || pod.process.log();
        until("its start", log, |log| log.matches("the hub is running").count() == term).await;
        api.patch(LEASE, HUB_LEASE, rival.clone()).await;
        pod.until_says("/metrics", "towline_leader 0").await;
        if term == 1 {
            api.delete(LEASE, HUB_LEASE).await;
        }
    }
    // Kubernetes' garbage collector has one watch of each kind.
    let most = async || {
        let by_kind = api.open_watches().await.into_iter();
        let of_hub =
            by_kind.filter(|(kind, _)| ["managedclusters", "manifestworks"].contains(&&**kind));
        of_hub.map(|(_, count)| count).max()
    };
    until("the watches to end", most, |most| most.is_some_and(|most| most <= 1)).await;
}
