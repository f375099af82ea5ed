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
    limits::{MAX_SECRETS, MAX_VALUES, OverLimit},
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
    #[error(transparent)]
    OverLimit(#[from] OverLimit),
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
            if manifest.may_contain(values::START) || manifest.may_contain(ANNOTATION_PREFIX) {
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
        check_is_no_stand_in(manifest)?;
        self.has_lifecycle |= Lifecycle::of(object)? != Lifecycle::default();
        self.secrets.extend(data_source(object)?.map(str::to_owned));
        let in_data = json::annotation(object, DATA_VALUES_ANNOTATION).unwrap_or_default();
        values::note_uses(in_data, &mut self.values);
        for text in values::texts_of(object) {
            values::note_uses(text, &mut self.values);
        }
        if self.values.len() > MAX_VALUES {
            return Err(OverLimit::Values.into());
        }
        if self.secrets.len() > MAX_SECRETS {
            return Err(OverLimit::Secrets.into());
        }
        Ok(())
    }
}

/// An agent would follow such a manifest to any Bundle or Secret, and the hub would let it.
pub(crate) fn check_is_no_stand_in(manifest: &Manifest) -> Result<(), InvalidObject> {
    if Application::is(manifest) || BundleReference::is(manifest) {
        return Err(InvalidObject::StandIn);
    }
    Ok(())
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_spelling_hides_a_stand_in_or_a_source() {
        let needs = |text: &str| Needs::of(&[Manifest::from_json(text).unwrap()]);
        for group in ["towline.dev/", r"towline.dev\/", r"\u0074owline.dev/"] {
            let stand_in = format!(r#"{{"apiVersion":"{group}v1","kind":"Application"}}"#);
            assert_eq!(needs(&stand_in).unwrap_err().problem, InvalidObject::StandIn);
            let secret = format!(
                r#"{{"apiVersion":"v1","kind":"Secret","metadata":{{"annotations":{{"{group}data-from":"a"}}}}}}"#
            );
            assert_eq!(needs(&secret).unwrap().secrets, ["a".to_owned()].into());
        }
    }

    #[test]
    fn too_many_placeholders_are_refused() {
        let needs = |count: usize| {
            let text: String = (0..count).map(|key| format!("${{cluster.labels.{key}}}")).collect();
            Needs::of(&[Manifest::new(&json!({ "data": text })).unwrap()])
        };
        assert_eq!(needs(MAX_VALUES).unwrap().values.len(), MAX_VALUES);
        assert_eq!(needs(MAX_VALUES + 1).unwrap_err().problem, OverLimit::Values.into());
    }
}
