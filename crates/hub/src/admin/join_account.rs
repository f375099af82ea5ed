//! The account behind a join token that fixes the set and the labels of its clusters.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Client;
use serde_json::json;
use towline_api::{
    cluster_set::{ManagedClusterSet, SET_LABEL, SelectorType},
    credentials::{JOIN_ACCOUNT_PREFIX, JOIN_LABELS_ANNOTATION, JOIN_TOKEN_LABEL},
};
use towline_control::{Failure, Key, Manifest, Objects, Step, install, json, rbac};

use crate::{NAMESPACE, registration::roles::BOOTSTRAP_ROLE};

const DIGEST_CHARS: usize = 12;

/// Makes the account if need be. The same labels always give the same one.
pub async fn join_account(
    client: &Client,
    set: Option<&str>,
    mut labels: BTreeMap<String, String>,
) -> Result<Key, Failure> {
    if let Some(set) = set {
        check_set(client, set).await?;
        labels.insert(SET_LABEL.into(), set.into());
    }
    let digest: String = json::digest(&json!(labels)).chars().take(DIGEST_CHARS).collect();
    let key = Key::new(NAMESPACE, &format!("{JOIN_ACCOUNT_PREFIX}{digest}"));
    let marker = Some(BTreeMap::from([(JOIN_TOKEN_LABEL.to_owned(), "true".to_owned())]));

    let mut account = ServiceAccount { metadata: key.metadata(), ..ServiceAccount::default() };
    account.metadata.labels.clone_from(&marker);
    account.metadata.annotations =
        Some([(JOIN_LABELS_ANNOTATION.into(), json!(labels).to_string())].into());
    install::object(client, &Manifest::of(&account)).await?;

    let name = format!("{BOOTSTRAP_ROLE}:{}", key.name);
    let mut binding = rbac::cluster_binding(&name, BOOTSTRAP_ROLE, rbac::account(&key));
    binding.metadata.labels = marker;
    install::object(client, &Manifest::of(&binding)).await?;
    Ok(key)
}

async fn check_set(client: &Client, name: &str) -> Result<(), Failure> {
    let step = format!("put clusters into set {name}");
    let found = Objects::of::<ManagedClusterSet>(client).get_as(&Key::global(name)).await;
    let set: ManagedClusterSet =
        found.step(&step)?.ok_or_else(|| Failure::new(&step, "the hub has no such set"))?;
    if set.spec.cluster_selector.selector_type == SelectorType::LabelSelector {
        return Err(Failure::new(
            &step,
            "it chooses its clusters by their labels; pass those with --labels",
        ));
    }
    Ok(())
}
