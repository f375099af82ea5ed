//! How a work stands, by what its agent says of the present generation. Rollouts, propagation,
//! `status` and the dashboard all take their verdict from here.

use std::cmp::Reverse;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use towline_api::{
    abridge,
    application::{CONTENT_UNAVAILABLE, WAITING_FOR_WAVE},
    maintenance::{HUB_RESTORED_REASON, PAUSED_REASON},
    work::ResourceIdentifier,
    work_status::{APPLIED, AVAILABLE, COMPLETE, IGNORED, RULE_EXPRESSION_ERROR},
};
use towline_control::{Key, json};
use towline_kinds::{
    health::{self, Health, State},
    status,
};
use towline_schedule::rollout::Report;

use super::{
    feedback,
    health_rules::{DEGRADED, PROGRESSING, is_added_rule},
    names::PROPAGATED_LABEL,
    part_note::PartNote,
};

pub(crate) const MAX_CAUSE_CHARS: usize = 400;

/// Only what is said of the present generation counts.
pub fn work_report(work: &Value) -> Report {
    match reached_report(work) {
        Some(Report::Healthy { .. }) => Report::Progressing { since: None },
        Some(report) => report,
        None => whole_report(work),
    }
}

/// For a part of an application that has further waves to come: how the waves so far stand.
pub(crate) fn reached_report(work: &Value) -> Option<Report> {
    let reached = PartNote::of(work)?.reached?;
    if current(work, &work["status"], APPLIED).is_null() {
        return Some(Report::Silent);
    }
    let reports = (0..reached).map(|ordinal| manifest_report(work, manifest_entry(work, ordinal)));
    Some(worst(reports))
}

/// No reports count as healthy.
pub(crate) fn worst(reports: impl Iterator<Item = Report>) -> Report {
    let rank = |report: &Report| match report {
        Report::Degraded { .. } => (0, None),
        Report::NotApplied { .. } => (1, None),
        Report::Silent => (2, None),
        Report::Progressing { .. } => (3, None),
        Report::Healthy { since } => (4, Some(Reverse(*since))),
    };
    reports.min_by_key(rank).unwrap_or(Report::Healthy { since: None })
}

/// Null if the status has none for the manifest in that place.
pub(crate) fn manifest_entry(work: &Value, ordinal: usize) -> &Value {
    let is_for_it = |entry: &&Value| entry["resourceMeta"]["ordinal"] == ordinal;
    let in_place = manifests(work).get(ordinal).filter(is_for_it);
    in_place.or_else(|| manifests(work).iter().find(is_for_it)).unwrap_or(&Value::Null)
}

/// How one object stands, by its entry in the work's status.
pub fn manifest_report(work: &Value, entry: &Value) -> Report {
    let [applied, available, progressing, degraded] =
        [APPLIED, AVAILABLE, PROGRESSING, DEGRADED].map(|type_| current(work, entry, type_));
    let why = |text: &str| abridge(&format!("{}: {text}", title(entry)), MAX_CAUSE_CHARS);
    // OCM's agent reports that a version is applied before it reads the objects again.
    let is_read =
        [APPLIED, AVAILABLE].iter().all(|type_| !current(work, &work["status"], type_).is_null());
    if is_read && applied["status"] == "False" {
        return Report::NotApplied { since: since(applied), why: why(&message(applied)) };
    }
    if !is_read || applied["status"] != "True" || available["status"] != "True" {
        return Report::Progressing { since: since(applied) };
    }
    let is_done = match object_health(work, entry) {
        Some(health) if health.state == State::Failed => {
            return Report::Degraded {
                since: since(current(work, entry, health::CONDITION)),
                why: why(&health.reason),
            };
        }
        Some(health) => health.state == State::Healthy,
        None if degraded["status"] == "True" => {
            return Report::Degraded { since: since(degraded), why: why(&message(degraded)) };
        }
        None if progressing.is_null() => !has_progressing_rule(work, entry),
        None => progressing["status"] == "False" && progressing["reason"] != RULE_EXPRESSION_ERROR,
    };
    if is_done {
        Report::Healthy { since: None }
    } else {
        Report::Progressing { since: since(applied) }
    }
}

