//! Decides which unreachable clusters Placements may let go. Until it has, they keep them.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    convert::Infallible,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::Value;
use towline_api::{
    cluster::{AVAILABLE, JOINED, ManagedCluster},
    names::CLUSTER_LEASE,
};
use towline_control::{Failure, Key, Next, Objects, Queue, Scope, Step, json, lock};
use towline_schedule::{
    outage::{self, Sighting, Standing, TOGETHER},
    placement::{name, unreachable_addons},
};

use crate::{fleet::Fleet, registration::was_accepted};

/// Lets the rest of a wave arrive before its first cluster is judged.
const SETTLE: Duration = Duration::from_secs(3);
const WHILE_RECENT: Duration = Duration::from_secs(10);
/// A healthy agent is silent for at most one and a quarter lease durations.
const SILENT_LEASES: u32 = 2;
/// The time that an agent has to report after a denial, and that add-ons have after any hold.
const TO_REPORT: Duration = Duration::from_secs(600);

/// Why a Placement keeps a cluster that it would otherwise drop.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hold {
    Outage,
    /// The cluster is denied, or on its way back from a denial or an outage.
    Awaited,
}

/// When something last happened to each cluster.
#[derive(Clone, Default)]
struct Times(Arc<Mutex<HashMap<String, Instant>>>);

impl Times {
    fn note(&self, cluster: &str) {
        lock(&self.0).insert(cluster.to_owned(), Instant::now());
    }

    fn forget(&self, cluster: &str) {
        lock(&self.0).remove(cluster);
    }

    fn is_recent(&self, cluster: &str) -> bool {
        lock(&self.0).get(cluster).is_some_and(|time| time.elapsed() < TO_REPORT)
    }
}

pub(super) struct Outages<'a> {
    fleet: &'a Fleet,
    percent: u8,
    queue: Queue<&'static str>,
    /// For each cluster, whether it was Available when its agent last said.
    was_available: Arc<Mutex<HashMap<String, bool>>>,
    /// When a cluster that was denied was accepted again.
    readmissions: Times,
    /// When a cluster that was held became reachable again.
    returns: Times,
    verdicts: Arc<Mutex<Verdicts>>,
}

/// Each cluster with the time of its taint, so that a verdict is not taken for its next outage.
#[derive(Default, PartialEq)]
struct Verdicts {
    released: HashSet<(String, Timestamp)>,
    held: BTreeSet<String>,
}

fn unreachable_since(cluster: &ManagedCluster) -> Option<Timestamp> {
    let taint = cluster.spec.taints.iter().find(|taint| taint.says_unreachable())?;
    Some(taint.time_added.as_ref().and_then(|time| time.timestamp()).unwrap_or(Timestamp::MIN))
}

/// The hub has silenced its agent, which says nothing about its workloads.
pub(super) fn is_denied(cluster: &ManagedCluster) -> bool {
    !cluster.spec.hub_accepts_client
        && cluster.metadata.deletion_timestamp.is_none()
        && was_accepted(cluster)
}

/// Whether the cluster or one of its add-ons is unreachable.
pub(super) fn is_silent(cluster: &ManagedCluster) -> bool {
    unreachable_since(cluster).is_some() || unreachable_addons(cluster).next().is_some()
}

impl<'a> Outages<'a> {
    pub(super) fn new(fleet: &'a Fleet, percent: u8) -> Self {
        let (queue, was_available) = (Queue::default(), Arc::<Mutex<HashMap<_, _>>>::default());
        let (waker, noted) = (queue.clone(), was_available.clone());
        fleet.clusters().on_change(move |key, old, new| {
            match new.map(|cluster| cluster.conditions().status(AVAILABLE)) {
                None => drop(lock(&noted).remove(&key.name)),
                Some(Some(status)) if status != towline_api::ConditionStatus::Unknown => {
                    lock(&noted).insert(key.name.clone(), status == true.into());
                }
                Some(_) => {}
            }
            if old.and_then(unreachable_since) != new.and_then(unreachable_since) {
                waker.add("fleet");
            }
        });
        let outages = Self {
            readmissions: Times::default(),
            returns: Times::default(),
            verdicts: Arc::default(),
            fleet,
            percent,
            queue,
            was_available,
        };
        outages.note_ends_of_holds();
        outages
    }

    fn note_ends_of_holds(&self) {
        let readmissions = self.readmissions.clone();
        let returns = self.returns.clone();
        let verdicts = self.verdicts.clone();
        self.fleet.clusters().on_change(move |key, old, new| {
            let Some(new) = new else {
                readmissions.forget(&key.name);
                return returns.forget(&key.name);
            };
            if old.is_some_and(is_denied) && !is_denied(new) {
                readmissions.note(&key.name);
            }
            let was_held =
                || readmissions.is_recent(&key.name) || lock(&verdicts).held.contains(&key.name);
            let is_back =
                old.and_then(unreachable_since).is_some() && unreachable_since(new).is_none();
            if is_back && was_held() {
                returns.note(&key.name);
            }
        });
    }

    /// A hub that has just started knows only whether the cluster has ever joined.
    fn counts(&self, cluster: &ManagedCluster) -> bool {
        let known = lock(&self.was_available).get(name(cluster)).copied();
        cluster.metadata.deletion_timestamp.is_none()
            && known.unwrap_or_else(|| cluster.conditions().is_true(JOINED))
    }

