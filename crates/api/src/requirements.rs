//! What one replica needs of a node, in the form of a binding's `replicaRequirements`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Amount, Freeform, Quantity, capacity::Capacity, is_default, json::items};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Requirements {
    #[serde(skip_serializing_if = "is_default")]
    pub resource_request: BTreeMap<String, Quantity>,
    /// Karmada has no such field. Only quotas read it.
    #[serde(skip_serializing_if = "is_default")]
    pub resource_limits: BTreeMap<String, Quantity>,
    #[serde(skip_serializing_if = "is_default")]
    pub node_claim: NodeClaim,
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: String,
    #[serde(skip_serializing_if = "is_default")]
    pub priority_class_name: String,
}

/// Which nodes a pod may run on. Each field is as in a pod's spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct NodeClaim {
    #[serde(skip_serializing_if = "is_default")]
    pub node_selector: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub tolerations: Vec<Value>,
    /// The required node affinity.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub hard_node_affinity: Value,
}

impl Requirements {
    pub fn of_pod(spec: &Value) -> Self {
        let affinity = &spec["affinity"]["nodeAffinity"];
        let node_claim = NodeClaim {
            node_selector: Deserialize::deserialize(&spec["nodeSelector"]).unwrap_or_default(),
            tolerations: items(&spec["tolerations"]).to_vec(),
            hard_node_affinity: affinity["requiredDuringSchedulingIgnoredDuringExecution"].clone(),
        };
        Self {
            resource_request: quantities(&Capacity::of_pod(spec)),
            resource_limits: quantities(&Capacity::limits_of_pod(spec)),
            node_claim,
            ..Self::default()
        }
    }

    /// Anything that cannot be read counts as no requirement.
    pub fn stored(stored: Option<&Freeform>) -> Self {
        stored.and_then(|stored| stored.read().ok()).unwrap_or_default()
    }

    /// Returns `None` if it requires nothing.
    pub fn to_stored(&self) -> Option<Freeform> {
        (!is_default(self)).then(|| Freeform::of(self))
    }

    /// It includes one of the resource `pods`, unless it states their number.
    pub fn requests(&self) -> Capacity {
        let mut requests = Capacity::from_quantities(&self.resource_request);
        requests.raise_to(&Capacity::from_claim("pods=1"));
        requests
    }

    /// A limit is never below the request.
    pub fn limits(&self) -> Capacity {
        let mut limits = Capacity::from_quantities(&self.resource_limits);
        limits.raise_to(&self.requests());
        limits
    }

    /// The resource whose request is no quantity, if there is one.
    pub fn malformed_request(&self) -> Option<&str> {
        let mut requests = self.resource_request.iter();
        let (name, _) = requests.find(|(_, it)| it.to_string().parse::<Amount>().is_err())?;
        Some(name)
    }

    /// Those of all the components' replicas together.
    pub fn of_components(components: &[Component]) -> Self {
        let mut requests = Capacity::default();
        for component in components {
            requests.add(&component.replica_requirements.requests().times(component.replicas));
        }
        let resource_request =
            requests.quantities().map(|(name, amount)| (name.to_owned(), Quantity::Text(amount)));
        Self { resource_request: resource_request.collect(), ..Self::default() }
    }
}

fn quantities(capacity: &Capacity) -> BTreeMap<String, Quantity> {
    let all = capacity.quantities().filter(|(name, _)| *name != "pods");
    all.map(|(name, amount)| (name.to_owned(), Quantity::Text(amount))).collect()
}

/// One of several kinds of pod in an object, such as a job's driver or its workers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Component {
    pub name: String,
    pub replicas: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub replica_requirements: Requirements,
}
