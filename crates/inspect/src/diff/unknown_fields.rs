//! Finds misspelt fields in the manifests of works and replica sets, which the hub stores unchecked.
//!
//! The hub's OpenAPI documents stand in for the clusters'. A strict dry run would need the right to
//! create each kind on the hub, which a work's author seldom has.

use std::{collections::BTreeMap, fmt};

use kube::Client;
use serde::Serialize;
use serde_json::{Value, json};
use towline_api::{replica_set::ManifestWorkReplicaSet, work::ManifestWork};
use towline_connect::RequestError;
use towline_control::{Failure, Kind, Step, json};

use super::text::title;

/// A field that the schema of its manifest's kind lacks.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct UnknownField {
    /// The work or the replica set.
    pub object: String,
    pub manifest: String,
    /// Such as `spec.template.spec.containers[0].resouces`.
    pub field: String,
}

impl fmt::Display for UnknownField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {} has the unknown field {}.", self.manifest, self.object, self.field)
    }
}

/// A kind that the hub does not serve is left unchecked.
pub(super) async fn find(
    client: &Client,
    objects: &[&Value],
) -> Result<Vec<UnknownField>, Failure> {
    let mut by_document = BTreeMap::<String, Vec<(&Value, &Value)>>::new();
    for object in objects {
        for manifest in manifests(object) {
            by_document.entry(document_name(manifest)).or_default().push((object, manifest));
        }
    }
    if by_document.is_empty() {
        return Ok(Vec::new());
    }
    let step = "read the hub's OpenAPI documents";
    let index = get(client, "/openapi/v3").await.step(step)?;
    by_document.retain(|name, _| index["paths"].get(name).is_some());
    let mut found = Vec::new();
    for (name, manifests) in by_document {
        let document = get(client, &format!("/openapi/v3/{name}")).await.step(step)?;
        for (object, manifest) in manifests {
            found.extend(in_manifest(&document, manifest).into_iter().map(|field| UnknownField {
                object: title(object),
                manifest: title(manifest),
                field,
            }));
        }
    }
    Ok(found)
}

async fn get(client: &Client, path: &str) -> Result<Value, RequestError> {
    let request = http::Request::get(path).body(Vec::new()).map_err(kube::Error::HttpError)?;
    Ok(serde_json::from_str(&client.request_text(request).await?)?)
}

fn manifests(object: &Value) -> &[Value] {
    if Kind::of::<ManifestWork>().is_that_of(object) {
        json::items(&object["spec"]["workload"]["manifests"])
    } else if Kind::of::<ManifestWorkReplicaSet>().is_that_of(object) {
        json::items(&object["spec"]["manifestWorkTemplate"]["workload"]["manifests"])
    } else {
        &[]
    }
}

fn document_name(manifest: &Value) -> String {
    let api_version = manifest["apiVersion"].as_str().unwrap_or_default();
    let root = if api_version.contains('/') { "apis" } else { "api" };
    format!("{root}/{api_version}")
}

fn in_manifest(document: &Value, manifest: &Value) -> Vec<String> {
    let api_version = manifest["apiVersion"].as_str().unwrap_or_default();
    let (group, version) = json::group_and_version(api_version);
    let kind = json!({ "group": group, "version": version, "kind": manifest["kind"] });
    let mut schemas = document["components"]["schemas"].as_object().into_iter().flatten();
    let own = schemas.find(|(_, schema)| {
        json::items(&schema["x-kubernetes-group-version-kind"]).contains(&kind)
    });
    own.map(|(_, schema)| in_value(document, schema, manifest, "")).unwrap_or_default()
}

/// The paths of the unknown fields in `value`, which is itself at `path`.
fn in_value(document: &Value, schema: &Value, value: &Value, path: &str) -> Vec<String> {
    let schema = resolved(document, schema);
    let mut found = Vec::new();
    for (index, item) in json::items(value).iter().enumerate() {
        found.extend(in_value(document, &schema["items"], item, &format!("{path}[{index}]")));
    }
    for (name, field) in value.as_object().into_iter().flatten() {
        let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
        match schema["properties"].get(name).or_else(|| schema.get("additionalProperties")) {
            Some(known) => found.extend(in_value(document, known, field, &path)),
            None if lists_all_its_fields(schema) => found.push(path),
            None => {}
        }
    }
    found
}

/// A schema with no properties, such as that of a `RawExtension`, takes anything.
fn lists_all_its_fields(schema: &Value) -> bool {
    schema["properties"].is_object() && schema["x-kubernetes-preserve-unknown-fields"] != true
}

/// Kubernetes wraps a reference in `allOf` when it has a description or a default beside it.
fn resolved<'a>(document: &'a Value, schema: &'a Value) -> &'a Value {
    let reference = schema["$ref"].as_str().or_else(|| schema["allOf"][0]["$ref"].as_str());
    reference.and_then(|reference| document.pointer(reference.strip_prefix('#')?)).unwrap_or(schema)
}
