//! Finds the mistakes in a policy that its schema cannot rule out.

use std::collections::HashSet;

use towline_api::{
    propagation::{
        Placement, Preemption, PropagationPolicy, ResourceSelector, SpreadConstraint, Toleration,
    },
    selector::SelectorError,
};

use super::{
    divide::Strategy,
    member::{InvalidAffinity, check_affinity},
    spread::Constraint,
};

/// Describes a policy's first mistake, beginning with the path of its field.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error(transparent)]
pub struct InvalidPolicy(Mistake);

/// Each number is an index into its list.
#[derive(Debug, PartialEq, thiserror::Error)]
enum Mistake {
    #[error("resourceSelectors[{0}]: {1}")]
    Selector(usize, InvalidSelector),
    #[error("placement.clusterAffinity: {0}")]
    Affinity(InvalidAffinity),
    #[error("placement.clusterAffinities[{0}]: {1}")]
    Term(usize, InvalidTerm),
    #[error("placement.replicaScheduling.weightPreference.staticWeightList[{0}]: {1}")]
    Weight(usize, InvalidAffinity),
    #[error("placement.clusterTolerations[{0}]: {1}")]
    Toleration(usize, InvalidToleration),
    #[error("placement.spreadConstraints[{0}]: {1}")]
    Spread(usize, InvalidSpread),
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum InvalidSelector {
    #[error("{0}")]
    Labels(SelectorError),
    #[error("preemption Always needs a name")]
    PreemptionWithoutName,
    #[error("it names another namespace than the policy's")]
    OtherNamespace,
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum InvalidTerm {
    #[error("clusterAffinity is set too")]
    BothForms,
    #[error("an earlier term has its affinityName")]
    DuplicateName,
    #[error("overflowAffinities need dynamicWeight or Aggregated")]
    OverflowWithoutCapacity,
    #[error(transparent)]
    Affinity(InvalidAffinity),
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum InvalidToleration {
    #[error("the effect must be NoSchedule or NoExecute")]
    Effect,
    #[error("{0}")]
    Operator(&'static str),
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum InvalidSpread {
    #[error("it has both a field and a label")]
    FieldAndLabel,
    #[error("an earlier one spreads by the same")]
    Duplicate,
    #[error("a limit is negative")]
    Negative,
    #[error("maxGroups is below minGroups")]
    MaxBelowMin,
}

pub fn validate(policy: &PropagationPolicy) -> Result<(), InvalidPolicy> {
    check_policy(policy).map_err(InvalidPolicy)
}

fn check_policy(policy: &PropagationPolicy) -> Result<(), Mistake> {
    for (index, selector) in policy.spec.resource_selectors.iter().enumerate() {
        check_selector(selector, policy).map_err(|why| Mistake::Selector(index, why))?;
    }
    let placement = &policy.spec.placement;
    if let Some(affinity) = &placement.cluster_affinity {
        check_affinity(affinity).map_err(Mistake::Affinity)?;
    }
    check_terms(placement)?;
    if let Strategy::Static(list) = Strategy::of(placement) {
        for (index, entry) in list.iter().enumerate() {
            check_affinity(&entry.target_cluster).map_err(|why| Mistake::Weight(index, why))?;
        }
    }
    for (index, toleration) in placement.cluster_tolerations.iter().enumerate() {
        check_toleration(toleration).map_err(|why| Mistake::Toleration(index, why))?;
    }
    let mut subjects = HashSet::new();
    for (index, constraint) in placement.spread_constraints.iter().enumerate() {
        check_spread(constraint, &mut subjects).map_err(|why| Mistake::Spread(index, why))?;
    }
    Ok(())
}

fn check_selector(
    selector: &ResourceSelector,
    policy: &PropagationPolicy,
) -> Result<(), InvalidSelector> {
    // A selector that has a name ignores its labels.
    if selector.name.is_empty() {
        if let Some(labels) = &selector.label_selector {
            labels.to_matcher().map_err(InvalidSelector::Labels)?;
        }
        if policy.spec.preemption == Preemption::Always {
            return Err(InvalidSelector::PreemptionWithoutName);
        }
    }
    if let Some(namespace) = &policy.metadata.namespace
        && !selector.namespace.is_empty()
        && selector.namespace != *namespace
    {
        return Err(InvalidSelector::OtherNamespace);
    }
    Ok(())
}

fn check_terms(placement: &Placement) -> Result<(), Mistake> {
    let mut names = HashSet::new();
    for (index, term) in placement.cluster_affinities.iter().enumerate() {
        let invalid = |why| Mistake::Term(index, why);
        if placement.cluster_affinity.is_some() {
            return Err(invalid(InvalidTerm::BothForms));
        }
        if !names.insert(&term.own.affinity_name) {
            return Err(invalid(InvalidTerm::DuplicateName));
        }
        if !term.overflow_affinities.is_empty() && !Strategy::of(placement).needs_room() {
            return Err(invalid(InvalidTerm::OverflowWithoutCapacity));
        }
        for tier in [&term.own].into_iter().chain(&term.overflow_affinities) {
            check_affinity(&tier.affinity).map_err(|why| invalid(InvalidTerm::Affinity(why)))?;
        }
    }
    Ok(())
}

fn check_toleration(toleration: &Toleration) -> Result<(), InvalidToleration> {
    if !["", "NoSchedule", "NoExecute"].contains(&&*toleration.effect) {
        return Err(InvalidToleration::Effect);
    }
    let problem =
        crate::toleration::problem(&toleration.key, &toleration.operator, &toleration.value);
    problem.map(InvalidToleration::Operator).map_or(Ok(()), Err)
}

/// `subjects` holds what the earlier constraints spread by.
fn check_spread<'a>(
    constraint: &'a SpreadConstraint,
    subjects: &mut HashSet<&'a str>,
) -> Result<(), InvalidSpread> {
    let SpreadConstraint { min_groups, max_groups, .. } = *constraint;
    if constraint.spread_by_field.is_some() && !constraint.spread_by_label.is_empty() {
        Err(InvalidSpread::FieldAndLabel)
    } else if !subjects.insert(Constraint::new(constraint).subject()) {
        Err(InvalidSpread::Duplicate)
    } else if min_groups < 0 || max_groups < 0 {
        Err(InvalidSpread::Negative)
    } else if max_groups > 0 && max_groups < min_groups {
        Err(InvalidSpread::MaxBelowMin)
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_mistake_is_named_by_its_field() {
        let pod = |namespace, name| json!({"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name});
        let term = json!({"affinityName": "a"});
        let by_colour = json!({"fieldSelector": {"matchExpressions": [{"key": "colour", "operator": "In", "values": ["red"]}]}});
        for (mut spec, expected) in [
            (json!({"resourceSelectors": [pod("n", "")]}), None),
            (
                json!({"resourceSelectors": [pod("m", "")]}),
                Some("resourceSelectors[0]: it names another namespace than the policy's"),
            ),
            (
                json!({"preemption": "Always", "resourceSelectors": [pod("", "a"), pod("", "")]}),
                Some("resourceSelectors[1]: preemption Always needs a name"),
            ),
            (
                json!({"placement": {"clusterAffinity": by_colour}}),
                Some(
                    "placement.clusterAffinity: fieldSelector: \"colour\" is not provider, region or zone",
                ),
            ),
            (
                json!({"placement": {"clusterAffinities": [term, term]}}),
                Some("placement.clusterAffinities[1]: an earlier term has its affinityName"),
            ),
            (
                json!({"placement": {"clusterTolerations": [{"operator": "Equal"}]}}),
                Some("placement.clusterTolerations[0]: an empty key needs the operator Exists"),
            ),
            (json!({"placement": {"spreadConstraints": [{"minGroups": 2}]}}), None),
            (
                json!({"placement": {"spreadConstraints": [{"minGroups": 2, "maxGroups": 1}]}}),
                Some("placement.spreadConstraints[0]: maxGroups is below minGroups"),
            ),
        ] {
            spec.as_object_mut().unwrap().entry("resourceSelectors").or_insert(json!([]));
            let policy = from_value(json!({"metadata": {"namespace": "n"}, "spec": spec})).unwrap();
            let mistake = validate(&policy).err().map(|mistake| mistake.to_string());
            assert_eq!(mistake.as_deref(), expected, "{spec}");
        }
    }
}
