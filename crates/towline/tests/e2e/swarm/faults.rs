//! What the fleet is put through.

use towline_connect::{Access, Credentials, Route};

use super::*;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault {
    ProxyDown,
    ProxySilent,
    ApiServerRestarted,
    EtcdCompacted,
    LeaderKilled,
    Throttled,
    Delayed,
}

pub(super) const ALL: [Fault; 7] = {
    use Fault::*;
    [ProxyDown, ProxySilent, ApiServerRestarted, EtcdCompacted, LeaderKilled, Throttled, Delayed]
};

const LEVEL: Kind = Kind(
    "flowcontrol.apiserver.k8s.io/v1",
    "PriorityLevelConfiguration",
    "prioritylevelconfigurations",
);
const FLOW: Kind = Kind(LEVEL.0, "FlowSchema", "flowschemas");

pub(super) struct Outcome {
    /// From the fault's end, or for one that lasts, its start, until an update has reached every cluster.
    pub(super) recovery: Duration,
    pub(super) dials: usize,
    /// By the back-off's own terms, so on any machine.
    pub(super) dials_allowed: usize,
    /// From the start, and from where recovery counts.
    pub(super) busiest_seconds: [usize; 2],
}

impl Swarm {
    pub(super) async fn suffer(&mut self, fault: Fault) -> Outcome {
        let (started, before) = (Instant::now(), self.proxy.arrivals().len());
        self.begin(fault).await;
        let ended = Instant::now();
        self.roll().await;
        let recovery = ended.elapsed();
        self.end(fault).await;
        let dials = self.proxy.arrivals().split_off(before);
        let in_second_from = |(index, start): (usize, &Instant)| {
            dials.partition_point(|time| *time < *start + Duration::from_secs(1)) - index
        };
        Outcome {
            dials_allowed: self.terms.agents * (10 + started.elapsed().as_secs() as usize / 2),
            busiest_seconds: [started, ended].map(|from| {
                dials
                    .iter()
                    .enumerate()
                    .filter(|(_, time)| **time >= from)
                    .map(in_second_from)
                    .max()
                    .unwrap_or(0)
            }),
            dials: dials.len(),
            recovery,
        }
    }

    async fn begin(&mut self, fault: Fault) {
        let api = self.hub.api();
        match fault {
            Fault::ProxyDown => {
                self.proxy.reconfigure(|config| config.destinations.clear());
                self.proxy.cut();
                tokio::time::sleep(self.terms.outage).await;
                let held = |placement: &Value| {
                    condition(&placement["status"], towline_api::placement::HELD)["status"]
                        == "True"
                };
                api.until(PLACEMENT, "default/all", held).await;
                self.proxy.reconfigure(|config| {
                    config.destinations = agents::destinations(&self.hub, self.terms.agents)
                });
            }
            Fault::ProxySilent => self.proxy.silence(),
            Fault::ApiServerRestarted => self.hub.plane.restart_api_server().await,
            Fault::EtcdCompacted => {
                compact(&self.hub.plane).await;
                // The watches then have to resume from versions that etcd has dropped.
                self.proxy.cut();
            }
            Fault::LeaderKilled => {
                let leads =
                    async |hub: &Pod| hub.fetch("/metrics").await.contains("\ntowline_leader 1");
                let both = async || [leads(&self.hubs[0]).await, leads(&self.hubs[1]).await];
                let [_, second_leads] =
                    until("one leader", both, |[one, other]| one != other).await;
                self.hubs[usize::from(second_leads)].process.kill();
            }
            Fault::Throttled => {
                let limited = json!({"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
                api.create(
                    LEVEL,
                    "throttled",
                    json!({"spec": {"type": "Limited", "limited": limited}}),
                )
                .await;
                let agents = json!({"kind": "Group", "group": {"name": towline_api::names::ALL_CLUSTERS_GROUP}});
                let anything = json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true});
                let spec = json!({"priorityLevelConfiguration": {"name": "throttled"}, "matchingPrecedence": 50, "rules": [{"subjects": [agents], "resourceRules": [anything]}]});
                api.create(FLOW, "throttled", json!({"spec": spec})).await;
                api.until_condition(FLOW, "throttled", "Dangling", "False").await;
            }
            Fault::Delayed => self.proxy.delay(Duration::from_millis(300)),
        }
    }

    async fn end(&mut self, fault: Fault) {
        match fault {
            Fault::Throttled => {
                let started = Instant::now();
                while !self.has_throttled().await {
                    assert!(started.elapsed() < self.terms.limit, "the server has sent no 429");
                    self.roll().await;
                }
                self.hub.api().delete(FLOW, "throttled").await;
            }
            Fault::Delayed => self.proxy.delay(Duration::ZERO),
            _ => {}
        }
    }

    async fn has_throttled(&self) -> bool {
        let metrics = self.hub.api().server_metrics().await;
        metrics.lines().any(|line| {
            line.starts_with("apiserver_flowcontrol_rejected_requests_total")
                && line.contains("throttled")
        })
    }
}

/// Makes etcd forget every version before the present one.
pub(crate) async fn compact(plane: &Plane) {
    let marker = json!({"metadata": {"namespace": "default", "generateName": "latest-"}});
    let latest = plane.api().objects(CONFIG_MAP).create(&marker).await.unwrap();
    let etcd = &plane.etcd;
    let read = |file| std::fs::read(etcd.pki(file)).unwrap();
    let access = Access {
        route: Route::new("etcd", etcd.url().parse().unwrap(), Some(read("ca.crt"))),
        credentials: Credentials::certificate(read("client.crt"), read("client.key")),
        namespace: None,
    };
    let order = json!({"revision": latest["metadata"]["resourceVersion"], "physical": true});
    access
        .link()
        .client()
        .request_text(
            http::Request::post("/v3/kv/compaction").body(order.to_string().into_bytes()).unwrap(),
        )
        .await
        .unwrap();
}
