//! The affinity and anti-affinity groups that a binding is in.

use towline_api::binding::{BindingSpec, ResourceBinding};
use towline_control::Key;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Group {
    namespace: String,
    pub(super) keeps_apart: bool,
    /// A label, as `key=value`.
    pub(super) name: String,
}

impl Group {
    pub(super) fn all_of(namespace: &str, spec: &BindingSpec) -> Vec<Self> {
        let group = |(keeps_apart, name): (bool, Option<&str>)| {
            Some(Self { namespace: namespace.into(), keeps_apart, name: name?.into() })
        };
        let names = [(false, spec.affinity_group()), (true, spec.anti_affinity_group())];
        names.into_iter().filter_map(group).collect()
    }

    pub(super) fn of_binding(key: &Key, binding: &ResourceBinding) -> Vec<Self> {
        Self::all_of(&key.namespace, &binding.spec)
    }
}
