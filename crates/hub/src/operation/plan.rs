//! Decides, for all operations of one type, how each cluster stands and what it is sent next.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use kube::ResourceExt;
use towline_api::{
    cluster::{ClusterPhase, ManagedCluster},
    operation::{FleetOperation, OperationPhase, OperationType, Order, OrderState},
    replica_set::Phase,
};
use towline_schedule::rollout::{self, Held, Pace, Setting, Stage};

use super::{
    progress::{self, Progress},
    upgrade_work::{Finding, UpgradeWork},
};

pub(super) struct Snapshot<'a> {
    pub(super) type_: OperationType,
    /// From the oldest.
    pub(super) operations: &'a [Arc<FleetOperation>],
    /// By the operation's name, why it can give no more orders.
    pub(super) problems: &'a HashMap<String, String>,
    pub(super) cluster: &'a dyn Fn(&str) -> Option<Arc<ManagedCluster>>,
    pub(super) work: &'a dyn Fn(&str) -> Option<Arc<UpgradeWork>>,
    pub(super) now: Timestamp,
}

pub(super) struct Plan<'a> {
    pub(super) operation: &'a Arc<FleetOperation>,
    pub(super) clusters: BTreeMap<&'a str, Progress>,
    pub(super) phase: OperationPhase,
    pub(super) reason: String,
    pub(super) writes: Vec<(&'a str, Write)>,
    /// When a deadline or a soak ends.
    pub(super) wake: Option<Timestamp>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Write {
    Start(Order),
    /// Changes only the order's times.
    Note(Order),
    Work {
        has_installer: bool,
    },
    /// Deletes the work or the Secret that went with the order.
    CleanUp,
}

/// By cluster, the earlier operation that it has yet to finish.
type Busy<'a> = HashMap<&'a str, String>;

pub(super) fn plan<'a>(snapshot: &Snapshot<'a>) -> Vec<Plan<'a>> {
    let mut newest = HashMap::new();
    for operation in snapshot.operations {
        newest.extend(operation.clusters().map(|cluster| (cluster, operation)));
    }
    let mut busy = Busy::new();
    let mut plans = Vec::new();
    for operation in snapshot.operations {
        let plan = snapshot.plan_one(operation, &newest, &busy);
        for (cluster, progress) in &plan.clusters {
            if snapshot.holds_up_later_orders(progress.state) {
                busy.entry(cluster).or_insert_with(|| operation.name_any());
            }
        }
        plans.push(plan);
    }
    plans
}

impl<'a> Snapshot<'a> {
    /// Changes of route build on each other, so none is left out. Of the others, the last one wins.
    fn holds_up_later_orders(&self, state: OrderState) -> bool {
        match self.type_ {
            OperationType::Reroute => !state.is_final(),
            _ => state == OrderState::Progressing,
        }
    }

