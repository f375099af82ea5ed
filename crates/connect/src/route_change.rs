//! A change to some parts of a route, which leaves the others as they are.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{ProxyUrl, Route, ServerUrl, only_certificates};

/// It can hold a proxy's password, so it is stored only in Secrets, and has no `Debug`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct RouteChange {
    pub server: Option<String>,
    /// In PEM, like the next.
    pub ca: Option<String>,
    pub proxy_ca: Option<String>,
    /// An empty one removes the proxy.
    pub proxy: Option<String>,
    /// An empty one removes the name.
    pub tls_server_name: Option<String>,
}

/// Each names the flag that is at fault, and none quotes a URL.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidRouteChange {
    #[error("--hub-apiserver {0}")]
    Server(crate::UrlError),
    #[error("--hub-apiserver must be https, or anyone on the way could read the token")]
    NotHttps,
    #[error("--proxy-url {0}")]
    Proxy(crate::UrlError),
    #[error(
        "--proxy-ca-file needs the hub's CA too, as with --ca-file: a kubeconfig has one bundle for proxy and hub"
    )]
    ProxyCaAlone,
    #[error("the stored CA {0}")]
    Authorities(&'static str),
}

impl RouteChange {
    pub fn server(&self) -> Result<Option<ServerUrl>, InvalidRouteChange> {
        let server = self.server.as_deref().map(str::parse::<ServerUrl>).transpose();
        match server.map_err(InvalidRouteChange::Server)? {
            Some(server) if !server.is_https() => Err(InvalidRouteChange::NotHttps),
            server => Ok(server),
        }
    }

    pub fn proxy(&self) -> Result<Option<ProxyUrl>, InvalidRouteChange> {
        let url = self.proxy.as_deref().filter(|url| !url.trim().is_empty());
        url.map(str::parse).transpose().map_err(InvalidRouteChange::Proxy)
    }

    /// The result is the same after it has been written to a kubeconfig and read back.
    pub fn apply_to(&self, old: &Route) -> Result<Route, InvalidRouteChange> {
        let mut route = old.clone();
        route.server = self.server()?.unwrap_or(route.server);
        let name = self.tls_server_name.clone().or(route.tls_server_name);
        route.tls_server_name = name.filter(|name| !name.is_empty());
        if self.proxy.is_some() {
            route.proxy = self.proxy()?;
            // They may hold a secret that is meant for the old proxy.
            route.remove_proxy_headers();
        }
        if self.ca.is_some() {
            route.insecure_skip_tls_verify = false;
        }

        let given = |pem: &Option<String>| pem.clone().map(String::into_bytes);
        let Some(ca) = given(&self.ca).or(old.ca.clone()) else {
            return if self.proxy_ca.is_some() {
                Err(InvalidRouteChange::ProxyCaAlone)
            } else {
                Ok(route)
            };
        };
        let keeps_https_proxy =
            self.proxy.is_none() && old.proxy.as_ref().is_some_and(ProxyUrl::is_https);
        let proxy_ca = given(&self.proxy_ca).or(old.proxy_ca.clone().filter(|_| keeps_https_proxy));
        let bundle = only_certificates(&[ca, proxy_ca.unwrap_or_default()].join(&b'\n'));
        route.ca = Some(bundle.map_err(InvalidRouteChange::Authorities)?);
        route.proxy_ca.clone_from(&route.ca);
        Ok(route)
    }
}

/// It leaves out the proxy's login.
impl fmt::Display for RouteChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let proxy = self.proxy.as_ref().map(|_| match self.proxy() {
            Ok(Some(proxy)) => format!("through {proxy}"),
            _ => "with no proxy".into(),
        });
        let name =
            self.tls_server_name.as_ref().map(|name| format!("with the TLS server name {name:?}"));
        let parts = [
            self.server().ok().flatten().map(|server| format!("to {server}")),
            proxy,
            self.ca.as_ref().map(|_| "with a new CA".into()),
            self.proxy_ca.as_ref().map(|_| "with a new CA for the proxy".into()),
            name,
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}
