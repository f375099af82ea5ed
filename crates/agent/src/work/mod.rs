//! Applies the hub's ManifestWorks to this cluster, keeps their objects as they should be, and
//! removes them when they are no longer wanted.
//!
//! ```text
//! ManifestWork ─► target ─► record ─► visit ─► status      `deliver`
//!              └► release what left, or everything         `release`, `evict`
//! ```

mod advice;
mod apply;
mod arrivals;
mod autoscalers;
mod cluster_owned;
mod completion;
mod contest;
mod converge;
mod decide;
mod deliver;
mod desired;
mod drift;
mod evict;
mod executor;
mod feedback;
mod flight;
mod health;
mod ignore;
mod kinds;
mod live;
mod merge;
mod propagated;
mod record;
mod release;
mod rules;
mod schema;
mod status;
mod status_size;
mod target;
mod tracker;
mod visit;
mod wanted;

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    fmt,
    sync::{Arc, Mutex},
};

use kube::{Client, ResourceExt};
use tokio::sync::Semaphore;
use towline_api::{
    work::{ManifestWork, ResourceIdentifier},
    work_status::AppliedManifestWork,
};
use towline_control::{Cache, Failure, Indexed, Key, Next, Queue, Scope, lock};

use self::{
    autoscalers::Autoscalers, drift::Drift, evict::Evictions, executor::Rights, kinds::Kinds,
    live::Watches, tracker::Tracker, wanted::Wanted,
};
use crate::{WorkOptions, events::Events, session::Session};

const WORKERS: usize = 16;

/// A work, of this hub or of a former one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct WorkId {
    hub_hash: String,
    name: String,
}

impl fmt::Display for WorkId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

type Trackers = BTreeMap<ResourceIdentifier, Tracker>;

struct Delivery<'a> {
    options: &'a WorkOptions,
    local: &'a Client,
    cluster: &'a str,
    events: &'a Events,
    hub_hash: String,
    /// What we write as a record's `agentID` first, then what we may have written before.
    agent_ids: Vec<String>,
    /// Where this agent keeps its identity. It tells two agents on one cluster apart.
    home: Key,
    queue: Queue<WorkId>,
    works: Cache<ManifestWork>,
    records: Cache<AppliedManifestWork>,
    records_by_stamp: Indexed<String, AppliedManifestWork>,
    wanted: Wanted,
    autoscalers: Arc<Autoscalers>,
    pod_watches: Arc<Semaphore>,
    kinds: Kinds,
    watches: Watches,
    rights: Rights,
    evictions: Evictions,
    trackers: Mutex<HashMap<WorkId, Trackers>>,
}

pub(crate) async fn run(session: &Session<'_>) -> Infallible {
    let identity = session.identity.borrow().clone();
    let queue = Queue::default();
    let works = Cache::of(&session.hub, Scope::namespace(&session.name));
    queue.set_object_of({
        let (objects, cluster) = (works.objects().clone(), session.name.clone());
        move |id: &WorkId| Some((objects.clone(), Key::new(&cluster, &id.name)))
    });
    arrivals::time(&works);
    Drift::declare();
    let record_ids = session.options.work.record_ids.iter().chain(&session.options.agent_id);
    let records = Cache::<AppliedManifestWork>::of(session.local, Scope::default());
    let wanted = Wanted::index(&works);
    let wake_works_listing = {
        let (wanted, queue, hub_hash) = (wanted.clone(), queue.clone(), identity.hub_hash.clone());
        move |kind: &str, object: &Key| {
            for name in wanted.works_listing(kind, object) {
                queue.add(WorkId { hub_hash: hub_hash.clone(), name });
            }
        }
    };
    let delivery = Delivery {
        options: &session.options.work,
        local: session.local,
        cluster: &session.name,
        events: &session.events,
        agent_ids: record_ids
            .cloned()
            .chain([identity.hub_hash.clone()])
            .chain(identity.former_hubs)
            .collect(),
        hub_hash: identity.hub_hash,
        home: Key::new(&session.options.namespace, &session.options.identity_secret),
        records_by_stamp: Indexed::new(records.clone(), |_, record| {
            desired::stamp_key(&record.name_any())
        }),
        autoscalers: Arc::new(Autoscalers::new(session.local, wake_works_listing)),
        pod_watches: Arc::new(Semaphore::new(health::MAX_POD_WATCHES)),
        kinds: Kinds::new(session.local),
        watches: Watches::new(session.local, &queue),
        rights: Rights::new(session.local),
        evictions: Evictions::new(&works),
        trackers: Mutex::default(),
        queue,
        works,
        records,
        wanted,
    };
    // The hub would let an open watch run on. What we know stays, so drift is still repaired.
    let obey_denial = async {
        loop {
            session.until(|cluster| session.is_shut_out(cluster)).await;
            delivery.works.suspend(true);
            session.until(|cluster| session.is_member(cluster)).await;
            delivery.works.suspend(false);
        }
    };
    tokio::select! {
        never = delivery.run() => never,
        never = obey_denial => never,
    }
}

