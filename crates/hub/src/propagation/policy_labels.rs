//! The labels and annotations by which templates and bindings name their policy.

use kube::{ResourceExt, api::ObjectMeta};
use towline_api::propagation::PropagationPolicy;
use towline_control::Key;

use super::service_policy;

/// On a template of a lazy policy, it holds the digest that an edit must change.
pub(super) const AWAITING_EDIT: &str = "towline.dev/awaiting-edit";

const NAMESPACE: &str = "propagationpolicy.karmada.io/namespace";
const NAME: &str = "propagationpolicy.karmada.io/name";
const ID: &str = "propagationpolicy.karmada.io/permanent-id";
const CLUSTER_POLICY_NAME: &str = "clusterpropagationpolicy.karmada.io/name";
const CLUSTER_POLICY_ID: &str = "clusterpropagationpolicy.karmada.io/permanent-id";

/// A label or an annotation. With no value, it is to be absent.
pub(super) struct Entry {
    is_label: bool,
    pub(super) key: &'static str,
    pub(super) value: Option<String>,
}

impl Entry {
    pub(super) fn annotation(key: &'static str, value: Option<String>) -> Self {
        Self { is_label: false, key, value }
    }

    pub(super) fn label(key: &'static str, value: Option<String>) -> Self {
        Self { is_label: true, key, value }
    }

    /// The field of the metadata that holds it.
    pub(super) fn field(&self) -> &'static str {
        if self.is_label { "labels" } else { "annotations" }
    }

    pub(super) fn set_on(self, metadata: &mut ObjectMeta) {
        let map = if self.is_label { &mut metadata.labels } else { &mut metadata.annotations };
        match self.value {
            Some(value) => map.get_or_insert_default().insert(self.key.to_owned(), value),
            None => map.as_mut().and_then(|map| map.remove(self.key)),
        };
        map.take_if(|map| map.is_empty());
    }
}

/// Every entry, with its value under this policy.
pub(super) fn of(policy: Option<&PropagationPolicy>) -> [Entry; 5] {
    let policy = policy.filter(|policy| !service_policy::is_of_service(policy));
    let namespaced = policy.filter(|policy| policy.metadata.namespace.is_some());
    let global = policy.filter(|policy| policy.metadata.namespace.is_none());
    let id = |policy| id_label(policy).1;
    [
        Entry::annotation(NAMESPACE, namespaced.and_then(ResourceExt::namespace)),
        Entry::annotation(NAME, namespaced.map(ResourceExt::name_any)),
        Entry::label(ID, namespaced.map(id)),
        Entry::annotation(CLUSTER_POLICY_NAME, global.map(ResourceExt::name_any)),
        Entry::label(CLUSTER_POLICY_ID, global.map(id)),
    ]
}

/// The key and the value of the label that identifies a policy.
pub(super) fn id_label(policy: &PropagationPolicy) -> (&'static str, String) {
    let label = if policy.metadata.namespace.is_some() { ID } else { CLUSTER_POLICY_ID };
    (label, policy.labels().get(label).cloned().or(policy.uid()).unwrap_or_default())
}

/// The policy that an object in `namespace` says it has.
pub(super) fn holder<'a>(
    namespace: &str,
    annotation: impl Fn(&str) -> Option<&'a str>,
) -> Option<Key> {
    match annotation(NAME) {
        Some(name) => Some(Key::new(namespace, name)),
        None => annotation(CLUSTER_POLICY_NAME).map(Key::global),
    }
}
