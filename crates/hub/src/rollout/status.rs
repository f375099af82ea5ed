//! A replica set's status: OCM's counts and conditions, and the rollout's progress in words.

use std::collections::BTreeMap;

use jiff::Timestamp;
use towline_api::{
    Condition,
    replica_set::{Phase, PlacementSummary, ROLLOUT, ReplicaSetStatus, Summary},
};
use towline_schedule::rollout::{Report, Stage, State};

use super::{plan::Standing, targets::Standstill, works::Work};

const VERIFIED: &str = "PlacementVerified";
const ROLLED_OUT: &str = "PlacementRolledOut";
const WORKS_APPLIED: &str = "ManifestworkApplied";
const MAX_GROUP_LINES: usize = 12;
const MAX_CAUSE_LINES: usize = 3;

pub(super) struct Writer<'a> {
    pub(super) status: &'a mut ReplicaSetStatus,
    pub(super) generation: Option<i64>,
}

impl Writer<'_> {
    fn set(&mut self, type_: &str, holds: bool, reason: &str, message: &str) {
        // Its time is that of the phase, though most phases share a status.
        self.status
            .conditions
            .retain(|old| type_ != ROLLOUT || old.type_ != type_ || old.reason == reason);
        self.status.conditions.set(
            Condition::new(type_, holds, reason, message).at_generation(self.generation),
            Timestamp::now(),
        );
    }

    pub(super) fn unusable_name(&mut self, message: &str) {
        self.set(WORKS_APPLIED, false, "InvalidManifestWorkName", message);
        self.standstill(&Standstill::invalid(message.into()));
    }

    /// The counts stay as they were, like the works.
    pub(super) fn standstill(&mut self, standstill: &Standstill) {
        let Standstill { phase, is_placement_missing, message } = standstill;
        if *is_placement_missing {
            self.set(VERIFIED, false, "PlacementDecisionNotFound", message);
        }
        if self
            .status
            .conditions
            .get(ROLLED_OUT)
            .is_none_or(|known| known.observed_generation != self.generation)
        {
            self.set(ROLLED_OUT, false, "Progressing", message);
        }
        self.set(ROLLOUT, false, &format!("{phase:?}"), message);
    }

    /// `troubles` are the works that could not be written.
    pub(super) fn progress(&mut self, standings: &[Standing<'_>], troubles: &[String]) {
        let part = |standing: &Standing<'_>| {
            let summary = summarise(std::slice::from_ref(standing));
            let groups = format!(
                "{} ({} / {} clusters applied)",
                standing.stages.len(),
                summary.total,
                summary.desired_total
            );
            PlacementSummary {
                name: standing.placement.to_owned(),
                available_decision_groups: groups,
                summary,
            }
        };
        let summary = summarise(standings);
        (self.status.summary, self.status.placement_summary) =
            (summary, standings.iter().map(part).collect());
        let phase =
            standings.iter().map(|standing| standing.phase).max().unwrap_or(Phase::Complete);
        let words = words(standings, troubles);
        let headline = words.lines().next().unwrap_or_default();
        match summary.desired_total {
            0 => self.set(
                VERIFIED,
                false,
                "PlacementDecisionEmpty",
                "Its Placements select no cluster.",
            ),
            _ => self.set(VERIFIED, true, "AsExpected", "Its Placements have decided."),
        }
        self.set(
            ROLLED_OUT,
            phase == Phase::Complete,
            if phase == Phase::Complete { "Complete" } else { "Progressing" },
            headline,
        );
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
        self.set(
            WORKS_APPLIED,
            reason == "AsExpected",
            reason,
            &format!("{} of {} updated works are available.", summary.available, summary.total),
        );
        self.set(ROLLOUT, phase == Phase::Complete, &format!("{phase:?}"), &words);
    }
}

