//! How far the replicas may move toward a proposal now.

use std::collections::VecDeque;

use jiff::{SignedDuration, Timestamp};
use towline_api::autoscaling::{
    AutoscalerSpec, ScalingPolicy, ScalingRules, ScalingUnit, SelectPolicy,
};

const DOWN_WINDOW_SECONDS: i32 = 300;
const DEFAULT_PERIOD_SECONDS: i32 = 15;
/// No window or period is longer.
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(1);

/// An autoscaler's recent proposals and changes.
#[derive(Default)]
pub struct History {
    /// Each with the last time of its run of equal ones.
    proposals: VecDeque<(Timestamp, u32)>,
    changes: VecDeque<(Timestamp, i64)>,
}

#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct Step {
    pub replicas: u32,
    /// The proposal, as far as the recent ones agree with it.
    pub stabilized: u32,
    pub limit: Option<Limit>,
}

/// Each is named as the reason in the condition `ScalingLimited`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    TooFewReplicas,
    TooManyReplicas,
    ScaleUpLimit,
    ScaleDownLimit,
}

impl History {
    pub fn step(
        &mut self,
        spec: &AutoscalerSpec,
        current: u32,
        proposal: u32,
        now: Timestamp,
    ) -> Step {
        let least = spec.min_replicas.max(1).unsigned_abs();
        let most = spec.max_replicas.unsigned_abs().max(least);
        let behavior = spec.behavior.clone().unwrap_or_default();

        // With no history, as after a restart, the present count was wanted until now.
        if self.proposals.is_empty() {
            self.proposals.push_back((now, current));
        }
        let up_to = self.recent(behavior.scale_up.stabilization_window_seconds.unwrap_or(0), now);
        let up_to = up_to.fold(proposal, u32::min);
        let window =
            behavior.scale_down.stabilization_window_seconds.unwrap_or(DOWN_WINDOW_SECONDS);
        let down_to = self.recent(window, now).fold(proposal, u32::max);
        let stabilized = current.clamp(up_to, down_to);
        self.note_proposal(proposal, now);

        let allowed = if stabilized > current {
            stabilized.min(self.highest(
                spec.behavior.as_ref().map(|it| &it.scale_up),
                current,
                now,
            ))
        } else {
            stabilized.max(self.lowest(&behavior.scale_down, current, now))
        };
        let replicas = if (least..=most).contains(&current) { allowed } else { current };
        let replicas = replicas.clamp(least, most);
        let limit = match replicas {
            _ if replicas == stabilized => None,
            _ if replicas == most && stabilized > most => Some(Limit::TooManyReplicas),
            _ if replicas == least && stabilized < least => Some(Limit::TooFewReplicas),
            _ if stabilized > replicas => Some(Limit::ScaleUpLimit),
            _ => Some(Limit::ScaleDownLimit),
        };
        Step { replicas, stabilized, limit }
    }

    /// To be called once the template has been scaled.
    pub fn note_change(&mut self, from: u32, to: u32, now: Timestamp) {
        self.changes.retain(|(time, _)| now.duration_since(*time) < KEPT_FOR);
        self.changes.push_back((now, i64::from(to) - i64::from(from)));
    }

    fn note_proposal(&mut self, proposal: u32, now: Timestamp) {
        self.proposals
            .retain(|(time, known)| *known != proposal && now.duration_since(*time) < KEPT_FOR);
        self.proposals.push_back((now, proposal));
    }

    fn recent(&self, seconds: i32, now: Timestamp) -> impl Iterator<Item = u32> {
        let within = self.proposals.iter().filter(move |(time, _)| is_within(*time, seconds, now));
        within.map(|(_, proposal)| *proposal)
    }

    /// The replicas at the start of a period.
    fn before(&self, seconds: i32, current: u32, now: Timestamp) -> i64 {
        let within = self.changes.iter().filter(|(time, _)| is_within(*time, seconds, now));
        (i64::from(current) - within.map(|(_, change)| change).sum::<i64>()).max(0)
    }

