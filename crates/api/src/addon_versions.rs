//! v1alpha1 and v1beta1 spell some fields of a ManagedClusterAddOn differently, and the server
//! converts nothing. These functions add the spelling that a writer has left out. They never take
//! away what it wrote, or it would write that again.

use serde_json::{Map, Value, json};

use crate::{addon::ManagedClusterAddOnStatus, json::items, names::CLIENT_SIGNER};

/// v1beta1's form of `spec.installNamespace`.
pub const NAMESPACE_ANNOTATION: &str =
    "addon.open-cluster-management.io/v1alpha1-install-namespace";
/// The install namespace when both forms last agreed. The one that differs from it is the newer.
pub const MIRRORED_NAMESPACE_ANNOTATION: &str = "towline.dev/mirrored-namespace";

const DRIVER: &str = "kubeClientDriver";

/// What a stored add-on lacks, as JSON merge patches.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Missing {
    pub in_object: Option<Value>,
    pub in_status: Map<String, Value>,
}

/// Gives an add-on both spellings, so that it reads the same whichever version wrote it.
pub fn complete(addon: &mut Value) -> Missing {
    let mut missing = Missing::default();
    if let Some(namespace) = unmirrored_namespace(addon) {
        let annotations =
            json!({ NAMESPACE_ANNOTATION: namespace, MIRRORED_NAMESPACE_ANNOTATION: namespace });
        missing.in_object = Some(json!({
            "metadata": { "annotations": annotations },
            "spec": { "installNamespace": namespace },
        }));
        set(addon, &["metadata", "annotations", NAMESPACE_ANNOTATION], namespace.into());
    }
    if let Some(status) = addon.get_mut("status") {
        missing.in_status = complete_status(status);
    }
    missing
}

/// The status to write, in both spellings.
pub fn in_both_versions(status: &ManagedClusterAddOnStatus) -> Value {
    let mut status = json!(status);
    complete_status(&mut status);
    status
}

fn unmirrored_namespace(addon: &Value) -> Option<String> {
    let annotations = &addon["metadata"]["annotations"];
    let [field, annotation, mirrored] = [
        &addon["spec"]["installNamespace"],
        &annotations[NAMESPACE_ANNOTATION],
        &annotations[MIRRORED_NAMESPACE_ANNOTATION],
    ]
    .map(|value| value.as_str().filter(|text| crate::names::is_dns_label(text)));
    let newest = if field.is_some() && field != mirrored { field } else { annotation.or(field) };
    let is_mirrored = [field, annotation, mirrored] == [newest; 3];
    newest.filter(|_| !is_mirrored).map(str::to_owned)
}

/// Returns the fields that it has changed.
fn complete_status(status: &mut Value) -> Map<String, Value> {
    let driver = driver(status);
    let registrations = items(&status["registrations"]).iter();
    let registrations = registrations.map(|entry| complete_registration(entry, &driver));
    let references = items(&status["configReferences"]).iter().map(complete_reference);
    let complete = [
        ("registrations", registrations.collect()),
        ("configReferences", references.collect()),
        (DRIVER, driver.clone()),
    ];
    let mut changed = Map::new();
    for (field, value) in complete {
        let is_empty = value.is_null() || value == json!([]);
        if !is_empty && status[field] != value {
            set(status, &[field], value.clone());
            changed.insert(field.into(), value);
        }
    }
    changed
}

/// A v1beta1 client replaces the list in its own spelling alone, so such an entry is the newer.
fn driver(status: &Value) -> Value {
    let mut entries = items(&status["registrations"]).iter();
    match entries.find(|entry| entry["kubeClient"]["driver"].is_string()) {
        Some(entry) if entry["signerName"].is_null() || status[DRIVER].is_null() => {
            entry["kubeClient"]["driver"].clone()
        }
        _ => status[DRIVER].clone(),
    }
}

fn complete_registration(stored: &Value, driver: &Value) -> Value {
    let mut entry = stored.clone();
    match (stored["type"].as_str(), stored["signerName"].as_str()) {
        (None, Some(CLIENT_SIGNER)) => {
            set(&mut entry, &["type"], "kubeClient".into());
            set(&mut entry, &["kubeClient", "subject"], subject(&stored["subject"], None));
        }
        (None, Some(signer)) => {
            let subject = subject(&stored["subject"], Some("organizationUnits"));
            set(&mut entry, &["type"], "customSigner".into());
            set(&mut entry, &["customSigner"], json!({ "signerName": signer, "subject": subject }));
        }
        (Some("kubeClient"), None) => {
            set(&mut entry, &["signerName"], CLIENT_SIGNER.into());
            set(&mut entry, &["subject"], subject(&stored["kubeClient"]["subject"], None));
        }
        (Some(_), None) if stored["customSigner"].is_object() => {
            let signer = &stored["customSigner"];
            set(&mut entry, &["signerName"], signer["signerName"].clone());
            set(&mut entry, &["subject"], subject(&signer["subject"], Some("organizationUnit")));
        }
        _ => {}
    }
    if entry["type"] == "kubeClient" && driver.is_string() {
        set(&mut entry, &["kubeClient", "driver"], driver.clone());
    }
    entry
}

