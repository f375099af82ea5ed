//! A hub that changes its certificate authority.

use rustls::pki_types::{CertificateDer, pem::PemObject};
use towline_pki::Authority;
use towline_sandbox::{ControlPlane, Program, Role};

use super::*;
use crate::kubeconfigs::gateway::Gateway;

/// Only agents ask for this name, so the test's own clients can keep the old authority.
const HOST: &str = "agents.invalid";
const CLAIM: &str = "towline.dev/hub-ca";

fn serve_agents_under(plane: &ControlPlane, authority: &Authority) {
    let issued = authority.issue_server("hub", &[HOST]).unwrap();
    write(plane.pki("agents.crt"), issued.certificate);
    write(plane.pki("agents.key"), issued.key);
}

async fn hub_that_knows(new: &Authority) -> Hub {
    let adjust = async |plane: &ControlPlane, api_server: Program| {
        let [certificate, key] =
            ["ca.crt", "ca.key"].map(|file| std::fs::read(plane.pki(file)).unwrap());
        serve_agents_under(plane, &Authority::load(&certificate, &key).unwrap());
        let both = [certificate, new.own().certificate.clone().into()].concat();
        let [certificate, key] =
            ["agents.crt", "agents.key"].map(|file| plane.pki(file).display().to_string());
        let api_server = plane.block_pod_network(api_server).unwrap();
        api_server
            .flag("client-ca-file", write(plane.pki("both.crt"), both))
            .flag("tls-sni-cert-key", format!("{certificate},{key}:{HOST}"))
    };
    let hub = Hub::on(Plane::adjusted("rotating-hub", Role::Hub, YEAR, adjust).await).await;
    hub.run_controller(&[]);
    hub.until_logged("the hub is running").await;
    hub
}

async fn joined<'a>(hub: &'a Hub, name: &str) -> Cluster<'a> {
    let mut cluster = Cluster::on(hub, member(), name).await;
    let route = Route { tls_server_name: Some(HOST.into()), ..cluster.way.route.clone() };
    cluster.offer(&route, &hub.token.expose());
    cluster.join(&[]).await;
    cluster.until_claims(CLAIM, |_| true).await;
    cluster
}

#[tokio::test]
async fn agents_follow_the_hub_to_a_new_authority_but_widen_no_other_route() {
    let new = Authority::generate("the-new-authority").unwrap();
    let hub = hub_that_knows(&new).await;
    let plane = &hub.plane;
    let (mut awake, mut asleep) =
        tokio::join!(joined(&hub, "rotating"), joined(&hub, "rotating-late"));
    asleep.agent = None;

    let front = Authority::generate("gateway").unwrap();
    let issued = front.issue_server("gateway", &["127.0.0.1"]).unwrap();
    let gateway = Gateway::ending_tls(plane, &issued.certificate, &issued.key).await;
    let mut behind = Cluster::on(&hub, member(), "rotating-behind").await;
    behind.go_through(&gateway, &front);
    behind.join(&["--identity=token"]).await;
    let given = behind.route().await;

    plane.set_controller_manager(false);
    let signer = plane
        .controller_manager(&world().assets, &plane.folder)
        .flag("root-ca-file", plane.pki("both.crt"))
        .flag("cluster-signing-cert-file", write(plane.pki("new.crt"), &new.own().certificate))
        .flag("cluster-signing-key-file", write(plane.pki("new.key"), &new.own().key));
    let _signer = world().group.start(signer).unwrap();
    let trusts_both = |claim: &str| claim.contains(',');
    awake.until_claims(CLAIM, trusts_both).await;
    behind.until_claims(CLAIM, |claim| claim == "unused").await;
    assert_eq!(behind.route().await, given);
    let lagging = "rotating-late: The agent does not yet trust every CA";
    hub.until_status_says(lagging).await;
    let has_caught_up = hub.api();
    let has_caught_up = has_caught_up.until(CLUSTER, "rotating-late", |cluster| {
        items(&cluster["status"]["clusterClaims"])
            .iter()
            .any(|it| it["name"] == CLAIM && trusts_both(text(&it["value"])))
    });
    asleep.killed_at_each_step(&[], has_caught_up).await;

    let renewal = hub.towline(&["renew", "--all-clusters", "--max-concurrency=100%", "--wait"]);
    awake.killed_at_each_step(&[], renewal).await.exits(0, "3 succeeded");
    serve_agents_under(plane, &new);
    plane.restart_api_server().await;
    for cluster in [&mut awake, &mut asleep] {
        let certificate =
            CertificateDer::from_pem_slice(&cluster.identity().await.0["tls.crt"]).unwrap();
        assert_says(String::from_utf8_lossy(&certificate), "the-new-authority");
        cluster.start(&[]);
        cluster.prove_delivery("under the new authority").await;
    }
}
