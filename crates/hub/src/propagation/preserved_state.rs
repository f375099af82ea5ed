//! Carries values from an evicted copy's status to its successor, as labels.

use std::collections::BTreeMap;

use serde_json::Value;
use towline_api::{binding::Eviction, names};
use towline_kinds::status::WHOLE;
use towline_schedule::propagation::failover;

use super::{
    binding::BindingPlan,
    interpretation,
    state_rules::{fill_in, rules},
};

pub(super) type Labels = BTreeMap<String, String>;

#[derive(Debug, thiserror::Error)]
pub(super) enum NotPreserved {
    #[error("its status there has no value at {0} to preserve")]
    Missing(String),
    #[error("the value at {0} in its status there cannot be a label's")]
    NoLabelValue(String),
}

impl BindingPlan<'_> {
    /// It reads the cluster's last report, since that cluster may be down.
    pub(super) fn state_to_preserve(&self, task: &Eviction) -> Result<Labels, NotPreserved> {
        let terms = &self.object.spec.failover;
        let for_application = terms.application.as_ref().map(|given| &given.manner);
        let manner =
            if failover::is_for_health(task) { for_application } else { terms.cluster.as_ref() };
        let rules = manner.and_then(|manner| rules(manner).ok()).unwrap_or_default().rules;
        let work = self.snapshot.works.get(&task.from_cluster).filter(|_| !rules.is_empty());
        let status = work.map_or(Value::Null, |work| {
            let (reflection, _) = interpretation::of_copy(work, self.snapshot.interpreter);
            reflection.map_or_else(
                || work.answers.get(WHOLE).unwrap_or(&work.answers).clone(),
                |it| it.status,
            )
        });
        let inherited = self.memory.preserved.get(&task.from_cluster);
        let mut labels = Labels::new();
        for rule in rules {
            let own = fill_in(&rule.json_path, &status).ok().flatten().filter(|it| !it.is_empty());
            // A copy that fails before it has any state hands on the state that it was given.
            let value = own.or_else(|| inherited?.get(&rule.alias_label_name).cloned());
            let value = value.ok_or_else(|| NotPreserved::Missing(rule.json_path.clone()))?;
            if !names::is_label_value(&value) {
                return Err(NotPreserved::NoLabelValue(rule.json_path));
            }
            labels.insert(rule.alias_label_name, value);
        }
        Ok(labels)
    }
}
