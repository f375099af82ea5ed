use std::{
    cell::{OnceCell, RefCell},
    collections::{HashMap, HashSet},
    future::ready,
    rc::Rc,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::Value;
use tokio::time::Instant;
use towline_api::{addon::ConfigReference, cluster::ManagedCluster};
use towline_control::{
    Controller, Failure, Key, Next, ObjectRef, Outcome, Queue, Step, Watches, lock,
};

use super::{
    install::{self, Change, Member},
    plan::{self, Snapshot},
    problems::Problems,
    status::{self, PendingStatus},
    update::Update,
};
use crate::{
    addon::{
        caches::Caches,
        definition::Definition,
        revisions,
        wanted::{Choice, ForCluster, Wanted},
    },
    stored_addon::AddOn,
};

const CONCURRENT_WRITES: usize = 8;
/// From this many clusters on, a reconcile frees enough memory to be worth giving back.
const LARGE_FLEET: usize = 200;
/// Every cluster's report brings a reconcile of all of them, so an add-on pauses this long for each.
const PAUSE_PER_CLUSTER: Duration = Duration::from_micros(400);
/// How long Placements get to select a cluster again that was dropped for being away.
const RETURN_GRACE: Duration = Duration::from_secs(15);

pub(in crate::addon) struct AddOnRolloutController<'a> {
    caches: &'a Caches<'a>,
    /// By add-on.
    problems: RefCell<HashMap<String, Rc<Problems>>>,
    /// The cause of each refused write, by its add-on and the version of that which it was for.
    refusals: RefCell<HashMap<Key, (Option<String>, String)>>,
    /// When each cluster's grace after its return ends.
    returned: Arc<Mutex<HashMap<String, Instant>>>,
    /// Any cluster may have returned just before the hub started.
    end_of_first_grace: OnceCell<Instant>,
}

impl Controller for AddOnRolloutController<'_> {
    /// An add-on's name.
    type Key = String;
    const NAME: &'static str = "add-on rollout";

    fn watches(&self) -> Watches<String> {
        let Caches { fleet, definitions, addons, live, revisions, works, .. } = self.caches;
        let all = || {
            let definitions = definitions.clone();
            move |queue: &Queue<String>| definitions.each(|key, _| queue.add(key.name.clone()))
        };
        let [templates, deployments, placements, decisions, bindings, clusters] =
            [(); 6].map(|()| all());
        let returned = self.returned.clone();
        Watches::new()
            .map(definitions, |key, _| [key.name.clone()])
            .map(&addons.cache, |key, _| [key.name.clone()])
            .map(&works.cache, |_, work| [work.addon.name.clone()])
            .map(&revisions.index.cache, |key, _| [revisions::addon_of(key)])
            .on_change(&live.templates, move |queue, _, _, _| templates(queue))
            .on_change(&live.deployments, move |queue, _, _, _| deployments(queue))
            .on_change(fleet.placements(), move |queue, _, _, _| placements(queue))
            .on_change(&fleet.decisions().cache, move |queue, _, _, _| decisions(queue))
            .on_change(fleet.bindings(), move |queue, _, _, _| bindings(queue))
            .reads(fleet.sets())
            .on_change(fleet.clusters(), move |queue, key, old, new| {
                if old.is_some_and(install::is_away) && !new.is_some_and(install::is_away) {
                    lock(&returned).insert(key.name.clone(), Instant::now() + RETURN_GRACE);
                }
                if old.map(cluster_facts) != new.map(cluster_facts) {
                    clusters(queue);
                }
            })
    }

    async fn reconcile(&self, name: &String) -> Outcome {
        let outcome = self.roll_out(name).await;
        if self.caches.addons.count(name) >= LARGE_FLEET {
            towline_heap::release_free_pages();
        }
        outcome
    }

    fn object(&self, name: &String) -> Option<ObjectRef> {
        Some(self.caches.definitions.object_ref(&Key::global(name)))
    }

    fn pause_after(&self, name: &String) -> Duration {
        PAUSE_PER_CLUSTER * self.caches.addons.count(name).try_into().unwrap_or(0)
    }
}

/// All of a cluster that a rollout depends on.
fn cluster_facts(cluster: &ManagedCluster) -> impl PartialEq {
    let states = [install::is_active(cluster), install::is_away(cluster), cluster.is_cordoned()];
    let annotations: Vec<_> = install::followed_annotations(cluster).collect();
    (states, cluster.pause().is_some(), cluster.unreachable_since(), annotations)
}

