//! The fields of a template that nobody asked for: the hub's API server defaulted or allocated them.
//! `managedFields` tell them from the rest.

use serde_json::{Map, Value};
use towline_api::{
    json::{escape_pointer_segment, items, unescape_pointer_segment},
    json_limits,
    names::LAST_APPLIED_ANNOTATION,
};

use crate::{
    Kind,
    ownership::{expand, matches},
};

const NODE_PORTS: &str = "/spec/ports/*/nodePort";
const CLIENT_SIDE_APPLY: &str = "kubectl-client-side-apply";

/// JSON Pointers to the defaulted fields.
///
/// There are none for a template without `managedFields`, and none inside a
/// pod template: its defaults are the same everywhere, and a change of it would restart pods.
pub fn find(template: &Value, managed_fields: &Value) -> Vec<String> {
    let entries = items(managed_fields).iter().filter(|entry| entry["subresource"] != "status");
    let last_applied = last_applied(template);
    let mut owners = Vec::new();
    for entry in entries {
        let file = if entry["manager"] == CLIENT_SIDE_APPLY { last_applied.as_ref() } else { None };
        owners.push(Owner { fields: &entry["fieldsV1"], file });
    }
    let mut found = Vec::new();
    if let Some(spec) = template.get("spec") {
        let owners: Vec<_> = owners.iter().filter_map(|owner| owner.field("spec")).collect();
        // With no owner of the spec at all, the record is missing and proves nothing.
        search(spec, &owners, "/spec", &mut found);
    }
    // To state the value that a field already has is no change, so the server records no owner for it.
    found.retain(|pointer| {
        last_applied.as_ref().and_then(|file| file.pointer(pointer)) != template.pointer(pointer)
    });
    found
}

fn last_applied(template: &Value) -> Option<Value> {
    json_limits::parse(template["metadata"]["annotations"][LAST_APPLIED_ANNOTATION].as_str()?).ok()
}

/// Each node port of a Service, with its JSON Pointer.
pub fn node_ports(service: &Value) -> Vec<(String, i64)> {
    let with_port = |pointer: String| Some((pointer.clone(), service.pointer(&pointer)?.as_i64()?));
    expand(NODE_PORTS, service).into_iter().filter_map(with_port).collect()
}

/// The node ports that someone's file states. Whoever edits a port's number becomes the owner of
/// its node port too, so mere ownership does not prove that one which the hub chose is now meant.
pub fn stated_node_ports(template: &Value, managed_fields: &Value) -> Vec<i64> {
    let appliers = items(managed_fields).iter().filter(|entry| entry["operation"] == "Apply");
    let lists: Vec<_> = appliers
        .filter_map(|entry| {
            Owner { fields: &entry["fieldsV1"], file: None }.field("spec")?.field("ports")
        })
        .collect();
    let is_applied = |port: &&Value| {
        lists.iter().any(|list| list.item(port).and_then(|item| item.field("nodePort")).is_some())
    };
    let applied = items(&template["spec"]["ports"])
        .iter()
        .filter(is_applied)
        .filter_map(|port| port["nodePort"].as_i64());
    let in_file = last_applied(template).map(|file| node_ports(&file)).unwrap_or_default();
    applied.chain(in_file.into_iter().map(|(_, port)| port)).collect()
}

/// What one field manager owns at one place of the object.
#[derive(Clone, Copy)]
struct Owner<'a> {
    fields: &'a Value,
    /// What `kubectl apply` was given there. A manager that sends whole objects also owns the
    /// defaults.
    file: Option<&'a Value>,
}

impl Owner<'_> {
    fn field(&self, name: &str) -> Option<Self> {
        let file = match self.file {
            Some(file) => Some(file.get(name)?),
            None => None,
        };
        Some(Self { fields: self.fields.get(format!("f:{name}"))?, file })
    }

    fn item(&self, item: &Value) -> Option<Self> {
        let is_its_key = |key: &str| {
            let key = key.strip_prefix("k:").and_then(|key| json_limits::parse(key).ok());
            let fields = key.as_ref().and_then(Value::as_object);
            fields.is_some_and(|key| key.iter().all(|(name, value)| item[name] == *value))
        };
        let (_, fields) = self.fields.as_object()?.iter().find(|(key, _)| is_its_key(key))?;
        Some(Self { fields, file: None })
    }

    /// Whether the manager owns the value as a whole, as it does an atomic one.
    fn owns_whole_value(&self) -> bool {
        self.fields.as_object().is_none_or(Map::is_empty)
    }
}

