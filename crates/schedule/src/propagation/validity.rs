//! Mistakes in a policy that its schema cannot rule out.

use std::collections::HashSet;

use towline_api::propagation::{Placement, Preemption, PropagationPolicy, Toleration};

use super::{Strategy, member::check_affinity, spread::Limit};

pub fn check(policy: &PropagationPolicy) -> Result<(), String> {
    let spec = &policy.spec;
    for (index, selector) in spec.resource_selectors.iter().enumerate() {
        let problem = match selector.label_selector.as_ref().map(|labels| labels.matcher()) {
            Some(Err(problem)) if selector.name.is_empty() => problem,
            _ if spec.preemption == Preemption::Always && selector.name.is_empty() => {
                "preemption Always needs a name".into()
            }
            _ if policy
                .metadata
                .namespace
                .as_ref()
                .is_some_and(|own| !["", own].contains(&&*selector.namespace)) =>
            {
                "it names another namespace than the policy's".into()
            }
            _ => continue,
        };
        return Err(format!("resourceSelectors[{index}]: {problem}"));
    }
    check_placement(&spec.placement).map_err(|problem| format!("placement.{problem}"))
}

fn check_placement(placement: &Placement) -> Result<(), String> {
    let within = |field: String| move |problem| format!("{field}: {problem}");
    placement
        .cluster_affinity
        .iter()
        .try_for_each(check_affinity)
        .map_err(within("clusterAffinity".into()))?;
    let mut names = HashSet::new();
    for (index, term) in placement.cluster_affinities.iter().enumerate() {
        let outcome = match () {
            () if placement.cluster_affinity.is_some() => Err("clusterAffinity is set too".into()),
            () if !names.insert(&term.own.affinity_name) => {
                Err("an earlier term has its affinityName".into())
            }
            () if !term.overflow_affinities.is_empty() && !Strategy::of(placement).needs_room() => {
                Err("overflowAffinities need dynamicWeight or Aggregated".into())
            }
            () => [&term.own]
                .into_iter()
                .chain(&term.overflow_affinities)
                .try_for_each(|tier| check_affinity(&tier.affinity)),
        };
        outcome.map_err(within(format!("clusterAffinities[{index}]")))?;
    }
    if let Strategy::Static(list) = Strategy::of(placement) {
        for (index, entry) in list.iter().enumerate() {
            check_affinity(&entry.target_cluster).map_err(within(format!(
                "replicaScheduling.weightPreference.staticWeightList[{index}]"
            )))?;
        }
    }
    for (index, Toleration { key, operator, value, effect, .. }) in
        placement.cluster_tolerations.iter().enumerate()
    {
        let problem = match &**operator {
            _ if !["", "NoSchedule", "NoExecute"].contains(&&**effect) => {
                "the effect must be NoSchedule or NoExecute"
            }
            "Exists" if !value.is_empty() => "the operator Exists takes no value",
            "" | "Equal" if key.is_empty() => "an empty key needs the operator Exists",
            "" | "Equal" | "Exists" => continue,
            _ => "the operator must be Equal or Exists",
        };
        return Err(format!("clusterTolerations[{index}]: {problem}"));
    }
    let mut subjects = HashSet::new();
    for (index, given) in placement.spread_constraints.iter().enumerate() {
        let problem = match (given.min_groups, given.max_groups) {
            _ if given.spread_by_field.is_some() && !given.spread_by_label.is_empty() => {
                "it has both a field and a label"
            }
            _ if !subjects.insert(Limit(given).subject()) => "an earlier one spreads by the same",
            (least, most) if least.min(most) < 0 => "a limit is negative",
            (least, most @ 1..) if most < least => "maxGroups is below minGroups",
            _ => continue,
        };
        return Err(format!("spreadConstraints[{index}]: {problem}"));
    }
    Ok(())
}
