//! The resources that the operator acts for, and how an object leads back to its own.

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Mutex},
};

use serde_json::json;
use towline_control::{Key, Queue, json, lock};

/// On every object that the operator makes.
pub(crate) const OWNER_LABEL: &str = "towline.dev/owner";

/// Its value on a hub's policies and shared roles. They outlive a ClusterManager while the hub has
/// clusters, and pass to the next one whatever its name.
pub(crate) const FLEET_LABEL: &str = "hub";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Owner {
    pub(crate) kind: OwnerKind,
    pub(crate) key: Key,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum OwnerKind {
    ClusterManager,
    Klusterlet,
    Karmada,
}

impl Owner {
    /// Made from the name and not the UID, so that a resource restored from a backup finds its objects.
    pub(crate) fn label(&self) -> String {
        let (kind, Key { namespace, name }) = (format!("{:?}", self.kind), &self.key);
        let digest = json::digest(&json!([kind, namespace, name]));
        let readable = name.chars().filter(|c| *c != '.').take(20).collect::<String>();
        format!(
            "{}.{readable}.{}",
            kind.to_lowercase(),
            digest.chars().take(16).collect::<String>()
        )
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, self.key)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Wakers {
    queue: Queue<Owner>,
    by_label: Arc<Mutex<HashMap<String, Owner>>>,
}

impl Wakers {
    pub(crate) fn queue(&self) -> &Queue<Owner> {
        &self.queue
    }

    pub(crate) fn meet(&self, owner: Owner) {
        lock(&self.by_label).insert(owner.label(), owner.clone());
        self.queue.add(owner);
    }

    pub(crate) fn forget(&self, owner: &Owner) {
        lock(&self.by_label).remove(&owner.label());
    }

    pub(crate) fn waker(&self, owner: &Owner) -> impl Fn() + Send + Sync + use<> {
        let (queue, owner) = (self.queue.clone(), owner.clone());
        move || queue.add(owner.clone())
    }

    pub(crate) fn wake_labelled(&self, label: &str) {
        if label == FLEET_LABEL {
            return self.wake_all(OwnerKind::ClusterManager);
        }
        if let Some(owner) = lock(&self.by_label).get(label) {
            self.queue.add(owner.clone());
        }
    }

    pub(crate) fn wake_all(&self, kind: OwnerKind) {
        for owner in lock(&self.by_label).values().filter(|owner| owner.kind == kind) {
            self.queue.add(owner.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use towline_api::names::is_label_value;

    use super::*;

    #[test]
    fn a_label_is_valid_for_any_name_and_never_changes() {
        let label =
            |name: &str| Owner { kind: OwnerKind::Klusterlet, key: Key::global(name) }.label();
        assert_eq!(label("klusterlet"), "klusterlet.klusterlet.422402e5c738de8f");
        let long = "a.b-".repeat(63);
        assert!(is_label_value(&label(&format!("{long}x"))));
        assert_ne!(label(&format!("{long}x")), label(&format!("{long}y")));
    }
}
