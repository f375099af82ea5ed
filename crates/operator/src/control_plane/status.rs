//! Every condition of a `Karmada`, and the ways in which its reconcile can end.

use std::{fmt::Display, time::Duration};

use jiff::Timestamp;
use towline_api::{
    Condition, ConditionStatus,
    karmada::{CERTIFICATES_VALID, Karmada, KarmadaStatus, READY, SecretRef, ServiceName},
    operator::{IGNORED, YIELDED},
};
use towline_connect::Route;
use towline_control::Unfinished;

use super::{
    cert_store::Renewal,
    etcd_layout::{EtcdLayout, RefusedChange},
    names::{ADMIN_KUBECONFIG, API_SERVER, Names},
};

const COMPONENTS_REPLACED: &str = "towline.dev/ComponentsReplaced";
const DATA_AT_RISK: &str = "towline.dev/DataAtRisk";
const CHANGE_REFUSED: &str = "towline.dev/ChangeRefused";
const ROLLING_OUT: &str = "towline.dev/RollingOut";
const SUSPENDED: &str = "towline.dev/Suspended";

const COMPLETED: &str = "Completed";
const FAILED: &str = "Failed";
const INSTALLED_BY_ANOTHER: &str = "InstalledByAnother";
/// A condition that takes one of these reasons gets a Normal Event.
pub(super) const EVENT_REASONS: &[&str] = &[COMPLETED];

const WAITING_RECHECK: Duration = Duration::from_secs(2);
const INSTALLED_BY_ANOTHER_RECHECK: Duration = Duration::from_secs(60);

/// Ends a reconcile because the resource has to be edited.
pub(super) fn invalid(error: impl std::error::Error) -> Unfinished {
    Unfinished::stalled("ValidationError", error)
}

pub(super) fn waiting_for(what: impl Display) -> Unfinished {
    Unfinished::waiting("Progressing", format!("Waiting for {what}."))
        .recheck_after(WAITING_RECHECK)
}

/// Ends a reconcile because the host has someone else's control plane of this name.
pub(super) fn installed_by_another(message: String) -> Unfinished {
    Unfinished::stalled(INSTALLED_BY_ANOTHER, message).recheck_after(INSTALLED_BY_ANOTHER_RECHECK)
}

/// The next status of a `Karmada`.
pub(super) struct StatusBuilder {
    status: KarmadaStatus,
    generation: Option<i64>,
    is_suspended: bool,
    now: Timestamp,
}

impl StatusBuilder {
    pub(super) fn new(karmada: &Karmada, now: Timestamp) -> Self {
        Self {
            status: karmada.status.clone().unwrap_or_default(),
            generation: karmada.metadata.generation,
            is_suspended: karmada.spec.suspend,
            now,
        }
    }

    pub(super) fn set_suspended(&mut self) {
        if self.is_suspended {
            let message = "Nothing is changed or repaired, and no certificate is renewed.";
            self.set(Condition::new(SUSPENDED, true, "Suspended", message));
        } else {
            self.remove(SUSPENDED);
        }
    }

    pub(super) fn set_components_replaced(&mut self) {
        let message = "Towline's hub and admission policies replace karmadaControllerManager, \
            karmadaScheduler, karmadaWebhook and karmadaAggregatedAPIServer. There is no \
            karmadaDescheduler, karmadaMetricsAdapter or karmadaSearch.";
        self.set(Condition::new(COMPONENTS_REPLACED, true, "ReplacedByHub", message));
    }

    pub(super) fn set_certificates_valid(&mut self, renewal: &Renewal) {
        let message = format!(
            "The next certificate runs out at {:.0}. The next renewal is at {:.0}.",
            renewal.first_expiry, renewal.next_renewal
        );
        self.set(Condition::new(CERTIFICATES_VALID, true, "Issued", message));
    }

    pub(super) fn set_change_refused(&mut self, refused: Option<RefusedChange>) {
        match refused {
            Some(refused) => {
                self.set(Condition::new(
                    CHANGE_REFUSED,
                    true,
                    "EtcdLayoutIsFixed",
                    refused.to_string(),
                ));
            }
            None => self.remove(CHANGE_REFUSED),
        }
    }

    pub(super) fn set_data_at_risk(&mut self, layout: &EtcdLayout) {
        match layout {
            EtcdLayout::Local { volume, .. } if volume.empty_dir.is_some() => {
                let message = "etcd's data is in an emptyDir and won't outlive its pod, so the \
                    operator never replaces that pod, and a member that loses it cannot rejoin. \
                    For a lasting control plane, create one with etcd.local.volumeData.";
                self.set(Condition::new(DATA_AT_RISK, true, "EmptyDir", message));
            }
            EtcdLayout::Local { volume, .. } if volume.host_path.is_some() => {
                let message = "etcd's data is on its node's disk. A pod that moves to another node \
                    starts without it and cannot rejoin, so pin it with etcd.local.affinity.";
                self.set(Condition::new(DATA_AT_RISK, true, "HostPath", message));
            }
            _ => self.remove(DATA_AT_RISK),
        }
    }

    pub(super) fn set_ignored(&mut self, fields: &[String]) {
        match crate::status::ignored(fields) {
            Some(condition) => self.set(condition),
            None => self.remove(IGNORED),
        }
    }

    /// `summaries` describe the workloads that are not rolled out.
    pub(super) fn set_rolling_out(&mut self, summaries: &[String]) {
        if summaries.is_empty() {
            self.remove(ROLLING_OUT);
        } else {
            let message = format!("{}.", summaries.join(". "));
            self.set(Condition::new(ROLLING_OUT, true, "PodsNotCurrent", message));
        }
    }

