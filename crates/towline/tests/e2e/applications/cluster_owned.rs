//! What the cluster's own controllers write stays, and any other rival is named.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::*;

const CONTESTED: &str = "towline.dev/Contested";

#[tokio::test]
async fn injected_values_stay_through_a_change_of_the_manifest() {
    const WEBHOOK: Kind = Kind(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        "validatingwebhookconfigurations",
    );
    let cluster = Cluster::joined("filled", &[]).await;
    let manifests = |version: u8| {
        let client = json!({"caBundle": "Cg==", "url": "https://127.0.0.1:1"});
        let hook = json!({"name": "a.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": version, "clientConfig": client});
        [
            WEBHOOK.object("filled", json!({"webhooks": [hook]})),
            ACCOUNT.object(
                "filled/robot",
                json!({"imagePullSecrets": [{"name": format!("ours-{version}")}]}),
            ),
            SECRET.object(
                "filled/tls",
                json!({"stringData": {"tls.crt": "", "version": version.to_string()}}),
            ),
        ]
    };
    cluster.deliver("w", &manifests(1), json!({})).await;
    let bundle = BASE64_STANDARD.encode(member().access.route.ca.as_ref().unwrap());
    let mut hooks = cluster.local.get(WEBHOOK, "filled").await;
    hooks["webhooks"][0]["clientConfig"]["caBundle"] = bundle.as_str().into();
    let inject = async {
        cluster.local.objects(WEBHOOK).replace(&hooks).await.unwrap();
        cluster
            .local
            .patch(
                ACCOUNT,
                "filled/robot",
                json!({"imagePullSecrets": [{"name": "ours-1"}, {"name": "theirs"}]}),
            )
            .await;
        cluster
            .local
            .patch(SECRET, "filled/tls", json!({"data": {"tls.crt": "eA==", "added": "eA=="}}))
            .await;
        pause(2).await;
    };
    assert_eq!(cluster.calls_during(inject).await, [""; 0]);

    let work = cluster.deliver("w", &manifests(2), json!({})).await;
    assert_eq!(items(&work["status"]["conditions"]).len(), 2, "{work}");
    assert_eq!(
        cluster.local.get(WEBHOOK, "filled").await["webhooks"][0]["clientConfig"]["caBundle"],
        bundle
    );
    assert_eq!(
        cluster.local.get(ACCOUNT, "filled/robot").await["imagePullSecrets"],
        json!([{"name": "theirs"}, {"name": "ours-2"}])
    );
    assert_eq!(
        cluster.local.get(SECRET, "filled/tls").await["data"],
        json!({"tls.crt": "eA==", "added": "eA==", "version": "Mg=="})
    );
}

#[tokio::test]
async fn an_autoscaler_owns_the_replicas_for_as_long_as_it_exists() {
    const AUTOSCALER: Kind =
        Kind("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers");
    let cluster = Cluster::joined("autoscaled", &[]).await;
    for (name, options) in
        [("merged", json!({})), ("applied", forced(DEPLOYMENT, "autoscaled/applied"))]
    {
        let path = cluster.here(name);
        let replicas =
            async || cluster.local.get(DEPLOYMENT, &path).await["spec"]["replicas"].take();
        cluster.deliver(name, &[scaled(&path, "web:1", 1)], options.clone()).await;
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
        cluster
            .local
            .create(
                AUTOSCALER,
                &path,
                json!({"spec": {"scaleTargetRef": target, "minReplicas": 3, "maxReplicas": 5}}),
            )
            .await;
        cluster.local.until(DEPLOYMENT, &path, |live| live["spec"]["replicas"] == 3).await;
        for manifest in
            [scaled(&path, "web:2", 2), deployment(&path, "web:3"), scaled(&path, "web:4", 2)]
        {
            let work = cluster.deliver(name, &[manifest], options.clone()).await;
            assert_eq!(
                (replicas().await, condition(&work["status"], CONTESTED)),
                (json!(3), &Value::Null)
            );
        }
        cluster.local.delete(AUTOSCALER, &path).await;
        cluster.local.until(DEPLOYMENT, &path, |live| live["spec"]["replicas"] == 2).await;
    }
}

#[tokio::test]
async fn a_slow_rival_is_named_by_its_field_manager() {
    let cluster = Cluster::joined("unhurried", &[]).await;
    let path = "unhurried/proof";
    cluster.prove_delivery("ours").await;
    for wait in [6, 0] {
        cluster
            .local
            .objects(CONFIG_MAP)
            .apply(&config_map(path, "theirs"), "tortoise", true)
            .await
            .unwrap();
        cluster.local.until(CONFIG_MAP, path, |live| live["data"]["key"] == "ours").await;
        pause(wait).await;
    }
    let contested = cluster.until_work("proof", CONTESTED, "True").await;
    assert_says(text(&contested["message"]), "tortoise keeps changing .data.key");
}

#[tokio::test]
async fn a_value_that_admission_changes_is_named_and_not_fought_over() {
    let cluster = Cluster::joined("overruled", &[]).await;
    // The server takes the newer name where the two differ.
    let mut manifest = scaled("overruled/web", "web:1", 0);
    manifest["spec"]["template"]["spec"]["serviceAccount"] = "loser".into();
    manifest["spec"]["template"]["spec"]["serviceAccountName"] = "winner".into();
    cluster.deliver("w", &[manifest], json!({})).await;
    let ignored = cluster.until_work("w", "towline.dev/Ignored", "True").await;
    assert_says(text(&ignored["message"]), "another value at .spec.template.spec.serviceAccount");
}

#[tokio::test]
async fn a_value_that_the_manifest_empties_is_emptied() {
    let cluster = Cluster::joined("emptied-value", &[]).await;
    for (name, options) in
        [("merged", json!({})), ("applied", forced(CONFIG_MAP, "emptied-value/applied"))]
    {
        for value in ["old", ""] {
            cluster.deliver(name, &[config_map(&cluster.here(name), value)], options.clone()).await;
            assert_eq!(
                cluster.local.get(CONFIG_MAP, &cluster.here(name)).await["data"]["key"],
                value
            );
        }
    }
}
