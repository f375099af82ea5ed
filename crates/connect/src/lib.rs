//! From a kubeconfig to a client, keeping the proxy and TLS settings that reach the server.
//!
//! ```text
//! Kubeconfig ─► Access { Route, Credentials } ─► Link ─► kube::Client
//!                                                 └─ pool ─ dial: TCP, proxy, TLS, HTTP/2
//! ```
//!
//! This is the only crate that makes clients. It knows nothing of Towline's resource kinds.

mod activity;
mod auth;
mod compat;
mod credentials;
mod deadline;
mod dial;
mod endpoint;
mod environment;
mod error;
mod exec;
mod file;
mod kubeconfig;
mod link;
mod pool;
mod proxy_headers;
mod proxy_url;
mod redirect;
mod refusal;
mod response;
mod retry;
mod route;
mod route_change;
mod server_url;
mod socks;
mod stall;
mod streamed_body;
mod streaming;
mod sub_path;
mod tls;
mod trace;
mod tunnel;
mod upload;
mod yaml;
mod yaml_order;

pub use activity::{Activity, Monitored, PING_AFTER};
#[expect(deprecated, reason = "it is released under this path")]
pub use compat::from_yaml;
pub use credentials::{ClientCertificate, Credentials, Material};
pub use deadline::with_deadline;
pub use dial::{Passed, Peer};
pub use endpoint::{Endpoint, UrlError};
pub use environment::ProxyEnvironment;
pub use error::{Hop, LinkError, RequestError, failure_status};
pub use file::read_limited;
pub use kubeconfig::{Access, Kubeconfig, KubeconfigError, NotPortable, Selection, StoredUser};
pub use link::{Link, Settings, impersonating};
pub use proxy_headers::{ProxyHeaderError, ProxyHeaders};
pub use proxy_url::ProxyUrl;
pub use route::Route;
pub use route_change::{InvalidRouteChange, RouteChange};
pub use server_url::ServerUrl;
pub use streamed_body::{StreamedBody, streamed};
pub use streaming::{StreamingLink, Upgrade};
pub use sub_path::under_path;
pub use tls::{certificates_by_fingerprint, crypto_provider, only_certificates};
pub use trace::Trace;
pub use yaml::{YamlError, from_yaml_with_lines, to_yaml, yaml_documents};

/// The server also takes its first word as the field manager of our writes.
const USER_AGENT: &str = concat!("towline/", env!("CARGO_PKG_VERSION"));

/// No code in this crate can panic halfway through an update, so a poisoned lock is safe to use.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
