//! The flags of `join` that give the agent's route to the hub. That route may not work from this
//! machine.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use towline_api::{cluster::ManagedCluster, credentials::IdentityKind};
use towline_connect::{
    Access, Credentials, InvalidRouteChange, LinkError, ProxyUrl, RequestError, Route, RouteChange,
    only_certificates, with_deadline,
};
use towline_control::{Key, Objects};

use crate::{flags, output::note};

const CHECK_DEADLINE: Duration = Duration::from_secs(3);

// URLs are parsed after clap, whose errors quote the value, and a proxy's holds a password.
#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "The agent's way to the hub (each flag changes only its own part)")]
#[group(id = "route")]
pub(super) struct Args {
    /// The hub's API server
    #[arg(long, value_name = "URL")]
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
    #[arg(long, value_name = "FILE", conflicts_with = "ca_data")]
    ca_file: Option<PathBuf>,
    /// The same in base64
    #[arg(long, value_name = "BASE64")]
    ca_data: Option<String>,
    /// The name in the hub's certificate, if it is not the URL's host
    #[arg(long, value_name = "NAME")]
    tls_server_name: Option<String>,
    /// The proxy through which the agent's pod reaches the hub: http, https or socks5. "" removes it
    #[arg(long, value_name = "URL")]
    proxy_url: Option<String>,
    /// The authorities that vouch for an https proxy, in PEM
    #[arg(long, value_name = "FILE")]
    proxy_ca_file: Option<PathBuf>,
    /// Don't try that way from this machine first
    #[arg(long)]
    skip_hub_check: bool,
}

/// What `join --mode push` uses where no flag says otherwise.
pub(super) struct HubDefaults {
    pub(super) token: String,
    pub(super) server: String,
    pub(super) ca: Option<Vec<u8>>,
    pub(super) tls_server_name: Option<String>,
}

impl Args {
    /// An agent that exists keeps its way, unless a flag names another server.
    pub(super) fn fill_in(&mut self, defaults: HubDefaults, is_new_agent: bool) {
        // The way is a pod's, so this machine can tell nothing from trying it.
        self.skip_hub_check = true;
        self.hub_token.get_or_insert(defaults.token);
        if is_new_agent && self.hub_apiserver.is_none() {
            self.hub_apiserver = Some(defaults.server);
            self.tls_server_name = self.tls_server_name.take().or(defaults.tls_server_name);
        }
        if self.hub_apiserver.is_some() && self.ca_file.is_none() && self.ca_data.is_none() {
            self.ca_data = defaults.ca.map(|pem| BASE64_STANDARD.encode(pem));
        }
    }

    pub(super) fn is_given(&self) -> bool {
        *self != Self { skip_hub_check: self.skip_hub_check, ..Self::default() }
    }

    /// Whether it needs nothing from an earlier `join`.
    pub(super) fn is_complete(&self) -> bool {
        self.hub_apiserver.is_some() && self.hub_token.is_some()
    }

    /// Changes the stored kubeconfig as the flags say. Its token and CA are never used for another
    /// server.
    pub(super) fn apply_flags(&self, stored: Option<&Access>) -> Result<Access> {
        let change = self.change()?;
        let server = change.server()?;
        let server = server
            .or(stored.map(|stored| stored.route.server.clone()))
            .context("the agent has no way to a hub yet; pass --hub-apiserver and --hub-token")?;
        ensure!(server.is_https(), InvalidRouteChange::NotHttps);
        let same_hub = stored.filter(|stored| stored.route.server == server);
        let credentials = self
            .credentials()?
            .or(same_hub.map(|stored| stored.credentials.clone()))
            .context("that --hub-apiserver needs a --hub-token")?;
        let old = match (same_hub, stored) {
            (Some(stored), _) => stored.route.clone(),
            (None, Some(stored)) => {
                Route { ca: None, ..stored.route.onward("hub", server, Vec::new()) }
            }
            (None, None) => Route::new("hub", server, None),
        };
        let mut route = change.apply_to(&old)?;
        route.insecure_skip_tls_verify = false;
        route.proxy_ca.clone_from(&route.ca);
        if let Some(proxy) = route.proxy.as_ref().filter(|_| self.proxy_url.is_none()) {
            note(&format!(
                "Keeping the agent's proxy, {proxy}. To remove it, pass --proxy-url \"\"."
            ));
        }
        warn_of_loopback(&route, "the hub");
        Ok(Access { route, credentials, namespace: None })
    }

    fn change(&self) -> Result<RouteChange> {
        let proxy_ca = self.proxy_ca_file.as_deref().map(flags::read_authorities).transpose()?;
        let mut change = RouteChange::default();
        change.server.clone_from(&self.hub_apiserver);
        change.ca = self.hub_authorities()?.map(String::from_utf8).transpose()?;
        change.proxy.clone_from(&self.proxy_url);
        change.proxy_ca = proxy_ca.map(String::from_utf8).transpose()?;
        change.tls_server_name.clone_from(&self.tls_server_name);
        Ok(change)
    }

