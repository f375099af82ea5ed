//! A ClusterManagementAddOn's status: OCM's references and progressions, and the rollout in words.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};
use towline_api::{
    Condition,
    addon::{COMPLETED_REASON, PROGRESSING},
    addon_management::{
        DefaultConfigReference, InstallConfigReference, InstallProgression, InstallType,
        PlacementStrategy,
    },
    replica_set::{CAUSES, Phase},
};
use towline_control::{Failure, json};
use towline_schedule::rollout::{Stage, State};

use super::{
    install,
    plan::{Part, Plan},
    stored::{earlier, stored_progression},
};
use crate::{
    addon::{
        definition::{self, Definition, OBSERVED},
        wanted::{Choice, ForCluster, Wanted},
    },
    cluster_list,
    rollout::tally::{self, MAX_CAUSE_LINES},
};

/// For an add-on that its own manager installs. That manager still states its hashes in this list.
pub(super) fn with_defaults(definition: &Definition, wanted: &Wanted) -> Value {
    let mut status = definition.stored_status.clone();
    let defaults: Vec<_> = wanted.defaults.iter().map(desired).collect();
    definition::set_defaults(&mut status, &json!(Some(defaults).filter(|all| !all.is_empty())));
    json::map_at(&mut status, &[])
        .retain(|field, _| !["conditions", OBSERVED].contains(&field.as_str()));
    status
}

/// The status as it is known before the add-ons are written. `finish` adds any write that failed.
pub(super) struct PendingStatus {
    status: Value,
    phase: Phase,
    /// Nothing while the rollout is blocked.
    headline: Option<String>,
    /// Why the rollout does not go on.
    halts: Vec<String>,
    causes: Vec<String>,
    groups: Vec<String>,
}

impl PendingStatus {
    /// `plan` is empty while the rollout is blocked.
    pub(super) fn new(
        definition: &Definition,
        wanted: &Wanted,
        plan: &Plan<'_>,
        now: Timestamp,
    ) -> Self {
        let mut status = with_defaults(definition, wanted);
        match &progressions(definition, wanted, plan, now)[..] {
            [] => drop(json::map_at(&mut status, &[]).remove("installProgressions")),
            all => status["installProgressions"] = json!(all),
        }
        status[OBSERVED] = wanted.digest().into();
        if let Err(blocked) = &wanted.targets {
            return Self {
                status,
                phase: blocked.phase(),
                headline: None,
                halts: vec![format!("{blocked} No cluster is changed meanwhile.")],
                causes: Vec::new(),
                groups: Vec::new(),
            };
        }
        let kept = kept_line(definition, wanted);
        let held = kept
            .as_ref()
            .map(|_| if definition.is_paused() { Phase::Paused } else { Phase::Waiting });
        let phases = plan.parts.iter().map(|part| part.phase).chain(held);
        let stages = plan.parts.iter().flat_map(|part| &part.stages);
        let halts = halts(plan);
        let mut causes = causes(definition, plan, &halts);
        causes.extend(kept);
        Self {
            status,
            phase: phases.max().unwrap_or(Phase::Complete),
            headline: Some(format!("Clusters: {}.", count(plan, stages))),
            halts,
            causes,
            groups: group_lines(plan),
        }
    }

    /// `failures` are the requests that failed in this reconcile.
    pub(super) fn finish(
        self,
        definition: &Definition,
        failures: &[Failure],
        now: Timestamp,
    ) -> Value {
        let Self { mut status, phase, headline, halts, causes, groups } = self;
        let failure = failures.iter().find(|failure| !failure.cause.is_conflict());
        let failure = failure.map(|failure| format!("The hub {failure}"));
        let causes = [halts, Vec::from_iter(failure), causes].concat();
        let lines = [Vec::from_iter(headline), causes.clone(), groups].concat();

        let mut conditions = definition.conditions.clone();
        conditions.set_phase(phase, &lines.join("\n"), definition.metadata.generation, now);
        conditions.flag(
            CAUSES,
            "Reported",
            Some(causes.join("\n")).filter(|it| !it.is_empty()),
            now,
        );
        status["conditions"] = json!(conditions);
        status
    }
}

fn progressions(
    definition: &Definition,
    wanted: &Wanted,
    plan: &Plan<'_>,
    now: Timestamp,
) -> Vec<InstallProgression> {
    let placements = definition.placements().iter().zip(&wanted.placements).enumerate();
    let progressions = placements.map(|(index, (placement, configs))| {
        let mut progression = progression(definition, placement, configs);
        if let Some(part) = plan.parts.get(index) {
            note_progress(&mut progression, plan, part, now);
        }
        progression
    });
    progressions.collect()
}

