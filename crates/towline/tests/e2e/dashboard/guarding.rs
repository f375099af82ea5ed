//! Who gets an answer, and what a user with few rights is told.

use std::path::PathBuf;

use towline_connect::{Route, StoredUser};

use super::shops::*;
use crate::support::*;

#[tokio::test]
async fn it_answers_only_its_own_host_and_token_and_shows_no_secret() {
    let team = Team::new(paper_hub(), "guarded").await;
    team.add_plain(&["a"]).await;
    let secret = SECRET.object("default/login", json!({"stringData": {"password": "hunter2"}}));
    team.api
        .create(WORK, "guarded-a/w", json!({"spec": {"workload": {"manifests": [secret]}}}))
        .await;
    let plane = &paper_hub().plane;
    let way = Way::new(plane, "http", true).await;
    let kubeconfig = write(scratch("guarded").join("kubeconfig"), plane.admin_by(&way.route));
    let (ui, other) = tokio::join!(
        Ui::start("guarded-ui", &kubeconfig, &[]),
        Ui::start("another-ui", &kubeconfig, &["--view=http://127.0.0.1:1/old/?matrix&by=a%27b"])
    );
    assert!(other.path.ends_with("/?matrix=&by=a%27b"), "{}", other.path);
    ui.until_says("?work=w&cluster=guarded-a", &["Secret default/login"]).await;
    for query in ["?cluster=guarded-a", "?work=w&cluster=guarded-a"] {
        let page = ui.get(query).await;
        assert_says(&page, "default-src 'none'");
        let secrets = ["hunter2", ENCODED_PASSWORD, "ada:"];
        assert!(!secrets.iter().any(|secret| page.contains(secret)), "{page}");
    }
    for (host, path, code) in [
        ("rebound.example", &*ui.path, "421"),
        ("127.0.0.1.example", &ui.path, "421"),
        ("localhost", "/", "403"),
        ("localhost", &other.path, "403"),
    ] {
        let answer = http_get(ui.port, host, path).await;
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {code}")) && !answer.contains("guarded"),
            "{answer}"
        );
    }
    assert!(tokio::net::TcpStream::connect(("127.0.0.2", ui.port)).await.is_err());
    assert_eq!(way.direct_connections(), 0);
}

#[tokio::test]
async fn each_page_says_what_it_may_not_read_and_claims_nothing_of_it() {
    let shops = Shops::new("narrow", &[1]).await;
    shops.roll("1", json!({})).await;
    let clusters = rule(&[CLUSTER.group()], &["managedclusters"], &["list", "watch"]);
    let kubeconfig = viewer(&shops.team, clusters, &paper_hub().plane.access.route).await;

    let ui = Ui::start("narrow-ui", &kubeconfig, &[]).await;
    for (query, kind, instead) in [
        ("", "manifestworks", "Works They are not visible to you"),
        ("?cluster=narrow-r1", "leases", "Last heartbeat not visible to you"),
        ("?rollouts", "manifestworkreplicasets", "towline ui -n NAMESPACE"),
        ("?rollout=narrow/r", "manifestworkreplicasets", "It is not among what you may read"),
        ("?matrix", "placementdecisions", "not visible to you"),
        ("?placements", "placements", "not visible to you"),
        ("?propagation", "resourcebindings", "not visible to you"),
        ("?fleet", "fleetoperations", "not visible to you"),
    ] {
        let page = ui.until_says(query, &["You may not read these", kind, instead]).await;
        let untrue =
            ["never", "It has been sent none", "The hub does not have", "None is under way"];
        assert_eq!(untrue.iter().find(|claim| page.contains(**claim)), None, "{page}");
        assert!(query == "?fleet" || !page.contains("There are none"), "{page}");
    }
}

#[tokio::test]
async fn a_watch_that_fails_is_taken_neither_for_an_empty_list_nor_for_a_hidden_one() {
    let team = Team::new(paper_hub(), "unwatched").await;
    let api = &team.api;
    api.create(CLUSTER, "unwatched", json!({"spec": {"hubAcceptsClient": false}})).await;
    let everything = rule(&["*"], &["*"], &["get", "list", "watch"]);
    let way = Way::new(&paper_hub().plane, "http", false).await;
    let kubeconfig = viewer(&team, everything, &way.route).await;
    let ui = Ui::start("unwatched-ui", &kubeconfig, &[]).await;
    ui.until_says("?cluster=unwatched", &["Last heartbeat never", "It has been sent none"]).await;
    ui.until_says("?placement=unwatched/p", &["The hub does not have it"]).await;

    let clusters = rule(&[CLUSTER.group()], &["managedclusters"], &["list", "watch"]);
    api.patch(CLUSTER_ROLE, "unwatched", json!({"rules": [clusters]})).await;
    let status = async || towline(&kubeconfig, &["status"]).await;
    until("the new role", status, |ran| format!("{}{}", ran.out, ran.err).contains("leases")).await;
    // An open watch outlives its rights.
    way.proxy.cut();
    let unread =
        ["leases are missing", "Last heartbeat not readable", "They are not readable at present"];
    ui.until_says("?cluster=unwatched", &unread).await;
    ui.until_says("?placement=unwatched/p", &["not among what can be read at present"]).await;
}

#[tokio::test]
async fn a_hidden_object_is_not_called_deleted_or_absent() {
    let shops = Shops::new("concealed", &[1]).await;
    shops.roll("1", json!({})).await;
    let kinds = [
        "managedclusters",
        "managedclustersets",
        "managedclustersetbindings",
        "manifestworks",
        "managedclusteraddons",
    ];
    let readable = rule(&["*"], &kinds, &["list", "watch"]);
    let kubeconfig = viewer(&shops.team, readable, &paper_hub().plane.access.route).await;

    for (name, flags) in [("concealed-ui", &[][..]), ("concealed-team-ui", &["-n", "concealed"])] {
        let ui = Ui::start(name, &kubeconfig, flags).await;
        ui.until_says("?cluster=concealed-r1", &["concealed/r"]).await;
        let page = ui.until_says("?rollout=concealed/r", &["not among what you may read"]).await;
        assert!(!page.contains("yet to remove"), "{page}");
        let page = ui.until_says("?fleet", &["Add-ons"]).await;
        assert!(!page.contains("Add-ons There are none"), "{page}");
    }
}

/// Returns the kubeconfig of a new account, once its one rule is in force. The ClusterRole has the
/// team's name.
async fn viewer(team: &Team, rule: Value, route: &Route) -> PathBuf {
    let account = team.path("viewer");
    let token = team.api.account(&account).await;
    team.api.grant(&team.name, account_subject(&account), json!([rule])).await;
    let kubeconfig = route.kubeconfig(&StoredUser::Token(&token));
    let kubeconfig = write(scratch(&team.name).join("kubeconfig"), kubeconfig);
    let status = async || towline(&kubeconfig, &["status"]).await;
    until("the binding", status, |ran| ran.code == Some(0)).await;
    kubeconfig
}
