//! The status that the hub sums up onto a template.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use towline_api::binding::BindingSpec;
use towline_control::json;
use towline_kinds::{
    interpreter::{Interpreter, ScriptFailure},
    third_party::Rule,
};
use towline_schedule::propagation::{status, workload};

use super::{status::of_copy, targets::ClusterTarget};

/// A time this close to the present is one that a script has just read from the clock.
const JUST_NOW: SignedDuration = SignedDuration::from_secs(2);

pub(super) enum TemplateStatus {
    /// The statuses of its kind do not add up.
    NotSummed,
    UpToDate,
    /// A merge patch for the status.
    Patch(Value),
    Failed(ScriptFailure),
}

pub(super) struct Summing<'a> {
    pub(super) template: &'a Value,
    pub(super) interpreter: &'a Interpreter,
    pub(super) binding: &'a BindingSpec,
    pub(super) targets: &'a [ClusterTarget],
    /// The targets are all that the template is to have.
    pub(super) is_scheduled: bool,
    pub(super) now: Timestamp,
}

impl Summing<'_> {
    pub(super) fn sum(&self) -> TemplateStatus {
        if self.interpreter.has(towline_api::interpreter::Operation::AggregateStatus) {
            self.by_script()
        } else {
            self.by_rule()
        }
    }

    fn counted(&self) -> impl Iterator<Item = &ClusterTarget> {
        self.targets.iter().filter(|target| target.is_own || self.binding.placement.is_none())
    }

    fn by_script(&self) -> TemplateStatus {
        // A script takes no items for a template that is nowhere, and reports that as complete.
        if !self.is_scheduled && self.counted().next().is_none() {
            return TemplateStatus::UpToDate;
        }
        // Such a copy would count as having nothing. The binding names the failure.
        if self.counted().any(|it| it.reflection().is_some_and(|it| !it.error.is_empty())) {
            return TemplateStatus::UpToDate;
        }
        let items = self.counted().map(|target| json!(of_copy(self.template, target, None)));
        let items = Some(Vec::from_iter(items)).filter(|items| !items.is_empty());
        let new = match self.interpreter.aggregate(self.template, &items.into()) {
            Some(Ok(mut summed)) => summed["status"].take(),
            Some(Err(failure)) => return TemplateStatus::Failed(failure),
            None => return TemplateStatus::NotSummed,
        };
        let old = &self.template["status"];
        if !new.is_object() || is_same_but_for_the_clock(old, &new, self.now) {
            TemplateStatus::UpToDate
        } else {
            TemplateStatus::Patch(json::merge_patch(old, &new))
        }
    }

    fn by_rule(&self) -> TemplateStatus {
        let Self { template, is_scheduled, now, .. } = *self;
        let copies = self.counted().map(|it| status::Copy {
            cluster: &it.cluster,
            answers: it.answers(),
            is_current: it.is_current,
        });
        let copies: Vec<_> = copies.collect();
        let total = match Rule::of(template) {
            Some(rule) => Some(rule.total(template, &copies, is_scheduled, now)),
            None => {
                status::total(workload::built_in(template), template, &copies, is_scheduled, now)
            }
        };
        let Some(total) = total else { return TemplateStatus::NotSummed };
        // The server leaves zeros out.
        let is_stored = |(field, value): (&String, &Value)| match &template["status"][field] {
            Value::Null => *value == 0 || json::covers(&Value::Null, value),
            stored => !value.is_null() && json::covers(stored, value),
        };
        if total.iter().all(is_stored) {
            TemplateStatus::UpToDate
        } else {
            TemplateStatus::Patch(total.into())
        }
    }
}

/// Some scripts stamp each result with the time, which alone is no reason to write it.
fn is_same_but_for_the_clock(old: &Value, new: &Value, now: Timestamp) -> bool {
    let is_same = |old, new| is_same_but_for_the_clock(old, new, now);
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            old.len() == new.len()
                && new.iter().all(|(key, new)| old.get(key).is_some_and(|old| is_same(old, new)))
        }
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_same(old, new))
        }
        (Value::String(old), Value::String(new)) if old != new => {
            let is_now = |time: Timestamp| time.duration_since(now).abs() <= JUST_NOW;
            old.parse::<Timestamp>().is_ok() && new.parse().is_ok_and(is_now)
        }
        _ => old == new,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_stamp_alone_is_no_change() {
        let now = "2030-01-01T12:00:00Z".parse().unwrap();
        let status = |phase: &str, hour: u8| json!({"conditions": [{"type": phase, "time": format!("2030-01-01T{hour}:00:00Z")}]});
        let is_same = |new: Value| is_same_but_for_the_clock(&status("Running", 10), &new, now);
        assert!(is_same(status("Running", 12)));
        assert!(!is_same(status("Failed", 12)));
        assert!(!is_same(status("Running", 11)));
    }
}