impl<'a> AddOnRolloutController<'a> {
    pub(in crate::addon) fn new(caches: &'a Caches<'a>) -> Self {
        Self {
            caches,
            problems: RefCell::default(),
            refusals: RefCell::default(),
            returned: Arc::default(),
            end_of_first_grace: OnceCell::new(),
        }
    }

    async fn roll_out(&self, name: &String) -> Outcome {
        let Some(definition) = self.caches.definitions.get(&Key::global(name)) else {
            self.problems.borrow_mut().remove(name);
            if self.caches.definitions.is_absent(&Key::global(name)) {
                self.delete_unused_revisions(name, &HashSet::new()).await?;
            }
            return Ok(Next::Idle);
        };
        // The garbage collector is deleting its add-ons, which must not be made again.
        if definition.metadata.deletion_timestamp.is_some() {
            return Ok(Next::Idle);
        }
        let mut wanted = self.wanted(&definition);
        if !definition.is_managed() {
            self.write_status(&definition, &status::with_defaults(&definition, &wanted)).await?;
            return Ok(Next::Idle);
        }
        let graces = self.graces(&wanted);
        let (mut failures, has_written) = self.install(&definition, &wanted, &graces).await;
        if has_written {
            wanted = self.wanted(&definition);
        }
        self.refusals.borrow_mut().retain(|key, _| !self.caches.addons.cache.is_absent(key));
        let (updates, draft, wake) = self.plan(&definition, &wanted);
        let are_stored = self.store_configs(&definition, &wanted).await;
        let next_hashes = wanted.hashes();
        // `wanted` would keep each add-on's old version in memory beside the new one.
        drop(wanted);
        match are_stored {
            Ok(true) => failures.extend(self.write_all(&definition, updates).await),
            Ok(false) => {}
            Err(failure) => failures.push(failure),
        }
        let status = draft.finish(&definition, &failures, Timestamp::now());
        self.write_status(&definition, &status).await?;
        self.delete_unused_revisions(name, &next_hashes).await?;
        match failures.into_iter().min_by_key(|failure| failure.cause.is_conflict()) {
            Some(failure) => Err(failure.into()),
            None => {
                let waits =
                    graces.values().map(|end| Next::After(end.duration_since(Instant::now())));
                Ok(waits.fold(Next::at(wake), Next::min))
            }
        }
    }

    fn wanted(&self, definition: &Definition) -> Wanted {
        let Caches { fleet, addons, live, .. } = self.caches;
        let addons = addons.of(&definition.name_any());
        Wanted::new(definition, addons, &|kind, version| live.get(kind, version), |key| {
            fleet.decided(key)
        })
    }

    /// Also returns when a deadline or a soak ends.
    fn plan(
        &self,
        definition: &Definition,
        wanted: &Wanted,
    ) -> (Vec<Update>, PendingStatus, Option<Timestamp>) {
        let name = definition.name_any();
        let problems = self.problems.borrow_mut().entry(name.clone()).or_default().clone();
        let live = |kind: &_, version: &_| self.caches.live.get(kind, version);
        let is_template = definition.is_template();
        let snapshot = Snapshot {
            definition,
            wanted,
            cluster: &|name| self.caches.fleet.clusters().get(&Key::global(name)),
            works: &|addon| self.caches.works_of(addon),
            problem: &|configs| is_template.then(|| problems.of(&name, configs, &live))?,
            refusal: &|addon| self.refusal(addon),
            now: Timestamp::now(),
        };
        let plan = wanted.targets.as_ref().map(|targets| plan::plan(&snapshot, targets));
        let plan = plan.unwrap_or_default();
        let draft = PendingStatus::new(definition, wanted, &plan, snapshot.now);
        (plan.updates, draft, plan.wake)
    }

    /// Returns the requests that failed, and whether any was made.
    async fn install(
        &self,
        definition: &Definition,
        wanted: &Wanted,
        graces: &HashMap<String, Instant>,
    ) -> (Vec<Failure>, bool) {
        let fleet = self.caches.fleet;
        let sets: Vec<_> =
            definition.placements().iter().map(|it| fleet.sets_of(&it.namespace)).collect();
        let mut changes = Vec::new();
        for (name, entry) in &wanted.clusters {
            let cluster = fleet.clusters().get(&Key::global(name));
            let bound =
                entry.placement.and_then(|index| sets.get(index)).filter(|_| entry.addon.is_none());
            let mut bound = bound.into_iter().flatten().filter_map(|set| set.to_members().ok());
            let member = cluster.as_deref().map(|cluster| Member {
                cluster,
                is_allowed: bound.any(|set| set.include(cluster.labels())),
                has_just_returned: graces.contains_key(name),
            });
            changes.extend(
                install::change(definition, wanted, entry, member).map(|it| (name, entry, it)),
            );
        }
        let has_changes = !changes.is_empty();
        let addons = fleet.addons();
        let write = async |(cluster, entry, change): (&String, &ForCluster, Change)| {
            let (verb, written) = match (change, &entry.addon) {
                (Change::Create(new), _) => ("create", addons.create(&new).await.map(drop)),
                (Change::Patch(patch), Some(addon)) => {
                    ("update", addons.patch(addon, patch).await.map(drop))
                }
                (Change::Delete, Some(addon)) => ("delete", addons.delete(addon).await.map(drop)),
                (_, None) => return None,
            };
            written.step(format_args!("{verb} the add-on of cluster {cluster}")).err()
        };
        let writes = stream::iter(changes).map(write).buffer_unordered(CONCURRENT_WRITES);
        (writes.filter_map(ready).collect().await, has_changes)
    }

