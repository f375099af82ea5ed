//! From the clusters' sums to the template's replicas, for one metric.

use towline_api::{
    Amount, Quantity,
    autoscaling::{Behavior, Metric, MetricTarget, MetricType, ScalingRules, TargetType},
    query::Reading,
};

const DEFAULT_TOLERANCE: f64 = 0.1;

/// What one cluster says of one metric.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    /// The replicas that the cluster should have.
    pub share: u32,
    /// It is `None` if the cluster has no recent one.
    pub reading: Option<&'a Reading>,
}

/// The template's replicas, and how many pods each of them stands for.
#[derive(Clone, Copy)]
pub struct Copies {
    pub replicas: u32,
    /// It is 1 for divided replicas, and otherwise the number of clusters.
    pub pods_per_replica: u32,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Proposal {
    pub replicas: u32,
    /// These three are over all clusters. The amounts are in thousandths.
    pub usage: i128,
    pub average: i128,
    pub utilization: Option<i128>,
}

/// Returns `None` if no cluster has a reading from a ready pod, or if the target is not above zero.
/// While any cluster has no reading, it proposes no fewer replicas than there are.
pub fn propose(
    metric: &Metric,
    samples: &[Sample<'_>],
    copies: Copies,
    behavior: Option<&Behavior>,
) -> Option<Proposal> {
    let target = metric.target()?;
    let goal = goal(target).filter(|goal| *goal > 0.0)?;
    let sums = Sums::of(samples, target, goal);
    let is_of_object = metric.type_ == MetricType::Object;
    if sums.readings == 0 || (sums.ready == 0.0 && !is_of_object) {
        return None;
    }
    let all_pods = f64::from(copies.replicas) * f64::from(copies.pods_per_replica);
    let wanted = match target.type_ {
        TargetType::Value => Wanted { pods: sums.demand * sums.ready, ratio: sums.demand },
        _ if is_of_object => Wanted { pods: sums.demand, ratio: sums.demand / all_pods },
        _ => sums.for_pods(target, goal, behavior),
    };
    let counted = (wanted.pods / f64::from(copies.pods_per_replica.max(1)) - 1e-9).ceil() as u32;
    let mut replicas = match wanted.ratio {
        ratio if is_tolerated(ratio, behavior) => copies.replicas,
        ratio if ratio > 1.0 => counted.max(copies.replicas),
        _ => counted.min(copies.replicas),
    };
    if sums.readings < samples.len() {
        replicas = replicas.max(copies.replicas);
    }
    let sharing = if is_of_object { all_pods } else { sums.ready };
    Some(Proposal {
        replicas,
        usage: sums.usage,
        average: sums.usage / (sharing as i128).max(1),
        utilization: (sums.usage * 100).checked_div(sums.requests),
    })
}

/// A share of the requests for utilisation, and otherwise thousandths.
fn goal(target: &MetricTarget) -> Option<f64> {
    let millis = |quantity: &Option<Quantity>| Some(number(quantity.as_ref()?)? * 1000.0);
    match target.type_ {
        TargetType::Utilization => Some(f64::from(target.average_utilization?) / 100.0),
        TargetType::AverageValue => millis(&target.average_value),
        TargetType::Value => millis(&target.value),
    }
}

fn number(quantity: &Quantity) -> Option<f64> {
    Some(quantity.to_string().parse::<Amount>().ok()?.approximate())
}

fn is_tolerated(ratio: f64, behavior: Option<&Behavior>) -> bool {
    let rules = behavior.map(|it| if ratio > 1.0 { &it.scale_up } else { &it.scale_down });
    let stated = rules.and_then(|rules: &ScalingRules| number(rules.tolerance.as_ref()?));
    (ratio - 1.0).abs() <= stated.unwrap_or(DEFAULT_TOLERANCE) + 1e-9
}

struct Wanted {
    /// Over all clusters.
    pods: f64,
    /// The metric over its target.
    ratio: f64,
}

#[derive(Default)]
struct Sums {
    readings: usize,
    usage: i128,
    requests: i128,
    /// The usage over the target. For a metric of pods, that is how many pods would meet it.
    demand: f64,
    ready: f64,
    unready: f64,
    missing: f64,
}

impl Sums {
    /// Each cluster's demand is worked out alone, so that its figures cannot lower another's.
    fn of(samples: &[Sample<'_>], target: &MetricTarget, goal: f64) -> Self {
        let mut sums = Self::default();
        for sample in samples {
            let share = f64::from(sample.share);
            let Some(reading) = sample.reading else {
                sums.missing += share;
                continue;
            };
            let usage = reading.usage.max(0) as f64;
            let ready = f64::from(reading.ready.max(0));
            sums.demand += match target.type_ {
                TargetType::Utilization => usage * ready / (reading.requests.max(1) as f64 * goal),
                _ => usage / goal,
            };
            // A rolling update can double the pods. More than that must not drown out the others.
            let believable = |count: i32| f64::from(count.max(0)).min(2.0 * share + 4.0);
            let [ready, unready, missing] =
                [reading.ready, reading.unready, reading.missing].map(believable);
            sums.readings += 1;
            sums.usage += i128::from(reading.usage.max(0));
            sums.requests += i128::from(reading.requests.max(0));
            sums.ready += ready;
            sums.unready += unready;
            // A reading from before the last change of scale lacks the new pods.
            sums.missing += missing.max(share - ready - unready);
        }
        sums
    }

    /// Pods without a sample count as whatever makes the change smallest.
    fn for_pods(&self, target: &MetricTarget, goal: f64, behavior: Option<&Behavior>) -> Wanted {
        let ratio = self.demand / self.ready;
        let (pods, counted) = if ratio > 1.0 {
            (self.demand, self.ready + self.missing + self.unready)
        } else {
            let each =
                if target.type_ == TargetType::Utilization { goal.max(1.0) / goal } else { 1.0 };
            (self.demand + self.missing * each, self.ready + self.missing)
        };
        let cautious = pods / counted;
        let has_turned = (cautious > 1.0) != (ratio > 1.0) || is_tolerated(ratio, behavior);
        Wanted { pods, ratio: if has_turned { 1.0 } else { cautious } }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
    use serde_json::{Value, from_value, json};

    use super::*;

    fn cpu() -> Value {
        json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}}})
    }

