//! Names clusters in a message, however many there are.

use std::collections::BTreeSet;

use towline_api::words::some_of;

const MAX_NAMED: usize = 5;

/// Nothing for no cluster.
pub(crate) fn describe<'a>(clusters: impl IntoIterator<Item = &'a String>) -> Option<String> {
    let all: BTreeSet<_> = clusters.into_iter().map(String::as_str).collect();
    (!all.is_empty()).then(|| some_of(&Vec::from_iter(all), MAX_NAMED))
}

/// Nothing if the two are the same.
pub(crate) fn describe_change(
    before: &BTreeSet<String>,
    after: &BTreeSet<String>,
) -> Option<String> {
    match (describe(after.difference(before)), describe(before.difference(after))) {
        (None, None) => None,
        (Some(added), None) => Some(format!("Added {added}.")),
        (None, Some(removed)) => Some(format!("Removed {removed}.")),
        (Some(added), Some(removed)) => Some(format!("Added {added}. Removed {removed}.")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_names_a_few_clusters_and_counts_the_rest() {
        let set = |names: &str| names.chars().map(String::from).collect();
        for (before, after, expected) in [
            ("ab", "ab", None),
            ("ab", "bc", Some("Added c. Removed a.")),
            ("", "abcdefg", Some("Added a, b, c, d, e and 2 more.")),
        ] {
            assert_eq!(describe_change(&set(before), &set(after)).as_deref(), expected);
        }
    }
}
