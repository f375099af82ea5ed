//! The taints that a cluster should have by the policies.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use towline_api::{
    cluster::{
        AVAILABLE, ManagedCluster, Taint, TaintEffect, UNAVAILABLE_TAINT, UNREACHABLE_TAINT,
    },
    names,
    taint_policy::{
        AddedTaint, ClusterTaintPolicy, ConditionMatch, Effect, MatchOperator,
        POLICY_TAINTS_ANNOTATION, PolicyTaint,
    },
};
use towline_schedule::propagation::{Member, check_affinity};

/// What one policy says of one cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::propagation) enum Verdict {
    NotTargeted,
    Add,
    Remove,
    /// Neither list matches, or the policy has a mistake.
    Keep,
}

pub(in crate::propagation) fn problems(policy: &ClusterTaintPolicy) -> Vec<String> {
    let spec = &policy.spec;
    let of_taint = |taint: &PolicyTaint| {
        let key = &taint.key;
        if !names::is_qualified_name(key) {
            Some(format!("{key:?} cannot be a taint's key"))
        } else if !taint.value.is_empty() && !names::is_label_value(&taint.value) {
            Some(format!("{:?} cannot be a taint's value", taint.value))
        } else {
            [UNAVAILABLE_TAINT, UNREACHABLE_TAINT]
                .contains(&&**key)
                .then(|| format!("the taint {key} is the hub's own; use another key"))
        }
    };
    let of_target =
        check_affinity(&spec.target_clusters).err().map(|why| format!("targetClusters: {why}"));
    of_target.into_iter().chain(spec.taints.iter().filter_map(of_taint)).collect()
}

/// The type under which a ManagedCluster has the condition that a policy names.
pub(in crate::propagation) fn stored_type(type_: &str) -> &str {
    if type_ == "Ready" { AVAILABLE } else { type_ }
}

pub(in crate::propagation) fn verdict(
    policy: &ClusterTaintPolicy,
    cluster: &ManagedCluster,
) -> Verdict {
    let conditions = cluster.conditions();
    let holds = |test: &ConditionMatch| {
        let type_ = stored_type(&test.condition_type);
        let is_listed = conditions.status(type_).map(|status| test.status_values.contains(&status));
        is_listed == Some(test.operator == MatchOperator::In)
    };
    let matches = |tests: &[ConditionMatch]| !tests.is_empty() && tests.iter().all(holds);
    if !problems(policy).is_empty() {
        Verdict::Keep
    } else if !Member::of(cluster).matches(&policy.spec.target_clusters) {
        Verdict::NotTargeted
    } else if matches(&policy.spec.remove_on_conditions) {
        Verdict::Remove
    } else if matches(&policy.spec.add_on_conditions) {
        Verdict::Add
    } else {
        Verdict::Keep
    }
}

/// In an outage, a cluster gets no taint that evicts. Its tolerations then start when that is over.
pub(super) fn desired(
    cluster: &ManagedCluster,
    policies: &[Arc<ClusterTaintPolicy>],
    is_in_outage: bool,
    now: Timestamp,
) -> ManagedCluster {
    let before = AddedTaint::all_on(cluster);
    let mut policies: Vec<_> = policies.iter().map(|it| (&**it, verdict(it, cluster))).collect();
    policies.sort_by_key(|(policy, _)| (policy.creation_timestamp(), &policy.metadata.name));
    let is_same = |added: &AddedTaint, taint: &PolicyTaint| {
        added.key == taint.key && added.effect == taint.effect
    };

    let mut added = before.clone();
    added.retain(|added| {
        policies.iter().any(|(policy, verdict)| {
            let is_listed = policy.spec.taints.iter().any(|taint| is_same(added, taint));
            policy.name_any() == added.policy && *verdict != Verdict::NotTargeted && is_listed
        })
    });
    for added in &mut added {
        added.was_present &= cluster.spec.taints.iter().any(|taint| taint.key == added.key);
    }
    let mut desired = cluster.clone();
    let is_someone_elses = |key: &str| {
        cluster.spec.taints.iter().any(|taint| taint.key == key)
            && before.iter().all(|added| added.key != key || added.was_present)
    };
    for (policy, verdict) in &policies {
        for taint in &policy.spec.taints {
            let is_held = is_in_outage && taint.effect == Effect::NoExecute;
            let earlier = before.iter().find(|added| is_same(added, taint));
            if *verdict == Verdict::Remove {
                added.retain(|added| !is_same(added, taint));
            } else if added.iter().any(|it| is_same(it, taint)) {
                // Someone may have replaced the cluster's list of taints.
                add_if_absent(&mut desired.spec.taints, taint, now);
            } else if *verdict == Verdict::Add && !is_held {
                added.push(AddedTaint {
                    key: taint.key.clone(),
                    effect: taint.effect,
                    policy: policy.name_any(),
                    time_added: earlier.map_or(now.into(), |earlier| earlier.time_added.clone()),
                    was_present: is_someone_elses(&taint.key),
                });
                add_if_absent(&mut desired.spec.taints, taint, now);
            }
        }
    }
    desired
        .spec
        .taints
        .retain(|taint| is_someone_elses(&taint.key) || added.iter().any(|it| it.key == taint.key));
    if !added.is_empty() {
        desired.annotations_mut().insert(POLICY_TAINTS_ANNOTATION.into(), json!(added).to_string());
    } else if let Some(annotations) = &mut desired.metadata.annotations {
        annotations.remove(POLICY_TAINTS_ANNOTATION);
    }
    desired
}