    fn credentials(&self) -> Result<Option<Credentials>> {
        let token = self.hub_token.as_deref().map(str::trim);
        let is_one_word =
            |token: &str| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(
            token.is_none_or(is_one_word),
            "--hub-token is empty, or holds spaces or line breaks"
        );
        Ok(token.map(Credentials::token))
    }

    fn hub_authorities(&self) -> Result<Option<Vec<u8>>> {
        if let Some(path) = &self.ca_file {
            return flags::read_authorities(path).map(Some);
        }
        let Some(text) = &self.ca_data else { return Ok(None) };
        let text: String = text.split_whitespace().collect();
        let pem = BASE64_STANDARD.decode(text).ok().context("--ca-data is not base64")?;
        only_certificates(&pem).map(Some).map_err(|problem| anyhow!("--ca-data {problem}"))
    }

    /// Fails only for what would fail the agent too. TLS is always verified before the token is sent.
    pub(super) async fn check(
        &self,
        access: &Access,
        stored: Option<&Access>,
        cluster: &str,
        identity: IdentityKind,
    ) -> Result<()> {
        // An agent that has joined needs no token, so its old one may well have run out.
        let is_old_token = stored.is_some_and(|stored| stored.credentials == access.credentials);
        if self.skip_hub_check
            || (is_old_token && stored.is_some_and(|stored| stored.route == access.route))
        {
            return Ok(());
        }
        let client = with_deadline(&access.link().client(), CHECK_DEADLINE);
        let answer = Objects::of::<ManagedCluster>(&client).get(&Key::global(cluster)).await;
        let was_answered = answer.as_ref().err().is_none_or(|error| error.code().is_some());
        if was_answered
            && identity == IdentityKind::Certificate
            && access.link().trace().await.drops_certificates()
        {
            bail!(
                "cannot join {}: a gateway ends TLS there, so the agent's certificate would never reach the hub.\n\
                 Add --identity token, or get a command for the API server's own address with `towline token --hub-apiserver URL`. If only this machine sees it so, add --skip-hub-check.",
                access.route
            );
        }
        let Err(error) = answer else { return Ok(()) };
        let link = if let RequestError::Link(error) = &error { Some(&**error) } else { None };
        let advice = match (error.code(), link) {
            (Some(401), _) if is_old_token => return Ok(()),
            (Some(401), _) => {
                "The token is wrong or has run out; get another with `towline token` on the hub"
            }
            (Some(403), _) => {
                "That token may not ask to join; get one with `towline token` on the hub"
            }
            (Some(404), _) => "That server is not a hub",
            (_, Some(LinkError::ServerCertificate { .. })) => {
                "The token was not sent. The agent's kubeconfig gets its CA from --ca-file, or from the command that `towline token` prints"
            }
            (_, Some(LinkError::ProxyCertificate { .. })) => {
                "The agent's kubeconfig gets the proxy's CA from --proxy-ca-file"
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
            access.route
        )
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_that_is_kept_for_another_server_keeps_its_headers() {
        let args = |server: &str, proxy: Option<&str>| Args {
            hub_apiserver: Some(server.into()),
            hub_token: Some("token".into()),
            proxy_url: proxy.map(Into::into),
            ..Args::default()
        };
        let mut stored = args("https://a", Some("http://p")).apply_flags(None).unwrap();
        let headers = [("X-Key".into(), vec!["1".into()])].into();
        stored.route = stored.route.with_proxy_headers(&headers).unwrap();
        for (proxy, expected) in [(None, true), (Some("http://q"), false)] {
            let route = args("https://b", proxy).apply_flags(Some(&stored)).unwrap().route;
            assert_eq!((route.has_proxy_headers(), route.ca), (expected, None));
        }
    }

    #[test]
    fn a_flag_changes_only_its_own_part_and_a_token_stays_with_its_server() {
        let args = |server: Option<&str>, token: Option<&str>, proxy: Option<&str>| Args {
            hub_apiserver: server.map(Into::into),
            hub_token: token.map(Into::into),
            proxy_url: proxy.map(Into::into),
            ..Args::default()
        };
        let stored =
            args(Some("https://a"), Some("old"), Some("http://p")).apply_flags(None).unwrap();
        let revised = |args: Args| {
            args.apply_flags(Some(&stored))
                .map(|access| (access.route.to_string(), access.credentials == stored.credentials))
        };
        assert_eq!(
            revised(args(None, Some("new"), None)).unwrap(),
            ("https://a through http://p:80".into(), false)
        );
        assert_eq!(
            revised(args(None, None, Some("socks5://q"))).unwrap(),
            ("https://a through socks5://q:1080".into(), true)
        );
        assert_eq!(
            revised(args(Some("https://a"), None, Some(""))).unwrap(),
            ("https://a".into(), true)
        );
        assert_eq!(
            revised(args(Some("https://b"), Some("new"), None)).unwrap().0,
            "https://b through http://p:80"
        );
        assert!(
            revised(args(Some("https://b"), None, None))
                .unwrap_err()
                .to_string()
                .contains("needs a --hub-token")
        );
    }
}
