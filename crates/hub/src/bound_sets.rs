//! Reads the cluster sets of a namespace without a cache.

use kube::Client;
use towline_api::cluster_set::{ManagedClusterSet, ManagedClusterSetBinding};
use towline_control::{Failure, Key, Objects, Scope, Step};

pub(crate) async fn bound_sets(
    client: &Client,
    namespace: &str,
) -> Result<Vec<ManagedClusterSet>, Failure> {
    let step = format!("read the cluster sets of namespace {namespace}");
    let mut names = Vec::new();
    let scope = Scope::namespace(namespace).metadata_only();
    let keep = |binding| names.push(Key::of_json(&binding).name);
    Objects::of::<ManagedClusterSetBinding>(client).list(&scope, keep).await.step(&step)?;
    let mut sets = Vec::new();
    for name in names {
        let set = Objects::of::<ManagedClusterSet>(client).get_as(&Key::global(&name)).await;
        sets.extend(set.step(&step)?);
    }
    Ok(sets)
}
