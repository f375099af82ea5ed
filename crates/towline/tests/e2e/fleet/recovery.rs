//! Clusters that were away for longer than their credentials last.

use super::*;

/// Its agent is stopped, and its bootstrap token is worthless.
async fn gone_away(name: &str) -> Cluster<'static> {
    let mut cluster = Cluster::on(brief_hub(), member(), name).await;
    cluster.join(&[]).await;
    cluster.prove_delivery("before").await;
    cluster.until_noted("recovery").await;
    cluster.agent = None;
    cluster.offer(&cluster.way.route, "abcdef.0123456789abcdef");
    cluster
}

#[tokio::test]
async fn a_cluster_whose_certificate_has_run_out_comes_back_unless_it_was_denied() {
    let (mut welcome, mut denied) =
        tokio::join!(gone_away("long-gone"), gone_away("long-gone-denied"));
    brief_hub().towline(&["deny", "long-gone-denied"]).await.ok();
    for cluster in [&welcome, &denied] {
        let old = cluster.identity().await.access();
        let is_known = async || Api::new(&old).whoami().await.is_ok();
        until("the certificate's end", is_known, |is_known| !is_known).await;
        cluster.send_value("proof", "after").await;
    }
    let expired = denied.identity().await;
    denied.start(&[]);
    let (local, proof) = (welcome.local.clone(), welcome.here("proof"));
    let delivery = local.until(CONFIG_MAP, &proof, |proof| proof["data"]["key"] == "after");
    welcome.killed_at_each_step(&[], delivery).await;
    assert_eq!(denied.value("proof").await, "before");
    assert_eq!(denied.identity().await.text("tls.crt"), expired.text("tls.crt"));

    brief_hub().towline(&["accept", "long-gone-denied"]).await.ok();
    denied.start(&[]);
    denied.until_value("proof", "after").await;
}
