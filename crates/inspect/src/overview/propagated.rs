//! What an overview keeps of a binding, or of a policy, an autoscaler or the like.

use jiff::Timestamp;
use serde_json::Value;
use towline_api::{
    binding::{EVICTION_HELD, Eviction, Health, ResourceBinding},
    interpreter::TypeName,
};
use towline_control::{Key, json};

use super::{propagation_problem::Problem, tone::Tone};
use crate::words::{count, some_of};

const MAX_NAMED_SELECTORS: usize = 4;

#[derive(Debug, PartialEq)]
pub(crate) struct Propagated {
    pub(crate) kind: String,
    pub(crate) key: Key,
    /// For a binding the object that it binds, and else the object itself.
    pub(crate) subject: (TypeName, Key),
    pub(crate) problem: Option<Problem>,
    /// What it does, in a few words.
    pub(crate) summary: String,
    pub(crate) binding: Option<Binding>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Binding {
    pub(crate) policy: Option<Key>,
    /// The name of its work on each cluster.
    pub(crate) work: String,
    pub(crate) copies: Vec<ClusterCopy>,
    pub(crate) evictions: Vec<Eviction>,
    /// Since when a failover has been due without beginning, and why.
    pub(crate) held_failover: Option<(Option<Timestamp>, String)>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct ClusterCopy {
    pub(crate) cluster: String,
    /// It is 0 for a kind without replicas.
    pub(crate) replicas: i32,
    pub(crate) is_applied: bool,
    pub(crate) health: Health,
    /// Why it is not applied.
    pub(crate) message: String,
}

impl Propagated {
    pub(super) fn of_binding(object: Value) -> Option<Self> {
        let key = Key::of_json(&object);
        let bound = &object["spec"]["resource"];
        let bound_key = Key::new(&key.namespace, bound["name"].as_str().unwrap_or_default());
        let bound_kind = TypeName::of(bound);
        Some(Self {
            kind: text(&object["kind"]).into(),
            problem: Problem::of_binding(&object),
            summary: format!("{} {bound_key}", bound_kind.kind),
            subject: (bound_kind, bound_key),
            binding: towline_control::typed(object).ok().map(Binding::of),
            key,
        })
    }

    pub(super) fn of_resource(object: Value) -> Option<Self> {
        let key = Key::of_json(&object);
        Some(Self {
            kind: text(&object["kind"]).into(),
            problem: Problem::of_resource(&object),
            summary: summary(&object),
            subject: (TypeName::of(&object), key.clone()),
            binding: None,
            key,
        })
    }
}

impl Binding {
    fn of(binding: ResourceBinding) -> Self {
        let policy = towline_hub::policy_of_binding(&binding);
        let work = towline_hub::work_of_binding(&binding);
        let status = binding.status.unwrap_or_default();
        let copy = |cluster: String| ClusterCopy {
            cluster,
            replicas: 0,
            is_applied: false,
            health: Health::Unknown,
            message: String::new(),
        };
        let mut copies = std::collections::BTreeMap::new();
        for target in binding.spec.clusters {
            let assigned = ClusterCopy { replicas: target.replicas, ..copy(target.name.clone()) };
            copies.insert(target.name, assigned);
        }
        for stated in status.aggregated_status {
            let known = copies.entry(stated.cluster_name).or_insert_with_key(|it| copy(it.clone()));
            known.is_applied = stated.applied;
            known.health = stated.health;
            known.message = stated.applied_message;
        }
        let held = status.conditions.get(EVICTION_HELD);
        Self {
            copies: copies.into_values().collect(),
            evictions: binding.spec.graceful_eviction_tasks,
            held_failover: held.map(|it| (it.last_transition_time.timestamp(), it.message.clone())),
            policy,
            work,
        }
    }
}

impl ClusterCopy {
    /// A cluster that is not reporting makes its last report worthless.
    pub(crate) fn state(&self, is_reporting: bool) -> (Tone, &'static str) {
        copy_state(self.is_applied, self.health, is_reporting)
    }
}

pub(crate) fn copy_state(
    is_applied: bool,
    health: Health,
    is_reporting: bool,
) -> (Tone, &'static str) {
    match health {
        _ if !is_reporting => (Tone::Warning, "Stale"),
        _ if !is_applied => (Tone::Warning, "Not applied"),
        Health::Healthy => (Tone::Good, "Healthy"),
        Health::Unhealthy => (Tone::Bad, "Unhealthy"),
        Health::Unknown => (Tone::Quiet, "Applied"),
    }
}

fn summary(object: &Value) -> String {
    let spec = &object["spec"];
    let status = &object["status"];
    match text(&object["kind"]) {
        "FederatedHPA" => format!(
            "{} has {} replicas, and may have {} to {}.",
            kind_and_name(&spec["scaleTargetRef"]),
            status["currentReplicas"]
                .as_i64()
                .map_or("an unknown number of".into(), |it| it.to_string()),
            spec["minReplicas"].as_i64().unwrap_or(1),
            spec["maxReplicas"]
        ),
        "CronFederatedHPA" => {
            let rules = count(json::items(&spec["rules"]).len(), "rule");
            format!("It scales {} by {rules}.", kind_and_name(&spec["scaleTargetRef"]))
        }
        "FederatedResourceQuota" => {
            let amount = |it: &Value| it.as_str().map_or_else(|| it.to_string(), str::to_owned);
            let used = |(name, limit): (&String, &Value)| match status["overallUsed"].get(name) {
                Some(used) => format!("{} of {} {name}", amount(used), amount(limit)),
                None => format!("at most {} {name}", amount(limit)),
            };
            let limits = spec["overall"].as_object().into_iter().flatten();
            format!("Its namespace uses {}.", Vec::from_iter(limits.map(used)).join(", "))
        }
        "ResourceInterpreterCustomization" => {
            format!("It has scripts for {}.", text(&spec["target"]["kind"]))
        }
        kind if kind.ends_with("PropagationPolicy") || kind.ends_with("OverridePolicy") => {
            let selectors = json::items(&spec["resourceSelectors"]).iter().map(kind_and_name);
            match &Vec::from_iter(selectors)[..] {
                [] => "It selects every object.".into(),
                selected => format!("It selects {}.", some_of(selected, MAX_NAMED_SELECTORS)),
            }
        }
        _ => String::new(),
    }
}

fn kind_and_name(reference: &Value) -> String {
    format!("{} {}", text(&reference["kind"]), text(&reference["name"])).trim_end().to_owned()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
