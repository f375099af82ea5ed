//! Tells the operator, and people, how the way to the hub looks from here.

use std::{convert::Infallible, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;
use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};
use towline_api::{
    abridge,
    connection::{BootstrapState, HubConnection, IdentityState},
    signing,
};
use towline_connect::{Hop, LinkError, RequestError, Route};
use towline_control::{Backoff, Cache, Health, Key, Objects, Scope, Step, install::FIELD_MANAGER};

use crate::{Options, session::Session};

/// A cut that mends at once is not worth a report.
const SETTLE: Duration = Duration::from_secs(2);
/// After a cut the link waits a few seconds by design, and then dials, perhaps over a slow line.
const REDIAL_WAIT: Duration = Duration::from_secs(10);
const MAX_MESSAGE_CHARS: usize = 2000;

/// The latest view, if there is one yet.
pub(crate) struct Outlook(watch::Sender<Option<HubConnection>>);

impl Outlook {
    pub(crate) fn new() -> Self {
        Self(watch::Sender::new(None))
    }

    /// There is no identity, and no kubeconfig to ask for one with.
    pub(crate) fn no_bootstrap(&self, is_missing: bool, problem: &str) {
        let bootstrap = match is_missing {
            true => BootstrapState::BootstrapSecretMissing,
            false => BootstrapState::BootstrapSecretError,
        };
        let message = format!("The agent cannot ask to join: {problem}");
        self.set(
            bootstrap,
            IdentityState::HubKubeConfigSecretMissing,
            Some(Hop::Local),
            None,
            &message,
        );
    }

    pub(crate) fn awaiting_approval(&self, route: &Route, cluster: &str) {
        self.set(
            BootstrapState::BootstrapSecretFunctional,
            IdentityState::HubKubeConfigSecretMissing,
            None,
            Some(route),
            &format!(
                "The agent has asked {route} to join. On the hub, run: towline accept {cluster}"
            ),
        );
    }

    pub(crate) fn unsigned(&self, route: &Route, problem: &str) {
        self.0.send_replace(Some(HubConnection {
            bootstrap: BootstrapState::BootstrapSecretFunctional,
            identity: IdentityState::HubKubeConfigSecretMissing,
            route: route.to_string(),
            hop: signing::HOP.into(),
            message: format!("The agent cannot join: its {problem}"),
        }));
    }

    pub(crate) fn cannot_join(&self, route: Option<&Route>, cause: &RequestError, problem: &str) {
        let bootstrap = match cause.hop() {
            Hop::Authentication | Hop::Authorization => BootstrapState::BootstrapSecretUnauthorized,
            _ => BootstrapState::BootstrapSecretError,
        };
        let message = format!("The agent cannot join: {problem}");
        self.set(
            bootstrap,
            IdentityState::HubKubeConfigSecretMissing,
            Some(cause.hop()),
            route,
            &message,
        );
    }

    /// Follows the session's watch of its own ManagedCluster.
    pub(crate) async fn follow(&self, session: &Session<'_>) -> Infallible {
        use IdentityState::{
            HubConnectionFunctional, HubKubeConfigError, HubKubeConfigUnauthorized,
        };
        let (mut health, mut routes) =
            (session.clusters.health(), session.route_problem.subscribe());
        let route = session.identity.borrow().route.clone();
        loop {
            drop(
                tokio::time::timeout(REDIAL_WAIT, health.wait_for(|health| !is_cut(health))).await,
            );
            let is_member = session.is_member(session.cluster().as_deref());
            let view = match &*health.borrow_and_update() {
                Health::Starting => None,
                Health::Live { .. } if is_member => Some((
                    HubConnectionFunctional,
                    None,
                    format!("The agent is connected to {route}."),
                )),
                Health::Live { .. } => Some((
                    HubKubeConfigUnauthorized,
                    Some(Hop::Authorization),
                    format!("{route} does not accept this agent for cluster {}.", session.name),
                )),
                Health::Failing(error) => {
                    let is_refusal = matches!(error.code(), Some(401 | 403));
                    let state =
                        if is_refusal { HubKubeConfigUnauthorized } else { HubKubeConfigError };
                    Some((
                        state,
                        Some(error.hop()),
                        format!("The agent cannot use {route}: {error}."),
                    ))
                }
            };
            if let Some((identity, hop, mut message)) = view {
                let mut bootstrap = BootstrapState::BootstrapSecretFunctional;
                if let Some(problem) = &*routes.borrow_and_update() {
                    bootstrap = BootstrapState::BootstrapSecretError;
                    message += &format!(" The new bootstrap kubeconfig fails, so it is {problem}");
                }
                self.set(bootstrap, identity, hop, Some(&route), &message);
            }
            tokio::select! {
                _ = health.changed() => {}
                _ = routes.changed() => {}
                () = session.until(|cluster| session.is_member(cluster) != is_member) => {}
            }
        }
    }

    fn set(
        &self,
        bootstrap: BootstrapState,
        identity: IdentityState,
        hop: Option<Hop>,
        route: Option<&Route>,
        message: &str,
    ) {
        let hop = hop.map_or("", Hop::name).to_owned();
        let message = abridge(message, MAX_MESSAGE_CHARS);
        let route = route.map(Route::to_string).unwrap_or_default();
        let view = Some(HubConnection { bootstrap, identity, route, hop, message });
        self.0.send_if_modified(|old| std::mem::replace(old, view.clone()) != view);
    }

    /// Keeps the ConfigMap equal to the view.
    pub(crate) async fn publish(&self, home: &Client, options: &Options) -> Infallible {
        let key =
            Key::new(&options.namespace, &HubConnection::config_map(&options.identity_secret));
        let data = |mut map: Value| Some(map["data"].take());
        let stored = Cache::start(Objects::of::<ConfigMap>(home), Scope::named(&key), data);
        let (mut views, mut backoff) = (self.0.subscribe(), Backoff::default());
        stored.synced().await;
        loop {
            let held = stored.get(&key);
            let is_news = |view: &Option<HubConnection>| {
                view.as_ref().is_some_and(|view| held.as_deref() != Some(&json!(view)))
            };
            let is_bad_news = tokio::select! {
                Ok(view) = views.wait_for(is_news) => view.as_ref().is_some_and(|v| !v.hop.is_empty()),
                () = stored.until(&key, |now| (now != held).then_some(())) => continue,
            };
            if is_bad_news {
                let is_over =
                    |view: &Option<HubConnection>| view.as_ref().is_some_and(|v| v.hop.is_empty());
                drop(tokio::time::timeout(SETTLE, views.wait_for(is_over)).await);
            }
            let view = views.borrow().clone();
            if !is_news(&view) {
                continue;
            }
            let map = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": key.metadata(), "data": view });
            match stored
                .objects()
                .apply(&map, FIELD_MANAGER, true)
                .await
                .step(format_args!("write ConfigMap {key}"))
            {
                Ok(written) => {
                    // Someone's extra key, or a second agent, must not set off a flood of writes.
                    if stored.absorb(written).as_deref() == Some(&map["data"]) {
                        backoff = Backoff::default();
                    }
                    sleep(backoff.next_wait()).await;
                }
                Err(failure) => backoff.wait_after(failure).await,
            }
        }
    }
}

fn is_cut(health: &Health) -> bool {
    let Health::Failing(RequestError::Link(error)) = health else { return false };
    matches!(**error, LinkError::ConnectionLost { .. })
}
