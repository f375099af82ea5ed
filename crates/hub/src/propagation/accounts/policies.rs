//! The account of a propagation or override policy.

use kube::{Client, Resource, ResourceExt};
use serde_json::Value;
use towline_api::{
    ConditionStatus,
    binding::{FULLY_APPLIED, ResourceBinding, SCHEDULED},
    overrides::OverridePolicy,
    propagation::{PROBLEM_ANNOTATION, PropagationPolicy},
};
use towline_control::{Failure, Key, Kind, json};

use super::{account::Account, kinds::shares};
use crate::{
    Proposal,
    propagation::{listing::Listing, policy_labels, scoped::global_kind},
};

/// Returns `None` for an object of any other kind.
pub(super) async fn explain(client: &Client, object: &Value) -> Result<Option<Account>, Failure> {
    let mut account = if is_either::<PropagationPolicy>(object) {
        let key = Key::of_json(object);
        templates_of(
            &key,
            &Listing::read(client, &Proposal::default(), Some(&key.namespace)).await?,
        )
    } else if is_either::<OverridePolicy>(object) {
        let hint = "To see which overrides each cluster's copy gets, explain the object itself.";
        Account::new(hint.into(), &[])
    } else {
        return Ok(None);
    };
    let problem = json::annotation(object, PROBLEM_ANNOTATION);
    account.add_problems(Vec::from_iter(problem.map(str::to_owned)));
    Ok(Some(account))
}

/// Whether the object is of this kind, or of its hub-wide twin.
fn is_either<K: Resource<DynamicType = ()>>(object: &Value) -> bool {
    Kind::of::<K>().is_that_of(object) || global_kind::<K>().is_that_of(object)
}

fn templates_of(policy: &Key, listing: &Listing) -> Account {
    let mut rows = Vec::new();
    for (id, binding) in &listing.bindings {
        let annotation = |key: &str| binding.annotations().get(key).map(String::as_str);
        if policy_labels::holder(&id.namespace, annotation).as_ref() == Some(policy) {
            rows.push(vec![id.to_string(), shares(binding), trouble(binding)]);
        }
    }
    let summary = format!("It is the policy in use for {} object(s).", rows.len());
    Account { rows, ..Account::new(summary, &["object", "clusters", "reason"]) }
}

/// Why it is not scheduled, or else why it is not applied.
fn trouble(binding: &ResourceBinding) -> String {
    let stated = |type_| binding.status.as_ref()?.conditions.get(type_);
    let mut conditions = [SCHEDULED, FULLY_APPLIED].into_iter().filter_map(stated);
    let failure = conditions.find(|it| it.status != ConditionStatus::True);
    failure.map(|it| it.message.clone()).unwrap_or_default()
}
