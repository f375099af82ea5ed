//! Moves replicas that no node of their cluster takes, if another cluster has room for them.

use std::{collections::BTreeMap, time::Duration};

use jiff::{SignedDuration, Timestamp};
use towline_api::propagation::Placement;
use towline_kinds::identity;
use towline_schedule::propagation::{Assignment, Shares, Strategy, workload};

use super::{
    binding::BindingPlan, memory::Unschedulable, settings::patience, targets::ClusterTarget,
};

/// The cluster's estimate had promised room, and would draw the replicas straight back.
const COUNTS_AS_FULL_FOR: SignedDuration = SignedDuration::from_mins(10);

impl BindingPlan<'_> {
    /// Only replicas that are all alike qualify, or scaling down could end a running one.
    pub(super) fn can_be_descheduled(&self) -> bool {
        let template = self.snapshot.template;
        self.object.spec.placement.as_ref().is_some_and(|it| Strategy::of(it).needs_room())
            && self.workload.replicas.is_some()
            && !self.workload.is_whole
            && identity::of(template).is_none()
            && !matches!(workload::built_in(template), "Job" | "Pod")
    }

    /// Remembers how many pods on each cluster have been unschedulable, and since when.
    pub(super) fn note_unschedulable_pods(&mut self, targets: &[ClusterTarget]) {
        let mut noted = BTreeMap::new();
        for target in targets.iter().filter(|it| it.is_own && it.unschedulable_pods() > 0) {
            let count = target.unschedulable_pods();
            let first = Unschedulable { since: self.snapshot.now.as_millisecond(), count };
            let known = self.memory.unschedulable.get(&target.cluster).copied().unwrap_or(first);
            noted.insert(
                target.cluster.clone(),
                Unschedulable { count: count.min(known.count), ..known },
            );
        }
        self.memory.unschedulable = if self.can_be_descheduled() { noted } else { BTreeMap::new() };
    }

    pub(super) fn deschedule(&mut self, targets: &[ClusterTarget]) {
        if self.memory.unschedulable.is_empty() {
            return;
        }
        let Some(placement) = self.placement() else { return };
        let Some(Ok(Some(patience))) = self.claim.map(|claim| patience(claim.policy)) else {
            return;
        };
        let shares = self.shares();
        let mut stuck = BTreeMap::new();
        for target in targets.iter().filter(|target| target.is_current) {
            let Some(noted) = self.memory.unschedulable.get(&target.cluster).copied() else {
                continue;
            };
            let since = Timestamp::from_millisecond(noted.since).unwrap_or_default();
            let due = since.saturating_add(patience).unwrap_or(Timestamp::MAX);
            let share = shares.get(&target.cluster).copied().unwrap_or(0);
            let count = noted.count.min(share.saturating_sub(target.ready_pods()));
            if due > self.snapshot.now {
                self.wake_at(due);
            } else if count > 0 {
                stuck.insert(target.cluster.clone(), count);
            }
        }
        let Some((cluster, count)) = stuck.pop_first() else { return };
        match self.without_replicas(&placement, &cluster, count) {
            Some((assignment, moved)) => {
                self.move_replicas(assignment, &placement, &cluster, moved)
            }
            None => {
                self.wake_at(
                    self.snapshot
                        .now
                        .saturating_add(Duration::from_secs(60))
                        .unwrap_or(Timestamp::MAX),
                );
                self.held_descheduling = Some(format!(
                    "{count} of its pod(s) on {cluster} are unschedulable, and no other cluster has room for them."
                ));
            }
        }
    }

    /// Gives as many of these replicas to other clusters as fit there, and says how many that are.
    fn without_replicas(
        &self,
        placement: &Placement,
        cluster: &str,
        count: u32,
    ) -> Option<(Assignment, u32)> {
        let members = self.snapshot.members;
        let mut present = self.shares();
        let request = self.request(placement, &present);
        let mut limits = self.find_limits(&request).limits;
        for troubled in self.memory.unschedulable.keys() {
            limits.cap(troubled, 0);
        }
        let others = members
            .iter()
            .filter_map(|it| request.judge_within(&self.memory.term, it, &limits).ok());
        let moved = others.fold(0, |room: u32, other| room.saturating_add(other.free)).min(count);
        *present.get_mut(cluster).filter(|_| moved > 0)? -= moved;

        // Replicas that the template lacks anyway have no claim on the room.
        let mut request = self.request(placement, &present);
        request.replicas =
            Some(present.values().fold(moved, |sum, share| sum.saturating_add(*share)));
        let assignment = request.schedule_within(members, &limits, false).ok()?;
        self.check_quotas(&assignment.shares).ok().map(|()| (assignment, moved))
    }

    fn move_replicas(
        &mut self,
        assignment: Assignment,
        placement: &Placement,
        cluster: &str,
        moved: u32,
    ) {
        let share = |shares: &Shares| shares.get(cluster).copied().unwrap_or(0);
        let loses_only_those = share(&assignment.shares) + moved == share(&self.shares());
        self.take(assignment, placement);
        // Pods without a node serve nobody, so they need not wait for their successors.
        if loses_only_those {
            self.memory.moving.release(|other| other == cluster);
        }
        self.memory.unschedulable.remove(cluster);
        let until = self.snapshot.now.saturating_add(COUNTS_AS_FULL_FOR).unwrap_or(Timestamp::MAX);
        self.memory.full_until.insert(cluster.to_owned(), until.as_second());
        self.descheduled = Some(format!("{moved} unschedulable replica(s) leave {cluster}."));
    }
}
