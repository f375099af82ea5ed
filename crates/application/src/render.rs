//! Makes one cluster's manifests. The agent does so itself if it can, and otherwise the hub does.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value};
use towline_api::{
    application::{
        Application, DATA_FROM_ANNOTATION, DATA_VALUES_ANNOTATION, INSTALL_WAVE_ANNOTATION,
        Override, RUN_ON_ANNOTATION, WAVE_ANNOTATION,
    },
    overrides::{ALL_IMAGES_ANNOTATION, OverridePolicy},
    work::Manifest,
};
use towline_control::json;
use towline_schedule::propagation::{
    Member,
    overrides::{self, OverrideError},
};

use crate::{
    bundle,
    limits::{Allowance, MAX_OBJECT_BYTES, OverLimit},
    needs::{self, InvalidObject},
    object::{self, Lifecycle, ObjectId, RunOn},
    values::{self, SubstitutionError, Values},
};

const HOOK_REVISION_ANNOTATION: &str = "towline.dev/hook-revision";

/// The `data` of Secrets on the hub, by their names.
pub type SecretData = BTreeMap<String, Map<String, Value>>;

/// No message quotes a Secret's data.
#[derive(Debug, thiserror::Error)]
#[error("{object}: {cause}")]
pub struct RenderError {
    object: ObjectId,
    cause: Box<Cause>,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("it cannot be read: {0}")]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Invalid(#[from] InvalidObject),
    #[error(transparent)]
    Override(#[from] OverrideError),
    #[error(transparent)]
    Substitution(#[from] SubstitutionError),
    #[error(transparent)]
    OverLimit(#[from] OverLimit),
    #[error("its data is in Secret {0}, which the work does not list")]
    UnlistedSecret(String),
}

/// `content` is what the application's Bundles hold, or else its own manifests. With no `secrets`,
/// Secrets are left without their data, as for a diff.
pub fn render(
    application: &Application,
    cluster: &str,
    content: &[Manifest],
    secrets: Option<&SecretData>,
) -> Result<Vec<Manifest>, RenderError> {
    let mut renderer = Renderer {
        application,
        cluster,
        secrets,
        revision: revision(application),
        policies: application.overrides.iter().map(policy).collect(),
    };
    let mut allowance = Allowance::for_content();
    let mut rendered = Vec::with_capacity(content.len());
    for manifest in content {
        let failed = |cause| RenderError {
            object: ObjectId::of(&manifest.parse().unwrap_or_default()),
            cause: Box::new(cause),
        };
        if let Some(manifest) = renderer.render(manifest).map_err(failed)? {
            allowance.take(manifest.as_str().len()).map_err(|limit| failed(limit.into()))?;
            rendered.push(manifest);
        }
    }
    Ok(rendered)
}

fn revision(application: &Application) -> String {
    if application.bundle.is_empty() {
        let text: String = application.manifests.iter().map(Manifest::as_str).collect();
        return json::digest(&text.into());
    }
    bundle::split_name(&application.bundle).1.to_owned()
}

fn policy(given: &Override) -> OverridePolicy {
    let mut policy = OverridePolicy::new(&given.name, given.spec.clone());
    if given.all_images {
        policy.metadata.annotations = Some([(ALL_IMAGES_ANNOTATION.into(), "true".into())].into());
    }
    policy
}

struct Renderer<'a> {
    application: &'a Application,
    cluster: &'a str,
    secrets: Option<&'a SecretData>,
    revision: String,
    policies: Vec<OverridePolicy>,
}

impl Renderer<'_> {
    /// Nothing for a manifest that is not for this cluster.
    fn render(&mut self, manifest: &Manifest) -> Result<Option<Manifest>, Cause> {
        let marks =
            [values::START, RUN_ON_ANNOTATION, INSTALL_WAVE_ANNOTATION, DATA_FROM_ANNOTATION];
        if self.policies.is_empty() && !marks.iter().any(|mark| manifest.may_contain(mark)) {
            return Ok(Some(manifest.clone()));
        }
        let mut object = manifest.parse()?;
        let run_on = Lifecycle::of(&object).map_err(InvalidObject::from)?.run_on;
        if run_on == Some(RunOn::Upgrade) && self.application.is_install {
            return Ok(None);
        }
        if self.application.is_install
            && let Some(wave) =
                json::annotation(&object, INSTALL_WAVE_ANNOTATION).map(str::to_owned)
        {
            object::annotate(&mut object, WAVE_ANNOTATION, &wave);
        }
        // The source is read before the overrides, whose author may have no right to Secrets.
        let source =
            needs::data_source(&object)?.map(|source| needs::secret_name(source, self.cluster));
        self.apply_overrides(&mut object)?;
        let mut room = MAX_OBJECT_BYTES;
        if let Some(values) = &self.application.values {
            for text in values::texts_of(&mut object) {
                *text = values::substitute(text, values, &mut room)?;
            }
        }
        if let Some(source) = source {
            self.add_data(&mut object, source, &mut room)?;
        }
        if matches!(run_on, Some(RunOn::Upgrade | RunOn::Revision))
            && ObjectId::of(&object).known_kind().runs_once
        {
            object::annotate_pods(&mut object, HOOK_REVISION_ANNOTATION, &self.revision);
        }
        let rendered = Manifest::new(&object)?;
        // An override may have changed its API group.
        needs::check_is_no_stand_in(&rendered)?;
        // An unchanged manifest shares its memory with the content.
        Ok(Some(if rendered == *manifest { manifest.clone() } else { rendered }))
    }

    fn apply_overrides(&mut self, object: &mut Value) -> Result<(), OverrideError> {
        // A policy that a rollout names is for all of its objects, whatever their namespaces.
        for policy in &mut self.policies {
            policy.metadata.namespace = Some(json::metadata(object, "namespace").to_owned());
        }
        let policies: Vec<_> = self.policies.iter().collect();
        overrides::apply_policies(object, &policies, &Member::default()).map(drop)
    }

    fn add_data(&self, secret: &mut Value, source: String, room: &mut usize) -> Result<(), Cause> {
        let Some(secrets) = self.secrets else { return Ok(()) };
        let mut data = secrets.get(&source).ok_or(Cause::UnlistedSecret(source))?.clone();
        let uses_values = json::annotation(secret, DATA_VALUES_ANNOTATION).is_some();
        if let Some(values) = self.application.values.as_ref().filter(|_| uses_values) {
            for entry in data.values_mut() {
                substitute_in_base64(entry, values, room)?;
            }
        }
        if let Some(plain) = secret.get_mut("stringData").and_then(Value::as_object_mut) {
            plain.retain(|key, _| !data.contains_key(key));
        }
        json::map_at(secret, &["data"]).extend(data);
        Ok(())
    }
}

fn substitute_in_base64(
    entry: &mut Value,
    values: &Values,
    room: &mut usize,
) -> Result<(), SubstitutionError> {
    let bytes = entry.as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
    if let Some(text) = bytes.and_then(|bytes| String::from_utf8(bytes).ok()) {
        *entry = BASE64_STANDARD.encode(values::substitute(&text, values, room)?).into();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn rendered(application: Value, object: Value) -> Result<Value, RenderError> {
        let data = json!({ "url": BASE64_STANDARD.encode("db.${cluster.name}") });
        let secrets = SecretData::from([("db-edge1".into(), from_value(data).unwrap())]);
        let content = [Manifest::new(&object).unwrap()];
        let manifests =
            render(&from_value(application).unwrap(), "edge1", &content, Some(&secrets))?;
        Ok(manifests.first().map_or(Value::Null, |manifest| manifest.parse().unwrap()))
    }

    fn annotated(api_version: &str, kind: &str, annotations: Value) -> Value {
        json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": "a", "namespace": "other", "annotations": annotations } })
    }

    #[test]
    fn values_reach_strings_and_never_a_name_or_a_key() {
        let name = "${cluster.name}";
        let object = |value| json!({ "kind": name, "metadata": { "name": name, "namespace": name, "labels": { "a": value } }, "data": { name: [value] } });
        assert_eq!(
            rendered(json!({ "values": { "name": "x" } }), object(name)).unwrap(),
            object("x")
        );
        assert_eq!(rendered(json!({}), object(name)).unwrap(), object(name));
    }

    #[test]
    fn a_secret_gets_its_data_and_values_only_if_it_asks() {
        let application = || json!({ "values": { "name": "edge1" } });
        let url = |annotations| {
            let secret = rendered(application(), annotated("v1", "Secret", annotations)).unwrap();
            String::from_utf8(
                BASE64_STANDARD.decode(secret["data"]["url"].as_str().unwrap()).unwrap(),
            )
            .unwrap()
        };
        assert_eq!(
            url(json!({ DATA_FROM_ANNOTATION: "db-${cluster.name}" })),
            "db.${cluster.name}"
        );
        assert_eq!(
            url(json!({ DATA_FROM_ANNOTATION: "db-edge1", DATA_VALUES_ANNOTATION: "" })),
            "db.edge1"
        );
        let by_label =
            annotated("v1", "Secret", json!({ DATA_FROM_ANNOTATION: "db-${cluster.labels.a}" }));
        assert!(
            rendered(application(), by_label)
                .unwrap_err()
                .to_string()
                .contains("only ${cluster.name}")
        );
    }

    #[test]
    fn an_override_reaches_any_namespace_and_cannot_fetch_a_secret() {
        let added = json!({ DATA_FROM_ANNOTATION: "db-edge1", "at": "${cluster.name}" });
        let spec = json!({ "overriders": { "annotationsOverrider": [{ "operator": "add", "value": added }] } });
        let application =
            json!({ "values": { "name": "edge1" }, "overrides": [{ "name": "p", "spec": spec }] });
        let expected =
            annotated("v1", "Secret", json!({ DATA_FROM_ANNOTATION: "db-edge1", "at": "edge1" }));
        assert_eq!(rendered(application, annotated("v1", "Secret", json!({}))).unwrap(), expected);
    }

    #[test]
    fn a_hook_gets_new_pods_for_each_revision_that_it_runs_on() {
        for (run_on, is_install, expected) in [
            ("revision", true, Some(json!("abc"))),
            ("upgrade", false, Some(json!("abc"))),
            ("upgrade", true, None),
            ("install", false, Some(Value::Null)),
        ] {
            let job = annotated("batch/v1", "Job", json!({ RUN_ON_ANNOTATION: run_on }));
            let job =
                rendered(json!({ "bundle": "my-app-abc", "isInstall": is_install }), job).unwrap();
            let stamp =
                &job["spec"]["template"]["metadata"]["annotations"][HOOK_REVISION_ANNOTATION];
            assert_eq!((!job.is_null()).then(|| stamp.clone()), expected, "{run_on} {is_install}");
        }
    }
}
