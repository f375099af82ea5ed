//! From what is wanted, and how each cluster stands, to the clusters whose turn it is.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use towline_api::{
    addon::{
        COMPLETED_REASON, CONFIGURED, ConfigReference, ManagedClusterAddOnStatus, PROGRESSING,
    },
    cluster::ManagedCluster,
    replica_set::Phase,
    rollout::RolloutStrategy,
};
use towline_schedule::rollout::{self, Attempt, Held, Pace, Report, Setting, Stage, State};

use super::{
    install, stored,
    update::{Turn, Update},
};
use crate::{
    addon::{
        definition::Definition,
        progress,
        wanted::{self, Choice, ForCluster, Source, Wanted},
        work::Work,
    },
    rollout::{set_aside::SetAside, targets::Target},
    stored_addon::AddOn,
};

/// How long a rollout waits for a selected cluster's add-on to go, so that it can be made again.
const REMOVAL_PATIENCE: SignedDuration = SignedDuration::from_mins(15);

pub(in crate::addon) struct Snapshot<'a> {
    pub(in crate::addon) definition: &'a Definition,
    pub(in crate::addon) wanted: &'a Wanted,
    pub(in crate::addon) cluster: &'a dyn Fn(&str) -> Option<Arc<ManagedCluster>>,
    pub(in crate::addon) works: &'a dyn Fn(&AddOn) -> Vec<Arc<Work>>,
    /// Why no cluster may be given these configs.
    pub(in crate::addon) problem: &'a dyn Fn(&[Choice]) -> Option<String>,
    /// Why the server has refused to store this add-on's new configs.
    pub(in crate::addon) refusal: &'a dyn Fn(&AddOn) -> Option<String>,
    pub(in crate::addon) now: Timestamp,
}

#[derive(Default)]
pub(in crate::addon) struct Plan<'a> {
    pub(super) updates: Vec<Update>,
    /// One for each Placement, and a last one for any clusters outside them.
    pub(in crate::addon) parts: Vec<Part<'a>>,
    pub(in crate::addon) clusters: BTreeMap<&'a str, ClusterState>,
    /// When a deadline or a soak ends.
    pub(in crate::addon) wake: Option<Timestamp>,
}

pub(in crate::addon) struct Part<'a> {
    /// It is empty for the clusters outside every Placement.
    pub(in crate::addon) placement: &'a str,
    pub(in crate::addon) stages: Vec<Stage<'a>>,
    pub(in crate::addon) phase: Phase,
    pub(in crate::addon) reason: String,
}

#[derive(Debug, PartialEq)]
pub(in crate::addon) struct ClusterState {
    pub(in crate::addon) state: State,
    /// The word under which it is counted.
    pub(in crate::addon) word: &'static str,
    /// A sentence, unless it has succeeded or simply waits for its turn.
    pub(in crate::addon) cause: String,
    readiness: Readiness,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Readiness {
    /// It has the wanted configs.
    Current,
    /// It gets them when the strategy says so.
    Due,
    /// Only its own `spec.configs` have changed, which no rollout paces.
    DueAtOnce,
    /// It cannot take them yet, and others take its turn.
    NotReady,
    SetAside,
    Invalid,
    /// Its add-on cannot be written or does not go, which must not hold up other clusters.
    Stuck,
}

impl ClusterState {
    fn new(state: State, readiness: Readiness, cause: &str) -> Self {
        Self { state, word: state.word(), cause: cause.into(), readiness }
    }

    fn stuck(cause: &str) -> Self {
        Self::new(State::Failed { is_overdue: true }, Readiness::Stuck, cause)
    }

