//! Certificates that run out, and names that change hands.

use base64::{Engine, prelude::BASE64_STANDARD};
use towline_connect::Access;
use towline_pki::{PrivateKey, Request, Subject};
use towline_sandbox::Role;

use crate::support::*;

async fn until_locked_out(agent: &Api, cluster: &str) {
    for (kind, path) in [
        (WORK, format!("{cluster}/any")),
        (LEASE, format!("{cluster}/managed-cluster-lease")),
        (CSR, "any".into()),
    ] {
        let read = async || {
            agent.objects(kind).get(&key(&path)).await.err().and_then(|error| error.code())
        };
        until("a refusal", read, |code| *code == Some(403)).await;
    }
}

fn is_pending(request: &Value) -> bool {
    request["status"]["conditions"].is_null()
}

#[tokio::test]
async fn a_certificate_renews_itself_whatever_other_requests_lie_about() {
    let mut cluster = Cluster::on(brief_hub(), member(), "renewing").await;
    cluster.join(&[]).await;
    for index in 0..12 {
        let pem = Request::sign(&PrivateKey::generate().unwrap(), &Subject::new("junk", &[]), None)
            .unwrap();
        let spec = json!({"request": BASE64_STANDARD.encode(pem), "signerName": "kubernetes.io/kube-apiserver-client", "usages": ["client auth"]});
        let labels = json!({"open-cluster-management.io/cluster-name": "renewing"});
        cluster
            .hub
            .create(
                CSR,
                &format!("junk-{index}"),
                json!({"metadata": {"labels": labels}, "spec": spec}),
            )
            .await;
    }
    for round in 0..2 {
        let before = cluster.identity().await;
        until(
            "a renewal",
            async || cluster.identity().await,
            |now| now.text("tls.key") != before.text("tls.key"),
        )
        .await;
        cluster.prove_delivery(&round.to_string()).await;
    }
    cluster.hub.until_condition(CLUSTER, "renewing", "ClusterCertificateRotated", "True").await;
    assert!(!cluster.log().contains("cannot watch manifestworks"), "{}", cluster.log());
    assert!(is_pending(&cluster.hub.get(CSR, "junk-0").await));
    assert_eq!(cluster.way.direct_connections(), 0);
}

#[tokio::test]
async fn an_expired_certificate_with_no_recovery_token_leads_to_a_request_that_only_a_person_approves()
 {
    let mut cluster = Cluster::on(brief_hub(), member(), "expired").await;
    cluster.offer(&cluster.way.route, &brief_hub().trusted_token.expose());
    cluster.start(&["--appliedmanifestwork-eviction-grace-period=1s"]);
    cluster.hub.until_condition(CLUSTER, "expired", AVAILABLE, "True").await;
    let (proof, before) = (cluster.prove_delivery("before").await, cluster.identity().await);
    cluster.hub.until_present(ACCOUNT, "expired/towline-recovery").await;
    cluster.way.block();
    cluster.hub.delete(ACCOUNT, "expired/towline-recovery").await;
    let old = before.access();
    let is_known = async || {
        Api::new(&Access { route: brief_hub().plane.access.route.clone(), ..old.clone() })
            .whoami()
            .await
            .is_ok()
    };
    until("the certificate's end", is_known, |is_known| !is_known).await;
    cluster.way.unblock();
    until("a new request", async || cluster.requests().await, |all| all.iter().any(is_pending))
        .await;
    pause(2).await;
    assert!(
        cluster.requests().await.iter().any(is_pending),
        "a joined name is never approved automatically"
    );
    cluster.accept().await;
    assert_eq!(uid(&cluster.prove_delivery("after").await), uid(&proof));
    assert_eq!(cluster.identity().await.text("agent-name"), before.text("agent-name"));
}

#[tokio::test]
async fn a_taken_name_needs_replace_and_then_the_old_certificate_is_worthless() {
    let first = Cluster::joined("contested", &[]).await;
    let old = Api::new(&first.identity().await.access());
    let plane = Plane::start("newcomer-plane", Role::Hub, YEAR).await;
    let mut second = Cluster::on(hub(), &plane, "newcomer").await;
    second.name = "contested".into();
    second.start(&[]);
    second.until_requests(2).await;
    hub().towline(&["accept", "contested"]).await.fails_with("Pass --replace");
    first.prove_delivery("still the first").await;

    assert_says(hub().towline(&["accept", "contested", "--replace"]).await.ok(), "replaces");
    until_locked_out(&old, "contested").await;
    first.until_logged("has given this cluster's name to").await;
    second.prove_delivery("the second").await;
    assert!(!first.log().contains("newcomer"), "the first agent has closed its watch");
    assert_eq!(
        first.local.get(CONFIG_MAP, &first.here("proof")).await["data"]["key"],
        "still the first"
    );
}

