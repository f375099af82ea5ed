//! What Placements and propagation policies both ask of a toleration.

pub(crate) fn problem(key: &str, operator: &str, value: &str) -> Option<&'static str> {
    match operator {
        "Exists" if !value.is_empty() => Some("the operator Exists takes no value"),
        "" | "Equal" if key.is_empty() => Some("an empty key needs the operator Exists"),
        "" | "Equal" | "Exists" => None,
        _ => Some("the operator must be Equal or Exists"),
    }
}
