//! The accounts of both kinds of autoscaler.

use kube::Client;
use towline_api::{
    Amount, Time,
    autoscaling::{FederatedHPA, Metric},
    cron_autoscaling::{CronFederatedHPA, Execution},
    query::Reading,
};
use towline_control::{Failure, Key};

use super::account::Account;
use crate::propagation::{
    autoscaler::plan,
    listing::{Listing, read_queries},
    queries::store::stated_age,
};

pub(super) async fn autoscaler(
    client: &Client,
    autoscaler: &FederatedHPA,
    listing: &Listing,
) -> Result<Account, Failure> {
    let spec = &autoscaler.spec;
    let status = autoscaler.status.clone().unwrap_or_default();
    let target = plan::target_of(autoscaler);
    let summary = format!(
        "It is to keep {target} between {} and {} replicas.",
        spec.min_replicas, spec.max_replicas
    );
    let mut account = Account::new(summary, &["cluster", "replicas", "metric", "reading"]);
    account.add_conditions(&status.conditions);
    account.notes.extend(
        status.last_scale_time.as_ref().map(|time| format!("It last scaled at {}.", shown(time))),
    );
    let queries = read_queries(client, &plan::query_name(&Key::of(autoscaler))).await?;
    let Some(binding) = listing.bindings.get(&target).filter(|_| !queries.is_empty()) else {
        return Ok(account);
    };
    let answers = plan::answers(&binding.spec, &listing.members, &queries, stated_age);
    let outcomes =
        plan::outcomes(spec, &binding.spec, &answers, binding.spec.replicas.unsigned_abs());
    for (index, outcome) in outcomes.iter().enumerate() {
        let name = outcome.metric.name();
        account.notes.extend(
            outcome
                .proposal
                .as_ref()
                .map(|it| format!("The metric {name} asks for {} replicas.", it.replicas)),
        );
        for answer in &answers {
            let reading = answer
                .reading(index)
                .map_or_else(|why| why.to_string(), |it| describe(&outcome.metric, it));
            account.rows.push(vec![
                answer.cluster.clone(),
                answer.share.to_string(),
                name.into(),
                reading,
            ]);
        }
    }
    Ok(account)
}

fn describe(metric: &Metric, reading: &Reading) -> String {
    let Reading { usage, requests, ready, unready, missing, .. } = *reading;
    let amount = Amount::from_millis(usage.into(), metric.name() == "memory");
    let percent = (i128::from(usage) * 100).checked_div(requests.into());
    let percent = percent.map(|it| format!(" ({it}% of their requests)")).unwrap_or_default();
    format!(
        "{amount} with {ready} ready pod(s){percent}; {unready} unready, {missing} without a sample"
    )
}

fn shown(time: &Time) -> String {
    time.timestamp().map(|time| time.to_string()).unwrap_or_default()
}

pub(super) fn cron(cron: &CronFederatedHPA) -> Account {
    let status = cron.status.clone().unwrap_or_default();
    let target = &cron.spec.scale_target_ref;
    let summary = format!("It changes {} {}.", target.kind, target.name);
    let mut account = Account::new(summary, &["rule", "schedule", "next", "last", "result"]);
    account.add_conditions(&status.conditions);
    for rule in &cron.spec.rules {
        let history = status.execution_histories.iter().find(|it| it.rule_name == rule.name);
        let runs = history
            .iter()
            .flat_map(|it| it.successful_executions.iter().chain(&it.failed_executions));
        let last = runs.max_by_key(|run| run.schedule_time.timestamp());
        let next = history.and_then(|it| it.next_execution_time.as_ref()).map(shown);
        let zone = if rule.time_zone.is_empty() { "UTC" } else { &rule.time_zone };
        account.rows.push(vec![
            rule.name.clone(),
            format!("{} ({zone})", rule.schedule),
            if rule.suspend { "suspended".into() } else { next.unwrap_or_default() },
            last.map(|run| shown(&run.execution_time)).unwrap_or_default(),
            last.map(result).unwrap_or_default(),
        ]);
    }
    account
}

fn result(run: &Execution) -> String {
    let fields = [
        ("replicas", run.applied_replicas),
        ("minReplicas", run.applied_min_replicas),
        ("maxReplicas", run.applied_max_replicas),
    ];
    let set: Vec<_> = fields
        .into_iter()
        .filter_map(|(field, value)| Some(format!("{field} to {}", value?)))
        .collect();
    if run.message.is_empty() {
        format!("It set {}.", set.join(" and "))
    } else {
        run.message.clone()
    }
}
