//! What a pass over a ClusterManager or a Klusterlet has found, on its way into the status.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::{Resource, core::object::HasStatus};
use serde_json::Value;
use towline_api::{
    Condition, Conditions,
    operator::{APPLIED, Generation, IGNORED, InstallationStatus, RelatedResource, YIELDED},
};
use towline_control::{Cache, Failure, Key, Kind, Next, Step};

/// For what is read and not watched: CRDs and namespaces.
pub(crate) const RESYNC: Duration = Duration::from_secs(180);
const WHILE_YIELDING: Duration = Duration::from_secs(10);

/// Why a pass ended early. Each has the reason for its condition.
pub(crate) enum Setback {
    /// Only an edit helps.
    Invalid(&'static str, String),
    Failed(&'static str, Failure),
    /// OCM runs here, as this shows.
    Yielded(String),
}

pub(crate) trait Because<T> {
    fn because(self, reason: &'static str) -> Result<T, Setback>;
}

impl<T> Because<T> for Result<T, Failure> {
    fn because(self, reason: &'static str) -> Result<T, Setback> {
        self.map_err(|failure| Setback::Failed(reason, failure))
    }
}

impl<T> Because<T> for Result<T, String> {
    fn because(self, reason: &'static str) -> Result<T, Setback> {
        self.map_err(|problem| Setback::Invalid(reason, problem))
    }
}

pub(crate) struct Report {
    status: InstallationStatus,
    generation: Option<i64>,
}

impl Report {
    pub(crate) fn on<K: Resource + HasStatus<Status = InstallationStatus>>(resource: &K) -> Self {
        Self {
            status: resource.status().cloned().unwrap_or_default(),
            generation: resource.meta().generation,
        }
    }

    pub(crate) fn set(&mut self, condition: Condition) {
        self.status.conditions.set(condition.at_generation(self.generation), Timestamp::now());
    }

    pub(crate) fn ignore(&mut self, fields: &[String]) {
        name_ignored(&mut self.status.conditions, fields, self.generation);
    }

    /// What the last operator, ours or OCM's, said that it made.
    pub(crate) fn related(&self) -> &[RelatedResource] {
        &self.status.related_resources
    }

    pub(crate) fn record(
        &mut self,
        made: impl IntoIterator<Item = (Kind, Key)>,
        deployment: &Value,
    ) {
        let related = |(kind, key): (Kind, Key)| RelatedResource {
            group: kind.group,
            version: kind.version,
            resource: kind.plural,
            namespace: key.namespace,
            name: key.name,
        };
        let all = &mut self.status.related_resources;
        *all = made.into_iter().map(related).collect();
        all.sort();
        all.dedup();
        let last_generation = deployment["metadata"]["generation"].as_i64().unwrap_or_default();
        let deployments = all.iter().filter(|made| made.resource == "deployments");
        self.status.generations =
            deployments.map(|of| Generation { of: of.clone(), last_generation }).collect();
    }

    /// The one place where a status is written.
    pub(crate) async fn conclude<K>(
        mut self,
        cache: &Cache<K>,
        resource: &K,
        outcome: Result<Next, Setback>,
    ) -> Result<Next, Failure>
    where
        K: Resource + HasStatus<Status = InstallationStatus> + PartialEq + Send + Sync + 'static,
    {
        let outcome = match outcome {
            Err(Setback::Yielded(evidence)) => {
                let message =
                    format!("Towline leaves this resource to Open Cluster Management: {evidence}.");
                self.set(Condition::new(YIELDED, true, "OpenClusterManagementRuns", message));
                Ok(Next::After(WHILE_YIELDING))
            }
            // Our view was stale, which the next pass mends.
            Err(Setback::Failed(_, failure)) if failure.cause.is_conflict() => return Err(failure),
            outcome => {
                self.status.observed_generation = self.generation;
                self.status.conditions.retain(|condition| condition.type_ != YIELDED);
                self.note(outcome)
            }
        };
        // The pass may have changed its finalizers. A new spec gets a pass of its own.
        let latest: Option<Arc<K>> = cache.get(&Key::of(resource));
        if let Some(latest) = latest.filter(|latest| latest.meta().uid == resource.meta().uid) {
            match cache.patch_status(&latest, latest.status(), &self.status).await {
                Err(error) if error.is_not_found() => {}
                written => drop(written.step("update its status")?),
            }
        }
        outcome
    }

    fn note(&mut self, outcome: Result<Next, Setback>) -> Result<Next, Failure> {
        let (reason, message, outcome) = match outcome {
            Ok(next) => return Ok(next),
            Err(Setback::Failed(reason, failure)) => (reason, failure.to_string(), Err(failure)),
            Err(Setback::Invalid(reason, problem)) => (reason, problem, Ok(Next::After(RESYNC))),
            Err(Setback::Yielded(_)) => return Ok(Next::After(WHILE_YIELDING)),
        };
        self.set(Condition::new(APPLIED, false, reason, message));
        outcome
    }
}

pub(crate) fn name_ignored(
    conditions: &mut Conditions,
    fields: &[String],
    generation: Option<i64>,
) {
    if fields.is_empty() {
        return conditions.retain(|condition| condition.type_ != IGNORED);
    }
    let message = format!("Not acted on: {}.", fields.join("; "));
    conditions.set(
        Condition::new(IGNORED, true, "FieldsIgnored", message).at_generation(generation),
        Timestamp::now(),
    );
}
