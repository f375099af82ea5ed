//! All that a plan knows of a template, and which policy follows from it.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};
use towline_api::{
    binding::ResourceBinding,
    overrides::OverridePolicy,
    propagation::{Activation, PropagationPolicy},
};
use towline_control::{Key, Unreadable, json};
use towline_kinds::interpreter::Interpreter;
use towline_schedule::propagation::{
    Member,
    claim::{self, Subject},
};

use super::{
    contents,
    id::TemplateId,
    memory::Memory,
    policy_labels::{self, AWAITING_EDIT, Entry},
    service_policy::{self, CLAIMANT, CLAIMED_BY},
    surroundings::Surroundings,
    work::Work,
};

pub(super) struct Snapshot<'a> {
    pub(super) id: &'a TemplateId,
    pub(super) template: &'a Value,
    /// The part of the template that goes to the clusters.
    pub(super) contents: Value,
    pub(super) interpreter: &'a Interpreter,
    pub(super) has_status_subresource: bool,
    pub(super) binding: Option<&'a ResourceBinding>,
    pub(super) policies: Vec<&'a PropagationPolicy>,
    /// It stands for the MultiClusterService that takes the template from any policy.
    pub(super) service_policy: Option<PropagationPolicy>,
    pub(super) overrides: Vec<&'a OverridePolicy>,
    /// Those of `overrides` that could be read only in part.
    pub(super) unreadable_overrides: BTreeMap<Key, Unreadable>,
    /// The bindings whose templates take this one along.
    pub(super) parents: Vec<&'a ResourceBinding>,
    /// In the order of their names.
    pub(super) members: &'a [Member],
    /// The team whose namespace holds the template. `members` are then only that team's clusters.
    pub(super) team: Option<&'a str>,
    /// By cluster.
    pub(super) works: &'a BTreeMap<String, Arc<Work>>,
    /// Until when clusters may still report their free capacity for the first time.
    pub(super) reports_due: Option<Timestamp>,
    pub(super) is_policy_unreadable: &'a dyn Fn(&Key) -> bool,
    pub(super) is_binding_name_free: &'a dyn Fn(&Key) -> bool,
    /// Whether a binding is gone while its works of this name remain. They do for a moment when
    /// someone deletes a binding that the hub then makes again.
    pub(super) is_parent_lingering: &'a dyn Fn(&Key, &str) -> bool,
    pub(super) surroundings: &'a dyn Surroundings,
    pub(super) now: Timestamp,
}

/// The policy that has a template.
#[derive(Clone, Copy)]
pub(super) struct Claim<'a> {
    pub(super) policy: &'a PropagationPolicy,
    /// It is lazy, and the template has not been edited.
    pub(super) is_dormant: bool,
}

pub(super) fn title(policy: &PropagationPolicy) -> String {
    if service_policy::is_of_service(policy) {
        return format!("{CLAIMANT} {}", policy.name_any());
    }
    format!(
        "{}PropagationPolicy {}",
        if policy.metadata.namespace.is_some() { "" } else { "Cluster" },
        policy.name_any()
    )
}

