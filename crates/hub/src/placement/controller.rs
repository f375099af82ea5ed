use std::{
    collections::{BTreeSet, HashMap, HashSet},
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use tokio::time::Instant;
use towline_api::{
    cluster::ManagedCluster,
    cluster_set::{DEFAULT_SET, GLOBAL_SET},
    placement::{AddOnPlacementScore, Placement, PlacementStatus, Scores},
};
use towline_control::{
    Cache, Controller, Failure, Key, Manager, Next, ObjectRef, Objects, Outcome, Scope, Step,
    Unfinished, Watches, events::Event, lock,
};
use towline_schedule::placement::{Clusters, Impact, Rules, name};

use super::{
    changes::{Changes, ClusterChange},
    decision,
    decision_writer::DecisionWriter,
    expressions::{Answers, ScoreSheet},
    outage::Holds,
    plan::{self, Misconfiguration},
    snapshot::{self, Snapshot},
    status,
    usage::Usage,
};
use crate::fleet::Fleet;

/// Other Placements' decisions move the Balance scores, and are no trigger.
const RESYNC: Duration = Duration::from_secs(600);

pub(crate) async fn run(fleet: &Fleet) -> Infallible {
    let scores = Objects::of::<AddOnPlacementScore>(&fleet.client);
    let placements = PlacementController {
        fleet,
        scores: Cache::start(scores, Scope::default(), snapshot::read_scores),
        changes: Changes::new(fleet.placements()),
        holds: fleet.holds().clone(),
        usage: Mutex::default(),
        memories: Mutex::default(),
        writing: Arc::default(),
    };
    fleet.decisions().cache.synced().await;
    let mut decided = HashSet::new();
    fleet
        .decisions()
        .cache
        .each(|key, stored| _ = decided.insert(decision::placement_of(key, stored)));
    for placement in decided {
        placements.note_stored_decisions(&placement);
    }
    tokio::select! {
        biased;
        never = fleet.holds().on_each_new_verdict(|cluster| placements.reschedule_users_of(&[cluster.to_owned()].into())) => never,
        never = Manager::new().with(&placements).run_and_notify(|| fleet.note_started()) => never,
    }
}

struct PlacementController<'a> {
    fleet: &'a Fleet,
    scores: Cache<Scores>,
    changes: Changes,
    holds: Holds,
    usage: Mutex<Usage>,
    memories: Mutex<HashMap<Key, Memory>>,
    /// The Placements whose decisions we are writing.
    writing: Arc<Mutex<HashSet<Key>>>,
}

/// What is kept of a Placement between reconciles.
struct Memory {
    answers: Answers,
    answered_since: Instant,
    /// Until when the last decision holds if nothing changes. It is nothing unless that succeeded.
    valid_until: Option<Timestamp>,
}

