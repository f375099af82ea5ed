//! The feedback rules that the hub puts in each copy's work, and the health that their values show.

use serde_json::{Value, json};

use crate::{
    Kind,
    health::{Health, State},
    third_party::Rule,
};

/// The name under which a kind that we don't know reports its whole status.
pub const WHOLE: &str = "*";

/// The name and JSONPath of each value to report. `kind` is empty unless it is built in.
pub fn questions(kind: &str) -> Vec<(&'static str, String)> {
    let Kind { summed, read, .. } = Kind::named(kind);
    if summed.is_empty() && read.is_empty() {
        return vec![(WHOLE, ".status".into())];
    }
    let question = |field: &'static str| match field.strip_prefix('?') {
        Some(type_) => (type_, format!(".status.conditions[?(@.type=='{type_}')].status")),
        None => (field, format!(".status.{field}")),
    };
    let mut all: Vec<_> = summed.iter().chain(*read).copied().map(question).collect();
    if read.contains(&"observedGeneration") {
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
    let Some(rule) = Rule::of(manifest) else {
        return judge(Kind::of(manifest), &manifest["spec"], answers);
    };
    (rule.health)(&json!({
        "kind": manifest["kind"],
        "metadata": { "generation": answers["generation"] },
        "spec": manifest["spec"],
        "status": rule.status_from(answers),
    }))
}

/// Whether the answers to [`questions`] show a healthy object. A kind with no rule is healthy.
pub fn is_healthy(kind: &str, answers: &Value) -> bool {
    is_healthy_with(kind, &Value::Null, answers)
}

pub(super) fn is_healthy_with(kind: &str, spec: &Value, answers: &Value) -> bool {
    judge(Kind::named(kind), spec, answers).is_none_or(|health| health.state == State::Healthy)
}

/// Rebuilds as much of the object as the answers allow, and applies the kind's health rule to that.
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