fn desired(choice: &Choice) -> DefaultConfigReference {
    DefaultConfigReference {
        kind: choice.kind.clone(),
        desired_config: Some(choice.version.clone()),
    }
}

fn progression(
    definition: &Definition,
    placement: &PlacementStrategy,
    configs: &[Choice],
) -> InstallProgression {
    let stored = stored_progression(definition, placement);
    let references = stored.map_or(&[][..], |stored| &stored.config_references);
    let reference = |choice: &Choice| {
        let before =
            earlier(references, choice, |it| (&it.desired.kind, &it.desired.desired_config));
        InstallConfigReference {
            desired: desired(choice),
            last_applied_config: before.and_then(|it| it.last_applied_config.clone()),
            last_known_good_config: before.and_then(|it| it.last_known_good_config.clone()),
        }
    };
    InstallProgression {
        namespace: placement.namespace.clone(),
        name: placement.name.clone(),
        conditions: stored.map(|stored| stored.conditions.clone()).unwrap_or_default(),
        config_references: configs.iter().map(reference).collect(),
    }
}

fn note_progress(
    progression: &mut InstallProgression,
    plan: &Plan<'_>,
    part: &Part<'_>,
    now: Timestamp,
) {
    let has_clusters = part.stages.iter().any(|stage| !stage.clusters.is_empty());
    let is_complete = part.phase == Phase::Complete && has_clusters;
    if is_complete {
        for reference in &mut progression.config_references {
            reference.last_applied_config.clone_from(&reference.desired.desired_config);
            reference.last_known_good_config.clone_from(&reference.desired.desired_config);
        }
    }
    let reason = if is_complete { COMPLETED_REASON } else { "Progressing" };
    let message = format!("Clusters: {}.", count(plan, part.stages.iter()));
    progression.conditions.set(Condition::new(PROGRESSING, !is_complete, reason, message), now);
}

fn count<'a, 'b: 'a>(plan: &Plan<'_>, stages: impl Iterator<Item = &'a Stage<'b>>) -> String {
    let clusters =
        stages.flat_map(|stage| &stage.clusters).filter_map(|(name, _)| plan.clusters.get(name));
    tally::in_words(clusters.map(|cluster| (cluster.state, cluster.word)))
}

fn halts(plan: &Plan<'_>) -> Vec<String> {
    let halted = plan.parts.iter().filter(|part| !part.reason.is_empty());
    let mut lines: Vec<_> =
        halted.map(|part| format!("{:?}: {}.", part.phase, part.reason)).collect();
    lines.dedup();
    lines
}

/// Clusters with the same cause share a line, and failures come first. What `halts` say is left out.
fn causes(definition: &Definition, plan: &Plan<'_>, halts: &[String]) -> Vec<String> {
    let mut by_cause = BTreeMap::<_, Vec<String>>::new();
    for (name, cluster) in plan.clusters.iter().filter(|(_, cluster)| !cluster.cause.is_empty()) {
        let is_under_way = matches!(cluster.state, State::Progressing | State::Waiting);
        let rank = (!cluster.state.is_failure(), is_under_way);
        by_cause.entry((rank, cluster.word, &cluster.cause)).or_default().push((*name).into());
    }
    by_cause.retain(|(.., cause), _| !halts.iter().any(|line| line.ends_with(cause.as_str())));
    let mut lines = Vec::new();
    for ((_, word, cause), names) in by_cause.into_iter().take(MAX_CAUSE_LINES) {
        let names = cluster_list::describe(&names).unwrap_or_default();
        lines.push(format!("{names} ({word}): {cause}").replace('\n', " "));
    }
    if definition.strategy.type_ == InstallType::Manual
        && !definition.strategy.placements.is_empty()
    {
        lines.push(
            "Warning: its placements have no effect, since installStrategy.type is Manual.".into(),
        );
    }
    lines
}

fn kept_line(definition: &Definition, wanted: &Wanted) -> Option<String> {
    let why = install::why_none_is_removed(definition, wanted)?;
    let stays =
        |entry: &ForCluster| entry.addon.as_ref().is_some_and(|addon| !addon.is_terminating());
    let unselected = wanted
        .clusters
        .iter()
        .filter(|(_, entry)| stays(entry) && install::is_unselected(definition, entry));
    let names = cluster_list::describe(unselected.map(|(name, _)| name))?;
    Some(format!("{names} (unselected): {why}"))
}

fn group_lines(plan: &Plan<'_>) -> Vec<String> {
    let placed = plan.parts.iter().filter(|part| !part.placement.is_empty());
    let groups = placed.flat_map(|part| part.stages.iter().map(|it| (part.placement, it, it)));
    tally::group_lines(groups.collect(), |stage| count(plan, [*stage].into_iter()))
}