fn search(value: &Value, owners: &[Owner<'_>], pointer: &str, found: &mut Vec<String>) {
    let is_pod_template = pointer.ends_with("/template") || pointer.ends_with("/jobTemplate");
    if is_pod_template || owners.is_empty() || owners.iter().any(Owner::owns_whole_value) {
        return;
    }
    for (name, field) in value.as_object().into_iter().flatten() {
        let pointer = format!("{pointer}/{}", escape_pointer_segment(name));
        let owners: Vec<_> = owners.iter().filter_map(|owner| owner.field(name)).collect();
        if owners.is_empty() {
            found.push(pointer);
        } else {
            search(field, &owners, &pointer, found);
        }
    }
    for (index, item) in items(value).iter().enumerate() {
        let owners: Vec<_> = owners.iter().filter_map(|owner| owner.item(item)).collect();
        search(item, &owners, &format!("{pointer}/{index}"), found);
    }
}

/// Removes the defaulted fields from `copy`, which is `template` after overrides and the division
/// of replicas.
pub fn remove(pointers: &[String], template: &Value, copy: &mut Value) {
    let kind = Kind::of(template);
    let mut unwanted = Vec::new();
    for pointer in pointers {
        let Some((parent, _)) = pointer.rsplit_once('/') else { continue };
        let value = template.pointer(pointer);
        // An override may have moved an allocated value to another place in its list.
        if let Some(pattern) = kind.assigned.iter().find(|pattern| matches(pattern, pointer)) {
            unwanted.extend(
                expand(pattern, copy).into_iter().filter(|place| copy.pointer(place) == value),
            );
            continue;
        }
        // A default can follow from its neighbours, so it is kept where one of those has changed.
        let is_untouched =
            copy.pointer(pointer) == value && scalars(copy, parent).eq(scalars(template, parent));
        // A Pod that exists refuses nearly every change.
        if is_untouched && kind.name != "Pod" {
            unwanted.push(pointer.clone());
        }
    }
    for (parent, name) in unwanted.iter().filter_map(|pointer| pointer.rsplit_once('/')) {
        if let Some(Value::Object(fields)) = copy.pointer_mut(parent) {
            fields.remove(&unescape_pointer_segment(name));
        }
    }
}

fn scalars<'a>(
    object: &'a Value,
    pointer: &str,
) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
    let fields = object.pointer(pointer).and_then(Value::as_object).into_iter().flatten();
    fields.filter(|(_, value)| !value.is_object() && !value.is_array())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn service(ports: Value) -> Value {
        json!({"apiVersion": "v1", "kind": "Service", "spec": {"type": "NodePort", "selector": {"a": "b"}, "ports": ports}})
    }

    #[test]
    fn a_port_that_the_hub_chose_is_left_out_and_one_that_a_user_chose_is_not() {
        let template =
            service(json!([{"port": 80, "nodePort": 31000}, {"port": 81, "nodePort": 30077}]));
        let ports = json!({r#"k:{"port":80}"#: {".": {}, "f:port": {}}, r#"k:{"port":81}"#: {"f:port": {}, "f:nodePort": {}}});
        let managers = json!([{"manager": "helm", "fieldsV1": {"f:spec": {"f:type": {}, "f:selector": {}, "f:ports": ports}}}]);
        let found = find(&template, &managers);
        assert_eq!(found, ["/spec/ports/0/nodePort"]);
        assert_eq!(find(&template, &Value::Null), [""; 0]);

        let mut copy = service(json!([{"port": 79}, {"port": 80, "nodePort": 31000}]));
        remove(&found, &template, &mut copy);
        assert_eq!(copy, service(json!([{"port": 79}, {"port": 80}])));
    }

    #[test]
    fn kubectls_last_file_tells_what_its_manager_merely_defaulted() {
        let file = json!({"spec": {"paused": true, "template": {}}}).to_string();
        let template = json!({
            "metadata": {"annotations": {LAST_APPLIED_ANNOTATION: file}},
            "spec": {"paused": true, "replicas": 1, "template": {"spec": {"dnsPolicy": "ClusterFirst"}}},
        });
        let fields =
            json!({"f:spec": {"f:paused": {}, "f:replicas": {}, "f:template": {"f:spec": {}}}});
        let found = find(&template, &json!([{"manager": CLIENT_SIDE_APPLY, "fieldsV1": fields}]));
        assert_eq!(found, ["/spec/replicas"]);

        let mut overridden = template.clone();
        overridden["spec"]["replicas"] = json!(3);
        remove(&found, &template, &mut overridden);
        assert_eq!(overridden["spec"]["replicas"], 3);
    }
}
