//! The whole fleet moves to another proxy.

use super::*;

impl Swarm {
    /// Returns the time from the command until the hub knows that all have moved. The old proxy then
    /// ends, and an update must still reach every cluster.
    pub(super) async fn reroute(&mut self) -> Duration {
        let new = agents::proxy(&self.hub, self.terms.agents).await;
        let phase = |operation: Value| Some(text(&operation["status"]["phase"]).to_owned());
        let phases = Cache::start(self.hub.api().objects(OPERATION), Scope::default(), phase);
        let started = Instant::now();
        let url = format!("--proxy-url=http://127.0.0.1:{}", new.port());
        self.hub.towline(&["reroute", "--all-clusters", &url]).await.ok();
        self.until(
            "the reroute",
            || phases.values().iter().filter(|it| ***it == "Complete").count(),
            1,
        )
        .await;
        let took = started.elapsed();
        let old = std::mem::replace(&mut self.proxy, new);
        old.reconfigure(|config| config.destinations.clear());
        old.cut();
        self.roll().await;
        took
    }
}
