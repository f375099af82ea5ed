use std::{
    collections::{BTreeMap, HashMap},
    sync::Mutex,
    time::Duration,
};

use jiff::Timestamp;
use kube::ResourceExt;
use towline_api::{
    Condition, Freeform,
    autoscaling::{
        ABLE_TO_SCALE, AutoscalerStatus, FederatedHPA, SCALING_ACTIVE, SCALING_DISABLED,
        SCALING_LIMITED,
    },
    binding::ResourceBinding,
    query::{ClusterQuery, MetricsQuestion, NamespacedName, QuerySpec},
};
use towline_control::{
    Cache, Controller, Failure, Indexed, Key, Next, ObjectRef, Outcome, Scope, Step, Watches,
    discovery::Served, events::Event, lock,
};
use towline_schedule::autoscaling::History;

use super::{plan, status};
use crate::propagation::{caches::Caches, id::TemplateId, scale::Scale, templates::KindState};

const INTERVAL: Duration = Duration::from_secs(15);
/// The clusters' answers come in all the time.
const PAUSE_PER_CLUSTER: Duration = Duration::from_millis(50);

pub(in crate::propagation) struct AutoscalerController<'a> {
    caches: &'a Caches,
    by_target: Indexed<TemplateId, FederatedHPA>,
    histories: Mutex<HashMap<Key, History>>,
}

/// Why a reconcile ends before it has decided anything.
enum Stop {
    /// Nothing is asked of the clusters while this holds.
    Idle(Condition),
    Failed(&'static str, Failure),
}

impl Controller for AutoscalerController<'_> {
    type Key = Key;
    const NAME: &'static str = "autoscalers";

    fn watches(&self) -> Watches<Key> {
        let by_target = self.by_target.clone();
        let asker = |query: &ClusterQuery| {
            let autoscaler = &query.spec.metrics.as_ref()?.autoscaler;
            Some(Key::new(&autoscaler.namespace, &autoscaler.name))
        };
        Watches::new()
            .reads(&self.caches.clusters)
            .map_ignoring_status(&self.by_target.cache, Key::clone)
            .map(self.caches.queries.cache(), move |_, query| asker(query))
            .on_change(&self.caches.bindings.namespaced, move |queue, key, old, new| {
                if let Some(new) =
                    new.filter(|new| old.is_none_or(|old| old.spec.clusters != new.spec.clusters))
                {
                    let autoscalers = by_target.of(&TemplateId::of_binding(key, new));
                    queue.add_all(autoscalers.into_iter().map(|(key, _)| key));
                }
            })
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let autoscalers = &self.by_target.cache;
        let Some(autoscaler) = autoscalers.get(key) else {
            lock(&self.histories).remove(key);
            self.ask(key, BTreeMap::new()).await?;
            return Ok(Next::Idle);
        };
        let mut status = autoscaler.status.clone().unwrap_or_default();
        status.observed_generation = autoscaler.metadata.generation;
        let mut failure = None;
        match self.scale(&autoscaler, &mut status).await {
            Ok(()) => {}
            Err(Stop::Failed(_, conflict)) if conflict.cause.is_conflict() => {
                return Err(conflict.into());
            }
            Err(Stop::Failed(reason, cause)) => {
                stop(&mut status, status::unable(reason, format!("The hub {cause}.")));
                failure = Some(cause);
            }
            Err(Stop::Idle(condition)) => {
                stop(&mut status, condition);
                failure = self.ask(key, BTreeMap::new()).await.err();
            }
        }
        let written =
            autoscalers.patch_status(&autoscaler, autoscaler.status.as_ref(), &status).await;
        written.step("update its status")?;
        failure.map_or(Ok(Next::After(INTERVAL)), |failure| Err(failure.into()))
    }

    fn object(&self, key: &Key) -> Option<ObjectRef> {
        Some(self.by_target.cache.object_ref(key))
    }

    fn pause_after(&self, key: &Key) -> Duration {
        let clusters = self.caches.queries.named(&plan::query_name(key)).len();
        (PAUSE_PER_CLUSTER * clusters.try_into().unwrap_or(0)).min(INTERVAL / 3)
    }
}

/// The other conditions were of an earlier decision.
fn stop(status: &mut AutoscalerStatus, why: Condition) {
    let now = Timestamp::now();
    status.current_metrics.clear();
    status.desired_replicas = status.current_replicas;
    status.conditions.retain(|it| {
        it.type_ != SCALING_LIMITED && (it.type_ != ABLE_TO_SCALE || why.type_ == ABLE_TO_SCALE)
    });
    status.conditions.set(Condition { type_: SCALING_ACTIVE.into(), ..why.clone() }, now);
    status.conditions.set(why, now);
}

impl<'a> AutoscalerController<'a> {
    pub(in crate::propagation) fn new(caches: &'a Caches) -> Self {
        let autoscalers = Cache::of(&caches.client, Scope::default()).empty_if_unserved();
        let by_target = Indexed::new(autoscalers, |_, autoscaler| plan::target_of(autoscaler));
        Self { caches, by_target, histories: Mutex::default() }
    }

