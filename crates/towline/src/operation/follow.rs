//! Follows an operation by its status.

use std::{pin::pin, process::ExitCode, sync::Arc, time::Duration};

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
const UNSEEN: &str =
    "Waiting for the hub to take it up. Is `towline hub` running, and of this release?";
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
    let cache = Cache::of(hub, Scope::named(&Key::of(operation)));
    let mut shown = String::new();
    loop {
        let Some(latest) = next_status(&cache, operation).await else { return Ok(false) };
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

/// Waits until its status differs from that of `seen`. Returns nothing if it has been deleted.
async fn next_status(
    cache: &Cache<FleetOperation>,
    seen: &FleetOperation,
) -> Option<Arc<FleetOperation>> {
    let key = Key::of(seen);
    let has_changed =
        |now: Option<Arc<FleetOperation>>| match now.filter(|it| it.uid() == seen.uid()) {
            Some(now) if now.status == seen.status => None,
            now => Some(now),
        };
    let mut changed = pin!(cache.until(&key, has_changed));
    if seen.status.is_none() {
        match within(HUB_ANSWERS_WITHIN, &mut changed).await {
            Some(latest) => return latest,
            None => note(UNSEEN),
        }
    }
    changed.await
}

/// A stopped operation starts no more clusters, but those that have begun still have a result to give.
fn has_come_to_rest(status: &OperationStatus) -> bool {
    status.phase != OperationPhase::Progressing
        && !status.counts().contains_key(&OrderState::Progressing)
}
