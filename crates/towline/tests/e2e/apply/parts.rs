//! Applications as ordinary works, for agents that cannot expand them.

use towline_delivery::{AgentIdentity, Oversight, RestoreGuard, WorkOptions, WorkSecrets};
use towline_sandbox::{Role, simulate_pods};

use super::shops::*;
use crate::support::*;

const TILL: Kind = Kind("parts.example.com/v1", "Till", "tills");
/// Its CRD is not the application's, so only the cluster knows that it has no namespace.
const ISSUER: Kind = Kind("parts.example.com/v1", "Issuer", "issuers");

pub(super) async fn own_plane(name: &str) -> Plane {
    let plane = Plane::start(name, Role::Member, YEAR).await;
    towline_control::install::crds(&plane.api().0, &towline_api::agent_crds()).await.unwrap();
    plane
}

fn revision(image: &str, hook_image: &str) -> Vec<Value> {
    let mut migration =
        annotated(job("migrate", hook_image), "helm.sh/hook", "pre-install,pre-upgrade");
    migration["spec"]["ttlSecondsAfterFinished"] = 0.into();
    let others = [
        migration,
        ISSUER.object("one", json!({})),
        config_map(&format!("for-{}", image.replace(':', "")), "${cluster.name}"),
    ];
    [&large_application(TILL, image)[..], &others].concat()
}

/// The cluster is `TEAM-0`, and its agent is running.
pub(super) async fn ships_in_parts(shops: &Shops<'_>, local: &Api) {
    let _pods = simulate_pods(&local.0, Some(&shops.team.name));
    let get = async |kind, name| local.get(kind, &shops.path(name)).await;
    local.objects(CRD).create(&crd_without_status(ISSUER, "Cluster")).await.unwrap();
    shops.team.change("0", json!({"metadata": {"labels": {SET_LABEL: shops.team.name}}})).await;
    shops.apply("web", &revision("web:1", "hook:1"), EVERYWHERE).await.ok();
    assert!(shops.works(0).await.len() > 3);
    assert_eq!(get(CONFIG_MAP, "for-web1").await["data"]["key"], shops.team.cluster("0"));
    assert!(!local.get(ISSUER, "one").await.is_null());
    let large = get(CONFIG_MAP, "large-4").await;

    let failing = revision("web:2", "hook:simulate-crash");
    shops
        .apply("web", &failing, &["--diff"])
        .await
        .exits(1, "1 to add, 2 to change and 1 to remove");
    shops.apply("web", &failing, &["--wait"]).await.exits(1, "/migrate");
    assert_eq!(image_of(&get(DEPLOYMENT, "web").await), "web:1");
    assert!(!get(CONFIG_MAP, "for-web1").await.is_null());
    shops.apply("web", &revision("web:2", "hook:2"), &["--wait"]).await.ok();
    assert_eq!(image_of(&get(DEPLOYMENT, "web").await), "web:2");
    local.until_gone(CONFIG_MAP, &shops.path("for-web1")).await;
    assert_eq!(uid(&get(CONFIG_MAP, "large-4").await), uid(&large));

    let login = [SECRET.object("login", json!({"stringData": {"key": "a"}}))];
    shops.apply("login", &login, EVERYWHERE).await.exits(1, "its agent cannot fetch Secrets");
    shops
        .team
        .change("0", json!({"metadata": {"annotations": {"towline.dev/secrets-in-works": "true"}}}))
        .await;
    local.until(SECRET, &shops.path("login"), |secret| Secret::of(secret).text("key") == "a").await;
    shops.towline(&["delete", "login", "--keep-workloads", "--wait"]).await.ok();
    assert!(!get(SECRET, "login").await.is_null());
}

pub(super) async fn deletes_parts(shops: &Shops<'_>, local: &Api, flags: &[&str]) {
    shops.towline(&[&["delete", "web", "--wait"], flags].concat()).await.ok();
    assert!(local.get(DEPLOYMENT, &shops.path("web")).await.is_null());
    assert_eq!(local.get(CRD, "tills.parts.example.com").await.is_null(), !flags.is_empty());
    assert_eq!(local.get(VOLUME_CLAIM, &shops.path("data")).await.is_null(), !flags.is_empty());
    assert!(!local.get(NAMESPACE, &shops.team.name).await.is_null());
    shops.until_hub_is_clean().await;
}

/// Changes the agent, waits for the hub to follow, and checks that no object was made again.
pub(super) async fn switches_agent(
    shops: &Shops<'_>,
    local: &Api,
    has_one_work: bool,
    switch: impl Future,
) {
    let uids = async || {
        let mut uids = Vec::new();
        for (kind, name) in [
            (CONFIG_MAP, "large-0"),
            (CONFIG_MAP, "large-4"),
            (DEPLOYMENT, "web"),
            (TILL, "one"),
            (VOLUME_CLAIM, "data"),
        ] {
            uids.push(uid(&local.get(kind, &shops.path(name)).await).to_owned());
        }
        uids
    };
    let _pods = simulate_pods(&local.0, Some(&shops.team.name));
    let before = uids().await;
    switch.await;
    let kinds = async || -> Vec<String> {
        let works = shops.works(0).await;
        let manifests = works.iter().flat_map(|work| items(&work["spec"]["workload"]["manifests"]));
        manifests.map(|manifest| text(&manifest["kind"]).to_owned()).collect()
    };
    let has_other_form = |kinds: &Vec<String>| {
        if has_one_work {
            *kinds == ["Application"]
        } else {
            kinds.iter().all(|kind| kind != "Application")
        }
    };
    until("the other form", kinds, has_other_form).await;
    shops.team.until_reason(REPLICA_SET, "web", "towline.dev/RolloutComplete", "Complete").await;
    assert_eq!(uids().await, before);
}

/// Delivery runs without the rest of the agent here, so the test states the cluster's claims.
#[tokio::test]
async fn an_agent_without_the_claim_gets_parts_and_loses_nothing_when_the_claim_comes_or_goes() {
    let plane = own_plane("plane-for-parts").await;
    let shops = Shops::new("parted", 0).await;
    let local = plane.api();
    shops.team.add("0", json!({}), json!({})).await;
    let identity = AgentIdentity {
        cluster: "parted-0".into(),
        hub_hash: "hub".into(),
        former_hubs: Vec::new(),
        agent_id: None,
        secret: key("a/b"),
    };
    let options = WorkOptions {
        record_ids: Vec::new(),
        eviction_grace: LIMIT,
        resync: LIMIT,
        raw_feedback: false,
    };
    let (_sender, is_denied) = tokio::sync::watch::channel(false);
    let set_claims =
        |claims| shops.team.api.patch_status(CLUSTER, "parted-0", json!({"clusterClaims": claims}));
    let life = async {
        ships_in_parts(&shops, &local).await;
        switches_agent(
            &shops,
            &local,
            true,
            set_claims(json!([{"name": "towline.dev/applications", "value": "1"}])),
        )
        .await;
        switches_agent(&shops, &local, false, set_claims(Value::Null)).await;
        deletes_parts(&shops, &local, &["--purge"]).await;
    };
    let oversight = Oversight {
        is_paused: is_denied.clone(),
        is_denied,
        restore: RestoreGuard::new(None, None).into(),
        work_secrets: WorkSecrets {
            client: local.0.clone(),
            keys: vec![key("default/saved-works")],
        },
    };
    tokio::select! {
        never = towline_delivery::run(&shops.team.api.0, &local.0, identity, &options, oversight) => match never {},
        () = life => {}
    }
}
