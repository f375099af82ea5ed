//! Changes the route when the hub orders it, and goes back if the new one breaks.

use std::{future::pending, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use tokio::time::{Instant, sleep, timeout};
use towline_api::{
    cluster::ManagedCluster,
    operation::{OperationType, Order, OrderResult, ROUTE_KEY, ROUTE_SECRET},
};
use towline_connect::{Access, Link, Route, RouteChange, with_deadline};
use towline_control::{Failure, Health, Key, Objects, Step, json::sha256_hex, retry_forever};

use super::{
    hubs::{self, WhichHub},
    orders::{answer, next_order, skip_outdated},
};
use crate::{
    identity::Identity, route_history::FormerRoute, secret::SecretContents, session::Session,
    wall_clock,
};

/// How long a route may be silent before it counts as broken.
const SILENCE: Duration = Duration::from_secs(10);
/// A new route that refuses at once is tried again for this long, since a proxy can be briefly full.
const RETRY_FOR: Duration = Duration::from_secs(3);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const KEEP_FORMER_ROUTE: SignedDuration = SignedDuration::from_hours(24);

/// Waits for an order to change the route, and takes the new one if the same hub answers there.
pub(super) async fn reroute_when_ordered(
    session: &Session<'_>,
    identity: &Identity,
    bootstraps: &[Access],
) -> Identity {
    let type_ = OperationType::Reroute;
    let (order, change) = loop {
        let order = next_order(session, identity, type_).await;
        if identity.answers.is_outdated(type_, &order) {
            return skip_outdated(identity, type_, &order);
        }
        let is_withdrawn = |cluster: Option<&ManagedCluster>| {
            cluster.and_then(|it| it.order(type_)).is_none_or(|now| now.id != order.id)
        };
        tokio::select! {
            change = retry_forever(|| read_change(session, &order)) => break (order, change),
            () = session.until(is_withdrawn) => {}
        }
    };
    let stay = |problem: String| {
        let message = format!("It stays on {}: {problem}", identity.route);
        answer(identity.clone(), type_, &order, OrderResult::Failed, &message)
    };
    let route = match change.apply_to(&identity.route) {
        Ok(route) => route,
        Err(problem) => return stay(problem.to_string()),
    };
    if route == identity.route {
        return answer(identity.clone(), type_, &order, OrderResult::Done, "");
    }
    let started = Instant::now();
    while let Err(failure) = check_route(session, identity, &route).await {
        if started.elapsed() > RETRY_FOR {
            return stay(failure.cause.to_string());
        }
        sleep(RETRY_AFTER).await;
    }
    let mut rerouted = identity.rerouted(route, bootstraps);
    let kept_until = Timestamp::now().checked_add(KEEP_FORMER_ROUTE).unwrap_or(Timestamp::MAX);
    rerouted.route_history.former = Some(FormerRoute::new(&identity.route, kept_until));
    answer(rerouted, type_, &order, OrderResult::Done, "")
}

/// Goes back to the former route if only that one leads to the hub. It is forgotten once its time is
/// up and the new route works.
pub(super) async fn fall_back_if_broken(session: &Session<'_>, identity: &Identity) -> Identity {
    let Some(former) = &identity.route_history.former else { return pending().await };
    let mut next = identity.clone();
    next.route_history.former = None;
    let Some(former_route) = former.route() else { return next };

    let is_live = |health: &Health| matches!(health, Health::Live { .. });
    let has_proved_itself = async {
        wall_clock::sleep_until(former.kept_until).await;
        let _ = session.clusters.health().wait_for(is_live).await;
    };
    let is_broken = async {
        let mut health = session.clusters.health();
        loop {
            let _ = health.wait_for(|health| !is_live(health)).await;
            // A proxy that restarts is back within a heartbeat.
            let patience = session.cluster().unwrap_or_default().lease_duration().max(SILENCE);
            if timeout(patience, health.wait_for(is_live)).await.is_err()
                && check_route(session, identity, &former_route).await.is_ok()
                && let Err(failure) = check_route(session, identity, &identity.route).await
            {
                return failure;
            }
        }
    };
    let failure = tokio::select! {
        () = has_proved_itself => return next,
        failure = is_broken => failure,
    };
    let message =
        format!("It went back to {former_route}, because the new route broke: {}", failure.cause);
    identity.fallen_back(former_route, &message)
}

async fn read_change(session: &Session<'_>, order: &Order) -> Result<RouteChange, Failure> {
    let step = format!("read the route of {}", order.operation);
    let key = Key::new(&session.cluster_name, ROUTE_SECRET);
    let secret = Objects::of::<Secret>(&session.hub).get(&key).await.step(&step)?;
    let secret = secret.and_then(SecretContents::read).unwrap_or_default();
    let is_ordered = secret.text(ROUTE_KEY).is_some_and(|text| sha256_hex(text) == order.digest);
    let change = secret.json(ROUTE_KEY).filter(|_| is_ordered);
    change.ok_or_else(|| Failure::new(&step, format!("Secret {key} on the hub does not hold it")))
}

/// Another hub can share our hub's authority, so the ManagedCluster must be the same one too.
async fn check_route(
    session: &Session<'_>,
    identity: &Identity,
    route: &Route,
) -> Result<(), Failure> {
    let step = format!("use {route}");
    let another = || {
        Failure::new(&step, format!("{route} leads to another hub, or to a gateway that ends TLS"))
    };
    let client = with_deadline(&Link::new(route.clone(), identity.credentials()).client(), SILENCE);
    if let WhichHub::Another = hubs::identify_with(&client, route, identity).await? {
        return Err(another());
    }
    let found = Objects::of::<ManagedCluster>(&client).get_partial_as(&session.cluster_key()).await;
    let found: Option<ManagedCluster> = found.step(&step)?;
    let known = session.cluster().and_then(|cluster| cluster.uid());
    match found {
        Some(found) if known.is_none() || found.uid() == known => Ok(()),
        _ => Err(another()),
    }
}
