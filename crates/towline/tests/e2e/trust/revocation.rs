//! The procedures of docs/security.md, with a real agent.

use super::*;

/// A cluster that joined with a token of its own, and a copy of its agent's certificate.
async fn joined(name: &str, args: &[&str]) -> (Cluster<'static>, BootstrapToken, Api) {
    let mut cluster = Cluster::new(name).await;
    let token = BootstrapToken::generate().unwrap();
    token.install(&cluster.hub.0).await.unwrap();
    cluster.offer(&cluster.way.route, &token.expose());
    cluster.join(args).await;
    let copy = with(cluster.identity().await.access().credentials);
    (cluster, token, copy)
}

fn secret_of(token: &BootstrapToken) -> String {
    format!("kube-system/bootstrap-token-{}", token.user().trim_start_matches("system:bootstrap:"))
}

async fn until_rejected(api: &Api) {
    let code = async || api.whoami().await.err().and_then(|error| error.code());
    until("a rejected token", code, |code| *code == Some(401)).await;
}

async fn expire(token: &BootstrapToken) {
    let past = json!({"stringData": {"expiration": "2020-01-01T00:00:00Z"}});
    hub().api().patch(SECRET, &secret_of(token), past).await;
    until_rejected(&with_token(token)).await;
}

/// The name of the cluster's one pending request.
async fn until_asked(cluster: &Cluster<'_>) -> String {
    let all = until("a request", async || cluster.requests().await, |a| a.iter().any(is_pending));
    let all = all.await;
    text(&all.iter().find(|request| is_pending(request)).unwrap()["metadata"]["name"]).to_owned()
}

async fn assert_stays_out(stolen: &Api, cluster: &str) {
    until_locked_out(stolen, cluster).await;
    until_reads(stolen, CLUSTER, cluster, false).await;
}

#[tokio::test]
async fn a_retired_agent_asks_again_by_itself_while_its_token_is_valid() {
    let (mut cluster, _, stolen) = joined("robbed", &["--agent-id=fixed"]).await;
    let proof = cluster.prove_delivery("before").await;
    let said = hub().towline(&["deny", "robbed", "--retire"]).await.ok();
    assert_says(
        said,
        "Every certificate of system:open-cluster-management:robbed:fixed is retired",
    );
    assert_stays_out(&stolen, "robbed").await;

    // It is accepted while it is down, and so starts with the retired certificate.
    until_asked(&cluster).await;
    cluster.agent = None;
    let said = hub().towline(&["accept", "robbed"]).await.ok();
    assert!(!said.contains("lets in"), "{said}");
    cluster.start(&["--agent-id=fixed"]);
    assert_eq!(uid(&cluster.prove_delivery("after").await), uid(&proof));
    assert_says(cluster.identity().await.text("agent-name"), "fixed.");
    assert_stays_out(&stolen, "robbed").await;
}

#[tokio::test]
async fn after_its_token_has_run_out_a_retired_agent_needs_a_new_one() {
    let (cluster, token, stolen) = joined("burgled", &[]).await;
    let proof = cluster.prove_delivery("before").await;
    expire(&token).await;
    let agent = cluster.identity().await.text("agent-name").to_owned();
    let key = ask(&stolen, "burgled-renewed", "burgled", &agent).await;
    let renewed = issued("burgled-renewed", &key).await;
    until_reads(&renewed, WORK, "burgled/proof", true).await;
    hub().towline(&["deny", "burgled"]).await.ok();
    let said = hub().towline(&["accept", "burgled", "--dry-run"]).await.ok();
    assert_says(&said, "lets in      every certificate ever issued for this name");
    assert_says(&said, "(valid until ");
    assert_says(&said, "towline deny burgled --retire");

    let said = hub().towline(&["deny", "burgled", "--retire"]).await.ok();
    assert_says(said, "towline join --hub-token");
    cluster.until_logged("the hub has retired its certificate").await;
    let said = hub().towline(&["accept", "burgled"]).await.fails_with("no valid request");
    assert_says(said, "older agent takes up to ten minutes");
    assert_stays_out(&stolen, "burgled").await;

    // `join --hub-token` writes this token into the bootstrap kubeconfig.
    let printed = hub().towline(&["token", "-o", "json"]).await.ok();
    let printed: Value = serde_json::from_str(&printed).unwrap();
    cluster.offer(&cluster.way.route, text(&printed["hub-token"]));
    cluster.accept().await;
    assert_eq!(uid(&cluster.prove_delivery("after").await), uid(&proof));
    assert_stays_out(&stolen, "burgled").await;
    assert_stays_out(&renewed, "burgled").await;
}

