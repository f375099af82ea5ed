//! How the fleet's add-ons stand, for `status` and `addon list`.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::Value;
use towline_api::{
    Condition, ConditionStatus,
    addon::{AVAILABLE, CONFIGURED, HOOK_COMPLETED, ManagedClusterAddOn, PROGRESSING},
    addon_versions,
};
use towline_control::Key;
use towline_hub::addon::Definition;

use crate::overview::{Tally, tally};

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub enum AddOnState {
    Failing,
    Removing,
    Progressing,
    Unknown,
    Available,
}

/// One add-on on one cluster.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Installed {
    pub name: String,
    pub cluster: String,
    /// Where it runs on the cluster.
    pub namespace: String,
    pub state: AddOnState,
    pub since: Option<Timestamp>,
    /// It is empty while the add-on is available.
    pub message: String,
    #[serde(skip)]
    pub is_removing: bool,
}

/// One add-on, over all its clusters.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Summary {
    pub name: String,
    /// `template`, `own manager`, or `undefined` for one with no ClusterManagementAddOn.
    pub manager: &'static str,
    pub placements: Vec<String>,
    /// The phase of its rollout, if the hub manages it and has seen its present spec.
    pub rollout: Option<String>,
    pub clusters: Tally<AddOnState>,
}

impl Installed {
    pub fn read(mut addon: Value) -> Option<Self> {
        addon_versions::complete(&mut addon);
        let addon: ManagedClusterAddOn = towline_control::typed(addon).ok()?;
        let (state, condition) = state_of(&addon);
        let removed_at = addon.metadata.deletion_timestamp.as_ref().map(|time| time.0);
        let Key { namespace: cluster, name } = Key::of(&addon);
        Some(Self {
            name,
            cluster,
            namespace: addon.status_or_default().namespace,
            state,
            is_removing: removed_at.is_some(),
            since: removed_at.or(condition.and_then(|it| it.last_transition_time.timestamp())),
            message: condition
                .filter(|_| state != AddOnState::Available)
                .map(|it| it.message.clone())
                .unwrap_or_default(),
        })
    }
}

/// With the condition that says why.
fn state_of(addon: &ManagedClusterAddOn) -> (AddOnState, Option<&Condition>) {
    let is = |type_, status| addon.condition(type_).filter(|it| it.status == status);
    let progressing = is(PROGRESSING, ConditionStatus::True);
    let available = addon.condition(AVAILABLE);
    // An add-on that is still starting is not available yet, which is no failure.
    let failure = addon.failure().filter(|it| it.type_ != AVAILABLE || progressing.is_none());
    let is_removing = addon.metadata.deletion_timestamp.is_some();
    match (failure, available.map(|it| it.status)) {
        (Some(failure), _) if !is_removing || failure.is_own_warning() => {
            (AddOnState::Failing, Some(failure))
        }
        _ if is_removing => (AddOnState::Removing, addon.condition(HOOK_COMPLETED)),
        (_, Some(ConditionStatus::Unknown)) if progressing.is_none() => {
            (AddOnState::Unknown, available)
        }
        _ if progressing.is_some() => (AddOnState::Progressing, progressing),
        (_, Some(ConditionStatus::True)) => (AddOnState::Available, available),
        _ => (AddOnState::Unknown, is(CONFIGURED, ConditionStatus::False)),
    }
}

/// By name.
pub fn summaries(definitions: &[Arc<Definition>], installed: &[Arc<Installed>]) -> Vec<Summary> {
    let mut by_name = BTreeMap::<String, (Option<&Definition>, Vec<AddOnState>)>::new();
    for definition in definitions {
        by_name.entry(definition.name_any()).or_default().0 = Some(definition);
    }
    for addon in installed {
        by_name.entry(addon.name.clone()).or_default().1.push(addon.state);
    }
    let summary = |(name, (definition, states)): (String, (Option<&Definition>, Vec<_>))| Summary {
        name,
        manager: match definition {
            Some(definition) if definition.is_managed() && definition.is_template() => "template",
            Some(_) => "own manager",
            None => "undefined",
        },
        placements: definition
            .map_or(&[][..], Definition::placements)
            .iter()
            .map(|it| format!("{}/{}", it.namespace, it.name))
            .collect(),
        rollout: definition.and_then(Definition::rollout).map(|condition| condition.reason.clone()),
        clusters: tally(states),
    };
    by_name.into_iter().map(summary).collect()
}
