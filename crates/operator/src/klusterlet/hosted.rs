//! How the operator and a hosted agent reach the managed cluster. The agent gets the whole route
//! from the user's kubeconfig, with a token of its own.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::Client;
use serde_json::json;
use towline_api::klusterlet::MANAGED_SECRET;
use towline_connect::{Credentials, Route, StoredUser};
use towline_control::{AccountToken, Failure, Key, Kind, json};

use super::{
    layout::{AGENT_KUBECONFIG_SECRET, Layout},
    objects::AgentKubeconfig,
};
use crate::{
    cluster::{ClusterCache, OwnedObjects, RemoteClusters},
    context::Context,
    owner::Owner,
    secrets::{self, Data},
};

/// This is as long as OCM's, so that agents outlast an operator that is away for weeks.
const TOKEN_LIFETIME: Duration = Duration::from_secs(8640 * 3600);
/// The Secret's key for the time at which a fifth of the token's life is left.
const RENEWAL: &str = "renewal";

/// The cluster that an agent manages.
pub(super) struct ManagedCluster {
    pub(super) route: Route,
    pub(super) owned: OwnedObjects,
}

/// Uses the user's kubeconfig. Returns `None` if its Secret is missing.
pub(super) async fn connect(
    context: &Context,
    remotes: &RemoteClusters,
    owner: &Owner,
    layout: &Layout,
) -> Result<Option<ManagedCluster>, Failure> {
    let key = Key::new(&layout.agent_namespace, MANAGED_SECRET);
    let Some(secret) = context.local.inputs().get::<Secret>(owner, &key).await? else {
        return Ok(None);
    };
    let data = Data::from(secret);
    let mut access = secrets::access(&key, &data)?;
    if access.credentials == Credentials::default() && !data.bytes("tls.crt").is_empty() {
        access.credentials = Credentials::certificate(data.bytes("tls.crt"), data.bytes("tls.key"));
    }
    let route = access.route.clone();
    // The label differs from that of the local objects, because the two clusters may be the same.
    let label = format!("{}.m", owner.label());
    let cache = remotes.get_or_connect(owner, access, |client| {
        ClusterCache::for_one_owner(client, &context.queues, owner, &label, "")
    });
    Ok(Some(ManagedCluster { route, owned: OwnedObjects::new(&cache, label) }))
}

/// As [`connect`], but fails unless the cluster answers.
pub(super) async fn reach(
    context: &Context,
    remotes: &RemoteClusters,
    owner: &Owner,
    layout: &Layout,
) -> Result<ManagedCluster, Failure> {
    let Some(managed) = connect(context, remotes, owner, layout).await? else {
        let problem = format!("Secret {}/{MANAGED_SECRET} is missing", layout.agent_namespace);
        return Err(Failure::new("reach the managed cluster", problem));
    };
    if let Err(failure) = managed.owned.list::<ServiceAccount>().await {
        let step = format!("reach the managed cluster at {}", managed.route);
        return Err(Failure { step, ..failure });
    }
    Ok(managed)
}

/// Builds the agent's kubeconfig, with a new token if one is due. Also returns the time until the
/// next one is due.
pub(super) async fn agent_kubeconfig(
    layout: &Layout,
    managed: &ManagedCluster,
    local: &OwnedObjects,
) -> Result<(AgentKubeconfig, Duration), Failure> {
    let account = layout.managed_account();
    let live =
        managed.owned.get(&Kind::of::<ServiceAccount>(), &account).await?.unwrap_or_default();
    let account_uid = json::metadata(&live, "uid");
    let key = Key::new(&layout.agent_namespace, AGENT_KUBECONFIG_SECRET);
    let now = Timestamp::now();
    let mut data = local.secret(&key).await?.unwrap_or_default();
    if needs_new_token(&data, account_uid, now) {
        data = new_token(managed.owned.client(), &account, now).await?;
    }
    let kubeconfig = managed.route.kubeconfig(&StoredUser::TokenFile("token"));
    let digest = json::digest(&json!([kubeconfig, account_uid]));
    data.set("kubeconfig", kubeconfig);
    data.set("serviceaccount_namespace", account.namespace);
    data.set("serviceaccount_name", account.name);
    data.set("serviceaccount_uid", account_uid);
    let renew_in = renewal_time(&data).duration_since(now).unsigned_abs();
    Ok((AgentKubeconfig { secret: data.into_secret(&key), digest }, renew_in))
}

fn needs_new_token(data: &Data, account_uid: &str, now: Timestamp) -> bool {
    let was_edited = data.text("token_digest") != json::sha256_hex(data.bytes("token"));
    was_edited || data.text("serviceaccount_uid") != account_uid || renewal_time(data) <= now
}

fn renewal_time(data: &Data) -> Timestamp {
    data.text(RENEWAL).parse().unwrap_or(Timestamp::UNIX_EPOCH)
}

async fn new_token(client: &Client, account: &Key, now: Timestamp) -> Result<Data, Failure> {
    let (token, expiration) = request_token(client, account, TOKEN_LIFETIME).await?;
    let renewal = expiration.checked_sub(expiration.duration_since(now) / 5).unwrap_or(now);
    // A server whose clock is wrong must not set off a flood of tokens.
    let earliest = now.checked_add(SignedDuration::from_mins(1)).unwrap_or(now);
    let mut data = Data::default();
    data.set("token_digest", json::sha256_hex(&token));
    data.set("token", token);
    data.set("expiration", format!("{expiration:.0}"));
    data.set(RENEWAL, format!("{:.0}", renewal.max(earliest)));
    Ok(data)
}

/// Returns a token and its expiry. The server may give it less time than was asked for.
pub async fn request_token(
    client: &Client,
    account: &Key,
    lifetime: Duration,
) -> Result<(String, Timestamp), Failure> {
    let token = AccountToken::request(client, account, lifetime.as_secs()).await?;
    Ok((token.text, token.expiry))
}
