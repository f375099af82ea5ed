//! Running the fleet from the hub. Every agent reaches its hub only through a proxy.

mod authorities;
mod bulk;
mod holds;
mod recovery;
mod reroute;
mod restore;
mod tokens;
mod upgrade;

use towline_connect::Route;

use crate::support::*;

impl Cluster<'_> {
    /// Kills the agent again and again until `until_done` ends. Each lives a little longer than the
    /// last, so the kills fall on one step after another.
    async fn killed_at_each_step<T>(
        &mut self,
        args: &[&str],
        until_done: impl Future<Output = T>,
    ) -> T {
        let mut until_done = std::pin::pin!(until_done);
        let mut life = Duration::from_millis(100);
        loop {
            self.start(args);
            if let Ok(outcome) = tokio::time::timeout(life, &mut until_done).await {
                return outcome;
            }
            life = life.mul_f32(1.25);
        }
    }

    async fn route(&self) -> Route {
        self.identity().await.access().route
    }

    async fn until_uses(&self, way: &Way) {
        until("the route", async || self.route().await.proxy, |proxy| *proxy == way.route.proxy)
            .await;
    }

    async fn until_claims(&self, name: &str, holds: impl Fn(&str) -> bool) {
        let has_it = |cluster: &Value| {
            let claims = items(&cluster["status"]["clusterClaims"]);
            claims.iter().any(|claim| claim["name"] == name && holds(text(&claim["value"])))
        };
        self.hub.until(CLUSTER, &self.name, has_it).await;
    }

    /// That of a ConfigMap on the member. It is empty if there is none.
    async fn value(&self, name: &str) -> String {
        text(&self.local.get(CONFIG_MAP, &self.here(name)).await["data"]["key"]).to_owned()
    }

    async fn until_value(&self, name: &str, value: &str) {
        until(name, async || self.value(name).await, |found| found == value).await;
    }

    async fn edit_by_hand(&self, name: &str) {
        self.local.patch(CONFIG_MAP, &self.here(name), json!({"data": {"key": "by hand"}})).await;
    }

    /// A work with one ConfigMap of the same name.
    async fn send_value(&self, name: &str, value: &str) {
        self.send(name, &[config_map(&self.here(name), value)], json!({})).await;
    }

    async fn deliver_value(&self, name: &str, value: &str) {
        self.deliver(name, &[config_map(&self.here(name), value)], json!({})).await;
    }
}

impl Hub {
    async fn until_status_says(&self, part: &str) -> String {
        let status = async || self.towline(&["status", "--all"]).await.ok();
        until(part, status, |status| status.contains(part)).await
    }
}