    fn set_aside(why: SetAside) -> Self {
        let state = Self::new(
            State::Offline { was_known: true },
            Readiness::SetAside,
            &format!("It {}", why.cause()),
        );
        Self { word: why.word(), ..state }
    }
}

pub(in crate::addon) fn plan<'a>(snapshot: &Snapshot<'a>, targets: &'a [Target]) -> Plan<'a> {
    let Snapshot { definition, wanted, .. } = snapshot;
    let mut plan = Plan::default();
    for (index, target) in targets.iter().enumerate() {
        let groups = target.groups.iter().map(|((index, name), clusters)| {
            (*index, name.as_str(), clusters.iter().map(String::as_str).collect())
        });
        let configs = wanted.placements.get(index).map_or(&[][..], |configs| configs);
        let setting = Setting {
            group_size: target.group_size,
            is_proven: stored::is_proven(definition, index, configs),
            lost: snapshot.count_lost(configs),
        };
        let mut part = snapshot.advance(&target.pace, groups.collect(), setting, &mut plan);
        part.placement = &target.placement;
        snapshot.check_configs(configs, &mut part);
        plan.parts.push(part);
    }
    let is_unplaced = |entry: &ForCluster| {
        entry.placement.is_none() && !install::is_unselected(definition, entry)
    };
    let unplaced = wanted.clusters.iter().filter(|(_, entry)| is_unplaced(entry));
    let unplaced: Vec<_> = unplaced.map(|(name, _)| name.as_str()).collect();
    if let Ok(at_once) = Pace::read(&RolloutStrategy::default())
        && (targets.is_empty() || !unplaced.is_empty())
    {
        let groups = if unplaced.is_empty() { Vec::new() } else { vec![(0, "", unplaced)] };
        let mut part = snapshot.advance(&at_once, groups, Setting::default(), &mut plan);
        if !wanted.defaults.is_empty() {
            snapshot.check_configs(&wanted.defaults, &mut part);
        }
        plan.parts.push(part);
    }
    plan
}

impl<'a> Snapshot<'a> {
    fn advance(
        &self,
        pace: &Pace,
        groups: Vec<(i32, &'a str, Vec<&'a str>)>,
        setting: Setting,
        plan: &mut Plan<'a>,
    ) -> Part<'a> {
        let mut stages = Vec::new();
        let mut held = Held::default();
        let mut entries = Vec::new();
        for (index, name, clusters) in groups {
            let mut stage = Stage { index, name, clusters: Vec::new() };
            for (cluster, entry) in
                clusters.into_iter().filter_map(|it| Some((it, self.wanted.clusters.get(it)?)))
            {
                let judged = self.judge(cluster, entry, pace, &mut plan.wake);
                match judged.readiness {
                    Readiness::NotReady => held.not_ready.insert(cluster),
                    Readiness::SetAside => held.paused.insert(cluster),
                    Readiness::Invalid | Readiness::Stuck => held.failed_alone.insert(cluster),
                    Readiness::Current | Readiness::Due | Readiness::DueAtOnce => false,
                };
                stage.clusters.push((cluster, judged.state));
                entries.push((cluster, entry, judged));
            }
            stages.push(stage);
        }
        let mut step = rollout::step_around(pace, &stages, setting, &held);
        if self.definition.is_paused() && entries.iter().any(|(.., it)| it.state == State::Waiting)
        {
            step.start.clear();
            step.phase = step.phase.max(Phase::Paused);
        }
        step.start.sort_unstable();
        for (cluster, entry, judged) in entries {
            let is_writable = judged.readiness != Readiness::Stuck;
            if let Some(addon) =
                entry.addon.as_ref().filter(|addon| is_writable && !addon.is_terminating())
            {
                let has_turn = step.start.binary_search(&cluster).is_ok();
                let turn = turn(addon, &entry.configs, &judged, has_turn);
                if !turn.is_stated_in(addon) {
                    plan.updates.push(Update { addon: addon.clone(), turn });
                }
            }
            plan.clusters.insert(cluster, judged);
        }
        Part { placement: "", stages, phase: step.phase, reason: step.reason }
    }

    fn check_configs(&self, configs: &[Choice], part: &mut Part<'_>) {
        if let Some(problem) = (self.problem)(configs) {
            part.phase = Phase::Invalid;
            problem.trim_end_matches('.').clone_into(&mut part.reason);
        }
    }

    fn judge(
        &self,
        name: &str,
        entry: &ForCluster,
        pace: &Pace,
        wake: &mut Option<Timestamp>,
    ) -> ClusterState {
        let away = State::Offline { was_known: true };
        let Some(cluster) = (self.cluster)(name).filter(|cluster| install::is_active(cluster))
        else {
            return ClusterState::new(away, Readiness::NotReady, "It is no accepted cluster.");
        };
        let addon = entry.addon.as_deref();
        if let Some(deleted) = addon.and_then(|addon| addon.metadata.deletion_timestamp.as_ref()) {
            let cause = "The add-on is being removed from it.";
            let end = deleted.0.checked_add(REMOVAL_PATIENCE).unwrap_or(self.now);
            return if cluster.unreachable_since().is_some() {
                ClusterState::new(away, Readiness::NotReady, cause)
            } else if self.now < end {
                *wake = wake.iter().copied().chain([end]).min();
                ClusterState::new(State::Waiting, Readiness::NotReady, cause)
            } else {
                ClusterState::stuck(
                    "The add-on's removal from it has not finished. See its finalizers.",
                )
            };
        }
        let problem = (self.problem)(&entry.configs);
        let given =
            addon.filter(|addon| started(addon).is_some() || !addon.config_references().is_empty());
        if let Some(addon) = given.filter(|it| {
            problem.is_none() && wanted::are_in(&entry.configs, it.config_references())
        }) {
            return self.judge_current(addon, &cluster, pace, wake);
        }
        if let Some(problem) = problem {
            return ClusterState::new(
                State::Failed { is_overdue: true },
                Readiness::Invalid,
                &problem,
            );
        }
        if let Some(why) = SetAside::without_work(&cluster, given.is_some()) {
            return ClusterState::set_aside(why);
        }
        if let Some(why) = addon.and_then(self.refusal) {
            return ClusterState::stuck(&why);
        }
        match addon {
            None => ClusterState::new(
                State::Waiting,
                Readiness::NotReady,
                "It has no ManagedClusterAddOn yet.",
            ),
            Some(addon)
                if given.is_some()
                    && differ_only_in_own(&entry.configs, addon.config_references()) =>
            {
                ClusterState::new(State::Progressing, Readiness::DueAtOnce, "")
            }
            Some(_) => ClusterState::new(State::Waiting, Readiness::Due, ""),
        }
    }

