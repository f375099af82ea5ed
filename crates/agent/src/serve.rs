//! Runs everything that the agent does for one hub.

use std::{convert::Infallible, time::Duration};

use tokio::sync::watch;
use towline_api::{names, work::ManifestWork};
use towline_control::{Health, Key, Manager, Objects, Scope};
use towline_delivery::{AgentIdentity, Oversight, WorkSecrets};

use crate::{
    addon::AddOnController,
    heartbeat,
    metadata::MetadataController,
    pause, query,
    report::ReportController,
    restore,
    session::{Session, holder_of},
    tunnel::Tunnel,
};

const RECHECK_WORK_RIGHTS: Duration = Duration::from_secs(10);

pub(crate) async fn run(session: &Session<'_>, tunnel: &Tunnel, is_hosted: bool) -> Infallible {
    tokio::select! {
        never = run_controllers_while_member(session, tunnel, is_hosted) => never,
        never = deliver_works(session) => never,
        never = restore::follow(session) => never,
    }
}

/// Dropping the controllers closes their watches, which the hub would let run on after a denial.
async fn run_controllers_while_member(
    session: &Session<'_>,
    tunnel: &Tunnel,
    is_hosted: bool,
) -> Infallible {
    let name = &session.cluster_name;
    loop {
        session.until(|cluster| session.is_member(cluster)).await;
        tracing::info!(cluster = name, "the hub accepts this cluster");
        tokio::select! {
            never = run_controllers(session, tunnel, is_hosted) => return never,
            never = tunnel.follow(session.identity.subscribe()) => return never,
            () = session.until(|cluster| !session.is_member(cluster)) => {}
        }
        tunnel.close();
        match session.cluster().as_deref().and_then(holder_of) {
            Some(other) if !other.is_empty() && other != session.user() => {
                tracing::warn!("the hub has given this cluster's name to {other}");
            }
            _ => tracing::warn!(cluster = name, "the hub has denied or deleted this cluster"),
        }
    }
}

async fn run_controllers(session: &Session<'_>, tunnel: &Tunnel, is_hosted: bool) -> Infallible {
    let run_until_restore = async || {
        let report = ReportController::new(session, tunnel, is_hosted);
        let metadata = MetadataController::new(session);
        let addons = AddOnController::new(session, is_hosted);
        tokio::select! {
            never = Manager::new().with(&report).with(&metadata).with(&addons).run() => match never {},
            never = query::run_while_asked(session) => match never {},
            () = restore::until_noticed(session) => {}
        }
    };
    // Their caches may have missed what a restore took back.
    let controllers = async {
        loop {
            run_until_restore().await;
        }
    };
    tokio::select! {
        never = heartbeat::run(session) => never,
        never = controllers => never,
    }
}

async fn deliver_works(session: &Session<'_>) -> Infallible {
    tokio::select! {
        () = session.until(|cluster| session.is_member(cluster)) => {}
        () = until_only_work_rights_remain(session) => {}
        () = until_hub_is_away(session) => {}
    }
    let options = session.options;
    let identity = session.identity.borrow().clone();
    let agent = AgentIdentity {
        cluster: session.cluster_name.clone(),
        hub_hash: identity.hub_hash,
        former_hubs: identity.former_hubs,
        agent_id: options.agent_id.clone(),
        secret: Key::new(&options.namespace, &options.identity_secret),
    };
    let (set_denied, is_denied) = watch::channel(false);
    let follow_denials = async {
        loop {
            session.until(|cluster| session.is_shut_out(cluster)).await;
            set_denied.send_replace(true);
            session.until(|cluster| session.is_member(cluster)).await;
            set_denied.send_replace(false);
        }
    };
    let follow_pauses = pause::follow(session);
    let secrets = names::saved_works_secrets(&options.identity_secret);
    let oversight = Oversight {
        is_denied,
        is_paused: session.is_paused.subscribe(),
        restore: session.restore.clone(),
        work_secrets: WorkSecrets {
            client: session.home.clone(),
            keys: secrets.iter().map(|name| Key::new(&options.namespace, name)).collect(),
        },
    };
    tokio::select! {
        never = towline_delivery::run(&session.hub, session.local, agent, &options.work, oversight) => never,
        never = follow_pauses => never,
        never = follow_denials => never,
    }
}

/// Drift is then repaired from the saved works. A hub that forbids the agent to read is not away.
async fn until_hub_is_away(session: &Session<'_>) {
    let is_away =
        |health: &Health| matches!(health, Health::Failing(error) if error.code() != Some(403));
    let _ = session.clusters.health().wait_for(is_away).await;
}

/// A cluster that is being removed can no longer read itself, but must still release its works.
async fn until_only_work_rights_remain(session: &Session<'_>) {
    let works = Objects::of::<ManifestWork>(&session.hub);
    // No work can have this name, so the list tests the right and downloads nothing.
    let no_work = Scope::named(&Key::new(&session.cluster_name, "-")).metadata_only();
    loop {
        session.until_refused(403).await;
        if session.cluster().is_none() && works.list(&no_work, drop).await.is_ok() {
            return;
        }
        tokio::time::sleep(RECHECK_WORK_RIGHTS).await;
    }
}
