//! Who can read an application's content and its Secrets. The hub has the rights that `init` gives it.

use base64::{Engine, prelude::BASE64_STANDARD};
use towline_connect::StoredUser;
use towline_control::Key;

use super::shops::*;
use crate::support::*;

const DATA_FROM: &str = "towline.dev/data-from";

async fn hub_with_its_own_rights(name: &str) -> (Hub, [Pod; 2]) {
    let plane = Plane::podless(name).await;
    let operator = plane.run_operator().await;
    let api = plane.api();
    api.until_condition(
        CRD,
        "clustermanagers.operator.open-cluster-management.io",
        "Established",
        "True",
    )
    .await;
    api.create(MANAGER, "cluster-manager", json!({})).await;
    let pod = plane.run_pod(HUB_PODS).await;
    (Hub::on(plane).await, [operator, pod])
}

async fn code_for(api: &Api, kind: Kind, object: &Key) -> u16 {
    api.objects(kind).get(object).await.map_or_else(|error| error.code().unwrap(), |_| 200)
}

fn with_password(name: &str, password: &str) -> Value {
    SECRET.object(name, json!({"stringData": {"password": password}}))
}

#[tokio::test]
async fn data_stays_in_secrets_and_only_the_clusters_that_it_is_for_can_read_it() {
    let (hub, pods) = hub_with_its_own_rights("hub-for-secrets").await;
    let shops = Shops::on(&hub, "hidden", 3).await;
    shops.team.change("2", json!({"metadata": {"labels": {"ring": null}}})).await;
    let api = &shops.team.api;
    let source = async |number: usize, password| {
        api.objects(SECRET)
            .apply(&with_password(&format!("hidden/db-hidden-{number}"), password), "test", true)
            .await
            .unwrap()
    };
    let password = async |number, name| {
        Secret::of(&shops.get(number, SECRET, name).await).text("password").to_owned()
    };
    let objects = |shared| {
        [
            with_password("shared", shared),
            annotated(SECRET.object("db", json!({})), DATA_FROM, "db-${cluster.name}"),
        ]
    };

    source(0, "hunter-0").await;
    let ended = shops
        .apply("web", &objects("hunter-a@${cluster.name}"), &["-l=ring", "--wait"])
        .await
        .exits(1, "1 succeeded, 1 failed");
    assert_says(ended, "hidden-1 failed: Secret hidden/db-hidden-1 does not exist on the hub");
    source(1, "hunter-1").await;
    shops.until_status_says("web", "2 succeeded").await;
    assert_eq!(
        [password(0, "db").await, password(1, "db").await, password(1, "shared").await],
        ["hunter-0", "hunter-1", "hunter-a@hidden-1"]
    );

    source(0, "hunter-2").await;
    until("the new password", async || password(0, "db").await, |found| found == "hunter-2").await;
    let mut seen = shops
        .apply("web", &objects("hunter-b"), &["--diff"])
        .await
        .exits(1, "Secret hidden/shared changes");
    shops.apply("web", &objects("hunter-b"), &["--wait"]).await.ok();
    assert_eq!(password(0, "shared").await, "hunter-b");
    shops.towline(&["rollout", "undo", "web"]).await.ok();
    shops.towline(&["rollout", "status", "web"]).await.ok();
    assert_eq!(password(0, "shared").await, "hunter-a@hidden-0");

    let kinds = "manifestworks,manifestworkreplicasets,templaterevisions,placements,events,configmaps,roles,rolebindings";
    seen += &kubectl(&hub.plane.kubeconfig, &["get", "-A", "-o=json", kinds]).await.ok();
    seen += &(pods[1].process.log() + &shops.clusters[0].log());
    let bundles = shops.on_hub(BUNDLE).await;
    for bundle in &bundles {
        let stored = towline_application::bundle::Compressed::from_base64(
            text(&bundle["metadata"]["name"]),
            text(&bundle["spec"]["data"]),
        );
        seen += str::from_utf8(&stored.unwrap().expand(1 << 20).unwrap()).unwrap();
    }
    assert!(!seen.contains("hunter") && !seen.contains(&BASE64_STANDARD.encode("hunter")));

    let reference = api.get(REPLICA_SET, "hidden/web").await["spec"]["manifestWorkTemplate"]["workload"]["manifests"][0].take();
    let wanted = [
        (BUNDLE, text(&reference["bundle"])),
        (SECRET, text(&reference["secrets"][1])),
        (SECRET, "db-hidden-0"),
        (SECRET, "db-hidden-1"),
    ];
    let mut agents = Vec::new();
    for cluster in &shops.clusters {
        agents.push(Api::new(&cluster.identity().await.access()));
    }
    let codes = async |agent| {
        futures::future::join_all(wanted.map(|(kind, name)| async move {
            code_for(agent, kind, &Key::new("hidden", name)).await
        }))
        .await
    };
    assert_eq!(
        [codes(&agents[0]).await, codes(&agents[1]).await, codes(&agents[2]).await],
        [[200, 200, 200, 403], [200, 200, 403, 200], [403; 4]]
    );
    assert!(agents[0].objects(BUNDLE).list_as::<Value>(&Default::default()).await.is_err());
    assert_eq!(hub.towline(&["deny", "hidden-1"]).await.err, "");
    until("the denial", async || codes(&agents[1]).await, |codes| *codes == [403; 4]).await;

    api.delete(SECRET, "hidden/db-hidden-0").await;
    shops.until_status_says("web", "Secret hidden/db-hidden-0 does not exist").await;
    assert_eq!(password(0, "db").await, "hunter-2");

    let hub_may_read = async |namespace| {
        kubectl(
            &hub.plane.kubeconfig,
            &[
                "auth",
                "can-i",
                "get",
                "secrets",
                "-n",
                namespace,
                "--as",
                &format!("system:serviceaccount:{}", HUB_PODS.replace('/', ":")),
            ],
        )
        .await
        .out
    };
    assert_eq!([hub_may_read("hidden").await, hub_may_read("hidden-0").await], ["yes\n", "no\n"]);
    api.delete(SECRET, "hidden/db-hidden-1").await;
    shops.towline(&["delete", "web"]).await.ok();
    hub.towline(&["accept", "hidden-1"]).await.ok();
    shops.until_hub_is_clean().await;

    a_tenant_needs_the_rights_that_its_rollout_uses(&shops).await;
}

