//! Reads and changes the stored record of a name. The hub and the commands both write it.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use towline_connect::RequestError;
use towline_control::{Failure, Objects, Step};

use super::holder::Holder;

const ATTEMPTS: usize = 10;
pub(super) const WRITING: &str = "record who holds the name";

pub(crate) async fn read(client: &Client, cluster: &str) -> Result<Holder, Failure> {
    let record = Objects::of::<ConfigMap>(client).get(&Holder::key(cluster)).await;
    Ok(record.step("read who holds the name")?.and_then(Holder::read).unwrap_or_default())
}

/// Applies `change` to the newest version, and writes the result if it differs.
pub(crate) async fn update(
    client: &Client,
    cluster: &str,
    change: impl Fn(Holder) -> Holder,
) -> Result<Holder, Failure> {
    let mut attempt = 1;
    loop {
        let stored = read(client, cluster).await?;
        let changed = change(stored.clone());
        if changed == stored {
            return Ok(changed);
        }
        match write(client, cluster, &changed).await {
            Err(error) if error.is_conflict() && attempt < ATTEMPTS => attempt += 1,
            written => return written.map(|_| changed).step(WRITING),
        }
    }
}

/// Fails with a conflict if the record has changed since `holder` was read.
pub(super) async fn write(
    client: &Client,
    cluster: &str,
    holder: &Holder,
) -> Result<Value, RequestError> {
    let objects = Objects::of::<ConfigMap>(client);
    let record = holder.record(cluster);
    match record.resource_version() {
        Some(_) => objects.replace(&json!(record)).await,
        None => objects.create(&record).await,
    }
}
