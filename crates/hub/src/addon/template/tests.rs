use std::sync::Arc;

use serde_json::{Value, from_value, json};
use towline_api::addon_template::AddOnTemplateSpec;
use towline_control::Key;

use super::{RenderError, Template, registration, render::Rendered, works};
use crate::addon::{config::DeploymentConfig, work::Work};

const DEFAULT: &str = "open-cluster-management-agent-addon";

fn object(kind: &str, name: &str) -> Value {
    let pod = json!({
        "initContainers": [{ "name": "init", "image": "quay.io/org/init" }],
        "containers": [{ "name": "main", "image": "quay.io/org/main:1", "args": ["{{CLUSTER_NAME}} {{LEVEL}}"] }],
        "nodeSelector": { "own": "yes" },
    });
    let version = match kind {
        "Job" => "batch/v1",
        "ConfigMap" => "v1",
        _ => "apps/v1",
    };
    let metadata = json!({ "namespace": "own", "name": name });
    json!({ "apiVersion": version, "kind": kind, "metadata": metadata, "spec": { "template": { "spec": pod } } })
}

fn annotated(mut object: Value, name: &str) -> Value {
    object["metadata"]["annotations"][format!("addon.open-cluster-management.io/{name}")] =
        "".into();
    object
}

fn spec(manifests: Value, registration: Value) -> AddOnTemplateSpec {
    let agent = json!({ "workload": { "manifests": manifests } });
    from_value(json!({ "addonName": "a", "agentSpec": agent, "registration": registration }))
        .unwrap()
}

fn render(manifests: Value, config: Value, registries: &str) -> Result<Rendered, RenderError> {
    let spec = spec(manifests, json!([{ "type": "KubeClient" }]));
    let config =
        from_value(config).ok().map(|spec| DeploymentConfig { spec, moves_to_default: false });
    Template { addon: &Key::new("edge", "a"), spec: &spec, config: config.as_ref() }
        .render(registries)
}

fn pod(manifest: &Value) -> &Value {
    &manifest["spec"]["template"]["spec"]
}

#[test]
fn init_containers_and_hooks_get_all_that_containers_get() {
    let config = json!({
        "customizedVariables": [{ "name": "LEVEL", "value": "\"4\"" }, { "name": "CLUSTER_NAME", "value": "forged" }],
        "registries": [{ "mirror": "first" }, { "source": "quay.io/org/", "mirror": "last/" }],
        "nodePlacement": { "tolerations": [{ "operator": "Exists" }] },
        "proxyConfig": { "httpsProxy": "http://ada:pa$$@proxy", "caBundle": "UEVN" },
        "resourceRequirements": [
            { "containerID": "*:*:*", "resources": { "limits": { "cpu": "1" } } },
            { "containerID": "*:*:main", "resources": { "limits": { "cpu": "2" } } },
        ],
    });
    let manifests =
        json!([object("Deployment", "d"), annotated(object("Job", "j"), "addon-pre-delete")]);
    let rendered = render(manifests, config, "").unwrap();
    let no_proxy = "$(KUBERNETES_SERVICE_HOST),.svc,localhost";
    let environment = [
        ("HUB_KUBECONFIG", "/managed/hub-kubeconfig/kubeconfig"),
        ("CLUSTER_NAME", "edge"),
        ("INSTALL_NAMESPACE", "own"),
        ("HTTPS_PROXY", "http://ada:pa$$$$@proxy"),
        ("https_proxy", "http://ada:pa$$$$@proxy"),
        ("NO_PROXY", no_proxy),
        ("no_proxy", no_proxy),
        ("CA_BUNDLE_FILE_PATH", "/managed/proxy-ca/ca-bundle.crt"),
    ];
    let environment = environment.map(|(name, value)| json!({ "name": name, "value": value }));
    let mounts = json!([
        { "name": "hub-kubeconfig", "mountPath": "/managed/hub-kubeconfig" },
        { "name": "proxy-ca-bundle", "mountPath": "/managed/proxy-ca" },
    ]);
    let expected = json!({
        "initContainers": [{
            "name": "init", "image": "last/init", "env": environment, "volumeMounts": mounts,
            "resources": { "limits": { "cpu": "1" } },
        }],
        "containers": [{
            "name": "main", "image": "last/main:1", "args": ["edge \"4\""], "env": environment,
            "volumeMounts": mounts, "resources": { "limits": { "cpu": "2" } },
        }],
        "nodeSelector": { "own": "yes" },
        "tolerations": [{ "operator": "Exists" }],
        "volumes": [
            { "name": "hub-kubeconfig", "secret": { "secretName": "a-hub-kubeconfig" } },
            { "name": "proxy-ca-bundle", "configMap": { "name": "a-proxy-ca" } },
        ],
    });
    assert_eq!([pod(&rendered.manifests[0]), pod(&rendered.hooks[0])], [&expected; 2]);
    assert_eq!(
        rendered.manifests[1]["metadata"],
        json!({ "namespace": "own", "name": "a-proxy-ca" })
    );
    assert_eq!(rendered.manifests[1]["data"]["ca-bundle.crt"], "PEM");
}

