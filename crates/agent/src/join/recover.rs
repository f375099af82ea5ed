//! Comes back after the credential has run out, with a lasting token that may only ask for another.

use std::{convert::Infallible, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use kube::{Client, ResourceExt};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use towline_api::{
    cluster::ManagedCluster,
    credentials::{RECOVERY_ANNOTATION, RECOVERY_NAME},
};
use towline_connect::{Access, Credentials, Link, Route};
use towline_control::{Backoff, Failure, Key, Objects, Step};

use super::{hubs::may_ask, manager::IdentityManager, request::Purpose};
use crate::{
    credential::Credential,
    identity::Identity,
    secret::{SecretContents, SecretPatch},
    session::Session,
};

const NOTE: &str = "recovery";
/// No event tells of the end of a denial, or of a token that was revoked.
const RECHECK_RIGHTS_CAP: Duration = Duration::from_secs(30);
const LONGEST_RETRY: Duration = Duration::from_secs(3600);
/// Kubernetes fills the Secret a moment after the hub has made it.
const QUIET_ATTEMPTS: usize = 6;

#[derive(Serialize, Deserialize)]
struct RecoveryToken {
    membership: String,
    /// The UID of its service account.
    account: String,
    token: String,
}

impl IdentityManager<'_> {
    pub(super) fn can_recover(&self, identity: &Identity) -> bool {
        self.recovery_token(identity).is_some()
    }

    fn recovery_token(&self, identity: &Identity) -> Option<RecoveryToken> {
        let stored = self.notes.contents().json::<RecoveryToken>(NOTE);
        stored.filter(|stored| stored.membership == identity.membership())
    }

    /// Stores the token whenever the hub has made a new one.
    pub(super) async fn keep_recovery_token(&self, session: &Session<'_>) -> Infallible {
        let offered = |cluster: Option<&ManagedCluster>| {
            let account = cluster?.annotations().get(RECOVERY_ANNOTATION)?.clone();
            let stored = self.recovery_token(&session.identity.borrow());
            let is_new = stored.is_none_or(|stored| stored.account != account);
            (is_new && session.is_member(cluster)).then_some(account)
        };
        let mut backoff = Backoff::up_to(LONGEST_RETRY);
        let mut failures = 0;
        loop {
            session.until(|cluster| offered(cluster).is_some()).await;
            let Some(account) = offered(session.cluster().as_deref()) else { continue };
            let Err(failure) = self.fetch_recovery_token(session, account.clone()).await else {
                continue;
            };
            failures += 1;
            if failures > QUIET_ATTEMPTS && backoff.is_news(&failure) {
                tracing::warn!("{failure} (will keep trying)");
            }
            let has_changed = session.until(|cluster| offered(cluster).as_ref() != Some(&account));
            let _ = tokio::time::timeout(backoff.next_wait(), has_changed).await;
        }
    }

    async fn fetch_recovery_token(
        &self,
        session: &Session<'_>,
        account: String,
    ) -> Result<(), Failure> {
        let step = "read the recovery token";
        let key = Key::new(&session.cluster_name, RECOVERY_NAME);
        let secret = Objects::of::<Secret>(&session.hub).get(&key).await.step(step)?;
        let secret = secret.and_then(SecretContents::read).unwrap_or_default();
        let is_current =
            secret.annotations.get("kubernetes.io/service-account.uid") == Some(&account);
        let token = secret.text("token").filter(|_| is_current).map(str::to_owned);
        let token =
            token.ok_or_else(|| Failure::new(step, format!("Secret {key} on the hub has none")))?;
        let membership = session.identity.borrow().membership();
        self.notes
            .write(&SecretPatch::json(NOTE, Some(&RecoveryToken { membership, account, token })))
            .await
    }

    /// Asks with the recovery token. While the hub will not take that, `otherwise` runs too.
    pub(super) async fn recover(
        &self,
        identity: &Identity,
        hubs: &[Access],
        otherwise: impl AsyncFn() -> Identity,
    ) -> Identity {
        let Some(RecoveryToken { token, .. }) = self.recovery_token(identity) else {
            return otherwise().await;
        };
        let ways: Vec<_> = routes(identity, hubs)
            .into_iter()
            .map(|route| (route.clone(), Link::new(route, Credentials::token(&token)).client()))
            .collect();
        let has_other_hub = hubs.iter().any(|hub| hub.route.server != identity.route.server);
        let mut backoff = Backoff::default();
        loop {
            let (route, client) = tokio::select! {
                way = until_any_may_ask(&ways) => way,
                next = async {
                    // A second request would only compete with the one that needs no person.
                    until_refused(&ways, has_other_hub).await;
                    otherwise().await
                } => return next,
            };
            tracing::info!("asking {route} for a new {} with the recovery token", self.kind.word());
            let Identity { cluster, agent, .. } = identity;
            let warn = |problem: Option<String>| {
                if let Some(problem) = problem {
                    tracing::warn!("{problem}");
                }
            };
            tokio::select! {
                issued = self.request_credential(Purpose::Renewal, client, cluster, agent, warn) => match issued {
                    Ok(credential) => return recovered(identity, route, credential),
                    Err(failure) => backoff.wait_after(failure).await,
                },
                () = until_shut_out(client) => {}
            }
        }
    }
}

fn recovered(identity: &Identity, route: &Route, credential: Credential) -> Identity {
    let former = identity.route_history.former.as_ref().and_then(|former| former.route());
    let message = format!("It went back to {route}, because the new route broke.");
    let on_route = if former.as_ref() == Some(route) {
        identity.fallen_back(route.clone(), &message)
    } else {
        identity.with_route(route)
    };
    Identity { credential, ..on_route }
}

/// The token goes to no server but those that the agent has already trusted as its hub.
fn routes(identity: &Identity, hubs: &[Access]) -> Vec<Route> {
    let edited = hubs.iter().map(|hub| hub.route.clone());
    let edited =
        edited.filter(|route| route.server == identity.route.server && *route != identity.route);
    let former = identity.route_history.former.as_ref().and_then(|former| former.route());
    [identity.route.clone()].into_iter().chain(edited).chain(former).collect()
}

async fn until_any_may_ask(ways: &[(Route, Client)]) -> &(Route, Client) {
    let mut backoff = Backoff::up_to(RECHECK_RIGHTS_CAP);
    loop {
        for way in ways {
            if may_ask(&way.1).await == Some(true) {
                return way;
            }
        }
        sleep(backoff.next_wait()).await;
    }
}

/// With `or_silent`, a hub that does not answer counts too.
async fn until_refused(ways: &[(Route, Client)], or_silent: bool) {
    let mut backoff = Backoff::up_to(RECHECK_RIGHTS_CAP);
    loop {
        for (_, client) in ways {
            if may_ask(client).await.map_or(or_silent, |is_allowed| !is_allowed) {
                return;
            }
        }
        sleep(backoff.next_wait()).await;
    }
}

async fn until_shut_out(client: &Client) {
    loop {
        sleep(RECHECK_RIGHTS_CAP).await;
        if may_ask(client).await != Some(true) {
            return;
        }
    }
}
