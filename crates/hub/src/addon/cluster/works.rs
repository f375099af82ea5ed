//! Writes a template's works on one cluster.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::json;
use towline_api::{names::ADDON_NAME_LABEL, work::ManifestWorkSpec};
use towline_control::{Failure, Key, Step, json};

use super::plan::{self, Origin, WorkAction};
use crate::{
    addon::{
        template::{RenderError, Template, works},
        work::{self, AddOnNote, Metadata, Work},
    },
    work::writer::{SpecPatch, WorkUpdate, WorkWriter},
};

#[derive(Debug, thiserror::Error)]
pub(super) enum WorkError {
    #[error("The template cannot be rendered for this cluster: {0}.")]
    Render(#[from] RenderError),
    #[error("The hub {0}")]
    Request(#[from] Failure),
}

pub(super) struct Works<'a> {
    pub(super) writer: &'a WorkWriter<Work>,
    pub(super) template: Template<'a>,
    /// The value of the cluster's annotation for image mirrors.
    pub(super) registries: &'a str,
    pub(super) hashes: String,
    pub(super) owner: OwnerReference,
}

impl Works<'_> {
    /// All are rendered before any is written, so a template that fails changes nothing.
    /// Without `may_render`, the configs are not those that the hashes name.
    pub(super) async fn deploy(
        &self,
        stored: &[(Key, Arc<Work>)],
        may_render: bool,
    ) -> Result<(), WorkError> {
        let origin =
            Origin { hashes: &self.hashes, inputs: &self.inputs(), owner_uid: &self.owner.uid };
        let mut live = stored.to_vec();
        live.retain(|(_, work)| !work.meta.is_terminating);
        match plan::work_action(stored, &origin) {
            WorkAction::Adopt => {
                for (key, work) in &live {
                    self.write(key, Some(work), None, live.len()).await?;
                }
            }
            WorkAction::Render if may_render => {
                let rendered = self.template.render(self.registries)?;
                let specs = works::deploy_specs(&self.template, &rendered.manifests, &live)
                    .step("pack its manifests")?;
                for (name, spec) in &specs {
                    let key = Key::new(&self.template.addon.namespace, name);
                    match stored.iter().find(|(other, _)| *other == key) {
                        // It is made again once it has gone.
                        Some((_, work)) if work.meta.is_terminating => {}
                        found => {
                            self.write(
                                &key,
                                found.map(|(_, work)| &**work),
                                Some(spec),
                                specs.len(),
                            )
                            .await?
                        }
                    }
                }
                for (key, work) in live.iter().filter(|(key, _)| !specs.contains_key(&key.name)) {
                    self.writer.delete(key, &work.meta).await?;
                }
            }
            WorkAction::Keep | WorkAction::Render => {}
        }
        Ok(())
    }

    /// Says whether the template has any.
    pub(super) async fn start_hooks(&self) -> Result<bool, WorkError> {
        let hooks = self.template.render(self.registries)?.hooks;
        if hooks.is_empty() {
            return Ok(false);
        }
        let spec = works::hook_spec(&self.template, &hooks).step("pack its hooks")?;
        let Key { namespace, name } = self.template.addon;
        self.write(&Key::new(namespace, &work::hook_name(name)), None, Some(&spec), 1).await?;
        Ok(true)
    }

    /// A digest of what the rendering depends on, besides the configs' hashes.
    fn inputs(&self) -> String {
        let has_mirrors =
            self.template.config.is_some_and(|config| !config.spec.registries.is_empty());
        let registries = if has_mirrors { "" } else { self.registries };
        json::digest(&json!([registries, self.template.stated_namespace()]))
    }

    async fn write(
        &self,
        key: &Key,
        stored: Option<&Work>,
        spec: Option<&ManifestWorkSpec>,
        count: usize,
    ) -> Result<(), Failure> {
        let labels =
            BTreeMap::from([(ADDON_NAME_LABEL.to_owned(), self.template.addon.name.clone())]);
        let note = AddOnNote {
            generation: stored.map_or(1, |work| work.meta.generation),
            inputs: self.inputs(),
            count,
            beside: Some(
                Metadata { hashes: self.hashes.clone(), owner: self.owner.clone() }.into(),
            ),
        };
        let spec =
            spec.map(SpecPatch::new).transpose().step(format_args!("write ManifestWork {key}"))?;
        let update = WorkUpdate { labels: &labels, note: &note, spec: spec.as_ref() };
        let written = self.writer.write(key, stored.map(|work| &work.meta), &update).await;
        written.map_err(|error| error.into_failure(key))
    }
}