pub(crate) fn is_manifest_applied(work: &Value, entry: &Value) -> bool {
    is_observed(work) && current(work, entry, APPLIED)["status"] == "True"
}

fn has_progressing_rule(work: &Value, entry: &Value) -> bool {
    let Ok(id) = ResourceIdentifier::deserialize(&entry["resourceMeta"]) else { return false };
    json::items(&work["spec"]["manifestConfigs"]).iter().any(|config| {
        json::items(&config["conditionRules"]).iter().any(|rule| rule["condition"] == PROGRESSING)
            && ResourceIdentifier::deserialize(&config["resourceIdentifier"])
                .is_ok_and(|it| it.selects(&id))
    })
}

/// Whether the agent leaves the present spec alone until someone resumes the cluster.
pub(crate) fn is_held(work: &Value) -> bool {
    let reason = current(work, &work["status"], APPLIED)["reason"].as_str();
    matches!(reason, Some(PAUSED_REASON | HUB_RESTORED_REASON))
}

/// Whether the agent has read the present spec, whatever came of it.
pub(crate) fn is_observed(work: &Value) -> bool {
    let applied = current(work, &work["status"], APPLIED);
    !applied.is_null() && applied["reason"] != CONTENT_UNAVAILABLE && !is_held(work)
}

/// OCM's agent names the cause only in the manifest's own condition.
fn why_not_applied(work: &Value, applied: &Value) -> String {
    let mut failures = manifests(work).iter().map(|entry| (entry, current(work, entry, APPLIED)));
    match failures.find(|(_, own)| own["status"] == "False") {
        Some((entry, own))
            if !applied["message"].as_str().unwrap_or_default().contains(&title(entry)) =>
        {
            abridge(&format!("{}: {}", title(entry), message(own)), MAX_CAUSE_CHARS)
        }
        _ => message(applied),
    }
}

fn whole_report(work: &Value) -> Report {
    let [applied, progressing, degraded] =
        [APPLIED, PROGRESSING, DEGRADED].map(|type_| current(work, &work["status"], type_));
    match applied["status"].as_str() {
        None => return Report::Silent,
        Some("False") => {
            return Report::NotApplied {
                since: since(applied),
                why: why_not_applied(work, applied),
            };
        }
        Some("True") => {}
        // A wave waits for ever for an object that has failed.
        Some(_) if applied["reason"] == WAITING_FOR_WAVE => {}
        Some(_) => return Report::Progressing { since: since(applied).max(since(progressing)) },
    }
    let unhealthy = unhealthy(work);
    // The work's own is true only when every manifest's is.
    let by_rule = manifests(work)
        .iter()
        .map(|manifest| (manifest, current(work, manifest, DEGRADED)))
        .find(|(_, rule)| rule["status"] == "True");
    if let Some(failed) = unhealthy.iter().find(|verdict| verdict.health.state == State::Failed) {
        return Report::Degraded { since: failed.since, why: failed.sentence() };
    } else if degraded["status"] == "True" {
        return Report::Degraded { since: since(degraded), why: message(degraded) };
    } else if let Some((manifest, rule)) = by_rule {
        return Report::Degraded {
            since: since(rule),
            why: format!("{}: {}", title(manifest), message(rule)),
        };
    }
    let changed = since(applied).max(since(progressing));
    if unhealthy.is_empty() && applied["status"] == "True" && is_done_by_rules(work) {
        let recovered = manifests(work)
            .iter()
            .filter_map(|manifest| since(current(work, manifest, health::CONDITION)))
            .max();
        Report::Healthy { since: changed.max(since(degraded)).max(recovered) }
    } else {
        Report::Progressing {
            since: changed.max(unhealthy.iter().filter_map(|verdict| verdict.since).min()),
        }
    }
}

