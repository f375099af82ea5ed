//! What pods ask for, and what a cluster has free.

use std::{collections::BTreeMap, fmt};

use serde_json::Value;

use crate::Amount;

/// On a ManagedCluster: since when the hub wants [`FREE_CLAIM`], which costs a watch on pods.
pub const WANTED_ANNOTATION: &str = "towline.dev/report-free";
/// Its value reads as `cpu=3500m,pods=100`.
pub const FREE_CLAIM: &str = "towline.dev/free";

/// Amounts above zero, in thousandths, by resource.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Room(BTreeMap<String, i128>);

impl Room {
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

    /// As kube-scheduler counts it, with one `pods`. A limit stands in for a missing request.
    pub fn of_pod(spec: &Value) -> Self {
        let asked = |holder: &Value| {
            let (resources, mut all) = (&holder["resources"], serde_json::Map::new());
            for field in ["limits", "requests"] {
                all.extend(resources[field].as_object().cloned().unwrap_or_default());
            }
            Self::of(&all.into())
        };
        let list = |field: &str| spec[field].as_array().into_iter().flatten();
        let (mut running, mut peak) = (Self::default(), Self::default());
        for container in list("initContainers") {
            let mut then = asked(container);
            then.add(&running);
            peak.raise_to(&then);
            if container["restartPolicy"] == "Always" {
                running = then;
            }
        }
        list("containers").for_each(|container| running.add(&asked(container)));
        running.raise_to(&peak);
        running.raise_to(&Self::of(&spec["resources"]["requests"]));
        running.add(&Self::of(&spec["overhead"]));
        running.0.insert("pods".into(), 1000);
        running
    }

    pub fn add(&mut self, other: &Self) {
        self.combine(other, i128::saturating_add);
    }

    pub fn take(&mut self, other: &Self) {
        self.combine(other, i128::saturating_sub);
    }

    fn raise_to(&mut self, other: &Self) {
        self.combine(other, i128::max);
    }

    fn combine(&mut self, other: &Self, operation: fn(i128, i128) -> i128) {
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

impl<'a> FromIterator<(&'a str, Amount)> for Room {
    fn from_iter<I: IntoIterator<Item = (&'a str, Amount)>>(amounts: I) -> Self {
        let millis = amounts.into_iter().map(|(name, amount)| (name.to_owned(), amount.millis()));
        Self(millis.filter(|(_, millis)| *millis > 0).collect())
    }
}

/// As a claim, which may be neither empty nor over 1,024 characters: the longest names are left out.
impl fmt::Display for Room {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut pairs: Vec<_> = self.quantities().collect();
        pairs.sort_by_key(|(name, _)| name.len());
        let mut length = 0;
        let pairs =
            pairs.iter().map(|(name, amount)| format!("{name}={amount}")).take_while(|pair| {
                length += pair.len() + 1;
                length <= 1024
            });
        match pairs.collect::<Vec<_>>().join(",").as_str() {
            "" => f.write_str("pods=0"),
            text => f.write_str(text),
        }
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
        assert_eq!(Room::of_pod(&pod("1")).to_string(), "cpu=1350m,pods=1,memory=1024");
        assert_eq!(Room::of_pod(&pod("2")).to_string(), "cpu=2100m,pods=1,memory=1024");
        let fits = |claim| Room::from_claim(claim).fits(&Room::of_pod(&pod("1")));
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