/// `units_field` is where the result has the units, if it can hold any.
fn subject(given: &Value, units_field: Option<&str>) -> Value {
    let units = given.get("organizationUnit").or(given.get("organizationUnits"));
    let fields = [
        Some("user").zip(given.get("user")),
        Some("groups").zip(given.get("groups")),
        units_field.zip(units),
    ];
    fields.into_iter().flatten().map(|(field, value)| (field, value.clone())).collect()
}

fn complete_reference(stored: &Value) -> Value {
    let mut entry = stored.clone();
    for field in ["namespace", "name"] {
        match (stored["desiredConfig"].get(field), stored.get(field)) {
            (Some(value), _) => set(&mut entry, &[field], value.clone()),
            (None, Some(value))
                if stored["desiredConfig"].is_null() && stored["name"].is_string() =>
            {
                set(&mut entry, &["desiredConfig", field], value.clone());
            }
            _ => {}
        }
    }
    entry
}

/// Leaves alone a value that has no fields, where indexing would panic.
fn set(target: &mut Value, path: &[&str], value: Value) {
    let Some((first, rest)) = path.split_first() else { return *target = value };
    if target.is_null() {
        *target = json!({});
    }
    if let Some(fields) = target.as_object_mut() {
        set(fields.entry(*first).or_insert(Value::Null), rest, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn completed(status: Value) -> Value {
        let mut addon = json!({ "status": status });
        complete(&mut addon);
        assert_eq!(complete(&mut addon.clone()), Missing::default(), "a second pass adds nothing");
        addon["status"].take()
    }

    #[test]
    fn either_spelling_gives_the_same_status() {
        let client = json!({ "user": "u", "groups": ["g"] });
        let desired = json!({ "namespace": "n", "name": "c" });
        let alpha = json!({
            "kubeClientDriver": "csr",
            "registrations": [
                { "signerName": CLIENT_SIGNER, "subject": client },
                { "signerName": "example.com/s", "subject": { "organizationUnit": ["o"] } },
            ],
            "configReferences": [{ "resource": "r", "namespace": "n", "name": "c" }],
        });
        let signer =
            json!({ "signerName": "example.com/s", "subject": { "organizationUnits": ["o"] } });
        let beta = json!({
            "registrations": [
                { "type": "kubeClient", "kubeClient": { "driver": "csr", "subject": client } },
                { "type": "customSigner", "customSigner": signer },
            ],
            "configReferences": [{ "resource": "r", "desiredConfig": desired }],
        });
        assert_eq!(completed(alpha), completed(beta));
    }

    #[test]
    fn the_driver_that_was_written_last_wins() {
        let beta_only = json!({ "type": "kubeClient", "kubeClient": { "driver": "csr" } });
        let mut both = beta_only.clone();
        both["signerName"] = CLIENT_SIGNER.into();
        for (entry, expected) in [(beta_only, "csr"), (both, "token")] {
            let status =
                completed(json!({ "kubeClientDriver": "token", "registrations": [entry] }));
            assert_eq!(status["kubeClientDriver"], expected);
            assert_eq!(status["registrations"][0]["kubeClient"]["driver"], expected);
        }
    }

    #[test]
    fn the_install_namespace_that_was_written_last_wins() {
        for (field, annotation, mirrored, expected) in [
            (None, None, None, None),
            (None, None, Some("a"), None),
            (Some("a"), None, None, Some("a")),
            (None, Some("a"), None, Some("a")),
            (Some("a"), Some("a"), Some("a"), None),
            (Some("b"), Some("a"), Some("a"), Some("b")),
            (Some("a"), Some("b"), Some("a"), Some("b")),
            (None, Some("a"), Some("a"), Some("a")),
            (None, Some("Not a name"), None, None),
        ] {
            let annotations = json!({ NAMESPACE_ANNOTATION: annotation, MIRRORED_NAMESPACE_ANNOTATION: mirrored });
            let addon = json!({
                "metadata": { "annotations": annotations },
                "spec": { "installNamespace": field },
            });
            assert_eq!(unmirrored_namespace(&addon).as_deref(), expected, "{addon}");
        }
    }

    #[test]
    fn values_of_the_wrong_type_are_left_as_they_are() {
        let status = json!({ "registrations": [1, "a", {}], "configReferences": [[], null] });
        assert_eq!(completed(status.clone()), status);
        assert_eq!(completed(json!(3)), json!(3));
    }
}
