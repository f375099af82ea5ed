//! Moves a template off the clusters that it must leave, for a taint or for its own ill health.

use std::collections::BTreeMap;

use jiff::Timestamp;
use towline_api::{
    Freeform,
    binding::{Eviction, Health},
    propagation::Placement,
};
use towline_schedule::propagation::{
    Shares, UNSCHEDULABLE,
    failover::{self, Progress},
    find,
};

use super::{
    binding::BindingPlan,
    preserved_state::{Labels, NotPreserved},
    targets::ClusterTarget,
};
use crate::cluster_list;

impl BindingPlan<'_> {
    /// Remembers since when each copy has been unhealthy, if the policy fails over for that.
    pub(super) fn note_unhealthy_copies(&mut self, targets: &[ClusterTarget]) {
        let mut unhealthy_since = BTreeMap::new();
        if self.object.spec.failover.application.is_some() {
            for target in targets.iter().filter(|it| it.is_own && it.health == Health::Unhealthy) {
                let known = self.memory.unhealthy_since.get(&target.cluster).copied();
                let since = known.unwrap_or(self.snapshot.now.as_millisecond());
                unhealthy_since.insert(target.cluster.clone(), since);
            }
        }
        self.memory.unhealthy_since = unhealthy_since;
    }

    /// Ends the evictions that have run their course.
    pub(super) fn end_evictions(&mut self, targets: &[ClusterTarget]) {
        let snapshot = self.snapshot;
        let mut own = targets.iter().filter(|target| target.is_own).peekable();
        let is_replaced =
            self.refusal.is_none() && own.peek().is_some() && own.all(ClusterTarget::is_ready);
        let tasks = &mut self.object.spec.graceful_eviction_tasks;
        tasks.retain(|task| {
            let is_old_copy_gone = !snapshot.works.contains_key(&task.from_cluster);
            let progress = Progress { is_replaced, is_old_copy_gone };
            let is_over = failover::is_over(task, &progress, snapshot.now);
            if is_over {
                self.memory.moving.release(|cluster| cluster == task.from_cluster);
            }
            !is_over
        });
        let deadlines = tasks.iter().filter_map(failover::deadline);
        if let Some(end) = deadlines.filter(|end| *end > snapshot.now).min() {
            self.wake_at(end);
        }
    }

    /// Starts the evictions that are due, if the object has somewhere else to go. `turn` says when it may.
    pub(super) fn start_evictions(&mut self, turn: impl FnOnce() -> Timestamp) {
        let Some(placement) = self.placement() else { return };
        let now = self.snapshot.now;
        let mut due = Vec::new();
        let unhealthy = self.memory.unhealthy();
        for (time, task) in
            failover::foreseen(&self.object.spec, self.snapshot.members, &unhealthy, now)
        {
            if time <= now {
                due.push(task);
            } else {
                self.wake_at(time);
            }
        }
        let (held, due): (Vec<_>, Vec<_>) =
            due.into_iter().partition(|task| self.is_in_outage(task, &placement));
        if let Some(clusters) = cluster_list::describe(held.iter().map(|task| &task.from_cluster)) {
            self.held_eviction = Some(format!(
                "It stays on {clusters}, which may only be cut off: many clusters fell silent together, or the hub has denied it."
            ));
        }
        if let Err(why) = self.evict(due, &placement, turn) {
            self.held_eviction = Some(why.to_string());
        }
    }

    /// A taint that a person has set evicts in any case.
    fn is_in_outage(&self, task: &Eviction, placement: &Placement) -> bool {
        let snapshot = self.snapshot;
        let member = find(snapshot.members, &task.from_cluster);
        snapshot.surroundings.is_in_outage(&task.from_cluster)
            && !member.is_some_and(|it| {
                it.is_drained_by_hand(&placement.cluster_tolerations, snapshot.now)
            })
    }

    fn evict(
        &mut self,
        mut due: Vec<Eviction>,
        placement: &Placement,
        turn: impl FnOnce() -> Timestamp,
    ) -> Result<(), Held> {
        let Some(cluster) = due.first().map(|task| task.from_cluster.clone()) else {
            return Ok(());
        };
        let present = self.shares();
        let mut request = self.request(placement, &present);
        if self.is_divided_job(&request) && present.len() > 1 {
            return Err(Held::DividedJob(cluster));
        }
        request.leaving.extend(due.iter().map(|task| &*task.from_cluster));
        let findings = self.find_limits(&request);
        let assigned = self.assign(&request, &findings, &due);
        let assignment = match assigned.and_then(|it| self.check_quotas(&it.shares).map(|()| it)) {
            Ok(assignment) => assignment,
            Err(refusal) => {
                self.wake = self.wake.into_iter().chain(findings.expiry).min();
                return Err(Held::NoPlace(cluster, refusal.message));
            }
        };
        let successor = self.preserve_state(&mut due, &present, &assignment.shares)?;
        let turn = turn();
        if turn > self.snapshot.now {
            self.wake_at(turn);
            return Err(Held::NotItsTurn(cluster));
        }
        self.take(assignment, placement);
        self.memory.preserved.extend(successor);
        self.refusal.take_if(|refusal| refusal.reason == UNSCHEDULABLE);
        for task in due.iter().filter(|task| failover::is_direct(task)) {
            self.memory.moving.release(|cluster| cluster == task.from_cluster);
        }
        self.object.spec.graceful_eviction_tasks.extend(due);
        Ok(())
    }

    /// Returns the cluster that takes over, with its labels. Two copies must not resume from one
    /// state, so there is such a cluster only if one copy makes way for one.
    fn preserve_state(
        &self,
        due: &mut [Eviction],
        old: &Shares,
        new: &Shares,
    ) -> Result<Option<(String, Labels)>, Held> {
        let gaining: Vec<_> = new.keys().filter(|cluster| !old.contains_key(*cluster)).collect();
        let ([task], [successor]) = (due, &gaining[..]) else { return Ok(None) };
        let labels = self
            .state_to_preserve(task)
            .map_err(|why| Held::State(task.from_cluster.clone(), why))?;
        if labels.is_empty() {
            return Ok(None);
        }
        task.preserved_label_state = Some(Freeform::of(&labels));
        Ok(Some(((*successor).clone(), labels)))
    }
}

/// Why an eviction from a cluster has not begun, though it is due.
#[derive(Debug, thiserror::Error)]
enum Held {
    #[error("It stays on {0}, since the completions of a divided Job cannot be divided again.")]
    DividedJob(String),
    #[error("It stays on {0}, since without it {1}.")]
    NoPlace(String, String),
    #[error("It stays on {0}, since {1}.")]
    State(String, NotPreserved),
    #[error("It waits for its turn to leave {0}.")]
    NotItsTurn(String),
}
