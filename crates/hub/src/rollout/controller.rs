use std::{
    collections::{BTreeMap, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::ResourceExt;
use towline_api::{
    application::{APPLICATION_LABEL, ON_DELETE_ANNOTATION},
    cluster::{AVAILABLE, ClusterPhase, ManagedCluster},
    names::is_label_value,
    replica_set::{CascadePolicy, ManifestWorkReplicaSet},
};
use towline_control::{
    Cache, Controller, Failure, Indexed, Key, Next, ObjectRef, Outcome, Queue, Step, Unfinished,
    Watches, lock,
};
use towline_schedule::placement::labels;

use super::{
    application::{
        bundles::Bundles,
        dependencies::{self, Dependencies},
        inputs::InputsByCluster,
        placement,
        prepare::{Applications, Rendering},
        withdrawal, works,
    },
    blocked::Blocked,
    health_scripts::{self, HealthScripts},
    history::History,
    parts::sum::{self, Summed},
    plan::{self, Member, Plan, Snapshot, Write},
    status::StatusWriter,
    targets::{self, Target},
    template,
    unwritable::{Unwritable, UnwritableByRollout},
    work::{self, Work},
};
use crate::{
    fleet::Fleet,
    placement::decision,
    work::{
        health_rules, names,
        writer::{SpecPatch, WorkUpdate, WorkWriter},
    },
};

const WHILE_SCRIPTS_ARE_UNKNOWN: std::time::Duration = std::time::Duration::from_secs(60);
const FINALIZER: &str = "work.open-cluster-management.io/manifest-work-cleanup";
const CONCURRENT_WRITES: usize = 32;
/// Every work's report brings a reconcile of all of them, so a rollout pauses this long for each.
const PAUSE_PER_WORK: Duration = Duration::from_micros(250);

pub(super) struct RolloutController<'a> {
    fleet: &'a Fleet,
    queue: Queue<Key>,
    replica_sets: Cache<ManifestWorkReplicaSet>,
    writer: &'a WorkWriter<Work>,
    /// By their replica set.
    works: &'a Indexed<Key, Work>,
    history: &'a History,
    applications: Applications<'a>,
    unwritable: UnwritableByRollout,
    /// The rollouts with a cluster that cannot be given the template, such as one that is not accepted.
    hindered: Arc<Mutex<HashSet<Key>>>,
}

impl<'a> RolloutController<'a> {
    pub(super) fn new(
        fleet: &'a Fleet,
        replica_sets: &Cache<ManifestWorkReplicaSet>,
        writer: &'a WorkWriter<Work>,
        works: &'a Indexed<Key, Work>,
        history: &'a History,
        bundles: &Bundles,
    ) -> Self {
        let queue = Queue::default();
        Self {
            applications: Applications::new(fleet, replica_sets, bundles, &queue),
            fleet,
            queue,
            replica_sets: replica_sets.clone(),
            writer,
            works,
            history,
            unwritable: UnwritableByRollout::default(),
            hindered: Arc::default(),
        }
    }
}

impl Controller for RolloutController<'_> {
    type Key = Key;
    const NAME: &'static str = "rollout";

    fn watches(&self) -> Watches<Key> {
        let watches = Watches::with_queue(&self.queue)
            .map_ignoring_status(&self.replica_sets, Key::clone)
            .map(&self.works.cache, |key, work| [work::replica_set_of(key, work)])
            .reads(self.history.cache())
            .reads(self.fleet.sets())
            .reads(self.fleet.bindings());

        // It is not declared, since a hub with an earlier release's rights must run without it.
        let replica_sets = self.replica_sets.clone();
        let queue = self.queue.clone();
        self.fleet.customizations().on_later_change(move |_, old, new| {
            if old.map(|it| &it.spec) != new.map(|it| &it.spec) {
                replica_sets.each(|key, _| queue.add(key.clone()));
            }
        });

        let replica_sets = self.replica_sets.clone();
        let watches = watches.on_change(self.fleet.placements(), move |queue, key, _, _| {
            queue.add_all(users_of(&replica_sets, key));
        });

        let replica_sets = self.replica_sets.clone();
        let watches =
            watches.on_change(&self.fleet.decisions().cache, move |queue, key, old, new| {
                for stored in old.into_iter().chain(new) {
                    queue.add_all(users_of(&replica_sets, &decision::placement_of(key, stored)));
                }
            });

        let replica_sets = self.replica_sets.clone();
        let works = self.works.cache.clone();
        let hindered = self.hindered.clone();
        watches.on_change(self.fleet.clusters(), move |queue, cluster, old, new| {
            let is_accepted = |cluster: &ManagedCluster| cluster.spec.hub_accepts_client;
            match (old.map(is_accepted), new.map(is_accepted)) {
                (Some(false), Some(true)) => queue.add_all(lock(&hindered).iter().cloned()),
                (Some(true), Some(false)) => replica_sets.each(|key, _| queue.add(key.clone())),
                _ => {}
            }
            let is_set_aside =
                |cluster: &ManagedCluster| (cluster.pause().is_some(), cluster.is_cordoned());
            if old.zip(new).is_some_and(|(old, new)| is_set_aside(old) != is_set_aside(new)) {
                replica_sets.each(|key, _| queue.add(key.clone()));
            }
            let state = |cluster: &ManagedCluster| {
                let conditions = cluster.status.as_ref().map(|status| &status.conditions);
                let available = conditions.and_then(|all| all.status(AVAILABLE));
                (is_accepted(cluster), available, cluster.answers_queries())
            };
            if old.map(state) != new.map(state) {
                for (key, work) in works.in_namespace(&cluster.name) {
                    queue.add(work::replica_set_of(&key, &work));
                }
            }
        })
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(replica_set) = self.replica_sets.get(key) else {
            self.unwritable.forget(key);
            lock(&self.hindered).remove(key);
            self.applications.forget(key);
            self.queue.add_all(dependencies::dependents_of(&self.replica_sets, key));
            return Ok(Next::Idle);
        };
        if replica_set.metadata.deletion_timestamp.is_some() {
            return self.remove(&replica_set).await;
        }
        let held = self.replica_sets.set_finalizer(&replica_set, FINALIZER, true).await;
        let replica_set = held.step("add its finalizer")?;

        let mut status = StatusWriter::new(&replica_set, Timestamp::now());
        let outcome = match self.prepare(&replica_set).await {
            Ok(prepared) => self.roll_out(&replica_set, &prepared, &mut status).await,
            Err(blocked) => {
                status.blocked(&blocked);
                Err(blocked.into())
            }
        };
        let old = replica_set.status.as_ref();
        let written = self.replica_sets.patch_status(&replica_set, old, status.status()).await;
        written.step("update its status")?;
        if let Some(event) = status.event_since(old) {
            event.record_on(&self.replica_sets.object_ref(key));
        }
        outcome
    }

    fn object(&self, key: &Key) -> Option<ObjectRef> {
        Some(self.replica_sets.object_ref(key))
    }

    fn pause_after(&self, key: &Key) -> Duration {
        PAUSE_PER_WORK * self.works.count(key).try_into().unwrap_or(0)
    }
}