fn summarise(standings: &[Standing<'_>]) -> Summary {
    let works = || standings.iter().flat_map(|standing| standing.current.values());
    let [applied, available, progressing, degraded] = [0, 1, 2, 3]
        .map(|flag| works().filter(|work| work.flags.get(flag) == Some(&true)).count() as i64);
    let desired_total = standings
        .iter()
        .flat_map(|standing| &standing.stages)
        .map(|stage| stage.clusters.len() as i64)
        .sum();
    let total = works().count() as i64;
    Summary { desired_total, total, updated: total, applied, available, progressing, degraded }
}

fn tally<'a>(stages: impl Iterator<Item = &'a Stage<'a>>) -> String {
    let mut counts = BTreeMap::<State, usize>::new();
    for (_, state) in stages.flat_map(|stage| &stage.clusters) {
        let alike = match state {
            State::Failed { .. } => State::Failed { is_overdue: true },
            State::Offline { .. } => State::Offline { was_known: true },
            other => *other,
        };
        *counts.entry(alike).or_default() += 1;
    }
    let parts: Vec<_> =
        counts.iter().map(|(state, count)| format!("{count} {}", state.word())).collect();
    if parts.is_empty() { "none is selected".into() } else { parts.join(", ") }
}

fn cause(cluster: &str, state: State, work: &Work) -> Option<String> {
    let line = match (state, &work.report, &work.waits_for) {
        (
            State::Failed { .. },
            Report::NotApplied { why, .. } | Report::Degraded { why, .. },
            _,
        ) => format!("{cluster} failed: {why}"),
        (State::TimedOut, _, Some(why)) => format!("{cluster} timed out: {why}"),
        (State::TimedOut, ..) => {
            format!("{cluster} timed out: it has the update, and did not stay healthy in time.")
        }
        (State::Offline { .. }, ..) => {
            format!("{cluster} is offline: it gets the update when it returns.")
        }
        (State::Progressing, _, Some(why)) => format!("{cluster} waits for {why}"),
        _ => return None,
    };
    Some(line.replace('\n', " "))
}

/// A line for the whole, the causes of trouble, then a line for each group that is of interest.
fn words(standings: &[Standing<'_>], troubles: &[String]) -> String {
    let mut lines = vec![format!(
        "Clusters: {}.",
        tally(standings.iter().flat_map(|standing| &standing.stages))
    )];
    let halted = standings.iter().filter(|standing| !standing.reason.is_empty());
    lines.extend(halted.map(|standing| format!("{:?}: {}.", standing.phase, standing.reason)));
    let clusters = standings.iter().flat_map(|standing| {
        let clusters = standing.stages.iter().flat_map(|stage| &stage.clusters);
        clusters
            .filter_map(|&(cluster, state)| Some((cluster, state, standing.current.get(cluster)?)))
    });
    let mut causes: Vec<_> = clusters
        .clone()
        .filter_map(|(cluster, state, work)| {
            Some((state == State::Progressing, cause(cluster, state, work)?))
        })
        .collect();
    let hindered = standings.iter().flat_map(|standing| standing.hindered.values());
    causes.extend(hindered.map(|line| (false, line.replace('\n', " "))));
    // Failures come first, so that offline clusters don't crowd them out.
    causes.sort_by_key(|(is_under_way, line)| (*is_under_way, !line.contains(" failed: ")));
    lines.extend(
        troubles
            .iter()
            .cloned()
            .chain(causes.into_iter().map(|(_, cause)| cause))
            .take(MAX_CAUSE_LINES),
    );
    let mut ignored = clusters.filter(|(.., work)| !work.ignored.is_empty());
    lines.extend(ignored.next().map(|(cluster, _, work)| {
        format!("Warning from {cluster}: {}", work.ignored.replace('\n', " "))
    }));
    let all: Vec<_> = standings
        .iter()
        .flat_map(|standing| standing.stages.iter().map(move |stage| (standing.placement, stage)))
        .collect();
    let is_open =
        |stage: &Stage<'_>| stage.clusters.iter().any(|(_, state)| *state != State::Succeeded);
    let shown: Vec<_> = all
        .iter()
        .filter(|(_, stage)| all.len() <= MAX_GROUP_LINES || is_open(stage))
        .take(MAX_GROUP_LINES)
        .collect();
    for (placement, stage) in &shown {
        let name = if stage.name.is_empty() { String::new() } else { format!(" ({})", stage.name) };
        lines.push(format!(
            "  {placement} group {}{name}: {}",
            stage.index,
            tally([*stage].into_iter())
        ));
    }
    lines.extend(
        (shown.len() < all.len())
            .then(|| format!("  and {} other groups", all.len() - shown.len())),
    );
    lines.join("\n")
}
