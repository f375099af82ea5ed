//! Makes a FleetOperation for the hub to carry out.

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Client, Resource, ResourceExt};
use serde_json::{Value, json};
use towline_api::{
    cluster::ManagedCluster,
    operation::{
        ClusterGroup, FleetOperation, FleetOperationSpec, MAX_CLUSTERS, OperationType, ROUTE_KEY,
    },
    selector::{LabelSelector, SelectorError},
};
use towline_application::hub_objects::{self, Request};
use towline_connect::{RequestError, RouteChange};
use towline_control::{Failure, Key, Objects, Scope, Step};

use crate::NAMESPACE;

/// How many operations of each type stay on the hub after they have ended.
const KEPT_WHEN_ENDED: usize = 10;
/// Someone else may take a number at the same moment.
const MAX_ATTEMPTS: u64 = 20;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OperationError {
    #[error("one operation takes at most {MAX_CLUSTERS} clusters; choose fewer with --clusters")]
    TooManyClusters,
    #[error("--canary: {0}")]
    Canary(#[from] SelectorError),
    #[error("--canary {0} matches none of the chosen clusters that can follow")]
    EmptyCanary(String),
    #[error("this hub serves no FleetOperations; upgrade it with `towline init --image`")]
    HubTooOld,
    #[error("only an administrator of the fleet may order this: {0}")]
    Forbidden(RequestError),
    #[error(transparent)]
    Request(#[from] Failure),
}

/// Puts the clusters into groups, and sets the pace. Of the request, only the pace counts.
pub fn spec(
    type_: OperationType,
    clusters: &[&ManagedCluster],
    request: &Request,
) -> Result<FleetOperationSpec, OperationError> {
    if clusters.len() > MAX_CLUSTERS {
        return Err(OperationError::TooManyClusters);
    }
    let mut spec = FleetOperationSpec::default();
    spec.type_ = type_;
    let mut rest = clusters.to_vec();
    for (text, number) in request.canaries.iter().flatten().zip(1..) {
        let selector: LabelSelector = text.parse()?;
        let canaries: Vec<_> =
            rest.extract_if(.., |it| selector.matches_unchecked(it.labels())).collect();
        if canaries.iter().all(|cluster| cluster.why_cannot_follow(type_).is_some()) {
            return Err(OperationError::EmptyCanary(text.clone()));
        }
        spec.groups.push(group(hub_objects::canary_name(number), &canaries));
    }
    let names: Vec<_> = spec.groups.iter().map(|group| group.name.clone()).collect();
    spec.strategy = hub_objects::strategy(request, &names);
    spec.groups.extend((!rest.is_empty()).then(|| group(String::new(), &rest)));
    Ok(spec)
}

fn group(name: String, clusters: &[&ManagedCluster]) -> ClusterGroup {
    ClusterGroup { name, clusters: clusters.iter().map(|cluster| cluster.name_any()).collect() }
}

/// Stores the operation under the next free number. A new route goes into a Secret of the same name.
pub async fn create(
    client: &Client,
    spec: FleetOperationSpec,
    route: Option<&RouteChange>,
) -> Result<FleetOperation, OperationError> {
    let operations = Objects::of::<FleetOperation>(client);
    let secrets = Objects::of::<Secret>(client);
    let earlier: Vec<FleetOperation> = match operations.list_as(&Scope::default()).await {
        Err(error) if error.is_not_found() => return Err(OperationError::HubTooOld),
        Err(error) if error.code() == Some(403) => return Err(OperationError::Forbidden(error)),
        listed => listed.step("list the earlier operations")?,
    };
    let last = earlier.iter().map(FleetOperation::number).max().unwrap_or(0);
    let mut operation = FleetOperation::new("", spec);
    for step in 1..=MAX_ATTEMPTS {
        let name = format!("{}-{}", operation.spec.type_, last.wrapping_add(step));
        let key = Key::new(NAMESPACE, &name);
        operation.metadata.name = Some(name);
        let trial = match operations.dry_run_create(&json!(operation)).await {
            Err(error) if error.is_conflict() => continue,
            Err(error) if error.code() == Some(403) => {
                return Err(OperationError::Forbidden(error));
            }
            checked => checked.step("create the operation")?,
        };
        if let Some(route) = route {
            let mut route = json!(route);
            // The order shows a digest of this text. A random UID that is stored nowhere else keeps
            // that from being a way to guess the password.
            route["salt"] = trial["metadata"]["uid"].clone();
            let data = json!({ ROUTE_KEY: ByteString(route.to_string().into()) });
            let secret = json!({ "metadata": key.metadata(), "data": data });
            if !secrets.create_if_absent(&secret).await.step(format_args!("create Secret {key}"))? {
                continue;
            }
        }
        let created = operations.create(&operation).await.step("create the operation")?;
        let created: FleetOperation = serde_json::from_value(created).step("read the operation")?;
        if route.is_some() {
            let owners = json!({ "metadata": { "ownerReferences": [created.owner_ref(&())] } });
            secrets
                .merge(&key, &owners)
                .await
                .step(format_args!("tie Secret {key} to the operation"))?;
        }
        delete_old(&operations, earlier, created.spec.type_).await;
        return Ok(created);
    }
    Err(Failure::new("create the operation", "every name that was tried is taken").into())
}

/// The new operation stands whether or not this works.
async fn delete_old(operations: &Objects, mut earlier: Vec<FleetOperation>, type_: OperationType) {
    earlier.retain(|operation| operation.spec.type_ == type_ && operation.has_ended());
    earlier.sort_by_key(FleetOperation::sort_key);
    for operation in earlier.iter().rev().skip(KEPT_WHEN_ENDED) {
        let _ = operations.delete(&Key::of(operation), Value::Null).await;
    }
}
