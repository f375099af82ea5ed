//! `token`, which prints the command that joins a cluster to this hub.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use clap::ValueEnum;
use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};
use kube::Client;
use serde_json::{Value, json};
use tokio::time::Instant;
use towline_api::{
    cluster_manager::ClusterManager,
    credentials::IdentityKind,
    names::{self, BOOTSTRAP_ACCOUNT, OPERATOR_NAMESPACE},
};
use towline_connect::{Access, Route, ServerUrl, only_certificates};
use towline_control::{Key, Objects, Step};
use towline_hub::admin;
use towline_operator::klusterlet::request_token;

use super::{gateway, objects::list, operator, waiting};
use crate::{
    flags,
    output::{note, say},
};

const HUB_START_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The name to put into the command
    #[arg(long, value_name = "NAME")]
    cluster_name: Option<String>,
    /// The hub's URL as agents reach it [default: the kubeconfig's]
    #[arg(long, value_name = "URL")]
    hub_apiserver: Option<ServerUrl>,
    /// Put the clusters that join with it into this set
    #[arg(long, value_name = "NAME", value_parser = flags::namespace)]
    clusterset: Option<String>,
    /// Give them these labels. They can then choose none of their own (repeatable)
    #[arg(long, value_name = "KEY=VALUE,...", value_delimiter = ',', value_parser = flags::label)]
    labels: Vec<(String, String)>,
    /// The identity to put into the command. With `token`, agents may go through a gateway
    #[arg(long, value_name = "KIND", default_value = "certificate")]
    identity: IdentityKind,
    /// How long the token lasts: 10m or more
    #[arg(long, default_value = "1h", value_parser = flags::period)]
    duration: Duration,
    /// Print the command, or its parts as JSON
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Args {
    pub(crate) async fn run(self, access: &Access) -> Result<()> {
        ensure!(self.duration.as_secs() >= 600, "--duration must be 10m or more");
        if let Some(name) = &self.cluster_name {
            names::check_cluster_name(name)?;
        }
        let client = &access.link().client();
        let route = &access.route;
        let server = self.hub_apiserver.as_ref().unwrap_or(&route.server);
        ensure!(server.is_https(), "agents need an https URL for the hub; pass --hub-apiserver");
        let mut account = wait_for_account(client).await?;
        if self.clusterset.is_some() || !self.labels.is_empty() {
            let labels = self.labels.iter().cloned().collect();
            account = admin::join_account(client, self.clusterset.as_deref(), labels).await?;
        }
        let (token, expires) = request_token(client, &account, self.duration).await?;
        let gateway = match self.identity {
            IdentityKind::Certificate => gateway::evidence(route, &account, &token).await,
            IdentityKind::Token => None,
        };
        let ca = match &gateway {
            Some(evidence) => self.authorities_past_gateway(client, route, evidence).await?,
            None => authorities(client, route).await?,
        };
        let is_same_server = gateway.is_none() && *server == route.server;
        let tls_server_name = if is_same_server { route.tls_server_name.clone() } else { None };
        let running = operator::deployment(client).await.ok().flatten();
        let flags = [
            ("hub-token", Some(token)),
            ("hub-apiserver", Some(server.to_string())),
            ("tls-server-name", tls_server_name),
            ("ca-data", ca.map(|pem| BASE64_STANDARD.encode(pem))),
            ("default-image", running.as_ref().and_then(operator::image_of).map(str::to_owned)),
            ("identity", (self.identity == IdentityKind::Token).then(|| "token".into())),
            ("cluster-name", self.cluster_name.clone()),
        ];
        let flags = flags.into_iter().filter_map(|(name, value)| Some((name, value?)));
        if server.endpoint().is_loopback() {
            note(&format!(
                "warning: in a pod, {server} is that pod itself. Pass --hub-apiserver with an address that agents can reach."
            ));
        }
        if let Some(proxy) = &route.proxy {
            note(&format!(
                "This machine reaches the hub through {proxy}. If agents need a proxy too, add --proxy-url."
            ));
        }
        if let Format::Json = self.output {
            let mut fields: Value = flags.collect();
            fields["expires"] = json!(format!("{expires:.0}"));
            return say!("{fields:#}");
        }
        let words =
            flags.map(|(name, value)| Ok(format!("--{name} {}", shlex::try_quote(&value)?)));
        let name = if self.cluster_name.is_some() { "" } else { " --cluster-name NAME" };
        note(&format!(
            "Run this for each cluster that is to join. The token lasts until {expires:.0}."
        ));
        say!("towline join {}{name}", words.collect::<Result<Vec<_>>>()?.join(" "))
    }

    /// The kubeconfig's CA is the gateway's. Agents must go past the gateway, so they need the
    /// hub's own.
    async fn authorities_past_gateway(
        &self,
        client: &Client,
        route: &Route,
        evidence: &str,
    ) -> Result<Option<Vec<u8>>> {
        let finding =
            format!("{} is a gateway before the hub's API server: {evidence}", route.server);
        ensure!(
            self.hub_apiserver.is_some(),
            "{finding}. An agent's certificate cannot pass a gateway that ends TLS. Pass --hub-apiserver with the API server's own address, or --identity token"
        );
        warn_if_unverified(route);
        let published = published_authorities(client).await;
        note(&match &published {
            Ok(_) => format!(
                "{finding}. So this command has the CA that the hub publishes, and --hub-apiserver must lead past the gateway."
            ),
            Err(error) => {
                format!("warning: {finding}. This command has no CA, so add --ca-file: {error:#}")
            }
        });
        Ok(published.ok())
    }
}

