//! A template at rest takes in its copies' reports one by one. Nothing is scheduled or rendered
//! again, and no other copy is looked at.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::Value;
use towline_api::binding::{BindingStatus, Health, ResourceBinding};
use towline_kinds::interpreter::Interpreter;
use towline_schedule::propagation::workload;

use super::{plan::Plan, status, targets::ClusterTarget, work::Work};

/// What is kept of a plan that no report can change.
pub(super) struct Settled {
    /// In the order of their clusters' names, like the entries of the binding's status.
    pub(super) targets: Vec<ClusterTarget>,
    pub(super) wake: Option<Timestamp>,
    /// Of the binding as we last wrote it.
    binding_version: Option<String>,
    has_ended: bool,
}

impl Settled {
    /// Nothing while a move or an eviction is under way, since those wait for reports.
    pub(super) fn of(plan: Plan<'_>, written: &ResourceBinding) -> Option<Self> {
        let Plan { binding, targets } = plan;
        let is_at_rest = binding.refusal.is_none()
            && binding.held_eviction.is_none()
            && binding.memory.unschedulable.is_empty()
            && binding.memory.moving.is_idle()
            && written.spec.graceful_eviction_tasks.is_empty();
        let settled = Self {
            has_ended: workload::has_ended(binding.snapshot.template),
            wake: binding.wake,
            binding_version: None,
            targets,
        };
        settled.after_write(written).filter(|_| is_at_rest)
    }

    /// Nothing if the written status leaves out some entries' details.
    pub(super) fn after_write(self, written: &ResourceBinding) -> Option<Self> {
        let is_whole = written.status.as_ref().is_some_and(|status| {
            !status::is_shortened(status) && status.aggregated_status.len() == self.targets.len()
        });
        is_whole.then(|| Self { binding_version: written.resource_version(), ..self })
    }

    /// Takes in the works that have reported, each with its cluster. Returns the binding's new
    /// status, or nothing if a new plan is needed after all.
    pub(super) fn take_in<'a>(
        &mut self,
        template: &Value,
        interpreter: &Interpreter,
        binding: &ResourceBinding,
        works: impl IntoIterator<Item = (&'a str, Option<Arc<Work>>)>,
        now: Timestamp,
    ) -> Option<BindingStatus> {
        let is_valid = binding.resource_version() == self.binding_version
            && workload::has_ended(template) == self.has_ended
            && self.wake.is_none_or(|wake| now < wake);
        let mut status = binding.status.clone().filter(|_| is_valid)?;
        for (cluster, work) in works {
            let index = self.targets.binary_search_by_key(&cluster, |it| &it.cluster).ok()?;
            let target = self.targets.get_mut(index)?;
            let was_unhealthy = target.health == Health::Unhealthy;
            target.observe(template, interpreter, Some(work?));
            // Application failover counts the time for which a copy has been unhealthy.
            let is_unhealthy = target.health == Health::Unhealthy;
            if was_unhealthy != is_unhealthy && binding.spec.failover.application.is_some() {
                return None;
            }
            // So does the descheduler for pods without a node.
            if target.unschedulable_pods() > 0 {
                return None;
            }
            *status.aggregated_status.get_mut(index)? = status::of_copy(template, target, None);
        }
        status::summarise_copies(&mut status, now);
        status::flag_not_interpreted(&mut status, interpreter, &self.targets, now);
        Some(status)
    }
}
