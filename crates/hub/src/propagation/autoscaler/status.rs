//! A FederatedHPA's conditions and current metrics.

use serde_json::json;
use towline_api::{
    Amount, Condition, Freeform, abridge,
    autoscaling::{ABLE_TO_SCALE, MetricType, SCALING_ACTIVE, SCALING_LIMITED, TargetType},
};
use towline_schedule::autoscaling::{Limit, Step};

use super::plan::MetricOutcome;
use crate::cluster_list;

const MAX_CAUSE_CHARS: usize = 500;

pub(super) fn unable(reason: &str, message: impl ToString) -> Condition {
    Condition::new(ABLE_TO_SCALE, false, reason, message.to_string())
}

pub(super) fn inactive(reason: &str, message: impl ToString) -> Condition {
    Condition::new(SCALING_ACTIVE, false, reason, message.to_string())
}

pub(super) fn able(step: &Step, current: u32, proposal: u32) -> Condition {
    let (reason, message) = if step.replicas != current {
        (
            "SucceededRescale",
            format!("It has scaled the template from {current} to {}.", step.replicas),
        )
    } else if step.stabilized > proposal {
        (
            "ScaleDownStabilized",
            "It waits before it shrinks, since more replicas were needed lately.".into(),
        )
    } else if step.stabilized < proposal {
        (
            "ScaleUpStabilized",
            "It waits before it grows, since fewer replicas were needed lately.".into(),
        )
    } else {
        ("ReadyForNewScale", "The template has the replicas that it should.".into())
    };
    Condition::new(ABLE_TO_SCALE, true, reason, message)
}

pub(super) fn limited(step: &Step) -> Condition {
    let Some(limit) = step.limit else {
        return Condition::new(
            SCALING_LIMITED,
            false,
            "DesiredWithinRange",
            "No limit holds it back.",
        );
    };
    let message = match limit {
        Limit::TooFewReplicas => "The metrics ask for fewer than minReplicas.",
        Limit::TooManyReplicas => "The metrics ask for more than maxReplicas.",
        Limit::ScaleUpLimit => "The metrics ask for faster growth than its behavior allows.",
        Limit::ScaleDownLimit => "The metrics ask for faster shrinking than its behavior allows.",
    };
    Condition::new(SCALING_LIMITED, true, &format!("{limit:?}"), message)
}

pub(super) fn active(outcomes: &[MetricOutcome]) -> Condition {
    let gap = outcomes.iter().find_map(describe_gap);
    let failed = outcomes.first().filter(|_| outcomes.iter().all(|it| it.proposal.is_none()));
    if let Some(MetricOutcome { metric, .. }) = failed {
        return inactive(&format!("FailedGet{:?}Metric", metric.type_), gap.unwrap_or_default());
    }
    let message = match gap {
        Some(gap) => format!("{gap} Until that changes, it can grow and does not shrink."),
        None => "Every cluster reports every metric.".into(),
    };
    Condition::new(SCALING_ACTIVE, true, "ValidMetricFound", message)
}

fn describe_gap(outcome: &MetricOutcome) -> Option<String> {
    let name = outcome.metric.name();
    let Some((first, why)) = outcome.gaps.first_key_value() else {
        let message =
            format!("No ready pod has a sample of {name}, or its target is not above zero.");
        return outcome.proposal.is_none().then_some(message);
    };
    let clusters = cluster_list::describe(outcome.gaps.keys())?;
    let why = abridge(why.to_string().trim_end_matches('.'), MAX_CAUSE_CHARS);
    let end = if why.ends_with('?') { "" } else { "." };
    Some(format!("It has no reading of {name} from {clusters}. {first}: {why}{end}"))
}

/// In the form of `autoscaling/v2`.
pub(super) fn current_metric(outcome: &MetricOutcome) -> Option<Freeform> {
    let MetricOutcome { metric, proposal, .. } = outcome;
    let proposal = proposal.as_ref()?;
    let quantity = |millis| Amount::from_millis(millis, metric.name() == "memory").to_string();
    let current = match metric.target()?.type_ {
        TargetType::Value => json!({ "value": quantity(proposal.usage) }),
        TargetType::AverageValue => json!({ "averageValue": quantity(proposal.average) }),
        TargetType::Utilization => {
            let percent = i32::try_from(proposal.utilization?).unwrap_or(i32::MAX);
            json!({ "averageValue": quantity(proposal.average), "averageUtilization": percent })
        }
    };
    let field = match metric.type_ {
        MetricType::Resource => "resource",
        MetricType::ContainerResource => "containerResource",
        MetricType::Pods => "pods",
        MetricType::Object | MetricType::External => "object",
    };
    let mut status = Freeform::of(metric);
    let source = status.0.get_mut(field)?.as_object_mut()?;
    source.remove("target");
    source.insert("current".into(), current);
    Some(status)
}
