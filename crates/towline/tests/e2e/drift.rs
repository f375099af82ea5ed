//! Someone changes a delivered object on the cluster.

use crate::support::*;

#[tokio::test]
async fn an_edit_a_deletion_or_a_lost_label_is_undone_even_without_the_hub() {
    let (cluster, path) = (
        Cluster::joined("drifting", &["--appliedmanifestwork-eviction-grace-period=0"]).await,
        "drifting/proof",
    );
    let is_whole = |live: &Value| {
        live["data"]["key"] == "wanted"
            && live["metadata"]["labels"]["towline.dev/managed"] == "true"
            && live["metadata"]["ownerReferences"].is_array()
    };
    cluster.prove_delivery("wanted").await;
    for hub_is_away in [false, true] {
        if hub_is_away {
            cluster.way.block();
            cluster.until_logged("cannot watch manifestworks").await;
        }
        let bare =
            json!({"metadata": {"labels": null, "annotations": null, "ownerReferences": null}});
        for edit in [json!({"data": {"key": "edited"}}), json!({"data": null}), bare] {
            cluster.local.patch(CONFIG_MAP, path, edit).await;
            cluster.local.until(CONFIG_MAP, path, is_whole).await;
        }
        cluster.local.delete(CONFIG_MAP, path).await;
        cluster.local.until(CONFIG_MAP, path, is_whole).await;
    }
    cluster.way.unblock();
    cluster.withdraw("proof").await;
    assert!(cluster.local.get(CONFIG_MAP, path).await.is_null());
}

#[tokio::test]
async fn what_the_work_does_not_set_is_no_drift() {
    const WEBHOOK: Kind = Kind(
        "admissionregistration.k8s.io/v1",
        "MutatingWebhookConfiguration",
        "mutatingwebhookconfigurations",
    );
    let cluster = Cluster::joined("injected", &[]).await;
    let manifest = |timeout: u8| {
        let hook = json!({"name": "a.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": timeout, "clientConfig": {"url": "https://127.0.0.1:1"}});
        [WEBHOOK.object("injected", json!({"webhooks": [hook]}))]
    };
    cluster.deliver("w", &manifest(1), json!({})).await;
    let mut live = cluster.local.get(WEBHOOK, "injected").await;
    live["webhooks"][0]["clientConfig"]["caBundle"] = json!("Y2E=");
    let calls = cluster
        .calls_during(async {
            (cluster.local.objects(WEBHOOK).replace(&live).await.unwrap(), pause(2).await)
        })
        .await;
    assert_eq!(calls, [""; 0]);
    cluster.deliver("w", &manifest(2), json!({})).await;
    let hook = cluster.local.get(WEBHOOK, "injected").await["webhooks"][0].clone();
    assert_eq!(
        json!([hook["timeoutSeconds"], hook["clientConfig"]["caBundle"]]),
        json!([2, "Y2E="])
    );
}

#[tokio::test]
async fn a_controller_that_fights_back_is_named_and_repairs_slow_down() {
    let (cluster, path) = (Cluster::joined("fought", &[]).await, "fought/proof");
    cluster.prove_delivery("ours").await;
    let fight = async {
        loop {
            cluster
                .local
                .objects(CONFIG_MAP)
                .apply(&config_map(path, "theirs"), "rival", true)
                .await
                .unwrap();
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let observe = async {
        let contested = cluster.until_work("proof", "towline.dev/Contested", "True").await;
        assert_says(text(&contested["message"]), "rival keeps changing .data.key");
        let calls = cluster.calls_during(pause(3)).await;
        assert!(calls.iter().filter(|call| *call == "update configmaps").count() <= 4, "{calls:?}");
    };
    tokio::select! { () = fight => {}, () = observe => {} }
    cluster
        .hub
        .until(WORK, path, |work| condition(&work["status"], "towline.dev/Contested").is_null())
        .await;
    assert_eq!(cluster.local.get(CONFIG_MAP, path).await["data"]["key"], "ours");
}

#[tokio::test]
async fn a_kind_that_may_not_be_watched_is_read_now_and_then_and_the_status_says_so() {
    let mut cluster = Cluster::new("blinkered").await;
    let own = [
        "work.open-cluster-management.io",
        "cluster.open-cluster-management.io",
        "apiextensions.k8s.io",
    ];
    let rules = [
        rule(&own, &["*"], &["*"]),
        rule(&[""], &["secrets", "nodes", "namespaces"], &["*"]),
        rule(&[""], &["configmaps"], &["get", "create", "update", "patch"]),
    ];
    cluster.local.patch(CLUSTER_ROLE, "agent-blinkered", json!({"rules": rules})).await;
    cluster.join(&["--status-sync-interval=1s"]).await;
    cluster.prove_delivery("wanted").await;
    assert_says(
        text(&cluster.until_work("proof", "towline.dev/Unwatched", "True").await["message"]),
        "cannot watch configmaps",
    );
    cluster.local.patch(CONFIG_MAP, "blinkered/proof", json!({"data": {"key": "edited"}})).await;
    cluster
        .local
        .until(CONFIG_MAP, "blinkered/proof", |live| live["data"]["key"] == "wanted")
        .await;

    cluster.send("proof", &[config_map("blinkered/other", "1")], json!({})).await;
    assert_says(
        text(&cluster.until_work("proof", "towline.dev/PruneFailed", "True").await["message"]),
        "cannot delete resource",
    );
    cluster
        .local
        .patch(CLUSTER_ROLE, "agent-blinkered", json!({"rules": [rule(&["*"], &["*"], &["*"])]}))
        .await;
    cluster.local.until_gone(CONFIG_MAP, "blinkered/proof").await;
    cluster
        .hub
        .until(WORK, "blinkered/proof", |work| items(&work["status"]["conditions"]).len() == 2)
        .await;
}

#[tokio::test]
async fn a_rival_that_takes_off_only_our_stamp_is_slowed_down_too() {
    let cluster = Cluster::joined("unstamped", &[]).await;
    cluster.prove_delivery("ours").await;
    let strip = async {
        loop {
            cluster
                .local
                .patch(CONFIG_MAP, "unstamped/proof", json!({"metadata": {"annotations": null}}))
                .await;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::select! {
        () = strip => {}
        contested = cluster.until_work("proof", "towline.dev/Contested", "True") => assert_says(text(&contested["message"]), "keeps removing"),
    }
}
