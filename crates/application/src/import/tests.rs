use serde_json::{Value, json};

use super::*;

fn object(api_version: &str, kind: &str, name: &str, annotations: Value) -> Value {
    json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name, "annotations": annotations } })
}

fn import(objects: &[Value]) -> Result<Content, InputError> {
    let mut importer = Importer::default();
    for (object, line) in objects.iter().zip(1..) {
        importer.add(object.clone(), &format!("line {line}"))?;
    }
    importer.finish("shop")
}

/// Each object with its namespace and our annotations.
fn outline(objects: &[Value]) -> Vec<String> {
    let line = |(id, manifest): &(_, towline_api::work::Manifest)| {
        let object = manifest.parse().unwrap();
        let annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
        let ours = annotations.filter_map(|(key, value)| {
            Some(format!(" {}={}", key.strip_prefix("towline.dev/")?, value.as_str()?))
        });
        format!("{id}{}", ours.collect::<String>())
    };
    import(objects).unwrap().objects().iter().map(line).collect()
}

fn job(name: &str, annotations: Value) -> Value {
    object("batch/v1", "Job", name, annotations)
}

fn hook(hook: &str, weight: &str) -> Value {
    json!({ "helm.sh/hook": hook, "helm.sh/hook-weight": weight })
}

#[test]
fn hooks_become_waves_around_the_other_objects() {
    let objects = [
        object("v1", "ConfigMap", "plain", json!({})),
        object(
            "v1",
            "ConfigMap",
            "late",
            json!({ "argocd.argoproj.io/sync-wave": "3", "helm.sh/resource-policy": "keep" }),
        ),
        object("v1", "ServiceAccount", "hooks", hook("post-install,pre-install,pre-upgrade", "-5")),
        job("a", hook("pre-install, pre-upgrade", "10")),
        job("b", hook("post-install", "x")),
        job("c", hook("pre-upgrade", "-5")),
        job("d", hook("post-install,pre-upgrade", "10")),
        job(
            "e",
            json!({ "argocd.argoproj.io/hook": "PostSync", "argocd.argoproj.io/sync-wave": "-1" }),
        ),
        job("f", hook("pre-delete,test", "0")),
        job("g", json!({})),
    ];
    let expected = [
        "ConfigMap shop/late keep=true wave=3",
        "ConfigMap shop/plain",
        "Namespace shop keep=true run-on=install wave=-3",
        "ServiceAccount shop/hooks wave=-2",
        "Job shop/a replace=true run-on=revision wave=-1",
        "Job shop/b replace=true run-on=install wave=5",
        "Job shop/c replace=true run-on=upgrade wave=-2",
        "Job shop/d install-wave=6 replace=true run-on=revision wave=-1",
        "Job shop/e replace=true run-on=revision wave=4",
        "Job shop/g replace=true",
    ];
    assert_eq!(outline(&objects), expected);
    assert_eq!(
        import(&objects).unwrap().warnings,
        ["Job f is left out, because Towline runs no pre-delete,test hook."]
    );
}

#[test]
fn only_kinds_that_may_have_a_namespace_get_the_target() {
    let mut crd =
        object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "tills.x.io", json!({}));
    crd["spec"] = json!({ "group": "x.io", "scope": "Cluster", "names": { "kind": "Till" } });
    let mut role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "a", json!({}));
    role["metadata"]["namespace"] = "ignored".into();
    let list =
        json!({ "kind": "TillList", "items": [object("x.io/v1", "Till", "a", json!({})), null] });
    assert_eq!(
        outline(&[list, crd, role]),
        ["CustomResourceDefinition tills.x.io", "ClusterRole a", "Till a"]
    );
    assert_eq!(
        outline(&[
            object("y.io/v1", "Till", "a", json!({})),
            object("v1", "Namespace", "shop", json!({}))
        ]),
        ["Namespace shop keep=true", "Till shop/a"]
    );
}

#[test]
fn a_mistake_names_its_place_and_its_object() {
    let with = |pointer: &str, value: Value| {
        let mut secret = object("v1", "Secret", "a", json!({ "x": "y" }));
        secret["metadata"]["namespace"] = "shop".into();
        secret["data"] = json!({ "key": "YQ==" });
        *secret.pointer_mut(pointer).unwrap() = value;
        secret
    };
    for (objects, expected) in [
        (vec![json!("text")], "line 1: this is no Kubernetes object"),
        (
            vec![with("/metadata/name", json!(7))],
            "line 1, Secret shop: the object needs metadata.name",
        ),
        (
            vec![with("/metadata/name", json!("a-${cluster.name}"))],
            "cannot be used in metadata.name",
        ),
        (
            vec![with("/metadata/namespace", json!("Shop"))],
            "metadata.namespace \"Shop\" is not valid",
        ),
        (
            vec![with("/metadata/annotations/x", json!(true))],
            "Secret shop/a: metadata.annotations.x must be text",
        ),
        (
            vec![with("/metadata/annotations", json!({ "towline.dev/wave": "first" }))],
            "must be an integer",
        ),
        (
            vec![with("/metadata/annotations", json!({ "towline.dev/data-from": "b" }))],
            "data of its own",
        ),
        (vec![with("/data/key", json!("hunter2!"))], "Secret shop/a: data.key is not base64"),
        (vec![object("towline.dev/v1", "Application", "a", json!({}))], "Towline's own"),
        (
            vec![with("/data", json!({})), object("v1", "Secret", "a", json!({}))],
            "Secret shop/a is given twice: in line 1, and in line 2",
        ),
        (vec![json!(null), job("a", hook("test", "0"))], "no objects"),
    ] {
        let message = import(&objects).err().unwrap().to_string();
        assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn a_secrets_data_leaves_the_content_and_its_name_does_not_depend_on_it() {
    let pack = |password: &str| {
        let copy = json!({ "kubectl.kubernetes.io/last-applied-configuration": password });
        let mut secret = object("v1", "Secret", "db", copy);
        secret["stringData"] = json!({ "url": format!("{password}@${{cluster.name}}") });
        let content = import(&[secret]).unwrap();
        assert!(
            content.objects().iter().all(|(_, manifest)| !manifest.as_str().contains(password))
        );
        assert!(content.objects()[1].1.as_str().contains(r#"data-values":"${cluster.name}""#));
        content.pack("web", |secret| secret.names_on_hub("web").next().unwrap()).unwrap()
    };
    let [one, other] = ["hunter2", "swordfish"].map(pack);
    assert_eq!(one.bundles, other.bundles);
    assert_eq!(one.reference.secrets, Vec::from_iter(one.secrets.keys().cloned()));
    assert!(one.secrets.values().zip(other.secrets.values()).all(|(a, b)| a.data != b.data));
}

#[test]
fn the_order_of_the_input_and_a_servers_fields_make_no_new_revision() {
    let pack = |objects: &[Value]| {
        import(objects).unwrap().pack("web", |_| String::new()).unwrap().reference
    };
    let mut exported = job("a", Value::Null);
    exported["metadata"]["uid"] = "1".into();
    exported["status"] = json!({ "active": 1 });
    assert_eq!(
        pack(&[job("a", json!({})), job("b", json!({}))]),
        pack(&[job("b", json!({})), exported])
    );
}
