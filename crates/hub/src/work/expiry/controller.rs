use std::convert::Infallible;

use jiff::Timestamp;
use serde_json::json;
use towline_api::work::ManifestWork;
use towline_control::{
    Cache, Controller, Key, Manager, Next, ObjectRef, Objects, Outcome, Scope, Step, Watches,
};

use super::plan::{Expiry, expiry};
use crate::{fleet::Fleet, work::names::PROPAGATED_LABEL};

const NOT_OF_A_REPLICA_SET: &str = "!work.open-cluster-management.io/manifestworkreplicaset";

pub(crate) async fn run(fleet: &Fleet) -> Infallible {
    let works = Objects::of::<ManifestWork>(&fleet.client);
    // A replica set or a binding would only make its work again.
    let scope = Scope::labels(format!("{NOT_OF_A_REPLICA_SET},!{PROPAGATED_LABEL}"));
    let works = Cache::start(works, scope, |work| Some(expiry(&work)));
    let controller = ExpiryController { works: works.filled_from(&fleet.first_list_of_works) };
    Manager::new().with(&controller).run_and_notify(|| fleet.note_started()).await
}

struct ExpiryController {
    works: Cache<Option<Expiry>>,
}

impl Controller for ExpiryController {
    type Key = Key;
    const NAME: &'static str = "work expiry";
    const WORKERS: usize = 4;

    fn watches(&self) -> Watches<Key> {
        Watches::new().map(&self.works, |key, expiry| expiry.is_some().then(|| key.clone()))
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let work = self.works.get(key);
        let Some(Some(Expiry { at, version })) = work.as_deref() else { return Ok(Next::Idle) };
        if Timestamp::now() < *at {
            return Ok(Next::at(Some(*at)));
        }
        let deleted = self.works.objects().delete(key, json!({ "resourceVersion": version })).await;
        deleted.step("delete it after its TTL")?;
        tracing::info!(work = %key, "deleted, since it is complete and its TTL has passed");
        Ok(Next::Idle)
    }

    fn object(&self, key: &Key) -> Option<ObjectRef> {
        Some(self.works.object_ref(key))
    }
}
