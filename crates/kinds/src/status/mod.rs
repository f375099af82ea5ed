//! What the hub asks of each copy's status, and what it makes of the answers.

mod sum;

use serde_json::{Value, json};

pub use self::sum::{Copy, for_older_server, total};
use crate::{
    Kind,
    health::{Health, State},
};

/// The name under which a kind that we don't know reports its whole status.
pub const WHOLE: &str = "*";

/// The fields that are added up, and the others that are read.
fn fields(kind: &str) -> Option<(&'static [&'static str], &'static [&'static str])> {
    let Kind { summed, read, .. } = Kind::named(kind);
    (summed.len() + read.len() > 0).then_some((*summed, *read))
}

/// Names, each with the JSONPath that gives its value. `kind` is empty unless it is built in.
pub fn questions(kind: &str) -> Vec<(&'static str, String)> {
    let Some((summed, others)) = fields(kind) else { return vec![(WHOLE, ".status".into())] };
    let question = |field: &'static str| match field.strip_prefix('?') {
        Some(type_) => (type_, format!(".status.conditions[?(@.type=='{type_}')].status")),
        None => (field, format!(".status.{field}")),
    };
    let mut all: Vec<_> = summed.iter().chain(others).copied().map(question).collect();
    if others.contains(&"observedGeneration") {
        all.extend([
            ("generation", ".metadata.generation".into()),
            ("desired", ".spec.replicas".into()),
        ]);
    }
    match kind {
        "Deployment" => {
            all.push(("progress", ".status.conditions[?(@.type=='Progressing')].reason".into()))
        }
        "Service" => all.push(("type", ".spec.type".into())),
        _ => {}
    }
    all
}

/// The health of a copy whose agent gives no verdict, by its manifest and the answers to [`questions`].
pub fn health(manifest: &Value, answers: &Value) -> Option<Health> {
    judge(Kind::of(manifest), &manifest["spec"], answers)
}

/// By the answers to [`questions`]. A kind with no rule is healthy.
pub fn is_healthy(kind: &str, answers: &Value) -> bool {
    is_healthy_with(kind, &Value::Null, answers)
}

fn is_healthy_with(kind: &str, spec: &Value, answers: &Value) -> bool {
    judge(Kind::named(kind), spec, answers).is_none_or(|health| health.state == State::Healthy)
}

/// Puts as much of the object together again as the answers tell.
fn judge(kind: &Kind, spec: &Value, answers: &Value) -> Option<Health> {
    let mut status = answers.get(WHOLE).unwrap_or(answers).as_object().cloned().unwrap_or_default();
    if answers.get(WHOLE).is_none() {
        let types = kind.read.iter().filter_map(|field| field.strip_prefix('?'));
        let asked = types.map(|type_| json!({ "type": type_, "status": answers[type_] }));
        let progress = json!({ "type": "Progressing", "reason": answers["progress"] });
        status.insert("conditions".into(), asked.chain([progress]).collect());
    }
    let either = |answer: &str, field: &str| answers.get(answer).unwrap_or(&spec[field]).clone();
    let spec = json!({
        "replicas": either("desired", "replicas"),
        "type": either("type", "type"),
        "paused": spec["paused"],
        "suspend": spec["suspend"],
        "updateStrategy": spec["updateStrategy"],
    });
    let metadata = json!({ "generation": answers["generation"] });
    (kind.health)(&json!({ "metadata": metadata, "spec": spec, "status": status }))
}
