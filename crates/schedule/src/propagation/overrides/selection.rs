//! Which objects and clusters an override policy selects.

use towline_api::overrides::OverridePolicy;

use crate::propagation::{
    claim::{InvalidLabelSelector, Specificity, Subject},
    member::{Member, check_affinity},
};

/// Whether the policy could change the object for this cluster, whatever the object's labels.
pub fn may_apply(policy: &OverridePolicy, subject: &Subject<'_>, member: Option<&Member>) -> bool {
    let metadata = &policy.metadata;
    let selectors = &policy.spec.resource_selectors;
    // A rule with an invalid target counts, so that applying the policy reports the mistake.
    let is_targeted = |(target, _)| {
        member.is_none_or(|member| member.matches(target)) || check_affinity(target).is_err()
    };
    subject.is_in_scope(metadata)
        && (selectors.is_empty()
            || selectors.iter().any(|selector| subject.is_in_reach(metadata, selector)))
        && policy.spec.rules().any(is_targeted)
}

/// The first selector or target that cannot be read, whatever objects and clusters there are.
pub fn first_mistake(policy: &OverridePolicy) -> Option<String> {
    let mut selectors = policy.spec.resource_selectors.iter().enumerate();
    let of_selector = selectors.find_map(|(index, selector)| {
        let cause = selector.label_selector.as_ref()?.to_matcher().err()?;
        Some(format!("resourceSelectors[{index}]: {cause}"))
    });
    of_selector.or_else(|| {
        let mut rules = policy.spec.rules().enumerate();
        rules.find_map(|(index, (target, _))| {
            Some(format!("rule {index}: {}", check_affinity(target).err()?))
        })
    })
}

/// A policy with no selectors selects every object in its scope.
pub(super) fn specificity(
    subject: &Subject<'_>,
    policy: &OverridePolicy,
) -> Result<Option<Specificity>, InvalidLabelSelector> {
    match &*policy.spec.resource_selectors {
        [] => Ok(subject.is_in_scope(&policy.metadata).then_some(Specificity::Kind)),
        selectors => subject.best_match(&policy.metadata, selectors),
    }
}
