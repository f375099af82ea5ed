//! Reads what is wrong with a binding, or with a policy, an autoscaler or the like.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use towline_api::{
    Condition, ConditionStatus,
    autoscaling::{SCALING_DISABLED, SCALING_LIMITED},
    binding::{DESCHEDULING_HELD, EVICTION_HELD, NOT_SENT, SCHEDULED, SCRIPT_FAILED},
    interpreter::TypeName,
    propagation::PROBLEM_ANNOTATION,
};
use towline_control::{Key, json};

use crate::words::quoted;

/// What is wrong with one object.
#[derive(Debug, PartialEq)]
pub(crate) struct Problem {
    pub(crate) text: String,
    pub(crate) since: Option<Timestamp>,
    /// It often clears by itself, as when the first readings arrive, so it is shown only once it lasts.
    pub(super) may_be_transient: bool,
    /// It is set for a binding.
    pub(super) binding: Option<Key>,
    /// For `towline explain`.
    explain_arguments: String,
    /// For `kubectl describe`.
    describe_arguments: String,
}

impl Problem {
    /// `explain` reads the whole hub, which someone who may read no work may not.
    pub(crate) fn command(&self, lacks_works: bool) -> String {
        if lacks_works {
            format!("kubectl describe {}", self.describe_arguments)
        } else {
            format!("towline explain {}", self.explain_arguments)
        }
    }

    pub(super) fn of_binding(binding: &Value) -> Option<Self> {
        let key = Key::of_json(binding);
        let problems = conditions(binding).filter_map(|condition| {
            let (state, may_be_transient) = match &*condition.type_ {
                SCHEDULED if condition.status == ConditionStatus::False => {
                    (" is not scheduled", false)
                }
                NOT_SENT => ("", false),
                _ if condition.reason == SCRIPT_FAILED => ("", false),
                EVICTION_HELD => (" has not failed over", true),
                DESCHEDULING_HELD => (" has replicas that no node takes", true),
                _ => return None,
            };
            Some((may_be_transient, state, condition))
        });
        let (may_be_transient, state, condition) =
            problems.min_by_key(|(may_be_transient, ..)| *may_be_transient)?;
        let bound = &binding["spec"]["resource"];
        let bound_kind = TypeName::of(bound);
        let (group, _) = bound_kind.group_and_version();
        let bound_key = Key::new(&key.namespace, bound["name"].as_str().unwrap_or_default());
        Some(Self {
            text: format!("Binding {key}{state}: {}", condition.message),
            since: condition.last_transition_time.timestamp(),
            explain_arguments: arguments(&bound_kind.kind, group, &bound_key),
            describe_arguments: arguments(kind_of(binding), "", &key),
            binding: Some(key),
            may_be_transient,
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
            may_be_transient: since.is_some(),
            binding: None,
            explain_arguments: named.clone(),
            describe_arguments: named,
            since,
        })
    }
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
    let object = quoted(&format!("{}{separator}{group}/{}", kind.to_lowercase(), key.name));
    match &*key.namespace {
        "" => object,
        namespace => format!("{object} -n {namespace}"),
    }
}
