//! From a kubeconfig's user to its credentials, with client-go's order of precedence.

use http::{HeaderMap, HeaderName, HeaderValue};
use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{
    document::{AuthProvider, Exec, User},
    files::{Files, beside},
    resolve::{Invalid, at, given},
};
use crate::{
    ClientCertificate, Credentials, Material, auth,
    exec::{ExecPlugin, Interactive},
    trace::token_expiry,
};

pub(super) fn credentials(user: &User, files: &Files) -> Result<Credentials, Invalid> {
    let mut credentials = Credentials {
        certificate: certificate(user, files)?,
        token: token(user, files)?,
        basic: given(&user.username).map(|name| (name.to_owned(), user.password.clone())),
        has_auth_provider: user.auth_provider.is_some(),
        ..without_secrets(user)?
    };
    let exec = user.exec.as_ref().map(|exec| plugin(exec, files)).transpose()?;
    // A plugin runs only where there is nothing else to present.
    credentials.exec = exec.filter(|_| !credentials.has_secret());
    let has_key = given(&user.client_key).or(given(&user.client_key_data)).is_some();
    if has_key && !credentials.has_secret() {
        return Err(("client-certificate", "is missing for the key".into()));
    }
    Ok(credentials)
}

pub(super) fn without_secrets(user: &User) -> Result<Credentials, Invalid> {
    Ok(Credentials { impersonation: impersonation(user)?, ..Credentials::default() })
}

fn certificate(user: &User, files: &Files) -> Result<Option<ClientCertificate>, Invalid> {
    let certificate = files.either(
        ("client-certificate-data", &user.client_certificate_data),
        ("client-certificate", &user.client_certificate),
    )?;
    let Some((field, certificate)) = certificate else { return Ok(None) };
    let (_, key) = files
        .either(("client-key-data", &user.client_key_data), ("client-key", &user.client_key))?
        .ok_or(("client-key", "is missing for the certificate".into()))?;
    let pair = ClientCertificate { certificate, key };
    auth::identity(&pair).map_err(at(field))?;
    Ok(Some(pair))
}

fn token(user: &User, files: &Files) -> Result<Option<Material>, Invalid> {
    let checked = |field, token: Material| auth::bearer(&token).map(|_| token).map_err(at(field));
    let inline = given(&user.token).map(|token| checked("token", Material::Inline(token.into())));
    let from_file = given(&user.token_file)
        .map(|path| checked("tokenFile", files.open(path).map_err(at("tokenFile"))?));
    match (from_file, inline) {
        // The file wins if it can be read, since it is the one that gets rotated.
        (Some(Ok(token)), _) => Ok(Some(token)),
        (_, Some(token)) | (Some(token), None) => token.map(Some),
        (None, None) => {
            let provided = user.auth_provider.as_ref().map(id_token).transpose();
            let provided = provided.map_err(at("auth-provider"))?;
            provided.map(|token| checked("auth-provider", token)).transpose()
        }
    }
}

/// kubectl renews the token by rewriting the kubeconfig, which we never do.
fn id_token(provider: &AuthProvider) -> Result<Material, &'static str> {
    if provider.name != "oidc" {
        return Err("is not supported, except for oidc; use an exec plugin");
    }
    let token = provider.config.get("id-token");
    let token = token.filter(|token| token_expiry(token).is_some_and(|end| end > Timestamp::now()));
    token.map(|token| Material::Inline(token.as_str().into())).ok_or(
        "its id-token is missing or has run out; run any kubectl command to renew it, or use an exec plugin",
    )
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
        command: if command.contains('/') { beside(folder, command) } else { command.into() },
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
    // Not trimmed as other fields are: a blank name, taken for none, would keep our own rights.
    if user.as_user.is_empty() {
        let has_more =
            !user.as_uid.is_empty() || !user.as_groups.is_empty() || !user.as_user_extra.is_empty();
        return match has_more {
            true => {
                Err(("as", "is missing; name the user whose uid, groups or extra are given".into()))
            }
            false => Ok(HeaderMap::new()),
        };
    }
    if given(&user.as_user).is_none() {
        return Err(("as", "is blank; name a user, or remove it".into()));
    }
    let mut headers = HeaderMap::new();
    let mut add = |field, name: &str, value: &str| {
        let name = HeaderName::try_from(format!("impersonate-{name}")).map_err(at(field))?;
        let value = HeaderValue::from_bytes(value.as_bytes())
            .map_err(|_| (field, "holds a line break or a control character".into()))?;
        headers.try_append(name, value).map(drop).map_err(at(field))
    };
    add("as", "user", user.as_user.trim_end_matches(['\r', '\n']))?;
    given(&user.as_uid).map_or(Ok(()), |uid| add("as-uid", "uid", uid))?;
    user.as_groups.iter().try_for_each(|group| add("as-groups", "group", group))?;
    for (key, values) in &user.as_user_extra {
        let name = format!("extra-{}", utf8_percent_encode(key, NON_ALPHANUMERIC));
        values.iter().try_for_each(|value| add("as-user-extra", &name, value))?;
    }
    Ok(headers)
}
