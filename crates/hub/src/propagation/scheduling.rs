//! Gives a draft its clusters, and moves it off those that it must leave.

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use towline_api::{
    binding::{Eviction, Health, TargetCluster},
    json_limits,
    propagation::{DEFAULT_SCHEDULER, Placement, REBALANCE_ANNOTATION},
};
use towline_control::json;
use towline_schedule::propagation::{
    Assignment, Refusal, Request, Shares, Strategy, UNSCHEDULABLE,
    failover::{self, Progress},
    find, workload,
};

use super::{
    copies::Copy,
    draft::Draft,
    marks::{self, APPLIED_PLACEMENT},
};

impl Draft<'_> {
    pub(super) fn shares(&self) -> Shares {
        self.binding
            .spec
            .clusters
            .iter()
            .map(|cluster| (cluster.name.clone(), cluster.replicas.try_into().unwrap_or(0)))
            .collect()
    }

    /// Nothing if we are not to schedule it.
    pub(super) fn placement(&self) -> Option<Placement> {
        let spec = &self.binding.spec;
        spec.placement.clone().filter(|_| {
            !self.is_frozen
                && !workload::has_ended(self.scene.template)
                && !spec.suspension.scheduling
                && spec.scheduler_name == DEFAULT_SCHEDULER
        })
    }

    fn requests_to_rebalance(&self) -> Vec<String> {
        let on_template = json::annotation(self.scene.template, REBALANCE_ANNOTATION)
            .map(|value| json!(["template", value]));
        let on_policy = self
            .claim
            .and_then(|claim| claim.policy.annotations().get(REBALANCE_ANNOTATION))
            .map(|value| json!(["policy", value]));
        let on_binding = self.binding.spec.reschedule_triggered_at.as_ref().map(|time| json!(time));
        [on_template, on_policy, on_binding].iter().flatten().map(json::digest).collect()
    }

    pub(super) fn request<'r>(
        &'r self,
        placement: &'r Placement,
        present: &'r Shares,
    ) -> Request<'r> {
        let applied = self.binding.annotations().get(APPLIED_PLACEMENT);
        Request {
            replicas: workload::replicas(self.scene.template),
            per_replica: &self.per_replica,
            uid: self.scene.uid(),
            leaving: self
                .binding
                .spec
                .graceful_eviction_tasks
                .iter()
                .map(|task| &*task.from_cluster)
                .collect(),
            term: &self.memory.term,
            is_placement_new: applied.is_some_and(|applied| {
                let applied = json_limits::parse(applied).and_then(serde_json::from_value);
                applied.ok().as_ref() != Some(placement)
            }),
            is_fresh: applied.is_some()
                && self
                    .requests_to_rebalance()
                    .iter()
                    .any(|request| !self.memory.rebalanced.contains(request)),
            now: self.scene.now,
            placement,
            present,
        }
    }

    /// `reports_due` is until when clusters may still report their free capacity for the first time.
    pub(super) fn schedule(&mut self, reports_due: Option<Timestamp>) {
        let (Some(placement), scene) = (self.placement(), self.scene) else { return };
        let present = self.shares();
        let request = self.request(&placement, &present);
        let outcome =
            match reports_due.filter(|due| request.strategy().needs_room() && *due > scene.now) {
                // A Job's completions cannot change once it is on a cluster.
                _ if self.is_divided_job(&request) && !present.is_empty() => {
                    let (mut kept, total) = (present.clone(), request.replicas.unwrap_or(0));
                    kept.retain(|cluster, _| find(scene.members, cluster).is_some());
                    let shares = if request.is_settled(scene.members) {
                        kept
                    } else {
                        workload::parallelism(total, &kept, scene.uid())
                    };
                    Ok(Assignment { shares, term: self.memory.term.clone() })
                }
                _ if request.is_settled(scene.members) => {
                    Ok(Assignment { shares: present.clone(), term: self.memory.term.clone() })
                }
                Some(due) => {
                    self.wake_at(due);
                    Err(Refusal {
                        reason: UNSCHEDULABLE,
                        message: "it waits for clusters to report their free capacity".into(),
                    })
                }
                None => self.assign(&request, &[]),
            };
        match outcome {
            Ok(assignment) => self.take(assignment, &placement),
            Err(refusal) => {
                self.binding
                    .spec
                    .clusters
                    .retain(|cluster| find(scene.members, &cluster.name).is_some());
                self.refusal.get_or_insert(refusal);
            }
        }
    }

    /// A cluster that it has yet to finish leaving is a last resort, unless someone asks for a
    /// rebalance. `due` are the evictions that are to begin.
    fn assign(&self, request: &Request<'_>, due: &[Eviction]) -> Result<Assignment, Refusal> {
        let schedule = |request: &Request<'_>| match self.is_indivisible() {
            true => request.schedule_whole(self.scene.members),
            false => request.schedule(self.scene.members),
        };
        let mut returning = request.clone();
        for task in &self.binding.spec.graceful_eviction_tasks {
            if failover::may_return(task, due) || (request.is_fresh && !failover::is_direct(task)) {
                returning.leaving.retain(|cluster| *cluster != task.from_cluster);
            }
        }
        if request.is_fresh || returning.leaving == request.leaving {
            return schedule(&returning);
        }
        schedule(request).or_else(|refusal| schedule(&returning).or(Err(refusal)))
    }

    fn is_divided_job(&self, request: &Request<'_>) -> bool {
        workload::built_in(self.scene.template) == "Job"
            && request.strategy() != Strategy::Duplicated
    }

    fn take(&mut self, Assignment { shares, term }: Assignment, placement: &Placement) {
        if self.is_indivisible() {
            // An Indexed Job's completions can change, and its one copy follows them.
            self.memory.completions.retain(|_, _| shares.len() > 1);
        } else if Strategy::of(placement) != Strategy::Duplicated
            && shares.keys().any(|cluster| !self.memory.completions.contains_key(cluster))
        {
            self.memory.completions =
                workload::completions(self.scene.template, &shares, self.scene.uid());
        }
        self.record_move(&shares);
        let tasks = &mut self.binding.spec.graceful_eviction_tasks;
        tasks.retain(|task| !shares.contains_key(&task.from_cluster));
        self.binding.spec.clusters = shares
            .iter()
            .map(|(name, share)| TargetCluster::new(name, (*share).try_into().unwrap_or(i32::MAX)))
            .collect();
        (self.memory.term, self.memory.rebalanced) = (term, self.requests_to_rebalance());
        marks::set(
            &mut self.binding.metadata,
            "annotations",
            APPLIED_PLACEMENT,
            Some(json!(placement).to_string()),
        );
    }

    /// Starts the evictions that are due, if the object has somewhere else to go. `turn` says when it may.
    pub(super) fn evict(&mut self, turn: impl FnOnce() -> Timestamp) {
        let (Some(placement), scene) = (self.placement(), self.scene) else { return };
        let foreseen = failover::foreseen(
            &self.binding.spec,
            scene.members,
            &self.memory.unhealthy(),
            scene.now,
        );
        let (due, later): (Vec<_>, Vec<_>) =
            foreseen.into_iter().partition(|(time, _)| *time <= scene.now);
        later.into_iter().for_each(|(time, _)| self.wake_at(time));
        let due: Vec<_> = due.into_iter().map(|(_, task)| task).collect();
        let Some(first) = due.first() else { return };
        let present = self.shares();
        let mut request = self.request(&placement, &present);
        if self.is_divided_job(&request) && present.len() > 1 {
            self.held_eviction = Some(format!(
                "It stays on {}, since the completions of a divided Job cannot be divided again.",
                first.from_cluster
            ));
            return;
        }
        request.leaving.extend(due.iter().map(|task| &*task.from_cluster));
        match self.assign(&request, &due).map(|assignment| (assignment, turn())) {
            Err(refusal) => {
                self.held_eviction = Some(format!(
                    "It stays on {}, since without it {}.",
                    first.from_cluster, refusal.message
                ))
            }
            Ok((_, turn)) if turn > scene.now => {
                self.held_eviction =
                    Some(format!("It waits for its turn to leave {}.", first.from_cluster));
                self.wake_at(turn);
            }
            Ok((assignment, _)) => {
                self.take(assignment, &placement);
                self.refusal.take_if(|refusal| refusal.reason == UNSCHEDULABLE);
                for task in due.iter().filter(|task| failover::is_direct(task)) {
                    self.memory.moving.release(|cluster| cluster == task.from_cluster);
                }
                self.binding.spec.graceful_eviction_tasks.extend(due);
            }
        }
    }

    /// Notes how the copies stand, and ends the evictions and the move that have run their course.
    pub(super) fn observe(&mut self, copies: &[Copy<'_>]) {
        let (scene, own) = (self.scene, || copies.iter().filter(|copy| copy.is_own));
        let since = |copy: &Copy<'_>| {
            self.memory
                .unhealthy_since
                .get(&copy.cluster)
                .copied()
                .unwrap_or(scene.now.as_millisecond())
        };
        let unhealthy = own().filter(|copy| {
            self.binding.spec.failover.application.is_some() && copy.health == Health::Unhealthy
        });
        self.memory.unhealthy_since =
            unhealthy.map(|copy| (copy.cluster.clone(), since(copy))).collect();
        let is_replaced =
            self.refusal.is_none() && own().next().is_some() && own().all(Copy::is_ready);
        let tasks = &mut self.binding.spec.graceful_eviction_tasks;
        tasks.retain(|task| {
            let is_old_copy_gone = !scene.works.contains_key(&task.from_cluster);
            let progress = Progress { is_replaced, is_old_copy_gone };
            let is_over = failover::is_over(task, &progress, scene.now);
            if is_over {
                self.memory.moving.release(|cluster| cluster == task.from_cluster);
            }
            !is_over
        });
        if let Some(end) =
            tasks.iter().filter_map(failover::deadline).filter(|end| *end > scene.now).min()
        {
            self.wake_at(end);
        }
        self.observe_move(copies);
    }
}