impl Controller for PlacementController<'_> {
    type Key = Key;
    const NAME: &'static str = "placement";
    /// A reconcile that waits for its CEL expressions holds one.
    const WORKERS: usize = 64;

    fn watches(&self) -> Watches<Key> {
        let fleet = self.fleet;
        let watches = Watches::with_queue(self.changes.queue());

        let changes = self.changes.clone();
        let watches = watches.on_each_and_change(fleet.placements(), move |_, key, old, new| {
            let identity = |placement: &Placement| {
                let metadata = &placement.metadata;
                (metadata.uid.clone(), metadata.generation, placement.is_scheduled_by_others())
            };
            if old.map(identity) != new.map(identity) {
                changes.reschedule(key.clone());
            }
        });

        let changes = self.changes.clone();
        let writing = self.writing.clone();
        let watches =
            watches.on_each_and_change(&fleet.decisions().cache, move |_, key, old, new| {
                for decision in old.into_iter().chain(new) {
                    let placement = decision::placement_of(key, decision);
                    // With a negative weight for Steady, each decision would overturn the last for ever.
                    if !lock(&writing).contains(&placement) {
                        changes.reschedule(placement);
                    }
                }
            });

        let changes = self.changes.clone();
        let watches = watches.on_change(fleet.clusters(), move |_, key, old, new| {
            changes.cluster_changed(&key.name, old, new);
        });

        let changes = self.changes.clone();
        let clusters = fleet.clusters().clone();
        let watches = watches.on_change(&self.scores, move |_, key, _, _| {
            changes.score_changed(key, clusters.get(&Key::global(&key.namespace)));
        });

        let changes = self.changes.clone();
        let bindings = fleet.bindings().clone();
        let watches = watches.on_change(fleet.sets(), move |_, set, old, new| {
            let [old, new] = [old, new].map(|set| set.map(|set| &set.spec.cluster_selector));
            if old != new {
                let is_bound =
                    |key: &Key| bindings.get(&Key::new(&key.namespace, &set.name)).is_some();
                changes.reschedule_where(is_bound);
            }
        });

        let changes = self.changes.clone();
        watches.on_change(fleet.bindings(), move |_, binding, old, new| {
            if old.is_none() || new.is_none() {
                changes.reschedule_where(|key| key.namespace == binding.namespace);
            }
        })
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let memory = lock(&self.memories).remove(key);
        let is_ours = |placement: &Arc<Placement>| {
            placement.metadata.deletion_timestamp.is_none() && !placement.is_scheduled_by_others()
        };
        let Some(placement) = self.fleet.placements().get(key).filter(is_ours) else {
            self.changes.forget(key);
            self.note_stored_decisions(key);
            return Ok(Next::Idle);
        };
        self.check_built_in_sets(key)?;
        let mut memory = memory.unwrap_or_else(|| Memory {
            answers: Answers::default(),
            answered_since: Instant::now(),
            valid_until: None,
        });
        memory.valid_until = match self.changes.take(key) {
            Some(changes) => self.still_valid_until(&placement, &changes, &mut memory).await,
            None => None,
        };
        let mut outcome = Ok(());
        if memory.valid_until.is_none() {
            outcome = self.schedule(&placement, &mut memory).await;
        }
        let next = Next::at(memory.valid_until);
        lock(&self.memories).insert(key.clone(), memory);
        outcome.map(|()| next)
    }

    fn object(&self, key: &Key) -> Option<ObjectRef> {
        Some(self.fleet.placements().object_ref(key))
    }
}

/// Why a Placement did not get new decisions.
enum NotDecided {
    Misconfigured(Misconfiguration),
    NotWritten(Failure),
}

impl<E: Into<Misconfiguration>> From<E> for NotDecided {
    fn from(problem: E) -> Self {
        Self::Misconfigured(problem.into())
    }
}

