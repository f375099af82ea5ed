//! Karmada's default priority class is `system-node-critical`. GKE, among others, refuses pods of
//! the system classes in a namespace that has no quota for them. They then run without a class.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use serde_json::json;
use towline_control::{Manifest, Objects, json, lock};

use super::Pass;

const FIELD: &str = "priorityClassName";
/// The quota plugin's refusal has no reason of its own, only these words.
const NO_QUOTA: &str = "insufficient quota to match these scopes";

impl Pass<'_> {
    /// Returns the classes that it took off. The host is asked about a pod of `sample`.
    pub(super) async fn drop_refused_priority(
        &self,
        sample: &Manifest,
        workloads: impl IntoIterator<Item = &mut Manifest>,
    ) -> BTreeSet<String> {
        let workloads: Vec<_> = workloads.into_iter().collect();
        let mut classes: BTreeSet<_> =
            workloads.iter().map(|workload| class_of(workload)).collect();
        classes.retain(|class| class.starts_with("system-"));
        let mut refused = BTreeSet::new();
        for class in classes {
            if self.refuses(sample, &class).await {
                refused.insert(class);
            }
        }
        for workload in workloads.into_iter().filter(|one| refused.contains(&class_of(one))) {
            json::map_at(&mut workload.body, &["spec", "template", "spec"]).remove(FIELD);
        }
        let mut memories = lock(&self.operator.memories);
        memories.entry(self.owner.clone()).or_default().refused_classes.clone_from(&refused);
        refused
    }

    async fn refuses(&self, sample: &Manifest, class: &str) -> bool {
        let mut pod = sample.body["spec"]["template"].clone();
        let metadata = json::map_at(&mut pod, &["metadata"]);
        metadata.insert("namespace".into(), json!(sample.key().namespace));
        metadata.insert("generateName".into(), json!(format!("{}-", sample.key().name)));
        json::map_at(&mut pod, &["spec"]).insert(FIELD.into(), class.into());
        match Objects::of::<Pod>(self.host.plot.client()).rehearse_create(&pod).await {
            Ok(_) => false,
            Err(error) if error.to_string().contains(NO_QUOTA) => true,
            // A change would restart every pod, so without an answer the last one stands.
            Err(_) => lock(&self.operator.memories)
                .get(self.owner)
                .is_some_and(|memory| memory.refused_classes.contains(class)),
        }
    }
}

fn class_of(workload: &Manifest) -> String {
    workload.body["spec"]["template"]["spec"][FIELD].as_str().unwrap_or_default().to_owned()
}