#[tokio::test]
async fn a_cluster_that_nobody_can_reach_rejoins_with_its_retired_certificate() {
    let (mut cluster, token, stolen) = joined("remote", &[]).await;
    let proof = cluster.prove_delivery("before").await;
    expire(&token).await;
    assert_says(hub().towline(&["deny", "remote", "--retire"]).await.ok(), "--allow-rejoin");
    // Without its open watch, the agent can learn nothing until it is allowed to.
    cluster.start(&[]);
    cluster.until_logged("403 Forbidden").await;
    hub().towline(&["deny", "remote", "--retire", "--allow-rejoin"]).await.ok();
    let own = until_asked(&cluster).await;
    hub().towline(&["accept", "remote"]).await.fails_with("sent with the retired certificate");
    until_reads(&stolen, WORK, "remote/proof", false).await;

    ask(&stolen, "remote-copy", "remote", "copy").await;
    hub().towline(&["accept", "remote"]).await.fails_with("several requests");
    hub().towline(&["accept", "remote", "--requesters", &own, "--wait"]).await.ok();
    assert_eq!(uid(&cluster.prove_delivery("after").await), uid(&proof));
    assert_stays_out(&stolen, "remote").await;
    assert!(is_pending(&cluster.hub.get(CSR, "remote-copy").await));
}

#[tokio::test]
async fn a_token_gets_no_second_key_for_a_name_whatever_its_cluster_says() {
    let agent = join_by_hand("doubled").await;
    let admin = hub().api();
    // The agent seems never to have joined, and the hub approves this token's requests by itself.
    agent.patch_status(CLUSTER, "doubled", json!({"conditions": []})).await;
    let trusted = with_token(&hub().trusted_token);
    let key = ask(&trusted, "doubled-same", "doubled", "first").await;
    let said = hub().towline(&["accept", "doubled"]).await.fails_with("asks with a second key");
    assert_says(said, "Pass --replace to let both keys act");
    hub().towline(&["deny", "doubled"]).await.ok();
    hub().towline(&["accept", "doubled"]).await.fails_with("asks with a second key");
    assert!(is_pending(&admin.get(CSR, "doubled-same").await));

    assert_says(hub().towline(&["accept", "doubled", "--replace"]).await.ok(), "lets in");
    until_reads(&issued("doubled-same", &key).await, WORK, "doubled/any", true).await;
}

#[tokio::test]
async fn a_stolen_token_is_ended_and_what_it_made_is_removed() {
    let admin = hub().api();
    let token = BootstrapToken::generate().unwrap();
    token.install(&admin.0).await.unwrap();
    let stolen = with_token(&token);
    stolen.create(CLUSTER, "uninvited", json!({"spec": {}})).await;
    ask(&stolen, "uninvited-a", "uninvited", "a").await;
    assert_says(hub().towline(&["accept", "uninvited", "--dry-run"]).await.ok(), &token.user());

    admin.delete(SECRET, &secret_of(&token)).await;
    until_rejected(&stolen).await;
    kubectl(&hub().plane.kubeconfig, &["certificate", "deny", "uninvited-a"]).await.ok();
    hub().towline(&["accept", "uninvited"]).await.fails_with("no valid request");
    hub().towline(&["remove", "uninvited", "--yes"]).await.ok();
}

