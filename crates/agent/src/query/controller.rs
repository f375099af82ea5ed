use std::{convert::Infallible, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use towline_api::{
    abridge,
    cluster::ManagedCluster,
    query::{ClusterQuery, QUERIES_ANNOTATION, QueryStatus},
};
use towline_control::{
    Cache, Controller, Key, Manager, Next, ObjectRef, Outcome, Queue, Scope, Step, Watches,
};

use super::{endpoints::EndpointWatches, kinds::ServedKinds, metrics, room::Estimator};
use crate::session::Session;

const SAMPLE_EVERY: Duration = Duration::from_secs(15);
/// Readings that have not changed are written this often, so that the hub knows them to be fresh.
const HEARTBEAT: Duration = Duration::from_secs(40);
/// A rollout changes a Service's endpoints many times a second.
const PAUSE: Duration = Duration::from_millis(250);
const MAX_ERROR_CHARS: usize = 500;

pub(crate) async fn run_while_asked(session: &Session<'_>) -> Infallible {
    let is_asked = |cluster: Option<&ManagedCluster>| {
        cluster.is_some_and(|cluster| cluster.annotations().contains_key(QUERIES_ANNOTATION))
    };
    loop {
        session.until(is_asked).await;
        let controller = Box::new(QueryController::new(session));
        tokio::select! {
            never = Manager::new().with(&*controller).run() => return never,
            () = session.until(|cluster| !is_asked(cluster)) => {}
        }
    }
}

struct QueryController<'a> {
    session: &'a Session<'a>,
    queue: Queue<Key>,
    queries: Cache<ClusterQuery>,
    kinds: ServedKinds,
    estimator: Estimator,
    endpoints: EndpointWatches,
}

impl Controller for QueryController<'_> {
    type Key = Key;
    const NAME: &'static str = "queries";
    /// On a slow link the watch of the hub can be down while writes get through.
    const RUNS_ON_STALE_CACHES: bool = true;

    fn watches(&self) -> Watches<Key> {
        Watches::with_queue(&self.queue).map_ignoring_status(&self.queries, Key::clone)
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(query) = self.queries.get(key) else {
            self.endpoints.forget(key);
            self.estimator.forget(key);
            return Ok(Next::Idle);
        };
        let (mut status, next) = self.answer(key, &query).await;
        let old = query.status.as_ref();
        let now = Timestamp::now();
        let age = status
            .time
            .as_ref()
            .and_then(|time| now.duration_since(time.timestamp()?).try_into().ok());
        let is_heartbeat_due =
            query.spec.metrics.is_some() && age.is_none_or(|age: Duration| age >= HEARTBEAT);
        if is_heartbeat_due || old != Some(&status) {
            status.time = Some(now.into());
            self.queries.patch_status(&query, old, &status).await.step("answer the hub's query")?;
        }
        Ok(next)
    }

    fn object(&self, key: &Key) -> Option<ObjectRef> {
        Some(self.queries.object_ref(key))
    }

    fn pause_after(&self, _: &Key) -> Duration {
        PAUSE
    }
}

impl<'a> QueryController<'a> {
    fn new(session: &'a Session<'a>) -> Self {
        let queue = Queue::default();
        Self {
            queries: Cache::of(&session.hub, Scope::namespace(&session.cluster_name)),
            kinds: ServedKinds::default(),
            estimator: Estimator::default(),
            endpoints: EndpointWatches::new(session.local, &queue),
            session,
            queue,
        }
    }

    /// Also returns when to look again.
    async fn answer(&self, key: &Key, query: &ClusterQuery) -> (QueryStatus, Next) {
        let local = self.session.local;
        let spec = &query.spec;
        let mut status = query.status.clone().unwrap_or_default();
        status.observed_generation = query.metadata.generation;
        let mut errors = Vec::new();
        let mut next = self.kinds.answer(local, &spec.kinds, &mut status, &mut errors).await;

        status.room.clear();
        if spec.requirements.is_empty() {
            self.estimator.forget(key);
        } else {
            match self.estimator.room(key, self.session, &spec.requirements).await {
                Ok(room) => status.room = room,
                Err(failure) => errors.push(failure.to_string()),
            }
            next = next.min(Next::After(Estimator::INTERVAL));
        }

        status.readings.clear();
        if let Some(question) = &spec.metrics {
            match metrics::read(local, question).await {
                Ok(readings) => status.readings = readings,
                Err(failure) => errors.push(failure.to_string()),
            }
            next = next.min(Next::After(SAMPLE_EVERY));
        }

        // Endpoints that cannot be read stay as they were, since their pods may well serve.
        if let Some(service) = &spec.service {
            match self.endpoints.of(key, service).await {
                Ok(found) => {
                    status.endpoints = Some(found.groups);
                    errors.extend(found.left_out);
                }
                Err(failure) => {
                    errors.push(failure.to_string());
                    next = next.min(Next::After(SAMPLE_EVERY));
                }
            }
        }
        status.error = abridge(&errors.join("; "), MAX_ERROR_CHARS);
        (status, next)
    }
}
