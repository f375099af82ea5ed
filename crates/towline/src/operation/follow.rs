//! Follows an operation by its status.

use std::{process::ExitCode, sync::Arc, time::Duration};

use anyhow::Result;
use kube::{Client, ResourceExt};
use towline_api::operation::{FleetOperation, OperationPhase, OperationStatus, OrderState};
use towline_control::{Cache, Key, Scope};
use towline_inspect::words::some_of;

use crate::{
    diff::TROUBLE,
    flags::Report,
    output::{note, one_line, say, unless_closed},
    rollout::{TIMED_OUT, within},
};

/// The hub answers within a moment, unless it is not running.
const HUB_ANSWERS_WITHIN: Duration = Duration::from_secs(10);
const MAX_NAMED: usize = 20;

/// Leaves `operation` as it was last seen.
pub(super) async fn wait(
    hub: &Client,
    operation: &mut FleetOperation,
    timeout: Duration,
    format: Report,
) -> Result<ExitCode> {
    let name = operation.name_any();
    let exists = within(timeout, follow(hub, operation, format)).await.transpose()?;
    let status = operation.status.clone().unwrap_or_default();
    if format == Report::Text {
        for entry in status.clusters.iter().filter(|entry| !entry.message.is_empty()) {
            let names = some_of(&entry.names, MAX_NAMED);
            unless_closed(say!("  {}: {names}: {}", entry.state.word(), one_line(&entry.message)))?;
        }
    }
    let (code, problem) = match (exists, status.phase) {
        (None, _) => (TIMED_OUT, "has not ended in time. The hub goes on with it".into()),
        (Some(false), _) => (1, "was deleted".into()),
        (_, OperationPhase::Invalid) => (TROUBLE, format!("is invalid: {}", status.reason)),
        (_, OperationPhase::Stopped) => (1, format!("has stopped: {}", status.reason)),
        (_, OperationPhase::Incomplete) => {
            (1, format!("has not reached every cluster: {}", status.summary))
        }
        _ if !status.counts().contains_key(&OrderState::Succeeded) => {
            (1, "has skipped every cluster".into())
        }
        _ => return Ok(ExitCode::SUCCESS),
    };
    note(&format!("error: {name} {problem}."));
    Ok(code.into())
}

/// Returns false if it has been deleted.
async fn follow(hub: &Client, operation: &mut FleetOperation, format: Report) -> Result<bool> {
    let key = Key::of(operation);
    let cache = Cache::<FleetOperation>::of(hub, Scope::named(&key));
    let mut shown = String::new();
    loop {
        let has_changed =
            |now: Option<Arc<FleetOperation>>| match now.filter(|it| it.uid() == operation.uid()) {
                Some(now) if now.status == operation.status => None,
                now => Some(now),
            };
        let changed = cache.until(&key, has_changed);
        let patience = if operation.status.is_none() && shown.is_empty() {
            HUB_ANSWERS_WITHIN
        } else {
            Duration::ZERO
        };
        let Some(latest) = within(patience, changed).await else {
            shown =
                "Waiting for the hub to take it up. Is `towline hub` running, and of this release?"
                    .into();
            note(&shown);
            continue;
        };
        let Some(latest) = latest else { return Ok(false) };
        operation.status.clone_from(&latest.status);
        let Some(status) = &latest.status else { continue };
        let line = format!("{:?}. Clusters: {}.", status.phase, status.summary);
        if format == Report::Text && line != shown {
            unless_closed(say!("{line}"))?;
        }
        shown = line;
        if has_come_to_rest(status) {
            return Ok(true);
        }
    }
}

/// A stopped operation starts no more clusters, but those that have begun still have a result to give.
fn has_come_to_rest(status: &OperationStatus) -> bool {
    status.phase != OperationPhase::Progressing
        && !status.counts().contains_key(&OrderState::Progressing)
}
