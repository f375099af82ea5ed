use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use towline_api::{
    cluster::ManagedCluster,
    operation::{FleetOperation, OperationType, Order, ROUTE_KEY, ROUTE_SECRET},
};
use towline_control::{
    Cache, Controller, Failure, Key, Manager, Next, ObjectRef, Objects, Outcome, Scope, Step,
    Watches, install::FIELD_MANAGER, lock,
};

use super::{
    plan::{self, Plan, Snapshot, Write},
    status,
    upgrade_work::{self, UpgradeNote, UpgradeWork, WORK_NAME},
};
use crate::{
    NAMESPACE,
    fleet::Fleet,
    work::writer::{Note, SpecPatch, WorkUpdate, WorkWriter},
};

const CONCURRENT_WRITES: usize = 32;
/// Each answer brings a reconcile of all clusters, so the controller pauses this long for each.
const PAUSE_PER_CLUSTER: Duration = Duration::from_micros(500);
/// An operation's Secret is not watched.
const RECHECK_SECRET: Duration = Duration::from_secs(10);

pub(crate) async fn run(fleet: &Fleet) -> Infallible {
    let client = &fleet.client;
    let controller = OperationController {
        clusters: fleet.clusters(),
        operations: Cache::of(client, Scope::default()),
        works: WorkWriter::watch(fleet, Scope::labels(UpgradeNote::OWNER_LABEL), UpgradeWork::read),
        secrets: Objects::of::<Secret>(client),
        routes: Mutex::default(),
    };
    Manager::new().with(&controller).run().await
}

struct OperationController<'a> {
    clusters: &'a Cache<ManagedCluster>,
    operations: Cache<FleetOperation>,
    works: WorkWriter<UpgradeWork>,
    secrets: Objects,
    /// By their UIDs, the new routes of the operations that have not ended, as a Secret holds them.
    routes: Mutex<HashMap<String, Value>>,
}

impl Controller for OperationController<'_> {
    /// Operations of one type take turns on each cluster, so they are planned together.
    type Key = OperationType;
    const NAME: &'static str = "fleet operations";

    fn watches(&self) -> Watches<OperationType> {
        let watches = OperationType::ALL.into_iter().fold(Watches::new(), Watches::at_start);
        watches
            .map(&self.operations, |_, operation| [operation.spec.type_])
            .map(&self.works.cache, |_, _| [OperationType::Upgrade])
            .on_change(self.clusters, |queue, _, old, new| {
                let has_changed = |type_: &OperationType| {
                    old.map(|it| inputs(it, *type_)) != new.map(|it| inputs(it, *type_))
                };
                queue.add_all(OperationType::ALL.into_iter().filter(has_changed));
            })
    }

    async fn reconcile(&self, type_: &OperationType) -> Outcome {
        let mut operations = self.operations.values();
        operations.retain(|it| it.spec.type_ == *type_ && it.metadata.deletion_timestamp.is_none());
        operations.sort_by_key(|operation| operation.sort_key());
        let problems = self.read_routes(*type_, &operations).await?;
        let snapshot = Snapshot {
            type_: *type_,
            operations: &operations,
            problems: &problems,
            cluster: &|name| self.clusters.get(&Key::global(name)),
            work: &|name| self.works.cache.get(&Key::new(name, WORK_NAME)),
            now: Timestamp::now(),
        };

        let mut next = if problems.is_empty() { Next::Idle } else { Next::After(RECHECK_SECRET) };
        let mut failures = self.withdraw_cancelled(*type_, &operations).await;
        for plan in plan::plan(&snapshot) {
            failures.extend(self.carry_out(&plan).await);
            next = next.min(Next::at(plan.wake));
        }
        failures.into_iter().next().map_or(Ok(next), |failure| Err(failure.into()))
    }

    fn object(&self, type_: &OperationType) -> Option<ObjectRef> {
        let own = self.operations.values().into_iter().filter(|it| it.spec.type_ == *type_);
        Some(self.operations.object_ref(&Key::of(&*own.max_by_key(|it| it.sort_key())?)))
    }

    fn pause_after(&self, type_: &OperationType) -> Duration {
        let own = self.operations.values().into_iter().filter(|it| it.spec.type_ == *type_);
        let largest = own.map(|operation| operation.clusters().count()).max().unwrap_or(0);
        PAUSE_PER_CLUSTER * largest.try_into().unwrap_or(0)
    }
}

