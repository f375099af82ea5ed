//! Extra headers for a proxy's CONNECT. A kubeconfig has no field for them, so they are kept in an
//! extension of its cluster entry. Their values are secrets.

use std::collections::BTreeMap;

use http::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Route, proxy_url::Scheme};

const EXTENSION: &str = "towline.dev/proxy-headers";
const MAX_BYTES: usize = 16 * 1024;
/// These say where a request goes, or where it ends.
const RESERVED: [&str; 8] = [
    "connection",
    "content-length",
    "expect",
    "host",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// The values of each header, by its name.
pub type ProxyHeaders = BTreeMap<String, Vec<String>>;

/// No variant quotes a value, or a name that is not valid, since that may be a mistyped value.
#[derive(Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum ProxyHeaderError {
    #[error("{EXTENSION} must map each header's name to a list of its values")]
    Shape,
    #[error("a proxy header's name may hold only letters, digits and '-'")]
    Name,
    #[error("the proxy header {0} cannot be set")]
    Reserved(HeaderName),
    #[error("the value of the proxy header {0} holds a line break or a control character")]
    Value(HeaderName),
    #[error("the proxy headers are over {MAX_BYTES} bytes")]
    TooLarge,
    #[error("proxy headers need a proxy-url")]
    NoProxy,
    #[error("a SOCKS proxy takes no headers")]
    Socks,
}

impl Route {
    /// Replaces the headers that are sent in CONNECT. They never reach the server.
    pub fn with_proxy_headers(mut self, headers: &ProxyHeaders) -> Result<Self, ProxyHeaderError> {
        self.remove_proxy_headers();
        if !headers.is_empty() {
            self.extensions.push(json!({ "name": EXTENSION, "extension": headers }));
        }
        self.proxy_headers()?;
        Ok(self)
    }

    pub fn remove_proxy_headers(&mut self) {
        self.extensions.retain(|extension| extension["name"] != EXTENSION);
    }

    pub fn has_proxy_headers(&self) -> bool {
        self.proxy_header_extension().is_some()
    }

    pub(crate) fn proxy_header_extension(&self) -> Option<&Value> {
        self.extensions.iter().find(|extension| extension["name"] == EXTENSION)
    }

    pub(crate) fn proxy_headers(&self) -> Result<HeaderMap, ProxyHeaderError> {
        let Some(extension) = self.proxy_header_extension() else { return Ok(HeaderMap::new()) };
        let given = ProxyHeaders::deserialize(&extension["extension"]);
        let headers = checked(&given.map_err(|_| ProxyHeaderError::Shape)?)?;
        // A proxy from the environment is not the one that these secrets were meant for.
        match &self.proxy {
            None => Err(ProxyHeaderError::NoProxy),
            Some(proxy) if proxy.scheme == Scheme::Socks5 => Err(ProxyHeaderError::Socks),
            Some(_) => Ok(headers),
        }
    }
}

fn checked(given: &ProxyHeaders) -> Result<HeaderMap, ProxyHeaderError> {
    let mut headers = HeaderMap::new();
    let mut bytes = 0;
    for (name, values) in given {
        let name = HeaderName::try_from(name).map_err(|_| ProxyHeaderError::Name)?;
        if RESERVED.contains(&name.as_str()) {
            return Err(ProxyHeaderError::Reserved(name));
        }
        for value in values {
            bytes += name.as_str().len() + value.len();
            if bytes > MAX_BYTES {
                return Err(ProxyHeaderError::TooLarge);
            }
            let value = HeaderValue::from_bytes(value.as_bytes());
            let mut value = value.map_err(|_| ProxyHeaderError::Value(name.clone()))?;
            value.set_sensitive(true);
            headers.append(&name, value);
        }
    }
    Ok(headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(proxy: &str, name: &str, value: &str) -> Result<Route, ProxyHeaderError> {
        let mut route = Route::new("a", "https://a".parse().unwrap(), None);
        route.proxy = proxy.parse().ok();
        route.with_proxy_headers(&[(name.into(), vec![value.into()])].into())
    }

    #[test]
    fn a_header_that_could_change_the_request_is_refused() {
        use ProxyHeaderError::*;
        let name = HeaderName::from_static;
        let long = "x".repeat(MAX_BYTES);
        for (proxy, header, value, expected) in [
            ("http://p", "X-Key", "a\r\nHost: b", Value(name("x-key"))),
            ("http://p", "X Key", "a", Name),
            ("http://p", "HOST", "a", Reserved(name("host"))),
            ("http://p", "Content-Length", "9", Reserved(name("content-length"))),
            ("http://p", "X-Key", &long, TooLarge),
            ("socks5://p", "X-Key", "a", Socks),
            ("", "X-Key", "a", NoProxy),
        ] {
            assert_eq!(route(proxy, header, value).unwrap_err(), expected);
        }
    }

    #[test]
    fn headers_go_along_with_their_proxy_and_are_never_shown() {
        let route = route("http://p", "X-Key", "s3cret").unwrap();
        let onward = route.onward("b", "https://b".parse().unwrap(), Vec::new());
        assert_eq!(onward.proxy_headers().unwrap()["x-key"], "s3cret");
        assert!(!format!("{route} {route:?}").contains("s3cret"));
    }
}
