//! From a context's name to its route and credentials, checking every field that they use.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::pki_types::ServerName;

use super::{
    Access, Files, Kubeconfig, KubeconfigError, Source,
    document::{Cluster, Context, Document, Exec, User},
};
use crate::{
    ClientCertificate, Credentials, Material, Route, auth,
    exec::{ExecPlugin, Interactive},
    tls,
};

/// A field of an entry, and what is wrong with it.
type Invalid = (&'static str, String);

impl Kubeconfig {
    /// Resolves the named context, or the current one.
    pub fn access(&self, context: Option<&str>) -> Result<Access, KubeconfigError> {
        let (name, context, route) = self.context(context)?;
        let credentials = if context.user.is_empty() {
            Credentials::default()
        } else {
            let asked_by = format!("contexts[{name:?}].context.user");
            let (source, user) = self.find(|d| &d.users, "user", &context.user, &asked_by)?;
            credentials(user, &source.files)
                .map_err(|invalid| source.error("user", &context.user, invalid))?
        };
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
        let name = context.or(current).ok_or_else(|| {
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
    let server = given(&cluster.server).ok_or(("server", "is missing".into()))?;
    let ca = files.either(
        ("certificate-authority-data", &cluster.certificate_authority_data),
        ("certificate-authority", &cluster.certificate_authority),
    )?;
    let ca = ca.map(|(field, material)| {
        let pem = material.read().map_err(at(field))?;
        tls::certificates(&pem).map_err(at(field))?;
        Ok(pem)
    });
    let ca = ca.transpose()?;
    if ca.is_some() && cluster.insecure_skip_tls_verify {
        let problem = "cannot be set together with a certificate authority";
        return Err(("insecure-skip-tls-verify", problem.into()));
    }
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
        ..Route::new(name, server.parse().map_err(at("server"))?, ca)
    })
}

fn credentials(user: &User, files: &Files) -> Result<Credentials, Invalid> {
    if user.auth_provider.is_some() {
        return Err(("auth-provider", "is not supported; use an exec plugin".into()));
    }
    let certificate = files.either(
        ("client-certificate-data", &user.client_certificate_data),
        ("client-certificate", &user.client_certificate),
    )?;
    let key = files
        .either(("client-key-data", &user.client_key_data), ("client-key", &user.client_key))?;
    let certificate = match (certificate, key) {
        (Some((field, certificate)), Some((_, key))) => {
            let pair = ClientCertificate { certificate, key };
            auth::identity(&pair).map_err(at(field))?;
            Some(pair)
        }
        (Some(_), None) => return Err(("client-key", "is missing for the certificate".into())),
        (None, Some(_)) => return Err(("client-certificate", "is missing for the key".into())),
        (None, None) => None,
    };
    // The file wins, as in client-go: it is the one that gets rotated.
    let token = match (given(&user.token_file), given(&user.token)) {
        (Some(path), _) => Some(("tokenFile", files.open(path).map_err(at("tokenFile"))?)),
        (None, token) => token.map(|token| ("token", Material::Inline(token.into()))),
    };
    if let Some((field, token)) = &token {
        auth::bearer(token).map_err(at(field))?;
    }
    let basic = given(&user.username).map(|name| (name.to_owned(), user.password.clone()));
    let exec = user.exec.as_ref().map(|exec| plugin(exec, files)).transpose()?;
    // Also as in client-go, a plugin runs only where there is nothing else to present.
    let exec = exec.filter(|_| certificate.is_none() && token.is_none() && basic.is_none());
    let token = token.map(|(_, token)| token);
    Ok(Credentials { certificate, token, basic, exec, impersonation: impersonation(user)? })
}

fn plugin(exec: &Exec, files: &Files) -> Result<ExecPlugin, Invalid> {
    let Files::Beside(folder) = files else {
        return Err(("exec", "a kubeconfig from a Secret may not run a program".into()));
    };
    let command = given(&exec.command).ok_or(("exec.command", "is missing".into()))?;
    if !matches!(
        exec.api_version.strip_prefix("client.authentication.k8s.io/"),
        Some("v1" | "v1beta1")
    ) {
        return Err((
            "exec.apiVersion",
            "must be client.authentication.k8s.io/v1 or v1beta1".into(),
        ));
    }
    Ok(ExecPlugin {
        api_version: exec.api_version.clone(),
        // A bare name is looked up on the PATH.
        command: if command.contains('/') { folder.join(command) } else { command.into() },
        args: exec.args.clone(),
        env: exec.env.iter().map(|v| (v.name.clone(), v.value.clone())).collect(),
        install_hint: given(&exec.install_hint).map(str::to_owned),
        provide_cluster_info: exec.provide_cluster_info,
        interactive: match exec.interactive_mode.as_str() {
            "" | "IfAvailable" => Interactive::IfAvailable,
            "Never" => Interactive::Never,
            "Always" => Interactive::Always,
            _ => {
                return Err((
                    "exec.interactiveMode",
                    "must be Never, IfAvailable or Always".into(),
                ));
            }
        },
    })
}

fn impersonation(user: &User) -> Result<HeaderMap, Invalid> {
    let mut headers = HeaderMap::new();
    let mut add = |field, name: &str, value: &str| {
        let name = HeaderName::try_from(format!("impersonate-{name}")).map_err(at(field))?;
        let value = HeaderValue::try_from(value).map_err(at(field))?;
        headers.try_append(name, value).map(drop).map_err(at(field))
    };
    given(&user.as_user).map_or(Ok(()), |name| add("as", "user", name))?;
    given(&user.as_uid).map_or(Ok(()), |uid| add("as-uid", "uid", uid))?;
    user.as_groups.iter().try_for_each(|group| add("as-groups", "group", group))?;
    for (key, values) in &user.as_user_extra {
        let name = format!("extra-{}", utf8_percent_encode(key, NON_ALPHANUMERIC));
        values.iter().try_for_each(|value| add("as-user-extra", &name, value))?;
    }
    Ok(headers)
}

impl Files {
    /// The one of an inline field and a file field that is set, with its name.
    fn either(
        &self,
        (data_field, data): (&'static str, &str),
        (file_field, path): (&'static str, &str),
    ) -> Result<Option<(&'static str, Material)>, Invalid> {
        match (given(data), given(path)) {
            (Some(_), Some(_)) => {
                Err((file_field, format!("cannot be set together with {data_field}")))
            }
            (Some(data), None) => {
                let decoded = BASE64_STANDARD.decode(data.replace(char::is_whitespace, ""));
                let bytes = decoded.map_err(|_| (data_field, "is not valid base64".into()))?;
                Ok(Some((data_field, Material::Inline(bytes))))
            }
            (None, Some(path)) => Ok(Some((file_field, self.open(path).map_err(at(file_field))?))),
            (None, None) => Ok(None),
        }
    }

    fn open(&self, path: &str) -> Result<Material, &'static str> {
        // Pasted in the wrong field, a key would be shown as the name of a missing file.
        if path.len() > 1024 || path.starts_with("-----BEGIN") || path.starts_with("LS0tLS1CRUdJT")
        {
            return Err("must name a file, but holds the data itself");
        }
        match self {
            Self::Beside(folder) => Ok(Material::File(folder.join(path))),
            Self::SecretKeys(keys) => keys
                .get(path.trim_start_matches("./"))
                .map(|bytes| Material::Inline(bytes.clone()))
                .ok_or("a kubeconfig from a Secret may name only that Secret's own keys"),
        }
    }
}

fn given(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|text| !text.is_empty())
}

fn at<E: ToString>(field: &'static str) -> impl Fn(E) -> Invalid {
    move |problem| (field, problem.to_string())
}
