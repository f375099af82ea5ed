//! What an earlier form of the same Klusterlet has left: OCM's agents, or ours in another namespace.

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Namespace, Secret},
};
use kube::Client;
use serde_json::json;
use towline_api::{
    klusterlet::MANAGED_SECRET,
    names::{self, IDENTITY_SECRET},
    operator::RelatedResource,
};
use towline_control::{Failure, Key, Kind, Objects, Scope, Step, json};

use super::{Layout, NAMESPACE_LABEL, kinds, plan::Plan};
use crate::{owner::OWNER_LABEL, site::Plot};

/// Deletes what OCM's operator made for this Klusterlet and we have no use for.
pub(super) async fn remove_ocms(
    client: &Client,
    layout: &Layout,
    listed: &[RelatedResource],
    keep: &[(Kind, Key)],
) -> Result<(), Failure> {
    let is_ocms = |entry: &RelatedResource| {
        let own_part = entry
            .name
            .trim_start_matches("open-cluster-management:")
            .trim_start_matches("management:");
        own_part.strip_prefix(&layout.name).is_some_and(|rest| {
            ["-registration", "-work", ":extension-apiserver"]
                .iter()
                .any(|component| rest.starts_with(component))
        })
    };
    // Only OCM's operator lists this role, so its successor need not look twice.
    if !listed.iter().any(|entry| entry.name.ends_with(":extension-apiserver")) {
        return Ok(());
    }
    for kind in kinds().into_iter().rev().filter(|kind| *kind != Kind::of::<Secret>()) {
        for entry in listed.iter().filter(|entry| entry.resource == kind.plural && is_ocms(entry)) {
            let (objects, key) = (kind.objects(client), Key::new(&entry.namespace, &entry.name));
            let step = format!("delete OCM's {} {key}", kind.name);
            if keep.contains(&(kind.clone(), key.clone())) {
                continue;
            }
            if let Some(live) = objects
                .get(&key)
                .await
                .step(&step)?
                .filter(|live| json::label(live, OWNER_LABEL).is_none())
            {
                objects.delete(&key, json!({ "uid": live["metadata"]["uid"] })).await.step(step)?;
            }
        }
    }
    for part in ["registration", "work"] {
        let key = Key::new(&layout.agent_namespace, &format!("{MANAGED_SECRET}-{part}"));
        Objects::of::<Secret>(client)
            .delete(&key, json!(null))
            .await
            .step(format_args!("delete OCM's Secret {key}"))?;
    }
    Ok(())
}

/// By their label, which only an administrator can set.
pub(super) async fn namespaces_of(
    client: &Client,
    layout: &Layout,
) -> Result<Vec<String>, Failure> {
    let (scope, mut names) =
        (Scope::labels(format!("{NAMESPACE_LABEL}={}", layout.name)).metadata_only(), Vec::new());
    let note = |namespace| {
        names.extend((!json::is_terminating(&namespace)).then(|| Key::of_json(&namespace).name))
    };
    Objects::of::<Namespace>(client)
        .list(&scope, note)
        .await
        .step("list the agent's namespaces")?;
    Ok(names)
}

/// After a change of `spec.namespace`, stops the old agent and brings its Secrets along, so that
/// the cluster need not be accepted again. Returns the namespaces that it has left.
pub(super) async fn move_in(plan: &Plan, home: &Plot) -> Result<Vec<String>, Failure> {
    let layout = &plan.layout;
    let mut former = namespaces_of(home.client(), layout).await?;
    former.retain(|namespace| {
        ![&layout.agent_namespace, &layout.managed_namespace].contains(&namespace)
    });
    if former.is_empty() {
        return Ok(former);
    }
    let deployments = Kind::of::<Deployment>();
    home.prune(std::slice::from_ref(&deployments), &[(deployments.clone(), layout.deployment())])
        .await?;
    // An agent that turns hosted speaks for another cluster, and must not bring its identity.
    if layout.is_hosted {
        return Ok(Vec::new());
    }
    let secrets = Objects::of::<Secret>(home.client());
    let names = [IDENTITY_SECRET.to_owned(), names::notes_secret(IDENTITY_SECRET)];
    for namespace in &former {
        for name in names.iter().chain(&plan.bootstrap_secrets) {
            let step = format!("move Secret {namespace}/{name}");
            if let Some(old) =
                secrets.get_as::<Secret>(&Key::new(namespace, name)).await.step(&step)?
            {
                let mut metadata = Key::new(&layout.agent_namespace, name).metadata();
                metadata.annotations.clone_from(&old.metadata.annotations);
                secrets.create_if_absent(&Secret { metadata, ..old }).await.step(step)?;
            }
        }
    }
    Ok(former)
}
