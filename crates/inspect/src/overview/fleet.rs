//! The watches behind an overview.

use std::{
    cell::Cell,
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    sync::Arc,
};

use jiff::Timestamp;
use k8s_openapi::api::{certificates::v1::CertificateSigningRequest, coordination::v1::Lease};
use kube::Client;
use serde_json::Value;
use tokio::sync::watch;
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
use towline_control::{Cache, Failure, Health, Key, Objects, Scope, Step, json};
use towline_hub::Page;

use super::{
    Overview,
    presence::{heartbeats, last_renewal},
    work::Reported,
};

pub struct Fleet {
    clusters: Cache<ManagedCluster>,
    heartbeats: Cache<Option<Timestamp>>,
    works: Cache<Reported>,
    rollouts: Cache<ManifestWorkReplicaSet>,
    placements: Cache<Placement>,
    pages: Cache<Page>,
    bindings: [Cache<Option<Condition>>; 2],
    /// For each certificate request that waits for the signer, its cluster and its approval's time.
    unsigned: Cache<Option<(String, Timestamp)>>,
    /// Each watch but the clusters' and the requests', which only add to a cluster's note.
    sources: Vec<Source>,
    lost_at: Cell<Option<Timestamp>>,
}

struct Source {
    plural: String,
    health: watch::Receiver<Health>,
    /// Why it was given up.
    refusal: Option<RequestError>,
}

impl Source {
    /// Waits for the first list. Gives up on a kind that the hub lacks or forbids.
    async fn of<T: PartialEq + Send + Sync + 'static>(cache: &Cache<T>) -> Self {
        cache.is_current().await;
        let mut source = Self {
            plural: cache.objects().plural().to_owned(),
            health: cache.health(),
            refusal: None,
        };
        source.refusal = source.failure().filter(|error| matches!(error.code(), Some(403 | 404)));
        cache.suspend(source.refusal.is_some());
        source
    }

    fn failure(&self) -> Option<RequestError> {
        match &*self.health.borrow() {
            Health::Failing(error) => Some(error.clone()),
            _ => None,
        }
    }

    /// A hub that is lost as a whole is reported once, and not here.
    fn gap(&self, is_hub_lost: bool) -> Option<String> {
        let (how, error) = match &self.refusal {
            Some(error) => ("left out", error.clone()),
            None => ("missing or out of date", self.failure().filter(|_| !is_hub_lost)?),
        };
        (!error.is_not_found()).then(|| format!("Its {} are {how}: {error}", self.plural))
    }
}

#[derive(Default)]
pub(super) struct Facts {
    pub(super) clusters: Vec<Arc<ManagedCluster>>,
    pub(super) heartbeats: HashMap<String, Timestamp>,
    /// When each cluster's oldest unsigned request was approved.
    pub(super) unsigned: HashMap<String, Timestamp>,
    /// By cluster.
    pub(super) works: HashMap<String, Vec<Arc<Reported>>>,
    pub(super) rollouts: Vec<Arc<ManifestWorkReplicaSet>>,
    pub(super) placements: Vec<Arc<Placement>>,
    /// By Placement.
    pub(super) pages: BTreeMap<Key, Vec<Arc<Page>>>,
    pub(super) unscheduled: Vec<(Key, Condition)>,
    pub(super) unread: Vec<String>,
}

impl Facts {
    pub(super) fn is_unsigned(&self, cluster: &str, now: Timestamp) -> bool {
        self.unsigned.get(cluster).is_some_and(|approved| signing::is_overdue(*approved, now))
    }
}

