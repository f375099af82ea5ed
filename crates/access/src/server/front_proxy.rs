//! How the hub's API server proves itself, and in which headers it names the caller.

use http::HeaderMap;
use percent_encoding::percent_decode_str;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::Value;
use x509_parser::parse_x509_certificate;

use super::caller::Caller;
use crate::refusal::Refusal;

/// The contents of the ConfigMap `kube-system/extension-apiserver-authentication`.
#[derive(Clone, Debug, PartialEq)]
pub struct FrontProxy {
    pub(super) authorities: Vec<CertificateDer<'static>>,
    /// If it is empty, any certificate of those authorities counts.
    allowed_names: Vec<String>,
    user_headers: Vec<String>,
    uid_headers: Vec<String>,
    group_headers: Vec<String>,
    extra_prefixes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum FrontProxyError {
    #[error(
        "the hub's API server publishes no authority for its calls to aggregated APIs; start it with the --requestheader-… and --proxy-client-… flags"
    )]
    NoAuthority,
    #[error(
        "the authority in the API server's --requestheader-client-ca-file also signs ordinary clients, so any of them could pose as any user; set its --requestheader-allowed-names"
    )]
    SignsClients,
    #[error("{0} in ConfigMap kube-system/extension-apiserver-authentication is malformed")]
    Malformed(&'static str),
}

impl FrontProxy {
    /// `config_map` is null if there is none.
    pub fn read(config_map: &Value) -> Result<Self, FrontProxyError> {
        let text = |key: &str| config_map["data"][key].as_str().unwrap_or_default();
        let list = |key: &'static str| match text(key) {
            "" | "null" => Ok(Vec::<String>::new()),
            json => serde_json::from_str(json).map_err(|_| FrontProxyError::Malformed(key)),
        };
        let headers = |key| Ok(list(key)?.iter().map(|name| name.to_ascii_lowercase()).collect());
        let certificates = |key: &'static str| {
            let read: Result<Vec<_>, _> =
                CertificateDer::pem_slice_iter(text(key).as_bytes()).collect();
            read.map_err(|_| FrontProxyError::Malformed(key))
        };
        let front_proxy = Self {
            authorities: certificates("requestheader-client-ca-file")?,
            allowed_names: list("requestheader-allowed-names")?,
            user_headers: headers("requestheader-username-headers")?,
            uid_headers: headers("requestheader-uid-headers")?,
            group_headers: headers("requestheader-group-headers")?,
            extra_prefixes: headers("requestheader-extra-headers-prefix")?,
        };
        if front_proxy.authorities.is_empty() || front_proxy.user_headers.is_empty() {
            return Err(FrontProxyError::NoAuthority);
        }
        if front_proxy.allowed_names.is_empty() {
            let of_clients = certificates("client-ca-file")?;
            let covers_clients = |own| of_clients.iter().any(|other| covers(own, other));
            if front_proxy.authorities.iter().any(covers_clients) {
                return Err(FrontProxyError::SignsClients);
            }
        }
        Ok(front_proxy)
    }

    /// The certificate must have been verified.
    pub(super) fn allows_name_in(&self, certificate: &CertificateDer<'_>) -> bool {
        let Ok((_, parsed)) = parse_x509_certificate(certificate) else { return false };
        // Go takes the last of several common names.
        let name = parsed.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
        self.allowed_names.is_empty()
            || self.allowed_names.iter().any(|allowed| Some(allowed.as_str()) == name)
    }

    /// Call it only for a connection whose certificate has been verified.
    pub(super) fn caller(&self, given: &HeaderMap) -> Result<Caller, Refusal> {
        let mut caller = Caller::default();
        let mut read = |name: &str| -> Result<Vec<String>, Refusal> {
            let mut values = Vec::new();
            for value in given.get_all(name).iter().filter(|value| !value.is_empty()) {
                let text = str::from_utf8(value.as_bytes()).map_err(|_| Refusal::UnusableName)?;
                values.push(text.to_owned());
            }
            if let Ok(name) = http::HeaderName::try_from(name) {
                let all = given.get_all(&name).iter();
                caller.headers.extend(all.map(|value| (name.clone(), value.clone())));
            }
            Ok(values)
        };
        let mut read_all = |names: &[String]| -> Result<Vec<String>, Refusal> {
            let lists: Result<Vec<_>, _> = names.iter().map(|name| read(name)).collect();
            Ok(lists?.concat())
        };
        let user = read_all(&self.user_headers)?.into_iter().next().ok_or(Refusal::NoUser)?;
        let uid = read_all(&self.uid_headers)?.into_iter().next().unwrap_or_default();
        let groups = read_all(&self.group_headers)?;
        let mut extra = Vec::new();
        for name in given.keys().map(|name| name.as_str()) {
            if let Some(key) =
                self.extra_prefixes.iter().find_map(|it| name.strip_prefix(it.as_str()))
            {
                extra.push((percent_decode_str(key).decode_utf8_lossy().into_owned(), read(name)?));
            }
        }
        caller.identity.user = user;
        caller.identity.groups = groups;
        caller.uid = uid;
        caller.extra.extend(extra);
        Ok(caller)
    }
}

