//! From the targets and the works as they are to the writes of one reconcile.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use kube::ResourceExt;
use towline_api::{
    cluster::ManagedCluster,
    names::MAX_LABEL_CHARS,
    replica_set::{ManifestWorkReplicaSet, Phase, REPLICA_SET_LABEL},
};
use towline_control::{Key, shorten};
use towline_schedule::rollout::{self, Attempt, Held, Report, Setting, Stage, State};

use super::{
    application::inputs::{InputsByCluster, Unmet},
    health_scripts::HealthScripts,
    set_aside::SetAside,
    targets::Target,
    unwritable::Unwritable,
    work::{RolloutNote, Work},
};
use crate::work::names;

const PLACEMENT_LABEL: &str = "work.open-cluster-management.io/placementname";

pub(super) struct Snapshot<'a> {
    pub(super) replica_set: &'a ManifestWorkReplicaSet,
    /// The digest of its template.
    pub(super) template: &'a str,
    /// Whether that template has once been rolled out to its end.
    pub(super) is_proven: bool,
    pub(super) unwritable: &'a Unwritable,
    pub(super) member: &'a dyn Fn(&str) -> Member,
    /// For an application, what each cluster is to get. It is empty for any other rollout.
    pub(super) inputs: &'a InputsByCluster,
    /// A digest of what the author decides besides the template, such as the override policies.
    pub(super) recipe: &'a str,
    /// It is `None` while the customizations cannot be read.
    pub(super) scripts: Option<&'a HealthScripts>,
    /// Why a cluster is not ready for the rollout, if one that it depends on is not healthy there.
    pub(super) awaited: &'a dyn Fn(&str) -> Option<String>,
    pub(super) now: Timestamp,
}

/// What the hub knows of a cluster.
pub(super) struct Member {
    pub(super) cluster: Option<Arc<ManagedCluster>>,
    /// It is in a set that is bound to the replica set's namespace.
    pub(super) is_allowed: bool,
}

#[derive(Default)]
pub(super) struct Plan<'a> {
    pub(super) writes: Vec<Write>,
    pub(super) deletions: Vec<(Key, Arc<Work>)>,
    pub(super) progress: Vec<Progress<'a>>,
    /// Clusters that are due, and that the namespace has no right to.
    pub(super) forbidden: Vec<&'a str>,
    /// When a deadline or a soak ends.
    pub(super) wake: Option<Timestamp>,
}

pub(super) struct Write {
    pub(super) key: Key,
    pub(super) stored: Option<Arc<Work>>,
    pub(super) labels: Arc<BTreeMap<String, String>>,
    pub(super) note: RolloutNote,
    /// Without it, only the labels and the note are written.
    pub(super) with_spec: bool,
}

/// How far the rollout has come over one Placement's clusters.
pub(super) struct Progress<'a> {
    pub(super) placement: &'a str,
    pub(super) stages: Vec<Stage<'a>>,
    pub(super) phase: Phase,
    pub(super) reason: String,
    /// The works that have the present template, by cluster.
    pub(super) current: BTreeMap<&'a str, Arc<Work>>,
    /// How many of those that have succeeded no longer report.
    pub(super) stale: usize,
    /// The clusters that cannot be given it.
    pub(super) hindered: BTreeMap<&'a str, Hindrance>,
    /// The clusters that the rollout goes on without. Their stage gives them as offline.
    pub(super) set_aside: BTreeMap<&'a str, SetAside>,
}

impl<'a> Progress<'a> {
    pub(super) fn with_stages(&self) -> impl Iterator<Item = (&Self, &Stage<'a>)> {
        self.stages.iter().map(move |stage| (self, stage))
    }

    /// The word under which a cluster is counted.
    pub(super) fn word(&self, cluster: &str, state: State) -> &'static str {
        self.set_aside.get(cluster).map_or(state.word(), |why| why.word())
    }
}

