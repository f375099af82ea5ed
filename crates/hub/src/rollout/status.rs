//! A replica set's status: OCM's counts and conditions, and the rollout's progress in words.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use towline_api::{
    Condition, application,
    cluster_states::CLUSTER_STATES,
    replica_set::{
        CAUSES, FAILED_CLUSTERS, ManifestWorkReplicaSet, Phase, PlacementSummary, ReplicaSetStatus,
        Summary, WRITE_FAILED,
    },
};
use towline_application::settings::Settings;
use towline_control::{Failure, events::Event};
use towline_schedule::rollout::{Stage, State};

use super::{
    blocked::Blocked,
    cluster_states::{self, why_failed, why_timed_out},
    plan::{Hindrance, Progress},
    progress,
    tally::{self, MAX_CAUSE_LINES},
    work::Work,
};

const VERIFIED: &str = "PlacementVerified";
const ROLLED_OUT: &str = "PlacementRolledOut";
const WORKS_APPLIED: &str = "ManifestworkApplied";

pub(super) struct StatusWriter {
    status: ReplicaSetStatus,
    generation: Option<i64>,
    settings: Settings,
    now: Timestamp,
}

/// Why a rollout does not simply go on.
#[derive(Default)]
struct Causes<'a> {
    lines: Vec<String>,
    /// The clusters whose failures `lines` describe.
    failed_clusters: Vec<&'a str>,
    has_failed_write: bool,
}

/// Failures come first, so that offline clusters don't crowd them out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Severity {
    Failed,
    Delayed,
    UnderWay,
}

impl StatusWriter {
    pub(super) fn new(replica_set: &ManifestWorkReplicaSet, now: Timestamp) -> Self {
        let status = replica_set.status.clone().unwrap_or_default();
        Self {
            status,
            generation: replica_set.metadata.generation,
            settings: Settings::of(replica_set),
            now,
        }
    }

    pub(super) fn status(&self) -> &ReplicaSetStatus {
        &self.status
    }

    /// The counts stay as they were, like the works.
    pub(super) fn blocked(&mut self, blocked: &Blocked) {
        let message = blocked.to_string();
        match blocked {
            Blocked::Request(failure) if failure.cause.is_conflict() => return,
            Blocked::NameTooLong => {
                self.set(WORKS_APPLIED, false, "InvalidManifestWorkName", &message)
            }
            Blocked::PlacementMissing(_) => {
                self.set(VERIFIED, false, "PlacementDecisionNotFound", &message);
            }
            _ => {}
        }
        let rolled_out = self.status.conditions.get(ROLLED_OUT);
        if rolled_out.is_none_or(|known| known.observed_generation != self.generation) {
            self.set(ROLLED_OUT, false, "Progressing", &message);
        }
        self.set_phase(blocked.phase(), &message);
        self.set_progress(application::Progress::of(&self.status).unwrap_or_default());
        let has_failed_write = matches!(blocked, Blocked::Request(_));
        self.set_causes(&Causes { lines: vec![message], has_failed_write, ..Causes::default() });
    }

