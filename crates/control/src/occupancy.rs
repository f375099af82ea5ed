//! Whether anyone uses a namespace, judged by the kinds that show it.

use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, StatefulSet},
    batch::v1::CronJob,
    coordination::v1::Lease,
    core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret, Service, ServiceAccount},
};
use kube::Client;
use serde_json::Value;

use crate::{Failure, Objects, Scope, Step, json};

/// The plural of the first kind with an object that `counts`, besides what every namespace gets.
pub async fn occupant(
    client: &Client,
    namespace: &str,
    counts: impl Fn(&Value) -> bool,
) -> Result<Option<String>, Failure> {
    let kinds = [
        (Objects::of::<Lease>(client), ""),
        (Objects::of::<Pod>(client), ""),
        (Objects::of::<Deployment>(client), ""),
        (Objects::of::<StatefulSet>(client), ""),
        (Objects::of::<DaemonSet>(client), ""),
        (Objects::of::<CronJob>(client), ""),
        (Objects::of::<Service>(client), ""),
        (Objects::of::<PersistentVolumeClaim>(client), ""),
        (Objects::of::<Secret>(client), ""),
        (Objects::of::<ConfigMap>(client), "kube-root-ca.crt"),
        (Objects::of::<ServiceAccount>(client), "default"),
    ];
    for (objects, given) in kinds {
        let (scope, mut is_used) = (Scope::namespace(namespace).metadata_only(), false);
        let listed = objects
            .list(&scope, |item| is_used |= json::metadata(&item, "name") != given && counts(&item))
            .await;
        listed.step(format_args!("list {} in namespace {namespace}", objects.plural()))?;
        if is_used {
            return Ok(Some(objects.plural().to_owned()));
        }
    }
    Ok(None)
}
