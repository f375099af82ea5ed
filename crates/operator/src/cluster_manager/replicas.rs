//! Two hub pods where there are two nodes for them, and else one.

use std::collections::BTreeMap;

use serde_json::Value;
use towline_api::operator::{NodePlacement, PodToleration};
use towline_control::json;

/// What decides whether a pod may ever run on a node.
#[derive(PartialEq)]
pub(super) struct NodeOutline {
    labels: BTreeMap<String, String>,
    /// Key, value and effect.
    taints: Vec<[String; 3]>,
}

impl NodeOutline {
    pub(super) fn of(mut node: Value) -> Option<Self> {
        let taint = |taint: &Value| {
            ["key", "value", "effect"]
                .map(|field| taint[field].as_str().unwrap_or_default().to_owned())
        };
        // Kubernetes' own come and go with a drain or an outage, when a second pod matters most.
        let is_lasting = |[key, _, effect]: &[String; 3]| {
            !key.starts_with("node.kubernetes.io/") && effect != "PreferNoSchedule"
        };
        Some(Self {
            taints: json::items(&node["spec"]["taints"])
                .iter()
                .map(taint)
                .filter(is_lasting)
                .collect(),
            labels: serde_json::from_value(node["metadata"]["labels"].take()).unwrap_or_default(),
        })
    }

    fn fits(&self, placement: &NodePlacement) -> bool {
        let tolerates = |toleration: &PodToleration, [key, value, effect]: &[String; 3]| {
            ["", key].contains(&&*toleration.key)
                && ["", effect].contains(&&*toleration.effect)
                && (toleration.operator == "Exists" || toleration.value == *value)
        };
        placement.node_selector.iter().all(|(key, value)| self.labels.get(key) == Some(value))
            && self
                .taints
                .iter()
                .all(|taint| placement.tolerations.iter().any(|t| tolerates(t, taint)))
    }
}

pub(super) fn count<'a>(
    nodes: impl Iterator<Item = &'a NodeOutline>,
    placement: &NodePlacement,
) -> i32 {
    if nodes.filter(|node| node.fits(placement)).nth(1).is_some() { 2 } else { 1 }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_nodes_that_the_pods_may_use_count() {
        let node = |zone, taint: Option<&str>| {
            let taints: Vec<_> =
                taint.iter().map(|key| json!({"key": key, "effect": "NoSchedule"})).collect();
            NodeOutline::of(
                json!({"metadata": {"labels": {"zone": zone}}, "spec": {"taints": taints}}),
            )
            .unwrap()
        };
        let replicas = |second, placement| {
            count([node("a", None), second].iter(), &serde_json::from_value(placement).unwrap())
        };
        assert_eq!(replicas(node("b", None), json!({})), 2);
        assert_eq!(replicas(node("b", None), json!({"nodeSelector": {"zone": "a"}})), 1);
        assert_eq!(replicas(node("a", Some("gpu")), json!({})), 1);
        assert_eq!(
            replicas(node("a", Some("gpu")), json!({"tolerations": [{"operator": "Exists"}]})),
            2
        );
        assert_eq!(replicas(node("a", Some("node.kubernetes.io/unschedulable")), json!({})), 2);
    }
}