    /// `failures` are the requests that failed in this reconcile.
    pub(super) fn progress(
        &mut self,
        progress: &[Progress<'_>],
        revision: u64,
        failures: &[Failure],
    ) {
        self.set_progress(progress::for_programs(progress, revision));
        let summary = summarise(progress);
        self.status.summary = summary;
        self.status.placement_summary = progress.iter().map(placement_summary).collect();
        if summary.desired_total == 0 {
            self.set(
                VERIFIED,
                false,
                "PlacementDecisionEmpty",
                "Its Placements select no cluster.",
            );
        } else {
            self.set(VERIFIED, true, "AsExpected", "Its Placements have decided.");
        }

        let phase = progress.iter().map(|part| part.phase).max().unwrap_or(Phase::Complete);
        let headline =
            format!("Clusters: {}.", tally(progress.iter().flat_map(Progress::with_stages)));
        let is_complete = phase == Phase::Complete;
        let reason = if is_complete { "Complete" } else { "Progressing" };
        self.set(ROLLED_OUT, is_complete, reason, &headline);

        let reason = match summary {
            Summary { desired_total: 0, .. } => "PlacementDecisionEmpty",
            Summary { progressing: 0, degraded: 0, total: 1.., .. }
                if [summary.applied, summary.available] == [summary.total; 2] =>
            {
                "AsExpected"
            }
            Summary { progressing: 1.., degraded: 0, .. } => "Processing",
            _ => "NotAsExpected",
        };
        let available =
            format!("{} of {} updated works are available.", summary.available, summary.total);
        self.set(WORKS_APPLIED, reason == "AsExpected", reason, &available);

        let causes = causes(progress, failures);
        let lines = [vec![headline], causes.lines.clone(), group_lines(progress)];
        self.set_phase(phase, &lines.concat().join("\n"));
        self.set_causes(&causes);
        if is_complete {
            self.remove(CLUSTER_STATES);
        } else {
            self.set_json(CLUSTER_STATES, &cluster_states::of(progress));
        }
    }

    /// `remaining` are the works that the deletion waits for, by cluster.
    pub(super) fn deleting(&mut self, remaining: &BTreeMap<&str, &Work>) {
        let mut lines = vec![format!("It is still on {} cluster(s).", remaining.len())];
        for (cluster, work) in remaining.iter().take(MAX_CAUSE_LINES) {
            let why = work.waits_for.as_deref().filter(|_| work.meta.is_terminating);
            lines.push(format!(
                "{cluster}: {}",
                why.unwrap_or("its agent has yet to finish.").replace('\n', " ")
            ));
        }
        self.set(application::DELETING, true, "DeletingWorks", &lines.join("\n"));
    }

    /// Only a rollout with an application's annotations has this condition.
    fn set_progress(&mut self, mut progress: application::Progress) {
        if self.settings == Settings::default() {
            return self.remove(application::PROGRESS);
        }
        progress.settings = self.settings.digest();
        self.set_json(application::PROGRESS, &progress);
    }

    /// The message is not abridged, as others are.
    fn set_json(&mut self, type_: &str, message: &impl Serialize) {
        let mut condition = Condition::new(type_, true, "Reported", "");
        condition.message = serde_json::json!(message).to_string();
        self.status.conditions.set(condition.at_generation(self.generation), self.now);
    }

    /// The Event for a change of phase. An invalid rollout gets its own from being stalled.
    pub(super) fn event_since(&self, old: Option<&ReplicaSetStatus>) -> Option<Event> {
        let phase =
            self.status.phase().filter(|new| Some(*new) != old.and_then(|old| old.phase()))?;
        let conditions = &self.status.conditions;
        let note =
            conditions.get(CAUSES).or(conditions.get(ROLLED_OUT))?.message.replace('\n', " ");
        match phase {
            Phase::Progressing => Some(Event::normal("RolloutProgressing", note)),
            Phase::Paused => Some(Event::normal("RolloutPaused", note)),
            Phase::Complete => Some(Event::normal("RolloutComplete", note)),
            Phase::Incomplete => Some(Event::warning("RolloutIncomplete", note)),
            Phase::Stopped => Some(Event::warning("RolloutStopped", note)),
            Phase::Waiting | Phase::Invalid => None,
        }
    }

    fn set_phase(&mut self, phase: Phase, message: &str) {
        self.status.conditions.set_phase(phase, message, self.generation, self.now);
    }

    fn set_causes(&mut self, causes: &Causes<'_>) {
        if causes.lines.is_empty() {
            self.remove(CAUSES);
        } else {
            let reason = if causes.has_failed_write { WRITE_FAILED } else { "Reported" };
            self.set(CAUSES, true, reason, &causes.lines.join("\n"));
        }
        if causes.failed_clusters.is_empty() {
            self.remove(FAILED_CLUSTERS);
        } else {
            self.set(FAILED_CLUSTERS, true, "Reported", &causes.failed_clusters.join("\n"));
        }
    }

    fn set(&mut self, type_: &str, holds: bool, reason: &str, message: &str) {
        let condition = Condition::new(type_, holds, reason, message);
        self.status.conditions.set(condition.at_generation(self.generation), self.now);
    }

    fn remove(&mut self, type_: &str) {
        self.status.conditions.retain(|condition| condition.type_ != type_);
    }
}

fn placement_summary(progress: &Progress<'_>) -> PlacementSummary {
    let summary = summarise(std::slice::from_ref(progress));
    let Summary { total, desired_total, .. } = summary;
    let groups = progress.stages.len();
    PlacementSummary {
        name: progress.placement.to_owned(),
        available_decision_groups: format!("{groups} ({total} / {desired_total} clusters applied)"),
        summary,
    }
}

fn summarise(progress: &[Progress<'_>]) -> Summary {
    let mut summary = Summary::default();
    for part in progress {
        for stage in &part.stages {
            summary.desired_total += stage.clusters.len() as i64;
        }
        for work in part.current.values() {
            summary.total += 1;
            summary.updated += 1;
            summary.applied += i64::from(work.conditions.applied);
            summary.available += i64::from(work.conditions.available);
            summary.progressing += i64::from(work.conditions.progressing);
            summary.degraded += i64::from(work.conditions.degraded);
        }
    }
    summary
}

fn tally<'a, 'b: 'a>(stages: impl Iterator<Item = (&'a Progress<'b>, &'a Stage<'b>)>) -> String {
    tally::in_words(stages.flat_map(|(part, stage)| {
        stage.clusters.iter().map(|(cluster, state)| (*state, part.word(cluster, *state)))
    }))
}

fn causes<'a>(progress: &[Progress<'a>], failures: &[Failure]) -> Causes<'a> {
    let mut causes = Causes::default();
    for part in progress.iter().filter(|part| !part.reason.is_empty()) {
        causes.lines.push(format!("{:?}: {}.", part.phase, part.reason));
    }
    let failures = failures.iter().filter(|failure| !failure.cause.is_conflict());
    let failures: Vec<_> =
        failures.take(MAX_CAUSE_LINES).map(|it| format!("The hub {it}")).collect();
    let room = MAX_CAUSE_LINES - failures.len();
    causes.has_failed_write = !failures.is_empty();
    causes.lines.extend(failures);

    let mut by_cluster = Vec::new();
    let mut warning = None;
    for part in progress {
        for &(cluster, state) in part.stages.iter().flat_map(|stage| &stage.clusters) {
            let Some(work) = part.current.get(cluster) else { continue };
            let cause = match part.set_aside.get(cluster) {
                Some(why) => Some((Severity::Delayed, why.cause().to_owned())),
                None => cause_in_work(state, work),
            };
            by_cluster.extend(cause.map(|cause| (cluster, cause)));
            if warning.is_none() && !work.ignored.is_empty() {
                warning = Some(format!("Warning from {cluster}: {}", work.ignored));
            }
        }
    }
    for (&cluster, hindrance) in progress.iter().flat_map(|part| &part.hindered) {
        by_cluster.push((cluster, cause_in_hindrance(hindrance)));
    }
    by_cluster.sort_by_key(|(_, (severity, _))| *severity);
    for (cluster, (severity, cause)) in by_cluster.into_iter().take(room) {
        causes.lines.push(format!("{cluster} {cause}"));
        if severity == Severity::Failed {
            causes.failed_clusters.push(cluster);
        }
    }
    causes.lines.extend(warning);
    for line in &mut causes.lines {
        *line = line.replace('\n', " ");
    }
    causes
}

