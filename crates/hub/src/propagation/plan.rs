//! What to do about one template. The controller, `diff` and `explain` all call [`plan`].

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::Value;
use towline_api::binding::ResourceBinding;
use towline_control::{Key, json};
use towline_schedule::propagation::moves::Move;

use super::{
    binding::BindingPlan,
    images,
    snapshot::Snapshot,
    targets::{self, ClusterTarget},
};

/// The next step in the life of a template and its binding.
#[derive(Debug, PartialEq)]
pub(super) enum Action {
    Nothing,
    /// The binding's owner is not the cached template, so it goes if the server agrees.
    CheckOwner,
    /// The policy that has the template cannot be read. Otherwise another would take the template,
    /// as if this one had been deleted.
    WaitForPolicy(Key),
    /// The template must first name its policy, by this merge patch.
    LabelTemplate(Value),
    /// Someone has deleted a binding that is still wanted.
    ReplaceBinding,
    /// The binding is being deleted, and its works go with it.
    Withdraw,
    Propagate,
}

pub(super) struct Plan<'a> {
    pub(super) binding: BindingPlan<'a>,
    /// It is empty if no binding is needed.
    pub(super) targets: Vec<ClusterTarget>,
}

/// `snapshot` is nothing if the template does not exist.
pub(super) fn action(snapshot: Option<&Snapshot<'_>>, binding: Option<&ResourceBinding>) -> Action {
    let is_binding_terminating = binding.is_some_and(is_terminating);
    let owners = binding.map(ResourceExt::owner_references).unwrap_or_default();
    let is_owned = snapshot.is_some_and(|it| owners.iter().any(|owner| owner.uid == it.uid()));
    // A binding with no owner has been orphaned or restored, and stays or is adopted.
    if !is_owned && !owners.is_empty() && !is_binding_terminating {
        return Action::CheckOwner;
    }
    let snapshot = snapshot.filter(|snapshot| !json::is_terminating(snapshot.template));
    let Some(snapshot) = snapshot.filter(|_| is_owned || !is_binding_terminating) else {
        return if is_binding_terminating { Action::Withdraw } else { Action::Nothing };
    };
    if let Some(policy) = snapshot.unreadable_holder() {
        return Action::WaitForPolicy(policy);
    }
    let claim = snapshot.claim();
    if let Some(patch) = snapshot.label_patch(claim) {
        return Action::LabelTemplate(patch);
    }
    let is_wanted = claim.is_some() || !snapshot.parents().is_empty();
    match binding {
        None if !is_wanted => Action::Nothing,
        Some(_) if is_binding_terminating && is_wanted => Action::ReplaceBinding,
        Some(_) if is_binding_terminating => Action::Withdraw,
        _ => Action::Propagate,
    }
}

pub(super) fn is_terminating(binding: &ResourceBinding) -> bool {
    binding.metadata.deletion_timestamp.is_some()
}

/// `eviction_turn` says when an eviction may begin. It is asked only if one is due.
pub(super) fn plan<'a>(
    snapshot: &'a Snapshot<'a>,
    eviction_turn: impl FnOnce() -> Timestamp,
) -> Plan<'a> {
    let mut binding = BindingPlan::new(snapshot);
    binding.resume_move();
    binding.follow_parents();
    if !binding.is_needed() {
        return Plan { binding, targets: Vec::new() };
    }
    binding.schedule();
    binding.hold_edit_over_quota();
    let mut targets = targets::of(&binding);

    let scheduled = (binding.object.spec.clone(), binding.memory.moving.clone());
    binding.note_unhealthy_copies(&targets);
    binding.end_evictions(&targets);
    binding.observe_move(&targets);
    binding.note_unschedulable_pods(&targets);
    binding.start_evictions(eviction_turn);
    if binding.object.spec.clusters == scheduled.0.clusters {
        binding.deschedule(&targets);
    }
    if (&binding.object.spec, &binding.memory.moving) != (&scheduled.0, &scheduled.1) {
        targets = targets::of(&binding);
    }

    binding.memory.images_left_out = images::left_out(snapshot, &targets);
    binding.memory.shares_digest = binding.shares_digest();
    binding.note_leaving_clusters();
    binding.annotate(targets.iter().any(ClusterTarget::is_outdated));
    Plan { binding, targets }
}

impl Plan<'_> {
    /// Ends the evictions that this plan begins, as if they had run their course.
    pub(super) fn skip_new_evictions(&mut self) {
        let stored = self.binding.snapshot.binding;
        let begun = stored.map_or(&[][..], |stored| &stored.spec.graceful_eviction_tasks);
        let tasks = &mut self.binding.object.spec.graceful_eviction_tasks;
        tasks.retain(|task| begun.contains(task) || task.suppress_deletion == Some(true));
        self.update_targets();
    }

    /// Ends the move that is under way, as if its new copies were healthy.
    pub(super) fn skip_move(&mut self) {
        self.binding.memory.moving = Move::default();
        self.update_targets();
    }

    pub(super) fn has_target(&self, cluster: &str) -> bool {
        self.target(cluster).is_some()
    }

    pub(super) fn target(&self, cluster: &str) -> Option<&ClusterTarget> {
        self.targets.get(self.targets.binary_search_by_key(&cluster, |it| &it.cluster).ok()?)
    }

    fn update_targets(&mut self) {
        if !self.binding.is_needed() {
            return;
        }
        self.targets = targets::of(&self.binding);
        let mut leaving = std::mem::take(&mut self.binding.memory.leaving);
        leaving.retain(|cluster| self.has_target(cluster));
        self.binding.memory.leaving = leaving;
        self.binding.annotate(false);
    }
}