/// Whether certificates of `other` would pass as those of `own`: it is the same, or `own` issued it.
fn covers(own: &CertificateDer<'_>, other: &CertificateDer<'_>) -> bool {
    let (Ok((_, own)), Ok((_, other))) =
        (parse_x509_certificate(own), parse_x509_certificate(other))
    else {
        return true;
    };
    own.public_key().raw == other.public_key().raw
        || other.verify_signature(Some(own.public_key())).is_ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use towline_pki::Authority;

    use super::*;
    use crate::headers::tests::map;

    fn read(front: &str, clients: &str, names: &str) -> Result<FrontProxy, FrontProxyError> {
        FrontProxy::read(&json!({ "data": {
            "client-ca-file": clients,
            "requestheader-client-ca-file": front,
            "requestheader-allowed-names": names,
            "requestheader-username-headers": r#"["X-Remote-User"]"#,
            "requestheader-group-headers": r#"["X-Remote-Group"]"#,
            "requestheader-extra-headers-prefix": r#"["X-Remote-Extra-"]"#,
        } }))
    }

    fn authority() -> String {
        Authority::generate("ca").unwrap().own().certificate.clone()
    }

    #[test]
    fn an_authority_that_signs_ordinary_clients_counts_only_with_names() {
        let [one, other] = [authority(), authority()];
        let both = format!("{other}{one}");
        for (front, clients, names, expected) in [
            (&*one, &*other, "[]", None),
            (&one, &one, r#"["proxy"]"#, None),
            (&one, &both, "[]", Some(FrontProxyError::SignsClients)),
            (&one, &one, "", Some(FrontProxyError::SignsClients)),
            ("", &one, "[]", Some(FrontProxyError::NoAuthority)),
            (
                &one,
                &other,
                "proxy",
                Some(FrontProxyError::Malformed("requestheader-allowed-names")),
            ),
        ] {
            assert_eq!(read(front, clients, names).err(), expected);
        }
        assert_eq!(FrontProxy::read(&Value::Null), Err(FrontProxyError::NoAuthority));
    }

    #[test]
    fn only_the_published_headers_name_the_caller() {
        let front_proxy = read(&authority(), "", "[]").unwrap();
        let believed = [
            ("x-remote-user", "åda"),
            ("x-remote-group", "a,b"),
            ("x-remote-group", "c"),
            ("x-remote-extra-x.io%2fscope", "read"),
        ];
        let others = [("x-remote-uid", "7"), ("towline-user", "root")];
        let caller = front_proxy.caller(&map(&[&believed[..], &others].concat())).unwrap();
        assert_eq!(caller.headers, map(&believed));
        assert_eq!(
            json!([caller.identity.user, caller.identity.groups, caller.uid, caller.extra]),
            json!(["åda", ["a,b", "c"], "", { "x.io/scope": ["read"] }])
        );
        assert!(front_proxy.caller(&map(&others)).is_err());
    }
}
