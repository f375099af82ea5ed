//! The conditions that more than one controller sets, and the writing of a status. Every other
//! condition is in its controller's own `status.rs`.

use std::time::Duration;

use jiff::Timestamp;
use kube::{Resource, core::object::HasStatus};
use serde::Serialize;
use serde_json::Value;
use towline_api::{
    Condition, Conditions,
    operator::{
        APPLIED, Generation, IGNORED, InstallationStatus, RelatedResource, VALID_FEATURE_GATES,
        YIELDED,
    },
};
use towline_control::{Cache, Failure, Key, Outcome, Step, Unfinished, events::Event};

use crate::{cluster::ObjectId, context::RESYNC, feature_gates::FeatureGates};

const OCM_RUNS: &str = "OpenClusterManagementRuns";
const OCM_RECHECK: Duration = Duration::from_secs(10);

/// Ends a reconcile because the resource has to be edited.
pub(crate) fn invalid(reason: &'static str, error: impl std::error::Error) -> Unfinished {
    Unfinished::stalled(reason, error).recheck_after(RESYNC)
}

/// Ends a reconcile because Open Cluster Management runs in this cluster.
pub(crate) fn yield_to_ocm(evidence: &str) -> Unfinished {
    let message = format!("Towline leaves this resource to Open Cluster Management: {evidence}.");
    Unfinished::waiting(OCM_RUNS, message).recheck_after(OCM_RECHECK)
}

/// The next status of a ClusterManager or a Klusterlet.
pub(crate) struct StatusBuilder {
    status: InstallationStatus,
    generation: Option<i64>,
    now: Timestamp,
}

impl StatusBuilder {
    pub(crate) fn new<K>(resource: &K, now: Timestamp) -> Self
    where
        K: Resource + HasStatus<Status = InstallationStatus>,
    {
        let status = resource.status().cloned().unwrap_or_default();
        Self { status, generation: resource.meta().generation, now }
    }

    pub(crate) fn set(&mut self, condition: Condition) {
        self.status.conditions.set(condition.at_generation(self.generation), self.now);
    }

    pub(crate) fn set_feature_gates(&mut self, gates: &FeatureGates) {
        if gates.unknown.is_empty() {
            let message = "Every feature gate is known.";
            self.set(Condition::new(VALID_FEATURE_GATES, true, "FeatureGatesAllValid", message));
        } else {
            let reason = "InvalidFeatureGatesExisting";
            let message = format!("There is no such feature gate: {}.", gates.unknown.join(", "));
            self.set(Condition::new(VALID_FEATURE_GATES, false, reason, message));
        }
    }

    pub(crate) fn set_ignored(&mut self, fields: &[String]) {
        match ignored(fields) {
            Some(condition) => self.set(condition),
            None => self.remove(IGNORED),
        }
    }

    /// The objects that the last operator, ours or OCM's, said that it made.
    pub(crate) fn related_resources(&self) -> &[RelatedResource] {
        &self.status.related_resources
    }

    pub(crate) fn set_related_resources(&mut self, objects: Vec<ObjectId>, deployment: &Value) {
        let mut related: Vec<_> = objects.into_iter().map(related_resource).collect();
        related.sort();
        related.dedup();
        let last_generation = deployment["metadata"]["generation"].as_i64().unwrap_or_default();
        let deployments = related.iter().filter(|object| object.resource == "deployments");
        self.status.generations =
            deployments.map(|of| Generation { of: of.clone(), last_generation }).collect();
        self.status.related_resources = related;
    }

    /// Adds how the reconcile ended.
    pub(crate) fn finish(mut self, outcome: &Outcome) -> InstallationStatus {
        match outcome {
            // The rest of the status is OCM's, including the observed generation.
            Err(Unfinished::Waiting { reason: OCM_RUNS, message, .. }) => {
                self.set(Condition::new(YIELDED, true, OCM_RUNS, message));
                return self.status;
            }
            Ok(_) | Err(Unfinished::Waiting { .. }) => {}
            Err(failed) => {
                self.set(Condition::new(APPLIED, false, failed.reason(), failed.to_string()));
            }
        }
        self.remove(YIELDED);
        self.status.observed_generation = self.generation;
        self.status
    }

    pub(crate) fn remove(&mut self, type_: &str) {
        self.status.conditions.retain(|condition| condition.type_ != type_);
    }
}

fn related_resource(ObjectId { kind, key }: ObjectId) -> RelatedResource {
    RelatedResource {
        group: kind.group,
        version: kind.version,
        resource: kind.plural,
        namespace: key.namespace,
        name: key.name,
    }
}