#[test]
fn only_a_namespace_that_someone_has_stated_moves_the_addon() {
    let subjects = json!([{ "kind": "ServiceAccount", "namespace": "own" }, { "kind": "User" }]);
    let binding = json!({ "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": { "name": "b" }, "subjects": subjects });
    let namespace =
        json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "own" } });
    let spec = spec(json!([object("Deployment", "d"), binding, namespace]), json!([]));
    for (stated, moves_to_default, expected) in [
        ("", false, "own"),
        (DEFAULT, false, "own"),
        (DEFAULT, true, DEFAULT),
        ("other", false, "other"),
    ] {
        let config = from_value(json!({ "agentInstallNamespace": stated })).unwrap();
        let config = DeploymentConfig { spec: config, moves_to_default };
        let template =
            Template { addon: &Key::new("edge", "a"), spec: &spec, config: Some(&config) };
        let manifests = template.render("").unwrap().manifests;
        assert_eq!(template.install_namespace(), expected);
        assert_eq!(manifests[0]["metadata"]["namespace"], expected);
        assert_eq!(
            manifests[1]["subjects"],
            json!([{ "kind": "ServiceAccount", "namespace": expected }, { "kind": "User" }])
        );
        assert_eq!(
            [&manifests[1]["metadata"], &manifests[2]["metadata"]],
            [&json!({ "name": "b" }), &json!({ "name": expected })]
        );
    }
}

#[test]
fn a_clusters_mirrors_serve_where_the_config_has_none() {
    let annotation = r#"{"registries":[{"source":"quay.io","mirror":"shop"}]}"#;
    for (config, expected) in [
        (Value::Null, "shop/org/main:1"),
        (json!({ "registries": [{ "mirror": "fleet" }] }), "fleet/main:1"),
    ] {
        let rendered = render(json!([object("StatefulSet", "s")]), config, annotation).unwrap();
        let container = &pod(&rendered.manifests[0])["containers"][0];
        assert_eq!((&container["image"], &container["env"]), (&json!(expected), &Value::Null));
    }
}

#[test]
fn a_failure_names_the_manifest_and_the_cause() {
    let mut malformed = object("Deployment", "d");
    malformed["spec"]["template"]["spec"]["containers"][0]["env"] = "A=1".into();
    let good = object("ConfigMap", "c");
    for (second, expected) in [
        (object("ConfigMap", "{{TYPO}}"), "manifest 2 (ConfigMap own/{{TYPO}}) has no name"),
        (
            object("ConfigMap", "{{TYPO}}-x"),
            r#"manifest 2 (ConfigMap own/{{TYPO}}-x) gets the name "-x", which is not valid"#,
        ),
        (good.clone(), "manifest 2 (ConfigMap own/c) is the same object as an earlier one"),
        (
            malformed,
            "manifest 2 (Deployment own/d) has a pod spec in which env is no list of objects",
        ),
    ] {
        assert_eq!(
            render(json!([good, second]), Value::Null, "").unwrap_err().to_string(),
            expected
        );
    }
    assert_eq!(render(json!([]), Value::Null, ""), Err(RenderError::Empty));
    assert!(matches!(render(json!([good]), Value::Null, "["), Err(RenderError::Registries(_))));
}

