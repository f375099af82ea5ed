//! Failures that name their hop. None of them holds a password, token or key.

use std::{error::Error, fmt, time::Duration};

use crate::{Endpoint, ProxyUrl, UrlError};

/// The part of a route at which a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hop {
    /// Our own files, variables or plugins.
    Local,
    Proxy,
    Server,
    Authentication,
    Authorization,
}

impl Hop {
    pub const ALL: [Self; 5] =
        [Self::Local, Self::Proxy, Self::Server, Self::Authentication, Self::Authorization];

    pub fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Proxy => "proxy",
            Self::Server => "server",
            Self::Authentication => "authentication",
            Self::Authorization => "authorization",
        }
    }
}

/// Why a request got no answer from the API server.
#[derive(Clone, Debug, thiserror::Error)]
pub enum LinkError {
    #[error("{variable} {cause}")]
    ProxyVariable { variable: &'static str, cause: UrlError },
    #[error("cannot get credentials: {0}")]
    Credentials(String),
    #[error("cannot build the request: {0}")]
    Request(String),

    #[error("proxy {proxy} not found: {cause}")]
    ProxyNotFound { proxy: ProxyUrl, cause: String },
    #[error("proxy {proxy} refused the connection")]
    ProxyRefused { proxy: ProxyUrl },
    #[error("cannot connect to proxy {proxy}: {cause}")]
    ProxyUnreachable { proxy: ProxyUrl, cause: String },
    #[error("the certificate of proxy {proxy} is not trusted: {cause}")]
    ProxyCertificate { proxy: ProxyUrl, cause: String },
    #[error("proxy {proxy} wants a user and password, and its URL has none ({answer})")]
    ProxyLoginMissing { proxy: ProxyUrl, answer: &'static str },
    #[error("proxy {proxy} rejected the user and password ({answer})")]
    ProxyLoginRejected { proxy: ProxyUrl, answer: &'static str },
    #[error("proxy {proxy} denied CONNECT to {server}: {answer}")]
    ConnectDenied { proxy: ProxyUrl, server: Endpoint, answer: String },
    #[error("proxy {proxy} opened no tunnel to {server}: {cause}")]
    ProxyExchange { proxy: ProxyUrl, server: Endpoint, cause: String },

    #[error("server {server} not found: {cause}")]
    ServerNotFound { server: Endpoint, cause: String },
    #[error("cannot connect to server {server}: {cause}")]
    ServerUnreachable { server: Endpoint, cause: String },
    #[error("the certificate of server {path} is not trusted: {cause}")]
    ServerCertificate { path: Path, cause: String },
    #[error("TLS with server {path} failed: {cause}")]
    ServerHandshake { path: Path, cause: String },
    #[error("lost the connection to server {path}: {cause}")]
    ConnectionLost { path: Path, cause: String },
    #[error("no answer from server {path} within {} s", limit.as_secs())]
    Deadline { path: Path, limit: Duration },
    #[error("unusable answer from server {path}: {cause}")]
    Answer { path: Path, cause: String },
}

/// A server, and the proxy that we really dial for it.
#[derive(Clone, Debug)]
pub struct Path {
    pub(crate) server: Endpoint,
    pub(crate) proxy: Option<ProxyUrl>,
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.proxy {
            Some(proxy) => write!(f, "{} (through proxy {proxy})", self.server),
            None => self.server.fmt(f),
        }
    }
}

impl LinkError {
    pub fn hop(&self) -> Hop {
        match self {
            Self::ProxyVariable { .. } | Self::Credentials(_) | Self::Request(_) => Hop::Local,
            Self::ProxyNotFound { .. }
            | Self::ProxyRefused { .. }
            | Self::ProxyUnreachable { .. }
            | Self::ProxyCertificate { .. }
            | Self::ProxyLoginMissing { .. }
            | Self::ProxyLoginRejected { .. }
            | Self::ConnectDenied { .. }
            | Self::ProxyExchange { .. } => Hop::Proxy,
            Self::ServerNotFound { .. }
            | Self::ServerUnreachable { .. }
            | Self::ServerCertificate { .. }
            | Self::ServerHandshake { .. }
            | Self::ConnectionLost { .. }
            | Self::Deadline { .. }
            | Self::Answer { .. } => Hop::Server,
        }
    }
}

/// A failed API request, worded for people.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RequestError {
    #[error(transparent)]
    Link(Box<LinkError>),
    #[error("{}", describe(.0))]
    Status(Box<kube::core::Status>),
    #[error("{0}")]
    Other(String),
}

impl RequestError {
    pub fn status(&self) -> Option<&kube::core::Status> {
        match self {
            Self::Status(status) => Some(status),
            _ => None,
        }
    }