/// What a work that is not yet healthy waits for: the health of its worst object, named in the reason.
pub fn work_waits_for(work: &Value) -> Option<Health> {
    let applied = current(work, &work["status"], APPLIED);
    let Some(worst) = unhealthy(work).into_iter().min_by_key(|verdict| verdict.health.is_serving)
    else {
        return waits_without_verdict(work, applied);
    };
    let mut health = worst.health.clone();
    health.reason = worst.sentence();
    if applied["reason"] == WAITING_FOR_WAVE {
        health.reason += &format!(" {}", message(applied));
    }
    Some(health)
}

/// A write that has not ended, or an object that only a rule judges.
fn waits_without_verdict(work: &Value, applied: &Value) -> Option<Health> {
    if applied["status"] == "Unknown" {
        return Some(Health::new(State::Progressing, &message(applied)));
    }
    PartNote::of(work)?;
    let mut rules = manifests(work).iter().map(|entry| (entry, current(work, entry, PROGRESSING)));
    let (entry, rule) = rules.find(|(_, rule)| rule["status"] == "True")?;
    Some(Health::new(State::Progressing, &format!("{}: {}", title(entry), message(rule))))
}

/// The parts of a work that have no effect, such as misspelt fields.
pub(crate) fn ignored(work: &Value) -> &str {
    current(work, &work["status"], IGNORED)["message"].as_str().unwrap_or_default()
}

/// The agent's verdict on one object. For a propagated copy whose agent gives none, the hub judges
/// the values that it asked for.
pub(crate) fn object_health(work: &Value, manifest: &Value) -> Option<Health> {
    let verdict = current(work, manifest, health::CONDITION);
    if let Some(word) = verdict["reason"].as_str() {
        return Some(Health::from_condition(word, verdict["message"].as_str().unwrap_or_default()));
    }
    json::label(work, PROPAGATED_LABEL)?;
    // OCM's agent reports that a version is applied before it reads the object again.
    let is_stated = json::items(&work["status"]["conditions"])
        .iter()
        .any(|condition| condition["type"] == AVAILABLE);
    if is_stated && current(work, &work["status"], AVAILABLE).is_null() {
        return Some(Health::new(State::Unknown, "The agent has not reported on this version."));
    }
    let exists = current(work, manifest, AVAILABLE)["status"] == "True";
    let copy = &work["spec"]["workload"]["manifests"][0];
    exists.then(|| status::health(copy, &feedback::answers(manifest).into()))?
}

struct Verdict<'a> {
    manifest: &'a Value,
    health: Health,
    since: Option<Timestamp>,
}

impl Verdict<'_> {
    fn sentence(&self) -> String {
        // A verdict on the work itself names its object.
        if self.manifest.is_null() {
            return abridge(&self.health.reason, MAX_CAUSE_CHARS);
        }
        abridge(&format!("{}: {}", title(self.manifest), self.health.reason), MAX_CAUSE_CHARS)
    }
}

/// A user's own rule for an object takes the place of the verdict.
fn unhealthy(work: &Value) -> Vec<Verdict<'_>> {
    let is_users =
        |rule: &&Value| !is_added_rule(rule["messageExpression"].as_str().unwrap_or_default());
    let configs = json::items(&work["spec"]["manifestConfigs"]).iter();
    let own_rules: Vec<_> = configs
        .flat_map(|config| {
            json::items(&config["conditionRules"])
                .iter()
                .filter(is_users)
                .map(move |rule| (config, rule))
        })
        .filter_map(|(config, rule)| {
            Some((
                ResourceIdentifier::deserialize(&config["resourceIdentifier"]).ok()?,
                &rule["condition"],
            ))
        })
        .collect();
    let verdict = |manifest| {
        let mut health =
            object_health(work, manifest).filter(|health| health.state != State::Healthy)?;
        let id = ResourceIdentifier::deserialize(&manifest["resourceMeta"]).ok();
        let has_own = |type_: &str| {
            own_rules.iter().any(|(pattern, condition)| {
                **condition == type_ && id.as_ref().is_some_and(|id| pattern.selects(id))
            })
        };
        if health.state == State::Failed && has_own(DEGRADED) {
            health.state = State::Progressing;
        }
        let since = since(current(work, manifest, health::CONDITION));
        (!has_own(PROGRESSING)).then_some(Verdict { manifest, health, since })
    };
    manifests(work).iter().filter_map(verdict).chain(worst_left_out(work)).collect()
}