/// All that a plan reads of a cluster.
fn inputs(cluster: &ManagedCluster, type_: OperationType) -> impl PartialEq + '_ {
    let order = cluster.annotations().get(type_.key());
    let state = (cluster.phase(), cluster.pause().is_some(), cluster.why_cannot_follow(type_));
    (order, cluster.claim(type_.key()), state)
}

impl OperationController<'_> {
    /// Returns, by the operation's name, why its route cannot be read.
    async fn read_routes(
        &self,
        type_: OperationType,
        operations: &[Arc<FleetOperation>],
    ) -> Result<HashMap<String, String>, Failure> {
        let mut problems = HashMap::new();
        if type_ != OperationType::Reroute {
            return Ok(problems);
        }
        let mut known = std::mem::take(&mut *lock(&self.routes));
        let mut routes = HashMap::new();
        for operation in operations.iter().filter(|operation| !operation.has_ended()) {
            let id = operation.uid().unwrap_or_default();
            let key = Key::new(NAMESPACE, &operation.name_any());
            let route = match known.remove(&id) {
                Some(route) => route,
                None => {
                    let secret =
                        self.secrets.get(&key).await.step(format_args!("read Secret {key}"))?;
                    secret.unwrap_or_default()["data"][ROUTE_KEY].take()
                }
            };
            if route.is_string() {
                routes.insert(id, route);
            } else {
                problems
                    .insert(operation.name_any(), format!("Secret {key} does not hold its route"));
            }
        }
        *lock(&self.routes) = routes;
        Ok(problems)
    }

    /// One cluster's failure holds up no other. The status comes last, since it marks a cluster as done.
    async fn carry_out(&self, plan: &Plan<'_>) -> Vec<Failure> {
        let write = async |(cluster, write): &(&str, Write)| {
            self.write(plan.operation, cluster, write).await
        };
        let results: Vec<_> =
            stream::iter(&plan.writes).map(write).buffered(CONCURRENT_WRITES).collect().await;
        let mut failures: Vec<_> = results.into_iter().filter_map(Result::err).collect();

        let old = plan.operation.status.as_ref();
        let new = status::of(plan);
        let key = Key::of(&**plan.operation);
        match self
            .operations
            .patch_status(plan.operation, old, &new)
            .await
            .step(format_args!("update the status of {key}"))
        {
            Ok(_) => {
                if let Some(event) = status::event(old, &new) {
                    event.record_on(&self.operations.object_ref(&key));
                }
            }
            Err(failure) => failures.push(failure),
        }
        failures
    }

    async fn write(
        &self,
        operation: &FleetOperation,
        cluster: &str,
        write: &Write,
    ) -> Result<(), Failure> {
        let type_ = operation.spec.type_;
        match write {
            Write::Start(order) => {
                let mut order = order.clone();
                if type_ == OperationType::Reroute {
                    order.digest = self.write_route(operation, cluster, &order).await?;
                }
                self.set_order(cluster, type_, Some(&order)).await
            }
            Write::Note(order) => self.set_order(cluster, type_, Some(order)).await,
            Write::Work { has_installer } => {
                self.write_work(operation, cluster, *has_installer).await
            }
            Write::CleanUp => self.clean_up(type_, cluster).await,
        }
    }

    /// The patch names no version, so a cluster that writes all the time cannot hold it up.
    async fn set_order(
        &self,
        cluster: &str,
        type_: OperationType,
        order: Option<&Order>,
    ) -> Result<(), Failure> {
        let text = order.map(|order| json!(order).to_string());
        let patch = json!({ "metadata": { "annotations": { type_.key(): text } } });
        let written = self.clusters.objects().merge(&Key::global(cluster), &patch).await;
        self.clusters.absorb(written.step(format_args!("write the order of cluster {cluster}"))?);
        Ok(())
    }

    /// Only this cluster may read the copy, and only until it has answered. Returns its digest.
    async fn write_route(
        &self,
        operation: &FleetOperation,
        cluster: &str,
        order: &Order,
    ) -> Result<String, Failure> {
        let key = Key::new(cluster, ROUTE_SECRET);
        let mut metadata = key.metadata();
        metadata.owner_references = Some(operation.owner_ref(&()).into_iter().collect());
        let route = lock(&self.routes).get(&order.id).cloned();
        let data = json!({ ROUTE_KEY: route });
        let route: ByteString =
            serde_json::from_value(route.unwrap_or_default()).step("read the route")?;
        let secret =
            json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data });
        self.secrets
            .apply(&secret, FIELD_MANAGER, true)
            .await
            .step(format_args!("write Secret {key}"))?;
        Ok(towline_control::json::sha256_hex(route.0))
    }

    async fn write_work(
        &self,
        operation: &FleetOperation,
        cluster: &str,
        has_installer: bool,
    ) -> Result<(), Failure> {
        let key = Key::new(cluster, WORK_NAME);
        let stored = self.works.cache.get(&key);
        if stored.as_ref().is_some_and(|work| work.meta.is_terminating) {
            return Ok(());
        }
        let spec = upgrade_work::spec(operation, cluster, has_installer)
            .and_then(|spec| SpecPatch::new(&spec));
        let update = WorkUpdate {
            labels: &BTreeMap::from([(UpgradeNote::OWNER_LABEL.to_owned(), "true".to_owned())]),
            note: &UpgradeNote::new(&operation.uid().unwrap_or_default(), has_installer),
            spec: Some(&spec.step("make the work that upgrades")?),
        };
        let written = self.works.write(&key, stored.as_ref().map(|work| &work.meta), &update).await;
        written.map_err(|error| error.into_failure(&key))
    }

    async fn clean_up(&self, type_: OperationType, cluster: &str) -> Result<(), Failure> {
        match type_ {
            OperationType::Upgrade => {
                let key = Key::new(cluster, WORK_NAME);
                match self.works.cache.get(&key) {
                    Some(work) if !work.meta.is_terminating => {
                        self.works.delete(&key, &work.meta).await
                    }
                    _ => Ok(()),
                }
            }
            OperationType::Reroute => {
                let key = Key::new(cluster, ROUTE_SECRET);
                self.secrets
                    .delete(&key, Value::Null)
                    .await
                    .map(drop)
                    .step(format_args!("delete Secret {key}"))
            }
            OperationType::Renew => Ok(()),
        }
    }

    /// Takes back the orders of operations that were deleted. An installer that has begun may finish.
    async fn withdraw_cancelled(
        &self,
        type_: OperationType,
        operations: &[Arc<FleetOperation>],
    ) -> Vec<Failure> {
        let ids = plan::ids(operations);
        let mut ordered = Vec::new();
        self.clusters.each(|key, cluster| {
            if cluster.order(type_).is_some_and(|order| !ids.contains(&*order.id)) {
                ordered.push(key.name.clone());
            }
        });
        let withdraw = async |cluster: &String| self.set_order(cluster, type_, None).await;
        let mut results: Vec<_> =
            stream::iter(&ordered).map(withdraw).buffered(CONCURRENT_WRITES).collect().await;
        if type_ == OperationType::Upgrade {
            for (key, work) in self.works.cache.all() {
                if key.name == WORK_NAME && !ids.contains(&*work.note.id) && !work.may_have_begun()
                {
                    results.push(self.clean_up(type_, &key.namespace).await);
                }
            }
        }
        results.into_iter().filter_map(Result::err).collect()
    }
}
