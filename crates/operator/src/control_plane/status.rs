//! What a pass over a `Karmada` has found, on its way into the status.

use std::time::Duration;

use jiff::Timestamp;
use towline_api::{
    Condition, ConditionStatus,
    karmada::{CERTIFICATES_VALID, Karmada, KarmadaStatus, READY},
    operator::YIELDED,
};
use towline_control::{Cache, Failure, Key, Next, Step};

pub(super) const REPLACED: &str = "towline.dev/ComponentsReplaced";
pub(super) const DATA_AT_RISK: &str = "towline.dev/DataAtRisk";
pub(super) const CHANGE_REFUSED: &str = "towline.dev/ChangeRefused";
pub(super) const ROLLING: &str = "towline.dev/RollingOut";
pub(super) const SUSPENDED: &str = "towline.dev/Suspended";

/// No event tells of an API server that stops answering.
const PROBE_EVERY: Duration = Duration::from_secs(10);
const WHILE_WAITING: Duration = Duration::from_secs(2);
const WHILE_FOREIGN: Duration = Duration::from_secs(60);

/// Why a control plane is not ready.
pub(super) enum Halt {
    /// Only an edit helps.
    Invalid(String),
    /// For these words, which follow "Waiting for".
    Waiting(String),
    Failed(Failure),
    /// Someone else installed it, as this object shows.
    Foreign(String),
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

pub(super) struct Findings {
    pub(super) status: KarmadaStatus,
    pub(super) generation: Option<i64>,
}

impl Findings {
    pub(super) fn on(karmada: &Karmada) -> Self {
        Self {
            status: karmada.status.clone().unwrap_or_default(),
            generation: karmada.metadata.generation,
        }
    }

    pub(super) fn set(&mut self, condition: Condition) {
        self.status.conditions.set(condition.at_generation(self.generation), Timestamp::now());
    }

    /// For a condition that is there only while it holds.
    pub(super) fn flag(&mut self, type_: &str, condition: Option<Condition>) {
        match condition {
            Some(condition) => self.set(condition),
            None => self.status.conditions.retain(|condition| condition.type_ != type_),
        }
    }

    /// The one place where the status is written. `outcome` has the message of a ready one.
    pub(super) async fn conclude(
        mut self,
        cache: &Cache<Karmada>,
        karmada: &Karmada,
        outcome: Result<String, Halt>,
    ) -> Result<Next, Failure> {
        let yielded = match &outcome {
            Err(Halt::Foreign(message)) => {
                Some(Condition::new(YIELDED, true, "InstalledByAnother", message))
            }
            _ => None,
        };
        // Karmada's operator states no generation, and would write its own condition back at once.
        let is_anothers = yielded.is_some()
            && self
                .status
                .conditions
                .get(READY)
                .is_some_and(|ready| ready.observed_generation.is_none());
        if !matches!(outcome, Err(Halt::Failed(_) | Halt::Invalid(_))) {
            self.flag(YIELDED, yielded);
        }
        if let Some(last) = self.status.conditions.get(CERTIFICATES_VALID).cloned()
            && (karmada.spec.suspend || matches!(outcome, Err(Halt::Invalid(_) | Halt::Foreign(_))))
        {
            self.set(Condition {
                status: ConditionStatus::Unknown,
                reason: "NotRenewing".into(),
                ..last
            });
        }
        let (reason, message, next) = match outcome {
            Ok(message) => ("Completed", message, Ok(Next::After(PROBE_EVERY))),
            Err(Halt::Failed(failure)) if failure.cause.is_conflict() => return Err(failure),
            Err(Halt::Failed(failure)) => ("Failed", failure.to_string(), Err(failure)),
            Err(Halt::Waiting(what)) => {
                ("Progressing", format!("Waiting for {what}."), Ok(Next::After(WHILE_WAITING)))
            }
            Err(Halt::Invalid(problem)) => ("ValidationError", problem, Ok(Next::Idle)),
            Err(Halt::Foreign(message)) => ("Failed", message, Ok(Next::After(WHILE_FOREIGN))),
        };
        if !is_anothers {
            self.status.observed_generation = self.generation;
            self.set(Condition::new(READY, reason == "Completed", reason, message));
        }
        if let Some(latest) = cache
            .get(&Key::of(karmada))
            .filter(|latest| latest.metadata.uid == karmada.metadata.uid)
        {
            match cache.patch_status(&latest, latest.status.as_ref(), &self.status).await {
                Err(error) if error.is_not_found() => {}
                written => drop(written.step("update its status")?),
            }
        }
        next
    }
}
