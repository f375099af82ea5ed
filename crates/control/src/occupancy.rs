//! Whether anyone uses a namespace.

use kube::Client;
use serde_json::Value;

use crate::{Failure, Objects, Scope, Step, json};

/// What Kubernetes puts into every namespace.
const GIVEN: [(&str, &str); 2] =
    [("configmaps", "kube-root-ca.crt"), ("serviceaccounts", "default")];

/// The plural of the first of `kinds` with an object that `counts`.
pub async fn occupant(
    kinds: &[Objects],
    namespace: &str,
    counts: impl Fn(&Value) -> bool,
) -> Result<Option<String>, Failure> {
    for objects in kinds {
        let (scope, mut is_used) = (Scope::namespace(namespace).metadata_only(), false);
        let note = |item| {
            is_used |=
                !GIVEN.contains(&(objects.plural(), json::metadata(&item, "name"))) && counts(&item)
        };
        objects
            .list(&scope, note)
            .await
            .step(format_args!("list {} in namespace {namespace}", objects.plural()))?;
        if is_used {
            return Ok(Some(objects.plural().to_owned()));
        }
    }
    Ok(None)
}

/// Every kind that goes when its namespace does, but for events.
pub async fn namespaced_kinds(client: &Client) -> Result<Vec<Objects>, Failure> {
    let groups = client.list_api_groups().await.step("list the cluster's APIs")?.groups.into_iter();
    let versions = groups.flat_map(|group| {
        group.versions.into_iter().map(move |served| (group.name.clone(), served.version))
    });
    let mut kinds = std::collections::BTreeMap::new();
    for (group, version) in [(String::new(), "v1".into())].into_iter().chain(versions) {
        let served = Objects::discover(client, &group, &version)
            .await
            .step(format_args!("list the kinds of {group}/{version}"))?;
        let is_stored = |kind: &&Value| {
            kind["namespaced"] == true && json::items(&kind["verbs"]).contains(&"delete".into())
        };
        for plural in json::items(&served["resources"])
            .iter()
            .filter(is_stored)
            .filter_map(|kind| kind["name"].as_str())
        {
            if plural != "events" && !plural.contains('/') {
                kinds
                    .entry((group.clone(), plural.to_owned()))
                    .or_insert_with(|| Objects::new(client, &group, &version, plural));
            }
        }
    }
    Ok(kinds.into_values().collect())
}
