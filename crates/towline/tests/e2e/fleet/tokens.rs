//! Agents that have a token in place of a certificate.

use towline_connect::{Access, Credentials};
use towline_pki::Authority;

use super::*;
use crate::kubeconfigs::gateway::Gateway;

const BY_TOKEN: &[&str] = &["--identity=token"];

impl Cluster<'_> {
    /// Makes the proxy lead to the gateway. The route trusts both it and the hub's own authority.
    pub(super) fn go_through(&self, gateway: &Gateway, authority: &Authority) {
        let address = gateway.url.trim_start_matches("https://").parse().unwrap();
        self.way
            .proxy
            .reconfigure(|config| config.destinations.values_mut().for_each(|it| *it = address));
        let mut route = self.way.route.clone();
        route.ca.as_mut().unwrap().extend(authority.own().certificate.bytes());
        self.offer(&route, &self.hub_side.token.expose());
    }

    fn with_token(&self, token: &str) -> Api {
        Api::new(&Access {
            credentials: Credentials::token(token),
            ..self.hub_side.plane.access.clone()
        })
    }

    async fn token(&self) -> String {
        self.identity().await.text("token").to_owned()
    }

    async fn until_token_reads_works(&self, token: &str, expected: bool) {
        let works = self.with_token(token).objects(WORK);
        let reads = async || works.get(&key(&self.there("any"))).await.is_ok();
        until("the right to read works", reads, |may| *may == expected).await;
    }
}

#[tokio::test]
async fn a_token_serves_a_whole_membership_on_a_hub_with_no_signer_behind_a_gateway() {
    let hub = Hub::start("tokens-hub", YEAR).await;
    hub.plane.set_controller_manager(false);
    let authority = Authority::generate("gateway").unwrap();
    let issued = authority.issue_server("gateway", &["127.0.0.1"]).unwrap();
    let gateway = Gateway::ending_tls(&hub.plane, &issued.certificate, &issued.key).await;
    let mut cluster = Cluster::on(&hub, member(), "by-token").await;
    cluster.go_through(&gateway, &authority);
    let accept = hub.towline(&["accept", "by-token", "--wait", "--timeout=90s"]);
    cluster.killed_at_each_step(BY_TOKEN, accept).await.ok();
    let before = cluster.prove_delivery("first").await;

    let first = cluster.token().await;
    let user = cluster.with_token(&first).whoami().await.unwrap();
    let account = user.trim_start_matches("system:serviceaccount:").replace(':', "/");
    let bootstrap = cluster.with_token(&hub.token.expose());
    assert!(!json!(bootstrap.list(CSR, Default::default()).await).to_string().contains(&first));
    let minted = bootstrap
        .objects(ACCOUNT)
        .post_subresource(&key(&account), "token", &json!({"spec": {}}))
        .await;
    assert_eq!(minted.unwrap_err().code(), Some(403));

    hub.towline(&["renew", "by-token", "--wait"]).await.ok();
    let second = cluster.token().await;
    assert_ne!(second, first);

    hub.towline(&["deny", "by-token"]).await.ok();
    cluster.until_token_reads_works(&second, false).await;
    cluster.accept().await;
    cluster.until_token_reads_works(&second, true).await;

    hub.towline(&["deny", "by-token", "--retire"]).await.ok();
    cluster.accept().await;
    cluster.prove_delivery("after the retirement").await;
    cluster.until_token_reads_works(&second, false).await;

    let third = cluster.token().await;
    cluster.agent = None;
    for secret in ["hub-kubeconfig-secret", "hub-kubeconfig-secret-notes"] {
        cluster.local.delete(SECRET, &cluster.here(secret)).await;
    }
    cluster.start(BY_TOKEN);
    hub.towline(&["accept", "by-token", "--replace", "--wait"]).await.ok();
    assert_eq!(uid(&cluster.prove_delivery("replaced").await), uid(&before));
    cluster.until_token_reads_works(&third, false).await;
    assert!([first, second, third].iter().all(|token| !cluster.log().contains(token)));
    assert_eq!(cluster.way.direct_connections(), 0);
}

#[tokio::test]
async fn a_joined_agent_changes_its_kind_of_credential_with_no_approval() {
    let mut cluster = Cluster::joined("either-kind", &[]).await;
    let before = cluster.prove_delivery("certificate").await;
    for (args, kept, dropped) in [(BY_TOKEN, "token", "tls.crt"), (&[], "tls.crt", "token")] {
        cluster.start(args);
        let has_changed = |identity: &Secret| {
            !identity.text(kept).is_empty() && identity.text(dropped).is_empty()
        };
        until(kept, async || cluster.identity().await, has_changed).await;
        assert_eq!(uid(&cluster.prove_delivery(kept).await), uid(&before));
    }
}
