//! The watches behind an overview.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

use jiff::Timestamp;
use k8s_openapi::{
    api::{certificates::v1::CertificateSigningRequest, coordination::v1::Lease},
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::Client;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;
use towline_access::installation::{leads_to_hub, why_unavailable};
use towline_api::{
    Condition,
    binding::{NOT_SENT, ResourceBinding, SCHEDULED},
    cluster::ManagedCluster,
    names::{ADDON_NAME_LABEL, CLUSTER_NAME_LABEL},
    placement::{Placement, PlacementDecision},
    replica_set::ManifestWorkReplicaSet,
    signing,
    work::ManifestWork,
};
use towline_connect::RequestError;
use towline_control::{Cache, Failure, Health, Key, Objects, Scope, Step, json, lock};
use towline_hub::Decision;

use super::{
    build,
    heartbeat::{last_renewal, lease_scope},
    snapshot::Snapshot,
    summary::Overview,
    work::ReportedWork,
};

pub struct Fleet {
    clusters: Cache<ManagedCluster>,
    heartbeats: Cache<Option<Timestamp>>,
    works: Cache<ReportedWork>,
    rollouts: Cache<ManifestWorkReplicaSet>,
    placements: Cache<Placement>,
    decisions: Cache<Decision>,
    /// The condition that blocks each ResourceBinding, if one does.
    bindings: Cache<Option<Condition>>,
    /// The same for each ClusterResourceBinding.
    cluster_bindings: Cache<Option<Condition>>,
    certificate_requests: Cache<Option<UnsignedRequest>>,
    /// Why each of the access API's APIServices is unavailable, if it is.
    api_services: Cache<Option<String>>,
    /// The watches whose failure the overview reports. A failure of the clusters' watch counts as
    /// an outage of the hub instead, and few users may read certificate requests and APIServices.
    watches: Vec<WatchStatus>,
    hub_lost_at: Mutex<Option<Timestamp>>,
}

/// The hub's API server cannot be watched.
pub(crate) struct HubOutage {
    pub(crate) since: Timestamp,
    pub(crate) cause: RequestError,
}

impl Fleet {
    /// Only the clusters must be readable. The overview names any other kind that isn't.
    pub async fn watch(client: &Client) -> Result<Self, Failure> {
        let all = Scope::default;
        let watch_bindings =
            |objects| Cache::start(objects, all(), |binding| Some(blocking_condition(&binding)));
        // Each cache lists in a task of its own, so all the lists run at once.
        let mut fleet = Self {
            clusters: Cache::typed_partial(Objects::of::<ManagedCluster>(client), all()),
            heartbeats: Cache::start(Objects::of::<Lease>(client), lease_scope(), |lease| {
                Some(last_renewal(&lease))
            }),
            works: Cache::start_partial(Objects::of::<ManifestWork>(client), all(), |work| {
                Some(ReportedWork::read(&work))
            }),
            rollouts: Cache::of(client, all()),
            placements: Cache::of(client, all()),
            decisions: Cache::start(
                Objects::of::<PlacementDecision>(client),
                all(),
                Decision::read,
            ),
            bindings: watch_bindings(Objects::of::<ResourceBinding>(client)),
            cluster_bindings: watch_bindings(
                towline_hub::global_kind::<ResourceBinding>().objects(client),
            ),
            certificate_requests: Cache::start(
                Objects::of::<CertificateSigningRequest>(client),
                Scope::labels(format!("{CLUSTER_NAME_LABEL},!{ADDON_NAME_LABEL}")),
                |request| Some(UnsignedRequest::read(&request)),
            ),
            api_services: Cache::start(Objects::of::<APIService>(client), all(), |api_service| {
                Some(why_unavailable(&api_service).filter(|_| leads_to_hub(&api_service)))
            }),
            watches: Vec::new(),
            hub_lost_at: Mutex::new(None),
        };
        // A kind that the hub lacks is given up at once, and not retried while the clusters are listed.
        let (_, watches) = tokio::try_join!(fleet.wait_for_clusters(), async {
            Ok(fleet.wait_for_other_kinds().await)
        })?;
        fleet.watches = watches;
        Ok(fleet)
    }

    async fn wait_for_clusters(&self) -> Result<(), Failure> {
        self.clusters.is_current().await;
        match watch_failure(&self.clusters.health()) {
            Some(error) => Err(error).step("watch the clusters"),
            None => Ok(()),
        }
    }

    async fn wait_for_other_kinds(&self) -> Vec<WatchStatus> {
        let reported = async {
            tokio::join!(
                WatchStatus::after_first_list(&self.heartbeats),
                WatchStatus::after_first_list(&self.works),
                WatchStatus::after_first_list(&self.rollouts),
                WatchStatus::after_first_list(&self.placements),
                WatchStatus::after_first_list(&self.decisions),
                WatchStatus::after_first_list(&self.bindings),
                WatchStatus::after_first_list(&self.cluster_bindings),
            )
        };
        let (watches, ..) = tokio::join!(
            reported,
            WatchStatus::after_first_list(&self.certificate_requests),
            WatchStatus::after_first_list(&self.api_services),
        );
        <[_; 7]>::from(watches).into()
    }

    /// Records when the hub is lost. The overview's time then stands still, or else every
    /// cluster's heartbeat would seem overdue.
    pub(crate) async fn track_outages(&self) -> Infallible {
        let mut health = self.clusters.health();
        while health.changed().await.is_ok() {
            let is_lost = self.clusters.live_since().is_none();
            let mut lost_at = lock(&self.hub_lost_at);
            if !is_lost {
                *lost_at = None;
            } else if lost_at.is_none() {
                *lost_at = Some(Timestamp::now());
            }
        }
        std::future::pending().await
    }

    fn hub_lost_at(&self) -> Option<Timestamp> {
        *lock(&self.hub_lost_at)
    }

    pub(crate) fn outage(&self) -> Option<HubOutage> {
        let cause = watch_failure(&self.clusters.health())?;
        Some(HubOutage { since: self.hub_lost_at()?, cause })
    }

    pub(crate) fn placement(&self, key: &Key) -> Option<Arc<Placement>> {
        self.placements.get(key)
    }

    pub fn overview(&self) -> Overview {
        let time = self.hub_lost_at().unwrap_or_else(Timestamp::now);
        build::overview(&self.snapshot(), time)
    }

    fn snapshot(&self) -> Snapshot {
        let is_hub_lost = self.hub_lost_at().is_some();
        let mut snapshot = Snapshot {
            clusters: self.clusters.values(),
            rollouts: self.rollouts.values(),
            placements: self.placements.values(),
            read_problems: self.read_problems(is_hub_lost),
            ..Snapshot::default()
        };
        // If only the Leases' watch is down, its old heartbeats would make healthy clusters look silent.
        if self.heartbeats.live_since().is_some() || is_hub_lost {
            self.heartbeats.each(|key, time| {
                if let Some(time) = time {
                    snapshot.heartbeats.insert(key.namespace.clone(), *time);
                }
            });
        }
        self.certificate_requests.each(|_, request| {
            if let Some(UnsignedRequest { cluster, approved }) = request {
                let oldest = snapshot.unsigned_since.entry(cluster.clone()).or_insert(*approved);
                *oldest = (*oldest).min(*approved);
            }
        });
        self.api_services.each(|_, problem| snapshot.access_problems.extend(problem.clone()));
        for (key, work) in self.works.all() {
            snapshot.works.entry(key.namespace).or_default().push(work);
        }
        for (key, decision) in self.decisions.all() {
            let placement = Key::new(&key.namespace, &decision.placement);
            snapshot.decisions.entry(placement).or_default().push(decision);
        }
        for bindings in [&self.bindings, &self.cluster_bindings] {
            bindings.each(|key, condition| {
                if let Some(condition) = condition {
                    snapshot.blocked_bindings.push((key.clone(), condition.clone()));
                }
            });
        }
        snapshot
    }

    fn read_problems(&self, is_hub_lost: bool) -> Vec<String> {
        let mut problems: Vec<_> =
            self.watches.iter().filter_map(|watch| watch.problem(is_hub_lost)).collect();
        problems.extend(unreadable_objects(&self.clusters));
        problems.extend(unreadable_objects(&self.works));
        problems.extend(unreadable_objects(&self.rollouts));
        problems.extend(unreadable_objects(&self.placements));
        problems
    }
}

struct WatchStatus {
    plural: String,
    health: watch::Receiver<Health>,
    /// The error for which the watch was stopped, if it was.
    refusal: Option<RequestError>,
}

impl WatchStatus {
    /// Waits for the first list. Stops the watch of a kind that the hub lacks or forbids.
    async fn after_first_list<T: PartialEq + Send + Sync + 'static>(cache: &Cache<T>) -> Self {
        cache.is_current().await;
        let health = cache.health();
        let refusal =
            watch_failure(&health).filter(|error| matches!(error.code(), Some(403 | 404)));
        cache.suspend(refusal.is_some());
        Self { plural: cache.objects().plural().to_owned(), health, refusal }
    }

    fn problem(&self, is_hub_lost: bool) -> Option<String> {
        let (effect, error) = match &self.refusal {
            Some(error) => ("left out", error.clone()),
            // An outage of the whole hub is reported once, and not for each kind.
            None if is_hub_lost => return None,
            None => ("missing or out of date", watch_failure(&self.health)?),
        };
        // A kind that the hub does not serve has no objects to miss.
        if error.is_not_found() {
            return None;
        }
        Some(format!("Its {} are {effect}: {error}", self.plural))
    }
}

