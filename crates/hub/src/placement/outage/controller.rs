use std::{collections::HashMap, convert::Infallible};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::Value;
use towline_api::names::CLUSTER_LEASE;
use towline_control::{
    Controller, Failure, Key, Manager, ObjectRef, Objects, Outcome, Scope, Step, Watches, json,
};
use towline_schedule::outage::TOGETHER;

use super::{
    holds::Holds,
    plan::{self, SETTLE, unreachable_since},
};
use crate::fleet::Fleet;

pub(crate) async fn run(fleet: &Fleet) -> Infallible {
    Manager::new().with(&OutageController { fleet, holds: fleet.holds() }).run().await
}

struct OutageController<'a> {
    fleet: &'a Fleet,
    holds: &'a Holds,
}

impl Controller for OutageController<'_> {
    /// The fleet is judged as a whole, so there is only one key.
    type Key = &'static str;
    const NAME: &'static str = "outages";
    const WORKERS: usize = 1;

    fn watches(&self) -> Watches<Self::Key> {
        Watches::new().on_each_and_change(self.fleet.clusters(), |queue, _, old, new| {
            if old.and_then(unreachable_since) != new.and_then(unreachable_since) {
                queue.add("fleet");
            }
        })
    }

    async fn reconcile(&self, _: &Self::Key) -> Outcome {
        tokio::time::sleep(SETTLE).await;
        let mut clusters = self.fleet.clusters().values();
        clusters.retain(|cluster| self.holds.was_working(cluster));
        let now = Timestamp::now();
        let mut losses = clusters.iter().filter_map(|cluster| unreachable_since(cluster));
        let has_recent_loss = losses.any(|since| now.duration_since(since) < TOGETHER);
        let heartbeats = if has_recent_loss { self.heartbeats().await? } else { HashMap::new() };
        let (verdicts, next) = plan::plan(&clusters, &heartbeats, self.holds.percent, now);
        self.holds.set_verdicts(verdicts);
        Ok(next)
    }

    fn object(&self, _: &Self::Key) -> Option<ObjectRef> {
        None
    }
}

impl OutageController<'_> {
    /// The times are by each cluster's own clock. A wrong clock miscounts only that cluster.
    async fn heartbeats(&self) -> Result<HashMap<String, Timestamp>, Failure> {
        let mut heartbeats = HashMap::new();
        let note = |lease: Value| {
            if let Some(Ok(time)) = lease["spec"]["renewTime"].as_str().map(str::parse) {
                heartbeats.insert(json::metadata(&lease, "namespace").to_owned(), time);
            }
        };
        let leases = Objects::of::<Lease>(&self.fleet.client);
        let listed = leases.list(&Scope::named(&Key::global(CLUSTER_LEASE)), note).await;
        listed.step("list the clusters' leases")?;
        Ok(heartbeats)
    }
}