#[tokio::test]
async fn a_new_bootstrap_account_ends_every_printed_token() {
    // Other tests use the account of `hub()`.
    let hub = brief_hub();
    let printed = async || {
        let json: Value =
            serde_json::from_str(&hub.towline(&["token", "-o", "json"]).await.ok()).unwrap();
        let credentials = Credentials::token(text(&json["hub-token"]));
        Api(Link::new(hub.plane.access.route.clone(), credentials).client())
    };
    let stolen = printed().await;
    until_reads(&stolen, CLUSTER, "any", true).await;
    let account = "open-cluster-management/agent-registration-bootstrap";
    hub.api().delete(ACCOUNT, account).await;
    hub.api().create(ACCOUNT, account, json!({})).await;
    until_rejected(&stolen).await;
    until_reads(&printed().await, CLUSTER, "any", true).await;
}

#[tokio::test]
async fn a_denial_stops_addons_and_accept_brings_them_back() {
    let admin = hub().api();
    let agent = join_by_hand("assisted").await;
    admin.create(ADDON, "assisted/probe", json!({})).await;
    let addon = install_addon(&agent, "assisted").await;
    let path = "assisted/probe";
    let rules = json!([rule(&[SET.group()], &[SET.2], &["get"])]);
    let agents = json!({"kind": "Group", "name": group_of("assisted")});
    admin.grant("assisted-sets", agents, rules.clone()).await;
    let neighbours = json!({"kind": "Group", "name": addon_group("assisted-2")});
    admin.grant("assisted-2-sets", neighbours, rules).await;
    let binding = admin.get(ROLE_BINDING, path).await;

    hub().towline(&["deny", "assisted"]).await.ok();
    until_reads(&addon, ADDON, path, false).await;
    until_reads(&agent, SET, "global", false).await;
    // As the add-on's manager would.
    let again = json!({"roleRef": binding["roleRef"], "subjects": binding["subjects"]});
    admin.create(ROLE_BINDING, path, again).await;
    admin.until_gone(ROLE_BINDING, path).await;
    assert!(!admin.get(CLUSTER_BINDING, "assisted-2-sets").await.is_null());

    assert_says(hub().towline(&["accept", "assisted"]).await.ok(), "RoleBinding assisted/probe");
    until_reads(&addon, ADDON, path, true).await;
    until_reads(&agent, SET, "global", true).await;

    // What the cluster's group had goes to the new agent alone.
    hub().towline(&["deny", "assisted", "--retire"]).await.ok();
    let key = ask(&with_token(&hub().token), "assisted-next", "assisted", "next").await;
    hub().towline(&["accept", "assisted"]).await.ok();
    until_reads(&issued("assisted-next", &key).await, SET, "global", true).await;
    until_reads(&agent, SET, "global", false).await;

    hub().towline(&["remove", "assisted", "--yes"]).await.ok();
    until_reads(&addon, ADDON, path, false).await;
}

#[tokio::test]
async fn an_addon_that_was_removed_during_a_denial_gets_no_rights_back() {
    let admin = hub().api();
    let agent = join_by_hand("unassisted").await;
    admin.create(ADDON, "unassisted/probe", json!({})).await;
    install_addon(&agent, "unassisted").await;
    let path = "unassisted/probe";
    hub().towline(&["deny", "unassisted"]).await.ok();
    admin.until_gone(ROLE_BINDING, path).await;
    admin.delete(ADDON, path).await;

    let said = hub().towline(&["accept", "unassisted"]).await.ok();
    assert!(!said.contains(path), "{said}");
    let record = "open-cluster-management-hub/cluster-name-unassisted";
    admin.until(CONFIG_MAP, record, |record| record["data"]["withdrawn-bindings"].is_null()).await;
    assert!(admin.get(ROLE_BINDING, path).await.is_null());
}
