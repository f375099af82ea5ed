//! Moves the two add-on CRDs that call a webhook, and their objects, between OCM's form and ours.
//! Every request here is for v1alpha1, which is what both store.

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Client, CustomResourceExt, Resource};
use serde_json::{Value, json};
use towline_api::{
    addon::ManagedClusterAddOn,
    addon_management::ClusterManagementAddOn,
    addon_template::{AddOnDeploymentConfig, MOVE_ANNOTATION},
    addon_versions,
    names::ADDON_NAMESPACE,
};
use towline_control::{Failure, Key, Objects, Scope, Step, install, json};
use towline_hub::{addon, admin::takeover::stored_addons};

use super::Pending;

const CONCURRENT_WRITES: usize = 16;

pub(super) fn crds() -> Vec<CustomResourceDefinition> {
    let names = [ManagedClusterAddOn::crd_name(), ClusterManagementAddOn::crd_name()];
    let mut crds = towline_api::hub_crds();
    crds.retain(|crd| names.contains(&Key::of(crd).name.as_str()));
    crds
}

pub(super) async fn read_crd(client: &Client, key: &Key) -> Result<Option<Value>, Failure> {
    Objects::of::<CustomResourceDefinition>(client)
        .get(key)
        .await
        .step(format_args!("read CRD {key}"))
}