/// With this effect, Placements keep the cluster if they have it.
fn add_if_absent(taints: &mut Vec<Taint>, new: &PolicyTaint, now: Timestamp) {
    if taints.iter().all(|taint| taint.key != new.key) {
        taints.push(Taint {
            key: new.key.clone(),
            value: new.value.clone(),
            effect: TaintEffect::NoSelectIfNew,
            time_added: Some(now.into()),
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value};

    use super::*;

    fn policy(name: &str, add: &[&str], remove: &[&str], target: Value) -> Arc<ClusterTaintPolicy> {
        let when = |values: &[&str]| json!([{"conditionType": "Ready", "operator": "In", "statusValues": values}]);
        let taints = json!([{"key": "down", "effect": "NoExecute"}]);
        let spec = json!({"targetClusters": target, "addOnConditions": when(add), "removeOnConditions": when(remove), "taints": taints});
        Arc::new(from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap())
    }

    /// Returns how many taints the spec has, and how many of them are a policy's.
    fn step(
        cluster: &mut ManagedCluster,
        ready: &str,
        policies: &[Arc<ClusterTaintPolicy>],
        is_in_outage: bool,
    ) -> [usize; 2] {
        let condition = json!({"type": AVAILABLE, "status": ready, "reason": "R", "message": "", "lastTransitionTime": ""});
        cluster.status = from_value(json!({"conditions": [condition]})).unwrap();
        *cluster = desired(cluster, policies, is_in_outage, Timestamp::UNIX_EPOCH);
        assert_eq!(desired(cluster, policies, is_in_outage, Timestamp::MAX), *cluster);
        [cluster.spec.taints.len(), AddedTaint::all_on(cluster).len()]
    }

    #[test]
    fn a_taint_follows_the_conditions_and_goes_with_its_policy() {
        let usual = [policy("a", &["False"], &["True"], json!({}))];
        let narrowed = [policy("a", &["False"], &["True"], json!({"clusterNames": ["other"]}))];
        let mistaken = [policy(
            "a",
            &["False"],
            &["True"],
            json!({"fieldSelector": {"matchExpressions": [{"key": "x", "operator": "In"}]}}),
        )];
        let overruled = [usual[0].clone(), policy("b", &[], &["False"], json!({}))];
        let mut cluster = ManagedCluster::default();
        for (case, ready, policies, is_in_outage, expected) in [
            ("neither list matches", "Unknown", &usual[..], false, 0),
            ("in an outage", "False", &usual, true, 0),
            ("added", "False", &usual, false, 1),
            ("kept", "Unknown", &usual, false, 1),
            ("kept on doubt", "True", &mistaken, false, 1),
            ("removed", "True", &usual, false, 0),
            ("a newer policy removes it", "False", &overruled, false, 0),
            ("added again", "False", &usual, false, 1),
            ("no longer targeted", "False", &narrowed, false, 0),
            ("and again", "False", &usual, false, 1),
            ("the policy is gone", "False", &[], false, 0),
        ] {
            assert_eq!(step(&mut cluster, ready, policies, is_in_outage), [expected; 2], "{case}");
        }
        assert_eq!(step(&mut cluster, "False", &usual, false), [1, 1]);
        cluster.spec.taints.clear();
        assert_eq!(step(&mut cluster, "False", &usual, false), [1, 1], "it is restored");
        assert_eq!(step(&mut cluster, "True", &usual, false), [0, 0]);
        cluster.spec.taints = from_value(json!([{"key": "down", "effect": "NoSelect"}])).unwrap();
        assert_eq!(step(&mut cluster, "False", &usual, false), [1, 1]);
        assert_eq!(step(&mut cluster, "True", &usual, false), [1, 0], "a person's taint stays");
    }
}