/// After an `init` that did not wait, the operator may not have made the bootstrap account yet.
pub(super) async fn wait_for_account(client: &Client) -> Result<Key> {
    let key = Key::new(OPERATOR_NAMESPACE, BOOTSTRAP_ACCOUNT);
    let exists = async || match Objects::of::<ServiceAccount>(client).get(&key).await {
        // Someone who may only ask for its tokens need not be able to read it.
        Err(error) if error.code() == Some(403) => Ok(true),
        found => found.map(|account| account.is_some()).step("reach the hub"),
    };
    if !exists().await? {
        let is_coming = !list::<ClusterManager, Value>(client).await?.is_empty();
        ensure!(
            is_coming,
            "this cluster is not a hub: it has no ServiceAccount {key}. Run towline init first"
        );
        let reason =
            "Waiting for the operator to set up the hub; `towline init --wait` shows how it fares";
        let pending = async || if exists().await? { Ok(None) } else { Ok(Some(reason.to_owned())) };
        waiting::until(Instant::now() + HUB_START_TIMEOUT, pending).await?;
    }
    Ok(key)
}

/// Returns `None` for a hub whose certificate the system's authorities vouch for.
pub(super) async fn authorities(client: &Client, route: &Route) -> Result<Option<Vec<u8>>> {
    warn_if_unverified(route);
    if route.insecure_skip_tls_verify {
        return published_authorities(client).await.map(Some);
    }
    route.ca.as_deref().map(cleaned).transpose()
}

fn warn_if_unverified(route: &Route) {
    if route.insecure_skip_tls_verify {
        note(
            "warning: the kubeconfig skips TLS verification, so the CA in this command comes from a server that was not verified.",
        );
    }
}

/// The CA with which the hub's own pods verify its API server.
pub(super) async fn published_authorities(client: &Client) -> Result<Vec<u8>> {
    let published = Objects::of::<ConfigMap>(client)
        .get(&Key::new("kube-public", "kube-root-ca.crt"))
        .await
        .step("read the hub's CA")?;
    let pem = published.as_ref().and_then(|map| map["data"]["ca.crt"].as_str());
    cleaned(pem.context("the hub publishes no CA in kube-public/kube-root-ca.crt")?.as_bytes())
}

fn cleaned(bundle: &[u8]) -> Result<Vec<u8>> {
    only_certificates(bundle).map_err(|problem| anyhow!("the hub's CA {problem}"))
}
