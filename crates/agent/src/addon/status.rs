//! The conditions that the agent sets on a ManagedClusterAddOn.

use jiff::Timestamp;
use towline_api::{
    Condition, ConditionStatus,
    addon::{AVAILABLE, TOKEN_REFRESHED},
    cluster::CERTIFICATE_ROTATED,
};
use towline_control::{Failure, Key};

pub(super) fn certificate_valid(expiry: Timestamp) -> Condition {
    let message = format!("The certificate lasts until {expiry}.");
    Condition::new(CERTIFICATE_ROTATED, true, "ClientCertificateUpdated", message)
}

pub(super) fn certificate_failed(failure: &Failure) -> Condition {
    Condition::new(CERTIFICATE_ROTATED, false, "ClientCertificateUpdateFailed", failure.to_string())
}

pub(super) fn token_valid(renew_at: Timestamp) -> Condition {
    let message = format!("The token is renewed at {renew_at}.");
    Condition::new(TOKEN_REFRESHED, true, "AddonTokenRefreshed", message)
}

pub(super) fn token_failed(failure: &Failure) -> Condition {
    Condition::new(TOKEN_REFRESHED, false, "TokenCreationFailed", failure.to_string())
}

pub(super) fn lease_renewed(lease: &Key) -> Condition {
    let message = format!("The add-on renews its lease {lease}.");
    Condition::new(AVAILABLE, true, "ManagedClusterAddOnLeaseUpdated", message)
}

pub(super) fn lease_expired(lease: &Key) -> Condition {
    let message = format!("The add-on has stopped renewing its lease {lease}.");
    Condition::new(AVAILABLE, false, "ManagedClusterAddOnLeaseUpdateStopped", message)
}

pub(super) fn lease_not_found(lease: &Key) -> Condition {
    let message = format!("The add-on has not created its lease {lease}.");
    Condition::new(
        AVAILABLE,
        ConditionStatus::Unknown,
        towline_api::addon::NO_LEASE_REASON,
        message,
    )
}
