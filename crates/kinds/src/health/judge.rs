use serde_json::Value;

use super::Health;
use crate::{Kind, third_party::Rule};

impl Health {
    /// Judges an object by the rule for its kind. Returns `None` for one that has no health to
    /// speak of, such as a ConfigMap.
    pub fn of(object: &Value) -> Option<Self> {
        Rule::of(object).map_or(Kind::of(object).health, |rule| rule.health)(object)
    }
}
