//! Who goes first where templates compete: for room or quota, and within a namespace.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
};

use tokio::sync::OwnedMutexGuard;
use towline_control::lock;

use super::id::TemplateId;

#[derive(Default)]
pub(super) struct Turns {
    priorities: Mutex<Priorities>,
    namespaces: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
}

/// Each `u64` is a reading of `clock`.
#[derive(Default)]
struct Priorities {
    clock: u64,
    /// By priority, each with what it lacks and when it last tried.
    waiting: std::collections::BTreeMap<i64, HashMap<TemplateId, (Lack, u64)>>,
    /// Those that have stood back, with when they first did.
    yielding: HashMap<TemplateId, u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lack {
    Room,
    Quota,
}

impl Turns {
    pub(super) fn now(&self) -> u64 {
        let mut state = lock(&self.priorities);
        state.clock += 1;
        state.clock
    }

    pub(super) fn note_waiting(&self, id: &TemplateId, priority: i64, lack: Lack) {
        let now = self.now();
        let mut state = lock(&self.priorities);
        state.yielding.remove(id);
        state.waiting.entry(priority).or_default().insert(id.clone(), (lack, now));
    }

    /// To be called after each reconcile, with the time of its start.
    pub(super) fn forget_older(&self, id: &TemplateId, started: u64) {
        lock(&self.priorities).waiting.retain(|_, waiting| {
            if waiting.get(id).is_some_and(|(_, tried)| *tried < started) {
                waiting.remove(id);
            }
            !waiting.is_empty()
        });
    }

    /// The templates of a higher priority that must try again before this one takes anything.
    pub(super) fn ahead_of(
        &self,
        id: &TemplateId,
        priority: i64,
        takes_room: bool,
    ) -> Vec<TemplateId> {
        let now = self.now();
        let mut state = lock(&self.priorities);
        let since = state.yielding.remove(id).unwrap_or(now);
        let higher = state.waiting.range(priority.saturating_add(1)..).rev().flat_map(|(_, it)| it);
        let rivals = higher.filter(|(other, (lack, _))| match lack {
            Lack::Room => takes_room,
            Lack::Quota => other.namespace == id.namespace,
        });
        let untried = rivals.filter(|(other, (_, tried))| *tried < since && *other != id);
        let ahead: Vec<_> = untried.map(|(other, _)| other.clone()).collect();
        if !ahead.is_empty() {
            state.yielding.insert(id.clone(), since);
        }
        ahead
    }

    /// Held from a plan until its binding is written, it lets the next plan see that binding.
    pub(super) async fn lock_namespace(&self, namespace: &str) -> OwnedMutexGuard<()> {
        let mutex = {
            let mut all = lock(&self.namespaces);
            all.retain(|_, mutex| mutex.strong_count() > 0);
            let mutex = all.get(namespace).and_then(Weak::upgrade).unwrap_or_default();
            all.insert(namespace.to_owned(), Arc::downgrade(&mutex));
            mutex
        };
        mutex.lock_owned().await
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn template(namespace: &str, name: &str) -> TemplateId {
        let metadata = json!({"namespace": namespace, "name": name});
        TemplateId::of_object(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}))
    }

    #[test]
    fn a_template_stands_back_only_for_a_higher_one_that_lacks_what_it_would_take() {
        let urgent = template("a", "urgent");
        for (lack, namespace, priority, takes_room, stands_back) in [
            (Lack::Room, "b", 0, true, true),
            (Lack::Room, "a", 0, false, false),
            (Lack::Room, "b", 10, true, false),
            (Lack::Quota, "a", 0, false, true),
            (Lack::Quota, "b", 0, true, false),
        ] {
            let turns = Turns::default();
            turns.note_waiting(&urgent, 10, lack);
            let ahead = turns.ahead_of(&template(namespace, "usual"), priority, takes_room);
            assert_eq!(ahead.contains(&urgent), stands_back, "{namespace} {priority} {takes_room}");
        }
    }

    #[test]
    fn a_higher_template_that_has_tried_again_holds_nobody_up() {
        let turns = Turns::default();
        let [urgent, usual] = ["urgent", "usual"].map(|name| template("a", name));
        turns.note_waiting(&urgent, 10, Lack::Room);
        assert_eq!(turns.ahead_of(&usual, 0, true).len(), 1);
        turns.note_waiting(&urgent, 10, Lack::Room);
        assert_eq!(turns.ahead_of(&usual, 0, true), []);
    }
}
