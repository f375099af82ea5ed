//! Something that needs attention. Clusters that share a cause share one entry.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::{cluster::Cluster, tone::Tone};
use crate::words::some_of;

/// A join, a removal or an update that has taken less than this is simply in progress.
const OVERDUE_AFTER: SignedDuration = SignedDuration::from_mins(1);
pub(super) const MAX_NAMED_CLUSTERS: usize = 3;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Trouble {
    pub severity: Tone,
    pub since: Option<Timestamp>,
    pub text: String,
    /// What to do next.
    pub advice: String,
    pub subject: Subject,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Subject {
    Hub,
    Clusters(Vec<String>),
    Rollout(String),
    Placement(String),
    Binding(String),
}

impl Trouble {
    /// `text` is given the names of the first few clusters.
    pub(super) fn about_clusters(
        clusters: &[&Cluster],
        severity: Tone,
        advice: String,
        text: impl FnOnce(String) -> String,
    ) -> Self {
        let mut names: Vec<_> = clusters.iter().map(|cluster| cluster.name.clone()).collect();
        names.sort();
        Self {
            severity,
            since: clusters.iter().filter_map(|cluster| cluster.since).min(),
            text: text(some_of(&names, MAX_NAMED_CLUSTERS)),
            advice,
            subject: Subject::Clusters(names),
        }
    }
}

pub(super) fn is_overdue(since: Option<Timestamp>, now: Timestamp) -> bool {
    since.is_some_and(|since| now.duration_since(since) > OVERDUE_AFTER)
}
