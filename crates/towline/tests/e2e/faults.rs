use crate::{support::*, swarm};

#[tokio::test]
async fn a_fleet_loses_nothing_through_faults() {
    swarm::run(swarm::Terms {
        agents: 12,
        lease_seconds: 8,
        outage: Duration::from_secs(42),
        limit: LIMIT,
    })
    .await;
}

#[tokio::test]
async fn tunnels_return_after_a_restart_of_the_api_server_and_no_cluster_turns_unreachable() {
    let terms = swarm::Terms { agents: 12, lease_seconds: 8, outage: Duration::ZERO, limit: LIMIT };
    swarm::access::run(terms, |_, _| {}).await;
}
