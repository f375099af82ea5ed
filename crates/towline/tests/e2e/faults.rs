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
