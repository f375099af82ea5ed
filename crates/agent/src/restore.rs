//! Keeps what the agent knows of a restored hub across restarts, and passes on its release.

use std::convert::Infallible;

use jiff::Timestamp;
use kube::ResourceExt;
use towline_api::{cluster::ManagedCluster, maintenance::RESTORE_RELEASED_ANNOTATION};
use towline_control::retry_forever;

use crate::{hub_history::HubHistory, session::Session};

pub(crate) async fn follow(session: &Session<'_>) -> Infallible {
    tokio::select! {
        never = save_history(session) => never,
        never = follow_releases(session) => never,
        never = relist_after_each(session) => never,
    }
}

/// A restore matters only if it loses a change of the works, so only the first heartbeat after such
/// a change is stored. An agent at rest writes nothing.
async fn save_history(session: &Session<'_>) -> Infallible {
    let guard = &session.restore;
    let mut heartbeats = session.last_heartbeat.subscribe();
    let mut state = guard.state();
    loop {
        let has_sent_heartbeat = tokio::select! {
            _ = heartbeats.changed() => true,
            _ = state.changed() => false,
        };
        let old = HubHistory::load(session.notes, &session.identity.borrow());
        let mut new = old.clone();
        new.restore_noticed = state.borrow().noticed;
        let latest = guard.last_heartbeat();
        // The clock or the hub has gone back, and the stored one would prove that at each start.
        let is_stored_wrong =
            latest.as_ref().zip(old.heartbeat.as_ref()).is_some_and(|(a, b)| a.cannot_follow(b));
        if has_sent_heartbeat && (guard.take_work_changes() || is_stored_wrong) {
            new.heartbeat = latest;
        }
        if new != old {
            let patch = new.to_patch();
            retry_forever(|| session.notes.write(&patch)).await;
        }
    }
}

async fn follow_releases(session: &Session<'_>) -> Infallible {
    let released_in = |cluster: Option<&ManagedCluster>| {
        cluster?.annotations().get(RESTORE_RELEASED_ANNOTATION)?.parse::<Timestamp>().ok()
    };
    loop {
        let released = released_in(session.cluster().as_deref());
        session.restore.set_released(released);
        session.until(|cluster| released_in(cluster) != released).await;
    }
}

async fn relist_after_each(session: &Session<'_>) -> Infallible {
    loop {
        until_noticed(session).await;
        session.clusters.relist();
    }
}

/// Returns when the agent next notices a restore.
pub(crate) async fn until_noticed(session: &Session<'_>) {
    let mut state = session.restore.state();
    let known = state.borrow().noticed;
    let _ = state.wait_for(|state| state.noticed.is_some() && state.noticed != known).await;
}