impl Delivery<'_> {
    async fn run(&self) -> Infallible {
        let (queue, hub_hash) = (self.queue.clone(), self.hub_hash.clone());
        self.works.on_change(move |key, _, _| {
            queue.add(WorkId { hub_hash: hub_hash.clone(), name: key.name.clone() })
        });
        let queue = self.queue.clone();
        self.records.on_change(move |_, old, new| {
            new.or(old).map(record::work_of).into_iter().for_each(|id| queue.add(id))
        });
        tokio::join!(self.works.synced(), self.records.synced());

        // Statuses are not sent while the hub is away, so its return is an event for every work.
        let on_return = async {
            let mut health = self.works.health();
            while health.changed().await.is_ok() {
                if self.evictions.note_reachable(self.works.live_since().is_some()) {
                    self.wake(|_| true);
                }
            }
            std::future::pending().await
        };
        let on_new_rights = async {
            loop {
                self.rights.changed().await;
                self.wake(|work| work.spec.executor.is_some());
            }
        };
        self.evictions.note_reachable(self.works.live_since().is_some());
        tokio::select! {
            never = self.queue.run("work", WORKERS, async |id| self.reconcile(&id).await) => never,
            never = on_return => never,
            never = on_new_rights => never,
        }
    }

    fn wake(&self, is_concerned: impl Fn(&ManifestWork) -> bool) {
        for (key, _) in self.works.all().into_iter().filter(|(_, work)| is_concerned(work)) {
            self.queue.add(WorkId { hub_hash: self.hub_hash.clone(), name: key.name });
        }
    }

    async fn reconcile(&self, id: &WorkId) -> Result<Next, Failure> {
        let mut trackers = lock(&self.trackers).remove(id).unwrap_or_default();
        let outcome = self.step(id, &mut trackers).await;
        trackers.retain(|_, tracker| !tracker.is_idle());
        if !trackers.is_empty() {
            lock(&self.trackers).insert(id.clone(), trackers);
        }
        outcome
    }

    async fn step(&self, id: &WorkId, trackers: &mut Trackers) -> Result<Next, Failure> {
        let (work_key, is_our_hub) =
            (Key::new(self.cluster, &id.name), id.hub_hash == self.hub_hash);
        let work = self.works.get(&work_key).filter(|_| is_our_hub);
        let record = self.record_of(id);
        if work.is_some() {
            self.evictions.cancel(id);
        }
        let is_going = |metadata: &kube::api::ObjectMeta| metadata.deletion_timestamp.is_some();
        match (work, record) {
            (Some(work), record) if is_going(&work.metadata) => {
                self.withdraw(id, &work, record, trackers).await
            }
            (Some(work), Some(record)) if is_going(&record.metadata) => {
                self.discard(id, &record, Some(&work), trackers).await.map(|left| left.next())
            }
            (Some(work), record) => self.deliver(id, &work, record, trackers).await,
            // The work exists, but we cannot read it.
            (None, _) if is_our_hub && !self.works.is_absent(&work_key) => Ok(Next::Idle),
            (None, Some(record)) if self.may_evict(&record) => {
                self.evict(id, &record, trackers).await
            }
            (None, _) => {
                trackers.clear();
                self.evictions.cancel(id);
                self.watches.follow(id, []);
                Ok(Next::Idle)
            }
        }
    }
}
