//! Decides whether a template's works are up to date, and what a removal waits for.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use towline_api::{
    addon::{HOOK_FAILED, ManagedClusterAddOn, SKIP_HOOKS_ANNOTATION},
    cluster::{AVAILABLE, ManagedCluster},
};
use towline_control::Key;
use towline_schedule::rollout::Report;

use crate::{
    addon::work::{Probe, Work},
    admin::Removal,
};

/// The second is the name that OCM used before.
pub(super) const HOOK_FINALIZERS: [&str; 2] = [
    "addon.open-cluster-management.io/addon-pre-delete",
    "cluster.open-cluster-management.io/addon-pre-delete",
];
const HOOK_TIMEOUT: SignedDuration = SignedDuration::from_hours(1);
/// How long a failed hook holds up the removal, so that someone can read its logs or mend it.
const FAILED_HOOK_GRACE: SignedDuration = SignedDuration::from_mins(10);

#[derive(Debug, PartialEq)]
pub(super) enum WorkAction {
    Keep,
    /// Another manager made them from these very configs. Our rendering could differ, and restart pods.
    Adopt,
    Render,
}

/// What the works must have been made from.
pub(super) struct Origin<'a> {
    pub(super) hashes: &'a str,
    pub(super) inputs: &'a str,
    pub(super) owner_uid: &'a str,
}