    async fn scale(
        &self,
        autoscaler: &FederatedHPA,
        status: &mut AutoscalerStatus,
    ) -> Result<(), Stop> {
        let key = Key::of(autoscaler);
        let id = plan::target_of(autoscaler);
        let (binding, served) = self.find_target(&key, &id)?;
        let scale = Scale::new(&self.caches.client, &served, id.key());
        let scale = scale.map_err(|why| {
            Stop::Idle(status::unable("FailedGetScale", format!("The hub {why}.")))
        })?;
        let (current, version) =
            scale.read().await.map_err(|it| Stop::Failed("FailedGetScale", it))?;
        status.current_replicas = current.try_into().unwrap_or(i32::MAX);
        if current == 0 {
            let message = "The template has zero replicas, which switches scaling off.";
            return Err(Stop::Idle(status::inactive(SCALING_DISABLED, message)));
        }
        // A cluster that cannot be asked counts as one without a reading.
        let asked = self.ask(&key, questions(autoscaler, &binding, &served)).await;

        let queries = &self.caches.queries;
        let stored = queries.named(&plan::query_name(&key));
        let answers = plan::answers(&binding.spec, &self.caches.members.all(), &stored, |it| {
            queries.age_of_answer(it)
        });
        let outcomes = plan::outcomes(&autoscaler.spec, &binding.spec, &answers, current);
        let proposal = plan::proposal(&outcomes, current);
        let now = Timestamp::now();
        let step = lock(&self.histories).entry(key.clone()).or_default().step(
            &autoscaler.spec,
            current,
            proposal,
            now,
        );
        if step.replicas != current {
            let written = scale.write(step.replicas, Some(&version)).await;
            written.map_err(|failure| Stop::Failed("FailedUpdateScale", failure))?;
            lock(&self.histories).entry(key.clone()).or_default().note_change(
                current,
                step.replicas,
                now,
            );
            status.last_scale_time = Some(now.into());
            let note = format!("{id} goes from {current} to {} replicas.", step.replicas);
            Event::normal("SuccessfulRescale", note)
                .record_on(&self.by_target.cache.object_ref(&key));
        }
        status.desired_replicas = step.replicas.try_into().unwrap_or(i32::MAX);
        status.current_metrics = outcomes.iter().filter_map(status::current_metric).collect();
        for condition in [
            status::able(&step, current, proposal),
            status::active(&outcomes),
            status::limited(&step),
        ] {
            status.conditions.set(condition, now);
        }
        asked.map_err(|failure| Stop::Failed("FailedGetTargetClusters", failure))
    }

    fn find_target(
        &self,
        key: &Key,
        id: &TemplateId,
    ) -> Result<(std::sync::Arc<ResourceBinding>, Served), Stop> {
        if let Some((other, _)) = self.by_target.of(id).into_iter().find(|(other, _)| other != key)
        {
            let message =
                format!("FederatedHPA {} has the same target. Delete one of them.", other.name);
            return Err(Stop::Idle(status::inactive("AmbiguousSelector", message)));
        }
        let Some(binding) = self.caches.binding_of(id) else {
            let message =
                format!("{id} has no binding. It does not exist, or no policy selects it.");
            return Err(Stop::Idle(status::unable("FailedGetBinding", message)));
        };
        if binding.spec.clusters.is_empty() {
            let message =
                format!("{id} has no cluster; its binding {} says why.", binding.name_any());
            return Err(Stop::Idle(status::unable("FailedGetTargetClusters", message)));
        }
        match self.caches.templates.state(&id.kind) {
            Some(KindState::Watched(watched)) => Ok((binding, watched.served.clone())),
            _ => Err(Stop::Failed(
                "FailedGetScaleTargetRef",
                Failure::new(&format!("read {id}"), "it does not watch that kind yet"),
            )),
        }
    }

    async fn ask(&self, key: &Key, questions: BTreeMap<String, QuerySpec>) -> Result<(), Failure> {
        self.caches
            .queries
            .sync(&plan::query_name(key), &questions, &self.caches.members.all())
            .await
    }
}

fn questions(
    autoscaler: &FederatedHPA,
    binding: &ResourceBinding,
    served: &Served,
) -> BTreeMap<String, QuerySpec> {
    let Key { namespace, name } = Key::of(autoscaler);
    let mut spec = QuerySpec::default();
    spec.metrics = Some(MetricsQuestion {
        autoscaler: NamespacedName { namespace, name },
        api_version: served.api_version(),
        resource: served.plural.clone(),
        name: autoscaler.spec.scale_target_ref.name.clone(),
        metrics: autoscaler.spec.metrics_or_default().iter().map(Freeform::of).collect(),
    });
    binding.spec.clusters.iter().map(|cluster| (cluster.name.clone(), spec.clone())).collect()
}