fn watch_failure(health: &watch::Receiver<Health>) -> Option<RequestError> {
    match &*health.borrow() {
        Health::Failing(error) => Some(error.clone()),
        _ => None,
    }
}

/// Names the objects that cannot be decoded. The hub and the agents cannot read them either.
fn unreadable_objects<T: PartialEq + Send + Sync + 'static>(cache: &Cache<T>) -> Option<String> {
    let unreadable = cache.unreadable();
    let ((key, why), others) = unreadable.split_first()?;
    let first = format!("Of its {}, {key} cannot be used: {why}.", cache.objects().plural());
    Some(match others.len() {
        0 => first,
        others => format!("{first} Nor can {others} more."),
    })
}

/// A certificate request that is approved, and waits for the signer.
#[derive(PartialEq)]
struct UnsignedRequest {
    cluster: String,
    approved: Timestamp,
}

impl UnsignedRequest {
    fn read(request: &Value) -> Option<Self> {
        Some(Self {
            approved: signing::unsigned_since(request)?,
            cluster: json::label(request, CLUSTER_NAME_LABEL)?.to_owned(),
        })
    }
}

/// The condition which says that a binding is not scheduled, or not sent.
fn blocking_condition(binding: &Value) -> Option<Condition> {
    let blocks = |condition: &&Value| {
        let is_unscheduled = condition["type"] == SCHEDULED && condition["status"] == "False";
        is_unscheduled || condition["type"] == NOT_SENT
    };
    let condition = json::items(&binding["status"]["conditions"]).iter().find(blocks)?;
    Condition::deserialize(condition).ok()
}
