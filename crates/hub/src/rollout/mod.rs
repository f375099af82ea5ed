//! Keeps one work for each cluster of a ManifestWorkReplicaSet's Placements, and paces their changes.
//!
//! ```text
//! decisions ─► targets ─► plan (pure) ─► works
//!                           └─► status
//! ```

pub(crate) mod health;
mod history;
mod obstacles;
mod plan;
mod status;
mod targets;
pub(crate) mod works;

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::Value;
use towline_api::{
    cluster::{AVAILABLE, ManagedCluster},
    json_limits, names,
    replica_set::{CascadePolicy, ManifestWorkReplicaSet, Phase, ReplicaSetStatus},
};
use towline_control::{Cache, Failure, Key, Next, Queue, Scope, Step, json, persist};
use towline_schedule::placement::labels;

use self::{
    history::History,
    obstacles::{Obstacles, Sorted},
    plan::{Member, Plan, Planner, Standing, owner_label},
    status::Writer,
    targets::Standstill,
    works::{Work, Works},
};
use crate::{
    fleet::Fleet,
    placement::decisions,
    work::{admission, ownership::WriteError},
};

const FINALIZER: &str = "work.open-cluster-management.io/manifest-work-cleanup";
const WORKERS: usize = 16;
const CONCURRENT_WRITES: usize = 32;
const WHILE_UNSURE: Duration = Duration::from_secs(1);
/// Every work's report brings a pass over all of them, so a pass rests this long for each.
const REST_PER_WORK: Duration = Duration::from_micros(250);

struct Rollouts<'a> {
    fleet: &'a Fleet,
    replica_sets: Cache<ManifestWorkReplicaSet>,
    works: Works,
    history: History,
    obstacles: Obstacles,
}

pub(crate) async fn run(fleet: &Fleet) -> Infallible {
    persist(|| admission::check_replica_sets_in_force(&fleet.client)).await;
    let client = &fleet.client;
    let rollouts = Rollouts {
        fleet,
        replica_sets: Cache::of(client, Scope::default()),
        works: Works::watch(client),
        history: History::watch(client),
        obstacles: Obstacles::default(),
    };
    tokio::join!(
        fleet.placements_synced(),
        rollouts.replica_sets.synced(),
        rollouts.works.0.cache.synced(),
        rollouts.history.0.cache.synced()
    );
    let queue = Queue::of(rollouts.replica_sets.objects());
    rollouts.listen(&queue);
    fleet.note_started();
    queue.run("rollout", WORKERS, async |key| rollouts.reconcile(&key).await).await
}

