//! What limits a binding's clusters beyond its placement: their answers, its groups, and its quotas.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use towline_api::propagation::Placement;
use towline_schedule::{
    propagation::{Limits, Member, Refusal, Request, Shares, groups},
    quota::Usage,
};

use super::{
    binding::BindingPlan,
    groups::Group,
    questions::{self, Answer, Questions},
    usage::Scheduled,
};

pub(super) const QUOTA_EXCEEDED: &str = "QuotaExceeded";
/// A question that is about to be asked, or a reservation, ends with no event of its own.
const LOOK_AGAIN: SignedDuration = SignedDuration::from_secs(5);

#[derive(Default)]
pub(super) struct Findings {
    pub(super) limits: Limits,
    /// The clusters whose answer is on its way.
    pub(super) awaited: Vec<String>,
    /// When the limits may change by the passing of time alone.
    pub(super) expiry: Option<Timestamp>,
}

impl Findings {
    fn expire_at(&mut self, time: Timestamp) {
        self.expiry = Some(self.expiry.map_or(time, |other| other.min(time)));
    }
}

impl BindingPlan<'_> {
    pub(super) fn find_limits(&self, request: &Request<'_>) -> Findings {
        let mut found = Findings::default();
        self.add_answers(request.placement, &mut found);
        if questions::needs_room(&self.object.spec) {
            self.add_room(&mut found);
        }
        self.add_groups(&request.leaving, &mut found.limits);
        found
    }

    fn add_answers(&self, placement: &Placement, found: &mut Findings) {
        let questions = Questions::of(&self.object.spec);
        if questions.is_empty() {
            return;
        }
        let snapshot = self.snapshot;
        let soon = snapshot.now.saturating_add(LOOK_AGAIN).unwrap_or(snapshot.now);
        for member in snapshot.members.iter().filter(|it| questions::is_asked(placement, it)) {
            let asked = snapshot.surroundings.scheduling_query(&member.name);
            let mut awaited = None;
            match questions.is_served(&asked) {
                Answer::Known(false) if let Some(kind) = &questions.kind => {
                    found.limits.bar(&member.name, format!("without the kind {kind}"));
                }
                Answer::Awaited(due) => awaited = Some(due),
                _ => {}
            }
            match questions.room(&asked) {
                Answer::Known(room) => {
                    let (reported, left) = self.room_in_all(member);
                    found.limits.cap(&member.name, room.saturating_sub(reported - left));
                }
                Answer::Awaited(due) => awaited = Some(due),
                Answer::Unknown => {}
            }
            if let Some(due) = awaited.filter(|_| !member.is_down()) {
                found.limits.bar(&member.name, "yet to answer the scheduler");
                found.awaited.push(member.name.clone());
                found.expire_at(due.unwrap_or(soon));
            }
        }
    }

    /// How many replicas fit into the cluster's total as reported, and after its reservations.
    fn room_in_all(&self, member: &Member) -> (u32, u32) {
        let reported = member.free.as_ref().map_or(0, |free| free.fits(&self.per_replica));
        let ceiling = self.snapshot.surroundings.free_after_reservations(&member.name);
        (reported, ceiling.map_or(reported, |free| reported.min(free.fits(&self.per_replica))))
    }

    fn add_room(&self, found: &mut Findings) {
        let snapshot = self.snapshot;
        for member in snapshot.members {
            let (reported, left) = self.room_in_all(member);
            if left < reported {
                found.limits.cap(&member.name, left);
                found.expire_at(snapshot.now.saturating_add(LOOK_AGAIN).unwrap_or(snapshot.now));
            }
            if left == 0 && member.free.is_some() && !self.workload.components.is_empty() {
                found.limits.bar(&member.name, "without room for all its components");
            }
        }
        for (cluster, until) in self.memory.full() {
            found.limits.cap(cluster, 0);
            found.expire_at(until);
        }
        let namespace = &snapshot.id.namespace;
        let replica = Usage::of_replica(&self.workload.requirements);
        for quota in snapshot.surroundings.quotas(namespace) {
            let usage = snapshot.surroundings.usage(namespace);
            for assigned in &quota.spec.static_assignments {
                let cluster = &assigned.cluster_name;
                if let Some(room) = usage.on(cluster).room(&assigned.hard, &replica) {
                    found.limits.cap(cluster, room);
                }
            }
        }
    }

    fn add_groups(&self, leaving: &[&str], limits: &mut Limits) {
        let snapshot = self.snapshot;
        for group in Group::all_of(&snapshot.id.namespace, &self.object.spec) {
            let all = snapshot.surroundings.group_members(&group);
            let peers = all.iter().filter(|peer| peer.metadata.name != self.object.metadata.name);
            let peers = peers.map(|peer| &peer.spec);
            if group.keeps_apart {
                groups::keep_from(&group.name, peers, limits);
            } else {
                groups::keep_with(&group.name, peers, leaving, snapshot.members, limits);
            }
        }
    }

    /// Whether the namespace's quotas allow these shares of the template as it now is.
    pub(super) fn check_quotas(&self, shares: &Shares) -> Result<(), Refusal> {
        let snapshot = self.snapshot;
        let quotas = snapshot.surroundings.quotas(&snapshot.id.namespace);
        if quotas.is_empty() || self.memory.has_ended {
            return Ok(());
        }
        let usage = snapshot.surroundings.usage(&snapshot.id.namespace);
        let old = snapshot.binding.map(Scheduled::of).unwrap_or_default();
        let new = Scheduled {
            replica: Usage::of_replica(&self.workload.requirements),
            shares: shares.clone(),
        };
        for quota in quotas {
            let refusal = |place: &str, excess| Refusal {
                reason: QUOTA_EXCEEDED,
                message: format!(
                    "FederatedResourceQuota {} does not allow it: {place}{excess}",
                    quota.name_any()
                ),
            };
            if let Some(excess) =
                usage.total.excess(&quota.spec.overall, &old.total(), &new.total())
            {
                return Err(refusal("", excess));
            }
            for assigned in &quota.spec.static_assignments {
                let cluster = &assigned.cluster_name;
                if let Some(excess) =
                    usage.on(cluster).excess(&assigned.hard, &old.on(cluster), &new.on(cluster))
                {
                    return Err(refusal(&format!("on {cluster}, "), excess));
                }
            }
        }
        Ok(())
    }

    /// Holds back an edit of the template that would take more than the quotas allow, even on the
    /// clusters that it already has.
    pub(super) fn hold_edit_over_quota(&mut self) {
        let Some(stored) = self.snapshot.binding.filter(|_| !self.is_frozen) else { return };
        let mut running = self.shares();
        // Each such copy has all of the template's replicas, whatever its share says.
        if let Some(replicas) = self.workload.replicas.filter(|_| self.workload.is_whole) {
            running.values_mut().for_each(|share| *share = replicas);
        }
        if let Err(Refusal { reason, message }) = self.check_quotas(&running) {
            self.object.spec.replica_requirements.clone_from(&stored.spec.replica_requirements);
            self.freeze(reason, message);
        }
    }
}
