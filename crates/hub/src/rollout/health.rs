//! Condition rules that judge a workload by its own status, for a template that has none. They are
//! ordinary CEL rules, so that OCM's agent follows them too.

use towline_api::work::{
    ConditionRule, ConditionRuleType, ManifestConfig, ManifestWorkSpec, ResourceIdentifier,
};
use towline_control::Key;

pub(super) const PROGRESSING: &str = "Progressing";
pub(super) const DEGRADED: &str = "Degraded";

const IS_OBSERVED: &str =
    "object.?status.?observedGeneration.orValue(0) >= object.metadata.generation";
const REPLICAS: &str = "object.spec.?replicas.orValue(1)";

fn count(field: &str) -> String {
    format!("object.?status.?{field}.orValue(0)")
}

fn has_condition(test: &str) -> String {
    format!("object.?status.?conditions.orValue([]).exists(c, {test})")
}

/// The plural, when the workload is done, and when it has failed.
fn tests(group: &str, kind: &str) -> Option<(&'static str, String, Option<String>)> {
    let (available, updated) = (count("availableReplicas"), count("updatedReplicas"));
    let is_manual = "object.spec.?updateStrategy.?type.orValue('') == 'OnDelete'";
    let is_true = |type_| has_condition(&format!("c.type == '{type_}' && c.status == 'True'"));
    let phase = "object.?status.?phase.orValue('')";
    Some(match (group, kind) {
        ("apps", "Deployment") => {
            let is_stuck = has_condition(
                "c.?reason.orValue('') == 'ProgressDeadlineExceeded' || c.type == 'ReplicaFailure' && c.status == 'True'",
            );
            let is_done = format!(
                "{IS_OBSERVED} && {updated} >= {REPLICAS} && {} <= {updated} && {available} >= {updated}",
                count("replicas")
            );
            ("deployments", is_done, Some(format!("{IS_OBSERVED} && {is_stuck}")))
        }
        ("apps", "StatefulSet") => {
            let partition = "object.spec.?updateStrategy.?rollingUpdate.?partition.orValue(0)";
            (
                "statefulsets",
                format!(
                    "{IS_OBSERVED} && {available} >= {REPLICAS} && ({is_manual} || {updated} >= {REPLICAS} - {partition})"
                ),
                None,
            )
        }
        ("apps", "DaemonSet") => {
            let [desired, updated, available] =
                ["desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable"].map(count);
            (
                "daemonsets",
                format!(
                    "{IS_OBSERVED} && {available} >= {desired} && ({is_manual} || {updated} >= {desired})"
                ),
                None,
            )
        }
        ("apps", "ReplicaSet") => (
            "replicasets",
            format!("{IS_OBSERVED} && {available} >= {REPLICAS}"),
            Some(is_true("ReplicaFailure")),
        ),
        ("batch", "Job") => (
            "jobs",
            format!("object.spec.?suspend.orValue(false) || {}", is_true("Complete")),
            Some(is_true("Failed")),
        ),
        ("", "Pod") => (
            "pods",
            format!("{phase} == 'Succeeded' || {}", is_true("Ready")),
            Some(format!("{phase} == 'Failed'")),
        ),
        _ => return None,
    })
}

pub(super) fn has_progress_rule(spec: &ManifestWorkSpec) -> bool {
    spec.manifest_configs
        .iter()
        .flat_map(|config| &config.condition_rules)
        .any(|rule| rule.condition == PROGRESSING)
}

