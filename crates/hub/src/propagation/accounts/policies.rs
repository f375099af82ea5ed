//! The account of a propagation or override policy.

use kube::{Client, Resource, ResourceExt};
use serde_json::Value;
use towline_api::{
    Condition, ConditionStatus,
    binding::{Health, NOT_SENT, ResourceBinding, SCRIPT_FAILED},
    overrides::OverridePolicy,
    propagation::{PROBLEM_ANNOTATION, PropagationPolicy},
};
use towline_control::{Failure, Key, Kind, json};

use super::account::{Account, shares};
use crate::{
    Proposal, cluster_list,
    propagation::{listing::Listing, policy_labels, scoped::global_kind},
};

/// Returns `None` for an object of any other kind.
pub(super) async fn explain(client: &Client, object: &Value) -> Result<Option<Account>, Failure> {
    let is_override = is_either::<OverridePolicy>(object);
    if !is_override && !is_either::<PropagationPolicy>(object) {
        return Ok(None);
    }
    let key = Key::of_json(object);
    let listing = Listing::read(client, &Proposal::default(), Some(&key.namespace)).await?;
    let mut account =
        if is_override { held_up_by(&key, &listing) } else { templates_of(&key, &listing) };
    let problem = json::annotation(object, PROBLEM_ANNOTATION);
    account.add_problems(Vec::from_iter(problem.map(str::to_owned)));
    Ok(Some(account))
}

/// Whether the object is of this kind, or of its hub-wide twin.
fn is_either<K: Resource<DynamicType = ()>>(object: &Value) -> bool {
    Kind::of::<K>().is_that_of(object) || global_kind::<K>().is_that_of(object)
}

/// The templates that cannot be sent because this override policy fails on them.
fn held_up_by(policy: &Key, listing: &Listing) -> Account {
    let scope = if policy.namespace.is_empty() { "Cluster" } else { "" };
    let titles = [':', ','].map(|end| format!(" {scope}OverridePolicy {}{end}", policy.name));
    let mut rows = Vec::new();
    for (id, binding) in &listing.bindings {
        let unsent = binding.status.as_ref().and_then(|status| status.conditions.get(NOT_SENT));
        let is_its = |it: &&Condition| titles.iter().any(|title| it.message.contains(title));
        rows.extend(unsent.filter(is_its).map(|it| vec![id.to_string(), it.message.clone()]));
    }
    let summary = format!(
        "It keeps {} object(s) from being sent. `towline explain KIND/NAME` shows the overrides of each copy of an object.",
        rows.len()
    );
    Account { rows, ..Account::new(summary, &["object", "reason"]) }
}

fn templates_of(policy: &Key, listing: &Listing) -> Account {
    let mut rows = Vec::new();
    for (id, binding) in &listing.bindings {
        let annotation = |key: &str| binding.annotations().get(key).map(String::as_str);
        if policy_labels::holder(&id.namespace, annotation).as_ref() == Some(policy) {
            rows.push(vec![id.to_string(), shares(binding), trouble(binding).unwrap_or_default()]);
        }
    }
    let summary = match rows.len() {
        0 => "No object uses it. Its selectors match none, or other policies have them. `towline explain KIND/NAME` ranks the policies of an object.".into(),
        count => format!("It is the policy in use for {count} object(s)."),
    };
    Account { rows, ..Account::new(summary, &["object", "clusters", "reason"]) }
}

/// Why it is not scheduled, applied, interpreted or healthy.
fn trouble(binding: &ResourceBinding) -> Option<String> {
    let status = binding.status.as_ref()?;
    let is_failure =
        |it: &&Condition| it.status != ConditionStatus::True || it.reason == SCRIPT_FAILED;
    if let Some(failure) = status.conditions.iter().find(is_failure) {
        return Some(failure.message.clone());
    }
    let unhealthy = status.aggregated_status.iter().filter(|it| it.health == Health::Unhealthy);
    let clusters = cluster_list::describe(unhealthy.map(|copy| &copy.cluster_name))?;
    Some(format!("It is unhealthy on {clusters}."))
}
