//! Finds bindings that make no progress, and policies, autoscalers and the like that don't work.

use jiff::Timestamp;

use super::{
    propagation_problem::Problem,
    snapshot::Snapshot,
    tone::Tone,
    trouble::{Subject, Trouble, is_overdue},
};

pub(super) fn find(snapshot: &Snapshot, now: Timestamp) -> Vec<Trouble> {
    let problems = snapshot.propagation.iter().filter_map(|it| it.problem.as_ref());
    let lasting = problems.filter(|problem| problem.is_trouble(now));
    lasting.map(|problem| to_trouble(problem, snapshot)).collect()
}

impl Problem {
    pub(crate) fn is_trouble(&self, now: Timestamp) -> bool {
        !self.may_be_transient || is_overdue(self.since, now)
    }
}

fn to_trouble(problem: &Problem, snapshot: &Snapshot) -> Trouble {
    let advice = problem.command(snapshot.lacks_works);
    // A trouble of the hub would be shown with every cluster, and these concern none in particular.
    let subject = match &problem.binding {
        Some(key) => Subject::Binding(key.to_string()),
        None => Subject::Clusters(Vec::new()),
    };
    let text = problem.text.clone();
    Trouble { severity: Tone::Warning, since: problem.since, text, advice, subject }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{Value, json};
    use towline_api::{
        autoscaling::{SCALING_DISABLED, SCALING_LIMITED},
        binding::{EVICTION_HELD, NOT_INTERPRETED, SCHEDULED, SCRIPT_FAILED},
    };

    use super::{super::propagated::Propagated, *};

    /// Each condition is a type, a status and a reason, which is also its message.
    fn stating(conditions: &[(&str, &str, &str)]) -> Value {
        let stored = conditions.iter().map(|(type_, status, reason)| {
            json!({"type": type_, "status": status, "reason": reason, "message": reason, "lastTransitionTime": Timestamp::UNIX_EPOCH.to_string()})
        });
        json!({"metadata": {"namespace": "site", "name": "it"}, "status": {"conditions": stored.collect::<Value>()}})
    }

    fn shown(object: Option<Propagated>, age_in_seconds: i64) -> Option<Trouble> {
        let propagation = Vec::from_iter(object.map(Arc::new));
        let snapshot = Snapshot { propagation, ..Snapshot::default() };
        find(&snapshot, Timestamp::from_second(age_in_seconds).unwrap()).pop()
    }

    #[test]
    fn a_failed_script_shows_at_once_and_a_held_failover_when_it_lasts() {
        let held = (EVICTION_HELD, "True", "Waiting");
        let failed = (NOT_INTERPRETED, "True", SCRIPT_FAILED);
        for (conditions, age, expected) in [
            (&[(SCHEDULED, "True", "Success")][..], 99, None),
            (&[(NOT_INTERPRETED, "True", "AgentRunsNoScripts")], 99, None),
            (&[held], 1, None),
            (&[held], 99, Some("Binding site/it has not failed over: Waiting")),
            (&[held, failed], 1, Some("Binding site/it: ScriptFailed")),
        ] {
            let problem = Propagated::of_binding(stating(conditions));
            assert_eq!(shown(problem, age).map(|it| it.text).as_deref(), expected);
        }
    }

    #[test]
    fn an_autoscaler_within_its_bounds_or_at_zero_is_no_trouble() {
        for (condition, expected) in [
            ((SCALING_LIMITED, "False", "DesiredWithinRange"), None),
            (("ScalingActive", "False", SCALING_DISABLED), None),
            (("ScalingActive", "False", "NoMetric"), Some("FederatedHPA site/it: NoMetric")),
        ] {
            let mut autoscaler = stating(&[condition]);
            autoscaler["kind"] = "FederatedHPA".into();
            let problem = Propagated::of_resource(autoscaler);
            assert_eq!(shown(problem, 99).map(|it| it.text).as_deref(), expected);
        }
    }

    #[test]
    fn the_advice_names_the_bound_object_as_one_word_of_a_shell() {
        let mut binding = stating(&[(SCHEDULED, "False", "NoClusterFit")]);
        binding["spec"]["resource"] =
            json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "name": "a $(b)"});
        let problem = Propagated::of_binding(binding);
        assert_eq!(
            shown(problem, 0).unwrap().advice,
            "towline explain 'role.rbac.authorization.k8s.io/a $(b)' -n site"
        );
    }
}
