//! Whether a Namespace of an application holds more than the application. Deleting it would delete that too.

use jiff::Timestamp;
use kube::Client;
use serde_json::Value;
use towline_api::work_status::AppliedManifestWork;
use towline_connect::RequestError;
use towline_control::{Objects, Scope, json};

/// Nearly anything that runs in a namespace or keeps data there has one of these.
const RESOURCES: [(&str, &str); 9] = [
    ("", "persistentvolumeclaims"),
    ("", "secrets"),
    ("", "configmaps"),
    ("", "services"),
    ("", "pods"),
    ("apps", "deployments"),
    ("apps", "statefulsets"),
    ("apps", "daemonsets"),
    ("batch", "cronjobs"),
];
/// Kubernetes puts it into every namespace.
const ROOT_CA: &str = "kube-root-ca.crt";

/// The application's own objects must be gone already.
pub(super) async fn is_in_use(
    client: &Client,
    namespace: &Value,
    record: &AppliedManifestWork,
) -> Result<bool, RequestError> {
    let created = json::metadata(namespace, "creationTimestamp").parse::<Timestamp>().ok();
    let was_there_first = created < record.metadata.creation_timestamp.as_ref().map(|time| time.0);
    if was_there_first {
        return Ok(true);
    }
    let scope = Scope::namespace(json::metadata(namespace, "name")).metadata_only();
    for (group, resource) in RESOURCES {
        let mut is_found = false;
        let note = |object: Value| is_found |= would_be_lost(resource, &object);
        match Objects::new(client, group, "v1", resource).list(&scope, note).await {
            Err(error) if error.code() == Some(403) => return Ok(true),
            listed => drop(listed?),
        }
        if is_found {
            return Ok(true);
        }
    }
    Ok(false)
}

/// What a controller has made goes or stays with its owner, but a claim always counts for its data.
fn would_be_lost(resource: &str, object: &Value) -> bool {
    let owners = json::items(&object["metadata"]["ownerReferences"]);
    let is_derived = owners.iter().any(|owner| owner["controller"] == true)
        || json::metadata(object, "name") == ROOT_CA;
    resource == "persistentvolumeclaims" || !(is_derived || json::is_terminating(object))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn claims_count_and_so_does_what_someone_put_there() {
        let made = json!({ "ownerReferences": [{ "controller": true }] });
        for (resource, metadata, expected) in [
            ("secrets", json!({ "name": "login" }), true),
            ("secrets", json!({ "ownerReferences": [{ "kind": "AppliedManifestWork" }] }), true),
            ("secrets", json!({ "deletionTimestamp": "2030-01-01T00:00:00Z" }), false),
            ("configmaps", json!({ "name": ROOT_CA }), false),
            ("pods", made.clone(), false),
            ("persistentvolumeclaims", made, true),
        ] {
            assert_eq!(
                would_be_lost(resource, &json!({ "metadata": metadata })),
                expected,
                "{metadata}"
            );
        }
    }
}
