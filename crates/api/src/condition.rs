//! Status conditions, in the form that Kubernetes uses.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Time, abridge};

/// On a ManagedCluster: whether its agent has a tunnel to the hub.
pub const TUNNEL: &str = "towline.dev/Tunnel";
/// A server's error can quote a whole manifest, and a work has a condition for each of them.
const MAX_MESSAGE_CHARS: usize = 2048;

/// One aspect of an object's state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The aspect that this condition describes.
    #[serde(rename = "type")]
    #[schemars(length(max = 316))]
    pub type_: String,
    pub status: ConditionStatus,
    /// The cause, as one word for programs.
    #[schemars(length(min = 1, max = 1024))]
    pub reason: String,
    /// The cause, for people.
    #[schemars(length(max = 32768))]
    pub message: String,
    /// When the status last changed.
    pub last_transition_time: Time,
    /// The generation of the spec that was judged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

impl From<bool> for ConditionStatus {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

impl Condition {
    /// A condition with no time yet: [`Conditions::set`] gives it one.
    pub fn new(
        type_: &str,
        status: impl Into<ConditionStatus>,
        reason: &str,
        message: impl AsRef<str>,
    ) -> Self {
        Self {
            type_: type_.to_owned(),
            status: status.into(),
            reason: reason.to_owned(),
            message: abridge(message.as_ref(), MAX_MESSAGE_CHARS),
            last_transition_time: Time::default(),
            observed_generation: None,
        }
    }

    /// Whether this is one of Towline's own conditions on a cluster or a work, and says that something
    /// is wrong. All but that of the tunnel are there only while something is.
    pub fn is_own_warning(&self) -> bool {
        match &*self.type_ {
            TUNNEL => self.status != ConditionStatus::True,
            other => other.starts_with("towline.dev/"),
        }
    }

    pub fn at_generation(self, observed_generation: Option<i64>) -> Self {
        Self { observed_generation, ..self }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    pub fn get(&self, type_: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.type_ == type_)
    }

    pub fn status(&self, type_: &str) -> Option<ConditionStatus> {
        self.get(type_).map(|condition| condition.status)
    }

    pub fn is_true(&self, type_: &str) -> bool {
        self.status(type_) == Some(ConditionStatus::True)
    }

    /// Adds or replaces a condition. Its time moves only when its status does.
    pub fn set(&mut self, mut condition: Condition, now: Timestamp) {
        condition.last_transition_time = match self.get(&condition.type_) {
            Some(old) if old.status == condition.status => old.last_transition_time.clone(),
            _ => now.into(),
        };
        match self.0.iter_mut().find(|old| old.type_ == condition.type_) {
            Some(old) => *old = condition,
            None => self.0.push(condition),
        }
    }

    /// Sets the condition to true if there is a message, and removes it if there is none.
    pub fn flag(&mut self, type_: &str, reason: &str, message: Option<String>, now: Timestamp) {
        match message {
            Some(message) => self.set(Condition::new(type_, true, reason, message), now),
            None => self.retain(|condition| condition.type_ != type_),
        }
    }

    pub fn retain(&mut self, keep: impl FnMut(&Condition) -> bool) {
        self.0.retain(keep);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Condition> {
        self.0.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_moves_only_with_the_status() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut conditions = Conditions::default();
        let mut set = |status, reason, second| {
            conditions.set(Condition::new("Ready", status, reason, ""), at(second));
            let ready = conditions.get("Ready").unwrap();
            (ready.reason.clone(), ready.last_transition_time.timestamp().unwrap())
        };
        assert_eq!(set(true, "A", 1), ("A".into(), at(1)));
        assert_eq!(set(true, "B", 2), ("B".into(), at(1)));
        assert_eq!(set(false, "C", 3), ("C".into(), at(3)));
    }

    #[test]
    fn a_long_message_keeps_both_ends() {
        assert_eq!(abridge(&format!("ab{}yz", "é".repeat(40_000)), 11), "abé ... éyz");
        assert_eq!(abridge("short", 11), "short");
    }
}
