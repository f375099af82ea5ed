//! Counts a rollout's clusters in words, as a whole and by group.

use std::collections::BTreeMap;

use towline_schedule::rollout::{Stage, State};

pub(crate) const MAX_CAUSE_LINES: usize = 3;
const MAX_GROUP_LINES: usize = 12;

/// Such as `3 succeeded, 1 failed`. Each cluster comes with the word under which it is counted.
pub(crate) fn in_words(clusters: impl Iterator<Item = (State, &'static str)>) -> String {
    let mut counts = BTreeMap::<(State, &str), usize>::new();
    for (state, word) in clusters {
        let alike = match state {
            State::Failed { .. } => State::Failed { is_overdue: true },
            State::Offline { .. } => State::Offline { was_known: true },
            other => other,
        };
        *counts.entry((alike, word)).or_default() += 1;
    }
    let parts: Vec<_> = counts.iter().map(|((_, word), count)| format!("{count} {word}")).collect();
    if parts.is_empty() { "none is selected".into() } else { parts.join(", ") }
}

/// A line for each group. Of many groups, only those that are not finished are shown. Each group
/// comes with its Placement, and with what `count` needs to count its clusters.
pub(crate) fn group_lines<T>(
    mut groups: Vec<(&str, &Stage<'_>, T)>,
    count: impl Fn(&T) -> String,
) -> Vec<String> {
    let total = groups.len();
    if total > MAX_GROUP_LINES {
        groups.retain(|(_, stage, _)| stage.clusters.iter().any(|(_, it)| *it != State::Succeeded));
        groups.truncate(MAX_GROUP_LINES);
    }
    let mut lines = Vec::new();
    for (placement, stage, clusters) in &groups {
        let name = if stage.name.is_empty() { String::new() } else { format!(" ({})", stage.name) };
        lines.push(format!("  {placement} group {}{name}: {}", stage.index, count(clusters)));
    }
    if groups.len() < total {
        lines.push(format!("  and {} other groups", total - groups.len()));
    }
    lines
}
