//! Counts a rollout's clusters in words.

use std::collections::BTreeMap;

use towline_schedule::rollout::State;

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