impl PlacementController<'_> {
    /// Nothing if one of the changes could alter the last decision, or if there is any doubt.
    async fn still_valid_until(
        &self,
        placement: &Placement,
        changes: &[Arc<ClusterChange>],
        memory: &mut Memory,
    ) -> Option<Timestamp> {
        let now = Timestamp::now();
        let mut valid_until = memory.valid_until.filter(|end| now < *end)?;
        let key = Key::of(placement);
        let sets = self.fleet.sets_of(&key.namespace);
        let sets: Vec<_> = sets.iter().map(|set| &**set).collect();
        let rules = Rules::check(&placement.spec, &sets).ok()?;
        let fleet = CachedClusters(self.fleet.clusters());

        let names: BTreeSet<&str> = changes.iter().map(|change| &*change.name).collect();
        let changed: Vec<_> = names.iter().map(|name| (*name, fleet.get(name))).collect();
        let sheet = |cluster: &str| self.score_sheet(cluster);
        if memory.answers.update_some(&placement.spec, &rules, &changed, sheet).await.ok()? {
            return None;
        }

        let usage = lock(&self.usage);
        let selected = usage.of(&key);
        let scored = names.iter().copied().chain(selected.iter().map(String::as_str));
        let snapshot = Snapshot {
            selected: &selected,
            usage: &usage,
            answers: &memory.answers,
            scores: snapshot::score_table(&rules, scored, |c, r| self.scores.get(&Key::new(c, r))),
            is_held: &|cluster| self.holds.is_held(cluster),
            has_just_returned: &|cluster| self.holds.has_just_returned(cluster),
            is_known_set: &|set| self.is_known_set(&key, set),
        };
        for change in changes.iter().filter(|change| !change.is_only_for_expressions) {
            let old = change.old.as_deref();
            match rules.impact(&change.name, old, &selected, &fleet, &snapshot, now) {
                Impact::Reschedule => return None,
                Impact::None { expiry } => {
                    valid_until = valid_until.min(expiry.unwrap_or(valid_until))
                }
            }
        }
        Some(valid_until)
    }

    /// Schedules the Placement over the whole fleet, and writes its decisions and its status.
    async fn schedule(
        &self,
        placement: &Arc<Placement>,
        memory: &mut Memory,
    ) -> Result<(), Unfinished> {
        if memory.answered_since.elapsed() >= RESYNC {
            memory.answers.forget_error();
            memory.answered_since = Instant::now();
        }
        let mut status = placement.status.clone().unwrap_or_default();
        let outcome = match self.decide(placement, &mut memory.answers, &mut status).await {
            Ok(valid_until) => Ok(valid_until),
            Err(NotDecided::Misconfigured(problem)) => {
                status::misconfigured(&mut status, &problem, Timestamp::now());
                Err(Unfinished::stalled("Misconfigured", problem).recheck_after(RESYNC))
            }
            Err(NotDecided::NotWritten(failure)) => {
                if !failure.cause.is_conflict() {
                    status::not_written(&mut status, &failure, Timestamp::now());
                }
                Err(failure.into())
            }
        };
        if !matches!(outcome, Err(Unfinished::Retrying { .. })) {
            status::note_generation(&mut status, placement, Timestamp::now());
        }
        let placements = self.fleet.placements();
        let written = placements.patch_status(placement, placement.status.as_ref(), &status).await;
        written.step("update its status")?;
        memory.valid_until = Some(outcome?);
        Ok(())
    }

    /// Returns when it is due again.
    async fn decide(
        &self,
        placement: &Placement,
        answers: &mut Answers,
        status: &mut PlacementStatus,
    ) -> Result<Timestamp, NotDecided> {
        let key = Key::of(placement);
        let spec = &placement.spec;
        let sets = self.fleet.sets_of(&key.namespace);
        let sets: Vec<_> = sets.iter().map(|set| &**set).collect();
        let rules = Rules::check(spec, &sets)?;
        let fleet = self.fleet.clusters().values();
        answers.update_all(spec, &rules, &fleet, |cluster| self.score_sheet(cluster)).await?;

        let now = Timestamp::now();
        let before = lock(&self.usage).of(&key);
        let plan = {
            let mut usage = lock(&self.usage);
            let names = fleet.iter().map(|cluster| name(cluster));
            let snapshot = Snapshot {
                selected: &before,
                usage: &usage,
                answers,
                scores: snapshot::score_table(&rules, names, |c, r| {
                    self.scores.get(&Key::new(c, r))
                }),
                is_held: &|cluster| self.holds.is_held(cluster),
                has_just_returned: &|cluster| self.holds.has_just_returned(cluster),
                is_known_set: &|set| self.is_known_set(&key, set),
            };
            let plan = plan::plan(spec, &rules, &fleet, &snapshot, now)?;
            usage.set(&key, plan.outcome.selected().map(|verdict| verdict.cluster));
            plan
        };
        let held = plan.outcome.selected().filter(|verdict| verdict.is_held);
        let holds: Vec<_> = held.filter_map(|verdict| self.holds.cause(verdict.cluster)).collect();
        let mut decided = status.clone();
        status::decided(&mut decided, &plan, answers, &holds, now);
        let resync = now.saturating_add(RESYNC).unwrap_or(now);
        let valid_until = plan.outcome.expiry.map_or(resync, |expiry| expiry.min(resync));

        // Many reconciles wait for their writes at once, so none keeps a verdict on every cluster.
        let groups = plan.into_groups();
        let writer = DecisionWriter::new(placement, &groups);
        self.write_decisions(&key, &writer).await.map_err(NotDecided::NotWritten)?;
        *status = PlacementStatus { decision_groups: writer.groups(), ..decided };
        Ok(valid_until)
    }

    async fn write_decisions(&self, key: &Key, writer: &DecisionWriter<'_>) -> Result<(), Failure> {
        let decisions = self.fleet.decisions();
        if writer.is_written(decisions) {
            return Ok(());
        }
        let before = self.stored_clusters(key);
        lock(&self.writing).insert(key.clone());
        let written = writer.write(decisions).await;
        lock(&self.writing).remove(key);
        let after = match written {
            Ok(()) => lock(&self.usage).of(key),
            // Only a part of the decision may be stored.
            Err(_) => Arc::new(self.stored_clusters(key)),
        };
        if let Some(event) = decision_event(&before, &after) {
            event.record_on(&self.fleet.placements().object_ref(key));
        }
        // Someone else may have changed a decision while we were not listening.
        if written.is_ok() && !writer.has_every_decision(decisions) {
            self.changes.reschedule(key.clone());
        }
        written
    }

    fn reschedule_users_of(&self, clusters: &BTreeSet<String>) {
        for placement in lock(&self.usage).placements_with(clusters) {
            self.changes.reschedule(placement);
        }
    }

    /// For a Placement whose decisions we have not made ourselves.
    fn note_stored_decisions(&self, placement: &Key) {
        let clusters = self.stored_clusters(placement);
        lock(&self.usage).set(placement, clusters.iter().map(String::as_str));
    }

    fn stored_clusters(&self, placement: &Key) -> BTreeSet<String> {
        let decisions = self.fleet.decisions().of(placement);
        decisions.iter().flat_map(|(_, decision)| decision.clusters()).map(str::to_owned).collect()
    }

    /// The hub puts its two built-in sets back within a moment, which must not empty any decisions.
    fn check_built_in_sets(&self, placement: &Key) -> Result<(), Unfinished> {
        for set in [DEFAULT_SET, GLOBAL_SET] {
            let is_missing = self.fleet.sets().get(&Key::global(set)).is_none()
                && self.fleet.bindings().get(&Key::new(&placement.namespace, set)).is_some();
            if is_missing && !lock(&self.usage).of(placement).is_empty() {
                let message = format_args!("it waits for the built-in set {set} to be restored");
                return Err(Unfinished::waiting("ClusterSetMissing", message));
            }
        }
        Ok(())
    }

    fn is_known_set(&self, placement: &Key, set: &str) -> bool {
        self.fleet.sets().get(&Key::global(set)).is_some()
            || self.fleet.bindings().get(&Key::new(&placement.namespace, set)).is_some()
    }

    fn score_sheet(&self, cluster: &str) -> ScoreSheet {
        let scores = self.scores.in_namespace(cluster).into_iter();
        scores.map(|(key, scores)| (key.name, scores)).collect()
    }
}

struct CachedClusters<'a>(&'a Cache<ManagedCluster>);

impl Clusters for CachedClusters<'_> {
    type Ref = Arc<ManagedCluster>;

    fn get(&self, name: &str) -> Option<Self::Ref> {
        self.0.get(&Key::global(name))
    }

    fn all(&self) -> Vec<Self::Ref> {
        self.0.values()
    }
}

fn decision_event(before: &BTreeSet<String>, after: &BTreeSet<String>) -> Option<Event> {
    let note = crate::cluster_list::describe_change(before, after)?;
    Some(Event::normal("DecisionChanged", note))
}
