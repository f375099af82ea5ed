//! The health scripts that a rollout's works carry, for the kinds that it delivers.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::json;
use towline_api::{
    cluster::ManagedCluster,
    interpreter::{Operation, ResourceInterpreterCustomization, TypeName},
    work::{Manifest, ManifestConfig},
    work_extension::Interpretation,
};
use towline_control::json;
use towline_kinds::interpreter::scripts_for;

#[derive(Default)]
pub(super) struct HealthScripts {
    configs: Vec<ManifestConfig>,
    /// It is empty if there are none.
    digest: String,
}

pub(super) fn kinds_of(manifests: &[Manifest]) -> BTreeSet<TypeName> {
    manifests.iter().filter_map(|manifest| serde_json::from_str(manifest.as_str()).ok()).collect()
}

impl HealthScripts {
    /// `kinds` is asked only if some customization has a health script.
    pub(super) fn new(
        customizations: &[Arc<ResourceInterpreterCustomization>],
        kinds: impl FnOnce() -> BTreeSet<TypeName>,
    ) -> Self {
        let all = || customizations.iter().map(Arc::as_ref);
        if all().all(|it| it.spec.customizations.script(Operation::InterpretHealth).is_none()) {
            return Self::default();
        }
        let config = |kind: TypeName| {
            let mut scripts = scripts_for(all(), &kind);
            scripts.retain(|operation, _| *operation == Operation::InterpretHealth);
            Some(Interpretation::new(scripts, false)?.to_config(&kind))
        };
        let configs: Vec<_> = kinds().into_iter().filter_map(config).collect();
        let digest = if configs.is_empty() { String::new() } else { json::digest(&json!(configs)) };
        Self { configs, digest }
    }

    /// Stands for what the cluster is to get. An agent that runs no scripts gets none.
    pub(super) fn digest_for(&self, cluster: Option<&ManagedCluster>) -> &str {
        if cluster.is_some_and(ManagedCluster::answers_queries) { &self.digest } else { "" }
    }

    /// Those that a work's note calls for.
    pub(super) fn configs_for(&self, digest: &str) -> &[ManifestConfig] {
        if digest.is_empty() { &[] } else { &self.configs }
    }
}