    fn judge_current(
        &self,
        addon: &AddOn,
        cluster: &ManagedCluster,
        pace: &Pace,
        wake: &mut Option<Timestamp>,
    ) -> ClusterState {
        let works = (self.works)(addon);
        let no_status = ManagedClusterAddOnStatus::default();
        let status = addon.status.as_ref().unwrap_or(&no_status);
        let progress = progress::of(addon, status, &works, self.definition.is_template());
        let completed = addon.condition(PROGRESSING).filter(|it| it.reason == COMPLETED_REASON);
        // The rollout does not run ahead of what the add-on's own status says.
        let report = match progress.report {
            Report::Healthy { .. } if completed.is_none() => Report::Progressing { since: None },
            report => report,
        };
        let attempt = Attempt {
            started: started(addon).unwrap_or(self.now),
            healthy_since: completed.and_then(|it| it.last_transition_time.timestamp()),
            unreachable_since: cluster.unreachable_since(),
            report: &report,
        };
        let was_away = attempt.unreachable_since.is_some_and(|since| since <= attempt.started);
        let (state, changes_at) = match report {
            Report::Silent if was_away => (State::Offline { was_known: true }, None),
            _ => attempt.judge(pace, self.now),
        };
        *wake = wake.iter().copied().chain(changes_at).min();
        let is_held = works.iter().any(|work| work.is_held);
        if let Some(why) = SetAside::with_work(state, &attempt, pace, cluster.pause(), is_held) {
            return ClusterState { readiness: Readiness::Current, ..ClusterState::set_aside(why) };
        }
        let cause = match (state, &report) {
            (State::Succeeded | State::Soaking, _) => "",
            (State::Offline { .. }, _) if attempt.unreachable_since.is_some() => {
                "It gets the update when it returns."
            }
            (State::TimedOut, Report::Healthy { .. }) => "It went silent soon after the update.",
            // Its own status is about to say so.
            _ if progress.condition.reason == COMPLETED_REASON => "",
            _ => &progress.condition.message,
        };
        ClusterState::new(state, Readiness::Current, cause)
    }

    /// The clusters that went silent after they took these configs, and that were dropped for it.
    fn count_lost(&self, configs: &[Choice]) -> usize {
        let is_lost = |(name, entry): &(&String, &ForCluster)| {
            let Some(addon) = entry.addon.as_deref() else { return false };
            install::is_unselected(self.definition, entry)
                && wanted::are_in(configs, addon.config_references())
                && started(addon).is_some_and(|started| {
                    (self.cluster)(name).and_then(|cluster| cluster.unreachable_since())
                        >= Some(started)
                })
        };
        self.wanted.clusters.iter().filter(is_lost).count()
    }
}

fn turn(addon: &AddOn, configs: &Arc<[Choice]>, judged: &ClusterState, has_turn: bool) -> Turn {
    let has_configs =
        started(addon).is_some() && wanted::are_in(configs, addon.config_references());
    match judged.readiness {
        Readiness::Invalid => Turn::Invalid(judged.cause.clone()),
        Readiness::DueAtOnce => Turn::Starts(configs.clone()),
        _ if has_turn => Turn::Starts(configs.clone()),
        Readiness::Current => Turn::HasStarted,
        _ if has_configs => Turn::HasStarted,
        _ => Turn::Waits,
    }
}

/// When the cluster was given the configs that it has. Nothing while it waits for others.
fn started(addon: &AddOn) -> Option<Timestamp> {
    let configured = addon.condition(CONFIGURED)?;
    configured.last_transition_time.timestamp().filter(|_| configured.status == true.into())
}

fn differ_only_in_own(configs: &[Choice], references: &[ConfigReference]) -> bool {
    let (own, shared): (Vec<_>, Vec<_>) =
        configs.iter().cloned().partition(|it| it.source == Source::Cluster);
    let mut others = references.to_vec();
    others.retain(|reference| own.iter().all(|choice| choice.kind != reference.kind));
    !own.is_empty() && wanted::are_in(&shared, &others)
}