pub(super) async fn are_crds_ours(client: &Client) -> Result<bool, Failure> {
    for crd in crds() {
        if !read_crd(client, &Key::of(&crd)).await?.is_some_and(|live| install::is_our_crd(&live)) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// `edit` gets the live CRD, and nothing is written unless it changes that.
async fn change_crd(
    client: &Client,
    key: &Key,
    edit: impl FnOnce(&mut Value),
) -> Result<(), Failure> {
    let Some(live) = read_crd(client, key).await? else { return Ok(()) };
    let mut edited = live.clone();
    edit(&mut edited);
    if edited != live {
        let objects = Objects::of::<CustomResourceDefinition>(client);
        let mut patch = json::merge_patch(&live, &edited);
        patch["metadata"]["uid"] = live["metadata"]["uid"].clone();
        objects.merge(key, &patch).await.step(format_args!("change CRD {key}"))?;
    }
    Ok(())
}

/// Gives the CRDs our schemas. With `drops_webhook`, they are ours from then on.
pub(super) async fn convert_crds(client: &Client, drops_webhook: bool) -> Result<(), Failure> {
    for crd in crds() {
        let ours = install::stamped(&crd).step("read our CRD")?;
        let edit = |live: &mut Value| {
            if install::is_our_crd(live) && live["spec"]["conversion"]["strategy"] != "Webhook" {
                return;
            }
            live["spec"]["versions"] = ours["spec"]["versions"].clone();
            if drops_webhook {
                live["spec"]["conversion"] = json!({ "strategy": "None" });
                let marks =
                    ours["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
                json::map_at(live, &["metadata", "annotations"]).extend(marks);
            }
        };
        change_crd(client, &Key::of(&crd), edit).await?;
    }
    Ok(())
}

pub(super) async fn restore_crds(client: &Client, saved: &[Value]) -> Result<(), Failure> {
    for crd in saved {
        let edit = |live: &mut Value| {
            live["metadata"]["annotations"] = crd["metadata"]["annotations"].clone();
            live["spec"] = crd["spec"].clone();
        };
        change_crd(client, &Key::of_json(crd), edit).await?;
    }
    Ok(())
}

/// The merge patches of an object and of its status.
type Patches = [Option<Value>; 2];

/// Writes the fields that either version lacks. The server takes a moment to use a new schema, so
/// this is pending until a whole pass has found nothing to write.
pub(super) async fn fill_both_versions(client: &Client) -> Result<Pending, Failure> {
    let of_addon = |addon: &Value| {
        let missing = addon_versions::complete(&mut addon.clone());
        let status = Some(missing.in_status).filter(|fields| !fields.is_empty());
        [missing.in_object, status.map(Value::from)]
    };
    let of_definition = |definition: &Value| {
        let stored = &definition["status"];
        let patch = stored
            .is_object()
            .then(|| json::merge_patch(stored, &addon::with_both_defaults(stored)));
        [None, patch.filter(|patch| *patch != json!({}))]
    };
    let count = patch_all::<ManagedClusterAddOn>(client, of_addon).await?
        + patch_all::<ClusterManagementAddOn>(client, of_definition).await?;
    Ok((count > 0).then(|| "Writing the add-ons in the form of both versions".into()))
}

/// OCM's schema for v1alpha1 would prune `defaultConfigs`.
pub(super) async fn spell_definitions_in_v1alpha1(client: &Client) -> Result<Pending, Failure> {
    let respell = |definition: &Value| {
        let spec = &definition["spec"];
        let patch = json!({ "spec": { "supportedConfigs": addon::in_v1alpha1(spec), "defaultConfigs": null } });
        [spec.get("defaultConfigs").map(|_| patch), None]
    };
    let count = patch_all::<ClusterManagementAddOn>(client, respell).await?;
    Ok((count > 0).then(|| "Writing the add-ons' default configs as v1alpha1".into()))
}

/// OCM moves an add-on to the default namespace for any deployment config, so these must go on doing it.
pub(super) async fn mark_deployment_configs(client: &Client) -> Result<Pending, Failure> {
    let mark = |config: &Value| {
        let is_due = config["spec"]["agentInstallNamespace"] == ADDON_NAMESPACE
            && json::annotation(config, MOVE_ANNOTATION).is_none();
        [
            is_due.then(|| json!({ "metadata": { "annotations": { MOVE_ANNOTATION: "true" } } })),
            None,
        ]
    };
    let count = patch_all::<AddOnDeploymentConfig>(client, mark).await?;
    Ok((count > 0).then(|| "Marking the deployment configs that name the default namespace".into()))
}

/// Returns how many objects needed a write. One that has changed meanwhile is left to the next pass.
async fn patch_all<K: Resource<DynamicType = ()>>(
    client: &Client,
    patches_of: impl Fn(&Value) -> Patches,
) -> Result<usize, Failure> {
    let objects = stored_addons::<K>(client).with_managers(false);
    let mut due = Vec::new();
    let collect = |object: Value| {
        let patches = patches_of(&object);
        if patches != [None, None] {
            due.push((
                Key::of_json(&object),
                object["metadata"]["resourceVersion"].clone(),
                patches,
            ));
        }
    };
    objects
        .list(&Scope::default(), collect)
        .await
        .step(format_args!("list {}", objects.plural()))?;

    let write = async |(key, mut version, [object, status]): (Key, Value, Patches)| {
        let writes = async {
            if let Some(mut patch) = object {
                patch["metadata"]["resourceVersion"] = version.take();
                version = objects.merge(&key, &patch).await?["metadata"]["resourceVersion"].take();
            }
            let Some(status) = status else { return Ok(()) };
            let patch = json!({ "metadata": { "resourceVersion": version }, "status": status });
            objects.merge_subresource(&key, "status", &patch).await.map(drop)
        };
        match writes.await {
            Err(error) if error.is_conflict() || error.is_not_found() => Ok(1),
            // A cluster can fill its add-on's status, which must not keep the whole hub stopped.
            Err(error)
                if error.is_refused_for_contents()
                    && K::kind(&()) == ManagedClusterAddOn::kind(&()) =>
            {
                tracing::warn!("add-on {key} is left in the form of one version: {error}");
                Ok(0)
            }
            written => written.map(|()| 1).step(format_args!("update {} {key}", K::kind(&()))),
        }
    };
    let counts = stream::iter(due).map(write).buffer_unordered(CONCURRENT_WRITES);
    counts.try_fold(0, async |sum, count| Ok(sum + count)).await
}
