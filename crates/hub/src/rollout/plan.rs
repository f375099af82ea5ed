//! From the targets and the works as they are to the writes of one pass.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use kube::ResourceExt;
use towline_api::{
    ConditionStatus,
    cluster::{AVAILABLE, JOINED, ManagedCluster},
    names::MAX_LABEL_CHARS,
    replica_set::{ManifestWorkReplicaSet, PAUSED_ANNOTATION, Phase, REPLICA_SET_LABEL},
};
use towline_control::{Key, json, shorten};
use towline_schedule::rollout::{self, Attempt, Report, Setting, Stage, State};

use super::{
    obstacles::Unwritable,
    targets::Target,
    works::{Note, Work},
};

const PLACEMENT_LABEL: &str = "work.open-cluster-management.io/placementname";

/// What the hub knows of a cluster.
pub(super) struct Member {
    pub(super) cluster: Option<Arc<ManagedCluster>>,
    /// It is in a set that is bound to the replica set's namespace.
    pub(super) is_allowed: bool,
}

impl Member {
    /// The hub's removal of a cluster decides what becomes of its works, and may be orphaning them.
    pub(super) fn is_leaving(&self) -> bool {
        self.cluster.as_ref().is_some_and(|cluster| cluster.metadata.deletion_timestamp.is_some())
    }

    /// It is pending or denied, and so gets no work and no new template.
    fn is_unaccepted(&self) -> bool {
        self.cluster.as_ref().is_some_and(|cluster| !cluster.spec.hub_accepts_client)
    }

    fn unreachable_since(&self) -> Option<Timestamp> {
        let conditions = &self.cluster.as_ref()?.status.as_ref()?.conditions;
        let lost = conditions.get(AVAILABLE).filter(|available| {
            available.status == ConditionStatus::Unknown && conditions.is_true(JOINED)
        })?;
        lost.last_transition_time.timestamp()
    }
}

pub(super) struct Write {
    pub(super) key: Key,
    pub(super) held: Option<Arc<Work>>,
    pub(super) labels: Arc<BTreeMap<String, String>>,
    pub(super) note: Note,
    pub(super) with_spec: bool,
}

/// How one Placement's rollout stands.
pub(super) struct Standing<'a> {
    pub(super) placement: &'a str,
    pub(super) stages: Vec<Stage<'a>>,
    pub(super) phase: Phase,
    pub(super) reason: String,
    /// Those with the present template, by cluster.
    pub(super) current: BTreeMap<&'a str, Arc<Work>>,
    /// A line on each cluster that cannot be given it.
    pub(super) hindered: BTreeMap<&'a str, String>,
}

#[derive(Default)]
pub(super) struct Plan<'a> {
    pub(super) writes: Vec<Write>,
    pub(super) deletions: Vec<(Key, Arc<Work>)>,
    pub(super) standings: Vec<Standing<'a>>,
    /// Clusters that are due, and that the namespace has no right to.
    pub(super) forbidden: Vec<&'a str>,
    /// When a deadline or a soak ends.
    pub(super) wake: Option<Timestamp>,
}

pub(super) struct Planner<'a> {
    pub(super) replica_set: &'a ManifestWorkReplicaSet,
    /// The digest of its template.
    pub(super) template: &'a str,
    pub(super) is_proven: bool,
    pub(super) unwritable: &'a Unwritable,
    pub(super) member: &'a dyn Fn(&str) -> Member,
    pub(super) now: Timestamp,
}

pub(super) fn owner_label(replica_set: &Key) -> String {
    format!("{}.{}", replica_set.namespace, replica_set.name)
}

