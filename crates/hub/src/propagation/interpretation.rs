//! Where a template's scripts run. An agent that can gets those that need the live object. For any
//! other, the hub runs what it can on the object as the work's feedback shows it.

use serde_json::{Value, json};
use towline_api::{
    interpreter::{Operation, TEMPLATE_GENERATION_ANNOTATION},
    work_extension::{Interpretation, Reflection},
};
use towline_control::json;
use towline_kinds::{
    health::{Health, State},
    interpreter::Interpreter,
};

use super::{binding::BindingPlan, state_rules, work::Work};

const NO_STATUS: &str = "its agent cannot report the status. OCM's agent and earlier ones of Towline's need \
    the feature gate RawFeedbackJsonString, and a status of at most 1 KiB";

impl BindingPlan<'_> {
    /// Returns `None` if the agents have nothing to do beyond the feedback rules.
    pub(super) fn interpretation(&self) -> Option<Interpretation> {
        let interpreter = self.snapshot.interpreter;
        let mut scripts = interpreter.scripts().clone();
        scripts.retain(|operation, _| Operation::ON_CLUSTER.contains(operation));
        let reports_status = interpreter.has(Operation::InterpretStatus)
            || interpreter.has(Operation::AggregateStatus)
            || self
                .object
                .spec
                .failover
                .manners()
                .any(|it| state_rules::rules(it).is_ok_and(|read| !read.rules.is_empty()));
        Interpretation::new(scripts, reports_status)
    }

    /// The template's generation, if a script reads it from the copy. Without a status subresource,
    /// each write of the summed status would raise it, and so call for another.
    pub(super) fn generation_for_copies(&self) -> Option<i64> {
        let mut scripts = self.snapshot.interpreter.scripts().values().flatten();
        let is_read = scripts.any(|script| script.text.contains(TEMPLATE_GENERATION_ANNOTATION));
        let generation = self.snapshot.template["metadata"]["generation"].as_i64();
        generation.filter(|_| is_read && self.snapshot.has_status_subresource)
    }

    /// The part of a work's input that comes from scripts. It is `None` without any.
    pub(super) fn script_input(&self) -> Option<String> {
        let revision = self.snapshot.interpreter.scripts().get(&Operation::ReviseReplica);
        let parts = json!([self.interpretation(), revision, self.generation_for_copies()]);
        json::items(&parts).iter().any(|part| !part.is_null()).then(|| json::digest(&parts))
    }
}

/// The copy's reflected status and its health, whoever works them out.
pub(super) fn of_copy(
    work: &Work,
    interpreter: &Interpreter,
) -> (Option<Reflection>, Option<Health>) {
    let Some(object) = &work.rebuilt else { return (work.reflection.clone(), work.health.clone()) };
    let judges = interpreter.has(Operation::InterpretHealth);
    if work.has_feedback_failed && object["status"] == Value::Null {
        let unknown = Health::new(State::Unknown, &format!("Its health is unknown: {NO_STATUS}."));
        let health = if judges { Some(unknown) } else { work.health.clone() };
        return (Some(Reflection::failed(NO_STATUS)), health);
    }
    let health = if judges { interpreter.health(object) } else { work.health.clone() };
    (Some(interpreter.reflect(object)), health)
}
