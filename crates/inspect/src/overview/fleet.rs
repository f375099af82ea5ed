//! The watches behind an overview.

use std::{
    collections::HashSet,
    convert::Infallible,
    sync::{Arc, Mutex},
};

use jiff::Timestamp;
use k8s_openapi::{
    api::{
        certificates::v1::CertificateSigningRequest, coordination::v1::Lease, core::v1::ConfigMap,
    },
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::{Client, ResourceExt};
use serde_json::Value;
use towline_access::installation::{leads_to_hub, why_unavailable};
use towline_api::{
    addon::ManagedClusterAddOn,
    cluster::ManagedCluster,
    cluster_set::ManagedClusterSet,
    credentials::recovering_cluster,
    names::{ADDON_NAME_LABEL, CLUSTER_NAME_LABEL, HUB_NAMESPACE},
    operation::{FleetOperation, ROOT_CA_CONFIG_MAP},
    placement::{Placement, PlacementDecision},
    replica_set::ManifestWorkReplicaSet,
    signing,
    work::ManifestWork,
};
use towline_connect::{RequestError, certificates_by_fingerprint};
use towline_control::{Cache, Failure, Key, Objects, Scope, Step, json, lock};
use towline_hub::{Decision, addon::Definition};

use super::{
    build,
    heartbeat::{last_renewal, lease_scope},
    propagation_watches::PropagationWatches,
    snapshot::Snapshot,
    summary::Overview,
    watch_status::{WatchStatus, watch_failure},
    work::ReportedWork,
};
use crate::addons::{self, Installed, Summary};

pub struct Fleet {
    clusters: Cache<ManagedCluster>,
    heartbeats: Cache<Option<Timestamp>>,
    works: Cache<ReportedWork>,
    rollouts: Cache<ManifestWorkReplicaSet>,
    placements: Cache<Placement>,
    decisions: Cache<Decision>,
    propagation: PropagationWatches,
    certificate_requests: Cache<Option<OpenRequest>>,
    operations: Cache<FleetOperation>,
    addon_definitions: Cache<Definition>,
    addons: Cache<Installed>,
    /// The fingerprints of the authorities that the hub publishes.
    authorities: Cache<Vec<String>>,
    /// It is set for a view of one namespace, which has only the clusters of these sets.
    bound_sets: Option<Vec<ManagedClusterSet>>,
    /// Why each of the access API's APIServices is unavailable, if it is.
    api_services: Cache<Option<String>>,
    /// The watches whose failure the overview reports. A failure of the clusters' watch counts as
    /// an outage of the hub instead, and only administrators may read the other kinds.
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
        Self::watch_in(client, "", None).await
    }

    /// Only the rollouts, Placements and bindings of this namespace, and the clusters that it may use.
    pub async fn watch_namespace(client: &Client, namespace: &str) -> Result<Self, Failure> {
        let sets = towline_hub::bound_sets(client, namespace).await?;
        Self::watch_in(client, namespace, Some(sets)).await
    }

    async fn watch_in(
        client: &Client,
        namespace: &str,
        bound_sets: Option<Vec<ManagedClusterSet>>,
    ) -> Result<Self, Failure> {
        let all = Scope::default;
        let own = || Scope::namespace(namespace);
        // Each cache lists in a task of its own, so all the lists run at once.
        let mut fleet = Self {
            clusters: Cache::typed_partial(Objects::of::<ManagedCluster>(client), all()),
            heartbeats: Cache::start(Objects::of::<Lease>(client), lease_scope(), |lease| {
                Some(last_renewal(&lease))
            }),
            works: Cache::start_partial(Objects::of::<ManifestWork>(client), all(), |work| {
                Some(ReportedWork::read(&work))
            }),
            rollouts: Cache::of(client, own()),
            placements: Cache::of(client, own()),
            decisions: Cache::start(
                Objects::of::<PlacementDecision>(client),
                own(),
                Decision::read,
            ),
            propagation: PropagationWatches::start(client, namespace),
            certificate_requests: Cache::start(
                Objects::of::<CertificateSigningRequest>(client),
                Scope::labels(format!("{CLUSTER_NAME_LABEL},!{ADDON_NAME_LABEL}")),
                |request| Some(OpenRequest::read(&request)),
            ),
            api_services: Cache::start(Objects::of::<APIService>(client), all(), |api_service| {
                Some(why_unavailable(&api_service).filter(|_| leads_to_hub(&api_service)))
            }),
            operations: Cache::of(client, all()),
            addon_definitions: Cache::start(
                Objects::of::<Definition>(client),
                all(),
                Definition::read,
            ),
            addons: Cache::start(
                Objects::of::<ManagedClusterAddOn>(client),
                all(),
                Installed::read,
            ),
            authorities: Cache::start(
                Objects::of::<ConfigMap>(client),
                Scope::named(&Key::new(HUB_NAMESPACE, ROOT_CA_CONFIG_MAP)),
                |map| {
                    Some(
                        certificates_by_fingerprint(map["data"]["ca.crt"].as_str()?.as_bytes())
                            .into_keys()
                            .collect(),
                    )
                },
            ),
            bound_sets,
            watches: Vec::new(),
            hub_lost_at: Mutex::new(None),
        };
        // A kind that the hub lacks is given up at once, and not retried while the clusters are listed.
        let (_, watches) = tokio::try_join!(fleet.wait_for_clusters(), async {
            Ok(fleet.wait_for_other_kinds().await)
        })?;
        fleet.watches = watches;
        // Someone who works in one namespace is not meant to read these.
        if fleet.bound_sets.is_some() {
            let hub_wide = ["leases", "manifestworks"];
            fleet
                .watches
                .retain(|watch| watch.refusal.is_none() || !hub_wide.contains(&&*watch.plural));
        }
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
            )
        };
        let (watches, of_propagation, ..) = tokio::join!(
            reported,
            self.propagation.after_first_lists(),
            WatchStatus::after_first_list(&self.certificate_requests),
            WatchStatus::after_first_list(&self.api_services),
            WatchStatus::after_first_list(&self.operations),
            WatchStatus::after_first_list(&self.addon_definitions),
            WatchStatus::after_first_list(&self.addons),
            WatchStatus::after_first_list(&self.authorities),
        );
        <[_; 5]>::from(watches).into_iter().chain(of_propagation).collect()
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

    /// The operations that are under way or have failed, from the newest.
    pub fn operations(&self) -> Vec<Arc<FleetOperation>> {
        Snapshot {
            operations: self.operations.values(),
            clusters: self.clusters.values(),
            ..Snapshot::default()
        }
        .current_operations()
    }

    /// A view of one namespace has none, since add-ons belong to the whole fleet.
    pub fn addons(&self) -> Vec<Summary> {
        match self.bound_sets {
            None => addons::summaries(&self.addon_definitions.values(), &self.addons.values()),
            Some(_) => Vec::new(),
        }
    }

    /// A team may read no work.
    pub fn lacks_works(&self) -> bool {
        self.works.live_since().is_none() && self.works.values().is_empty()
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
            operations: self.operations.values(),
            published_authorities: self
                .authorities
                .values()
                .iter()
                .flat_map(|all| all.to_vec())
                .collect(),
            lacks_works: self.lacks_works(),
            propagation_problems: self.propagation.problems(),
            ..Snapshot::default()
        };
        if let Some(sets) = &self.bound_sets {
            let sets: Vec<_> = sets.iter().filter_map(|set| set.to_members().ok()).collect();
            snapshot
                .clusters
                .retain(|cluster| sets.iter().any(|set| set.include(cluster.labels())));
        } else {
            snapshot.addon_definitions = self.addon_definitions.values();
            snapshot.addons = self.addons.values();
        }
        // If only the Leases' watch is down, its old heartbeats would make healthy clusters look silent.
        if self.heartbeats.live_since().is_some() || is_hub_lost {
            self.heartbeats.each(|key, time| {
                if let Some(time) = time {
                    snapshot.heartbeats.insert(key.namespace.clone(), *time);
                }
            });
        }
        self.certificate_requests.each(|_, request| {
            let Some(OpenRequest { cluster, since, is_approved }) = request else { return };
            let times = if *is_approved {
                &mut snapshot.unsigned_since
            } else {
                &mut snapshot.recovering_since
            };
            let oldest = times.entry(cluster.clone()).or_insert(*since);
            *oldest = (*oldest).min(*since);
        });
        self.api_services.each(|_, problem| snapshot.access_problems.extend(problem.clone()));
        let shown: HashSet<_> =
            snapshot.clusters.iter().map(|cluster| cluster.name_any()).collect();
        for (key, work) in self.works.all() {
            if self.bound_sets.is_some() && !shown.contains(&key.namespace) {
                continue;
            }
            snapshot.works.entry(key.namespace).or_default().push(work);
        }
        for (key, decision) in self.decisions.all() {
            let placement = Key::new(&key.namespace, &decision.placement);
            snapshot.decisions.entry(placement).or_default().push(decision);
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

/// A certificate request that waits for the signer, or that was sent with a recovery token and waits
/// for approval.
#[derive(PartialEq)]
struct OpenRequest {
    cluster: String,
    since: Timestamp,
    is_approved: bool,
}

impl OpenRequest {
    fn read(request: &Value) -> Option<Self> {
        let cluster = json::label(request, CLUSTER_NAME_LABEL)?.to_owned();
        if let Some(since) = signing::unsigned_since(request) {
            return Some(Self { cluster, since, is_approved: true });
        }
        let is_recovery =
            recovering_cluster(request["spec"]["username"].as_str()?) == Some(&cluster);
        let is_pending = json::items(&request["status"]["conditions"]).is_empty();
        let since = json::metadata(request, "creationTimestamp").parse().ok()?;
        (is_recovery && is_pending).then_some(Self { cluster, since, is_approved: false })
    }
}