impl Planner<'_> {
    pub(super) fn plan<'a>(&self, targets: &'a [Target], works: Vec<(Key, Arc<Work>)>) -> Plan<'a> {
        let (mut plan, mut by_cluster, own_name) =
            (Plan::default(), HashMap::<String, (Key, Arc<Work>)>::new(), self.work_name());
        // OCM may have left several. The objects that they share stay for as long as one of them does.
        let rank = |(key, work): &(Key, Arc<Work>)| {
            (!work.is_terminating, work.note.template == self.template, key.name == own_name)
        };
        for work in works {
            let rival = by_cluster.remove(&work.0.namespace);
            let (best, other) = match rival {
                Some(rival) if rank(&rival) >= rank(&work) => (rival, Some(work)),
                rival => (work, rival),
            };
            plan.deletions.extend(other);
            by_cluster.insert(best.0.namespace.clone(), best);
        }
        let selected: HashSet<_> =
            targets.iter().flat_map(|target| target.groups.values().flatten()).collect();
        // Such a work stays, held by its agent's finalizer, until the cluster returns or is removed.
        let is_lost = |(cluster, (_, work)): &(&String, &(Key, Arc<Work>))| {
            !selected.contains(cluster)
                && work.note.template == self.template
                && (self.member)(cluster)
                    .unreachable_since()
                    .is_some_and(|since| since >= work.note.started_second())
        };
        let lost = by_cluster.iter().filter(is_lost).count();
        for target in targets {
            self.advance(target, lost, &mut by_cluster, &mut plan);
        }
        plan.deletions.extend(by_cluster.into_values());
        plan.deletions.retain(|(key, work)| {
            !work.is_terminating && !(self.member)(&key.namespace).is_leaving()
        });
        plan.writes.retain(|write| {
            let member = (self.member)(&write.key.namespace);
            let is_withheld = write.with_spec && member.is_unaccepted();
            !member.is_leaving() && !is_withheld
        });
        plan
    }

    /// The same for every cluster, so that a second creation can only fail.
    fn work_name(&self) -> String {
        let key = Key::of(self.replica_set);
        format!(
            "{}-{}",
            key.name,
            json::sha256_hex(owner_label(&key)).chars().take(8).collect::<String>()
        )
    }

    /// Takes the target's works out of `works`.
    fn advance<'a>(
        &self,
        target: &'a Target,
        lost: usize,
        works: &mut HashMap<String, (Key, Arc<Work>)>,
        plan: &mut Plan<'a>,
    ) {
        let own = [
            (REPLICA_SET_LABEL.into(), owner_label(&Key::of(self.replica_set))),
            (PLACEMENT_LABEL.into(), shorten(&target.placement, MAX_LABEL_CHARS)),
        ];
        let labels: Arc<BTreeMap<_, _>> =
            Arc::new(self.replica_set.labels().clone().into_iter().chain(own).collect());
        let (mut stages, mut current, mut outdated) = (Vec::new(), BTreeMap::new(), HashMap::new());
        let mut hindered = BTreeMap::new();
        let mut retries = Vec::new();
        for ((index, name), clusters) in &target.groups {
            let mut stage = Stage { index: *index, name, clusters: Vec::new() };
            for cluster in clusters {
                let state = match works.remove(cluster) {
                    Some((key, work))
                        if work.note.template == self.template && !work.is_terminating =>
                    {
                        current.insert(&**cluster, work.clone());
                        self.tend(target, key, work, &labels, plan)
                    }
                    held => {
                        outdated.extend(held.map(|held| (&**cluster, held)));
                        let (state, line) = self.hindrance(cluster).unzip();
                        hindered.extend(line.map(|line| (&**cluster, line)));
                        retries.extend(state.is_some_and(State::is_failure).then_some(&**cluster));
                        state.unwrap_or(State::Waiting)
                    }
                };
                stage.clusters.push((cluster, state));
            }
            stages.push(stage);
        }
        let mut step = rollout::step(
            &target.pace,
            &stages,
            Setting { group_size: target.group_size, is_proven: self.is_proven, lost },
        );
        let has_waiting = stages
            .iter()
            .flat_map(|stage| &stage.clusters)
            .any(|(_, state)| *state == State::Waiting);
        // Their turn has come, so they are tried again even while their failure stops the others.
        step.start.extend(retries);
        let paused = self.replica_set.annotations().get(PAUSED_ANNOTATION);
        if paused.is_some_and(|value| value == "true") && (has_waiting || !step.start.is_empty()) {
            step.start.clear();
            step.phase = step.phase.max(Phase::Paused);
        }
        let own_name = self.work_name();
        for cluster in step.start {
            let (key, held) = outdated.remove(cluster).map_or_else(
                || (Key::new(cluster, &own_name), None),
                |(key, work)| (key, Some(work)),
            );
            // Whoever may write decisions could otherwise name any cluster.
            if !(self.member)(cluster).is_allowed {
                plan.forbidden.push(cluster);
            } else if held.as_ref().is_none_or(|work| !work.is_terminating) {
                plan.writes.push(Write {
                    key,
                    held,
                    labels: labels.clone(),
                    note: Note::new(self.template, self.now),
                    with_spec: true,
                });
            }
        }
        plan.standings.push(Standing {
            placement: &target.placement,
            stages,
            phase: step.phase,
            reason: step.reason,
            current,
            hindered,
        });
    }

    /// How a cluster counts that cannot be given the template, and a line that says why.
    fn hindrance(&self, cluster: &str) -> Option<(State, String)> {
        if (self.member)(cluster).is_unaccepted() {
            let line = format!("{cluster} is not accepted: it gets the update when it is.");
            return Some((State::Offline { was_known: true }, line));
        }
        let why = self.unwritable.get(cluster)?;
        Some((State::Failed { is_overdue: true }, format!("{cluster} failed: {why}")))
    }

    /// Judges a work that has the present template, and keeps it and its note right.
    fn tend(
        &self,
        target: &Target,
        key: Key,
        work: Arc<Work>,
        labels: &Arc<BTreeMap<String, String>>,
        plan: &mut Plan<'_>,
    ) -> State {
        let is_edited = work.generation > work.note.generation;
        let report = if is_edited { &Report::Silent } else { &work.report };
        let is_soaking = target.pace.soaks() && matches!(report, Report::Healthy { .. });
        let mut note =
            work.note.healthy(is_soaking.then(|| work.note.healthy_since().unwrap_or(self.now)));
        // A write that left the spec as it was has made no new generation.
        note.generation = note.generation.min(work.generation);
        if is_edited {
            note = Note::new(self.template, self.now);
        }
        let unreachable_since = (self.member)(&key.namespace).unreachable_since();
        let attempt = Attempt {
            started: note.started(),
            healthy_since: note.healthy_since(),
            report,
            unreachable_since,
        };
        let (state, change) = attempt.judge(&target.pace, self.now);
        plan.wake = plan.wake.into_iter().chain(change).min();
        if note != work.note
            || is_edited
            || labels.iter().any(|(key, value)| work.labels.get(key) != Some(value))
        {
            plan.writes.push(Write {
                key,
                held: Some(work),
                labels: labels.clone(),
                note,
                with_spec: is_edited,
            });
        }
        state
    }
}
