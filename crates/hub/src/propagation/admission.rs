//! The mistakes in a policy that are refused when it is written, as Karmada refuses them, and
//! the label that protects a template. The hub finds the other mistakes, and names them on the policy.

use k8s_openapi::{
    api::admissionregistration::v1::NamedRuleWithOperations,
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use towline_api::{
    overrides::OverridePolicy, propagation::PropagationPolicy, quota::FederatedResourceQuota,
};
use towline_control::policy::{Policy, forbidden, invalid, policy, variable};

use crate::work::admission::MAX_LOOP_ITEMS;

const PROTECTED: &str = "resourcetemplate.karmada.io/deletion-protected";

pub(crate) fn policies() -> [Policy; 4] {
    let in_own_namespace = || {
        invalid(
            &format!(
                "request.?namespace.orValue('') == '' || {}",
                each_selector("s.?namespace.orValue('') in ['', request.namespace]")
            ),
            "a resourceSelector may not name another namespace than the policy's",
        )
    };
    let not_both = |one: &str, other: &str| {
        let is_set = |field: &str| format!("object.spec.?{}.hasValue()", field.replace('.', ".?"));
        invalid(
            &format!("!({} && {})", is_set(one), is_set(other)),
            &format!("{one} and {other} cannot both be set"),
        )
    };
    let propagation = vec![
        in_own_namespace(),
        invalid(
            &format!(
                "object.spec.preemption != 'Always' || {}",
                each_selector("s.?name.orValue('') != ''")
            ),
            "preemption Always needs a name in every resourceSelector",
        ),
        not_both("placement.clusterAffinity", "placement.clusterAffinities"),
        invalid(
            "!object.spec.?suspension.?dispatching.orValue(false) || size(object.spec.?suspension.?dispatchingOnClusters.?clusterNames.orValue([])) == 0",
            "suspension is for all clusters or for some, not both",
        ),
        invalid(
            "!object.spec.?failover.?application.hasValue() || object.spec.?propagateDeps.orValue(false)",
            "failover.application needs propagateDeps",
        ),
        invalid(
            "oldObject == null || object.spec.schedulerName == oldObject.spec.schedulerName",
            "schedulerName cannot be changed",
        ),
    ];
    let overrides = vec![
        in_own_namespace(),
        invalid(
            "size(object.spec.?overrideRules.orValue([])) == 0 || dyn(object.spec.?overriders.orValue({})) == {}",
            "overrideRules and overriders cannot both be set",
        ),
    ];
    let for_both_scopes = |(mut policy, binding): Policy| {
        let rules = policy
            .spec
            .iter_mut()
            .flat_map(|spec| &mut spec.match_constraints)
            .flat_map(|matching| matching.resource_rules.iter_mut().flatten());
        for resources in rules.filter_map(|rule| rule.resources.as_mut()) {
            resources.extend(resources.clone().iter().map(|plural| format!("cluster{plural}")));
        }
        (policy, binding)
    };
    [
        for_both_scopes(policy::<PropagationPolicy>(
            "propagationpolicies.towline.dev",
            Vec::new(),
            propagation,
        )),
        for_both_scopes(policy::<OverridePolicy>(
            "overridepolicies.towline.dev",
            Vec::new(),
            overrides,
        )),
        protection(),
        quotas(),
    ]
}

/// CEL that tests each selector `s`.
fn each_selector(test: &str) -> String {
    let selectors = "object.spec.?resourceSelectors.orValue([])";
    format!("size({selectors}) > {MAX_LOOP_ITEMS} || {selectors}.all(s, {test})")
}

fn quotas() -> Policy {
    let number = |quantity: &str| format!("quantity(string({quantity})).asApproximateFloat()");
    let assigned =
        format!("variables.assignments.map(a, r in a.hard ? {} : 0.0).sum()", number("a.hard[r]"));
    let overall = number("object.spec.overall[r]");
    let validations = vec![
        invalid("size(object.metadata.name) <= 63", "the name may have at most 63 characters"),
        invalid(
            &format!("object.spec.overall.all(r, {overall} >= 0.0)"),
            "a limit cannot be negative",
        ),
        invalid(
            "variables.assignments.all(a, a.hard.all(r, r in object.spec.overall))",
            "each resource of a static assignment must also be in overall",
        ),
        // The margin is for the rounding of floats.
        invalid(
            &format!(
                "size(variables.assignments) == 0 || object.spec.overall.all(r, {assigned} <= {overall} * 1.000000001)"
            ),
            "the static assignments add up to more than overall",
        ),
    ];
    let variables = vec![variable("assignments", "object.spec.?staticAssignments.orValue([])")];
    policy::<FederatedResourceQuota>("federatedresourcequotas.towline.dev", variables, validations)
}

fn protection() -> Policy {
    let refusal =
        forbidden("false", &format!("it has the label {PROTECTED}=Always; remove that first"));
    let (mut policy, binding) =
        policy::<PropagationPolicy>("deletion-protection.towline.dev", Vec::new(), vec![refusal]);
    let matching = policy.spec.get_or_insert_default().match_constraints.get_or_insert_default();
    let all = || Some(vec!["*".to_owned()]);
    let rule = NamedRuleWithOperations {
        api_groups: all(),
        api_versions: all(),
        resources: all(),
        operations: Some(vec!["DELETE".into()]),
        ..Default::default()
    };
    matching.resource_rules = Some(vec![rule]);
    matching.object_selector = Some(LabelSelector {
        match_labels: Some([(PROTECTED.into(), "Always".into())].into()),
        match_expressions: None,
    });
    (policy, binding)
}
