//! The controller's decisions about a whole work. Nothing here has a client or reads a clock.

use std::{collections::BTreeSet, sync::Arc};

use towline_api::{
    work::ManifestWork,
    work_status::{AppliedManifestWork, AppliedResource},
};
use towline_control::{Next, Outcome, Unfinished};

use crate::{
    applied_work::{Entries, Notes},
    manifest::result::Results,
    removal::blocker::Remaining,
    target::{Problem, Target},
    waves,
};

/// What the caches hold of one work.
pub(crate) struct Snapshot {
    pub(crate) work: Option<Arc<ManifestWork>>,
    /// False for a work that exists, even if it cannot be read.
    pub(crate) is_work_absent: bool,
    pub(crate) applied: Option<Arc<AppliedManifestWork>>,
    /// The AppliedManifestWork is certainly this agent's.
    pub(crate) may_evict: bool,
}

pub(crate) enum Action {
    /// Apply the manifests, remove what has left them, and report.
    Deliver { work: Arc<ManifestWork>, applied: Option<Arc<AppliedManifestWork>> },
    /// The hub is deleting the work.
    Delete { work: Arc<ManifestWork>, applied: Option<Arc<AppliedManifestWork>> },
    /// Someone is deleting the AppliedManifestWork. Its objects go, and are then delivered again.
    StartOver { work: Arc<ManifestWork>, applied: Arc<AppliedManifestWork> },
    /// The hub no longer knows the work. Its objects go after the grace period.
    Evict { applied: Arc<AppliedManifestWork> },
    /// The work exists but cannot be decoded, so its objects are left alone.
    WaitUntilReadable,
    /// Nothing of ours is left.
    Forget,
}

pub(crate) fn action(snapshot: Snapshot) -> Action {
    let Snapshot { work, is_work_absent, applied, may_evict } = snapshot;
    let Some(work) = work else {
        return match applied {
            _ if !is_work_absent => Action::WaitUntilReadable,
            Some(applied) if may_evict => Action::Evict { applied },
            _ => Action::Forget,
        };
    };
    if work.metadata.deletion_timestamp.is_some() {
        return Action::Delete { work, applied };
    }
    match applied {
        Some(applied) if applied.metadata.deletion_timestamp.is_some() => {
            Action::StartOver { work, applied }
        }
        applied => Action::Deliver { work, applied },
    }
}

