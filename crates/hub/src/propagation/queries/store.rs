//! The one writer of ClusterQueries, and what the hub knows of each one's timing.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use kube::Client;
use serde_json::json;
use tokio::time::Instant;
use towline_api::query::{ClusterQuery, QuerySpec, SCHEDULING_QUERY};
use towline_control::{Cache, Failure, Indexed, Key, Objects, Scope, Step, json, lock};
use towline_schedule::propagation::{Member, find};

use crate::propagation::surroundings::Asked;

const PATIENCE: SignedDuration = SignedDuration::from_secs(10);
const CONCURRENT_WRITES: usize = 32;

pub(in crate::propagation) struct Queries {
    by_name: Indexed<String, ClusterQuery>,
    timings: Arc<Mutex<HashMap<Key, Timing>>>,
}

/// It starts empty with each hub, which keeps no time by a cluster's clock.
#[derive(Clone, Copy, Default)]
struct Timing {
    asked: Option<Timestamp>,
    answered: Option<Instant>,
    has_write_failed: bool,
}

/// The name of an object's queries. `purpose` tells those of several kinds apart.
pub(in crate::propagation) fn name_for(purpose: &str, owner: &Key) -> String {
    format!("{purpose}-{:.16}", json::sha256_hex(owner.to_string()))
}

/// The age of a query's answer, by its agent's clock.
pub(in crate::propagation) fn stated_age(query: &ClusterQuery) -> Option<Duration> {
    let time = query.status.as_ref()?.time.as_ref()?.timestamp()?;
    Some(Timestamp::now().duration_since(time).unsigned_abs())
}

impl Queries {
    pub(in crate::propagation) fn watch(client: &Client) -> Self {
        // A cluster writes the status, and must not be able to hide its query.
        let cache = Cache::typed_partial(Objects::of::<ClusterQuery>(client), Scope::default());
        let by_name = Indexed::new(cache.empty_if_unserved(), |key, _| key.name.clone());
        let timings = Arc::<Mutex<HashMap<Key, Timing>>>::default();
        let noted = timings.clone();
        by_name.cache.on_later_change(move |key, old: Option<&ClusterQuery>, new| match new {
            None => _ = lock(&noted).remove(key),
            Some(new) if old.is_some_and(|old| old.status != new.status) => {
                lock(&noted).entry(key.clone()).or_default().answered = Some(Instant::now());
            }
            Some(_) => {}
        });
        Self { by_name, timings }
    }

    pub(in crate::propagation) fn cache(&self) -> &Cache<ClusterQuery> {
        &self.by_name.cache
    }

    /// By cluster.
    pub(in crate::propagation) fn named(&self, name: &str) -> BTreeMap<String, Arc<ClusterQuery>> {
        let all = self.by_name.of(&name.to_owned()).into_iter();
        all.map(|(key, query)| (key.namespace, query)).collect()
    }

    pub(in crate::propagation) fn for_scheduling(&self, cluster: &str) -> Asked {
        let key = Key::new(cluster, SCHEDULING_QUERY);
        let timing = self.timing(&key);
        let due = timing.asked.and_then(|asked| asked.checked_add(PATIENCE).ok());
        Asked {
            query: self.cache().get(&key),
            answer_due: due.filter(|due| *due > Timestamp::now()),
            can_ask: !timing.has_write_failed,
        }
    }

    /// How long ago the agent last wrote. Only until this hub has seen that does its own word count.
    pub(in crate::propagation) fn age_of_answer(&self, query: &ClusterQuery) -> Option<Duration> {
        self.timing(&Key::of(query))
            .answered
            .map(|seen| seen.elapsed())
            .or_else(|| stated_age(query))
    }

    fn timing(&self, key: &Key) -> Timing {
        lock(&self.timings).get(key).copied().unwrap_or_default()
    }

    /// Gives each of these clusters its query of this name, and deletes the others of that name.
    pub(in crate::propagation) async fn sync(
        &self,
        name: &str,
        wanted: &BTreeMap<String, QuerySpec>,
        members: &[Member],
    ) -> Result<(), Failure> {
        let stored = self.named(name);
        let write = async |cluster: &String| {
            let key = Key::new(cluster, name);
            let member = find(members, cluster).filter(|it| it.answers_queries() && !it.is_leaving);
            let cache = self.cache();
            let asked = match (stored.get(cluster), wanted.get(cluster).zip(member)) {
                (Some(query), None) => {
                    return cache
                        .delete(query)
                        .await
                        .map(drop)
                        .step(format_args!("delete ClusterQuery {key}"));
                }
                (Some(query), Some((spec, _))) if query.spec != *spec => {
                    // A cluster that is silent gets no more time for each further question.
                    let answered = query.status.as_ref().and_then(|it| it.observed_generation);
                    if answered == query.metadata.generation {
                        self.note_asking(&key);
                    }
                    cache
                        .patch(
                            query,
                            json!({ "spec": json::merge_patch(&json!(query.spec), &json!(spec)) }),
                        )
                        .await
                }
                (None, Some((spec, member))) if member.is_accepted() => {
                    self.note_asking(&key);
                    cache
                        .create(&ClusterQuery {
                            metadata: key.metadata(),
                            spec: spec.clone(),
                            status: None,
                        })
                        .await
                }
                _ => return Ok(()),
            };
            let has_failed = asked.as_ref().is_err_and(|error| !error.is_conflict());
            lock(&self.timings).entry(key.clone()).or_default().has_write_failed = has_failed;
            asked.map(drop).step(format_args!("write ClusterQuery {key}"))
        };
        let clusters = wanted.keys().chain(stored.keys().filter(|it| !wanted.contains_key(*it)));
        let results: Vec<_> =
            stream::iter(clusters).map(write).buffered(CONCURRENT_WRITES).collect().await;
        results.into_iter().collect()
    }

    fn note_asking(&self, key: &Key) {
        lock(&self.timings).entry(key.clone()).or_default().asked = Some(Timestamp::now());
    }
}