    fn highest(&self, rules: Option<&ScalingRules>, current: u32, now: Timestamp) -> u32 {
        let Some(rules) = rules else {
            let doubled = (2 * self.before(DEFAULT_PERIOD_SECONDS, current, now)).max(4);
            return doubled.try_into().unwrap_or(u32::MAX).max(current);
        };
        let defaults = [policy(ScalingUnit::Pods, 4), policy(ScalingUnit::Percent, 100)];
        let growth = self.largest_change(rules, &defaults, current, now, 1);
        current.saturating_add(growth)
    }

    fn lowest(&self, rules: &ScalingRules, current: u32, now: Timestamp) -> u32 {
        let defaults = [policy(ScalingUnit::Percent, 100)];
        current.saturating_sub(self.largest_change(rules, &defaults, current, now, -1))
    }

    /// `direction` is 1 for growth and -1 for shrinking.
    fn largest_change(
        &self,
        rules: &ScalingRules,
        defaults: &[ScalingPolicy],
        current: u32,
        now: Timestamp,
        direction: i64,
    ) -> u32 {
        let policies = if rules.policies.is_empty() { defaults } else { &rules.policies };
        let changes = policies.iter().map(|policy| {
            let start = self.before(policy.period_seconds, current, now);
            let allowed = match policy.type_ {
                ScalingUnit::Pods => policy.value.into(),
                ScalingUnit::Percent => {
                    start.saturating_mul(policy.value.into()).saturating_add(99) / 100
                }
            };
            let used = (i64::from(current) - start) * direction;
            (allowed - used).max(0).try_into().unwrap_or(u32::MAX)
        });
        let chosen = match rules.select_policy.unwrap_or(SelectPolicy::Max) {
            SelectPolicy::Max => changes.max(),
            SelectPolicy::Min => changes.min(),
            SelectPolicy::Disabled => None,
        };
        chosen.unwrap_or(0)
    }
}

fn policy(type_: ScalingUnit, value: i32) -> ScalingPolicy {
    ScalingPolicy { type_, value, period_seconds: DEFAULT_PERIOD_SECONDS }
}

fn is_within(time: Timestamp, seconds: i32, now: Timestamp) -> bool {
    now.duration_since(time) < SignedDuration::from_secs(seconds.into())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    /// Each step is a second and a proposal. The bounds are 2 and 50.
    fn course(behavior: Value, mut current: u32, steps: &[(i64, u32)]) -> Vec<u32> {
        let target = json!({"kind": "K", "name": "n"});
        let spec = json!({"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 50, "behavior": behavior});
        let spec = from_value(spec).unwrap();
        let mut history = History::default();
        let step = |&(second, proposal): &(i64, u32)| {
            let now = Timestamp::from_second(second).unwrap();
            let replicas = history.step(&spec, current, proposal, now).replicas;
            history.note_change(current, replicas, now);
            current = replicas;
            replicas
        };
        steps.iter().map(step).collect()
    }

    #[test]
    fn by_default_it_doubles_every_15_seconds_and_shrinks_after_five_minutes() {
        let growing = [(0, 99), (5, 99), (15, 99), (30, 99), (45, 99)];
        assert_eq!(course(Value::Null, 5, &growing), [10, 10, 20, 40, 50]);
        assert_eq!(course(Value::Null, 9, &[(0, 3), (200, 5), (300, 1), (500, 1)]), [9, 9, 5, 2]);
        assert_eq!(course(Value::Null, 70, &[(0, 3)]), [50]);
        assert_eq!(course(json!({}), 2, &growing[..3]), [6, 6, 12]);
    }

    #[test]
    fn a_behavior_sets_the_pace() {
        let policies = json!([{"type": "Pods", "value": 1, "periodSeconds": 60}, {"type": "Percent", "value": 25, "periodSeconds": 60}]);
        let down = |select| json!({"scaleDown": {"stabilizationWindowSeconds": 0, "selectPolicy": select, "policies": policies}});
        let shrinking = [(0, 2), (30, 2), (60, 2)];
        assert_eq!(course(down("Max"), 20, &shrinking), [15, 15, 11]);
        assert_eq!(course(down("Min"), 20, &shrinking), [19, 19, 18]);
        assert_eq!(course(down("Disabled"), 20, &shrinking), [20, 20, 20]);
        let slow = json!({"scaleUp": {"stabilizationWindowSeconds": 60}});
        assert_eq!(course(slow, 4, &[(0, 8), (30, 6), (60, 8), (90, 8)]), [4, 4, 6, 8]);
    }
}
