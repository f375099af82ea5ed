//! A hosted agent's way to its cluster: the user's whole route, with a token of the agent's own.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::Client;
use serde_json::{Value, json};
use towline_api::klusterlet::MANAGED_SECRET;
use towline_connect::{Access, Credentials, Route, StoredUser};
use towline_control::{Failure, Key, Kind, Manifest, Objects, Step, json};

use super::Layout;
use crate::{
    Operator, Remote,
    owner::Owner,
    secrets::{self, Data},
    site::{Plot, Site},
};

pub(super) const DERIVED_SECRET: &str = "external-managed-kubeconfig-agent";
/// As OCM's, so that agents outlast an operator that is away for weeks.
const TOKEN_LIFETIME: Duration = Duration::from_secs(8640 * 3600);
/// When a fifth of the token's life is left.
const RENEWAL: &str = "renewal";

pub(super) struct Derived {
    pub(super) secret: Manifest,
    /// Changes when the agent has to start again. A renewed token is no reason.
    pub(super) digest: String,
    pub(super) renew_in: Duration,
}

impl Operator<'_> {
    /// Nothing if the Secret is missing.
    pub(super) async fn managed_cluster(
        &self,
        owner: &Owner,
        layout: &Layout,
    ) -> Result<Option<(Route, Plot)>, Failure> {
        let key = Key::new(&layout.agent_namespace, MANAGED_SECRET);
        let Some(data) = self.local.inputs.object::<Secret>(owner, &key).await?.map(Data::from)
        else {
            return Ok(None);
        };
        let mut access = secrets::access(&key, &data)?;
        if access.credentials == Credentials::default() && !data.bytes("tls.crt").is_empty() {
            access = Access {
                credentials: Credentials::certificate(data.bytes("tls.crt"), data.bytes("tls.key")),
                ..access
            };
        }
        // Not the label of its objects beside the operator, since the two clusters may be one.
        let (route, label) = (access.route.clone(), format!("{}.m", owner.label()));
        let site = self.remote(owner, Remote::Cluster, access, |client| {
            Site::private(client, "", &label, &self.wakers, owner)
        });
        Ok(Some((route, site.plot(label))))
    }
}

pub(super) async fn derive(
    layout: &Layout,
    route: &Route,
    managed: &Plot,
    home: &Plot,
) -> Result<Derived, Failure> {
    let (account, key) =
        (layout.managed_account(), Key::new(&layout.agent_namespace, DERIVED_SECRET));
    let live = managed.get(&Kind::of::<ServiceAccount>(), &account).await?.unwrap_or_default();
    let (uid, now) = (json::metadata(&live, "uid"), Timestamp::now());
    let mut data = home.secret(&key).await?.unwrap_or_default();
    let renewal = |data: &Data| data.text(RENEWAL).parse().unwrap_or(Timestamp::UNIX_EPOCH);
    let is_intact = data.text("token_digest") == json::sha256_hex(data.bytes("token"));
    if data.text("serviceaccount_uid") != uid || renewal(&data) <= now || !is_intact {
        let (token, expiration) = request_token(managed.client(), &account, TOKEN_LIFETIME).await?;
        let due = expiration.checked_sub(expiration.duration_since(now) / 5).unwrap_or(now);
        // A server whose clock is wrong must not set off a flood of tokens.
        let due = due.max(now.checked_add(SignedDuration::from_mins(1)).unwrap_or(now));
        data = Data::default();
        data.set("token_digest", json::sha256_hex(&token));
        data.set("token", token);
        data.set("expiration", format!("{expiration:.0}"));
        data.set(RENEWAL, format!("{due:.0}"));
    }
    let kubeconfig = route.kubeconfig(&StoredUser::TokenFile("token"));
    let digest = json::digest(&json!([kubeconfig, uid]));
    data.set("kubeconfig", kubeconfig);
    data.set("serviceaccount_namespace", account.namespace);
    data.set("serviceaccount_name", account.name);
    data.set("serviceaccount_uid", uid);
    let renew_in = renewal(&data).duration_since(now).unsigned_abs();
    Ok(Derived { secret: data.into_secret(&key), digest, renew_in })
}

/// The server may give a token less time than it is asked for.
pub async fn request_token(
    client: &Client,
    account: &Key,
    lifetime: Duration,
) -> Result<(String, Timestamp), Failure> {
    let (step, request) = (
        format!("get a token for ServiceAccount {account}"),
        json!({ "spec": { "expirationSeconds": lifetime.as_secs() } }),
    );
    let answer: Value = Objects::of::<ServiceAccount>(client)
        .post_subresource(account, "token", &request)
        .await
        .step(&step)?;
    let field = |name| answer["status"][name].as_str();
    let issued = field("token")
        .map(str::to_owned)
        .zip(field("expirationTimestamp").and_then(|time| time.parse().ok()));
    issued.ok_or_else(|| Failure::new(&step, "the answer holds none"))
}
