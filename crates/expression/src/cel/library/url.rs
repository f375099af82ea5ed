//! Kubernetes' URL library. It follows Go's `net/url`, which keeps a URL as it is written. The
//! `url` crate follows browsers, which drop default ports and rewrite hosts and paths.

use std::{collections::BTreeMap, net::Ipv6Addr};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::{Context, Library, split_digits};
use crate::cel::{
    fault::{Fault, Outcome},
    meter::Meter,
    value::{Map, Value},
};

pub(super) static LIBRARY: Library = Library {
    functions: "isURL url",
    methods: "getEscapedPath getHost getHostname getPort getQuery getScheme",
    call,
};

/// What a host, a user or a path can have unescaped, besides letters and digits.
const PLAIN: &str = "-_.~!$&'()*+,;=:%";
const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~')
    .remove(b'$')
    .remove(b'&')
    .remove(b'+')
    .remove(b',')
    .remove(b'/')
    .remove(b':')
    .remove(b';')
    .remove(b'=')
    .remove(b'@');

#[derive(Debug, Default, PartialEq)]
pub(in crate::cel) struct Url {
    scheme: String,
    /// What follows the scheme where no slash does, as in `mailto:a@b`.
    opaque: String,
    user: Option<String>,
    /// With the port.
    host: String,
    escaped_path: String,
    query: Option<String>,
    fragment: String,
}

fn call(name: &str, operands: &[Value], context: &Context) -> Outcome {
    Ok(match (name, operands) {
        ("isURL", [Value::String(text)]) => is_url(text).into(),
        ("url", [Value::String(text)]) => {
            Value::Url(Url::parse(text).ok_or(Fault::Invalid("the string is not a URL"))?.into())
        }
        ("getScheme", [Value::Url(url)]) => url.scheme.as_str().into(),
        ("getHost", [Value::Url(url)]) => url.host.as_str().into(),
        ("getHostname", [Value::Url(url)]) => {
            let (name, _) = split_port(&url.host);
            name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name).into()
        }
        ("getPort", [Value::Url(url)]) => split_port(&url.host).1.into(),
        ("getEscapedPath", [Value::Url(url)]) => url.escaped_path.as_str().into(),
        ("getQuery", [Value::Url(url)]) => {
            parse_query(url.query.as_deref().unwrap_or_default(), &context.meter)?
        }
        _ => return Err(Fault::WrongTypes),
    })
}

/// Whether it is an absolute URL or an absolute path.
pub(super) fn is_url(text: &str) -> bool {
    Url::parse_parts(text, true).is_some()
}

impl Url {
    pub(in crate::cel) fn bytes(&self) -> usize {
        let parts = [&self.scheme, &self.opaque, &self.host, &self.escaped_path, &self.fragment];
        parts.into_iter().chain(&self.user).chain(&self.query).map(String::len).sum()
    }

    fn parse(text: &str) -> Option<Self> {
        let (rest, fragment) = text.split_once('#').unwrap_or((text, ""));
        let url = Self::parse_parts(rest, false).filter(|_| is_url(text))?;
        unescape(fragment).map(|_| Self { fragment: fragment.into(), ..url })
    }

    /// In a request, `//a` with no scheme is a path. Elsewhere it is a host.
    fn parse_parts(text: &str, is_request: bool) -> Option<Self> {
        if text.contains(|c: char| c.is_ascii_control()) {
            return None;
        }
        if text == "*" {
            return Some(Self { escaped_path: text.into(), ..Self::default() });
        }
        let (scheme, rest) =
            text.split_once(':').filter(|(scheme, _)| is_scheme(scheme)).unwrap_or(("", text));
        let mut url = Self { scheme: scheme.to_ascii_lowercase(), ..Self::default() };
        let mut path = rest;
        if let Some((before, query)) = rest.split_once('?') {
            path = before;
            url.query = Some(query.into());
        }
        if !path.starts_with('/') {
            return (!scheme.is_empty()).then(|| Self { opaque: path.into(), ..url });
        }
        let can_have_host = !scheme.is_empty() || !(is_request || path.starts_with("///"));
        if let Some(rest) = path.strip_prefix("//").filter(|_| can_have_host) {
            let (authority, after) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            url.set_authority(authority)?;
            path = after;
        }
        let unescaped = unescape(path)?;
        url.escaped_path = match path.chars().all(|c| is_plain(c, "/@[]")) {
            true => path.into(),
            false => percent_encode(&unescaped, ESCAPED_IN_PATH).to_string(),
        };
        Some(url)
    }

    fn set_authority(&mut self, authority: &str) -> Option<()> {
        let mut host = authority;
        if let Some((user, after)) = authority.rsplit_once('@') {
            unescape(user).filter(|_| user.chars().all(|c| is_plain(c, "@")))?;
            self.user = Some(user.into());
            host = after;
        }
        self.host = String::from_utf8(unescape(host).filter(|_| is_host(host))?).ok()?;
        Some(())
    }
}

fn is_scheme(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
}

fn is_plain(character: char, others: &str) -> bool {
    character.is_ascii_alphanumeric() || PLAIN.contains(character) || others.contains(character)
}

fn is_host(host: &str) -> bool {
    let (name, _) = split_port(host);
    if let Some(bracketed) = name.strip_prefix('[') {
        let Some(inner) = bracketed.strip_suffix(']') else { return false };
        let (address, zone) = inner.split_once("%25").unwrap_or((inner, "none"));
        let is_zone = !zone.is_empty() && zone.chars().all(|c| is_plain(c, ""));
        return is_zone && address.parse::<Ipv6Addr>().is_ok();
    }
    let has_bad_port = name == host && host.contains(':');
    // An escape can stand only for `%` or for a byte beyond ASCII.
    let is_escape = |after: &str| after.starts_with("25") || after >= "8";
    !has_bad_port
        && host.chars().all(|c| !c.is_ascii() || is_plain(c, "]<>\""))
        && host.split('%').skip(1).all(is_escape)
}

fn split_port(host: &str) -> (&str, &str) {
    host.rsplit_once(':').filter(|(_, port)| split_digits(port).1.is_empty()).unwrap_or((host, ""))
}

/// Nothing if an escape is malformed.
fn unescape(text: &str) -> Option<Vec<u8>> {
    let is_escape = |after: &str| {
        after.get(..2).is_some_and(|code| code.bytes().all(|digit| digit.is_ascii_hexdigit()))
    };
    text.split('%').skip(1).all(is_escape).then(|| percent_decode_str(text).collect())
}

/// As in Go, a malformed pair is left out.
fn parse_query(query: &str, meter: &Meter) -> Outcome {
    let text = |bytes| {
        String::from_utf8(bytes).map_err(|_| Fault::Invalid("the URL's query is not UTF-8"))
    };
    let mut values: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty() && !pair.contains(';')) {
        meter.charge(3)?;
        let pair = pair.replace('+', " ");
        let (key, value) = pair.split_once('=').unwrap_or((&pair, ""));
        if let Some((key, value)) = unescape(key).zip(unescape(value)) {
            values.entry(text(key)?).or_default().push(text(value)?.into());
        }
    }
    Ok(Map::of_fields(values.iter().map(|(key, list)| (&**key, list.iter().cloned().collect()))))
}