/// The replica sets that refer to a Placement.
fn users_of(replica_sets: &Cache<ManifestWorkReplicaSet>, placement: &Key) -> Vec<Key> {
    let mut users = replica_sets.in_namespace(&placement.namespace);
    users.retain(|(_, set)| set.spec.placement_refs.iter().any(|it| it.name == placement.name));
    users.into_iter().map(|(key, _)| key).collect()
}

struct Prepared {
    /// The template's digest.
    template: String,
    revision: Key,
    targets: Vec<Target>,
    /// Nothing for a rollout whose works are plain copies of its template.
    application: Option<Rendering>,
    /// Nothing while the customizations cannot be read.
    scripts: Option<HealthScripts>,
}

/// What the failed writes of one reconcile come to.
#[derive(Default)]
struct WriteFailures {
    /// Those that the plan has already counted, and that the status names as failed clusters.
    known: Vec<Failure>,
    new: Vec<Failure>,
}

impl RolloutController<'_> {
    /// Checks the replica set, records its template, and reads its Placements.
    async fn prepare(&self, replica_set: &ManifestWorkReplicaSet) -> Result<Prepared, Blocked> {
        let key = Key::of(replica_set);
        if !is_label_value(&names::rollout_label(&key)) {
            return Err(Blocked::NameTooLong);
        }
        let template = template::checked_digest(replica_set)?;
        let recorded = self.history.record(replica_set, &template).await;
        let revision = recorded.map_err(Blocked::Request)?;
        placement::keep_in_step(self.fleet.placements(), replica_set).await?;
        let targets =
            targets::of(replica_set, |name| self.fleet.decided(&Key::new(&key.namespace, name)))?;
        let clusters = targets.iter().flat_map(|target| target.groups.values().flatten());
        let has_parts = self
            .works
            .of(&key)
            .iter()
            .any(|(_, work)| work.note.part.is_some_and(|part| part.index > 0));
        let application = self.applications.prepare(replica_set, clusters, has_parts).await?;
        let kinds = || {
            let bundled = self.applications.bundled_kinds(replica_set);
            let manifests = &replica_set.spec.manifest_work_template.workload.manifests;
            bundled.unwrap_or_else(|| health_scripts::kinds_of(manifests))
        };
        let customizations = self.fleet.customizations();
        let is_known = customizations.is_current().await;
        let scripts = is_known.then(|| HealthScripts::new(&customizations.values(), kinds));
        Ok(Prepared { template, revision, targets, application, scripts })
    }

    async fn roll_out(
        &self,
        replica_set: &ManifestWorkReplicaSet,
        prepared: &Prepared,
        status: &mut StatusWriter,
    ) -> Outcome {
        let Prepared { template, revision, targets, application, scripts } = prepared;
        let key = Key::of(replica_set);
        let sets = self.fleet.sets_of(&key.namespace);
        let sets: Vec<_> = sets.iter().filter_map(|set| set.to_members().ok()).collect();
        let member = |name: &str| {
            let cluster = self.fleet.clusters().get(&Key::global(name));
            let is_in_set = |cluster: &Arc<_>| sets.iter().any(|set| set.include(labels(cluster)));
            Member { is_allowed: cluster.as_ref().is_some_and(is_in_set), cluster }
        };
        let mut unwritable = self.unwritable.get(&key, template);
        let overrides = application.as_ref().and_then(|it| it.overrides_digest.as_deref());
        let is_proven = self.history.is_proven(revision, overrides);
        let dependencies = Dependencies::of(replica_set, &self.replica_sets, self.works);
        let no_inputs = InputsByCluster::new();
        let snapshot = Snapshot {
            replica_set,
            template,
            is_proven,
            unwritable: &unwritable,
            member: &member,
            inputs: application.as_ref().map_or(&no_inputs, |it| &it.inputs),
            recipe: application.as_ref().map_or("", |it| &it.recipe_digest),
            scripts: scripts.as_ref(),
            awaited: &|cluster| dependencies.awaited_on(cluster),
            now: Timestamp::now(),
        };
        let Summed { works, superseded } = sum::by_cluster(self.works.of(&key));
        let plan = plan::plan(&snapshot, targets, works);
        self.queue.add_all(dependencies::dependents_of(&self.replica_sets, &key));
        if plan.progress.iter().any(|progress| !progress.hindered.is_empty()) {
            lock(&self.hindered).insert(key.clone());
        } else {
            lock(&self.hindered).remove(&key);
        }

        let mut failures = self.write_works(replica_set, prepared, &plan, &mut unwritable).await?;
        self.unwritable.set(&key, template, unwritable);
        failures.new.extend(self.delete_works(&plan.deletions, None).await);
        for (key, work) in &superseded {
            failures.new.extend(self.writer.delete(key, &work.meta).await.err());
        }
        for cluster in &plan.forbidden {
            let cause = "it is in no cluster set that is bound to this namespace";
            failures.new.push(Failure::new(&format!("deliver to {cluster}"), cause));
        }
        if !is_proven && plan.is_complete() {
            failures.new.extend(self.history.prove(revision, overrides).await.err());
        }
        status.progress(&plan.progress, self.history.number(revision), &failures.new);
        match failures.new.into_iter().chain(failures.known).next() {
            Some(failure) => Err(failure.into()),
            // A watch that recovers with nothing new gives no event.
            None if scripts.is_none() => {
                Ok(Next::at(plan.wake).min(Next::After(WHILE_SCRIPTS_ARE_UNKNOWN)))
            }
            None => Ok(Next::at(plan.wake)),
        }
    }

    /// One cluster's failure holds up no other's work. A cluster stays in `unwritable` until it has
    /// its work or is no longer chosen.
    async fn write_works(
        &self,
        replica_set: &ManifestWorkReplicaSet,
        Prepared { application, scripts, .. }: &Prepared,
        plan: &Plan<'_>,
        unwritable: &mut Unwritable,
    ) -> Result<WriteFailures, Failure> {
        let scripts_of = |write: &Write| {
            scripts.as_ref().map_or(&[][..], |scripts| scripts.configs_for(&write.note.scripts))
        };
        // There is one for the agents that run scripts, and one for the others.
        let mut specs = BTreeMap::new();
        for write in plan.writes.iter().filter(|write| write.with_spec && application.is_none()) {
            if !specs.contains_key(&write.note.scripts) {
                let mut spec = health_rules::with_rules(&replica_set.spec.manifest_work_template);
                spec.manifest_configs.extend_from_slice(scripts_of(write));
                specs.insert(&write.note.scripts, SpecPatch::new(&spec).step("read its template")?);
            }
        }
        let write = async |write: &Write| {
            if let Some(application) = application.as_ref().filter(|_| write.with_spec) {
                let scripts = scripts_of(write);
                return works::write(self.writer, replica_set, application, scripts, write).await;
            }
            let spec = specs.get(&write.note.scripts).filter(|_| write.with_spec);
            let update = WorkUpdate { labels: &write.labels, note: &write.note, spec };
            let stored = write.stored.as_ref().map(|work| &work.meta);
            self.writer.write(&write.key, stored, &update).await
        };
        let results: Vec<_> =
            stream::iter(&plan.writes).map(write).buffered(CONCURRENT_WRITES).collect().await;

        unwritable.retain(|cluster, _| plan.is_hindered(cluster));
        let mut failures = WriteFailures::default();
        for (Write { key, .. }, result) in plan.writes.iter().zip(results) {
            let Err(error) = result else { continue };
            let is_lasting = error.is_lasting();
            let failure = error.into_failure(key);
            if is_lasting {
                unwritable.insert(key.namespace.clone(), format!("The hub {failure}"));
            }
            if is_lasting && plan.is_hindered(&key.namespace) {
                failures.known.push(failure);
            } else {
                failures.new.push(failure);
            }
        }
        Ok(failures)
    }

    async fn delete_works(&self, works: &[(Key, Arc<Work>)], policy: Option<&str>) -> Vec<Failure> {
        let delete = async |(key, work): &(Key, Arc<Work>)| {
            let is_reachable =
                is_reachable(self.fleet.clusters().get(&Key::global(&key.namespace)));
            withdrawal::take_next_step(self.writer, key, work, policy, is_reachable).await
        };
        let results: Vec<_> =
            stream::iter(works).map(delete).buffered(CONCURRENT_WRITES).collect().await;
        results.into_iter().filter_map(Result::err).collect()
    }

    async fn remove(&self, replica_set: &Arc<ManifestWorkReplicaSet>) -> Outcome {
        let key = Key::of(&**replica_set);
        let cluster = |work: &Key| self.fleet.clusters().get(&Key::global(&work.namespace));
        let Summed { mut works, superseded } = sum::by_cluster(self.works.of(&key));
        works.extend(superseded);
        works.retain(|(key, work)| plan::may_delete(work, cluster(key).as_deref()));
        let policy = replica_set.annotations().get(ON_DELETE_ANNOTATION);
        if let Some(failure) =
            self.delete_works(&works, policy.map(String::as_str)).await.into_iter().next()
        {
            return Err(failure.into());
        }

        let is_foreground = replica_set.spec.cascade_deletion_policy == CascadePolicy::Foreground;
        let is_application = replica_set.labels().contains_key(APPLICATION_LABEL);
        let after = self.works.of(&key);
        let holds_it_up = |(key, work): &&(Key, Arc<Work>)| {
            let has_steps_left = (work.note.part.is_some() || policy.is_some())
                && plan::may_delete(work, cluster(key).as_deref());
            // A shop that is offline deletes the application when it returns, and the name is free meanwhile.
            has_steps_left || (is_foreground && (!is_application || is_reachable(cluster(key))))
        };
        let remaining: BTreeMap<_, _> = after
            .iter()
            .filter(holds_it_up)
            .map(|(key, work)| (&*key.namespace, &**work))
            .collect();
        if remaining.is_empty() {
            let released = self.replica_sets.set_finalizer(replica_set, FINALIZER, false).await;
            released.step("remove its finalizer")?;
            return Ok(Next::Idle);
        }
        if is_application {
            let mut status = StatusWriter::new(replica_set, Timestamp::now());
            status.deleting(&remaining);
            let written = self
                .replica_sets
                .patch_status(replica_set, replica_set.status.as_ref(), status.status())
                .await;
            written.step("update its status")?;
        }
        Err(Unfinished::waiting("DeletingWorks", "it waits for its works to go"))
    }
}

fn is_reachable(cluster: Option<Arc<ManagedCluster>>) -> bool {
    cluster.is_some_and(|cluster| cluster.phase() == ClusterPhase::Available)
}
