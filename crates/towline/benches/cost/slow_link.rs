//! An agent restarts behind 256 kbit/s each way and a round trip of 600 ms.

use crate::{meter::*, support::*};

#[path = "../../tests/e2e/slow_links/restart.rs"]
mod restart;

pub(crate) async fn run() {
    let (hub, plane) = tokio::join!(Hub::start("slow-hub", YEAR), Plane::podless("slow-member"));
    towline_control::install::crds(&plane.api().0, &towline_api::agent_crds()).await.unwrap();
    let mut cluster = Cluster::on(&hub, &plane, "slow").await;
    cluster.join(&[]).await;
    let contents = restart::schemas(&cluster.hub, 5_000_000).await;
    let outcome = restart::run(&mut cluster, &contents).await;
    assert!(!outcome.was_unreachable);
    let mut figures = Figures::default();
    figures.note("works, MB", outcome.stored_bytes as f64 / 1e6);
    figures.note("a restart, until a new work is reported applied, s", outcome.time.as_secs_f64());
    figures.note("  through the proxy, both ways, MB", outcome.bytes as f64 / 1e6);
    figures.print(&[]);
}
