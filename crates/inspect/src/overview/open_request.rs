//! Certificate requests that keep a cluster waiting.

use jiff::Timestamp;
use serde_json::Value;
use towline_api::{credentials::recovering_cluster, names::CLUSTER_NAME_LABEL, signing};
use towline_control::json;

/// A certificate request that waits for the signer, or that was sent with a recovery token and waits
/// for approval.
#[derive(PartialEq)]
pub(super) struct OpenRequest {
    pub(super) cluster: String,
    pub(super) since: Timestamp,
    pub(super) is_approved: bool,
}

impl OpenRequest {
    pub(super) fn read(request: &Value) -> Option<Self> {
        let cluster = json::label(request, CLUSTER_NAME_LABEL)?.to_owned();
        if let Some(since) = signing::unsigned_since(request) {
            return Some(Self { cluster, since, is_approved: true });
        }
        let is_recovery =
            recovering_cluster(request["spec"]["username"].as_str()?) == Some(&cluster);
        let is_pending = json::items(&request["status"]["conditions"]).is_empty();
        let since = json::metadata(request, "creationTimestamp").parse().ok()?;
        (is_recovery && is_pending).then_some(Self { cluster, since, is_approved: false })
    }
}