    fn plan_one(
        &self,
        operation: &'a Arc<FleetOperation>,
        newest: &HashMap<&str, &Arc<FleetOperation>>,
        busy: &Busy<'_>,
    ) -> Plan<'a> {
        let mut plan = Plan {
            operation,
            clusters: BTreeMap::new(),
            phase: OperationPhase::Invalid,
            reason: String::new(),
            writes: Vec::new(),
            wake: None,
        };
        let pace = match Pace::read(&operation.spec.strategy) {
            Ok(pace) => pace,
            Err(problem) => return Plan { reason: format!("its strategy: {problem}"), ..plan },
        };
        let recorded = recorded_results(operation);
        let mut held = Held::default();
        for name in operation.clusters() {
            let recorded = recorded.get(name).cloned();
            let later = newest.get(name).filter(|later| !Arc::ptr_eq(later, operation));
            let mut progress =
                match self.with_order(name, &pace, recorded.as_ref(), later.is_some(), &mut plan) {
                    Some(progress) => progress,
                    None => recorded
                        .unwrap_or_else(|| self.without_order(operation, name, later.copied())),
                };
            if progress.state == OrderState::Waiting
                && let Some(earlier) = busy.get(name)
            {
                held.not_ready.insert(name);
                progress.message = format!("it has yet to finish {earlier}");
            }
            if progress.state == OrderState::Paused {
                held.paused.insert(name);
            }
            plan.clusters.insert(name, progress);
        }
        self.take_step(&pace, &held, &mut plan);
        plan
    }

    /// Returns nothing if the cluster does not bear this operation's order.
    fn with_order(
        &self,
        name: &'a str,
        pace: &Pace,
        recorded: Option<&Progress>,
        has_later: bool,
        plan: &mut Plan<'a>,
    ) -> Option<Progress> {
        let cluster = (self.cluster)(name)?;
        let order = cluster
            .order(self.type_)
            .filter(|it| Some(&it.id) == plan.operation.metadata.uid.as_ref())?;
        let work = (self.work)(name);
        let finding = progress::finding(self.type_, &cluster, &order, work.as_deref());
        // The work has gone, or an earlier agent has taken the answer back.
        if finding == Finding::Nothing && recorded.is_some() {
            return None;
        }
        let (mut progress, changes_at) =
            progress::judge(&finding, &order, &cluster, pace, self.now);
        if recorded.is_some_and(|it| it.state == OrderState::Succeeded)
            && progress::has_succeeded(&finding)
        {
            progress = Progress::new(OrderState::Succeeded, "");
        }
        if finding == Finding::Nothing && cluster.why_cannot_follow(self.type_).is_some() {
            return None;
        }
        plan.wake = plan.wake.into_iter().chain(changes_at).min();

        if pace.soaks() && progress::has_succeeded(&finding) && order.healthy_since.is_none() {
            let mut order = order.clone();
            order.healthy_since = Some(self.now);
            plan.writes.push((name, Write::Note(order)));
        }
        if self.type_ != OperationType::Upgrade {
            if self.type_ == OperationType::Reroute
                && progress.state.is_final()
                && recorded.is_none()
            {
                plan.writes.push((name, Write::CleanUp));
            }
            return Some(progress);
        }

        let has_own_work = work.as_ref().is_some_and(|work| work.note.id == order.id);
        let is_installing = work.as_ref().is_some_and(|work| work.is_installing());
        let has_installer =
            has_own_work && work.as_ref().is_some_and(|work| work.note.has_installer);
        // It has not begun, and the operation may have stopped since. So it takes another turn.
        if !has_installer && (progress.state == OrderState::Offline || cluster.pause().is_some()) {
            return None;
        }
        match finding {
            Finding::Nothing if !has_own_work && !has_later => {
                plan.writes.push((name, Write::Work { has_installer: false }));
            }
            Finding::Nothing if !has_own_work => return None,
            Finding::ReadyForInstaller => {
                plan.writes.push((name, Write::Work { has_installer: true }))
            }
            // The status is the only record once the work has gone, so it is written first.
            Finding::Answered(_) if !is_installing && recorded == Some(&progress) => {
                plan.writes.push((name, Write::CleanUp));
            }
            _ => {}
        }
        Some(progress)
    }

    fn without_order(
        &self,
        operation: &FleetOperation,
        name: &str,
        later: Option<&Arc<FleetOperation>>,
    ) -> Progress {
        let skipped = |why: &str| Progress::new(OrderState::Skipped, why);
        let Some(cluster) = (self.cluster)(name).filter(|it| it.phase() != ClusterPhase::Leaving)
        else {
            return skipped("it has left the hub");
        };
        let phase = operation.status.as_ref().map(|status| status.phase);
        let has_stopped = matches!(phase, Some(OperationPhase::Stopped | OperationPhase::Invalid));
        if let Some(later) = later.filter(|_| has_stopped || self.type_ != OperationType::Reroute) {
            return skipped(&format!("{} has taken its place", later.name_any()));
        }
        if let Some(why) = cluster.why_cannot_follow(self.type_) {
            return skipped(why);
        }
        match cluster.phase() {
            ClusterPhase::Available
                if self.type_ == OperationType::Upgrade && cluster.pause().is_some() =>
            {
                Progress::new(OrderState::Paused, "it follows when it resumes")
            }
            ClusterPhase::Available => Progress::new(OrderState::Waiting, ""),
            ClusterPhase::Pending | ClusterPhase::Denied => {
                Progress::new(OrderState::Offline, "it follows when it is accepted")
            }
            _ => Progress::new(OrderState::Offline, "it follows when it returns"),
        }
    }

    fn take_step(&self, pace: &Pace, held: &Held<'a>, plan: &mut Plan<'a>) {
        let operation = plan.operation;
        let mut stages = Vec::new();
        for (group, index) in operation.spec.groups.iter().zip(0..) {
            let state = |name: &'a String| {
                Some((name.as_str(), plan.clusters.get(name.as_str())?.in_rollout()?))
            };
            let clusters: Vec<_> = group.clusters.iter().filter_map(state).collect();
            if !clusters.is_empty() {
                stages.push(Stage { index, name: &group.name, clusters });
            }
        }
        let setting = Setting { group_size: plan.clusters.len(), ..Setting::default() };
        let step = rollout::step_around(pace, &stages, setting, held);
        plan.reason = step.reason;
        plan.phase = match step.phase {
            Phase::Complete => OperationPhase::Complete,
            Phase::Incomplete => OperationPhase::Incomplete,
            Phase::Progressing => OperationPhase::Progressing,
            _ => OperationPhase::Stopped,
        };
        if let Some(problem) =
            self.problems.get(&operation.name_any()).filter(|_| !step.start.is_empty())
        {
            plan.phase = OperationPhase::Invalid;
            plan.reason.clone_from(problem);
            return;
        }
        for name in step.start {
            let mut order = Order::default();
            order.operation = operation.name_any();
            order.id = operation.uid().unwrap_or_default();
            order.issued = operation.sort_key().0.unwrap_or_default();
            order.started = self.now;
            plan.writes.push((name, Write::Start(order)));
        }
    }
}

/// What the status says of the clusters that are done. It outlasts their orders.
fn recorded_results(operation: &FleetOperation) -> HashMap<&str, Progress> {
    let entries = operation.status.iter().flat_map(|status| &status.clusters);
    let mut recorded = HashMap::new();
    for entry in entries.filter(|entry| entry.state.is_final()) {
        let progress = Progress::new(entry.state, &entry.message);
        recorded.extend(entry.names.iter().map(|name| (name.as_str(), progress.clone())));
    }
    recorded
}

/// The UIDs of these operations. An order or a work with any other was cancelled.
pub(super) fn ids(operations: &[Arc<FleetOperation>]) -> HashSet<&str> {
    operations.iter().filter_map(|operation| operation.metadata.uid.as_deref()).collect()
}

#[cfg(test)]
mod tests;