/// A status that is too large states the worst verdict of the entries that it leaves out.
fn worst_left_out(work: &Value) -> Option<Verdict<'_>> {
    let verdict = current(work, &work["status"], health::CONDITION);
    let health = Health::from_condition(verdict["reason"].as_str()?, verdict["message"].as_str()?);
    Some(Verdict { manifest: &Value::Null, health, since: since(verdict) })
}

fn is_done_by_rules(work: &Value) -> bool {
    let [available, progressing] =
        [AVAILABLE, PROGRESSING].map(|type_| current(work, &work["status"], type_));
    // An object that has run to its end may be gone.
    let mut missing = manifests(work)
        .iter()
        .filter(|manifest| current(work, manifest, AVAILABLE)["status"] == "False")
        .peekable();
    let have_all_ended = missing.peek().is_some()
        && missing.all(|manifest| current(work, manifest, COMPLETE)["status"] == "True");
    if progressing.is_null() {
        let mut rules = json::items(&work["spec"]["manifestConfigs"])
            .iter()
            .flat_map(|config| json::items(&config["conditionRules"]));
        return (available["status"] == "True" || have_all_ended)
            && !rules.any(|rule| rule["condition"] == PROGRESSING);
    }
    // A rule that fails gives False, which would read as done.
    let is_unjudged = manifests(work)
        .iter()
        .any(|manifest| current(work, manifest, PROGRESSING)["reason"] == RULE_EXPRESSION_ERROR);
    progressing["status"] == "False"
        && (available["status"] != "False" || have_all_ended)
        && !is_unjudged
}

fn manifests(work: &Value) -> &[Value] {
    json::items(&work["status"]["resourceStatus"]["manifests"])
}

/// A condition of the work's status or of a manifest's. Null unless it is for the present generation.
fn current<'a>(work: &Value, holder: &'a Value, type_: &str) -> &'a Value {
    let is_current = |condition: &&Value| {
        let observed = &condition["observedGeneration"];
        // OCM's agent states no generation on some conditions of a manifest.
        let may_lack_one = type_ == AVAILABLE || !holder["resourceMeta"].is_null();
        condition["type"] == type_
            && (*observed == work["metadata"]["generation"] || (may_lack_one && observed.is_null()))
    };
    json::items(&holder["conditions"]).iter().find(is_current).unwrap_or(&Value::Null)
}

fn since(condition: &Value) -> Option<Timestamp> {
    condition["lastTransitionTime"].as_str()?.parse().ok()
}

fn message(condition: &Value) -> String {
    abridge(condition["message"].as_str().unwrap_or_default(), MAX_CAUSE_CHARS)
}

