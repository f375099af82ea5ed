//! Gives a binding its clusters. The choice itself is `towline-schedule`'s.

use kube::ResourceExt;
use serde_json::json;
use towline_api::{
    binding::{Eviction, TargetCluster},
    json_limits,
    propagation::{DEFAULT_SCHEDULER, Placement, REBALANCE_ANNOTATION},
};
use towline_control::json;
use towline_schedule::propagation::{
    Assignment, Refusal, Request, Shares, Strategy, UNSCHEDULABLE, failover, find, workload,
};

use super::{binding::BindingPlan, limits::Findings, policy_labels::Entry, questions};
use crate::cluster_list;

const APPLIED_PLACEMENT: &str = "policy.karmada.io/applied-placement";

impl BindingPlan<'_> {
    pub(super) fn schedule(&mut self) {
        let Some(placement) = self.placement() else { return };
        let snapshot = self.snapshot;
        let present = self.shares();
        let request = self.request(&placement, &present);
        let is_settled = request.is_settled(snapshot.members);
        let reports_due = snapshot.reports_due.filter(|due| *due > snapshot.now);
        let mut wake = None;
        let keep = |shares| Ok(Assignment { shares, term: self.memory.term.clone() });
        let outcome = if self.is_divided_job(&request) && !present.is_empty() {
            // A Job's completions cannot change once it is on a cluster.
            let mut kept = present.clone();
            kept.retain(|cluster, _| find(snapshot.members, cluster).is_some());
            if !is_settled {
                kept = workload::parallelism(request.replicas.unwrap_or(0), &kept, snapshot.uid());
            }
            keep(kept)
        } else if is_settled {
            keep(present.clone())
        } else if let Some(due) = reports_due.filter(|_| questions::needs_room(&self.object.spec)) {
            wake = Some(due);
            let message = "it waits for clusters to report their free capacity".into();
            Err(Refusal { reason: UNSCHEDULABLE, message })
        } else {
            let findings = self.find_limits(&request);
            let outcome = self.assign(&request, &findings, &[]);
            wake = findings.expiry.filter(|_| outcome.is_err() || !findings.awaited.is_empty());
            outcome
        };
        if let Some(time) = wake {
            self.wake_at(time);
        }
        match outcome.and_then(|it| self.check_quotas(&it.shares).map(|()| it)) {
            Ok(assignment) => self.take(assignment, &placement),
            Err(refusal) => {
                let clusters = &mut self.object.spec.clusters;
                clusters.retain(|cluster| find(snapshot.members, &cluster.name).is_some());
                self.refusal.get_or_insert(refusal);
            }
        }
    }

    /// Nothing if we are not to schedule it.
    pub(super) fn placement(&self) -> Option<Placement> {
        let spec = &self.object.spec;
        let is_ours = !self.is_frozen
            && !workload::has_ended(self.snapshot.template)
            && !spec.suspension.scheduling
            && spec.scheduler_name == DEFAULT_SCHEDULER;
        spec.placement.clone().filter(|_| is_ours)
    }

    pub(super) fn request<'r>(
        &'r self,
        placement: &'r Placement,
        present: &'r Shares,
    ) -> Request<'r> {
        let applied = self.object.annotations().get(APPLIED_PLACEMENT);
        let differs = |applied: &String| {
            let applied = json_limits::parse(applied).and_then(serde_json::from_value);
            applied.ok().as_ref() != Some(placement)
        };
        let is_new = |request: &String| !self.memory.rebalanced.contains(request);
        let evictions = self.object.spec.graceful_eviction_tasks.iter();
        Request {
            replicas: self.workload.replicas,
            per_replica: &self.per_replica,
            uid: self.snapshot.uid(),
            leaving: evictions.map(|task| &*task.from_cluster).collect(),
            term: &self.memory.term,
            is_placement_new: applied.is_some_and(differs),
            is_fresh: applied.is_some() && self.requests_to_rebalance().iter().any(is_new),
            now: self.snapshot.now,
            placement,
            present,
        }
    }

    /// A cluster that it has yet to finish leaving is a last resort, unless someone asks for a
    /// rebalance. `due` are the evictions that are to begin.
    pub(super) fn assign(
        &self,
        request: &Request<'_>,
        findings: &Findings,
        due: &[Eviction],
    ) -> Result<Assignment, Refusal> {
        // Whole copies can go to a cluster later, when it has answered, and shrinking needs no room.
        // Anything else is decided once.
        let running = request.present.values().fold(0, |sum: u32, it| sum.saturating_add(*it));
        let is_shrinking = request.replicas.is_some_and(|wanted| wanted < running);
        let needs_no_answer = (request.strategy() == Strategy::Duplicated || is_shrinking)
            && !request.present.is_empty()
            && !(request.is_fresh || request.is_placement_new)
            && due.is_empty();
        if let Some(clusters) =
            cluster_list::describe(&findings.awaited).filter(|_| !needs_no_answer)
        {
            let message = format!("it waits for {clusters} to answer the scheduler");
            return Err(Refusal { reason: UNSCHEDULABLE, message });
        }
        let schedule = |request: &Request<'_>| {
            request.schedule_within(self.snapshot.members, &findings.limits, self.is_indivisible())
        };
        let mut returning = request.clone();
        for task in &self.object.spec.graceful_eviction_tasks {
            if failover::may_return(task, due) || (request.is_fresh && !failover::is_direct(task)) {
                returning.leaving.retain(|cluster| *cluster != task.from_cluster);
            }
        }
        if request.is_fresh || returning.leaving == request.leaving {
            return schedule(&returning);
        }
        schedule(request).or_else(|refusal| schedule(&returning).or(Err(refusal)))
    }

    pub(super) fn is_divided_job(&self, request: &Request<'_>) -> bool {
        workload::built_in(self.snapshot.template) == "Job"
            && request.strategy() != Strategy::Duplicated
    }

    /// Makes the assignment the binding's.
    pub(super) fn take(&mut self, Assignment { shares, term }: Assignment, placement: &Placement) {
        let has_new_cluster = shares.keys().any(|it| !self.memory.completions.contains_key(it));
        if self.is_indivisible() {
            // An Indexed Job's completions can change, and its one copy follows them.
            if shares.len() <= 1 {
                self.memory.completions.clear();
            }
        } else if has_new_cluster && Strategy::of(placement) != Strategy::Duplicated {
            self.memory.completions =
                workload::completions(self.snapshot.template, &shares, self.snapshot.uid());
        }
        self.record_move(&shares);
        self.memory.preserved.retain(|cluster, _| shares.contains_key(cluster));
        let spec = &mut self.object.spec;
        spec.graceful_eviction_tasks.retain(|task| !shares.contains_key(&task.from_cluster));
        spec.clusters = (shares.iter())
            .map(|(name, share)| TargetCluster::new(name, (*share).try_into().unwrap_or(i32::MAX)))
            .collect();
        self.memory.term = term;
        self.memory.rebalanced = self.requests_to_rebalance();
        let applied = Entry::annotation(APPLIED_PLACEMENT, Some(json!(placement).to_string()));
        applied.set_on(&mut self.object.metadata);
    }

    /// The digests of the requests on the template, its policy and its binding.
    fn requests_to_rebalance(&self) -> Vec<String> {
        let on_template = json::annotation(self.snapshot.template, REBALANCE_ANNOTATION);
        let on_policy = self.claim.and_then(|it| it.policy.annotations().get(REBALANCE_ANNOTATION));
        let requests = [
            on_template.map(|value| json!(["template", value])),
            on_policy.map(|value| json!(["policy", value])),
            self.object.spec.reschedule_triggered_at.as_ref().map(|time| json!(time)),
        ];
        requests.iter().flatten().map(json::digest).collect()
    }
}
