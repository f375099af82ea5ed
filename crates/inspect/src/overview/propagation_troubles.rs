//! Finds bindings that make no progress, and policies, autoscalers and the like that don't work.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use towline_api::{
    Condition, ConditionStatus,
    autoscaling::{SCALING_DISABLED, SCALING_LIMITED},
    binding::{
        DESCHEDULING_HELD, EVICTION_HELD, NOT_INTERPRETED, NOT_SENT, SCHEDULED, SCRIPT_FAILED,
    },
    propagation::PROBLEM_ANNOTATION,
};
use towline_control::{Key, json};

use super::{
    snapshot::Snapshot,
    tone::Tone,
    trouble::{Subject, Trouble, is_overdue},
};

/// What is wrong with one object.
#[derive(Debug, PartialEq)]
pub(super) struct Problem {
    text: String,
    since: Option<Timestamp>,
    /// It is usual for a moment, as while the first readings or endpoints are on their way.
    may_pass: bool,
    /// It is set for a binding.
    binding: Option<Key>,
    /// The arguments of `towline explain`.
    explained: String,
    /// The arguments of `kubectl describe`.
    described: String,
}

impl Problem {
    pub(super) fn of_binding(binding: &Value) -> Option<Self> {
        let key = Key::of_json(binding);
        let problems = conditions(binding).filter_map(|condition| {
            let (state, may_pass) = match &*condition.type_ {
                SCHEDULED if condition.status == ConditionStatus::False => {
                    (" is not scheduled", false)
                }
                NOT_SENT => ("", false),
                NOT_INTERPRETED if condition.reason == SCRIPT_FAILED => ("", false),
                EVICTION_HELD => (" has not failed over", true),
                DESCHEDULING_HELD => (" has replicas that no node takes", true),
                _ => return None,
            };
            Some((may_pass, state, condition))
        });
        let (may_pass, state, condition) = problems.min_by_key(|(may_pass, ..)| *may_pass)?;
        let bound = |field: &str| binding["spec"]["resource"][field].as_str().unwrap_or_default();
        let group = bound("apiVersion").split_once('/').map_or("", |(group, _)| group);
        Some(Self {
            text: format!("Binding {key}{state}: {}", condition.message),
            since: condition.last_transition_time.timestamp(),
            explained: arguments(bound("kind"), group, &Key::new(&key.namespace, bound("name"))),
            described: arguments(kind_of(binding), "", &key),
            binding: Some(key),
            may_pass,
        })
    }

    /// For a policy or an interpreter, which has no status, and for an autoscaler, a quota or a
    /// shared Service.
    pub(super) fn of_resource(object: &Value) -> Option<Self> {
        let is_failure = |it: &Condition| {
            it.status == ConditionStatus::False
                && it.type_ != SCALING_LIMITED
                && it.reason != SCALING_DISABLED
        };
        let (message, since) = match json::annotation(object, PROBLEM_ANNOTATION) {
            Some(problem) => (format!("{problem}."), None),
            None => {
                let failure = conditions(object).find(is_failure)?;
                (failure.message, failure.last_transition_time.timestamp())
            }
        };
        let key = Key::of_json(object);
        let named = arguments(kind_of(object), "", &key);
        Some(Self {
            text: format!("{} {key}: {message}", kind_of(object)),
            may_pass: since.is_some(),
            binding: None,
            explained: named.clone(),
            described: named,
            since,
        })
    }

    fn to_trouble(&self, snapshot: &Snapshot) -> Trouble {
        // `explain` reads the whole hub, which a team may not.
        let advice = if snapshot.lacks_works {
            format!("kubectl describe {}", self.described)
        } else {
            format!("towline explain {}", self.explained)
        };
        // A trouble of the hub would be shown with every cluster, and these concern none in particular.
        let subject = match &self.binding {
            Some(key) => Subject::Binding(key.to_string()),
            None => Subject::Clusters(Vec::new()),
        };
        let text = self.text.clone();
        Trouble { severity: Tone::Warning, since: self.since, text, advice, subject }
    }
}

