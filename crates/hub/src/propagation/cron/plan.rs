//! Which rules are due. Each one's next time is in the status, so a restart loses no run.

use jiff::Timestamp;
use towline_api::{
    Condition,
    cron_autoscaling::{
        CronFederatedHPA, CronRule, CronStatus, Execution, ExecutionHistory, VALID,
    },
};
use towline_schedule::cron::Schedule;

pub(super) struct Plan<'a> {
    /// It lacks the runs that are due.
    pub(super) status: CronStatus,
    /// Each with its time. The latest comes last, so that it has the last word.
    pub(super) due: Vec<(Timestamp, &'a CronRule)>,
    pub(super) wake: Option<Timestamp>,
}

/// A rule that has missed several runs makes up for only the last.
pub(super) fn plan(cron: &CronFederatedHPA, now: Timestamp) -> Plan<'_> {
    let mut status = cron.status.clone().unwrap_or_default();
    let known = std::mem::take(&mut status.execution_histories);
    let mut due = Vec::new();
    for rule in &cron.spec.rules {
        let blank = || ExecutionHistory { rule_name: rule.name.clone(), ..Default::default() };
        let mut history =
            known.iter().find(|it| it.rule_name == rule.name).cloned().unwrap_or_else(blank);
        let promised = history.next_execution_time.take().and_then(|time| time.timestamp());
        match Schedule::new(&rule.schedule, &rule.time_zone) {
            Err(_) => {}
            Ok(_) if rule.suspend => {}
            Ok(schedule) => {
                let last =
                    schedule.last_until(now).filter(|last| promised.is_some_and(|it| it <= *last));
                due.extend(last.map(|last| (last, rule)));
                history.next_execution_time = schedule.next_after(now).map(Into::into);
            }
        }
        trim(&mut history, rule);
        status.execution_histories.push(history);
    }
    due.sort_by_key(|(time, _)| *time);
    let next_times = status
        .execution_histories
        .iter()
        .filter_map(|it| it.next_execution_time.as_ref()?.timestamp());
    Plan { wake: next_times.min(), status, due }
}

pub(super) fn validity(cron: &CronFederatedHPA, status: &CronStatus) -> Condition {
    let mistake = |rule: &CronRule| {
        let why = Schedule::new(&rule.schedule, &rule.time_zone).err()?;
        Some(format!("Rule {} ({}) never runs: {why}.", rule.name, rule.schedule))
    };
    let mistakes = Vec::from_iter(cron.spec.rules.iter().filter_map(mistake));
    let last_failure = |history: &ExecutionHistory| {
        let time = |run: &Execution| run.execution_time.timestamp();
        let failed = history.failed_executions.first()?;
        let is_last =
            history.successful_executions.first().is_none_or(|it| time(it) <= time(failed));
        is_last.then(|| {
            format!("Rule {} failed when it last ran. {}", history.rule_name, failed.message)
        })
    };
    if !mistakes.is_empty() {
        Condition::new(VALID, false, "InvalidRule", mistakes.join(" "))
    } else if let Some(failure) = status.execution_histories.iter().find_map(last_failure) {
        Condition::new(VALID, false, "RuleFailed", failure)
    } else {
        Condition::new(
            VALID,
            true,
            "RulesValid",
            "Every schedule can be read, and no rule's last run has failed.",
        )
    }
}

/// A run has failed if it has a message.
pub(super) fn record(status: &mut CronStatus, rule: &CronRule, run: Execution) {
    for history in status.execution_histories.iter_mut().filter(|it| it.rule_name == rule.name) {
        let runs = if run.message.is_empty() {
            &mut history.successful_executions
        } else {
            &mut history.failed_executions
        };
        runs.insert(0, run.clone());
        trim(history, rule);
    }
}

fn trim(history: &mut ExecutionHistory, rule: &CronRule) {
    history.successful_executions.truncate(rule.successful_history_limit.try_into().unwrap_or(0));
    history.failed_executions.truncate(rule.failed_history_limit.try_into().unwrap_or(0));
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn each_rule_runs_once_when_due_and_makes_up_for_its_last_missed_run() {
        let rules = json!([
            {"name": "night", "schedule": "0 22 * * *", "timeZone": "Europe/Berlin", "successfulHistoryLimit": 1},
            {"name": "day", "schedule": "0 7 * * *", "failedHistoryLimit": 0},
            {"name": "off", "schedule": "* * * * *", "suspend": true},
            {"name": "bad", "schedule": "* * * * *", "timeZone": "Nowhere"},
        ]);
        let spec = json!({"scaleTargetRef": {"kind": "K", "name": "n"}, "rules": rules});
        let mut cron: CronFederatedHPA = from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        for (now, expected) in [
            ("01T12:00:00", ""),
            ("01T20:59:59", ""),
            ("01T21:00:00", "night"),
            ("01T21:00:01", ""),
            ("04T08:00:00", "night day"),
            ("05T23:00:00", "day night"),
        ] {
            let Plan { mut status, due, .. } =
                plan(&cron, format!("2027-01-{now}Z").parse().unwrap());
            assert_eq!(
                due.iter().map(|(_, rule)| &*rule.name).collect::<Vec<_>>().join(" "),
                expected,
                "{now}"
            );
            for (_, rule) in due {
                let message = if rule.name == "day" { "failed" } else { "" };
                record(
                    &mut status,
                    rule,
                    Execution { message: message.into(), ..Execution::default() },
                );
            }
            cron.status = Some(status);
        }
        let status = cron.status.clone().unwrap();
        let outline = |it: &ExecutionHistory| {
            (
                it.next_execution_time.is_some(),
                it.successful_executions.len() + it.failed_executions.len(),
            )
        };
        let outlines: Vec<_> = status.execution_histories.iter().map(outline).collect();
        assert_eq!(outlines, [(true, 1), (true, 0), (false, 0), (false, 0)]);
        assert!(validity(&cron, &status).message.starts_with("Rule bad (* * * * *) never runs"));
    }
}
