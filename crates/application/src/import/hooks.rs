//! Translates Helm's and Argo CD's annotations into waves.

use std::collections::BTreeSet;

use serde_json::Value;
use towline_api::application::WAVE_ANNOTATION;
use towline_control::json;

use crate::object::{self, InvalidAnnotation, RunOn};

const HELM_HOOK: &str = "helm.sh/hook";
const HELM_WEIGHT: &str = "helm.sh/hook-weight";
const ARGO_HOOK: &str = "argocd.argoproj.io/hook";
const ARGO_WAVE: &str = "argocd.argoproj.io/sync-wave";

/// When an object is written. Only all objects together say which waves the hooks get.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    /// With the hook's weight.
    Before(i64),
    /// With the wave, if one is stated.
    Main(Option<i64>),
    After(i64),
}

#[derive(Debug, PartialEq)]
pub(super) enum Timing {
    Written {
        phase: Phase,
        install_phase: Phase,
        run_on: Option<RunOn>,
    },
    /// With the hooks that it is for, none of which Towline runs.
    LeftOut(String),
}

pub(super) fn timing(object: &Value) -> Result<Timing, InvalidAnnotation> {
    let own_wave = object::integer(object, WAVE_ANNOTATION)?;
    let argo_wave = object::integer(object, ARGO_WAVE)?;
    let main = Phase::Main(own_wave.or(argo_wave));
    let listed = json::annotation(object, ARGO_HOOK).or(json::annotation(object, HELM_HOOK));
    let Some(listed) = listed.filter(|list| !["", "crd-install"].contains(&list.trim())) else {
        return Ok(Timing::Written { phase: main, install_phase: main, run_on: None });
    };
    // Helm takes a weight that is no integer for 0.
    let weight = object::integer(object, HELM_WEIGHT).ok().flatten().or(argo_wave).unwrap_or(0);
    let hooks: Vec<_> = listed.split(',').map(|hook| hook.trim().to_lowercase()).collect();
    let phase_of = |event: &str| {
        let phases =
            hooks.iter().filter_map(|hook| match hook.strip_suffix(event).unwrap_or(hook) {
                "pre-" | "presync" => Some(Phase::Before(weight)),
                "sync" => Some(main),
                "post-" | "postsync" => Some(Phase::After(weight)),
                _ => None,
            });
        phases.min().map(|phase| if own_wave.is_some() { main } else { phase })
    };
    let (install_phase, phase, run_on) = match (phase_of("install"), phase_of("upgrade")) {
        (Some(install), Some(upgrade)) => (install, upgrade, RunOn::Revision),
        (Some(install), None) => (install, install, RunOn::Install),
        (None, Some(upgrade)) => (upgrade, upgrade, RunOn::Upgrade),
        (None, None) => return Ok(Timing::LeftOut(listed.to_owned())),
    };
    Ok(Timing::Written { phase, install_phase, run_on: Some(run_on) })
}

pub(super) fn is_kept(object: &Value) -> bool {
    let options = json::annotation(object, "argocd.argoproj.io/sync-options").unwrap_or_default();
    json::annotation(object, "helm.sh/resource-policy")
        .is_some_and(|policy| policy.trim() == "keep")
        || options.split(',').any(|option| ["Prune=false", "Delete=false"].contains(&option.trim()))
}

/// The wave of each phase that an application has.
pub(super) struct Waves {
    /// The weights of the hooks, in order.
    before: Vec<i64>,
    after: Vec<i64>,
    lowest_main: i64,
    highest_main: i64,
}

impl Waves {
    pub(super) fn new(phases: BTreeSet<Phase>) -> Self {
        let mut waves =
            Self { before: Vec::new(), after: Vec::new(), lowest_main: 0, highest_main: 0 };
        for phase in phases {
            match phase {
                Phase::Before(weight) => waves.before.push(weight),
                Phase::After(weight) => waves.after.push(weight),
                Phase::Main(wave) => {
                    waves.lowest_main = waves.lowest_main.min(wave.unwrap_or(0));
                    waves.highest_main = waves.highest_main.max(wave.unwrap_or(0));
                }
            }
        }
        waves
    }

    /// A Namespace or a CRD with no wave of its own goes before all that may need it.
    pub(super) fn of(&self, phase: Phase, is_definition: bool) -> i64 {
        let rank =
            |weights: &[i64], weight| weights.partition_point(|other| *other < weight) as i64;
        let lowest = self.lowest_main.saturating_sub(self.before.len() as i64);
        match phase {
            Phase::Main(None) if is_definition && lowest < 0 => lowest.saturating_sub(1),
            Phase::Main(wave) => wave.unwrap_or(0),
            Phase::Before(weight) => lowest.saturating_add(rank(&self.before, weight)),
            Phase::After(weight) => self.highest_main.saturating_add(rank(&self.after, weight) + 1),
        }
    }
}
