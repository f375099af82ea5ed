use std::time::Duration;

use towline_api::replica_set::Phase;
use towline_application::{
    download::DownloadError, hub_objects::SECRETS_ROLE, limits::OverLimit, needs::InvalidManifest,
};
use towline_connect::RequestError;
use towline_control::{Failure, Key, Unfinished};
use towline_schedule::{propagation::InvalidAffinity, rollout::InvalidStrategy};

use crate::namespace::hub_account;

const RECHECK_RIGHTS: Duration = Duration::from_secs(3);

/// Why a rollout may write and delete nothing.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Blocked {
    #[error("Its namespace, a dot and its name must fit into the 63 characters of a label.")]
    NameTooLong,
    #[error("Its template cannot be read: {0}.")]
    UnreadableTemplate(serde_json::Error),
    #[error("{kind} {key} {problem}.")]
    InvalidManifest { kind: String, key: Key, problem: String },
    #[error("The rolloutStrategy for Placement {placement}: {problem}.")]
    InvalidStrategy { placement: String, problem: InvalidStrategy },
    #[error(
        "The rolloutStrategy for Placement {placement}: that Placement has no decision group {group:?}."
    )]
    UnknownGroup { placement: String, group: String },
    #[error("Placement {0} does not exist.")]
    PlacementMissing(String),
    #[error("Placement {0} {1}.")]
    PlacementUndecided(String, Undecided),
    #[error(
        "Placement {0} exists, and was not made for this rollout. Delete it, or use it with --placement."
    )]
    PlacementTaken(String),
    #[error("Its annotation towline.dev/placement is no Placement's spec: {0}.")]
    InvalidPlacement(serde_json::Error),
    #[error("{0}. No cluster has been changed. To store the content again, repeat the apply.")]
    ContentUnavailable(DownloadError),
    #[error("{0}.")]
    InvalidContent(InvalidManifest),
    #[error("Its manifests take data from Secret {0}, which its BundleReference does not list.")]
    UnlistedSecret(String),
    #[error(
        "A template of over {0} manifests cannot take data from Secrets. Ship it with `towline apply`."
    )]
    TooManyManifestsForSecrets(usize),
    #[error(
        "The hub may not read the Secrets of namespace {namespace}: {cause}. Someone who may must run: \
         kubectl create rolebinding towline-hub-secrets -n {namespace} --clusterrole={SECRETS_ROLE} --serviceaccount={}:{}",
        hub_account().namespace, hub_account().name
    )]
    SecretsForbidden { namespace: String, cause: Box<RequestError> },
    #[error("OverridePolicy {0} does not exist.")]
    OverrideMissing(String),
    #[error("OverridePolicy {0}: {1}.")]
    InvalidOverride(String, InvalidAffinity),
    #[error("It cannot be rolled out, because {0}.")]
    OverLimit(#[from] OverLimit),
    #[error("It depends on itself: {}.", .0.join(" -> "))]
    Cycle(Vec<String>),
    /// A request that the rollout needs has failed, such as the write of its revision.
    #[error("The hub {0}")]
    Request(Failure),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Undecided {
    #[error("is misconfigured")]
    Misconfigured,
    #[error("has not decided")]
    NoDecision,
    #[error("is changing its decisions")]
    Changing,
    #[error("has no cluster set that is bound to its namespace")]
    Unbound,
}

impl Blocked {
    pub(crate) fn phase(&self) -> Phase {
        match self {
            Self::ContentUnavailable(DownloadError::Content(_)) => Phase::Invalid,
            Self::PlacementMissing(_)
            | Self::PlacementUndecided(..)
            | Self::ContentUnavailable(_)
            | Self::SecretsForbidden { .. }
            | Self::OverrideMissing(_) => Phase::Waiting,
            Self::Request(failure) if !failure.cause.is_too_large() => Phase::Waiting,
            _ => Phase::Invalid,
        }
    }
}

impl From<Blocked> for Unfinished {
    fn from(blocked: Blocked) -> Self {
        match blocked {
            Blocked::Request(failure) => failure.into(),
            Blocked::PlacementMissing(_) | Blocked::PlacementUndecided(..) => {
                Self::waiting("PlacementUndecided", blocked)
            }
            // No event tells of a new right.
            Blocked::SecretsForbidden { .. } => {
                Self::waiting("SecretsForbidden", blocked).recheck_after(RECHECK_RIGHTS)
            }
            _ if blocked.phase() == Phase::Waiting => Self::waiting("InputMissing", blocked),
            _ => Self::stalled("InvalidRollout", blocked),
        }
    }
}
