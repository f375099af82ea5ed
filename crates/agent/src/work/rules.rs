//! Conditions that a work's rules derive from a live object.

use serde_json::Value;
use towline_api::{
    Condition, ConditionStatus,
    work::{ConditionRule, ConditionRuleType},
    work_status::{APPLIED, AVAILABLE, COMPLETE, DELETING, ResourceMeta},
};
use towline_expression::cel::{Evaluator, with_evaluator};
use towline_kinds::workload::has_finished;

use super::feedback;

/// Every reason of a rule's condition starts with it.
pub(super) const REASON_PREFIX: &str = "ConditionRule";

/// The interpreter's own limit is checked only between calls.
const GIVE_UP_AFTER: std::time::Duration = std::time::Duration::from_secs(10);

pub(super) async fn evaluate(
    rules: &[ConditionRule],
    meta: &ResourceMeta,
    object: &Value,
) -> Vec<Condition> {
    let rules: Vec<_> = rules.iter().filter(|rule| applies(rule, meta)).cloned().collect();
    if rules
        .iter()
        .all(|rule| rule.type_ != ConditionRuleType::Cel && rule.message_expression.is_empty())
    {
        return rules.iter().map(|rule| condition(rule, object, None)).collect();
    }
    // On a thread of their own, so that costly expressions hold up only their own work.
    let (object, all) = (object.clone(), rules.clone());
    let evaluated = tokio::task::spawn_blocking(move || {
        with_evaluator(|evaluator| {
            evaluator.set("object", &object);
            all.iter().map(|rule| condition(rule, &object, Some(evaluator))).collect()
        })
    });
    let late = |_| format!("the rules took over the limit of {} s", GIVE_UP_AFTER.as_secs());
    let evaluated = tokio::time::timeout(GIVE_UP_AFTER, evaluated).await.map_err(late);
    evaluated
        .and_then(|ended| ended.map_err(|error| error.to_string()))
        .and_then(|all| all.map_err(|error| error.to_string()))
        .unwrap_or_else(|error| {
            let broken = |rule: &ConditionRule| {
                Condition::new(
                    &rule.condition,
                    ConditionStatus::Unknown,
                    "ConditionRuleInternalError",
                    &error,
                )
            };
            rules.iter().map(broken).collect()
        })
}

/// Whether the rule gives this object a condition at all.
pub(super) fn applies(rule: &ConditionRule, meta: &ResourceMeta) -> bool {
    let is_known = rule.condition == COMPLETE
        && matches!((&*meta.group, &*meta.kind), ("batch", "Job") | ("", "Pod"));
    is_usable_name(&rule.condition) && (rule.type_ == ConditionRuleType::Cel || is_known)
}

/// A rule may not take the place of one of the agent's own conditions.
pub(super) fn is_usable_name(name: &str) -> bool {
    towline_api::names::is_qualified_name(name)
        && ![APPLIED, AVAILABLE, DELETING, feedback::SYNCED].contains(&name)
}

fn condition(
    rule: &ConditionRule,
    object: &Value,
    evaluator: Option<&mut Evaluator<'_>>,
) -> Condition {
    let name = &rule.condition;
    if rule.type_ == ConditionRuleType::Cel && rule.cel_expressions.is_empty() {
        return Condition::new(
            name,
            ConditionStatus::Unknown,
            "ConditionRuleInvalid",
            "The rule has no celExpressions.",
        );
    }
    let judged = match evaluator {
        Some(evaluator) => judge(rule, object, evaluator),
        None => Ok((has_finished(object), String::new())),
    };
    match judged {
        Err(error) => {
            Condition::new(name, false, "ConditionRuleExpressionError", error.to_string())
        }
        Ok((holds, message)) => {
            let default = format!("Manifest is {}{name}", if holds { "" } else { "not " });
            let message = [&message, &rule.message]
                .into_iter()
                .find(|text| !text.is_empty())
                .unwrap_or(&default);
            Condition::new(name, holds, "ConditionRuleEvaluated", message)
        }
    }
}

fn judge(
    rule: &ConditionRule,
    object: &Value,
    evaluator: &mut Evaluator<'_>,
) -> Result<(bool, String), towline_expression::Error> {
    let holds = match rule.type_ {
        ConditionRuleType::WellKnownConditions => has_finished(object),
        ConditionRuleType::Cel => rule
            .cel_expressions
            .iter()
            .try_fold(true, |all, expression| Ok(all && evaluator.boolean(expression)?))?,
    };
    if rule.message_expression.is_empty() {
        return Ok((holds, String::new()));
    }
    evaluator.set("result", &holds.into());
    Ok((holds, evaluator.text(&rule.message_expression)?))
}