pub(super) enum Hindrance {
    NotAccepted,
    /// With the reason.
    Unwritable(String),
    /// The hub cannot tell yet what its agent understands.
    NotJoined,
    /// It lacks what the application needs, such as a label. That says nothing of the template.
    Unmet(String),
    /// It waits for another rollout, or for its earlier work to go. The text follows "waits for".
    NotReady(String),
    SetAside(SetAside),
}

type WorksByCluster = HashMap<String, (Key, Arc<Work>)>;

pub(super) fn plan<'a>(
    snapshot: &Snapshot<'_>,
    targets: &'a [Target],
    works: Vec<(Key, Arc<Work>)>,
) -> Plan<'a> {
    let mut plan = Plan::default();
    let mut works = snapshot.best_work_of_each_cluster(works, &mut plan.deletions);
    let lost = snapshot.count_lost(targets, &works);
    for target in targets {
        snapshot.advance(target, lost, &mut works, &mut plan);
    }
    plan.deletions.extend(works.into_values());
    plan.deletions.retain(|(key, work)| {
        may_delete(work, (snapshot.member)(&key.namespace).cluster.as_deref())
    });
    plan.writes.retain(|write| {
        let member = (snapshot.member)(&write.key.namespace);
        let is_withheld = write.with_spec && member.is_unaccepted();
        !is_leaving(member.cluster.as_deref()) && !is_withheld
    });
    plan
}

pub(super) fn may_delete(work: &Work, cluster: Option<&ManagedCluster>) -> bool {
    !work.meta.is_terminating && !is_leaving(cluster)
}

/// The hub's removal of a cluster decides what becomes of its works, and may be orphaning them.
fn is_leaving(cluster: Option<&ManagedCluster>) -> bool {
    cluster.is_some_and(|cluster| cluster.metadata.deletion_timestamp.is_some())
}

impl Plan<'_> {
    pub(super) fn is_complete(&self) -> bool {
        self.progress.iter().all(|part| part.phase == Phase::Complete && !part.stages.is_empty())
    }

    pub(super) fn is_hindered(&self, cluster: &str) -> bool {
        self.progress.iter().any(|part| part.hindered.contains_key(cluster))
    }
}

impl Member {
    /// It is pending or denied, and so gets no work and no new template.
    fn is_unaccepted(&self) -> bool {
        self.cluster.as_ref().is_some_and(|cluster| !cluster.spec.hub_accepts_client)
    }

    fn unreachable_since(&self) -> Option<Timestamp> {
        self.cluster.as_ref()?.unreachable_since()
    }
}

