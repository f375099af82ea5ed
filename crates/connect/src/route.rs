use std::{fmt, str::FromStr};

use http::uri::PathAndQuery;
use serde_json::Value;

use crate::{Endpoint, ProxyEnvironment, ProxyUrl, UrlError};

/// How to reach a server. To derive a config, clone the route whole and change what differs.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    /// The cluster's name in the kubeconfig.
    pub name: String,
    pub server: ServerUrl,
    /// The authorities that vouch for the server, in PEM. Without them, the system's do.
    pub ca: Option<Vec<u8>>,
    pub proxy: Option<ProxyUrl>,
    /// The authorities that vouch for an HTTPS proxy, besides the system's. A kubeconfig has one
    /// bundle for both hops, so a route read from one starts with this equal to `ca`.
    pub proxy_ca: Option<Vec<u8>>,
    /// The name to expect in the server's certificate, in place of the URL's host.
    pub tls_server_name: Option<String>,
    pub insecure_skip_tls_verify: bool,
    pub disable_compression: bool,
    /// Carried for other readers of a derived kubeconfig, and for exec plugins.
    pub extensions: Vec<Value>,
}

impl Route {
    /// A direct route that trusts `ca`.
    pub fn new(name: &str, server: ServerUrl, ca: Option<Vec<u8>>) -> Self {
        Self {
            name: name.to_owned(),
            server,
            proxy_ca: ca.clone(),
            ca,
            proxy: None,
            tls_server_name: None,
            insecure_skip_tls_verify: false,
            disable_compression: false,
            extensions: Vec::new(),
        }
    }

    /// The way to another server behind the same proxy. Nothing that vouches for this route's own
    /// server vouches for that one.
    pub fn onward(&self, name: &str, server: ServerUrl, ca: Vec<u8>) -> Self {
        let onward = Self { proxy: self.proxy.clone(), ..Self::new(name, server, Some(ca)) };
        match &self.proxy {
            Some(proxy) if proxy.is_https() => Self { proxy_ca: self.proxy_ca.clone(), ..onward },
            _ => onward,
        }
    }

    /// The proxy to dial. One that the route names wins over anything in the environment.
    pub fn effective_proxy(
        &self,
        environment: &ProxyEnvironment,
    ) -> Result<Option<ProxyUrl>, crate::LinkError> {
        match &self.proxy {
            Some(proxy) => Ok(Some(proxy.clone())),
            None => environment.proxy_for(&self.server),
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.proxy {
            Some(proxy) => write!(f, "{} through {proxy}", self.server),
            None => self.server.fmt(f),
        }
    }
}

/// An API server's URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerUrl {
    written: String,
    pub(crate) tls: bool,
    pub(crate) endpoint: Endpoint,
    /// For the Host header: with a port only if the URL has one.
    pub(crate) authority: String,
    /// Gateways such as Rancher put each cluster under a path.
    pub(crate) path_prefix: String,
}

impl ServerUrl {
    /// The URL as written. OCM derives names from this text, so it is never normalised.
    pub fn as_str(&self) -> &str {
        &self.written
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    pub fn is_https(&self) -> bool {
        self.tls
    }
}

impl FromStr for ServerUrl {
    type Err = UrlError;

    fn from_str(url: &str) -> Result<Self, UrlError> {
        let url = url.trim();
        let (scheme, rest) = url.split_once("://").unwrap_or(("https", url));
        let (tls, default_port) = match scheme.to_ascii_lowercase().as_str() {
            "https" => (true, 443),
            "http" => (false, 80),
            _ => return Err(UrlError::ServerScheme),
        };
        if rest.contains('@') {
            return Err(UrlError::Login);
        }
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let path = path.trim_end_matches('/');
        if path.contains(['?', '#']) || format!("{path}/").parse::<PathAndQuery>().is_err() {
            return Err(UrlError::Path);
        }
        Ok(Self {
            written: url.to_owned(),
            tls,
            endpoint: Endpoint::parse(authority, default_port)?,
            authority: authority.to_owned(),
            path_prefix: path.to_owned(),
        })
    }
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_url_is_split_and_kept_as_written() {
        for (url, tls, endpoint, prefix) in [
            ("https://Hub.example", true, "hub.example:443", ""),
            ("hub:6443", true, "hub:6443", ""),
            ("http://[::1]:8080/", false, "[::1]:8080", ""),
            ("https://gate/k8s/clusters/c-1/", true, "gate:443", "/k8s/clusters/c-1"),
        ] {
            let server: ServerUrl = url.parse().unwrap();
            assert_eq!(
                (server.as_str(), server.tls, &*server.endpoint.to_string(), &*server.path_prefix),
                (url, tls, endpoint, prefix)
            );
        }
        assert_eq!("https://a:b@hub".parse::<ServerUrl>(), Err(UrlError::Login));
        assert_eq!("https://hub/a b".parse::<ServerUrl>(), Err(UrlError::Path));
    }

    #[test]
    fn an_onward_route_keeps_the_proxy_and_nothing_of_the_server() {
        let mut host = Route::new("host", "https://host".parse().unwrap(), Some("host's".into()));
        (host.tls_server_name, host.insecure_skip_tls_verify) = (Some("kubernetes".into()), true);
        let direct = Route::new("new", "https://new".parse().unwrap(), Some("its own".into()));
        for (proxy, proxy_ca) in
            [("socks5://a:b@proxy", "its own"), ("https://a:b@proxy", "host's")]
        {
            host.proxy = proxy.parse().ok();
            let expected = Route {
                proxy: host.proxy.clone(),
                proxy_ca: Some(proxy_ca.into()),
                ..direct.clone()
            };
            assert_eq!(host.onward("new", direct.server.clone(), "its own".into()), expected);
        }
    }

    #[test]
    fn a_named_proxy_wins_over_no_proxy_and_the_loopback_rule() {
        let mut route = Route::new("hub", "https://127.0.0.1:6443".parse().unwrap(), None);
        route.proxy = Some("http://named:1".parse().unwrap());
        let variables = [("HTTPS_PROXY", "http://other:2"), ("NO_PROXY", "*")];
        let proxy = route.effective_proxy(&ProxyEnvironment::from_variables(&variables));
        assert_eq!(proxy.unwrap(), route.proxy);
    }
}
