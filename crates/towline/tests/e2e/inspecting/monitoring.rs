use std::path::Path;

use towline_control::Scope;
use towline_sandbox::free_port;

use crate::support::*;

const EVENT: Kind = Kind("events.k8s.io/v1", "Event", "events");

async fn metrics(port: u16) -> String {
    http_get(port, "localhost", "/metrics")
        .await
        .split_once("\r\n\r\n")
        .map_or("", |(_, body)| body)
        .to_owned()
}

/// Returns the agent's metrics and the hub's.
async fn join_repair_and_move(name: &str) -> [String; 2] {
    let hub = Hub::bare(&format!("{name}-hub"), YEAR).await;
    let controller = hub.run_candidate(0).await;
    hub.api().until_present(SET, "global").await;
    let (mut cluster, agent_port) =
        (Cluster::on(&hub, member(), name).await, free_port(None).unwrap());
    cluster.join(&[&format!("--listen=127.0.0.1:{agent_port}")]).await;
    cluster.prove_delivery("right").await;
    let recorded = async |words: &str| {
        let notes = async || {
            cluster
                .hub
                .list(EVENT, Scope::namespace(name))
                .await
                .iter()
                .map(|event| format!("{} {}", text(&event["reason"]), text(&event["note"])))
                .collect::<Vec<_>>()
        };
        until(words, notes, |notes| notes.iter().any(|note| note.contains(words))).await.len()
    };
    assert_eq!(recorded("Joined The cluster has joined https://").await, 1);
    cluster.prove_delivery("an update is no repair").await;
    cluster
        .local
        .patch(CONFIG_MAP, &cluster.here("proof"), json!({"data": {"key": "wrong"}}))
        .await;
    assert_eq!(recorded(&format!("DriftRepaired ConfigMap {name}/proof was changed at")).await, 2);
    cluster.local.delete(CONFIG_MAP, &cluster.here("proof")).await;
    assert_eq!(recorded("was deleted, and is put back").await, 3);
    cluster.way.block();
    until(
        "a failure at the proxy",
        async || metrics(agent_port).await,
        |all| !all.contains("towline_route_failures_total{hop=\"proxy\"} 0"),
    )
    .await;
    let way = cluster.way.another(&hub.plane, "socks5", true).await;
    cluster.offer(&way.route, &hub.token.expose());
    assert_eq!(recorded(&format!("RouteChanged The agent now uses {}", way.route)).await, 4);
    let claims_it = |cluster: &Value| {
        cluster["status"]["clusterClaims"]
            .to_string()
            .contains(&format!("socks5://127.0.0.1:{}", way.proxy.port()))
    };
    cluster.hub.until(CLUSTER, name, claims_it).await;

    let of_hub = until(
        "the hub's count",
        async || controller.fetch("/metrics").await,
        |all| all.contains("certificate=\"fleet\"") && all.contains("{state=\"available\"} 1"),
    )
    .await;
    [metrics(agent_port).await, of_hub]
}

#[tokio::test]
async fn joins_repairs_and_moves_show_in_events_and_metrics() {
    let [agent, hub] = join_repair_and_move("monitored").await;
    for line in [
        "drift_repairs_total{cause=\"edited\"} 1",
        "drift_repairs_total{cause=\"deleted\"} 1",
        "delivery_duration_seconds_count 2",
        "{certificate=\"agent\"}",
    ] {
        assert_says(&agent, line);
    }
    let (both, rules) = (
        agent + &hub,
        std::fs::read_to_string(
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../../monitoring/alerts.yaml"),
        )
        .unwrap(),
    );
    assert!(!both.contains("monitored"), "a label holds a name");
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words
        .filter(|word| word.starts_with("towline_"))
        .for_each(|metric| assert_says(&both, &format!("\n{metric}")));
}
