//! Where a template's manifests are: in Bundles, or in the template itself.

use towline_api::{
    application::{BundleReference, StandIn},
    replica_set::ManifestWorkReplicaSet,
};
use towline_application::{needs::Needs, settings::Settings};

use crate::{rollout::blocked::Blocked, work::admission::MAX_LOOP_ITEMS};

pub(super) fn reference(
    rollout: &ManifestWorkReplicaSet,
) -> Result<Option<BundleReference>, Blocked> {
    BundleReference::of(&rollout.spec.manifest_work_template)
        .transpose()
        .map_err(Blocked::UnreadableTemplate)
}

/// Whether a copy of these manifests is all that a cluster needs.
pub(super) fn is_plain(settings: &Settings, needs: &Needs) -> bool {
    !settings.substitutes
        && settings.overrides.is_empty()
        && !needs.has_lifecycle
        && needs.secrets.is_empty()
}

/// Admission has checked the author's right to Secrets only where it could see that they are used.
pub(super) fn check_secrets_are_declared(
    rollout: &ManifestWorkReplicaSet,
    reference: Option<&BundleReference>,
    needs: &Needs,
) -> Result<(), Blocked> {
    let manifests = &rollout.spec.manifest_work_template.workload.manifests;
    if manifests.len() > MAX_LOOP_ITEMS && !needs.secrets.is_empty() {
        return Err(Blocked::TooManyManifestsForSecrets(MAX_LOOP_ITEMS));
    }
    let Some(reference) = reference else { return Ok(()) };
    match needs.secrets.difference(&reference.secrets.iter().cloned().collect()).next() {
        Some(name) => Err(Blocked::UnlistedSecret(name.clone())),
        None => Ok(()),
    }
}
