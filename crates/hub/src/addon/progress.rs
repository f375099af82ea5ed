//! How an add-on stands on one cluster with the configs that it has been given. The rollout and the
//! add-on's `Progressing` condition both take their verdict from here.

use std::sync::Arc;

use jiff::Timestamp;
use towline_api::{
    Condition, ConditionStatus, Conditions,
    addon::{
        AVAILABLE, COMPLETED_REASON, FAILED_REASON, HealthCheckMode, MANIFEST_APPLIED,
        ManagedClusterAddOn, ManagedClusterAddOnStatus, NO_LEASE_REASON, PROGRESSING,
        REGISTRATION_APPLIED, UNSUPPORTED_REASON,
    },
};
use towline_schedule::rollout::Report;

use super::{
    config,
    work::{self, Work},
};
use crate::work::report::worst;

/// The reason of `ManifestApplied` when a manager cannot render or write the works.
pub(super) const WRITE_FAILED: &str = "ManifestWorkApplyFailed";
/// The reason of `RegistrationApplied` when a manager cannot give the add-on its rights.
pub(super) const PERMISSION_FAILED: &str = "SetPermissionFailed";
const HOSTING_APPLIED: &str = "HostingManifestApplied";
const NO_REPORT: &str = "The cluster has not yet reported on this configuration.";

pub(super) struct Progress {
    pub(super) report: Report,
    /// It has no time yet.
    pub(super) condition: Condition,
}

/// `status` is what the add-on's is about to be. `works` are all but its hooks.
pub(super) fn of(
    addon: &ManagedClusterAddOn,
    status: &ManagedClusterAddOnStatus,
    works: &[Arc<Work>],
    is_template: bool,
) -> Progress {
    let supported = &status.supported_configs;
    if let Some(config) = addon.spec.configs.iter().find(|it| !supported.contains(&it.kind))
        && (!supported.is_empty() || status.conditions.get(REGISTRATION_APPLIED).is_some())
    {
        let why = format!("The add-on reads no {}, which spec.configs names.", config.kind);
        let condition = Condition::new(PROGRESSING, false, UNSUPPORTED_REASON, &why);
        return Progress { report: Report::NotApplied { since: None, why }, condition };
    }
    let hosting = addon.hosting_cluster().filter(|_| !is_template).map(|_| HOSTING_APPLIED);
    let awaited = [MANIFEST_APPLIED].into_iter().chain(hosting);
    let mut stated = awaited
        .clone()
        .chain([REGISTRATION_APPLIED])
        .filter_map(|type_| status.conditions.get(type_));
    if let Some(failed) = stated.find(|it| [WRITE_FAILED, PERMISSION_FAILED].contains(&&*it.reason))
    {
        let since = failed.last_transition_time.timestamp();
        return judged(Report::NotApplied { since, why: failed.message.clone() }, "");
    }
    if let Some(type_) = awaited.clone().find(|type_| status.conditions.get(type_).is_none()) {
        return waiting_for(type_, works);
    }
    if let Some(why) = why_not_current(status, works, is_template) {
        return judged(Report::Silent, &why);
    }
    let unavailable = why_unavailable(status, works, is_template);
    match (worst(works.iter().map(|work| work.report.clone())), unavailable) {
        // A lease or a probe can lag behind the pods, so this waits where it could have failed.
        (Report::Healthy { .. }, Some(unavailable)) => {
            judged(Report::Progressing { since: None }, unavailable)
        }
        (Report::Silent, _) => judged(Report::Silent, NO_REPORT),
        (report, _) => {
            let why = works.iter().find_map(|work| work.waits_for.as_deref());
            judged(report, why.unwrap_or("Its objects are not all ready."))
        }
    }
}

/// Where an agent reports no health for the pods, the add-on's lease is the only sign that they run.
fn why_unavailable<'a>(
    status: &'a ManagedClusterAddOnStatus,
    works: &[Arc<Work>],
    is_template: bool,
) -> Option<&'a str> {
    let has_lease =
        status.health_check.as_ref().is_none_or(|check| check.mode == HealthCheckMode::Lease);
    let needs_lease = !is_template && has_lease && works.iter().any(|work| work.has_unjudged_pods);
    match status.conditions.get(AVAILABLE) {
        Some(it) if it.status == ConditionStatus::False => Some(&it.message),
        Some(it) if needs_lease && it.reason == NO_LEASE_REASON => Some(&it.message),
        None if needs_lease => Some("The add-on has not renewed its lease yet."),
        _ => None,
    }
}

fn waiting_for(type_: &str, works: &[Arc<Work>]) -> Progress {
    let why =
        if works.is_empty() { "The add-on's manager has written no work yet." } else { NO_REPORT };
    let condition = Condition::new(PROGRESSING, false, &format!("WaitingFor{type_}"), why);
    Progress { report: Report::Silent, condition }
}

fn why_not_current(
    status: &ManagedClusterAddOnStatus,
    works: &[Arc<Work>],
    is_template: bool,
) -> Option<String> {
    let mut versions = status
        .config_references
        .iter()
        .filter_map(|reference| Some((&reference.kind, reference.desired_config.as_ref()?)));
    // A template's own configs are checked before a cluster is given them.
    if !is_template && let Some((kind, version)) = versions.find(|(_, it)| it.spec_hash.is_empty())
    {
        let title = config::title(kind, version);
        return Some(format!(
            "{title} has no hash: it does not exist, or the add-on's manager has not read it."
        ));
    }
    let hashes = work::hashes_of(&status.config_references);
    let is_current = !works.is_empty() && works.iter().all(|work| *work.hashes == hashes);
    let why = "The add-on's manager has not yet written the works for this configuration.";
    (!is_current).then(|| if is_template { NO_REPORT } else { why }.into())
}

fn judged(report: Report, waits_for: &str) -> Progress {
    let condition = match &report {
        Report::Healthy { .. } => Condition::new(
            PROGRESSING,
            false,
            COMPLETED_REASON,
            "The add-on is healthy with this configuration.",
        ),
        Report::Degraded { why, .. } | Report::NotApplied { why, .. } => {
            Condition::new(PROGRESSING, false, FAILED_REASON, why)
        }
        Report::Silent | Report::Progressing { .. } => {
            Condition::new(PROGRESSING, true, "Progressing", waits_for)
        }
    };
    Progress { report, condition }
}

/// Sets the condition, and on completion what the cluster has last applied.
pub(super) fn record(status: &mut ManagedClusterAddOnStatus, condition: Condition, now: Timestamp) {
    if condition.reason == COMPLETED_REASON {
        for reference in &mut status.config_references {
            reference.last_applied_config.clone_from(&reference.desired_config);
        }
    }
    set_by_reason(&mut status.conditions, condition, now);
}

/// As [`Conditions::set`], but the time also moves with the reason, since most reasons share a status.
fn set_by_reason(conditions: &mut Conditions, condition: Condition, now: Timestamp) {
    conditions.retain(|old| old.type_ != condition.type_ || old.reason == condition.reason);
    conditions.set(condition, now);
}
