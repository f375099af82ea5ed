//! What the agent states on its own ManagedCluster: annotations, labels and external URLs.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use towline_api::cluster::{ClientConfig, ManagedCluster, ManagedClusterSpec};
use towline_connect::RequestError;
use towline_control::{Backoff, Key, json};

use crate::{Options, secret::Change, session::Session};

const NOTE: &str = "announced";
/// A refusal lasts until someone changes the hub's flags, which sends us no event.
const RETRY_CAP: Duration = Duration::from_secs(300);

/// The keys that we have set, and on which object. Without it, a key that someone removed could
/// not be told from one that we have yet to set.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Announced {
    uid: String,
    annotations: Vec<String>,
    labels: Vec<String>,
}

pub(crate) fn first_version(name: &str, options: &Options) -> ManagedCluster {
    let spec = ManagedClusterSpec { lease_duration_seconds: 60, ..ManagedClusterSpec::default() };
    let mut cluster = ManagedCluster::new(name, spec);
    cluster.metadata.annotations = Some(options.annotations.clone());
    cluster.metadata.labels = Some(options.labels.clone());
    cluster.spec.managed_cluster_client_configs = client_configs(options).collect();
    cluster
}

/// The note that our keys are on the object with this UID, with `labels` that are yet to be removed.
pub(crate) fn announced(uid: &str, options: &Options, mut labels: Vec<String>) -> Change {
    labels.extend(options.labels.keys().cloned());

    let note = Announced {
        uid: uid.to_owned(),
        annotations: options.annotations.keys().cloned().collect(),
        labels,
    };
    Change::data([(NOTE, Some(json!(note).to_string().into()))])
}

fn client_configs(options: &Options) -> impl Iterator<Item = ClientConfig> {
    let ca_bundle = BASE64_STANDARD.encode(options.external_ca.as_deref().unwrap_or_default());
    options
        .external_urls
        .iter()
        .map(move |url| ClientConfig { url: url.clone(), ca_bundle: ca_bundle.clone() })
}

pub(super) async fn run(session: &Session<'_>) -> Infallible {
    let key = Key::global(&session.name);
    let mut backoff = Backoff::up_to(RETRY_CAP);
    loop {
        let known = session.cluster();
        match announce(session, known.as_deref()).await {
            Ok(()) => {
                backoff = Backoff::up_to(RETRY_CAP);
                session.clusters.until(&key, |cluster| (cluster != known).then_some(())).await;
            }
            Err(problem) => backoff.wait_after(problem).await,
        }
    }
}

async fn announce(session: &Session<'_>, cluster: Option<&ManagedCluster>) -> Result<(), String> {
    let Some(cluster) = cluster else { return Ok(()) };
    let (options, uid) = (session.options, cluster.uid().unwrap_or_default());
    let note: Announced =
        serde_json::from_slice(session.notes.contents().bytes(NOTE)).unwrap_or_default();
    let is_first = note.uid != uid;
    let edits = |live, wanted, before: &[String]| {
        edits(live, wanted, if is_first { None } else { Some(before) }, options.sync_metadata)
    };
    let annotations = edits(cluster.annotations(), &options.annotations, &note.annotations);
    let labels = edits(cluster.labels(), &options.labels, &note.labels);
    let listed = &cluster.spec.managed_cluster_client_configs;
    let urls: Vec<_> = client_configs(options)
        .filter(|new| !listed.iter().any(|old| old.url == new.url))
        .collect();

    if !annotations.is_empty() || !urls.is_empty() {
        let updated = update(session, |cluster| {
            edit(cluster, "annotations", &annotations);
            if !urls.is_empty() {
                let all =
                    json::items(&cluster["spec"]["managedClusterClientConfigs"]).iter().cloned();
                let all: Value = all.chain(urls.iter().map(|config| json!(config))).collect();
                json::map_at(cluster, &["spec"]).insert("managedClusterClientConfigs".into(), all);
            }
        });
        updated.await.map_err(|error| {
            format!("cannot update the cluster's annotations and URLs: {error}")
        })?;
    }
    // One by one, since the hub may allow some keys and refuse others.
    let (mut refused, mut still_ours) = (None, Vec::new());
    for label in &labels {
        let updated =
            update(session, |cluster| edit(cluster, "labels", std::slice::from_ref(label))).await;
        if let Err(error) = updated {
            let problem = format!("cannot change cluster label {}: {error}", label.0);
            match (error.code(), options.sync_metadata) {
                (Some(403), true) => {
                    still_ours.extend(label.1.is_none().then(|| label.0.clone()));
                    refused = Some(problem);
                }
                (Some(403), false) => tracing::warn!("{problem}"),
                _ => return Err(problem),
            }
        }
    }
    if is_first || options.sync_metadata {
        session
            .notes
            .write(&announced(&uid, options, still_ours))
            .await
            .map_err(|failure| failure.to_string())?;
    }
    refused.map_or(Ok(()), Err)
}

type Edit = (String, Option<String>);

/// The keys to set or remove. `before` is what we set on this object earlier, if we ever did.
fn edits(
    live: &BTreeMap<String, String>,
    wanted: &BTreeMap<String, String>,
    before: Option<&[String]>,
    sync: bool,
) -> Vec<Edit> {
    let is_due = |key: &String, value: &String| match sync {
        true => live.get(key) != Some(value),
        false => before.is_none() && !live.contains_key(key),
    };
    let set = wanted
        .iter()
        .filter(|(key, value)| is_due(key, value))
        .map(|(k, v)| (k.clone(), Some(v.clone())));
    let dropped = before
        .unwrap_or_default()
        .iter()
        .filter(|key| sync && live.contains_key(*key) && !wanted.contains_key(*key));
    set.chain(dropped.map(|key| (key.clone(), None))).collect()
}

fn edit(cluster: &mut Value, field: &str, edits: &[Edit]) {
    for (key, value) in edits {
        let map = json::map_at(cluster, &["metadata", field]);
        match value {
            Some(value) => map.insert(key.clone(), value.clone().into()),
            None => map.remove(key),
        };
    }
}

/// An agent may update its ManagedCluster but not patch it. Editing the JSON keeps the fields that
/// our types don't know.
async fn update(session: &Session<'_>, change: impl Fn(&mut Value)) -> Result<(), RequestError> {
    let objects = session.clusters.objects();
    let mut attempts = 0;
    loop {
        let Some(mut cluster) = objects.get(&Key::global(&session.name)).await? else {
            return Ok(());
        };
        change(&mut cluster);
        attempts += 1;
        match objects.replace(&cluster).await {
            Err(error) if error.is_conflict() && attempts < 5 => {}
            written => return written.map(|cluster| drop(session.clusters.absorb(cluster))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_set_once_or_kept_in_step_and_others_are_never_touched() {
        let map = |pairs: &[(&str, &str)]| {
            pairs.iter().map(|&(k, v)| (k.to_owned(), v.to_owned())).collect()
        };
        let live = map(&[("edited", "theirs"), ("dropped", "1"), ("foreign", "1")]);
        let wanted = map(&[("edited", "ours"), ("new", "1")]);
        let before = ["edited".to_owned(), "dropped".to_owned()];
        let set = |key: &str, value: &str| (key.to_owned(), Some(value.to_owned()));
        assert_eq!(edits(&live, &wanted, None, false), [set("new", "1")]);
        assert_eq!(edits(&live, &wanted, Some(&before), false), []);
        assert_eq!(
            edits(&live, &wanted, Some(&before), true),
            [set("edited", "ours"), set("new", "1"), ("dropped".into(), None)]
        );
    }
}
