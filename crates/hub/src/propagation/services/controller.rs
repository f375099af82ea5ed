use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde_json::Value;
use towline_api::{Condition, multi_cluster_service::MultiClusterService, query::ClusterQuery};
use towline_control::{
    Controller, Failure, Key, Next, ObjectRef, Outcome, Step, Unfinished, Watches,
};

use super::plan::{self, Snapshot};
use crate::propagation::{
    caches::Caches, id::TemplateId, service_policy::service_id, side_works, templates::KindState,
};

const WHILE_UNSURE: Duration = Duration::from_secs(1);
/// Each change of an endpoint rewrites every consumer's work.
const PAUSE_PER_CLUSTER: Duration = Duration::from_millis(10);

pub(in crate::propagation) struct ServiceController<'a>(pub(in crate::propagation) &'a Caches);

impl Controller for ServiceController<'_> {
    type Key = Key;
    const NAME: &'static str = "services";

    fn watches(&self) -> Watches<Key> {
        let caches = self.0;
        let services = caches.services.clone();
        let of_service = move |id: &TemplateId| {
            Some(id.key()).filter(|key| service_id(key) == *id && services.get(key).is_some())
        };
        let of_binding = of_service.clone();
        let asker = |query: &ClusterQuery| {
            query.spec.service.as_ref().map(|it| Key::new(&it.namespace, &it.name))
        };
        Watches::new()
            .reads(&caches.clusters)
            .map_ignoring_status(&caches.services, Key::clone)
            .map(caches.queries.cache(), move |_, query| asker(query))
            .map(&caches.bindings.namespaced, move |key, it| {
                of_binding(&TemplateId::of_binding(key, it))
            })
            .map(&caches.works.cache, move |_, work| {
                side_works::owner_of::<MultiClusterService>(work)
                    .or_else(|| of_service(work.note.template.as_ref()?))
            })
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let services = &self.0.services;
        let Some(object) = services.get(key).filter(|it| it.spec.is_cross_cluster()) else {
            if services.is_absent(key) {
                self.withdraw(key).await?;
            }
            return Ok(Next::Idle);
        };
        let (conditions, synced) = match self.service(key).await? {
            Some(service) => self.dispatch(&object, &service).await?,
            None => {
                let why = format!("The hub has no Service {key}.");
                (plan::without_service(&why), self.withdraw(key).await)
            }
        };
        let mut status = object.status.clone().unwrap_or_default();
        for condition in conditions {
            status
                .conditions
                .set(condition.at_generation(object.metadata.generation), Timestamp::now());
        }
        services
            .patch_status(&object, object.status.as_ref(), &status)
            .await
            .step("update its status")?;
        synced?;
        Ok(Next::Idle)
    }

    fn object(&self, key: &Key) -> Option<ObjectRef> {
        Some(self.0.services.object_ref(key))
    }

    fn pause_after(&self, key: &Key) -> Duration {
        PAUSE_PER_CLUSTER * self.0.count_works(&service_id(key)).try_into().unwrap_or(0)
    }
}

impl ServiceController<'_> {
    /// Returns `None` only if the hub surely has none.
    async fn service(&self, key: &Key) -> Result<Option<Value>, Unfinished> {
        let unsure = || {
            Unfinished::waiting("KindNotWatched", "it waits for a watch on Services")
                .recheck_after(WHILE_UNSURE)
        };
        let Some(KindState::Watched(watched)) = self.0.templates.state(&service_id(key).kind)
        else {
            return Err(unsure());
        };
        let is_current = watched.cache.is_current().await;
        match watched.get(key) {
            Some(service) => Ok(Some(service.object)),
            None if is_current && watched.cache.is_absent(key) => Ok(None),
            None => Err(unsure()),
        }
    }

    /// One cluster's failure holds up no other, and is returned beside the conditions.
    async fn dispatch(
        &self,
        object: &MultiClusterService,
        service: &Value,
    ) -> Result<([Condition; 2], Result<(), Failure>), Failure> {
        let caches = self.0;
        let key = Key::of(object);
        let id = service_id(&key);
        let name = plan::query_name(&key);
        let members = caches.members.all();
        let owner = side_works::owner_id::<MultiClusterService>(&key);
        let snapshot = Snapshot {
            slice_works: &caches.works_named(&owner.work_name()),
            service_works: &caches.works_named(&id.work_name()),
            queries: &caches.queries.named(&name),
            members: &members,
            object,
            service,
        };
        let asked = caches.queries.sync(&name, &snapshot.questions(), &members).await;
        let provided = snapshot.provided();
        let wanted = snapshot.works(&provided).step("make its EndpointSlices")?;
        let sent = side_works::sync(caches, &owner, &wanted).await;
        let conditions = [
            plan::service_applied(&snapshot, caches.binding_of(&id).as_deref()),
            plan::slices_dispatched(
                &provided,
                wanted.keys(),
                &caches.works_named(&owner.work_name()),
                sent.as_ref().err(),
            ),
        ];
        Ok((conditions, asked.and(sent)))
    }

    async fn withdraw(&self, key: &Key) -> Result<(), Failure> {
        let caches = self.0;
        side_works::sync(
            caches,
            &side_works::owner_id::<MultiClusterService>(key),
            &BTreeMap::new(),
        )
        .await?;
        caches.queries.sync(&plan::query_name(key), &BTreeMap::new(), &caches.members.all()).await
    }
}
