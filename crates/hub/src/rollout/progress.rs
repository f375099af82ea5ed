//! An application's progress as data, for `apply --wait`, `get apps` and `explain`.

use std::collections::BTreeMap;

use towline_api::{
    abridge,
    application::{self, Counts, GroupProgress, HeldClusters},
};
use towline_schedule::rollout::Stage;

use super::plan::{Hindrance, Progress};

/// With these limits, it fits into a condition's message.
const MAX_GROUPS: usize = 12;
const MAX_HELD_BYTES: usize = 20_000;
const MAX_REASON_CHARS: usize = 400;

pub(super) fn for_programs<'a, 'b>(
    progress: &'a [Progress<'b>],
    revision: u64,
) -> application::Progress {
    let stages = || progress.iter().flat_map(Progress::with_stages);
    let group = |(part, stage): (_, &'a Stage<'b>)| GroupProgress {
        name: stage.name.to_owned(),
        clusters: counts([(part, stage)].into_iter()),
    };
    let mut result = application::Progress::default();
    result.revision = revision;
    result.clusters = counts(stages());
    result.groups = stages().take(MAX_GROUPS).map(group).collect();
    result.stale = progress.iter().map(|part| part.stale).sum();
    result.held = held(progress);
    result
}

fn counts<'a, 'b: 'a>(stages: impl Iterator<Item = (&'a Progress<'b>, &'a Stage<'b>)>) -> Counts {
    let mut counts = Counts::new();
    for (part, stage) in stages {
        for (cluster, state) in &stage.clusters {
            *counts.entry(part.word(cluster, *state).to_owned()).or_default() += 1;
        }
    }
    counts
}

/// Failures come first, so that the limit leaves them in.
fn held(progress: &[Progress<'_>]) -> Vec<HeldClusters> {
    let mut by_reason = BTreeMap::<_, Vec<&str>>::new();
    for (cluster, hindrance) in progress.iter().flat_map(|part| &part.hindered) {
        let (is_waiting, reason) = match hindrance {
            Hindrance::Unwritable(why) | Hindrance::Unmet(why) => (false, why.clone()),
            Hindrance::NotReady(why) => (true, format!("It waits for {why}")),
            Hindrance::NotAccepted | Hindrance::NotJoined | Hindrance::SetAside(_) => continue,
        };
        by_reason
            .entry((is_waiting, abridge(&reason, MAX_REASON_CHARS)))
            .or_default()
            .push(cluster);
    }
    let mut bytes = 0;
    let mut held = Vec::new();
    for ((is_waiting, reason), clusters) in by_reason {
        let mut entry = HeldClusters { reason, has_failed: !is_waiting, clusters: Vec::new() };
        bytes += serde_json::json!(entry).to_string().len();
        for cluster in clusters {
            bytes += cluster.len() + r#""","#.len();
            if bytes < MAX_HELD_BYTES {
                entry.clusters.push(cluster.to_owned());
            }
        }
        held.extend((!entry.clusters.is_empty()).then_some(entry));
    }
    held
}
