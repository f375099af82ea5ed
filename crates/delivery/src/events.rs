//! The Events that tell people of a repair or a takeover, in the cluster's namespace on the hub.

use std::{sync::Mutex, time::Duration};

use kube::{Client, Resource};
use tokio::time::Instant;
use towline_api::work::ManifestWork;
use towline_control::{RateLimit, events::Event, lock};

const BURST: u32 = 25;
const BETWEEN_EVENTS: Duration = Duration::from_secs(60);

pub(crate) struct WorkEvents {
    hub: Client,
    cluster: String,
    /// A fight over an object must not fill the hub's etcd.
    limit: Mutex<RateLimit>,
}

impl WorkEvents {
    pub(crate) fn new(hub: &Client, cluster: &str) -> Self {
        Self {
            hub: hub.clone(),
            cluster: cluster.to_owned(),
            limit: Mutex::new(RateLimit::new(BURST, BETWEEN_EVENTS)),
        }
    }

    pub(crate) fn took_over(&self, work: &ManifestWork, note: &str) {
        self.record(work, Event::normal("TookOver", note));
    }

    pub(crate) fn repaired(&self, work: &ManifestWork, note: &str) {
        self.record(work, Event::normal("DriftRepaired", note));
    }

    fn record(&self, work: &ManifestWork, event: Event) {
        if lock(&self.limit).take(Instant::now()) {
            let event = event.with_action("Apply");
            event.record_as(&self.hub, "agent", &self.cluster, work.object_ref(&()));
        }
    }
}
