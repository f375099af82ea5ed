//! One template add-on, with everything that a template and a deployment config can ask for.

use base64::{Engine, prelude::BASE64_STANDARD};
use towline_control::{Scope, json::sha256_hex};

use super::{credentials::until_user, *};
use crate::apply::shops::{JOB, Shops};

const NAME: &str = "watcher";
const USER: &str =
    "system:open-cluster-management:cluster:watcher-0:addon:watcher:agent:watcher-agent";
const LEVEL: &str = r#"<4&"5">"#;

#[tokio::test]
async fn a_template_addon_gets_its_pods_credentials_and_rights_and_leaves_nothing() {
    let shops = Shops::new(NAME, 1).await;
    let (api, cluster) = (&shops.team.api, &shops.clusters[0]);
    define(&shops).await;
    hub().towline(&["addon", "enable", "--names", NAME, "--clusters", "watcher-0"]).await.ok();
    let addon = "watcher-0/watcher";

    gets_rights_in_its_own_namespace_alone(&shops).await;
    gets_a_certificate_from_its_own_authority(&shops).await;
    hub().towline(&["rollout", "status", "addon/watcher"]).await.exits(0, "is rolled out");
    assert_eq!(
        api.until_condition(ADDON, addon, "Available", "True").await["reason"],
        "ProbeAvailable"
    );
    has_every_setting_in_its_pod(&shops).await;

    let config = api.get(ADDON_CONFIG, "watcher/settings").await;
    let as_go_writes = json!({"spec": config["spec"]}).to_string();
    let as_go_writes =
        as_go_writes.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026");
    let status = api.get(ADDON_ALPHA, addon).await["status"].take();
    assert_eq!(
        status["configReferences"][0]["lastAppliedConfig"]["specHash"],
        sha256_hex(as_go_writes)
    );
    assert_eq!(
        [&status["kubeClientDriver"], &status["registrations"][0]["subject"]["user"]],
        ["csr", USER]
    );

    let edit = json!({"spec": {"customizedVariables": [{"name": "LEVEL", "value": "6"}]}});
    api.patch(ADDON_CONFIG, "watcher/settings", edit).await;
    hub().towline(&["rollout", "status", "addon", NAME]).await.ok();
    assert_eq!(container(&shops.get(0, DEPLOYMENT, "agent").await)["args"], json!(["watcher-0 6"]));
    let work = "watcher-0/addon-watcher-deploy-0";
    api.assert_at_rest(&[(ADDON, addon), (DEFINITION, NAME), (WORK, work)]).await;

    let way = cluster.way.another(&hub().plane, "http", true).await;
    cluster.offer(&way.route, &hub().token.expose());
    let is_rolled = |it: &Value| {
        it["spec"]["template"]["metadata"]["annotations"]["towline.dev/kubeconfig-changed"]
            .is_string()
    };
    cluster.local.until(DEPLOYMENT, "watcher/agent", is_rolled).await;
    assert_eq!(
        until_user(cluster, "watcher/watcher-hub-kubeconfig", USER).await.access().route,
        way.route
    );
    assert_eq!(cluster.way.direct_connections(), 0);

    // As `helm uninstall` does it. The hook still runs, from the stored revision.
    for (kind, path) in
        [(ADDON_TEMPLATE, NAME), (ADDON_CONFIG, "watcher/settings"), (DEFINITION, NAME)]
    {
        api.delete(kind, path).await;
    }
    api.until_gone(ADDON, addon).await;
    assert!(shops.get(0, JOB, "cleanup").await["status"]["succeeded"] == 1);
    api.until_gone(WORK, work).await;
    assert!(shops.get(0, DEPLOYMENT, "agent").await.is_null());
    cluster.local.until_gone(SECRET, "watcher/watcher-hub-kubeconfig").await;
    for kind in [ROLE_BINDING, REVISION] {
        let of_addon = async || {
            api.list(kind, Scope::labels("open-cluster-management.io/addon-name=watcher")).await
        };
        until(kind.2, of_addon, Vec::is_empty).await;
    }
}

