//! What the clusters' answers propose for a FederatedHPA's target.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use towline_api::{
    autoscaling::{AutoscalerSpec, FederatedHPA, Metric},
    binding::BindingSpec,
    query::{ClusterQuery, Reading},
};
use towline_control::Key;
use towline_schedule::{
    autoscaling::{self, Copies, Proposal, Sample},
    propagation::{Member, Strategy, find},
};

use crate::propagation::{
    id::{GroupKind, TemplateId},
    queries::store,
};

/// An agent writes at least every 55 s.
const STALE_AFTER: Duration = Duration::from_secs(90);

/// One cluster that should have replicas.
pub(in crate::propagation) struct ClusterAnswer {
    pub(in crate::propagation) cluster: String,
    pub(in crate::propagation) share: u32,
    /// One for each metric, or why there are none.
    pub(in crate::propagation) readings: Result<Vec<Reading>, NoReading>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub(in crate::propagation) enum NoReading {
    #[error("it is down")]
    Down,
    #[error("its agent is OCM's or an earlier one, and reports no metrics")]
    OtherAgent,
    #[error("it has not answered yet")]
    Unanswered,
    #[error("it has not reported for over {} s", STALE_AFTER.as_secs())]
    Stale,
    #[error("its agent {0}")]
    Failed(String),
}

pub(in crate::propagation) struct MetricOutcome {
    pub(in crate::propagation) metric: Metric,
    pub(in crate::propagation) proposal: Option<Proposal>,
    /// Why each of these clusters has no reading of it.
    pub(in crate::propagation) gaps: BTreeMap<String, NoReading>,
}

pub(in crate::propagation) fn query_name(autoscaler: &Key) -> String {
    store::name_for("metrics", autoscaler)
}

pub(in crate::propagation) fn target_of(autoscaler: &FederatedHPA) -> TemplateId {
    let target = &autoscaler.spec.scale_target_ref;
    // Without a version, it can only mean one of Kubernetes' own workloads.
    let api_version = if target.api_version.is_empty() { "apps/v1" } else { &target.api_version };
    let key = Key::new(&Key::of(autoscaler).namespace, &target.name);
    TemplateId::new(&GroupKind::new(api_version, &target.kind), &key)
}

pub(in crate::propagation) fn answers(
    binding: &BindingSpec,
    members: &[Member],
    queries: &BTreeMap<String, Arc<ClusterQuery>>,
    age_of_answer: impl Fn(&ClusterQuery) -> Option<Duration>,
) -> Vec<ClusterAnswer> {
    let readings = |cluster: &str| {
        let member =
            find(members, cluster).filter(|member| !member.is_down()).ok_or(NoReading::Down)?;
        if !member.answers_queries() {
            return Err(NoReading::OtherAgent);
        }
        let query = queries.get(cluster);
        let status = query.and_then(|it| {
            it.status.as_ref().filter(|status| status.observed_generation == it.metadata.generation)
        });
        let (query, status) = query.zip(status).ok_or(NoReading::Unanswered)?;
        if age_of_answer(query).is_none_or(|age| age > STALE_AFTER) {
            return Err(NoReading::Stale);
        }
        if status.error.is_empty() {
            Ok(status.readings.clone())
        } else {
            Err(NoReading::Failed(status.error.clone()))
        }
    };
    let answer = |target: &towline_api::binding::TargetCluster| ClusterAnswer {
        cluster: target.name.clone(),
        share: target.replicas.unsigned_abs(),
        readings: readings(&target.name),
    };
    binding.clusters.iter().filter(|target| target.replicas > 0).map(answer).collect()
}

impl ClusterAnswer {
    pub(in crate::propagation) fn reading(&self, index: usize) -> Result<&Reading, NoReading> {
        let reading = self
            .readings
            .as_ref()
            .map_err(Clone::clone)?
            .get(index)
            .ok_or(NoReading::Unanswered)?;
        if reading.error.is_empty() {
            Ok(reading)
        } else {
            Err(NoReading::Failed(reading.error.clone()))
        }
    }
}

pub(in crate::propagation) fn outcomes(
    spec: &AutoscalerSpec,
    binding: &BindingSpec,
    answers: &[ClusterAnswer],
    replicas: u32,
) -> Vec<MetricOutcome> {
    let is_duplicated =
        binding.placement.as_ref().is_none_or(|it| Strategy::of(it) == Strategy::Duplicated);
    let clusters = answers.len().try_into().unwrap_or(u32::MAX);
    let copies = Copies { replicas, pods_per_replica: if is_duplicated { clusters } else { 1 } };
    let outcome = |(index, metric): (usize, Metric)| {
        let samples =
            answers.iter().map(|it| Sample { share: it.share, reading: it.reading(index).ok() });
        let gaps =
            answers.iter().filter_map(|it| Some((it.cluster.clone(), it.reading(index).err()?)));
        MetricOutcome {
            proposal: autoscaling::propose(
                &metric,
                &Vec::from_iter(samples),
                copies,
                spec.behavior.as_ref(),
            ),
            gaps: gaps.collect(),
            metric,
        }
    };
    spec.metrics_or_default().into_iter().enumerate().map(outcome).collect()
}

/// The largest proposal wins. A metric that cannot be read might ask for more, and so for no fewer.
pub(in crate::propagation) fn proposal(outcomes: &[MetricOutcome], replicas: u32) -> u32 {
    let each = outcomes.iter().map(|it| it.proposal.as_ref().map_or(replicas, |it| it.replicas));
    each.max().unwrap_or(replicas)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_last_answer_of_a_cluster_that_has_fallen_silent_shrinks_nothing() {
        let member = |name| {
            let claims = json!([{"name": "towline.dev/queries", "value": "1"}]);
            let cluster = json!({"metadata": {"name": name}, "spec": {"hubAcceptsClient": true}, "status": {"clusterClaims": claims}});
            Member::of(&from_value(cluster).unwrap())
        };
        let query = |name: &str| {
            let status = json!({"readings": [{"usage": 10, "requests": 2000, "ready": 2}]});
            let query = json!({"metadata": {"namespace": name}, "spec": {}, "status": status});
            (name.to_owned(), Arc::new(from_value(query).unwrap()))
        };
        let names = ["a", "b"];
        let mut binding = BindingSpec::default();
        binding.clusters =
            names.map(|name| towline_api::binding::TargetCluster::new(name, 2)).into();
        let spec =
            json!({"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "maxReplicas": 9});
        let spec = from_value(spec).unwrap();
        for (seconds, expected) in [(90, 1), (91, 2)] {
            let age = |query: &ClusterQuery| {
                Some(Duration::from_secs(if Key::of(query).namespace == "b" { seconds } else { 0 }))
            };
            let answers = answers(&binding, &names.map(member), &names.map(query).into(), age);
            assert_eq!(proposal(&outcomes(&spec, &binding, &answers, 2), 2), expected);
        }
    }
}
