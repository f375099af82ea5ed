//! The clients and caches that all reconciles share.

use std::sync::{Arc, atomic::AtomicBool};

use kube::Client;
use tokio::sync::Notify;
use towline_api::work::ManifestWork;
use towline_control::{Cache, Key, Scope};

use crate::{
    applied_work::{self, AppliedWorks},
    cluster::{
        autoscalers::Autoscalers, discovery::Discovery, executor::ExecutorRights, pods::PodWatches,
        watches::ObjectWatches,
    },
    events::WorkEvents,
    options::{AgentIdentity, Oversight, WorkOptions},
    plan::Snapshot,
    saved::SavedWorks,
    triggers::Triggers,
    work_id::WorkId,
    works_by_object::WorksByObject,
};

pub(crate) struct Context {
    pub(crate) options: WorkOptions,
    pub(crate) cluster_name: String,
    pub(crate) hub_hash: String,
    pub(crate) triggers: Triggers,
    pub(crate) oversight: Oversight,
    /// The hub has been away since the agent last knew whether it is paused.
    pub(crate) may_have_missed_pause: AtomicBool,
    /// A pass has parsed so much that it is worth giving the memory back.
    pub(crate) large_pass_ended: Notify,

    // On the hub.
    pub(crate) hub: Client,
    pub(crate) works: Cache<ManifestWork>,
    pub(crate) works_by_object: WorksByObject,
    pub(crate) events: WorkEvents,

    // On the managed cluster.
    pub(crate) local: Client,
    pub(crate) applied_works: AppliedWorks,
    pub(crate) autoscalers: Arc<Autoscalers>,
    pub(crate) discovery: Discovery,
    pub(crate) executor_rights: ExecutorRights,
    pub(crate) object_watches: ObjectWatches,
    pub(crate) pod_watches: PodWatches,
    pub(crate) saved_works: SavedWorks,
}

impl Context {
    pub(crate) fn new(
        hub: &Client,
        local: &Client,
        identity: AgentIdentity,
        options: &WorkOptions,
        oversight: Oversight,
    ) -> Self {
        let triggers = Triggers::default();
        let works = Cache::of(hub, Scope::namespace(&identity.cluster));
        works.avoid_large_echoes();
        let works_by_object = WorksByObject::new(&works, &identity.hub_hash);
        let on_autoscaler_change = {
            let works_by_object = works_by_object.clone();
            let triggers = triggers.clone();
            move |kind: &str, workload: &Key| {
                for work in works_by_object.find(kind, workload) {
                    triggers.queue_work(work);
                }
            }
        };
        Self {
            options: options.clone(),
            events: WorkEvents::new(hub, &identity.cluster),
            hub: hub.clone(),
            local: local.clone(),
            applied_works: AppliedWorks::new(local, &identity, options),
            autoscalers: Arc::new(Autoscalers::new(local, on_autoscaler_change)),
            discovery: Discovery::new(local),
            executor_rights: ExecutorRights::new(local),
            object_watches: ObjectWatches::new(local, &triggers),
            pod_watches: PodWatches::new(local, &triggers),
            saved_works: SavedWorks::new(&oversight.work_secrets),
            oversight,
            cluster_name: identity.cluster,
            hub_hash: identity.hub_hash,
            triggers,
            large_pass_ended: Notify::new(),
            may_have_missed_pause: AtomicBool::new(false),
            works,
            works_by_object,
        }
    }

    pub(crate) fn work_key(&self, id: &WorkId) -> Key {
        Key::new(&self.cluster_name, &id.name)
    }

    pub(crate) fn is_from_current_hub(&self, id: &WorkId) -> bool {
        id.hub_hash == self.hub_hash
    }

    pub(crate) fn snapshot(&self, id: &WorkId) -> Snapshot {
        let applied = self.applied_works.get(id);
        let may_evict =
            applied.as_ref().is_some_and(|applied| self.applied_works.may_evict(applied));
        if !self.is_from_current_hub(id) {
            return Snapshot { work: None, is_work_absent: true, applied, may_evict };
        }
        let key = self.work_key(id);
        Snapshot {
            work: self.works.get(&key),
            is_work_absent: self.works.is_absent(&key),
            applied,
            may_evict,
        }
    }

    /// The works of the current hub that have a record on the cluster.
    pub(crate) fn recorded_works(&self) -> impl Iterator<Item = WorkId> {
        let records = self.applied_works.cache().values().into_iter();
        records
            .map(|record| applied_work::work_id(&record))
            .filter(|id| self.is_from_current_hub(id))
    }

    pub(crate) fn is_hub_reachable(&self) -> bool {
        self.works.live_since().is_some()
    }
}