impl Rollouts<'_> {
    fn listen(&self, queue: &Queue<Key>) {
        let waker = queue.clone();
        self.replica_sets.on_change(move |key, old, new| {
            let outline = |set: &ManifestWorkReplicaSet| kube::api::ObjectMeta {
                resource_version: None,
                ..set.metadata.clone()
            };
            if old.map(outline) != new.map(outline) {
                waker.add(key.clone());
            }
        });
        let waker = queue.clone();
        self.works.0.cache.on_change(move |key, old, new| {
            [old, new]
                .into_iter()
                .flatten()
                .for_each(|work| waker.add(works::replica_set_of(key, work)))
        });
        let (waker, replica_sets) = (queue.clone(), self.replica_sets.clone());
        let wake_users = move |placement: &Key| {
            let users = replica_sets.in_namespace(&placement.namespace).into_iter();
            users
                .filter(|(_, set)| set.spec.placement_refs.iter().any(|r| r.name == placement.name))
                .for_each(|(key, _)| waker.add(key));
        };
        let wake = wake_users.clone();
        self.fleet.placements().on_change(move |key, _, _| wake(key));
        self.fleet.pages().cache.on_change(move |key, old, new| {
            [old, new]
                .into_iter()
                .flatten()
                .for_each(|page| wake_users(&decisions::placement_of(key, page)))
        });
        let waker = queue.clone();
        let replica_sets = self.replica_sets.clone();
        self.fleet.clusters().on_change(move |_, old, new| {
            if let Some((old, new)) = old.zip(new)
                && old.spec.hub_accepts_client != new.spec.hub_accepts_client
            {
                replica_sets.each(|key, _| waker.add(key.clone()));
            }
        });
        let (waker, works) = (queue.clone(), self.works.0.cache.clone());
        self.fleet.clusters().on_change(move |key, old, new| {
            let reach = |cluster: &ManagedCluster| {
                cluster.status.as_ref().and_then(|status| status.conditions.status(AVAILABLE))
            };
            if old.map(reach) != new.map(reach) {
                works
                    .in_namespace(&key.name)
                    .iter()
                    .for_each(|(key, work)| waker.add(works::replica_set_of(key, work)));
            }
        });
    }

    async fn reconcile(&self, key: &Key) -> Result<Next, Failure> {
        let Some(replica_set) = self.replica_sets.get(key) else {
            self.obstacles.forget(key);
            return Ok(Next::Idle);
        };
        let since = [
            self.replica_sets.live_since(),
            self.works.0.cache.live_since(),
            self.history.0.cache.live_since(),
        ];
        if !self.fleet.placements_are_live() || since.contains(&None) {
            return Ok(Next::After(WHILE_UNSURE));
        }
        let works = self.works.0.of(key);
        if replica_set.metadata.deletion_timestamp.is_some() {
            return self.remove(&replica_set, works).await;
        }
        let replica_set = self
            .replica_sets
            .set_finalizer(&replica_set, FINALIZER, true)
            .await
            .step("add its finalizer")?;
        let (mut status, rest) = (
            replica_set.status.clone().unwrap_or_default(),
            REST_PER_WORK * works.len().try_into().unwrap_or(0),
        );
        let next = self.roll(&replica_set, works, &mut status).await;
        self.replica_sets
            .patch_status(&replica_set, replica_set.status.as_ref(), &status)
            .await
            .step("update its status")?;
        tokio::time::sleep(rest).await;
        next.map(|wake| {
            wake.map_or(Next::Idle, |time| {
                Next::After(time.duration_since(Timestamp::now()).try_into().unwrap_or_default())
            })
        })
    }

    /// Returns when to look again.
    async fn roll(
        &self,
        replica_set: &ManifestWorkReplicaSet,
        works: Vec<(Key, Arc<Work>)>,
        status: &mut ReplicaSetStatus,
    ) -> Result<Option<Timestamp>, Failure> {
        let (key, mut writer) =
            (Key::of(replica_set), Writer { status, generation: replica_set.metadata.generation });
        if !names::is_label_value(&owner_label(&key)) {
            writer.unusable_name(
                "Its namespace, a dot and its name must fit into the 63 characters of a label.",
            );
            return Ok(None);
        }
        let template = match checked_digest(replica_set) {
            Ok(digest) => digest,
            Err(standstill) => {
                writer.standstill(&standstill);
                return Ok(None);
            }
        };
        let revision =
            self.history.record(replica_set, &template).await.inspect_err(|failure| {
                if !failure.cause.is_conflict() {
                    writer.standstill(&Standstill::unrecorded(failure));
                }
            })?;
        let is_proven = self.history.is_proven(&revision);
        let targets = match targets::of(self.fleet, replica_set) {
            Ok(targets) => targets,
            Err(standstill) => {
                writer.standstill(&standstill);
                return Ok(None);
            }
        };
        let sets = self.fleet.sets_of(&key.namespace);
        let members: Vec<_> = sets.iter().filter_map(|set| set.members().ok()).collect();
        let member = |name: &str| {
            let cluster = self.fleet.clusters().get(&Key::global(name));
            Member {
                is_allowed: cluster
                    .as_ref()
                    .is_some_and(|cluster| members.iter().any(|set| set.include(labels(cluster)))),
                cluster,
            }
        };
        let known = self.obstacles.of(&key, &template);
        let plan = Planner {
            replica_set,
            template: &template,
            is_proven,
            unwritable: &known,
            member: &member,
            now: Timestamp::now(),
        }
        .plan(&targets, works);
        let errors = self.write(replica_set, &plan).await?;
        let Sorted { unwritable, counted, mut failures } = obstacles::sort(known, &plan, errors);
        self.obstacles.remember(&key, &template, unwritable);
        failures.extend(self.delete(&plan.deletions).await);
        let refuse = |cluster| {
            Failure::new(
                &format!("deliver to {cluster}"),
                "it is in no cluster set that is bound to this namespace",
            )
        };
        failures.extend(plan.forbidden.iter().map(refuse));
        let is_complete = |standing: &Standing<'_>| {
            standing.phase == Phase::Complete && !standing.stages.is_empty()
        };
        if !is_proven && plan.standings.iter().all(is_complete) {
            failures.extend(self.history.prove(&revision).await.err());
        }
        let troubles: Vec<_> = failures
            .iter()
            .filter(|failure| !failure.cause.is_conflict())
            .map(|failure| format!("The hub {failure}"))
            .collect();
        writer.progress(&plan.standings, &troubles);
        failures.into_iter().chain(counted).next().map_or(Ok(plan.wake), Err)
    }

    /// One cluster's failure holds up no other's work. Returns those that failed.
    async fn write(
        &self,
        replica_set: &ManifestWorkReplicaSet,
        plan: &Plan<'_>,
    ) -> Result<Vec<(Key, WriteError)>, Failure> {
        let template = &replica_set.spec.manifest_work_template;
        let is_needed = plan.writes.iter().any(|write| write.with_spec);
        let spec = is_needed.then(|| health::with_rules(template).try_as_patch());
        let spec = spec.transpose().step("read its template")?;
        let write = async |write: &plan::Write| {
            let spec = spec.as_ref().filter(|_| write.with_spec);
            let written = self
                .works
                .write(&write.key, write.held.as_deref(), &write.labels, &write.note, spec)
                .await;
            written.err().map(|error| (write.key.clone(), error))
        };
        let failures: Vec<_> =
            stream::iter(&plan.writes).map(write).buffered(CONCURRENT_WRITES).collect().await;
        Ok(failures.into_iter().flatten().collect())
    }

    async fn delete(&self, works: &[(Key, Arc<Work>)]) -> Vec<Failure> {
        let delete = async |(key, work): &(Key, Arc<Work>)| {
            self.works.delete(key, work).await.step(format_args!("delete ManifestWork {key}")).err()
        };
        let outcomes: Vec<_> =
            stream::iter(works).map(delete).buffered(CONCURRENT_WRITES).collect().await;
        outcomes.into_iter().flatten().collect()
    }

    async fn remove(
        &self,
        replica_set: &Arc<ManifestWorkReplicaSet>,
        mut works: Vec<(Key, Arc<Work>)>,
    ) -> Result<Next, Failure> {
        let must_wait = replica_set.spec.cascade_deletion_policy == CascadePolicy::Foreground
            && !works.is_empty();
        let is_leaving = |name: &str| {
            Member { cluster: self.fleet.clusters().get(&Key::global(name)), is_allowed: false }
                .is_leaving()
        };
        works.retain(|(key, work)| !work.is_terminating && !is_leaving(&key.namespace));
        self.delete(&works).await.into_iter().next().map_or(Ok(()), Err)?;
        if !must_wait {
            self.replica_sets
                .set_finalizer(replica_set, FINALIZER, false)
                .await
                .step("remove its finalizer")?;
        }
        Ok(Next::Idle)
    }
}

/// What a work's note says once it has the present template.
pub fn template_digest(replica_set: &ManifestWorkReplicaSet) -> String {
    json::digest(&template_as_json(replica_set).unwrap_or_default())
}

fn template_as_json(replica_set: &ManifestWorkReplicaSet) -> serde_json::Result<Value> {
    serde_json::to_value(&replica_set.spec.manifest_work_template)
}

/// The same digest, unless the template's works or its revision could not be read back.
fn checked_digest(replica_set: &ManifestWorkReplicaSet) -> Result<String, Standstill> {
    let template = template_as_json(replica_set)
        .map_err(|error| Standstill::invalid(format!("Its template cannot be read: {error}.")))?;
    for manifest in json::items(&template["workload"]["manifests"]) {
        json_limits::check_manifest(manifest).map_err(|problem| {
            let kind = manifest["kind"].as_str().unwrap_or_default();
            Standstill::invalid(format!("{kind} {} {problem}.", Key::of_json(manifest)))
        })?;
    }
    Ok(json::digest(&template))
}
