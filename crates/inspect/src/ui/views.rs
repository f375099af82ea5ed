//! Keeps one view of the fleet for all pages, and builds it again only when that is worth the cost.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use kube::{Client, ResourceExt};
use serde_json::Value;
use tokio::time::Instant;
use towline_api::replica_set::{
    ManifestWorkReplicaSet, PROVEN_ANNOTATION, REVISION_ANNOTATION, REVISION_OF_LABEL,
    TemplateRevision,
};
use towline_control::{Cache, Failure, Objects, Scope, json, lock};

use crate::overview::{Fleet, View, WatchStatus, flag_changes};

/// While the fleet keeps changing, building views takes at most about a quarter of the time.
const BUSY_PAUSE_FACTOR: u32 = 3;
const MAX_BUSY_PAUSE: Duration = Duration::from_secs(1);
/// Time alone changes a view too, as when a heartbeat is overdue.
const IDLE_PAUSE_FACTOR: u32 = 50;
const MIN_IDLE_PAUSE: Duration = Duration::from_secs(1);
const MAX_IDLE_PAUSE: Duration = Duration::from_secs(5);

pub(super) struct Views {
    pub(super) fleet: Fleet,
    revisions: Cache<Revision>,
    revisions_watch: WatchStatus,
    has_changed: Arc<AtomicBool>,
    latest: Mutex<Option<Built>>,
}

#[derive(PartialEq)]
struct Revision {
    owner_uid: String,
    number: u64,
    is_proven: bool,
}

impl Revision {
    fn read(revision: Value) -> Option<Self> {
        Some(Self {
            owner_uid: json::label(&revision, REVISION_OF_LABEL)?.to_owned(),
            number: json::annotation(&revision, REVISION_ANNOTATION)?.parse().ok()?,
            is_proven: json::annotation(&revision, PROVEN_ANNOTATION).is_some(),
        })
    }
}

struct Built {
    view: Arc<View>,
    took: Duration,
}

impl Views {
    pub(super) async fn watch(client: &Client, namespace: Option<&str>) -> Result<Self, Failure> {
        let scope = Scope::namespace(namespace.unwrap_or_default()).metadata_only();
        let revisions = Cache::start(
            Objects::of::<TemplateRevision>(client),
            Scope { labels: REVISION_OF_LABEL.into(), ..scope },
            Revision::read,
        );
        let fleet = match namespace {
            Some(namespace) => Fleet::watch_namespace(client, namespace).await?,
            None => Fleet::watch(client).await?,
        };
        let revisions_watch = WatchStatus::after_first_list(&revisions).await;
        let has_changed = Arc::default();
        fleet.flag_changes(&has_changed);
        flag_changes(&revisions, &has_changed);
        Ok(Self { fleet, revisions, revisions_watch, has_changed, latest: Mutex::default() })
    }

    pub(super) fn current(&self) -> Arc<View> {
        let mut latest = lock(&self.latest);
        if let Some(built) = latest.as_ref().filter(|built| !self.is_outdated(built)) {
            return built.view.clone();
        }
        // A large fleet's view is not held twice.
        *latest = None;
        self.has_changed.store(false, Ordering::Relaxed);
        let started = Instant::now();
        let mut view = self.fleet.view();
        view.unread.extend(self.revisions_watch.unread(view.outage.is_some()));
        let built = Built { view: Arc::new(view), took: started.elapsed() };
        latest.insert(built).view.clone()
    }

    fn is_outdated(&self, built: &Built) -> bool {
        let has_changed = self.has_changed.load(Ordering::Relaxed)
            || self.fleet.hub_lost_at().is_some() != built.view.outage.is_some();
        let pause = if has_changed {
            (built.took * BUSY_PAUSE_FACTOR).min(MAX_BUSY_PAUSE)
        } else {
            (built.took * IDLE_PAUSE_FACTOR).clamp(MIN_IDLE_PAUSE, MAX_IDLE_PAUSE)
        };
        built.view.built.elapsed() >= pause
    }

    /// The number of the revision whose template has this digest, unless that has been forgotten.
    pub(super) fn revision(&self, rollout: &ManifestWorkReplicaSet, digest: &str) -> Option<u64> {
        self.revisions.get(&towline_hub::revision_key(rollout, digest)).map(|it| it.number)
    }

    /// The latest revision that has been rolled out to its end, unless that is the present one. The
    /// one before the present one may be a bad revision that was undone.
    pub(super) fn revision_to_return_to(&self, rollout: &ManifestWorkReplicaSet) -> Option<u64> {
        let uid = rollout.uid()?;
        let revisions = self.revisions.in_namespace(&rollout.namespace()?);
        let proven = revisions.iter().filter(|(_, it)| it.owner_uid == uid && it.is_proven);
        let latest = proven.map(|(_, revision)| revision.number).max()?;
        (latest < self.present_revision(rollout)?).then_some(latest)
    }

    pub(super) fn present_revision(&self, rollout: &ManifestWorkReplicaSet) -> Option<u64> {
        self.revision(rollout, &towline_hub::template_digest(rollout))
    }
}
