//! Puts in place what a program needs before it starts. A second run writes nothing.

use std::time::Duration;

use k8s_openapi::{
    api::core::v1::Namespace,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Client, Resource};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{Failure, Key, Objects, Step, json};

pub const FIELD_MANAGER: &str = "towline";
/// Marks a CRD as ours, and says which version of it is installed.
const CRD_DIGEST: &str = "towline.dev/crd-digest";

/// Installs or upgrades CRDs and waits until they are served. One that someone else installed is
/// used as it is.
pub async fn crds(client: &Client, crds: &[CustomResourceDefinition]) -> Result<(), Failure> {
    let objects = Objects::of::<CustomResourceDefinition>(client);
    let install = async |crd: &CustomResourceDefinition| {
        let key = Key::of(crd);
        let step = format!("install CRD {key}");
        let wanted = stamped(crd).step(&step)?;
        match objects
            .get(&key)
            .await
            .step(&step)?
            .as_ref()
            .map(|live| json::annotation(live, CRD_DIGEST))
        {
            None => objects.create_if_absent(&wanted).await.map(drop).step(&step)?,
            Some(None) => tracing::info!("leaving CRD {key} as it is: Towline did not install it"),
            Some(digest) if digest == json::annotation(&wanted, CRD_DIGEST) => {}
            Some(_) => drop(objects.apply(&wanted, FIELD_MANAGER, true).await.step(&step)?),
        }
        for _ in 0..100 {
            if objects.get(&key).await.step(&step)?.is_some_and(|live| is_established(&live)) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Err(Failure::new(&step, "the server has not established it"))
    };
    futures::future::try_join_all(crds.iter().map(install)).await.map(drop)
}

/// A CRD with the mark that lets a later release upgrade it.
pub fn stamped(crd: &CustomResourceDefinition) -> serde_json::Result<Value> {
    let mut crd = serde_json::to_value(crd)?;
    let digest = json::digest(&crd["spec"]);
    json::map_at(&mut crd, &["metadata", "annotations"]).insert(CRD_DIGEST.into(), digest.into());
    Ok(crd)
}

fn is_established(crd: &Value) -> bool {
    let conditions = json::items(&crd["status"]["conditions"]);
    conditions.iter().any(|c| c["type"] == "Established" && c["status"] == "True")
}

/// Creates the object, or corrects the fields that it sets.
pub async fn object<K>(client: &Client, object: &K) -> Result<(), Failure>
where
    K: Resource<DynamicType = ()> + Serialize,
{
    let (objects, key) = (Objects::of::<K>(client), Key::of(object));
    let step = format!("install {} {key}", K::kind(&()));
    let wanted = serde_json::to_value(object).step(&step)?;
    if !objects.get(&key).await.step(&step)?.is_some_and(|live| json::covers(&live, &wanted)) {
        objects.apply(&wanted, FIELD_MANAGER, true).await.step(&step)?;
    }
    Ok(())
}

pub async fn namespace(client: &Client, name: &str) -> Result<(), Failure> {
    let objects = Objects::of::<Namespace>(client);
    let step = format!("create namespace {name}");
    if objects.get(&Key::global(name)).await.step(&step)?.is_none() {
        objects.create_if_absent(&json!({ "metadata": { "name": name } })).await.step(&step)?;
    }
    Ok(())
}