/// The objects that a pass may write, and so must record first.
pub(crate) fn intended_entries(targets: &[Target<'_>]) -> Vec<AppliedResource> {
    let written =
        targets.iter().filter(|target| target.problem.is_none() && !target.is_read_only());
    written.map(|target| target.entry("")).collect()
}

/// The recorded objects of a work, by what its manifests now say of them.
#[derive(Default)]
pub(crate) struct Inventory {
    pub(crate) wanted: Entries,
    /// A manifest with a mistake in it may mean these, so they stay.
    pub(crate) in_doubt: Entries,
    pub(crate) unwanted: Entries,
}

impl Inventory {
    pub(crate) fn new(recorded: Entries, targets: &[Target<'_>]) -> Self {
        let (resolved, unresolved): (Vec<_>, Vec<_>) =
            targets.iter().partition(|target| target.problem.is_none());
        let wanted: BTreeSet<_> = resolved.into_iter().map(Target::id).collect();
        let mut inventory = Self::default();
        for (object, entry) in recorded {
            if wanted.contains(&object) {
                inventory.wanted.insert(object, entry);
            } else if unresolved.iter().any(|target| target.may_mean(&object)) {
                inventory.in_doubt.insert(object, entry);
            } else {
                inventory.unwanted.insert(object, entry);
            }
        }
        inventory
    }

    /// Nothing is removed before the last wave's turn, so a migration still finds what it reads from.
    pub(crate) fn keep_all_until_last_wave(&mut self, results: &Results) {
        if !self.unwanted.is_empty() && !waves::is_last_due(results) {
            self.in_doubt.append(&mut self.unwanted);
        }
    }

    /// Keeps an unwanted object while one of the same kind and name cannot be created in another
    /// namespace. That namespace may be a typo.
    pub(crate) fn keep_possibly_misplaced(&mut self, results: &Results) {
        for result in results.values().filter(|result| result.may_be_misplaced) {
            let meta = &result.report.meta;
            let namesakes = self.unwanted.extract_if(.., |object, _| {
                object.resource == meta.resource && object.name == meta.name
            });
            self.in_doubt.extend(namesakes);
        }
    }
}

/// What the AppliedManifestWork should say after a pass. Objects in doubt keep their old notes.
pub(crate) fn new_record(
    results: &Results,
    in_doubt: Entries,
    old_notes: &Notes,
) -> (Entries, Notes) {
    let mut notes = Notes::default();
    notes.keeps_data = old_notes.keeps_data;
    for object in in_doubt.keys() {
        notes.insert(object, old_notes.get(object));
    }
    let mut entries = in_doubt;
    for result in results.values() {
        notes.insert(&result.object, result.notes.clone());
        if let Some(entry) = &result.entry {
            entries.insert(result.object.clone(), entry.clone());
        }
    }
    (entries, notes)
}

pub(crate) fn next_reconcile(results: &Results) -> Next {
    results.values().map(|result| result.next).min().unwrap_or(Next::Idle)
}

/// Whether later events may be handled one manifest at a time. An unresolved manifest rules that
/// out, since it depends on the others, and so does one that waits for its wave. A work of one
/// manifest would gain nothing for the memory.
pub(crate) fn can_settle(targets: &[Target<'_>], results: &Results) -> bool {
    targets.len() > 1
        && targets.iter().all(|target| target.problem.is_none())
        && !results.values().any(|result| result.is_held_back())
}

/// How a full pass ends. A manifest that the cluster refuses has a back-off of its own, so it makes
/// the work wait, and not retry.
pub(crate) fn outcome(
    targets: &[Target<'_>],
    results: &Results,
    remaining: &Remaining,
    next: Next,
) -> Outcome {
    for target in targets {
        if let Some(Problem::Invalid(why)) = &target.problem {
            let message = format!("manifest {} is invalid: {why}", target.index);
            return Err(Unfinished::Stalled { reason: "InvalidManifest", message, next });
        }
    }
    let unapplied = results.values().filter(|result| !result.is_applied()).count();
    if unapplied > 0 {
        return Err(waiting_for_manifests(unapplied, next));
    }
    remaining.outcome_with(next)
}

pub(crate) fn waiting_for_manifests(count: usize, next: Next) -> Unfinished {
    let message = format!("{count} of its manifests are not applied");
    Unfinished::Waiting { reason: "ManifestsNotApplied", message, next }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::manifest::result::ManifestResult;

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Is {
        Absent,
        Present,
        Terminating,
        Unreadable,
        AnotherAgents,
    }

    fn object<K: serde::de::DeserializeOwned>(state: Is, spec: Value) -> Option<Arc<K>> {
        let metadata = match state {
            Is::Absent | Is::Unreadable => return None,
            Is::Terminating => json!({"deletionTimestamp": "2030-01-01T00:00:00Z"}),
            Is::Present | Is::AnotherAgents => json!({}),
        };
        Some(from_value(json!({"metadata": metadata, "spec": spec})).unwrap())
    }

    #[test]
    fn the_action_follows_from_the_work_and_its_record() {
        use Is::*;
        for (work, applied, expected) in [
            (Present, Absent, "deliver"),
            (Present, Present, "deliver"),
            (Present, AnotherAgents, "deliver"),
            (Present, Terminating, "start over"),
            (Terminating, Absent, "delete"),
            (Terminating, Present, "delete"),
            (Terminating, Terminating, "delete"),
            (Unreadable, Present, "wait"),
            (Unreadable, Terminating, "wait"),
            (Absent, Present, "evict"),
            (Absent, Terminating, "evict"),
            (Absent, AnotherAgents, "forget"),
            (Absent, Absent, "forget"),
        ] {
            let snapshot = Snapshot {
                work: object(work, json!({})),
                is_work_absent: work == Absent,
                applied: object(applied, json!({"hubHash": "h", "manifestWorkName": "w"})),
                may_evict: applied != AnotherAgents,
            };
            let chosen = match action(snapshot) {
                Action::Deliver { .. } => "deliver",
                Action::Delete { .. } => "delete",
                Action::StartOver { .. } => "start over",
                Action::Evict { .. } => "evict",
                Action::WaitUntilReadable => "wait",
                Action::Forget => "forget",
            };
            assert_eq!(chosen, expected, "{work:?} {applied:?}");
        }
    }

    fn config_map(namespace: &str, name: &str) -> Target<'static> {
        let metadata = json!({"namespace": namespace, "name": name});
        let mut target = Target::example(json!({"kind": "ConfigMap", "metadata": metadata}));
        target.meta.resource = "configmaps".into();
        target
    }

    fn unserved(namespace: &str, name: &str) -> Target<'static> {
        let mut target = config_map(namespace, name);
        target.meta.resource.clear();
        target.problem =
            Some(Problem::NotServed { message: String::new(), has_crd_in_work: false });
        target
    }

    fn invalid(namespace: &str, name: &str) -> Target<'static> {
        let mut target = config_map(namespace, name);
        target.problem = Some(Problem::Invalid("why".into()));
        target
    }

    #[test]
    fn an_object_is_unwanted_only_if_no_manifest_can_mean_it() {
        // Each case is the work's one manifest, and whether its namespace is missing on the cluster.
        for (case, target, may_be_misplaced, expected) in [
            ("listed", config_map("shop", "a"), false, "wanted"),
            ("renamed", config_map("shop", "b"), false, "unwanted"),
            ("moved", config_map("other", "a"), false, "unwanted"),
            ("moved to no namespace that exists", config_map("shpo", "a"), true, "in doubt"),
            ("another cannot be created", config_map("shpo", "b"), true, "unwanted"),
            ("mistyped kind", unserved("shop", "a"), false, "in doubt"),
            ("another's mistyped kind", unserved("shop", "b"), false, "unwanted"),
            ("no namespace", invalid("", "a"), false, "in doubt"),
            ("no name", invalid("shop", ""), false, "in doubt"),
        ] {
            let recorded = config_map("shop", "a");
            let result = ManifestResult { may_be_misplaced, ..ManifestResult::example(&target) };
            let mut inventory =
                Inventory::new([(recorded.id(), recorded.entry("uid"))].into(), &[target]);
            inventory.keep_possibly_misplaced(&[(0, result)].into());
            let found = match [&inventory.wanted, &inventory.in_doubt, &inventory.unwanted]
                .map(Entries::len)
            {
                [1, 0, 0] => "wanted",
                [0, 1, 0] => "in doubt",
                [0, 0, 1] => "unwanted",
                _ => "lost or doubled",
            };
            assert_eq!(found, expected, "{case}");
        }
    }

    #[test]
    fn only_an_invalid_manifest_stalls_a_work_and_only_resolved_ones_let_it_settle() {
        for (second, is_applied, reason, settles) in [
            (config_map("shop", "b"), true, None, true),
            (config_map("shop", "b"), false, Some("ManifestsNotApplied"), true),
            (unserved("shop", "b"), false, Some("ManifestsNotApplied"), false),
            (invalid("", "b"), false, Some("InvalidManifest"), false),
        ] {
            let mut result = ManifestResult::example(&second);
            result.report.applied.status = is_applied.into();
            let targets = [config_map("shop", "a"), second];
            let ended = outcome(&targets, &[(1, result)].into(), &Remaining::default(), Next::Idle);
            assert_eq!(ended.err().as_ref().map(Unfinished::reason), reason);
            assert_eq!(can_settle(&targets, &Results::new()), settles);
        }
    }
}
