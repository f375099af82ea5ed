//! What scheduled replicas count as under a quota, and whether more of them fit.

use std::fmt;

use towline_api::{Amount, capacity::Capacity, quota::Resources, requirements::Requirements};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Usage {
    requests: Capacity,
    limits: Capacity,
}

/// One resource of which a change would use too much.
#[derive(Debug, PartialEq)]
pub struct Excess {
    resource: String,
    needed: Amount,
    hard: Amount,
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} would come to {}, and the limit is {}", self.resource, self.needed, self.hard)
    }
}

impl Usage {
    pub fn of_replica(requirements: &Requirements) -> Self {
        Self { requests: requirements.requests(), limits: requirements.limits() }
    }

    pub fn times(&self, replicas: u32) -> Self {
        Self { requests: self.requests.times(replicas), limits: self.limits.times(replicas) }
    }

    pub fn add(&mut self, other: &Self) {
        self.requests.add(&other.requests);
        self.limits.add(&other.limits);
    }

    pub fn take(&mut self, other: &Self) {
        self.requests.take(&other.requests);
        self.limits.take(&other.limits);
    }

    /// `key` is a ResourceQuota's. Returns `None` for one that replicas don't count toward, such as
    /// `services`.
    pub fn amount(&self, key: &str) -> Option<Amount> {
        let (of, resource) = match key.split_once('.') {
            Some(("limits", resource)) => (&self.limits, resource),
            Some(("requests", resource)) => (&self.requests, resource),
            _ if key == "count/pods" => (&self.requests, "pods"),
            _ => (&self.requests, key),
        };
        let is_bytes = matches!(resource, "memory" | "ephemeral-storage")
            || resource.starts_with("hugepages-");
        let is_extended = resource.contains('/')
            && !resource.starts_with("count/")
            && !resource.contains(".k8s.io/");
        let millis = of.millis(resource);
        // A part of a byte would have the whole sum written in thousandths.
        let millis = if is_bytes { millis - millis % 1000 } else { millis };
        (is_bytes || is_extended || matches!(resource, "cpu" | "pods"))
            .then(|| Amount::from_millis(millis, is_bytes))
    }

    /// `self` is all that is in use, which includes `old`. A change that takes no more of a resource
    /// always passes, so that a namespace over its quota can shrink.
    pub fn excess(&self, hard: &Resources, old: &Self, new: &Self) -> Option<Excess> {
        let mut after = self.clone();
        after.take(old);
        after.add(new);
        limits(hard).find_map(|(key, hard)| {
            let needed = after.amount(key)?;
            let grows = new.amount(key)?.millis() > old.amount(key)?.millis();
            let resource = key.to_owned();
            (grows && needed.millis() > hard.millis()).then_some(Excess { resource, needed, hard })
        })
    }

    /// How many more replicas fit, if the quota limits them at all.
    pub fn room(&self, hard: &Resources, replica: &Self) -> Option<u32> {
        let times = limits(hard).filter_map(|(key, hard)| {
            let left = hard.millis().saturating_sub(self.amount(key)?.millis()).max(0);
            left.checked_div(replica.amount(key)?.millis())
        });
        times.min().map(|times| times.try_into().unwrap_or(u32::MAX))
    }
}

fn limits(hard: &Resources) -> impl Iterator<Item = (&str, Amount)> {
    hard.iter().filter_map(|(key, limit)| Some((&**key, limit.to_string().parse().ok()?)))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_growth_past_a_limit_is_refused() {
        let resources = json!({"requests": {"cpu": "500m", "memory": "1Gi", "a.io/gpu": 1}, "limits": {"cpu": "2"}});
        let replica = Usage::of_replica(&Requirements::of_pod(
            &json!({"containers": [{"resources": resources}]}),
        ));
        // Others have two replicas.
        for (key, hard, old, new, expected) in [
            ("cpu", "2", 0, 2, ""),
            ("cpu", "2", 2, 3, "cpu would come to 2500m, and the limit is 2"),
            (
                "requests.memory",
                "3Gi",
                0,
                2,
                "requests.memory would come to 4Gi, and the limit is 3Gi",
            ),
            ("limits.cpu", "5", 0, 1, "limits.cpu would come to 6, and the limit is 5"),
            (
                "requests.a.io/gpu",
                "0",
                0,
                1,
                "requests.a.io/gpu would come to 3, and the limit is 0",
            ),
            ("pods", "3", 1, 2, "pods would come to 4, and the limit is 3"),
            ("pods", "1", 9, 8, ""),
            ("services", "0", 0, 1, ""),
            ("requests.storage", "0", 0, 1, ""),
        ] {
            let hard = from_value(json!({key: hard})).unwrap();
            let excess =
                replica.times(2 + old).excess(&hard, &replica.times(old), &replica.times(new));
            assert_eq!(excess.map(|it| it.to_string()).unwrap_or_default(), expected);
        }
        let room = |hard| replica.times(2).room(&from_value(hard).unwrap(), &replica);
        assert_eq!(
            [
                room(json!({"cpu": 3, "pods": 9})),
                room(json!({"cpu": 0})),
                room(json!({"secrets": 1}))
            ],
            [Some(4), Some(0), None]
        );
    }
}