async fn define(shops: &Shops<'_>) {
    let api = &shops.team.api;
    let mut agent = deployment("elsewhere/agent", "example.com/org/agent:1");
    agent["spec"]["template"]["spec"]["containers"][0]["args"] =
        json!(["{{CLUSTER_NAME}} {{LEVEL}}"]);
    let kept = "addon.open-cluster-management.io/deletion-orphan";
    let manifests = [
        annotated(NAMESPACE.object("elsewhere", json!({})), kept, ""),
        agent,
        annotated(hook("elsewhere/cleanup", "example.com/org/agent:1"), kept, ""),
    ];
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "watcher-secrets"});
    let permissions = json!([
        {"type": "CurrentCluster", "currentCluster": {"clusterRoleName": "watcher-secrets"}},
        {"type": "SingleNamespace", "singleNamespace": {"namespace": NAME, "roleRef": role}},
    ]);
    let subject =
        json!({"user": "meter", "groups": ["g1", "g2"], "organizationUnit": ["o1", "o2"]});
    let signer = json!({"signerName": "example.com/meters", "signingCA": {"namespace": NAME, "name": "ca"}, "subject": subject});
    let registration = json!([
        {"type": "KubeClient", "kubeClient": {"hubPermissions": permissions}},
        {"type": "CustomSigner", "customSigner": signer},
    ]);
    api.put_template(NAME, &manifests, registration).await;
    let settings = json!({
        "agentInstallNamespace": NAME,
        "customizedVariables": [{"name": "LEVEL", "value": LEVEL}],
        "nodePlacement": {"tolerations": [{"key": "edge", "operator": "Exists"}]},
        "registries": [{"source": "example.com/org", "mirror": "mirror.example.com"}],
        "resourceRequirements": [{"containerID": "deployments:agent:*", "resources": {"limits": {"memory": "64Mi"}}}],
        "proxyConfig": {"httpsProxy": "http://proxy.example.com", "noProxy": "corp", "caBundle": BASE64_STANDARD.encode("PEM")},
    });
    api.create(ADDON_CONFIG, "watcher/settings", json!({"spec": settings})).await;
    let default = |kind: Kind, config| json!({"group": kind.group(), "resource": kind.2, "defaultConfig": config});
    let configs = [
        default(ADDON_TEMPLATE, json!({"name": NAME})),
        default(ADDON_CONFIG, json!({"namespace": NAME, "name": "settings"})),
    ];
    api.create(DEFINITION_ALPHA, NAME, json!({"spec": {"supportedConfigs": configs}})).await;
    api.create(
        CLUSTER_ROLE,
        "watcher-secrets",
        json!({"rules": [rule(&[""], &["secrets"], &["get"])]}),
    )
    .await;
}

async fn gets_rights_in_its_own_namespace_alone(shops: &Shops<'_>) {
    let (api, cluster) = (&shops.team.api, &shops.clusters[0]);
    let refusal = api
        .until_addon_reason("watcher-0/watcher", "RegistrationApplied", "SetPermissionFailed")
        .await;
    assert_says(refusal, "--clusterrole=watcher-secrets --serviceaccount=");
    let failed =
        api.until_condition(ADDON, "watcher-0/watcher", "towline.dev/SigningFailed", "True").await;
    assert_says(text(&failed["message"]), "addon-manager-controller-sa get that Secret");
    let grant = json!({"roleRef": {"kind": "ClusterRole", "name": "watcher-secrets"}, "subjects": [account_subject(MANAGER_ACCOUNT)]});
    api.create(CLUSTER_BINDING, "watcher-secrets", grant).await;
    api.until_addon_reason("watcher-0/watcher", "RegistrationApplied", "SetPermissionApplied")
        .await;

    // The other cluster has the same add-on, and with it the same shared group.
    shops.team.add_plain(&["paper"]).await;
    api.create(ADDON, "watcher-paper/watcher", json!({})).await;
    api.until_addon_reason("watcher-paper/watcher", "RegistrationApplied", "SetPermissionApplied")
        .await;
    let as_addon =
        Api::new(&until_user(cluster, "watcher/watcher-hub-kubeconfig", USER).await.access());
    let may_read = async |namespace: &str| {
        as_addon.objects(SECRET).get(&key(&format!("{namespace}/any"))).await.is_ok()
    };
    until(
        "its rights",
        async || [may_read("watcher-0").await, may_read(NAME).await],
        |it| *it == [true; 2],
    )
    .await;
    assert!(!may_read("watcher-paper").await);
    let edited = ADDON_CONFIG
        .object("watcher/settings", json!({"spec": {"agentInstallNamespace": "other"}}));
    let file = write(shops.folder.join("config.json"), edited.to_string());
    let enable =
        ["addon", "enable", NAME, "-c", "watcher-paper", "--config-file", file.to_str().unwrap()];
    hub().towline(&enable).await.fails_with("is also the config of watcher-0");
    let disable = ["addon", "disable", NAME, "-c", "watcher-paper", "--skip-hooks", "--wait"];
    hub().towline(&disable).await.ok();

    let as_agent = Api::new(&cluster.identity().await.access());
    let forged = json!({"status": {"configReferences": [{"resource": "addontemplates", "desiredConfig": {"name": "other"}}]}});
    let update = json!([rule(&[ADDON.group()], &["managedclusteraddons/status"], &["patch"])]);
    api.create(ROLE, "watcher-0/status", json!({"rules": update})).await;
    let grant = json!({"roleRef": {"kind": "Role", "name": "status"}, "subjects": [{"kind": "User", "name": USER}]});
    api.create(ROLE_BINDING, "watcher-0/status", grant).await;
    for caller in [as_agent, as_addon] {
        let forge = async || {
            let written = caller
                .objects(ADDON)
                .merge_subresource(&key("watcher-0/watcher"), "status", &forged)
                .await;
            written.unwrap_err().to_string()
        };
        until("the policy's refusal", forge, |it| {
            it.contains("may not change an add-on's configReferences")
        })
        .await;
    }
}

