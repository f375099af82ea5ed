//! One log line for each request to a cluster.

use http::{Method, StatusCode};
use tokio::time::Instant;
use towline_control::metrics::Counter;

const REQUESTS: Counter =
    Counter::new("access_requests", "Requests to clusters through this replica, by their status");

/// It is written when it is dropped, so that a request that is cut off is logged too.
pub(super) struct AuditRecord {
    user: String,
    cluster: String,
    method: Method,
    /// It has no query, since that holds the command of an `exec`.
    path: String,
    started: Instant,
    /// It is `None` if the user left before the answer.
    pub(super) status: Option<StatusCode>,
    /// How much the user has been sent.
    pub(super) bytes: u64,
    /// The replica that holds the tunnel writes the line.
    pub(super) is_relayed: bool,
}

impl AuditRecord {
    pub(super) fn new(user: &str, cluster: &str, method: &Method, path: &str) -> Self {
        Self {
            user: user.to_owned(),
            cluster: cluster.to_owned(),
            method: method.clone(),
            path: path.to_owned(),
            started: Instant::now(),
            status: None,
            bytes: 0,
            is_relayed: false,
        }
    }
}

impl Drop for AuditRecord {
    fn drop(&mut self) {
        if self.is_relayed {
            return;
        }
        let status = self.status.map_or(0, |status| status.as_u16());
        let class = match status {
            0 => "none",
            1..400 => "success",
            400..500 => "4xx",
            _ => "5xx",
        };
        REQUESTS.add(&[("status", class)], 1);
        tracing::info!(
            user = self.user,
            cluster = self.cluster,
            method = self.method.as_str(),
            path = self.path,
            status,
            bytes = self.bytes,
            milliseconds = u64::try_from(self.started.elapsed().as_millis()).unwrap_or(u64::MAX),
            "access"
        );
    }
}
