//! The change that a rollout makes to the status of one cluster's add-on.

use std::sync::Arc;

use jiff::Timestamp;
use towline_api::{
    Condition,
    addon::{
        CONFIGURED, ConfigReference, HealthCheck, HealthCheckMode, INVALID_CONFIGS_REASON,
        ManagedClusterAddOnStatus, PROGRESSING,
    },
};

use super::stored;
use crate::{
    addon::{progress, wanted::Choice, work::Work},
    stored_addon::AddOn,
};

/// A plan may have one for every cluster, so the whole status is made only when it is written.
pub(super) struct Update {
    pub(super) addon: Arc<AddOn>,
    pub(super) turn: Turn,
}

/// Where a cluster stands in the rollout.
pub(super) enum Turn {
    Waits,
    /// It is given these configs now.
    Starts(Arc<[Choice]>),
    HasStarted,
    /// With the reason why it cannot have its configs.
    Invalid(String),
}

impl Turn {
    /// Whether the add-on's status says so already.
    pub(super) fn is_stated_in(&self, addon: &AddOn) -> bool {
        let Some(stored) = addon.condition(CONFIGURED) else { return false };
        let wanted = self.condition();
        match self {
            Self::Starts(_) => false,
            Self::Waits | Self::HasStarted => stored.reason == wanted.reason,
            Self::Invalid(_) => stored.reason == wanted.reason && stored.message == wanted.message,
        }
    }

    fn condition(&self) -> Condition {
        match self {
            Self::Waits => {
                let message = "The cluster keeps what it has until its turn in the rollout.";
                Condition::new(CONFIGURED, false, "ConfigurationsNotConfigured", message)
            }
            Self::Starts(_) | Self::HasStarted => {
                let message = "The cluster has been given its configs.";
                Condition::new(CONFIGURED, true, "ConfigurationsConfigured", message)
            }
            Self::Invalid(why) => Condition::new(CONFIGURED, false, INVALID_CONFIGS_REASON, why),
        }
    }
}

impl Update {
    /// `works` are those of the add-on.
    pub(super) fn status(
        &self,
        works: &[Arc<Work>],
        is_template: bool,
        now: Timestamp,
    ) -> ManagedClusterAddOnStatus {
        let mut status = self.addon.status_or_default();
        if let Turn::Starts(configs) = &self.turn {
            status.config_references = configs.iter().map(|it| self.reference(it)).collect();
            // The time of `Configured` is the start of this cluster's turn.
            status.conditions.retain(|condition| condition.type_ != CONFIGURED);
            if is_template {
                // The agent would otherwise look for a lease meanwhile.
                status.health_check = Some(HealthCheck { mode: HealthCheckMode::Customized });
            }
            if self.addon.condition(PROGRESSING).is_some() {
                let progress = progress::of(&self.addon, &status, works, is_template);
                progress::record(&mut status, progress.condition, now);
            }
        }
        status.conditions.set(self.turn.condition(), now);
        status
    }

    fn reference(&self, choice: &Choice) -> ConfigReference {
        let references = self.addon.config_references();
        let before = stored::earlier(references, choice, |it| (&it.kind, &it.desired_config));
        ConfigReference {
            kind: choice.kind.clone(),
            desired_config: Some(choice.version.clone()),
            last_applied_config: before.and_then(|it| it.last_applied_config.clone()),
            last_observed_generation: choice
                .generation
                .or(before.and_then(|it| it.last_observed_generation)),
        }
    }
}
