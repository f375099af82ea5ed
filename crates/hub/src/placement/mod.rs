//! Turns each Placement into PlacementDecisions. The choice itself is `towline-schedule`'s.

mod conditions;
pub(crate) mod decisions;
mod doubts;
pub(crate) mod explain;
mod expressions;
mod inputs;
mod outages;
mod triggers;
mod usage;

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use towline_api::{
    cluster_set::{DEFAULT_SET, GLOBAL_SET},
    placement::{AddOnPlacementScore, Placement, PlacementStatus, Scores},
};
use towline_control::{Cache, Failure, Key, Next, Objects, Queue, Scope, Step, lock};
use towline_schedule::placement::{Rules, name};

use self::{
    decisions::Book,
    expressions::{Answers, ScoreSheet},
    inputs::Inputs,
    outages::Outages,
    triggers::Waker,
    usage::Usage,
};
use crate::fleet::Fleet;

/// A pass that waits for its CEL holds one.
const WORKERS: usize = 64;
/// Other Placements' decisions move the Balance scores, and are no trigger.
const RESYNC: Duration = Duration::from_secs(600);
const WHILE_UNSURE: Duration = Duration::from_secs(1);

struct Scheduler<'a> {
    fleet: &'a Fleet,
    waker: Waker,
    scores: Cache<Scores>,
    outages: Outages<'a>,
    usage: Mutex<Usage>,
    /// With when they were first given.
    answers: Mutex<HashMap<Key, (Answers, tokio::time::Instant)>>,
    /// The Placements whose pages we are writing.
    writing: Arc<Mutex<HashSet<Key>>>,
}

/// Decisions are held in an outage of over `hold_percent` of the fleet.
pub(crate) async fn run(fleet: &Fleet, hold_percent: u8) -> Infallible {
    let scheduler = Scheduler {
        waker: Waker {
            queue: Queue::of(fleet.placements().objects()),
            placements: fleet.placements().clone(),
        },
        scores: Cache::start(
            Objects::of::<AddOnPlacementScore>(&fleet.client),
            Scope::default(),
            inputs::read_scores,
        ),
        outages: Outages::new(fleet, hold_percent),
        usage: Mutex::default(),
        answers: Mutex::default(),
        writing: Arc::default(),
        fleet,
    };
    tokio::join!(fleet.placements_synced(), scheduler.scores.synced());
    let decided: HashSet<_> = fleet
        .pages()
        .cache
        .all()
        .iter()
        .map(|(key, page)| decisions::placement_of(key, page))
        .collect();
    decided.iter().for_each(|placement| scheduler.note_pages(placement));
    scheduler.listen();
    fleet.note_started();
    tokio::select! {
        never = scheduler.outages.run(|| scheduler.waker.wake(|_, _| true)) => never,
        never = scheduler.waker.queue.run("placement", WORKERS, async |key| scheduler.reconcile(&key).await) => never,
    }
}

