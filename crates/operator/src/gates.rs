//! OCM's feature gates, sorted by what they mean to Towline.

use towline_api::{
    Condition,
    operator::{FeatureGate, GateMode, VALID_FEATURE_GATES},
};

/// The gates of one component, as names with spaces between them.
pub(crate) struct Known {
    pub(crate) field: &'static str,
    pub(crate) switchable: &'static str,
    pub(crate) always_on: &'static str,
    pub(crate) never_on: &'static str,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Gates {
    switched: Vec<(String, bool)>,
    unknown: Vec<String>,
    /// Those that ask for what we cannot do.
    pub(crate) ignored: Vec<String>,
}

impl Gates {
    pub(crate) fn sort<const N: usize>(components: [(Known, &[FeatureGate]); N]) -> Self {
        let mut gates = Self::default();
        for (known, given) in components {
            for FeatureGate { feature, mode } in given {
                let (is_in, is_on) = (
                    |names: &str| names.split_whitespace().any(|name| name == feature),
                    *mode == GateMode::Enable,
                );
                if is_in(known.switchable) {
                    gates.switched.push((feature.clone(), is_on));
                } else if !is_in(known.always_on) && !is_in(known.never_on) {
                    gates.unknown.push(format!("{feature} in {}", known.field));
                } else if is_on != is_in(known.always_on) {
                    let why = if is_on { "not supported" } else { "always on" };
                    gates.ignored.push(format!("feature gate {feature} ({why})"));
                }
            }
        }
        gates
    }

    /// The last word on a switchable gate.
    pub(crate) fn get(&self, name: &str) -> Option<bool> {
        self.switched.iter().rfind(|(feature, _)| feature == name).map(|(_, is_on)| *is_on)
    }

    pub(crate) fn condition(&self) -> Condition {
        match self.unknown.join(", ").as_str() {
            "" => Condition::new(
                VALID_FEATURE_GATES,
                true,
                "FeatureGatesAllValid",
                "Every feature gate is known.",
            ),
            names => Condition::new(
                VALID_FEATURE_GATES,
                false,
                "InvalidFeatureGatesExisting",
                format!("There is no such feature gate: {names}."),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gate_is_followed_named_as_ignored_or_unknown() {
        let known =
            Known { field: "work", switchable: "A", always_on: "On Also", never_on: "Off Too" };
        let given = [
            ("A", true),
            ("A", false),
            ("On", false),
            ("Also", true),
            ("Off", true),
            ("Too", false),
            ("Typo", true),
        ]
        .map(|(name, is_on)| FeatureGate {
            feature: name.into(),
            mode: if is_on { GateMode::Enable } else { GateMode::Disable },
        });
        let gates = Gates::sort([(known, &given[..])]);
        assert_eq!((gates.get("A"), gates.get("On")), (Some(false), None));
        assert_eq!(
            gates.ignored,
            ["feature gate On (always on)", "feature gate Off (not supported)"]
        );
        assert_eq!(gates.condition().message, "There is no such feature gate: Typo in work.");
    }
}
