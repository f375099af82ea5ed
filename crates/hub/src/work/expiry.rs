//! Deletes a work once it has been complete for its `ttlSecondsAfterFinished`.

use std::convert::Infallible;

use jiff::{SignedDuration, Timestamp};

use serde_json::{Value, json};
use towline_api::{work::ManifestWork, work_status::COMPLETE};
use towline_control::{Cache, Key, Next, Objects, Queue, Scope, Step, json};

use crate::fleet::Fleet;

/// A replica set would only make its work again.
const NOT_OF_A_REPLICA_SET: &str = "!work.open-cluster-management.io/manifestworkreplicaset";
const WORKERS: usize = 4;

#[derive(Debug, PartialEq)]
struct Expiry {
    at: Timestamp,
    /// So that a work that has been edited since is not deleted.
    version: String,
}

pub(crate) async fn run(fleet: &Fleet) -> Infallible {
    let scope = Scope::labels(NOT_OF_A_REPLICA_SET);
    let works =
        Cache::start(Objects::of::<ManifestWork>(&fleet.client), scope, |work| Some(expiry(&work)));
    let queue = Queue::of(works.objects());
    let waker = queue.clone();
    works.on_change(move |key, _, new| {
        if new.is_some_and(Option::is_some) {
            waker.add(key.clone());
        }
    });
    let reconcile = async |key: Key| {
        let work = works.get(&key);
        let Some(Some(Expiry { at, version })) = work.as_deref() else {
            return Ok(Next::Idle);
        };
        if let Ok(wait) = Timestamp::now().duration_until(*at).try_into() {
            return Ok(Next::After(wait));
        }
        works
            .objects()
            .delete(&key, json!({ "resourceVersion": version }))
            .await
            .step("delete it after its TTL")?;
        tracing::info!(work = %key, "deleted, since it is complete and its TTL has passed");
        Ok(Next::Idle)
    };
    works.synced().await;
    fleet.note_started();
    queue.run("work expiry", WORKERS, reconcile).await
}

fn expiry(work: &Value) -> Option<Expiry> {
    let ttl = work["spec"]["deleteOption"]["ttlSecondsAfterFinished"]
        .as_i64()
        .filter(|ttl| *ttl >= 0 && !json::is_terminating(work))?;
    let is_current = |c: &&Value| {
        c["observedGeneration"].is_null()
            || c["observedGeneration"] == work["metadata"]["generation"]
    };
    let mut conditions = json::items(&work["status"]["conditions"]).iter().filter(is_current);
    let complete = conditions.find(|c| c["type"] == COMPLETE && c["status"] == "True")?;
    let since: Timestamp = complete["lastTransitionTime"].as_str()?.parse().ok()?;
    Some(Expiry {
        at: since.checked_add(SignedDuration::from_secs(ttl)).ok()?,
        version: json::metadata(work, "resourceVersion").into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_work_that_is_complete_as_it_now_is_expires() {
        for (ttl, status, generation, expected) in [
            (json!(60), "True", 2, Some(70)),
            (json!(0), "True", 2, Some(10)),
            (json!(null), "True", 2, None),
            (json!(-1), "True", 2, None),
            (json!(i64::MAX), "True", 2, None),
            (json!(60), "False", 2, None),
            (json!(60), "True", 1, None),
        ] {
            let complete = json!({"type": "Complete", "status": status, "observedGeneration": generation, "lastTransitionTime": "1970-01-01T00:00:10Z"});
            let work = json!({"metadata": {"generation": 2}, "spec": {"deleteOption": {"ttlSecondsAfterFinished": ttl}}, "status": {"conditions": [complete]}});
            assert_eq!(expiry(&work).map(|expiry| expiry.at.as_second()), expected, "{work}");
        }
    }
}