impl Snapshot<'_> {
    /// OCM may have left several works on one cluster. The objects that they share stay for as long
    /// as one of them does, so the others go to `surplus`.
    fn best_work_of_each_cluster(
        &self,
        works: Vec<(Key, Arc<Work>)>,
        surplus: &mut Vec<(Key, Arc<Work>)>,
    ) -> WorksByCluster {
        let own_name = names::of_rollout(&Key::of(self.replica_set));
        let rank = |(key, work): &(Key, Arc<Work>)| {
            (!work.meta.is_terminating, work.note.template == self.template, key.name == own_name)
        };
        let mut best = WorksByCluster::new();
        for work in works {
            let cluster = work.0.namespace.clone();
            if best.get(&cluster).is_some_and(|rival| rank(rival) >= rank(&work)) {
                surplus.push(work);
            } else {
                surplus.extend(best.insert(cluster, work));
            }
        }
        best
    }

    /// The clusters that went silent after the update, and that their Placement has dropped for it.
    /// Their works stay, held by the agent's finalizer, until the cluster returns or is removed.
    fn count_lost(&self, targets: &[Target], works: &WorksByCluster) -> usize {
        let selected: HashSet<_> =
            targets.iter().flat_map(|target| target.groups.values().flatten()).collect();
        let is_lost = |cluster: &String, work: &Work| {
            !selected.contains(cluster)
                && work.note.template == self.template
                && (self.member)(cluster).unreachable_since() >= Some(work.note.started_second())
        };
        works.iter().filter(|(cluster, (_, work))| is_lost(cluster, work)).count()
    }

    /// Plans one Placement's clusters, and takes their works out of `works`.
    fn advance<'a>(
        &self,
        target: &'a Target,
        lost: usize,
        works: &mut WorksByCluster,
        plan: &mut Plan<'a>,
    ) {
        let labels = Arc::new(self.labels(target));
        let mut stages = Vec::new();
        let mut current = BTreeMap::new();
        let mut outdated = HashMap::new();
        let mut hindered = BTreeMap::new();
        let mut set_aside = BTreeMap::new();
        let mut unpaced = Vec::new();
        let mut held = Held::default();
        for ((index, name), clusters) in &target.groups {
            let mut stage = Stage { index: *index, name, clusters: Vec::new() };
            for cluster in clusters.iter().map(String::as_str) {
                match works.remove(cluster) {
                    Some((key, work)) if self.is_current(cluster, &work) => {
                        current.insert(cluster, work.clone());
                        let state = self.check_current(target, key, work, &labels, plan);
                        set_aside.extend(state.err().map(|why| (cluster, why)));
                        stage
                            .clusters
                            .push((cluster, state.unwrap_or(State::Offline { was_known: true })));
                        continue;
                    }
                    Some(work) => _ = outdated.insert(cluster, work),
                    None => {}
                }
                let stored = outdated.get(cluster).map(|(_, work)| &**work);
                if stored.is_some_and(|work| self.needs_only_new_inputs(cluster, work)) {
                    unpaced.push(cluster);
                    stage.clusters.push((cluster, State::Progressing));
                    continue;
                }
                let hindrance = self.hindrance(cluster, stored);
                let is_unreachable = (self.member)(cluster).unreachable_since().is_some();
                let state = match &hindrance {
                    None => State::Waiting,
                    Some(Hindrance::NotAccepted | Hindrance::NotJoined) => {
                        State::Offline { was_known: true }
                    }
                    Some(Hindrance::SetAside(why)) => {
                        set_aside.insert(cluster, *why);
                        State::Offline { was_known: true }
                    }
                    Some(Hindrance::NotReady(_)) if is_unreachable => {
                        State::Offline { was_known: true }
                    }
                    Some(Hindrance::NotReady(_)) => {
                        held.not_ready.insert(cluster);
                        State::Waiting
                    }
                    Some(Hindrance::Unwritable(_)) => {
                        unpaced.push(cluster);
                        State::Failed { is_overdue: true }
                    }
                    Some(Hindrance::Unmet(_)) => {
                        held.failed_alone.insert(cluster);
                        State::Failed { is_overdue: true }
                    }
                };
                hindered.extend(hindrance.map(|hindrance| (cluster, hindrance)));
                stage.clusters.push((cluster, state));
            }
            stages.push(stage);
        }

        held.paused.extend(set_aside.keys());
        let setting = Setting { group_size: target.group_size, is_proven: self.is_proven, lost };
        let mut step = rollout::step_around(&target.pace, &stages, setting, &held);
        // They have had their turn, so they are written even while a failure stops the others.
        step.start.extend(unpaced);
        let mut states = stages.iter().flat_map(|stage| &stage.clusters);
        let has_waiting = states.any(|(_, state)| *state == State::Waiting);
        if self.replica_set.is_paused() && (has_waiting || !step.start.is_empty()) {
            step.start.clear();
            step.phase = step.phase.max(Phase::Paused);
        }

        let own_name = names::of_rollout(&Key::of(self.replica_set));
        for cluster in step.start {
            let (key, stored) = match outdated.remove(cluster) {
                Some((key, work)) => (key, Some(work)),
                None => (Key::new(cluster, &own_name), None),
            };
            // Whoever may write decisions could otherwise name any cluster.
            if !(self.member)(cluster).is_allowed {
                plan.forbidden.push(cluster);
            } else {
                let note = self.new_note(cluster, stored.as_deref());
                plan.writes.push(Write {
                    key,
                    stored,
                    labels: labels.clone(),
                    note,
                    with_spec: true,
                });
            }
        }
        let is_stale = |(cluster, state): &&(&str, State)| {
            *state == State::Succeeded && (self.member)(cluster).unreachable_since().is_some()
        };
        plan.progress.push(Progress {
            stale: stages.iter().flat_map(|stage| &stage.clusters).filter(is_stale).count(),
            placement: &target.placement,
            phase: step.phase,
            reason: step.reason,
            stages,
            current,
            hindered,
            set_aside,
        });
    }

    /// Judges a work that has the present template, and plans a write if it or its note is amiss.
    fn check_current(
        &self,
        target: &Target,
        key: Key,
        work: Arc<Work>,
        labels: &Arc<BTreeMap<String, String>>,
        plan: &mut Plan<'_>,
    ) -> Result<State, SetAside> {
        let is_edited = work.meta.generation > work.note.generation
            || self.needs_other_scripts(&key.namespace, &work);
        let report = if is_edited { &Report::Silent } else { &work.report };
        let is_soaking = target.pace.soaks() && matches!(report, Report::Healthy { .. });
        let healthy_since = is_soaking.then(|| work.note.healthy_since().unwrap_or(self.now));
        let mut note = work.note.with_healthy_since(healthy_since);
        // A write that left the spec as it was has made no new generation.
        note.generation = note.generation.min(work.meta.generation);
        if is_edited {
            note = self.new_note(&key.namespace, Some(&work));
        }
        let attempt = Attempt {
            started: note.started(),
            healthy_since: note.healthy_since(),
            unreachable_since: (self.member)(&key.namespace).unreachable_since(),
            report,
        };
        let was_away = attempt.unreachable_since.is_some_and(|since| since <= attempt.started);
        // An application's deadline is there for its pods. A shop that is known to be off must not
        // take up a place for that long.
        let (state, changes_at) =
            if was_away && *report == Report::Silent && !note.inputs.is_empty() {
                (State::Offline { was_known: true }, None)
            } else {
                attempt.judge(&target.pace, self.now)
            };
        plan.wake = plan.wake.into_iter().chain(changes_at).min();
        let cluster = (self.member)(&key.namespace).cluster;
        let pause = cluster.and_then(|cluster| cluster.pause());
        let set_aside = SetAside::with_work(state, &attempt, &target.pace, pause, work.is_held);
        let lacks_label = !work.labels.include(labels.iter());
        let with_spec = is_edited || work.is_due_for_step;
        if with_spec || lacks_label || note != work.note {
            let labels = labels.clone();
            plan.writes.push(Write { key, stored: Some(work), labels, note, with_spec });
        }
        set_aside.map_or(Ok(state), Err)
    }

    fn labels(&self, target: &Target) -> BTreeMap<String, String> {
        let mut labels = self.replica_set.labels().clone();
        labels.insert(REPLICA_SET_LABEL.into(), names::rollout_label(&Key::of(self.replica_set)));
        labels.insert(PLACEMENT_LABEL.into(), shorten(&target.placement, MAX_LABEL_CHARS));
        labels
    }

    /// The cluster has this revision, and one of its values or Secrets has changed since.
    fn needs_only_new_inputs(&self, cluster: &str, work: &Work) -> bool {
        let has_revision = work.note.template == self.template
            && work.note.recipe == self.recipe
            && !work.note.inputs.is_empty();
        let can_be_written = self.inputs_digest(cluster).is_some()
            && !work.meta.is_terminating
            && !self.unwritable.contains_key(cluster)
            && !(self.member)(cluster).is_unaccepted();
        has_revision && can_be_written && !self.replica_set.is_paused()
    }

    fn hindrance(&self, cluster: &str, stored: Option<&Work>) -> Option<Hindrance> {
        if (self.member)(cluster).is_unaccepted() {
            return Some(Hindrance::NotAccepted);
        }
        let member = (self.member)(cluster).cluster;
        if let Some(why) = member.and_then(|it| SetAside::without_work(&it, stored.is_some())) {
            return Some(Hindrance::SetAside(why));
        }
        if let Some(work) = stored.filter(|work| work.meta.is_terminating) {
            let why = work.waits_for.as_deref().unwrap_or_default();
            let awaited = format!("the removal of its earlier work. {why}");
            return Some(Hindrance::NotReady(awaited.trim_end().to_owned()));
        }
        match self.inputs.get(cluster) {
            Some(Err(Unmet::NotJoined)) => return Some(Hindrance::NotJoined),
            Some(Err(unmet)) => return Some(Hindrance::Unmet(unmet.to_string())),
            _ => {}
        }
        let unwritable = self.unwritable.get(cluster).cloned().map(Hindrance::Unwritable);
        (self.awaited)(cluster).map(Hindrance::NotReady).or(unwritable)
    }

    /// Nothing for a cluster that cannot be given the application.
    fn inputs_digest(&self, cluster: &str) -> Option<&str> {
        match self.inputs.get(cluster) {
            Some(inputs) => inputs.as_ref().ok().map(|inputs| &*inputs.digest),
            None => Some(""),
        }
    }

    fn new_note(&self, cluster: &str, stored: Option<&Work>) -> RolloutNote {
        let mut note = RolloutNote::new(self.template, self.now);
        note.inputs = self.inputs_digest(cluster).unwrap_or_default().to_owned();
        self.recipe.clone_into(&mut note.recipe);
        self.scripts_digest(cluster).unwrap_or_default().clone_into(&mut note.scripts);
        note.is_install = !note.inputs.is_empty()
            && stored.is_none_or(|work| work.is_still_installing(self.template));
        note
    }

    fn scripts_digest(&self, cluster: &str) -> Option<&str> {
        Some(self.scripts?.digest_for((self.member)(cluster).cluster.as_deref()))
    }

    /// A script changes no object, so a new one needs no pace.
    fn needs_other_scripts(&self, cluster: &str, work: &Work) -> bool {
        self.scripts_digest(cluster).is_some_and(|digest| digest != work.note.scripts)
            && !(self.member)(cluster).is_unaccepted()
    }

    fn is_current(&self, cluster: &str, work: &Work) -> bool {
        work.note.template == self.template
            && self.inputs_digest(cluster) == Some(&work.note.inputs)
            && !work.meta.is_terminating
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};
    use towline_api::replica_set::PAUSED_ANNOTATION;
    use towline_schedule::rollout::Pace;

    use super::*;
    use crate::rollout::application::inputs::{Agent, Inputs};

    const NOW: Timestamp = Timestamp::constant(1_000_000, 0);

    /// `state` is `old`, `sent`, `healthy`, `edited`, `deleted`, `old inputs` or `old recipe`.
    fn work(cluster: &str, state: &str) -> (Key, Arc<Work>) {
        let mut note = RolloutNote::new(if state == "old" { "old" } else { "new" }, NOW);
        if state.starts_with("old ") {
            note.inputs = "1".into();
        }
        if state == "old recipe" {
            note.recipe = "1".into();
        }
        let holds = |type_| json!({ "type": type_, "status": "True", "observedGeneration": 1, "lastTransitionTime": NOW.to_string() });
        let conditions =
            if state == "sent" { vec![] } else { vec![holds("Applied"), holds("Available")] };
        let work = json!({
            "metadata": {
                "generation": if state == "edited" { 2 } else { 1 },
                "deletionTimestamp": (state == "deleted").then(|| NOW.to_string()),
                "labels": { REPLICA_SET_LABEL: "apps.web", PLACEMENT_LABEL: "shops" },
                "annotations": { "towline.dev/rollout": json!(note).to_string() },
            },
            "status": { "conditions": conditions },
        });
        (Key::new(cluster, "web"), Arc::new(Work::read(work).unwrap()))
    }

    /// A cluster's name says what is special about it.
    fn member(name: &str) -> Member {
        let cluster = json!({
            "metadata": { "deletionTimestamp": (name == "leaving").then(|| NOW.to_string()) },
            "spec": { "hubAcceptsClient": name != "denied" },
        });
        Member {
            cluster: Some(Arc::new(from_value(cluster).unwrap())),
            is_allowed: name != "foreign",
        }
    }

    /// Each cluster is a group of its own, and the groups go one after another.
    fn planned(clusters: &[&str], works: &[(&str, &str)], annotations: Value) -> String {
        let metadata = json!({ "namespace": "apps", "name": "web", "annotations": annotations });
        let replica_set = ManifestWorkReplicaSet {
            metadata: from_value(metadata).unwrap(),
            ..Default::default()
        };
        let groups =
            (0..).zip(clusters).map(|(index, name)| ((index, String::new()), vec![(*name).into()]));
        let targets = [Target {
            placement: "shops".into(),
            pace: Pace::read(&from_value(json!({ "type": "ProgressivePerGroup" })).unwrap())
                .unwrap(),
            group_size: 1,
            groups: groups.collect(),
        }];
        let new_inputs =
            Inputs { application: Default::default(), agent: Agent::Current, digest: "2".into() };
        let snapshot = Snapshot {
            replica_set: &replica_set,
            template: "new",
            is_proven: false,
            unwritable: &[("taken".to_owned(), "its name is taken".to_owned())].into(),
            member: &member,
            inputs: &[
                ("unlabelled".to_owned(), Err(Unmet::SecretMissing(Key::default()))),
                ("rotated".to_owned(), Ok(new_inputs)),
            ]
            .into(),
            recipe: "",
            scripts: None,
            awaited: &|cluster| (cluster == "unready").then(String::new),
            now: NOW,
        };
        let works = works.iter().map(|(cluster, state)| work(cluster, state)).collect();
        let plan = plan(&snapshot, &targets, works);
        let mut words = vec![format!("{:?}", plan.progress[0].phase)];
        words.extend(plan.writes.iter().map(|write| format!("write {}", write.key.namespace)));
        words.extend(plan.deletions.iter().map(|(key, _)| format!("delete {}", key.namespace)));
        words.extend(plan.forbidden.iter().map(|cluster| format!("refuse {cluster}")));
        words.join(", ")
    }

    #[test]
    fn each_cluster_gets_the_template_in_its_turn() {
        for (clusters, works, expected) in [
            (&["a", "b"][..], &[][..], "Progressing, write a"),
            (&["a", "b"], &[("a", "sent"), ("b", "old")], "Progressing"),
            (&["a", "b"], &[("a", "healthy"), ("b", "old")], "Progressing, write b"),
            (&["a", "b"], &[("a", "healthy"), ("b", "healthy")], "Complete"),
            (&["a"], &[("a", "edited")], "Progressing, write a"),
            (&["a"], &[("a", "healthy"), ("b", "healthy")], "Complete, delete b"),
            (&["a"], &[("a", "old"), ("a", "healthy")], "Complete, delete a"),
            (&["a"], &[("a", "healthy"), ("leaving", "old")], "Complete"),
            (&["leaving"], &[], "Progressing"),
            (&["foreign"], &[], "Progressing, refuse foreign"),
            (&["a", "denied"], &[("a", "healthy"), ("denied", "old")], "Incomplete"),
            (&["taken", "b"], &[], "Stopped, write taken"),
            (&["unlabelled", "b"], &[("unlabelled", "healthy")], "Progressing, write b"),
            (&["unready", "b"], &[], "Progressing"),
            (&["a"], &[("a", "deleted")], "Progressing"),
            (
                &["taken", "rotated"],
                &[("rotated", "old inputs")],
                "Stopped, write taken, write rotated",
            ),
            (&["taken", "rotated"], &[("rotated", "old recipe")], "Stopped, write taken"),
        ] {
            assert_eq!(planned(clusters, works, json!({})), expected, "{clusters:?} {works:?}");
        }
    }

    #[test]
    fn a_pause_starts_no_cluster() {
        let paused = || json!({ PAUSED_ANNOTATION: "true" });
        assert_eq!(planned(&["a", "b"], &[("a", "healthy")], paused()), "Paused");
        assert_eq!(planned(&["a"], &[("a", "healthy")], paused()), "Complete");
    }
}
