//! Waits for the operator and its pods, and prints the reason for waiting whenever it changes.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Namespace, Pod},
};
use kube::{Client, Resource};
use serde_json::Value;
use tokio::time::{Instant, sleep};
use towline_api::{
    access::ACCESS_CONDITION,
    cluster_manager::ClusterManager,
    operator::{APPLIED, IMAGE_ANNOTATION, YIELDED},
};
use towline_control::{Failure, Key, Objects, Scope, Step, json};
use towline_operator::health::Health;

use super::operator;
use crate::output::note;

const POLL: Duration = Duration::from_millis(250);

/// What is still awaited, if anything is.
pub(crate) type Pending = Option<String>;

pub(crate) async fn until(
    deadline: Instant,
    check: impl AsyncFn() -> Result<Pending>,
) -> Result<()> {
    let mut last = String::new();
    loop {
        let reason = match check().await {
            Ok(None) => return Ok(()),
            Ok(Some(reason)) => reason,
            Err(error) if is_transient(&error) => format!("Waiting: {error}"),
            Err(error) => return Err(error),
        };
        ensure!(Instant::now() < deadline, "timed out. {reason}");
        if reason != last {
            note(&reason);
            last = reason;
        }
        sleep(POLL).await;
    }
}

/// A server that is away for a moment is no reason to give up.
fn is_transient(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<Failure>()
        .is_some_and(|failure| failure.cause.code().is_none_or(|code| code >= 429))
}

async fn rollout(client: &Client, deployment: &Value) -> Result<Pending> {
    let scope = Scope::namespace(json::metadata(deployment, "namespace"));
    let pods: Vec<Value> = Objects::of::<Pod>(client).list_as(&scope).await.step("list pods")?;
    let health = Health::of(deployment, &pods);
    if health.is_rolled_out {
        return Ok(None);
    }
    Ok(Some(format!("Waiting: Deployment {}", health.summary)))
}

fn condition<'a>(resource: &'a Value, type_: &str) -> &'a Value {
    let conditions = json::items(&resource["status"]["conditions"]);
    conditions.iter().find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}

/// Why the operator has not yet done its part, as far as the resource says.
fn operator_problem(resource: &Value) -> Pending {
    for (type_, status) in [(YIELDED, "True"), (APPLIED, "False")] {
        let found = condition(resource, type_);
        if found["status"] == status {
            return Some(format!("Waiting: {}", found["message"].as_str().unwrap_or_default()));
        }
    }
    None
}

pub(super) async fn for_operator(client: &Client) -> Result<Pending> {
    rollout(client, &running_operator(client).await?).await
}

async fn running_operator(client: &Client) -> Result<Value> {
    operator::deployment(client).await?.context("the operator has been deleted")
}

/// Until the operator runs, has acted on the resource as it now is, and its pods run the right
/// image. A changed annotation gives no new generation, so `has_access` is checked in their flags.
pub(super) async fn for_pods<K: Resource<DynamicType = ()>>(
    client: &Client,
    name: &str,
    workload: &Key,
    has_access: bool,
) -> Result<Pending> {
    let operator = running_operator(client).await?;
    if let Some(reason) = rollout(client, &operator).await? {
        return Ok(Some(reason));
    }
    let what = format!("{} {name}", K::kind(&()));
    let Some(resource) =
        Objects::of::<K>(client).get(&Key::global(name)).await.step(format_args!("read {what}"))?
    else {
        bail!("{what} has been deleted")
    };
    let applied = condition(&resource, APPLIED);
    let image = json::annotation(&resource, IMAGE_ANNOTATION)
        .map(str::trim)
        .filter(|image| !image.is_empty());
    let deployment = Objects::of::<Deployment>(client)
        .get(workload)
        .await
        .step(format_args!("read Deployment {workload}"))?;
    let is_current = |deployment: &Value| {
        applied["status"] == "True"
            && applied["observedGeneration"] == resource["metadata"]["generation"]
            && operator::image_of(deployment) == image.or(operator::image_of(&operator))
            && has_access_flag(deployment) == has_access
    };
    match deployment.filter(is_current) {
        Some(deployment) => rollout(client, &deployment).await,
        None => Ok(operator_problem(&resource)
            .or(Some(format!("Waiting for the operator to act on {what}")))),
    }
}

fn has_access_flag(deployment: &Value) -> bool {
    let args = json::items(&deployment["spec"]["template"]["spec"]["containers"][0]["args"]);
    args.iter().filter_map(Value::as_str).any(|arg| arg.starts_with("--access"))
}

/// Until the hub's API server has found that the access API answers.
pub(super) async fn for_access_api(client: &Client, manager: &str) -> Result<Pending> {
    let found = Objects::of::<ClusterManager>(client).get(&Key::global(manager)).await;
    let resource =
        found.step("read the ClusterManager")?.context("the ClusterManager has been deleted")?;
    let access = condition(&resource, ACCESS_CONDITION);
    if access["status"] == "True" {
        return Ok(None);
    }
    let why = access["message"].as_str().map(|message| format!("Waiting: {message}"));
    Ok(operator_problem(&resource)
        .or(why)
        .or(Some("Waiting for the operator to turn access on".into())))
}

/// Deletes the resource, and waits while the operator cleans up after it.
pub(super) async fn delete<K: Resource<DynamicType = ()>>(
    client: &Client,
    name: &str,
    deadline: Instant,
) -> Result<()> {
    let objects = Objects::of::<K>(client);
    let key = Key::global(name);
    let what = format!("{} {name}", K::kind(&()));
    objects.delete(&key, Value::Null).await.step(format_args!("delete {what}"))?;
    let gone = async || {
        let Some(resource) = objects.get(&key).await.step(format_args!("read {what}"))? else {
            return Ok(None);
        };
        let stuck = match operator::deployment(client).await? {
            Some(operator) => rollout(client, &operator).await?,
            None => Some(format!(
                "Waiting for an operator to clean up after {what}; none is installed here"
            )),
        };
        Ok(stuck
            .or(operator_problem(&resource))
            .or(Some(format!("Waiting for the operator to clean up after {what}"))))
    };
    until(deadline, gone).await?;
    note(&format!("{what} is deleted"));
    Ok(())
}

/// Until none of these is still being deleted.
pub(super) async fn for_namespaces(
    client: &Client,
    names: &[String],
    deadline: Instant,
) -> Result<()> {
    let gone = async || {
        for name in names {
            let live = Objects::of::<Namespace>(client)
                .get(&Key::global(name))
                .await
                .step("read a namespace")?;
            if live.is_some_and(|live| json::is_terminating(&live)) {
                return Ok(Some(format!("Waiting for namespace {name} to go")));
            }
        }
        Ok(None)
    };
    until(deadline, gone).await
}