impl<'a> Snapshot<'a> {
    /// It lacks our own labels, or a policy could select it only until it had them.
    pub(super) fn subject(&self) -> Subject<'_> {
        Subject::of(&self.contents)
    }

    pub(super) fn is_exempt(&self) -> bool {
        self.id.kind.is_reserved()
            || self.id.is_reserved()
            || json::label(self.template, CLAIMED_BY).is_some_and(|it| it != CLAIMANT)
    }

    pub(super) fn parents(&self) -> &[&'a ResourceBinding] {
        if self.is_exempt() { &[] } else { &self.parents }
    }

    /// The works that are not being deleted, by cluster.
    pub(super) fn live_works(&self) -> impl Iterator<Item = (&'a String, &'a Arc<Work>)> + use<'a> {
        self.works.iter().filter(|(_, work)| !work.meta.is_terminating)
    }

    /// The policy that had the template last.
    fn holder(&self) -> Option<Key> {
        let namespace = &self.id.namespace;
        let on_binding = |key: &str| self.binding?.annotations().get(key).map(String::as_str);
        // `kubectl replace` takes our annotations off a template, so its binding's count first.
        policy_labels::holder(namespace, on_binding).or_else(|| {
            policy_labels::holder(namespace, |key| json::annotation(self.template, key))
        })
    }

    pub(super) fn unreadable_holder(&self) -> Option<Key> {
        self.holder().filter(self.is_policy_unreadable)
    }

    pub(super) fn claim(&self) -> Option<Claim<'_>> {
        if let Some(policy) = self.service_policy.as_ref().filter(|_| !self.is_exempt()) {
            return Some(Claim { policy, is_dormant: false });
        }
        let holder = self
            .holder()
            .and_then(|key| self.policies.iter().copied().find(|policy| Key::of(*policy) == key));
        let policy =
            claim::choose(&self.subject(), &self.policies, holder).filter(|_| !self.is_exempt())?;
        Some(Claim {
            policy,
            is_dormant: policy.spec.activation_preference == Some(Activation::Lazy)
                && !self.is_edited_since(policy),
        })
    }

    fn is_edited_since(&self, policy: &PropagationPolicy) -> bool {
        let known = match self.binding.filter(|binding| binding.spec.placement.is_some()) {
            Some(binding) => Some(Memory::of(binding).edit),
            None => json::annotation(self.template, AWAITING_EDIT).map(str::to_owned),
        };
        let version = |text: &str| text.parse::<u64>().ok();
        let created = json::metadata(self.template, "creationTimestamp").parse::<Timestamp>().ok();
        match known {
            Some(digest) => digest != contents::edit_digest(&self.contents),
            // Our own label on a new policy can come after the template's creation.
            None if policy.metadata.generation == Some(1)
                && created >= policy.creation_timestamp().map(|time| time.0) =>
            {
                true
            }
            None => {
                version(json::metadata(self.template, "resourceVersion"))
                    > policy.resource_version().as_deref().and_then(version)
            }
        }
    }

    /// The merge patch that makes the template name its policy, if it doesn't.
    pub(super) fn label_patch(&self, claim: Option<Claim<'_>>) -> Option<Value> {
        let is_bound = self.binding.is_some_and(|binding| binding.spec.placement.is_some());
        let awaiting = match claim {
            Some(Claim { is_dormant: true, .. }) if !is_bound => {
                Some(contents::edit_digest(&self.contents))
            }
            // It goes only once the binding has taken its place.
            Some(_) if !is_bound => {
                json::annotation(self.template, AWAITING_EDIT).map(str::to_owned)
            }
            _ => None,
        };
        let metadata = &self.template["metadata"];
        let mut patch = Value::Null;
        let entries = policy_labels::of(claim.map(|claim| claim.policy)).into_iter();
        let claimant =
            claim.filter(|it| service_policy::is_of_service(it.policy)).map(|_| CLAIMANT.into());
        let is_anothers = json::label(self.template, CLAIMED_BY).is_some_and(|it| it != CLAIMANT);
        let claimed_by = (!is_anothers).then(|| Entry::label(CLAIMED_BY, claimant));
        for entry in entries.chain([Entry::annotation(AWAITING_EDIT, awaiting)]).chain(claimed_by) {
            if metadata[entry.field()][entry.key].as_str() != entry.value.as_deref() {
                patch[entry.field()][entry.key] = json!(entry.value);
            }
        }
        patch
            .as_object_mut()?
            .insert("resourceVersion".into(), metadata["resourceVersion"].clone());
        Some(json!({ "metadata": patch }))
    }

    pub(super) fn uid(&self) -> &'a str {
        json::metadata(self.template, "uid")
    }
}