#[test]
fn a_template_cannot_name_any_user_to_kubernetes_own_signer() {
    let signer = json!({ "signerName": "kubernetes.io/kube-apiserver-client", "signingCA": { "name": "ca" } });
    let spec = spec(
        json!([object("ConfigMap", "c")]),
        json!([{ "type": "CustomSigner", "customSigner": signer }]),
    );
    assert!(matches!(super::check("a", &spec), Err(RenderError::Registration { number: 1, .. })));
}

#[test]
fn bindings_differ_by_role_and_cluster_and_name_no_shared_group() {
    let own = |role: &str| json!({ "type": "CurrentCluster", "currentCluster": { "clusterRoleName": role } });
    let role = json!({ "apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "r" });
    let single = json!({ "type": "SingleNamespace", "singleNamespace": { "namespace": "shared", "roleRef": role } });
    let client = json!({ "hubPermissions": [own("one"), own("two"), single] });
    let spec = spec(json!([]), json!([{ "type": "KubeClient", "kubeClient": client }]));
    let bindings = registration::bindings(&Key::new("edge", "a"), &spec.registration, false);
    assert_eq!(
        bindings.iter().map(|binding| Key::of(binding).to_string()).collect::<Vec<_>>(),
        [
            "edge/open-cluster-management:a:clusterrole:agent",
            "edge/open-cluster-management:a:clusterrole:agent:two",
            "shared/open-cluster-management:a:role:agent:r:edge",
        ]
    );
    let mut subjects = bindings.iter().flat_map(|binding| binding.subjects.iter().flatten());
    assert!(subjects.all(|subject| subject.name.contains(":cluster:edge:addon:a")));
}

#[test]
fn a_manifest_stays_in_its_work_and_an_orphan_keeps_its_rule() {
    let large = |name: &str| {
        let mut manifest = annotated(object("ConfigMap", name), "deletion-orphan");
        manifest["data"] = json!({ "key": "x".repeat(150_000) });
        manifest
    };
    let spec = spec(json!([]), json!([]));
    let template = Template { addon: &Key::new("edge", "a"), spec: &spec, config: None };
    let pack = |names: &[&str], stored: &[_]| {
        let manifests: Vec<_> = names.iter().map(|name| large(name)).collect();
        let specs = works::deploy_specs(&template, &manifests, stored).unwrap();
        let work = |(name, spec): (String, _)| {
            let labels = json!({ "open-cluster-management.io/addon-name": "a" });
            json!({ "metadata": { "name": name, "generation": 1, "labels": labels }, "spec": spec })
        };
        specs.into_iter().map(work).collect::<Vec<_>>()
    };
    let names = |works: &[Value], list: &str, name: &str| {
        let of_work = |work: &Value| {
            let items = work.pointer(list).unwrap().as_array().unwrap().iter();
            items.map(|item| item.pointer(name).unwrap().as_str().unwrap()).collect::<String>()
        };
        works.iter().map(of_work).collect::<Vec<_>>()
    };
    let first = pack(&["a", "b", "c"], &[]);
    assert_eq!(names(&first, "/spec/workload/manifests", "/metadata/name"), ["ab", "c"]);
    let stored = first.into_iter().map(|it| (Key::of_json(&it), Arc::new(Work::read(it).unwrap())));
    let second = pack(&["d", "e", "c", "b"], &stored.collect::<Vec<_>>());
    assert_eq!(names(&second, "/spec/workload/manifests", "/metadata/name"), ["db", "ec"]);
    let rules = "/spec/deleteOption/selectivelyOrphans/orphaningRules";
    assert_eq!(names(&second, rules, "/name"), ["abd", "ce"]);
}