    /// The HTTP status, if the server answered.
    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// The object exists already, or has changed since we read it.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// The object is too large for the API server, or for its etcd, whose refusal comes as a 500.
    pub fn is_too_large(&self) -> bool {
        let Some(status) = self.status() else { return false };
        let is_from_etcd = status.message.contains("request is too large")
            || status.message.contains("larger than max");
        status.code == 413 || (status.code == 500 && is_from_etcd)
    }

    /// The server refuses the write for what the object holds, so repeating it would not help.
    pub fn is_refused_for_contents(&self) -> bool {
        self.is_too_large() || self.code() == Some(422)
    }

    /// The server refused a request that reached it with no credentials at all.
    pub fn is_anonymous(&self) -> bool {
        self.status().is_some_and(is_anonymous)
    }

    pub fn hop(&self) -> Hop {
        match (self, self.code()) {
            (Self::Link(error), _) => error.hop(),
            (_, Some(401)) => Hop::Authentication,
            _ if self.is_anonymous() => Hop::Authentication,
            (_, Some(403)) => Hop::Authorization,
            _ => Hop::Server,
        }
    }
}

fn is_anonymous(status: &kube::core::Status) -> bool {
    status.code == 403 && status.message.contains("User \"system:anonymous\" cannot")
}

fn describe(status: &kube::core::Status) -> String {
    // kube puts a gateway's whole error page in the message, and then sets the reason to a
    // sentence.
    let limit = if status.reason.contains(' ') { 500 } else { usize::MAX };
    let message: String =
        without_patched_object(status.message.trim()).chars().take(limit).collect();
    match status.code {
        401 => "the server rejected our credentials (401 Unauthorized)".to_owned(),
        403 if is_anonymous(status) => "the server takes us for system:anonymous (403 Forbidden): \
            either the kubeconfig has no credentials, or a gateway ends TLS and drops our certificate, \
            so use the API server's own address"
            .to_owned(),
        403 => format!("the server denied access (403 Forbidden): {message}"),
        code => format!("the server answered {code}: {message}"),
    }
}

/// The server quotes the whole object that a bad patch would make, which may hold a Secret's values.
fn without_patched_object(message: &str) -> &str {
    let Some((_, quoted)) = message.split_once("patch: Invalid value: \"") else { return message };
    let mut rest = quoted.chars();
    while let Some(next) = rest.next().filter(|next| *next != '"') {
        if next == '\\' {
            rest.next();
        }
    }
    rest.as_str().trim_start_matches([':', ' '])
}

impl From<kube::Error> for RequestError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Status(status),
            kube::Error::SerdeError(error) => error.into(),
            other => Self::from_chain(&other),
        }
    }
}

impl From<std::io::Error> for RequestError {
    fn from(error: std::io::Error) -> Self {
        Self::from_chain(error.get_ref().map_or(&error, |inner| inner))
    }
}

impl From<serde_json::Error> for RequestError {
    // The error's own text can quote a value, which may be a Secret's.
    fn from(error: serde_json::Error) -> Self {
        Self::Other(format!("cannot decode the server's answer ({:?} error)", error.classify()))
    }
}

impl From<LinkError> for RequestError {
    fn from(error: LinkError) -> Self {
        Self::Link(Box::new(error))
    }
}

impl RequestError {
    fn from_chain(error: &(dyn Error + 'static)) -> Self {
        match chain(error).find_map(|cause| cause.downcast_ref::<LinkError>()) {
            Some(error) => error.clone().into(),
            None => Self::Other(root_cause(error)),
        }
    }
}

fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    let cause = chain(error).last().unwrap_or(error);
    // rustls words this one for programmers, and h2 passes it on as text.
    match cause.to_string() {
        text if text.contains("close_notify") => "the other side closed it".into(),
        text => text,
    }
}

/// Reads the body of an answer that is a failure. A gateway's is no `Status`, and gets the code's name.
pub fn failure_status(code: http::StatusCode, body: &[u8]) -> kube::core::Status {
    let mut status: kube::core::Status = serde_json::from_slice(body).unwrap_or_default();
    status.code = code.as_u16();
    if status.message.is_empty() {
        status.message = code.canonical_reason().unwrap_or_default().into();
    }
    status
}
