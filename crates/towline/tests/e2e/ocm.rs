//! Towline with Open Cluster Management's own `registration` and `work` programs, from the folder
//! that `OCM_BIN` names.

use std::path::Path;

use towline_connect::StoredUser;
use towline_sandbox::Role;

use crate::support::*;

async fn with_agent_crds(name: &str) -> Plane {
    let plane = Plane::start(name, Role::Member, YEAR).await;
    towline_control::install::crds(&plane.api().0, &towline_api::agent_crds()).await.unwrap();
    plane
}

async fn until_renewed(cluster: &Cluster<'_>) {
    let (first, path) = (cluster.identity().await, cluster.here("hub-kubeconfig-secret"));
    // OCM's agent looks at its certificate when the Secret changes, or else every five minutes.
    let nudge = async || {
        let nudge = json!({"metadata": {"annotations": {"nudge": jiff::Timestamp::now().as_second().to_string()}}});
        Secret::of(&cluster.local.patch(SECRET, &path, nudge).await).text("tls.crt")
            != first.text("tls.crt")
    };
    until("a renewal", nudge, |is_renewed| *is_renewed).await;
}

#[tokio::test]
#[cfg_attr(not(ocm), ignore = "needs OCM_BIN")]
async fn ocms_agent_joins_our_hub_renews_and_takes_work() {
    // OCM counts the five minutes that a signer backdates, so it finds these due within 30 s.
    let (hub, plane) =
        tokio::join!(Hub::start("hub-for-ocm", "110s"), with_agent_crds("plane-for-ocm"));
    let cluster = in_ocms_namespace(&hub, &plane, "theirs").await;
    let _agent = start_ocms_single_agent(&cluster, &[]);
    cluster.accept().await;
    cluster.prove_delivery("1").await;
    until_renewed(&cluster).await;
    cluster.prove_delivery("2").await;
    cluster.withdraw("proof").await;
    assert!(cluster.local.get(CONFIG_MAP, &cluster.here("proof")).await.is_null());

    let (selectors, api) = (json!([{"apiVersion": "v1", "kind": "ConfigMap"}]), hub.api());
    let theirs = cluster
        .local
        .create(CONFIG_MAP, "default/clash", config_map("default/clash", "theirs"))
        .await;
    api.create(POLICY, "default/p", json!({"spec": {"resourceSelectors": selectors}})).await;
    api.create(CONFIG_MAP, "default/clash", config_map("default/clash", "ours")).await;
    api.until(BINDING, "default/clash-configmap", |binding| {
        binding.to_string().contains("is not Towline's")
    })
    .await;
    api.delete(CONFIG_MAP, "default/clash").await;
    let works = async || api.list(WORK, towline_control::Scope::namespace("theirs")).await;
    until("the work to go", works, Vec::is_empty).await;
    assert_eq!(cluster.local.get(CONFIG_MAP, "default/clash").await, theirs);
    api.patch(POLICY, "default/p", json!({"spec": {"conflictResolution": "Overwrite"}})).await;
    api.create(CONFIG_MAP, "default/clash", config_map("default/clash", "ours")).await;
    api.until_condition(BINDING, "default/clash-configmap", "FullyApplied", "True").await;
    assert_eq!(cluster.local.get(CONFIG_MAP, "default/clash").await["data"]["key"], "ours");

    let kept = cluster.prove_delivery("kept").await;
    hub.towline(&["remove", "theirs", "--keep-workloads", "--yes"]).await.ok();
    assert_eq!(uid(&cluster.local.get(CONFIG_MAP, &cluster.here("proof")).await), uid(&kept));
    assert_eq!(cluster.way.direct_connections(), 0);
}

#[tokio::test]
#[cfg_attr(not(ocm), ignore = "needs OCM_BIN")]
async fn our_agent_joins_ocms_hub_renews_and_takes_work() {
    let hub = Hub::bare("ocm-hub", "20s").await;
    let api = hub.api();
    towline_control::install::crds(&api.0, &towline_api::hub_crds()).await.unwrap();
    let asking = rule(
        &["certificates.k8s.io", "cluster.open-cluster-management.io"],
        &["*"],
        &["create", "get", "list", "watch"],
    );
    api.grant("bootstrap", json!({"kind": "User", "name": hub.token.user()}), json!([asking]))
        .await;
    let _controller = world()
        .group
        .start(ocm(
            "registration",
            "controller",
            &hub.plane.folder,
            &hub.plane.kubeconfig,
            "default",
        ))
        .unwrap();

    let mut cluster = Cluster::on(&hub, member(), "ours").await;
    cluster.join(&[]).await;
    cluster.prove_delivery("1").await;
    until_renewed(&cluster).await;
    cluster.prove_delivery("2").await;
    cluster.hub.delete(CLUSTER, "ours").await;
    cluster.local.until_gone(CONFIG_MAP, "ours/proof").await;
    assert_eq!(cluster.way.direct_connections(), 0);
}