pub(super) fn with_rules(template: &ManifestWorkSpec) -> ManifestWorkSpec {
    if has_progress_rule(template) {
        return template.clone();
    }
    let config = |manifest: serde_json::Value| {
        let group = manifest["apiVersion"].as_str()?.split_once('/').map_or("", |(group, _)| group);
        let ((resource, is_done, has_failed), Key { namespace, name }) =
            (tests(group, manifest["kind"].as_str()?)?, Key::of_json(&manifest));
        let id =
            ResourceIdentifier { group: group.into(), resource: resource.into(), namespace, name };
        // Only the first entry with rules counts for an object, so ours goes first and repeats the user's.
        let own = template.manifest_configs.iter().find(|config| {
            config.resource_identifier.selects(&id) && !config.condition_rules.is_empty()
        });
        let mut rules = own.map(|config| config.condition_rules.clone()).unwrap_or_default();
        let has_failed = has_failed.filter(|_| rules.iter().all(|rule| rule.condition != DEGRADED));
        rules.push(rule(
            PROGRESSING,
            format!("!({is_done})"),
            "result ? 'Its pods are not all updated and available.' : 'It is done.'",
        ));
        let causes = "result ? object.status.?conditions.orValue([]).filter(c, has(c.message)).map(c, c.message).join(' ') : 'It has not failed.'";
        rules.extend(has_failed.map(|test| rule(DEGRADED, test, causes)));
        Some(ManifestConfig {
            resource_identifier: id,
            update_strategy: None,
            feedback_rules: Vec::new(),
            feedback_scrape_type: Default::default(),
            condition_rules: rules,
        })
    };
    let added =
        template.workload.manifests.iter().filter_map(|manifest| config(manifest.parse().ok()?));
    ManifestWorkSpec {
        manifest_configs: added.chain(template.manifest_configs.clone()).collect(),
        ..template.clone()
    }
}

fn rule(condition: &str, test: String, message: &str) -> ConditionRule {
    ConditionRule {
        condition: condition.into(),
        type_: ConditionRuleType::Cel,
        cel_expressions: vec![test],
        message: String::new(),
        message_expression: message.into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use towline_expression::cel::with_evaluator;

    use super::*;

    /// The conditions that are true.
    fn judged(api_version: &str, kind: &str, spec: Value, status: Value) -> String {
        let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a", "generation": 2}, "spec": spec});
        let spec = with_rules(
            &serde_json::from_value(json!({"workload": {"manifests": [object]}})).unwrap(),
        );
        if !status.is_null() {
            object["status"] = status;
        }
        let holding = with_evaluator(|evaluator| {
            evaluator.set("object", &object);
            let rules = spec.manifest_configs.iter().flat_map(|config| &config.condition_rules);
            let holds = |rule: &&ConditionRule| {
                let holds = evaluator.boolean(&rule.cel_expressions[0]).unwrap();
                evaluator.set("result", &holds.into());
                evaluator.text(&rule.message_expression).map(|_| holds).unwrap()
            };
            rules.filter(holds).map(|rule| &*rule.condition).collect::<Vec<_>>().join(" ")
        });
        holding.unwrap()
    }

    #[test]
    fn a_deployment_is_done_only_on_its_present_generation_with_no_old_pod() {
        let status = |generation, replicas| json!({"observedGeneration": generation, "replicas": replicas, "updatedReplicas": 2, "availableReplicas": 2});
        let stuck = |generation| json!({"observedGeneration": generation, "conditions": [{"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}]});
        for (status, conditions) in [
            (Value::Null, "Progressing"),
            (status(1, 2), "Progressing"),
            (status(2, 3), "Progressing"),
            (status(2, 2), ""),
            (stuck(1), "Progressing"),
            (stuck(2), "Progressing Degraded"),
        ] {
            assert_eq!(judged("apps/v1", "Deployment", json!({"replicas": 2}), status), conditions);
        }
    }

    #[test]
    fn each_other_workload_has_its_own_end() {
        let partitioned =
            json!({"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": 2}}});
        let with =
            |type_| json!({"conditions": [{"type": type_, "status": "True", "message": "m"}]});
        for (version, kind, spec, status, conditions) in [
            (
                "apps/v1",
                "StatefulSet",
                partitioned,
                json!({"observedGeneration": 2, "availableReplicas": 3, "updatedReplicas": 1}),
                "",
            ),
            (
                "apps/v1",
                "DaemonSet",
                json!({}),
                json!({"observedGeneration": 2, "desiredNumberScheduled": 2, "numberAvailable": 2}),
                "Progressing",
            ),
            (
                "apps/v1",
                "ReplicaSet",
                json!({}),
                json!({"observedGeneration": 2, "availableReplicas": 1}),
                "",
            ),
            ("batch/v1", "Job", json!({}), with("Complete"), ""),
            ("batch/v1", "Job", json!({}), with("Failed"), "Progressing Degraded"),
            ("v1", "Pod", json!({}), with("Ready"), ""),
            ("v1", "Pod", json!({}), json!({"phase": "Failed"}), "Progressing Degraded"),
            ("v1", "ConfigMap", json!({}), Value::Null, ""),
        ] {
            assert_eq!(judged(version, kind, spec, status), conditions, "{kind}");
        }
    }
}