    /// A config's contents are stored before any cluster is given its hash. Returns whether all are.
    async fn store_configs(
        &self,
        definition: &Definition,
        wanted: &Wanted,
    ) -> Result<bool, Failure> {
        let mut stored = HashSet::new();
        let configs = wanted.clusters.values().flat_map(|entry| &*entry.configs);
        for Choice { kind, version, .. } in configs.filter(|_| definition.is_template()) {
            if !stored.insert(&version.spec_hash) {
                continue;
            }
            match self.caches.live.get(kind, version) {
                Some(config) if config.hash == version.spec_hash => {
                    self.caches.revisions.store(&definition.name_any(), &config).await?;
                }
                // It has been edited during this reconcile, which has queued the next.
                Some(_) => return Ok(false),
                None => {}
            }
        }
        Ok(true)
    }

    async fn write_all(&self, definition: &Definition, updates: Vec<Update>) -> Vec<Failure> {
        let is_template = definition.is_template();
        let writes = stream::iter(updates).map(|update| self.write(update, is_template));
        writes.buffer_unordered(CONCURRENT_WRITES).filter_map(ready).collect().await
    }

    async fn write_status(
        &self,
        definition: &Arc<Definition>,
        status: &Value,
    ) -> Result<(), Failure> {
        let written = self.caches.definitions.patch_status(
            definition,
            Some(&definition.stored_status),
            status,
        );
        written.await.map(drop).step("update its status")
    }

    async fn delete_unused_revisions(
        &self,
        name: &String,
        next_hashes: &HashSet<String>,
    ) -> Result<(), Failure> {
        let addons = self.caches.addons.of(name);
        let references = addons.iter().flat_map(|(_, addon)| addon.config_references());
        let given = references.filter_map(|it: &ConfigReference| it.desired_config.as_ref());
        let given = given.map(|version| &version.spec_hash);
        let in_use: HashSet<_> = given.chain(next_hashes).map(String::as_str).collect();
        if let Some(problems) = self.problems.borrow().get(name) {
            problems.keep(|hash| in_use.contains(hash));
        }
        self.caches.revisions.delete_all_but(name, &in_use).await
    }

    /// The clusters that Placements may be about to select again, with the time until which they may.
    fn graces(&self, wanted: &Wanted) -> HashMap<String, Instant> {
        let now = Instant::now();
        let first = *self.end_of_first_grace.get_or_init(|| now + RETURN_GRACE);
        let mut returned = lock(&self.returned);
        returned.retain(|_, end| now < *end);
        let unplaced = wanted.clusters.iter().filter(|(_, entry)| entry.placement.is_none());
        let ends = unplaced
            .map(|(name, _)| (name, returned.get(name).map_or(first, |end| first.max(*end))));
        ends.filter(|(_, end)| now < *end).map(|(name, end)| (name.clone(), end)).collect()
    }

    /// A refusal holds until the add-on changes.
    fn refusal(&self, addon: &AddOn) -> Option<String> {
        let refusals = self.refusals.borrow();
        let (version, cause) = refusals.get(&Key::of(addon))?;
        (*version == addon.resource_version()).then(|| cause.clone())
    }

    async fn write(&self, update: Update, is_template: bool) -> Option<Failure> {
        let addon = &update.addon;
        let status = update.status(&self.caches.works_of(addon), is_template, Timestamp::now());
        let failure = addon.write_status(self.caches.fleet.addons(), &status).await.err()?;
        if failure.cause.is_refused_for_contents() {
            let refusal = (addon.resource_version(), format!("The hub {failure}"));
            self.refusals.borrow_mut().insert(Key::of(&**addon), refusal);
        }
        Some(failure)
    }
}
