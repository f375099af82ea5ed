//! The conditions that the hub sets as the manager of a template, and for any add-on's token.

use std::sync::Arc;

use towline_api::{
    Condition, ConditionStatus,
    addon::{
        AVAILABLE, ConfigKind, GROUP, HOOK_COMPLETED, MANIFEST_APPLIED, REGISTRATION_APPLIED,
        TOKEN_READY,
    },
    addon_template::{DEPLOYMENT_CONFIGS, TEMPLATES},
};
use towline_control::{Failure, Key};
use towline_schedule::rollout::Report;

use crate::addon::{
    progress::{PERMISSION_FAILED, WRITE_FAILED},
    work::{Probe, Work},
};

pub(super) fn supported_configs() -> Vec<ConfigKind> {
    [DEPLOYMENT_CONFIGS, TEMPLATES]
        .map(|it| ConfigKind { group: GROUP.into(), resource: it.into() })
        .into()
}

pub(super) fn registered(has_registrations: bool) -> Condition {
    let (reason, message) = match has_registrations {
        true => ("SetPermissionApplied", "The add-on has its rights on the hub."),
        false => ("NilRegistration", "The add-on needs no credential."),
    };
    Condition::new(REGISTRATION_APPLIED, true, reason, message)
}

pub(super) fn not_registered(failure: &Failure) -> Condition {
    Condition::new(REGISTRATION_APPLIED, false, PERMISSION_FAILED, format!("The hub {failure}"))
}

/// Agents read the UID from this message.
pub(super) fn token_ready(account: &Key, uid: &str) -> Condition {
    Condition::new(
        TOKEN_READY,
        true,
        TOKEN_READY,
        format!("ServiceAccount {account} (UID: {uid}) is ready"),
    )
}

pub(super) fn token_failed(failure: &Failure) -> Condition {
    Condition::new(
        TOKEN_READY,
        false,
        "TokenInfrastructureApplyFailed",
        format!("The hub {failure}"),
    )
}

pub(super) fn not_written(why: &str) -> Condition {
    Condition::new(MANIFEST_APPLIED, false, WRITE_FAILED, why)
}

/// Nothing until the agent has reported on every work.
pub(super) fn applied(works: &[Arc<Work>]) -> Option<Condition> {
    for work in works {
        if let Report::NotApplied { why, .. } = &work.report {
            return Some(Condition::new(
                MANIFEST_APPLIED,
                false,
                "AddonManifestAppliedFailed",
                why,
            ));
        }
    }
    let is_applied = !works.is_empty() && works.iter().all(|work| work.is_applied == Some(true));
    is_applied.then(|| {
        Condition::new(MANIFEST_APPLIED, true, "AddonManifestApplied", "Its manifests are applied.")
    })
}

pub(super) fn available(works: &[Arc<Work>]) -> Condition {
    use ConditionStatus::{False, True, Unknown};
    let has = |state| works.iter().any(|work| work.is_available == state);
    let (status, reason, message) = match works.iter().map(|work| &work.probe).min() {
        None => (Unknown, "WorkNotFound", "The add-on has no work."),
        _ if has(None) => (Unknown, "WorkNotApplied", "The cluster has not reported on its works."),
        _ if has(Some(false)) => {
            (False, "WorkNotApplied", "Some of its objects do not exist on the cluster.")
        }
        Some(Probe::NoResult) => {
            (Unknown, "NoProbeResult", "None of its workloads has a status yet.")
        }
        Some(Probe::Unready(why)) => (False, "ProbeUnavailable", why.as_str()),
        Some(Probe::Ready | Probe::NoWorkloads) => {
            (True, "ProbeAvailable", "The add-on is available.")
        }
    };
    Condition::new(AVAILABLE, status, reason, message)
}

pub(super) fn hooks_completed() -> Condition {
    Condition::new(
        HOOK_COMPLETED,
        true,
        "HookManifestIsCompleted",
        "Its pre-delete hooks have completed.",
    )
}

pub(super) fn hooks_pending(why: &str) -> Condition {
    Condition::new(HOOK_COMPLETED, false, "HookManifestIsNotCompleted", why)
}
