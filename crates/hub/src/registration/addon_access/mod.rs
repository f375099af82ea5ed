//! The role bindings that others, above all add-on managers, have made for a cluster.
//!
//! A denial deletes them and keeps copies in the name's record. Taking a subject out of a binding
//! would need every right that the binding gives, and the hub does not hold those.

mod subjects;

use k8s_openapi::api::rbac::v1::{ClusterRoleBinding, RoleBinding};
use kube::Client;
use serde_json::{Value, json};
use towline_api::addon::ManagedClusterAddOn;
use towline_control::{Cache, Failure, Indexed, Key, Objects, Queue, Scope, Step, json};

use super::{record, wake};

/// For all of a cluster's copies. A record must stay far below the size of a ConfigMap.
const MAX_SAVED_BYTES: usize = 128 * 1024;

pub(super) struct AddOnBindings {
    client: Client,
    /// For each kind, the cluster that a binding serves, or "".
    by_cluster: [Indexed<String, String>; 2],
}

impl AddOnBindings {
    pub(super) fn new(client: &Client) -> Self {
        let by_cluster = kinds(client).map(|objects| {
            let cache = Cache::start(objects, Scope::default(), |binding| {
                Some(subjects::sole_cluster(&binding).unwrap_or_default().to_owned())
            });
            Indexed::under_each(cache, |_, cluster: &String| {
                if cluster.is_empty() { Vec::new() } else { vec![cluster.clone()] }
            })
        });
        Self { client: client.clone(), by_cluster }
    }

    /// Queues a cluster whenever a binding for it appears, since managers put theirs back.
    pub(super) fn wake(&self, queue: &Queue<String>) {
        for bindings in &self.by_cluster {
            wake(queue, &bindings.cache, |_, cluster| cluster.clone());
        }
    }

    pub(super) async fn synced(&self) {
        for bindings in &self.by_cluster {
            bindings.cache.synced().await;
        }
    }

    pub(super) async fn withdraw(&self, cluster: &str) -> Result<(), Failure> {
        let mut found = Vec::new();
        for (key, _) in self.by_cluster.iter().flat_map(|index| index.of(&cluster.to_owned())) {
            let live = objects(&self.client, &key).get(&key).await;
            let live = live.step(format_args!("read {}", describe(&key)))?;
            found.extend(live.filter(|live| subjects::sole_cluster(live) == Some(cluster)));
        }
        if found.is_empty() {
            return Ok(());
        }
        // A failure to keep the copies must not leave the rights in place.
        let saved = record::update(&self.client, cluster, |mut holder| {
            found.iter().for_each(|binding| save(&mut holder.withdrawn_bindings, binding));
            holder
        })
        .await;
        for binding in &found {
            let key = Key::of_json(binding);
            let objects = objects(&self.client, &key);
            let step = format!("delete {}", describe(&key));
            let same = json!({ "uid": binding["metadata"]["uid"] });
            if objects.delete(&key, same).await.step(&step)?.is_some() {
                let release = json!({ "metadata": { "finalizers": null } });
                objects.merge(&key, &release).await.step(&step)?;
            }
            tracing::info!(cluster, "withdrew {}", describe(&key));
        }
        saved.map(drop)
    }
}

/// Makes the withdrawn bindings again. The caller must hold the rights that they give.
pub(crate) async fn restore(client: &Client, cluster: &str) -> Result<(), Failure> {
    let holder = record::read(client, cluster).await?;
    if holder.is_retired() {
        return Ok(());
    }
    let wanted = still_wanted(client, cluster, &holder.withdrawn_bindings).await?;
    let mut failed = Vec::new();
    let mut outcome = Ok(());
    for saved in &wanted {
        let key = Key::of_json(saved);
        let mut binding = saved.clone();
        if let Some(user) = holder.sole_user() {
            subjects::narrow(&mut binding, user);
        }
        match objects(client, &key).create_if_absent(&binding).await {
            // A 404 means that its namespace or its role has gone.
            Err(error) if !error.is_not_found() => {
                outcome = Err(error).step(format_args!("restore {}", describe(&key)));
                failed.push(key);
            }
            _ => {}
        }
    }
    let mut settled = holder.withdrawn_bindings;
    settled.retain(|saved| !failed.contains(&Key::of_json(saved)));
    record::update(client, cluster, |mut holder| {
        holder.withdrawn_bindings.retain(|saved| !settled.contains(saved));
        holder
    })
    .await?;
    outcome
}

/// Without those of add-ons that have been removed since, whose certificates must stay out.
pub(crate) async fn still_wanted(
    client: &Client,
    cluster: &str,
    withdrawn: &[Value],
) -> Result<Vec<Value>, Failure> {
    let mut installed = Vec::new();
    let depends_on_addons = |binding| subjects::for_installed(binding, &[]).is_none();
    if withdrawn.iter().any(depends_on_addons) {
        let note = |addon| {
            installed.extend((!json::is_terminating(&addon)).then(|| Key::of_json(&addon).name))
        };
        let scope = Scope::namespace(cluster).metadata_only();
        Objects::of::<ManagedClusterAddOn>(client)
            .list(&scope, note)
            .await
            .step("list its add-ons")?;
    }
    Ok(withdrawn
        .iter()
        .filter_map(|binding| subjects::for_installed(binding, &installed))
        .collect())
}

/// Each binding by others that names one of these clusters' agents or add-ons, after its cluster.
pub async fn remaining_bindings(
    client: &Client,
    clusters: &[String],
) -> Result<Vec<(String, String)>, Failure> {
    let mut found = Vec::new();
    for objects in kinds(client) {
        let note = |binding: Value| {
            let named = clusters.iter().filter(|name| subjects::names_cluster(&binding, name));
            found.extend(named.map(|name| (name.clone(), describe(&Key::of_json(&binding)))));
        };
        let listed = objects.list(&Scope::default(), note).await;
        listed.step(format_args!("list {}", objects.plural()))?;
    }
    Ok(found)
}

pub(crate) fn describe(key: &Key) -> String {
    let kind = if key.namespace.is_empty() { "ClusterRoleBinding" } else { "RoleBinding" };
    format!("{kind} {key}")
}

fn save(saved: &mut Vec<Value>, binding: &Value) {
    let fields = ["name", "namespace", "labels", "annotations", "ownerReferences"];
    let metadata: Value =
        fields.into_iter().map(|field| (field, binding["metadata"][field].clone())).collect();
    let copy = json::without_nulls(
        json!({ "metadata": metadata, "roleRef": binding["roleRef"], "subjects": binding["subjects"] }),
    );
    let key = Key::of_json(binding);
    saved.retain(|old| Key::of_json(old) != key);
    if saved.iter().chain([&copy]).map(|one| one.to_string().len()).sum::<usize>() > MAX_SAVED_BYTES
    {
        tracing::warn!("{} will not be restored: there is no room for a copy", describe(&key));
    } else {
        saved.push(copy);
        saved.sort_by_key(Key::of_json);
    }
}

fn kinds(client: &Client) -> [Objects; 2] {
    [Objects::of::<RoleBinding>(client), Objects::of::<ClusterRoleBinding>(client)]
}

fn objects(client: &Client, key: &Key) -> Objects {
    match key.namespace.is_empty() {
        true => Objects::of::<ClusterRoleBinding>(client),
        false => Objects::of::<RoleBinding>(client),
    }
}
