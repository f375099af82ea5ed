//! The watches behind an overview.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use jiff::Timestamp;
use k8s_openapi::{
    api::{
        certificates::v1::CertificateSigningRequest, coordination::v1::Lease, core::v1::ConfigMap,
    },
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::Client;
use towline_access::installation::{leads_to_hub, why_unavailable};
use towline_api::{
    addon::ManagedClusterAddOn,
    cluster::ManagedCluster,
    names::{ADDON_NAME_LABEL, CLUSTER_NAME_LABEL, HUB_NAMESPACE},
    operation::{FleetOperation, ROOT_CA_CONFIG_MAP},
    placement::{Placement, PlacementDecision},
    replica_set::ManifestWorkReplicaSet,
    work::ManifestWork,
};
use towline_connect::certificates_by_fingerprint;
use towline_control::{Cache, Failure, Key, Objects, Scope, Step};
use towline_hub::{Decision, addon::Definition};

use super::{
    bound_sets::BoundSets,
    build,
    heartbeat::{last_renewal, lease_scope},
    hub_contact::HubContact,
    open_request::OpenRequest,
    propagation_watches::PropagationWatches,
    snapshot::Snapshot,
    summary::Overview,
    view::{HubOutage, View},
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
    bound_sets: Option<BoundSets>,
    /// Why each of the access API's APIServices is unavailable, if it is.
    api_services: Cache<Option<String>>,
    /// The watches whose failure the overview reports. A failure of the clusters' watch counts as
    /// an outage of the hub instead, and only administrators may read the other kinds.
    watches: Vec<WatchStatus>,
    /// Every watch but that of the clusters.
    all_watches: Vec<WatchStatus>,
    hub: HubContact,
}

impl Fleet {
    /// Only the clusters must be readable. The overview names any other kind that isn't.
    pub async fn watch(client: &Client) -> Result<Self, Failure> {
        Self::watch_in(client, "", None).await
    }

    /// Only the rollouts, Placements and bindings of this namespace, and the clusters that it may use.
    pub async fn watch_namespace(client: &Client, namespace: &str) -> Result<Self, Failure> {
        let sets = BoundSets::watch(client, namespace).await?;
        Self::watch_in(client, namespace, Some(sets)).await
    }

    async fn watch_in(
        client: &Client,
        namespace: &str,
        bound_sets: Option<BoundSets>,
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
            all_watches: Vec::new(),
            hub: HubContact::new(client),
        };
        // A kind that the hub lacks is given up at once, and not retried while the clusters are listed.
        let (_, watches) = tokio::try_join!(fleet.wait_for_clusters(), async {
            Ok(fleet.wait_for_other_kinds().await)
        })?;
        (fleet.watches, fleet.all_watches) = watches;
        Ok(fleet)
    }

    async fn wait_for_clusters(&self) -> Result<(), Failure> {
        self.clusters.check_current().await.step("watch the clusters")
    }

    /// Returns the watches whose failure is a trouble, and all watches.
    async fn wait_for_other_kinds(&self) -> (Vec<WatchStatus>, Vec<WatchStatus>) {
        let reported = async {
            tokio::join!(
                WatchStatus::after_first_list(&self.heartbeats),
                WatchStatus::after_first_list(&self.works),
                WatchStatus::after_first_list(&self.rollouts),
                WatchStatus::after_first_list(&self.placements),
                WatchStatus::after_first_list(&self.decisions),
            )
        };
        let of_administrators = async {
            tokio::join!(
                WatchStatus::after_first_list(&self.certificate_requests),
                WatchStatus::after_first_list(&self.api_services),
                WatchStatus::after_first_list(&self.operations),
                WatchStatus::after_first_list(&self.addon_definitions),
                WatchStatus::after_first_list(&self.addons),
                WatchStatus::after_first_list(&self.authorities),
            )
        };
        let (reported, (bindings, resources), others) =
            tokio::join!(reported, self.propagation.after_first_lists(), of_administrators);
        let mut reported = [&<[_; 5]>::from(reported)[..], &bindings].concat();
        let all = [&reported[..], &resources, &<[_; 6]>::from(others)].concat();

        let (forbidden, resources): (Vec<_>, Vec<_>) =
            resources.into_iter().partition(WatchStatus::is_forbidden);
        reported.extend(resources);
        if self.bound_sets.is_some() {
            // Someone who works in one namespace is not meant to read these.
            let hub_wide = ["leases", "manifestworks"];
            reported.retain(|it| it.refusal.is_none() || !hub_wide.contains(&&*it.plural));
        } else {
            // They count as one watch, so that they take one line.
            reported.extend(WatchStatus::joined(forbidden));
        }
        (reported, all)
    }

    /// Sets the flag whenever something changes, other than a heartbeat.
    pub(crate) fn flag_changes(&self, flag: &Arc<AtomicBool>) {
        flag_changes(&self.clusters, flag);
        flag_changes(&self.works, flag);
        flag_changes(&self.rollouts, flag);
        flag_changes(&self.placements, flag);
        flag_changes(&self.decisions, flag);
        flag_changes(&self.certificate_requests, flag);
        flag_changes(&self.operations, flag);
        flag_changes(&self.addon_definitions, flag);
        flag_changes(&self.addons, flag);
        flag_changes(&self.api_services, flag);
        self.propagation.caches().for_each(|cache| flag_changes(cache, flag));
    }

    pub(crate) async fn track_outages(&self) -> Infallible {
        self.hub.track(self.clusters.health()).await
    }

    pub(crate) fn hub_lost_at(&self) -> Option<Timestamp> {
        self.hub.lost_at()
    }

    fn outage(&self) -> Option<HubOutage> {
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
        !self.works.has_listed()
    }

    pub fn overview(&self) -> Overview {
        build::overview(&self.snapshot(), self.hub.time())
    }

    pub(crate) fn view(&self) -> View {
        let lost_at = self.hub_lost_at();
        let mut snapshot = self.snapshot();
        // Each page names in one line the kinds that it may not read.
        let allowed = self.watches.iter().filter(|watch| !watch.is_forbidden());
        snapshot.read_problems = self.read_problems(allowed, lost_at.is_some());
        let overview = build::overview(&snapshot, self.hub.time());
        let names = overview.clusters.iter().map(|cluster| cluster.name.clone());
        View {
            built: Instant::now(),
            cluster_places: names.zip(0..).collect(),
            outage: self.outage(),
            unread: self.all_watches.iter().filter_map(|it| it.unread(lost_at.is_some())).collect(),
            lacks_works: snapshot.lacks_works,
            operations: snapshot.current_operations(),
            addons: addons::summaries(&snapshot.addon_definitions, &snapshot.addons),
            stored_rollouts: snapshot.rollouts.into_iter().map(|it| (Key::of(&*it), it)).collect(),
            installed_addons: snapshot.addons,
            propagation: snapshot.propagation,
            overview,
        }
    }

    fn snapshot(&self) -> Snapshot {
        let is_hub_lost = self.hub_lost_at().is_some();
        let mut snapshot = Snapshot {
            clusters: self.clusters.values(),
            rollouts: self.rollouts.values(),
            placements: self.placements.values(),
            read_problems: self.read_problems(self.watches.iter(), is_hub_lost),
            operations: self.operations.values(),
            published_authorities: self
                .authorities
                .values()
                .iter()
                .flat_map(|all| all.to_vec())
                .collect(),
            lacks_works: self.lacks_works(),
            lacks_decisions: !self.decisions.has_listed(),
            hub_loss: self.hub.last_loss(),
            propagation: self.propagation.caches().flat_map(Cache::values).collect(),
            ..Snapshot::default()
        };
        if self.bound_sets.is_none() {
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
        for (key, work) in self.works.all() {
            snapshot.works.entry(key.namespace).or_default().push(work);
        }
        for (key, decision) in self.decisions.all() {
            let placement = Key::new(&key.namespace, &decision.placement);
            snapshot.decisions.entry(placement).or_default().push(decision);
        }
        if let Some(sets) = &self.bound_sets {
            sets.narrow(&mut snapshot);
        }
        snapshot
    }

    fn read_problems<'a>(
        &self,
        watches: impl Iterator<Item = &'a WatchStatus>,
        is_hub_lost: bool,
    ) -> Vec<String> {
        let mut problems: Vec<_> = watches.filter_map(|watch| watch.problem(is_hub_lost)).collect();
        problems.extend(unreadable_objects(&self.clusters));
        problems.extend(unreadable_objects(&self.works));
        problems.extend(unreadable_objects(&self.rollouts));
        problems.extend(unreadable_objects(&self.placements));
        problems
    }
}

pub(crate) fn flag_changes<T: PartialEq + Send + Sync + 'static>(
    cache: &Cache<T>,
    flag: &Arc<AtomicBool>,
) {
    let flag = flag.clone();
    cache.on_later_change(move |_, _, _| flag.store(true, Ordering::Relaxed));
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
