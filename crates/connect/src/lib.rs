//! From a kubeconfig to a client, without losing the way to the server.
//!
//! ```text
//! Kubeconfig ─► Access { Route, Credentials } ─► Link ─► kube::Client
//!                                                 └─ pool ─ dial: TCP, proxy, TLS, HTTP/2
//! ```
//!
//! This is the only crate that makes clients. It knows nothing of Towline's resource kinds.

mod auth;
mod credentials;
mod deadline;
mod dial;
mod endpoint;
mod environment;
mod error;
mod exec;
mod kubeconfig;
mod link;
mod pool;
mod proxy_url;
mod redirect;
mod response;
mod retry;
mod route;
mod socks;
mod tls;
mod trace;
mod tunnel;
mod upload;
mod wire;
mod yaml;
mod yaml_order;

pub use credentials::{ClientCertificate, Credentials, Material};
pub use deadline::with_deadline;
pub use endpoint::{Endpoint, UrlError};
pub use environment::ProxyEnvironment;
pub use error::{Hop, LinkError, RequestError};
pub use kubeconfig::{Access, Kubeconfig, KubeconfigError, Selection, StoredUser, read_limited};
pub use link::{Link, Settings};
pub use proxy_url::ProxyUrl;
pub use route::{Route, ServerUrl};
pub use tls::{crypto_provider, only_certificates};
pub use trace::{Passed, Peer, Trace};
pub use yaml::{from_yaml, from_yaml_with_lines, to_yaml};

/// A poisoned lock holds nothing half-made here, so it is used as it is.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
