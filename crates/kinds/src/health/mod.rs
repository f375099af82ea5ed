//! Whether an object does its job. The agent judges each object here, and the hub and the command
//! line read that verdict from the work's status.

pub mod cel;
pub(crate) mod conventions;
pub mod pods;
pub(crate) mod resources;
#[cfg(test)]
mod tests;
pub(crate) mod workloads;

use std::fmt;

use serde_json::Value;
use towline_api::{Condition, ConditionStatus, abridge};

use crate::Kind;

/// The type of the condition that carries a verdict, on one manifest of a work.
pub const CONDITION: &str = "towline.dev/Healthy";
const MAX_REASON_CHARS: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Healthy,
    /// It may turn healthy with no help.
    Progressing,
    Failed,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    pub state: State,
    /// Sentences for people. They hold no counts, since each change of them is a write to the hub.
    pub reason: String,
    /// It does its job meanwhile, as a Deployment does in a rolling update.
    pub is_serving: bool,
}

impl Health {
    /// Nothing for an object that has no health to speak of, such as a ConfigMap.
    pub fn of(object: &Value) -> Option<Self> {
        (Kind::of(object).health)(object)
    }

    pub fn new(state: State, reason: &str) -> Self {
        let reason = abridge(reason, MAX_REASON_CHARS);
        Self { state, reason, is_serving: state == State::Healthy }
    }

    pub(crate) fn healthy(reason: &str) -> Option<Self> {
        Some(Self::new(State::Healthy, reason))
    }

    pub(crate) fn progressing(reason: &str, is_serving: bool) -> Option<Self> {
        Some(Self { is_serving, ..Self::new(State::Progressing, reason) })
    }

    pub(crate) fn failed(reason: &str) -> Option<Self> {
        Some(Self::new(State::Failed, reason))
    }

    pub fn condition(&self) -> Condition {
        let (status, word) = match self.state {
            State::Healthy => (ConditionStatus::True, "Healthy"),
            State::Progressing if self.is_serving => {
                (ConditionStatus::Unknown, "ProgressingWhileServing")
            }
            State::Progressing => (ConditionStatus::Unknown, "Progressing"),
            State::Failed => (ConditionStatus::False, "Failed"),
            State::Unknown => (ConditionStatus::Unknown, "Unknown"),
        };
        Condition::new(CONDITION, status, word, &self.reason)
    }

    /// The reverse of [`Self::condition`], from that condition's reason and message.
    pub fn from_condition(word: &str, message: &str) -> Self {
        let state = match word {
            "Healthy" => State::Healthy,
            "Progressing" | "ProgressingWhileServing" => State::Progressing,
            "Failed" => State::Failed,
            _ => State::Unknown,
        };
        let is_serving = matches!(word, "Healthy" | "ProgressingWhileServing");
        Self { is_serving, ..Self::new(state, message) }
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.state, self.reason)
    }
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Null if the object lacks it.
pub(crate) fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    let conditions = items(&object["status"]["conditions"]);
    conditions.iter().find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}

pub(crate) fn is_true(object: &Value, type_: &str) -> bool {
    condition(object, type_)["status"] == "True"
}

/// The `reason` and `message` of a condition or a container's state, or else `otherwise`.
pub(crate) fn words(holder: &Value, otherwise: &str) -> String {
    let given =
        ["reason", "message"].map(|field| holder[field].as_str().unwrap_or_default().trim());
    match given {
        ["", ""] => otherwise.to_owned(),
        ["", only] | [only, ""] => only.to_owned(),
        [reason, message] => format!("{reason}: {message}"),
    }
}
