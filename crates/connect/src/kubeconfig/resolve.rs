//! From a context's name to its route and credentials, checking every field that they use.

use std::collections::BTreeMap;

use rustls::pki_types::ServerName;

use super::{
    Access, Files, Kubeconfig, KubeconfigError, Source,
    document::{Cluster, Context, Document},
    user,
};
use crate::{Credentials, Route, ServerUrl, UrlError, tls};

/// A field of an entry, and what is wrong with it.
pub(super) type Invalid = (&'static str, String);

impl Kubeconfig {
    /// Resolves the named context, or the current one.
    pub fn access(&self, context: Option<&str>) -> Result<Access, KubeconfigError> {
        let (name, context, mut route) = self.context(context.filter(|name| !name.is_empty()))?;
        let asked_by = format!("contexts[{name:?}].context.user");
        let credentials = match self.find(|d| &d.users, "user", &context.user, &asked_by) {
            Ok((source, entry)) => user::credentials(entry, &source.files)
                .or_else(|invalid| match route.server.is_https() {
                    true => Err(invalid),
                    // Nothing else is sent to such a server, so nothing else has to be in order.
                    false => user::without_secrets(entry),
                })
                .map_err(|invalid| source.error("user", &context.user, invalid))?,
            Err(_) if context.user.is_empty() => Credentials::default(),
            Err(error) => return Err(error),
        };
        // For kubectl, an address with no scheme is plain HTTP. We follow it where nothing says TLS.
        let says_tls =
            route.ca.is_some() || route.insecure_skip_tls_verify || credentials.has_secret();
        if !says_tls && !route.server.as_str().contains("://") {
            route.server = format!("http://{}", route.server).parse().unwrap_or(route.server);
        }
        Ok(Access { route, credentials, namespace: given(&context.namespace).map(str::to_owned) })
    }

    /// The current context's route, whatever the state of its credentials.
    pub fn route(&self) -> Result<Route, KubeconfigError> {
        self.context(None).map(|(_, _, route)| route)
    }

    fn context<'a>(
        &'a self,
        context: Option<&'a str>,
    ) -> Result<(&'a str, &'a Context, Route), KubeconfigError> {
        let current = self.sources.iter().find_map(|s| s.document.current_context.as_deref());
        let has_unnamed = self.sources.iter().any(|s| s.document.contexts.contains_key(""));
        let name = context.or(current).or(has_unnamed.then_some("")).ok_or_else(|| {
            let known = self.sources.iter().flat_map(|source| source.document.contexts.keys());
            self.error(match Vec::from_iter(known.map(String::as_str)).join(", ").as_str() {
                "" => "current-context: is not set, and there is no context. Is this a kubeconfig?".into(),
                known => format!("current-context: is not set, and no other context was chosen. There are: {known}"),
            })
        })?;
        let asked_by = if context.is_some() { "--context" } else { "current-context" };
        let (_, context) = self.find(|d| &d.contexts, "context", name, asked_by)?;

        let asked_by = format!("contexts[{name:?}].context.cluster");
        let (source, cluster) =
            self.find(|d| &d.clusters, "cluster", &context.cluster, &asked_by)?;
        let route = route(&context.cluster, cluster, &source.files)
            .map_err(|invalid| source.error("cluster", &context.cluster, invalid))?;
        Ok((name, context, route))
    }

    fn find<T>(
        &self,
        list: fn(&Document) -> &BTreeMap<String, T>,
        kind: &str,
        name: &str,
        asked_by: &str,
    ) -> Result<(&Source, &T), KubeconfigError> {
        let found = self.sources.iter().find_map(|s| Some((s, list(&s.document).get(name)?)));
        found.ok_or_else(|| self.error(format!("{asked_by}: there is no {kind} named {name:?}")))
    }

    fn error(&self, problem: String) -> KubeconfigError {
        let origins: Vec<_> = self.sources.iter().map(|source| source.origin.as_str()).collect();
        KubeconfigError { origin: origins.join(":"), problem }
    }
}

impl Source {
    fn error(&self, kind: &str, name: &str, (field, problem): Invalid) -> KubeconfigError {
        let problem = format!("{kind}s[{name:?}].{kind}.{field}: {problem}");
        KubeconfigError { origin: self.origin.clone(), problem }
    }
}

fn route(name: &str, cluster: &Cluster, files: &Files) -> Result<Route, Invalid> {
    let server = server(&cluster.server).map_err(at("server"))?;
    let uses_tls = server.is_https() || cluster.proxy_url.trim().starts_with("https:");
    let ca = authorities(cluster, files)
        .or_else(|invalid| if uses_tls { Err(invalid) } else { Ok(None) })?;
    let tls_server_name = given(&cluster.tls_server_name);
    if tls_server_name.is_some_and(|name| ServerName::try_from(name).is_err()) {
        return Err(("tls-server-name", "is not a host name or address".into()));
    }
    Ok(Route {
        proxy: given(&cluster.proxy_url).map(str::parse).transpose().map_err(at("proxy-url"))?,
        tls_server_name: tls_server_name.map(str::to_owned),
        insecure_skip_tls_verify: cluster.insecure_skip_tls_verify,
        disable_compression: cluster.disable_compression,
        extensions: cluster.extensions.clone(),
        ..Route::new(name, server, ca)
    })
}

fn server(written: &str) -> Result<ServerUrl, String> {
    let url = given(written).ok_or("is missing")?;
    // kubectl drops a query too.
    let url = url.split_once('?').filter(|_| !url.contains('@')).map_or(url, |(url, _)| url);
    url.parse().map_err(|problem| match problem {
        UrlError::Login => format!("{problem}; move them to the user's username and password"),
        _ => problem.to_string(),
    })
}

fn authorities(cluster: &Cluster, files: &Files) -> Result<Option<Vec<u8>>, Invalid> {
    let given = files.either(
        ("certificate-authority-data", &cluster.certificate_authority_data),
        ("certificate-authority", &cluster.certificate_authority),
    )?;
    let Some((field, material)) = given else { return Ok(None) };
    let pem = material.read().map_err(at(field))?;
    tls::certificates(&pem).map_err(at(field))?;
    if cluster.insecure_skip_tls_verify {
        let problem = "cannot be set together with a certificate authority; remove one";
        return Err(("insecure-skip-tls-verify", problem.into()));
    }
    Ok(Some(pem))
}

pub(super) fn given(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|text| !text.is_empty())
}

pub(super) fn at<E: ToString>(field: &'static str) -> impl Fn(E) -> Invalid {
    move |problem| (field, problem.to_string())
}