pub(super) fn work_action(works: &[(Key, Arc<Work>)], origin: &Origin<'_>) -> WorkAction {
    let works: Vec<_> =
        works.iter().map(|(_, work)| work).filter(|work| !work.meta.is_terminating).collect();
    let is_intact = |work: &&Arc<Work>| {
        *work.hashes == *origin.hashes
            && work.note.as_ref().is_none_or(|note| {
                note.inputs == origin.inputs
                    && note.count == works.len()
                    && note.generation == work.meta.generation
            })
    };
    if works.is_empty() || !works.iter().all(is_intact) {
        WorkAction::Render
    } else if works.iter().any(|work| work.note.is_none() || *work.owner_uid != *origin.owner_uid) {
        WorkAction::Adopt
    } else {
        WorkAction::Keep
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum HookStep {
    /// There is nothing to clean up, or nothing may be.
    Skip,
    Start,
    /// The work is left from an earlier add-on of this name.
    DeleteStale,
    Wait(String),
    Failed(String),
    Done,
}

pub(super) fn skips_hooks(addon: &ManagedClusterAddOn) -> bool {
    addon.annotations().get(SKIP_HOOKS_ANNOTATION).is_some_and(|it| it == "true")
}

pub(super) fn hook_step(
    addon: &ManagedClusterAddOn,
    cluster: Option<&ManagedCluster>,
    is_installed: bool,
    hook: Option<&Work>,
) -> HookStep {
    let runs_hooks = |cluster: &ManagedCluster| {
        let removal = Removal::of(cluster).unwrap_or_default().for_cluster(cluster);
        cluster.metadata.deletion_timestamp.is_none() || removal == Removal::default()
    };
    if skips_hooks(addon) || !cluster.is_some_and(runs_hooks) {
        return HookStep::Skip;
    }
    let Some(hook) = hook else {
        return if is_installed { HookStep::Start } else { HookStep::Skip };
    };
    match (&hook.probe, &hook.report) {
        _ if hook.meta.is_terminating => {
            HookStep::Wait("An earlier run of its hooks is being deleted.".into())
        }
        _ if Some(&*hook.owner_uid) != addon.metadata.uid.as_deref() => HookStep::DeleteStale,
        (Probe::Ready | Probe::NoWorkloads, _) => HookStep::Done,
        (_, Report::Degraded { why, .. } | Report::NotApplied { why, .. }) => {
            HookStep::Failed(why.clone())
        }
        (Probe::Unready(why), _) => HookStep::Wait(why.clone()),
        (Probe::NoResult, _) => {
            HookStep::Wait("The cluster has not reported that its hooks have finished.".into())
        }
    }
}

/// When hooks that have not finished count as failed. The time starts again when the cluster returns.
pub(super) fn hook_deadline(
    addon: &ManagedClusterAddOn,
    cluster: &ManagedCluster,
) -> Option<Timestamp> {
    let deleted = addon.metadata.deletion_timestamp.as_ref()?.0;
    let available = cluster.status.as_ref()?.conditions.get(AVAILABLE)?;
    let since =
        available.last_transition_time.timestamp().filter(|_| available.status == true.into())?;
    deleted.max(since).checked_add(HOOK_TIMEOUT).ok().filter(|_| cluster.pause().is_none())
}

/// When the add-on is removed though a hook has failed.
pub(super) fn end_of_grace(addon: &ManagedClusterAddOn, now: Timestamp) -> Timestamp {
    let since = addon.condition(HOOK_FAILED).and_then(|it| it.last_transition_time.timestamp());
    since.unwrap_or(now).checked_add(FAILED_HOOK_GRACE).unwrap_or(now)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn work(change: impl FnOnce(&mut Value)) -> Work {
        let note = r#"{"generation":1,"inputs":"i","count":1}"#;
        let job = json!({ "apiVersion": "batch/v1", "kind": "Job", "metadata": { "name": "j" } });
        let mut work = json!({
            "metadata": {
                "name": "addon-a-pre-delete", "generation": 1, "ownerReferences": [{ "uid": "u" }],
                "labels": { "open-cluster-management.io/addon-name": "a" },
                "annotations": { "towline.dev/addon-note": note },
            },
            "spec": { "workload": { "manifests": [job] } },
        });
        change(&mut work);
        Work::read(work).unwrap()
    }

    #[test]
    fn works_are_rendered_only_when_what_they_were_made_from_has_changed() {
        let action = |work: Work, hashes, inputs| {
            work_action(
                &[(Key::default(), work.into())],
                &Origin { hashes, inputs, owner_uid: "u" },
            )
        };
        let by_ocm = || work(|it| it["metadata"]["annotations"] = Value::Null);
        assert_eq!(action(work(|_| {}), "{}", "i"), WorkAction::Keep);
        assert_eq!(action(work(|_| {}), "{}", "other mirrors"), WorkAction::Render);
        assert_eq!(
            action(work(|it| it["metadata"]["generation"] = 2.into()), "{}", "i"),
            WorkAction::Render
        );
        assert_eq!(action(by_ocm(), "{}", "i"), WorkAction::Adopt);
        assert_eq!(action(by_ocm(), r#"{"a":"b"}"#, "i"), WorkAction::Render);
    }

    #[test]
    fn hooks_run_unless_the_workloads_are_to_stay_or_nobody_could_run_them() {
        let addon = from_value(json!({ "metadata": { "uid": "u" }, "spec": {} })).unwrap();
        let cluster = |removal: Option<&str>, is_accepted: bool| -> ManagedCluster {
            let time = removal.map(|_| "2020-01-01T00:00:00Z");
            let annotations = json!({ "towline.dev/removal": removal.unwrap_or_default() });
            let metadata = json!({ "deletionTimestamp": time, "annotations": annotations });
            from_value(json!({ "metadata": metadata, "spec": { "hubAcceptsClient": is_accepted } }))
                .unwrap()
        };
        for (cluster, is_installed, expected) in [
            (Some(cluster(None, true)), true, HookStep::Start),
            (Some(cluster(None, true)), false, HookStep::Skip),
            (Some(cluster(Some("remove"), true)), true, HookStep::Start),
            (Some(cluster(Some("remove"), false)), true, HookStep::Skip),
            (Some(cluster(Some("remove,keep-workloads"), true)), true, HookStep::Skip),
            (None, true, HookStep::Skip),
        ] {
            assert_eq!(
                hook_step(&addon, cluster.as_ref(), is_installed, None),
                expected,
                "{cluster:?}"
            );
        }
        let stale = work(|it| it["metadata"]["ownerReferences"][0]["uid"] = "earlier".into());
        assert_eq!(
            hook_step(&addon, Some(&cluster(None, true)), true, Some(&stale)),
            HookStep::DeleteStale
        );
    }

    #[test]
    fn hooks_time_out_only_while_the_cluster_can_run_them() {
        let addon = from_value(
            json!({ "metadata": { "deletionTimestamp": "2020-01-01T05:00:00Z" }, "spec": {} }),
        )
        .unwrap();
        let deadline = |status: &str, since: &str| {
            let available = json!({ "type": AVAILABLE, "status": status, "reason": "R", "message": "", "lastTransitionTime": since });
            let cluster =
                json!({ "metadata": {}, "spec": {}, "status": { "conditions": [available] } });
            json!(hook_deadline(&addon, &from_value(cluster).unwrap()))
        };
        assert_eq!(deadline("True", "2020-01-01T00:00:00Z"), "2020-01-01T06:00:00Z");
        assert_eq!(deadline("True", "2020-01-02T00:00:00Z"), "2020-01-02T01:00:00Z");
        assert_eq!(deadline("Unknown", "2020-01-01T00:00:00Z"), Value::Null);
    }

    #[test]
    fn a_failed_hook_holds_the_removal_for_ten_minutes() {
        let failed = json!({ "type": HOOK_FAILED, "status": "True", "reason": "R", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z" });
        let addon =
            from_value(json!({ "metadata": {}, "spec": {}, "status": { "conditions": [failed] } }))
                .unwrap();
        assert_eq!(end_of_grace(&addon, Timestamp::now()).to_string(), "2020-01-01T00:10:00Z");
    }
}