impl Scheduler<'_> {
    async fn reconcile(&self, key: &Key) -> Result<Next, Failure> {
        let is_ours = |placement: &Arc<Placement>| {
            placement.metadata.deletion_timestamp.is_none() && !placement.is_scheduled_by_others()
        };
        let Some(placement) = self.fleet.placements().get(key).filter(is_ours) else {
            lock(&self.answers).remove(key);
            self.note_pages(key);
            return Ok(Next::Idle);
        };
        if !self.fleet.placements_are_live()
            || self.scores.live_since().is_none()
            || self.awaits_built_in_set(key)
        {
            return Ok(Next::After(WHILE_UNSURE));
        }
        let known = lock(&self.answers).remove(key);
        let (mut answers, mut since) =
            known.unwrap_or_else(|| (Answers::default(), tokio::time::Instant::now()));
        if since.elapsed() >= RESYNC {
            answers.forgive();
            since = tokio::time::Instant::now();
        }
        let mut status = placement.status.clone().unwrap_or_default();
        let outcome = self.decide(&placement, &mut answers, &mut status).await;
        lock(&self.answers).insert(key.clone(), (answers, since));
        let next = match outcome {
            Ok(Ok(next)) => Ok(next),
            Ok(Err(failure)) => {
                let unwritten = towline_api::Condition::new(
                    towline_api::placement::SATISFIED,
                    false,
                    "NotAllDecisionsScheduled",
                    failure.to_string(),
                );
                if !failure.cause.is_conflict() {
                    status.conditions.set(unwritten, Timestamp::now());
                }
                Err(failure)
            }
            Err(problem) => {
                conditions::misconfigured(&mut status, &problem, Timestamp::now());
                Ok(Next::After(RESYNC))
            }
        };
        // It may have been edited meanwhile, and then has a pass of its own to come.
        let written = self
            .fleet
            .placements()
            .patch_status(&placement, placement.status.as_ref(), &status)
            .await;
        written.step("update its status").and(next)
    }

    /// The outer error is a misconfiguration.
    async fn decide(
        &self,
        placement: &Placement,
        answers: &mut Answers,
        status: &mut PlacementStatus,
    ) -> Result<Result<Next, Failure>, String> {
        let (key, spec) = (Key::of(placement), &placement.spec);
        let (sets, clusters) = (self.fleet.sets_of(&key.namespace), self.fleet.clusters().values());
        let rules = Rules::new(spec, &sets.iter().map(|set| &**set).collect::<Vec<_>>())?;
        let sheet = |cluster: &str| {
            self.scores
                .in_namespace(cluster)
                .into_iter()
                .map(|(key, scores)| (key.name, scores))
                .collect::<ScoreSheet>()
        };
        answers.update(spec, &rules, &clusters, sheet).await?;

        let clusters: Vec<_> = clusters.iter().map(|cluster| &**cluster).collect();
        let (now, outcome) = (Timestamp::now(), {
            let mut usage = lock(&self.usage);
            let selected = usage.of(&key);
            let wanted = rules
                .score_resources()
                .flat_map(|resource| clusters.iter().map(move |cluster| (name(cluster), resource)));
            let inputs = Inputs {
                held: clusters
                    .iter()
                    .filter(|cluster| self.outages.holds(cluster))
                    .map(|cluster| name(cluster))
                    .collect(),
                awaited: clusters
                    .iter()
                    .map(|cluster| name(cluster))
                    .filter(|cluster| self.outages.has_just_returned(cluster))
                    .collect(),
                scores: wanted
                    .filter_map(|id| Some((id, self.scores.get(&Key::new(id.0, id.1))?)))
                    .collect(),
                selected: &selected,
                usage: &usage,
                answers,
            };
            let outcome = rules.place(&clusters, &inputs, Timestamp::now());
            let is_named = |set: &str| {
                self.fleet.sets().get(&Key::global(set)).is_some()
                    || self.fleet.bindings().get(&Key::new(&key.namespace, set)).is_some()
            };
            doubts::check(spec, &outcome, &selected, answers, is_named)?;
            usage.set(&key, outcome.selected().map(|verdict| verdict.cluster));
            outcome
        });
        let book = Book::new(placement, &outcome.groups);
        if let Err(failure) = self.write(&key, &book).await {
            return Ok(Err(failure));
        }
        status.decision_groups = book.groups();
        status.number_of_selected_clusters =
            outcome.selected().count().try_into().unwrap_or(i32::MAX);
        conditions::decided(&mut status.conditions, spec, rules.shortage(&outcome), &outcome, now);
        conditions::expression_errors(&mut status.conditions, &outcome, answers, now);
        let held = outcome.selected().filter(|verdict| verdict.is_held);
        let holds: Vec<_> = held.filter_map(|verdict| self.outages.hold(verdict.cluster)).collect();
        conditions::held(&mut status.conditions, &holds, now);
        let wait = outcome
            .expiry
            .map(|end| end.duration_since(Timestamp::now()).try_into().unwrap_or_default());
        Ok(Ok(Next::After(wait.unwrap_or(RESYNC).min(RESYNC))))
    }

    async fn write(&self, key: &Key, book: &Book<'_>) -> Result<(), Failure> {
        if book.is_written(self.fleet.pages()) {
            return Ok(());
        }
        lock(&self.writing).insert(key.clone());
        let written = book.write(self.fleet.pages()).await;
        lock(&self.writing).remove(key);
        // Someone else may have changed a page while we were not listening.
        if written.is_ok() && !book.has_every_page(self.fleet.pages()) {
            self.waker.queue.add(key.clone());
        }
        written
    }

    /// For a Placement whose decisions we have not made ourselves.
    fn note_pages(&self, placement: &Key) {
        let pages = self.fleet.pages().of(placement);
        lock(&self.usage).set(placement, pages.iter().flat_map(|(_, page)| page.clusters()));
    }

    /// The hub puts these two back within a moment, which must not empty any decisions.
    fn awaits_built_in_set(&self, placement: &Key) -> bool {
        let is_missing = |set: &&str| {
            self.fleet.bindings().get(&Key::new(&placement.namespace, set)).is_some()
                && self.fleet.sets().get(&Key::global(set)).is_none()
        };
        [DEFAULT_SET, GLOBAL_SET].iter().any(is_missing)
            && !lock(&self.usage).of(placement).is_empty()
    }
}