/// Names the fields that are accepted and not acted on, if there are any.
pub(crate) fn ignored(fields: &[String]) -> Option<Condition> {
    if fields.is_empty() {
        return None;
    }
    let message = format!("Not acted on: {}.", fields.join("; "));
    Some(Condition::new(IGNORED, true, "FieldsIgnored", message))
}

/// A status that has conditions.
pub(crate) trait Status: Serialize + PartialEq {
    fn conditions(&self) -> &Conditions;
}

impl Status for InstallationStatus {
    fn conditions(&self) -> &Conditions {
        &self.conditions
    }
}

impl Status for towline_api::karmada::KarmadaStatus {
    fn conditions(&self) -> &Conditions {
        &self.conditions
    }
}

/// Writes the status if it has changed. A condition that has just taken one of `event_reasons` also
/// gets a Normal Event.
pub(crate) async fn write<K>(
    cache: &Cache<K>,
    resource: &K,
    status: &K::Status,
    event_reasons: &[&'static str],
) -> Result<(), Failure>
where
    K: Resource + HasStatus<Status: Status> + PartialEq + Send + Sync + 'static,
{
    // The reconcile may have changed the finalizers, so the write names the latest version. If the
    // spec has changed too, another reconcile follows.
    let key = Key::of(resource);
    let Some(latest) = cache.get(&key) else { return Ok(()) };
    if latest.meta().uid != resource.meta().uid {
        return Ok(());
    }
    match cache.patch_status(&latest, latest.status(), status).await {
        Err(error) if error.is_not_found() => return Ok(()),
        written => written.step("update its status")?,
    };
    let before = latest.status().map(Status::conditions);
    for event in transition_events(before, status.conditions(), event_reasons) {
        event.record_on(&cache.object_ref(&key));
    }
    Ok(())
}

fn transition_events(
    before: Option<&Conditions>,
    after: &Conditions,
    event_reasons: &[&'static str],
) -> Vec<Event> {
    let mut events = Vec::new();
    for &reason in event_reasons {
        let has_reason = |condition: &&Condition| condition.reason == reason;
        let old = before.and_then(|conditions| conditions.iter().find(has_reason));
        if let Some(new) = after.iter().find(has_reason)
            && old.is_none()
        {
            events.push(Event::normal(reason, &new.message));
        }
    }
    events
}

#[cfg(test)]
mod tests {
    use towline_api::klusterlet::Klusterlet;
    use towline_control::Next;

    use super::*;

    #[test]
    fn each_outcome_has_its_conditions() {
        let mut klusterlet = Klusterlet::new("k", Default::default());
        klusterlet.metadata.generation = Some(2);
        let mut builder = StatusBuilder::new(&klusterlet, Timestamp::UNIX_EPOCH);
        builder.set(Condition::new(YIELDED, true, OCM_RUNS, ""));
        klusterlet.status = Some(builder.status);

        let cases = [
            (Ok(Next::Idle), vec![], Some(2)),
            (Err(Unfinished::waiting("AgentStopping", "")), vec![], Some(2)),
            (Err(yield_to_ocm("it runs")), vec![OCM_RUNS], None),
            (Err(Unfinished::stalled("Invalid", "")), vec!["Invalid"], Some(2)),
            (Err(Failure::new("write", "fault").into()), vec!["ReconcileFailed"], Some(2)),
        ];
        for (outcome, reasons, observed_generation) in cases {
            let status = StatusBuilder::new(&klusterlet, Timestamp::UNIX_EPOCH).finish(&outcome);
            let found: Vec<_> = status.conditions.iter().map(|found| &found.reason).collect();
            assert_eq!(found, reasons, "{outcome:?}");
            assert_eq!(status.observed_generation, observed_generation, "{outcome:?}");
        }
    }

    #[test]
    fn only_a_change_to_a_listed_reason_gets_an_event() {
        let with = |reason, message: &str| {
            let mut conditions = Conditions::default();
            conditions.set(Condition::new(APPLIED, true, reason, message), Timestamp::UNIX_EPOCH);
            conditions
        };
        let event = || vec![Event::normal("Good", "new")];
        let cases = [
            (None, with("Good", "new"), event()),
            (Some(with("Bad", "old")), with("Good", "new"), event()),
            (Some(with("Good", "old")), with("Good", "new"), vec![]),
            (Some(with("Good", "old")), with("Bad", "new"), vec![]),
        ];
        for (before, after, events) in cases {
            assert_eq!(transition_events(before.as_ref(), &after, &["Good"]), events);
        }
    }
}