#[tokio::test]
async fn a_removed_name_is_closed_to_its_old_certificate_even_without_its_namespace() {
    let mut cluster = Cluster::joined("reused", &["--agent-id=fixed"]).await;
    let before = cluster.identity().await;
    hub().towline(&["remove", "reused", "--yes"]).await.ok();
    cluster.hub.delete(NAMESPACE, "reused").await;
    cluster.until_logged("the hub has removed this cluster").await;
    cluster.hub.until_gone(NAMESPACE, "reused").await;
    assert!(cluster.hub.get(CLUSTER, "reused").await.is_null());

    cluster.join(&["--agent-id=fixed"]).await;
    cluster.prove_delivery("again").await;
    assert_says(cluster.identity().await.text("agent-name"), "fixed.");
    until_locked_out(&Api::new(&before.access()), "reused").await;
}

#[tokio::test]
async fn a_lost_secret_or_a_new_name_means_a_new_join() {
    let mut cluster = Cluster::joined("forgetful", &[]).await;
    let stolen = Api::new(&cluster.identity().await.access());
    cluster.local.delete(SECRET, &cluster.here("hub-kubeconfig-secret")).await;
    cluster.until_requests(2).await;
    cluster.prove_delivery("meanwhile").await;
    hub().towline(&["accept", "forgetful"]).await.fails_with("asks with a second key");
    hub().towline(&["accept", "forgetful", "--replace", "--wait"]).await.ok();
    assert_eq!(cluster.identity().await.text("cluster-name"), "forgetful");

    until_locked_out(&stolen, "forgetful").await;

    cluster.name = "forgetful-2".into();
    cluster.join(&[]).await;
    assert_eq!(cluster.identity().await.text("cluster-name"), "forgetful-2");
}

#[tokio::test]
async fn a_denied_request_is_reported_and_blocks_no_later_one() {
    let mut cluster = Cluster::new("refused").await;
    cluster.start(&[]);
    let name = text(&cluster.until_requests(1).await[0]["metadata"]["name"]).to_owned();
    kubectl(&hub().plane.kubeconfig, &["certificate", "deny", &name]).await.ok();
    cluster.until_logged("was denied").await;
    cluster.join(&[]).await;
    assert_eq!(cluster.requests().await.len(), 2);
}

#[tokio::test]
async fn only_a_trusted_users_cluster_is_accepted_and_a_denial_holds() {
    let (mut trusted, mut stranger) =
        tokio::join!(Cluster::new("trusted"), Cluster::new("stranger"));
    stranger.start(&[]);
    stranger.until_requests(1).await;
    trusted.offer(&trusted.way.route, &hub().trusted_token.expose());
    trusted.start(&["--appliedmanifestwork-eviction-grace-period=0"]);
    trusted.hub.until_condition(CLUSTER, "trusted", AVAILABLE, "True").await;
    assert!(is_pending(&stranger.requests().await[0]));
    assert_eq!(stranger.hub.get(CLUSTER, "stranger").await["spec"]["hubAcceptsClient"], false);

    let proof = trusted.prove_delivery("accepted").await;
    hub().towline(&["deny", "trusted"]).await.ok();
    until_locked_out(&Api::new(&trusted.identity().await.access()), "trusted").await;
    trusted.until_logged("the hub has denied").await;
    trusted.send("proof", &[config_map(&trusted.here("proof"), "denied")], json!({})).await;
    pause(2).await;
    assert_eq!(
        trusted.local.get(CONFIG_MAP, &trusted.here("proof")).await,
        proof,
        "its watch is closed, and its workload stays"
    );
    trusted.local.patch(CONFIG_MAP, "trusted/proof", json!({"data": {"key": "drifted"}})).await;
    trusted.local.until(CONFIG_MAP, "trusted/proof", |live| live["data"] == proof["data"]).await;
    let denied =
        trusted.hub.until_condition(CLUSTER, "trusted", "HubAcceptedManagedCluster", "False").await;
    assert_eq!(denied["reason"], "HubClusterAdminDenied");

    trusted.accept().await;
    assert_eq!(uid(&trusted.prove_delivery("accepted again").await), uid(&proof));
}