    pub(super) fn holds(&self, cluster: &ManagedCluster) -> bool {
        if is_denied(cluster) || self.readmissions.is_recent(name(cluster)) {
            return true;
        }
        let is_released =
            |since| lock(&self.verdicts).released.contains(&(name(cluster).to_owned(), since));
        self.percent < 100
            && unreachable_since(cluster)
                .is_some_and(|since| self.counts(cluster) && !is_released(since))
    }

    pub(super) fn has_just_returned(&self, cluster: &str) -> bool {
        self.returns.is_recent(cluster)
    }

    /// None for a cluster that is held only until it has been judged.
    pub(super) fn hold(&self, cluster: &str) -> Option<Hold> {
        if lock(&self.verdicts).held.contains(cluster) {
            return Some(Hold::Outage);
        }
        let stored = self.fleet.clusters().get(&Key::global(cluster));
        let is_awaited = stored.is_some_and(|cluster| is_denied(&cluster))
            || self.readmissions.is_recent(cluster)
            || self.returns.is_recent(cluster);
        is_awaited.then_some(Hold::Awaited)
    }

    /// Calls `changed` when a verdict does.
    pub(super) async fn run(&self, changed: impl Fn()) -> Infallible {
        let judge = async |_| {
            tokio::time::sleep(SETTLE).await;
            let (verdicts, next) = self.judge().await?;
            if *lock(&self.verdicts) != verdicts {
                if lock(&self.verdicts).held.is_empty() && !verdicts.held.is_empty() {
                    tracing::warn!(
                        "most of the fleet is unreachable; Placements keep the clusters that they have"
                    );
                }
                *lock(&self.verdicts) = verdicts;
                changed();
            }
            Ok(next)
        };
        self.queue.run("outages", 1, judge).await
    }

    async fn judge(&self) -> Result<(Verdicts, Next), Failure> {
        let mut clusters: Vec<_> = self.fleet.clusters().values();
        clusters.retain(|cluster| self.counts(cluster));
        let now = Timestamp::now();
        // One that has only just gone waits for the next round, which its event has asked for.
        let is_fresh = |since: Timestamp| {
            (0..SETTLE.as_secs() as i64).contains(&now.duration_since(since).as_secs())
        };
        let is_recent = clusters
            .iter()
            .filter_map(|cluster| unreachable_since(cluster))
            .any(|since| now.duration_since(since) < TOGETHER);
        let beats = if is_recent { self.heartbeats().await? } else { HashMap::new() };
        let sightings: Vec<_> = clusters
            .iter()
            .map(|cluster| sighting(cluster, beats.get(name(cluster)), now))
            .collect();
        let (mut verdicts, mut is_open) = (Verdicts::default(), false);
        for (cluster, is_shared) in
            clusters.iter().zip(outage::shared(&sightings, self.percent, now))
        {
            match unreachable_since(cluster) {
                Some(_) if is_shared => drop(verdicts.held.insert(name(cluster).to_owned())),
                Some(since) if is_fresh(since) => is_open = true,
                Some(since) => drop(verdicts.released.insert((name(cluster).to_owned(), since))),
                None => {}
            }
        }
        let next = match (is_open, verdicts.held.is_empty()) {
            (true, _) => Next::After(Duration::ZERO),
            (false, false) => Next::After(WHILE_RECENT),
            (false, true) => Next::Idle,
        };
        Ok((verdicts, next))
    }

    /// By each cluster's own clock. A wrong one miscounts that one cluster.
    async fn heartbeats(&self) -> Result<HashMap<String, Timestamp>, Failure> {
        let (leases, mut beats) = (Objects::of::<Lease>(&self.fleet.client), HashMap::new());
        let beat = |lease: &Value| {
            Some((
                json::metadata(lease, "namespace").to_owned(),
                lease["spec"]["renewTime"].as_str()?.parse().ok()?,
            ))
        };
        leases
            .list(&Scope::named(&Key::global(CLUSTER_LEASE)), |lease| beats.extend(beat(&lease)))
            .await
            .step("list the clusters' leases")?;
        Ok(beats)
    }
}

fn sighting(cluster: &ManagedCluster, beat: Option<&Timestamp>, now: Timestamp) -> Sighting {
    let conditions = cluster.conditions();
    let since = |type_| {
        conditions.get(type_).and_then(|condition| condition.last_transition_time.timestamp())
    };
    let patience = SignedDuration::try_from(cluster.lease_duration() * SILENT_LEASES)
        .unwrap_or(SignedDuration::MAX);
    let standing = match unreachable_since(cluster) {
        Some(since) => Standing::Unreachable { since },
        None if !conditions.is_true(AVAILABLE)
            || beat.is_some_and(|beat| now.duration_since(*beat) > patience) =>
        {
            Standing::Silent
        }
        None => Standing::Available { since: since(AVAILABLE).unwrap_or(Timestamp::MIN) },
    };
    Sighting {
        joined: cluster.metadata.creation_timestamp.as_ref().map_or(Timestamp::MIN, |time| time.0),
        standing,
    }
}