async fn gets_a_certificate_from_its_own_authority(shops: &Shops<'_>) {
    let openssl = async |args: &str| {
        run(command("openssl").current_dir(&shops.folder).args(args.split(' '))).await.ok()
    };
    openssl(
        "req -x509 -newkey rsa:2048 -nodes -subj /O=a/O=b/CN=meters -keyout tls.key -out tls.crt",
    )
    .await;
    let file = |name: &str| std::fs::read_to_string(shops.folder.join(name)).unwrap();
    let data = json!({"tls.crt": file("tls.crt"), "tls.key": file("tls.key")});
    shops.team.api.create(SECRET, "watcher/ca", json!({"stringData": data})).await;
    let secret = shops
        .local(0)
        .until_present(SECRET, "watcher/watcher-example.com-meters-client-cert")
        .await;
    write(shops.folder.join("issued.crt"), Secret::of(&secret).text("tls.crt"));
    for purpose in ["sslclient", "sslserver"] {
        openssl(&format!("verify -CAfile tls.crt -purpose {purpose} issued.crt")).await;
    }
    let mut expected = towline_pki::Subject::new("meter", &["g1", "g2"]);
    expected.units = ["o1".into(), "o2".into()].into();
    assert_eq!(
        towline_pki::Certificate::from_pem(file("issued.crt").as_bytes()).unwrap().subject,
        expected
    );
}

async fn has_every_setting_in_its_pod(shops: &Shops<'_>) {
    let pod = shops.local(0).list(POD, Scope::namespace(NAME)).await.remove(0)["spec"].take();
    let container = &pod["containers"][0];
    assert_eq!(container["image"], "mirror.example.com/agent:1");
    assert_eq!(container["args"], json!([format!("watcher-0 {LEVEL}")]));
    assert_eq!(container["resources"]["limits"]["memory"], "64Mi");
    assert_eq!(pod["tolerations"][0]["key"], "edge");
    let each = |list: &Value, field: &str| {
        items(list).iter().map(|it| text(&it[field])).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        each(&container["env"], "name"),
        "HUB_KUBECONFIG CLUSTER_NAME INSTALL_NAMESPACE HTTPS_PROXY https_proxy NO_PROXY no_proxy CA_BUNDLE_FILE_PATH"
    );
    assert_says(
        each(&container["volumeMounts"], "mountPath"),
        "/managed/hub-kubeconfig /managed/example.com-meters /managed/proxy-ca",
    );
    assert_eq!(shops.get(0, CONFIG_MAP, "watcher-proxy-ca").await["data"]["ca-bundle.crt"], "PEM");
}

#[tokio::test]
async fn an_agent_with_a_token_gets_its_addon_a_token_and_a_denial_ends_its_rights() {
    let mut cluster = Cluster::new("ticketed").await;
    cluster.join(&["--identity=token", "--addon-kubeclient-registration-auth=token"]).await;
    let api = &cluster.hub;
    api.create(
        CLUSTER_ROLE,
        "ticketed",
        json!({"rules": [rule(&[""], &["configmaps"], &["get"])]}),
    )
    .await;
    let mut idle = deployment("ticketed/agent", "none");
    idle["spec"]["replicas"] = 0.into();
    let file = write(cluster.folder.join("agent.json"), idle.to_string());
    let create = [
        "addon",
        "create",
        "ticketed",
        "-f",
        file.to_str().unwrap(),
        "--cluster-role-bind=ticketed",
    ];
    hub().towline(&create).await.ok();
    hub().towline(&create).await.fails_with("add --overwrite");
    let with_workload =
        ["addon", "enable", "ticketed", "-c", "ticketed", "--config-file", file.to_str().unwrap()];
    hub().towline(&with_workload).await.fails_with("takes no Deployment as a config");
    hub()
        .towline(&["addon", "enable", "ticketed", "-c", "ticketed", "--wait"])
        .await
        .exits(0, "is healthy on ticketed");

    let user = "system:serviceaccount:ticketed:ticketed-agent";
    let as_addon =
        Api::new(&until_user(&cluster, "ticketed/ticketed-hub-kubeconfig", user).await.access());
    let may_read = async || as_addon.objects(CONFIG_MAP).get(&key("ticketed/any")).await.is_ok();
    until("its rights", may_read, |may| *may).await;
    hub().towline(&["deny", "ticketed"]).await.ok();
    until("the end of its rights", may_read, |may| !may).await;
    api.assert_at_rest(&[(ADDON, "ticketed/ticketed")]).await;
    assert!(!may_read().await);
    cluster.accept().await;
    until("its rights", may_read, |may| *may).await;
    api.delete(DEFINITION, "ticketed").await;
    api.until_gone(ACCOUNT, "ticketed/ticketed-agent").await;
}
