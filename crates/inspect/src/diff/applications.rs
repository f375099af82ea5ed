//! Predicts an application's objects on each cluster, with that cluster's values and overrides.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use kube::Client;
use serde_json::{Value, json};
use towline_api::{replica_set::ManifestWorkReplicaSet, work::ManifestWorkSpec};
use towline_control::{Failure, Key, json};
use towline_hub::{ApplicationPreview, Forecast, Proposal, WorkChange};

use super::works;
use crate::words::some_of;

const MAX_NAMES: usize = 10;

pub(super) async fn forecast(
    client: &Client,
    proposal: &Proposal,
    rollout: &ManifestWorkReplicaSet,
    targets: &BTreeSet<String>,
    is_concerned: impl Fn(&String) -> bool,
    forecast: &mut Forecast,
) -> Result<(), Failure> {
    let key = Key::of(rollout);
    let mut preview = ApplicationPreview::new(client, proposal);
    let of_rollout = match preview.of_rollout(rollout).await? {
        Ok(of_rollout) => of_rollout,
        Err(why) => {
            forecast.notes.insert(format!("Rollout {key} changes no cluster: {why}."));
            return Ok(());
        }
    };
    let mut by_cluster: BTreeMap<_, Vec<Value>> =
        targets.iter().map(|name| (name.clone(), Vec::new())).collect();
    works::list(client, &key, |work| {
        by_cluster.entry(Key::of_json(&work).namespace).or_default().push(work)
    })
    .await?;

    // Equal specs are shared, so that they are later parsed and compared only once.
    let mut specs = HashMap::new();
    let mut shared = |spec: ManifestWorkSpec| -> Arc<ManifestWorkSpec> {
        let manifests: String =
            spec.workload.manifests.iter().map(|manifest| manifest.as_str()).collect();
        let digest = json::sha256_hex(manifests + &json!(spec.delete_option).to_string());
        specs.entry(digest).or_insert_with(|| Arc::new(spec)).clone()
    };
    let mut unchanged = BTreeMap::<String, Vec<String>>::new();
    for (cluster, works) in by_cluster.into_iter().filter(|(cluster, _)| is_concerned(cluster)) {
        let of_rollout = targets.contains(&cluster).then_some(&of_rollout);
        match preview.of_cluster(of_rollout, &cluster, &works).await {
            Ok(change) => {
                let [before, after] =
                    [change.before, change.after].map(|spec| spec.map(&mut shared));
                forecast.shifts.push(WorkChange { cluster, before, after });
            }
            Err(why) => unchanged.entry(why.to_string()).or_default().push(cluster),
        }
    }
    for (why, clusters) in unchanged {
        forecast.notes.insert(format!(
            "Rollout {key} is not shown for {}: {why}.",
            some_of(&clusters, MAX_NAMES)
        ));
    }
    Ok(())
}
