//! Karmada's taints, and the ManagedCluster's taints and annotation that stand for them.

use std::collections::BTreeSet;

use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use towline_api::{
    Time,
    cluster::{ManagedCluster, Taint, TaintEffect},
    names,
    propagation::NO_EXECUTE_ANNOTATION,
    taint_policy::{self, AddedTaint},
};
use towline_schedule::propagation::KARMADA_TAINT_KEYS;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterTaint {
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: Effect,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Effect {
    NoSchedule,
    NoExecute,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum TaintError {
    #[error("spec.taints: {0:?} is not a valid key, or its value is not a valid label value")]
    Malformed(String),
    #[error(
        "spec.taints: {0} is listed in the annotation {NO_EXECUTE_ANNOTATION}, so it would evict workloads; remove it there, or use NoExecute"
    )]
    WouldEvict(String),
}

impl ClusterTaint {
    /// Whether it says that the cluster is down. The hub adds and removes those itself.
    pub fn says_down(&self) -> bool {
        KARMADA_TAINT_KEYS.iter().any(|(_, karmadas)| *karmadas == self.key)
    }
}

/// Karmada's key for a taint that the hub has set.
fn alias(taint: &Taint) -> Option<&'static str> {
    let is_as_hub_sets_it = taint.effect == TaintEffect::NoSelect && taint.value.is_empty();
    let keys = KARMADA_TAINT_KEYS.into_iter().find(|(own, _)| *own == taint.key);
    keys.filter(|_| is_as_hub_sets_it).map(|(_, karmadas)| karmadas)
}

fn shown_key(taint: &Taint) -> &str {
    alias(taint).unwrap_or(&taint.key)
}

/// Karmada has no such effect.
fn is_hidden(taint: &Taint) -> bool {
    taint.effect == TaintEffect::PreferNoSelect
}

fn evicting_keys(cluster: &ManagedCluster) -> BTreeSet<String> {
    let listed = cluster.annotations().get(NO_EXECUTE_ANNOTATION).map_or("", String::as_str);
    listed.split(',').map(str::trim).filter(|key| !key.is_empty()).map(str::to_owned).collect()
}

fn evicting_by_policy(cluster: &ManagedCluster) -> BTreeSet<String> {
    let added = AddedTaint::all_on(cluster).into_iter();
    added.filter(|it| it.effect == taint_policy::Effect::NoExecute).map(|it| it.key).collect()
}

fn evicts(taint: &Taint, keys: &BTreeSet<String>) -> bool {
    keys.contains(&taint.key) || keys.contains(shown_key(taint))
}

pub(super) fn of(cluster: &ManagedCluster) -> Vec<ClusterTaint> {
    let mut keys = evicting_keys(cluster);
    keys.extend(evicting_by_policy(cluster));
    let show = |taint: &Taint| ClusterTaint {
        key: shown_key(taint).to_owned(),
        value: taint.value.clone(),
        effect: if evicts(taint, &keys) { Effect::NoExecute } else { Effect::NoSchedule },
        time_added: taint.time_added.clone(),
    };
    cluster.spec.taints.iter().filter(|taint| !is_hidden(taint)).map(show).collect()
}

/// Changes the cluster so that it shows `wanted`. A taint that stays keeps its own effect and time,
/// and those that the hub has set always stay.
pub(super) fn set_taints(
    cluster: &mut ManagedCluster,
    wanted: &[ClusterTaint],
) -> Result<(), TaintError> {
    let old_keys = evicting_keys(cluster);
    let mut keys = old_keys.clone();
    let by_policy = evicting_by_policy(cluster);
    let is_wanted = |taint: &Taint, effect: Option<Effect>| {
        wanted.iter().any(|it| {
            it.key == shown_key(taint)
                && it.value == taint.value
                && effect.is_none_or(|effect| it.effect == effect)
        })
    };
    let old = std::mem::take(&mut cluster.spec.taints);
    let mut taints = Vec::new();
    for taint in &old {
        let stays = is_hidden(taint) || alias(taint).is_some() || is_wanted(taint, None);
        let stops_evicting = !is_hidden(taint) && !is_wanted(taint, Some(Effect::NoExecute));
        // Leaving out one of the hub's own taints changes nothing, so it keeps its key too.
        if stops_evicting && (alias(taint).is_none() || is_wanted(taint, None)) {
            keys.retain(|key| *key != taint.key && key != shown_key(taint));
        }
        if stays {
            taints.push(taint.clone());
        }
    }
    // NoExecute comes first, so that it wins where a key is given with both effects.
    let (evicting, others): (Vec<_>, Vec<_>) =
        wanted.iter().partition(|it| it.effect == Effect::NoExecute);
    for taint in evicting.into_iter().chain(others) {
        let is_same =
            |it: &&Taint| !is_hidden(it) && shown_key(it) == taint.key && it.value == taint.value;
        let present = taints.iter().find(is_same);
        if taint.effect == Effect::NoExecute
            && !present.is_some_and(|it| evicts(it, &keys) || evicts(it, &by_policy))
        {
            keys.insert(taint.key.clone());
        }
        if present.is_none() {
            taints.push(new_taint(taint, &keys)?);
        }
    }
    cluster.spec.taints = taints;
    if keys.is_empty() && !old_keys.is_empty() {
        cluster.annotations_mut().remove(NO_EXECUTE_ANNOTATION);
    } else if keys != old_keys {
        cluster
            .annotations_mut()
            .insert(NO_EXECUTE_ANNOTATION.into(), Vec::from_iter(keys).join(","));
    }
    Ok(())
}

