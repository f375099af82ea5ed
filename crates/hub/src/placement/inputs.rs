//! What the scheduler is told besides the clusters, by the hub and by `explain` alike.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use serde_json::Value;
use towline_api::placement::Scores;
use towline_schedule::placement::Surroundings;

use super::{expressions::Answers, usage::Usage};

pub(super) fn read_scores(mut object: Value) -> Option<Scores> {
    let stated: Option<Scores> = serde_json::from_value(object["status"].take()).ok()?;
    Some(Scores { conditions: Default::default(), ..stated.unwrap_or_default() })
}

pub(super) struct Inputs<'a> {
    pub(super) selected: &'a BTreeSet<String>,
    pub(super) held: BTreeSet<&'a str>,
    /// Those that are back from a hold, while their add-ons have yet to report.
    pub(super) awaited: BTreeSet<&'a str>,
    pub(super) usage: &'a Usage,
    /// By cluster and resource.
    pub(super) scores: HashMap<(&'a str, &'a str), Arc<Scores>>,
    pub(super) answers: &'a Answers,
}

impl Surroundings for Inputs<'_> {
    fn is_selected(&self, cluster: &str) -> bool {
        self.selected.contains(cluster)
    }

    fn is_held(&self, cluster: &str) -> bool {
        self.held.contains(cluster)
    }

    fn awaits_addons(&self, cluster: &str) -> bool {
        self.held.contains(cluster) || self.awaited.contains(cluster)
    }

    fn others_using(&self, cluster: &str) -> u32 {
        self.usage.by_others(cluster, self.selected)
    }

    fn most_used(&self) -> u32 {
        self.usage.most_by_others(self.selected)
    }

    fn scores<'a>(&'a self, cluster: &'a str, resource: &'a str) -> Option<&'a Scores> {
        let scores: &HashMap<(&str, &str), _> = &self.scores;
        scores.get(&(cluster, resource)).map(|scores| &**scores)
    }

    fn meets_expressions(&self, cluster: &str, predicate: usize) -> bool {
        self.answers.hold(cluster, predicate)
    }
}