async fn a_tenant_needs_the_rights_that_its_rollout_uses(shops: &Shops<'_>) {
    let api = &shops.team.api;
    let token = api.account("hidden/author").await;
    let kubeconfig = write(
        shops.folder.join("author.kubeconfig"),
        shops.hub.plane.access.route.kubeconfig(&StoredUser::Token(&token)),
    );
    let allow = async |name: &str, groups: &[&str], resources: &[&str]| {
        api.create(ROLE, &shops.path(name), json!({"rules": [rule(groups, resources, &["*"])]}))
            .await;
        api.create(ROLE_BINDING, &shops.path(name), json!({"roleRef": {"kind": "Role", "name": name}, "subjects": [account_subject("hidden/author")]})).await;
    };
    let apply = async |object: Value, flags: &[&str]| {
        towline(
            &kubeconfig,
            &[&["apply", "own", "-n=hidden", "-f", &shops.file(&[object])], flags].concat(),
        )
        .await
    };
    let groups = [REPLICA_SET.group(), PLACEMENT.group(), BUNDLE.group()];
    allow("ship", &groups, &[REPLICA_SET.2, BUNDLE.2, SET_BINDING.2]).await;
    let plain = async |flags: &[&str]| apply(config_map("a", "1"), flags).await;
    until(
        "its rights",
        async || plain(EVERYWHERE).await.err,
        |error| error.contains("needs create on placements"),
    )
    .await;
    allow("place", &groups, &[PLACEMENT.2]).await;
    until("its rights", async || plain(EVERYWHERE).await, |ran| ran.code == Some(0)).await;
    plain(&["--clusterset=global", "--yes"])
        .await
        .exits(2, "Someone with `create` on managedclustersets/bind must run");

    api.create(SECRET, "hidden/db", with_password("db", "hunter-3")).await;
    let fetching = || annotated(SECRET.object("hidden/db", json!({})), DATA_FROM, "db");
    apply(fetching(), &[]).await.exits(2, "needs get on secrets");
    let as_author =
        Api::new(&towline_connect::Kubeconfig::read(&kubeconfig).unwrap().access(None).unwrap());
    let by_hand = |manifest| json!({"spec": {"placementRefs": [{"name": "own"}], "manifestWorkTemplate": {"workload": {"manifests": [manifest]}}}});
    assert_says(
        as_author
            .try_create(REPLICA_SET, "hidden/inline", by_hand(fetching()))
            .await
            .unwrap_err()
            .to_string(),
        "needs get on secrets",
    );
    let forged = json!({"apiVersion": "towline.dev/v1", "kind": "Application", "namespace": "other", "bundle": "a-b"});
    as_author.create(REPLICA_SET, "hidden/forged", by_hand(forged.clone())).await;
    shops.team.until_reason(REPLICA_SET, "forged", "towline.dev/RolloutComplete", "Invalid").await;
    allow("works", &groups, &[WORK.2]).await;
    let forge = async || {
        as_author
            .try_create(
                WORK,
                "hidden/forged",
                json!({"spec": {"workload": {"manifests": [forged]}}}),
            )
            .await
            .unwrap_err()
            .to_string()
    };
    until("a refusal", forge, |error| error.contains("needs get on bundles")).await;

    allow("secrets", &[""], &["secrets"]).await;
    let warning =
        until("its rights", async || apply(fetching(), &[]).await, |ran| ran.code == Some(0))
            .await
            .err;
    shops.until_status_says("own", "The hub may not read the Secrets of namespace hidden").await;
    let remedy = warning.split_once("kubectl ").unwrap().1.lines().next().unwrap();
    kubectl(&shops.hub.plane.kubeconfig, &remedy.split(' ').collect::<Vec<_>>()).await.ok();
    shops
        .local(2)
        .until(SECRET, "hidden/db", |secret| Secret::of(secret).text("password") == "hunter-3")
        .await;
}