#[tokio::test]
#[cfg_attr(not(ocm), ignore = "needs OCM_BIN")]
async fn our_agent_takes_over_from_ocms_and_hands_back() {
    let plane = with_agent_crds("plane-for-takeover").await;
    let mut cluster = in_ocms_namespace(hub(), &plane, "switching").await;
    write(
        cluster.folder.join("bootstrap.kubeconfig"),
        cluster.way.route.named_kubeconfig("bootstrap", &StoredUser::Token(&hub().token.expose())),
    );
    let theirs = start_ocms_agents(&cluster, &[], cluster.accept()).await;
    let manifests = |value| {
        [
            deployment("switching/app", "one"),
            config_map("switching/app", value),
            config_map("switching/dropped", "1"),
        ]
    };
    let options = configured(
        CONFIG_MAP,
        "switching/app",
        json!({"updateStrategy": {"type": "ServerSideApply"}}),
    );
    cluster.deliver("w", &manifests("1"), options.clone()).await;
    let record = cluster.record("w");
    cluster
        .local
        .until(RECORD, &record, |record| items(&record["status"]["appliedResources"]).len() == 3)
        .await;
    let local = cluster.local.clone();
    let uids = async || {
        let objects = [
            local.get(DEPLOYMENT, "switching/app").await,
            local.get(CONFIG_MAP, "switching/app").await,
            local.get(RECORD, &record).await,
        ];
        objects.map(|object| uid(&object).to_owned())
    };
    let (before, identity) = (uids().await, cluster.identity().await);

    drop(theirs);
    cluster.start(&[]);
    cluster.deliver("w", &manifests("2")[..2], options.clone()).await;
    cluster.local.until_gone(CONFIG_MAP, "switching/dropped").await;
    assert_eq!(uids().await, before);

    cluster.agent = None;
    std::fs::remove_dir_all(cluster.folder.join("hub-kubeconfig")).unwrap();
    let _theirs = start_ocms_agents(&cluster, &[], async {}).await;
    cluster.deliver("w", &manifests("3")[..2], options).await;
    assert_eq!(cluster.local.get(CONFIG_MAP, "switching/app").await["data"]["key"], "3");
    assert_eq!((uids().await, cluster.requests().await.len()), (before, 1));
    assert_eq!(cluster.identity().await.text("tls.crt"), identity.text("tls.crt"));
    cluster.withdraw("w").await;
    assert!(cluster.local.get(DEPLOYMENT, "switching/app").await.is_null());
}

#[tokio::test]
#[cfg_attr(not(ocm), ignore = "needs OCM_BIN")]
async fn clusteradm_gets_a_token_accepts_and_lists() {
    let clusteradm = async |args: &[&str]| {
        let mut program =
            command(Path::new(&std::env::var_os("OCM_BIN").unwrap()).join("clusteradm"));
        run(program
            .env("HOME", &world().folder)
            .env("KUBECONFIG", &hub().plane.kubeconfig)
            .args(args))
        .await
        .ok()
    };
    let printed: Value =
        serde_json::from_str(&clusteradm(&["get", "token", "-o", "json"]).await).unwrap();
    let mut cluster = Cluster::new("by-clusteradm").await;
    cluster.offer(&cluster.way.route, text(&printed["hub-token"]));
    cluster.start(&[]);
    cluster.until_requests(1).await;
    clusteradm(&["accept", "--clusters", "by-clusteradm"]).await;
    cluster.hub.until_condition(CLUSTER, "by-clusteradm", AVAILABLE, "True").await;
    assert_says(clusteradm(&["get", "clusters"]).await, "<by-clusteradm>");
    assert_says(clusteradm(&["get", "clusters", "-o", "table"]).await, "v1.");
}
