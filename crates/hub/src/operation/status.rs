//! An operation's status. It is also the record of the clusters that are done.

use std::collections::BTreeMap;

use towline_api::{
    abridge,
    operation::{ClustersInState, OperationPhase, OperationStatus},
};
use towline_control::events::Event;

use super::plan::Plan;

/// A cluster chooses its own message, so their number and length are bounded.
const MAX_MESSAGES: usize = 200;
const MAX_MESSAGE_CHARS: usize = 800;

pub(super) fn of(plan: &Plan<'_>) -> OperationStatus {
    let mut status = plan.operation.status.clone().unwrap_or_default();
    status.phase = plan.phase;
    status.reason.clone_from(&plan.reason);
    // An operation that cannot be read keeps its record.
    if plan.clusters.is_empty() {
        return status;
    }

    let mut groups = BTreeMap::<_, Vec<String>>::new();
    for (name, progress) in &plan.clusters {
        let mut key = (progress.state, abridge(&progress.message, MAX_MESSAGE_CHARS));
        if groups.len() >= MAX_MESSAGES && !groups.contains_key(&key) {
            key.1.clear();
        }
        groups.entry(key).or_default().push((*name).to_owned());
    }
    let entry = |((state, message), names)| ClustersInState { state, message, names };
    status.clusters = groups.into_iter().map(entry).collect();
    let counts = status.counts().into_iter().rev();
    let counts: Vec<_> = counts.map(|(state, count)| format!("{count} {}", state.word())).collect();
    status.summary = counts.join(", ");
    status
}

/// The Event for a change of phase.
pub(super) fn event(old: Option<&OperationStatus>, new: &OperationStatus) -> Option<Event> {
    if old.is_some_and(|old| old.phase == new.phase) {
        return None;
    }
    let note = format!("Clusters: {}. {}", new.summary, new.reason);
    let note = note.trim_end();
    Some(match new.phase {
        OperationPhase::Progressing => Event::normal("OperationProgressing", note),
        OperationPhase::Complete => Event::normal("OperationComplete", note),
        OperationPhase::Incomplete => Event::warning("OperationIncomplete", note),
        OperationPhase::Stopped | OperationPhase::Invalid => {
            Event::warning("OperationStopped", note)
        }
    })
}
