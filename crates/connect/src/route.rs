//! Everything about reaching a server except who we are.

use std::fmt;

use serde_json::Value;

use crate::{LinkError, ProxyEnvironment, ProxyUrl, ServerUrl};

/// How to reach a server. To derive a config, clone the route whole and change what differs.
#[derive(Clone, PartialEq)]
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

    /// A route to another server behind the same proxy. This route's CA and TLS settings are not
    /// trusted for that server.
    pub fn onward(&self, name: &str, server: ServerUrl, ca: Vec<u8>) -> Self {
        let mut onward = Self { proxy: self.proxy.clone(), ..Self::new(name, server, Some(ca)) };
        onward.extensions.extend(self.proxy_header_extension().cloned());
        match &self.proxy {
            Some(proxy) if proxy.is_https() => Self { proxy_ca: self.proxy_ca.clone(), ..onward },
            _ => onward,
        }
    }

    /// The proxy to dial. One that the route names wins over anything in the environment.
    pub fn effective_proxy(
        &self,
        environment: &ProxyEnvironment,
    ) -> Result<Option<ProxyUrl>, LinkError> {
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

/// It leaves out the extensions, which may hold a proxy's secrets.
impl fmt::Debug for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Route")
            .field("name", &self.name)
            .field("server", &self.server)
            .field("ca", &self.ca)
            .field("proxy", &self.proxy)
            .field("proxy_ca", &self.proxy_ca)
            .field("tls_server_name", &self.tls_server_name)
            .field("insecure_skip_tls_verify", &self.insecure_skip_tls_verify)
            .field("disable_compression", &self.disable_compression)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_onward_route_keeps_the_proxy_and_nothing_of_the_server() {
        let mut host = Route::new("host", "https://host".parse().unwrap(), Some("host's".into()));
        host.tls_server_name = Some("kubernetes".into());
        host.insecure_skip_tls_verify = true;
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