/// The words that follow the cluster's name.
fn cause_in_work(state: State, work: &Work) -> Option<(Severity, String)> {
    Some(match state {
        State::Failed { .. } => (Severity::Failed, format!("failed: {}", why_failed(work)?)),
        State::TimedOut => (Severity::Delayed, format!("timed out: {}", why_timed_out(work))),
        State::Offline { .. } => {
            (Severity::Delayed, "is offline: it gets the update when it returns.".into())
        }
        State::Progressing => {
            (Severity::UnderWay, format!("waits for {}", work.waits_for.as_ref()?))
        }
        _ => return None,
    })
}

fn cause_in_hindrance(hindrance: &Hindrance) -> (Severity, String) {
    match hindrance {
        Hindrance::Unwritable(why) | Hindrance::Unmet(why) => {
            (Severity::Failed, format!("failed: {why}"))
        }
        Hindrance::NotJoined => {
            (Severity::Delayed, "has not joined: it gets the update when it has.".into())
        }
        Hindrance::SetAside(why) => (Severity::Delayed, why.cause().into()),
        Hindrance::NotReady(why) => (Severity::UnderWay, format!("waits for {why}")),
        Hindrance::NotAccepted => {
            (Severity::Delayed, "is not accepted: it gets the update when it is.".into())
        }
    }
}

fn group_lines(progress: &[Progress<'_>]) -> Vec<String> {
    let groups = progress.iter().flat_map(Progress::with_stages);
    let groups = groups.map(|(part, stage)| (part.placement, stage, (part, stage)));
    tally::group_lines(groups.collect(), |group| tally([*group].into_iter()))
}
