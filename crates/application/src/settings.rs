//! The annotations that switch a rollout's features on.

use kube::ResourceExt;
use serde_json::json;
use towline_api::{
    application::{
        DEPENDS_ON_ANNOTATION, OVERRIDES_ANNOTATION, PLACEMENT_ANNOTATION, Progress,
        SUBSTITUTE_ANNOTATION,
    },
    replica_set::ManifestWorkReplicaSet,
};
use towline_control::json;

use crate::limits::{MAX_NAMES, OverLimit};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub substitutes: bool,
    pub overrides: Vec<String>,
    pub depends_on: Vec<String>,
    /// The spec of the Placement that the hub keeps for it, as JSON.
    pub placement: Option<String>,
}

impl Settings {
    pub fn of(rollout: &ManifestWorkReplicaSet) -> Self {
        let annotation = |key| rollout.annotations().get(key);
        let names = |key| {
            let names = annotation(key).into_iter().flat_map(|list| list.split(','));
            let names = names.map(str::trim).filter(|name| !name.is_empty());
            // One more than the limit is enough for `check` to refuse it.
            names.take(MAX_NAMES + 1).map(str::to_owned).collect()
        };
        Self {
            substitutes: annotation(SUBSTITUTE_ANNOTATION).is_some_and(|value| value == "true"),
            overrides: names(OVERRIDES_ANNOTATION),
            depends_on: names(DEPENDS_ON_ANNOTATION),
            placement: annotation(PLACEMENT_ANNOTATION).cloned(),
        }
    }

    pub fn check(&self) -> Result<(), OverLimit> {
        let longest = self.overrides.len().max(self.depends_on.len());
        if longest > MAX_NAMES { Err(OverLimit::Names) } else { Ok(()) }
    }

    /// Each annotation, with nothing for one that is not to be set.
    pub fn annotations(&self) -> [(&'static str, Option<String>); 4] {
        let list = |names: &[String]| (!names.is_empty()).then(|| names.join(","));
        [
            (SUBSTITUTE_ANNOTATION, self.substitutes.then(|| "true".into())),
            (OVERRIDES_ANNOTATION, list(&self.overrides)),
            (DEPENDS_ON_ANNOTATION, list(&self.depends_on)),
            (PLACEMENT_ANNOTATION, self.placement.clone()),
        ]
    }

    pub fn digest(&self) -> String {
        json::digest(&json!(self.annotations()))
    }
}

/// False while the status is about other settings. A change of them makes no new generation.
pub fn are_observed(rollout: &ManifestWorkReplicaSet) -> bool {
    let progress = rollout.status.as_ref().and_then(Progress::of);
    progress.is_none_or(|progress| progress.settings == Settings::of(rollout).digest())
}

/// The names along a circle of dependencies from `name` back to itself, if there is one.
pub fn find_cycle(
    name: &str,
    dependencies_of: impl Fn(&str) -> Vec<String>,
) -> Option<Vec<String>> {
    let mut visited = std::collections::HashSet::new();
    let mut paths = vec![vec![name.to_owned()]];
    while let Some(path) = paths.pop() {
        for next in dependencies_of(path.last()?) {
            let longer = [&path[..], std::slice::from_ref(&next)].concat();
            if next == name {
                return Some(longer);
            }
            if visited.insert(next) {
                paths.push(longer);
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_circle_through_the_rollout_itself_is_its_cycle() {
        for (edges, expected) in
            [("aa", "aa"), ("ab bc ca", "abca"), ("ab bc cb", ""), ("ab ac bd cd", "")]
        {
            let dependencies_of = |name: &str| {
                edges
                    .split(' ')
                    .filter_map(|edge| edge.strip_prefix(name))
                    .map(str::to_owned)
                    .collect()
            };
            assert_eq!(find_cycle("a", dependencies_of).unwrap_or_default().concat(), expected);
        }
    }
}
