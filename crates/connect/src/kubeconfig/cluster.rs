//! From a kubeconfig's cluster to its route, checking every field that the route uses.

use rustls::pki_types::ServerName;

use super::{
    document::Cluster,
    field::{FieldError, in_field, non_blank},
    files::Files,
};
use crate::{Route, ServerUrl, UrlError, tls};

pub(super) fn route(name: &str, cluster: &Cluster, files: &Files) -> Result<Route, FieldError> {
    let server = server(&cluster.server)?;
    let uses_tls = server.is_https() || cluster.proxy_url.trim().starts_with("https:");
    let ca = match authorities(cluster, files) {
        Ok(ca) => ca,
        Err(error) if uses_tls => return Err(error),
        Err(_) => None,
    };
    let tls_server_name = non_blank(&cluster.tls_server_name);
    if tls_server_name.is_some_and(|name| ServerName::try_from(name).is_err()) {
        return Err(FieldError::new("tls-server-name", "is not a host name or address"));
    }
    let route = Route {
        proxy: non_blank(&cluster.proxy_url)
            .map(str::parse)
            .transpose()
            .map_err(in_field("proxy-url"))?,
        tls_server_name: tls_server_name.map(str::to_owned),
        insecure_skip_tls_verify: cluster.insecure_skip_tls_verify,
        disable_compression: cluster.disable_compression,
        extensions: cluster.extensions.clone(),
        ..Route::new(name, server, ca)
    };
    route.proxy_headers().map_err(in_field("extensions"))?;
    Ok(route)
}

fn server(written: &str) -> Result<ServerUrl, FieldError> {
    let mut url = non_blank(written).ok_or(FieldError::new("server", "is missing"))?;
    // kubectl drops a query too. In a URL with a login, the `?` may be part of the password.
    if !url.contains('@')
        && let Some((without_query, _)) = url.split_once('?')
    {
        url = without_query;
    }
    url.parse().map_err(|problem| match problem {
        UrlError::Login => FieldError::new(
            "server",
            format!("{problem}; move them to the user's username and password"),
        ),
        _ => FieldError::new("server", problem),
    })
}

fn authorities(cluster: &Cluster, files: &Files) -> Result<Option<Vec<u8>>, FieldError> {
    let found = files.inline_or_file(
        ("certificate-authority-data", &cluster.certificate_authority_data),
        ("certificate-authority", &cluster.certificate_authority),
    )?;
    let Some((field, material)) = found else { return Ok(None) };
    let pem = material.read().map_err(in_field(field))?;
    tls::certificates(&pem).map_err(in_field(field))?;
    if cluster.insecure_skip_tls_verify {
        let problem = "cannot be set together with a certificate authority; remove one";
        return Err(FieldError::new("insecure-skip-tls-verify", problem));
    }
    Ok(Some(pem))
}