    /// Each cluster is its share, and its ready pods with their utilisation if it has a reading.
    fn proposed(
        metric: Value,
        copies: (u32, u32),
        clusters: &[(u32, Option<(i32, i64)>)],
    ) -> Option<u32> {
        let reading = |(ready, percent): (i32, i64)| Reading {
            usage: i64::from(ready) * percent * 10,
            requests: i64::from(ready) * 1000,
            ready,
            ..Reading::default()
        };
        let readings: Vec<_> = clusters.iter().map(|(_, pods)| pods.map(reading)).collect();
        let samples = clusters
            .iter()
            .zip(&readings)
            .map(|((share, _), it)| Sample { share: *share, reading: it.as_ref() });
        let copies = Copies { replicas: copies.0, pods_per_replica: copies.1 };
        Some(
            propose(&from_value(metric).unwrap(), &Vec::from_iter(samples), copies, None)?.replicas,
        )
    }

    #[test]
    fn the_proposal_follows_the_readings_with_caution() {
        for (case, copies, clusters, expected) in [
            ("divided, up", (4, 1), &[(2, Some((2, 150))), (2, Some((2, 50)))][..], Some(8)),
            ("divided, down", (4, 1), &[(2, Some((2, 10))), (2, Some((2, 20)))], Some(2)),
            ("within the tolerance", (4, 1), &[(4, Some((4, 55)))], Some(4)),
            ("duplicated", (2, 3), &[(2, Some((2, 100))); 3], Some(4)),
            ("readings from before it grew", (8, 1), &[(4, Some((2, 100))); 2], Some(8)),
            ("a new pod has no sample", (4, 1), &[(4, Some((3, 10)))], Some(3)),
            ("stale, and the rest idle", (8, 1), &[(7, Some((7, 1))), (1, None)], Some(8)),
            ("stale, and the rest busy", (4, 1), &[(2, Some((2, 200))), (2, None)], Some(8)),
            (
                "a cluster claims idle pods",
                (4, 1),
                &[(3, Some((3, 500))), (1, Some((9999, 0)))],
                Some(30),
            ),
            ("no reading", (4, 1), &[(4, None)], None),
            ("no ready pod", (4, 1), &[(4, Some((0, 0)))], None),
        ] {
            assert_eq!(proposed(cpu(), copies, clusters), expected, "{case}");
        }
    }

    #[test]
    fn an_objects_values_are_added_and_divided_once() {
        let metric = |target| json!({"type": "Object", "object": {"describedObject": {"kind": "Service", "name": "s"}, "metric": {"name": "m"}, "target": target}});
        // Each cluster reports the value 6.
        let clusters = [(2, Some((2, 300))); 2];
        assert_eq!(
            proposed(metric(json!({"type": "AverageValue", "averageValue": 1})), (2, 2), &clusters),
            Some(6)
        );
        assert_eq!(
            proposed(metric(json!({"type": "Value", "value": 6})), (2, 2), &clusters),
            Some(4)
        );
        assert_eq!(proposed(metric(json!({"type": "Value", "value": 0})), (2, 2), &clusters), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_stale_cluster_never_shrinks_a_workload(others in vec((0..50_u32, any::<i16>(), any::<i32>()), 1..4), replicas in 1..200_u32) {
            let live = others.into_iter().map(|(share, ready, percent)| (share, Some((ready.into(), percent.into()))));
            let clusters: Vec<_> = live.chain([(1, None)]).collect();
            prop_assert!(proposed(cpu(), (replicas, 1), &clusters).is_none_or(|proposed| proposed >= replicas));
        }
    }
}
