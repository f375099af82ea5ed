//! What pods ask for, and what a cluster has free.

use std::{collections::BTreeMap, fmt};

use serde_json::Value;

use crate::{Amount, Quantity, json::items};

const MAX_CLAIM_CHARS: usize = 1024;

/// On a ManagedCluster: since when the hub wants [`FREE_CLAIM`], which costs a watch on pods.
pub const WANTED_ANNOTATION: &str = "towline.dev/report-free";
/// Its value reads as `cpu=3500m,pods=100`.
pub const FREE_CLAIM: &str = "towline.dev/free";

/// An amount of each resource, such as CPU and memory, in thousandths. Only amounts above zero are
/// kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Capacity(BTreeMap<String, i128>);

impl Capacity {
    /// From a map of quantities.
    pub fn of(quantities: &Value) -> Self {
        let amount = |given: &Value| {
            given.as_str().map_or_else(|| given.to_string().parse(), str::parse::<Amount>).ok()
        };
        let entries = quantities.as_object().into_iter().flatten();
        entries.filter_map(|(name, given)| Some((&**name, amount(given)?))).collect()
    }

    pub fn from_claim(claim: &str) -> Self {
        let pairs = claim.split(',').filter_map(|pair| pair.split_once('='));
        pairs.filter_map(|(name, amount)| Some((name, amount.parse().ok()?))).collect()
    }

    /// What a pod requests, as kube-scheduler counts it. That includes one of the resource `pods`.
    pub fn of_pod(spec: &Value) -> Self {
        Self::sum_over_pod(spec, "requests")
    }

    /// The same for a pod's limits.
    pub fn limits_of_pod(spec: &Value) -> Self {
        Self::sum_over_pod(spec, "limits")
    }

    pub fn from_quantities(quantities: &BTreeMap<String, Quantity>) -> Self {
        let amounts = quantities.iter();
        amounts.filter_map(|(name, it)| Some((&**name, it.to_string().parse().ok()?))).collect()
    }

    fn sum_over_pod(spec: &Value, field: &str) -> Self {
        // Sidecars keep running beside the init containers that follow them, and beside the others.
        let mut running = Self::default();
        let mut peak = Self::default();
        for container in items(&spec["initContainers"]) {
            let mut with_sidecars = Self::of_container(container, field);
            with_sidecars.add(&running);
            peak.raise_to(&with_sidecars);
            if container["restartPolicy"] == "Always" {
                running = with_sidecars;
            }
        }
        for container in items(&spec["containers"]) {
            running.add(&Self::of_container(container, field));
        }
        running.raise_to(&peak);
        running.raise_to(&Self::of(&spec["resources"][field]));
        running.add(&Self::of(&spec["overhead"]));
        running.0.insert("pods".into(), 1000);
        running
    }

    /// A limit stands in for a missing request.
    fn of_container(container: &Value, field: &str) -> Self {
        let resources = &container["resources"];
        let mut requests = resources["limits"].as_object().cloned().unwrap_or_default();
        requests.extend(resources[field].as_object().cloned().unwrap_or_default());
        Self::of(&requests.into())
    }

    pub fn add(&mut self, other: &Self) {
        self.combine(other, i128::saturating_add);
    }

    pub fn take(&mut self, other: &Self) {
        self.combine(other, i128::saturating_sub);
    }

    pub fn raise_to(&mut self, other: &Self) {
        self.combine(other, i128::max);
    }

    /// Keeps the smaller amount of each resource.
    pub fn lower_to(&mut self, other: &Self) {
        self.0.retain(|name, _| other.0.contains_key(name));
        self.combine(other, i128::min);
    }

    pub fn times(&self, count: u32) -> Self {
        let mut product = self.clone();
        product.combine(&self.clone(), |own, _| own.saturating_mul(count.into()));
        product
    }

    /// The amount of one resource, in thousandths.
    pub fn millis(&self, name: &str) -> i128 {
        self.0.get(name).copied().unwrap_or(0)
    }

    fn combine(&mut self, other: &Self, operation: impl Fn(i128, i128) -> i128) {
        for (name, amount) in &other.0 {
            match self.0.get_mut(name) {
                Some(own) => *own = operation(*own, *amount),
                None => _ = self.0.insert(name.clone(), operation(0, *amount)),
            }
        }
        self.0.retain(|_, amount| *amount > 0);
    }

    /// How many times `request` fits.
    pub fn fits(&self, request: &Self) -> u32 {
        let times =
            request.0.iter().map(|(name, amount)| self.0.get(name).map_or(0, |free| free / amount));
        times.min().map_or(0, |times| times.try_into().unwrap_or(u32::MAX))
    }

    pub fn quantities(&self) -> impl Iterator<Item = (&str, String)> {
        let text = |millis: i128| {
            if millis % 1000 == 0 { (millis / 1000).to_string() } else { format!("{millis}m") }
        };
        self.0.iter().map(move |(name, millis)| (&**name, text(*millis)))
    }
}

impl<'a> FromIterator<(&'a str, Amount)> for Capacity {
    fn from_iter<I: IntoIterator<Item = (&'a str, Amount)>>(amounts: I) -> Self {
        let millis = amounts.into_iter().map(|(name, amount)| (name.to_owned(), amount.millis()));
        Self(millis.filter(|(_, millis)| *millis > 0).collect())
    }
}

/// Prints the value of a claim. That may be neither empty nor too long, so the longest names may be
/// left out.
impl fmt::Display for Capacity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut pairs: Vec<_> = self.quantities().collect();
        pairs.sort_by_key(|(name, _)| name.len());
        let mut length = 0;
        let mut kept = Vec::new();
        for (name, amount) in pairs {
            let pair = format!("{name}={amount}");
            length += pair.len() + ",".len();
            if length > MAX_CLAIM_CHARS {
                break;
            }
            kept.push(pair);
        }
        if kept.is_empty() {
            return f.write_str("pods=0");
        }
        f.write_str(&kept.join(","))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_asks_for_its_containers_or_its_largest_init_step() {
        let asking = |field: &str, cpu: &str| json!({"resources": {field: {"cpu": cpu}}});
        let mut sidecar = asking("requests", "100m");
        sidecar["restartPolicy"] = "Always".into();
        let pod = |init| json!({"initContainers": [sidecar, asking("requests", init)], "containers": [asking("limits", "1"), asking("requests", "250m")], "overhead": {"memory": "1Ki"}});
        assert_eq!(Capacity::of_pod(&pod("1")).to_string(), "cpu=1350m,pods=1,memory=1024");
        assert_eq!(Capacity::of_pod(&pod("2")).to_string(), "cpu=2100m,pods=1,memory=1024");
        let fits = |claim| Capacity::from_claim(claim).fits(&Capacity::of_pod(&pod("1")));
        assert_eq!(
            [
                fits("cpu=4,pods=9,memory=1Mi"),
                fits("cpu=40,pods=9,memory=1Mi"),
                fits("cpu=4,pods=9")
            ],
            [2, 9, 0]
        );
    }
}
