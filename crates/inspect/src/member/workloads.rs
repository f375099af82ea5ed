//! Finds an application's workloads on a cluster, and the selectors of their pods.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use kube::{Client, ResourceExt};
use serde::Deserialize;
use serde_json::Value;
use towline_api::{
    replica_set::{ManifestWorkReplicaSet, REPLICA_SET_LABEL},
    selector::LabelSelector,
    work::{Manifest, ManifestWork},
};
use towline_application::download::DownloadError;
use towline_connect::RequestError;
use towline_control::{Failure, Key, Objects, Scope, Step, json};
use towline_kinds::Kind;

use crate::revisions;

const CONCURRENT_READS: usize = 8;

/// Whose pods are wanted.
#[derive(Debug)]
pub enum Subject {
    /// An application or another ManifestWorkReplicaSet, with the workloads of its present revision.
    Rollout { key: Key, declared: BTreeSet<Workload> },
    /// The ManifestWork of this name on each cluster.
    Work(String),
    /// The pod of this name on each cluster.
    Pod(Key),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Workload {
    group: String,
    version: String,
    plural: &'static str,
    key: Key,
}

/// The pods of one workload.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct PodSelector {
    pub(super) scope: Scope,
    /// A CronJob has no selector, so its pods are known by the names of their Jobs.
    pub(super) cron_job: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SubjectError {
    #[error("there is no application {name} in namespace {}. For a ManifestWork, write work/{name}", .0.namespace, name = .0.name)]
    NoSuchApplication(Key),
    #[error(transparent)]
    Request(#[from] Failure),
    #[error(transparent)]
    Content(#[from] DownloadError),
}

impl Subject {
    pub async fn of_rollout(hub: &Client, key: &Key) -> Result<Self, SubjectError> {
        let found = Objects::of::<ManifestWorkReplicaSet>(hub).get_as(key).await;
        let rollout: ManifestWorkReplicaSet =
            found
                .step(format_args!("read application {key}"))?
                .ok_or_else(|| SubjectError::NoSuchApplication(key.clone()))?;
        let template = &rollout.spec.manifest_work_template;
        let declared = declared_in(&revisions::manifests(hub, &key.namespace, template).await?);
        Ok(Self::Rollout { key: Key::new(&key.namespace, &rollout.name_any()), declared })
    }

    /// Returns `None` if it has not been sent to the cluster.
    ///
    /// The works say what a cluster has, which may be an earlier revision. An application's author
    /// may not be allowed to read them, and then its manifests have to do.
    pub(super) async fn workloads_on(
        &self,
        hub: &Client,
        cluster: &str,
    ) -> Result<Option<BTreeSet<Workload>>, RequestError> {
        let (scope, mut workloads) = match self {
            Self::Pod(key) => {
                let pod = Workload::new(Kind::find("", "Pod"), "v1", key.clone());
                return Ok(Some(pod.into_iter().collect()));
            }
            Self::Work(name) => (Scope::named(&Key::new(cluster, name)), BTreeSet::new()),
            Self::Rollout { key, declared } => {
                let labels = format!("{REPLICA_SET_LABEL}={}.{}", key.namespace, key.name);
                (Scope { labels, ..Scope::namespace(cluster) }, declared.clone())
            }
        };
        let works =
            match Objects::of::<ManifestWork>(hub).list_partial_as::<ManifestWork>(&scope).await {
                Err(error) if error.code() == Some(403) && matches!(self, Self::Rollout { .. }) => {
                    return Ok(Some(workloads));
                }
                works => works?,
            };
        for work in &works {
            workloads.extend(declared_in(&work.spec.workload.manifests));
            for manifest in work.status.iter().flat_map(|status| &status.resource_status.manifests)
            {
                let meta = &manifest.resource_meta;
                let key = Key::new(&meta.namespace, &meta.name);
                workloads.extend(Workload::new(
                    Kind::find(&meta.group, &meta.kind),
                    &meta.version,
                    key,
                ));
            }
        }
        Ok((!works.is_empty()).then_some(workloads))
    }
}

/// Those of the workloads that the cluster has.
pub(super) async fn selectors(
    cluster: &Client,
    workloads: &BTreeSet<Workload>,
) -> Result<Vec<PodSelector>, RequestError> {
    let lookups: Vec<_> = workloads.iter().map(|workload| workload.pods(cluster)).collect();
    let selectors: Vec<_> = stream::iter(lookups).buffered(CONCURRENT_READS).try_collect().await?;
    Ok(selectors.into_iter().flatten().collect())
}

pub(super) fn pod_objects(cluster: &Client) -> Objects {
    Objects::new(cluster, "", "v1", "pods")
}

/// In the order of their names, each once.
pub(super) async fn list_pods(
    cluster: &Client,
    selectors: &[PodSelector],
) -> Result<Vec<Value>, RequestError> {
    let lists: Vec<_> = selectors.iter().map(|selector| selector.list(cluster)).collect();
    let mut pods: Vec<_> = stream::iter(lists).buffered(CONCURRENT_READS).try_concat().await?;
    pods.sort_by_cached_key(Key::of_json);
    pods.dedup_by_key(|pod| Key::of_json(pod));
    Ok(pods)
}

fn declared_in(manifests: &[Manifest]) -> BTreeSet<Workload> {
    let workload = |object: Value| {
        let version = object["apiVersion"].as_str()?.rsplit('/').next()?;
        Workload::new(Kind::of(&object), version, Key::of_json(&object))
    };
    manifests.iter().filter_map(|manifest| workload(manifest.parse().ok()?)).collect()
}

impl Workload {
    fn new(kind: &Kind, version: &str, key: Key) -> Option<Self> {
        let has_pods = kind.pod_spec.is_some() && !key.namespace.is_empty() && !key.name.is_empty();
        has_pods.then(|| Self {
            group: kind.group.into(),
            version: version.into(),
            plural: kind.plural,
            key,
        })
    }

    /// Returns `None` if the cluster does not have the workload.
    async fn pods(&self, cluster: &Client) -> Result<Option<PodSelector>, RequestError> {
        let in_namespace = |labels| Scope { labels, ..Scope::namespace(&self.key.namespace) };
        let (scope, cron_job) = match self.plural {
            "pods" => (Scope::named(&self.key), None),
            "cronjobs" => (in_namespace("job-name".into()), Some(self.key.name.clone())),
            plural => {
                let live = match Objects::new(cluster, &self.group, &self.version, plural)
                    .get(&self.key)
                    .await
                {
                    // An earlier revision may have had another version of the kind.
                    Err(error)
                        if error.is_not_found()
                            && !["", "apps", "batch"].contains(&&*self.group) =>
                    {
                        None
                    }
                    live => live?,
                };
                let Some(labels) = live.and_then(|live| selector(&live["spec"]["selector"])) else {
                    return Ok(None);
                };
                (in_namespace(labels), None)
            }
        };
        Ok(Some(PodSelector { scope, cron_job }))
    }
}

impl PodSelector {
    async fn list(&self, cluster: &Client) -> Result<Vec<Value>, RequestError> {
        let mut pods = Vec::new();
        pod_objects(cluster).list(&self.scope, |pod| pods.push(pod)).await?;
        pods.retain(|pod| self.takes_pod_of(json::label(pod, "job-name").unwrap_or_default()));
        Ok(pods)
    }

    /// `job` is the pod's label `job-name`. A CronJob adds the scheduled minute to its own name.
    pub(super) fn takes_pod_of(&self, job: &str) -> bool {
        let Some(cron_job) = &self.cron_job else { return true };
        job.rsplit_once('-')
            .is_some_and(|(name, minute)| name == cron_job && minute.parse::<u64>().is_ok())
    }
}

/// In kubectl's syntax. Returns `None` for a selector that would take every pod.
fn selector(given: &Value) -> Option<String> {
    let mut selector = LabelSelector::deserialize(given).ok()?;
    // A ReplicationController's selector is a plain map.
    if selector == LabelSelector::default() {
        selector.match_labels = Deserialize::deserialize(given).ok()?;
    }
    let mut terms: Vec<_> =
        selector.match_labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    for term in &selector.match_expressions {
        terms.push(match &*term.operator {
            "Exists" => term.key.clone(),
            "DoesNotExist" => format!("!{}", term.key),
            operator => {
                format!("{} {} ({})", term.key, operator.to_lowercase(), term.values.join(","))
            }
        });
    }
    (!terms.is_empty()).then(|| terms.join(","))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_workload_selects_only_its_own_pods() {
        let expressions = json!([{ "key": "b", "operator": "NotIn", "values": ["1", "2"] }, { "key": "c", "operator": "DoesNotExist" }]);
        for (given, expected) in [
            (
                json!({ "matchLabels": { "a": "1" }, "matchExpressions": expressions }),
                Some("a=1,b notin (1,2),!c"),
            ),
            (json!({ "a": "1" }), Some("a=1")),
            (json!({}), None),
            (Value::Null, None),
        ] {
            assert_eq!(selector(&given).as_deref(), expected);
        }
        let of_cron_job = PodSelector { scope: Scope::default(), cron_job: Some("sync".into()) };
        let jobs = ["sync-29000000", "sync-more-29000000", "sync-now", "sync"];
        assert_eq!(jobs.map(|job| of_cron_job.takes_pod_of(job)), [true, false, false, false]);
    }
}