    /// Points users to the administrator's kubeconfig and the API server's Service.
    pub(super) fn set_access(&mut self, names: &Names) {
        let secret = names.key(ADMIN_KUBECONFIG);
        self.status.secret_ref = SecretRef { namespace: secret.namespace, name: secret.name };
        self.status.api_server_service = Some(ServiceName { name: names.key(API_SERVER).name });
    }

    pub(super) fn set_access_api(&mut self, condition: Option<Condition>) {
        match condition {
            Some(condition) => self.set(condition),
            None => self.remove(towline_api::access::ACCESS_CONDITION),
        }
    }

    pub(super) fn set_kubernetes_version(&mut self, version: String) {
        self.status.kubernetes_version = version;
    }

    /// Adds how the reconcile ended. `Ok` has the route to an API server that is ready.
    pub(super) fn finish(mut self, outcome: &Result<Route, Unfinished>) -> KarmadaStatus {
        let mut is_yielding = false;
        match outcome {
            Err(Unfinished::Stalled { reason: INSTALLED_BY_ANOTHER, message, .. }) => {
                self.set(Condition::new(YIELDED, true, INSTALLED_BY_ANOTHER, message));
                is_yielding = true;
            }
            Ok(_) | Err(Unfinished::Waiting { .. }) => self.remove(YIELDED),
            // The reconcile may have ended before it looked at the host, so the last finding stands.
            Err(_) => {}
        }
        if self.is_suspended || matches!(outcome, Err(Unfinished::Stalled { .. })) {
            self.set_not_renewing();
        }
        // Karmada's operator sets no generation on its `Ready`, and would write it back at once.
        let last_ready = self.status.conditions.get(READY);
        if is_yielding && last_ready.is_some_and(|ready| ready.observed_generation.is_none()) {
            return self.status;
        }
        self.status.observed_generation = self.generation;
        self.set(ready(outcome));
        self.status
    }

    fn set_not_renewing(&mut self) {
        if let Some(last) = self.status.conditions.get(CERTIFICATES_VALID).cloned() {
            self.set(Condition {
                status: ConditionStatus::Unknown,
                reason: "NotRenewing".into(),
                ..last
            });
        }
    }

    fn set(&mut self, condition: Condition) {
        self.status.conditions.set(condition.at_generation(self.generation), self.now);
    }

    fn remove(&mut self, type_: &str) {
        self.status.conditions.retain(|condition| condition.type_ != type_);
    }
}

fn ready(outcome: &Result<Route, Unfinished>) -> Condition {
    match outcome {
        Ok(route) => {
            let message = format!("The API server answers at {route}, and its hub runs.");
            Condition::new(READY, true, COMPLETED, message)
        }
        Err(unfinished) => {
            // Karmada has one reason for every failure.
            let reason = match unfinished {
                Unfinished::Retrying { .. }
                | Unfinished::Stalled { reason: INSTALLED_BY_ANOTHER, .. } => FAILED,
                _ => unfinished.reason(),
            };
            Condition::new(READY, false, reason, unfinished.to_string())
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use towline_control::Failure;

    use super::*;
    use crate::control_plane::{error::InvalidKarmada, names::tests::karmada};

    /// A builder whose last status has valid certificates.
    fn builder() -> StatusBuilder {
        let mut karmada = karmada("a", json!({}));
        karmada.metadata.generation = Some(1);
        let mut builder = StatusBuilder::new(&karmada, Timestamp::UNIX_EPOCH);
        builder.set(Condition::new(CERTIFICATES_VALID, true, "Issued", ""));
        builder
    }

    #[test]
    fn each_outcome_has_its_conditions() {
        let route = Route::new("", "https://a".parse().unwrap(), None);
        let cases = [
            (Ok(route), COMPLETED, "Issued", false),
            (Err(waiting_for("etcd")), "Progressing", "Issued", false),
            (Err(Failure::new("write", "fault").into()), FAILED, "Issued", false),
            (Err(invalid(InvalidKarmada::DnsDomain)), "ValidationError", "NotRenewing", false),
            (Err(installed_by_another(String::new())), FAILED, "NotRenewing", true),
        ];
        for (outcome, ready, certificates, is_yielded) in cases {
            let conditions = builder().finish(&outcome).conditions;
            assert_eq!(conditions.get(READY).unwrap().reason, ready);
            assert_eq!(conditions.get(CERTIFICATES_VALID).unwrap().reason, certificates);
            assert_eq!(conditions.is_true(YIELDED), is_yielded);
        }
    }

    #[test]
    fn the_ready_condition_of_karmadas_own_operator_is_left_alone() {
        let mut builder = builder();
        builder.status.conditions.set(Condition::new(READY, true, "Theirs", ""), builder.now);
        let status = builder.finish(&Err(installed_by_another(String::new())));
        assert_eq!(status.conditions.get(READY).unwrap().reason, "Theirs");
        assert_eq!(status.observed_generation, None);
    }

    #[test]
    fn data_is_at_risk_unless_it_is_in_a_claim() {
        for (volume, reason) in [
            (json!({"emptyDir": {}}), Some("EmptyDir")),
            (json!({"hostPath": {}}), Some("HostPath")),
            (json!({"volumeClaim": {}}), None),
        ] {
            let mut builder = builder();
            let volume = serde_json::from_value(volume).unwrap();
            builder.set_data_at_risk(&EtcdLayout::Local { members: 1, volume });
            let found = builder.status.conditions.get(DATA_AT_RISK);
            assert_eq!(found.map(|condition| condition.reason.as_str()), reason);
        }
    }
}