pub(super) fn find(snapshot: &Snapshot, now: Timestamp) -> Vec<Trouble> {
    let problems = snapshot.propagation_problems.iter();
    let lasting = problems.filter(|it| !it.may_pass || is_overdue(it.since, now));
    lasting.map(|problem| problem.to_trouble(snapshot)).collect()
}

fn kind_of(object: &Value) -> &str {
    object["kind"].as_str().unwrap_or_default()
}

fn conditions(object: &Value) -> impl Iterator<Item = Condition> {
    let stored = json::items(&object["status"]["conditions"]).iter();
    stored.filter_map(|condition| Condition::deserialize(condition).ok())
}

/// The name of a Role, for one, may hold any character, so it is quoted for a shell.
fn arguments(kind: &str, group: &str, key: &Key) -> String {
    let separator = if group.is_empty() { "" } else { "." };
    let object = format!("{}{separator}{group}/{}", kind.to_lowercase(), key.name);
    let object = shlex::try_quote(&object).unwrap_or_default();
    match &*key.namespace {
        "" => object.into_owned(),
        namespace => format!("{object} -n {namespace}"),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;

    /// Each condition is a type, a status and a reason, which is also its message.
    fn stating(conditions: &[(&str, &str, &str)]) -> Value {
        let stored = conditions.iter().map(|(type_, status, reason)| {
            json!({"type": type_, "status": status, "reason": reason, "message": reason, "lastTransitionTime": Timestamp::UNIX_EPOCH.to_string()})
        });
        json!({"metadata": {"namespace": "site", "name": "it"}, "status": {"conditions": stored.collect::<Value>()}})
    }

    fn shown(problem: Option<Problem>, age_in_seconds: i64) -> Option<Trouble> {
        let propagation_problems = Vec::from_iter(problem.map(Arc::new));
        let snapshot = Snapshot { propagation_problems, ..Snapshot::default() };
        find(&snapshot, Timestamp::from_second(age_in_seconds).unwrap()).pop()
    }

    #[test]
    fn a_failed_script_shows_at_once_and_a_held_failover_when_it_lasts() {
        let held = (EVICTION_HELD, "True", "Waiting");
        let failed = (NOT_INTERPRETED, "True", SCRIPT_FAILED);
        for (conditions, age, expected) in [
            (&[(SCHEDULED, "True", "Success")][..], 99, None),
            (&[(NOT_INTERPRETED, "True", "AgentRunsNoScripts")], 99, None),
            (&[held], 1, None),
            (&[held], 99, Some("Binding site/it has not failed over: Waiting")),
            (&[held, failed], 1, Some("Binding site/it: ScriptFailed")),
        ] {
            let problem = Problem::of_binding(&stating(conditions));
            assert_eq!(shown(problem, age).map(|it| it.text).as_deref(), expected);
        }
    }

    #[test]
    fn an_autoscaler_within_its_bounds_or_at_zero_is_no_trouble() {
        for (condition, expected) in [
            ((SCALING_LIMITED, "False", "DesiredWithinRange"), None),
            (("ScalingActive", "False", SCALING_DISABLED), None),
            (("ScalingActive", "False", "NoMetric"), Some("FederatedHPA site/it: NoMetric")),
        ] {
            let mut autoscaler = stating(&[condition]);
            autoscaler["kind"] = "FederatedHPA".into();
            let problem = Problem::of_resource(&autoscaler);
            assert_eq!(shown(problem, 99).map(|it| it.text).as_deref(), expected);
        }
    }

    #[test]
    fn the_advice_names_the_bound_object_as_one_word_of_a_shell() {
        let mut binding = stating(&[(SCHEDULED, "False", "NoClusterFit")]);
        binding["spec"]["resource"] =
            json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "name": "a $(b)"});
        let problem = Problem::of_binding(&binding);
        assert_eq!(
            shown(problem, 0).unwrap().advice,
            "towline explain 'role.rbac.authorization.k8s.io/a $(b)' -n site"
        );
    }
}