impl Fleet {
    /// Only the clusters must be readable. The overview names any other kind that isn't.
    pub async fn watch(client: &Client) -> Result<Self, Failure> {
        let all = Scope::default;

        let bindings = [
            Objects::of::<ResourceBinding>(client),
            towline_hub::global_kind::<ResourceBinding>().objects(client),
        ];
        let mut fleet = Self {
            clusters: Cache::typed_partial(Objects::of::<ManagedCluster>(client), all()),
            heartbeats: Cache::start(Objects::of::<Lease>(client), heartbeats(), |lease| {
                Some(last_renewal(&lease))
            }),
            works: Cache::start_partial(Objects::of::<ManifestWork>(client), all(), Reported::read),
            rollouts: Cache::of(client, all()),
            placements: Cache::of(client, all()),
            pages: Cache::start(Objects::of::<PlacementDecision>(client), all(), Page::read),
            bindings: bindings
                .map(|objects| Cache::start(objects, all(), |binding| Some(refusal(binding)))),
            unsigned: Cache::start(
                Objects::of::<CertificateSigningRequest>(client),
                Scope::labels(format!("{CLUSTER_NAME_LABEL},!{ADDON_NAME_LABEL}")),
                |request| Some(unsigned(&request)),
            ),
            sources: Vec::new(),
            lost_at: Cell::new(None),
        };
        if !fleet.clusters.is_current().await
            && let Health::Failing(error) = fleet.clusters.health().borrow().clone()
        {
            return Err(error).step("watch the clusters");
        }
        let sources = tokio::join!(
            Source::of(&fleet.heartbeats),
            Source::of(&fleet.works),
            Source::of(&fleet.rollouts),
            Source::of(&fleet.placements),
            Source::of(&fleet.pages),
            Source::of(&fleet.bindings[0]),
            Source::of(&fleet.bindings[1]),
        );
        fleet.sources = <[_; 7]>::from(sources).into();
        Source::of(&fleet.unsigned).await;
        Ok(fleet)
    }

    /// Notes when the hub is lost, so that its clusters don't seem to fall silent.
    pub(crate) async fn follow(&self) -> Infallible {
        let mut health = self.clusters.health();
        while health.changed().await.is_ok() {
            let is_lost = self.clusters.live_since().is_none();
            self.lost_at.set(is_lost.then(|| self.lost_at.get().unwrap_or_else(Timestamp::now)));
        }
        std::future::pending().await
    }

    /// Since when, and why.
    pub(crate) fn loss(&self) -> Option<(Timestamp, String)> {
        match &*self.clusters.health().borrow() {
            Health::Failing(error) => Some((self.lost_at.get()?, error.to_string())),
            _ => None,
        }
    }

    pub(crate) fn placement(&self, key: &Key) -> Option<Arc<Placement>> {
        self.placements.get(key)
    }

    pub fn overview(&self) -> Overview {
        let mut facts = Facts {
            clusters: self.clusters.values(),
            rollouts: self.rollouts.values(),
            placements: self.placements.values(),
            unread: self
                .sources
                .iter()
                .filter_map(|source| source.gap(self.lost_at.get().is_some()))
                .collect(),
            ..Facts::default()
        };
        let gaps =
            [gap(&self.clusters), gap(&self.works), gap(&self.rollouts), gap(&self.placements)];
        facts.unread.extend(gaps.into_iter().flatten());
        // A watch that is behind the others would show heartbeats that have only seemed to stop.
        if self.heartbeats.live_since().is_some() || self.lost_at.get().is_some() {
            self.heartbeats.each(|key, time| {
                facts.heartbeats.extend(time.map(|time| (key.namespace.clone(), time)))
            });
        }
        self.unsigned.each(|_, request| {
            if let Some((cluster, approved)) = request {
                let oldest = facts.unsigned.entry(cluster.clone()).or_insert(*approved);
                *oldest = (*oldest).min(*approved);
            }
        });
        for (key, work) in self.works.all() {
            facts.works.entry(key.namespace).or_default().push(work);
        }
        for (key, page) in self.pages.all() {
            facts.pages.entry(Key::new(&key.namespace, &page.placement)).or_default().push(page);
        }
        for cache in &self.bindings {
            cache.each(|key, refusal| {
                facts.unscheduled.extend(refusal.clone().map(|refusal| (key.clone(), refusal)))
            });
        }
        Overview::of(&facts, self.lost_at.get().unwrap_or_else(Timestamp::now))
    }
}

/// The hub and the agents cannot read these objects either.
fn gap<T: PartialEq + Send + Sync + 'static>(cache: &Cache<T>) -> Option<String> {
    let unreadable = cache.unreadable();
    let ((key, why), others) = unreadable.split_first()?;
    let first = format!("Of its {}, {key} cannot be used: {why}.", cache.objects().plural());
    Some(match others.len() {
        0 => first,
        others => format!("{first} Nor can {others} more."),
    })
}

fn unsigned(request: &Value) -> Option<(String, Timestamp)> {
    let approved = signing::unsigned_since(request)?;
    Some((json::label(request, CLUSTER_NAME_LABEL)?.to_owned(), approved))
}

fn refusal(binding: Value) -> Option<Condition> {
    let mut conditions = json::items(&binding["status"]["conditions"]).iter();
    serde_json::from_value(
        conditions
            .find(|c| (c["type"] == SCHEDULED && c["status"] == "False") || c["type"] == NOT_SENT)?
            .clone(),
    )
    .ok()
}