/// Gives the cluster these taints, besides those that it has.
pub fn add_taints(cluster: &mut ManagedCluster, more: &[ClusterTaint]) -> Result<(), TaintError> {
    let wanted = [&*of(cluster), more].concat();
    set_taints(cluster, &wanted)
}

fn new_taint(wanted: &ClusterTaint, evicting_keys: &BTreeSet<String>) -> Result<Taint, TaintError> {
    let ClusterTaint { key, value, effect, .. } = wanted.clone();
    if !names::is_qualified_name(&key) || !names::is_label_value(&value) {
        return Err(TaintError::Malformed(key));
    }
    let effect = match effect {
        Effect::NoSchedule if evicting_keys.contains(&key) => {
            return Err(TaintError::WouldEvict(key));
        }
        // With `NoSelect`, a cordon would take the cluster out of every Placement, and its workloads with it.
        Effect::NoSchedule => TaintEffect::NoSelectIfNew,
        Effect::NoExecute => TaintEffect::NoSelect,
    };
    Ok(Taint { key, value, effect, time_added: None })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const DOWN: &str = "cluster.open-cluster-management.io/unreachable";
    const DOWN_IN_KARMADA: &str = "cluster.karmada.io/unreachable";

    type Pairs<'a> = &'a [(&'a str, &'a str)];

    fn list(pairs: Pairs<'_>) -> Value {
        pairs.iter().map(|(key, effect)| json!({ "key": key, "effect": effect })).collect()
    }

    fn cluster(taints: Pairs<'_>, evicting: &str) -> ManagedCluster {
        let annotations = if evicting.is_empty() {
            json!({})
        } else {
            json!({ NO_EXECUTE_ANNOTATION: evicting })
        };
        let object = json!({ "metadata": { "annotations": annotations }, "spec": { "taints": list(taints) } });
        serde_json::from_value(object).unwrap()
    }

    #[test]
    fn taints_are_written_back_so_that_a_cordon_moves_nothing() {
        let cases: [(_, Pairs<'_>, _); 9] = [
            (cluster(&[], ""), &[("a", "NoSchedule")], Ok(cluster(&[("a", "NoSelectIfNew")], ""))),
            (cluster(&[], ""), &[("a", "NoExecute")], Ok(cluster(&[("a", "NoSelect")], "a"))),
            (
                cluster(&[], ""),
                &[("a", "NoSchedule"), ("a", "NoExecute")],
                Ok(cluster(&[("a", "NoSelect")], "a")),
            ),
            (cluster(&[("a", "NoSelect")], "a,b"), &[], Ok(cluster(&[], "b"))),
            (
                cluster(&[("a", "NoSelect")], "a"),
                &[("a", "NoSchedule")],
                Ok(cluster(&[("a", "NoSelect")], "")),
            ),
            (
                cluster(&[("a", "PreferNoSelect"), (DOWN, "NoSelect")], DOWN),
                &[],
                Ok(cluster(&[("a", "PreferNoSelect"), (DOWN, "NoSelect")], DOWN)),
            ),
            (
                cluster(&[(DOWN, "NoSelect")], ""),
                &[(DOWN_IN_KARMADA, "NoExecute")],
                Ok(cluster(&[(DOWN, "NoSelect")], DOWN_IN_KARMADA)),
            ),
            (cluster(&[], "a"), &[("a", "NoSchedule")], Err(TaintError::WouldEvict("a".into()))),
            (cluster(&[], ""), &[("a,b", "NoExecute")], Err(TaintError::Malformed("a,b".into()))),
        ];
        for (mut cluster, wanted, expected) in cases {
            let wanted: Vec<_> = serde_json::from_value(list(wanted)).unwrap();
            assert_eq!(set_taints(&mut cluster, &wanted).map(|()| cluster), expected, "{wanted:?}");
        }
    }

    #[test]
    fn writing_back_what_was_read_changes_nothing() {
        let taints = [
            ("a", "NoSelect"),
            ("b", "NoSelectIfNew"),
            ("c", "PreferNoSelect"),
            (DOWN, "NoSelect"),
        ];
        for evicting in ["", "b, c, later", DOWN, DOWN_IN_KARMADA] {
            let original = cluster(&taints, evicting);
            let mut written = original.clone();
            set_taints(&mut written, &of(&original)).unwrap();
            assert_eq!(written, original);
        }
        let shown = of(&cluster(&taints, "b"));
        let expected = [("a", "NoSchedule"), ("b", "NoExecute"), (DOWN_IN_KARMADA, "NoSchedule")];
        assert_eq!(json!(shown), list(&expected));
    }
}
