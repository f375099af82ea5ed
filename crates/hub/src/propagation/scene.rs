//! All that one pass knows of a template, and which policy follows from it.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};
use towline_api::{
    binding::{RETAIN_REPLICAS_LABEL, ResourceBinding},
    overrides::OverridePolicy,
    propagation::{Activation, PropagationPolicy},
};
use towline_control::{Key, json};
use towline_kinds::defaults;
use towline_schedule::propagation::{
    Member,
    claim::{self, Subject},
};

use super::{
    id::TemplateId,
    marks::{self, AWAITING_EDIT, Memory},
    templates::{DEFAULTED, read_managers},
    works::Work,
};

/// A template with this label belongs to another controller.
const CLAIMED_BY: &str = "resourcetemplate.karmada.io/claimed-by";

pub(super) struct Scene<'a> {
    pub(super) id: &'a TemplateId,
    pub(super) template: &'a Value,
    /// From [`marks::contents`].
    pub(super) contents: Value,
    pub(super) binding: Option<&'a ResourceBinding>,
    pub(super) policies: Vec<&'a PropagationPolicy>,
    pub(super) overrides: Vec<&'a OverridePolicy>,
    pub(super) members: &'a [Member],
    /// By cluster.
    pub(super) works: &'a BTreeMap<String, Arc<Work>>,
    pub(super) now: Timestamp,
}

#[derive(Clone, Copy)]
pub(super) struct Claim<'a> {
    pub(super) policy: &'a PropagationPolicy,
    /// It is lazy, and the template has not been edited.
    pub(super) is_dormant: bool,
}

pub(super) fn title(policy: &PropagationPolicy) -> String {
    format!(
        "{}PropagationPolicy {}",
        if policy.metadata.namespace.is_some() { "" } else { "Cluster" },
        policy.name_any()
    )
}

impl<'a> Scene<'a> {
    /// Without our own marks, or a policy could select it only while it lacks them.
    pub(super) fn subject(&self) -> Subject<'_> {
        Subject::of(&self.contents)
    }

    pub(super) fn is_exempt(&self) -> bool {
        self.id.is_reserved() || json::label(self.template, CLAIMED_BY).is_some()
    }

    /// The policy that had the template last.
    pub(super) fn holder(&self) -> Option<Key> {
        // `kubectl replace` takes the marks off a template, so its binding's count first.
        let on_binding =
            marks::holder(&self.id.namespace, |key| self.binding?.annotations().get(key).cloned());
        on_binding.or_else(|| {
            marks::holder(&self.id.namespace, |key| {
                json::annotation(self.template, key).map(str::to_owned)
            })
        })
    }

    pub(super) fn claim(&self) -> Option<Claim<'a>> {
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
            Some(digest) => digest != marks::edit_digest(&self.contents),
            // Our own marks on a new policy can come after the template's creation.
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
    pub(super) fn marking(&self, claim: Option<Claim<'_>>) -> Option<Value> {
        let is_bound = self.binding.is_some_and(|binding| binding.spec.placement.is_some());
        let awaiting = match claim {
            Some(Claim { is_dormant: true, .. }) if !is_bound => {
                Some(marks::edit_digest(&self.contents))
            }
            // It goes only once the binding has taken its place.
            Some(_) if !is_bound => {
                json::annotation(self.template, AWAITING_EDIT).map(str::to_owned)
            }
            _ => None,
        };
        let (metadata, mut patch) = (&self.template["metadata"], Value::Null);
        for (field, key, value) in marks::claim(claim.map(|claim| claim.policy))
            .into_iter()
            .chain([("annotations", AWAITING_EDIT, awaiting)])
        {
            if metadata[field][key].as_str() != value.as_deref() {
                patch[field][key] = json!(value);
            }
        }
        patch
            .as_object_mut()?
            .insert("resourceVersion".into(), metadata["resourceVersion"].clone());
        Some(json!({ "metadata": patch }))
    }

    /// JSON Pointers to what the hub's API server has defaulted or allocated in the template.
    /// `allocated_ports` are the node ports that it was known to have chosen, and are brought up to date.
    pub(super) fn defaulted(&self, allocated_ports: &mut Vec<i64>) -> Vec<String> {
        let metadata = &self.template["metadata"];
        let (mut pointers, stated_ports) = serde_json::from_value(metadata[DEFAULTED].clone())
            .unwrap_or_else(|_| read_managers(self.template, &metadata["managedFields"]));
        let known = std::mem::take(allocated_ports);
        for (pointer, port) in defaults::node_ports(self.template) {
            if !stated_ports.contains(&port)
                && (pointers.contains(&pointer) || known.contains(&port))
            {
                allocated_ports.push(port);
                pointers.push(pointer);
            }
        }
        pointers.sort();
        pointers.dedup();
        // An agent of release 0.1.0 retains only replicas that the copy has.
        let retains_replicas = json::label(self.template, RETAIN_REPLICAS_LABEL) == Some("true");
        pointers.retain(|pointer| !retains_replicas || pointer != "/spec/replicas");
        pointers
    }

    pub(super) fn uid(&self) -> &'a str {
        json::metadata(self.template, "uid")
    }
}
