//! The agent's way to the hub, as `join` is told it. This machine may not share that way.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use towline_api::cluster::ManagedCluster;
use towline_connect::{
    Credentials, Link, LinkError, ProxyUrl, RequestError, Route, StoredUser, only_certificates,
};
use towline_control::{Key, Objects};

use crate::{flags, output::note};

const PATIENCE: Duration = Duration::from_secs(3);

// URLs are parsed after clap, whose errors quote the value, and a proxy's holds a password.
#[derive(clap::Args)]
#[command(next_help_heading = "The agent's way to the hub")]
#[group(id = "route")]
pub(super) struct Args {
    /// The hub's API server. Leave out this group to keep the way that the agent has
    #[arg(long, value_name = "URL", requires = "hub_token")]
    hub_apiserver: Option<String>,
    /// A token that may ask to join, from `towline token`
    #[arg(
        long,
        value_name = "TOKEN",
        env = "TOWLINE_HUB_TOKEN",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    hub_token: Option<String>,
    /// The authorities that vouch for the hub, in PEM [default: the system's]
    #[arg(long, value_name = "FILE", requires = "hub_apiserver", conflicts_with = "ca_data")]
    ca_file: Option<PathBuf>,
    /// The same in base64
    #[arg(long, value_name = "BASE64", requires = "hub_apiserver")]
    ca_data: Option<String>,
    /// The name in the hub's certificate, if it is not the URL's host
    #[arg(long, value_name = "NAME", requires = "hub_apiserver")]
    tls_server_name: Option<String>,
    /// The proxy through which the agent's pod reaches the hub: http, https or socks5
    #[arg(long, value_name = "URL", requires = "hub_apiserver")]
    proxy_url: Option<String>,
    /// The authorities that vouch for an https proxy, in PEM
    #[arg(long, value_name = "FILE", requires = "proxy_url")]
    proxy_ca_file: Option<PathBuf>,
    /// Don't try that way from this machine first
    #[arg(long)]
    skip_hub_check: bool,
}

pub(super) struct Bootstrap {
    pub(super) route: Route,
    token: String,
    is_trusted: bool,
}

impl Args {
    pub(super) fn bootstrap(&self) -> Result<Option<Bootstrap>> {
        let (Some(server), Some(token)) = (&self.hub_apiserver, &self.hub_token) else {
            return Ok(None);
        };
        let token = token.trim();
        ensure!(
            !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
            "--hub-token is empty, or holds spaces or line breaks"
        );
        let from_file = |path: &PathBuf| {
            only_certificates(flags::read_text(path)?.as_bytes())
                .map_err(|problem| anyhow!("{} {problem}", path.display()))
        };
        let from_data = |text: &String| {
            let pem = BASE64_STANDARD
                .decode(text.split_whitespace().collect::<String>())
                .ok()
                .context("--ca-data is not base64")?;
            only_certificates(&pem).map_err(|problem| anyhow!("--ca-data {problem}"))
        };
        let ca = self
            .ca_file
            .as_ref()
            .map(from_file)
            .or(self.ca_data.as_ref().map(from_data))
            .transpose()?;
        let mut route = Route::new(
            "hub",
            server.parse().map_err(|problem| anyhow!("--hub-apiserver {problem}"))?,
            ca,
        );
        ensure!(
            route.server.is_https(),
            "--hub-apiserver must be https, or anyone on the way could read the token"
        );
        route.tls_server_name.clone_from(&self.tls_server_name);
        route.proxy = self
            .proxy_url
            .as_deref()
            .map(str::parse::<ProxyUrl>)
            .transpose()
            .map_err(|problem| anyhow!("--proxy-url {problem}"))?;
        if let Some(path) = &self.proxy_ca_file {
            ensure!(
                route.ca.is_some(),
                "--proxy-ca-file needs --ca-file or --ca-data too: a kubeconfig has one bundle for proxy and hub"
            );
            route.proxy_ca = Some(from_file(path)?);
        }
        warn_of_loopback(&route, "the hub");
        Ok(Some(Bootstrap { route, token: token.to_owned(), is_trusted: self.skip_hub_check }))
    }
}

pub(super) fn warn_of_loopback(route: &Route, what: &str) {
    let first_hop = route.proxy.as_ref().map_or(route.server.endpoint(), ProxyUrl::endpoint);
    if first_hop.is_loopback() {
        note(&format!(
            "warning: {first_hop} is a loopback address. In the agent's pod that is the pod itself, which leads neither to a proxy nor to {what}."
        ));
    }
}

impl Bootstrap {
    pub(super) fn kubeconfig(&self) -> String {
        self.route.named_kubeconfig("bootstrap", &StoredUser::Token(&self.token))
    }

    /// Fails only for what would fail the agent too. TLS is always verified before the token is sent.
    pub(super) async fn check(&self, cluster: &str) -> Result<()> {
        if self.is_trusted {
            return Ok(());
        }
        let client = Link::new(self.route.clone(), Credentials::token(&self.token)).client();
        let (clusters, key) = (Objects::of::<ManagedCluster>(&client), Key::global(cluster));
        let silence = RequestError::Other(format!("no answer within {} s", PATIENCE.as_secs()));
        let Err(error) =
            tokio::time::timeout(PATIENCE, clusters.get(&key)).await.unwrap_or(Err(silence))
        else {
            return Ok(());
        };
        let link = if let RequestError::Link(error) = &error { Some(&**error) } else { None };
        let advice = match (error.code(), link) {
            (Some(401), _) => {
                "The token is wrong or has run out; get another with `towline token` on the hub"
            }
            (Some(403), _) => {
                "That token may not ask to join; get one with `towline token` on the hub"
            }
            (Some(404), _) => "That server is not a hub",
            (_, Some(LinkError::ServerCertificate { .. })) => {
                "The token was not sent. Pass the hub's CA with --ca-file, or use the command that `towline token` prints"
            }
            (_, Some(LinkError::ProxyCertificate { .. })) => {
                "Pass the proxy's CA with --proxy-ca-file"
            }
            (_, Some(LinkError::ProxyLoginRejected { .. })) => "Check the login in --proxy-url",
            _ => {
                note(&format!(
                    "This machine cannot check the agent's way to the hub, which it may not share: {error}"
                ));
                return Ok(());
            }
        };
        bail!(
            "cannot join {}: {error}.\n{advice}. If only this machine sees it so, add --skip-hub-check.",
            self.route
        )
    }
}
