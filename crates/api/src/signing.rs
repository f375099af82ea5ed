//! Certificate requests that a hub approves and never signs, as on EKS and GKE Autopilot.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use crate::credentials::TOKEN_ISSUED;

/// How long an approved request may stay unsigned. A working signer takes under a second.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// What an agent reports as the hop that fails.
pub const HOP: &str = "signer";
pub const UNSIGNED: &str = "approved, but not signed";
/// What an administrator can do about it.
pub const WAY_OUT: &str = "Have the hub's kube-controller-manager sign for \
    kubernetes.io/kube-apiserver-client. Where it cannot, as on EKS and GKE Autopilot, join \
    with --identity token.";

/// When a CertificateSigningRequest was approved, if it has neither a certificate nor a refusal.
pub fn unsigned_since(request: &Value) -> Option<Timestamp> {
    let status = &request["status"];
    let conditions = status["conditions"].as_array()?;
    let condition = |type_: &str| conditions.iter().find(|condition| condition["type"] == type_);
    let has_ended = ["Denied", "Failed", TOKEN_ISSUED].iter().any(|it| condition(it).is_some());
    if has_ended || !status["certificate"].is_null() {
        return None;
    }
    condition("Approved")?["lastTransitionTime"].as_str()?.parse().ok()
}

pub fn is_overdue(approved: Timestamp, now: Timestamp) -> bool {
    approved.checked_add(PATIENCE).is_ok_and(|due| due <= now)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_approval_with_no_outcome_is_unsigned() {
        let since = |types: &[&str], certificate: Option<&str>| {
            let stated =
                |type_| json!({"type": type_, "lastTransitionTime": "1970-01-01T00:00:00Z"});
            let conditions: Vec<_> = types.iter().map(stated).collect();
            unsigned_since(
                &json!({"status": {"conditions": conditions, "certificate": certificate}}),
            )
        };
        assert_eq!(since(&["Approved"], None), Some(Timestamp::UNIX_EPOCH));
        assert_eq!(since(&["Approved"], Some("AAAA")), None);
        assert_eq!(since(&["Approved", "Failed"], None), None);
        assert_eq!(since(&[], None), None);
        let at = |second| Timestamp::from_second(second).unwrap();
        assert!(!is_overdue(at(0), at(9)) && is_overdue(at(0), at(10)));
    }
}