fn title(manifest: &Value) -> String {
    let [kind, namespace, name] = ["kind", "namespace", "name"]
        .map(|field| manifest["resourceMeta"][field].as_str().unwrap_or_default());
    format!("{kind} {}", Key::new(namespace, name))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn reported(has_rule: bool, conditions: &[(&str, &str, i64)]) -> String {
        let rules = Vec::from_iter(
            has_rule.then(|| json!({"conditionRules": [{"condition": "Progressing"}]})),
        );
        let conditions: Vec<_> = conditions.iter().map(|(type_, status, at)| json!({"type": type_, "status": status, "observedGeneration": at})).collect();
        let work = json!({"metadata": {"generation": 2}, "spec": {"manifestConfigs": rules}, "status": {"conditions": conditions}});
        format!("{:?}", work_report(&work)).split(' ').next().unwrap().to_owned()
    }

    #[test]
    fn one_failed_workload_of_several_fails_the_work() {
        let stating =
            |type_, status| json!({"type": type_, "status": status, "observedGeneration": 1});
        let manifests =
            ["False", "True"].map(|status| json!({"conditions": [stating(DEGRADED, status)]}));
        let status = json!({"conditions": [stating(APPLIED, "True"), stating(DEGRADED, "False")], "resourceStatus": {"manifests": manifests}});
        assert!(matches!(
            work_report(&json!({"metadata": {"generation": 1}, "status": status})),
            Report::Degraded { .. }
        ));
    }

    #[test]
    fn health_counts_for_the_present_generation_only() {
        let applied = (APPLIED, "True", 2);
        let available = (AVAILABLE, "True", 2);
        assert_eq!(reported(false, &[(APPLIED, "True", 1), (AVAILABLE, "True", 1)]), "Silent");
        assert_eq!(reported(false, &[applied, available, (DEGRADED, "True", 1)]), "Healthy");
        assert_eq!(reported(true, &[applied, available, (PROGRESSING, "False", 1)]), "Progressing");
        assert_eq!(reported(true, &[applied, available, (PROGRESSING, "False", 2)]), "Healthy");
        assert_eq!(
            reported(true, &[applied, available, (PROGRESSING, "False", 2), (DEGRADED, "True", 2)]),
            "Degraded"
        );
        assert_eq!(
            reported(true, &[(APPLIED, "False", 2), available, (PROGRESSING, "False", 2)]),
            "NotApplied"
        );
    }

    #[test]
    fn a_failure_that_a_shortened_status_has_no_entry_for_fails_the_work() {
        let mut work = judged("Healthy", None);
        let verdict = json!({"type": health::CONDITION, "reason": "Failed", "message": "Pod n/p: Why.", "observedGeneration": 1});
        work["status"]["conditions"].as_array_mut().unwrap().push(verdict);
        assert_eq!(
            work_report(&work),
            Report::Degraded { since: None, why: "Pod n/p: Why.".into() }
        );
    }

    /// A work of one Deployment, which the agent has judged so.
    fn judged(word: &str, own_rule: Option<&str>) -> Value {
        let stating =
            |type_, status| json!({"type": type_, "status": status, "observedGeneration": 1});
        let id = json!({"group": "apps", "resource": "deployments", "kind": "Deployment", "namespace": "n", "name": "web"});
        let verdict = json!({"type": health::CONDITION, "reason": word, "message": "Why.", "observedGeneration": 1});
        let configs = Vec::from_iter(own_rule.map(
            |type_| json!({"resourceIdentifier": id, "conditionRules": [{"condition": type_}]}),
        ));
        let conditions =
            [stating(APPLIED, "True"), stating(AVAILABLE, "True"), stating(PROGRESSING, "False")];
        let status = json!({"conditions": conditions, "resourceStatus": {"manifests": [{"resourceMeta": id, "conditions": [verdict]}]}});
        json!({"metadata": {"generation": 1}, "spec": {"manifestConfigs": configs}, "status": status})
    }

    #[test]
    fn the_agents_verdict_decides_unless_the_user_has_a_rule_for_that_object() {
        let failed = Report::Degraded { since: None, why: "Deployment n/web: Why.".into() };
        for (word, own_rule, expected) in [
            ("Healthy", None, Report::Healthy { since: None }),
            ("Progressing", None, Report::Progressing { since: None }),
            ("Unknown", None, Report::Progressing { since: None }),
            ("Failed", None, failed),
            ("Failed", Some(DEGRADED), Report::Progressing { since: None }),
            ("Failed", Some(PROGRESSING), Report::Healthy { since: None }),
        ] {
            assert_eq!(work_report(&judged(word, own_rule)), expected, "{word} {own_rule:?}");
        }
    }
}
