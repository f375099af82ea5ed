//! What an application's manifests need of each cluster and of the hub, and their mistakes.

use std::collections::BTreeSet;

use serde_json::Value;
use towline_api::{
    application::{
        Application, BundleReference, DATA_FROM_ANNOTATION, DATA_VALUES_ANNOTATION, StandIn,
    },
    names,
    work::Manifest,
};
use towline_control::json;

use crate::{
    object::{InvalidAnnotation, Lifecycle, ObjectId},
    values::{self, Uses},
};

/// A cluster can set its own claims and some of its labels, so only its name may choose a Secret.
const CLUSTER_NAME: &str = "${cluster.name}";
const ANNOTATION_PREFIX: &str = "towline.dev/";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Needs {
    pub values: Uses,
    /// The names of Secrets on the hub, which may hold `${cluster.name}`.
    pub secrets: BTreeSet<String>,
    /// Some manifest has an annotation that not every agent knows.
    pub has_lifecycle: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidObject {
    #[error(transparent)]
    Annotation(#[from] InvalidAnnotation),
    #[error("only a Secret can have the annotation {DATA_FROM_ANNOTATION}")]
    DataFromOnOtherKind,
    #[error("its kind is Towline's own, and cannot stand among other manifests")]
    StandIn,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{object}: {problem}")]
pub struct InvalidManifest {
    object: String,
    problem: InvalidObject,
}

impl Needs {
    pub fn of(manifests: &[Manifest]) -> Result<Self, InvalidManifest> {
        let mut needs = Self::default();
        for manifest in manifests {
            let text = manifest.as_str();
            if text.contains(values::START) || text.contains(ANNOTATION_PREFIX) {
                let mut object = manifest.parse().unwrap_or_default();
                let added = needs.add(manifest, &mut object);
                added.map_err(|problem| InvalidManifest {
                    object: ObjectId::of(&object).to_string(),
                    problem,
                })?;
            }
        }
        Ok(needs)
    }

    /// `object` is the manifest, parsed. It is not changed.
    pub(crate) fn add(
        &mut self,
        manifest: &Manifest,
        object: &mut Value,
    ) -> Result<(), InvalidObject> {
        // An agent would follow such a manifest to any Bundle or Secret that it may read.
        if Application::is(manifest) || BundleReference::is(manifest) {
            return Err(InvalidObject::StandIn);
        }
        self.has_lifecycle |= Lifecycle::of(object)? != Lifecycle::default();
        self.secrets.extend(data_source(object)?.map(str::to_owned));
        let in_data = json::annotation(object, DATA_VALUES_ANNOTATION).unwrap_or_default();
        values::note_uses(in_data, &mut self.values);
        for text in values::texts_of(object) {
            values::note_uses(text, &mut self.values);
        }
        Ok(())
    }
}

pub(crate) fn data_source(manifest: &Value) -> Result<Option<&str>, InvalidObject> {
    let Some(source) = json::annotation(manifest, DATA_FROM_ANNOTATION) else { return Ok(None) };
    if !ObjectId::of(manifest).is_secret() {
        return Err(InvalidObject::DataFromOnOtherKind);
    }
    if !names::is_dns_subdomain(&secret_name(source, "cluster")) {
        let expected = "a Secret's name, in which only ${cluster.name} is replaced";
        return Err(InvalidAnnotation {
            key: DATA_FROM_ANNOTATION,
            expected,
            value: source.into(),
        }
        .into());
    }
    Ok(Some(source))
}

/// The Secret that a source means for one cluster.
pub fn secret_name(source: &str, cluster: &str) -> String {
    source.replace(CLUSTER_NAME, cluster)
}
